"""Benchmark of `uwdr run`, in milliseconds per frame."""

import re
import subprocess
import sys
import tempfile
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from ..common.errors import InputError
from ..io.bags.writer import BagWriter
from ..messages.clouds import encode_cloud
from ..messages.header import make_header
from ..messages.images import encode_image, encode_jpeg
from ..messages.outputs import CLOUD, COMPRESSED, IMAGE
from ..settings import Settings
from .workload import Workload

# By column name: whether the input is compressed, and the output name.
CASES = {
    "raw to bag": (False, "out_bag"),
    "JPEG to bag": (True, "out_bag"),
    "raw to PNG": (False, "out"),
    "raw to video": (False, "out.mp4"),
}


def time_command_line(workload: Workload, settings: Settings, seconds: float) -> list[dict[str, float]]:
    """Time each of CASES from the frame rate that it prints, which includes model loading but not Python startup."""
    frame_count = max(round(seconds * min(12e7 / workload.depth.size, 300)), 2)
    times_ms = {}
    for name, (compressed, output_name) in CASES.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            _write_bag(Path(temporary_directory) / "in", workload, frame_count, compressed)
            command = [sys.executable, "-m", "underwater_depth_restore.cli", "run", f"{temporary_directory}/in"]
            command += [
                "-o",
                f"{temporary_directory}/{output_name}",
                "--model",
                settings.model,
                "--device",
                settings.device,
            ]
            completed = subprocess.run([*command, "--threads", str(settings.threads)], capture_output=True, text=True)
        if not (rate_match := re.search(r"([\d.]+) frames/s", completed.stdout)):
            raise InputError(f"uwdr run failed: {completed.stderr}")
        times_ms[name] = 1000 / max(float(rate_match[1]), 0.05)
    return [times_ms]


def _write_bag(path: Path, workload: Workload, frame_count: int, compressed: bool) -> None:
    message_type, encode = (COMPRESSED, encode_jpeg) if compressed else (IMAGE, encode_image)
    with closing(BagWriter(path)) as bag:
        for index, frame in enumerate(islice(cycle(workload.frames), frame_count)):
            time_ns = 10**9 + index * 10**9 // 30
            header = make_header(time_ns, "camera")
            bag.write("image", message_type, time_ns, encode(header, frame.rgb))
            if len(workload.priors):
                bag.write("priors/points", CLOUD, time_ns, encode_cloud(header, workload.points))
