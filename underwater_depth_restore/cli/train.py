"""`uwdr train`."""

import argparse
import os
from dataclasses import asdict
from pathlib import Path

from ..common.errors import InputError
from ..common.file_types import check_directory_name
from ..common.options import build_config
from ..training.recipes import RECIPES, Recipe
from .arguments import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="*", type=Path, help="Underwater RGB-D or labelled photographs.")
    parser.add_argument(
        "--dry",
        nargs="+",
        type=Path,
        default=[],
        help="In-air RGB-D, labelled photographs or simulated views. Random water is synthesized for each sample.",
    )
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="Output directory of the run. Rerun the command to resume."
    )
    parser.add_argument("--recipe", choices=RECIPES, default="umdepth", help="Hyperparameter preset.")
    add_options(parser, Recipe, "recipe overrides (the defaults shown are umdepth's)")


def run_command(arguments: argparse.Namespace) -> int:
    check_directory_name(arguments.out, "a directory for the run")
    recipe = build_config(Recipe, asdict(RECIPES[arguments.recipe]) | vars(arguments))
    if not arguments.data and not arguments.dry:
        raise InputError(
            "no training data: pass RGB-D directories, or generate views with "
            "`uwdr simulate --scenes 64 -o views` and add --dry views"
        )
    from ..training.loop import read_best_step, train_network

    train_network(recipe, arguments.data, arguments.dry, arguments.out)
    if int(os.environ.get("RANK", 0)):
        return 0
    if read_best_step(arguments.out) == 0:
        print("the validation error is no better than at step 0, so best.safetensors contains the initial weights")
    print(f"use it with --model {arguments.out / 'best.safetensors'}")
    return 0
