"""The task of the networks that segment lesions: load a dataset directory, and sample batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from tracker.anatomy.preprocess import preprocess_image
from tracker.errors import InputError
from tracker.io.images import read_image
from tracker.io.masks import read_mask
from tracker.records import FIELD_PX, LESION_TYPES
from tracker.research.datasets import Case, list_cases
from tracker.research.training.lesions.dataset import Group, LesionDataset
from tracker.research.training.lesions.samples import LesionSample, synthesize_sample
from tracker.research.training.lesions.transforms import augment_frames, convert_frames
from tracker.research.training.task import Batch, TrainingDataset

SYNTHESIS_PROBABILITY = 0.6  # that a healthy image also gives a synthetic one
# The fraction of each batch that comes from each group of images.
CROP_GROUP_WEIGHTS = {
    Group.MASKED: 0.55,
    Group.GRADED: 0.25,
    Group.HEALTHY: 0.13,
    Group.SYNTHETIC: 0.07,
}
FRAME_GROUP_WEIGHTS = {
    Group.MASKED: 0.15,
    Group.GRADED: 0.45,
    Group.HEALTHY: 0.35,
    Group.SYNTHETIC: 0.05,
}
# Without pseudo-labels, a graded image shows only which types are absent.
MASK_ONLY_GROUP_WEIGHTS = {
    Group.MASKED: 0.74,
    Group.GRADED: 0.05,
    Group.HEALTHY: 0.14,
    Group.SYNTHETIC: 0.07,
}
CROP_LOG_SCALE_DEVIATION = 0.15
FRAME_LOG_SCALE_DEVIATION = 0.05


class BatchLayout(NamedTuple):
    """The sizes of batches. Whole frames train the grade, and crops concentrate on lesions."""

    crop_count: int
    crop_px: int
    frame_count: int
    frame_probability: float


BATCH_LAYOUTS = {"cuda": BatchLayout(40, 448, 8, 1 / 3), "cpu": BatchLayout(6, 256, 1, 1 / 10)}


class LesionBatchSampler(TrainingDataset):
    """Samples augmented crops and whole frames of a dataset directory.

    Parameters
    ----------
    directory, split
        As for `datasets.list_cases`.
    includes_frames
        Whether some batches are whole frames, for a network that predicts grades.
    teacher
        A network that labels the lesion types for which an image has no mask.
    device
        Where the images are held.
    """

    def __init__(
        self,
        directory: Path,
        split: str | None,
        includes_frames: bool,
        teacher: torch.nn.Module | None,
        device: str,
    ) -> None:
        super().__init__()
        self.dataset = LesionDataset(_iter_samples(list_cases(directory, split)), device)
        if not any(frame.targets.any() for frame in self.dataset.frames):
            raise InputError(f"No mask in {directory} marks any lesion. Add masks that do.")
        if teacher:
            _add_pseudo_labels(self.dataset, teacher.to(device))
        crop_weights = CROP_GROUP_WEIGHTS if teacher else MASK_ONLY_GROUP_WEIGHTS
        self.crop_probabilities = self.dataset.compute_probabilities(crop_weights)
        self.frame_probabilities = self.dataset.compute_probabilities(FRAME_GROUP_WEIGHTS)
        self.layout = BATCH_LAYOUTS[device]
        self.includes_frames = includes_frames

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Sample crops or whole frames. The targets are a `transforms.LesionBatch`."""
        layout = self.layout
        image_count = len(self.dataset.frames)
        if self.includes_frames and rng.random() < layout.frame_probability:
            indices = rng.choice(image_count, layout.frame_count, p=self.frame_probabilities)
            frames = self.dataset.get_frames(indices.tolist())
            batch = augment_frames(frames, FIELD_PX, FRAME_LOG_SCALE_DEVIATION)
        else:
            indices = rng.choice(image_count, layout.crop_count, p=self.crop_probabilities)
            window_px = layout.crop_px * 3 // 2  # It contains the crop at any rotation.
            windows = self.dataset.sample_windows(rng, indices.tolist(), window_px)
            batch = augment_frames(windows, layout.crop_px, CROP_LOG_SCALE_DEVIATION)
        return Batch((batch.contrast, batch.colour), batch)


def _iter_samples(cases: Sequence[Case]) -> Iterator[LesionSample]:
    rng = np.random.default_rng(0)
    for case in cases:
        sample = _load_sample(case)
        yield sample
        is_healthy = len(case.absent_types) == len(LESION_TYPES)
        if is_healthy and rng.random() < SYNTHESIS_PROBABILITY:
            yield synthesize_sample(rng, sample)


def _load_sample(case: Case) -> LesionSample:
    image = read_image(case.path)
    preprocessed = preprocess_image(image, str(case.path))
    frame = preprocessed.frame
    masks = {}
    min_grade, max_grade = case.grade_range
    for lesion_type, mask_path in case.masks.items():
        photo_mask = read_mask(mask_path, image.size) * np.uint8(255)
        frame_mask = frame.crop.warp_to_frame(photo_mask, frame.field_mask.shape)
        masks[LESION_TYPES.index(lesion_type)] = frame_mask
        if frame_mask.any():
            min_grade = max(min_grade, lesion_type.min_grade)
    return LesionSample(
        source=case.source,
        pixels=frame.pixels,
        field_mask=frame.field_mask,
        illuminated=preprocessed.illuminated,
        masks=masks,
        absent_types=frozenset(map(LESION_TYPES.index, case.absent_types)),
        grade_range=(min_grade, max(min_grade, max_grade)),
    )


@torch.no_grad()
def _add_pseudo_labels(dataset: LesionDataset, teacher: torch.nn.Module) -> None:
    """Label every image with the mean of the teacher's predictions for it and its reflection."""
    teacher.eval()
    for index in range(len(dataset.frames)):
        batch = convert_frames(dataset.get_frames([index]))
        direct = teacher(batch.contrast, batch.colour).pixels.sigmoid()
        reflected = teacher(batch.contrast.flip(3), batch.colour.flip(3)).pixels.sigmoid()
        dataset.add_pseudo_labels(index, (direct[0] + reflected[0].flip(2)) / 2)
