from contextlib import closing

import numpy as np
import pytest
from dive_truth import assert_poses_match_truth, decode_odometry_poses
from recordings import read_frames, write_bag

from underwater_depth_restore import Pipeline
from underwater_depth_restore.batch.processing import process_frame
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.io.readers.playback import Playback
from underwater_depth_restore.io.recording import SourceSettings
from underwater_depth_restore.messages.diagnostics import OK, WARN
from underwater_depth_restore.messages.header import get_stamp_ns, get_stamp_s, make_time_fields
from underwater_depth_restore.sensors.transforms import TransformBuffer


def read_messages(path, topic):
    with closing(Bag(path)) as bag:
        return [message for *_, message in bag.read_messages([topic])]


def get_values(status):
    return {pair.key: pair.value for pair in status.values}


def test_bag_diagnostics_report_non_metric_scale_per_frame(uwdr, tmp_path):
    output_path = tmp_path / "out.mcap"
    uwdr("run", write_bag(tmp_path / "in", 3), "-o", output_path, "--camera-mount", "0.4,0,0.1,0,0,0", "--overlay")
    assert len(read_messages(output_path, "/restored/overlay")) == 3
    stamps = [get_stamp_ns(depth) for depth in read_messages(output_path, "/depth/image")]
    diagnostics = read_messages(output_path, "/diagnostics")
    assert len(stamps) == 3 and list(map(get_stamp_ns, diagnostics)) == stamps
    for (status,) in (message.status for message in diagnostics):
        assert status.level == WARN and "guess" in status.message and get_values(status)["scale_source"] == "guess"
    positions = {
        transform.child_frame_id: transform.transform.translation
        for transform in read_messages(output_path, "/tf")[0].transforms
    }
    for topic in ("/obstacles/scan", "/obstacles/nearest"):
        messages = read_messages(output_path, topic)
        position = positions[messages[0].header.frame_id]
        assert list(map(get_stamp_ns, messages)) == stamps and (position.x, position.y, position.z) == (0.4, 0, 0.1)
    assert len(read_frames(output_path)) == 3


@pytest.fixture
def output_path(uwdr, simulated_dive, build_once):
    """The bag that `uwdr run` writes for the simulated dive."""
    return build_once("run", lambda directory: uwdr("run", simulated_dive, "-o", directory / "out.mcap")) / "out.mcap"


def test_bag_scan_matches_pipeline_scan(simulated_dive, output_path):
    pipeline = Pipeline()
    expected = [process_frame(pipeline, frame).scan for frame in read_frames(simulated_dive)]
    for message, scan in zip(read_messages(output_path, "/obstacles/scan"), expected, strict=True):
        np.testing.assert_allclose(message.ranges, scan.ranges, rtol=1e-5)
        assert message.range_max == pytest.approx(scan.range_max)
    assert not np.isnan(expected[-1].ranges).all()
    (status,) = read_messages(output_path, "/diagnostics")[-1].status
    assert status.level == OK and get_values(status)["scale_source"] == "priors"
    assert "odometry" in get_values(status)["sensors"]


def test_bag_odometry_and_tf_match_the_true_trajectory(output_path):
    poses = decode_odometry_poses(read_messages(output_path, "/depth/odometry"))
    assert_poses_match_truth(poses)
    transforms = TransformBuffer()
    for message in read_messages(output_path, "/tf"):
        transforms.add_tf_message(message, is_static=False)
    for stamp in map(get_stamp_s, read_messages(output_path, "/depth/image")):
        world_from_camera = transforms.lookup_transform("depth_odom", "camera", stamp)
        np.testing.assert_allclose(world_from_camera, poses.get(stamp, world_from_camera), atol=1e-6)

    records = [record for record in Playback(output_path, SourceSettings()).read_records() if record.topic == "/tf"]
    played_frames = {link["child_frame_id"] for record in records for link in record.fields["transforms"]}
    assert played_frames == {"camera_nearest", "camera_scan"}


def test_stamps_1_ms_out_of_order_on_every_topic_do_not_reset_the_trajectory(uwdr, simulated_dive, tmp_path):
    playback = Playback(simulated_dive, SourceSettings())
    pending_topics = set(playback.topics)
    with closing(BagWriter(tmp_path / "in")) as bag:
        for topic, time_ns, fields in playback.read_records():
            bag.write(topic, playback.topics[topic], time_ns, fields)
            if topic in pending_topics and "header" in fields and time_ns % 10**10 > 2.5e9:
                pending_topics.remove(topic)
                header = fields["header"] | {"stamp": make_time_fields(time_ns - 10**6)}
                bag.write(topic, playback.topics[topic], time_ns + 1, fields | {"header": header})
    uwdr("run", tmp_path / "in", "-o", tmp_path / "out.mcap")
    assert_poses_match_truth(decode_odometry_poses(read_messages(tmp_path / "out.mcap", "/depth/odometry")))
    statuses = [message.status[0] for message in read_messages(tmp_path / "out.mcap", "/diagnostics")]
    assert len(statuses) == 46 and {get_values(status)["scale_source"] for status in statuses} == {"priors"}
