from types import SimpleNamespace

import pytest

from underwater_depth_restore.io.bags.reader import Topic
from underwater_depth_restore.io.bags.topics import choose_topics
from underwater_depth_restore.io.bags.video_topics import VIDEO_TYPES
from underwater_depth_restore.io.recording import SourceSettings
from underwater_depth_restore.messages.outputs import (
    CAMERA_INFO,
    DEPTH_TOPICS,
    IMAGE,
    OBSTACLE_TOPICS,
    POSE_TOPICS,
    RESTORED_TOPICS,
)


def make_message(encoding="rgb8", frame_id="camera"):
    return SimpleNamespace(header=SimpleNamespace(frame_id=frame_id), encoding=encoding)


def make_bag(message_types, messages):
    """Return a stub bag. Topics that are not in `messages` have an RGB image as their first message."""
    return SimpleNamespace(
        path="bag",
        topics={name: Topic(message_type, 1) for name, message_type in message_types.items()},
        read_first_message=lambda name: messages.get(name, make_message()),
    )


@pytest.mark.parametrize("namespace", ["", "/", "/rov/"])
def test_output_topics_are_not_selected_as_inputs(namespace):
    output_types = DEPTH_TOPICS | POSE_TOPICS | OBSTACLE_TOPICS | RESTORED_TOPICS
    outputs = {namespace + name: value for name, value in output_types.items()}
    depth_messages = {name: make_message("32FC1") for name in outputs if "depth/image" in name}
    bag = make_bag(outputs | {"/camera/image": IMAGE}, depth_messages)
    assert choose_topics(bag, SourceSettings()) == {"image": "/camera/image"}


def test_prior_topic_ending_in_depth_image_is_selected():
    bag = make_bag({"/image": IMAGE, "/priors/depth/image": IMAGE}, {"/priors/depth/image": make_message("32FC1")})
    assert choose_topics(bag, SourceSettings())["priors/depth"] == "/priors/depth/image"


def test_camera_info_is_matched_by_frame_id_of_video_without_header():
    messages = {
        "/video/stream": SimpleNamespace(timestamp=None, frame_id="/front", format="h264"),
        "/a/camera_info": make_message(frame_id="rear"),
        "/b/camera_info": make_message(frame_id="front"),
    }
    bag = make_bag(dict.fromkeys(messages, CAMERA_INFO) | {"/video/stream": VIDEO_TYPES[0]}, messages)
    assert choose_topics(bag, SourceSettings())["camera_info"] == "/b/camera_info"
