import cv2
import numpy as np
import pytest
from scenes import make_depth_ramp, make_textureless_image, make_underwater_image

from underwater_depth_restore import Camera, Pipeline
from underwater_depth_restore.depth.coarse import CoarseDepth
from underwater_depth_restore.depth.textureless import correct_open_water
from underwater_depth_restore.geometry.camera import make_pixel_grid
from underwater_depth_restore.geometry.transforms import from_mount

SIZE = (320, 240)


def make_unit_depth_priors(pixels):
    return np.column_stack([pixels, np.ones(len(pixels))])


@pytest.mark.parametrize("colour", [(20, 110, 150), (150, 160, 140)])
@pytest.mark.parametrize(
    "pixels", [[[160, 120]], np.random.default_rng(0).uniform(0, (319, 239), (200, 2)), make_pixel_grid(SIZE)], ids=len
)
def test_textureless_wall_takes_the_depth_of_its_priors(colour, pixels):
    np.testing.assert_allclose(
        Pipeline().process(make_textureless_image(colour), make_unit_depth_priors(pixels)).depth, 1, rtol=0.05
    )


def test_unevenly_illuminated_wall_is_one_surface():
    y, x = np.mgrid[-1:1:240j, -1:1:320j]
    illuminated = (
        make_textureless_image((40, 130, 150)) * (0.15 + 1.3 * np.exp(-4 * (x**2 + y**2)))[..., None]
    ).astype(np.uint8)
    assert np.isfinite(Pipeline().process(illuminated, [[160, 120, 1]]).depth).all()


def test_striped_wall_with_priors_has_no_open_water():
    striped = (
        make_textureless_image((40, 130, 150)) + 12 * np.sign(np.sin(np.linspace(-20, 20, 320)))[:, None]
    ).astype(np.uint8)
    pixels = np.random.default_rng(0).uniform(0, (319, 239), (200, 2))
    assert not np.isposinf(Pipeline().process(striped, make_unit_depth_priors(pixels)).depth).any()


@pytest.mark.parametrize("colour", [(20, 110, 150), (150, 160, 140), (30, 120, 70)])
def test_textureless_image_without_priors_is_not_open_water(colour):
    assert not np.isposinf(Pipeline().process(make_textureless_image(colour)).depth).any()


def test_sigma_increases_with_distance_from_a_single_prior():
    sigma = Pipeline().process(make_textureless_image(), [[160, 120, 1]]).sigma
    assert sigma[120, 160] < 0.1 and sigma[10, 10] > 0.25


def test_wall_persists_without_priors_and_its_sigma_increases():
    pipeline = Pipeline()
    first = pipeline.process(make_textureless_image(), [[160, 120, 1]], stamp=0)
    for index in range(1, 11):
        result = pipeline.process(make_textureless_image(seed=index), stamp=index / 10)
        np.testing.assert_allclose(result.depth, 1, rtol=0.05)
    assert result.sigma[120, 160] > first.sigma[120, 160] + 0.15


def make_seabed_scene():
    """Return an image whose upper half is open water, and priors on its seabed."""
    z = make_depth_ramp(1, 5, SIZE)
    z[:130] = np.inf
    return make_underwater_image(z=z), [[u, v, z[v, u]] for u in range(10, 320, 30) for v in range(132, 240, 20)]


def test_priors_on_the_seabed_or_a_rope_do_not_change_open_water():
    rgb, seabed_priors = make_seabed_scene()
    rgb[:130, 158:162] = 250
    depth = Pipeline().process(rgb, [*seabed_priors, [160, 40, 2], [160, 80, 2]]).depth
    assert np.isposinf(depth[:100, :120]).mean() > 0.9 and np.isposinf(depth[:100, 200:]).mean() > 0.9
    assert np.isfinite(depth[[40, 80], 160]).all()


def test_isolated_prior_in_open_water_makes_the_region_unknown():
    rgb, seabed_priors = make_seabed_scene()
    depth = Pipeline().process(rgb, [*seabed_priors, [160, 40, 1]]).depth
    assert np.isnan(depth[:100]).mean() > 0.9 and np.isfinite(depth[40, 160]) and np.isfinite(depth[150:]).all()


@pytest.mark.parametrize(("ranges", "is_surface"), [((2, 2), True), ((0.7, 4), False)])
def test_tracked_particles_form_a_surface_only_if_their_depths_are_consistent(ranges, is_surface):
    rng = np.random.default_rng(0)
    pipeline = Pipeline()
    camera = Camera.from_field_of_view(70, SIZE)
    points = camera.rays(rng.uniform(20, (310, 220), (40, 2))) * np.exp(rng.uniform(*np.log(ranges), (40, 1)))
    for index in range(10):
        rgb = make_textureless_image(seed=index)
        pose = from_mount((0.015 * index, 0, 0, 0, 0, 0))
        for u, v in camera.project(points - pose[:3, 3])[0]:
            cv2.circle(rgb, (round(16 * u), round(16 * v)), 16, (35, 125, 165), -1, cv2.LINE_AA, 4)
        result = pipeline.process(rgb, pose=pose, stamp=index / 10)
    assert (result.prior_count > 12) == is_surface
    assert np.isfinite(result.depth).mean() > 0.99 if is_surface else np.isfinite(result.depth).mean() < 0.02


def correct_cells(water_mask, sensed=(), rgb=None):
    """`correct_open_water` on an image of one pixel a cell, with a predicted depth of 1 m."""
    depth = CoarseDepth(
        np.zeros((96, 144), np.float32), np.full((48, 72), 0.1, np.float32), 10 * np.float32(water_mask) - 5
    )
    rgb = np.full((48, 72, 3), 99, np.uint8) if rgb is None else rgb
    return correct_open_water(depth, rgb, np.reshape(sensed, (-1, 4)), np.empty((0, 4)), (72, 48))


def make_water_mask(row_count=48):
    return np.broadcast_to(np.arange(48)[:, None] < row_count, (48, 72)).copy()


def test_narrow_region_of_open_water_with_a_prior_is_a_surface():
    assert correct_cells(make_water_mask(3), [10, 1, 2, 0.01]).open_water.max() <= 0


@pytest.mark.parametrize(
    ("stray_count", "is_sensed", "is_water"), [(1, False, True), (8, False, False), (1, True, False)]
)
def test_narrow_region_of_open_water_needs_a_sensor_or_dense_features(stray_count, is_sensed, is_water):
    depth = CoarseDepth(
        np.zeros((96, 144), np.float32), np.ones((48, 72), np.float32), make_water_mask(3) * np.float32(8) - 4
    )
    stray = np.array([[u, 1, 1, 0.01] for u in range(stray_count)])
    seabed = np.tile([30, 30, 1, 0.01], (200, 1))
    sensed, features = (stray, seabed) if is_sensed else (stray[:0], np.vstack([stray, seabed]))
    corrected = correct_open_water(depth, np.full((48, 72, 3), 99, np.uint8), sensed, features, (72, 48))
    assert (corrected.open_water[1, 50] > 0) == is_water


def test_edge_within_open_water_has_depth_with_a_large_sigma():
    rgb = np.full((48, 72, 3), 99, np.uint8)
    rgb[10, 30] = 200
    depth = correct_cells(make_water_mask(30), rgb=rgb)
    assert depth.open_water[10, 30] <= 0 < depth.open_water[10, 50] and depth.sigma[10, 30] == 1


def test_surface_fills_a_gap_and_extends_past_its_boundary():
    water_mask = make_water_mask(30)
    water_mask[10:17, 40:47] = False
    depths = np.exp(correct_cells(water_mask, [10, 10, 2, 0.01]).log_depth[::2, ::2])
    assert depths[[13, 31, 40], 43] == pytest.approx([2, 2, 1], rel=0.02)


def test_priors_at_random_ranges_are_not_a_surface():
    rng = np.random.default_rng(0)
    priors = np.column_stack([rng.uniform(0, (71, 25), (60, 2)), np.exp(rng.uniform(-1, 2, 60)), np.full(60, 0.01)])
    depth = correct_cells(make_water_mask(30), priors)
    assert depth.unknown_mask[:30].all() and not depth.log_depth.any()
