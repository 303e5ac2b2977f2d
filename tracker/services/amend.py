"""Reassign, accept, withdraw or reanalyse photographs that are already stored."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, replace

from tracker.database.aggregate import PatientAggregate
from tracker.database.connection import Database
from tracker.database.patients import get_patient
from tracker.errors import InputError, Remedy, StaleError
from tracker.records import (
    TRACKING_VERSION,
    Ingested,
    PhotoStatus,
    Side,
    StoredPhotograph,
    VisitKey,
    normalize_patient_id,
)
from tracker.services.aggregate_changes import describe_side_effects, move_photo
from tracker.services.dicom_identity import strip_source_identifiers
from tracker.services.loading import fetch_owning_patient, load_aggregate
from tracker.services.photos import fetch_photo
from tracker.services.unit_of_work import AuditEvent, UnitOfWork, check_revision

# Takes a photograph and whether it moves to another patient, and returns the edited photograph.
_PhotoEdit = Callable[[StoredPhotograph, bool], StoredPhotograph]


@dataclass(frozen=True)
class PhotoAssignment:
    """A photograph's patient, eye and visit, with every other field that an amendment changes."""

    patient: str
    side: Side | None
    visit: VisitKey
    date_source: str
    needs_date: bool
    is_manually_accepted: bool
    dicom: dict[str, str] | None
    is_removed: bool


def get_assignment(database: Database, photo_id: int) -> PhotoAssignment:
    """Return a photograph's current assignment."""
    patient = fetch_owning_patient(database, "photograph", photo_id)
    aggregate = load_aggregate(database, patient)
    photo = _require_photo(aggregate, photo_id)
    return PhotoAssignment(
        patient=aggregate.name,
        side=photo.side,
        visit=photo.visit,
        date_source=photo.date_source,
        needs_date=photo.needs_date,
        is_manually_accepted=photo.accepted,
        dicom=photo.dicom,
        is_removed=photo.status == PhotoStatus.REMOVED,
    )


def restore_assignment(
    unit_of_work: UnitOfWork, photo_id: int, assignment: PhotoAssignment, revision: int | None
) -> Ingested:
    """Undo an amendment or a withdrawal, given the assignment from before it."""

    def apply_assignment(photo: StoredPhotograph, _is_moving: bool) -> StoredPhotograph:
        return replace(
            photo,
            side=assignment.side,
            visit=assignment.visit,
            date_source=assignment.date_source,
            needs_date=assignment.needs_date,
            accepted=assignment.is_manually_accepted,
            dicom=assignment.dicom,
            status=PhotoStatus.REMOVED if assignment.is_removed else PhotoStatus.STORED,
        )

    return _update_photo(
        unit_of_work,
        photo_id,
        "amend",
        apply_assignment,
        target_patient=assignment.patient,
        revision=revision,
    )


def amend_photo(
    unit_of_work: UnitOfWork,
    photo_id: int,
    *,
    patient: str | None,
    side: Side | None,
    date: dt.date | None,
    accept: bool,
    restore: bool,
    revision: int | None,
) -> Ingested:
    """Reassign, accept or restore a photograph. `Store.amend` documents the parameters."""
    if not (patient or side or date or accept or restore):
        raise InputError("Nothing to amend.", Remedy.GIVE_AMENDMENT)

    def apply_amendment(photo: StoredPhotograph, is_moving: bool) -> StoredPhotograph:
        if photo.status == PhotoStatus.REMOVED and not restore:
            raise InputError(
                f"Photograph {photo_id} was withdrawn.", Remedy.RESTORE, photo=photo_id
            )
        new_side = side or photo.side
        if accept and not new_side:
            raise InputError(
                f"The side of photograph {photo_id} is unknown.", Remedy.SET_SIDE, photo=photo_id
            )
        # A manual acceptance is valid only for one eye of one patient.
        is_still_accepted = photo.accepted and new_side == photo.side
        is_accepted = not is_moving and (accept or is_still_accepted)
        photo = replace(photo, status=PhotoStatus.STORED, side=new_side, accepted=is_accepted)
        if date:
            photo = replace(photo, visit=VisitKey(date), date_source="amended", needs_date=False)
        return photo

    return _update_photo(
        unit_of_work, photo_id, "amend", apply_amendment, target_patient=patient, revision=revision
    )


def remove_photo(unit_of_work: UnitOfWork, photo_id: int, revision: int | None) -> Ingested:
    """Withdraw a photograph from all measurements. Its file remains in the database."""

    def mark_removed(photo: StoredPhotograph, _is_moving: bool) -> StoredPhotograph:
        return replace(photo, status=PhotoStatus.REMOVED, accepted=False)

    return _update_photo(unit_of_work, photo_id, "remove", mark_removed, revision=revision)


def update_manifest_columns(
    unit_of_work: UnitOfWork, photo_id: int, columns: dict[str, str]
) -> None:
    """Update a photograph's manifest columns. An empty string deletes a column."""

    def merge_columns(photo: StoredPhotograph, _is_moving: bool) -> StoredPhotograph:
        merged_columns = (photo.extra or {}) | columns
        nonempty_columns = {name: text for name, text in merged_columns.items() if text}
        return replace(photo, extra=nonempty_columns or None)

    _update_photo(unit_of_work, photo_id, "amend", merge_columns)


def reanalyze_patient(unit_of_work: UnitOfWork, patient: str) -> int:
    """Update a patient's analyses and records, and return the number of reanalysed photographs."""
    with unit_of_work.database.transaction("read") as connection:
        get_patient(connection, patient)  # `run_transaction` does not reject an unknown patient.
    runner = unit_of_work.analysis_runner
    reanalyzed_keys: list[str] = []

    def reanalyze_aggregate(aggregate: PatientAggregate) -> list[AuditEvent]:
        nonlocal reanalyzed_keys
        reanalyzed_keys = runner.reanalyze_photos(aggregate, runner.select_method())
        outdated_sides = [
            side
            for side, version in aggregate.tracking_versions.items()
            if version != TRACKING_VERSION
        ]
        for side in outdated_sides:
            # `recompute_records` rebuilds the record of an eye that has no tracking version.
            del aggregate.tracking_versions[side]
        if reanalyzed_keys:
            return [AuditEvent("reanalyze", key) for key in reanalyzed_keys]
        return [AuditEvent("reanalyze")] if outdated_sides else []

    unit_of_work.run_transaction([patient], reanalyze_aggregate)
    return len(reanalyzed_keys)


def _require_photo(aggregate: PatientAggregate, photo_id: int) -> StoredPhotograph:
    photo = aggregate.find_photo(photo_id)
    if photo is None:
        raise StaleError(
            f"Another user has just moved photograph {photo_id}.", Remedy.LIST_PHOTOGRAPHS
        )
    return photo


def _update_photo(
    unit_of_work: UnitOfWork,
    photo_id: int,
    audit_action: str,
    edit: _PhotoEdit,
    *,
    target_patient: str | None = None,
    revision: int | None = None,
) -> Ingested:
    """Apply `edit` to a photograph, move it to `target_patient` if that differs, and commit."""
    source_patient = fetch_owning_patient(unit_of_work.database, "photograph", photo_id)
    patients = [source_patient]
    source_key = normalize_patient_id(source_patient)
    if target_patient and normalize_patient_id(target_patient) != source_key:
        patients.append(target_patient)

    def update_aggregates(*aggregates: PatientAggregate) -> list[AuditEvent]:
        source = aggregates[0]
        target = aggregates[-1]
        check_revision(source, revision)
        photo = _require_photo(source, photo_id)
        is_moving = source is not target
        if is_moving:
            photo = strip_source_identifiers(photo, source)
        move_photo(edit(photo, is_moving), source, target)
        return [AuditEvent(audit_action, photo.sha256)]

    aggregates_before, aggregates_after = unit_of_work.run_transaction(patients, update_aggregates)
    edited_photo = fetch_photo(unit_of_work.database, photo_id)
    warnings: list[str] = []
    for before, after in zip(aggregates_before, aggregates_after, strict=True):
        edited_keys = [key for key, photo in after.photos.items() if photo.id == photo_id]
        warnings += describe_side_effects(before, after, edited_keys)
    is_new_patient = aggregates_before[-1].id is None
    return Ingested(**vars(edited_photo), new_patient=is_new_patient, warnings=tuple(warnings))
