"""Reading a recording's telemetry, and aligning it with the frames."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError, require_extra
from ....geometry.transforms import compute_rotation_angle, from_mount, to_roll_pitch_yaw
from ....inputs.validation import CameraFrame
from ....scale.measurements import Measurements
from ....sensors.table import SensorSettings
from ....settings import DepthSettings
from ...progress import Progress
from ...recording import Recording, SourceSettings
from ...telemetry import Series, TelemetryLog, TelemetryTrack
from .alignment import FORWARD_MOUNT, Aligner, Fit, is_unique
from .table import read_csv_log

CHECKPOINTS_S = (30, 60, 120, 240, 480, 900)  # The video is tracked up to the first of these that gives a result.
MIN_FRAME_INTERVAL_S = 0.06
MAX_GRAVITY_SIGMA = math.radians(6)
MAX_MOUNT_DIFFERENCE = math.radians(10)


class TelemetryLoader:
    def __init__(
        self,
        source: SourceSettings,
        sensors: SensorSettings,
        field_of_view: float,
        mask: str,
        progress: Progress | None,
    ) -> None:
        """`field_of_view` and `mask` are settings of the visual odometry, which `progress` can interrupt."""
        camera_mount = sensors.camera_mount
        self._source = source
        self._given_mount = from_mount(camera_mount)[:3, :3] @ FORWARD_MOUNT if camera_mount else None
        self._settings = DepthSettings(field_of_view=field_of_view, mask=mask, threads=1, stereo_check=False)
        self._progress = progress

    def open_recording(self, open_media: Callable[[], Recording]) -> Recording:
        """Return `open_media()`, with its `telemetry` set. The motion is measured on a second instance."""
        recording = open_media()
        given_path = self._source.telemetry_path
        try:
            if given_path:
                self._attach_log(recording, given_path, open_media)
            elif recording.mavlink_file and not self._source.telemetry:
                self._attach_log(recording, recording.mavlink_file, open_media)
            elif self._source.telemetry_offset_s is not None:
                raise InputError("--telemetry-offset needs --telemetry")
        except BaseException as error:
            if given_path or self._source.telemetry_offset_s is not None or not isinstance(error, InputError):
                recording.close()
                raise
            recording.warnings["telemetry unused"] = str(error)
        return recording

    def _attach_log(self, recording: Recording, path: Path, open_media: Callable[[], Recording]) -> None:
        if recording.is_live:
            raise InputError("--telemetry applies to a recording, not to a live stream; for that, launch with stream:=")
        log = _read_log(path)
        attitudes = [one for one in log.attitudes if self._given_mount is None or not one.includes_tilt]
        aligner = Aligner(attitudes, log.depths)
        with closing(open_media()) as media:
            first_stamp = _read_first_stamp(media)
        time_offset_s = self._source.telemetry_offset_s
        basis = "as given"
        if time_offset_s is not None:
            time_offset_s += log.start_s - first_stamp
        elif recording.mavlink_file and path.samefile(recording.mavlink_file):
            time_offset_s = 0.0
            basis = "by the recorder's clock"
        fits: list[Fit] = []
        if time_offset_s is None or self._given_mount is None or len(attitudes) > 1:
            with closing(open_media()) as media:
                for poses in self._track_camera(media):
                    fits = aligner.fit_offsets(poses, time_offset_s)
                    if (is_unique(fits) or time_offset_s is not None) and _has_mount(fits):
                        break
        if time_offset_s is None:
            if not is_unique(fits):
                raise InputError(_describe_failure(fits, log, first_stamp))
            time_offset_s = fits[0].time_offset_s
            basis = f"found from {fits[0].overlap_s:.0f} s of motion"
        position_s = first_stamp + time_offset_s - log.start_s
        duration_s = attitudes[0].rotations.stamps[-1] - log.start_s
        if not -recording.frame_count / recording.rate < position_s < duration_s:
            raise InputError(f"a first frame {position_s:g} s into {log.name} is outside its {duration_s:.0f} s")
        attitude = fits[0].attitude if _has_mount(fits) else attitudes[0]
        mount, mount_note = self._select_mount(fits, attitude.includes_tilt)
        recording.telemetry = TelemetryTrack(attitude.rotations, log.depths, mount, time_offset_s)
        recording.warnings["telemetry"] = (
            f"the first frame is {position_s:.2f} s into {log.name}, {basis}; "
            f"depth from {log.depth_description}, attitude from {attitude.description}; {mount_note}"
        )

    def _track_camera(self, media: Recording) -> Iterator[Series]:
        """Yield the camera's poses so far, at each of CHECKPOINTS_S and at the end of `media`."""
        from ....depth.estimator import DepthEstimator  # Imported on use, because the player needs no Numba.

        estimator = DepthEstimator(self._settings)
        checkpoints_s = list(CHECKPOINTS_S)
        stamps: list[float] = []
        poses: list[Array] = []
        first_stamp = None
        previous_stamp = -math.inf
        with suppress(InputError):  # The frames are read again, and the error is reported then.
            for frame in media.read_frames():
                if self._progress:
                    self._progress.raise_if_stopping()
                if frame.stamp is None or frame.stamp < previous_stamp + MIN_FRAME_INTERVAL_S:
                    continue
                previous_stamp = frame.stamp
                first_stamp = frame.stamp if first_stamp is None else first_stamp
                if frame.stamp - first_stamp > checkpoints_s[0]:
                    yield Series(np.array(stamps), np.array(poses))
                    checkpoints_s = [end_s for end_s in checkpoints_s if end_s >= frame.stamp - first_stamp]
                    if not checkpoints_s:
                        return
                view = CameraFrame.from_image(frame.rgb, frame.camera, frame.stamp, self._settings, None)
                if pose := estimator.estimate(view, Measurements()).pose:
                    stamps.append(frame.stamp)
                    poses.append(pose.world_from_camera)
        yield Series(np.array(stamps), np.array(poses))

    def _select_mount(self, fits: list[Fit], includes_tilt: bool) -> tuple[Array, str]:
        """Return the 3 x 3 platform-from-camera rotation, and a description of it."""
        fitted_mount = fits[0].platform_from_camera if _has_mount(fits) else None
        if self._given_mount is not None:
            if (
                fitted_mount is None
                or compute_rotation_angle(fitted_mount.T @ self._given_mount) < MAX_MOUNT_DIFFERENCE
            ):
                return self._given_mount, "the camera's mount is as given"
            return self._given_mount, f"the camera's mount is as given, but {_format_mount(fitted_mount)} fits better"
        if fitted_mount is not None:
            platform = "its tilt servo" if includes_tilt else "the vehicle"
            return fitted_mount, f"the camera's fitted mount on {platform} is {_format_mount(fitted_mount)}"
        if includes_tilt:
            return FORWARD_MOUNT, "the camera is assumed to be on the tilt servo"
        raise InputError(
            "the camera's tilt cannot be found, because its rotation is too small or does not match the log's: "
            "check the time offset, or give --camera-mount"
        )


def _has_mount(fits: list[Fit]) -> bool:
    return bool(fits) and fits[0].evidence > 0 and fits[0].gravity_sigma < MAX_GRAVITY_SIGMA


def _describe_failure(fits: list[Fit], log: TelemetryLog, first_stamp: float) -> str:
    if not fits:
        reason = "the camera cannot be tracked"
    elif not fits[0].is_significant:
        reason = "the camera's rotation varies too little, or matches no part of the log"
    else:
        first_s, second_s = (first_stamp + fit.time_offset_s - log.start_s for fit in fits[:2])
        reason = f"{first_s:.2f} s and {second_s:.2f} s fit about equally well"
    return (
        f"the motion does not determine the time offset to {log.name}: {reason}. "
        "Give --telemetry-offset, the seconds from the log's start to the first frame"
    )


def _format_mount(platform_from_camera: Array) -> str:
    angles = (round(angle, 2) + 0.0 for angle in to_roll_pitch_yaw(platform_from_camera @ FORWARD_MOUNT.T))
    return "roll {:.2f}, pitch {:.2f}, yaw {:.2f} radians".format(*angles)


def _read_log(path: Path) -> TelemetryLog:
    if not path.is_file():
        raise InputError(f"--telemetry {path} is not a file")
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt"):
        return read_csv_log(path)
    if suffix not in (".tlog", ".mcap"):
        raise InputError(f"--telemetry {path} has an unknown suffix; expected .tlog, .mcap or .csv")
    with require_extra("offline", "reading MAVLink"):
        from .ardusub import read_mavlink_log
    return read_mavlink_log(path)


def _read_first_stamp(media: Recording) -> float:
    frame = next(media.read_frames(), None)
    if frame is None or frame.stamp is None:
        raise InputError("--telemetry needs stamped frames: a video, a bag, or photographs with --rate")
    return frame.stamp
