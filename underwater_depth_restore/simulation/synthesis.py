"""Synthetic Jerlov water over in-air RGB-D, as in the Depth Anything paper."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common import srgb
from ..common.arrays import get_image_size
from ..common.image_utils import resize_nearest
from ..common.srgb import get_linear_table
from ..geometry.calibration_file import write_camera
from ..geometry.camera import get_ray_lengths
from ..inputs.validation import validate_camera
from ..io.images import write_depth, write_image
from ..io.readers.datasets import Sample
from ..water.model import Water
from ..water.samples import compute_fill_depth


def synthesize_sample(
    sample: Sample, stem: str, output_directory: Path, water_types: Sequence[str], every_type: bool, seed: int
) -> None:
    """Write `sample` to `output_directory` under a random one of `water_types`, or under each if `every_type`.

    `stem` must be unique within the sample's scene. The water model uses ray length, but the saved depth is z.
    """
    rgb, z, camera = sample.read_arrays()
    assert z is not None
    size = get_image_size(z)
    name = f"{sample.image_path.parent.name}_{stem}"
    rng = np.random.default_rng([seed, zlib.crc32(os.fsencode(f"{sample.scene}/{name}"))])
    ranges = np.where(z > 0, z, resize_nearest(compute_fill_depth(z), size)) * get_ray_lengths(
        validate_camera(camera, size)
    )
    scene = get_linear_table(np.iinfo(rgb.dtype).max, sample.linear)[rgb.transpose(2, 0, 1)]
    directory = output_directory / sample.scene
    for water_type in water_types if every_type else [str(rng.choice(water_types))]:
        water = Water.from_type(water_type, rng.uniform(1, 6))
        water = replace(water, veiling_light=water.veiling_light * rng.uniform(0.6, 1.6))
        image = srgb.encode_uint8(water.render_image(scene, ranges))
        write_image(directory / "rgb" / f"{name}_{water_type}.png", image.transpose(1, 2, 0))
        write_depth(directory / "depth" / f"{name}_{water_type}.npy", z.astype(np.float16))
    if camera:
        write_camera(directory / "camera.yaml", camera)
