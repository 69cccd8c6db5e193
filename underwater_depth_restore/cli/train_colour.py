"""`uwdr train-colour`."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError
from ..common.options import ValidatedConfig, build_config, option
from .arguments import add_options


@dataclass(frozen=True)
class ColourTrainingSettings(ValidatedConfig):
    pairs: int = option(12000, "The number of simulated training pairs.", 20, 200_000)
    steps: int = option(8000, "The number of optimiser steps.", 1, 1_000_000)
    seed: int = option(0, "Random seed.", 0, 2**31)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", type=Path, help="In-air RGB-D or simulated views, which have no water.")
    parser.add_argument("-o", "--out", type=Path, required=True, help="A new .npz file for the weights.")
    add_options(parser, ColourTrainingSettings, "training")


def run_command(arguments: argparse.Namespace) -> int:
    settings = build_config(ColourTrainingSettings, vars(arguments))
    if arguments.out.suffix != ".npz" or arguments.out.exists():
        raise InputError(f"--out is {arguments.out}; expected a .npz file that does not exist")
    from ..training.colour_training import fit_tone_model, generate_examples, write_weights

    examples = generate_examples(arguments.data, settings.pairs, settings.seed)
    weights, psnr = fit_tone_model(examples, settings.steps, settings.seed)
    write_weights(arguments.out, weights)
    print(f"wrote {arguments.out}: its PSNR on held-out pairs is {psnr:.1f} dB")
    return 0
