"""Each keyframe's dense depth: the network fused with the adjustment's points, then multi-view stereo."""

import io
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np

from ..batch.jobs import get_cached_pipeline
from ..batch.workers import WorkerSettings, execute_jobs
from ..common.arrays import Array, get_image_size
from ..common.errors import InputError
from ..common.files import write_atomic
from ..common.image_utils import downsample, fill_from_nearest, resize_nearest
from ..depth.multi_view_stereo import refine_depth
from ..depth.plane_sweep import View
from ..io.progress import Progress
from ..pipeline import Pipeline
from ..settings import DepthSettings, Settings
from ..water.model import DEFAULT_RANGE_M
from .keyframes import get_context_path, load_context
from .types import Keyframe, Reconstruction

KEYFRAMES_PER_JOB = 8
POSE_SIGMA = 0.005  # Of log depth, from the errors of the poses, which stereo takes as exact.


@dataclass(frozen=True)
class _DepthTask:
    keyframe: Keyframe
    neighbours: tuple[Keyframe, ...]
    up: Array | None  # In the world frame.


def estimate_missing_depth(
    parts: list[Reconstruction], settings: DepthSettings, workers: WorkerSettings, progress: Progress
) -> None:
    """Write the depth file of each keyframe that has none. `parts` are in the unit of the adjustment."""
    tasks = [
        _DepthTask(
            keyframe, tuple(part.keyframes[index] for index in load_context(keyframe).neighbour_indices), part.up
        )
        for part in parts
        for keyframe in part.keyframes
        if not keyframe.depth_path.exists()
    ]
    # A keyframe is already sRGB, masked and checked for a stereo layout.
    pipeline_settings = Settings(
        model=settings.model,
        device=settings.device,
        fusion=settings.fusion,
        threads=settings.threads,
        stereo_check=False,
    )
    jobs = [tasks[start : start + KEYFRAMES_PER_JOB] for start in range(0, len(tasks), KEYFRAMES_PER_JOB)]
    progress.start_stage("estimating depth", len(tasks), "keyframe")
    for _ in execute_jobs(partial(_run_job, pipeline_settings), jobs, workers, progress, int):
        pass
    progress.raise_if_stopping()


def _run_job(settings: Settings, tasks: list[_DepthTask], progress: Progress) -> int:
    """Return the number of `tasks` that were completed."""
    if not get_context_path(tasks[0].keyframe).exists():
        raise InputError(
            f"a worker cannot access {tasks[0].keyframe.image_path.parent}: all need the output at that path"
        )
    load_image = cache(_load_inpainted_image)  # Consecutive keyframes share most of their neighbours.
    for count, task in enumerate(tasks):
        if progress.is_stopping:
            return count
        depth_map, relative_sigma = _predict_depth(get_cached_pipeline(settings), task, load_image(task.keyframe))
        if task.neighbours:
            views = [
                View(cv2.cvtColor(load_image(one), cv2.COLOR_RGB2GRAY), one.camera, one.world_from_camera)
                for one in (task.keyframe, *task.neighbours)
            ]
            depth_map, relative_sigma = _refine_by_stereo(views, depth_map, relative_sigma)
        buffer = io.BytesIO()
        np.save(buffer, np.stack([depth_map, depth_map * relative_sigma]).astype(np.float16))
        write_atomic(task.keyframe.depth_path, buffer.getbuffer())
        progress.bar.update()
    return len(tasks)


def _predict_depth(pipeline: Pipeline, task: _DepthTask, rgb: Array) -> tuple[Array, Array]:
    """Return z by the network fused with the keyframe's points, and sigma / z."""
    keyframe = task.keyframe
    context = load_context(keyframe)
    size = get_image_size(rgb)
    metres_per_unit = DEFAULT_RANGE_M / context.median_depth  # The network expects priors of a plausible size.
    result = pipeline.process(
        rgb,
        context.priors * (1, 1, metres_per_unit, metres_per_unit),
        keyframe.camera.resize(size),
        priors_size=size,
        gravity=None if task.up is None else -task.up @ keyframe.world_from_camera[:3, :3],
        mask=context.scene_mask,
    )
    with np.errstate(invalid="ignore"):
        return result.depth / metres_per_unit, result.sigma / result.depth


def _refine_by_stereo(views: list[View], prior_depth: Array, prior_sigma: Array) -> tuple[Array, Array]:
    """Return z and sigma / z for the first of `views`. `prior_sigma` is relative too."""
    stereo = refine_depth(views[0], views[1:], np.log(prior_depth), prior_sigma)
    size = get_image_size(stereo.log_depth)
    # Cells that touch open water or a masked pixel had no valid prior.
    is_surface = cv2.resize(np.isfinite(prior_depth).astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0.99
    return (
        np.where(is_surface, np.exp(stereo.log_depth), resize_nearest(prior_depth, size)),
        np.where(is_surface, np.hypot(stereo.sigma, POSE_SIGMA), resize_nearest(prior_sigma, size)),
    )


def _load_inpainted_image(keyframe: Keyframe) -> Array:
    """Return the image at the size of its mask. Black borders would be matched, or be mistaken for a dome's rim."""
    scene_mask = load_context(keyframe).scene_mask
    rgb = downsample(keyframe.load_image(), get_image_size(scene_mask))
    return rgb if scene_mask.all() else fill_from_nearest(rgb, ~scene_mask)[0]
