"""Online estimation from video: the water, from surfaces whose range changes, and the illumination field."""

import numpy as np

from ..common.arrays import Array
from ..common.clock import FrameClock
from ..inputs.validation import CameraFrame
from ..settings import RestorationSettings
from ..tracking.flow import Flow
from ..water.fitting import fit_water
from ..water.illumination_fitting import IlluminationEstimator, View, compute_relief
from ..water.multi_view import MultiViewWaterEstimator, ObservationPairs
from ..water.samples import PixelSamples
from .correction import STILL_STRENGTH, VIDEO_STRENGTH, Correction
from .patch_tracking import PatchTracker
from .planning import plan_correction
from .white_balance import WhiteBalanceStabilizer

# As fractions of the image. A vehicle that holds station moves less than the first.
SAME_VIEW_DISPLACEMENT = 0.04
NEW_VIEW_DISPLACEMENT = 0.4
DARK_OFFSET = 0.004  # In linear light. Corners that are darker than this hold more noise than scene, and stay dim.


class OnlineWaterEstimator:
    """For one sequence. It is called a few times a second."""

    def __init__(self) -> None:
        self._patch_tracker = PatchTracker()
        self._multi_view = MultiViewWaterEstimator()
        self._illumination = IlluminationEstimator()
        self._previous: Correction | None = None
        self._white_balance = WhiteBalanceStabilizer()
        self._clock = FrameClock()
        self._counted_novelty = 0.0  # The view novelty so far, since the patches were detected.

    def estimate_correction(
        self, frame: CameraFrame, samples: PixelSamples, flow: Flow | None, settings: RestorationSettings
    ) -> Correction:
        """Return the correction for `frame`. `flow` is from the frame of the previous call."""
        illumination = self._illumination.coefficients
        pairs = None
        is_still = frame.stamp is None
        elapsed = self._clock.advance(frame.stamp)
        if not is_still:
            pairs = self._patch_tracker.track_patches(
                frame.scene_mask.inpaint_occluded(frame.rgb), settings.linear_input, samples, flow
            )
            view_novelty = self._update_view_novelty()
            if self._patch_tracker.is_lost:  # This may be another dive.
                self._white_balance = WhiteBalanceStabilizer()
                self._multi_view.discount_information()
            if self._previous:
                illumination = self._update_estimators(pairs, view_novelty, samples, self._previous)
        samples = samples.correct_illumination(illumination)
        water = fit_water(samples, settings.water_type, settings.veiling_light, settings.lighting)
        water = self._multi_view.refine_water(water.replace_illumination(illumination), settings.water_type != "auto")
        self._previous = plan_correction(water, samples, STILL_STRENGTH if is_still else VIDEO_STRENGTH, settings)
        return self._white_balance.stabilize(
            self._previous, pairs, self._patch_tracker.is_reinitialised, elapsed or 0.0
        )

    def _update_view_novelty(self) -> float:
        """Return the fraction of a view that this frame adds to the earlier ones."""
        patches = self._patch_tracker
        total_novelty = float(np.interp(patches.displacement, (SAME_VIEW_DISPLACEMENT, NEW_VIEW_DISPLACEMENT), (0, 1)))
        view_novelty = max(total_novelty - self._counted_novelty, 0)
        self._counted_novelty = 0.0 if patches.is_reinitialised else max(total_novelty, self._counted_novelty)
        # Patches are also lost when something swims past a camera that has not moved.
        return (
            0.0
            if patches.is_reinitialised and not self._illumination.register_view(patches.tracker.image)
            else view_novelty
        )

    def _update_estimators(
        self, pairs: ObservationPairs | None, view_novelty: float, samples: PixelSamples, previous: Correction
    ) -> Array:
        """Return the illumination field's coefficients for this frame."""
        if pairs:
            pairs = pairs._replace(
                first=pairs.first.correct_illumination(previous.water.illumination),
                current=pairs.current.correct_illumination(previous.water.illumination),
            )
            self._multi_view.add_pairs(pairs, previous.water)
            if self._patch_tracker.displacement > SAME_VIEW_DISPLACEMENT:
                self._illumination.add_pairs(pairs, previous.water)
        if not view_novelty and not self._illumination.coefficients.any():
            return self._illumination.coefficients
        view = build_view(samples, previous)
        if view_novelty and len(view.cell_indices):
            self._illumination.add_view(view, view_novelty)
        return self._illumination.scale_to_view(view)


def build_view(samples: PixelSamples, correction: Correction) -> View:
    near = samples.select(np.flatnonzero(samples.ranges <= 1.5 * correction.max_range))
    corrected = near.correct_illumination(correction.water.illumination)
    at_reference = correction.to_reference_range(corrected.colours, corrected.ranges).clip(0)
    range_gain = (at_reference + DARK_OFFSET) / (corrected.colours + DARK_OFFSET)
    return View(np.log((near.colours + DARK_OFFSET) * range_gain), near.cell_indices, compute_relief(samples))
