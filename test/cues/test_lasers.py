import numpy as np
import pytest
from planes import DISTANCE_M, LEFT, NORMAL, render_plane

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common import srgb
from underwater_depth_restore.cues.lasers import erase_dots, measure_lasers

RED = (1, 0.06, 0.04)
GREEN = (0.06, 1, 0.15)
SPACING = 0.2


def draw_dots(pixels, colour, peak=2.0, tint=(1, 1, 1)):
    rows, columns = np.indices(LEFT.size[::-1])
    light = sum(np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / (2 * 1.3**2)) for u, v in pixels)
    return srgb.encode_uint8(srgb.UINT8_TO_LINEAR[render_plane()] * tint + peak * light[..., None] * colour)


def intersect_lasers(midpoint=(0, 0.1), normal=NORMAL):
    """Return the pixels and the z of the two dots on a plane."""
    origins = np.add(midpoint, [[-SPACING / 2, 0], [SPACING / 2, 0]])
    z = DISTANCE_M - origins @ normal[:2]
    return LEFT.project(np.column_stack([origins, z]))[0], z


@pytest.mark.parametrize("colour", [RED, GREEN])
@pytest.mark.parametrize("peak", [0.8, 20])
def test_dim_and_saturated_dots_give_the_range(colour, peak):
    pixels, z = intersect_lasers()
    priors = measure_lasers(draw_dots(pixels, colour, peak), LEFT, SPACING)
    assert priors[np.argsort(priors[:, 0]), :2] == pytest.approx(pixels, abs=0.3)
    assert priors[:, 2] == pytest.approx(z, rel=0.015)


@pytest.mark.parametrize("midpoint", [(0, 0), (0.3, 0.1)])
def test_sigma_covers_a_surface_tilted_by_45_degrees(midpoint):
    pixels, z = intersect_lasers(midpoint, np.array([1.0, 0, 1]))
    priors = measure_lasers(draw_dots(pixels, RED), LEFT, SPACING)
    errors = np.abs(priors[np.argsort(priors[:, 0]), 2] - z)
    assert errors.max() > 0.04 * DISTANCE_M
    assert (errors < 2 * priors[:, 3]).all()


@pytest.mark.parametrize(
    ("pixels", "colour"),
    [
        ([(150, 130)], RED),
        ([(150, 130), (180, 130), (120, 90)], RED),
        ([(150, 130), (180, 130)], (1, 1, 1)),
        ([(150, 130), (180, 130)], (0.2, 0.9, 1)),
        ([(5, 10), (35, 10)], RED),
    ],
    ids=["one dot", "three dots", "glints", "particles", "far off the axis"],
)
def test_other_spots_give_no_priors(pixels, colour):
    assert len(measure_lasers(draw_dots(pixels, colour), LEFT, SPACING)) == 0


def test_particles_in_green_water_give_no_priors():
    green_tint = (1.5, 1, 0.5)  # It makes the plane's colour that of the particles.
    assert len(measure_lasers(draw_dots([(150, 130), (180, 130)], (0.3, 1, 0.6), tint=green_tint), LEFT, SPACING)) == 0


def test_erased_dots_leave_the_background():
    pixels, _ = intersect_lasers()
    rgb = draw_dots(pixels, RED)
    assert np.abs(erase_dots(rgb, pixels, LEFT.size)[..., 0].astype(int) - render_plane()[..., 0]).max() < 30
    assert rgb[..., 0].max() == 255


def test_pipeline_takes_its_scale_from_the_dots():
    pixels, z = intersect_lasers()
    pipeline = Pipeline(laser_spacing=SPACING)
    result = pipeline.process(draw_dots(pixels, GREEN), camera=LEFT)
    u, v = pixels[0].round().astype(int)
    assert result.scale_source == "priors"
    assert result.depth[v, u] == pytest.approx(z[0], rel=0.05)
    assert pipeline.process(draw_dots(pixels[:1], GREEN), camera=LEFT).scale_source == "guess"
