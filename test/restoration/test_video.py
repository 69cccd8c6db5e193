"""Restoration of video from a moving camera, over a flat textured seabed of known albedo."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes import compute_mean_absolute_difference, encode_srgb_image

from underwater_depth_restore import Camera, Pipeline
from underwater_depth_restore.geometry.camera import get_ray_lengths
from underwater_depth_restore.inputs.validation import CameraFrame
from underwater_depth_restore.restoration.denoising import Denoiser, estimate_noise_sigma
from underwater_depth_restore.restoration.motion import FrameMotion
from underwater_depth_restore.restoration.patch_tracking import PatchTracker
from underwater_depth_restore.settings import Settings
from underwater_depth_restore.water.model import Water
from underwater_depth_restore.water.samples import sample_pixels

SIZE = (256, 192)
CAMERA = Camera.from_field_of_view(70, SIZE)
GRID_X, GRID_Y = np.meshgrid(np.linspace(-1, 1, SIZE[0]), np.linspace(-1, 1, SIZE[1]))
ILLUMINATION = np.exp(-1.2 * (GRID_X - 0.2) ** 2 - 0.8 * GRID_Y**2)


def make_seabed(seed, contrast=0.5):
    """Return a 1024 x 1024 linear albedo map, with texture at several scales and no black."""
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.normal(size=(side, side)), (1024, 1024), interpolation=2) for side in (64, 128, 256)]
    return (0.3 * np.exp(contrast * np.mean(layers, axis=0))).astype(np.float32)


def render_view(seabed, position, tilt=0.0):
    """Return 3 x H x W linear RGB and H x W z from `position` (x, y, altitude in metres), `tilt` radians off nadir."""
    ray_x = GRID_X * SIZE[0] / 2 / CAMERA.fx
    ray_y = GRID_Y * SIZE[1] / 2 / CAMERA.fy
    z = (position[2] / (np.cos(tilt) + ray_y * np.sin(tilt))).astype(np.float32)
    x, y = position[0] + z * ray_x, position[1] + z * (ray_y * np.cos(tilt) - np.sin(tilt))
    grey = cv2.remap(seabed, np.float32(60 * x), np.float32(60 * y), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return np.array([grey] * 3), z


def process_frames(frames, interval_s=0.2, relative_sigma=0.4, pipeline=None):
    pipeline = pipeline or Pipeline()
    return [
        pipeline.process(rgb, depth=z, sigma=relative_sigma * z, camera=CAMERA, stamp=interval_s * index)
        for index, (rgb, z) in enumerate(frames)
    ]


def compute_nonuniformity(image):
    block_means = cv2.resize(image.mean(axis=2), (6, 4), interpolation=cv2.INTER_AREA)
    return block_means.std() / block_means.mean()


def render_lit_frame(seabed, position, illumination=ILLUMINATION):
    scene, z = render_view(seabed, position)
    return encode_srgb_image(illumination * Water.from_type("II").render_image(scene, z * get_ray_lengths(CAMERA))), z


def test_multi_view_fit_separates_attenuation_from_albedo_under_varying_gain():
    # Red albedo rises with distance about as fast as red attenuates, so one frame underestimates the attenuation.
    water = replace(Water.from_type("II"), attenuation=np.array([0.45, 0.15, 0.12]), decay=0.0, green_in_red=0.15)
    seabed = make_seabed(0)
    frames = []
    for index in range(60):
        y = -0.08 * (index % 30 if index < 30 else 59 - index)
        scene, z = render_view(seabed, (0, y, 1.5), tilt=0.7)
        forward_distance = -(y + z * (GRID_Y * SIZE[1] / 2 / CAMERA.fy * np.cos(0.7) - np.sin(0.7)))
        scene[0] *= np.exp(0.25 * (forward_distance - 2))
        gain = 1 + 0.2 * np.sin(index / 5)
        frames.append((encode_srgb_image(gain * water.render_image(scene, z * get_ray_lengths(CAMERA))), z))
    results = process_frames(frames)
    first, last = (result.water.attenuation[0] - result.water.attenuation[1] for result in (results[0], results[-1]))
    assert first < 0.18 and last == pytest.approx(0.3, abs=0.06)


def test_depth_scale_jump_does_not_bias_attenuation():
    seabed = make_seabed(0)
    frames = [render_lit_frame(seabed, (0.05 * index, 0, 2), illumination=1) for index in range(20)]
    results = process_frames([(rgb, z * (1 if index < 10 else 1.5)) for index, (rgb, z) in enumerate(frames)])
    single_frame = process_frames([(frames[-1][0], frames[-1][1] * 1.5)])[0]
    np.testing.assert_allclose(results[-1].water.attenuation, single_frame.water.attenuation, atol=0.03)


@pytest.mark.parametrize("stride", [0.1, 2.5])
def test_illumination_is_corrected_for_small_and_large_displacements(stride):
    seabed = make_seabed(1, 0.3)
    frames = [render_lit_frame(seabed, (stride * index, 0.37 * stride * index, 2)) for index in range(40)]
    results = process_frames(frames)
    assert compute_nonuniformity(results[0].restored) > 0.3 and compute_nonuniformity(results[-1].restored) < 0.1


def test_tint_of_a_lamp_is_corrected():
    seabed = make_seabed(1, 0.3)
    illumination = ILLUMINATION * np.exp(np.multiply.outer([0.25, 0, -0.25], GRID_X))
    frames = [render_lit_frame(seabed, (2.5 * index, 0.9 * index, 2), illumination) for index in range(12)]
    red_slope, blue_slope = process_frames(frames)[-1].water.illumination_tint[:, 1] * np.sqrt(3)  # The term in x.
    assert red_slope == pytest.approx(0.25, abs=0.08) and blue_slope == pytest.approx(-0.25, abs=0.08)


def test_flat_field_correction_stops_when_lamps_go_off_while_hovering():
    seabed = make_seabed(1, 0.3)
    frames = [render_lit_frame(seabed, (0.2 * index, 0, 2)) for index in range(25)]
    results = process_frames(frames + 12 * [render_lit_frame(seabed, (4.8, 0, 2), illumination=1)])
    assert np.linalg.norm(results[24].water.beam) > 0.3 and compute_nonuniformity(results[-1].restored) < 0.15


@pytest.mark.parametrize("has_occluder", [False, True])
def test_stationary_camera_gets_no_flat_field_correction(has_occluder):
    rng = np.random.default_rng(0)
    seabed = make_seabed(2)
    frames = []
    for index in range(40):
        rgb, z = render_lit_frame(seabed, (*rng.normal(0, 0.01, 2), 2))
        if has_occluder and index % 5 == 2:  # A large object occludes most of the view.
            rgb[:, :200] = render_lit_frame(make_seabed(index), (0, 0, 2), illumination=0.3)[0][:, :200]
        frames.append((rgb, z))
    results = process_frames(frames + 10 * frames[-1:])
    assert compute_nonuniformity(results[-1].restored) > 0.9 * compute_nonuniformity(results[0].restored)


def test_white_balance_is_stable_when_a_yellow_object_enters_the_view():
    seabed = make_seabed(3)
    frames = []
    for index in range(12):
        scene, z = render_view(seabed, (0.02 * index, 0, 2))
        scene[:, :20, : 20 * (index > 3)] = np.reshape([1.0, 0.85, 0.5], (3, 1, 1))
        frames.append((encode_srgb_image(Water.from_type("II").render_image(scene, z * get_ray_lengths(CAMERA))), z))
    results = process_frames(frames)
    single_frame_results = process_frames(frames[-1:])
    first, last, single_frame = (
        np.log(result.restored[50:].mean(axis=(0, 1))) for result in (results[0], results[-1], single_frame_results[0])
    )
    assert np.ptp(last - first) < 0.5 * np.ptp(single_frame - first)


def test_temporal_denoising_reduces_noise_without_particle_ghosting():
    rng = np.random.default_rng(0)
    seabed = cv2.GaussianBlur(make_seabed(4), (0, 0), 2)
    denoiser = Denoiser()
    motion = FrameMotion(False)
    for index in range(12):
        clean = encode_srgb_image(np.array([seabed[:192, 2 * index :][:, :256]] * 3))
        clean[90:93, 15 * index :][:, :3] = 255
        noisy = rng.normal(clean + 0.5, 5).clip(0, 255).astype(np.uint8)
        assert estimate_noise_sigma(noisy) == pytest.approx(5, rel=0.2) and estimate_noise_sigma(clean) < 0.5
        denoised = noisy.copy()
        motion.add_frame(CameraFrame.from_image(noisy, CAMERA, index / 30, Settings()), None)
        denoiser.denoise(denoised, 1 / 30, motion.get_flow, 2)
    assert compute_mean_absolute_difference(denoised, clean) < 0.7 * compute_mean_absolute_difference(noisy, clean)
    assert np.abs(denoised.astype(int) - clean)[90:93, 140:170].max() < 20


def test_object_that_the_camera_follows_stays_out_of_the_illumination_field():
    seabed = make_seabed(1, 0.3)
    is_object = np.hypot(GRID_X, GRID_Y) < 0.4
    frames = []
    for index in range(20):
        scene, z = render_view(seabed, (2.5 * index, 0.9 * index, 2))
        scene[:, is_object] *= 0.3
        z[is_object] = 0.8
        frames.append((encode_srgb_image(Water.from_type("II").render_image(scene, z * get_ray_lengths(CAMERA))), z))
    assert np.linalg.norm(process_frames(frames)[-1].water.beam) < 0.1


def test_patches_are_detected_again_before_a_receding_camera_leaves_them_in_the_centre():
    seabed = make_seabed(5)
    tracker = PatchTracker()
    motion = FrameMotion(False)
    spreads = []
    for index in range(24):
        rgb, z = render_lit_frame(seabed, (0, 0, 1.5 * 1.04**index), illumination=1)
        motion.add_frame(CameraFrame.from_image(rgb, CAMERA, index / 3, Settings()), None)
        samples = sample_pixels(rgb, False, None, z, 0 * z, CAMERA)
        if pairs := tracker.track_patches(rgb, False, samples, motion.pop_accumulated_flow()):
            spreads.append(np.ptp(pairs.current.positions, axis=0).min())
    assert len(spreads) > 20 and min(spreads) > 0.55
