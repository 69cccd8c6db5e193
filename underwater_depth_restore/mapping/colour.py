"""Restoration of all keyframes with one water, fitted to the whole map."""

from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np

from ..common.arrays import Array, subsample_rows
from ..common.image_utils import downsample_to_fit, resize_nearest
from ..inputs.validation import CameraFrame
from ..restoration.restorer import Restorer
from ..restoration.survey import Survey
from ..settings import RestorationSettings
from ..water.illumination import BASIS_SIZE
from ..water.model import DEFAULT_RANGE_M, Water
from .exposures import ColourSamples, fit_gains
from .observations import Observations
from .sampling import sample_view
from .types import Keyframe, Reconstruction

MAX_FITTED_KEYFRAMES = 24
FITTED_SIDE_PX = 320
GAIN_SIDE_PX = 96


class KeyframeRestorer:
    """Applies one water, which is fitted unless the settings name a water file, and then the gains of `fit_gains`."""

    def __init__(self, reconstruction: Reconstruction, median_depth: float, settings: RestorationSettings) -> None:
        self.keyframes = reconstruction.keyframes
        self._median_depth = median_depth
        self._gains = np.ones((len(self.keyframes), 3))
        # A keyframe's image is undistorted sRGB, and its depth is already NaN under the mask.
        self._settings = replace(settings, mask="", linear_input=False, linear_output=False, lock_exposure=True)
        # The water's priors are in metres, so a map without scale is given a typical range.
        self._metres_per_unit = 1.0 if reconstruction.scale_source else DEFAULT_RANGE_M / median_depth
        self._restorer = Restorer(self._settings, None if settings.water_file else self._fit_water(reconstruction))
        assert self._restorer.saved_water
        self.water = self._restorer.saved_water

    def fit_gains(self, views: Iterable[Observations]) -> None:
        """`views` has the observations of some vertices by each keyframe, in order."""
        self._gains *= fit_gains(self._sample_colours(index, observed) for index, observed in enumerate(views))

    def restore_keyframe(self, keyframe_index: int, longer_side: int) -> Array:
        """Return the H x W x 3 uint8 sRGB restored image, reduced to at most `longer_side` pixels a side."""
        frame, depth_map, _ = self._load_frame(self.keyframes[keyframe_index], longer_side)
        return np.asarray(cv2.transform(self._restorer.restore(frame, depth_map), np.diag(self._gains[keyframe_index])))

    def _sample_colours(self, keyframe_index: int, observed: Observations) -> ColourSamples:
        keyframe = observed.keyframe
        colours = sample_view(self.restore_keyframe(keyframe_index, GAIN_SIDE_PX), keyframe, observed.pixels)
        positions = (observed.pixels + 0.5) / keyframe.camera.size
        return ColourSamples(observed.vertex_indices, positions, observed.depths / self._median_depth, colours)

    def _fit_water(self, reconstruction: Reconstruction) -> Water:
        survey = Survey(self._settings)
        for keyframe in subsample_rows(reconstruction.keyframes, MAX_FITTED_KEYFRAMES):
            frame, depth_map, sigma = self._load_frame(keyframe, FITTED_SIDE_PX)
            survey.add_frame(frame, False, depth_map, sigma, np.zeros((3, BASIS_SIZE)))
        return replace(survey.fit(), metric=bool(reconstruction.scale_source))

    def _load_frame(self, keyframe: Keyframe, longer_side: int) -> tuple[CameraFrame, Array, Array]:
        """Return the reduced image, z at its size, and sigma at any size. Both are in the water's metres."""
        rgb = downsample_to_fit(keyframe.load_image(), longer_side)
        frame = CameraFrame.from_image(rgb, keyframe.camera, None, self._settings)
        depth_map, sigma = keyframe.load_depth()
        return frame, resize_nearest(depth_map, frame.size) * self._metres_per_unit, sigma * self._metres_per_unit
