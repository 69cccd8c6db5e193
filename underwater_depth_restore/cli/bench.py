"""`uwdr bench`."""

import argparse
import math
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ..benchmarks import command_line, library
from ..benchmarks.workload import FRAME_COUNT, Workload, create_workload, load_frames
from ..common.arrays import Size
from ..common.options import build_config
from ..common.signals import interrupt_on_sigterm
from ..common.tables import format_table
from ..io.recording import Frame
from ..nodes.tools.processes import restrict_ros_to_localhost
from ..settings import DepthSettings, Settings
from ..simulation.dive_settings import DiveSettings
from .arguments import add_options

Benchmark = Callable[[Workload, Settings, float], list[dict[str, Any]]]  # The last argument is --seconds.
BENCHMARKS: dict[str, Benchmark] = {
    "stages": library.time_stages,
    "python": library.time_python_api,
    "cli": command_line.time_command_line,
}
INTERFACES = [*BENCHMARKS, "nodes"]
SIZES = [(320, 240), (640, 480), (1920, 1080), (3840, 2160)]


def _parse_size(text: str) -> Size:
    match = re.fullmatch(r"(\d+)x(\d+)", text.lower())
    if not match or not all(32 <= int(side) <= 8000 for side in match.groups()):
        raise argparse.ArgumentTypeError(f"got {text!r}; expected WxH such as 640x480, with sides from 32 to 8000")
    return int(match[1]), int(match[2])


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) > 10**6:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected an integer from 0 to 1000000")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("input", nargs="?", type=Path, help="Recording to read frames from. Default: a simulated dive.")
    add_argument("--sizes", nargs="+", type=_parse_size, default=SIZES, metavar="WxH", help="Image sizes, in pixels.")
    add_argument(
        "--priors",
        nargs="+",
        type=_parse_count,
        default=[0, 200, 5000],
        metavar="COUNT",
        help="Numbers of priors per frame.",
    )
    add_argument(
        "--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES, help="Benchmarks to run. Default: all."
    )
    add_argument(
        "--seconds",
        type=float,
        default=1.0,
        help="Duration of each measurement. The nodes and `uwdr run` are measured for several times as long.",
    )
    add_argument(
        "--rate",
        type=_parse_count,
        default=0,
        metavar="HZ",
        help="Frame rate of the nodes' input. Default: 30, or 3 above 3 megapixels.",
    )
    add_argument(
        "--soak",
        type=float,
        default=0,
        metavar="MINUTES",
        help="Run only a soak test of the nodes, at 640x480 with 200 priors.",
    )
    add_argument(
        "--best-effort", action="store_true", help="With --soak: publish with best-effort QoS instead of reliable."
    )
    add_argument(
        "--approaches", action="store_true", help="Run only the obstacle detection benchmark, on simulated approaches."
    )
    add_argument("--standoff", action="store_true", help="Run only the stand-off benchmark, on simulated approaches.")
    add_argument(
        "--one-core",
        action="store_true",
        help="Pin all processes to one CPU core, to model a small or loaded computer.",
    )
    add_options(
        parser, DepthSettings, "depth", exclude=("field_of_view", "linear_input", "mask", "fusion", "steadiness")
    )


def _load_or_simulate_frames(path: Path | None) -> list[Frame]:
    if path:
        return load_frames(path)
    from ..simulation.output import write_dive

    with tempfile.TemporaryDirectory() as temporary_directory:
        write_dive(Path(temporary_directory) / "dive", DiveSettings(seconds=FRAME_COUNT / 30, rate=30, speed=0.5))
        return load_frames(Path(temporary_directory) / "dive")


def _print_table(title: str, benchmark: Benchmark, frames: list[Frame], arguments: argparse.Namespace) -> None:
    settings = build_config(Settings, vars(arguments))
    rows = [
        {"size": f"{size[0]}x{size[1]}", "priors": count, **row}
        for size, count in product(arguments.sizes, arguments.priors)
        for row in benchmark(create_workload(frames, size, count), settings, arguments.seconds)
    ]
    print(f"\n{title}\n{format_table(rows, 1)}", flush=True)


def _time_nodes(frames: list[Frame], settings: Settings, arguments: argparse.Namespace) -> None:
    restrict_ros_to_localhost()
    from ..benchmarks.live import run_soak_test, time_nodes, time_startup

    default_workload = create_workload(frames, (640, 480), 200)
    if arguments.soak > 0:
        print(
            format_table(
                run_soak_test(
                    default_workload, settings, math.ceil(arguments.soak), not arguments.best_effort, arguments.rate
                ),
                1,
            )
        )
        return
    _print_table("nodes", partial(time_nodes, rate=arguments.rate), frames, arguments)
    startup_times_s = sorted(time_startup(default_workload, settings, math.ceil(10 * arguments.seconds)))
    print("\nseconds from starting both nodes to the first output:", *(f"{seconds:.1f}" for seconds in startup_times_s))


@interrupt_on_sigterm()
def run_command(arguments: argparse.Namespace) -> int:
    if arguments.one_core:
        arguments.threads = 1
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    settings = build_config(Settings, vars(arguments))
    if arguments.approaches:
        from ..benchmarks.approaches import measure_approaches

        print(format_table(measure_approaches(settings), 2))
        return 0
    if arguments.standoff:
        from ..benchmarks.standoff import measure_standoff

        print(format_table(measure_standoff(settings), 1))
        return 0
    frames = _load_or_simulate_frames(arguments.input)
    print(f"{len(os.sched_getaffinity(0))} processors, model {settings.model} on {settings.device}")
    library.compile_kernels(create_workload(frames, SIZES[0], 200))
    for name in ["nodes"] if arguments.soak > 0 else arguments.interfaces:
        if name in BENCHMARKS:
            _print_table(f"{name}, ms per frame", BENCHMARKS[name], frames, arguments)
        else:
            _time_nodes(frames, settings, arguments)
        if name == "python" and (
            paper_network_ms := library.time_paper_network(frames, settings.threads, arguments.seconds)
        ):
            print(f"\nUMdepth at the paper's size in eager torch, 640x480, network alone: {paper_network_ms:.0f} ms")
    return 0
