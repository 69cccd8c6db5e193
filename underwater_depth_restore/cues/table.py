"""The cue registry. To add a cue, write its measurement in a new module and list it in CUES."""

from collections.abc import Callable
from typing import NamedTuple

from ..common.arrays import Array, Size
from ..common.image_utils import to_srgb_uint8
from ..geometry.camera import Camera
from ..inputs.validation import CameraFrame
from ..scale.measurements import PriorSet
from ..settings import DepthSettings
from .lasers import erase_dots, measure_lasers
from .markers import measure_markers
from .stereo import measure_stereo

KNOWN_SIZE_SIGMA = 0.01  # Of the log of a marker's printed size, or of the lasers' spacing at the scene.
MARKER_SURFACE_RADIUS = 0.3  # Around each of a marker's priors, as a fraction of its side.


class CueInputs(NamedTuple):
    frame: CameraFrame
    rgb: Array  # The frame as 8-bit sRGB.
    camera: Camera  # The calibrated or estimated camera.
    settings: DepthSettings


class Cue(NamedTuple):
    is_enabled: Callable[[CueInputs], object]
    measure: Callable[[CueInputs], PriorSet]  # Its source and stamp are set afterwards.
    failure_warning: str  # For as long as it has given no priors.
    # For light that the vehicle projects: removes it from an image, given its priors' pixels and their image's size.
    erase: Callable[[Array, Array, Size], Array] | None = None


def _measure_marker_priors(inputs: CueInputs) -> PriorSet:
    marker_size = inputs.settings.marker_size
    rows = measure_markers(inputs.rgb, inputs.camera, marker_size)
    surface_radius = MARKER_SURFACE_RADIUS * marker_size * inputs.camera.fx
    return PriorSet("", rows, None, shared_sigma=KNOWN_SIZE_SIGMA, surface_radius=surface_radius)


def _measure_laser_priors(inputs: CueInputs) -> PriorSet:
    rows = measure_lasers(inputs.rgb, inputs.camera, inputs.settings.laser_spacing)
    return PriorSet("", rows, None, shared_sigma=KNOWN_SIZE_SIGMA)


def _measure_stereo_priors(inputs: CueInputs) -> PriorSet:
    assert inputs.frame.right is not None
    right_rgb, stereo = inputs.frame.right
    matches = measure_stereo(inputs.rgb, to_srgb_uint8(right_rgb, inputs.settings.linear_input), stereo)
    return PriorSet("", matches.rows, None, shared_sigma=matches.shared_sigma)


# By source name.
CUES = {
    "markers": Cue(
        lambda inputs: inputs.settings.marker_size,
        _measure_marker_priors,
        "marker_size is set, but no ArUco or AprilTag marker has been detected",
    ),
    "lasers": Cue(
        lambda inputs: inputs.settings.laser_spacing,
        _measure_laser_priors,
        "laser_spacing is set, but no pair of red or green dots has been detected",
        erase_dots,
    ),
    "stereo": Cue(
        lambda inputs: inputs.frame.right,
        _measure_stereo_priors,
        "the left and right images have too few matches; check the calibration, and that they are not swapped",
    ),
}


def measure_cues(inputs: CueInputs, stamp: float | None) -> list[PriorSet]:
    """Return each enabled cue's priors, which may have no rows, as readings at `stamp`."""
    return [
        cue.measure(inputs)._replace(source=source, stamp=stamp)
        for source, cue in CUES.items()
        if cue.is_enabled(inputs)
    ]


def erase_cues(image: Array, prior_sets: list[PriorSet], size: Size) -> Array:
    """Return 8-bit `image` without projected light, which the network would take for a nearer object.

    `prior_sets` are from `measure_cues`, for an image of `size`.
    """
    for priors in prior_sets:
        if len(priors.rows) and (erase := CUES[priors.source].erase):
            image = erase(image, priors.rows[:, :2], size)
    return image
