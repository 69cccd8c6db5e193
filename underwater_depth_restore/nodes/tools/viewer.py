"""Starts rviz2 with the depth node's world frame as the fixed frame, or the camera's frame if there is no tf."""

import re
import shutil
import signal
import subprocess
import tempfile

import yaml

from ...common.errors import InputError
from ...common.resources import get_resource_path
from ...common.signals import STOP_SIGNALS
from ...messages.header import Message, get_frame_id
from ...messages.outputs import CAMERA_INFO
from ...messages.poses import get_world_frame
from ...sensors.table import INPUT_MESSAGE_TYPES
from ..base import SettingsNode, run_node
from ..ros import import_message_class
from ..settings import CameraTopicSettings
from ..subscription import resolve_topic

FRAME_ID_TIMEOUT_S = 30.0
RVIZ_TOPIC_PATTERN = re.compile(r"((?:Topic:\n +Value|Map Topic|Image Topic): )(\S+)")
WORLD_FRAME_DISPLAYS = ("Accumulated cloud", "Camera path")
OPTICAL_FRAME_VIEW = {"Distance": 4.5, "Focal Point": {"X": 0, "Y": 0, "Z": 3}, "Pitch": -1.3, "Yaw": 4.7124}


def set_rviz_frames(rviz_config: str, camera_frame: str, world_frame: str) -> str:
    """Return the text `rviz_config` with `world_frame` as the fixed frame and a view that follows `camera_frame`.

    If `world_frame` is empty, `camera_frame` is the fixed frame, in which nothing can accumulate.
    """
    config = yaml.safe_load(rviz_config)
    manager = config["Visualization Manager"]
    manager["Global Options"]["Fixed Frame"] = world_frame or camera_frame
    if world_frame:
        manager["Views"]["Current"]["Target Frame"] = camera_frame
    else:
        manager["Views"]["Current"] |= OPTICAL_FRAME_VIEW
        for display in manager["Displays"]:
            if display["Name"] in WORLD_FRAME_DISPLAYS:
                display |= {"Enabled": False, "Value": False}
    return str(yaml.safe_dump(config, sort_keys=False))


class RvizConfigNode(SettingsNode[CameraTopicSettings]):
    """Waits for the camera's frame_id, then stores the fixed frame and the rviz configuration text in `result`."""

    def __init__(self, result: list[str]) -> None:
        super().__init__("viewer", CameraTopicSettings)
        if not shutil.which("rviz2"):
            raise InputError("rviz2 is not installed")
        self._result = result
        self.subscribe("depth/camera_info", {"depth/camera_info": CAMERA_INFO}, self._on_camera_info, 1)
        self.create_timer(FRAME_ID_TIMEOUT_S, lambda: self._build_rviz_config(""), clock=self.steady_clock)

    def _on_camera_info(self, message: Message) -> None:
        self._build_rviz_config(get_frame_id(message))

    def _build_rviz_config(self, frame_id: str) -> None:
        if not frame_id:
            self.get_logger().warning(
                "no image with a frame_id was received: rviz cannot display the cloud until the camera sets one"
            )
        # DepthCloud treats the camera_info name of a relative topic as absolute, so all names are made absolute.
        rviz_config = RVIZ_TOPIC_PATTERN.sub(
            lambda match: match[1] + resolve_topic(self, match[2]),
            get_resource_path("config/pipeline.rviz").read_text(),
        )
        camera_frame = frame_id or "camera"
        has_tf = import_message_class(INPUT_MESSAGE_TYPES["/tf"]) is not None
        world_frame = get_world_frame(self.get_namespace()) if has_tf else ""
        self._result[:] = world_frame or camera_frame, set_rviz_frames(rviz_config, camera_frame, world_frame)
        self.is_finished = True


def main() -> int:
    result: list[str] = []
    status = run_node(lambda: RvizConfigNode(result))
    if not result:
        return status
    fixed_frame, rviz_config = result
    with tempfile.NamedTemporaryFile("w", suffix=".rviz") as file:
        print(rviz_config, file=file, flush=True)
        with subprocess.Popen(["rviz2", "-d", file.name, "-f", fixed_frame]) as rviz:
            for signal_number in STOP_SIGNALS:
                signal.signal(signal_number, lambda received, _: rviz.send_signal(received))
    return rviz.returncode


if __name__ == "__main__":
    raise SystemExit(main())
