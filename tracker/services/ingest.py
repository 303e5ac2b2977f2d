"""Analyse image files, and store them as a patient's photographs."""

import datetime as dt
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import NamedTuple

from tracker.database.aggregate import PatientAggregate
from tracker.database.connection import Database, get_utc_now
from tracker.database.dicom_instances import get_next_duplicate_index
from tracker.errors import InputError, Reason, Remedy
from tracker.features import ImageFeatures
from tracker.imaging.threads import limit_threads
from tracker.parsers.dates import select_photo_date
from tracker.parsers.identifiers import sanitize_text
from tracker.records import (
    ASSUMED_DATE_SOURCE,
    FileMetadata,
    Ingested,
    Photo,
    PhotoStatus,
    Side,
    StoredAnalysis,
    StoredPhotograph,
    VisitKey,
    normalize_patient_id,
)
from tracker.segmentation.methods import Method
from tracker.services.aggregate_changes import describe_side_effects, move_photo
from tracker.services.analysis import analyze_for_store
from tracker.services.deduplication import (
    check_same_patient,
    compute_sha256,
    find_duplicate,
    is_same_image,
    read_instance_uid,
)
from tracker.services.photos import fetch_photo
from tracker.services.recompute import create_pair_cache
from tracker.services.unit_of_work import AuditEvent, UnitOfWork


@dataclass(frozen=True)
class IncomingFile:
    """A file to ingest, with the options that were specified for it.

    Attributes
    ----------
    date, side : optional
        They override the file's metadata.
    extra : dict, optional
        The additional columns of its manifest row.
    hold_if_undated : bool
        Whether to hold it if it has no date, instead of measuring it under today's date.
    analysis_result : tuple, optional
        The result of `analyze_for_store`, if a worker process has already computed it.
    path : Path, optional
        If this path is deleted during the analysis, as `erase` does, the file is not stored.
    """

    name: str
    content: bytes
    date: dt.date | None = None
    side: Side | None = None
    extra: dict[str, str] | None = None
    hold_if_undated: bool = False
    analysis_result: tuple[StoredAnalysis, FileMetadata] | None = None
    path: Path | None = None


class _PreparedPhoto(NamedTuple):
    """An analysed photograph that is not yet saved."""

    photo: StoredPhotograph
    warnings: list[str]
    is_side_certain: bool  # specified, in the DICOM tags, or clear from the anatomy


@dataclass
class _PreparedBatch:
    """The state of one `ingest_files` call. A key is a hash from `_compute_keys`."""

    patients: dict[str, str]  # the affected patients by normalized id, starting with the target
    warnings: dict[str, list[str]]
    new_photos: dict[str, StoredPhotograph] = field(default_factory=dict)
    duplicates: dict[str, Photo] = field(default_factory=dict)
    uncertain_side_keys: set[str] = field(default_factory=set)


@limit_threads()
def ingest_files(
    unit_of_work: UnitOfWork,
    patient: str,
    files: Sequence[IncomingFile],
    import_started_at: dt.datetime | None = None,
) -> list[Ingested]:
    """Store files in one transaction. If any is refused, none is stored.

    Parameters
    ----------
    patient : str
        The patient's id. An unknown id creates a patient.
    files : sequence of IncomingFile
        At least one. The undated ones form one visit.
    import_started_at : datetime.datetime, optional
        The start of the import that the files are part of. It identifies their batch.

    Returns
    -------
    list of Ingested
        One result for each file, in order.
    """
    database = unit_of_work.database
    keys = _compute_keys(files)
    batch = _prepare_batch(unit_of_work, patient, files, keys, import_started_at)

    def add_photos(*aggregates: PatientAggregate) -> list[AuditEvent]:
        for file in files:
            if file.path and not file.path.exists():
                raise InputError(f"{file.name} was deleted before it could be ingested.")
        return _add_new_photos(database, patient, batch, aggregates)

    patients = list(batch.patients.values())
    aggregates_before, aggregates_after = unit_of_work.run_transaction(patients, add_photos)
    before = aggregates_before[0]
    after = aggregates_after[0]
    batch.warnings[keys[-1]] += describe_side_effects(before, after, keys)
    is_new_patient = before.id is None and after is not before

    results = []
    for index, key in enumerate(keys):
        existing_photo = batch.duplicates.get(key)
        photo_id = existing_photo.photo if existing_photo else after.photos[key].id
        photo = fetch_photo(database, photo_id)
        if existing_photo or key in keys[:index]:
            photo = _mark_duplicate(photo)
        warnings = tuple(batch.warnings.pop(key, ()))  # A repeated file's are reported once.
        results.append(Ingested(**vars(photo), new_patient=is_new_patient, warnings=warnings))
    return results


def list_ignored_option_warnings(file: IncomingFile, existing_photo: Photo) -> list[Reason]:
    """Return a warning for a duplicate's specified date or side, if the stored one differs."""
    warnings = []
    if file.date and file.date != existing_photo.date:
        message = f"{file.name} keeps its stored date, {existing_photo.date}."
        warnings.append(
            Reason(message, Remedy.SET_DATE, photo=existing_photo.photo, date=file.date)
        )
    if file.side and file.side != existing_photo.eye:
        message = f"{file.name} keeps its stored eye, {existing_photo.eye}."
        warnings.append(Reason(message, Remedy.SET_SIDE, photo=existing_photo.photo, eye=file.side))
    return warnings


def _compute_keys(files: Sequence[IncomingFile]) -> list[str]:
    """Return each file's hash, or the hash of an earlier file that is the same DICOM instance."""
    instance_uids = [read_instance_uid(file.content, file.name) for file in files]
    keys = []
    for index, (file, instance_uid) in enumerate(zip(files, instance_uids, strict=True)):
        first_occurrence = file
        for earlier_file, earlier_uid in zip(files[:index], instance_uids[:index], strict=True):
            has_same_uid = bool(instance_uid) and instance_uid == earlier_uid
            if has_same_uid and is_same_image(file.content, earlier_file.content, file.name):
                first_occurrence = earlier_file
                break
        keys.append(compute_sha256(first_occurrence.content))
    return keys


def _prepare_batch(
    unit_of_work: UnitOfWork,
    patient: str,
    files: Sequence[IncomingFile],
    keys: Sequence[str],
    import_started_at: dt.datetime | None,
) -> _PreparedBatch:
    """Identify the duplicates and analyse the other files, outside any write transaction."""
    batch = _PreparedBatch(
        patients={normalize_patient_id(patient): patient}, warnings={key: [] for key in keys}
    )
    started_at = get_utc_now()
    ingested_at = import_started_at or started_at
    method = unit_of_work.analysis_runner.select_method_for_patient(patient)
    for key, file in zip(keys, files, strict=True):
        existing_photo = find_duplicate(unit_of_work.database, file.content, file.name)
        if existing_photo and existing_photo.status == PhotoStatus.REMOVED:
            # A withdrawn photograph can be ingested again under any patient, which also changes
            # the records of its previous patient.
            previous_patient = existing_photo.patient
            batch.patients.setdefault(normalize_patient_id(previous_patient), previous_patient)
        elif existing_photo:
            check_same_patient(file.name, existing_photo, patient)
            batch.warnings[key] += list_ignored_option_warnings(file, existing_photo)
            batch.duplicates[key] = existing_photo
            continue
        if key in batch.new_photos:
            continue
        temporary_id = -1 - len(batch.new_photos)
        prepared = _prepare_photo(file, temporary_id, method, started_at, ingested_at)
        batch.new_photos[key] = prepared.photo
        batch.warnings[key] = prepared.warnings
        if not prepared.is_side_certain:
            batch.uncertain_side_keys.add(key)
    return batch


def _prepare_photo(
    file: IncomingFile,
    temporary_id: int,
    method: Method,
    started_at: dt.datetime,
    ingested_at: dt.datetime,
) -> _PreparedPhoto:
    """Analyse a file and select its date and side. `started_at` identifies an undated visit."""
    analysis, metadata = file.analysis_result or analyze_for_store(file.content, file.name, method)
    date, date_source, warnings = select_photo_date(file.name, file.date, metadata)
    if file.side and metadata.side and file.side != metadata.side:
        warnings.append(
            f"{file.name}: used the side given, {file.side}, but its DICOM side is {metadata.side}."
        )
    is_undated = date_source == ASSUMED_DATE_SOURCE
    visit_batch = f"{started_at:%Y%m%dT%H%M%S.%f}" if is_undated else ""
    stated_side = file.side or metadata.side
    photo = StoredPhotograph(
        id=temporary_id,
        sha256=compute_sha256(file.content),
        file=sanitize_text(PurePath(file.name).name),
        visit=VisitKey(date, visit_batch),
        side=stated_side or analysis.metadata["side"],
        date_source=date_source,
        needs_date=is_undated and file.hold_if_undated,
        dicom=metadata.dicom,
        extra=file.extra,
        ingested_at=ingested_at,
        analysis=analysis,
        content=file.content,
        instance=metadata.instance,
    )
    is_side_certain = bool(stated_side or analysis.metadata["side_is_clear"])
    return _PreparedPhoto(photo, warnings, is_side_certain)


def _add_new_photos(
    database: Database, patient: str, batch: _PreparedBatch, aggregates: Sequence[PatientAggregate]
) -> list[AuditEvent]:
    """Add the batch's new photographs to the first aggregate, which is that of `patient`."""
    target = aggregates[0]
    events = []
    for key, photo in _assign_duplicate_indices(database, batch.new_photos).items():
        source = next((aggregate for aggregate in aggregates if key in aggregate.photos), None)
        if source and source.photos[key].status == PhotoStatus.REMOVED:
            photo = replace(photo, id=source.photos[key].id)
            move_photo(photo, source, target)
        else:
            # Another writer may have stored it since the batch was prepared.
            existing_photo = find_duplicate(database, photo.content or b"", photo.file)
            if existing_photo:
                check_same_patient(photo.file, existing_photo, patient)
                batch.duplicates[key] = existing_photo
                continue
        if key in batch.uncertain_side_keys:
            photo = replace(photo, side=_infer_side_from_vessels(target, photo) or photo.side)
        target.photos[key] = photo
        events.append(AuditEvent("ingest", key))
    return events


def _assign_duplicate_indices(
    database: Database, photos: dict[str, StoredPhotograph]
) -> dict[str, StoredPhotograph]:
    """Number the photographs that have the same DICOM instance UID.

    Two writers that store one instance concurrently get the same index, so one commit fails.
    """
    indexed_photos = dict(photos)
    batch_counts_by_uid = Counter[str]()
    for key, photo in photos.items():
        instance = photo.instance
        if not instance or not instance.instance_uid:
            continue
        with database.transaction("read") as connection:
            first_unused_index = get_next_duplicate_index(connection, instance.instance_uid)
        duplicate_index = first_unused_index + batch_counts_by_uid[instance.instance_uid]
        indexed_photos[key] = replace(photo, instance=replace(instance, repeat=duplicate_index))
        batch_counts_by_uid[instance.instance_uid] += 1
    return indexed_photos


def _infer_side_from_vessels(aggregate: PatientAggregate, photo: StoredPhotograph) -> Side | None:
    """Return the side of the last accepted photograph that `photo` can be registered with."""
    features = ImageFeatures.from_stored(photo)
    pair_cache = create_pair_cache(aggregate)
    for other in reversed(aggregate.photos.values()):
        if other.status != PhotoStatus.STORED or other.sha256 == photo.sha256:
            continue
        if pair_cache.get_alignment(features, ImageFeatures.from_stored(other)):
            return other.side
    return None


def _mark_duplicate(photo: Photo) -> Photo:
    """Return `photo` with the status duplicate. Its reason still reports any hold."""
    if photo.reason:
        photo = replace(photo, reason=Reason.join_messages("It is held.", photo.reason))
    return replace(photo, status=PhotoStatus.DUPLICATE)
