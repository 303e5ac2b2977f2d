"""Move a photograph between patient aggregates in memory, and describe a change's side effects."""

from collections.abc import Sequence
from dataclasses import replace

from tracker import formatting
from tracker.database.aggregate import PatientAggregate
from tracker.errors import Reason, Remedy
from tracker.records import TRACKING_VERSION, PhotoStatus, StoredPhotograph


def move_photo(photo: StoredPhotograph, source: PatientAggregate, target: PatientAggregate) -> None:
    """Store `photo` in `target`, replacing its previous version in `source`.

    The two aggregates may be the same. A correction refers to images, so it moves with the last of
    its photographs to leave `source`. A baseline or a sign-off refers to a patient, and stays.
    """
    if source is not target:
        del source.photos[photo.sha256]
        if photo.status != PhotoStatus.REMOVED:
            # The identity check must treat it as a new arrival, whenever it was ingested.
            photo = replace(photo, status=PhotoStatus.HELD, hold=None)
        _move_corrections(photo.id, source, target)
    target.photos[photo.sha256] = photo


def describe_side_effects(
    before: PatientAggregate, after: PatientAggregate, edited_keys: Sequence[str]
) -> list[str]:
    """Return warnings about the effects of a change on the patient's other photographs.

    Parameters
    ----------
    before, after : PatientAggregate
        The patient before and after the change.
    edited_keys : sequence of str
        The SHA-256 hashes of the photographs that were changed on purpose, which are skipped.
    """
    warnings: list[str] = []
    reanalyzed_count = 0
    for key, photo_before in before.photos.items():
        if key not in after.photos or key in edited_keys:
            continue
        photo = after.photos[key]
        if photo.status != photo_before.status:
            message = (
                f"Photograph {photo.id} ({photo.file}) is now {photo.status}, "
                "given the eye's other photographs."
            )
            warnings.append(Reason(message, Remedy.LIST_PHOTOGRAPHS))
        if photo.analysis is not photo_before.analysis:
            reanalyzed_count += 1
    if reanalyzed_count:
        count_text = formatting.pluralize(reanalyzed_count, "earlier photograph")
        warnings.append(
            f"The eye was analysed again ({count_text}), because only analyses of the same method "
            "and version are compared."
        )
    elif _has_upgraded_record(before, after):
        warnings.append("The eye's measurements were recomputed with the current tracking version.")
    return warnings


def _move_corrections(photo_id: int, source: PatientAggregate, target: PatientAggregate) -> None:
    """Move the corrections on a moved photograph that have no other photograph in `source`."""
    remaining_photo_ids = {photo.id for photo in source.photos.values()}
    for decision in list(source.decisions):
        decision_photo_ids = {region.photo for region in decision.regions}
        if photo_id in decision_photo_ids and remaining_photo_ids.isdisjoint(decision_photo_ids):
            source.decisions.remove(decision)
            target.decisions.append(decision)
    target.decisions.sort(key=lambda decision: decision.correction)


def _has_upgraded_record(before: PatientAggregate, after: PatientAggregate) -> bool:
    """Return whether a record of another tracking version was rebuilt."""
    rebuilt_sides = [side for side, update in after.updates.items() if update]
    return any(
        before.tracking_versions.get(side, TRACKING_VERSION) != TRACKING_VERSION
        for side in rebuilt_sides
    )
