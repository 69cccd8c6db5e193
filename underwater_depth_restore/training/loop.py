"""The training loop: resumable, on the CPU or a GPU, in one process or several under torchrun."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from tqdm import tqdm

from ..common.errors import InputError
from ..common.files import (
    check_inputs_not_overwritten,
    find_existing_results,
    has_text_prefix,
    wrap_write_errors,
    write_atomic,
)
from ..networks import checkpoint
from ..networks.base import DepthNetwork
from ..networks.torch_runners import has_fast_bfloat16
from ..networks.umdepth import UMdepth
from .building import build_network, find_start_checkpoint, freeze_filters, load_matching_checkpoint
from .data import BatchLoader
from .forward import ForwardPass
from .frames import Frame, find_frames, split_by_scene
from .losses import compute_loss
from .optimizer import Optimizer, compute_learning_rate_factor
from .recipes import Recipe
from .validation import Validator


def train_network(recipe: Recipe, underwater: Sequence[Path], in_air: Sequence[Path], output_directory: Path) -> None:
    """Train on the data directories `underwater` and `in_air`, resuming any run in `output_directory`.

    Writes `recipe.json`, `last.safetensors`, `best.safetensors` and `log.jsonl` there.
    """
    rank = int(os.environ.get("RANK", 0))
    process_count = int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
    recipe = replace(recipe, bfloat16=recipe.bfloat16 and has_fast_bfloat16(device))
    torch.backends.cudnn.benchmark = True  # Every batch has the same shape.
    frames, validation_frames = split_by_scene(find_frames(underwater, in_air), recipe.validation, recipe.label_depth)
    run = _TrainingRun(recipe, output_directory, device, validation_frames or frames)
    loader = BatchLoader(frames, recipe, run.network, device)
    step_count = recipe.steps or math.ceil(recipe.epochs * loader.epoch_length / (recipe.batch * process_count))
    wrapped_network = _wrap_distributed(run.network, device) if process_count > 1 else run.network
    wrapped_network = torch.compile(wrapped_network) if recipe.compile else wrapped_network
    if rank == 0:
        run.initialise_directory()

    batch_indices = range(run.step * process_count + rank, step_count * process_count, process_count)
    progress = tqdm(
        loader.iterate_batches(batch_indices),
        initial=run.step,
        total=step_count,
        unit="batch",
        disable=rank > 0,
        mininterval=2,
    )
    losses = []
    for batch in progress:
        run.network.train()
        loss = compute_loss(recipe.loss, run.forward(wrapped_network, batch), batch)
        loss.backward()  # type: ignore[no-untyped-call]
        run.optimizer.step(compute_learning_rate_factor(recipe, run.step, step_count))
        run.step += 1
        losses.append(loss.detach())
        if rank == 0 and (run.step % recipe.validate_every == 0 or run.step == step_count):
            progress.set_postfix(run.validate_and_save(_average_losses(losses, run.step)))
            losses.clear()
    if process_count > 1:
        distributed.barrier()
        distributed.destroy_process_group()


def _average_losses(losses: list[torch.Tensor], step: int) -> float:
    """Return the mean of the finite `losses`. They are read only here, since each read synchronises with the GPU."""
    finite = [loss for loss in torch.stack(losses).tolist() if math.isfinite(loss)]
    if 2 * len(finite) < len(losses):
        raise InputError(f"training diverged: most losses before step {step} are not finite; lower --learning-rate")
    return float(sum(finite) / len(finite))


def read_best_step(output_directory: Path) -> int:
    """Return the step of a run's `best.safetensors`. 0 means that training did not improve the validation AbsRel."""
    records = map(json.loads, (output_directory / "log.jsonl").read_text().splitlines())
    return int(min(records, key=lambda record: record["abs_rel"])["step"])


def _wrap_distributed(network: DepthNetwork, device: torch.device) -> Any:
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return torch.nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)


class _TrainingRun:
    """The network, optimizer and step of a run, and its output directory."""

    def __init__(
        self, recipe: Recipe, output_directory: Path, device: torch.device, validation_frames: list[Frame]
    ) -> None:
        self._recipe = recipe
        self._output_directory = output_directory
        self._last_path = output_directory / "last.safetensors"
        _validate_output_directory(output_directory, recipe)
        torch.manual_seed(recipe.seed)
        self.network, state = (
            load_matching_checkpoint(recipe, self._last_path)
            if self._last_path.exists()
            else (build_network(recipe), {})
        )
        if recipe.loss == "fusion" and not self.network.has_full_output:
            raise InputError(
                f"loss is fusion, but this {recipe.network} network outputs only depth; choose another loss"
            )
        self.step = int(state.pop("step", 0))
        self._best_abs_rel = float(state.pop("best", math.inf))
        if recipe.fixed_filters and isinstance(self.network, UMdepth):
            freeze_filters(self.network)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network.select_attention_kernel(device.type, recipe.bfloat16)
        self.optimizer = Optimizer(self.network, recipe)
        self.optimizer.load_state_dict(state)
        self.forward = ForwardPass(self.network, recipe, output_directory / "features")
        self._validator = Validator(self.network, self.forward, validation_frames, recipe, device)

    def initialise_directory(self) -> None:
        """Write the recipe, and validate the initial network so that `best.safetensors` is never worse than it."""
        write_atomic(self._output_directory / "recipe.json", json.dumps(asdict(self._recipe), indent=1).encode())
        if not self._last_path.exists():
            self.validate_and_save(None)

    def validate_and_save(self, loss: float | None) -> dict[str, Any]:
        """Validate, write the checkpoints, and return the record appended to `log.jsonl`."""
        metrics = self._validator.compute_metrics()
        if "abs_rel" not in metrics:
            raise InputError(f"the validation frames have no depth within max_depth, {self._recipe.max_depth} m")
        if metrics["abs_rel"] < self._best_abs_rel:
            self._best_abs_rel = metrics["abs_rel"]
            checkpoint.save_checkpoint(self._output_directory / "best.safetensors", self.network)
        progress = {"step": torch.tensor(self.step), "best": torch.tensor(self._best_abs_rel)}
        checkpoint.save_checkpoint(self._last_path, self.network, self.optimizer.state_dict() | progress)
        record = {"step": self.step, "loss": loss} | metrics
        with (
            wrap_write_errors(self._output_directory / "log.jsonl"),
            (self._output_directory / "log.jsonl").open("a") as log,
        ):
            print(json.dumps(record), file=log)
        return record


def _validate_output_directory(output_directory: Path, recipe: Recipe) -> None:
    """Raise InputError if the run would overwrite its start checkpoint, or files that are not from an earlier run."""
    files = [output_directory / name for name in ("recipe.json", "best.safetensors", "last.safetensors", "log.jsonl")]
    find_existing_results(files, lambda _: has_text_prefix(output_directory / "recipe.json", '{\n "network": '))
    if (start := find_start_checkpoint(recipe)) and not (output_directory / "last.safetensors").exists():
        check_inputs_not_overwritten(files, [start])
