"""Writers for simulated data: RGB-D directories for training, and rosbag2 recordings of dives."""

from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..geometry.calibration_file import write_camera
from ..io.bags.writer import BagWriter
from ..io.images import write_depth, write_image
from ..io.readers.playback import PLAYBACK_TOPICS
from .dive import Dive
from .dive_settings import DiveSettings
from .sensors import SensorSimulator
from .views import ViewDistribution, generate_views

VIEWS_PER_SCENE = 16


def write_scene(output_directory: Path, seed: int, distribution: ViewDistribution) -> None:
    """Write the views of scene `seed` to a subdirectory of `output_directory`, unless it is already complete.

    The views have no water: training adds random water to each batch.
    """
    directory = output_directory / f"scene_{seed:06d}"
    if (directory / "camera.yaml").exists():
        return
    views = list(generate_views(seed, VIEWS_PER_SCENE, distribution))
    for index, (rgb, z, _) in enumerate(views):
        write_image(directory / "rgb" / f"{index:02d}.png", rgb)
        write_depth(directory / "depth" / f"{index:02d}.npy", z.astype(np.float16))
    if views:
        write_camera(directory / "camera.yaml", views[0][2])


def write_dive(path: Path, settings: DiveSettings) -> None:
    """Write a rosbag2 to `path`, with the nodes' topic names and ground-truth depth."""
    with (
        closing(BagWriter(path)) as bag,
        tqdm(
            total=round(settings.seconds * settings.rate), desc="simulating", unit="frame", disable=None
        ) as progress_bar,
    ):
        for topic, time_ns, fields in SensorSimulator(Dive(settings)).generate_messages():
            bag.write(topic, PLAYBACK_TOPICS[topic], time_ns, fields)
            progress_bar.update(topic == "image")
