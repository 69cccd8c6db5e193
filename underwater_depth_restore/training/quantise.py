"""Quantising the dense convolutions of UMdepth's decoder to 8-bit integers, which is faster on a CPU."""

import io
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from torch import nn

from ..common.arrays import Array
from ..networks.umdepth import UMdepth
from .data import BatchLoader
from .frames import find_frames
from .recipes import Recipe

CALIBRATION_BATCHES = 24
MIN_CHANNELS = 32


def replace_transposed_convolutions(network: UMdepth) -> None:
    """Replace each stride-2 transposed convolution with an equivalent 2x2 convolution and pixel shuffle, in place.

    ONNX Runtime has no fast integer kernel for transposed convolutions.
    """
    for stage in network.decoder:
        transposed, norm, _ = stage.get_submodule("up").children()
        assert isinstance(transposed, nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d)
        if transposed.stride != (2, 2):
            continue
        fused = nn.utils.fuse_conv_bn_eval(transposed, norm, transpose=True)
        assert fused.bias is not None
        # An even output takes tap 1 of its own input. An odd one takes tap 2 of it and tap 0 of the next.
        taps = torch.tensor([[1, 3], [2, 0]])
        padded = nn.functional.pad(fused.weight.transpose(0, 1), (0, 1, 0, 1))
        weight = padded[:, :, taps[:, None, :, None], taps[None, :, None, :]].permute(0, 2, 3, 1, 4, 5).flatten(0, 2)
        convolution = nn.Conv2d(weight.shape[1], len(weight), 2)
        convolution.load_state_dict({"weight": weight, "bias": fused.bias.repeat_interleave(4)})
        stage.up = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), convolution, nn.ReLU(), nn.PixelShuffle(2)).eval()


def make_calibration_inputs(
    network: UMdepth, underwater: Sequence[Path], in_air: Sequence[Path]
) -> list[dict[str, Array]]:
    """Return `run_inference` inputs for augmented frames from the data directories `underwater` and `in_air`."""
    loader = BatchLoader(find_frames(underwater, in_air), Recipe(batch=2), network, torch.device("cpu"))
    return [
        {
            "image": image.permute(1, 2, 0).byte().numpy()[None],
            "rays": rays.numpy()[None],
            "priors": priors.numpy()[None],
        }
        for batch in loader.iterate_batches(range(CALIBRATION_BATCHES))
        for image, rays, priors in zip(*batch[:3], strict=True)
    ]


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_sets: Iterator[dict[str, Array]]) -> None:
        self._input_sets = input_sets

    def get_next(self) -> dict[str, Array] | None:
        return next(self._input_sets, None)


def quantise_decoder(model: onnx.ModelProto, input_sets: list[dict[str, Array]]) -> onnx.ModelProto:
    """Return `model` with its decoder quantised, calibrated on `input_sets`.

    The encoder stays float32: in integers, MobileNetV3 loses much accuracy and gains little speed.
    """
    shapes = {weights.name: weights.dims for weights in model.graph.initializer}
    convolutions = [(node.name, shapes[node.input[1]]) for node in model.graph.node if node.op_type == "Conv"]
    dense_nodes = [name for name, shape in convolutions if shape[1] >= MIN_CHANNELS and shape[2] in (2, 3)]
    input_names = [graph_input.name for graph_input in model.graph.input]
    logging.getLogger().setLevel(logging.ERROR)  # The quantiser logs advice to the root logger.
    with tempfile.TemporaryDirectory() as temporary_directory, redirect_stdout(io.StringIO()):
        float_path = Path(temporary_directory) / "floats.onnx"
        quantised_path = Path(temporary_directory) / "integers.onnx"
        onnx.save(model, float_path)
        quantization.quantize_static(
            float_path,
            quantised_path,
            _CalibrationReader({name: inputs[name] for name in input_names} for inputs in input_sets),
            quant_format=quantization.QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Relu"],
            nodes_to_quantize=dense_nodes + [node.name for node in model.graph.node if node.op_type == "Relu"],
            calibrate_method=quantization.CalibrationMethod.Percentile,
            extra_options={"CalibPercentile": 99.995},
            per_channel=True,
            reduce_range=True,  # Seven-bit weights, or sums overflow on processors without VNNI.
            activation_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(quantised_path)
