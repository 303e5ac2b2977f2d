"""Correct a patient's id, or merge two patients through the identity check."""

from contextlib import suppress
from dataclasses import replace

from tracker.database.aggregate import PatientAggregate
from tracker.database.audit_log import write_audit_entry
from tracker.database.patients import get_patient, update_patient_name
from tracker.errors import InputError, NotFoundError
from tracker.records import Hold, ImageRegion, Photo, PhotoStatus, Side, normalize_patient_id
from tracker.services.aggregate_changes import move_photo
from tracker.services.identity_check import OTHER_PATIENT_HOLDS
from tracker.services.photos import list_photos
from tracker.services.recompute import compute_holds, create_pair_cache, load_features
from tracker.services.unit_of_work import AuditEvent, UnitOfWork


def rename_patient(unit_of_work: UnitOfWork, old_name: str, new_name: str) -> list[Photo]:
    """Rename or merge a patient, and return that patient's photographs in their new state."""
    with unit_of_work.database.transaction("write") as connection:
        source_row = get_patient(connection, old_name)
        source_photos = list_photos(connection, patients=[source_row.id])
        target_row = source_row
        if normalize_patient_id(new_name) != source_row.key:
            with suppress(NotFoundError):
                target_row = get_patient(connection, new_name)
        is_merge = target_row is not source_row
        if not is_merge:
            update_patient_name(connection, source_row.id, new_name)
            write_audit_entry(connection, unit_of_work.user, "rename", patient_id=source_row.id)
        elif source_row.born and target_row.born and source_row.born != target_row.born:
            raise InputError(
                f"{source_row.name!r} was born on {source_row.born} and {target_row.name!r} on "
                f"{target_row.born}, so they were not merged. If they are one person, correct the "
                "wrong birth date first."
            )
    if is_merge:
        unit_of_work.run_transaction([old_name, new_name], _merge_patients)
    with unit_of_work.database.transaction("read") as connection:
        target_photos = list_photos(connection, patients=[target_row.id])
    source_photo_ids = {photo.photo for photo in source_photos}
    return [
        photo
        for photo in target_photos
        if photo.photo in source_photo_ids and photo.status != PhotoStatus.REMOVED
    ]


def _merge_patients(source: PatientAggregate, target: PatientAggregate) -> list[AuditEvent]:
    """Move every photograph of `source` to `target`.

    The notes, values and sign-offs move too, unless the photographs show two different people.
    """
    moved_keys = list(source.photos)
    for photo in list(source.photos.values()):
        move_photo(replace(photo, accepted=False), source, target)
    if _has_identity_conflict(target, moved_keys):
        for key in moved_keys:
            target.photos[key] = replace(target.photos[key], hold=Hold.WITH_STRANGER.value)
    else:
        _merge_patient_data(source, target)
    photo_events = [AuditEvent("amend", key) for key in moved_keys]
    return [AuditEvent("merge"), *photo_events]


def _has_identity_conflict(target: PatientAggregate, moved_keys: list[str]) -> bool:
    """Return whether a moved or previously accepted photograph would be held as another's."""
    holds = compute_holds(target, load_features(target), create_pair_cache(target))
    return any(
        hold in OTHER_PATIENT_HOLDS
        for key, hold in holds.items()
        if key in moved_keys or target.photos[key].status == PhotoStatus.STORED
    )


def _merge_patient_data(source: PatientAggregate, target: PatientAggregate) -> None:
    """Give `target` the decisions, notes, values, details and lesion ids of `source`."""
    decisions = target.decisions + source.decisions
    target.decisions = sorted(decisions, key=lambda decision: decision.correction)
    source.decisions = []
    target.merged_patient_id = source.id
    load_target_positions = target.load_lesion_positions
    load_source_positions = source.load_lesion_positions

    def load_merged_positions(side: Side) -> list[tuple[int, ImageRegion]]:
        return load_target_positions(side) + load_source_positions(side)

    target.load_lesion_positions = load_merged_positions
