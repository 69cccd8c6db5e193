import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from live import restrict_ros_to_localhost
from scenes import compute_mean_absolute_difference

from underwater_depth_restore import Pipeline
from underwater_depth_restore.batch.processing import process_frame
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.recording import SourceSettings

UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--mount"]


def test_nodes_on_two_hosts_match_offline_output(simulated_dive, tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*UNSHARE_COMMAND, "true"]).returncode:
        pytest.skip("cannot create network namespaces")
    restrict_ros_to_localhost()
    script = Path(__file__).with_name("two_hosts.sh")
    command = ["timeout", "120", *UNSHARE_COMMAND, "bash", script, sys.executable, simulated_dive, tmp_path / "topside"]
    subprocess.run(command, check=True)

    pipeline = Pipeline()
    offline_images = {}
    for frame in open_recording(
        simulated_dive, SourceSettings(points_topic="none", range_topic="none", dvl_topic="none")
    ).read_frames():
        offline_images[frame.stamp] = process_frame(pipeline, frame).restored
    live_frames = [
        frame
        for frame in open_recording(tmp_path / "topside", scoring=True).read_frames()
        if frame.restored is not None
    ]
    assert len(live_frames) >= 40
    assert all(
        compute_mean_absolute_difference(frame.restored, offline_images[frame.stamp]) < 2 for frame in live_frames[-10:]
    )
