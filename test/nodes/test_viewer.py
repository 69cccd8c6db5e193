import pytest
import yaml

pytest.importorskip("rclpy", reason="rclpy is not installed: its wheels are only for x86-64 Linux")

from underwater_depth_restore.common.resources import get_resource_path
from underwater_depth_restore.nodes.tools.viewer import set_rviz_frames


@pytest.mark.parametrize(
    ("world_frame", "expected_fixed_frame", "expected_disabled_topics"),
    [("rov/depth_odom", "rov/depth_odom", []), ("", "eye", ["depth/points", "depth/odometry"])],
)
def test_path_and_accumulated_cloud_are_enabled_only_in_the_world_frame(
    world_frame, expected_fixed_frame, expected_disabled_topics
):
    rviz_config = set_rviz_frames(get_resource_path("config/pipeline.rviz").read_text(), "eye", world_frame)
    manager = yaml.safe_load(rviz_config)["Visualization Manager"]
    assert manager["Global Options"]["Fixed Frame"] == expected_fixed_frame
    disabled_topics = [display["Topic"]["Value"] for display in manager["Displays"] if not display["Enabled"]]
    assert disabled_topics == expected_disabled_topics
