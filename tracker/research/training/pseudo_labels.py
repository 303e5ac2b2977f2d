"""Pseudo-label the exudate candidates of photographs that have no mask.

An image-level label says only whether a photograph contains exudates. A linear probe on the
features of a teacher, DINOv2 (M. Oquab and colleagues, 2023), says which candidates they are. It
is fitted on the candidates that a mask or an image-level label determines. The teacher is used
only in training, and none of its weights are shipped.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from tracker.anatomy.preprocess import preprocess_image
from tracker.errors import InputError
from tracker.imaging.frame import SIZE_MULTIPLE, find_nonzero
from tracker.imaging.inference import sigmoid
from tracker.io.atomic_write import open_atomic
from tracker.io.images import read_image
from tracker.io.masks import read_mask
from tracker.research.datasets import Case
from tracker.segmentation.methods import Method

TEACHER_MODEL = "facebook/dinov2-small"
TEACHER_PATCH_PX = 14  # Each square of `SIZE_MULTIPLE` frame pixels is resized to one patch.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Scores of the exudate network, from 0 to 255.
CANDIDATE_THRESHOLD = 25  # A candidate is a connected component above this score.
MIN_PEAK_SCORE = 76  # The teacher runs only on photographs with a score above this.
CONTEXT_RADIUS_PX = 300  # of the Gaussian that averages the features of neighbouring candidates
MAX_PROBE_SAMPLES_PER_PHOTO = 40
PROBE_INVERSE_REGULARIZATION = 0.03  # chosen by cross-validation over patients
OVERRIDE_PROBABILITY = 0.1  # Below this, the probe overrides a positive image-level label.
REDUCED_FEATURE_COUNT = 24


@dataclass(eq=False)
class PseudoLabels:
    """The candidates of one photograph, in its working frame."""

    case: Case
    # An .npz file of `pixels`, `inside` (the field mask), `gradable`, `score`, `tok` (the teacher's
    # feature map) and, if the case has a mask, `truth`.
    cache_path: Path
    centres: np.ndarray  # (n, 2)
    areas_px: np.ndarray  # (n,)
    peak_scores: np.ndarray  # (n,) from 0 to 1
    probabilities: np.ndarray  # (n,) the probability that each is an exudate; NaN while unlabelled


class CachedFrame(NamedTuple):
    """A photograph's working frame, and the shipped exudate network's prediction for it."""

    pixels: np.ndarray  # uint8 RGB
    field_mask: np.ndarray
    score_map: np.ndarray  # uint8


def generate_pseudo_labels(cases: list[Case], cache_directory: Path) -> list[PseudoLabels]:
    """Label the candidates of `cases`, caching the networks' outputs for a resumed run."""
    cache_directory.mkdir(exist_ok=True)
    photos = [_load_candidates(case, cache_directory / f"{case.path.stem}.npz") for case in cases]
    photo_features = [_compute_candidate_features(photo) for photo in photos]
    probe = _fit_probe(photos, photo_features)
    if probe is None:
        return photos
    for photo, features in zip(photos, photo_features, strict=True):
        if not len(features):
            continue
        predicted = probe.predict_proba(features)[:, 1]
        use_prediction = np.isnan(photo.probabilities)
        if photo.case.has_exudates and not photo.case.mask:
            # A photograph with exudates may still have a few false candidates.
            use_prediction |= predicted < OVERRIDE_PROBABILITY
        photo.probabilities = np.where(use_prediction, predicted, photo.probabilities)
    return photos


def load_cached_frame(photo: PseudoLabels) -> CachedFrame:
    """Load the frame in which `photo`'s candidates were detected."""
    with np.load(photo.cache_path) as arrays:
        return CachedFrame(arrays["pixels"], arrays["inside"], arrays["score"])


def label_candidates(score_map: np.ndarray) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Return OpenCV's label count, labels, statistics and centroids for a uint8 score map."""
    return cv2.connectedComponentsWithStats((score_map > CANDIDATE_THRESHOLD).view(np.uint8))


def reduce_features(photos: list[PseudoLabels]) -> list[np.ndarray | None]:
    """Project each teacher feature map onto the principal components of the candidates' features.

    Each result is (rows, columns, `REDUCED_FEATURE_COUNT`), or None if the teacher did not run on
    that photograph or there are too few candidates in total.
    """
    feature_maps = [_load_feature_map(photo) for photo in photos]
    samples = []
    for photo, feature_map in zip(photos, feature_maps, strict=True):
        if feature_map.size:
            stride = len(photo.centres) // 20 + 1
            samples.append(interpolate_features(feature_map, photo.centres[::stride]))
    if sum(map(len, samples)) <= REDUCED_FEATURE_COUNT:
        return [None] * len(photos)

    pca = PCA(REDUCED_FEATURE_COUNT, whiten=True, random_state=0).fit(np.vstack(samples))
    reduced_maps: list[np.ndarray | None] = []
    for feature_map in feature_maps:
        if feature_map.size:
            height, width, channel_count = feature_map.shape
            reduced = pca.transform(feature_map.reshape(-1, channel_count))
            reduced_maps.append(reduced.reshape(height, width, -1))
        else:
            reduced_maps.append(None)
    return reduced_maps


def interpolate_features(feature_map: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Sample a (rows, columns, features) map at (n, 2) frame pixels; return (n, features)."""
    height, width = feature_map.shape[:2]
    normalized_xy = 2 * (xy + 0.5) / SIZE_MULTIPLE / (width, height) - 1
    tensor = torch.from_numpy(feature_map).permute(2, 0, 1)[None].float()
    grid = torch.from_numpy(normalized_xy).float()[None, None]
    sampled = torch.nn.functional.grid_sample(
        tensor, grid, mode="bilinear", padding_mode="border", align_corners=False
    )
    return sampled[0, :, 0].T.numpy()


def _load_candidates(case: Case, cache_path: Path) -> PseudoLabels:
    """Return a case's candidates, labelled as far as its mask or image-level label allows."""
    if not cache_path.exists():
        _write_cache(case, cache_path)
    with np.load(cache_path) as arrays:
        score_map = arrays["score"]
        gradable_mask = arrays["gradable"]
        true_mask = arrays["truth"] if case.mask else None
    label_count, labels, stats, centres = label_candidates(score_map)
    rows, columns = find_nonzero(labels > 0)
    pixel_labels = labels[rows, columns]
    pixel_scores = score_map[rows, columns] * gradable_mask[rows, columns] / 255
    peak_scores = np.zeros(label_count)
    np.maximum.at(peak_scores, pixel_labels, pixel_scores)

    if true_mask is not None:
        overlaps_px = np.bincount(pixel_labels, true_mask[rows, columns] > 127, label_count)
        probabilities = (overlaps_px > 0).astype(float)
    elif case.has_exudates is None or (case.has_exudates and case.has_look_alikes):
        probabilities = np.full(label_count, np.nan)
    else:
        probabilities = np.full(label_count, 1.0 if case.has_exudates else 0.0)
    # Label 0 is the background.
    areas_px = stats[1:, cv2.CC_STAT_AREA]
    return PseudoLabels(case, cache_path, centres[1:], areas_px, peak_scores[1:], probabilities[1:])


def _compute_candidate_features(photo: PseudoLabels) -> np.ndarray:
    """Return (n, 768): the teacher's features at each candidate, and their neighbourhood mean."""
    feature_map = _load_feature_map(photo)
    if not feature_map.size:
        return np.zeros((0, 0))
    local_features = interpolate_features(feature_map, photo.centres)
    distances_px = np.linalg.norm(photo.centres[:, None] - photo.centres, axis=-1)
    weights = np.exp(-((distances_px / CONTEXT_RADIUS_PX) ** 2)) * (photo.peak_scores**2 + 1e-3)
    context_features = weights @ local_features / weights.sum(axis=1, keepdims=True)
    return np.hstack([local_features, context_features]).astype(np.float32)


def _fit_probe(
    photos: list[PseudoLabels], photo_features: list[np.ndarray]
) -> LogisticRegression | None:
    """Fit the probe on the labelled candidates, with about equal weight for each photograph.

    Return None unless both classes occur.
    """
    rng = np.random.default_rng(0)
    feature_blocks = []
    label_blocks = []
    weight_blocks = []
    for photo, features in zip(photos, photo_features, strict=True):
        confidences = photo.peak_scores**2 * ~np.isnan(photo.probabilities)
        if not len(features) or not confidences.any():
            continue
        sample_count = min(len(confidences), MAX_PROBE_SAMPLES_PER_PHOTO)
        indices = rng.choice(len(confidences), sample_count, p=confidences / confidences.sum())
        photo_weight = min(confidences.sum(), 4) / 4
        feature_blocks.append(features[indices])
        label_blocks.append(photo.probabilities[indices])
        weight_blocks.append(np.full(sample_count, photo_weight / sample_count))
    if not label_blocks:
        return None
    labels = np.concatenate(label_blocks)
    if len(np.unique(labels)) < 2:
        return None

    weights = np.concatenate(weight_blocks)
    class_weights = np.where(labels, weights @ labels, weights @ (1 - labels))
    weights *= weights.sum() / class_weights / 2  # Balance the two classes.
    probe = LogisticRegression(C=PROBE_INVERSE_REGULARIZATION, max_iter=300)
    return probe.fit(np.vstack(feature_blocks), labels, sample_weight=weights)


def _load_feature_map(photo: PseudoLabels) -> np.ndarray:
    """Load the teacher's feature map, which is empty if the teacher did not run."""
    with np.load(photo.cache_path) as arrays:
        return arrays["tok"]


def _write_cache(case: Case, cache_path: Path) -> None:
    photo = read_image(case.path)
    preprocessed = preprocess_image(photo, str(case.path))
    frame = preprocessed.frame
    logits = Method().exudate_network(preprocessed.contrast)[0]
    probability_map = sigmoid(logits) * frame.field_mask
    preprocessed.clear_disc(probability_map, 0.85)
    score_map = cv2.convertScaleAbs(probability_map, alpha=255)
    if score_map.max() > MIN_PEAK_SCORE:
        feature_map = _extract_teacher_features(frame.pixels * frame.field_mask[..., None])
    else:
        feature_map = np.zeros(0)
    arrays: dict[str, Any] = {
        "pixels": frame.pixels,
        "inside": frame.field_mask,
        "gradable": preprocessed.gradable,
        "score": score_map,
        "tok": feature_map,
    }
    if case.mask:
        true_mask = read_mask(case.mask, photo.size) * np.uint8(255)
        arrays["truth"] = frame.crop.warp_to_frame(true_mask, frame.field_mask.shape)
    with open_atomic(cache_path) as file:
        np.savez(file, **arrays)


def _extract_teacher_features(pixels: np.ndarray) -> np.ndarray:
    """Return a frame's float16 feature map, with one vector for each square of `SIZE_MULTIPLE`."""
    row_count = pixels.shape[0] // SIZE_MULTIPLE
    column_count = pixels.shape[1] // SIZE_MULTIPLE
    input_size = (column_count * TEACHER_PATCH_PX, row_count * TEACHER_PATCH_PX)
    image = cv2.resize(pixels, input_size, interpolation=cv2.INTER_AREA).astype(np.float32)
    # The teacher was not trained on dark images.
    mean_level = image[image.any(axis=2)].mean()
    image *= 110 / max(mean_level, 25)
    image = (image.clip(0, 255) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    tensor = torch.from_numpy(image).permute(2, 0, 1)[None].float()
    with torch.no_grad():
        output = _load_teacher()(tensor)
    patch_tokens = output.last_hidden_state[0, 1:]  # The first is the class token.
    return patch_tokens.reshape(row_count, column_count, -1).half().numpy()


@cache
def _load_teacher() -> Any:
    from transformers import AutoModel

    try:
        return AutoModel.from_pretrained(TEACHER_MODEL).eval()
    except OSError as error:
        raise InputError(
            f"The teacher model {TEACHER_MODEL} cannot be downloaded from huggingface.co. "
            "Run once with a network connection, or give every photograph a mask."
        ) from error
