"""`uwdr map`."""

import argparse
import math
import time
from pathlib import Path

from ..batch.workers import WorkerSettings
from ..common.errors import InputError
from ..common.options import build_config, get_options
from ..common.tables import format_names
from ..io.progress import show_progress
from ..mapping.builder import MapOptions, MapSettings, build_map
from ..mapping.output_directory import FIRST_PART_NAME, MapDirectory
from ..mapping.products import REPORT_NAME, ProductSettings
from ..mapping.report import describe_scale
from ..mapping.scale_sources import KnownLength
from ..mapping.types import Reconstruction
from ..settings import ObstacleSettings, Settings
from .arguments import add_options
from .recordings import (
    add_input_arguments,
    describe_scale_options,
    find_inputs,
    list_option_files,
    parse_processing_options,
)

UNUSED_SETTINGS = ("features", "network_rate", "steadiness", "lock_exposure", "linear_output")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser, "One video or bag, or overlapping photographs or directories of them.")
    parser.add_argument("-o", "--out", type=Path, required=True, help="Output directory.")
    parser.add_argument(
        "--known-length",
        nargs=6,
        action="append",
        default=[],
        metavar=("FRAME", "U1", "V1", "U2", "V2", "METRES"),
        help="The distance between the surface points at two pixels of a frame, which gives the scale. "
        "FRAME is an image's name, or a video's frame number from 0. It may be repeated.",
    )
    add_options(parser, MapSettings, "map")
    add_options(parser, ProductSettings, "mesh")
    add_options(parser, WorkerSettings, "workers")
    excluded_names = (*UNUSED_SETTINGS, *(option.name for option in get_options(ObstacleSettings)))
    add_options(parser, Settings, "depth and restoration", excluded_names)


def run_command(arguments: argparse.Namespace) -> int:
    values = vars(arguments)
    options = MapOptions(
        parse_processing_options(arguments),
        build_config(MapSettings, values),
        build_config(ProductSettings, values),
        build_config(WorkerSettings, values),
        [_parse_known_length(*texts) for texts in arguments.known_length],
    )
    input_set = find_inputs(arguments, options.processing)
    clip_names = [str(clip.source) for clip in input_set.clips]
    if len(clip_names) + bool(input_set.photos) > 1:
        raise InputError(
            f"a map is of one video, one bag or a set of photographs, but the input has {len(input_set.photos)} "
            f"photographs and {format_names(clip_names)}"
        )
    inputs = input_set.files + list_option_files(options.processing)
    directory = MapDirectory(arguments.out, inputs, options.settings.overwrite, options.settings.resume)
    start_time = time.monotonic()
    with show_progress() as progress:
        parts, notes = build_map(input_set, options, directory, progress)
    for subject, note in (notes | input_set.notes).items():
        print(f"{subject}: {note}")
    for part in parts:
        _print_part(part, arguments.out if part.name == FIRST_PART_NAME else arguments.out / part.name)
    if not all(part.scale_source for part in parts):
        print(f"for a scale, use --known-length, {describe_scale_options(input_set)}")
    for omission in parts[0].omissions:
        print(f"left out, {omission.reason}: {format_names(omission.frame_names)}")
    print(f"wrote {arguments.out} in {time.monotonic() - start_time:.0f} s: open {arguments.out / REPORT_NAME}")
    return 0


def _parse_known_length(frame_name: str, *texts: str) -> KnownLength:
    try:
        *pixels, length_m = map(float, texts)
    except ValueError as error:
        raise InputError(f"--known-length: expected five numbers after the frame, not {' '.join(texts)}") from error
    if not 0 < length_m < math.inf or not 1 <= math.dist(pixels[:2], pixels[2:]) < math.inf:
        raise InputError(f"--known-length: expected two different pixels and a positive length, not {' '.join(texts)}")
    return KnownLength(frame_name, tuple(pixels), length_m)


def _print_part(part: Reconstruction, path: Path) -> None:
    print(
        f"{path}: {len(part.frames)} frames, from {part.frames[0].name} to {part.frames[-1].name}, "
        f"with {len(part.keyframes)} keyframes"
    )
    for text in (describe_scale(part), *part.notes):
        print(f"  {text}")
