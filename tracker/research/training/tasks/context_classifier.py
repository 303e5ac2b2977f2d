"""The context classifier's dataset: wide crops around real candidates, with point labels."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tracker.errors import InputError
from tracker.imaging import contrast
from tracker.imaging.frame import find_nonzero
from tracker.research.datasets import list_cases
from tracker.research.training import pseudo_labels
from tracker.research.training.augmentation import context
from tracker.research.training.augmentation.context import ContextCrop
from tracker.research.training.augmentation.distractors import generate_reflex_contrast
from tracker.research.training.augmentation.geometry import sample_linear_transform
from tracker.research.training.points import (
    CROP_SIZE_PX,
    FEATURES,
    HAS_FEATURES,
    LABEL,
    WEIGHT,
    XY,
    compute_sampling_weights,
    create_points,
)
from tracker.research.training.pseudo_labels import PseudoLabels
from tracker.research.training.task import Batch, TrainingDataset
from tracker.segmentation.context_classifier import CONTEXT_REDUCTION

BATCH_SIZE = 10
BACKGROUND_POINT_COUNT = 400  # random points of each photograph, with only a distillation target
CANDIDATE_PIXELS_PER_POINT = 400  # A large candidate is labelled at several points.
CROP_MARGIN_PX = 12  # Points this near to a crop's edge are dropped.


@dataclass(frozen=True, eq=False)
class _Example:
    quantized_contrast: np.ndarray  # uint8, at the classifier's resolution
    points: np.ndarray


class ContextDataset(TrainingDataset):
    """Crops of exudates and of look-alikes, in equal numbers, for `compute_context_loss`."""

    def __init__(self, directory: Path, split: str | None, cache_directory: Path) -> None:
        super().__init__()
        photos = pseudo_labels.generate_pseudo_labels(list_cases(directory, split), cache_directory)
        photos = [photo for photo in photos if photo.peak_scores.any()]
        feature_maps = pseudo_labels.reduce_features(photos)
        self.examples = list(map(_load_example, photos, feature_maps))
        self.healthy_examples = [
            example
            for example, photo in zip(self.examples, photos, strict=True)
            if photo.case.has_exudates is False
        ]

        negative_weights = self._compute_example_weights(is_exudate=False)
        positive_weights = self._compute_example_weights(is_exudate=True)
        if not negative_weights.any() or not positive_weights.any():
            raise InputError(
                f"The judge preset needs both exudates and false positives, and {directory} "
                "lacks one of them. Add photographs with drusen, laser scars or reflexes."
            )
        # Pseudo-labels may be wrong, so negatives that an image-level label confirms are
        # oversampled. So are the few eyes with look-alikes.
        negative_weights *= [1 if photo.case.has_exudates is False else 0.25 for photo in photos]
        look_alike_factors = [2 if photo.case.has_look_alikes else 1 for photo in photos]
        negative_weights *= look_alike_factors
        positive_weights *= look_alike_factors
        self.negative_probabilities = negative_weights / negative_weights.sum()
        self.positive_probabilities = positive_weights / positive_weights.sum()

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Sample crops, with a list of their point arrays as the targets."""
        crops = [self._sample_crop(rng, is_exudate=index % 2 == 0) for index in range(BATCH_SIZE)]
        return Batch.from_images([crop.image for crop in crops], [crop.points for crop in crops])

    def _compute_example_weights(self, *, is_exudate: bool) -> np.ndarray:
        """Return each example's sampling weight for one class, sublinear in its points' weight."""
        total_weights = [
            compute_sampling_weights(example.points, is_exudate=is_exudate).sum()
            for example in self.examples
        ]
        return np.minimum(total_weights, 25) ** 0.6

    def _sample_crop(self, rng: np.random.Generator, *, is_exudate: bool) -> ContextCrop:
        """Sample an augmented crop of one class, often composited with a crop of another eye.

        Diseased and healthy eyes come from different cameras, and an eye can have both exudates
        and scars, or only exudates. Compositing prevents the camera or a neighbouring lesion from
        becoming a shortcut to the label.
        """
        crop = self._crop_candidate(rng, is_exudate=is_exudate)
        if not is_exudate and rng.random() < 0.33:
            # Reflexes are as common in an eye with haemorrhages as in one without.
            crop = _crop_random_example(rng, self.examples)
            crop = context.add_reflexes(rng, crop, self._sample_reflexes(rng, crop.image))
        elif is_exudate and self.healthy_examples and rng.random() < 0.2:
            if rng.random() < 0.65:
                exudates = context.extract_exudates(rng, crop)
            else:
                exudates = context.generate_synthetic_exudates(rng)
            host = _crop_random_example(rng, self.healthy_examples)
            crop = context.paste_exudates(exudates, host)
        elif rng.random() < 0.3:
            outer = self._crop_candidate(rng, is_exudate=rng.random() < 0.5, max_shift_px=110)
            crop = context.blend_crops(rng, crop, outer)

        image = crop.image
        if is_exudate and rng.random() < 0.4:
            image = context.adjust_highlight_colour(rng, image)
        return ContextCrop(context.simulate_camera(rng, image), crop.points)

    def _sample_reflexes(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        """Return contrast to add to `image`: synthetic reflexes, or the specks of a healthy eye."""
        if not self.healthy_examples or rng.random() < 0.7:
            frame_size_px = CONTEXT_REDUCTION * CROP_SIZE_PX
            green = contrast.upsample_image(image[..., 1].copy(), (frame_size_px, frame_size_px))
            return contrast.downsample_image(
                generate_reflex_contrast(rng, green), CONTEXT_REDUCTION
            )
        donor = _crop_random_example(rng, self.healthy_examples)
        return context.extract_specks(rng, donor.image)

    def _crop_candidate(
        self, rng: np.random.Generator, *, is_exudate: bool, max_shift_px: float = 60
    ) -> ContextCrop:
        """Crop the surroundings of a random candidate of one class."""
        probabilities = self.positive_probabilities if is_exudate else self.negative_probabilities
        example = self.examples[rng.choice(len(self.examples), p=probabilities)]
        weights = compute_sampling_weights(example.points, is_exudate=is_exudate)
        point_index = rng.choice(len(weights), p=weights / weights.sum())
        return _crop_example(rng, example, example.points[point_index, XY], max_shift_px)


def _load_example(photo: PseudoLabels, feature_map: np.ndarray | None) -> _Example:
    frame = pseudo_labels.load_cached_frame(photo)
    _, labels, _, _ = pseudo_labels.label_candidates(frame.score_map)
    rows, columns = find_nonzero(labels > 0)
    rows = rows[::CANDIDATE_PIXELS_PER_POINT]
    columns = columns[::CANDIDATE_PIXELS_PER_POINT]
    candidate_xy = np.vstack([photo.centres, np.column_stack([columns, rows])])
    candidate_indices = np.r_[np.arange(len(photo.centres)), labels[rows, columns] - 1]

    field_xy = np.argwhere(frame.field_mask[::16, ::16])[:, ::-1] * 16.0
    background_xy = np.random.default_rng(0).choice(field_xy, BACKGROUND_POINT_COUNT)
    frame_xy = np.vstack([candidate_xy, background_xy])
    points = create_points((frame_xy + 0.5) / CONTEXT_REDUCTION - 0.5)

    probabilities = photo.probabilities[candidate_indices]
    label_confidences = (2 * probabilities - 1) ** 2
    weights = photo.peak_scores[candidate_indices] ** 1.5 * label_confidences
    points[: len(candidate_xy), LABEL] = np.nan_to_num(probabilities)
    points[: len(candidate_xy), WEIGHT] = np.nan_to_num(weights)
    if feature_map is not None:
        points[:, HAS_FEATURES] = 1
        points[:, FEATURES] = pseudo_labels.interpolate_features(feature_map, frame_xy)

    normalized = contrast.normalize_illumination(frame.pixels, frame.field_mask)
    downsampled = contrast.downsample_image(normalized, CONTEXT_REDUCTION)
    return _Example(contrast.quantize_contrast(downsampled), points)


def _crop_random_example(rng: np.random.Generator, examples: list[_Example]) -> ContextCrop:
    """Crop a uniformly sampled example at a random position in its central part."""
    example = examples[rng.integers(len(examples))]
    height, width = example.quantized_contrast.shape[:2]
    centre = rng.uniform(0.25, 0.75, 2) * (width, height)
    return _crop_example(rng, example, centre, max_shift_px=0)


def _crop_example(
    rng: np.random.Generator, example: _Example, centre: np.ndarray, max_shift_px: float
) -> ContextCrop:
    """Crop near `centre`, with a random rotation, scale and flip."""
    linear = sample_linear_transform(rng, mean_log_scale=0, max_log_scale=0.4)
    shift = rng.uniform(-max_shift_px, max_shift_px, 2)
    translation = CROP_SIZE_PX / 2 + shift - linear @ centre
    quantized = cv2.warpAffine(
        example.quantized_contrast,
        np.column_stack([linear, translation]),
        (CROP_SIZE_PX, CROP_SIZE_PX),
        flags=cv2.INTER_CUBIC,
        borderValue=(contrast.QUANTIZED_ZERO,) * 3,
    )
    points = example.points.copy()
    points[:, XY] = points[:, XY] @ linear.T + translation
    offsets_px = np.abs(points[:, XY] - CROP_SIZE_PX / 2)
    is_in_crop = (offsets_px < CROP_SIZE_PX / 2 - CROP_MARGIN_PX).all(axis=1)
    return ContextCrop(contrast.dequantize_contrast(quantized), points[is_in_crop])
