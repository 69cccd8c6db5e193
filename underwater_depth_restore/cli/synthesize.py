"""`uwdr synthesize`."""

import argparse
from pathlib import Path

from tqdm import tqdm

from ..common.errors import InputError
from ..common.file_types import check_directory_name
from ..io.readers.datasets import find_samples_with_depth, make_output_names
from ..simulation.synthesis import synthesize_sample
from ..water.jerlov import JERLOV


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="A Hypersim data set, or directories with rgb/ and depth/.")
    parser.add_argument("-o", "--out", type=Path, required=True, help="Output directory. It must be new or empty.")
    parser.add_argument(
        "--water-types",
        nargs="+",
        type=str.upper,
        choices=JERLOV,
        default=list(JERLOV),
        help="Jerlov types. Default: all.",
    )
    parser.add_argument(
        "--every-type", action="store_true", help="Render each frame with every water type instead of a random one."
    )
    parser.add_argument("--seed", type=int, default=0, help="Random seed.")


def run_command(arguments: argparse.Namespace) -> int:
    check_directory_name(arguments.out, "a directory")
    samples = find_samples_with_depth(arguments.input)
    if arguments.out.exists() and any(arguments.out.iterdir()):
        raise InputError(f"--out {arguments.out} is not empty; expected a new or empty directory")
    for sample, name in zip(tqdm(samples, unit="frame", disable=None), make_output_names(samples), strict=True):
        synthesize_sample(
            sample, Path(name).name, arguments.out, arguments.water_types, arguments.every_type, abs(arguments.seed)
        )
    print(f"synthesized underwater images for {len(samples)} frames in {arguments.out}")
    return 0
