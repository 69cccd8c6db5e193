import numpy as np
import pytest

from underwater_depth_restore.geometry.transforms import compute_rotation_angle, from_euler_angles
from underwater_depth_restore.io.readers.telemetry.alignment import FORWARD_MOUNT, Aligner, is_unique
from underwater_depth_restore.io.telemetry import Attitude, Series

LOG_STAMPS = 1.7e9 + np.arange(0, 120, 0.1)
FRAME_STAMPS = np.arange(0, 20, 1 / 12)
MOUNT = from_euler_angles(0.1, 0.6) @ FORWARD_MOUNT


def make_random_motion(seed):
    """Return a function from N times to N x 4 columns of yaw, pitch, roll and depth."""
    rng = np.random.default_rng(seed)
    frequencies = rng.uniform(0.2, 2.5, (12, 4))
    phases = rng.uniform(0, 7, (12, 4))
    return lambda times: np.sin(times[:, None, None] * frequencies + phases).sum(axis=1) * [0.1, 0.02, 0.02, 0.1]


def make_poses(motion, start_s):
    states = motion(FRAME_STAMPS + start_s)
    poses = np.tile(np.eye(4), (len(states), 1, 1))
    noise = np.random.default_rng(0).normal(0, 0.001, (3, len(states)))
    poses[:, :3, :3] = from_euler_angles(*states.T[:3]) @ MOUNT @ from_euler_angles(*noise)
    poses[:, 2, 3] = -0.4 * states[:, 3]
    return Series(FRAME_STAMPS, poses)


def make_aligner(motion, angle_factors=((1, 1, 1),)):
    states = motion(LOG_STAMPS - LOG_STAMPS[0])
    attitudes = [
        Attitude(str(index), Series(LOG_STAMPS, from_euler_angles(*(states[:, :3] * factors).T)))
        for index, factors in enumerate(angle_factors)
    ]
    return Aligner(attitudes, Series(LOG_STAMPS, states[:, 3]))


@pytest.mark.parametrize(("seed", "start_s"), [(1, 41.37), (2, -8.04), (3, 109.5)])
def test_offset_and_mount_are_found_despite_tracking_errors(seed, start_s):
    motion = make_random_motion(seed)
    poses = make_poses(motion, start_s)
    poses.values[170:, :3, :3] = from_euler_angles(1.0, 0.5) @ poses.values[170:, :3, :3]
    is_tracked = (FRAME_STAMPS < 11) | (FRAME_STAMPS > 12)
    fits = make_aligner(motion).fit_offsets(Series(poses.stamps[is_tracked], poses.values[is_tracked]))
    assert is_unique(fits) and fits[0].time_offset_s - LOG_STAMPS[0] == pytest.approx(start_s, abs=0.04)
    assert compute_rotation_angle(fits[0].platform_from_camera.T @ MOUNT) < 0.03


@pytest.mark.parametrize("seed", range(4))
def test_log_of_another_dive_gives_no_offset(seed):
    assert not is_unique(make_aligner(make_random_motion(seed)).fit_offsets(make_poses(make_random_motion(9), 0)))


@pytest.mark.parametrize(
    "motion",
    [
        lambda times: np.zeros((len(times), 4)),
        lambda times: np.outer(times, [0.2, 0, 0, 0.1]),
        lambda times: np.outer(np.sin(times), [0.3, 0.1, 0, 0.2]),
    ],
    ids=["still", "steady", "periodic"],
)
def test_ambiguous_motion_gives_no_offset(motion):
    assert not is_unique(make_aligner(motion).fit_offsets(make_poses(motion, 30)))


def test_motion_selects_the_unit_and_the_convention():
    motion = make_random_motion(4)
    aligner = make_aligner(motion, [np.radians([1, 1, 1]), (-1, -1, 1), (1, 1, 1)])
    assert aligner.fit_offsets(make_poses(motion, 30))[0].attitude.description == "2"


def test_yaw_alone_determines_the_direction_of_gravity():
    def motion(times):
        return make_random_motion(5)(times) * [1, 0, 0, 0]

    (fit,) = make_aligner(motion).fit_offsets(make_poses(motion, 30), LOG_STAMPS[0] + 30)
    assert fit.gravity_sigma < 0.03
    np.testing.assert_allclose(fit.platform_from_camera[2], MOUNT[2], atol=0.02)
