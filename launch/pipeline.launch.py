"""Launches the depth and restoration nodes, and optionally the stream node, the player, the recorder and rviz."""

import os
import shutil
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from launch import LaunchContext, LaunchDescription

PACKAGE = "underwater_depth_restore"
SHARE_DIRECTORY = Path(__file__).absolute().parents[1]  # <prefix>/share/<package>, or a checkout.
# docs/update_reference.py writes these lines from the package's tables.
SENSOR_TOPICS = {
    "odometry": "odometry",
    "imu": "imu",
    "pressure": "pressure",
    "height": "height",
    "points": "priors/points",
    "prior_depth": "priors/depth",
    "range": "priors/range",
    "dvl": "priors/dvl",
    "right_image": "right/image",
}
MODELS = "umdepth, depth_anything, zoedepth, a .onnx or .safetensors file, or a transformers hub name or directory."
# End of those lines.
# Launch argument -> the topic that it remaps. With bag:=, the argument selects a topic of the bag instead.
TOPICS = {"image": "image", "camera_info": "camera_info", **SENSOR_TOPICS, "right_camera_info": "right/camera_info"}
# An empty argument does not override the parameter file.
ARGUMENTS = {
    **{name: f"The topic to use for {topic}." for name, topic in TOPICS.items()},
    "compressed": "true to subscribe to the image topic's /compressed.",
    "namespace": "The nodes' namespace.",
    "params_file": "A parameter file, applied over config/pipeline.yaml.",
    "model": MODELS,
    "device": "cpu, cuda, or an ONNX Runtime provider such as tensorrt.",
    "camera_mount": "Pose of the camera in the body frame, overriding tf: x,y,z,roll,pitch,yaw.",
    "marker_size": "The side in metres of the black square of ArUco or AprilTag markers.",
    "laser_spacing": "The distance in metres between two parallel lasers.",
    "water_type": "auto, or a Jerlov type from I to 9C.",
    "veiling_light": "Colour of open water as linear r,g,b.",
    "mask": "An image that is black where a gripper or an overlay occludes the scene.",
    "use_sim_time": "true to use /clock. It is the default with bag:=.",
    "stream": "A live camera to use instead of image: udp://0.0.0.0:5600 for H.264 in RTP, or an rtsp:// URL.",
    "stream_delay": "The stream's known delay in seconds. A remaining delay of up to 0.5 s is estimated from imu.",
    "camera": "A calibration file for stream or bag.",
    "bag": "A ROS 2 or ROS 1 bag, a video or a directory to play.",
    "loop": "true to restart playback at the end.",
    "record": "Path of a new bag in which to record the outputs.",
    "rviz": "true to start rviz2.",
}


def is_true(name: str, text: str) -> bool:
    if text.lower() not in ("", "true", "false", "1", "0"):
        raise ValueError(f"{name} must be true or false, not {text!r}")
    return text.lower() in ("true", "1")


def find_executable(name: str) -> str:
    """Return the path of the executable `name`, which colcon installs in lib/<package> and pip in bin."""
    prefix = SHARE_DIRECTORY.parent.parent
    directories = prefix / "lib" / PACKAGE, prefix / "bin", SHARE_DIRECTORY / ".venv/bin"
    return shutil.which(name, path=os.pathsep.join(map(str, directories))) or name


def create_actions(context: LaunchContext) -> list[Any]:
    arguments = {name: context.launch_configurations[name] for name in ARGUMENTS}
    parameter_files = [str(SHARE_DIRECTORY / "config/pipeline.yaml")]
    if arguments["params_file"]:
        parameter_files.append(os.path.expanduser(arguments["params_file"]))
        if not os.path.isfile(parameter_files[-1]):
            raise FileNotFoundError(f"the params_file {parameter_files[-1]} does not exist")
    common_parameters: dict[str, Any] = {
        name: is_true(name, arguments[name]) for name in ("compressed", "use_sim_time") if arguments[name]
    }
    remappings = {topic: arguments[name] for name, topic in TOPICS.items() if arguments[name]}
    if arguments["camera"] and not (arguments["stream"] or arguments["bag"]):
        raise ValueError("camera applies only to stream or bag; for a camera driver, set camera_info")
    if arguments["stream"]:
        if conflicts := [name for name in ("bag", "image") if arguments[name]]:
            raise ValueError(f"stream and {conflicts[0]} are both set; expected one source of images")
        common_parameters["compressed"] = False
        remappings = {"image": "stream/image", "camera_info": "stream/camera_info", **remappings}
    elif arguments["bag"]:  # The player publishes raw images on the default topic names.
        common_parameters = {"use_sim_time": True, **common_parameters, "compressed": False}
        remappings = {}
    elif arguments["image"]:
        raw_topic = arguments["image"].removesuffix("/compressed")
        common_parameters |= {"compressed": True} if raw_topic != arguments["image"] else {}
        remappings |= {"image": raw_topic, "image/compressed": f"{raw_topic}/compressed"}

    def make_string_parameters(**argument_names: str) -> dict[str, Any]:
        """Map parameter names to the string values of the launch arguments `argument_names`, omitting empty ones."""
        return {
            name: ParameterValue(arguments[argument], value_type=str)
            for name, argument in argument_names.items()
            if arguments[argument]
        }

    def make_node(name: str, values: dict[str, Any], on_exit: Any = stop_on_failure) -> Node:
        parameters = [*parameter_files, *([values] if values else [])]
        return Node(
            executable=find_executable(name),
            name=name if name.endswith("_node") else None,
            namespace=arguments["namespace"] or None,
            parameters=parameters,
            remappings=list(remappings.items()),
            output="screen",
            on_exit=on_exit,
        )

    actions = [
        make_node(
            "depth_node",
            common_parameters
            | make_string_parameters(model="model", device="device", camera_mount="camera_mount", mask="mask")
            | {name: float(arguments[name]) for name in ("marker_size", "laser_spacing") if arguments[name]},
        ),
        make_node(
            "restoration_node",
            common_parameters
            | make_string_parameters(water_type="water_type", veiling_light="veiling_light", mask="mask"),
        ),
    ]
    rviz = is_true("rviz", arguments["rviz"])
    if arguments["record"]:
        actions.append(make_node("uwdr_recorder", common_parameters | make_string_parameters(bag="record")))
    if arguments["stream"]:
        values = common_parameters | make_string_parameters(stream="stream", camera="camera")
        values |= {"stream_delay": float(arguments["stream_delay"])} if arguments["stream_delay"] else {}
        actions.append(make_node("stream_node", values))
    if arguments["bag"]:
        values = make_string_parameters(bag="bag", camera="camera", **{f"{name}_topic": name for name in TOPICS})
        values |= {
            "loop": is_true("loop", arguments["loop"]),
            "subscribers": 2 + bool(arguments["record"]),
            "use_sim_time": False,
        }
        actions.append(make_node("uwdr_player", values, stop_on_failure if rviz else stop_launch))
    if rviz:
        actions.append(make_node("uwdr_viewer", common_parameters, None))
    return actions


def stop_on_failure(event: Any, context: LaunchContext) -> None:
    """Fail the launch if a node exits with a non-zero status, as it does for invalid settings."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"{event.process_name} exited with status {event.returncode}")


def stop_launch(event: Any, context: LaunchContext) -> list[Shutdown]:
    stop_on_failure(event, context)
    return [] if context.is_shutdown else [Shutdown(reason="the recording has ended")]


def generate_launch_description() -> LaunchDescription:
    declared = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in ARGUMENTS.items()]
    return LaunchDescription([*declared, OpaqueFunction(function=create_actions)])
