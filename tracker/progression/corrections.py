"""Translate graders' decisions into edited segmentations and the review states of outlines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from tracker.features import ImageFeatures, compute_digest, serialize_arrays
from tracker.progression.coordinates import Projection
from tracker.progression.registered_image import MIN_TOLERANCE_MM, RegisteredImage
from tracker.progression.shapes import Outline
from tracker.progression.state import ReviewState
from tracker.progression.uncorrected import OutlineKey, TrackIndex, UncorrectedVisit
from tracker.records import Decision, ImageRegion, Point
from tracker.segmentation.outlines import find_outlines, label_components

REVIEW_STATE_BY_DECISION_KIND = {
    "reject": ReviewState.REJECTED,
    "confirm": ReviewState.CONFIRMED,
    "add": ReviewState.CONFIRMED,
}


class ProjectedImage(NamedTuple):
    """A registered image, with the transform between its photograph and the eye map."""

    image: RegisteredImage
    projection: Projection


ImagesById = Mapping[int, ProjectedImage]  # by photograph id, ordered by `image_index`


def apply_manual_outlines(
    features: ImageFeatures, photo_id: int, decisions: Sequence[Decision]
) -> ImageFeatures:
    """Return a photograph's features with its last manual mask and its added lesions applied.

    Parameters
    ----------
    features : ImageFeatures
        The photograph's analysis. The same object is returned if no decision edits it.
    photo_id : int
        The photograph's id.
    decisions : sequence of Decision
        Oldest first. Those that are undone, or on other photographs, are ignored.
    """
    edits = [
        decision
        for decision in decisions
        if decision.kind in ("add", "mask") and decision.photo == photo_id and not decision.undone
    ]
    if not edits:
        return features
    membership, score = _draw_edits(features, edits)
    has_manual_mask = any(edit.mask for edit in edits)
    edited_maps = {"membership": _encode_png(membership), "score": _encode_png(score)}
    serialized_maps = serialize_arrays(**(features.encoded_maps | edited_maps))

    # A mask includes all its outlines. Adding a lesion does not include the photograph's other,
    # questionable detections, so an outline is included only if it overlaps one that was.
    outlines = find_outlines(membership, label_components(membership), score)
    columns, rows, outline_indices = outlines.samples.T
    is_label_included = np.r_[False, features.outlines.is_included]  # Label 0 is the background.
    original_labels = features.get_label_image()[rows, columns]
    is_sample_included = is_label_included[original_labels] | has_manual_mask
    is_included = np.bincount(outline_indices, weights=is_sample_included) > 0
    return replace(
        features,
        outlines=replace(outlines, is_included=is_included),
        load_maps=lambda: serialized_maps,
        manual_outlines_digest=compute_digest(serialized_maps),
        has_manual_mask=has_manual_mask,
    )


def find_outlines_at(regions: Iterable[ImageRegion], images_by_id: ImagesById) -> list[Outline]:
    """Return the outlines centred within each circular region, and the outline at each point.

    A region on a photograph that is not in `images_by_id` is ignored.
    """
    outlines = []
    for region in regions:
        if region.photo not in images_by_id:
            continue
        image, projection = images_by_id[region.photo]
        if not image.outlines:
            continue
        points_px = np.array([(region.x, region.y), (region.x + region.radius, region.y)])
        centre_mm, perimeter_point_mm = projection.map_photo_to_eye(points_px)
        if region.radius:
            radius_mm = np.hypot(*(perimeter_point_mm - centre_mm))
            distances_mm = np.hypot(*(image.outline_centres_mm - centre_mm).T)
            outline_indices = np.flatnonzero(distances_mm <= radius_mm).tolist()
            outlines += [image.outlines[index] for index in outline_indices]
        elif outline := _find_outline_at_point(image, centre_mm):
            outlines.append(outline)
    return outlines


def resolve_review_states(
    decisions: Sequence[Decision],
    edited_images: ImagesById,
    unedited_images: ImagesById,
    uncorrected_visits: Sequence[UncorrectedVisit],
) -> dict[Outline, ReviewState]:
    """Return the review state of each outline of `edited_images` that a decision covers.

    A rejection also covers the same lesion in the other photographs of its visit and of earlier
    visits, even those ingested after the rejection. It does not cover neighbouring lesions.

    Parameters
    ----------
    decisions : sequence of Decision
        The active corrections, oldest first. A later one overrides an earlier one.
    edited_images, unedited_images : mapping of int to ProjectedImage
        The eye's images by photograph id, with and without `apply_manual_outlines`.
    uncorrected_visits : sequence of UncorrectedVisit
        The automatic tracking of `unedited_images`, which defines "the same lesion".
    """
    relations = _OutlineRelations(edited_images, unedited_images, uncorrected_visits)
    review_states: dict[Outline, ReviewState] = {}
    for decision in decisions:
        if decision.kind == "mask":
            # A mask overrides all earlier decisions on its photograph.
            image = edited_images[decision.regions[0].photo].image
            review_states |= dict.fromkeys(image.outlines, ReviewState.INCLUDED)
            continue
        outlines = find_outlines_at(decision.regions, edited_images)
        if decision.kind == "reject":
            # In the images that the decision marks, its own regions are authoritative.
            marked_image_indices = {
                edited_images[region.photo].image.image_index
                for region in decision.regions
                if region.photo in edited_images
            }
            outlines += relations.list_duplicate_outlines(outlines, marked_image_indices)
            for neighbour in relations.list_group_outlines(outlines):
                review_states.setdefault(neighbour, ReviewState.INCLUDED)
            outlines += relations.list_earlier_outlines(outlines, marked_image_indices)
        review_states |= dict.fromkeys(outlines, REVIEW_STATE_BY_DECISION_KIND[decision.kind])
    return review_states


class _OutlineRelations:
    """Finds the outlines of the edited images that are related to given ones.

    `TrackIndex` refers to the unedited images. Editing an image renumbers its outlines, so they are
    matched between the two versions by their centres.
    """

    def __init__(
        self,
        edited_images: ImagesById,
        unedited_images: ImagesById,
        uncorrected_visits: Sequence[UncorrectedVisit],
    ) -> None:
        self._edited_images = [projected.image for projected in edited_images.values()]
        self._unedited_images = [projected.image for projected in unedited_images.values()]
        self._track_index = TrackIndex(uncorrected_visits)

    def list_duplicate_outlines(
        self, outlines: list[Outline], excluded_image_indices: set[int]
    ) -> list[Outline]:
        """Return the outlines at the same locations in the images of the same visits."""
        duplicates = []
        for outline in outlines:
            visit = self._edited_images[outline.image_index].visit
            for image in self._edited_images:
                if image.visit != visit or image.image_index in excluded_image_indices:
                    continue
                if duplicate := _find_outline_at_point(image, outline.centre_mm):
                    duplicates.append(duplicate)
        return duplicates

    def list_group_outlines(self, outlines: list[Outline]) -> list[Outline]:
        """Return the outlines of the same groups, including `outlines` themselves."""
        return self._list_related_outlines(outlines, self._track_index.list_group_outlines)

    def list_earlier_outlines(
        self, outlines: list[Outline], excluded_image_indices: set[int]
    ) -> list[Outline]:
        """Return the outlines of the same tracks at earlier visits."""
        related = self._list_related_outlines(outlines, self._track_index.list_earlier_outlines)
        return [outline for outline in related if outline.image_index not in excluded_image_indices]

    def _list_related_outlines(
        self, outlines: list[Outline], list_related_keys: Callable[[OutlineKey], list[OutlineKey]]
    ) -> list[Outline]:
        related_outlines = []
        for outline in _translate_outlines(outlines, self._unedited_images):
            key = OutlineKey(outline.image_index, outline.index)
            for image_index, outline_index in list_related_keys(key):
                related_outlines.append(self._unedited_images[image_index].outlines[outline_index])
        return _translate_outlines(related_outlines, self._edited_images)


def _translate_outlines(
    outlines: list[Outline], target_images: Sequence[RegisteredImage]
) -> list[Outline]:
    """Return the counterparts that `outlines` have in another version of their images."""
    counterparts = []
    for outline in outlines:
        target_image = target_images[outline.image_index]
        if counterpart := target_image.outlines_by_centre.get(outline.centre_mm):
            counterparts.append(counterpart)
    return counterparts


def _find_outline_at_point(image: RegisteredImage, xy_mm: np.ndarray | Point) -> Outline | None:
    """Return the outline nearest to `xy_mm` relative to its radius, if the point is within it."""
    if not image.outlines:
        return None
    distances_mm = np.hypot(*(image.outline_centres_mm - xy_mm).T)
    relative_distances = distances_mm / (image.outline_radii_mm + MIN_TOLERANCE_MM)
    nearest_index = relative_distances.argmin()
    return image.outlines[nearest_index] if relative_distances[nearest_index] <= 1 else None


def _draw_edits(features: ImageFeatures, edits: list[Decision]) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 membership and score maps of the working frame, with `edits` drawn on."""
    crop = features.metadata.crop
    membership = features.get_map("membership").copy()
    score = features.get_map("score").copy()
    for edit in edits:
        if edit.mask:
            photo_mask = cv2.imdecode(np.frombuffer(edit.mask, np.uint8), cv2.IMREAD_GRAYSCALE)
            frame_mask = crop.warp_to_frame(photo_mask, score.shape)
            membership = frame_mask.copy()
            score = frame_mask.copy()
        else:
            polygon_px = crop.to_frame(np.array(edit.outline)).round().astype(np.int32)
            cv2.fillPoly(membership, [polygon_px], 255)
            cv2.fillPoly(score, [polygon_px], 255)
    return membership, score


def _encode_png(image: np.ndarray) -> np.ndarray:
    _, encoded = cv2.imencode(".png", image)
    return encoded
