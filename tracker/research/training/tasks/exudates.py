"""The exudate network's dataset: patches at exudates, at hard negatives and at random positions."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tracker.errors import InputError
from tracker.imaging import contrast
from tracker.imaging.field_of_view import find_field_of_view
from tracker.imaging.frame import find_nonzero, make_frame
from tracker.io.images import read_image
from tracker.io.masks import read_mask
from tracker.research.datasets import list_cases
from tracker.research.simulation import camera
from tracker.research.simulation.exudates import generate_exudate_cluster
from tracker.research.training import pseudo_labels
from tracker.research.training.augmentation.distractors import add_distractors
from tracker.research.training.augmentation.geometry import sample_linear_transform
from tracker.research.training.losses import ExudateTargets
from tracker.research.training.pseudo_labels import PseudoLabels
from tracker.research.training.task import Batch, PredictFunction, TrainingDataset

PATCH_SIZE_PX = 128
BATCH_SIZE = 12
MINING_INTERVAL_STEPS = 40  # Mining one full photograph then takes about 5% of the time.
MIN_HARD_NEGATIVE_SCORE = 0.15
MAX_HARD_NEGATIVES_PER_EXAMPLE = 40
# A candidate whose pseudo-label is between these probabilities is ignored by the loss.
MIN_POSITIVE_PROBABILITY = 0.75
MAX_NEGATIVE_PROBABILITY = 0.08
MIN_POSITIVE_PEAK_SCORE = 0.35


@dataclass(frozen=True, eq=False)
class _Example:
    """A photograph's working frame and its labels."""

    pixels: np.ndarray
    field_mask: np.ndarray  # uint8
    background: np.ndarray  # `contrast.REDUCTION` times smaller
    colour_samples: np.ndarray  # (n, 1, 3), for estimating the vessel contrast
    background_samples: np.ndarray  # the background of each of `colour_samples`
    mask: np.ndarray  # uint8: the fraction of each pixel that is exudate, from 0 to 255
    exudate_points: np.ndarray  # (n, 2) positions to centre patches on
    pixel_weights: np.ndarray | None  # uint8 confidence in a pseudo-labelled `mask`, else None

    @property
    def is_pseudo_labelled(self) -> bool:
        return self.pixel_weights is not None

    @property
    def has_exudates(self) -> bool:
        return len(self.exudate_points) > 0

    def estimate_vessel_contrast(self) -> float:
        return contrast.estimate_vessel_contrast(self.colour_samples, self.background_samples)

    def sample_colour_transform(
        self, rng: np.random.Generator, strength: float
    ) -> camera.ColourTransform:
        mean_colour = self.background_samples.mean(axis=(0, 1))
        return camera.sample_colour_transform(rng, mean_colour, strength)


class _Patch(NamedTuple):
    """A crop of an example, of side `PATCH_SIZE_PX`."""

    image: np.ndarray  # float32 RGB, from 0 to 255
    background: np.ndarray  # likewise
    field_mask: np.ndarray  # uint8
    mask: np.ndarray  # float32, from 0 to 1
    pixel_weights: np.ndarray  # likewise


class ExudateDataset(TrainingDataset):
    """Patches of normalized contrast, for `compute_exudate_loss`, with hard-negative mining."""

    def __init__(self, directory: Path, split: str | None, cache_directory: Path) -> None:
        super().__init__()
        cases = list_cases(directory, split)
        self.examples = [
            _load_masked_example(case.path, case.mask)
            for case in cases
            if not case.is_weakly_labelled
        ]
        self.masked_positives = [example for example in self.examples if example.has_exudates]
        if not self.masked_positives:
            raise InputError(
                f"No mask in {directory / 'exudates'} contains an exudate. Add some that do."
            )
        if any(case.is_weakly_labelled for case in cases):
            for photo in pseudo_labels.generate_pseudo_labels(cases, cache_directory):
                if photo.case.is_weakly_labelled:
                    self._add_weakly_labelled_photo(photo)
        self.pseudo_labelled_positives = [
            example
            for example in self.examples
            if example.is_pseudo_labelled and example.has_exudates
        ]
        self.minable_indices = [
            index for index, example in enumerate(self.examples) if not example.is_pseudo_labelled
        ]

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Sample patches, with `ExudateTargets`."""
        inputs = []
        masks = []
        pixel_weights = []
        for _ in range(BATCH_SIZE):
            example, centre = self._sample_location(rng)
            vessel_contrast = example.estimate_vessel_contrast()
            patch = _crop_patch(rng, example, centre)
            patch = self._augment_lesions(rng, example, patch, vessel_contrast)
            inputs.append(_augment_and_normalize(rng, example, patch, vessel_contrast))
            masks.append(patch.mask * patch.field_mask)
            pixel_weights.append(patch.pixel_weights)
        return Batch.from_images(inputs, ExudateTargets(np.stack(masks), np.stack(pixel_weights)))

    def update_hard_negatives(
        self, predict: PredictFunction, rng: np.random.Generator, step: int
    ) -> None:
        """Every `MINING_INTERVAL_STEPS`, record the false positives of one full photograph."""
        if (step + 1) % MINING_INTERVAL_STEPS != 0:
            return
        mining_round = step // MINING_INTERVAL_STEPS
        # A prime stride spreads consecutive rounds over the dataset.
        index = self.minable_indices[mining_round * 101 % len(self.minable_indices)]
        example = self.examples[index]
        transform = example.sample_colour_transform(rng, strength=rng.uniform(0, 0.7))
        pixels = cv2.convertScaleAbs(transform(example.pixels.astype(np.float32)))
        normalized = contrast.normalize_illumination(pixels, example.field_mask.view(bool))

        scores = predict(normalized[None])[0, 0].sigmoid().numpy()
        is_near_exudate = cv2.dilate(example.mask, np.ones((15, 15))) > 0
        scores[is_near_exudate] = 0
        is_local_maximum = scores == cv2.dilate(scores, np.ones((25, 25)))
        rows, columns = np.nonzero((scores > MIN_HARD_NEGATIVE_SCORE) & is_local_maximum)
        weights = scores[rows, columns] ** 2
        self._add_hard_negatives(index, np.column_stack([columns, rows, weights]))

    def _add_weakly_labelled_photo(self, photo: PseudoLabels) -> None:
        """Append a photograph without a mask, with its false candidates as hard negatives."""
        label_confidence = 1 if photo.case.has_exudates is False else 0.1
        weights = photo.peak_scores**2 * label_confidence
        is_negative = photo.probabilities < MAX_NEGATIVE_PROBABILITY
        is_hard = photo.peak_scores > MIN_HARD_NEGATIVE_SCORE
        negatives = np.column_stack([photo.centres, weights])[is_negative & is_hard]
        self._add_hard_negatives(len(self.examples), negatives)
        self.examples.append(_load_weakly_labelled_example(photo))

    def _add_hard_negatives(self, example_index: int, new_negatives: np.ndarray) -> None:
        """Merge rows of (x, y, weight) with an example's earlier ones, whose weights are halved."""
        negatives = new_negatives.tolist()
        for x, y, weight in self.hard_negatives.get(example_index, []):
            negatives.append([x, y, weight / 2])
        if negatives:
            negatives.sort(key=_get_weight, reverse=True)
            self.hard_negatives[example_index] = negatives[:MAX_HARD_NEGATIVES_PER_EXAMPLE]

    def _sample_location(self, rng: np.random.Generator) -> tuple[_Example, np.ndarray]:
        """Return an example, and the centre of a patch in it."""
        choice = rng.random()
        if choice < 0.14 and self.pseudo_labelled_positives:
            return _sample_exudate_location(rng, self.pseudo_labelled_positives)
        if choice < 0.62:
            return _sample_exudate_location(rng, self.masked_positives)
        if choice < 0.92 and self.hard_negatives:
            return self._sample_hard_negative_location(rng)
        example = self.examples[rng.integers(len(self.examples))]
        height, width = example.field_mask.shape
        return example, rng.uniform(0.04, 0.96, 2) * (width, height)

    def _sample_hard_negative_location(
        self, rng: np.random.Generator
    ) -> tuple[_Example, np.ndarray]:
        example_weights = np.sqrt(
            [_get_weight(rows[0]) * len(rows) for rows in self.hard_negatives.values()]
        )
        example_probabilities = example_weights / example_weights.sum()
        index = int(rng.choice(list(self.hard_negatives), p=example_probabilities))
        negatives = np.array(self.hard_negatives[index])
        xy = negatives[:, :2]
        weights = negatives[:, 2]
        centre = rng.choice(xy, p=weights / weights.sum()) + rng.uniform(-40, 40, 2)
        return self.examples[index], centre

    def _augment_lesions(
        self, rng: np.random.Generator, example: _Example, patch: _Patch, vessel_contrast: float
    ) -> _Patch:
        """Randomly add or alter the bright structures of a patch: exudates and distractors."""
        is_healthy = not example.is_pseudo_labelled and not example.has_exudates
        if is_healthy and rng.random() < 0.27:
            # Otherwise, a camera that occurs only with healthy eyes is a shortcut to the label.
            patch = self._paste_exudates(rng, patch, vessel_contrast)
        elif is_healthy and rng.random() < 0.2:
            patch = _augment_reflexes(rng, patch, vessel_contrast)
        if patch.mask.any() and rng.random() < 0.35:
            patch = _adjust_exudate_colour(rng, patch)
        image = add_distractors(rng, patch.image, patch.background, vessel_contrast)
        return patch._replace(image=np.minimum(image, 255))

    def _paste_exudates(
        self, rng: np.random.Generator, patch: _Patch, vessel_contrast: float
    ) -> _Patch:
        """Add real or synthetic exudates to a healthy patch."""
        if rng.random() < 0.6:
            exudate_contrast, mask = self._extract_real_exudates(rng)
        else:
            exudate_contrast, mask = _generate_synthetic_exudates(rng)
        reference_level = patch.background + 0.15 * patch.background.mean()
        image = patch.image + exudate_contrast * vessel_contrast * reference_level
        return patch._replace(image=image, mask=mask)

    def _extract_real_exudates(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a patch of exudates in units of their eye's vessel contrast, and its mask."""
        donor, centre = _sample_exudate_location(rng, self.masked_positives)
        patch = _crop_patch(rng, donor, centre)
        relative_contrast = contrast.compute_relative_contrast(patch.image, patch.background)
        exudate_contrast = np.maximum(relative_contrast, 0) * _expand_mask(patch.mask)[..., None]
        gain = rng.uniform(0.55, 1.1)
        return exudate_contrast / donor.estimate_vessel_contrast() * gain, patch.mask


def _load_masked_example(path: Path, mask_path: Path | None) -> _Example:
    photo = read_image(path)
    frame = make_frame(photo.pixels, find_field_of_view(photo.pixels), photo_size=photo.size)
    photo_mask = read_mask(mask_path, photo.size).astype(np.uint8) * np.uint8(255)
    mask = frame.crop.warp_to_frame(photo_mask, frame.field_mask.shape)
    return _create_example(frame.pixels, frame.field_mask, mask)


def _load_weakly_labelled_example(photo: PseudoLabels) -> _Example:
    """Load a photograph whose mask is the shipped network's scores at the positive candidates."""
    pixels, field_mask, score_map = pseudo_labels.load_cached_frame(photo)
    if photo.case.has_exudates is False:
        return _create_example(pixels, field_mask, np.zeros_like(score_map))

    _, labels, _, _ = pseudo_labels.label_candidates(score_map)
    is_positive = photo.probabilities > MIN_POSITIVE_PROBABILITY
    is_positive &= photo.peak_scores > MIN_POSITIVE_PEAK_SCORE
    is_negative = photo.probabilities < MAX_NEGATIVE_PROBABILITY
    # Rescale each positive's scores, so that a faint exudate gets as high a target as a bright one.
    candidate_gains = is_positive / np.clip(photo.peak_scores + 0.05, 0.4, 1)
    label_gains = np.r_[0, candidate_gains].astype(np.float32)
    mask = cv2.convertScaleAbs(label_gains[labels] * score_map)

    # The weight is full around confident candidates, 0 around other responses, and low elsewhere.
    kernel = np.ones((7, 7), np.uint8)
    is_confident = np.r_[False, is_positive | is_negative]
    confident_mask = cv2.dilate(is_confident[labels].view(np.uint8), kernel)
    response_mask = cv2.dilate((score_map > 6).view(np.uint8), kernel)
    pixel_weights = np.where(confident_mask, 255, 100 * (1 - response_mask)).astype(np.uint8)
    return _create_example(pixels, field_mask, mask, pixel_weights)


def _create_example(
    pixels: np.ndarray,
    field_mask: np.ndarray,
    mask: np.ndarray,
    pixel_weights: np.ndarray | None = None,
) -> _Example:
    background = contrast.estimate_background(pixels, field_mask)
    colour_samples, background_samples = contrast.sample_colours(pixels, field_mask, background)
    # Centroids represent the small lesions, and about as many mask pixels represent the large ones.
    binary_mask = mask > 127
    _, _, _, centroids = cv2.connectedComponentsWithStats(binary_mask.view(np.uint8))
    lesion_centroids = centroids[1:]
    rows, columns = find_nonzero(binary_mask)
    mask_xy = np.column_stack([columns, rows])
    stride = max(1, len(mask_xy) // (len(lesion_centroids) + 1))
    return _Example(
        pixels=pixels,
        field_mask=field_mask.view(np.uint8),
        background=background,
        colour_samples=colour_samples[::11].copy(),
        background_samples=background_samples[::11].copy(),
        mask=mask,
        exudate_points=np.vstack([lesion_centroids, mask_xy[::stride]]),
        pixel_weights=pixel_weights,
    )


def _get_weight(hard_negative: list[float]) -> float:
    _, _, weight = hard_negative
    return weight


def _sample_exudate_location(
    rng: np.random.Generator, examples: list[_Example]
) -> tuple[_Example, np.ndarray]:
    weights = np.array([len(example.exudate_points) for example in examples]) ** 0.4
    example = examples[rng.choice(len(examples), p=weights / weights.sum())]
    return example, rng.choice(example.exudate_points) + rng.uniform(-48, 48, 2)


def _crop_patch(rng: np.random.Generator, example: _Example, centre: np.ndarray) -> _Patch:
    """Crop around `centre`, with a random rotation, scale and flip."""
    linear = sample_linear_transform(rng, mean_log_scale=0.03, max_log_scale=0.45)
    patch_centre = (PATCH_SIZE_PX / 2, PATCH_SIZE_PX / 2)
    to_frame = np.column_stack([linear, centre - linear @ patch_centre])
    half_pixel = np.array([0, 0, 0.5])
    to_background = (to_frame + half_pixel) / contrast.BACKGROUND_REDUCTION - half_pixel

    pixels = _warp_to_patch(example.pixels, to_frame, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    background = _warp_to_patch(
        example.background, to_background, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE
    )
    field_mask = _warp_to_patch(
        example.field_mask, to_frame, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT
    )
    mask = _warp_to_patch(example.mask, to_frame, cv2.INTER_CUBIC, cv2.BORDER_CONSTANT)
    if example.pixel_weights is None:
        weights = np.full((PATCH_SIZE_PX, PATCH_SIZE_PX), 255, np.uint8)
    else:
        weights = _warp_to_patch(
            example.pixel_weights, to_frame, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE
        )
    return _Patch(
        image=pixels.astype(np.float32),
        background=background,
        field_mask=field_mask,
        mask=mask / np.float32(255),
        pixel_weights=weights / np.float32(255),
    )


def _warp_to_patch(
    source: np.ndarray, to_source: np.ndarray, interpolation: int, border_mode: int
) -> np.ndarray:
    size = (PATCH_SIZE_PX, PATCH_SIZE_PX)
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(source, to_source, size, flags=flags, borderMode=border_mode)


def _generate_synthetic_exudates(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a patch of the simulator's exudates in units of vessel contrast, and its mask.

    Real exudates as smooth as these are rare, and would otherwise be classified as reflexes.
    """
    intensity, labels = generate_exudate_cluster(
        rng, PATCH_SIZE_PX, count=int(rng.integers(1, 5)), median_radius_px=12
    )
    colour = rng.uniform((0.1, 1, 0), (0.5, 1, 0.7)) * rng.uniform(4, 12)
    return intensity[..., None] * colour.astype(np.float32), (labels > 0).astype(np.float32)


def _augment_reflexes(rng: np.random.Generator, patch: _Patch, vessel_contrast: float) -> _Patch:
    """Brighten a healthy eye's reflexes, which other cameras show brighter than the dataset's."""
    green_excess = camera.blur_image(patch.image - patch.background, 0.8)[..., 1:2]
    threshold = 0.3 * vessel_contrast * patch.background[..., 1:2]
    reflexes = np.maximum(green_excess - threshold, 0)
    gain = rng.uniform(0.3, 1.5)
    colour = rng.uniform((0.3, 1, 0.5), (1.1, 1, 1.2)).astype(np.float32)
    return patch._replace(image=patch.image + reflexes * gain * colour)


def _adjust_exudate_colour(rng: np.random.Generator, patch: _Patch) -> _Patch:
    """Make exudates brighter and nearly white, as on a dark retina and with many cameras."""
    green_excess = camera.blur_image(patch.image - patch.background, 0.6)[..., 1]
    highlights = np.maximum(green_excess, 0) * _expand_mask(patch.mask)
    exposure = rng.uniform(0.6, 1)
    colour = rng.uniform((0.5, 0, 0.2), (1.5, 1.2, 1.3)).astype(np.float32)
    image = exposure * (patch.image + highlights[..., None] * colour)
    return patch._replace(image=image, background=exposure * patch.background)


def _expand_mask(mask: np.ndarray) -> np.ndarray:
    """Return a soft mask that also covers the halo of each exudate."""
    return camera.blur_image(cv2.dilate(mask, np.ones((5, 5))), 1.5)


def _augment_and_normalize(
    rng: np.random.Generator, example: _Example, patch: _Patch, vessel_contrast: float
) -> np.ndarray:
    """Simulate another camera's colour and optics, and return the network's input."""
    image = patch.image
    background = patch.background
    if rng.random() < 0.65:
        transform = example.sample_colour_transform(rng, strength=rng.uniform(0.2, 1))
        image = transform(image)
        background = transform(background)
        vessel_contrast = contrast.estimate_vessel_contrast(
            transform(example.colour_samples), transform(example.background_samples)
        )
    if rng.random() < 0.65:
        image = camera.degrade_optics(rng, image)
    vessel_contrast *= float(np.exp(rng.normal(0, 0.15)))
    return contrast.normalize_contrast(image, background, patch.field_mask > 0, vessel_contrast)
