"""A COLMAP database of the keyframes' features and verified matches."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pycolmap

from ..common.arrays import Array
from ..common.files import wrap_write_errors
from ..common.image_utils import compute_fitted_size
from ..geometry.camera import Camera, rescale_pixels
from ..io.progress import Progress
from .colmap_cameras import to_colmap_camera
from .features import FEATURE_IMAGE_SIDE, MAX_NEIGHBOUR_OFFSET, detect_features, match_descriptors, select_pairs
from .selection import Scan, match_tracks

MIN_MATCH_COUNT = 15
MIN_LOOP_INLIER_COUNT = 30  # For keyframes that are not neighbours, where a false match would fold the map.
MAX_STATIONARY_DISPLACEMENT = 0.7  # In pixels.
VERIFICATION_OPTIONS = {
    "detect_watermark": False,
    "ransac": {"max_error": 2.0, "min_num_trials": 20, "max_num_trials": 500, "random_seed": 0},
}


def write_database(scan: Scan, path: Path, progress: Progress) -> None:
    """An image's id is 1 plus its frame index. Its keypoints are its tracks in order, and then its SIFT features."""
    frame_indices = list(scan.keyframe_tracks)

    @lru_cache(maxsize=2 * MAX_NEIGHBOUR_OFFSET)
    def load_descriptors(index: int) -> Array:
        return np.asarray(np.load(scan.directory / f"{frame_indices[index]}.npy"))

    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        cameras = _write_images(scan, database, progress)
        options = pycolmap.TwoViewGeometryOptions(VERIFICATION_OPTIONS)
        for pair in progress.iterate_stage("matching", select_pairs(len(frame_indices), load_descriptors), "pair"):
            first, second = (frame_indices[index] for index in pair)
            tracks = scan.keyframe_tracks[first], scan.keyframe_tracks[second]
            sift_matches = match_descriptors(*map(load_descriptors, pair)) + [len(one.ids) for one in tracks]
            matches = np.concatenate([match_tracks(*tracks), sift_matches])
            first_pixels, second_pixels = (database.read_keypoints(index + 1)[:, :2] for index in (first, second))
            matches = matches[_find_scene_matches(first_pixels[matches[:, 0]], second_pixels[matches[:, 1]])]
            min_count = MIN_MATCH_COUNT if pair[1] - pair[0] <= MAX_NEIGHBOUR_OFFSET else MIN_LOOP_INLIER_COUNT
            if len(matches) < min_count:
                continue
            geometry = pycolmap.estimate_two_view_geometry(
                cameras[first], first_pixels, cameras[second], second_pixels, matches, options
            )
            if len(geometry.inlier_matches) >= min_count:
                database.write_two_view_geometry(first + 1, second + 1, geometry)


def _write_images(scan: Scan, database: pycolmap.Database, progress: Progress) -> dict[int, pycolmap.Camera]:
    """Write each keyframe's keypoints, and save its descriptors. Return its camera, by frame index."""

    @cache
    def write_camera(intrinsics: Camera, is_calibrated: bool) -> pycolmap.Camera:
        camera = to_colmap_camera(intrinsics, is_calibrated)
        camera.camera_id = database.write_camera(camera)
        return camera

    cameras = {}
    for index in progress.iterate_stage("detecting features", scan.keyframe_tracks, "keyframe"):
        frame = scan.frames[index]
        size = compute_fitted_size(
            frame.camera.size, FEATURE_IMAGE_SIDE
        )  # So that thresholds in pixels suit any input.
        cameras[index] = write_camera(frame.camera.resize(size), frame.is_calibrated)
        positions, descriptors = detect_features(*scan.load_keyframe(index))
        tracked_pixels = rescale_pixels(scan.keyframe_tracks[index].pixels, frame.camera.size, size) + 0.5
        image = pycolmap.Image(name=str(index), camera_id=cameras[index].camera_id, image_id=index + 1)
        database.write_image(image, use_image_id=True)
        database.write_keypoints(index + 1, np.concatenate([tracked_pixels, positions * size]))
        with wrap_write_errors(scan.directory):
            np.save(scan.directory / f"{index}.npy", descriptors)
    return cameras


def _find_scene_matches(first_pixels: Array, second_pixels: Array) -> Array:
    """Return N booleans. If most matches move, the stationary ones are on an overlay or on the vehicle."""
    is_moving = np.linalg.norm(first_pixels - second_pixels, axis=1) > MAX_STATIONARY_DISPLACEMENT
    return np.asarray(is_moving | (2 * is_moving.sum() < len(is_moving)))
