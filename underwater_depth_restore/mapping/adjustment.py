"""Structure from motion with pycolmap: the keyframes' poses, their points and any unknown intrinsics."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pycolmap

from ..common.arrays import Array, subsample_rows
from ..geometry.camera import Camera
from ..geometry.transforms import make_transform
from ..io.progress import Progress
from .colmap_cameras import from_radial_camera, is_calibrated
from .selection import Scan

MIN_KEYFRAME_COUNT = 3
MIN_POINT_COUNT = 15  # Of a keyframe.
PIXEL_SIGMA = 0.5
MAX_REPROJECTION_ERROR = 4 * PIXEL_SIGMA
MIN_TRIANGULATION_DEGREES = 1.0
MIN_RELATIVE_SIGMA = 0.005  # Of a point's depth.
MAPPER_OPTIONS = {
    "random_seed": 0,
    "extract_colors": False,
    "min_model_size": MIN_KEYFRAME_COUNT,
    "max_model_overlap": 5,
    "max_num_models": 1000,
    "max_extra_param": 100.0,  # A flat port's coefficients exceed the default of 1.
    # Intermediate adjustments are fewer and stop earlier than by default, since a final one follows.
    "ba_global_frames_ratio": 1.5,
    "ba_global_points_ratio": 1.5,
    "ba_global_max_refinements": 2,
    "ba_global_function_tolerance": 1e-4,
    "ba_local_max_refinements": 1,
    "ba_local_function_tolerance": 1e-3,
    "mapper": {"init_max_forward_motion": 1.0},  # Vehicles move along the optical axis.
}
# Two views of a flat seabed fit two motions, and the wrong one turns the relief inside out. Only a tight threshold on
# the first pair tells them apart. The second row is tried if the first gives over MAX_MEAN_ERROR.
INITIALISATIONS = (
    {"init_max_error": 1.0, "init_min_tri_angle": 8.0},  # pycolmap halves the angle twice if it must.
    {"init_max_error": 0.5, "init_min_tri_angle": 16.0},
)
MAX_MEAN_ERROR = 0.65  # Of reprojection, in pixels.
FINAL_SOLVER_OPTIONS = {"max_num_iterations": 30, "function_tolerance": 1e-4}


class SparseView(NamedTuple):
    """A keyframe's result."""

    camera: Camera  # At the input's size.
    world_from_camera: Array
    keypoint_indices: Array  # N indices of its keypoints that have a point.
    point_indices: Array  # N indices of those points.


@dataclass(frozen=True)
class SparsePart:
    views: dict[int, SparseView]  # By frame index, in order.
    points: Array  # N x 3 in the world frame.
    relative_sigmas: Array  # N: of each point's depth, as a fraction of it.


def adjust_keyframes(scan: Scan, database_path: Path, thread_count: int, progress: Progress) -> list[SparsePart]:
    """Return the connected parts of the keyframes in `write_database`'s result. No keyframe is in two of them."""
    with pycolmap.Database.open(database_path) as database:
        calibrated_ids = {camera.camera_id for camera in database.read_all_cameras() if is_calibrated(camera)}
    options = pycolmap.IncrementalPipelineOptions(
        MAPPER_OPTIONS | {"constant_cameras": calibrated_ids, "num_threads": thread_count}
    )
    attempts = []
    for initialisation in INITIALISATIONS:
        options.mapper.mergedict(initialisation)
        attempts.append(_run_mapper(scan, database_path, options, progress))
        if not attempts[-1] or attempts[-1][0].compute_mean_reprojection_error() < MAX_MEAN_ERROR:
            break
    final_options = pycolmap.BundleAdjustmentOptions(print_summary=False)
    final_options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY  # For caustics and slow animals.
    final_options.ceres.loss_function_scale = PIXEL_SIGMA
    final_options.ceres.solver_options.mergedict(FINAL_SOLVER_OPTIONS | {"num_threads": thread_count})
    parts: list[SparsePart] = []
    for model in max(attempts, key=_count_precise_observations):
        progress.raise_if_stopping()
        _adjust_model(model, final_options)
        part = _convert_model(model, scan, {index for part in parts for index in part.views})
        if len(part.views) >= MIN_KEYFRAME_COUNT:
            parts.append(part)
    progress.raise_if_stopping()
    return parts


def _run_mapper(
    scan: Scan, database_path: Path, options: pycolmap.IncrementalPipelineOptions, progress: Progress
) -> list[pycolmap.Reconstruction]:
    """Return the models, largest first."""
    token = pycolmap.CancellationToken()

    def count_keyframe() -> None:
        progress.bar.update()
        if progress.is_stopping:
            token.cancel()

    progress.start_stage("adjusting", len(scan.keyframe_tracks), "keyframe")
    models = pycolmap.incremental_mapping(
        database_path,
        scan.directory,
        scan.directory,
        options,
        next_image_callback=count_keyframe,
        cancellation_token=token,
    )
    for model in models.values():
        model.update_point_3d_errors()
    return sorted(models.values(), key=lambda model: -model.num_reg_images())


def _count_precise_observations(models: list[pycolmap.Reconstruction]) -> int:
    points = (point for model in models for point in model.points3D.values())
    return sum(point.track.length() for point in points if point.error < PIXEL_SIGMA)


def _adjust_model(model: pycolmap.Reconstruction, options: pycolmap.BundleAdjustmentOptions) -> None:
    """`pycolmap.bundle_adjustment` is not used, because it resets the log level."""
    config = pycolmap.BundleAdjustmentConfig()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    for camera_id, camera in model.cameras.items():
        if is_calibrated(camera):
            config.set_constant_cam_intrinsics(camera_id)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()
    pycolmap.ObservationManager(model).filter_all_points3D(MAX_REPROJECTION_ERROR, MIN_TRIANGULATION_DEGREES)


def _normalise_unit(model: pycolmap.Reconstruction) -> None:
    """Scale `model` so that the median depth of its observations is about 1."""
    depths = [
        (image.cam_from_world() * model.point3D(image.point2D(index).point3D_id).xyz)[2]
        for image in map(model.image, model.reg_image_ids())
        for index in subsample_rows(image.get_observation_point2D_idxs(), 20)
    ]
    model.transform(pycolmap.Sim3d(1 / np.median(depths), pycolmap.Rotation3d(), np.zeros(3)))


def _convert_model(model: pycolmap.Reconstruction, scan: Scan, excluded_indices: set[int]) -> SparsePart:
    _normalise_unit(model)
    point_ids = np.array(sorted(model.point3D_ids()), np.uint64)
    points = np.reshape([model.point3D(point_id).xyz for point_id in point_ids.tolist()], (-1, 3))
    direction_sums = np.zeros_like(points)
    observation_counts = np.zeros(len(points))
    focal_length = 1.0
    views = {}
    for image in map(model.image, sorted(model.reg_image_ids())):
        keypoint_indices = np.array(image.get_observation_point2D_idxs(), int)
        observed_ids = np.array([point.point3D_id for point in image.get_observation_points2D()], np.uint64)
        point_indices = np.searchsorted(point_ids, observed_ids)
        pose = image.cam_from_world().inverse()
        directions = points[point_indices] - pose.translation
        np.add.at(direction_sums, point_indices, directions / np.linalg.norm(directions, axis=1, keepdims=True))
        np.add.at(observation_counts, point_indices, 1)
        colmap_camera = model.camera(image.camera_id)
        focal_length = colmap_camera.mean_focal_length()
        frame_index = image.image_id - 1
        if frame_index not in excluded_indices and len(point_indices) >= MIN_POINT_COUNT:
            frame = scan.frames[frame_index]
            camera = (
                frame.camera if frame.is_calibrated else from_radial_camera(colmap_camera).resize(frame.camera.size)
            )
            world_from_camera = make_transform(pose.rotation.matrix(), pose.translation)
            views[frame_index] = SparseView(camera, world_from_camera, keypoint_indices, point_indices)
    # The information on a point's log range is the scatter of its viewing directions, over their variance.
    scatter = observation_counts - np.square(direction_sums).sum(axis=1) / observation_counts.clip(1)
    return SparsePart(
        views, points, np.hypot(PIXEL_SIGMA / focal_length / np.sqrt(scatter.clip(1e-9)), MIN_RELATIVE_SIGMA)
    )
