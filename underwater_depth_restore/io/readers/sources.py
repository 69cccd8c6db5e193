"""Opening one recording: a bag, a video, a stream, an image, or a directory of images."""

from collections.abc import Sequence
from pathlib import Path

from ...common.errors import InputError, require_extra
from ...sensors.table import SensorSettings
from ...settings import ASSUMED_FIELD_OF_VIEW
from ..bags.reader import Bag, is_bag
from ..images import IMAGE_SUFFIXES
from ..progress import Progress
from ..recording import Recording, SourceSettings
from ..streams import Source
from .bag import BagRecording
from .colmap import check_colmap
from .images import ImageRecording, find_photos
from .telemetry.loading import TelemetryLoader


def open_recording(
    path: Source,
    source: SourceSettings | None = None,
    sensors: SensorSettings | None = None,
    field_of_view: float = ASSUMED_FIELD_OF_VIEW,
    scoring: bool = False,
    later_parts: Sequence[Path] = (),
    mask: str = "",
    progress: Progress | None = None,
) -> Recording:
    """Open `path` with the reader for its format.

    `field_of_view`, in degrees, applies to frames without a calibration. With `scoring`, frames include their
    ground-truth depth, reference images and recorded outputs. `later_parts` are the remaining files of a split ROS 1
    bag. `mask` and `progress` are as for `TelemetryLoader`.
    """
    source = source or SourceSettings()
    sensors = sensors or SensorSettings()
    loader = TelemetryLoader(source, sensors, field_of_view, mask, progress)
    return loader.open_recording(lambda: _open_media(path, source, sensors, field_of_view, scoring, later_parts))


def _open_media(
    path: Source,
    source: SourceSettings,
    sensors: SensorSettings,
    field_of_view: float,
    scoring: bool,
    later_parts: Sequence[Path],
) -> Recording:
    if isinstance(path, Path):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        path = path.parent if path.name == "metadata.yaml" else path
        if not is_bag(path) and (path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES):
            photos = find_photos(path, scoring)
            recording = ImageRecording(photos, source, sensors.rectified, field_of_view, scoring)
            recording.warnings |= check_colmap(source, [sample.image_path for sample in photos.values()])
            return recording
    if source.colmap:
        raise InputError(f"--colmap applies only to photographs, but the input is {path}")
    if isinstance(path, Path) and is_bag(path):
        return BagRecording(Bag(path, later_parts), source, sensors, field_of_view, scoring)
    with require_extra("offline", "reading a video"):
        from .video import VideoRecording
    return VideoRecording(path, source, sensors.rectified)
