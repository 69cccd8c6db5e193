"""The base class of the networks that can be trained, saved and exported."""

from typing import Any, ClassVar

from torch import Tensor, nn

from ..common.arrays import Size


class DepthNetwork(nn.Module):
    config_type: ClassVar[type]  # Dataclass of the constructor's first argument. Checkpoints store it as JSON.
    config: Any
    input_size: Size  # Of `image`, in pixels.
    map_size: Size  # Of `rays`, `priors` and the output, in cells.
    has_full_output = False  # True: all of `network_io`'s channels. False: log depth only.
    prefers_bfloat16 = False  # Whether it is large enough to run faster in bfloat16, with no loss of accuracy.
    uses_priors = False  # Whether `forward` reads its `priors` argument.
    metric_priors = False  # The `is_metric` argument of `network_io.make_prior_maps`.

    def forward(self, image: Tensor, rays: Tensor, priors: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the B x C x h x w prediction, and the B x bins depth bin centres in metres (None without bins).

        `image` is B x 3 x H x W sRGB, from 0 to 255. `rays` and `priors` are B x 2 x h x w, from
        `network_io.compute_ray_map` and `network_io.make_prior_maps`. C is 1 unless `has_full_output`.
        """
        raise NotImplementedError

    def select_attention_kernel(self, device_type: str, use_bfloat16: bool) -> None:
        """Select the fastest attention kernel for `device_type` and precision. Call it once, before `forward`."""

    def is_downloaded(self, name: str) -> bool:
        """Whether state_dict entry `name` comes unchanged from a model hub, so that checkpoints omit it."""
        return False
