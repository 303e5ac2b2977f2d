"""Run tracking on an eye's accepted photographs and graders' decisions, with checkpoints."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tracker.comparison.pair_cache import PairCache
from tracker.comparison.presence import PresenceLabels
from tracker.features import ImageFeatures, compute_digest
from tracker.progression.changes import ReviewStates
from tracker.progression.coordinates import build_eye_map
from tracker.progression.corrections import (
    ImagesById,
    ProjectedImage,
    apply_manual_outlines,
    find_outlines_at,
    resolve_review_states,
)
from tracker.progression.history import TrackingHistory
from tracker.progression.registered_image import EyeVisit, RegisteredImage, create_registered_image
from tracker.progression.shapes import Outline
from tracker.progression.state import deserialize_state, serialize_state
from tracker.progression.uncorrected import UncorrectedVisit, summarize_uncorrected_visit
from tracker.records import TRACKING_VERSION, Decision, StoredPhotograph, VisitKey


class PhotoInput(NamedTuple):
    """A photograph as an input to tracking."""

    visit: VisitKey
    features: ImageFeatures


PhotosById = Mapping[int, PhotoInput]


class TrackingPipeline:
    """Registers an eye's photographs, and tracks its lesions on first use of `history`.

    Tracking starts at the first visit, unless `restore_checkpoint` is called before that use. An
    eye with corrections is tracked twice. The first pass ignores them, and supplies the automatic
    results and the lesions that each rejection covers. The second pass applies them.

    Parameters
    ----------
    photos : mapping of int to PhotoInput
        The eye's accepted photographs by id, in any order.
    pair_cache : PairCache
        The source of alignments, presence labels and thresholds.
    decisions : sequence of Decision
        Oldest first. Those that are undone, or on other photographs, are ignored.
    manually_accepted : collection of str
        As for `build_eye_map`.

    Attributes
    ----------
    visit_keys : list of VisitKey
        The eye's visits, oldest first. A visit index refers to this list.
    """

    def __init__(
        self,
        photos: PhotosById,
        pair_cache: PairCache,
        decisions: Sequence[Decision] = (),
        manually_accepted: Collection[str] = (),
    ) -> None:
        sorted_ids = sorted(photos, key=lambda photo_id: _rank_photo(photos[photo_id]))
        self._unedited_photos = {photo_id: photos[photo_id] for photo_id in sorted_ids}
        self._pair_cache = pair_cache
        active_decisions = [
            decision
            for decision in decisions
            if not decision.undone and any(region.photo in photos for region in decision.regions)
        ]
        self._corrections = [decision for decision in active_decisions if decision.kind != "fovea"]

        features_by_visit: dict[VisitKey, list[ImageFeatures]] = {}
        for visit, features in self._unedited_photos.values():
            features_by_visit.setdefault(visit, []).append(features)
        fovea = _find_manual_fovea(active_decisions, photos)
        self._eye_map = build_eye_map(features_by_visit, pair_cache, manually_accepted, fovea)
        self.visit_keys = list(features_by_visit)

        # Serialized values, which `restore_checkpoint` sets.
        self._stored_states: list[Any] = []
        self._stored_uncorrected_states: list[Any] = []
        self._stored_uncorrected_visits: list[Any] = []

    @classmethod
    def from_stored(
        cls,
        photographs: Sequence[tuple[StoredPhotograph, ImageFeatures]],
        decisions: Sequence[Decision],
        pair_cache: PairCache,
    ) -> "TrackingPipeline":
        """Create the pipeline for an eye's stored photographs, each paired with its features."""
        photos = {photo.id: PhotoInput(photo.visit, features) for photo, features in photographs}
        manually_accepted = {photo.sha256 for photo, _ in photographs if photo.accepted}
        return cls(photos, pair_cache, decisions, manually_accepted)

    @cached_property
    def images_by_id(self) -> ImagesById:
        """The registered images, with manual masks and added lesions applied."""
        images_by_id = dict(self._unedited_images_by_id)
        for image_index, (photo_id, photo) in enumerate(self._edited_photos.items()):
            if photo.features is not self._unedited_photos[photo_id].features:
                images_by_id[photo_id] = self._register_photo(image_index, photo)
        return images_by_id

    @cached_property
    def history(self) -> TrackingHistory:
        """The tracking history with all corrections applied."""
        review_states: ReviewStates = {}
        added_outlines: list[Outline] = []
        # States are restored only if every correction is on a visit that they already cover.
        if self._corrections and not self._stored_states:
            review_states = resolve_review_states(
                self._corrections,
                self.images_by_id,
                self._unedited_images_by_id,
                self.uncorrected_visits,
            )
            added_regions = [
                decision.regions[0] for decision in self._corrections if decision.kind == "add"
            ]
            added_outlines = find_outlines_at(added_regions, self.images_by_id)
        return self._track_lesions(
            self._edited_photos,
            self.images_by_id,
            review_states=review_states,
            added_outlines=added_outlines,
            stored_states=self._stored_states,
        )

    @cached_property
    def uncorrected_visits(self) -> list[UncorrectedVisit]:
        """The results at each visit without corrections to lesions."""
        history = self._uncorrected_history
        stored_rows = self._stored_uncorrected_visits[: history.start_index]
        restored_visits = [UncorrectedVisit(*row) for row in stored_rows]
        computed_visits = [summarize_uncorrected_visit(history, step) for step in history.steps]
        return restored_visits + computed_visits

    def create_checkpoint(self, baseline_index: int) -> dict[str, Any]:
        """Return JSON values from which a pipeline with more visits or decisions can resume.

        The keys are part of the stored format:

        "visits"
            The number of visits.
        "stamps"
            The hashes of the photographs and of the decisions that the states depend on.
        "course"
            The states at the baseline and at the last visit.
        "machine"
            The uncorrected state at the last visit; empty if there are no corrections.
        "machine_visits"
            `uncorrected_visits`.
        """
        visit_count = len(self.visit_keys)
        last_index = visit_count - 1
        states = [self.history.states[index] for index in {baseline_index, last_index}]
        uncorrected_states = []
        if self._corrections:
            uncorrected_states.append(self._uncorrected_history.states[last_index])
        return {
            "visits": visit_count,
            "stamps": [self._hash_photos(visit_count), self._hash_decisions(baseline_index)],
            "course": [serialize_state(state) for state in states],
            "machine": [serialize_state(state) for state in uncorrected_states],
            "machine_visits": self.uncorrected_visits,
        }

    def restore_checkpoint(self, checkpoint: dict[str, Any], baseline_index: int) -> bool:
        """Restore what is still valid in `checkpoint`, and return whether `history` resumes.

        `history` resumes after the checkpoint's visits if their inputs are unchanged and there is a
        later visit. If only the decisions changed, the result is False, but the uncorrected
        tracking is still reused.
        """
        visit_count = checkpoint["visits"]
        photos_hash, decisions_hash = checkpoint["stamps"]
        if photos_hash != self._hash_photos(visit_count):
            return False
        self._stored_uncorrected_states = checkpoint["machine"] or checkpoint["course"]
        self._stored_uncorrected_visits = checkpoint["machine_visits"]
        has_new_visits = visit_count < len(self.visit_keys)
        if not has_new_visits or decisions_hash != self._hash_decisions(baseline_index):
            return False
        self._stored_states = checkpoint["course"]
        return True

    @cached_property
    def _uncorrected_history(self) -> TrackingHistory:
        if not self._corrections:
            return self.history
        return self._track_lesions(
            self._unedited_photos,
            self._unedited_images_by_id,
            review_states={},
            added_outlines=[],
            stored_states=self._stored_uncorrected_states,
        )

    @cached_property
    def _unedited_images_by_id(self) -> ImagesById:
        return {
            photo_id: self._register_photo(image_index, photo)
            for image_index, (photo_id, photo) in enumerate(self._unedited_photos.items())
        }

    @cached_property
    def _edited_photos(self) -> PhotosById:
        edited_photos = {}
        for photo_id, photo in self._unedited_photos.items():
            features = apply_manual_outlines(photo.features, photo_id, self._corrections)
            edited_photos[photo_id] = PhotoInput(photo.visit, features)
        return edited_photos

    def _register_photo(self, image_index: int, photo: PhotoInput) -> ProjectedImage:
        projection = self._eye_map.projections[photo.features.key]
        image = create_registered_image(image_index, photo.visit, photo.features, projection)
        return ProjectedImage(image, projection)

    def _track_lesions(
        self,
        photos: PhotosById,
        images_by_id: ImagesById,
        *,
        review_states: ReviewStates,
        added_outlines: list[Outline],
        stored_states: list[Any],
    ) -> TrackingHistory:
        """Run one tracking pass over `images_by_id`, the registered images of `photos`."""
        thresholds = self._pair_cache.thresholds
        features = [photo.features for photo in photos.values()]
        images = [projected.image for projected in images_by_id.values()]

        def compare_images(
            first: RegisteredImage, second: RegisteredImage
        ) -> PresenceLabels | None:
            return self._pair_cache.get_presence_labels(
                features[first.image_index], features[second.image_index]
            )

        images_by_visit: dict[VisitKey, list[RegisteredImage]] = {}
        for image in images:
            images_by_visit.setdefault(image.visit, []).append(image)
        visits = [
            EyeVisit(
                visit_images,
                thresholds.min_lesion_area_mm2,
                has_fovea=self._eye_map.has_fovea,
                added_outlines=added_outlines,
            )
            for visit_images in images_by_visit.values()
        ]
        restored_states = [deserialize_state(values, images) for values in stored_states]
        return TrackingHistory(visits, compare_images, review_states, thresholds, restored_states)

    def _hash_photos(self, visit_count: int) -> str:
        """Hash the inputs of uncorrected tracking for the first `visit_count` visits."""
        visit_keys = set(self.visit_keys[:visit_count])
        rows = []
        for visit, features in self._unedited_photos.values():
            if visit in visit_keys:
                metadata = features.metadata
                projection = self._eye_map.projections[features.key].to_json()
                rows.append([visit, features.key, metadata.digest, metadata.version, projection])
        thresholds = repr(self._pair_cache.thresholds)
        return _hash_json([TRACKING_VERSION, thresholds, self._eye_map.has_fovea, rows])

    def _hash_decisions(self, baseline_index: int) -> str:
        """Hash the baseline and the corrections."""
        photo_ids = self._unedited_photos.keys()
        rows = []
        for decision in self._corrections:
            regions = [region for region in decision.regions if region.photo in photo_ids]
            mask_digest = compute_digest(decision.mask) if decision.mask else None
            rows.append([decision.kind, regions, decision.outline, mask_digest])
        return _hash_json([baseline_index, rows])


def _rank_photo(photo: PhotoInput) -> tuple[VisitKey, float, str]:
    """Return a sort key that is independent of ingest order: by visit, then descending quality."""
    return photo.visit, -photo.features.metadata.quality, photo.features.key


def _find_manual_fovea(
    decisions: Sequence[Decision], photos: PhotosById
) -> tuple[str, np.ndarray] | None:
    """Return the photograph key and working-frame point of the last fovea decision, if any."""
    for decision in reversed(decisions):
        if decision.kind == "fovea":
            region = decision.regions[0]
            features = photos[region.photo].features
            fovea_px = features.metadata.crop.to_frame(np.array([region.x, region.y]))
            return features.key, fovea_px
    return None


def _hash_json(value: Any) -> str:
    return compute_digest(json.dumps(value, default=str).encode())
