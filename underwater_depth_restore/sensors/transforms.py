"""Time-indexed transforms between coordinate frames, from tf, odometry and mount parameters."""

from bisect import bisect_left
from collections import deque
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..common.stamped_buffer import StampedBuffer
from ..geometry.transforms import from_quaternion, interpolate_pose, make_transform
from ..messages.header import Message, get_frame_id, get_stamp_s

HISTORY_S = 10.0
MAX_SAMPLES = 5000
MAX_LINKS = 1000
MAX_GAP_S = 1.1  # Maximum interval between two samples that are interpolated.
MAX_EXTRAPOLATION_S = 0.15
SOURCES = ("mount", "odometry", "tf")  # In order of priority, where several link the same frames.


class MissingTransformError(InputError):
    """No transform between two frames is available at the requested stamp."""


def decode_pose(position: Message, orientation: Message) -> Array:
    """Return the 4 x 4 transform for a geometry_msgs `position` (metres) and `orientation` (quaternion)."""
    xyz = [position.x, position.y, position.z]
    xyzw = [orientation.x, orientation.y, orientation.z, orientation.w]
    if not (np.abs(xyz + xyzw) < 1e9).all() or abs((norm := np.linalg.norm(xyzw)) - 1) > 0.1:
        raise InputError(f"pose is {xyz}, {xyzw}; expected finite values and a unit quaternion")
    return make_transform(from_quaternion(np.array(xyzw) / norm), xyz)


class _Link:
    """The history of a child frame's pose in its parent frame."""

    def __init__(self) -> None:
        self.poses: StampedBuffer[Array] = StampedBuffer(MAX_SAMPLES, max_backward_step=MAX_GAP_S)
        self.is_static = False

    def add_pose(self, pose: Array, stamp: float | None) -> None:
        self.is_static = stamp is None
        if self.is_static:
            self.poses.clear()
        self.poses.insert(stamp or 0.0, pose)
        self.poses.drop_before(self.poses.stamps[-1] - HISTORY_S)

    def interpolate(self, stamp: float) -> Array | None:
        """Return the pose at `stamp`, interpolated or briefly extrapolated. None before the first or across a gap."""
        stamps = self.poses.stamps
        poses = self.poses
        index = bisect_left(stamps, stamp)
        if self.is_static or stamps[index : index + 1] == [stamp]:
            return poses[0 if self.is_static else index]
        if index == 0 or len(stamps) < 2:
            return None
        if index == len(stamps):
            # A constant transform that is published on /tf at a low rate stays valid for longer.
            max_extrapolation_s = 2 * MAX_GAP_S if np.array_equal(poses[-1], poses[-2]) else MAX_EXTRAPOLATION_S
            if stamp - stamps[-1] > max_extrapolation_s:
                return None
            first = min(bisect_left(stamps, 2 * stamps[-1] - stamp), index - 2)
            last = index - 1
            max_gap_s = 2 * MAX_GAP_S
        else:
            first = index - 1
            last = index
            max_gap_s = MAX_GAP_S
        gap_s = stamps[last] - stamps[first]
        return (
            interpolate_pose(poses[first], poses[last], (stamp - stamps[first]) / gap_s) if gap_s < max_gap_s else None
        )


class _LinkKey(NamedTuple):
    source_index: int  # Index into SOURCES.
    parent: str
    child: str


class _PathStep(NamedTuple):
    link: _LinkKey
    to_child: bool


class TransformBuffer:
    """A transform tree like tf2's buffer, which the rclpy wheels do not include."""

    def __init__(self) -> None:
        self._links: dict[_LinkKey, _Link] = {}
        self._paths: dict[tuple[str, str], list[_PathStep]] = {}

    def add_transform(self, source: str, parent: str, child: str, pose: Array, stamp: float | None) -> None:
        """Add `pose` (4 x 4 parent-from-child) at `stamp` in seconds, or as static if None. `source` is in SOURCES."""
        key = _LinkKey(SOURCES.index(source), parent.lstrip("/"), child.lstrip("/"))
        if key not in self._links:
            if len(self._links) >= MAX_LINKS:
                raise InputError(f"transform {parent!r} to {child!r} exceeds the limit of {MAX_LINKS} frame pairs")
            self._links[key] = _Link()
            self._paths.clear()
        self._links[key].add_pose(pose, stamp)

    def add_tf_message(self, message: Message, is_static: bool) -> None:
        """Add every transform of a tf2_msgs/TFMessage."""
        for link in message.transforms:
            pose = decode_pose(link.transform.translation, link.transform.rotation)
            self.add_transform(
                "tf", get_frame_id(link), link.child_frame_id, pose, None if is_static else get_stamp_s(link)
            )

    def has_tf_parent(self, child: str, body: str) -> bool:
        """Whether `child` has a parent on tf, other than the dynamic link to `body` that the depth node publishes."""
        return any(
            SOURCES[key.source_index] == "tf" and key.child == child and (key.parent != body or link.is_static)
            for key, link in self._links.items()
        )

    def remove_source(self, source: str) -> None:
        self._links = {key: link for key, link in self._links.items() if SOURCES[key.source_index] != source}
        self._paths.clear()

    def lookup_transform(self, target: str, source: str, stamp: float) -> Array:
        """Return the 4 x 4 transform `target`-from-`source` at `stamp`, or raise MissingTransformError."""
        if not target or not source:
            raise MissingTransformError(f"no transform between {source!r} and {target!r}: a frame_id is empty")
        if (target, source) not in self._paths:
            self._paths[target, source] = self._find_path(target, source)
        target_from_frame = np.eye(4)
        for key, to_child in self._paths[target, source]:
            pose = self._links[key].interpolate(stamp)
            if pose is None:
                newest_stamp = self._links[key].poses.stamps[-1]
                raise MissingTransformError(
                    f"no {SOURCES[key.source_index]} transform from {key.parent!r} to {key.child!r}: "
                    f"the newest stamp is {newest_stamp - stamp:+.1f} s from the image stamp"
                )
            target_from_frame = target_from_frame @ (pose if to_child else np.linalg.inv(pose))
        return target_from_frame

    def _find_path(self, target: str, source: str) -> list[_PathStep]:
        """Return the shortest chain of links from `target` to `source`, by breadth-first search."""
        paths: dict[str, list[_PathStep]] = {target: []}
        queue = deque([target])
        links = sorted(self._links)
        while queue and source not in paths:
            frame = queue.popleft()
            for key in links:
                other = {key.child: key.parent, key.parent: key.child}.get(frame, frame)
                if other not in paths:
                    paths[other] = [*paths[frame], _PathStep(key, other == key.child)]
                    queue.append(other)
        if source not in paths:
            raise MissingTransformError(
                f"no transform between {source!r} and {target!r}: "
                "publish it on tf, or set the sensors' mount parameters"
            )
        return paths[source]
