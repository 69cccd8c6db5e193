import numpy as np
import pytest
from scenes import compute_mean_absolute_difference, make_depth_ramp, make_textureless_image, make_underwater_image

from underwater_depth_restore import InputError, Pipeline
from underwater_depth_restore.geometry.transforms import from_mount
from underwater_depth_restore.io.images import read_image, write_image

SIZE = (320, 240)
Z = make_depth_ramp(size=SIZE)
RGB = make_underwater_image(z=Z)
Y, X = np.mgrid[-1:1:240j, -1:1:320j]
RADIUS = np.hypot(4 * X, 3 * Y) / 5
BORDERS = {
    "letterbox": np.abs(Y) < 0.75,
    "pillarbox": np.abs(X) < 0.7,
    "one thin bar": X < 0.99,
    "rectified": (np.abs(Y) < 0.85 + 0.15 * X**2) & (np.abs(X) < 0.88 + 0.12 * Y**2),
    "dome": RADIUS < 0.8,
    "blurred dome": ((0.85 - RADIUS) / 0.08).clip(0, 1),
    "off-centre dome": np.hypot(4 * X - 0.25, 3 * Y) < 4,
}


def apply_vignette(transmission, rgb=RGB, black_level=0):
    """Blend `rgb` towards a noisy `black_level` where the H x W `transmission` is below 1."""
    noise = np.random.default_rng(0).normal(black_level, black_level / 6, rgb.shape)
    return (rgb * transmission[..., None] + noise * (1.0 - transmission[..., None])).astype(np.uint8)


@pytest.mark.parametrize("black_level", [0, 14])
@pytest.mark.parametrize("name", BORDERS)
def test_borders_have_nan_depth_and_are_not_restored(name, black_level):
    transmission = BORDERS[name]
    rgb = apply_vignette(transmission, black_level=black_level)
    result = Pipeline().process(rgb, [[160, 120, 3]])
    assert np.isnan(result.depth[transmission < 0.3]).all() and np.isnan(result.sigma[transmission < 0.3]).all()
    assert np.isnan(result.depth[transmission == 1]).mean() < 0.1
    assert np.array_equal(result.restored[transmission == 0], rgb[transmission == 0])
    assert (result.restored == rgb).all(axis=2)[transmission == 1].mean() < 0.002  # No unrestored fringe.


def test_borders_are_excluded_from_water_fit():
    unbordered, pillarboxed = (Pipeline().process(rgb, depth=Z) for rgb in (RGB, apply_vignette(np.abs(X) < 0.75)))
    assert compute_mean_absolute_difference(unbordered.restored[:, 50:-50], pillarboxed.restored[:, 50:-50]) < 3


@pytest.mark.parametrize(
    "transmission", [np.exp(-4 * RADIUS**2), (Y + 0.6).clip(0, 1), np.abs(X) < 0.02 + 0.2 * (Y > 0.5)]
)
def test_lamp_falloff_and_dark_water_are_not_borders(transmission):
    assert not np.isnan(Pipeline().process(apply_vignette(transmission)).depth[transmission > 0.1]).any()


def test_border_detection_on_real_images(data_directory):
    pipeline = Pipeline()
    for path in [
        *data_directory.glob("hard/*"),
        *data_directory.glob("lamps/*/*0.jpg"),
        *data_directory.glob("look/tower/*0.jpg"),
    ]:
        assert not np.isnan(pipeline.process(read_image(path), depth=np.ones((1, 1))).depth).any(), path
    assert np.isnan(pipeline.process(read_image(data_directory / "look/fixed_camera/0000.jpg")).depth[:, -1]).all()


@pytest.mark.parametrize(
    ("colour", "reason"),
    [((0, 0, 0), "black"), ((16, 17, 18), "black"), ((255,) * 3, "blown out"), ((170, 255, 255), "blown out")],
)
def test_invalid_exposure_gives_nan_depth(colour, reason):
    result = Pipeline().process(make_textureless_image(colour), [[160, 120, 1]])
    assert np.isnan(result.depth).all() and np.isnan(result.sigma).all()
    assert (result.blind, result.scale_source, result.water.metric) == (reason, "none", False)
    assert np.array_equal(result.restored, make_textureless_image(colour))


def test_dim_scene_has_depth_and_glare_is_not_open_water():
    assert np.isfinite(Pipeline().process(RGB // 10).depth).mean() > 0.9
    glare_image = make_textureless_image((200, 240, 240))
    glare_image[:, :200] = 255
    assert not np.isposinf(Pipeline().process(glare_image).depth[:, :200]).any()


@pytest.mark.parametrize("lock_exposure", [False, True])
def test_black_frame_preserves_scale_and_colour_state(lock_exposure):
    pipeline = Pipeline(lock_exposure=lock_exposure)
    pipeline.process(0 * RGB, stamp=0)
    before = pipeline.process(RGB, [[160, 200, 7]], stamp=0.1)
    pipeline.process(0 * RGB, stamp=0.2)
    after = pipeline.process(RGB, stamp=0.3)
    assert after.scale_source == "carried" and after.depth[200, 160] == pytest.approx(7, rel=0.25)
    assert compute_mean_absolute_difference(after.restored, before.restored) < 4
    assert compute_mean_absolute_difference(before.restored, RGB) > 10


def test_masked_pixels_do_not_affect_outputs(tmp_path):
    mask = np.full((120, 160, 3), 255, np.uint8)
    mask[80:, 50:110] = 0
    write_image(tmp_path / "mask.png", mask)
    gripper = np.s_[160:, 100:220]
    wide_image = make_underwater_image(z=make_depth_ramp(size=(400, 240)))
    results = []
    for seed in (1, 2):
        pipeline = Pipeline(mask=tmp_path / "mask.png")
        for index in range(6):
            rgb = wide_image[:, 4 * index :][:, :320].copy()
            rgb[gripper] = np.random.default_rng(seed).integers(0, 256, rgb[gripper].shape)
            result = pipeline.process(
                rgb, [[160, 200, seed]], pose=from_mount((index / 20, 0, 0, 0, 0, 0)), stamp=index / 10
            )
        assert np.isnan(result.depth[gripper]).all() and np.isnan(result.depth).mean() == 1 / 8
        assert np.array_equal(result.restored[gripper], rgb[gripper]) and result.prior_count > 50
        result.restored[gripper] = 0
        results.append(result)
    np.testing.assert_array_equal(results[0].depth, results[1].depth)
    np.testing.assert_array_equal(results[0].restored, results[1].restored)


def test_invalid_mask_file_raises_input_error(tmp_path):
    write_image(tmp_path / "black.png", 0 * RGB)
    write_image(tmp_path / "tall.png", np.ascontiguousarray(RGB.transpose(1, 0, 2)))
    for name, message in (("missing.png", "cannot read"), ("black.png", "every pixel"), ("tall.png", "aspect ratio")):
        with pytest.raises(InputError, match=message):
            Pipeline(mask=tmp_path / name).process(RGB)
