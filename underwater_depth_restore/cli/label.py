"""`uwdr label`."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from ..common.file_types import check_directory_name
from ..common.files import escape_undecodable_bytes
from ..common.options import build_config
from ..settings import DepthSettings
from .arguments import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", type=Path, help="Directory of photographs.")
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="Output directory for the labels. Rerun the command to resume."
    )
    parser.add_argument(
        "--in-air",
        action="store_true",
        help="The photographs were taken in air; use the labels with `uwdr train --dry`.",
    )
    parser.add_argument(
        "--teacher",
        default="zoedepth",
        help="Depth teacher: zoedepth, a metric transformers model, depth_anything or a checkpoint.",
    )
    parser.add_argument(
        "--water-teacher",
        default="",
        help="Open-water teacher, with the values of --model. Setting it regenerates existing labels. "
        "Default: --teacher if it predicts open water, otherwise depth_anything.",
    )
    unused_options = {setting.name for setting in fields(DepthSettings)} - {"device", "threads"}
    add_options(parser, DepthSettings, "hardware", exclude=unused_options)


def run_command(arguments: argparse.Namespace) -> int:
    check_directory_name(arguments.out, "a directory for the labels")
    settings = build_config(DepthSettings, vars(arguments))
    from ..training.label_directory import LabelDirectory
    from ..training.labelling import Labeller

    teachers = arguments.teacher, arguments.water_teacher
    labeller = Labeller(LabelDirectory(arguments.out), arguments.in_air, *teachers, settings.device, settings.threads)
    labelled_count, errors = labeller.label_photos(arguments.photos)
    for error in errors:
        print(f"error: {escape_undecodable_bytes(error)}", file=sys.stderr)
    print(f"labelled {labelled_count} of {labelled_count + len(errors)} photographs in {arguments.out}")
    return int(bool(errors))
