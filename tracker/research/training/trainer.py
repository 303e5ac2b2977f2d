"""The training loop: seeded, resumable from a checkpoint, and exported as ONNX."""

import dataclasses
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from tracker.errors import InputError
from tracker.io.atomic_write import open_atomic
from tracker.research.training import losses
from tracker.research.training.lesions.loss import compute_loss
from tracker.research.training.lesions.teacher import TeacherNet
from tracker.research.training.models import create_model, save_onnx
from tracker.research.training.muon import Muon
from tracker.research.training.task import TrainingTask
from tracker.research.training.tasks.anatomy import AnatomyDataset
from tracker.research.training.tasks.annotations import AnnotationDataset
from tracker.research.training.tasks.context_classifier import ContextDataset
from tracker.research.training.tasks.exudates import ExudateDataset
from tracker.research.training.tasks.lesions import LesionBatchSampler

CHECKPOINT_INTERVAL_STEPS = 250
FROM_SCRATCH_LEARNING_RATE = 4e-3
FINE_TUNING_LEARNING_RATE = 1e-3
LEARNING_RATES_BY_PRESET = {"paper": 1e-4, "teacher": 4e-4}
FROZEN_STATISTICS_START = 0.88  # of the steps
WARMUP_FRACTION = 0.01  # of the steps
MAX_GRADIENT_NORM = 2.0
EMA_TIME_CONSTANTS_PER_RUN = 40  # The weights are averaged over about 1/40 of the steps.


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of a run. A checkpoint is valid only for equal values, in this field order."""

    directory: Path  # the dataset
    steps: int
    preset: str = "slim"
    split: str | None = None
    initial_weights: Path | None = None
    seed: int = 0
    teacher_weights: Path | None = None


class Trainer:
    """A model, its optimizers, and the exponential moving average (EMA) of its weights."""

    def __init__(self, config: TrainingConfig) -> None:
        self.config = config
        self.model = create_model(config.preset, config.initial_weights)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        # bfloat16 doubles the speed on hardware that supports it, and is far slower elsewhere.
        self.is_mixed_precision = _supports_bfloat16(self.device)
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        ema_decay = 1 - min(0.5, EMA_TIME_CONSTANTS_PER_RUN / config.steps)
        self.ema_model = AveragedModel(
            self.model, multi_avg_fn=get_ema_multi_avg_fn(ema_decay), use_buffers=True
        )
        self.optimizers = _create_optimizers(self.model, self.is_mixed_precision)

    def run_step(self, task: TrainingTask, step: int) -> float:
        """Train on one batch, which is seeded by `step`, and return its loss."""
        rng = np.random.default_rng([self.config.seed, step])
        torch.manual_seed(rng.integers(2**32))
        task.dataset.update_hard_negatives(self.predict_logits, rng, step)
        batch = task.dataset.sample_batch(rng)
        completed_fraction = step / self.config.steps
        self._set_training_mode(
            is_statistics_frozen=completed_fraction >= task.frozen_statistics_start
        )
        outputs = self._run_model(batch.inputs)
        loss = task.compute_loss(outputs, batch.targets)

        self.model.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)
        learning_rate = _compute_learning_rate(self.config, step)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
        self.ema_model.update_parameters(self.model)
        return loss.item()

    @torch.no_grad()
    def predict_logits(self, images: np.ndarray) -> torch.Tensor:
        """Run a model with one input on (batch, rows, columns, channels), in evaluation mode."""
        self.model.eval()
        return self._run_model([torch.from_numpy(images).permute(0, 3, 1, 2)]).cpu()

    def get_state_dicts(self) -> list[dict[str, Any]]:
        """Return the states of the model, the EMA and the optimizers."""
        return [component.state_dict() for component in self._list_components()]

    def load_state_dicts(self, state_dicts: list[dict[str, Any]]) -> None:
        """Restore the result of `get_state_dicts`."""
        for component, state_dict in zip(self._list_components(), state_dicts, strict=True):
            component.load_state_dict(state_dict)

    def _list_components(self) -> list[torch.nn.Module | torch.optim.Optimizer]:
        return [self.model, self.ema_model, *self.optimizers]

    def _run_model(self, inputs: Sequence[torch.Tensor]) -> Any:
        inputs = [tensor.to(self.device, memory_format=torch.channels_last) for tensor in inputs]
        with torch.autocast(self.device, torch.bfloat16, enabled=self.is_mixed_precision):
            return self.model(*inputs)

    def _set_training_mode(self, *, is_statistics_frozen: bool) -> None:
        self.model.train()
        for module in self.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train(not is_statistics_frozen)


def train_network(
    config: TrainingConfig, output_path: Path, on_step: Callable[[int, float], None]
) -> None:
    """Train a network, and save the moving average of its weights.

    Parameters
    ----------
    config
        The settings of the run.
    output_path
        The .onnx file to write. A checkpoint and any cache of pseudo-labels stay beside it until
        the run ends, so that an interrupted run resumes when it is called with the same `config`.
    on_step
        Called after each step with the number of completed steps and the loss.
    """
    if output_path.suffix != ".onnx" or not output_path.parent.is_dir():
        raise InputError(
            f"The output path {output_path} must be an .onnx file in an existing directory."
        )
    torch.manual_seed(config.seed)
    torch.set_flush_denormal(True)
    trainer = Trainer(config)

    checkpoint_path = output_path.with_suffix(".checkpoint")
    checkpoint = _load_checkpoint(checkpoint_path, config)
    cache_directory = output_path.with_suffix(".notes")
    task = _create_task(config, cache_directory, trainer.device)
    first_step = 0
    if checkpoint:
        first_step = checkpoint["step"]
        task.dataset.hard_negatives = checkpoint["hard_negatives"]
        trainer.load_state_dicts(checkpoint["states"])

    for step in range(first_step, config.steps):
        loss = trainer.run_step(task, step)
        completed_steps = step + 1
        if completed_steps % CHECKPOINT_INTERVAL_STEPS == 0:
            _save_checkpoint(checkpoint_path, trainer, task, completed_steps)
        on_step(completed_steps, loss)

    save_onnx(trainer.ema_model.module, config.preset, output_path)
    checkpoint_path.unlink(missing_ok=True)
    shutil.rmtree(cache_directory, ignore_errors=True)


def _supports_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported()
    return torch.cpu._is_avx512_bf16_supported()


def _create_optimizers(
    model: torch.nn.Module, is_mixed_precision: bool
) -> list[torch.optim.Optimizer]:
    """Create Muon for the hidden convolution kernels, and AdamW for the other parameters."""
    if isinstance(model, TeacherNet):  # Orthogonal updates would destroy the pretrained features.
        return [torch.optim.AdamW(model.parameters(), weight_decay=0.02)]
    hidden_kernels = []
    other_parameters = []
    for name, parameter in model.named_parameters():
        if parameter.ndim == 4 and "head" not in name:
            hidden_kernels.append(parameter)
        else:
            other_parameters.append(parameter)
    dtype = torch.bfloat16 if is_mixed_precision else torch.float32
    return [
        Muon(hidden_kernels, learning_rate=0, dtype=dtype),
        torch.optim.AdamW(other_parameters, weight_decay=0),
    ]


def _create_task(config: TrainingConfig, cache_directory: Path, device: str) -> TrainingTask:
    directory = config.directory
    split = config.split
    match config.preset:
        case "anatomy":
            return TrainingTask(AnatomyDataset(directory, split), losses.compute_anatomy_loss)
        case "marks":
            return TrainingTask(AnnotationDataset(directory), losses.compute_annotation_loss)
        case "judge":
            return TrainingTask(
                ContextDataset(directory, split, cache_directory), losses.compute_context_loss
            )
        case "lesions" | "teacher":
            return _create_lesion_task(config, device)
        case _:
            return TrainingTask(
                ExudateDataset(directory, split, cache_directory), losses.compute_exudate_loss
            )


def _create_lesion_task(config: TrainingConfig, device: str) -> TrainingTask:
    includes_frames = config.preset == "lesions"
    teacher = _load_teacher(config)
    sampler = LesionBatchSampler(config.directory, config.split, includes_frames, teacher, device)
    # Crops and whole frames have different statistics, and inference has only one set of them.
    frozen_statistics_start = 0.0 if config.initial_weights else FROZEN_STATISTICS_START
    return TrainingTask(sampler, compute_loss, frozen_statistics_start)


def _load_teacher(config: TrainingConfig) -> torch.nn.Module | None:
    """Load the network that supplies pseudo-labels, if there is one.

    A network that is fine-tuned is its own teacher, so that it keeps the types that have no masks.
    """
    if config.teacher_weights:
        return create_model("teacher", config.teacher_weights)
    if config.preset == "lesions" and config.initial_weights:
        return create_model("lesions", config.initial_weights)
    return None


def _compute_learning_rate(config: TrainingConfig, step: int) -> float:
    """Return the rate of a schedule with a linear warm-up and a linear decay to zero."""
    if config.preset in LEARNING_RATES_BY_PRESET:
        peak_rate = LEARNING_RATES_BY_PRESET[config.preset]
    elif config.initial_weights:
        peak_rate = FINE_TUNING_LEARNING_RATE
    else:
        peak_rate = FROM_SCRATCH_LEARNING_RATE
    completed_fraction = (step + 0.5) / config.steps
    return peak_rate * min(completed_fraction / WARMUP_FRACTION, 1 - completed_fraction)


def _serialize_config(config: TrainingConfig) -> str:
    return repr(dataclasses.astuple(config))


def _save_checkpoint(
    path: Path, trainer: Trainer, task: TrainingTask, completed_steps: int
) -> None:
    checkpoint = {
        "config": _serialize_config(trainer.config),
        "step": completed_steps,
        "hard_negatives": task.dataset.hard_negatives,
        "states": trainer.get_state_dicts(),
    }
    with open_atomic(path) as file:
        torch.save(checkpoint, file)


def _load_checkpoint(path: Path, config: TrainingConfig) -> dict[str, Any] | None:
    """Return the checkpoint at `path`, or None if there is none."""
    if not path.exists():
        return None
    checkpoint = torch.load(path, map_location="cpu")
    if checkpoint and checkpoint.get("config") != _serialize_config(config):
        raise InputError(
            f"{path} was saved with different settings. Delete it, or choose another -o."
        )
    return checkpoint
