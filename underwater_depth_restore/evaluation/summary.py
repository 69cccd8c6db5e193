"""Aggregation of an evaluation's rows, each of which holds one method's scores on one frame."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from ..common.tables import get_column_names

Row = dict[str, Any]
ALL_SCENES = "all"
GROUP_COLUMNS = ("scene", "method", "priors", "cap_m")
NON_SCORE_COLUMNS = (*GROUP_COLUMNS, "frame", "time", "charts")
HIGHER_IS_BETTER = ("delta1", "delta2", "delta3", "psnr", "ssim", "uiqm", "uciqe", "colour_spread")
GAUSSIAN_COVERAGE = {"within_1_sigma": 0.683, "within_2_sigma": 0.954}
RECORDED_NAME = "recorded"


def get_comparison_group(row: Row, rows: list[Row]) -> tuple[Any, ...]:
    """Rows of one table are comparable if this is equal: their scene, cap, data set and prior count.

    A depth method that takes no priors is in the group of 0 priors. A restoration method that takes none is in the
    group of the table's lowest count. A live run's priors are unknown, so its depth is in a group of its own.
    """
    priors = row.get("priors")
    if not priors and "cap_m" in row:
        priors = "unknown" if row["method"] == RECORDED_NAME else "0"
    elif not priors:
        counts = (other["priors"] for other in rows if other.get("priors"))
        priors = min(counts, key=lambda count: math.inf if count == "all" else int(count), default="")
    return row.get("scene"), row.get("cap_m"), row.get("data set"), priors


def group_comparable_rows(rows: list[Row]) -> list[list[Row]]:
    """The rows by `get_comparison_group`, in the order of first appearance."""
    groups = defaultdict(list)
    for row in rows:
        groups[get_comparison_group(row, rows)].append(row)
    return list(groups.values())


def is_best(row: Row, score: str, group: list[Row]) -> bool:
    """Whether `row` has the best `score` of several in `group`. For a coverage, that is the nearest to a Gaussian's."""
    if not isinstance(row.get(score), float):
        return False

    def compute_cost(value: float) -> float:
        if score in GAUSSIAN_COVERAGE:
            return abs(value - GAUSSIAN_COVERAGE[score])
        return -value if score in HIGHER_IS_BETTER else value

    costs = [compute_cost(other[score]) for other in group if score in other]
    return len(costs) > 1 and compute_cost(row[score]) == min(costs)


def format_label(row: Row) -> str:
    return f"{row['method']}, {row['priors']} priors" if row["priors"] else str(row["method"])


def summarise_rows(rows: list[Row]) -> list[Row]:
    """Aggregate `rows` over frames: for all scenes together, and then for each scene if there are several."""
    regrouped = [row | {"scene": ALL_SCENES} for row in rows]
    if len({row["scene"] for row in rows}) > 1:
        regrouped += [row | {"scene": f"{row['scene']}/"} for row in rows]
    groups: dict[tuple[tuple[str, str], ...], list[Row]] = defaultdict(list)
    for row in regrouped:
        groups[tuple((name, row[name]) for name in GROUP_COLUMNS if name in row)].append(row)
    return [
        {
            **dict(key),
            "frames": len(group),
            **{
                name: _aggregate_score(group, name) for name in get_column_names(group) if name not in NON_SCORE_COLUMNS
            },
        }
        for key, group in groups.items()
    ]


def _aggregate_score(rows: list[Row], score: str) -> float:
    """Return the mean of `score` over the rows that have it: weighted by chart count, or the median for time."""
    scored_rows = [row for row in rows if score in row]
    if score == "ms":  # The median excludes the first frame's model loading.
        return float(np.quantile([row[score] for row in scored_rows], 0.5, method="lower"))
    weights = [row["charts"] for row in scored_rows] if score in ("grey_error", "colour_spread") else None
    return float(np.average([row[score] for row in scored_rows], weights=weights))
