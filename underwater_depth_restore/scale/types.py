"""Scale as a Gaussian on the log of a factor on depth."""

from typing import NamedTuple

from ..networks.network_io import SCALE_SIGMA


class Scale(NamedTuple):
    """The default is the prior for the network's own scale."""

    log_scale: float = 0.0
    sigma: float = SCALE_SIGMA


class ScaleMeasurement(NamedTuple):
    """One source's factor on the map's depths."""

    source: str
    scale: Scale
    stamp: float | None  # Of the reading. A repeated stamp adds no information. None for a still.
    is_dense: bool = False  # It rests on many priors, so it is rarely an outlier and soon outweighs older readings.
    label: str = "carried"  # The `scale_source` that it gives to later frames, while it is fresh.
