import io
from contextlib import suppress

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational
from recordings import read_frames
from scenes import compute_mean_absolute_difference, make_colour_patches, make_underwater_image

from underwater_depth_restore import Camera, Pipeline
from underwater_depth_restore.io.images import read_depth, read_image
from underwater_depth_restore.io.photos.exif import orient_camera, orient_points
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.recording import SourceSettings

Tag = ExifTags.Base
Ifd = ExifTags.IFD
GPS_TAGS = {1: "S", 2: (16.0, 55.0, 12.5)}


def write_photo(path, orientation=1, exif_tags=None, **options):
    exif = Image.Exif()
    exif.update({Tag.Make: "Example", Tag.Orientation: orientation, Ifd.GPSInfo: GPS_TAGS})
    exif[Ifd.Exif] = {Tag.DateTimeOriginal: "2024:05:01 10:00:00"} | (exif_tags or {})
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(make_underwater_image()).save(path, exif=exif.tobytes(), **options)
    return path


def assert_exif_is_preserved(path):
    with Image.open(path) as image:
        exif = image.getexif()
        assert exif[Tag.Make] == "Example" and exif.get(Tag.Orientation, 1) == 1
        assert exif.get_ifd(Ifd.GPSInfo) == GPS_TAGS
        assert exif.get_ifd(Ifd.Exif)[Tag.DateTimeOriginal] == "2024:05:01 10:00:00"


@pytest.mark.parametrize(
    ("image_format", "name", "linear"),
    [("png", "a.png", 0), ("png", "a.png", 1), ("jpg", "a.JPEG", 0), ("tif", "a.tif", 0), ("tif", "a.tif", 1)],
)
def test_output_preserves_stem_and_exif(uwdr, tmp_path, image_format, name, linear):
    photo = write_photo(tmp_path / "in/a.JPEG", orientation=6, icc_profile=b"profile")
    uwdr("run", photo.parent, "-o", tmp_path / "out", "--image-format", image_format, *["--linear-output"] * linear)
    result = tmp_path / "out/restored" / name
    expected = Pipeline(linear_output=bool(linear)).process(read_image(photo))
    assert_exif_is_preserved(result)
    assert read_image(result).shape == (160, 120, 3)
    assert compute_mean_absolute_difference(read_image(result, linear), expected.restored) <= (
        3 if image_format == "jpg" else 0
    )


def test_single_image_output_is_written_and_validated(uwdr, tmp_path):
    photo = write_photo(tmp_path / "in/a.jpg")
    output_path = tmp_path / "fixed.jpg"
    for options in ((), ("--overwrite",)):
        uwdr("run", photo, "-o", output_path, *options)
        assert_exif_is_preserved(output_path)
    assert "not an earlier result" in uwdr("run", output_path, "-o", photo, "--overwrite", status=1)
    assert "JPEG cannot" in uwdr("run", photo, "-o", tmp_path / "linear.jpg", "--linear-output", status=1)
    write_photo(tmp_path / "in/b.jpg")
    assert "one image" in uwdr("run", photo.parent, "-o", tmp_path / "both.png", status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fixed.jpg", "in"]


@pytest.mark.parametrize(
    "exif_tags",
    [
        {Tag.FocalLengthIn35mmFilm: 26},
        # A 4000 x 3000 sensor that is 8 mm wide, in an image that was later downscaled.
        {
            Tag.FocalLength: 6.01,
            Tag.FocalPlaneXResolution: 5000.0,
            Tag.FocalPlaneResolutionUnit: 3,
            Tag.ExifImageWidth: 4000,
            Tag.ExifImageHeight: 3000,
        },
    ],
)
def test_intrinsics_are_derived_from_exif_and_port(tmp_path, exif_tags):
    photo = write_photo(tmp_path / "a.jpg", exif_tags=exif_tags)
    flat, dome = (
        next(open_recording(photo, SourceSettings(port=port)).read_frames()).camera for port in ("flat", "dome")
    )
    assert dome.fx == pytest.approx(120.2, abs=0.1) and flat.fx == pytest.approx(1.34 * dome.fx)
    assert next(open_recording(photo, field_of_view=50).read_frames()).camera is None


@pytest.mark.parametrize(("focal_mm", "max_error_degrees"), [(11, 0.2), (16, 0.05), (28, 0.01), (200, 0.001)])
def test_flat_port_follows_snells_law(tmp_path, focal_mm, max_error_degrees):
    photo = write_photo(tmp_path / "a.jpg", exif_tags={Tag.FocalLengthIn35mmFilm: focal_mm})
    camera = read_frames(photo)[0].camera
    pixels = np.linspace((79.5, 59.5), (-0.5, -0.5), 50)
    air_angles = np.arctan(np.linspace(0, np.hypot(18, 12), 50) / focal_mm)
    angles = np.arctan(np.hypot(*camera.rays(pixels)[:, :2].T))
    assert np.degrees(np.abs(angles - np.arcsin(np.sin(air_angles) / 1.34))).max() < max_error_degrees
    np.testing.assert_allclose(camera.project(camera.rays(pixels[:-1]))[0], pixels[:-1], atol=0.05)


def test_focal_length_too_short_for_flat_port_model_is_ignored(tmp_path):
    assert read_frames(write_photo(tmp_path / "a.jpg", exif_tags={Tag.FocalLengthIn35mmFilm: 10}))[0].camera is None


@pytest.mark.parametrize(
    ("make", "focal_mm", "equivalent_mm", "zoom", "expected_mm"),
    [
        ("Example", 4.5, 25, 2.0, 50),
        ("Example", 4.5, 50, 2.0, 50),
        ("Apple", 6.9, 48, 2.0, 48),
        ("Example", 4.5, 25, 1.0, 25),
        ("Example", 4.5, 25, 0.0, 25),
        ("Example", 4.5, 25, IFDRational(0, 0), 25),
    ],
)
def test_digital_zoom_is_counted_once(tmp_path, make, focal_mm, equivalent_mm, zoom, expected_mm):
    exif = Image.Exif()
    exif[Tag.Make] = make
    exif[Ifd.Exif] = {Tag.FocalLength: focal_mm, Tag.FocalLengthIn35mmFilm: equivalent_mm, Tag.DigitalZoomRatio: zoom}
    Image.fromarray(make_underwater_image()).save(tmp_path / "a.jpg", exif=exif)
    recording = open_recording(tmp_path / "a.jpg", SourceSettings(port="dome"))
    assert next(recording.read_frames()).camera.fx == pytest.approx(200 * expected_mm / np.hypot(36, 24))
    assert ("digital zoom" in recording.warnings) == (zoom == 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupt_exif_does_not_fail_the_image(uwdr, tmp_path):
    rng = np.random.default_rng(0)
    intact_data = write_photo(tmp_path / "a.jpg", exif_tags={Tag.FocalLengthIn35mmFilm: 26}).read_bytes()
    start = intact_data.index(b"Exif") + 6
    for index in range(60):
        corrupt_data = bytearray(intact_data)
        for byte_index in rng.integers(start, start + 190, 3):
            corrupt_data[byte_index] = rng.integers(256)
        with suppress(OSError):  # Omit the few files that Pillow cannot identify: they are reported as unreadable.
            Image.open(io.BytesIO(corrupt_data))
            (tmp_path / f"{index}.jpg").write_bytes(corrupt_data)
    uwdr("run", tmp_path, "-o", tmp_path / "out", "--image-format", "tif")
    assert len(list((tmp_path / "out/restored").iterdir())) > 50


@pytest.mark.parametrize("orientation", range(1, 9))
def test_oriented_camera_projects_onto_oriented_image(tmp_path, orientation):
    stored = Camera(160, 120, 150, 140, 75, 62, (0.1, 0, 0.02, -0.03, 0))
    point = np.array([[0.4, -0.3, 2]])
    image = np.zeros((120, 160, 3), np.uint8)
    u, v = np.rint(stored.project(point)[0][0]).astype(int)
    image[v, u] = 255
    exif = Image.Exif()
    exif[Tag.Orientation] = orientation
    Image.fromarray(image).save(tmp_path / "a.png", exif=exif)
    expected_pixel = np.argwhere(read_image(tmp_path / "a.png")[..., 0])[0, ::-1]
    pixels, _ = orient_camera(stored, orientation).project(orient_points(point, orientation))
    np.testing.assert_allclose(pixels[0], expected_pixel, atol=0.51)


def test_heic_is_read_upright_with_exif(uwdr, tmp_path):
    pytest.importorskip("pillow_heif", reason="this needs the offline extra").register_heif_opener()
    photo = write_photo(tmp_path / "a.HEIC", orientation=6, quality=95)
    assert compute_mean_absolute_difference(read_image(photo), np.rot90(make_underwater_image(), 3)) < 3
    uwdr("run", photo, "-o", tmp_path / "fixed.jpg")
    assert_exif_is_preserved(tmp_path / "fixed.jpg")


def test_raw_is_linear_light(uwdr, tmp_path):
    pytest.importorskip("rawpy", reason="this needs the offline extra")
    import tifffile

    light = np.repeat(np.repeat(0.5 * make_colour_patches(size=(40, 30))[1], 8, 0), 8, 1)
    matrix = np.c_[[32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570], [10000] * 9].ravel()  # XYZ to sRGB.
    tags = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50717, "H", 1, 4095),
    ]
    tags += [(50721, "2i", 9, matrix.tolist()), (Tag.Make, "s", 0, "Example"), (Tag.Model, "s", 0, "DiveCam")]
    tifffile.imwrite(tmp_path / "a.dng", np.uint16(4095 * light), photometric="cfa", extratags=tags)
    (frame,) = read_frames(tmp_path / "a.dng")
    np.testing.assert_allclose(frame.rgb[4::8, 4::8, 1] / 65535, light[4::8, 4::8], atol=0.01)
    write_photo(tmp_path / "a.jpg")
    uwdr("run", tmp_path, "-o", tmp_path / "out")
    assert (
        compute_mean_absolute_difference(
            read_image(tmp_path / "out/restored/a.dng.png"), Pipeline(linear_input=True).process(frame.rgb).restored
        )
        == 0
    )
    assert Image.open(tmp_path / "out/restored/a.dng.png").getexif()[Tag.Model] == "DiveCam"


def write_colmap_model(directory, centres, z):
    """Write a COLMAP model of a.jpg, which observes a wall at `z`, and of other cameras at the x values `centres`."""
    directory.mkdir(parents=True)
    pixels = np.random.default_rng(0).uniform((5, 5), (155, 115), (80, 2))
    (directory / "cameras.txt").write_text("1 SIMPLE_PINHOLE 320 240 300 160 120\n")
    observations = " ".join(f"{2 * u} {2 * v} {index + 1}" for index, (u, v) in enumerate(pixels))
    images = (
        f"{n + 1} 1 0 0 0 {-x} 0 0 1 {n or 'a'}.jpg\n{'' if n else observations}\n" for n, x in enumerate(centres)
    )
    (directory / "images.txt").write_text("".join(images))
    points = np.c_[(pixels - (80, 60)) * z / 150 + (centres[0], 0), np.full(80, z)]
    (directory / "points3D.txt").write_text(
        "".join(f"{n + 1} {x} {y} {z} 0 0 0 1 1 {n}\n" for n, (x, y, z) in enumerate(points))
    )


@pytest.mark.parametrize("orientation", [1, 8])
def test_colmap_model_provides_camera_and_priors(uwdr, tmp_path, orientation):
    pytest.importorskip("pycolmap", reason="this needs the offline extra")
    photos = write_photo(tmp_path / "images/a.jpg", orientation).parent
    write_photo(photos / "stray.jpg")
    write_colmap_model(tmp_path / "metric/sparse/0", [1.0, 1.5], 3)
    assert "such as stray" in uwdr("run", photos, "-o", tmp_path / "out", "--colmap", tmp_path / "metric")
    assert np.nanmedian(read_depth(tmp_path / "out/depth/a.png")) == pytest.approx(3, rel=0.02)

    write_colmap_model(tmp_path / "unscaled", [-5.0, 5.0], 12)
    command = "run", photos, "-o", tmp_path / "scaled", "--colmap", tmp_path / "unscaled"
    assert "not metres" in uwdr(*command, status=1)
    uwdr(*command, "--colmap-scale", 0.125)
    assert np.nanmedian(read_depth(tmp_path / "scaled/depth/a.png")) == pytest.approx(1.5, rel=0.02)
