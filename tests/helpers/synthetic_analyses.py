"""Small synthetic analyses, whose outlines, maps and alignments are known exactly."""

import datetime as dt
import uuid
from dataclasses import replace

import cv2
import numpy as np

from tracker.anatomy.quality import QUALITY_REDUCTION
from tracker.comparison.pair_cache import PairCache
from tracker.comparison.presence import compare_outlines
from tracker.comparison.thresholds import Thresholds
from tracker.features import GRADABLE_REDUCTION, AnalysisMetadata, ImageFeatures, encode_maps
from tracker.imaging.contrast import QUANTIZED_UNIT, QUANTIZED_ZERO
from tracker.imaging.frame import CropTransform
from tracker.records import DISC_TO_FOVEA_MM, StoredPhotograph, VisitKey
from tracker.registration.transform import Alignment, Polynomial
from tracker.segmentation.outlines import find_outlines, label_components

FRAME_SIZE_PX = 384
PX_PER_MM = 36
PHOTO_SCALE = 3  # photograph pixels per frame pixel
Y, X = np.mgrid[:FRAME_SIZE_PX, :FRAME_SIZE_PX]
EMPTY_MASK = np.zeros(X.shape, bool)
FULL_MASK = np.ones(X.shape, bool)

VESSEL_MASK = (abs(X % 64 - 32) < 3) | (abs(Y % 64 - 32) < 3)
VESSEL_CROSSINGS = np.array(
    [(x, y) for x in (96, 160, 224, 288) for y in (96, 160, 224, 288)], float
)
FOVEA_XY = (192, 192)  # midway between four vessel crossings

NOW = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
DEFAULT_METADATA = AnalysisMetadata(
    method="synthetic",
    version="1",
    camera="one",
    ungradable_reason=None,
    side="right",
    side_is_clear=True,
    disc=(FOVEA_XY[0] + DISC_TO_FOVEA_MM * PX_PER_MM, FOVEA_XY[1]),
    fovea=FOVEA_XY,
    px_per_mm=PX_PER_MM,
    quality=1,
    crop=CropTransform(
        0, 0, 1 / PHOTO_SCALE, (PHOTO_SCALE * FRAME_SIZE_PX, PHOTO_SCALE * FRAME_SIZE_PX)
    ),
    digest="",
)


def make_disc_mask(x=FOVEA_XY[0], y=FOVEA_XY[1], radius_px=6):
    return np.hypot(X - x, Y - y) <= radius_px


def make_features(
    exudate_mask=EMPTY_MASK,
    *,
    added_contrast=0.0,
    vessel_contrast=1.0,
    blur_px=0.1,
    gradable_mask=FULL_MASK,
    local_quality=1.0,
    min_score=0,
    **metadata_overrides,
):
    """Return the features of a grid of vessels, in which `exudate_mask` is bright and outlined.

    `added_contrast`, `vessel_contrast`, `local_quality` and `min_score` are scalars or frame-sized
    arrays. Neither `added_contrast` nor `min_score` produces an outline.
    """
    contrast = 1.0 * exudate_mask - vessel_contrast * VESSEL_MASK + added_contrast
    contrast = cv2.GaussianBlur(contrast, (0, 0), blur_px)
    quantized_contrast = (QUANTIZED_ZERO + QUANTIZED_UNIT * contrast).round().astype(np.uint8)
    membership = exudate_mask * np.uint8(255)
    scores = np.maximum(membership, min_score).astype(np.uint8)
    encoded_maps = encode_maps(quantized_contrast, scores, membership)
    quality_map = np.broadcast_to(255 * local_quality, X.shape)
    key = uuid.uuid4().hex
    return ImageFeatures(
        key=key,
        metadata=replace(DEFAULT_METADATA, digest=key, **metadata_overrides),
        outlines=find_outlines(membership, label_components(membership), scores),
        gradable=gradable_mask[::GRADABLE_REDUCTION, ::GRADABLE_REDUCTION].copy(),
        quality=quality_map[::QUALITY_REDUCTION, ::QUALITY_REDUCTION].astype(np.uint8, order="C"),
        load_maps=lambda: encoded_maps,
    )


def make_translation(x_px=0, y_px=0, *, error_px=0.0, inlier_count=200):
    """Return the alignment that adds (`x_px`, `y_px`) to a point of the first frame."""
    to_second = np.array([[1.0, 0, x_px], [0, 1, y_px]])
    to_first = np.array([[1.0, 0, -x_px], [0, 1, -y_px]])
    return Alignment(
        to_first=Polynomial.from_affine(to_first, error_px),
        to_second=Polynomial.from_affine(to_second, error_px),
        inlier_count=inlier_count,
    )


def make_visit_key(day):
    """Return the key of the visit `day` days after 1 January 2020."""
    return VisitKey(dt.date(2020, 1, 1) + dt.timedelta(days=day))


def make_stored_photo(photo_id, day, features, **overrides):
    """Return the stored photograph for `features`. By default, ids are in order of ingestion."""
    defaults = {"side": features.metadata.side, "ingested_at": NOW + dt.timedelta(days=photo_id)}
    return StoredPhotograph(
        id=photo_id,
        sha256=features.key,
        file="",
        visit=make_visit_key(day),
        date_source="option",
        analysis=None,
        **(defaults | overrides),
    )


class FakePairCache(PairCache):
    """A `PairCache` with predefined alignments. Presence labels are computed from the maps.

    `alignments` maps (first, second) to an `Alignment`, and other pairs do not align. If it is
    None, all pairs align by the identity. `mirrored_pairs` and `duplicate_pairs` contain sets of
    two `ImageFeatures`.
    """

    def __init__(self, alignments=None, mirrored_pairs=(), duplicate_pairs=()):
        super().__init__(Thresholds())
        self.alignments = alignments
        self.mirrored_pairs = mirrored_pairs
        self.duplicate_pairs = duplicate_pairs

    def get_alignment(self, first, second):
        if self.alignments is None:
            return make_translation()
        if (first, second) in self.alignments:
            return self.alignments[first, second]
        if (second, first) in self.alignments:
            return self.alignments[second, first].swap_images()
        return None

    def are_mirrored(self, first, second):
        return {first, second} in self.mirrored_pairs

    def are_duplicates(self, first, second, third):
        return {first, second} in self.duplicate_pairs

    def get_presence_labels(self, first, second):
        key = (first.key, first.manual_outlines_digest, second.key, second.manual_outlines_digest)
        if key not in self.results:
            alignment = self.get_alignment(first, second)
            if alignment is None:
                return None
            self.results[key] = compare_outlines(
                first, second, alignment, VESSEL_CROSSINGS, self.thresholds
            )
        return self.results[key]
