"""The poses of the frames between keyframes, from their tracked features and the adjustment's points."""

from bisect import bisect

import numpy as np
import pycolmap

from ..common.arrays import Array
from ..geometry.transforms import make_transform
from ..io.progress import Progress
from ..tracking.features import FlowTracker
from .adjustment import SparsePart
from .colmap_cameras import to_colmap_camera
from .selection import Scan, Tracks

MIN_INLIER_COUNT = 12
MAX_ERROR = 2.0  # In pixels of the tracker's working size.
RANSAC_OPTIONS = {"min_num_trials": 10, "max_num_trials": 200, "random_seed": 0}


def localise_frames(scan: Scan, parts: list[SparsePart], progress: Progress) -> list[dict[int, Array]]:
    """Return each part's 4 x 4 world-from-camera poses by frame index, in order and including the keyframes'."""
    part_indices = {frame_index: index for index, part in enumerate(parts) for frame_index in part.views}
    keyframe_indices = sorted(part_indices)
    poses: list[dict[int, Array]] = [{} for _ in parts]
    for index, tracks in zip(
        progress.iterate_stage("posing", range(len(scan.frames)), "frame"), scan.read_tracks(), strict=True
    ):
        if index in part_indices:
            poses[part_indices[index]][index] = parts[part_indices[index]].views[index].world_from_camera
            continue
        position = bisect(keyframe_indices, index)
        neighbours = keyframe_indices[max(position - 1, 0) : position + 1]
        for part_index in sorted({part_indices[neighbour] for neighbour in neighbours}):
            in_part = [neighbour for neighbour in neighbours if part_indices[neighbour] == part_index]
            if (pose := _estimate_pose(scan, parts[part_index], in_part, tracks)) is not None:
                poses[part_index][index] = pose
                break
    return poses


def _estimate_pose(scan: Scan, part: SparsePart, keyframe_indices: list[int], tracks: Tracks) -> Array | None:
    """Return the pose of the frame with `tracks`, from the points that they have in the given keyframes."""
    track_ids = []
    point_indices = []
    for index in keyframe_indices:
        view = part.views[index]
        ids = scan.keyframe_tracks[index].ids
        is_tracked = view.keypoint_indices < len(ids)
        track_ids.append(ids[view.keypoint_indices[is_tracked]])
        point_indices.append(view.point_indices[is_tracked])
    _, in_frame, in_keyframes = np.intersect1d(tracks.ids, np.concatenate(track_ids), return_indices=True)
    if len(in_frame) < MIN_INLIER_COUNT:
        return None
    max_error = MAX_ERROR * max(max(view.camera.size) / FlowTracker.longer_side, 1)
    result = pycolmap.estimate_and_refine_absolute_pose(
        tracks.pixels[in_frame] + 0.5,
        part.points[np.concatenate(point_indices)[in_keyframes]],
        to_colmap_camera(view.camera, has_calibration=True),
        pycolmap.AbsolutePoseEstimationOptions(ransac=RANSAC_OPTIONS | {"max_error": max_error}),
        pycolmap.AbsolutePoseRefinementOptions(loss_function_scale=max_error / 4),
    )
    if result is None or result["num_inliers"] < MIN_INLIER_COUNT:
        return None
    pose = result["cam_from_world"].inverse()
    return make_transform(pose.rotation.matrix(), pose.translation)
