"""The lesion network's training images as tensors, and the sampling of batches from them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tracker.imaging import contrast
from tracker.records import FIELD_PX
from tracker.research.training.lesions.network import GRADE_THRESHOLDS, TYPE_COUNT
from tracker.research.training.lesions.samples import LesionSample

CELL_PX = 16  # the resolution of the maps from which crop centres are drawn
COLOUR_SAMPLE_COUNT = 2048
MASK_WEIGHT = 0.75  # of a mask against the teacher's prediction on the same image


class Group(Enum):
    """The kind of supervision that an image gives."""

    MASKED = auto()
    GRADED = auto()  # It may have lesions, but has no mask.
    HEALTHY = auto()
    SYNTHETIC = auto()


class Frames(NamedTuple):
    """Whole frames, each padded to `FIELD_PX` square. A batch has one more, leading axis."""

    pixels: torch.Tensor  # (3, rows, columns) uint8
    regions: torch.Tensor  # (2, rows, columns) bool: the field, and its illuminated part
    backgrounds: torch.Tensor  # (3, rows / 8, columns / 8) float
    colour_samples: torch.Tensor  # (3, 2, n) float: pixel colours and their backgrounds
    targets: torch.Tensor  # (types, rows, columns) uint8
    is_labelled: torch.Tensor  # (types,) bool
    is_absent: torch.Tensor  # (types,) bool
    grades: torch.Tensor  # (thresholds,) float: 0, 1, or NaN if unknown


class LesionDataset:
    """Holds every sample on one device, at about 15 MB each."""

    def __init__(self, samples: Iterable[LesionSample], device: str) -> None:
        self.groups: list[Group] = []
        self.sources: list[str] = []
        self.frames: list[Frames] = []
        for sample in samples:
            self.groups.append(_classify_sample(sample))
            self.sources.append(sample.source)
            self.frames.append(Frames(*(tensor.to(device) for tensor in _convert_sample(sample))))
        self.crop_weights = [_compute_crop_weights(frame, frame.targets) for frame in self.frames]

    def get_frames(self, indices: Sequence[int]) -> Frames:
        """Stack the frames at `indices` into a batch."""
        return _stack_frames([self.frames[index] for index in indices])

    def compute_probabilities(self, group_weights: dict[Group, float]) -> np.ndarray:
        """Return each sample's probability of being drawn.

        Within a group a source's weight grows slowly with its size, so that small data sets, which
        are other cameras, are drawn often.
        """
        keys = list(zip(self.groups, self.sources, strict=True))
        sizes = Counter(keys)
        probabilities = np.array([sizes[key] ** -0.75 for key in keys])
        for group in set(self.groups):
            is_member = np.array([other is group for other in self.groups])
            probabilities[is_member] *= group_weights[group] / probabilities[is_member].sum()
        return probabilities / probabilities.sum()

    def sample_windows(
        self, rng: np.random.Generator, indices: Sequence[int], size_px: int
    ) -> Frames:
        """Cut a square near a lesion or a hard negative out of each frame, and stack them.

        `size_px` is a multiple of `CELL_PX`. A part of an image has no grade.
        """
        windows = []
        for index in indices:
            weights = self.crop_weights[index]
            cell = np.unravel_index(rng.choice(weights.size, p=weights.ravel()), weights.shape)
            centre = CELL_PX * np.array(cell) + size_px * rng.uniform(-0.2, 0.2, 2)
            corner = np.clip(centre - size_px / 2, 0, FIELD_PX - size_px)
            top, left = (corner // CELL_PX * CELL_PX).astype(int).tolist()
            windows.append(_crop_frame(self.frames[index], top, left, size_px))
        batch = _stack_frames(windows)
        return batch._replace(grades=torch.full_like(batch.grades, torch.nan))

    def add_pseudo_labels(self, index: int, probabilities: torch.Tensor) -> None:
        """Merge a teacher's (types, rows, columns) `probabilities` into a sample's targets.

        A type that is known to be absent stays empty, and its predictions become hard negatives.
        """
        frame = self.frames[index]
        predicted = 255 * probabilities * frame.regions[0]
        if self.groups[index] is not Group.SYNTHETIC:
            mask_weight = MASK_WEIGHT * frame.is_labelled[:, None, None]
            targets = torch.lerp(predicted, frame.targets.float(), mask_weight)
            frame.targets.copy_(targets.round() * ~frame.is_absent[:, None, None])
            frame.is_labelled.fill_(True)
        self.crop_weights[index] = _compute_crop_weights(frame, frame.targets.maximum(predicted))


def _stack_frames(frames: Sequence[Frames]) -> Frames:
    return Frames(*map(torch.stack, zip(*frames, strict=True)))


def _crop_frame(frame: Frames, top: int, left: int, size_px: int) -> Frames:
    def crop_tensor(tensor: torch.Tensor) -> torch.Tensor:
        stride = FIELD_PX // tensor.shape[-1]
        size = size_px // stride
        return tensor.narrow(1, top // stride, size).narrow(2, left // stride, size)

    return frame._replace(
        pixels=crop_tensor(frame.pixels),
        regions=crop_tensor(frame.regions),
        backgrounds=crop_tensor(frame.backgrounds),
        targets=crop_tensor(frame.targets),
    )


def _classify_sample(sample: LesionSample) -> Group:
    if sample.is_synthetic:
        return Group.SYNTHETIC
    if sample.masks:
        return Group.MASKED
    return Group.HEALTHY if len(sample.absent_types) == TYPE_COUNT else Group.GRADED


def _convert_sample(sample: LesionSample) -> Frames:
    background = contrast.estimate_background(sample.pixels, sample.illuminated)
    colour_samples = np.hstack(
        contrast.sample_colours(sample.pixels, sample.illuminated, background)
    )
    selected = np.linspace(0, len(colour_samples) - 1, COLOUR_SAMPLE_COUNT).astype(int)
    targets = np.zeros((*sample.field_mask.shape, TYPE_COUNT), np.uint8)
    for lesion_type, mask in sample.masks.items():
        targets[..., lesion_type] = mask
    is_absent = torch.tensor([index in sample.absent_types for index in range(TYPE_COUNT)])
    has_mask = torch.tensor([index in sample.masks for index in range(TYPE_COUNT)])
    min_grade, max_grade = sample.grade_range
    thresholds = torch.tensor(GRADE_THRESHOLDS)
    grades = torch.full((len(thresholds),), torch.nan)
    grades[thresholds <= min_grade] = 1
    grades[thresholds > max_grade] = 0
    return Frames(
        pixels=_pad_to_square(sample.pixels, FIELD_PX),
        regions=_pad_to_square(np.dstack([sample.field_mask, sample.illuminated]), FIELD_PX),
        backgrounds=_pad_to_square(background, FIELD_PX // 8),
        colour_samples=torch.from_numpy(colour_samples[selected].T.copy()),
        targets=_pad_to_square(targets, FIELD_PX),
        is_labelled=has_mask | is_absent,
        is_absent=is_absent,
        grades=grades,
    )


def _pad_to_square(image: np.ndarray, size: int) -> torch.Tensor:
    """Convert (rows, columns, channels) to (channels, size, size), keeping the top left corner."""
    channels = torch.from_numpy(image[:size, :size]).permute(2, 0, 1)
    _, height, width = channels.shape
    return functional.pad(channels, (0, size - width, 0, size - height)).contiguous()


def _compute_crop_weights(frame: Frames, lesions: torch.Tensor) -> np.ndarray:
    """Return each cell's probability of being drawn, which is equal for each type in `lesions`."""
    cells = lesions.unflatten(2, (-1, CELL_PX)).unflatten(1, (-1, CELL_PX))
    peaks = (cells.amax(dim=2).amax(dim=3) / 255) ** 2
    in_field = frame.regions[0, ::CELL_PX, ::CELL_PX]
    by_type = peaks / (peaks.sum(dim=(1, 2), keepdim=True) + 0.05)
    weights = (by_type.sum(dim=0) + 0.5 * in_field / in_field.sum()).double().cpu().numpy()
    return weights / weights.sum()
