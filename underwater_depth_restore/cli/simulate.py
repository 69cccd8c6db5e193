"""`uwdr simulate`."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

from tqdm import tqdm

from ..common.errors import InputError, require_extra
from ..common.file_types import check_directory_name
from ..common.options import build_config
from ..io.bags.scan import BAG_SUFFIXES
from ..io.images import IMAGE_SUFFIXES, list_files
from ..simulation.dive_settings import FOV_RANGE_DEG, DiveSettings
from .arguments import add_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--out", type=Path, required=True, help="Output bag, or with --scenes an output directory."
    )
    parser.add_argument(
        "--scenes",
        type=int,
        default=0,
        help="Number of training scenes to render, with consecutive seeds from --seed. Each has 16 views, "
        "at 544x352 unless --width and --height are given.",
    )
    parser.add_argument(
        "--textures", type=Path, help="With --scenes: directory of photographs to use as surface textures."
    )
    parser.add_argument(
        "--lenses",
        type=float,
        nargs=2,
        default=FOV_RANGE_DEG,
        metavar="DEGREES",
        help="With --scenes: minimum and maximum field of view.",
    )
    parser.add_argument(
        "--jobs", type=int, default=1, help="With --scenes: number of rendering processes. 1 renders in this process."
    )
    parser.add_argument(
        "--tlog", type=Path, help="Also write the dive's MAVLink log, for --telemetry, to this new file."
    )
    add_options(parser, DiveSettings, "dive")


def run_command(arguments: argparse.Namespace) -> int:
    from ..simulation.output import write_dive, write_scene
    from ..simulation.views import VIEW_SIZE, ViewDistribution

    settings = build_config(DiveSettings, vars(arguments))
    if arguments.scenes < 0:
        raise InputError(f"--scenes is {arguments.scenes}; expected at least 1, or 0 for a dive")
    if arguments.scenes or arguments.out.suffix not in BAG_SUFFIXES:
        check_directory_name(arguments.out, f"a directory or, for a dive, {', '.join(BAG_SUFFIXES)}")
    if arguments.scenes:
        texture_paths = sorted(list_files(arguments.textures, IMAGE_SUFFIXES)) if arguments.textures else []
        scene_type = settings.scene if "scene" in arguments else None
        pitch = settings.pitch if "pitch" in arguments else None
        size = vars(arguments).get("width", VIEW_SIZE[0]), vars(arguments).get("height", VIEW_SIZE[1])
        distribution = ViewDistribution(texture_paths, scene_type, tuple(arguments.lenses), pitch, size)
        if arguments.jobs < 1:
            raise InputError(f"--jobs is {arguments.jobs}; expected at least 1")
        seeds = range(settings.seed, settings.seed + arguments.scenes)
        with ExitStack() as stack:
            map_scenes: Callable[..., Iterator[None]] = map
            if min(arguments.jobs, len(seeds)) > 1:
                map_scenes = stack.enter_context(ProcessPoolExecutor(arguments.jobs, get_context("spawn"))).map
            results = map_scenes(write_scene, repeat(arguments.out), seeds, repeat(distribution))
            list(tqdm(results, total=len(seeds), unit="scene", disable=None))
    else:
        if arguments.tlog:
            if arguments.tlog.exists():
                raise InputError(f"--tlog {arguments.tlog} exists; expected a new file")
            with require_extra("offline", "--tlog"):
                from ..simulation.telemetry import write_dive_tlog
        write_dive(arguments.out, settings)
        if arguments.tlog:
            write_dive_tlog(arguments.tlog, settings)
    print(f"wrote {arguments.out}")
    return 0
