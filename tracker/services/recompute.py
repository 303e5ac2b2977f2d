"""Recompute what is derived from a patient's aggregate: the holds, and each eye's record."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tracker.comparison.pair_cache import PairCache
from tracker.comparison.thresholds import Thresholds
from tracker.database.aggregate import PatientAggregate
from tracker.features import ImageFeatures
from tracker.progression.record_builder import build_record
from tracker.records import SIDES, Decision, Hold, PhotoStatus, Side
from tracker.services.identity_check import find_holds


class _RecordInputs(NamedTuple):
    """Everything that an eye's record depends on. Equal inputs give an equal record."""

    photo_states: dict[int, tuple[Any, ...]]  # by photograph id
    decisions: list[Decision]


def create_pair_cache(aggregate: PatientAggregate) -> PairCache:
    """Create a pair cache that reads and writes `aggregate.pair_results`."""
    return PairCache(Thresholds(), aggregate.pair_results)


def load_features(aggregate: PatientAggregate) -> dict[str, ImageFeatures]:
    """Return the features of each photograph that is not withdrawn, by file hash."""
    return {
        key: ImageFeatures.from_stored(photo)
        for key, photo in aggregate.photos.items()
        if photo.status != PhotoStatus.REMOVED
    }


def compute_holds(
    aggregate: PatientAggregate, features_by_key: dict[str, ImageFeatures], pair_cache: PairCache
) -> dict[str, Hold]:
    """Run the identity check, and return the hold of each photograph that fails it, by file hash.

    `features_by_key` is from `load_features`. No photograph is modified.
    """
    photos = {features: aggregate.photos[key] for key, features in features_by_key.items()}
    holds = find_holds(photos, _collect_signed_photo_ids(aggregate), pair_cache)
    return {features.key: hold for features, hold in holds.items()}


def recompute_records(before: PatientAggregate, aggregate: PatientAggregate) -> None:
    """Update the holds and the eye records of an edited `aggregate`, in place.

    An eye whose inputs are the same as in `before` keeps its stored record.
    """
    pair_cache = create_pair_cache(aggregate)
    features_by_key = load_features(aggregate)
    current_analyses = {(key, photo.analysis.digest) for key, photo in aggregate.photos.items()}
    pair_cache.evict_stale_entries(current_analyses)
    _apply_holds(aggregate, compute_holds(aggregate, features_by_key, pair_cache))
    for side in SIDES:
        photos = aggregate.list_accepted_photos(side)
        if not photos:
            aggregate.updates[side] = None
            continue
        has_record = side in aggregate.tracking_versions
        if has_record and _collect_inputs(aggregate, side) == _collect_inputs(before, side):
            continue
        aggregate.updates[side] = build_record(
            side,
            [(photo, features_by_key[photo.sha256]) for photo in photos],
            aggregate.decisions,
            partial(aggregate.load_lesion_positions, side),
            pair_cache,
            checkpoint=aggregate.checkpoints.get(side),
        )


def _apply_holds(aggregate: PatientAggregate, holds: dict[str, Hold]) -> None:
    """Set the status and the hold of every photograph."""
    for key, photo in aggregate.photos.items():
        if key in holds:
            aggregate.photos[key] = replace(photo, status=PhotoStatus.HELD, hold=holds[key].value)
        elif photo.status == PhotoStatus.REMOVED:
            aggregate.photos[key] = replace(photo, hold=None)
        else:
            aggregate.photos[key] = replace(photo, status=PhotoStatus.STORED, hold=None)


def _collect_signed_photo_ids(aggregate: PatientAggregate) -> set[int]:
    """Return the ids of the photographs of active sign-offs that are still of the signed eye."""
    signed_photo_ids = set()
    for decision in aggregate.decisions:
        if decision.kind != "sign_off" or decision.undone:
            continue
        for photo_id in decision.visit_photos:
            photo = aggregate.find_photo(photo_id)
            if photo and photo.side == decision.eye:
                signed_photo_ids.add(photo_id)
    return signed_photo_ids


def _collect_inputs(aggregate: PatientAggregate, side: Side) -> _RecordInputs:
    photo_states = {
        photo.id: (photo.visit, photo.accepted, photo.analysis.digest, photo.analysis.version)
        for photo in aggregate.list_accepted_photos(side)
    }
    decisions = []
    for decision in aggregate.decisions:
        is_eye_baseline = decision.kind == "baseline" and decision.eye == side
        is_eye_correction = any(region.photo in photo_states for region in decision.regions)
        if not decision.undone and (is_eye_baseline or is_eye_correction):
            decisions.append(decision)
    return _RecordInputs(photo_states, decisions)
