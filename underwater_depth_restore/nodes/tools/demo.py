"""Playback of a recording through the depth and restoration nodes, collecting their outputs."""

import time
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sensor_msgs.msg import CameraInfo, Image

from ...common.arrays import Array
from ...common.errors import InputError
from ...depth.preview import make_preview, make_side_by_side
from ...evaluation.metrics import compute_depth_metrics, to_finite_depth
from ...messages.header import Message, get_stamp_ns
from ...messages.images import decode_depth, decode_image
from ...messages.outputs import TRUTH_TOPIC
from ..dds import use_large_image_profile
from .observer import start_observer
from .processes import start_node_process

PREVIEW_TOPICS = ("image", "depth/image", "restored/image", "depth/sigma/coarse")


@dataclass
class DemoResult:
    sent_count: int = 0
    arrival_times: list[float] = field(default_factory=list)  # time.monotonic() of each restored frame.
    abs_rel_errors: list[float] = field(default_factory=list)  # AbsRel up to 10 m, per frame with ground truth.
    last_messages: list[Message] = field(default_factory=list)  # The newest complete set of PREVIEW_TOPICS.

    @property
    def preview_image(self) -> Array:
        raw, depth, restored, sigma = self.last_messages
        preview = make_preview(decode_depth(depth), decode_depth(sigma))
        return make_side_by_side(decode_image(raw), preview, decode_image(restored))


def play_recording(player: dict[str, Any], depth: dict[str, Any], restoration: dict[str, Any]) -> DemoResult:
    """Run the three nodes until playback ends. `player`, `depth` and `restoration` are their ROS parameters."""
    result = DemoResult()
    frames: OrderedDict[int, dict[str, Message]] = OrderedDict()

    def on_message(topic: str, message: Message) -> None:
        frame = frames.setdefault(get_stamp_ns(message), {})
        frame[topic] = message
        result.sent_count += topic == "image"
        if all(name in frame for name in PREVIEW_TOPICS):
            result.last_messages = [frame[name] for name in PREVIEW_TOPICS]
        if topic in (TRUTH_TOPIC, "depth/image") and TRUTH_TOPIC in frame and "depth/image" in frame:
            truth, estimate = (decode_depth(frame[name])[::4, ::4] for name in (TRUTH_TOPIC, "depth/image"))
            valid_mask = (truth > 0) & (truth <= 10)
            if valid_mask.any() and truth.shape == estimate.shape:
                result.abs_rel_errors.append(
                    compute_depth_metrics(to_finite_depth(estimate[valid_mask]), np.asarray(truth[valid_mask], float))[
                        "abs_rel"
                    ]
                )
        while len(frames) > 30:
            frames.popitem(last=False)

    with use_large_image_profile([]), start_observer() as observer, observer.start_nodes(depth, restoration):
        for topic in (*PREVIEW_TOPICS, TRUTH_TOPIC):
            observer.node.create_subscription(Image, topic, partial(on_message, topic), 10)
        # Count restored frames by their small camera_info messages, because a busy observer drops some images.
        observer.node.create_subscription(
            CameraInfo, "restored/camera_info", lambda _: result.arrival_times.append(time.monotonic()), 100
        )
        # Discovery can take seconds, and frames played before it completes would be missed.
        while not all(observer.node.count_publishers(f"{observer.namespace}/{topic}") for topic in PREVIEW_TOPICS[1:]):
            observer.spin(0.1)
        with start_node_process("tools.player", observer.namespace, {**player, "subscribers": 3}) as player_process:
            while player_process.poll() is None:
                observer.spin(0.1)
    if player_process.returncode or not result.last_messages:
        raise InputError(
            f"playback failed: the player exited with status {player_process.returncode}"
            if player_process.returncode
            else "the nodes produced no output frame"
        )
    return result
