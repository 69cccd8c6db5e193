"""The two papers' evaluation protocols, and their published scores on the full test sets."""

from typing import Any, NamedTuple

from .summary import Row

PUBLISHED_DISCLAIMER = "These scores are from the paper's full test sets. They were not measured on these frames."


class Paper(NamedTuple):
    title: str
    options: dict[str, Any]  # Defaults for the options of `uwdr evaluate`.
    remark: str
    tables: list[list[Row]]


def _build_table(
    columns: tuple[str, ...], dataset_names: tuple[str, ...], scores_by_method: dict[str, tuple[float, ...]]
) -> list[Row]:
    """Each tuple in `scores_by_method` has all `columns` for the first of `dataset_names`, then for the next."""
    return [
        {"data set": name, "method": method, "source": "published"} | dict(zip(columns, dataset_scores, strict=True))
        for index, name in enumerate(dataset_names)
        for method, scores in scores_by_method.items()
        if (dataset_scores := scores[index * len(columns) : (index + 1) * len(columns)])
    ]


_UMDEPTH_DEPTH = _build_table(
    ("abs_rel", "sq_rel", "rmse", "delta1", "delta2", "delta3"),
    ("FLSea", "Sea-thru"),
    {
        "Monodepth2": (0.798, 0.339, 0.247, 0.293, 0.549, 0.744, 0.979, 0.395, 0.320, 0.338, 0.591, 0.776),
        "Manydepth": (1.197, 0.530, 0.308, 0.328, 0.639, 0.861, 1.445, 0.673, 0.315, 0.437, 0.667, 0.814),
        "LapDepth": (0.977, 0.393, 0.253, 0.478, 0.749, 0.875, 1.488, 0.740, 0.298, 0.486, 0.711, 0.841),
        "UDepth": (1.355, 0.725, 0.363, 0.356, 0.632, 0.846, 1.517, 0.760, 0.319, 0.485, 0.683, 0.816),
        "UMdepth": (0.747, 0.272, 0.228, 0.543, 0.756, 0.884, 0.784, 0.277, 0.183, 0.602, 0.829, 0.918),
    },
)
_UMDEPTH_COLOUR = _build_table(
    ("ssim", "psnr"),
    ("FLSea", "UIEB", "UIEB-S"),
    {
        "CLAHE": (0.8592, 20.85, 0.8794, 20.66, 0.8712, 19.06),
        "IBLA": (0.8704, 25.24, 0.6002, 15.91, 0.7039, 18.48),
        "ULAP": (0.6103, 16.78, 0.7576, 19.69, 0.7756, 20.10),
        "UWCNN": (0.6984, 17.78, 0.7246, 18.11, 0.7399, 17.74),
        "FUnIE-GAN": (0.8237, 22.16, 0.7615, 20.35, 0.7673, 20.50),
        "U-Transformer": (0.7804, 22.65, 0.7399, 20.10, 0.8395, 20.49),
        "UMdepth": (0.8730, 24.09, 0.8868, 21.67, 0.8954, 23.35),
    },
)
_BENCHMARK = _build_table(
    ("abs_rel", "delta1"),
    ("SQUID", "FLSea canyons", "FLSea Red Sea"),
    {
        "ZoeDepth": (1.3214, 0.0968, 1.5907, 0.2345, 1.3335, 0.2109),
        "Metric3D V2 ViT-S": (1.3059, 0.1680, 1.5331, 0.0967, 0.8130, 0.2136),
        "Depth Pro": (3.2185, 0.1678, 0.9858, 0.1557, 0.3888, 0.3772),
        "UW-Depth": (0.4948, 0.3446),
        "Depth Anything V2 ViT-S": (0.5242, 0.2054, 0.3576, 0.4463, 0.2569, 0.4722),
        "Depth Anything V2 ViT-S, fine-tuned": (0.4465, 0.3204, 0.3620, 0.4683, 0.2266, 0.6170),
        "Depth Anything V2 ViT-B": (0.4495, 0.2649, 0.2447, 0.5696, 0.2471, 0.4301),
        "Depth Anything V2 ViT-L": (0.3390, 0.2896, 0.2269, 0.6363, 0.2307, 0.4812),
        "UniDepth V2 ViT-S": (0.4012, 0.4789, 0.2233, 0.6763, 0.1524, 0.8122),
        "UniDepth V2 ViT-B": (0.3638, 0.4725, 0.1276, 0.8844, 0.1045, 0.9167),
        "UniDepth V2 ViT-L": (0.3222, 0.5201, 0.1156, 0.9109, 0.0932, 0.9439),
    },
)
UNLIMITED_CAPS = (1000.0,)

PAPERS = {
    "umdepth": Paper(
        "the UMdepth paper, Tables 1 to 3",
        {"prior_source": "sift", "prior_counts": [200], "threshold_base": 1.5, "caps": UNLIMITED_CAPS},
        "Its depth errors seem to be on normalised depth, so they are not comparable with errors in metres.",
        [_UMDEPTH_DEPTH, _UMDEPTH_COLOUR],
    ),
    "benchmark": Paper(
        "the underwater benchmark of Depth Anything V2, Tables 1 and 2",
        {"prior_counts": [0], "threshold_base": 1.25, "caps": UNLIMITED_CAPS},
        "Its protocol is metric depth from one image, with no priors and no alignment, at every true depth.",
        [_BENCHMARK],
    ),
}
