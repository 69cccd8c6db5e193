"""`uwdr export`."""

import argparse
from pathlib import Path

from ..common.errors import InputError
from ..common.files import check_replaceable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="A .safetensors file from `uwdr train`.")
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="A .onnx file, or a .safetensors file at half the size."
    )
    for suffix, data_description in (("", "underwater RGB-D"), ("-dry", "in-air RGB-D or simulated views")):
        for option_name, help_text in (
            ("--quantise", f"Run UMdepth's decoder in 8 bits, calibrated on {data_description}."),
            ("--fit-scale", f"Refit UMdepth's scale without priors to {data_description}."),
        ):
            parser.add_argument(option_name + suffix, nargs="+", type=Path, default=[], metavar="DATA", help=help_text)
    parser.add_argument(
        "--shrinkage",
        type=float,
        default=0.0,
        help="From 0 to 1: how far the refitted scale is moved towards the data's typical depth.",
    )
    parser.add_argument(
        "--depth-scale", type=float, default=1.0, help="Multiply UMdepth's depth without priors by this factor."
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier export.")


def run_command(arguments: argparse.Namespace) -> int:
    if not arguments.checkpoint.is_file():
        raise InputError(f"{arguments.checkpoint} does not exist")
    if arguments.out.suffix not in (".onnx", ".safetensors"):
        raise InputError(f"--out is {arguments.out.name}; expected a .onnx or .safetensors file")
    from ..networks.checkpoint import load_checkpoint
    from ..training.export import export_network, is_export
    from ..training.scale_fit import fit_scale, multiply_scale

    check_replaceable([arguments.out], is_export, [arguments.checkpoint], arguments.overwrite)
    network = load_checkpoint(arguments.checkpoint)[0]
    if arguments.fit_scale or arguments.fit_scale_dry:
        fit_scale(network, arguments.fit_scale, arguments.fit_scale_dry, arguments.shrinkage)
    if arguments.depth_scale != 1:
        multiply_scale(network, arguments.depth_scale)
    difference = export_network(network, arguments.out, arguments.quantise, arguments.quantise_dry)
    print(
        f"wrote {arguments.out}: its depth differs from the "
        f"checkpoint's in torch by {100 * difference:.2f} % on average"
    )
    return 0
