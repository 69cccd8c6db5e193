"""Stand-off benchmark on simulated approaches to a wall and a net, at several angles."""

from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np

from ..common.arrays import Array
from ..pipeline import Pipeline
from ..settings import Settings
from ..simulation.approach import Approach
from .approaches import WATER_TYPES

TARGETS = ("wall", "net")
YAWS_DEG = (-35, 0, 20)
FIRST_SEED = 101  # Each run has its own.
FIRST_FRAME_INDEX = 45  # 4.3 m from the target.
SCORED_DISTANCE_M = 3.0


def measure_standoff(settings: Settings) -> list[dict[str, Any]]:
    """Return one row per run, over its frames within SCORED_DISTANCE_M that have a stand-off."""
    rows = []
    for seed, (target, water_type, yaw_deg) in enumerate(product(TARGETS, WATER_TYPES, YAWS_DEG), FIRST_SEED):
        errors = _run_approach(Approach(target, water_type, seed, np.radians(yaw_deg)), settings)
        row = {"target": target, "water": water_type, "yaw deg": yaw_deg, "frames": len(errors)}
        rows.append(row | (_summarise_errors(errors) if len(errors) else {}))
    return rows


def _run_approach(approach: Approach, settings: Settings) -> Array:
    """Return N x 5: the true distance, the distance's error and sigma, all in metres, and the normal's in radians."""
    pipeline = Pipeline(**asdict(settings))
    errors = []
    for stamp, pose, rgb in approach.generate_frames(FIRST_FRAME_INDEX):
        result = pipeline.process(rgb, camera=approach.camera, pose=pose, gravity=-pose[2, :3], stamp=stamp)
        true_point = approach.compute_nearest_point(pose)
        true_distance = np.linalg.norm(true_point)
        if true_distance <= SCORED_DISTANCE_M and (standoff := result.standoff):
            distance_error = abs(standoff.distance - true_distance)
            angle_error = np.arccos(min(-standoff.normal @ true_point / true_distance, 1))
            errors.append((true_distance, distance_error, standoff.distance_sigma, angle_error, standoff.angle_sigma))
    return np.array(errors)


def _summarise_errors(errors: Array) -> dict[str, float]:
    true_distances, distance_errors, distance_sigmas, angle_errors, angle_sigmas = errors.T
    distance_percentages = 100 * distance_errors / true_distances
    angles_deg = np.degrees(angle_errors)
    is_covered = (distance_errors < 2 * distance_sigmas) & (angle_errors < 2 * angle_sigmas)
    return {
        "from m": float(true_distances[0]),
        "median %": float(np.median(distance_percentages)),
        "max %": float(distance_percentages.max()),
        "median deg": float(np.median(angles_deg)),
        "max deg": float(angles_deg.max()),
        "% within 5 % and 5 deg": 100 * float(np.mean((distance_percentages < 5) & (angles_deg < 5))),
        "% within 2 sigma": 100 * float(is_covered.mean()),
    }
