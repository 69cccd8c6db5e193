"""Obstacle benchmark on simulated approaches: detection range, false alarms, and false free space behind a target."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ..common.arrays import Array
from ..obstacles.obstacles import Obstacles
from ..pipeline import Pipeline
from ..settings import Settings
from ..simulation.approach import START_DISTANCE_M, TARGETS, Approach

WATER_TYPES = ("II", "3C")
SEEDS = (1, 2)
FORWARD_HALF_ANGLE_RAD = np.radians(3)  # Half-angle of the scan sector that faces the target.
MIN_DETECTION_FRAMES = 5  # Consecutive frames required to confirm a detection.
MAX_RANGE_RATIO = 1.15  # A detection beyond this multiple of the true range is not the target.
ALARM_RANGE_M = 3.0
NEAR_COLUMN = f"% of frames within {ALARM_RANGE_M:g} m"
UNSAFE_COLUMN = "% of frames free past it"


def measure_approaches(settings: Settings) -> list[dict[str, Any]]:
    """Return one row per target and water type, aggregated over SEEDS."""
    rows = []
    for water_type in WATER_TYPES:
        empty_runs = [_run_approach(Approach("nothing", water_type, seed), settings) for seed in SEEDS]
        for target in TARGETS:
            runs = [_run_approach(Approach(target, water_type, seed), settings) for seed in SEEDS]
            rows.append({"target": target, "water": water_type} | _summarise_detections(runs, empty_runs))
        false_alarm_percent = 100 * float(np.mean(np.concatenate(empty_runs)[:, 2] < ALARM_RANGE_M))
        free_range = float(np.median(np.concatenate(empty_runs)[:, 3]))
        rows.append(
            {"target": "nothing", "water": water_type, NEAR_COLUMN: false_alarm_percent, "median free m": free_range}
        )
    return rows


def _run_approach(approach: Approach, settings: Settings) -> Array:
    """Return N x 4 ranges in metres for the frames after the first second: the true range, then `_measure_ranges`."""
    pipeline = Pipeline(**asdict(settings))
    ranges = []
    for stamp, pose, rgb in approach.generate_frames():
        gravity = -pose[2, :3]
        result = pipeline.process(rgb, camera=approach.camera, pose=pose, gravity=gravity, stamp=stamp)
        if stamp >= 1:  # Ranges are strongly underestimated until odometry provides the scale.
            target_position = pose[:3, :3].T @ ((START_DISTANCE_M, 0, pose[2, 3]) - pose[:3, 3])
            ranges.append((START_DISTANCE_M - pose[0, 3], *_measure_ranges(result.obstacles, target_position)))
    return np.array(ranges)


def _measure_ranges(obstacles: Obstacles, target_position: Array) -> tuple[float, float, float]:
    """Return, in metres, the nearest detection ahead, the nearest overall, and the free range towards the target.

    `target_position` is in metres in the camera's optical frame.
    """
    ahead, right, _ = target_position @ obstacles.camera_from_scan
    ray_index = np.abs(obstacles.angles - np.arctan2(right, ahead)).argmin()
    is_ahead = np.abs(obstacles.angles) < FORWARD_HALF_ANGLE_RAD
    return (
        np.fmin.reduce(obstacles.detections[is_ahead], initial=np.inf),
        np.fmin.reduce(obstacles.detections, initial=np.inf),
        np.nan_to_num(np.minimum(obstacles.scan.ranges[ray_index], obstacles.scan.range_max)),
    )


def _summarise_detections(runs: list[Array], empty_runs: list[Array]) -> dict[str, Any]:
    """Summarise `runs`. A detection counts only if it is nearer than in the matching run of `empty_runs`."""
    first_detection_ranges = []
    near_detections = []
    range_ratios = []
    for (true_range, ahead, *_), empty_run in zip((run.T for run in runs), empty_runs, strict=True):
        is_detected = ahead < np.minimum(MAX_RANGE_RATIO * true_range, empty_run[:, 1] / MAX_RANGE_RATIO)
        confirmed_indices = np.flatnonzero(
            np.convolve(is_detected, np.ones(MIN_DETECTION_FRAMES), "valid") == MIN_DETECTION_FRAMES
        )
        first_detection_ranges.append(f"{true_range[confirmed_indices[0]]:.1f}" if len(confirmed_indices) else "never")
        near_detections.extend((ahead < MAX_RANGE_RATIO * true_range)[true_range < ALARM_RANGE_M])
        range_ratios.extend((ahead / true_range)[is_detected])
    return {
        "first reported at m": ", ".join(first_detection_ranges),
        "reported over true range": float(np.median(range_ratios or [np.nan])),
        NEAR_COLUMN: 100 * float(np.mean(near_detections)),
        UNSAFE_COLUMN: 100 * float(np.mean(np.concatenate([run[:, 3] > MAX_RANGE_RATIO * run[:, 0] for run in runs]))),
    }
