"""A part's metric scale: a smooth factor over its keyframes, fitted to every source's local measurements.

The log scale is a random walk along the path, tied across loops, and each source has an unknown bias. So a measurement
anywhere gives a scale everywhere, with a sigma that grows with the distance from it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ..common.arrays import Array, interpolate_rows, subsample_rows
from ..geometry.transforms import make_transform
from ..inputs.units import MAX_VISIBLE_RANGE_M
from .keyframes import load_context
from .scale_sources import KNOWN_LENGTH_SOURCE, KnownLength, LocalScale, ScaleMeasurer
from .sensor_log import SensorLog
from .types import PosedFrame, Reconstruction

DRIFT_SIGMA = 0.01  # Of the log scale, over a path of one scene depth.
SENSOR_BIAS_SIGMA = 0.015  # As from the speed of sound or the water's density.
SELF_CALIBRATION_SIGMA = 0.05  # Of a length, from the error of estimated intrinsics.
MIN_STEP = 1e-3  # In scene depths.
MIN_SCENE_DEPTH_M = 0.02
GATE_SIGMAS = 3.0
COVER_SIGMAS = 1.5  # An equally well supported source that disagrees is within this many sigmas.
REWEIGHTING_COUNT = 5
MAX_SIGMA_SAMPLES = 50

Frame = TypeVar("Frame", bound=PosedFrame)


def scale_reconstruction(part: Reconstruction, log: SensorLog, known_lengths: Sequence[KnownLength]) -> Reconstruction:
    """Return `part` in metres, or unchanged but for its notes if no source gives a scale."""
    contexts = ((context.median_depth, context.loop_indices) for context in map(load_context, part.keyframes))
    depths, loop_indices = zip(*contexts, strict=True)
    scene_depths = np.array(depths)
    positions = np.array([keyframe.world_from_camera[:3, 3] for keyframe in part.keyframes])
    loops = [(other, index) for index, others in enumerate(loop_indices) for other in others]
    edges = np.array([*((index - 1, index) for index in range(1, len(positions))), *loops])
    steps = np.linalg.norm(positions[edges[:, 1]] - positions[edges[:, 0]], axis=1) / scene_depths[edges[:, 1]]
    measurer = ScaleMeasurer(part, scene_depths, np.cumsum([0, *steps[: len(positions) - 1]]))
    measurements = list(measurer.measure_sensors(log))
    measurements += [
        measurer.measure_known_length(known, frame)
        for known in known_lengths
        for frame in part.frames
        if known.matches_frame(frame.name)
    ]
    unused_sources = log.list_scale_sources() - {measurement.source for measurement in measurements}
    notes = [
        f"{source} gives no scale: its readings are too few, off the map, or nearly constant."
        for source in sorted(unused_sources)
    ]
    measurements, ambiguity_sigma, rejections = select_sources(measurements, scene_depths)
    part = replace(part, notes=(*part.notes, *notes, *rejections))
    if not measurements:
        return part
    steps[len(positions) - 1 :] += 1  # A loop's keyframes are related less tightly than consecutive ones.
    log_scales, sigma = fit_log_scales(edges, steps, measurements)
    return replace(
        _apply_scales(part, edges, steps, np.exp(log_scales)),
        scale_source=", ".join(sorted({measurement.source for measurement in measurements})),
        relative_scale_sigma=math.hypot(sigma, ambiguity_sigma, SELF_CALIBRATION_SIGMA * (not part.is_calibrated)),
    )


def select_sources(measurements: list[LocalScale], scene_depths: Array) -> tuple[list[LocalScale], float, list[str]]:
    """Return the measurements of the largest group of sources that agree, a sigma for a tie, and notes on the rest."""
    notes = []
    tables = {}  # By source: each measurement's keyframe index, log scale and sigma.
    for source in sorted({measurement.source for measurement in measurements}):
        table = np.array([(one.keyframe_index, *one.scale) for one in measurements if one.source == source])
        depth_m = np.median(np.exp(table[:, 1]) * scene_depths[table[:, 0].astype(int)])
        if MIN_SCENE_DEPTH_M < depth_m < MAX_VISIBLE_RANGE_M:
            tables[source] = table[np.argsort(table[:, 0])]
        else:
            notes.append(f"{source} is rejected, because it puts the scene {depth_m:.3g} m away: check its units.")
    if not tables:
        return [], 0.0, notes

    def compare_sources(source: str, reference: str) -> tuple[float, bool]:
        """Return the log of the ratio of their scales, and whether that is within their errors."""
        indices, log_scales, sigmas = tables[source].T
        expected, expected_sigmas = interpolate_rows(indices, tables[reference][:, 0], tables[reference][:, 1:]).T
        difference = float(np.median(log_scales - expected))
        return difference, abs(difference) < GATE_SIGMAS * math.hypot(
            np.median(sigmas), np.median(expected_sigmas), SENSOR_BIAS_SIGMA
        )

    groups = {one: [other for other in tables if compare_sources(other, one)[1]] for one in tables}
    best = max(tables, key=lambda source: (len(groups[source]), -np.median(tables[source][:, 2])))
    ambiguity_sigma = 0.0
    for source in tables:
        if source not in groups[best]:
            ratio = math.exp(compare_sources(source, best)[0])
            is_tie = len(groups[source]) == len(groups[best])
            ambiguity_sigma = max(ambiguity_sigma, is_tie * abs(ratio - 1) / COVER_SIGMAS)
            outcome = "sigma covers both" if is_tie else "it is rejected"
            notes.append(f"{source} gives {ratio:.2f} times the lengths that {best} gives, so {outcome}.")
    return [measurement for measurement in measurements if measurement.source in groups[best]], ambiguity_sigma, notes


def fit_log_scales(edges: Array, steps: Array, measurements: list[LocalScale]) -> tuple[Array, float]:
    """Return each keyframe's log scale, and the RMS of their sigmas.

    edges: E x 2 indices of related keyframes, which must connect all of them.
    steps: each edge's length in scene depths.
    """
    count = edges.max() + 1
    sources = sorted({measurement.source for measurement in measurements} - {KNOWN_LENGTH_SOURCE})
    design = sparse.lil_array((len(measurements), count + len(sources)))
    for row, measurement in enumerate(measurements):
        design[row, measurement.keyframe_index] = 1
        if measurement.source in sources:
            design[row, count + sources.index(measurement.source)] = 1
    incidence = _make_incidence_matrix(edges)
    drift_information = incidence.T @ sparse.diags_array(1 / DRIFT_SIGMA**2 / steps.clip(MIN_STEP)) @ incidence
    prior = sparse.block_diag([drift_information, np.eye(len(sources)) / SENSOR_BIAS_SIGMA**2])
    values, sigmas = np.transpose([measurement.scale for measurement in measurements])
    residuals = np.zeros(len(values))
    for _ in range(REWEIGHTING_COUNT):
        weights = 1 / (sigmas**2 + np.square(residuals / GATE_SIGMAS))  # Cauchy's.
        solver = splu(sparse.csc_array(prior + design.T @ sparse.diags_array(weights) @ design))
        state = solver.solve(design.T @ (weights * values))
        residuals = values - design @ state
    sampled = subsample_rows(np.arange(count), MAX_SIGMA_SAMPLES)
    unit_vectors = np.equal.outer(np.arange(len(state)), sampled).astype(float)
    variance = (unit_vectors * solver.solve(unit_vectors)).sum(axis=0).mean()
    # Measurements that scatter by more than their sigmas show that the model is too confident.
    inflation = max(np.mean(weights * residuals**2), 1)
    return state[:count], math.sqrt(variance * inflation)


def _make_incidence_matrix(edges: Array) -> sparse.csr_array:
    """Return the E x K matrix that gives the difference along each edge of a value at each keyframe."""
    return sparse.csr_array((np.tile([-1.0, 1.0], len(edges)), edges.ravel(), 2 * np.arange(len(edges) + 1)))


def _apply_scales(part: Reconstruction, edges: Array, steps: Array, scales: Array) -> Reconstruction:
    """Multiply each keyframe's depth by its one of `scales`, and fit the positions to the edges' scaled vectors."""
    old_positions = np.array([keyframe.world_from_camera[:3, 3] for keyframe in part.keyframes])
    incidence = _make_incidence_matrix(edges)
    vectors = incidence @ old_positions * scales[edges].mean(axis=1, keepdims=True)
    weighted = incidence[:, 1:].T @ sparse.diags_array(1 / steps.clip(MIN_STEP))  # The first keyframe is the origin.
    positions = np.vstack([np.zeros(3), splu(sparse.csc_array(weighted @ incidence[:, 1:])).solve(weighted @ vectors)])
    similarities = np.column_stack([scales, positions - scales[:, None] * old_positions])
    frame_indices = np.array([keyframe.frame_index for keyframe in part.keyframes])

    def move_frame(frame: Frame) -> Frame:
        scale, *translation = interpolate_rows(np.array(frame.frame_index), frame_indices, similarities)
        pose = frame.world_from_camera
        return replace(frame, world_from_camera=make_transform(pose[:3, :3], scale * pose[:3, 3] + translation))

    keyframes = tuple(
        replace(move_frame(keyframe), depth_scale=scale)
        for keyframe, scale in zip(part.keyframes, scales.tolist(), strict=True)
    )
    return replace(part, keyframes=keyframes, frames=tuple(map(move_frame, part.frames)))
