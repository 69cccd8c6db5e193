"""Multi-view stereo as a stage of the forward pass: one plane sweep against one earlier keyframe."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..geometry.camera import compute_nearest_indices
from ..tracking.keyframe_images import KeyframeImages, get_unoccluded_image
from ..tracking.visual_odometry import VisualOdometry
from .coarse import CoarseDepth, upsample_2x
from .multi_view_stereo import compute_parallaxes
from .plane_sweep import DepthPrior, View, sweep_planes


@dataclass(frozen=True)
class LiveStereoConfig:
    target_parallax: float = 0.08  # As from `compute_parallaxes`. The keyframe that is nearest to it is matched.
    min_parallax: float = 0.02
    min_triangulated: int = 20  # With fewer features, the poses are too poor.
    step_px: float = 0.8  # Between offsets, in the tracker's image.
    # In cells. The correction's mean over such a square is removed: priors and features measure that better.
    high_pass_side: int = 61
    min_mean_confidence: float = 0.05
    max_residual: float = 0.1  # Of a feature's log depth against the fused depth. Larger ones are clipped.


CONFIG = LiveStereoConfig()


def add_stereo_detail(
    depth: CoarseDepth, odometry: VisualOdometry, keyframes: KeyframeImages, features: Array, size: Size
) -> CoarseDepth:
    """Return `depth` refined by parallax. Its sigma must exclude the errors that all cells share.

    features: N x 4 triangulated features, in an image of `size`.
    """
    camera = keyframes.camera
    if camera is None or len(features) < CONFIG.min_triangulated:
        return depth
    images, poses = keyframes.get_views(odometry)
    reference = View(get_unoccluded_image(odometry), camera, odometry.pose)
    parallaxes = compute_parallaxes(reference, poses, depth.log_depth)
    if not (parallaxes > CONFIG.min_parallax).any():
        return depth
    index = np.argmin(np.abs(parallaxes - CONFIG.target_parallax) / (parallaxes + CONFIG.target_parallax))
    step = CONFIG.step_px / (camera.fx * parallaxes[index])
    prior = DepthPrior(depth.log_depth.astype(np.float32), upsample_2x(depth.sigma.astype(np.float32)))
    stereo = sweep_planes(reference, [View(images[index], camera, poses[index])], prior.log_depth, step, prior)
    correction = stereo.log_depth - prior.log_depth
    window = CONFIG.high_pass_side, CONFIG.high_pass_side
    mean_correction = cv2.blur(correction, window) / (cv2.blur(stereo.confidence, window) + CONFIG.min_mean_confidence)
    correction -= stereo.confidence * mean_correction
    gain = _estimate_gain(correction, prior.log_depth, features, size)
    sigma_change = cv2.resize(stereo.sigma, get_image_size(depth.sigma)) - depth.sigma
    return depth._replace(log_depth=prior.log_depth + gain * correction, sigma=depth.sigma + gain * sigma_change)


def _estimate_gain(correction: Array, log_depth: Array, features: Array, size: Size) -> float:
    """Return the factor on `correction`, from 0 to 1, that best explains the `features`' residuals from `log_depth`.

    It is near 0 where a poor pose or a periodic texture, such as a net, gives confident but false matches.
    """
    cells = compute_nearest_indices(features[:, :2], size, get_image_size(log_depth))
    residuals = np.log(features[:, 2]) - log_depth[cells]
    residuals = (residuals - np.median(residuals)).clip(-CONFIG.max_residual, CONFIG.max_residual)
    samples = correction[cells]
    return float(np.clip(samples @ residuals / (samples @ samples + 1e-9), 0, 1))
