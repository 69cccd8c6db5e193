from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes import (
    CAMERA,
    compute_mean_absolute_difference,
    encode_srgb_image,
    make_colour_patches,
    make_depth_ramp,
    make_underwater_image,
)

from underwater_depth_restore import Pipeline
from underwater_depth_restore.geometry.camera import get_ray_lengths
from underwater_depth_restore.water.fitting import GREEN_IN_RED
from underwater_depth_restore.water.jerlov import JERLOV, find_nearest_type, get_attenuation
from underwater_depth_restore.water.model import Water
from underwater_depth_restore.water.water_file import read_water, write_water

CLEAN = encode_srgb_image(make_colour_patches())


def restore_image(rgb, z=None, **settings):
    return Pipeline(**settings).process(rgb, depth=make_depth_ramp() if z is None else z, camera=CAMERA)


@pytest.mark.parametrize("lamp", [0.0, 1.0])
@pytest.mark.parametrize("water_type", JERLOV)
def test_true_water_recovers_scene_within_quantisation_error(water_type, lamp, tmp_path):
    water = replace(Water.from_type(water_type, 1), lamp=lamp)
    scene = make_colour_patches()
    ranges = make_depth_ramp(1, 4) * get_ray_lengths(CAMERA)
    write_water(tmp_path / "water.yaml", water)
    image = np.rint(65535 * water.render_image(scene, ranges).clip(0, 1)).astype(np.uint16).transpose(1, 2, 0)
    settings = {"lock_exposure": True, "linear_input": True, "linear_output": True}
    restored = restore_image(image, make_depth_ramp(1, 4), water_file=tmp_path / "water.yaml", **settings).restored
    direct = water.compute_direct_signal(ranges)
    transmission = direct / water.compute_direct_signal(np.ones((1, 1)))
    has_signal = (transmission.max(axis=0) > 0.08) & (transmission > 0.01) & (image.transpose(2, 0, 1) < 65535)
    assert has_signal.mean() > 0.1
    error = np.abs(restored.transpose(2, 0, 1) / 65535 - scene)
    assert (error <= 0.6 / 65535 / direct + 6e-4)[has_signal].all()
    assert find_nearest_type(water.attenuation) == water_type


@pytest.mark.parametrize("water_type", ["I", "II", "III", "3C"])
def test_estimated_water_improves_psnr(water_type):
    water = Water.from_type(water_type)
    result = restore_image(make_underwater_image(water))
    assert cv2.PSNR(result.restored, CLEAN) > max(22, cv2.PSNR(make_underwater_image(water), CLEAN) + 5)


@pytest.mark.parametrize(("water_type", "tolerance"), [("I", 0.03), ("II", 0.03), ("III", 0.022), ("3C", 0.08)])
def test_attenuation_is_recovered_from_two_widely_separated_ranges(water_type, tolerance):
    """Over a few metres the prior dominates the fit, so the far plane is at an optical depth of 2 in green.

    The largest errors of the fit are 0.024, 0.023, 0.017 and 0.067 /m. Those of the prior alone are 0.10, 0.062, 0.001
    and 0.10 /m: type III is the prior for its own colour cast, and checks only that the fit does not move away from it.
    """
    water = replace(Water.from_type(water_type), green_in_red=GREEN_IN_RED)
    z = make_depth_ramp(1, 1)
    z[: len(z) // 2] = 2 / water.attenuation[1]
    fitted = restore_image(make_underwater_image(water, z), z).water
    np.testing.assert_allclose(fitted.attenuation, water.attenuation, rtol=0, atol=tolerance)


def test_lamp_falloff_is_detected_and_corrected():
    water = Water(get_attenuation("II"), np.full(3, 0.2), np.array([0.001, 0.003, 0.004]), lamp=1.0)
    z = make_depth_ramp(1, 2.2)
    result = restore_image(make_underwater_image(water, z), z)
    assert result.water.lamp > 0.7 > 0.1 > restore_image(make_underwater_image()).water.lamp
    assert result.restored[10:40].mean() == pytest.approx(result.restored[80:110].mean(), rel=0.15)


def test_water_type_and_veiling_light_override_only_their_parameters():
    auto = restore_image(make_underwater_image())
    with_water_type = restore_image(make_underwater_image(), water_type="5c")
    with_veiling_light = restore_image(make_underwater_image(), veiling_light="0.01, 0.05, 0.06")
    np.testing.assert_allclose(with_water_type.water.attenuation, get_attenuation("5C"), atol=1e-6)
    np.testing.assert_allclose(with_veiling_light.water.veiling_light, (0.01, 0.05, 0.06))
    np.testing.assert_allclose(with_veiling_light.water.attenuation, auto.water.attenuation, atol=0.04)
    for other in (with_water_type, with_veiling_light):
        assert compute_mean_absolute_difference(other.restored, auto.restored) > 8


def test_water_type_does_not_overexpose_bright_sand_behind_dark_rocks():
    z = np.full((120, 160), 3.0, np.float32)
    z[60:] = 2
    albedo = np.random.default_rng(0).uniform(0.3, 1, z.shape) * np.where(z > 2, 0.8, 0.15)
    rgb = encode_srgb_image(Water.from_type("II").render_image(np.array([albedo] * 3), z * get_ray_lengths(CAMERA)))
    assert np.mean(restore_image(rgb, z, water_type="II").restored[:60, :, 1] == 255) < 0.1


@pytest.mark.parametrize("strength", [0, 0.3])
def test_strength_blends_input_and_output_linearly(strength):
    rgb = make_underwater_image()
    full_strength = restore_image(make_underwater_image()).restored.astype(float)
    np.testing.assert_allclose(
        restore_image(rgb, strength=strength).restored, rgb + strength * (full_strength - rgb), atol=0.51
    )


@pytest.mark.parametrize("relative_sigma", [0.0, 0.01, 0.05, 0.1, 0.2, 0.4])
def test_output_is_continuous_in_sigma(relative_sigma):
    first, second = (
        Pipeline()
        .process(make_underwater_image(), depth=make_depth_ramp(), sigma=fraction * make_depth_ramp())
        .restored
        for fraction in (relative_sigma, relative_sigma + 0.005)
    )
    assert compute_mean_absolute_difference(first, second) < 0.7


def test_large_dark_object_is_not_clipped_to_black():
    rgb = make_underwater_image(z=make_depth_ramp(2, 2)) // 4 + np.uint8([10, 100, 120])
    rgb[30:80, 40:120] = (12, 85, 100)
    assert Pipeline().process(rgb).restored[35:75, 45:115].mean() > 15


def test_output_is_robust_to_depth_outliers_and_holes():
    z = make_depth_ramp()
    rng = np.random.default_rng(0)
    z[40:60, 50:90] = np.nan
    z[rng.random(z.shape) < 0.1] = 0
    z[rng.random(z.shape) < 0.004] = 0.01
    z[rng.random(z.shape) < 0.004] = 900
    assert (
        compute_mean_absolute_difference(
            restore_image(make_underwater_image(), z).restored, restore_image(make_underwater_image()).restored
        )
        < 4
    )


@pytest.mark.parametrize("z", [2.0, np.nan, np.inf, -1.0])
def test_constant_or_invalid_depth_still_reduces_colour_error(z):
    rgb = make_underwater_image(z=make_depth_ramp(2, 2))
    assert compute_mean_absolute_difference(
        restore_image(rgb, make_depth_ramp() * 0 + np.float32(z)).restored, CLEAN
    ) < 0.7 * compute_mean_absolute_difference(rgb, CLEAN)


def test_open_water_stays_smooth_and_blue():
    rgb = np.random.default_rng(0).normal((10, 90, 140), 0.7, (120, 160, 3)).astype(np.uint8)
    restored = restore_image(rgb, make_depth_ramp() * np.inf).restored
    red, green, blue = restored.mean(axis=(0, 1))
    assert red <= green < blue
    assert restored.std(axis=(0, 1)).max() < 3


def test_noise_only_red_channel_is_not_stretched():
    """A stretch to the full range would amplify this noise 85 times."""
    first, second = make_underwater_image(), make_underwater_image()
    first[..., 0], second[..., 0] = np.random.default_rng(0).integers(0, 4, (2, *first.shape[:2]))
    input_noise = compute_mean_absolute_difference(first, second)
    output_noise = compute_mean_absolute_difference(*(restore_image(rgb).restored for rgb in (first, second)))
    assert output_noise < 2 * input_noise


def test_pure_red_and_clipped_white_are_preserved():
    rgb = make_underwater_image()
    rgb[50:54, 70:74] = 255
    rgb[80:84, 70:74] = 250, 0, 0
    restored = restore_image(rgb).restored
    assert restored[82, 72].tolist() == [255, 0, 0] and np.ptp(restored[52, 72]) <= 1


@pytest.mark.parametrize("gains", [(1, 1, 1), (1, 0.8, 0.6)])
def test_in_air_and_red_filter_images_are_nearly_unchanged(gains):
    rgb = encode_srgb_image(make_colour_patches() * np.reshape(gains, (3, 1, 1)))
    assert compute_mean_absolute_difference(Pipeline().process(rgb).restored, rgb) < 8


def test_monochrome_is_dehazed_and_stays_grey():
    grey = make_underwater_image(Water.from_type("3C"))[..., 1]
    restored = restore_image(grey).restored.astype(int)
    assert np.ptp(restored, axis=2).max() <= 1
    assert compute_mean_absolute_difference(restored[..., 1], CLEAN[..., 1]) < 0.5 * compute_mean_absolute_difference(
        grey, CLEAN[..., 1]
    )


def test_16_bit_input_matches_8_bit_input():
    assert (
        compute_mean_absolute_difference(
            restore_image(make_underwater_image().astype(np.uint16) * 257).restored,
            restore_image(make_underwater_image()).restored,
        )
        < 0.1
    )


def test_video_has_no_flicker_and_converges_within_one_second_of_a_cut():
    pipeline = Pipeline()
    means = []
    for index in range(30):
        rgb = make_underwater_image()
        rgb[:20, :20] = 255 if index // 5 % 2 else rgb[:20, :20]  # An intermittent specular reflection.
        means.append(pipeline.process(rgb, depth=make_depth_ramp(), stamp=index / 30).restored[40:].mean())
    assert np.abs(np.diff(means)).max() < 1.5
    after = make_underwater_image(Water.from_type("5C"), seed=1)
    for index in range(30, 60):
        restored = pipeline.process(after, depth=make_depth_ramp(), stamp=index / 30).restored
    assert compute_mean_absolute_difference(restored, restore_image(after).restored) < 1


def test_saved_water_with_locked_exposure_is_independent_of_frame_content(tmp_path):
    water = restore_image(make_underwater_image()).water
    write_water(tmp_path / "w.yaml", water)
    np.testing.assert_allclose(read_water(tmp_path / "w.yaml").light, water.light)
    other = make_underwater_image()
    other[:60] = 255
    first, second = (
        restore_image(rgb, water_file=tmp_path / "w.yaml", lock_exposure=True)
        for rgb in (make_underwater_image(), other)
    )
    assert np.array_equal(first.restored[60:], second.restored[60:])
    assert cv2.PSNR(first.restored, CLEAN) > 20


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_water_stays_finite_for_degenerate_images_and_depths():
    rng = np.random.default_rng(0)
    pipeline = Pipeline()
    for index in range(150):
        rgb = (rng.choice([0, 1, 128, 255], 3) * rng.random((24, 32, 3)) ** rng.choice([0, 0.01, 1, 30])).astype(
            np.uint8
        )
        z = rng.choice(
            rng.choice([np.nan, np.inf, -np.inf, 0, 1e-9, 0.1, 2, 50, 99, 1e30], rng.integers(1, 4)), (24, 32)
        )
        result = pipeline.process(rgb, depth=z, sigma=rng.choice([0, np.nan, np.inf, 1], z.shape), stamp=index / 5)
        assert all(np.isfinite(value).all() for value in vars(result.water).values())
