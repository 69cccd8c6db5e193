"""Exporting checkpoints to ONNX or half-precision safetensors, verified against the source in torch."""

import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ..common.arrays import Array
from ..common.errors import InputError
from ..common.files import wrap_write_errors, write_atomic
from ..geometry.camera import Camera
from ..networks import checkpoint, network_io
from ..networks.base import DepthNetwork
from ..networks.models import FORMAT_VERSION
from ..networks.runners import OnnxRunner
from ..networks.umdepth import UMdepth
from . import quantise

# Limits on the mean absolute difference in log depth.
TOLERANCE = 0.005
QUANTISED_TOLERANCE = 0.03
VERIFICATION_FRAME_COUNT = 16


class _Uint8InputWrapper(nn.Module):
    """Takes a B x H x W x 3 uint8 image, as OpenCV stores it, and returns only the prediction."""

    def __init__(self, network: DepthNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, rays: Tensor, priors: Tensor) -> Tensor:
        prediction: Tensor = self.network(image.permute(0, 3, 1, 2).float(), rays, priors)[0]
        return prediction


def export_network(
    network: DepthNetwork, output_path: Path, underwater: Sequence[Path], in_air: Sequence[Path]
) -> float:
    """Write `network` to `output_path`, as ONNX if it ends in .onnx and otherwise as half-precision safetensors.

    If `underwater` or `in_air` lists any data directories, UMdepth's decoder is quantised and calibrated on them.
    That modifies `network`. Returns the mean absolute difference in log depth between the export and `network`.
    """
    input_sets = [_make_example_inputs(network)]
    is_quantised = bool(underwater or in_air)
    if is_quantised:
        if not isinstance(network, UMdepth) or output_path.suffix != ".onnx":
            raise InputError(
                f"cannot quantise {type(network).__name__} as {output_path.suffix}; expected UMdepth as .onnx"
            )
        input_sets = quantise.make_calibration_inputs(network, underwater, in_air)
    expected_outputs = [_run_in_torch(network, inputs) for inputs in input_sets[:VERIFICATION_FRAME_COUNT]]
    with wrap_write_errors(output_path), tempfile.TemporaryDirectory() as temporary_directory:
        candidate_path = Path(temporary_directory) / f"candidate{output_path.suffix}"
        if output_path.suffix == ".onnx":
            if is_quantised and isinstance(network, UMdepth):
                quantise.replace_transposed_convolutions(network)
            model = _to_onnx(network, input_sets[0])
            if is_quantised:
                model = quantise.quantise_decoder(model, input_sets)
            onnx.save(_finalise_onnx(model, network), candidate_path)
            run_inference: Callable[[dict[str, Array]], Array] = OnnxRunner(candidate_path, "cpu", 1).run_inference
        else:
            checkpoint.save_checkpoint(candidate_path, network, half_precision=True)
            run_inference = partial(_run_in_torch, checkpoint.load_checkpoint(candidate_path)[0])
        errors = [
            np.abs(run_inference(inputs) - expected_output)
            for inputs, expected_output in zip(input_sets, expected_outputs, strict=False)
        ]
        difference = float(np.mean([error[:, network_io.LOG_DEPTH] for error in errors]))
        tolerance = QUANTISED_TOLERANCE if is_quantised else TOLERANCE
        if not difference < tolerance:
            raise InputError(
                f"the export differs from the checkpoint by {difference:.3f} in log depth; "
                f"expected under {tolerance}, so it was not written"
            )
        write_atomic(output_path, candidate_path.read_bytes())
    return difference


def is_export(path: Path) -> bool:
    """Whether `path` is a model in this package's formats, with no resumable training state."""
    try:
        if path.suffix == ".onnx":
            return bool(OnnxRunner(path, "cpu", 1))
        return not checkpoint.load_checkpoint(path)[1]
    except InputError:
        return False


def _make_example_inputs(network: DepthNetwork) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    width, height = network.input_size
    image = np.linspace(40, 160, height)[:, None, None] + rng.uniform(0, 60, (height, width, 3))
    rays = network_io.compute_ray_map(Camera.from_field_of_view(70, network.input_size), network.map_size)
    priors = np.column_stack([rng.random((20, 2)) * network.map_size, rng.uniform(2, 3, 20)])
    prior_maps = network_io.make_prior_maps(priors, network.map_size, network.map_size, network.metric_priors)
    return {"image": image.astype(np.uint8)[None], "rays": rays[None], "priors": prior_maps[None]}


@torch.no_grad()
def _run_in_torch(network: DepthNetwork, inputs: dict[str, Array]) -> Array:
    return np.asarray(_Uint8InputWrapper(network)(*map(torch.tensor, inputs.values())).numpy())


def _to_onnx(network: DepthNetwork, inputs: dict[str, Array]) -> onnx.ModelProto:
    example = tuple(map(torch.tensor, inputs.values()))
    names = list(inputs)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Uint8InputWrapper(network).eval(), example, input_names=names, opset_version=18, dynamo=True, verbose=False
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model


def _finalise_onnx(model: onnx.ModelProto, network: DepthNetwork) -> onnx.ModelProto:
    """Convert `model`'s weights to half precision, strip its debug data, and add the metadata that a runner needs."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del part.metadata_props[:]  # Stack traces, which contain the exporting machine's paths.
    casts = []
    for weights in graph.initializer:
        values = numpy_helper.to_array(weights)
        if values.dtype == np.float32 and values.size > 2000 and np.abs(values).max() < 6e4:
            # Half the size on disk. ONNX Runtime casts them back once, as it loads.
            casts.append(helper.make_node("Cast", [f"{weights.name}.half"], [weights.name], to=onnx.TensorProto.FLOAT))
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{weights.name}.half"))
    for cast in casts:
        graph.node.insert(0, cast)
    model.ir_version = 8  # The oldest that has this opset, for the runtimes on older vehicles.
    metadata = {
        "format_version": FORMAT_VERSION,
        "sizes": [network.input_size, network.map_size],
        "metric_priors": network.metric_priors,
    }
    helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    return model
