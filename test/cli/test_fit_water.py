from dataclasses import replace

import numpy as np
import pytest
from scenes import CAMERA, encode_srgb_image, make_colour_patches, make_depth_ramp

from underwater_depth_restore import Pipeline
from underwater_depth_restore.geometry.camera import get_ray_lengths
from underwater_depth_restore.inputs.validation import CameraFrame
from underwater_depth_restore.io.images import write_depth, write_image
from underwater_depth_restore.restoration.restorer import Restorer
from underwater_depth_restore.restoration.survey import MAX_FRAME_COUNT, Survey
from underwater_depth_restore.settings import Settings
from underwater_depth_restore.water.model import Water
from underwater_depth_restore.water.water_file import read_water

WATER = replace(Water.from_type("III", 2), green_in_red=0.15)
CARD_REGION = np.s_[90:110, 60:100]


def render_photograph(index):
    """Return the image and depth of a brown seabed with a grey card. Distance and exposure increase with `index`."""
    depth_m = make_depth_ramp(1 + 0.2 * index, 3 + 0.4 * index)
    scene = make_colour_patches(index) * np.reshape([0.8, 0.6, 0.4], (3, 1, 1))
    scene[:, CARD_REGION[0], CARD_REGION[1]] = 0.18
    return encode_srgb_image(0.6 * 1.2**index * WATER.render_image(scene, depth_m * get_ray_lengths(CAMERA))), depth_m


@pytest.fixture
def survey(tmp_path):
    for index in range(6):
        rgb, depth_m = render_photograph(index)
        for directory in ("photos", "depth"):
            (tmp_path / directory).mkdir(exist_ok=True)
        write_image(tmp_path / f"photos/{index}.png", rgb)
        write_depth(tmp_path / f"depth/{index}.npy", depth_m)
    return tmp_path / "photos", "--depth", tmp_path / "depth"


def restore_card_colours(path, **settings):
    pipeline = Pipeline(water_file=path, **settings)
    return np.array(
        [
            pipeline.process(rgb, depth=depth_m).restored[CARD_REGION].mean(axis=(0, 1))
            for rgb, depth_m in map(render_photograph, range(6))
        ]
    )


def test_fit_recovers_water_across_exposures(uwdr, survey, tmp_path):
    assert "over 6 frames" in uwdr("fit-water", *survey, "-o", tmp_path / "site.yaml")
    water = read_water(tmp_path / "site.yaml")
    np.testing.assert_allclose(water.attenuation, WATER.attenuation, atol=0.06)
    colours = restore_card_colours(tmp_path / "site.yaml")
    assert (colours / colours[:, 1:2]).std(axis=0).max() < 0.04
    uwdr("run", *survey, "-o", tmp_path / "out", "--save-water", tmp_path / "run.yaml")
    assert (tmp_path / "run.yaml").read_text() == (tmp_path / "site.yaml").read_text()


def test_colour_is_consistent_when_guessed_depth_hides_the_altitude():
    frames = [CameraFrame.from_image(render_photograph(index)[0], CAMERA, None, Settings()) for index in range(6)]
    depth_m = render_photograph(2)[1]
    survey = Survey(Settings())
    for frame in frames:
        survey.add_frame(frame, False, depth_m, 0.5 * depth_m, WATER.illumination)

    def measure_hue_sigma(water):
        restorer = Restorer(Settings(), water)
        means = []
        for frame in frames:
            restorer.fit(frame, depth_m, 0.5 * depth_m)
            means.append(restorer.restore(frame, depth_m).mean(axis=(0, 1)))
        return np.std([mean[0] / mean[1] for mean in means])

    water = survey.fit()
    assert measure_hue_sigma(water) < 0.5 * measure_hue_sigma(replace(water, mean_signal=np.zeros(3)))


def test_grey_card_is_restored_to_neutral_at_its_reflectance(uwdr, survey, tmp_path):
    uwdr("fit-water", *survey, "-o", tmp_path / "site.yaml", "--grey-card", 62, 92, 98, 108, "--grey-card-in", "2.PNG")
    linear_rgb = restore_card_colours(tmp_path / "site.yaml", linear_output=True, lock_exposure=True)[2] / 65535
    np.testing.assert_allclose(linear_rgb / linear_rgb[1], 1, atol=0.04)
    assert 0.15 < linear_rgb[1] < 0.2  # This frame's exposure is slightly below the survey's mean.
    colours = restore_card_colours(tmp_path / "site.yaml")
    assert np.abs(colours / colours[:, 1:2] - 1).max() < 0.1


@pytest.mark.parametrize(
    ("card_arguments", "expected_error"),
    [((0, 0, 500, 20), "within the 160x120"), ((0, 0, 9, 9, "--grey-card-in", "x"), "named x")],
)
def test_invalid_grey_card_is_rejected(uwdr, survey, tmp_path, card_arguments, expected_error):
    assert expected_error in uwdr(
        "fit-water", *survey, "-o", tmp_path / "site.yaml", "--grey-card", *card_arguments, status=1
    )
    assert not (tmp_path / "site.yaml").exists()


def test_long_survey_is_subsampled_uniformly():
    survey = Survey(Settings())
    selected_indices = []
    rgb, depth_m = render_photograph(0)
    frame = CameraFrame.from_image(rgb, CAMERA, 0.0, Settings())
    for index in range(2000):
        if survey.select_next_frame():
            survey.add_frame(frame, False, depth_m, depth_m, WATER.illumination)
            selected_indices.append(index)
    assert (
        MAX_FRAME_COUNT / 2 <= len(survey._views) <= MAX_FRAME_COUNT
        and selected_indices[-1] > 1950
        and len(selected_indices) < 400
    )
