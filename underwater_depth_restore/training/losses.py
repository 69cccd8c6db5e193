"""The papers' losses, and the fusion loss that trains the shipped network.

`depth` and `truth` are B x h x w z in metres, and `log_depth` is its log. `truth` is 0 where unknown.
`prediction` is B x CHANNEL_COUNT x h x w.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ..networks import network_io
from .data import Batch
from .priors import IGNORED_SIGMA

FULL_WEIGHT_DEPTH_M = 8  # Errors beyond it are down-weighted: near obstacles matter most to a vehicle.
# Weights of the fusion loss's terms.
SIGMA_WEIGHT = 0.08
SHAPE_WEIGHT = 2.0
SCALE_WEIGHT = 0.15
OPEN_WATER_WEIGHT = 0.5


def _compute_frame_means(values: Tensor, weights: Tensor) -> Tensor:
    """Return each frame's mean of `values`, weighted by `weights` (booleans or floats)."""
    return (values * weights).flatten(1).sum(1) / weights.flatten(1).sum(1).clamp(min=1)


def compute_rmse(depth: Tensor, truth: Tensor) -> Tensor:
    """Return each frame's root mean square error in metres, averaged over the batch."""
    return (_compute_frame_means((depth - truth) ** 2, truth > 0) + 1e-12).sqrt().mean()


def compute_berhu_loss(depth: Tensor, truth: Tensor) -> Tensor:
    """Return the reverse Huber loss: absolute up to a fifth of the frame's largest error, and quadratic above."""
    error = (depth - truth).abs() * (truth > 0)
    threshold = 0.2 * error.detach().amax((1, 2), True) + 1e-9
    return _compute_frame_means(
        torch.where(error <= threshold, error, (error**2 + threshold**2) / (2 * threshold)), truth > 0
    ).mean()


def compute_silog_loss(depth: Tensor, truth: Tensor, scale_invariance: float = 0.85) -> Tensor:
    """Return the mean squared log error minus `scale_invariance` times its squared mean. At 1 it ignores scale."""
    error = truth.clamp(min=1e-3).log() - depth.log()
    return (
        _compute_frame_means(error**2, truth > 0) - scale_invariance * _compute_frame_means(error, truth > 0) ** 2
    ).mean()


def compute_chamfer_loss(centres: Tensor, truth: Tensor) -> Tensor:
    """Return the bidirectional squared Chamfer distance between the B x bins `centres` (metres) and `truth`.

    Means replace the paper's sums, which grow with the image size.
    """
    truth = truth[:, ::4, ::4].flatten(1)
    is_known = truth > 0
    squared_distances = (truth[:, :, None] - centres[:, None]) ** 2
    to_truth = squared_distances.masked_fill(~is_known[:, :, None], 1e9).amin(1).mean(1) * is_known.any(1)
    return (to_truth + _compute_frame_means(squared_distances.amin(2), is_known)).mean()


def compute_paper_loss(depth: Tensor, centres: Tensor, truth: Tensor, alpha: float = 0.5) -> Tensor:
    """Return the UMdepth paper's equation 11. `alpha` is the weight of SILog against the three absolute losses."""
    absolute = (
        compute_rmse(depth, truth) + compute_berhu_loss(depth, truth) + compute_chamfer_loss(centres, truth)
    ) / 3
    return (1 - alpha) * absolute + alpha * compute_silog_loss(depth, truth)


def compute_shape_loss(log_depth: Tensor, truth: Tensor) -> Tensor:
    """Return the error of `log_depth`'s gradients at several spacings. It ignores scale and penalises blurred edges."""
    error = log_depth - truth.clamp(min=1e-3).log()
    is_known = truth > 0
    spacings = [spacing for spacing in (1, 3, 9, 27) if 4 * spacing <= min(truth.shape[1:])]
    total = error.new_zeros(())
    for spacing in spacings:
        for errors, mask in ((error, is_known), (error.mT, is_known.mT)):
            total = (
                total
                + _compute_frame_means(
                    (errors[:, spacing:] - errors[:, :-spacing]).abs(), mask[:, spacing:] & mask[:, :-spacing]
                ).mean()
            )
    return total / (2 * len(spacings))


def fuse_priors(prediction: Tensor, priors: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return B x Q log depth and its sigma at `queries`: a differentiable form of `depth.fusion`'s regression.

    `priors` (B x N x 4) and `queries` (B x Q x 3) are as in `Batch`.
    """

    def sample_prediction(points: Tensor) -> Tensor:
        sampled = functional.grid_sample(prediction, points[:, None, :, :2], padding_mode="border", align_corners=False)
        return sampled[:, :, 0].mT

    def compute_covariance(a: Tensor, b: Tensor) -> Tensor:
        embedding_a = a[..., network_io.EMBEDDING]
        embedding_b = b[..., network_io.EMBEDDING]
        squared_distances = (
            (embedding_a**2).sum(2)[:, :, None] + (embedding_b**2).sum(2)[:, None] - 2 * embedding_a @ embedding_b.mT
        )
        sigma_products = a[..., network_io.CORRELATED_SIGMA, None] * b[:, None, :, network_io.CORRELATED_SIGMA]
        correlated = sigma_products * network_io.compute_correlation(squared_distances.clamp(min=1e-6).sqrt())
        return (
            correlated + a[..., network_io.ERROR_MODES] @ b[..., network_io.ERROR_MODES].mT + network_io.SCALE_SIGMA**2
        )

    at_priors = sample_prediction(priors)
    at_queries = sample_prediction(queries)
    noise = torch.diag_embed(
        at_priors[..., network_io.INDEPENDENT_SIGMA] ** 2 + priors[..., 3] ** 2 + network_io.JITTER
    )
    cholesky_factor = torch.linalg.cholesky_ex((compute_covariance(at_priors, at_priors) + noise).double())[0]
    identity = torch.eye(cholesky_factor.shape[1], dtype=cholesky_factor.dtype, device=cholesky_factor.device)
    whitening = torch.linalg.solve_triangular(cholesky_factor, identity, upper=False).float()
    whitened_cross_covariance = compute_covariance(at_queries, at_priors) @ whitening.mT
    correction = whitened_cross_covariance @ (
        whitening @ (priors[..., 2].log() - at_priors[..., network_io.LOG_DEPTH])[..., None]
    )
    variance = (
        (at_queries[..., network_io.CORRELATED_SIGMA : network_io.ERROR_MODES.stop] ** 2).sum(2)
        + network_io.SCALE_SIGMA**2
        - (whitened_cross_covariance**2).sum(2)
    )
    return at_queries[..., network_io.LOG_DEPTH] + correction[..., 0], variance.clamp(min=1e-5).sqrt()


def compute_scale_error(log_depth: Tensor, truth: Tensor) -> Tensor:
    """Return each frame's mean error in log depth."""
    return _compute_frame_means(log_depth - truth.clamp(min=1e-3).log(), truth > 0)


def align_to_label_scale(prediction: Tensor, batch: Batch) -> Tensor:
    """Return `prediction`, with its depth rescaled to the label's in frames whose label is not metric."""
    log_scale_error = compute_scale_error(prediction[:, network_io.LOG_DEPTH], batch.depth) * (1 - batch.is_metric)
    return torch.cat([prediction[:, :1] - log_scale_error[:, None, None, None], prediction[:, 1:]], 1)


def compute_fusion_loss(prediction: Tensor, batch: Batch) -> Tensor:
    """Return the fused depth's error and Laplace negative log-likelihood, plus shape, scale and open-water losses."""
    log_depth, sigma = fuse_priors(prediction, batch.priors, batch.queries)
    truth = batch.queries[..., 2]
    prior_count = (batch.priors[..., 3] < IGNORED_SIGMA).sum(1)
    error = (log_depth - truth.clamp(min=1e-3).log()).abs()
    weight = (
        (truth > 0) * (FULL_WEIGHT_DEPTH_M / truth.clamp(min=FULL_WEIGHT_DEPTH_M)) ** 2 * (prior_count > 0)[:, None]
    )
    fused_loss = (
        _compute_frame_means(error, weight) * (0.3 + prior_count) ** 0.3
    ).mean()  # Offsets the fall in error with prior_count.
    # A teacher's depth is smoother than the truth, so it would train sigma too small.
    sigma_loss = _compute_frame_means(
        2**0.5 * error / sigma + sigma.log(), weight * batch.is_ground_truth[:, None]
    ).mean()

    raw_log_depth = prediction[:, network_io.LOG_DEPTH]
    scale_loss = (
        compute_scale_error(raw_log_depth, batch.depth).abs().mean()
    )  # Symmetric in log depth, so scale is unbiased.
    water_loss = functional.binary_cross_entropy_with_logits(
        prediction[:, network_io.OPEN_WATER], batch.open_water.clamp(min=0), reduction="none"
    )
    return (
        fused_loss
        + SIGMA_WEIGHT * sigma_loss
        + SHAPE_WEIGHT * compute_shape_loss(raw_log_depth, batch.depth)
        + SCALE_WEIGHT * scale_loss
        + OPEN_WATER_WEIGHT * _compute_frame_means(water_loss, batch.open_water >= 0).mean()
    )


def compute_loss(name: str, output: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
    """Return the loss `name` (`Recipe.loss`) of `output`, the network's prediction and bin centres for `batch`."""
    prediction = align_to_label_scale(output[0], batch)
    centres = output[1]
    if name == "fusion":
        return compute_fusion_loss(prediction, batch)
    depth = prediction[:, network_io.LOG_DEPTH].exp()
    if name == "paper":
        return compute_paper_loss(depth, centres, batch.depth)
    return (compute_silog_loss(depth, batch.depth, 0.5) + 1e-9).sqrt()  # Depth Anything's form of it.
