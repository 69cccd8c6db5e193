import shutil
import subprocess
from importlib.util import find_spec

import pytest
import yaml

from underwater_depth_restore.common.resources import get_resource_path
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.messages.outputs import (
    DEPTH_TOPICS,
    OBSTACLE_TOPICS,
    POSE_TOPICS,
    RESTORED_TOPICS,
    STANDOFF_TOPICS,
)
from underwater_depth_restore.nodes.settings import DepthNodeSettings, RestorationNodeSettings
from underwater_depth_restore.nodes.tools.processes import restrict_ros_to_localhost

requires_launch = pytest.mark.skipif(
    not (find_spec("launch_ros") and shutil.which("ros2")), reason="ros2 launch is not installed"
)


def run_launch(*arguments):
    restrict_ros_to_localhost()
    command = ["ros2", "launch", get_resource_path("launch/pipeline.launch.py"), *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=240)


@requires_launch
def test_launch_plays_and_records_a_bag(simulated_dive, tmp_path):
    settings = "namespace:=rov", "water_type:=3C", "veiling_light:=0.02,0.2,0.3", "camera_mount:=0.2,0,0.05,0,0.436,0"
    result = run_launch(f"bag:={simulated_dive}", f"record:={tmp_path}/live", *settings)
    assert result.returncode == 0, result.stdout
    assert (
        "water_type 3C" in result.stdout
        and "scale_source priors" in result.stdout
        and "rov.depth_node" in result.stdout
    )
    assert Bag(tmp_path / "live").topics["/restored/image"].message_count > 10


@requires_launch
def test_invalid_argument_fails_the_launch():
    result = run_launch("water_type:=soup")
    assert result.returncode and "unknown water_type" in result.stdout


@requires_launch
def test_stream_and_image_are_exclusive():
    result = run_launch("stream:=rtsp://pilot:secret@127.0.0.1/video", "image:=/cam/image_raw")
    assert result.returncode and "stream and image are both set" in result.stdout and "secret" not in result.stdout


def test_config_files_use_existing_parameters_and_topics():
    config = yaml.safe_load(get_resource_path("config/pipeline.yaml").read_text())
    for node, settings_type in (("depth_node", DepthNodeSettings), ("restoration_node", RestorationNodeSettings)):
        assert settings_type(**config[f"/**/{node}"]["ros__parameters"]) == settings_type()
    rviz_config = yaml.safe_load(get_resource_path("config/pipeline.rviz").read_text())
    displays = rviz_config["Visualization Manager"]["Displays"]
    topics = [value for display in displays for key, value in display.items() if key.endswith("Topic")]
    assert {topic["Value"] if isinstance(topic, dict) else topic for topic in topics} < {
        "image",
        *DEPTH_TOPICS,
        *OBSTACLE_TOPICS,
        *POSE_TOPICS,
        *RESTORED_TOPICS,
        *STANDOFF_TOPICS,
    }
