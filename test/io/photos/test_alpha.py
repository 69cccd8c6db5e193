import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from scenes import make_underwater_image

from underwater_depth_restore import InputError, Pipeline
from underwater_depth_restore.io.images import read_depth, read_image
from underwater_depth_restore.io.photos.reading import read_photo

ALPHA = np.full((120, 160), 255, np.uint8)
ALPHA[70:, :60] = 0
RGBA = np.dstack([np.where(ALPHA[..., None], make_underwater_image(), np.uint8(255)), ALPHA])


@pytest.mark.parametrize("image_format", ["png", "tif"])
def test_alpha_acts_as_mask_and_is_preserved(uwdr, tmp_path, image_format):
    Image.fromarray(RGBA).save(tmp_path / "transparent.png")
    Image.fromarray(RGBA[..., :3]).save(tmp_path / "opaque.png")
    Image.fromarray(ALPHA).save(tmp_path / "mask.png")
    uwdr("run", tmp_path / "transparent.png", "-o", tmp_path / "a", "--image-format", image_format, "--side-by-side")
    uwdr("run", tmp_path / "opaque.png", "-o", tmp_path / "b", "--mask", tmp_path / "mask.png")
    restored = np.asarray(Image.open(tmp_path / f"a/restored/transparent.{image_format}"))
    np.testing.assert_array_equal(restored, np.dstack([read_image(tmp_path / "b/restored/opaque.png"), ALPHA]))
    depth = read_depth(tmp_path / "a/depth/transparent.png")
    np.testing.assert_array_equal(depth, read_depth(tmp_path / "b/depth/opaque.png"))
    assert np.isnan(depth[ALPHA == 0]).all()


@pytest.mark.parametrize(
    ("name", "options", "mode"),
    [("a.jpg", (), "RGB"), ("a.png", ("--side-by-side",), "RGB"), ("a.tif", ("--linear-output",), "RGBA")],
)
def test_alpha_is_written_only_if_output_supports_it(uwdr, tmp_path, name, options, mode):
    Image.fromarray(RGBA).save(tmp_path / "in.png")
    uwdr("run", tmp_path / "in.png", "-o", tmp_path / name, *options)
    assert Image.open(tmp_path / name).mode == mode


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_alpha_follows_orientation(tmp_path, suffix, orientation):
    image = Image.fromarray(RGBA)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / f"a{suffix}", exif=image.getexif().tobytes(), lossless=True, exact=True)
    rgb, metadata = read_photo(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(np.dstack([rgb, metadata.alpha]), ImageOps.exif_transpose(image))
    assert metadata.orientation == orientation
    image.convert("RGB").save(tmp_path / f"b{suffix}", exif=image.getexif().tobytes(), lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / f"b{suffix}"), rgb)


def test_alpha_is_read_from_palette_and_16_bit_images(tmp_path):
    Image.fromarray(ALPHA).convert("P").save(tmp_path / "palette.png", transparency=0)
    cv2.imwrite(str(tmp_path / "deep.png"), RGBA * np.uint16(257))
    for name in ("palette.png", "deep.png"):
        np.testing.assert_array_equal(read_photo(tmp_path / name)[1].alpha, ALPHA)
    assert read_image(tmp_path / "deep.png").dtype == np.uint16


def test_nan_in_float_tiff_is_transparent(tmp_path):
    tifffile = pytest.importorskip("tifffile", reason="this needs the offline extra")
    samples = np.where(ALPHA[..., None], make_underwater_image() / 255, np.nan)
    tifffile.imwrite(tmp_path / "a.tif", np.float32(samples), photometric="rgb")
    np.testing.assert_array_equal(read_photo(tmp_path / "a.tif")[1].alpha, ALPHA)


@pytest.mark.parametrize("value", [0, 255])
def test_constant_alpha_masks_nothing(tmp_path, value):
    Image.fromarray(np.dstack([make_underwater_image(), np.full_like(ALPHA, value)])).save(tmp_path / "a.png")
    rgb, metadata = read_photo(tmp_path / "a.png")
    np.testing.assert_array_equal(rgb, make_underwater_image())
    assert metadata.scene_mask is None


def test_mask_with_wrong_shape_is_rejected():
    with pytest.raises(InputError, match="mask has shape"):
        Pipeline().process(make_underwater_image(), mask=ALPHA.T)
