"""Every 3D point that the estimator knows of: tracked features, range sensors' priors and points on thin structures."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from ..common.arrays import Array
from .bundle_adjustment import InformationForm
from .trajectory import scale_about


class Source(IntEnum):
    FEATURE = 0  # Tracked in each frame, and refined by bundle adjustment.
    SENSOR = 1  # This and the next stay where they were measured.
    EDGE = 2


@dataclass(frozen=True)
class LandmarkConfig:
    # Of a feature's log depth about the network's. It is wide because the network's errors are correlated.
    prior_sigma: float = 0.35
    prior_cauchy_scale: float = 2.0  # The error, in those sigmas, at which that prior has half weight.
    max_triangulated_sigma: float = 0.15  # A feature with a larger sigma has too little parallax to give depth.
    max_age_s: float = 10.0  # Of a landmark that is not tracked.
    sigma_growth: float = 0.01  # Of such a landmark's log depth, per second.
    untracked_sigma_growth: float = 0.2  # The same while the camera's motion is unknown.


CONFIG = LandmarkConfig()
MAX_KEYFRAMES = 9


@dataclass
class LandmarkMap:
    """Each array has a row for each of N landmarks. Positions are in the map's frame, in estimated metres."""

    positions: Array  # N x 3.
    information: Array  # N x 3 x 3 inverse covariance, for exact poses. Features only.
    depth_sigmas: Array  # Of the log depth, with the poses' uncertainty.
    sources: Array
    stamps: Array  # At which each was added.
    keyframe_counts: Array  # How many keyframes have observed it.
    is_inlier: Array  # Whether it moves as a static point would.
    pixels: Array  # N x 2 in the newest frame, at the tracker's size. This and the rest are for features only.
    observations: Array  # N x MAX_KEYFRAMES x 2, ending with the newest keyframe's. NaN where not observed.
    prior_planes: Array  # N x 4, whose product with (x, y, z, 1) is the ratio of the depth to the network's.

    @classmethod
    def from_points(
        cls, points: Array, sigmas: Array | float, source: Source, pose: Array, stamp: float
    ) -> "LandmarkMap":
        """From N x 3 `points` in the frame of a camera with this world-from-camera `pose`."""
        count = len(points)
        return cls(
            positions=points @ pose[:3, :3].T + pose[:3, 3],
            information=np.zeros((count, 3, 3)),
            depth_sigmas=np.full(count, sigmas, float),
            sources=np.full(count, source),
            stamps=np.full(count, stamp, float),
            keyframe_counts=np.ones(count, int),
            is_inlier=np.ones(count, bool),
            pixels=np.zeros((count, 2)),
            observations=np.full((count, MAX_KEYFRAMES, 2), np.nan),
            prior_planes=get_image_plane(pose) / points[:, 2:],
        )

    @classmethod
    def make_empty(cls) -> "LandmarkMap":
        return cls.from_points(np.empty((0, 3)), 0.0, Source.FEATURE, np.eye(4), 0.0)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def is_triangulated(self) -> Array:
        """N booleans: the features whose depth parallax has measured."""
        return np.asarray((self.sources == Source.FEATURE) & (self.depth_sigmas < CONFIG.max_triangulated_sigma))

    def select(self, mask: Array) -> "LandmarkMap":
        return self if mask.all() else LandmarkMap(*(getattr(self, field.name)[mask] for field in fields(self)))

    def concatenate(self, other: "LandmarkMap") -> "LandmarkMap":
        if not len(self) or not len(other):
            return other if len(other) else self
        names = [field.name for field in fields(self)]
        return LandmarkMap(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))

    def age(self, stamp: float, elapsed_s: float, is_tracking: bool) -> "LandmarkMap":
        """These untracked landmarks `elapsed_s` later, at `stamp`: with larger sigmas, and without the expired ones."""
        aged = self.select(stamp - self.stamps < CONFIG.max_age_s)
        growth = CONFIG.sigma_growth if is_tracking else CONFIG.untracked_sigma_growth
        aged.depth_sigmas = aged.depth_sigmas + growth * elapsed_s
        return aged

    def get_depths(self, pose: Array) -> Array:
        """Each landmark's z in the camera with this world-from-camera `pose`."""
        return np.asarray((self.positions - pose[:3, 3]) @ pose[:3, 2])

    def rescale(self, factor: float, origin: Array) -> None:
        """Multiply all distances from `origin` by `factor`, except those that a range sensor measured."""
        normals = self.prior_planes[:, :3]
        self.positions = scale_about(
            self.positions, np.where(self.sources == Source.SENSOR, 1, factor)[:, None], origin
        )
        self.information = self.information / factor**2
        offsets = self.prior_planes[:, 3] + (1 - 1 / factor) * normals @ origin
        self.prior_planes = np.column_stack([normals / factor, offsets])

    def linearise_depth_priors(self, positions: Array) -> InformationForm:
        """The network's prior on each feature's log depth, as normal equations at these N x 3 `positions`."""
        normals = self.prior_planes[:, :3]
        ratios = (np.einsum("ni,ni->n", normals, positions) + self.prior_planes[:, 3]).clip(1e-3)
        errors = -np.log(ratios)
        jacobians = normals / ratios[:, None]
        weighted = jacobians / (CONFIG.prior_sigma**2 + (errors / CONFIG.prior_cauchy_scale) ** 2)[:, None]
        return InformationForm(weighted[:, :, None] * jacobians[:, None], weighted * errors[:, None])


def get_image_plane(pose: Array) -> Array:
    """The 4 numbers whose product with a world point (x, y, z, 1) is its z in the camera with this `pose`."""
    return np.append(pose[:3, 2], -pose[:3, 2] @ pose[:3, 3])
