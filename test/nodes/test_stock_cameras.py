"""The test node has Fast DDS's default settings, like a camera driver."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from live import run_nodes
from scenes import (
    CAMERA,
    make_depth_ramp,
    make_odometry_fields,
    make_plane_depth,
    make_test_header,
    make_underwater_image,
)

from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.messages.camera_info import encode_camera
from underwater_depth_restore.messages.clouds import encode_cloud
from underwater_depth_restore.messages.header import get_stamp_ns, get_stamp_s
from underwater_depth_restore.messages.images import decode_depth, decode_image, encode_image, encode_jpeg
from underwater_depth_restore.messages.obstacles import decode_standoff
from underwater_depth_restore.messages.outputs import CAMERA_INFO, COMPRESSED, IMAGE
from underwater_depth_restore.nodes.dds import build_profile_xml
from underwater_depth_restore.nodes.ros import import_message_class
from underwater_depth_restore.nodes.tools.observer import BEST_EFFORT
from underwater_depth_restore.overlay import draw_overlay

LARGE_IMAGE_SIZE = (640, 480)
requires_shared_memory = pytest.mark.skipif(
    "large_shared_memory" not in build_profile_xml(os.environ, []),
    reason="/dev/shm is too small, or Fast DDS is already configured",
)


def make_large_image():
    return make_underwater_image(z=make_depth_ramp(size=LARGE_IMAGE_SIZE))


def publish_once_and_wait(nodes, camera, output_topic, **frame_options):
    nodes.publish_frame(camera, **frame_options)
    messages = nodes.received_messages[output_topic]
    nodes.wait_until(lambda: nodes.stamp - 0.01 < max(map(get_stamp_s, messages)), timeout_s=20)


def assert_no_large_frame_is_lost(nodes, camera, output_topic):
    rgb = make_large_image()
    nodes.publish_until_output(camera, output_topic, rgb=rgb)
    for _ in range(10):
        publish_once_and_wait(nodes, camera, output_topic, rgb=rgb)
    assert len(nodes.received_messages[output_topic]) >= 10


def read_loopback_bytes():
    (line,) = (line for line in Path("/proc/net/dev").read_text().splitlines() if line.strip().startswith("lo:"))
    return int(line.split(":")[1].split()[0])


def test_best_effort_images_larger_than_default_shared_memory_arrive():
    """Requires both the UDP reader profile and `enlarge_receive_buffers`."""
    with run_nodes() as nodes:
        nodes.subscribe("restored/camera_info")
        assert_no_large_frame_is_lost(nodes, nodes.create_publisher("image", qos=BEST_EFFORT), "restored/camera_info")


def test_reliable_images_arrive_with_the_default_receive_buffer():
    """Requires a reliable subscription."""
    parameters = {"receive_buffer": 0.01}
    with run_nodes(parameters, parameters) as nodes:
        nodes.subscribe("restored/camera_info")
        assert_no_large_frame_is_lost(nodes, nodes.create_publisher("image"), "restored/camera_info")


@requires_shared_memory
def test_best_effort_subscriber_receives_every_large_output():
    """Requires the large shared-memory segment."""
    with run_nodes() as nodes:
        callback = nodes.received_messages["depth/image"].append
        nodes.node.create_subscription(import_message_class(IMAGE), "depth/image", callback, BEST_EFFORT)
        assert_no_large_frame_is_lost(nodes, nodes.create_publisher("image"), "depth/image")


@requires_shared_memory
def test_depth_passes_between_the_nodes_without_udp():
    """Requires SHARED_MEMORY_TOPICS. The minimum over frames excludes unrelated loopback traffic."""
    parameters = {"compressed": True}
    frame_options = {"rgb": make_large_image(), "encode": encode_jpeg}
    loopback_byte_counts = []
    with run_nodes(parameters, parameters) as nodes:
        nodes.subscribe("restored/camera_info")
        camera = nodes.create_publisher("image/compressed", COMPRESSED)
        nodes.publish_until_output(camera, "restored/camera_info", **frame_options)
        for _ in range(10):
            start_bytes = read_loopback_bytes()
            publish_once_and_wait(nodes, camera, "restored/camera_info", **frame_options)
            loopback_byte_counts.append(read_loopback_bytes() - start_bytes)
    depth_bytes = 4 * np.prod(LARGE_IMAGE_SIZE)
    assert min(loopback_byte_counts) < depth_bytes / 2


def test_image_loss_is_reported_and_triggers_fallback_to_compressed():
    with run_nodes({"receive_buffer": 256.0}) as nodes:
        _raw_publisher = nodes.create_publisher("image")
        info = nodes.create_publisher("camera_info", CAMERA_INFO, 50)

        def publish_frames(compressed=None):
            for _ in range(5):
                nodes.stamp += 0.1
                nodes.publish(info, encode_camera(make_test_header(nodes.stamp), CAMERA))
                if compressed:
                    nodes.publish(compressed, encode_jpeg(make_test_header(nodes.stamp), make_underwater_image()))
                nodes.observer.spin(0.01)

        nodes.wait_until(lambda: "sysctl -w net.core.rmem_max=268435456" in nodes.get_diagnostics(), publish_frames)
        assert "image are lost" in nodes.get_diagnostics()
        compressed = nodes.create_publisher("image/compressed", COMPRESSED)
        nodes.wait_until(lambda: nodes.received_messages["restored/image"], lambda: publish_frames(compressed))
        assert nodes.received_messages["restored/image"][-1].width == 160


def test_sensors_do_not_queue_behind_frames_or_the_clock():
    with run_nodes({"use_sim_time": True}) as nodes:
        camera = nodes.create_publisher("image")
        odometry = nodes.create_publisher("odometry", "nav_msgs/msg/Odometry", 100)
        clock = nodes.create_publisher("/clock", "rosgraph_msgs/msg/Clock")
        frame = encode_image({}, make_large_image())

        def is_odometry_current():
            diagnostics = nodes.get_diagnostics()
            return "'sensors': 'odometry'" in diagnostics and "from the image stamp" not in diagnostics

        nodes.publish_until_output(camera)
        nodes.wait_until(odometry.get_subscription_count)
        nodes.received_messages["/diagnostics"].clear()
        # A node that takes one message per frame lags permanently. On a slow host, any node can lag for a moment.
        deadline = time.monotonic() + 40
        while len(nodes.received_messages["/diagnostics"]) < 8 or not is_odometry_current():
            assert time.monotonic() < deadline, nodes.get_diagnostics()
            for _ in range(10):
                nodes.stamp += 0.05
                nodes.publish(odometry, make_odometry_fields(nodes.stamp, np.eye(4)))
                nodes.publish(clock, {"clock": make_test_header(nodes.stamp)["stamp"]})
            nodes.publish(camera, frame | {"header": make_test_header(nodes.stamp)})
            nodes.observer.spin(0.004)


def assert_standoff_is_published_and_drawn(nodes, camera):
    wall_point = np.array([0.5, 0, 1.5])
    wall = make_plane_depth(wall_point)
    points = nodes.create_publisher("priors/points", "sensor_msgs/msg/PointCloud2")
    wall_points = (get_ray_grid(CAMERA) * wall[..., None])[4::8, 4::8].reshape(-1, 3)
    standoff_topic = f"{nodes.observer.namespace}/obstacles/standoff"
    assert nodes.node.count_subscribers(standoff_topic) == 0  # The restoration node subscribes only for the overlay.
    topics = "obstacles/standoff", "restored/overlay", "restored/image", "depth/image", "depth/sigma"
    for topic in ("obstacles/standoff", "restored/overlay", "depth/image", "depth/sigma"):
        nodes.subscribe(topic)

    def publish_wall():
        nodes.publish(points, encode_cloud(make_test_header(nodes.stamp + 0.1), wall_points))
        nodes.publish_frame(camera)

    def is_wall_drawn():
        by_stamp = [{get_stamp_ns(one): one for one in nodes.received_messages[topic]} for topic in topics]
        if not (stamps := set.intersection(*map(set, by_stamp))):
            return False
        pose, overlay, restored, depth, sigma = (messages[max(stamps)] for messages in by_stamp)
        standoff = decode_standoff(pose)
        expected = draw_overlay(decode_image(restored), decode_depth(depth), decode_depth(sigma), CAMERA, standoff)
        return np.allclose(standoff.point, wall_point, atol=0.05) and np.array_equal(decode_image(overlay), expected)

    nodes.wait_until(is_wall_drawn, publish_wall)


def test_obstacles_are_published_and_strength_changes_at_run_time():
    with run_nodes() as nodes:
        camera = nodes.create_publisher("image")
        for topic in ("obstacles/nearest", "obstacles/scan"):
            nodes.subscribe(topic)

        def has_known_range():
            """The first frame has no tracked features, so its range is unknown."""
            ranges = nodes.received_messages["obstacles/nearest"]
            return nodes.received_messages["obstacles/scan"] and ranges and ranges[-1].range > -np.inf

        nodes.wait_until(has_known_range, lambda: nodes.publish_frame(camera))
        nearest = nodes.received_messages["obstacles/nearest"][-1]
        scan = nodes.received_messages["obstacles/scan"][-1]
        assert nearest.min_range <= nearest.range < nearest.max_range
        assert scan.header.frame_id.endswith("_scan") and len(scan.ranges) == 69

        assert_standoff_is_published_and_drawn(nodes, camera)

        assert nodes.set_parameters("restoration_node", strength=0.0).successful
        assert bytes(nodes.publish_until_output(camera).data) == make_underwater_image().tobytes()
