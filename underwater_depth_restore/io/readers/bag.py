"""A bag's frames, with priors and depth matched by stamp as in the live nodes."""

import math
from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...common.arrays import Array, get_image_size
from ...common.errors import InputError
from ...common.image_utils import resize_nearest
from ...inputs.validation import validate_camera
from ...messages.camera_info import RIGHT_INFO_TOPIC, CalibratedViews, add_right_view, calibrate_views
from ...messages.header import Message, copy_header, get_frame_id, get_stamp_ns, get_stamp_s
from ...messages.images import decode_depth, decode_image
from ...messages.outputs import TRUTH_TOPIC
from ...messages.pairing import StampMatcher
from ...sensors.hub import SensorHub
from ...sensors.table import INPUT_MESSAGE_TYPES, SensorSettings
from ..bags.reader import Bag
from ..bags.topics import choose_topics, describe_unused_sensors
from ..bags.video_topics import decode_video_messages
from ..recording import Frame, Recording, SourceSettings
from ..telemetry import REPLACED_TOPICS

MAX_SENSOR_DELAY_NS = 250_000_000  # How long after an image its odometry and priors may have been recorded.
MAX_PAIRED_DELAY_NS = 2_000_000_000  # The same for its depth.
MAX_BUFFERED_FRAMES = 90
# The topics that are paired with images by stamp, and their stream names in StampMatcher.
PAIRED_STREAMS = {"depth/image": "depth", "depth/sigma": "sigma", TRUTH_TOPIC: "truth", "restored/image": "restored"}


class _PendingImage(NamedTuple):
    """An image that is buffered until the messages that match its stamp have been read."""

    time_ns: int  # The recording time.
    image: Message
    frame: Frame | None = None  # Set after MAX_SENSOR_DELAY_NS.


class BagRecording(Recording):
    def __init__(
        self, bag: Bag, source: SourceSettings, sensors: SensorSettings, field_of_view: float, scoring: bool
    ) -> None:
        super().__init__([bag.path, *bag.files])
        if source.priors or source.depth:
            raise InputError("--priors and --depth do not apply to a bag; use --prior-depth-topic or --depth-topic")
        if source.right:
            raise InputError("--right does not apply to a bag; use --right-image-topic")
        self._bag = bag
        self.mavlink_file = bag.mavlink_file
        self.topics = choose_topics(self._bag, source, scoring)
        self.warnings |= describe_unused_sensors(self._bag, source, self.topics)
        self.warnings["topics"] = ", ".join(
            topic if topic.lstrip("/") == role.lstrip("/") else f"{topic} as {role}"
            for role, topic in self.topics.items()
        )
        self.has_depth = "depth/image" in self.topics
        self.frame_count = self._bag.topics[self.topics["image"]].message_count
        self.rate = (
            (self.frame_count - 1) / self._bag.duration_s
            if self.frame_count > 1 and self._bag.duration_s > 1e-3
            else 30.0
        )
        self._calibration = source.read_calibration()
        self._sensors = SensorHub(sensors)
        self._field_of_view = field_of_view
        self._camera_infos: dict[str, Message] = {}  # By topic.
        self._rectified = sensors.rectified
        self._matcher = StampMatcher()
        self._stamp_tolerance_s = source.stamp_tolerance
        self._scoring = scoring
        self._paired_streams = [stream_name for role, stream_name in PAIRED_STREAMS.items() if role in self.topics]
        self._awaiting_sensors: deque[_PendingImage] = deque()
        self._awaiting_pairs: deque[_PendingImage] = deque()
        self._image_count = 0
        self._names_without_depth: list[str] = []
        self._mismatch_reason = ""

    def read_frames(self) -> Iterator[Frame]:
        roles: dict[str, list[str]] = {}
        for role, topic in self.topics.items():
            if not (self.telemetry and role in REPLACED_TOPICS):
                roles.setdefault(topic, []).append(role)
        read_errors: list[InputError] = []
        for topic, time_ns, message in self._read_until_error(roles, read_errors):
            yield from self._pop_ready_frames(time_ns)
            for role in roles[topic]:
                self._add_message(role, time_ns, message)
        yield from self._pop_ready_frames(math.inf)
        if read_errors:
            raise read_errors[0]
        self._report_images_without_depth()

    def _read_until_error(
        self, topics: Collection[str], read_errors: list[InputError]
    ) -> Iterator[tuple[str, int, Message]]:
        try:
            yield from decode_video_messages(self._bag.read_messages(topics), self.topics["image"], self.warnings)
        except InputError as error:
            read_errors.append(error)

    def _add_message(self, role: str, time_ns: int, message: Message) -> None:
        if role == "image":
            self._awaiting_sensors.append(_PendingImage(time_ns, message))
            self._matcher.add_message("image", message)
        elif role in ("camera_info", RIGHT_INFO_TOPIC):
            self._camera_infos[role] = message
        elif role in INPUT_MESSAGE_TYPES:
            try:
                self._sensors.add_message(role, message)
            except InputError as error:
                self.warnings[f"{role} skipped"] = str(error)
        else:
            self._matcher.add_message(PAIRED_STREAMS[role], message)
            if len(buffer := self._matcher.buffers[PAIRED_STREAMS[role]]) > 2 * MAX_BUFFERED_FRAMES:
                buffer.popleft()

    def _pop_ready_frames(self, now_ns: float) -> Iterator[Frame]:
        """Yield the buffered frames that are complete or overdue at the recording time `now_ns`."""

        def is_overdue(queue: deque[_PendingImage], max_delay_ns: int) -> bool:
            return now_ns - queue[0].time_ns > max_delay_ns or len(queue) > MAX_BUFFERED_FRAMES

        while self._awaiting_sensors and is_overdue(self._awaiting_sensors, MAX_SENSOR_DELAY_NS):
            pending = self._awaiting_sensors.popleft()
            self._awaiting_pairs.append(pending._replace(frame=self._build_frame(pending.image)))
        queue = self._awaiting_pairs
        while queue and (is_overdue(queue, MAX_PAIRED_DELAY_NS) or self._has_paired_messages(queue[0].image)):
            _, image, frame = queue.popleft()
            if frame and self._attach_paired_messages(image, frame):
                yield frame
            self._matcher.drop_through("image", image)

    def _build_frame(self, image: Message) -> Frame | None:
        """Return the frame with its camera and measurements, or None if `image` cannot be decoded."""
        name = f"{self._image_count:06d}"
        self._image_count += 1
        try:
            rgb = decode_image(image)
        except InputError as error:
            self.skipped.append(f"image {name}: {error}")
            return None
        views = self._calibrate_views(rgb)
        intrinsics = validate_camera(views.camera, get_image_size(views.rgb), self._field_of_view)
        observation = self._sensors.observe_frame(get_stamp_s(image), get_frame_id(image), intrinsics)
        if observation.right_rgb is not None:
            views = self._add_right_view(views, observation.right_rgb)
        rgb, camera, right, calibration_warnings = views
        self.warnings |= {f"{topic} unused": warning for topic, warning in calibration_warnings.items()}
        self.warnings |= {f"{topic} unused in some frames": reason for topic, reason in observation.errors.items()}
        self.warnings |= observation.warnings
        frame = Frame(name, rgb, copy_header(image), get_stamp_s(image), camera, measurements=observation.measurements)
        frame.right = right
        frame.prior_sources = tuple(observation.used_topics)
        frame.sensor_warnings = {topic: f"{topic} is unused: {reason}" for topic, reason in observation.errors.items()}
        frame.sensor_warnings |= {topic: f"{topic}: {warning}" for topic, warning in observation.warnings.items()}
        self._attach_telemetry(frame)
        return frame

    def _calibrate_views(self, rgb: Array) -> CalibratedViews:
        if calibration := self._calibration:
            rgb, right = calibration.split_views(rgb)
            return CalibratedViews(rgb, calibration.get_camera(get_image_size(rgb), self._rectified), right, {})
        infos = self._camera_infos
        return calibrate_views(rgb, infos.get("camera_info"), infos.get(RIGHT_INFO_TOPIC), self._rectified)

    def _add_right_view(self, views: CalibratedViews, right: Array) -> CalibratedViews:
        if self._calibration is None:
            infos = self._camera_infos
            return add_right_view(views, right, infos.get("camera_info"), infos.get(RIGHT_INFO_TOPIC), self._rectified)
        if self._calibration.right is None:
            self.warnings["right images unused"] = f"{self._calibration.source} is not a stereo calibration"
            return views
        return views._replace(right=right)

    def _has_paired_messages(self, image: Message) -> bool:
        """Return whether every paired stream has reached the stamp of `image`, so no closer match can follow."""
        buffers = [self._matcher.buffers[stream_name] for stream_name in self._paired_streams]
        return all(messages and get_stamp_ns(messages[-1]) >= get_stamp_ns(image) for messages in buffers)

    def _attach_paired_messages(self, image: Message, frame: Frame) -> bool:
        """Set the ground truth, recorded output and depth of `frame`. Return False to drop it for missing depth."""
        if truth := self._pop_matching_message("truth", image):
            frame.truth = resize_nearest(decode_depth(truth), get_image_size(frame.rgb))
        if restored := self._pop_matching_message("restored", image):
            frame.restored = decode_image(restored)
        if not self.has_depth:
            return True
        pair = self._matcher.match_depth(image, self._stamp_tolerance_s)
        if pair is None or (pair.sigma is None and "sigma" in self._paired_streams):
            self._names_without_depth.append(frame.name)
            self._mismatch_reason = self._matcher.describe_mismatch(self._stamp_tolerance_s) or self._mismatch_reason
            return self._scoring
        frame.depth = resize_nearest(decode_depth(pair.depth), get_image_size(frame.rgb))
        frame.sigma = None if pair.sigma is None else decode_depth(pair.sigma)
        self._matcher.drop_through("depth", pair.depth)
        self._matcher.drop_through("sigma", pair.sigma)
        return True

    def _pop_matching_message(self, stream_name: str, image: Message) -> Message | None:
        if stream_name not in self._paired_streams:
            return None
        matched_message = self._matcher.find_match(stream_name, image, self._stamp_tolerance_s)
        self._matcher.drop_through(stream_name, matched_message)
        if matched_message is None:
            self.warnings[f"{stream_name} missing"] = "some images have none with their stamp"
        return matched_message

    def _report_images_without_depth(self) -> None:
        """Report images without depth. As in the live node they have no output: an estimate would look measured."""
        if not self._names_without_depth:
            return
        if len(self._names_without_depth) + len(self.skipped) == self._image_count:
            reason = (
                self._mismatch_reason
                or "no sigma has the depth's stamp; to use the depth without it, add --sigma-topic none"
            )
            raise InputError(f"no image has depth on {self.topics['depth/image']}: {reason}")
        names = self._names_without_depth
        self.warnings["skipped for want of depth at their stamp"] = f"{len(names)} images ({', '.join(names)})"

    def close(self) -> None:
        self._bag.close()
