"""Input options and result reporting for the commands that read recordings."""

import argparse
from dataclasses import replace
from pathlib import Path

from ..batch.discovery import InputSet, discover_inputs
from ..batch.jobs import ProcessingOptions
from ..batch.processing import RunResult
from ..common.errors import InputError
from ..common.options import build_config
from ..io.readers.colmap import check_colmap
from ..io.readers.sources import open_recording
from ..io.recording import Recording, SourceSettings
from ..io.streams import Source, parse_source
from ..sensors.table import SensorSettings
from ..settings import Settings
from ..water.jerlov import find_nearest_type
from ..water.model import Water
from .arguments import add_options

ANY_INPUTS_HELP = "Photographs, videos, bags, directories of these, or one stream URL."


def add_input_arguments(parser: argparse.ArgumentParser, multiple_help: str = "") -> None:
    """With `multiple_help`, which describes them, the command takes one or more inputs."""
    if multiple_help:
        parser.add_argument("input", nargs="+", help=multiple_help)
    else:
        parser.add_argument("input", type=Path, help="A bag, video, directory, data set or image.")
    add_options(parser, SourceSettings, "input")
    add_options(parser, SensorSettings, "sensors")


def parse_processing_options(arguments: argparse.Namespace) -> ProcessingOptions:
    values = vars(arguments)
    return ProcessingOptions(
        build_config(SourceSettings, values), build_config(SensorSettings, values), build_config(Settings, values)
    )


def find_inputs(arguments: argparse.Namespace, options: ProcessingOptions) -> InputSet:
    input_set = discover_inputs([parse_source(text) for text in arguments.input])
    input_set.notes |= check_colmap(options.source, [sample.image_path for sample in input_set.photos.values()])
    return input_set


def list_option_files(options: ProcessingOptions) -> list[Path]:
    """Return the paths that `options` refer to. They are inputs, and must not be overwritten."""
    source = options.source
    settings = options.settings
    paths = [
        Path(name).expanduser()
        for name in (
            settings.water_file,
            settings.mask,
            source.camera,
            source.right_camera,
            source.priors,
            source.depth,
            source.right,
            source.telemetry_path,
        )
        if name
    ]
    return paths + [file for path in paths if path.is_dir() for file in path.rglob("*")]


def open_input(path: Source, options: ProcessingOptions, scoring: bool = False) -> tuple[Recording, Settings]:
    settings = options.settings
    recording = open_recording(
        path, options.source, options.sensors, settings.field_of_view, scoring, mask=settings.mask
    )
    recording.inputs += list_option_files(options)
    recording.linear |= settings.linear_input
    return recording, replace(settings, linear_input=recording.linear)


def print_notes(run_result: RunResult) -> None:
    """Print the run's notes, per-frame warnings and skipped inputs."""
    for subject, note in run_result.notes.items():
        print(f"{subject}: {note}")
    for subject, warning in run_result.warnings.items():
        print(f"{subject}: {warning.text} (in {warning.frame_count} frames, starting with {warning.first_frame})")
    # If the only input failed, its reason is printed as the command's error instead.
    for reason in run_result.skipped if run_result.frame_count or len(run_result.skipped) > 1 else ():
        print(f"skipped {reason}")


def describe_scale_options(input_set: InputSet) -> str:
    """Return the options that can give a metric scale to `input_set`'s types of input."""
    options = ["--marker-size", "--laser-spacing"]
    if any(clip.is_bag for clip in input_set.clips):
        options += ["--odometry-topic", "--pressure-topic with --imu-topic", "--range-topic", "--right-image-topic"]
    videos = [clip for clip in input_set.clips if not clip.is_bag]
    if video_files := [clip for clip in videos if isinstance(clip.source, Path)]:
        options.append("--telemetry")
    if video_files or input_set.photos:
        options.append("--right with a stereo calibration")
    if input_set.photos:
        options += ["--priors", "--colmap"]
    return f"{', '.join(options[:-1])} or {options[-1]}"


def describe_water(water: Water | None) -> str:
    if not water or not water.metric:
        return "water: not measured, because the depth is not metric"
    return f"water: nearest to Jerlov {find_nearest_type(water.attenuation)}, visibility {water.visibility:.0f} m"


def get_exit_status(run_result: RunResult) -> int:
    """Return 0 for a complete run or 130 for an interrupted one. Raise InputError for a failed one."""
    if run_result.path is None:
        raise InputError(run_result.error or "the input has no frames")
    if not run_result.error:
        return 0
    text = (
        f"{run_result.error}; {run_result.path} is valid, "
        f"and contains {run_result.written_count} of {run_result.expected_count} frames"
    )
    if not run_result.interrupted:
        raise InputError(text)
    print(text)
    return 130
