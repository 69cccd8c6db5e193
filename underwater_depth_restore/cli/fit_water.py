"""`uwdr fit-water`."""

import argparse
from pathlib import Path

from ..batch.water import GreyCardSettings, fit_survey_water
from ..common.files import check_replaceable
from ..common.options import build_config
from ..io.progress import show_progress
from ..settings import Settings
from ..water.water_file import is_saved_water, write_water
from .arguments import add_options
from .recordings import (
    ANY_INPUTS_HELP,
    add_input_arguments,
    describe_water,
    find_inputs,
    list_option_files,
    parse_processing_options,
    print_notes,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser, ANY_INPUTS_HELP)
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="Output water parameter file, for use with --water-file."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing water file.")
    add_options(parser, GreyCardSettings, "grey card")
    add_options(
        parser, Settings, "depth and water", exclude=("water_file", "lock_exposure", "linear_output", "strength")
    )


def run_command(arguments: argparse.Namespace) -> int:
    options = parse_processing_options(arguments)
    input_set = find_inputs(arguments, options)
    check_replaceable(
        [arguments.out], is_saved_water, input_set.files + list_option_files(options), arguments.overwrite
    )
    with show_progress() as progress:
        water, run_result = fit_survey_water(
            input_set, options, build_config(GreyCardSettings, vars(arguments)), progress
        )
    write_water(arguments.out, water)
    run_result.notes |= input_set.notes
    print_notes(run_result)
    print(describe_water(water))
    print(f"wrote {arguments.out}, fitted over {run_result.frame_count} frames")
    return 0
