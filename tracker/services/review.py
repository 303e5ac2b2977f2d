"""Create and undo a grader's decisions: corrections, baselines and sign-offs."""

import datetime as dt
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tracker.database.aggregate import PatientAggregate
from tracker.database.connection import Connection, get_utc_now
from tracker.database.eye_records import list_observations, load_records
from tracker.database.lesions import LesionFilter, search_lesions
from tracker.database.patients import get_patient
from tracker.errors import InputError, NotFoundError, Remedy
from tracker.parsers.dates import parse_date
from tracker.parsers.identifiers import parse_patient_id, parse_side
from tracker.records import (
    LESION_STATUSES,
    Decision,
    DecisionKind,
    ImageRegion,
    Lesion,
    LesionStatus,
    PathLike,
    Photo,
    PhotoStatus,
    Side,
    StoredPhotograph,
    VisitKey,
)
from tracker.services.correction_geometry import (
    collect_merged_lesion_ids,
    compute_centroid,
    find_lesions_in_region,
    list_observed_positions,
    read_mask_as_png,
    segment_exudate,
    validate_fovea,
)
from tracker.services.history import get_visit_metrics
from tracker.services.loading import fetch_owning_patient, load_aggregate, load_original
from tracker.services.photos import list_photos
from tracker.services.unit_of_work import AuditEvent, UnitOfWork, check_revision


@dataclass(frozen=True)
class Review:
    """A grader's decisions. Each is logged, can be undone, and preserves the uncorrected results.

    Points are (x, y) in the upright photograph's pixels. Every method raises `NotFoundError` for an
    unknown id, and `StaleError` if the patient has changed since `revision`.
    """

    unit_of_work: UnitOfWork
    revision: int | None = None

    def reject(self, lesion: int) -> Decision:
        """Exclude a lesion from all measurements at all visits, until a later one shows it grown.

        Parameters
        ----------
        lesion : int
            The lesion's id. Lesions that merged into it are rejected too.

        Returns
        -------
        Decision
            The correction.
        """
        return self._correct_lesion("reject", lesion)

    def confirm(self, lesion: int) -> Decision:
        """Include a questionable lesion in the measurements, or confirm one that has returned.

        Parameters
        ----------
        lesion : int
            The lesion's id.

        Returns
        -------
        Decision
            The correction.
        """
        return self._correct_lesion("confirm", lesion)

    def reject_region(self, photo: int, x: float, y: float, radius: float) -> Decision:
        """Reject every lesion whose centre is inside a circle.

        Parameters
        ----------
        photo : int
            The id of an accepted photograph.
        x, y, radius : float
            The circle, in the photograph's pixels.

        Returns
        -------
        Decision
            The correction.
        """
        if not 0 < radius < math.inf:
            raise InputError(f"The region needs a finite radius above 0, but radius is {radius}.")
        _validate_point(x, y)
        aggregate, stored_photo = self._load_accepted_photo(photo)
        with self._read_at_revision(aggregate) as (connection, patient_id):
            eye = load_records(connection, patient_id)[_get_side(stored_photo)]
        region = ImageRegion(photo, x, y, radius)
        lesion_ids = find_lesions_in_region(eye, region)
        positions = self._load_positions(aggregate, lesion_ids, eye.lesions, skip_rejected=False)
        return self._save_correction(aggregate, "reject", [region, *positions])

    def add(self, photo: int, x: float, y: float) -> Decision:
        """Add a missed exudate at a point. FCM computes its outline.

        Parameters
        ----------
        photo : int
            The id of an accepted photograph.
        x, y : float
            The exudate's centre, in the photograph's pixels.

        Returns
        -------
        Decision
            The correction, with the outline.

        Raises
        ------
        InputError
            If the point is on the disc, or has no contrast with the surrounding retina.
        """
        _validate_point(x, y)
        aggregate, stored_photo = self._load_accepted_photo(photo)
        content = load_original(self.unit_of_work.database, stored_photo)
        outline = segment_exudate(content, stored_photo.file, (x, y))
        centre = ImageRegion(photo, *compute_centroid(outline))
        vertices = tuple(tuple(vertex) for vertex in outline.tolist())
        return self._save_correction(aggregate, "add", [centre], outline=vertices)

    def mask(self, photo: int, file: PathLike) -> Decision:
        """Replace all of a photograph's outlines with a grader's mask.

        Parameters
        ----------
        photo : int
            The id of an accepted photograph.
        file : path-like
            An image of the same size, with exudates drawn on black or on a transparent layer.

        Returns
        -------
        Decision
            The correction.

        Raises
        ------
        InputError
            If the mask has another size, or appears to be inverted.
        """
        aggregate, stored_photo = self._load_accepted_photo(photo)
        png = read_mask_as_png(file, stored_photo)
        return self._save_correction(aggregate, "mask", [ImageRegion(photo, 0, 0)], mask=png)

    def move_fovea(self, photo: int, x: float, y: float) -> Decision:
        """Move an eye's fovea, and recompute the grid, distances and scale of all its visits.

        Parameters
        ----------
        photo : int
            The id of an accepted photograph.
        x, y : float
            The fovea, in the photograph's pixels.

        Returns
        -------
        Decision
            The correction.

        Raises
        ------
        InputError
            If the point is implausibly near to or far from the disc.
        """
        _validate_point(x, y)
        aggregate, stored_photo = self._load_accepted_photo(photo)
        validate_fovea(stored_photo, (x, y))
        return self._save_correction(aggregate, "fovea", [ImageRegion(photo, x, y)])

    def reset_baseline(
        self, patient: str, date: dt.date | str, eye: str | None = None, *, visit: int | None = None
    ) -> list[Decision]:
        """Set a visit as the baseline, from which change is measured.

        Parameters
        ----------
        patient, date, eye, visit
            As for `sign_off`.

        Returns
        -------
        list of Decision
            One for each eye.
        """
        return self._save_visit_decisions("baseline", patient, date, eye, visit)

    def sign_off(
        self, patient: str, date: dt.date | str, eye: str | None = None, *, visit: int | None = None
    ) -> list[Decision]:
        """Store a visit's current measurements under the grader's name.

        Parameters
        ----------
        patient : str
            The patient's id.
        date : datetime.date or str
            The visit's date.
        eye : str, optional
            left or right. By default, each eye that was photographed.
        visit : int, optional
            A visit's id, to select one of the undated visits of a day. By default, the last.

        Returns
        -------
        list of Decision
            One for each eye.
        """
        return self._save_visit_decisions("sign_off", patient, date, eye, visit)

    def undo(self, correction: int) -> Decision:
        """Undo a correction, baseline or sign-off. It remains stored, with the user who undid it.

        Parameters
        ----------
        correction : int
            The decision's id.

        Returns
        -------
        Decision
            The same decision, marked as undone.

        Raises
        ------
        InputError
            If it is already undone.
        """

        def mark_undone(aggregate: PatientAggregate) -> list[AuditEvent]:
            check_revision(aggregate, self.revision)
            for index, decision in enumerate(aggregate.decisions):
                if decision.correction == correction and not decision.undone:
                    aggregate.decisions[index] = replace(
                        decision, undone_by=self.unit_of_work.user, undone_at=get_utc_now()
                    )
                    return [AuditEvent("undo", decision_index=index)]
            raise InputError(f"Correction {correction} is already undone.")

        patient = self._load_owning_aggregate("correction", correction).name
        _, (saved,) = self.unit_of_work.run_transaction([patient], mark_undone)
        return next(decision for decision in saved.decisions if decision.correction == correction)

    def _load_owning_aggregate(self, entity: str, row_id: int) -> PatientAggregate:
        """Load the patient of a photograph, lesion or correction, and check its revision."""
        database = self.unit_of_work.database
        aggregate = load_aggregate(database, fetch_owning_patient(database, entity, row_id))
        check_revision(aggregate, self.revision)
        return aggregate

    def _load_accepted_photo(self, photo_id: int) -> tuple[PatientAggregate, StoredPhotograph]:
        aggregate = self._load_owning_aggregate("photograph", photo_id)
        photo = aggregate.find_photo(photo_id)
        if photo is None or photo.status != PhotoStatus.STORED:
            raise InputError(
                f"Photograph {photo_id} is held or withdrawn. Accept, amend or restore it first.",
                Remedy.LIST_PHOTOGRAPHS,
            )
        return aggregate, photo

    @contextmanager
    def _read_at_revision(self, aggregate: PatientAggregate) -> Iterator[tuple[Connection, int]]:
        """Open a read transaction, and yield its connection and the patient's row id.

        `StaleError` is raised if the patient has changed since `aggregate` was loaded.
        """
        with self.unit_of_work.database.transaction("read") as connection:
            patient_row = get_patient(connection, aggregate.name)
            check_revision(aggregate, patient_row.revision)
            yield connection, patient_row.id

    def _load_positions(
        self,
        aggregate: PatientAggregate,
        lesion_ids: Collection[int],
        all_lesions: Collection[Lesion],
        *,
        skip_rejected: bool,
    ) -> list[ImageRegion]:
        """Return where `lesion_ids`, and the lesions that merged into them, were outlined."""
        related_ids = collect_merged_lesion_ids(lesion_ids, all_lesions)
        with self._read_at_revision(aggregate) as (connection, patient_id):
            rows = list_observations(connection, [patient_id], related_ids)
            observations = [observation for _, observation in rows]
        if skip_rejected:
            observations = [
                observation
                for observation in observations
                if observation.status != LesionStatus.REJECTED
            ]
        visits_by_photo = {photo.id: photo.visit for photo in aggregate.photos.values()}
        return list_observed_positions(observations, lesion_ids, visits_by_photo)

    def _correct_lesion(self, kind: DecisionKind, lesion_id: int) -> Decision:
        aggregate = self._load_owning_aggregate("lesion", lesion_id)
        with self._read_at_revision(aggregate) as (connection, patient_id):
            rows = search_lesions(connection, [patient_id], LesionFilter(status=LESION_STATUSES))
        lesions_by_id = {lesion.lesion: lesion for _, lesion in rows}
        if lesion_id not in lesions_by_id:
            raise NotFoundError(f"There is no lesion {lesion_id}.", Remedy.LIST_LESIONS)
        # Confirming a rejected lesion that has since grown must not change its earlier visits.
        is_rejected = lesions_by_id[lesion_id].status == LesionStatus.REJECTED
        skip_rejected = kind == "confirm" and not is_rejected
        positions = self._load_positions(
            aggregate, {lesion_id}, lesions_by_id.values(), skip_rejected=skip_rejected
        )
        return self._save_correction(aggregate, kind, positions, lesion=lesion_id)

    def _save_correction(
        self,
        aggregate: PatientAggregate,
        kind: DecisionKind,
        regions: Sequence[ImageRegion],
        **fields: Any,
    ) -> Decision:
        """Save a correction under the eye and the visit of its first region's photograph."""
        photo = aggregate.find_photo(regions[0].photo)
        assert photo, "a region refers to one of the patient's photographs"
        decision = self._create_decision(
            kind, _get_side(photo), photo.visit, regions=tuple(regions), **fields
        )
        (saved_decision,) = self._save_decisions(aggregate.name, [decision], aggregate.revision)
        return saved_decision

    def _save_visit_decisions(
        self,
        kind: DecisionKind,
        patient: str,
        date: dt.date | str,
        eye: str | None,
        visit_id: int | None,
    ) -> list[Decision]:
        """Save a baseline or a sign-off for each selected eye of a visit, the right eye first."""
        visit_date = parse_date(date)
        requested_side = parse_side(eye)
        with self.unit_of_work.database.transaction("read") as connection:
            patient_row = get_patient(connection, parse_patient_id(patient))
            photos = list_photos(connection, patients=[patient_row.id], status=PhotoStatus.STORED)
            metrics_by_visit = get_visit_metrics(connection, [patient_row.id])
        last_photos = _find_last_photos(photos, visit_date, requested_side, visit_id)
        if not last_photos:
            raise NotFoundError(
                f"{patient_row.name!r} has no such visit on {visit_date}.", Remedy.LIST_VISITS
            )
        decisions = []
        for side in sorted(last_photos, reverse=True):
            last_photo = last_photos[side]
            eye_visit = (last_photo.visit, side)
            photo_ids = tuple(
                photo.photo for photo in photos if (photo.visit, photo.eye) == eye_visit
            )
            metrics = metrics_by_visit[eye_visit] if kind == "sign_off" else None
            decision = self._create_decision(
                kind, side, last_photo.visit_key, visit_photos=photo_ids, metrics=metrics
            )
            decisions.append(decision)
        return self._save_decisions(patient_row.name, decisions, patient_row.revision)

    def _create_decision(
        self, kind: DecisionKind, side: Side, visit: VisitKey, **fields: Any
    ) -> Decision:
        return Decision(
            correction=-1,  # Saving assigns the id.
            kind=kind,
            eye=side,
            date=visit.date,
            batch=visit.batch,
            by=self.unit_of_work.user,
            at=get_utc_now(),
            **fields,
        )

    def _save_decisions(
        self, patient: str, decisions: list[Decision], loaded_revision: int
    ) -> list[Decision]:
        """Commit decisions that were computed at `loaded_revision`, and return them with ids."""
        expected_revision = loaded_revision if self.revision is None else self.revision
        first_index = -len(decisions)  # counted from the end of the aggregate's list

        def append_decisions(aggregate: PatientAggregate) -> list[AuditEvent]:
            check_revision(aggregate, expected_revision)
            aggregate.decisions += decisions
            return [
                AuditEvent(f"review: {decision.kind}", decision_index=index)
                for index, decision in enumerate(decisions, first_index)
            ]

        _, (saved,) = self.unit_of_work.run_transaction([patient], append_decisions)
        return saved.decisions[first_index:]


def _validate_point(x: float, y: float) -> None:
    if not math.isfinite(x + y):
        raise InputError(
            f"The point needs a finite x and y in the photograph's pixels, but is ({x}, {y})."
        )


def _get_side(photo: StoredPhotograph) -> Side:
    assert photo.side, "an accepted photograph has a side"
    return photo.side


def _find_last_photos(
    photos: Sequence[Photo], date: dt.date, side: Side | None, visit_id: int | None
) -> dict[Side, Photo]:
    """Return each eye's last photograph of `date`. `side` and `visit_id` are optional filters."""
    last_photos = {}
    for photo in photos:
        is_selected = side in (None, photo.eye) and visit_id in (None, photo.visit)
        if photo.eye and photo.date == date and is_selected:
            last_photos[photo.eye] = photo
    return last_photos
