"""Decide which of a patient's photographs show that patient's eyes, and hold the others."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from tracker.comparison.duplicates import find_duplicate_candidates
from tracker.comparison.pair_cache import PairCache
from tracker.features import ImageFeatures
from tracker.progression.compare import is_match_expected
from tracker.records import SIDES, Hold, PhotoStatus, Side, StoredPhotograph, VisitKey
from tracker.records.photographs import DISTINGUISHING_KEYWORDS, get_identifier

Group = list[ImageFeatures]  # photographs whose vessels match, oldest visit first
PhotosByFeatures = Mapping[ImageFeatures, StoredPhotograph]  # in order of arrival

# The holds of a photograph that certainly shows another patient.
OTHER_PATIENT_HOLDS = (Hold.OTHER_EYE, Hold.OTHER_DICOM_ID)


class _GroupRank(NamedTuple):
    """The sort key of a group. The group with the greatest key is the patient's eye."""

    has_signed_visit: bool
    visit_count: int
    is_incumbent: bool  # none of its photographs is currently held
    arrival_priority: int  # greater for the group that reached its visit count first


def find_holds(
    photos: PhotosByFeatures, signed_photo_ids: Collection[int], pair_cache: PairCache
) -> dict[ImageFeatures, Hold]:
    """Return the hold of each photograph that must be excluded from measurement.

    Parameters
    ----------
    photos : mapping
        The patient's photographs, except the withdrawn ones, in order of arrival.
    signed_photo_ids : collection of int
        The ids of the photographs in signed visits.
    pair_cache : PairCache
        Computes and caches the registration of two photographs.
    """

    def rank_group(group: Group) -> _GroupRank:
        return _rank_group(group, photos, signed_photo_ids)

    def is_confirmed(group: Group) -> bool:
        """Return whether a user has accepted or signed any photograph of `group`."""
        members = [photos[features] for features in group]
        return any(photo.accepted or photo.id in signed_photo_ids for photo in members)

    holds = _find_individual_holds(photos, signed_photo_ids)

    # Group each side's remaining photographs by their vessels, with the best-ranked group first.
    groups_by_side: dict[Side, list[Group]] = {}
    for side in SIDES:
        candidates = [
            features
            for features, photo in photos.items()
            if photo.side == side and features not in holds
        ]
        candidates.sort(key=lambda features: (photos[features].visit, features.key))
        groups = []
        for group in _group_by_vessels(candidates, pair_cache):
            copies = _find_copies(group, photos, pair_cache)
            holds |= dict.fromkeys(copies, Hold.COPY)
            groups.append([features for features in group if features not in copies])
        groups_by_side[side] = sorted(groups, key=rank_group, reverse=True)

    # One eye cannot be on both sides: the lower-ranked group is a mirrored or rotated export.
    right_groups = groups_by_side["right"]
    left_groups = groups_by_side["left"]
    while (
        right_groups and left_groups and _is_same_eye(right_groups[0], left_groups[0], pair_cache)
    ):
        lower_ranked_side = min(right_groups, left_groups, key=lambda groups: rank_group(groups[0]))
        for features in lower_ranked_side.pop(0):
            if not is_confirmed([features]):
                holds[features] = Hold.MIRRORED

    # The first group of a side is the patient's eye, and the other groups do not match it.
    for groups in groups_by_side.values():
        for group in groups[1:]:
            if not is_confirmed(group):
                holds |= {features: _classify_mismatch(features, groups[0]) for features in group}

    eye_groups = [groups[0] for groups in groups_by_side.values() if groups]
    for group in eye_groups:
        if not is_confirmed(group) and _is_batched_with_other_patient(group, photos, holds):
            holds |= dict.fromkeys(group, Hold.WITH_STRANGER)
    return holds


def _rank_group(
    group: Group, photos: PhotosByFeatures, signed_photo_ids: Collection[int]
) -> _GroupRank:
    first_arrival_by_visit: dict[VisitKey, int] = {}
    for arrival_index, (features, photo) in enumerate(photos.items()):
        if features in group:
            first_arrival_by_visit.setdefault(photo.visit, arrival_index)
    members = [photos[features] for features in group]
    return _GroupRank(
        has_signed_visit=any(photo.id in signed_photo_ids for photo in members),
        visit_count=len(first_arrival_by_visit),
        is_incumbent=all(photo.status == PhotoStatus.STORED for photo in members),
        arrival_priority=-max(first_arrival_by_visit.values()),
    )


def _find_individual_holds(
    photos: PhotosByFeatures, signed_photo_ids: Collection[int]
) -> dict[ImageFeatures, Hold]:
    """Return the holds that can be decided without registering two photographs."""
    identifier_mismatches = _find_identifier_mismatches(photos, signed_photo_ids)
    holds = {}
    for features, photo in photos.items():
        hold = _select_individual_hold(features, photo, features in identifier_mismatches)
        if hold:
            holds[features] = hold
    return holds


def _select_individual_hold(
    features: ImageFeatures, photo: StoredPhotograph, has_identifier_mismatch: bool
) -> Hold | None:
    if photo.accepted:
        return Hold.NO_SIDE if photo.side is None else None
    metadata = features.metadata
    if metadata.ungradable_reason:
        return Hold.UNGRADABLE if features.gradable.any() else Hold.UNMEASURABLE
    if has_identifier_mismatch:
        return Hold.OTHER_DICOM_ID
    if photo.side is None:
        return Hold.NO_SIDE
    if metadata.side_is_clear and photo.side != metadata.side:
        return Hold.WRONG_SIDE
    if photo.needs_date:
        return Hold.UNDATED
    return None


def _find_identifier_mismatches(
    photos: PhotosByFeatures, signed_photo_ids: Collection[int]
) -> set[ImageFeatures]:
    """Return the photographs whose DICOM id, issuer or birth date is not this patient's.

    The patient's value is that of a signed visit, else the one that occurs at the most visits. The
    value of a manually accepted photograph is valid too.
    """
    mismatches: set[ImageFeatures] = set()
    for keyword in DISTINGUISHING_KEYWORDS:
        voting_photos = [
            photo
            for features, photo in photos.items()
            if not features.metadata.ungradable_reason and features not in mismatches
        ]
        signed_values = {
            get_identifier(photo.dicom, keyword)
            for photo in photos.values()
            if photo.id in signed_photo_ids and not photo.accepted
        }
        signed_values.discard(None)
        accepted_values = {
            get_identifier(photo.dicom, keyword) for photo in photos.values() if photo.accepted
        }
        patient_values = signed_values or {_find_majority_identifier(voting_photos, keyword)}
        valid_values = patient_values | accepted_values | {None}
        for features, photo in photos.items():
            if get_identifier(photo.dicom, keyword) not in valid_values:
                mismatches.add(features)
    return mismatches


def _find_majority_identifier(photos: Sequence[StoredPhotograph], keyword: str) -> str | None:
    """Return the value of `keyword` at the most visits. In a tie, the first to reach them wins."""
    visits_by_value: dict[str, set[VisitKey]] = {}
    majority_value = None
    max_visit_count = 0
    for photo in photos:
        value = get_identifier(photo.dicom, keyword)
        if not value:
            continue
        visits = visits_by_value.setdefault(value, set())
        visits.add(photo.visit)
        if len(visits) > max_visit_count:
            majority_value = value
            max_visit_count = len(visits)
    return majority_value


def _group_by_vessels(candidates: Sequence[ImageFeatures], pair_cache: PairCache) -> list[Group]:
    """Partition `candidates` into groups that are connected by successful registrations."""
    groups: list[Group] = []
    for features in candidates:
        merged_group = [features]
        unmatched_groups = []
        for group in groups:
            if _can_register_to_group(features, group, pair_cache):
                merged_group += group
            else:
                unmatched_groups.append(group)
        merged_group.sort(key=candidates.index)
        groups = [*unmatched_groups, merged_group]
    return groups


def _can_register_to_group(features: ImageFeatures, group: Group, pair_cache: PairCache) -> bool:
    # The first and the latest member are tried first, because tracking needs those alignments.
    members = [group[0], *reversed(group[1:])]
    return any(pair_cache.get_alignment(member, features) for member in members)


def _find_copies(
    group: Group, photos: PhotosByFeatures, pair_cache: PairCache
) -> list[ImageFeatures]:
    """Return the members that repeat, under another date, an image that arrived before them."""
    members = [features for features in photos if features in group]  # in order of arrival
    is_candidate_pair = find_duplicate_candidates(members)
    copies = []
    for index, features in enumerate(members):
        photo = photos[features]
        if photo.accepted:
            continue
        for earlier in compress(members[:index], is_candidate_pair[index]):
            is_other_visit = photos[earlier].visit != photo.visit
            if is_other_visit and pair_cache.are_duplicates(earlier, features, group[0]):
                copies.append(features)
                break
    return copies


def _is_same_eye(right_group: Group, left_group: Group, pair_cache: PairCache) -> bool:
    """Return whether two groups show the same vessels, mirrored or not."""
    smaller_group, larger_group = sorted((right_group, left_group), key=len)
    probe = smaller_group[0]
    return any(
        pair_cache.are_mirrored(probe, member) or pair_cache.get_alignment(probe, member)
        for member in larger_group[:2]
    )


def _classify_mismatch(features: ImageFeatures, eye_group: Group) -> Hold:
    """Return `OTHER_EYE` if registration should have succeeded for one eye, else `UNMATCHED`."""
    if any(is_match_expected(features, member) for member in eye_group):
        return Hold.OTHER_EYE
    return Hold.UNMATCHED


def _is_batched_with_other_patient(
    group: Group, photos: PhotosByFeatures, holds: Mapping[ImageFeatures, Hold]
) -> bool:
    """Return whether `group` is one visit of one batch that also has another patient's photograph.

    The result stays true after that photograph is moved away, because moving it confirms that the
    batch mixed patients.
    """
    members = [photos[features] for features in group]
    if all(photo.hold == Hold.WITH_STRANGER for photo in members):
        return True
    batch_visits = {(photo.ingested_at, photo.visit) for photo in members}
    mixed_batches = {
        photos[features].ingested_at
        for features, hold in holds.items()
        if hold in OTHER_PATIENT_HOLDS
    }
    return len(batch_visits) == 1 and members[0].ingested_at in mixed_batches
