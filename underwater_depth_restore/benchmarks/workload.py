"""Benchmark input: frames, depth and priors at any image size."""

from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import to_uint8
from ..geometry.camera import Camera
from ..inputs.validation import validate_camera
from ..io.readers.sources import open_recording
from ..io.recording import Frame

FRAME_COUNT = 20


class Workload(NamedTuple):
    frames: list[Frame]  # Forward and then reversed, so that looping has no discontinuity.
    camera: Camera
    depth: Array  # H x W depth of a sloping seabed, in metres.
    priors: Array  # N x 4 (u, v, z, sigma) sampled from `depth`, used for every frame.

    @property
    def points(self) -> Array:
        """The priors as N x 3 points in the camera's optical frame, in metres."""
        return self.camera.rays(self.priors[:, :2]) * self.priors[:, 2:3]


def load_frames(path: Path) -> list[Frame]:
    with closing(open_recording(path)) as recording:
        return list(islice(recording.read_frames(), FRAME_COUNT))


def create_workload(frames: list[Frame], size: Size, prior_count: int) -> Workload:
    """Resize `frames` to `size` (width, height), and add synthetic depth and `prior_count` priors."""
    resized_frames = [replace(frame, rgb=cv2.resize(to_uint8(frame.rgb), size)) for frame in frames]
    depth = np.repeat(1 / np.linspace(0.15, 0.7, size[1], dtype=np.float32)[:, None], size[0], axis=1)
    u, v = np.random.default_rng(0).integers(size, size=(prior_count, 2)).T
    priors = np.column_stack([u, v, depth[v, u], np.full(prior_count, np.nan)])
    camera = validate_camera(frames[0].camera, get_image_size(frames[0].rgb)).resize(size)
    return Workload(resized_frames + resized_frames[-2:0:-1], camera, depth, priors)
