import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin
from scenes import compute_mean_absolute_difference, make_underwater_image

from underwater_depth_restore.common import srgb
from underwater_depth_restore.io.images import read_image, write_image

imagecodecs = pytest.importorskip("imagecodecs", reason="this needs the offline extra")
tifffile = pytest.importorskip("tifffile", reason="this needs the offline extra")

Tag = ExifTags.Base
Ifd = ExifTags.IFD
D65 = (0.3127, 0.3290)
SRGB_XY = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
ADOBE_XY = ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06))
BT2020_XY = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))


def compute_rgb_to_xyz(primaries):
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, D65)]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def encode_in_space(primaries, gamma, dtype):
    """Return the test image in another colour space, and Little CMS's profile for that space."""
    matrix = np.linalg.solve(compute_rgb_to_xyz(primaries), compute_rgb_to_xyz(SRGB_XY))
    values = (srgb.to_linear(make_underwater_image() / 255) @ matrix.T).clip(0, 1) ** (1 / gamma)
    xyy = [value for xy in primaries for value in (*xy, 1.0)]
    profile = imagecodecs.cms_profile("rgb", whitepoint=(*D65, 1.0), primaries=xyy, gamma=gamma)
    return np.rint(np.iinfo(dtype).max * values).astype(dtype), profile


def write_tagged_tiff(path, pixels, profile):
    tifffile.imwrite(path, pixels, extratags=[(Tag.InterColorProfile, 7, len(profile), profile)])


def read_levels(path):
    rgb = read_image(path)
    return rgb * (255 / np.iinfo(rgb.dtype).max)


@pytest.mark.parametrize(
    ("primaries", "gamma", "dtype", "max_error"),
    [(BT2020_XY, 1.8, np.uint8, 1.5), (ADOBE_XY, 2.2, np.uint16, 0.1), (BT2020_XY, 1, np.uint16, 0.1)],
)
def test_tagged_image_is_converted_to_srgb(tmp_path, primaries, gamma, dtype, max_error):
    write_tagged_tiff(tmp_path / "a.tif", *encode_in_space(primaries, gamma, dtype))
    assert compute_mean_absolute_difference(read_levels(tmp_path / "a.tif"), make_underwater_image()) < max_error
    light = read_image(tmp_path / "a.tif", linear=True) / 65535
    assert compute_mean_absolute_difference(255 * srgb.from_linear(light), make_underwater_image()) < max_error


def test_srgb_tag_leaves_pixels_unchanged(tmp_path):
    Image.fromarray(make_underwater_image()).save(tmp_path / "a.png", icc_profile=imagecodecs.cms_profile("srgb"))
    for linear in (False, True):
        np.testing.assert_array_equal(read_image(tmp_path / "a.png", linear), make_underwater_image())


def test_adobe_rgb_is_recognised_from_exif(tmp_path):
    exif = Image.Exif()
    exif[Ifd.Exif] = {Tag.ColorSpace: 0xFFFF, Ifd.Interop: {1: "R03"}}
    pixels, _ = encode_in_space(ADOBE_XY, 563 / 256, np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    assert compute_mean_absolute_difference(read_levels(tmp_path / "a.png"), make_underwater_image()) < 1


@pytest.mark.parametrize(("gamma", "expected"), [(1.0, 188), (0.45455, 128)])
def test_png_gamma_chunk_is_applied(tmp_path, gamma, expected):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", round(1e5 * gamma)))
    Image.new("RGB", (4, 4), (128,) * 3).save(tmp_path / "a.png", pnginfo=chunks)
    np.testing.assert_allclose(read_levels(tmp_path / "a.png"), expected, atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_grey_profile_is_applied(tmp_path, dtype):
    pixels = np.full((4, 6), np.iinfo(dtype).max // 2 + 1, dtype)
    write_tagged_tiff(tmp_path / "a.tif", pixels, imagecodecs.cms_profile("gray", gamma=1.0))
    np.testing.assert_allclose(read_levels(tmp_path / "a.tif"), np.full((4, 6, 3), 188), atol=1)


def test_corrupt_profile_is_reported_and_ignored(uwdr, tmp_path):
    Image.fromarray(make_underwater_image()).save(tmp_path / "a.png", icc_profile=b"profile")
    assert "damaged profile" in uwdr("run", tmp_path / "a.png", "-o", tmp_path / "out.png", "--strength", 0)
    np.testing.assert_array_equal(read_image(tmp_path / "out.png"), make_underwater_image())


@pytest.mark.parametrize("options", [(), ("--linear-input",), ("--linear-output",)])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_output_profile_matches_pixel_encoding(uwdr, tmp_path, options, suffix):
    write_tagged_tiff(tmp_path / "a.tif", *encode_in_space(BT2020_XY, 1, np.uint16))
    output_path = tmp_path / f"out{suffix}"
    uwdr("run", tmp_path / "a.tif", "-o", output_path, "--strength", 0, *options)
    profile = Image.open(output_path).info["icc_profile"]
    ImageCms.getProfileDescription(io.BytesIO(profile))
    stored = imagecodecs.imread(output_path)
    displayed = imagecodecs.cms_transform(
        stored,
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace="rgb",
        outcolorspace="rgb",
        outdtype=np.uint8,
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,
    )
    assert compute_mean_absolute_difference(displayed, make_underwater_image()) < 0.5


@pytest.mark.parametrize(("dtype", "planar"), [(np.float32, False), (np.float16, False), (np.float64, True)])
def test_float_tiff_is_linear_light(tmp_path, dtype, planar):
    light = srgb.to_linear(make_underwater_image() / 255).astype(dtype)
    samples = light.transpose(2, 0, 1) if planar else light
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", planarconfig="separate" if planar else "contig")
    assert compute_mean_absolute_difference(read_levels(tmp_path / "a.tif"), make_underwater_image()) < 0.1


def test_float_tiff_restores_like_png(uwdr, tmp_path):
    write_image(tmp_path / "in/a.png", make_underwater_image())
    tifffile.imwrite(
        tmp_path / "in/b.tif", np.float32(srgb.to_linear(make_underwater_image() / 255)), photometric="rgb"
    )
    assert "taken as linear light" in uwdr("run", tmp_path / "in", "-o", tmp_path / "out")
    assert compute_mean_absolute_difference(*(read_image(tmp_path / f"out/restored/{name}.png") for name in "ab")) < 1


@pytest.mark.parametrize(
    ("samples", "expected_message"),
    [(make_underwater_image(), "maximum sample is"), (np.ones((9, 9)), "has 1 channels")],
)
def test_invalid_float_tiff_is_rejected(uwdr, tmp_path, samples, expected_message):
    tifffile.imwrite(tmp_path / "a.tif", np.float32(samples), photometric="rgb" if samples.ndim == 3 else None)
    assert expected_message in uwdr("run", tmp_path / "a.tif", "-o", tmp_path / "out.png", status=1)
