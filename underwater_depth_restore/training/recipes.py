"""Training recipes. Every field is also an option of `uwdr train`."""

from dataclasses import dataclass, replace

from ..common.errors import InputError
from ..common.options import ValidatedConfig, option


@dataclass(frozen=True)
class Recipe(ValidatedConfig):
    """The defaults train UMdepth on a CPU."""

    network: str = option("umdepth", "The network to train.", choices=("umdepth", "umdepth-paper", "depth-anything"))
    start: str = option(
        "",
        "A checkpoint or shipped model to start from. For Depth Anything, also a hub name or transformers directory.",
    )
    width: int = option(288, "Input width in pixels.", 28, 4096)
    height: int = option(192, "Input height in pixels.", 28, 4096)
    epochs: float = option(20.0, "Passes over the training frames.", 0, 1e4)
    steps: int = option(0, "Batches to train on, instead of `epochs` when not 0.", 0, 10**9)
    batch: int = option(16, "Frames in a batch, for each process.", 1, 4096)
    learning_rate: float = option(2e-3, "The peak learning rate.", 0, 1)
    encoder_rate: float = option(
        0.4, "The encoder's learning rate, as a fraction of the other layers'. 0 freezes it.", 0, 1
    )
    weight_decay: float = option(0.02, "Decoupled weight decay.", 0, 1)
    warm_up: float = option(0.01, "The fraction of training over which the learning rate rises linearly.", 0, 1)
    cosine: bool = option(True, "Decay the learning rate to zero on a cosine schedule.")
    optimizer: str = option(
        "muon", "Muon for matrices and AdamW for the rest, or AdamW for all.", choices=("muon", "adamw")
    )
    loss: str = option(
        "fusion",
        "The loss on the fused depth, the UMdepth paper's four losses, or SiLog.",
        choices=("fusion", "paper", "silog"),
    )
    priors: str = option(
        "varied",
        "Dropped, clustered and corrupted; the paper's 200 SIFT points; or none.",
        choices=("varied", "sift", "none"),
    )
    augment: str = option(
        "all",
        "Crops and flips (geometry); with illumination and greyscale (colour); with pasted objects and other water "
        "colours (all); or none.",
        choices=("all", "geometry", "colour", "none"),
    )
    balance: float = option(0.5, "At 0 all frames are sampled equally often, and at 1 all data directories are.", 0, 1)
    attention: bool = option(True, "UMdepth: use CSHAM.")
    pretrained: bool = option(True, "UMdepth: start the encoder from ImageNet weights, which are downloaded.")
    fixed_filters: bool = option(
        True, "UMdepth: freeze the encoder's first layers and depthwise filters, which a CPU trains slowly."
    )
    frozen: float = option(0.5, "Depth Anything: the fraction of the encoder that stays frozen.", 0, 1)
    adapter_rank: int = option(
        0, "Depth Anything: train low-rank updates of this rank instead of the encoder's weights, when not 0.", 0, 256
    )
    cached_batches: int = option(
        0,
        "Depth Anything with --frozen 1: augment this many batches once, cache their features on disk, and train on "
        "shuffles of them.",
        0,
        10**6,
    )
    cells_per_patch: int = option(4, "Depth Anything, with the fusion loss: output cells across a 14 px patch.", 1, 7)
    decoder: str = option(
        "dpt",
        "Depth Anything, with the fusion loss: its own decoder, or one that trains three times as fast on a CPU.",
        choices=("dpt", "light"),
    )
    label_depth: bool = option(True, "Learn the depth in `uwdr label`'s labels. Otherwise learn only their open water.")
    max_depth: int = option(20, "Depth beyond this many metres is not learned.", 1, 200)
    validation: float = option(
        0.1, "The fraction of scenes held out for validation: underwater ones, if there are any.", 0, 0.9
    )
    validate_every: int = option(250, "Steps between validations, each of which saves a checkpoint.", 1, 10**9)
    bfloat16: bool = option(True, "Compute in bfloat16 if the device has instructions for it.")
    compile: bool = option(False, "Use torch.compile: faster after a few minutes of compilation.")
    workers: int = option(0, "Processes that load data.", 0, 256)
    cache_gb: float = option(4.0, "Gigabytes of the training device's memory for caching decoded frames.", 0, 1e4)
    seed: int = option(42, "The random seed.", 0, 2**31)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cached_batches and (self.network != "depth-anything" or self.frozen != 1):
            raise InputError(
                f"cached_batches is {self.cached_batches}, which needs network depth-anything and frozen 1, "
                f"not {self.network} and {self.frozen:g}"
            )
        if self.decoder == "light" and self.loss != "fusion":
            raise InputError(f"decoder is light, which needs loss fusion, not {self.loss}")


_PAPER_DEFAULTS = Recipe(
    optimizer="adamw", encoder_rate=1, fixed_filters=False, balance=0, validation=0.2, bfloat16=False
)
_DEPTH_ANYTHING = replace(
    _PAPER_DEFAULTS,
    network="depth-anything",
    start="depth-anything/Depth-Anything-V2-Small-hf",
    width=518,
    height=518,
    batch=4,
    learning_rate=5e-5,
    encoder_rate=0.1,
    weight_decay=1e-2,
    warm_up=4 / 20,
    loss="silog",
    priors="none",
    augment="colour",
)
_DEPTH_ANYTHING_HEAD = Recipe(
    network="depth-anything",
    start="facebook/dinov2-small",
    width=364,
    height=238,
    batch=8,
    frozen=0.75,
    encoder_rate=0.04,
    warm_up=0.03,
)
RECIPES = {
    "umdepth": Recipe(),
    "umdepth-paper": replace(
        _PAPER_DEFAULTS,
        network="umdepth-paper",
        width=640,
        height=480,
        epochs=50,
        batch=6,
        learning_rate=1e-4,
        weight_decay=1e-4,
        warm_up=0,
        cosine=False,
        loss="paper",
        priors="sift",
        augment="none",
    ),
    "depth-anything": _DEPTH_ANYTHING,
    "depth-anything-head": _DEPTH_ANYTHING_HEAD,
    "depth-anything-frozen": replace(
        _DEPTH_ANYTHING_HEAD,
        start="facebook/dinov2-base",
        frozen=1,
        decoder="light",
        label_depth=False,
        balance=0,
        weight_decay=0.1,
    ),
    "depth-anything-adapters": Recipe(
        network="depth-anything",
        start="facebook/dinov2-large",
        width=448,
        height=294,
        batch=24,
        frozen=0.25,
        adapter_rank=16,
        cells_per_patch=7,
        learning_rate=1.5e-3,
        encoder_rate=0.2,
        warm_up=0.03,
    ),
}
