"""The `uwdr` entry point. Each subcommand is a module with `add_arguments` and `run_command`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..common.allocator import reuse_freed_memory
from ..common.errors import InputError, require_extra
from ..common.files import escape_undecodable_bytes
from ..common.resources import get_version
from ..common.urls import contains_url, redact_url

# By subcommand: its summary, and the extras that install its optional dependencies.
COMMANDS = {
    "demo": ("Play a simulated dive or a recording through the two ROS nodes.", "sim,ros"),
    "run": ("Estimate depth and restore colour in images, videos, bags or a stream.", "offline"),
    "map": ("Make one map of a video, a bag or overlapping photographs.", "map"),
    "fit-water": ("Fit one set of water parameters to a survey.", "offline"),
    "measure": ("Measure lengths, areas, distances to a plane and rugosity on a map or a run's result.", "map"),
    "evaluate": ("Score methods on a recording or a data set.", "offline"),
    "simulate": ("Write a simulated dive as a bag, or views for training.", "sim"),
    "synthesize": ("Synthesize underwater images from in-air RGB-D and Jerlov water types.", "offline"),
    "label": ("Generate depth and open-water training labels with teacher networks.", "torch"),
    "train": ("Train UMdepth or fine-tune Depth Anything.", "torch"),
    "train-colour": ("Fit the restoration's tone model to simulated water.", "torch"),
    "export": ("Export a checkpoint to ONNX.", "torch"),
    "bench": ("Benchmark each stage and each interface.", "sim,ros"),
}
STREAM_COMMANDS = ("run", "fit-water")  # Their `input` may be a stream's URL.


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {redact_url(message)}\n")


class _VersionAction(argparse.Action):
    """Like argparse's version action, but parses package.xml only if the option is given."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(get_version())
        parser.exit()


def _check_urls(arguments: list[str], parsed: argparse.Namespace) -> None:
    """Accept a URL only as an input stream or a scheduler address, so that no path, journal or report stores one."""
    allowed_urls = list(parsed.input) if parsed.command in STREAM_COMMANDS else []
    cluster = getattr(parsed, "cluster", "")
    if redact_url(cluster) == cluster:  # Dask logs the address, and does not accept credentials in it.
        allowed_urls.append(cluster)
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if value in allowed_urls:
            allowed_urls.remove(value)
        elif contains_url(value) and not os.path.exists(value):
            raise InputError(f"uwdr {parsed.command} does not accept this URL here: {redact_url(argument)}")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # File names may contain undecodable bytes.
        sys.stdout.reconfigure(errors="backslashreplace")
    import cv2

    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # Silence OpenCV: InputError reports the cause.
    reuse_freed_memory()
    parser = Parser(prog="uwdr", description="Metric depth and true colour from one underwater camera.")
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, default=argparse.SUPPRESS, help="Print the version and exit."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    parsers = {
        name: commands.add_parser(name, help=summary, description=summary) for name, (summary, _) in COMMANDS.items()
    }
    if not arguments or arguments[0] not in COMMANDS:
        parser.parse_args(arguments or ["--help"])
    name = arguments[0]
    try:
        with require_extra(COMMANDS[name][1], f"uwdr {name}"):
            command = importlib.import_module(f"{__package__}.{name.replace('-', '_')}")
            command.add_arguments(parsers[name])
            parser.set_defaults(command_line=arguments)
            parsed = parser.parse_args(arguments)
            _check_urls(arguments, parsed)
            return int(command.run_command(parsed))
    except (InputError, OSError) as error:
        print("error:", *escape_undecodable_bytes(str(error)).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
