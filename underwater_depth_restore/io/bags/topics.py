"""Selecting the bag topic for each of the nodes' inputs."""

import re
from collections.abc import Callable
from types import SimpleNamespace

from ...common.errors import InputError
from ...messages.camera_info import RIGHT_INFO_TOPIC
from ...messages.header import get_frame_id
from ...messages.images import is_depth
from ...messages.outputs import (
    CAMERA_INFO,
    COMPRESSED,
    DEPTH_TOPICS,
    IMAGE,
    OBSTACLE_TOPICS,
    POSE_TOPICS,
    RESTORED_TOPICS,
    TRUTH_TOPIC,
)
from ...sensors.base import Sensor
from ...sensors.sources.right_image import RightImage
from ...sensors.table import SENSORS, TF_TOPICS
from ..recording import SourceSettings
from .reader import Bag
from .video_topics import VIDEO_TYPES, get_message_header

# This package's outputs, which are inputs only if a setting names them. Camera drivers also publish under depth/, so
# those outputs match by their full name. depth/image* is omitted: it would match the input priors/depth/image.
OUTPUT_NAMESPACES = {topic.partition("/")[0] for topic in OBSTACLE_TOPICS | RESTORED_TOPICS}
DEPTH_OUTPUT_SUFFIXES = tuple(
    f"/{topic}" for topic in DEPTH_TOPICS | POSE_TOPICS if not topic.startswith("depth/image")
)
TRUTH_PATTERN = re.compile(r"truth|(^|[/_])gt([/_]|$)", re.IGNORECASE)
STEREO_NAMES = (("left", "right"), ("cam0", "cam1"), ("infra1", "infra2"))
IMAGE_TYPES = (IMAGE, COMPRESSED)
TopicPredicate = Callable[[str], object]  # Takes a topic name.


def choose_topics(bag: Bag, settings: SourceSettings, scoring: bool = False) -> dict[str, str]:
    """Return a map from the nodes' topic names to the topics of `bag`.

    Ground-truth depth is an input only if `settings` names it. With `scoring`, the map also has the ground truth and
    the recorded outputs of a live run.
    """
    selector = _TopicSelector(bag, settings)
    chosen = {"image": (image := selector.select_image())}
    chosen["camera_info"] = "" if settings.camera else selector.select_camera_info(image)
    chosen |= {sensor.topic: selector.select_sensor(sensor) for sensor in SENSORS}
    chosen[RightImage.topic] = right_image = selector.select_right_image(image)
    chosen[RIGHT_INFO_TOPIC] = "" if settings.camera else selector.select_right_info(chosen["camera_info"], right_image)
    chosen[TRUTH_TOPIC] = selector.select_truth(scoring)
    output_namespaces = [
        name.removesuffix("restored/image") for name in bag.topics if scoring and name.endswith("restored/image")
    ]
    chosen["depth/image"] = selector.select_depth(output_namespaces)
    if chosen["depth/image"] and not scoring:
        chosen["depth/sigma"] = selector.select_sigma(chosen["depth/image"])
    if len(output_namespaces) == 1:
        chosen["restored/image"] = f"{output_namespaces[0]}restored/image"
    chosen |= {"/" + name.lstrip("/"): name for name in bag.topics if "/" + name.lstrip("/") in TF_TOPICS}
    return {role: topic for role, topic in chosen.items() if topic}


def describe_unused_sensors(bag: Bag, settings: SourceSettings, chosen: dict[str, str]) -> dict[str, str]:
    """Return warnings, by subject, for sensor topics of `bag` that are not in `chosen`, with the reason."""
    warnings = {}
    for sensor in SENSORS:
        if sensor.topic in chosen or getattr(settings, f"{sensor.name}_topic"):
            continue
        for name, topic in bag.topics.items():
            if topic.type not in _get_message_types(sensor) and _make_name_predicate(sensor)(name):
                warnings[f"{name} unused"] = f"it carries {topic.type}, not {sensor.message_type}"
        typed_topics = [
            name for name, topic in bag.topics.items() if topic.type == sensor.message_type and topic.message_count
        ]
        if (
            sensor.skip_if_ambiguous
            and len(candidates := [name for name in typed_topics if re.search(sensor.bag_topic_pattern, name)]) > 1
        ):
            warnings[f"{sensor.name} unused"] = f"choose from {', '.join(candidates)} with --{sensor.name}-topic"
    return warnings


class _TopicSelector:
    """Each `select_*` method returns a topic name, or "" if the bag has no such topic."""

    def __init__(self, bag: Bag, settings: SourceSettings) -> None:
        self._bag = bag
        self._settings = settings

    def select_image(self) -> str:
        def is_not_republished(name: str) -> bool:
            return _strip_transport(name) == name or _strip_transport(name) not in self._bag.topics

        right_topics = {  # Without a calibration, two cameras are not known to be a pair.
            right
            for name in self._bag.topics
            for right in _get_right_names(name)
            if self._settings.camera or f"{_get_namespace(right)}/camera_info" in self._bag.topics
        }
        right_topics |= {name for name in self._bag.topics if _is_same_topic(name, self._settings.right_image_topic)}

        image = self._select_topic(
            "image",
            (*IMAGE_TYPES, *VIDEO_TYPES),
            lambda name: _is_input(name) and name not in right_topics and not self._is_depth(name),
            is_not_republished,
        )
        if not image:
            topics = sorted(self._bag.topics.items())
            listing = ", ".join(f"{name} ({topic.type.split('/')[-1]})" for name, topic in topics)
            raise InputError(f"{self._bag.path} has no camera images; its topics are {listing or 'none'}")
        return image

    def select_camera_info(self, image: str) -> str:
        """Prefer a child of the topic `image`, then a topic in its namespace, then one with its frame_id."""
        child_topics = {_strip_transport(image) + "/camera_info"} & self._bag.topics.keys()

        def is_in_image_namespace(name: str) -> bool:
            return name in child_topics if child_topics else _get_namespace(name) == _get_namespace(image)

        def is_for_image(name: str) -> bool:
            return is_in_image_namespace(name) or (
                _is_input(name) and self._read_frame_id(name) == self._read_frame_id(image)
            )

        return self._select_topic("camera_info", (CAMERA_INFO,), is_for_image, is_in_image_namespace)

    def select_right_image(self, image: str) -> str:
        return self._select_topic(RightImage.name, IMAGE_TYPES, _get_right_names(image).__contains__, bool, True)

    def select_right_info(self, camera_info: str, right_image: str) -> str:
        """Without `right_image`, the right camera's calibration is for a side-by-side image."""
        names = {f"{_get_namespace(right_image)}/camera_info"} if right_image else set()
        names = (names - {camera_info}) | _get_right_names(camera_info)
        return self._select_topic("right_camera_info", (CAMERA_INFO,), names.__contains__, bool, True)

    def select_sensor(self, sensor: type[Sensor]) -> str:
        def is_candidate(name: str) -> object:
            return _is_input(name) and re.search(sensor.bag_topic_pattern, name)

        return self._select_topic(
            sensor.name,
            _get_message_types(sensor),
            is_candidate,
            _make_name_predicate(sensor),
            sensor.skip_if_ambiguous,
        )

    def select_truth(self, scoring: bool) -> str:
        return self._select_topic(
            "truth", IMAGE_TYPES, lambda name: scoring and TRUTH_PATTERN.search(name) and self._is_depth(name)
        )

    def select_depth(self, output_namespaces: list[str]) -> str:
        """Select `depth_topic` if it is set, or else the `depth/image` in one of `output_namespaces`."""
        return self._select_topic(
            "depth", IMAGE_TYPES, lambda name: name.removesuffix("depth/image") in output_namespaces
        )

    def select_sigma(self, depth: str) -> str:
        """Select the sigma of the topic `depth`. Like the restoration node, prefer `sigma/coarse`."""
        full_size_topic = re.sub(r"(/image(_raw)?)?(/compressedDepth)?$", "", depth, count=1) + "/sigma"
        return self._select_topic(
            "sigma",
            IMAGE_TYPES,
            lambda name: name in (full_size_topic, f"{full_size_topic}/coarse"),
            lambda name: name != full_size_topic,
        )

    def _select_topic(
        self,
        role: str,
        types: tuple[str, ...],
        is_candidate: TopicPredicate,
        is_preferred: TopicPredicate = bool,
        skip_if_ambiguous: bool = False,
    ) -> str:
        """Return the topic that the `{role}_topic` setting names, or else the only candidate of one of `types`."""
        typed_topics = sorted(
            name for name, topic in self._bag.topics.items() if topic.type in types and topic.message_count
        )
        requested_topic = getattr(self._settings, f"{role}_topic")
        if requested_topic == "none":
            return ""
        candidates = [
            name
            for name in typed_topics
            if (_is_same_topic(name, requested_topic) if requested_topic else is_candidate(name))
        ]
        if requested_topic and not candidates:
            raise InputError(
                f"{self._bag.path} has no {types[0].split('/')[-1]} messages on {requested_topic}; "
                f"topics of that type: {', '.join(typed_topics) or 'none'}"
            )
        candidates = list(filter(is_preferred, candidates)) or candidates
        if len(candidates) > 1 and skip_if_ambiguous:
            return ""
        if len(candidates) > 1:
            raise InputError(
                f"{self._bag.path} has several topics for {role}: choose from {', '.join(candidates)} "
                f"with --{role.replace('_', '-')}-topic ({role}_topic:= in ROS)"
            )
        return candidates[0] if candidates else ""

    def _is_depth(self, name: str) -> bool:
        return is_depth(self._bag.read_first_message(name))

    def _read_frame_id(self, name: str) -> str:
        return get_frame_id(SimpleNamespace(header=get_message_header(self._bag.read_first_message(name))))


def _is_same_topic(name: str, other: str) -> bool:
    return name.lstrip("/") == other.lstrip("/")


def _get_right_names(name: str) -> set[str]:
    """Return the names that the right camera's counterpart of the topic `name` may have."""
    names = {name.replace(left, right) for left, right in STEREO_NAMES}
    names.add(re.sub("(^|/)(image|camera_info)(/compressed)?$", r"\1right/\2\3", name))  # The nodes' own names.
    return names - {name}


def _get_message_types(sensor: type[Sensor]) -> tuple[str, ...]:
    return IMAGE_TYPES if sensor.message_type == IMAGE else (sensor.message_type,)


def _make_name_predicate(sensor: type[Sensor]) -> TopicPredicate:
    return re.compile(f"(^|/){sensor.topic}$").search


def _is_output(name: str) -> bool:
    return not OUTPUT_NAMESPACES.isdisjoint(name.split("/")[:-1]) or f"/{name}".endswith(DEPTH_OUTPUT_SUFFIXES)


def _is_input(name: str) -> bool:
    return not _is_output(name) and not TRUTH_PATTERN.search(name)


def _get_namespace(name: str) -> str:
    return _strip_transport(name).rpartition("/")[0]


def _strip_transport(name: str) -> str:
    return re.sub("/(compressed|h264|ffmpeg|foxglove)$", "", name)
