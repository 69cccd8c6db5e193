import numpy as np
from live import run_nodes
from scenes import (
    CAMERA,
    compute_mean_absolute_difference,
    make_depth_ramp,
    make_odometry_fields,
    make_test_header,
    make_underwater_image,
)

from underwater_depth_restore import Pipeline
from underwater_depth_restore.messages.camera_info import encode_camera
from underwater_depth_restore.messages.clouds import encode_cloud
from underwater_depth_restore.messages.images import (
    decode_image,
    encode_image,
    encode_jpeg,
)
from underwater_depth_restore.messages.outputs import (
    CAMERA_INFO,
    COMPRESSED,
)
from underwater_depth_restore.nodes.tools.processes import start_node_process


def test_nodes_recover_from_invalid_messages_and_publisher_changes():
    from rclpy.qos import qos_profile_sensor_data

    with run_nodes() as nodes:
        camera = nodes.create_publisher("image")
        info = nodes.create_publisher("camera_info", CAMERA_INFO)
        points = nodes.create_publisher("priors/points", "sensor_msgs/msg/PointCloud2")
        odometry = nodes.create_publisher("odometry", "nav_msgs/msg/Odometry")
        nodes.publish_until_output(camera)

        def publish_invalid_messages():
            nodes.publish(
                camera, {**encode_image(make_test_header(nodes.stamp), make_underwater_image()), "height": 9000}
            )
            nodes.publish(points, encode_cloud(make_test_header(nodes.stamp), np.full((5, 3), np.nan)))
            nodes.publish(odometry, make_odometry_fields(nodes.stamp, np.eye(4)))
            nodes.publish(info, {"header": make_test_header(0)})

        nodes.wait_until(lambda: "does not fit" in nodes.get_diagnostics(), publish_invalid_messages)
        nodes.wait_until(
            lambda: "s from the image stamp" in nodes.get_diagnostics() and "uncalibrated" in nodes.get_diagnostics(),
            lambda: nodes.publish_frame(camera),
        )
        nodes.publish(info, encode_camera(make_test_header(0), CAMERA))
        assert nodes.publish_until_output(camera, rgb=np.ascontiguousarray(make_underwater_image()[:, :51])).width == 51

        count = len(nodes.received_messages["restored/image"])
        nodes.wait_until(
            lambda: len(nodes.received_messages["restored/image"]) > count + 5,
            lambda: nodes.publish(camera, encode_image(make_test_header(0), make_underwater_image())),
        )

        nodes.node.destroy_publisher(camera)
        camera = nodes.create_publisher("image", qos=qos_profile_sensor_data)
        assert nodes.publish_until_output(camera).encoding == "rgb8"

        nodes.node.destroy_publisher(camera)
        camera = nodes.create_publisher("image/compressed", COMPRESSED)
        nodes.wait_until(lambda: nodes.get_diagnostics().count("set compressed:=true") == 2)
        assert (
            nodes.set_parameters("depth_node", compressed=True).successful
            and nodes.set_parameters("restoration_node", compressed=True).successful
        )
        assert nodes.publish_until_output(camera, encode=encode_jpeg).width == 160


def test_burst_builds_no_backlog_and_restoration_continues_after_depth_node_exit():
    with run_nodes() as nodes:
        camera = nodes.create_publisher("image", qos=100)
        depth_node = nodes.observer.processes["depth"]
        nodes.publish_until_output(camera)
        nodes.observer.spin(0.5)
        nodes.received_messages["restored/image"].clear()
        frame = encode_image({}, make_underwater_image())
        for index in range(100):
            nodes.publish(camera, {**frame, "header": make_test_header(200 + index)})
        nodes.wait_until(
            lambda: [
                message for message in nodes.received_messages["restored/image"] if message.header.stamp.sec == 299
            ]
        )
        assert len(nodes.received_messages["restored/image"]) < 60

        depth_node.terminate()
        assert depth_node.wait(20) == 0
        del nodes.observer.processes["depth"]
        stereo = nodes.create_publisher("depth/image")
        millimetres = np.rint(1000 * make_depth_ramp(size=(80, 60))).astype(np.uint16)

        def publish_inputs(offset_s):
            nodes.publish_frame(camera)
            nodes.publish(
                stereo, {**encode_image(make_test_header(nodes.stamp + offset_s), millimetres), "encoding": "16UC1"}
            )

        nodes.wait_until(lambda: "stamps never match" in nodes.get_diagnostics(), lambda: publish_inputs(0.05))
        nodes.received_messages["restored/image"].clear()
        nodes.wait_until(lambda: len(nodes.received_messages["restored/image"]) > 25, lambda: publish_inputs(0))
        assert (
            compute_mean_absolute_difference(
                decode_image(nodes.received_messages["restored/image"][-1]),
                Pipeline().process(make_underwater_image(), depth=make_depth_ramp()).restored,
            )
            < 3
        )

        nodes.node.destroy_publisher(stereo)
        with start_node_process("depth", nodes.observer.namespace, {}):
            assert nodes.publish_until_output(camera).width == 160


def test_output_resumes_after_restoration_node_restart():
    with run_nodes() as nodes:
        camera = nodes.create_publisher("image")
        nodes.publish_until_output(camera)
        restoration = nodes.observer.processes.pop("restoration")
        restoration.terminate()
        assert restoration.wait(20) == 0
        with start_node_process("restoration", nodes.observer.namespace, {}):
            assert nodes.publish_until_output(camera).width == 160
