"""`uwdr demo`."""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path
from typing import Any

from ..common.file_types import check_directory_name
from ..common.files import escape_undecodable_bytes
from ..common.options import build_config
from ..common.signals import interrupt_on_sigterm
from ..io.images import write_image
from ..io.readers.sources import open_recording
from ..io.recording import SourceSettings
from ..nodes.tools.processes import restrict_ros_to_localhost
from ..settings import Settings
from ..simulation.dive_settings import DiveSettings
from .arguments import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input", nargs="?", type=Path, help="A video, bag, directory or image. Default: a simulated dive."
    )
    parser.add_argument("-o", "--out", type=Path, default=Path("out"), help="Output directory for the preview image.")
    parser.add_argument("--model", default=Settings.model, help="Depth model, as for `uwdr run`.")
    parser.add_argument("--seconds", type=float, default=5.0, help="Duration of the simulated dive.")
    add_options(
        parser,
        SourceSettings,
        "input",
        exclude=("priors", "priors_size", "depth", "depth_topic", "sigma_topic", "stamp_tolerance"),
    )


@interrupt_on_sigterm()
def run_command(arguments: argparse.Namespace) -> int:
    check_directory_name(arguments.out, "a directory")
    restrict_ros_to_localhost()
    from ..nodes.tools.demo import play_recording

    source = build_config(SourceSettings, vars(arguments))
    player_parameters: dict[str, Any] = {name: value for name, value in vars(source).items() if value} | {
        "every_frame": True
    }
    depth_parameters: dict[str, Any] = {"model": arguments.model}
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.input:
            recording = open_recording(arguments.input, source)
            next(recording.read_frames(), None)  # Report an unreadable input here, as a one-line error.
            recording.close()
            player_parameters["bag"] = _to_path_parameter(arguments.input, Path(temporary_directory))
        else:
            from ..simulation.output import write_dive

            dive_settings = DiveSettings(seconds=arguments.seconds, seed=4)
            write_dive(Path(temporary_directory) / "dive", dive_settings)
            player_parameters |= {
                "bag": f"{temporary_directory}/dive",
                "points_topic": "none",
                "range_topic": "none",
                "dvl_topic": "none",
            }
            depth_parameters["camera_mount"] = dive_settings.camera_mount
        print("starting the depth and restoration nodes; the first start includes JIT compilation", flush=True)
        playback_result = play_recording(player_parameters, depth_parameters, {})
    preview_path = next(
        path
        for index in itertools.count(1)
        if not (path := arguments.out / ("demo.png" if index == 1 else f"demo_{index}.png")).exists()
    )
    write_image(preview_path, playback_result.preview_image)
    arrival_times = playback_result.arrival_times
    rate_text = (
        f" at {(len(arrival_times) - 1) / (arrival_times[-1] - arrival_times[0]):.1f} frames/s "
        "(limited to the recorded rate)"
        if len(arrival_times) > 1
        else ""
    )
    print(f"\nrestored {len(arrival_times)} of {playback_result.sent_count} frames{rate_text}")
    print(
        f"depth error: median AbsRel {statistics.median(playback_result.abs_rel_errors):.3f} to 10 m"
        if playback_result.abs_rel_errors
        else "depth error: unknown, because the input has no ground truth depth"
    )
    print(f"raw, depth and restored: {preview_path}")
    return 0


def _to_path_parameter(path: Path, temporary_directory: Path) -> str:
    """Return `path` as a ROS parameter value. Those must be UTF-8, so any other name is passed as a symlink."""
    if escape_undecodable_bytes(str(path)) == str(path):
        return str(path)
    link = temporary_directory / escape_undecodable_bytes(path.name).replace("\\", "")
    link.symlink_to(path.resolve())
    return str(link)
