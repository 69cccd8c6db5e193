"""Comparison of estimated poses with the true trajectory of the `simulated_dive` fixture."""

import numpy as np

from underwater_depth_restore.geometry.transforms import compute_rotation_angle
from underwater_depth_restore.messages.header import get_stamp_s
from underwater_depth_restore.sensors.transforms import decode_pose
from underwater_depth_restore.simulation.dive_settings import DiveSettings

DIVE_SETTINGS = DiveSettings(seed=900001, scene="sand", seconds=4.5, rate=10, width=384, height=288)


def decode_odometry_poses(messages):
    return {get_stamp_s(m): decode_pose(m.pose.pose.position, m.pose.pose.orientation) for m in messages}


def assert_poses_match_truth(poses):
    """`poses` maps stamps in seconds to 4 x 4 world-from-camera. The camera travels about 1.5 m."""
    from underwater_depth_restore.simulation.dive import Dive
    from underwater_depth_restore.simulation.sensors import START_NS

    dive = Dive(DIVE_SETTINGS)
    truths = {stamp: dive.compute_body_pose(stamp - START_NS / 1e9) @ dive.body_from_camera for stamp in poses}
    first = min(poses)
    assert len(poses) >= 40
    for stamp, pose in poses.items():
        error = np.linalg.inv(np.linalg.inv(truths[first]) @ truths[stamp]) @ np.linalg.inv(poses[first]) @ pose
        assert np.linalg.norm(error[:3, 3]) < 0.15 and compute_rotation_angle(error[:3, :3]) < np.radians(2)
        assert pose[2, :3] @ truths[stamp][2, :3] > np.cos(np.radians(3))  # World z is up.
