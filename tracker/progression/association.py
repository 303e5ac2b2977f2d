"""Match tracks to the outlines of one visit, and label each point as present or absent.

Each point of a track is labelled by what the visit's images show there, and each point of an
outline by what its reference image shows there. The reference image of a track, and of any outline
that overlaps it, is the image that the track's shape came from. That of any other location is the
most recent image with a clear view of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from math import dist
from typing import NamedTuple

import numpy as np

from tracker import etdrs
from tracker.comparison.presence import PresenceLabel
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.progression.reference_images import (
    NO_IMAGE,
    QUALITY_EPSILON,
    CompareImages,
    ReferenceSelection,
    compute_sharpness_factor,
    select_reference_images,
)
from tracker.progression.registered_image import EyeVisit, RegisteredImage
from tracker.progression.shapes import PointIndex, Shape

# The number of tracks' source images that are compared with each image, at one alignment each.
# The remaining source images account for few tracks, and those are matched by overlap alone.
MAX_REFERENCE_PHOTOS = 3
NO_PARTNER = -1
# A track point's partner is the outline that it overlaps; an outline point's partner is the track.
POINT_MATCH_DTYPE = np.dtype(
    [
        ("label", np.uint8),  # a `PresenceLabel`
        ("partner_index", int),  # the index of the partner's shape, or `NO_PARTNER`
        ("quality_ratio", float),  # the later image's quality over the reference image's
        ("noise_factor", float),  # `compute_noise_factor` of the two images
    ]
)


@dataclass(eq=False)
class LabeledShape:
    """The shape of a track or an outline, with the match result for each of its n points."""

    shape: Shape
    point_matches: np.ndarray  # (n,), with dtype `POINT_MATCH_DTYPE`
    label_areas_mm2: list[float]  # indexed by `PresenceLabel`

    def get_area_mm2(self, *labels: PresenceLabel) -> float:
        """Return the area of the points that have any of `labels`."""
        return sum([self.label_areas_mm2[label] for label in labels])

    def has_majority_label(self, *labels: PresenceLabel, min_fraction: float = 0.5) -> bool:
        """Return whether at least `min_fraction` of the area has any of `labels`."""
        return self.get_area_mm2(*labels) >= min_fraction * self.shape.area_mm2

    def get_label_mask(self, *labels: PresenceLabel) -> np.ndarray:
        """Return an (n,) bool array: whether each point has any of `labels`."""
        lookup_table = np.isin(np.arange(len(PresenceLabel)), labels)
        return lookup_table[self.point_matches["label"]]

    def select_points(self, mask: np.ndarray) -> "LabeledShape":
        """Return the points where the (n,) bool array `mask` is true."""
        shape = self.shape.select_points(mask)
        point_matches = self.point_matches[mask]
        label_areas_mm2 = np.bincount(
            point_matches["label"], weights=shape.points["area_mm2"], minlength=len(PresenceLabel)
        )
        return LabeledShape(shape, point_matches, label_areas_mm2.tolist())

    @cached_property
    def unmatched_mask(self) -> np.ndarray:
        """The (n,) bool mask of the points that have no partner within the matching tolerance."""
        return self.point_matches["partner_index"] == NO_PARTNER

    @cached_property
    def quality_ratio(self) -> float:
        """The median over its points of the later image's quality over the reference image's."""
        sorted_ratios = np.sort(self.point_matches["quality_ratio"])
        return float(sorted_ratios[len(sorted_ratios) // 2])


@dataclass(frozen=True)
class ReferenceComparison:
    """The comparison of one of a visit's images with one reference image."""

    reference_image: RegisteredImage
    blur_px: float  # positive if the visit's image is the more blurred
    noise_factor: float
    location_count: int  # the macula and outline points for which this reference was selected
    central_location_count: int  # the macula points among them within one disc diameter


class Overlap(NamedTuple):
    """The area of a track that lies on an outline, or of an outline that lies on a track."""

    track_index: int
    outline_index: int
    area_mm2: float


@dataclass(frozen=True, eq=False)
class MatchResult:
    """The result of matching tracks to the outlines of one visit."""

    labeled_tracks: list[LabeledShape]  # in the order of `track_shapes`
    labeled_outlines: list[LabeledShape]  # in the order of `EyeVisit.outlines`
    overlaps: list[Overlap]  # A pair can occur twice: once as measured on each of the two shapes.
    compared_macula_mask: np.ndarray  # which of `etdrs.MACULA_POINTS_MM` were compared
    # The comparison that covers most of the retina near the fovea. None if no earlier image could
    # be aligned.
    primary_comparison: ReferenceComparison | None


def match_lesions(
    track_shapes: list[Shape],
    visit: EyeVisit,
    earlier_images: Sequence[RegisteredImage],
    compare_images: CompareImages,
    thresholds: Thresholds,
) -> MatchResult:
    """Match tracks to the outlines of one visit, and label the points of both.

    Parameters
    ----------
    track_shapes : list of Shape
        The shapes of the tracks before the visit, in mm on the eye map.
    visit : EyeVisit
        The visit to match them to.
    earlier_images : sequence of RegisteredImage
        The candidate reference images, oldest first. They must include every image that a shape in
        `track_shapes` came from.
    compare_images : callable
        Returns the `PresenceLabels` of two images, or None if they cannot be aligned.
    thresholds : Thresholds
        The limits on differences in blur, camera, pixel size and gaze.
    """
    tracks = _PointSet(PointIndex(track_shapes))
    outlines = _PointSet(visit.point_index)
    tracks.assign_partners(outlines)
    outlines.assign_partners(tracks)

    labeler = _PointLabeler(tracks, outlines, earlier_images, compare_images, thresholds)
    for image in visit.images:
        labeler.label_points(image)
    primary_comparison = max(
        labeler.comparisons,
        key=lambda comparison: (comparison.central_location_count, comparison.location_count),
        default=None,
    )

    overlaps = []
    for track_index, outline_index, area_mm2 in tracks.iter_overlaps():
        overlaps.append(Overlap(track_index, outline_index, area_mm2))
    for outline_index, track_index, area_mm2 in outlines.iter_overlaps():
        overlaps.append(Overlap(track_index, outline_index, area_mm2))
    return MatchResult(
        labeled_tracks=tracks.split_by_shape(),
        labeled_outlines=outlines.split_by_shape(),
        overlaps=overlaps,
        compared_macula_mask=labeler.compared_macula_mask & visit.has_fovea,
        primary_comparison=primary_comparison,
    )


def compute_noise_factor(
    first: RegisteredImage, second: RegisteredImage, blur_px: float, thresholds: Thresholds
) -> float:
    """Return the noise of an image pair relative to two similar images from one good camera.

    The result is at least 1. `blur_px` is the difference in blur between `first` and `second`.
    """
    blur_factor = abs(blur_px) / thresholds.max_blur_px
    camera_factor = 1.0 if first.camera == second.camera else thresholds.camera_change_noise_factor
    pixel_size_factor = max(first.pixel_mm, second.pixel_mm) / thresholds.max_pixel_size_mm
    gaze_factor = dist(first.centre_mm, second.centre_mm) / thresholds.max_gaze_shift_mm
    factors = (blur_factor, camera_factor, pixel_size_factor, gaze_factor)
    return float(np.maximum(factors, 1).prod())


class _PointSet:
    """The points of all tracks, or of all outlines, and their match results, in flat arrays."""

    def __init__(self, point_index: PointIndex) -> None:
        self.point_index = point_index
        self.points = point_index.points
        self.shape_indices = point_index.shape_indices
        self.matches = np.zeros(len(self.points), POINT_MATCH_DTYPE)  # initially NOT_GRADABLE
        self.matches["partner_index"] = NO_PARTNER
        self.partner_image_indices = np.full(len(self.points), NO_IMAGE)
        self.has_partner = np.zeros(len(self.points), bool)

    def assign_partners(self, other: "_PointSet") -> None:
        """Pair each point with the nearest point of `other`, if within either one's tolerance."""
        if not len(self.points) or not len(other.points):
            return
        tolerances_mm = self.points["tolerance_mm"]
        other_tolerances_mm = other.points["tolerance_mm"]
        max_tolerance_mm = max(tolerances_mm.max(), other_tolerances_mm.max())
        distances_mm, nearest_indices = other.point_index.tree.query(
            self.point_index.tree.data, distance_upper_bound=max_tolerance_mm
        )
        # A point without a neighbour gets an infinite distance and an out-of-range index.
        nearest_indices = nearest_indices.clip(max=len(other.points) - 1)
        pair_tolerances_mm = np.maximum(tolerances_mm, other_tolerances_mm[nearest_indices])
        self.has_partner = distances_mm <= pair_tolerances_mm
        partner_points = nearest_indices[self.has_partner]
        self.matches["partner_index"][self.has_partner] = other.shape_indices[partner_points]
        self.partner_image_indices[self.has_partner] = other.points["image_index"][partner_points]

    def expand_mask_to_shapes(self, mask: np.ndarray) -> np.ndarray:
        """Return the mask of all points of the shapes that have any point in `mask`."""
        return np.isin(self.shape_indices, self.shape_indices[mask])

    def merge_labels(self, mask: np.ndarray, image_labels: np.ndarray, noise_factor: float) -> None:
        """Label the points in `mask` from `image_labels`, the labels of their image's samples.

        A point that is labelled by two comparisons keeps the greater, more informative label.
        """
        new_labels = image_labels[self.points["sample_index"][mask]]
        self.matches["label"][mask] = np.maximum(self.matches["label"][mask], new_labels)
        self.matches["noise_factor"][mask] = noise_factor

    def split_by_shape(self) -> list[LabeledShape]:
        """Return one `LabeledShape` for each shape."""
        shapes = self.point_index.shapes
        label_count = len(PresenceLabel)
        bin_indices = self.shape_indices * label_count + self.matches["label"]
        bin_areas_mm2 = np.bincount(
            bin_indices, weights=self.points["area_mm2"], minlength=len(shapes) * label_count
        )
        label_areas_mm2: list = bin_areas_mm2.reshape(-1, label_count).tolist()
        offsets = np.searchsorted(self.shape_indices, np.arange(len(shapes) + 1)).tolist()
        return [
            LabeledShape(shapes[index], self.matches[start:end], label_areas_mm2[index])
            for index, (start, end) in enumerate(pairwise(offsets))
        ]

    def iter_overlaps(self) -> Iterator[tuple[int, int, float]]:
        """Yield (shape index, partner index, area in mm²) for each significant overlap.

        An overlap is significant if it exceeds `1 - MAJORITY_FRACTION` of the shape's area. Points
        that are labelled absent count towards neither area.
        """
        is_not_absent = self.matches["label"] < PresenceLabel.LIKELY_ABSENT
        point_areas_mm2 = self.points["area_mm2"] * is_not_absent
        shape_areas_mm2 = np.bincount(self.shape_indices, weights=point_areas_mm2)

        # Pack each (shape, partner) pair into one integer, so that a 1-D `np.unique` groups them.
        # Adding 1 makes `NO_PARTNER` non-negative.
        point_keys = (self.shape_indices << 32) | (self.matches["partner_index"] + 1)
        pair_keys, pair_indices = np.unique(point_keys, return_inverse=True)
        shape_indices = pair_keys >> 32
        partner_indices = (pair_keys & 0xFFFFFFFF) - 1
        overlap_areas_mm2 = np.bincount(pair_indices, weights=point_areas_mm2)

        min_areas_mm2 = (1 - MAJORITY_FRACTION) * shape_areas_mm2[shape_indices]
        is_significant = (partner_indices != NO_PARTNER) & (overlap_areas_mm2 > min_areas_mm2)
        return zip(
            shape_indices[is_significant].tolist(),
            partner_indices[is_significant].tolist(),
            overlap_areas_mm2[is_significant].tolist(),
            strict=True,
        )


class _PointLabeler:
    """Fills in the match results of the track and outline points, one visit image at a time."""

    def __init__(
        self,
        tracks: _PointSet,
        outlines: _PointSet,
        earlier_images: Sequence[RegisteredImage],
        compare_images: CompareImages,
        thresholds: Thresholds,
    ) -> None:
        self._tracks = tracks
        self._outlines = outlines
        self._earlier_images = earlier_images
        self._images_by_index = {image.image_index: image for image in earlier_images}
        self._compare_images = cache(compare_images)
        self._thresholds = thresholds
        self.comparisons: list[ReferenceComparison] = []
        self.compared_macula_mask = np.zeros(len(etdrs.MACULA_POINTS_MM), bool)

    def label_points(self, image: RegisteredImage) -> None:
        """Label the outline points of `image`, and the unlabelled track points that it shows."""
        outlines = self._outlines
        outline_mask = outlines.points["image_index"] == image.image_index
        selection = self._select_references(image, outline_mask)
        self.compared_macula_mask |= selection.macula_image_indices != NO_IMAGE
        outlines.matches["quality_ratio"][outline_mask] = selection.outline_quality_ratios

        # Labels from overlap alone are final for the tracks whose source image is not compared.
        track_mask = self._label_tracks_by_overlap(image)
        outlines.matches["label"][outline_mask & outlines.has_partner] = PresenceLabel.OUTLINED

        reference_indices = {
            *np.unique(selection.macula_image_indices).tolist(),
            *np.unique(selection.outline_image_indices).tolist(),
            *self._select_source_images(track_mask),
        }
        for reference_index in sorted(reference_indices - {NO_IMAGE}):
            reference_image = self._images_by_index[reference_index]
            self._label_by_comparison(reference_image, image, track_mask, outline_mask, selection)

    def _select_references(
        self, image: RegisteredImage, outline_mask: np.ndarray
    ) -> ReferenceSelection:
        """Select a reference for each point in `outline_mask`, at the centre of its outline."""
        outlines = self._outlines
        centres_mm = outlines.point_index.centres_mm[outlines.shape_indices[outline_mask]]
        is_tracked = outlines.expand_mask_to_shapes(outlines.has_partner)
        return select_reference_images(
            image,
            centres_mm,
            ~is_tracked[outline_mask],
            self._earlier_images,
            self._compare_images,
            self._thresholds,
        )

    def _label_tracks_by_overlap(self, image: RegisteredImage) -> np.ndarray:
        """Label the unlabelled track points where `image` is gradable, and return their mask."""
        tracks = self._tracks
        quality = image.sample_quality(tracks.points["xy_mm"])
        track_mask = (tracks.matches["label"] == PresenceLabel.NOT_GRADABLE) & (quality > 0)
        quality_ratios = quality / (tracks.points["quality"] + QUALITY_EPSILON)
        tracks.matches["quality_ratio"][track_mask] = quality_ratios[track_mask]
        tracks.matches["label"][track_mask] = np.where(
            tracks.has_partner[track_mask], PresenceLabel.OUTLINED, PresenceLabel.UNCERTAIN
        )
        return track_mask

    def _select_source_images(self, track_mask: np.ndarray) -> list[int]:
        """Return the indices of the images that contribute the most area to `track_mask`.

        Points that overlap no outline have the greater weight.
        """
        tracks = self._tracks
        weights = np.where(tracks.has_partner, 1 - MAJORITY_FRACTION, 1)
        weighted_areas_mm2 = tracks.points["area_mm2"] * track_mask * weights
        image_areas_mm2 = np.bincount(tracks.points["image_index"], weights=weighted_areas_mm2)
        top_indices = np.argsort(-image_areas_mm2)[:MAX_REFERENCE_PHOTOS].tolist()
        return [image_index for image_index in top_indices if image_areas_mm2[image_index]]

    def _label_by_comparison(
        self,
        reference_image: RegisteredImage,
        image: RegisteredImage,
        track_mask: np.ndarray,
        outline_mask: np.ndarray,
        selection: ReferenceSelection,
    ) -> None:
        """Label the points in the two masks whose reference is `reference_image`."""
        tracks = self._tracks
        outlines = self._outlines
        reference_index = reference_image.image_index
        is_from_reference = track_mask & (tracks.points["image_index"] == reference_index)
        overlaps_reference = outline_mask & (outlines.partner_image_indices == reference_index)
        # Discard the labels from overlap: if alignment fails, these points are not gradable.
        tracks.matches["label"][is_from_reference] = PresenceLabel.NOT_GRADABLE
        outlines.matches["label"][overlaps_reference] = PresenceLabel.NOT_GRADABLE
        presence = self._compare_images(reference_image, image)
        if presence is None:
            return

        # A point without a partner uses this reference if another point of its outline overlaps a
        # track from this reference, or if this reference was selected for its location.
        extends_track = outline_mask & outlines.expand_mask_to_shapes(overlaps_reference)
        is_selected = np.zeros(len(outline_mask), bool)
        is_selected[outline_mask] = selection.outline_image_indices == reference_index
        unmatched_mask = ~outlines.has_partner & (extends_track | is_selected)

        blur_px = presence.blur_px
        noise_factor = compute_noise_factor(reference_image, image, blur_px, self._thresholds)
        tracks.merge_labels(is_from_reference, presence.first, noise_factor)
        outlines.merge_labels(overlaps_reference | unmatched_mask, presence.second, noise_factor)
        sharpness_factor = compute_sharpness_factor(blur_px, self._thresholds)
        tracks.matches["quality_ratio"][is_from_reference] *= sharpness_factor

        macula_mask = selection.macula_image_indices == reference_index
        comparison = ReferenceComparison(
            reference_image=reference_image,
            blur_px=blur_px,
            noise_factor=noise_factor,
            location_count=macula_mask.sum() + is_selected.sum(),
            central_location_count=macula_mask[etdrs.WITHIN_1DD_MASK].sum(),
        )
        self.comparisons.append(comparison)
