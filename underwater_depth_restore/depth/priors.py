"""A frame's priors: pixels of known depth. Each is a row of u, v, z in metres, and sigma in metres or NaN."""

import numpy as np

from ..common.arrays import Array, Size

MAX_FUSED_PRIORS = 440  # The solve is cubic in this, and more priors add little at the prediction's resolution.
CANDIDATES_PER_PRIOR = 20  # Subsampling first draws this many per output prior at random, to bound its cost.
BLOCK_COLUMNS = 24
BLOCK_ROWS = 16


def subsample_priors(priors: Array, size: Size, count: int = MAX_FUSED_PRIORS) -> Array:
    """Select at most `count` of N x 4 `priors`, spread over an image of `size`.

    The blocks of a grid contribute in round-robin order, each starting with its lowest relative sigma.
    """
    if len(priors) <= count:
        return priors
    candidates = priors[
        np.random.default_rng(0).choice(len(priors), min(len(priors), CANDIDATES_PER_PRIOR * count), replace=False)
    ]
    column, row = (candidates[:, :2] * (BLOCK_COLUMNS, BLOCK_ROWS) // size).T
    block = row * (BLOCK_COLUMNS + 1) + column
    order = np.lexsort((np.round(candidates[:, 3] / candidates[:, 2], 2), block))
    rank_in_block = np.empty(len(order), int)
    rank_in_block[order] = np.arange(len(order)) - np.searchsorted(block[order], block[order])
    return np.asarray(candidates[np.argsort(rank_in_block, kind="stable")[:count]])
