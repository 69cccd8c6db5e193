import numpy as np

from underwater_depth_restore.geometry.transforms import (
    from_euler_angles,
    from_mount,
    from_quaternion,
    interpolate_pose,
    solve_procrustes,
    to_quaternion,
    to_roll_pitch_yaw,
)


def test_mount_rotates_then_translates():
    np.testing.assert_allclose(from_mount((1, 2, 3, 0, np.pi / 2, 0)) @ (1, 0, 0, 1), (1, 2, 2, 1), atol=1e-9)


def test_pose_interpolation_halves_angle_and_translation():
    midpoint = interpolate_pose(np.eye(4), from_mount((2, 0, 0, 0, 0, 1)), 0.5)
    np.testing.assert_allclose(midpoint, from_mount((1, 0, 0, 0, 0, 0.5)), atol=1e-9)


def test_quaternion_round_trip():
    for rotation in from_euler_angles(*np.random.default_rng(0).uniform(-3, 3, (3, 20))):
        np.testing.assert_allclose(from_quaternion(to_quaternion(rotation)), rotation, atol=1e-6)


def test_euler_angles_and_procrustes_recover_the_rotation():
    rng = np.random.default_rng(0)
    for roll, pitch, yaw in rng.uniform(-1.5, 1.5, (20, 3)) * (2, 1, 2):
        rotation = from_euler_angles(yaw, pitch, roll)
        vectors = rng.normal(size=(5, 3))
        np.testing.assert_allclose(to_roll_pitch_yaw(rotation), (roll, pitch, yaw))
        np.testing.assert_allclose(solve_procrustes(rotation @ vectors.T @ vectors), rotation, atol=1e-9)
