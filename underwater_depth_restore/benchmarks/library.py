"""Benchmarks of the stages and the Python API, in milliseconds per frame."""

import importlib.util
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import cycle

import cv2
import numpy as np

from ..common.arrays import get_image_size
from ..common.errors import InputError
from ..common.image_utils import decode_image_bytes, downsample
from ..depth.fusion import fuse_priors
from ..depth.guided import open_model
from ..depth.priors import subsample_priors
from ..depth.upsample import upsample_depth
from ..evaluation.baselines import apply_clahe
from ..geometry.camera import rescale_pixels
from ..inputs.mask import SceneMask
from ..io.recording import Frame
from ..messages.images import encode_jpeg
from ..networks import network_io
from ..obstacles.cloud import make_point_cloud
from ..pipeline import Pipeline
from ..scale.measurements import Measurements
from ..scale.motion_sensors import MotionSensors
from ..scale.types import Scale
from ..settings import CloudSettings, Settings
from ..tracking.visual_odometry import TrackingFrame, VisualOdometry
from .workload import Workload

WARM_UP_FRAMES = 2
FrameCallback = Callable[[Frame, float], object]  # Arguments: a frame and its stamp in seconds.


def compile_kernels(workload: Workload) -> None:
    """Process `workload` once, untimed. Some kernels are first called, and so compiled, only after a few keyframes."""
    pipeline = Pipeline()
    for index, frame in enumerate(workload.frames):
        pipeline.process(frame.rgb, workload.priors, workload.camera, stamp=index / 30)


def measure_mean_ms(frames: list[Frame], callback: FrameCallback, seconds: float) -> float:
    """Return the mean duration of `callback`, run on `frames` with 30 Hz stamps for about `seconds`."""
    frame_count = 0
    elapsed_s = 0.0
    for index, frame in enumerate(cycle(frames)):
        start_time = time.perf_counter()
        callback(frame, index / 30)
        if index >= WARM_UP_FRAMES:
            frame_count = frame_count + 1
            elapsed_s = elapsed_s + time.perf_counter() - start_time
        if frame_count > 1 and elapsed_s > seconds:
            break
    return 1000 * elapsed_s / frame_count


def time_stages(workload: Workload, settings: Settings, seconds: float) -> list[dict[str, float]]:
    """Time each stage in isolation, for a quarter of `seconds` each."""
    rgb = workload.frames[0].rgb
    camera = workload.camera
    priors = subsample_priors(workload.priors, workload.camera.size)
    runner = open_model(settings)
    visual_odometry = VisualOdometry(settings.features, np.eye(4))
    network_rgb = downsample(rgb, runner.input_size)
    jpeg = bytes(encode_jpeg({}, rgb)["data"])
    prediction = runner(rgb, network_rgb, camera, priors)
    if prediction is None:
        raise InputError(f"--priors is {len(workload.priors)}, too few to scale a relative model; expected more")
    coarse_depth = np.exp(prediction[network_io.LOG_DEPTH])
    prior_coordinates = rescale_pixels(priors[:, :2], camera.size, get_image_size(coarse_depth))
    result = Pipeline(**asdict(settings)).process(rgb, priors)

    scene_mask = SceneMask(rgb, settings.linear_input, settings.mask)

    def track_frame(frame: Frame, stamp: float) -> None:
        grey = cv2.cvtColor(frame.rgb, cv2.COLOR_RGB2GRAY)
        visual_odometry.track_features(TrackingFrame(grey, camera, True, scene_mask, stamp), MotionSensors())
        visual_odometry.update_features(np.full((1, 1), 2.0), np.full((1, 1), np.nan))

    callbacks: dict[str, FrameCallback] = {
        "decode JPEG": lambda *_: decode_image_bytes(jpeg),
        "track": track_frame,
        "network": lambda frame, _: runner(frame.rgb, downsample(frame.rgb, runner.input_size), camera, priors),
        "fuse": lambda *_: len(priors) and fuse_priors(prediction, prior_coordinates, priors, Scale(), noise=0.02),
        "upsample": lambda *_: upsample_depth(
            upsample_depth(coarse_depth, downsample(network_rgb, get_image_size(coarse_depth)), network_rgb),
            network_rgb,
            rgb,
        ),
        "cloud": lambda *_: make_point_cloud(rgb, result.depth, result.sigma, camera, CloudSettings()),
    }
    return [{name: measure_mean_ms(workload.frames, callback, seconds / 4) for name, callback in callbacks.items()}]


def time_python_api(workload: Workload, settings: Settings, seconds: float) -> list[dict[str, float]]:
    """Time `Pipeline.process` in each mode, and CLAHE as a reference, for about `seconds` each."""
    process = Pipeline(**asdict(settings)).process
    priors = workload.priors
    camera = workload.camera
    process_single_threaded = Pipeline(**asdict(settings) | {"threads": 1}).process
    callbacks: dict[str, FrameCallback] = {
        "video": lambda frame, stamp: process(frame.rgb, priors, camera, stamp=stamp),
        "with odometry": lambda frame, stamp: process(
            frame.rgb, priors, camera, stamp=stamp, measurements=_restamp_odometry(frame, stamp)
        ),
        "stills": lambda frame, _: process(frame.rgb, priors, camera),
        "restoration alone": lambda frame, stamp: process(frame.rgb, depth=workload.depth, stamp=stamp),
        "video on one core": lambda frame, stamp: _run_single_threaded(
            partial(process_single_threaded, frame.rgb, priors, camera, stamp=stamp)
        ),
        "CLAHE": lambda frame, _: apply_clahe(frame.rgb),
    }
    if not workload.frames[-1].measurements.odometry_samples:
        del callbacks["with odometry"]
    return [{name: measure_mean_ms(workload.frames, callback, seconds) for name, callback in callbacks.items()}]


def _run_single_threaded(callback: Callable[[], object]) -> None:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    callback()
    cv2.setNumThreads(threads)


def _restamp_odometry(frame: Frame, stamp: float) -> Measurements:
    return Measurements(
        odometry_samples=[sample._replace(stamp=stamp) for sample in frame.measurements.odometry_samples[-1:]]
    )


def time_paper_network(frames: list[Frame], threads: int, seconds: float) -> float | None:
    """Return ms per frame for the paper's UMdepth in eager torch with random weights, or None without timm."""
    if importlib.util.find_spec("timm") is None:
        return None
    import torch

    from ..networks.umdepth import PAPER_CONFIG, UMdepth

    torch.set_num_threads(threads)
    network = UMdepth(PAPER_CONFIG).eval()
    image = 255 * torch.rand(1, 3, 480, 640)
    prior_maps = torch.ones(1, 2, 240, 320)
    with torch.inference_mode():
        return measure_mean_ms(frames, lambda *_: network(image, prior_maps, prior_maps), seconds)
