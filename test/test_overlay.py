import csv

import numpy as np
import pytest
from scenes import CAMERA, make_plane_depth, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common.drawing import AMBER, choose_bar_length
from underwater_depth_restore.depth.preview import colourise_depth, is_scale_guessed, make_preview, render_legend
from underwater_depth_restore.io.images import read_image, write_image
from underwater_depth_restore.overlay import draw_overlay, format_readout

WALL_POINT = np.array([-1.0, -0.25, 2.0])  # The optical axis meets this wall at 2.53 m.
WALL = make_plane_depth(WALL_POINT)


def has_amber(image):
    return bool((np.abs(image.astype(int) - AMBER).max(axis=2) < 30).any())


def test_readout_has_range_standoff_and_angles():
    result = Pipeline().process(make_underwater_image(), camera=CAMERA, depth=WALL, sigma=0.02 * WALL)
    assert result.centre_range == pytest.approx((2.53, 0.0506), rel=0.01)
    lines = format_readout(result.centre_range._replace(distance=2.53), result.standoff, False)
    assert lines == ["Range 2.53 ± 0.05 m", "Stand-off 2.25 ± 0.04 m", "27° left, 6° up ± 2°"]
    assert format_readout(result.centre_range, None, True) == ["SCALE IS A GUESS", "Range 2.5 m?", "Stand-off unknown"]
    assert format_readout(None, None, False) == ["Range unknown", "Stand-off unknown"]


@pytest.mark.parametrize(("size", "distance", "length_m"), [((640, 480), 2.0, 0.5), ((1920, 1080), 0.3, 0.1)])
def test_scale_bar_has_its_true_length(size, distance, length_m):
    camera = CAMERA.from_field_of_view(70, size)
    black = np.zeros((*size[::-1], 3), np.uint8)
    overlay = draw_overlay(black, np.full((1, 1), distance), np.zeros((1, 1)), camera, None)
    row_lengths = (overlay[-size[1] // 8 :, : size[0] // 2] == 255).all(axis=2).sum(axis=1)
    assert row_lengths.max() == round(length_m * camera.fx / distance)
    assert not black.any()


def test_bar_length_is_1_2_or_5_times_a_power_of_ten():
    assert list(map(choose_bar_length, (0.019, 0.2, 0.7, 1, 49))) == pytest.approx([0.01, 0.2, 0.5, 1, 20])


def test_legend_shows_the_preview_colours():
    bar = render_legend(20)[0]
    np.testing.assert_array_equal(bar[[0, -1]], colourise_depth(np.array([[0.4, 15.0]]))[0])


def test_guessed_scale_is_marked_on_the_overlay_and_the_preview():
    rgb = make_underwater_image()
    priors = [[u, v, 5 - v / 30] for u in range(10, 160, 30) for v in range(10, 120, 30)]
    pipeline = Pipeline()
    for result in (pipeline.process(rgb), pipeline.process(rgb, priors), pipeline.process(rgb, depth=WALL)):
        is_guess = result.scale_source == "guess"
        assert is_scale_guessed(result.depth, result.sigma) == is_guess
        assert has_amber(result.overlay[:15]) == is_guess
        assert (result.preview[:15, :100] != colourise_depth(result.depth)[:15, :100]).any() == is_guess


def test_any_size_depth_and_bit_depth_give_8_bit_images_of_the_input_size():
    for shape, dtype in (((1, 2), np.uint8), ((2, 300), np.uint16), ((300, 7), np.uint8), ((97, 331), np.uint16)):
        camera = CAMERA.from_field_of_view(70, shape[::-1])
        for value in (np.nan, np.inf, 0.0, 0.01, 50.0):
            depth = np.full(shape, value, np.float32)
            overlay = draw_overlay(np.ones((*shape, 3), dtype), depth, depth, camera, None)
            for image in (overlay, make_preview(depth, depth)):
                assert (image.shape, image.dtype) == ((*shape, 3), np.uint8)


def test_points_lie_on_the_surface_and_are_nan_in_open_water():
    depth = WALL.copy()
    depth[:10] = np.inf
    points = Pipeline().process(make_underwater_image(), camera=CAMERA, depth=depth).points
    assert points.shape == (120, 160, 3) and np.isnan(points[:10]).all()
    np.testing.assert_allclose(points[10:] @ WALL_POINT, WALL_POINT @ WALL_POINT, rtol=1e-5)


def test_run_writes_the_overlay_and_its_figures(uwdr, tmp_path):
    rgb = make_underwater_image()
    write_image(tmp_path / "a.png", rgb)
    np.save(tmp_path / "a.npy", WALL)
    expected = Pipeline().process(rgb, depth=WALL)
    arguments = "run", tmp_path / "a.png", "--depth", tmp_path / "a.npy", "--overlay", "-o"
    uwdr(*arguments, tmp_path / "out", "--side-by-side")
    uwdr(*arguments, tmp_path / "out.png")
    for name, image in {
        "out.png": expected.overlay,
        "out/overlay/a.png": expected.overlay,
        "out/restored/a.png": expected.restored,
        "out/side_by_side/a.png": np.hstack([rgb, expected.preview, expected.overlay]),
    }.items():
        np.testing.assert_array_equal(read_image(tmp_path / name), image)
    (row,) = csv.DictReader((tmp_path / "out/frames.csv").read_text().splitlines())
    values = [float(row[column]) for column in ("range", "standoff", "standoff_yaw_deg", "standoff_pitch_deg")]
    assert values == pytest.approx([2.53, 2.25, -26.6, 6.4], rel=0.02)
    assert row["x"] == ""
