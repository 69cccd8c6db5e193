"""The interface that all readers implement: a recording is a sequence of frames."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from typing import Any

from ..common.arrays import Array, Size
from ..common.errors import InputError
from ..common.options import ValidatedConfig, option
from ..geometry.calibration import Calibration
from ..geometry.calibration_file import read_calibration
from ..geometry.camera import Camera
from ..messages.header import Fields
from ..scale.measurements import Measurements
from ..sensors.table import SENSORS
from ..settings import make_stamp_tolerance_option
from .photos.exif import ImageMetadata
from .telemetry import SOURCE_NAME, TelemetryTrack


def _make_topic_option(description: str) -> Any:
    return option("", f"The bag's topic of {description}. Detected if unset; none disables it.")


# One NAME_topic for each sensor.
_SensorTopics: Any = make_dataclass(
    "SensorTopics",
    [(f"{sensor.name}_topic", str, _make_topic_option(sensor.description)) for sensor in SENSORS],
    frozen=True,
)


@dataclass(frozen=True)
class SourceSettings(ValidatedConfig, _SensorTopics):  # type: ignore[misc]
    image_topic: str = option("", "The bag's image topic. Detected if unset.")
    camera_info_topic: str = _make_topic_option("camera_info")
    right_camera_info_topic: str = _make_topic_option("the right camera's camera_info")
    truth_topic: str = _make_topic_option("ground-truth depth, for scoring")
    depth_topic: str = option("", "The bag's topic of registered depth to restore with, instead of estimating depth.")
    sigma_topic: str = option(
        "", "The bag's topic of that depth's sigma. Detected from the depth topic if unset; none disables it."
    )
    stamp_tolerance: float = make_stamp_tolerance_option()
    camera: str = option("", "A calibration file. It overrides camera_info.")
    right: str = option("", "A stereo pair's right image, video or directory. --camera must calibrate the pair.")
    right_camera: str = option("", "A stereo calibration's second file: ROS's right.yaml, or OpenCV's extrinsics.yml.")
    priors: str = option("", "A CSV of priors for one image, or a directory of them named after the frames.")
    priors_size: tuple[float, ...] = option(
        (),
        "The image width and height that the CSVs' pixel coordinates refer to. By default, the input image's.",
        1,
        10**5,
        lengths=(2,),
    )
    depth: str = option("", "A depth map to restore one image with, or a directory of them named after the frames.")
    colmap: str = option(
        "", "A COLMAP model of the photographs, whose cameras and points are used as calibration and priors."
    )
    colmap_scale: float = option(
        0.0, "Metres per unit of the COLMAP model. If unset, the model must be in metres.", 0, 10**6
    )
    port: str = option(
        "flat",
        "The housing's port, for intrinsics from EXIF. With unknown, the EXIF focal length is not used.",
        choices=("flat", "dome", "unknown"),
    )
    rate: float = option(
        0.0, "Treat a directory's images as video at this frame rate, in Hz. At 0 they are stills.", 0, 1000
    )
    telemetry: str = option(
        "",
        "The vehicle's depth and attitude: a MAVLink .tlog, a BlueOS .mcap, or a CSV of time, depth, roll, pitch, yaw. "
        "A BlueOS recording's own is used if unset; none disables it.",
    )
    telemetry_offset: str = option(
        "", "Seconds from the telemetry's start to the first frame. Found from the motion if unset."
    )

    @property
    def telemetry_path(self) -> Path | None:
        return None if self.telemetry in ("", "none") else Path(self.telemetry).expanduser()

    @property
    def telemetry_offset_s(self) -> float | None:
        if not self.telemetry_offset:
            return None
        with suppress(ValueError):
            if math.isfinite(offset_s := float(self.telemetry_offset)):
                return offset_s
        raise InputError(f"telemetry_offset must be a number of seconds, not {self.telemetry_offset!r}")

    def read_calibration(self) -> Calibration | None:
        if self.right_camera and not self.camera:
            raise InputError("--right-camera is a stereo calibration's second file; give the first with --camera")
        return read_calibration(*map(Path, filter(None, (self.camera, self.right_camera)))) if self.camera else None


@dataclass
class Frame:
    name: str  # Unique in its recording, and safe as a relative path.
    rgb: Array  # H x W x 3, uint8 or uint16.
    header: Fields
    stamp: float | None  # In seconds. None for a still.
    camera: Camera | None = None
    priors: Array | None = None  # N x 3 or N x 4, from a file: u and v in pixels, z and optional sigma in metres.
    measurements: Measurements = field(default_factory=Measurements)  # From the vehicle's sensors.
    depth: Array | None = None  # In metres: given by the user to restore with, or recorded by a live run.
    sigma: Array | None = None  # Of `depth`, in metres, at any resolution.
    restored: Array | None = None  # The restored image that a live run recorded.
    truth: Array | None = None  # H x W ground-truth z in metres.
    reference: Array | None = None  # The ground-truth restored image.
    charts: list[Array] = field(default_factory=list)  # Each colour chart's 4 x 2 corners, in pixels.
    metadata: ImageMetadata = field(default_factory=ImageMetadata)  # A photograph's EXIF, XMP and alpha.
    suffix: str = ""  # Of the source file.
    scene: str = "."
    prior_sources: tuple[str, ...] = ()
    sensor_warnings: dict[str, str] = field(default_factory=dict)  # By topic.
    is_camera_from_exif: bool = False  # If so, `camera` is only approximate.
    right: Array | None = None  # A stereo pair's other image. `camera` is then a `StereoCamera`.


class Recording:
    frame_count = 0  # The frame count. It may be an estimate until all frames are read.
    rate = 1.0  # The frame rate in Hz.
    has_depth = False  # Whether the frames include externally computed depth.
    linear = False  # Whether the file format or data set layout implies linear light.
    is_live = False  # Whether this is a network stream, which has no known end.
    video_file: Path | None = None  # The file to copy audio from.
    mavlink_file: Path | None = None  # A file of the recording that also contains MAVLink.
    telemetry: TelemetryTrack | None = None

    def __init__(self, inputs: list[Path]) -> None:
        self.inputs = inputs  # Paths that must not be overwritten.
        self.metadata: dict[str, str] = {}  # A video's container tags, such as date and location.
        # For each run of increasing timestamps in `video_file` so far: its timestamps minus its frames' stamps, in s.
        self.time_offsets: list[float] = []
        self.warnings: dict[str, str] = {}  # Selections, assumptions and omissions, by subject.
        self.skipped: list[str] = []  # The error message of each unreadable frame.

    def read_frames(self) -> Iterator[Frame]:
        """Yield the frames. Raises InputError at unrecoverable corruption, after yielding the frames before it."""
        raise NotImplementedError

    def _attach_telemetry(self, frame: Frame) -> None:
        """Add the measurements of `telemetry`, if that is set, to `frame`."""
        if self.telemetry is None or frame.stamp is None:
            return
        logged = self.telemetry.pop_measurements(frame.stamp)
        frame.measurements = logged.merge(frame.measurements)
        if logged.gravity is None:
            frame.sensor_warnings[SOURCE_NAME] = "the log has no attitude at this time"
            self.warnings.setdefault("telemetry missing", f"the log does not cover some frames, such as {frame.name}")
        else:
            frame.prior_sources += (SOURCE_NAME,)

    def find_largest_size(self) -> Size | None:
        """Return the (width, height) of the largest frame, or None if that needs every frame to be decoded."""
        return None

    def close(self) -> None:
        """Close any open files."""
