"""`uwdr run`."""

import argparse
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ..batch.directory_run import run_to_directory
from ..batch.discovery import InputSet
from ..batch.jobs import Job, ProcessingOptions
from ..batch.processing import RunResult, process_to_file
from ..batch.water import GreyCardSettings, fit_survey_water
from ..batch.workers import WorkerSettings
from ..common.errors import InputError
from ..common.files import check_replaceable
from ..common.options import build_config
from ..io.progress import Progress, show_progress
from ..io.streams import parse_source
from ..io.writers.destination import Destination
from ..io.writers.formats import OutputSettings
from ..settings import Settings
from ..water.water_file import is_saved_water, write_water
from .arguments import add_options
from .recordings import (
    ANY_INPUTS_HELP,
    add_input_arguments,
    describe_scale_options,
    describe_water,
    find_inputs,
    get_exit_status,
    list_option_files,
    parse_processing_options,
    print_notes,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser, ANY_INPUTS_HELP)
    parser.add_argument(
        "-o",
        "--out",
        type=Path,
        required=True,
        help="Output path: a directory, a video (.mp4, .mov, .mkv, .avi), an image (.jpg, .png, .tif) "
        "or a bag (.mcap, .db3, .bag, _bag).",
    )
    parser.add_argument(
        "--save-water",
        type=Path,
        help="After the run, fit water parameters to the input as fit-water does, and write them to this file.",
    )
    add_options(parser, OutputSettings, "output")
    add_options(parser, WorkerSettings, "workers")
    add_options(parser, Settings, "depth and restoration")


def run_command(arguments: argparse.Namespace) -> int:
    options = parse_processing_options(arguments)
    output_settings = build_config(OutputSettings, vars(arguments))
    workers = build_config(WorkerSettings, vars(arguments))
    if "threads" not in arguments and (workers.cluster or workers.process_count > 1):
        options = replace(options, settings=replace(options.settings, threads=1))
    input_set = find_inputs(arguments, options)
    inputs = input_set.files + list_option_files(options)
    destination = Destination(arguments.out, output_settings, inputs)
    _validate_arguments(arguments, options, destination, inputs)
    start_time = time.monotonic()
    with show_progress() as progress:
        if destination.is_directory:
            run_result = run_to_directory(input_set, options, destination, workers, progress)
        else:
            run_result = _run_to_file(input_set, options, destination, progress)
        run_result.notes |= input_set.notes
        _print_summary(run_result, time.monotonic() - start_time, destination.path, input_set)
        if arguments.save_water and run_result.path and not run_result.interrupted:
            _save_water(arguments.save_water, input_set, options, run_result, progress)
    return get_exit_status(run_result)


def _validate_arguments(
    arguments: argparse.Namespace, options: ProcessingOptions, destination: Destination, inputs: list[Path]
) -> None:
    if options.settings.linear_output and destination.is_jpeg:
        raise InputError("--linear-output writes 16-bit images, which JPEG cannot store; expected png or tif output")
    if water_path := arguments.save_water:
        check_replaceable([water_path], is_saved_water, inputs, destination.settings.overwrite)
        if destination.is_path_reserved(water_path):
            raise InputError(f"--save-water {water_path} is part of the output; expected another path")
        if isinstance(parse_source(arguments.input[0]), str):
            raise InputError(
                "--save-water reads the input twice, which a stream does not allow: "
                "record it, and run fit-water on the recording"
            )


def _run_to_file(
    input_set: InputSet, options: ProcessingOptions, destination: Destination, progress: Progress
) -> RunResult:
    """Process one clip, or all photographs in order, into a single output file."""
    if len(input_set.clips) > 1 and not input_set.photos:
        raise InputError(
            f"{destination.path} can hold one video or bag, but the input has {len(input_set.clips)}: "
            "write to a directory"
        )
    recording, pipeline = Job(
        options, None if input_set.photos else input_set.clips[0], input_set.photos
    ).open_recording(progress)
    with closing(recording):
        recording.skipped += input_set.errors
        if input_set.photos and input_set.clips:
            recording.warnings["ignored clips"] = ", ".join(str(clip.source) for clip in input_set.clips)
        progress.add_to_total(recording.frame_count)
        return process_to_file(recording, pipeline, destination, progress)


def _print_summary(run_result: RunResult, elapsed_s: float, requested_path: Path, input_set: InputSet) -> None:
    if run_result.frame_count:
        print(
            "scale:",
            ", ".join(f"{source} ({count} frames)" for source, count in run_result.scale_source_counts.most_common()),
        )
        if run_result.scale_source_counts["guess"]:
            print(f"  a guess is not metric and gives empty point clouds: use {describe_scale_options(input_set)}")
        for reason, count in run_result.invalid_frame_counts.items():
            print(f"  {count} frames are {reason}, so no depth can be estimated for them")
        print(describe_water(run_result.water))
    print_notes(run_result)
    if run_result.path:
        print(
            f"wrote {run_result.written_count} frames to {run_result.path} "
            f"at {run_result.frame_count / elapsed_s:.1f} frames/s"
        )
    if run_result.path not in (None, requested_path):
        print(f"the existing result in {requested_path} is kept, because this run is incomplete")


def _save_water(
    path: Path, input_set: InputSet, options: ProcessingOptions, run_result: RunResult, progress: Progress
) -> None:
    if run_result.error and path.exists():
        print(f"the existing {path} is kept, because this run is incomplete")
    else:
        write_water(path, fit_survey_water(input_set, options, GreyCardSettings(), progress)[0])
