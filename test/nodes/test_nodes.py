import numpy as np
import pytest
from live import IMAGE, restrict_ros_to_localhost, run_nodes
from scenes import (
    CAMERA,
    compute_mean_absolute_difference,
    make_depth_ramp,
    make_test_header,
    make_underwater_image,
)

from underwater_depth_restore import Pipeline
from underwater_depth_restore.messages.header import copy_header
from underwater_depth_restore.messages.images import (
    decode_depth,
    decode_image,
    encode_image,
)
from underwater_depth_restore.messages.outputs import (
    DEPTH_TOPICS,
    RESTORED_TOPICS,
)
from underwater_depth_restore.nodes.subscription import resolve_topic
from underwater_depth_restore.nodes.tools.observer import start_observer
from underwater_depth_restore.nodes.tools.processes import start_node_process


def test_every_output_has_the_input_header_and_matches_pipeline():
    with run_nodes() as nodes:
        for topic in {*DEPTH_TOPICS, *RESTORED_TOPICS} - {"restored/image"}:
            nodes.subscribe(topic)
        nodes.wait_until(lambda: nodes.get_diagnostics().count("no publisher on") == 2)
        camera = nodes.create_publisher("image")
        nodes.publish_until_output(camera)
        nodes.wait_until(
            lambda: (
                "assuming a field of view" in nodes.get_diagnostics() and "scale is a guess" in nodes.get_diagnostics()
            ),
            lambda: nodes.publish_frame(camera),
        )

        # The stamp jumps backwards, as when a bag loops.
        nodes.publish(camera, encode_image(make_test_header(1.25, "eye"), make_underwater_image(seed=3)))
        outputs = [nodes.received_messages[topic] for topic in DEPTH_TOPICS | RESTORED_TOPICS]
        nodes.wait_until(
            lambda: all(messages and copy_header(messages[-1]) == make_test_header(1.25, "eye") for messages in outputs)
        )
        expected = Pipeline().process(make_underwater_image(seed=3), stamp=1.25)
        np.testing.assert_allclose(decode_depth(nodes.received_messages["depth/image"][-1]), expected.depth, rtol=1e-4)
        np.testing.assert_allclose(decode_depth(nodes.received_messages["depth/sigma"][-1]), expected.sigma, rtol=1e-4)
        assert (
            compute_mean_absolute_difference(
                decode_image(nodes.received_messages["restored/image"][-1]), expected.restored
            )
            < 0.01
        )
        overlay = decode_image(nodes.received_messages["restored/overlay"][-1])
        assert compute_mean_absolute_difference(overlay, expected.overlay) < 0.01
        assert nodes.received_messages["depth/camera_info"][-1].p[0] == pytest.approx(CAMERA.fx)


def test_cameras_in_separate_namespaces_are_independent():
    with run_nodes() as nodes, start_node_process("depth", "/aft", {}), start_node_process("restoration", "/aft", {}):
        fore = nodes.create_publisher("image")
        aft = nodes.create_publisher("/aft/image")
        nodes.subscribe("/aft/restored/image", IMAGE)

        def publish_inputs():
            nodes.publish_frame(fore)
            nodes.publish_frame(aft, make_underwater_image(z=make_depth_ramp(size=(96, 64))))

        nodes.wait_until(
            lambda: nodes.received_messages["restored/image"] and nodes.received_messages["/aft/restored/image"],
            publish_inputs,
        )
        widths = [
            {message.width for message in nodes.received_messages[topic]}
            for topic in ("restored/image", "/aft/restored/image")
        ]
        assert widths == [{160}, {96}]


def test_nodes_idle_until_an_output_has_a_subscriber(tmp_path):
    log = tmp_path / "log"
    with log.open("w") as file, run_nodes(subscribe_to_outputs=False, stderr=file) as nodes:
        camera = nodes.create_publisher("image")
        depth = f"{nodes.observer.namespace}/depth/image"
        nodes.wait_until(lambda: log.read_text().count("idle: images arrive") >= 2, lambda: nodes.publish_frame(camera))
        assert nodes.node.count_subscribers(depth) == 0
        assert (
            "no water to save" in nodes.set_parameters("restoration_node", save_water=str(tmp_path / "w.yaml")).reason
        )
        nodes.subscribe("restored/image")
        assert nodes.publish_until_output(camera).width == 160


def test_image_subtopics_follow_the_base_topic_remapping():
    import rclpy

    restrict_ros_to_localhost()
    with start_observer():
        remappings = ["--ros-args", "-r", "depth/sigma:=/a", "-r", "image:=/b", "-r", "image/compressed:=/c"]
        node = rclpy.create_node("remapped", cli_args=remappings)
        names = [resolve_topic(node, topic) for topic in ("depth/sigma/coarse", "image/compressed", "depth/image")]
        node.destroy_node()
    assert names == ["/a/coarse", "/c", "/depth/image"]
