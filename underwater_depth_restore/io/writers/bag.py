"""ROS 2 bag output: the input image and the nodes' outputs, under the nodes' topic names."""

from pathlib import Path

from ...common.files import find_existing_results, make_foreign_file_error
from ...messages.diagnostics import DIAGNOSTICS, OK, WARN, encode_diagnostics, get_scale_values, get_scale_warnings
from ...messages.header import Fields
from ...messages.images import encode_image
from ...messages.obstacles import encode_obstacle_transforms
from ...messages.outputs import (
    IMAGE,
    OVERLAY_TOPIC,
    RECORDED_TOPICS,
    make_depth_outputs,
    make_obstacle_outputs,
    make_pose_outputs,
    make_restored_outputs,
    make_standoff_outputs,
)
from ...messages.poses import WORLD_FRAME, WorldTransformEncoder
from ...pipeline import Result
from ...sensors.table import INPUT_MESSAGE_TYPES
from ..bags.scan import BAG_SUFFIXES
from ..bags.writer import BagWriter, has_comment
from ..images import list_files
from ..recording import Frame, Recording
from .base import SIGNATURE, Writer, WriterSettings

FALLBACK_FRAME_PERIOD_NS = 10**9 // 30  # Log time increment when a frame's stamp does not advance.


class BagResultWriter(Writer):
    suffixes = (*BAG_SUFFIXES, "_bag")

    def __init__(self, path: Path, settings: WriterSettings, recording: Recording) -> None:
        super().__init__(path, settings, recording)
        self._bag = BagWriter(path, comment=SIGNATURE)
        self._time_ns = -1
        self._world_encoder = WorldTransformEncoder(WORLD_FRAME)

    @classmethod
    def is_name_reserved(cls, name: str) -> bool:
        return name == "metadata.yaml" or name.lower().endswith(BAG_SUFFIXES)

    @classmethod
    def list_existing_files(cls, path: Path) -> list[Path]:
        """Return the storage files and metadata.yaml. Other files in a bag directory are not listed."""
        storage_files = list_files(path, BAG_SUFFIXES) if path.is_dir() else [path]
        existing_files = find_existing_results(storage_files, lambda file: has_comment(file, SIGNATURE))
        if not path.is_dir():
            return existing_files
        if not existing_files and any(path.iterdir()):
            raise make_foreign_file_error(path)
        return [*existing_files, *path.glob("metadata.yaml")]

    def write_frame(self, frame: Frame, result: Result) -> None:
        header = frame.header
        camera = result.camera
        stamp_ns = header["stamp"]["sec"] * 10**9 + header["stamp"]["nanosec"]
        self._time_ns = stamp_ns if stamp_ns > self._time_ns else self._time_ns + FALLBACK_FRAME_PERIOD_NS
        self._bag.write("image", IMAGE, self._time_ns, encode_image(header, frame.rgb))
        outputs = make_depth_outputs(header, frame.rgb, result.depth, result.sigma, camera, self.settings)
        outputs |= make_restored_outputs(header, lambda: result.restored, lambda _: result.overlay, camera)
        outputs |= make_standoff_outputs(header, result.standoff)
        outputs |= make_obstacle_outputs(header, result.obstacles)
        outputs |= make_pose_outputs(header, WORLD_FRAME, result.camera_pose)
        transforms = self._world_encoder.encode_transforms(header, result.camera_pose, frame.measurements.down)
        transforms += encode_obstacle_transforms(header, result.obstacles, frame.measurements.mount)["transforms"]
        # Write transforms and diagnostics first, so that playback delivers them before the data they describe.
        if transforms:
            self._bag.write("/tf", INPUT_MESSAGE_TYPES["/tf"], self._time_ns, {"transforms": transforms})
        self._bag.write("/diagnostics", DIAGNOSTICS, self._time_ns, _encode_frame_diagnostics(frame, result))
        topics = RECORDED_TOPICS | ({OVERLAY_TOPIC: IMAGE} if self.settings.overlay else {})
        for topic, message_type in topics.items():
            if topic in outputs and (self.settings.clouds or topic != "depth/points"):
                self._bag.write(topic, message_type, self._time_ns, outputs[topic]())

    def close(self, is_complete: bool) -> None:
        self._bag.close()


def _encode_frame_diagnostics(frame: Frame, result: Result) -> Fields:
    """Encode the depth node's status with `frame`'s stamp, omitting the live run's timing values."""
    warnings = frame.sensor_warnings | result.problems
    warnings |= get_scale_warnings(result.scale_source, result.scale_error, result.blind)
    if result.blind:
        warnings["blind"] = f"the image is {result.blind}"
    values = get_scale_values(
        result.scale_source, result.scale_error, list(frame.prior_sources), result.sensor_prior_count
    )
    header = frame.header | {"frame_id": ""}
    message = "; ".join(warnings.values()) or "running"
    return encode_diagnostics(header, "/depth_node", WARN if warnings else OK, message, values)
