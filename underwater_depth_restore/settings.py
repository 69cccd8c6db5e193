"""The pipeline's settings. ROS parameters, command-line options and the reference tables are generated from them."""

from dataclasses import dataclass
from typing import Any

from .common.options import ValidatedConfig, option
from .networks.models import MODEL_CHOICES
from .water.jerlov import JERLOV

ASSUMED_FIELD_OF_VIEW = 70.0  # Degrees.
FloatTuple = tuple[float, ...]


@dataclass(frozen=True)
class SharedSettings(ValidatedConfig):
    field_of_view: float = option(
        ASSUMED_FIELD_OF_VIEW, "Field of view in degrees along the longer side, used without a calibration.", 10, 170
    )
    linear_input: bool = option(False, "Pixel values are linear light, not sRGB.")
    mask: str = option(
        "", "An image file with the input's aspect ratio, black where a gripper or an overlay occludes the scene."
    )
    threads: int = option(2, "The number of CPU threads.", 1, 64)


@dataclass(frozen=True)
class DepthSettings(SharedSettings):
    model: str = option("umdepth", f"{MODEL_CHOICES}.")
    device: str = option("cpu", "cpu, cuda or cuda:N through torch, or an ONNX Runtime provider such as tensorrt.")
    features: str = option(
        "track",
        "The feature tracker: track is optical flow; sift is slow, but handles large motion between frames.",
        choices=("track", "sift"),
    )
    fusion: str = option(
        "local", "Whether priors correct depth locally, or only its global scale.", choices=("local", "scale")
    )
    network_rate: float = option(
        15.0,
        "The maximum rate of depth estimation in Hz during smooth motion. Depth is estimated when the view has "
        "changed, and at least at a fifth of this rate. Optical flow warps it in between.",
        1,
        1000,
    )
    steadiness: float = option(
        0.12, "Time constant in seconds of the motion-compensated smoothing of the network's output.", 0, 2
    )
    stereo_check: bool = option(
        True, "Reject an image that contains both views of a stereo camera, unless its calibration has both."
    )
    marker_size: float = option(
        0.0, "The side in metres of the black square of any ArUco or AprilTag marker. 0 disables detection.", 0, 3
    )
    laser_spacing: float = option(
        0.0, "The distance in metres between two parallel red or green lasers. 0 disables detection.", 0, 3
    )


@dataclass(frozen=True)
class RestorationSettings(SharedSettings):
    strength: float = option(1.0, "The fraction of the correction to apply: 0 leaves the image unchanged.", 0, 1)
    water_type: str = option(
        "auto", "A Jerlov type that fixes the attenuation, or auto to estimate it.", choices=("auto", *JERLOV)
    )
    veiling_light: FloatTuple = option(
        (), "Backscatter at infinite range, in linear R, G, B. Estimated when unset.", 0, 1, lengths=(3,)
    )
    lighting: str = option(
        "auto",
        "The light source: the sun, the vehicle's lamps, or auto to estimate it.",
        choices=("auto", "sun", "lamp"),
    )
    water_file: str = option("", "A file of saved water parameters, applied unchanged instead of estimating any.")
    lock_exposure: bool = option(
        False, "Use the water file's exposure or, without a file, freeze the first frame's entire correction."
    )
    linear_output: bool = option(False, "Output 16-bit linear light with no tone curve, instead of 8-bit sRGB.")

    @property
    def has_water_prior(self) -> bool:
        return self.water_type != "auto" or bool(self.veiling_light) or self.lighting == "lamp"


@dataclass(frozen=True)
class ObstacleSettings(ValidatedConfig):
    obstacle_range: float = option(8.0, "The maximum range in metres at which obstacles are reported.", 0.2, 100)
    obstacle_height: float = option(
        0.5, "The scan includes points up to this many metres above or below the camera.", 0.01, 100
    )
    net_mesh_size: float = option(
        0.05, "Mesh size of the finest net, in metres. Free space ends at that net's detection range.", 0.005, 10
    )
    finite_ranges: bool = option(
        False, "Encode the scan's free directions as finite ranges, for mavros, instead of +inf."
    )


@dataclass(frozen=True)
class Settings(ObstacleSettings, DepthSettings, RestorationSettings):
    """The keyword arguments of `Pipeline`."""


def make_stamp_tolerance_option() -> Any:
    """The default exceeds half a frame interval at 30 Hz, so every depth map pairs with its nearest image."""
    return option(0.02, "The maximum difference in seconds between the stamps of an image and its depth.", 0, 1)


@dataclass(frozen=True)
class CalibrationSettings(ValidatedConfig):
    rectified: bool = option(False, "The images are rectified: use the calibration's P, not K and D.")


@dataclass(frozen=True)
class CloudSettings(ValidatedConfig):
    cloud_max_error: float = option(
        0.25, "Points whose sigma exceeds this fraction of their depth are omitted from the cloud.", 0, 10
    )
    cloud_width: int = option(160, "The approximate number of cloud points per image row.", 16, 8192)
