"""`Store`, the Python interface to a clinic's database.

Its methods parse their arguments and delegate to the services, reports and exports. Modules that
need an imaging or plotting library are imported inside the methods, so that queries start quickly.
"""

import copy
import datetime as dt
import getpass
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tracker.database.connection import Database
from tracker.database.lesions import LesionFilter
from tracker.database.worklist import PatientFilter
from tracker.errors import InputError
from tracker.parsers.dates import parse_date, parse_past_date
from tracker.parsers.identifiers import parse_patient_id, parse_side, sanitize_text
from tracker.records import (
    DEFAULT_METHOD,
    ClinicalValue,
    Decision,
    Details,
    Ingested,
    Interval,
    Lesion,
    Note,
    Observation,
    PathLike,
    Patient,
    Photo,
    Progress,
    Refusal,
    SentReport,
    Side,
    Visit,
    VisitKey,
)
from tracker.services.backups import Restored, restore_backup
from tracker.services.clinical_data import add_values, fetch_clinical_values, remove_value
from tracker.services.details import update_details
from tracker.services.history import fetch_decisions, fetch_history
from tracker.services.lesions import fetch_lesions, fetch_observations
from tracker.services.maintenance import Maintenance
from tracker.services.notes import add_note, fetch_notes, remove_note
from tracker.services.photos import fetch_photos
from tracker.services.progress import fetch_progress
from tracker.services.refusals import dismiss_refusal, fetch_refusal_count, fetch_refusals
from tracker.services.sent_reports import fetch_sent_reports
from tracker.services.worklist import fetch_patient_count, fetch_patients, find_similar_patients

if TYPE_CHECKING:
    from tracker.services.accounts import Accounts
    from tracker.services.amend import PhotoAssignment
    from tracker.services.batch.importer import ImportPlan
    from tracker.services.batch.inbox import Inbox
    from tracker.services.batch.ingest_pool import IngestWorkerPool
    from tracker.services.ingest import IncomingFile
    from tracker.services.outbox import Outbox
    from tracker.services.patient_record import PatientRecord
    from tracker.services.preview import Preview
    from tracker.services.review import Review
    from tracker.services.unit_of_work import UnitOfWork

DateLike = dt.date | str


class Store:
    """A clinic's database of photographs, lesions and graders' decisions.

    Use it as a context manager, or call `close`. Threads and processes may share one database.

    Parameters
    ----------
    database : path-like or str, optional
        A SQLite file or a postgresql:// URL. By default `TRACKER_DB`, else a file in the user's
        data directory. An older schema is upgraded.
    user : str, optional
        The name that the audit log records. By default `TRACKER_USER`, else the login name.
    weights : path-like, optional
        An exudate network from `tracker train`, to use instead of the bundled one.
    create : bool
        Whether to create the database if it is missing or empty.

    Attributes
    ----------
    upkeep : Maintenance
        The maintenance operations: `status`, `backup`, `check` and `log`.

    Raises
    ------
    DatabaseError
        If the database cannot be opened, or belongs to another program or a newer version.

    Examples
    --------
    >>> with tracker.Store("clinic.db") as store:
    ...     patients = store.patients(to_review=True)
    """

    def __init__(
        self,
        database: PathLike | None = None,
        *,
        user: str | None = None,
        weights: PathLike | None = None,
        create: bool = True,
    ) -> None:
        location = database or get_default_database()
        self._database = Database(location, "create" if create else "open")
        self._weights = Path(weights).resolve() if weights else None
        self.user = sanitize_text(user or _get_default_user())
        self.upkeep = Maintenance(self._database)
        self.upkeep.fill_worklist()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connections."""
        self._database.close()

    @staticmethod
    def restore(backup: PathLike, database: PathLike | None = None) -> Restored:
        """Replace a database with a backup, and save a copy of the replaced database.

        Parameters
        ----------
        backup : path-like
            A file from `upkeep.backup`. It is not modified.
        database : path-like or str, optional
            As for `Store`. It may be missing or corrupt.

        Returns
        -------
        Restored
            The path of the copy, and the erased patients whom the backup has restored.

        Raises
        ------
        DatabaseError
            If the backup is invalid or is for another database backend. Nothing is then changed.
        """
        location = database or get_default_database()
        return restore_backup(location, Path(backup), sanitize_text(_get_default_user()))

    def copy_with_user(self, user: str | None) -> Self:
        """Return a store that writes another user name to the audit log.

        Parameters
        ----------
        user : str or None
            If it is None or blank, the current name is used.

        Returns
        -------
        Store
            A shallow copy, which shares this store's connections.
        """
        store = copy.copy(self)
        store.user = sanitize_text(user or "").strip() or self.user
        return store

    @property
    def accounts(self) -> "Accounts":
        """The `Accounts` that can sign in to the review page."""
        from tracker.services.accounts import Accounts

        return Accounts(self._database, self.user)

    # Ingesting and amending photographs

    def preview_file(self, name: str, content: bytes) -> "Preview":
        """Return the date and side that a file would be ingested with. Nothing is stored.

        Parameters
        ----------
        name : str
            The file name, which may contain a date.
        content : bytes
            The file's content.

        Returns
        -------
        Preview
            It also has the cropped image, and warnings for the user to check.
        """
        from tracker.services.preview import preview_file

        return preview_file(self._database, name, content)

    def ingest(
        self,
        patient: str,
        photo: PathLike,
        *,
        date: DateLike | None = None,
        eye: str | None = None,
        method: str | None = None,
    ) -> Ingested:
        """Store a photograph, segment its exudates, and track them across the eye's visits.

        Parameters
        ----------
        patient : str
            The patient's id. An unknown id creates a patient.
        photo : path-like
            A JPEG, PNG, TIFF, BMP or DICOM file.
        date : datetime.date or str, optional
            By default the date in the file's metadata or name, else today, marked as assumed.
        eye : str, optional
            left or right. By default the side in the file's metadata, else that of its anatomy.
        method : str, optional
            hybrid, rtcnet or fcm, for a new eye. An existing eye keeps its method.

        Returns
        -------
        Ingested
            Its `status` is stored, duplicate or held. A held photograph is excluded from all
            measurements, and `reason` explains why.

        Raises
        ------
        InputError
            If the file is invalid, or is stored under another patient. Nothing is then stored.

        Examples
        --------
        >>> store.ingest("patient42", "visit.jpg", date="2026-03-01").status
        """
        return self.ingest_many(patient, [photo], date=date, eye=eye, method=method)[0]

    def ingest_many(
        self,
        patient: str,
        photos: Sequence["PathLike | tuple[str, bytes] | IncomingFile"],
        *,
        date: DateLike | None = None,
        eye: str | None = None,
        method: str | None = None,
    ) -> list[Ingested]:
        """Ingest several photographs in one transaction. The undated ones form one visit.

        Parameters
        ----------
        patient, date, eye, method
            As for `ingest`.
        photos : sequence
            Paths, or (file name, content) pairs.

        Returns
        -------
        list of Ingested
            One result for each photograph, in order.

        Raises
        ------
        InputError
            If any photograph is refused. None is then stored.
        """
        from tracker.io.validation import read_file
        from tracker.services.ingest import IncomingFile, ingest_files

        patient = parse_patient_id(patient)
        photo_date = None if date is None else parse_past_date(date)
        side = parse_side(eye)
        files = []
        for photo in photos:
            if isinstance(photo, str | os.PathLike):
                files.append(IncomingFile(str(photo), read_file(Path(photo)), photo_date, side))
            elif isinstance(photo, tuple):
                file_name, content = photo
                files.append(IncomingFile(file_name, content, photo_date, side))
            else:
                files.append(photo)
        if not files:
            raise InputError("There is no photograph to ingest. Specify at least one.")
        return ingest_files(self._create_unit_of_work(method), patient, files)

    def plan_import(
        self,
        source: PathLike,
        *,
        columns: Mapping[str, str] | None = None,
        date_order: str | None = None,
        method: str | None = None,
    ) -> "ImportPlan":
        """Read a manifest or scan a directory. Nothing is stored until the plan is run.

        Parameters
        ----------
        source : path-like
            A CSV file, an .xlsx workbook, or a directory of patient directories or DICOM files.
        columns : mapping, optional
            The manifest's column header for any of patient, file, date and eye.
        date_order : str, optional
            dmy or mdy, to resolve an ambiguous date such as 03/04/2026.
        method : str, optional
            As for `ingest`.

        Returns
        -------
        ImportPlan
            The plan.

        Raises
        ------
        InputError
            If the manifest cannot be read. An invalid row causes only its own entry to be refused.

        Examples
        --------
        >>> plan = store.plan_import("visits.xlsx", columns={"patient": "MRN"})
        >>> results = plan.final(plan.run())
        """
        from tracker.io.import_sources import scan_directory
        from tracker.io.manifest import read_manifest
        from tracker.services.batch.importer import ImportPlan
        from tracker.services.dicom_identity import resolve_patient

        path = Path(source)
        if path.is_dir():
            listing = scan_directory(path)
        else:
            listing = read_manifest(path, columns or {}, date_order)
        entries = [resolve_patient(self._database, entry) for entry in listing.entries]
        return ImportPlan(self._create_unit_of_work(method), entries, listing.warnings)

    def amend(
        self,
        photo: int,
        *,
        patient: str | None = None,
        eye: str | None = None,
        date: DateLike | None = None,
        accept: bool = False,
        restore: bool = False,
        revision: int | None = None,
    ) -> Ingested:
        """Change a photograph's patient, eye, date or status, and recompute the affected eyes.

        Parameters
        ----------
        photo : int
            The photograph's id.
        patient : str, optional
            Move it to this patient. The identity check then compares it with that patient's eye.
        eye : str, optional
            The correct side.
        date : datetime.date or str, optional
            The correct date.
        accept : bool
            Accept a held photograph under its current patient.
        restore : bool
            Restore a withdrawn photograph.
        revision : int, optional
            The patient's expected revision. `StaleError` is raised if the current one differs.

        Returns
        -------
        Ingested
            The photograph after the change.

        Raises
        ------
        NotFoundError
            If there is no such photograph.
        InputError
            If no change is specified, or the photograph is withdrawn and `restore` is False.
        """
        from tracker.services.amend import amend_photo

        return amend_photo(
            self._create_unit_of_work(),
            photo,
            patient=_parse_optional_patient(patient),
            date=None if date is None else parse_past_date(date),
            side=parse_side(eye),
            accept=accept,
            restore=restore,
            revision=revision,
        )

    def remove(self, photo: int, *, revision: int | None = None) -> Ingested:
        """Withdraw a photograph from all measurements. Its file remains, and `amend` restores it.

        Parameters
        ----------
        photo : int
            The photograph's id.
        revision : int, optional
            The patient's expected revision. `StaleError` is raised if the current one differs.

        Returns
        -------
        Ingested
            The photograph, with the status removed.

        Raises
        ------
        NotFoundError
            If there is no such photograph.
        """
        from tracker.services.amend import remove_photo

        return remove_photo(self._create_unit_of_work(), photo, revision)

    def get_assignment(self, photo: int) -> "PhotoAssignment":
        """Return a photograph's current assignment, for a later `restore_assignment`."""
        from tracker.services.amend import get_assignment

        return get_assignment(self._database, photo)

    def restore_assignment(
        self, photo: int, assignment: "PhotoAssignment", *, revision: int | None = None
    ) -> Ingested:
        """Undo an amendment or a withdrawal, given the result of `get_assignment` before it."""
        from tracker.services.amend import restore_assignment

        return restore_assignment(self._create_unit_of_work(), photo, assignment, revision)

    def rename(self, old: str, new: str) -> list[Photo]:
        """Change a patient's id. If the new id exists, merge the two through the identity check.

        Parameters
        ----------
        old, new : str
            The current id and the new id.

        Returns
        -------
        list of Photo
            The photographs of `old`, after the change.

        Raises
        ------
        InputError
            If the two patients have different birth dates.
        NotFoundError
            If there is no patient `old`.
        """
        from tracker.services.rename import rename_patient

        unit_of_work = self._create_unit_of_work()
        return rename_patient(unit_of_work, parse_patient_id(old), parse_patient_id(new))

    def reanalyze(self, patient: str, *, method: str = DEFAULT_METHOD) -> int:
        """Reanalyse a patient's photographs with the current version of a method.

        Lesion ids and corrections are preserved.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        method : str
            hybrid, rtcnet or fcm.

        Returns
        -------
        int
            The number of photographs that had another method or version.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        from tracker.services.amend import reanalyze_patient

        return reanalyze_patient(self._create_unit_of_work(method), parse_patient_id(patient))

    def erase(self, patient: str) -> list[str]:
        """Permanently delete all of a patient's data, including files that await ingestion.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.

        Returns
        -------
        list of str
            The recorded backups and the remote inboxes that may still contain the patient's data.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        return self.upkeep.erase_patient(parse_patient_id(patient), self.user)

    # Queries

    def history(self, patient: str) -> list[Visit]:
        """List each eye's measurements at each visit.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.

        Returns
        -------
        list of Visit
            Oldest first, and the right eye before the left. Areas are in mm².

        Raises
        ------
        NotFoundError
            If there is no such patient.

        Examples
        --------
        >>> [(visit.date, visit.area_mm2) for visit in store.history("patient42")]
        """
        return fetch_history(self._database, parse_patient_id(patient))

    def lesions(
        self,
        patient: str,
        *,
        eye: str | None = None,
        since: DateLike | None = None,
        until: DateLike | None = None,
        **filters: Any,
    ) -> list[Lesion]:
        """List a patient's lesions in their current state, by default the most important first.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        eye : str, optional
            left or right.
        since, until : datetime.date or str, optional
            List only the lesions that were observed in this date range.
        **filters
            `status` and `field`, each one name or several; `within_mm` of the fovea;
            `min_area_mm2`; `max_area_mm2`; and `sort`, which is importance, area, distance,
            first_seen, last_seen or id.

        Returns
        -------
        list of Lesion
            Questionable and rejected lesions are omitted, unless `status` selects them.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        lesion_filter = LesionFilter(
            eye=parse_side(eye),
            since=_parse_optional_date(since),
            until=_parse_optional_date(until),
            **filters,
        )
        return fetch_lesions(self._database, parse_patient_id(patient), lesion_filter)

    def observations(self, patient: str, lesion: int) -> list[Observation]:
        """List one lesion's observation at each visit.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        lesion : int
            The lesion's id.

        Returns
        -------
        list of Observation
            Oldest first.

        Raises
        ------
        NotFoundError
            If the patient has no such lesion.
        """
        return fetch_observations(self._database, parse_patient_id(patient), lesion)

    def progress(
        self, patient: str, *, start: DateLike | None = None, end: DateLike | None = None
    ) -> list[Progress]:
        """Return the change in each eye, by default between its last two visits.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        start, end : datetime.date or str, optional
            Compare the first visit on or after `start` with the last visit on or before `end`.

        Returns
        -------
        list of Progress
            One for each eye, with its verdict, ledger, flag and cautions.

        Raises
        ------
        NotFoundError
            If there is no such patient, or no visit on or before `end`.

        Examples
        --------
        >>> [(eye.eye, eye.verdict) for eye in store.progress("patient42")]
        """
        start_date = _parse_optional_date(start)
        end_date = _parse_optional_date(end)
        if start_date and end_date and start_date > end_date:
            raise InputError(
                f"The start date {start_date} is after the end date {end_date}. "
                "Specify the earlier date first."
            )

        def compare_visits(side: Side, before: VisitKey, after: VisitKey) -> Interval:
            # `record` imports the imaging libraries, so it is loaded only for an unstored interval.
            return self.record(patient).compare_visits(side, before, after)

        return fetch_progress(
            self._database, parse_patient_id(patient), start_date, end_date, compare_visits
        )

    def patients(self, **filters: Any) -> list[Patient]:
        """List the worklist: first the patients to review, and then by urgency.

        Parameters
        ----------
        **filters
            `search`, a part of an id or name, a birth date or an accession number; `attention` and
            `verdict`, each one name or several; the flags `to_review`, `near_fovea` and `held`;
            `unseen_days`; `sort`; `limit` and `offset`.

        Returns
        -------
        list of Patient
            Each is summarized by the worse eye.
        """
        return fetch_patients(self._database, PatientFilter(**filters))

    def count_patients(self, **filters: Any) -> int:
        """Return the number of rows that `patients` lists with these filters and no limit."""
        return fetch_patient_count(self._database, PatientFilter(**filters))

    def find_similar_patients(self, query: str) -> list[str]:
        """Return the patient ids that `query` may refer to, starting with any exact match."""
        return find_similar_patients(self._database, parse_patient_id(query))

    def photos(self, patient: str | None = None, *, status: str | None = None) -> list[Photo]:
        """List photographs, each with its visit's measurements or the reason for its hold.

        Parameters
        ----------
        patient : str, optional
            The patient's id. By default, all patients.
        status : str, optional
            stored, held or removed. By default, stored and held.

        Returns
        -------
        list of Photo
            By patient, then oldest first.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        return fetch_photos(self._database, _parse_optional_patient(patient), status)

    def original(self, photo: int) -> bytes:
        """Return a photograph's original file, byte for byte.

        Parameters
        ----------
        photo : int
            The photograph's id.

        Returns
        -------
        bytes
            The file's content, verified against its hash.

        Raises
        ------
        NotFoundError
            If there is no such photograph.
        """
        return self.upkeep.load_original(photo)

    def record(self, patient: str) -> "PatientRecord":
        """Load each eye's complete record, including the outlines.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.

        Returns
        -------
        PatientRecord
            Its `eye(side)` returns an `EyeRecord`.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        from tracker.services.patient_record import PatientRecord

        return PatientRecord(self._database, parse_patient_id(patient))

    # Review, notes and clinical data

    def review(self, *, by: str | None = None, revision: int | None = None) -> "Review":
        """Return the interface for a grader's corrections, baselines and sign-offs.

        Parameters
        ----------
        by : str, optional
            The grader's name. By default, the store's user.
        revision : int, optional
            The patient's expected revision. `StaleError` is raised if the current one differs.

        Returns
        -------
        Review
            Each of its methods commits its decision immediately.

        Examples
        --------
        >>> store.review(by="A. Okafor").sign_off("patient42", "2026-03-01")
        """
        from tracker.services.review import Review

        unit_of_work = self.copy_with_user(by)._create_unit_of_work()
        return Review(unit_of_work, revision)

    def corrections(self, patient: str) -> list[Decision]:
        """List all of a patient's decisions, including the undone ones.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.

        Returns
        -------
        list of Correction
            Oldest first.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        return fetch_decisions(self._database, parse_patient_id(patient))

    def note(
        self,
        patient: str,
        text: str,
        *,
        date: DateLike | None = None,
        eye: str | None = None,
        treatment: bool = True,
        kind: str | None = None,
    ) -> Note:
        """Store a treatment, a remark or the report's comment.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        text : str
            The note's text, of at most 2000 characters.
        date : datetime.date or str, optional
            By default, today.
        eye : str, optional
            left or right. By default, both.
        treatment : bool
            False for a remark, which plots do not mark.
        kind : str, optional
            injection, laser, surgery, systemic or comment. By default, inferred from `text`.

        Returns
        -------
        Note
            The stored note.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        note_date = _parse_date_or_today(date)
        return add_note(
            self._database,
            self.user,
            parse_patient_id(patient),
            text,
            date=note_date,
            side=parse_side(eye),
            is_treatment=treatment,
            kind=kind,
        )

    def notes(self, patient: str) -> list[Note]:
        """List a patient's treatments, remarks and comments.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.

        Returns
        -------
        list of Note
            Oldest first.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        return fetch_notes(self._database, parse_patient_id(patient))

    def delete_note(self, patient: str, note: int) -> None:
        """Permanently delete a note.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        note : int
            The note's id.

        Raises
        ------
        NotFoundError
            If the patient has no such note.
        """
        remove_note(self._database, self.user, parse_patient_id(patient), note)

    def details(
        self,
        patient: str,
        *,
        name: str | None = None,
        born: DateLike | None = None,
        sex: str | None = None,
    ) -> Details:
        """Return a patient's name, birth date and sex, after storing any that are specified.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        name, born, sex : optional
            A name; a date; female, male or other. An empty string deletes the manual entry.

        Returns
        -------
        Details
            Each field is from the manual entry, else the newest manifest, else the DICOM files.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        """
        arguments = {"name": name, "born": born, "sex": sex}
        updates = {field: value for field, value in arguments.items() if value is not None}
        return update_details(self._database, self.user, parse_patient_id(patient), updates)

    def values(
        self,
        patient: str,
        values: Mapping[str, str] | None = None,
        *,
        date: DateLike | None = None,
        eye: str | None = None,
    ) -> list[ClinicalValue]:
        """Store dated clinical values or, without `values`, list the stored ones.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        values : mapping, optional
            The text of each value by name, such as `{"hba1c": "9.4%"}`.
        date : datetime.date or str, optional
            The date of `values`, by default today. When listing, only this date's are returned.
        eye : str, optional
            left or right, for a value of one eye such as acuity.

        Returns
        -------
        list of ClinicalValue
            The newly stored values or, when listing, all that match.

        Raises
        ------
        InputError
            If a value is implausible, or its unit is unknown or ambiguous.
        """
        side = parse_side(eye)
        patient = parse_patient_id(patient)
        if not values:
            return fetch_clinical_values(self._database, patient, _parse_optional_date(date), side)
        value_date = _parse_date_or_today(date)
        return add_values(self._database, self.user, patient, values, value_date, side)

    def delete_value(self, patient: str, value: int) -> None:
        """Delete a manually entered clinical value.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        value : int
            The value's id.

        Raises
        ------
        NotFoundError
            If the patient has no such value.
        """
        remove_value(self._database, self.user, parse_patient_id(patient), value)

    # Reports and exports

    def report(
        self,
        patient: str,
        output: PathLike,
        *,
        paper: str = "a4",
        full: bool = False,
        comment: str | None = None,
    ) -> None:
        """Write a patient's report, with a page for each eye.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        output : path-like
            The output file. Its suffix selects the format: .html, .pdf or .dcm.
        paper : str
            a4 or letter.
        full : bool
            Add tables of every visit, note and lesion.
        comment : str, optional
            Printed instead of any stored comment.

        Raises
        ------
        NotFoundError
            If there is no such patient.
        InputError
            If the file cannot be written, or would overwrite a database or a photograph.
        """
        from tracker.reports.render import write_report

        record = self.record(patient)
        output_path = self.upkeep.validate_output_path(Path(output))
        write_report(record, output_path, paper, full=full, comment=comment)

    def strip(self, patient: str, lesion: int, output: PathLike) -> None:
        """Write an image with a lesion's close-up at each visit, side by side.

        Parameters
        ----------
        patient : str
            The patient's id. Case and surrounding whitespace are ignored.
        lesion : int
            The lesion's id.
        output : path-like
            A .png file.

        Raises
        ------
        NotFoundError
            If the patient has no such lesion.
        """
        from tracker.reports.render import write_strip

        side = self.observations(patient, lesion)[0].eye
        record = self.record(patient)
        output_path = self.upkeep.validate_output_path(Path(output))
        write_strip(record, side, lesion, output_path)

    def export(
        self,
        output: PathLike,
        patient: str | None = None,
        *,
        format: str = "csv",
        level: str = "visit",
        pseudonymize: bool = False,
        keep: Sequence[str] = (),
        identifier_system: str | None = None,
        pdf: bool = True,
    ) -> None:
        """Write tidy tables, a FHIR bundle, or a ZIP file of masks or of training data.

        Parameters
        ----------
        output : path-like
            The output file. It is written atomically, and never overwrites a database or a
            photograph.
        patient : str, optional
            The patient's id. By default, all patients.
        format : str
            csv, json, fhir, masks or training.
        level : str
            The entity of one row: visit, interval, field, lesion, observation, endpoint, value or
            treatment.
        pseudonymize : bool
            Replace ids and shift dates.
        keep : sequence of str
            The manifest columns to include in a pseudonymized export.
        identifier_system : str, optional
            For FHIR, the URI of the system that the patients' ids belong to.
        pdf : bool
            For FHIR, attach each eye's report page.

        Raises
        ------
        InputError
            If an option is unknown, or the file cannot be written.

        Examples
        --------
        >>> store.export("endpoints.csv", level="endpoint", pseudonymize=True, keep=["arm"])
        """
        from tracker.exports.exporter import Export, write_export

        patient = _parse_optional_patient(patient)
        export = Export(self._database, patient, pseudonymize, tuple(keep), identifier_system, pdf)
        output_path = self.upkeep.validate_output_path(Path(output))
        write_export(export, format, level, output_path)

    # Background ingestion and DICOM archives

    def start_ingest_pool(
        self, workers: int | None = None, method: str | None = None
    ) -> "IngestWorkerPool":
        """Start a pool of workers that ingest submitted files until it is closed."""
        from tracker.services.batch.ingest_pool import IngestWorkerPool

        return IngestWorkerPool(self._create_unit_of_work(method), workers)

    def open_inbox(self) -> "Inbox":
        """Return the private directory for a DICOM listener's files, creating it if necessary."""
        from tracker.services.batch.inbox import Inbox

        inbox = Inbox.from_database(self._database)
        inbox.create_directory(self._database)
        return inbox

    def get_outbox(self, archive: str) -> "Outbox":
        """Return the report queue of the DICOM archive with the AE title `archive`."""
        from tracker.services.outbox import Outbox

        return Outbox(self._database, archive, self.user)

    def sent_reports(self, *, waiting: bool = False) -> list[SentReport]:
        """List the reports that were generated for DICOM archives.

        Parameters
        ----------
        waiting : bool
            List only the reports that are neither sent nor replaced.

        Returns
        -------
        list of SentReport
            Oldest first.
        """
        return fetch_sent_reports(self._database, pending_only=waiting)

    def refusals(self, patient: str | None = None, *, limit: int | None = None) -> list[Refusal]:
        """List the files that a DICOM listener or a directory watcher could not ingest.

        Parameters
        ----------
        patient : str, optional
            The patient's id. By default, all patients.
        limit : int, optional
            The maximum number of refusals.

        Returns
        -------
        list of Refusal
            Newest first.
        """
        if patient:
            patient = parse_patient_id(patient)
        return fetch_refusals(self._database, patient, limit)

    def count_refusals(self) -> int:
        """Return the total number of `refusals`."""
        return fetch_refusal_count(self._database)

    def dismiss(self, refusal: int) -> None:
        """Delete a refusal, and the database's copy of its file.

        Parameters
        ----------
        refusal : int
            The refusal's id.

        Raises
        ------
        NotFoundError
            If there is no such refusal.
        """
        dismiss_refusal(self._database, self.user, refusal)

    def _create_unit_of_work(self, method: str | None = None) -> "UnitOfWork":
        from tracker.services.analysis import AnalysisRunner
        from tracker.services.unit_of_work import UnitOfWork

        analysis_runner = AnalysisRunner(self._database, method, self._weights)
        return UnitOfWork(self._database, self.user, analysis_runner)


def get_default_database() -> str:
    """Return the path or URL in `TRACKER_DB`, else a file in the user's data directory."""
    from platformdirs import user_data_path

    location = os.environ.get("TRACKER_DB")
    if location:
        return location
    data_directory = user_data_path("exudate-tracker", appauthor=False, ensure_exists=True)
    return str(data_directory / "tracker.db")


def _get_default_user() -> str:
    try:
        return os.environ.get("TRACKER_USER") or getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def _parse_optional_patient(patient: str | None) -> str | None:
    return None if patient is None else parse_patient_id(patient)


def _parse_optional_date(date: DateLike | None) -> dt.date | None:
    return None if date is None else parse_date(date)


def _parse_date_or_today(date: DateLike | None) -> dt.date:
    return parse_past_date(dt.date.today() if date is None else date)
