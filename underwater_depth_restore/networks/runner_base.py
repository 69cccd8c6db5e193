"""The pre- and post-processing that is common to the ONNX and torch runners."""

from abc import ABC, abstractmethod

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import compute_fitted_size, downsample
from ..geometry.camera import Camera
from . import network_io

HEURISTIC_MAP_WIDTH = 144  # Networks that output only depth are fused at about this width.


class NativeRunner(ABC):
    """Runs a network from `uwdr train`. Its attributes are those of `DepthNetwork`."""

    input_size: Size
    map_size: Size
    has_full_output: bool
    metric_priors: bool

    def get_prediction_size(self, image_size: Size) -> Size:
        return self.map_size if self.has_full_output else get_heuristic_prediction_size(self.map_size)

    @abstractmethod
    def run_inference(self, inputs: dict[str, Array]) -> Array:
        """Return the B x C x h x w output for "image" (B x H x W x 3 uint8), "rays" and "priors" (B x 2 x h x w)."""

    def __call__(self, rgb: Array, resized_rgb: Array, camera: Camera, priors: Array) -> Array:
        prior_maps = network_io.make_prior_maps(priors, camera.size, self.map_size, self.metric_priors)
        output = self.run_inference(
            {
                "image": resized_rgb[None],
                "rays": network_io.compute_ray_map(camera, self.map_size)[None],
                "priors": prior_maps[None],
            }
        )[0]
        return output if self.has_full_output else log_depth_to_prediction(output[0])


def get_heuristic_prediction_size(map_size: Size) -> Size:
    return compute_fitted_size(map_size, HEURISTIC_MAP_WIDTH, min_side=2)


def log_depth_to_prediction(log_depth: Array) -> Array:
    """Downsample the H x W `log_depth` to the fusion's size, and add heuristic error channels."""
    return network_io.make_heuristic_prediction(
        downsample(log_depth, get_heuristic_prediction_size(get_image_size(log_depth)))
    )
