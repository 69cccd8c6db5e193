"""One pass over a recording: track features, select keyframes and log the sensors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.clock import FrameClock
from ..common.errors import InputError
from ..common.files import wrap_write_errors, write_atomic
from ..common.image_utils import downsample_to_fit, to_srgb_uint8
from ..cues.table import CueInputs, erase_cues, measure_cues
from ..geometry.camera import Camera, rescale_pixels
from ..inputs.mask import find_unoccluded
from ..inputs.stereo import StereoCheck
from ..inputs.validation import CameraFrame, validate_image
from ..io.images import write_image
from ..io.recording import Frame
from ..settings import DepthSettings
from ..tracking.features import FlowTracker
from ..tracking.flow import FlowEstimator
from .sensor_log import SensorLog

MAX_IMAGE_SIDE = 1920  # Of a stored keyframe.
JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 96)
FLOW_MAP_SIZE = (72, 48)
MIN_TRACK_COUNT = 20  # With fewer tracks from the last keyframe, tracking is lost.
MIN_SURVIVING_FRACTION = 0.4  # Of the last keyframe's tracks.
MIN_STILL_INTERVAL_S = 0.45  # Frames this far apart are photographs, between which tracking is unreliable.
MIN_UNTRACKED_INTERVAL_S = 0.15  # Between keyframes while tracking is lost, as it is throughout open water.


class Tracks(NamedTuple):
    ids: Array  # N increasing integers. A feature keeps its id while it is tracked.
    pixels: Array  # N x 2 (u, v), in the input's pixels.


NO_TRACKS = Tracks(np.empty(0, int), np.empty((0, 2)))


class FrameRecord(NamedTuple):
    name: str
    stamp: float
    camera: Camera
    is_calibrated: bool  # If not, `camera` is an assumption or from EXIF, and the adjustment refines it.
    invalid_exposure: str  # As in `SceneMask`.


@dataclass
class Scan:
    """What remains of a recording after one pass. Its images and tracks are files in `directory`."""

    directory: Path
    frames: list[FrameRecord] = field(default_factory=list)
    keyframe_tracks: dict[int, Tracks] = field(default_factory=dict)  # By frame index, in order.
    sensors: SensorLog = field(default_factory=SensorLog)

    def read_tracks(self) -> Iterator[Tracks]:
        """Yield each frame's tracks."""
        with (self.directory / "tracks").open("rb") as file:
            for _ in self.frames:
                rows = np.load(file)
                yield Tracks(rows[:, 0].astype(int), rows[:, 1:])

    def save_keyframe(self, frame_index: int, rgb: Array, occlusion_mask: Array | None, tracks: Tracks) -> None:
        self.keyframe_tracks[frame_index] = tracks
        write_image(self.directory / f"{frame_index}.jpg", downsample_to_fit(rgb, MAX_IMAGE_SIDE), JPEG_OPTIONS)
        scene_mask = np.ones((1, 1), bool) if occlusion_mask is None else ~occlusion_mask
        write_atomic(self.directory / f"{frame_index}.png", cv2.imencode(".png", scene_mask.view(np.uint8))[1].data)

    def load_keyframe(self, frame_index: int) -> tuple[Array, Array]:
        """Return the H x W x 3 sRGB image, and a uint8 mask of any size that is 0 at occluded pixels."""
        bgr, scene_mask = (
            cv2.imdecode(np.fromfile(self.directory / f"{frame_index}{suffix}", np.uint8), cv2.IMREAD_UNCHANGED)
            for suffix in (".jpg", ".png")
        )
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), scene_mask


class _FeatureTracker:
    """`FlowTracker` with an id for each feature, and dense flow as its initial estimate."""

    def __init__(self) -> None:
        self._next_id = 0
        self._tracker = FlowTracker()
        self.reset()

    def reset(self) -> None:
        self._flow_estimator = FlowEstimator(FLOW_MAP_SIZE)
        self._tracks = NO_TRACKS  # In pixels of the working size.

    def track_frame(self, grey: Array, frame: CameraFrame) -> Tracks:
        """`grey` is `frame` at the working size. The result includes newly detected features."""
        size = get_image_size(grey)
        ids, pixels = self._tracks
        flow = self._flow_estimator.estimate_flow(grey)
        self._tracker.set_image(grey)
        if flow:
            pixels, is_tracked = self._tracker.track_features(pixels, flow.propagate_pixels(pixels, size))
            ids = ids[is_tracked]
            pixels = pixels[is_tracked]
        detected = self._tracker.detect_features(pixels)
        ids = np.append(ids, self._next_id + np.arange(len(detected)))
        pixels = np.concatenate([pixels, detected])
        self._next_id += len(detected)
        is_visible = find_unoccluded(frame.scene_mask.get_occlusion_mask(size), pixels)
        self._tracks = Tracks(ids[is_visible], pixels[is_visible])
        return Tracks(self._tracks.ids, rescale_pixels(self._tracks.pixels, size, frame.size))


class _KeyframeSelector:
    """Saves a keyframe whenever the view has moved by `spacing`, and at each end of a run of tracked frames."""

    def __init__(self, scan: Scan, spacing: float) -> None:
        self._scan = scan
        self._spacing = spacing
        self._keyframe_tracks = NO_TRACKS
        self._keyframe_age_s = np.inf
        self._candidate: tuple[int, Array, Array | None, Tracks] | None = None  # The last tracked non-keyframe.

    def add_frame(self, index: int, rgb: Array, frame: CameraFrame, tracks: Tracks, elapsed_s: float) -> None:
        self._keyframe_age_s += elapsed_s
        if not self._has_enough_tracks(tracks):
            self.save_candidate()
        displacements = self._measure_displacements(tracks)
        is_lost = len(displacements) < MIN_TRACK_COUNT
        if is_lost and self._keyframe_age_s < MIN_UNTRACKED_INTERVAL_S:
            return
        self._candidate = index, rgb, frame.scene_mask.occlusion_mask, tracks
        if (
            is_lost
            or elapsed_s >= MIN_STILL_INTERVAL_S
            or not self._has_enough_tracks(tracks)
            or np.median(displacements) > self._spacing * max(frame.size)
        ):
            self.save_candidate()
            self._keyframe_age_s = 0.0

    def save_candidate(self) -> None:
        if self._candidate:
            self._scan.save_keyframe(*self._candidate)
            self._keyframe_tracks = self._candidate[-1]
            self._candidate = None

    def _has_enough_tracks(self, tracks: Tracks) -> bool:
        min_count = max(MIN_SURVIVING_FRACTION * len(self._keyframe_tracks.ids), MIN_TRACK_COUNT)
        return len(match_tracks(self._keyframe_tracks, tracks)) >= min_count

    def _measure_displacements(self, tracks: Tracks) -> Array:
        """Return how far each of the last keyframe's surviving features has moved, in pixels."""
        first, second = match_tracks(self._keyframe_tracks, tracks).T
        return np.linalg.norm(self._keyframe_tracks.pixels[first] - tracks.pixels[second], axis=1)


def match_tracks(first: Tracks, second: Tracks) -> Array:
    """Return N x 2 indices into `first` and `second` of the features that are in both."""
    return np.column_stack(np.intersect1d(first.ids, second.ids, assume_unique=True, return_indices=True)[1:])


def scan_frames(frames: Iterable[Frame], settings: DepthSettings, spacing: float, directory: Path) -> Scan:
    """Read `frames` once. Every still is a keyframe.

    spacing: the median displacement of features between a video's keyframes, as a fraction of the longer side.
    """
    scan = Scan(directory)
    tracker = _FeatureTracker()
    selector = _KeyframeSelector(scan, spacing)
    clock = FrameClock()
    stereo_check = StereoCheck()
    with wrap_write_errors(directory), (directory / "tracks").open("wb") as track_file:
        for index, frame in enumerate(frames):
            try:
                image = validate_image(frame.rgb)
                camera_frame = CameraFrame.from_image(
                    image, frame.camera, frame.stamp, settings, frame.metadata.scene_mask, frame.right
                )
                rgb = to_srgb_uint8(image, settings.linear_input)
                grey = cv2.cvtColor(downsample_to_fit(rgb, FlowTracker.longer_side), cv2.COLOR_RGB2GRAY)
                if settings.stereo_check and camera_frame.right is None:
                    stereo_check.validate_frame(grey)
                scan.sensors.add_frame(index, frame, camera_frame)
                inpainted_rgb = camera_frame.scene_mask.inpaint_occluded(rgb)
                cues = measure_cues(CueInputs(camera_frame, inpainted_rgb, camera_frame.camera, settings), None)
                scan.sensors.add_cues(index, cues, camera_frame.camera.fx)
                rgb, grey = (erase_cues(image, cues, camera_frame.size) for image in (rgb, grey))
            except InputError as error:
                raise InputError(f"at frame {frame.name}, {error}") from error
            record = _make_record(index, frame, camera_frame)
            elapsed_s = clock.advance(frame.stamp)
            if elapsed_s is None or record.camera.size != scan.frames[-1].camera.size:
                tracker.reset()
            scan.frames.append(record)
            tracks = NO_TRACKS
            if not record.invalid_exposure:
                tracks = tracks if frame.stamp is None else tracker.track_frame(grey, camera_frame)
                selector.add_frame(index, rgb, camera_frame, tracks, elapsed_s or np.inf)
            np.save(track_file, np.column_stack(tracks))
    selector.save_candidate()
    return scan


def _make_record(index: int, frame: Frame, camera_frame: CameraFrame) -> FrameRecord:
    """A still's stamp is its `index`."""
    stamp = float(index) if frame.stamp is None else frame.stamp
    is_calibrated = camera_frame.is_calibrated and not frame.is_camera_from_exif
    return FrameRecord(frame.name, stamp, camera_frame.camera, is_calibrated, camera_frame.scene_mask.invalid_exposure)
