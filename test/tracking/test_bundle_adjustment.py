import numpy as np
import pytest

from underwater_depth_restore.geometry.transforms import accumulate_body_motion, from_mount
from underwater_depth_restore.tracking.bundle_adjustment import (
    Bundle,
    InformationForm,
    apply_step,
    build_schur_system,
    compute_rays,
)
from underwater_depth_restore.tracking.motion_prior import MotionPrior, add_motion_priors

STAMPS = np.arange(6) / 5


def make_scene(seed, half_width, noise=0.0):
    """The true bundle and its N x K x 2 observations."""
    rng = np.random.default_rng(seed)
    poses = np.array([from_mount((0.06 * n, *rng.normal(0, 0.01, 2), *rng.normal(0, 0.02, 3))) for n in range(6)])
    points = np.column_stack([rng.uniform(-half_width, half_width, (80, 2)), np.ones(80)]) * rng.uniform(2, 4, (80, 1))
    local = np.einsum("kji,nkj->nki", poses[:, :3, :3], points[:, None] - poses[:, :3, 3])
    observations = local[..., :2] / local[..., 2:] + rng.normal(0, noise, (80, 6, 2))
    return Bundle(poses, points, np.zeros(2)), np.ascontiguousarray(observations)


def solve_bundle(bundle, observations, priors=(), intrinsics_information=1e12):
    """The first pose is fixed, and a weak prior on the points fixes the scale."""
    count = len(bundle.points)
    point_priors = InformationForm(np.tile(0.01 * np.eye(3), (count, 1, 1)), np.zeros((count, 3)))
    gauge = np.diag([1e12] * 6 + [0] * 30 + [intrinsics_information] * 2)
    for _ in range(15):
        system = build_schur_system(bundle, observations, 2e-3, point_priors, 100.0)
        total = InformationForm(system.cameras.matrix + gauge, system.cameras.vector)
        bundle = apply_step(
            bundle, system, np.linalg.solve(*add_motion_priors(total, list(priors), bundle.poses, STAMPS, 3))
        )
    return bundle


def compute_shape_error(bundle, truth):
    ratios = np.log((bundle.points - bundle.poses[0, :3, 3])[:, 2] / (truth.points - truth.poses[0, :3, 3])[:, 2])
    return ratios.std()


@pytest.mark.parametrize("seed", range(3))
def test_exact_observations_give_exact_shape_and_intrinsics(seed):
    truth, observations = make_scene(seed, 0.6)
    intrinsics = np.array([0.15, -0.1])
    distorted = observations.copy()
    for _ in range(40):
        distorted += observations - compute_rays(distorted.reshape(-1, 2), intrinsics)[:, :2].reshape(distorted.shape)
    flat = truth._replace(points=3 * truth.points / truth.points[:, 2:])
    solved = solve_bundle(flat, distorted, intrinsics_information=1e-3)
    assert compute_shape_error(solved, truth) < 1e-3
    np.testing.assert_allclose(solved.intrinsics, intrinsics, atol=2e-3)


def test_rotation_prior_resolves_a_narrow_view_and_a_wrong_one_does_no_harm():
    errors = []
    for seed in range(8):
        truth, observations = make_scene(seed, 0.15, noise=2e-3)
        steps = np.diff(accumulate_body_motion(truth.poses), axis=0)[:, :3]
        choices = [], [MotionPrior(steps, True, 0.01)], [MotionPrior(np.roll(steps, 1, axis=1), True, 0.01)]
        errors.append([compute_shape_error(solve_bundle(truth, observations, priors), truth) for priors in choices])
    without, correct, wrong = np.mean(errors, axis=0)
    assert correct < 0.8 * without and wrong < 1.1 * without


def test_translation_prior_does_not_depend_on_the_sensors_scale():
    truth, observations = make_scene(0, 0.4, noise=2e-3)
    steps = np.diff(accumulate_body_motion(truth.poses), axis=0)[:, 3:]
    first, second = (
        solve_bundle(truth, observations, [MotionPrior(factor * steps, False, 0.05)]) for factor in (1, 50)
    )
    np.testing.assert_allclose(first.points, second.points, atol=1e-6)


def compute_prior_information(error, mount_sigma=0.0, image_sigma=1e-4, duration_s=1.0):
    """What a rotation prior adds on the last pose's yaw, if its steps are `error` radians from the true ones."""
    poses = np.array([from_mount((0, 0, 0, 0, 0, 0.2 * n)) for n in range(6)])
    steps = np.diff(accumulate_body_motion(poses), axis=0)[:, :3] + error
    system = InformationForm(np.eye(38) / image_sigma**2, np.zeros(38))
    total = add_motion_priors(system, [MotionPrior(steps, True, mount_sigma)], poses, duration_s * np.arange(6), 3)
    return (total.matrix - system.matrix)[32, 32]


def test_prior_loses_its_weight_if_it_contradicts_the_images():
    assert compute_prior_information(0.1) < 0.01 * compute_prior_information(0)


@pytest.mark.parametrize(
    ("error", "arguments"),
    [
        ((0.04, 0, -0.004), {"mount_sigma": 0.3}),
        ((0.2, 0, 0), {"duration_s": 100}),
        (np.outer([1, -1, 1, -1, 1], (0.08, 0.08, 0.08)), {"image_sigma": 0.01}),
    ],
    ids=["mount", "gyro bias", "image bias"],
)
def test_prior_keeps_its_weight_if_another_error_explains_the_difference(error, arguments):
    assert compute_prior_information(error, **arguments) > 0.1 * compute_prior_information(0, **arguments)
