"""The interface between the trainer and a task: a dataset that samples batches, and a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

# Maps (batch, rows, columns, channels) to logits (batch, channels, rows, columns), for inference.
PredictFunction = Callable[[np.ndarray], torch.Tensor]


class Batch(NamedTuple):
    """The augmented samples of one training step."""

    inputs: tuple[torch.Tensor, ...]  # one (batch, channels, rows, columns) per network input
    targets: Any  # of the type that the task's loss function takes

    @classmethod
    def from_images(cls, images: list[np.ndarray], targets: Any) -> "Batch":
        """Stack (rows, columns, channels) float32 images for a network that has one input."""
        return cls((torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2),), targets)


class TrainingDataset(ABC):
    """Photographs in memory, from which augmented batches are sampled.

    A batch depends only on `rng`, PyTorch's seed and `hard_negatives`, so a resumed run repeats it.
    """

    def __init__(self) -> None:
        # By example index, the [x, y, weight] of false positives in descending order of weight.
        # It is saved in checkpoints, from which `torch.load` restores only built-in types.
        self.hard_negatives: dict[int, list[list[float]]] = {}

    @abstractmethod
    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Sample and augment one batch."""

    def update_hard_negatives(  # noqa: B027
        self, predict: PredictFunction, rng: np.random.Generator, step: int
    ) -> None:
        """Mine hard negatives before the batch of `step` is sampled. By default, do nothing."""


class TrainingTask(NamedTuple):
    """The data and the loss of one kind of network."""

    dataset: TrainingDataset
    compute_loss: Callable[[Any, Any], torch.Tensor]  # of the model's output and `Batch.targets`
    # The fraction of the run after which batch normalization keeps its running statistics.
    frozen_statistics_start: float = 1.0
