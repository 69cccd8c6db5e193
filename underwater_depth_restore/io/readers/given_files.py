"""The calibration, priors and depth that a user gives as files, for both images and videos."""

from functools import lru_cache
from pathlib import Path

from ...common.arrays import get_image_size, has_same_aspect_ratio
from ...common.errors import InputError
from ...geometry.camera import Camera
from ...inputs.units import check_depth_units
from ..images import DEPTH_SUFFIXES, read_depth
from ..photos.exif import ORIENTATION_TRANSFORMS, orient_camera
from ..recording import Frame, Recording, SourceSettings
from .datasets import index_files_by_frame
from .prior_tables import read_priors

FRAME_ID = "camera"
PNG_TEXT_BYTES = 512  # `uwdr run` puts its text chunks directly after the header.


class FileRecording(Recording):
    """A recording whose frames take their calibration, priors and depth from the files that `source` names."""

    def __init__(self, inputs: list[Path], source: SourceSettings, rectified: bool, frame_count: int) -> None:
        super().__init__(inputs)
        self.frame_count = frame_count
        self.has_depth = bool(source.depth)
        self._rectified = rectified
        self._priors_size = source.priors_size
        self._calibration = source.read_calibration()
        if source.right and not (self._calibration and self._calibration.right):
            raise InputError(
                "--right needs a stereo calibration: give OpenCV's or Kalibr's with --camera, "
                "or ROS's two files with --camera and --right-camera"
            )
        self._prior_files = self._index_given_files(source.priors, (".csv", ".tsv", ".txt"))
        self._depth_files = self._index_given_files(source.depth, DEPTH_SUFFIXES)

    def _index_given_files(self, given_path: str, suffixes: tuple[str, ...]) -> dict[str, Path]:
        if not given_path:
            return {}
        path = Path(given_path)
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_file() and self.frame_count > 1:
            raise InputError(
                f"{path} is one file for {self.frame_count} frames; expected a directory with one file per frame"
            )
        files_by_key = (
            {"*": path} if path.is_file() else _index_directory_cached(path, suffixes, path.stat().st_mtime_ns)
        )
        if not files_by_key:
            raise InputError(f"{path} contains no {', '.join(suffixes)} files")
        return files_by_key

    def _split_views(self, frame: Frame) -> None:
        """If the calibration is a stereo pair's and `frame` has both views, move one to `frame.right`."""
        if self._calibration and frame.right is None:
            frame.rgb, frame.right = self._calibration.split_views(frame.rgb)
            if frame.right is not None and (alpha := frame.metadata.alpha) is not None:
                frame.metadata = frame.metadata._replace(alpha=self._calibration.split_views(alpha)[0])

    def _get_given_camera(self, frame: Frame) -> Camera | None:
        """Return the calibration for `frame`, rotated if its EXIF orientation swaps the width and height."""
        if not self._calibration:
            return None
        size = get_image_size(frame.rgb)
        orientation = frame.metadata.orientation
        is_rotated_90 = ORIENTATION_TRANSFORMS.get(orientation, (False, 0))[1] % 2
        if is_rotated_90 and not has_same_aspect_ratio(self._calibration.raw.size, size):
            return orient_camera(self._calibration.get_camera(size[::-1], self._rectified), orientation)
        return self._calibration.get_camera(size, self._rectified)

    def _attach_given_files(self, frame: Frame, frame_key: str, priors_path: Path | None = None) -> Frame:
        self._split_views(frame)
        size = get_image_size(frame.rgb)
        frame.camera = self._get_given_camera(frame) or frame.camera
        if (
            priors_path := self._prior_files.get(frame_key)
            or self._prior_files.get("*")
            or (None if self._prior_files else priors_path)
        ):
            frame.priors = read_priors(priors_path, size, self._priors_size)
            frame.prior_sources = (f"CSV files in {priors_path.parent.name or '.'}",)
        elif self._prior_files:
            self.warnings["priors missing"] = f"some frames, such as {frame.name}, have no CSV of their name"
        if self._depth_files:
            if not (depth_path := self._depth_files.get(frame_key) or self._depth_files.get("*")):
                raise InputError(f"there is no depth map named after frame {frame.name}")
            frame.depth = read_depth(depth_path)
            check_depth_units(frame.depth, str(depth_path))
            _check_metric_scale_source(depth_path)
        self._attach_telemetry(frame)
        return frame


def _check_metric_scale_source(path: Path) -> None:
    """Reject a PNG that `uwdr run` tagged with scale_source guess, because given depth is treated as metric."""
    if path.suffix.lower() == ".png":
        with path.open("rb") as file:
            if b"tEXtscale_source\0guess" in file.read(PNG_TEXT_BYTES):
                raise InputError(f"{path} has scale_source guess, so it is not metric; omit --depth")


@lru_cache(maxsize=4)
def _index_directory_cached(directory: Path, suffixes: tuple[str, ...], _mtime_ns: int) -> dict[str, Path]:
    """Cached, because a survey's jobs share one directory."""
    return index_files_by_frame(directory, suffixes)
