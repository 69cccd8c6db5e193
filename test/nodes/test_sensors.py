from contextlib import closing

import numpy as np
import pytest
from dive_truth import assert_poses_match_truth, decode_odometry_poses
from live import run_nodes
from scenes import (
    CAMERA,
    make_depth_ramp,
    make_test_header,
    make_underwater_image,
)

from underwater_depth_restore import Pipeline
from underwater_depth_restore.batch.processing import process_frame
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.recording import SourceSettings
from underwater_depth_restore.messages.clouds import encode_cloud
from underwater_depth_restore.messages.header import copy_header, get_stamp_s
from underwater_depth_restore.messages.images import (
    decode_depth,
    encode_compressed_depth,
    encode_image,
)
from underwater_depth_restore.messages.outputs import (
    COMPRESSED,
    OBSTACLE_TOPICS,
)
from underwater_depth_restore.nodes.tools.processes import start_node_process
from underwater_depth_restore.simulation.dive_settings import DiveSettings


def test_bag_gives_the_same_depth_and_poses_live_and_offline(simulated_dive, uwdr, tmp_path):
    topic_options = {"points_topic": "none", "dvl_topic": "none", "range_topic": "none"}
    with run_nodes({"camera_mount": DiveSettings().camera_mount, "sensor_wait": 1.0}) as nodes:
        nodes.subscribe("depth/image")
        nodes.subscribe("depth/odometry")
        # Wait for discovery, so that no frame is missed.
        nodes.wait_until(lambda: nodes.get_diagnostics().count("no publisher on") == 2)
        namespace = nodes.observer.namespace
        player_parameters = {"bag": str(simulated_dive), "every_frame": True, "subscribers": 3, **topic_options}
        with (
            start_node_process("tools.recorder", namespace, {"bag": str(tmp_path / "live")}),
            start_node_process("tools.player", namespace, player_parameters) as player,
        ):
            nodes.wait_until(lambda: player.poll() is not None, timeout_s=180)
    live_depths = {get_stamp_s(message): decode_depth(message) for message in nodes.received_messages["depth/image"]}
    odometry = nodes.received_messages["depth/odometry"]
    live_poses = decode_odometry_poses(odometry)
    assert_poses_match_truth(live_poses)
    assert (odometry[-1].header.frame_id, odometry[-1].child_frame_id) == (f"{namespace[1:]}/depth_odom", "camera")
    with closing(Bag(tmp_path / "live")) as bag:
        assert all(bag.topics[f"/{topic}"].message_count >= 40 for topic in OBSTACLE_TOPICS)
        assert_poses_match_truth(decode_odometry_poses(m for *_, m in bag.read_messages(["/depth/odometry"])))
        statuses = [status for *_, array in bag.read_messages(["/diagnostics"]) for status in array.status]
        assert any(status.name.endswith("depth_node") for status in statuses) and bag.duration_s < 5
    pipeline = Pipeline()
    assert len(live_depths) == 45
    for frame in open_recording(simulated_dive, SourceSettings(**topic_options)).read_frames():
        offline = process_frame(pipeline, frame)
        assert np.isclose(live_depths[frame.stamp], offline.depth, rtol=1e-3).mean() > 0.999
        assert (frame.stamp in live_poses) == (offline.pose is not None)
        if offline.pose is not None:
            np.testing.assert_allclose(live_poses[frame.stamp], offline.pose, atol=1e-3)
    row = uwdr("evaluate", tmp_path / "live", "-o", tmp_path / "report", "--stride", 4).splitlines()[1].split()
    assert row[1] == "recorded" and float(row[4]) < 0.07


def test_compressed_depth_is_accepted_as_priors_and_for_restoration():
    with run_nodes(restoration={"compressed_depth": True}) as nodes:
        camera = nodes.create_publisher("image")
        stereo = nodes.create_publisher("priors/depth/compressedDepth", COMPRESSED)

        def publish_inputs():
            nodes.publish(stereo, encode_compressed_depth(make_test_header(nodes.stamp + 0.1), make_depth_ramp()))
            nodes.publish_frame(camera)

        nodes.wait_until(
            lambda: (
                "'sensors': 'priors/depth'" in nodes.get_diagnostics() and nodes.received_messages["restored/image"]
            ),
            publish_inputs,
        )
        for topic, count in (("image", 0), ("image/compressedDepth", 1), ("sigma", 0), ("sigma/coarse", 1)):
            assert nodes.node.count_subscribers(f"{nodes.observer.namespace}/depth/{topic}") == count


def test_sensor_topic_with_wrong_message_type_is_reported():
    with run_nodes() as nodes:
        camera = nodes.create_publisher("image")
        topics = ("pressure", "priors/dvl")
        for topic in topics:
            nodes.create_publisher(topic, "nav_msgs/msg/Odometry")
        nodes.wait_until(
            lambda: all(
                f"/{topic} has message type nav_msgs/msg/Odometry; expected" in nodes.get_diagnostics()
                for topic in topics
            ),
            lambda: nodes.publish_frame(camera),
        )


def test_tf_and_dvl_give_scale_and_obstacle_frames_are_published(simulated_dive):
    for package in ("tf2_msgs", "marine_acoustic_msgs"):
        pytest.importorskip(package, reason=f"{package} has no wheel")
    topic_options = {f"{name}_topic": "none" for name in ("points", "range", "odometry", "pressure", "imu")}
    with run_nodes({"sensor_wait": 1.0}) as nodes:
        for topic in ("depth/image", "obstacles/scan"):
            nodes.subscribe(topic)
        nodes.subscribe("/tf", "tf2_msgs/msg/TFMessage")
        nodes.wait_until(lambda: nodes.get_diagnostics().count("no publisher on") == 2)
        player_parameters = {"bag": str(simulated_dive), "every_frame": True, "subscribers": 2, **topic_options}
        with start_node_process("tools.player", nodes.observer.namespace, player_parameters) as player:
            nodes.wait_until(lambda: player.poll() is not None, timeout_s=180)
    assert (
        "'sensors': 'priors/dvl'" in nodes.get_diagnostics()
        and "'scale_source': 'guess'" not in nodes.get_diagnostics()
    )
    pipeline = Pipeline()
    live_depths = {get_stamp_s(message): decode_depth(message) for message in nodes.received_messages["depth/image"]}
    for frame in open_recording(simulated_dive, SourceSettings(**topic_options)).read_frames():
        assert np.isclose(live_depths[frame.stamp], process_frame(pipeline, frame).depth, rtol=0.01).mean() > 0.99
    frames = {message.child_frame_id for message in nodes.received_messages["/tf"] for message in message.transforms}
    assert nodes.received_messages["obstacles/scan"][-1].header.frame_id in frames
    assert f"{nodes.observer.namespace[1:]}/depth_odom" in frames


def test_image_1_ms_out_of_order_is_restored_and_keeps_the_scale():
    with run_nodes({"sensor_wait": 1.0}) as nodes:
        camera = nodes.create_publisher("image")
        points = nodes.create_publisher("priors/points", "sensor_msgs/msg/PointCloud2")
        nodes.subscribe("depth/image")
        nodes.publish_until_output(camera)
        unscaled_m = np.nanmedian(decode_depth(nodes.received_messages["depth/image"][-1]))
        nodes.wait_until(points.get_subscription_count)
        rays = CAMERA.rays(np.array([(u, v) for u in range(20, 150, 20) for v in range(70, 120, 10)], float))
        depth_map = decode_depth(nodes.received_messages["depth/image"][-1])
        cloud = rays * 2 * depth_map[70:120:10, 20:150:20].T.reshape(-1, 1)

        def get_median_depth(stamp):
            nodes.publish(camera, encode_image(make_test_header(stamp), make_underwater_image()))
            outputs = nodes.received_messages["depth/image"], nodes.received_messages["restored/image"]
            nodes.wait_until(lambda: all(copy_header(messages[-1]) == make_test_header(stamp) for messages in outputs))
            return np.nanmedian(decode_depth(outputs[0][-1]))

        for stamp in (200, 200.1, 200.2, 200.3):
            nodes.publish(points, encode_cloud(make_test_header(stamp), cloud))
            nodes.observer.spin(0.2)
            get_median_depth(stamp)
        scaled_m = get_median_depth(201)  # The last cloud is past prior_max_age, so the scale is propagated.
        assert scaled_m > 1.5 * unscaled_m
        assert get_median_depth(200.999) == pytest.approx(scaled_m, rel=0.1)
