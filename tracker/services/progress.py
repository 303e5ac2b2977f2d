"""Summarize each eye's progress: its verdicts, and the cautions that qualify them.

The reasons and cautions enter the digest of a report. Rewording one causes unchanged reports to be
sent to the archive again.
"""

import datetime as dt
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracker.database.connection import Connection, Database
from tracker.database.eye_records import list_intervals, list_visit_records
from tracker.errors import NotFoundError, Reason, Remedy
from tracker.messages import format_questionable_warning
from tracker.records import (
    SIDES,
    Interval,
    IntervalRecord,
    Note,
    Photo,
    PhotoStatus,
    Progress,
    Side,
    Verdict,
    Visit,
    VisitKey,
    VisitRecord,
)
from tracker.services.loading import read_patient
from tracker.services.notes import list_notes
from tracker.services.photos import list_photos

TREATMENT_WINDOW = dt.timedelta(days=183)
INCREASE_VERDICTS = (Verdict.PROGRESSED, Verdict.MIXED)

# Computes the interval of one eye from an earlier visit to a later one.
VisitComparer = Callable[[Side, VisitKey, VisitKey], Interval]


@dataclass(frozen=True)
class Timeline:
    """A patient's visits, intervals, photographs and notes, without lesions or outlines."""

    visits: list[VisitRecord]
    intervals: list[IntervalRecord]
    photos: list[Photo]
    notes: list[Note]

    @classmethod
    def from_database(cls, connection: Connection, patient_id: int) -> "Timeline":
        """Load the timeline of the patient with this row id."""
        return cls(
            visits=[visit for _, visit in list_visit_records(connection, [patient_id])],
            intervals=[interval for _, interval in list_intervals(connection, [patient_id])],
            photos=list_photos(connection, patients=[patient_id]),
            notes=[note for _, note in list_notes(connection, [patient_id])],
        )

    @property
    def held_photos(self) -> list[Photo]:
        """The photographs that are held."""
        return [photo for photo in self.photos if photo.status == PhotoStatus.HELD]

    def compute_progress(
        self,
        start: dt.date | None = None,
        end: dt.date | None = None,
        compare_visits: VisitComparer | None = None,
    ) -> list[Progress]:
        """Compute the progress of each eye that has a visit or a held photograph.

        Parameters
        ----------
        start : datetime.date, optional
            Compare from the first visit on or after this date. By default, from the previous visit.
        end : datetime.date, optional
            Compare to the last visit on or before this date. By default, to the last visit.
        compare_visits : callable, optional
            Computes an interval that is not stored. It is needed only with `start` or `end`.
        """
        measured_sides = {record.visit.eye for record in self.visits}
        held_sides = {photo.eye for photo in self.held_photos}
        sides: list[Side | None] = [side for side in SIDES if side in measured_sides | held_sides]
        if not sides:
            sides = [None]  # There may still be held photographs of unknown side.
        results = []
        for side in sides:
            progress = self._compute_eye_progress(side, start, end or dt.date.max, compare_visits)
            if progress:
                results.append(progress)
        return results

    def _compute_eye_progress(
        self,
        side: Side | None,
        start: dt.date | None,
        end: dt.date,
        compare_visits: VisitComparer | None,
    ) -> Progress | None:
        visits = [
            record for record in self.visits if record.visit.eye == side and record.key.date <= end
        ]
        held_photos = [
            photo for photo in self.held_photos if photo.eye in (side, None) and photo.date <= end
        ]
        if side is None or not visits:
            return _build_unmeasured_progress(side, held_photos) if held_photos else None

        visit_keys = [record.key for record in visits]
        last_visit = visits[-1].visit
        after = visit_keys[-1]
        before = _select_earlier_visit(visit_keys, start)
        baseline = next((record.key for record in visits if record.is_baseline), visit_keys[0])

        if before is not None:
            interval = self._get_interval(side, before, after, compare_visits)
        else:
            period = "in these dates" if start else "so far"
            reason = f"There is only one visit {period}."
            interval = Interval(verdict=Verdict.NOT_COMPARABLE, reason=reason)
        if baseline < after:
            since_baseline = self._get_interval(side, baseline, after, compare_visits)
        else:
            reason = "This visit is the baseline."
            since_baseline = Interval(verdict=Verdict.NOT_COMPARABLE, reason=reason)

        is_first_visit = len(visits) == 1
        undated_keys = []
        if not is_first_visit:
            undated_keys = sorted({key for key in (before, after, baseline) if key and key.batch})

        # A hold does not hide the last finding. That is reported with its date, beside the hold.
        cautions = [_format_hold_caution(photo) for photo in held_photos]
        cautions += _list_visit_cautions(last_visit, after.date)
        cautions += [self._format_order_caution(side, key, visit_keys) for key in undated_keys]
        if _has_increase(interval) or _has_increase(since_baseline):
            cautions += self._list_treatment_cautions(side, after.date)

        return Progress(
            **vars(interval),
            eye=side,
            from_=before.date if before else None,
            to=after.date,
            involvement=last_visit.involvement,
            questionable_count=last_visit.questionable_count,
            first_visit=is_first_visit,
            order_assumed=bool(undated_keys),
            baseline=baseline.date,
            verdict_since_baseline=since_baseline.verdict,
            reason_since_baseline=since_baseline.reason,
            flag_since_baseline=since_baseline.flag,
            cautions=tuple(cautions),
        )

    def _get_interval(
        self, side: Side, before: VisitKey, after: VisitKey, compare_visits: VisitComparer | None
    ) -> Interval:
        """Return the stored interval between two visits, or else compute it."""
        for record in self.intervals:
            if (record.eye, record.before, record.after) == (side, before, after):
                return record.interval
        assert compare_visits, "the intervals since the previous visit and the baseline are stored"
        return compare_visits(side, before, after)

    def _format_order_caution(
        self, side: Side, undated_key: VisitKey, visit_keys: list[VisitKey]
    ) -> Reason:
        photo = next(
            photo for photo in self.photos if photo.visit_key == undated_key and photo.eye == side
        )
        visit_number = visit_keys.index(undated_key) + 1
        return Reason(
            f"The order is assumed: photograph {photo.photo} ({photo.file}) has no date, so it was "
            f"taken as visit {visit_number} of {len(visit_keys)}, by when it was ingested.",
            Remedy.SET_DATE,
            photo=photo.photo,
        )

    def _list_treatment_cautions(self, side: Side, visit_date: dt.date) -> list[str]:
        """Return a caution if the eye was treated within `TREATMENT_WINDOW` before the visit."""
        treatment_dates = [
            note.date
            for note in self.notes
            if note.is_eye_treatment
            and note.eye in (side, None)
            and visit_date - TREATMENT_WINDOW <= note.date < visit_date
        ]
        if not treatment_dates:
            return []
        return [
            f"This increase is within six months of the treatment of {max(treatment_dates)}: "
            "exudates can increase for months while treated oedema resolves."
        ]


def fetch_progress(
    database: Database,
    patient: str,
    start: dt.date | None,
    end: dt.date | None,
    compare_visits: VisitComparer,
) -> list[Progress]:
    """Load a patient's timeline, and return the result of `Timeline.compute_progress`.

    `NotFoundError` is raised if `end` is specified and the patient has no visit by that date.
    """
    with read_patient(database, patient) as (connection, patient_id):
        timeline = Timeline.from_database(connection, patient_id)
    results = timeline.compute_progress(start, end, compare_visits)
    if end and not results:
        raise NotFoundError(f"{patient!r} has no visit by {end}.", Remedy.LIST_VISITS)
    return results


def _select_earlier_visit(visit_keys: list[VisitKey], start: dt.date | None) -> VisitKey | None:
    """Return the visit that the last of `visit_keys` is compared with, if there is one."""
    earlier_keys = visit_keys[:-1]
    if start:
        return next((key for key in earlier_keys if key.date >= start), None)
    return earlier_keys[-1] if earlier_keys else None


def _build_unmeasured_progress(side: Side | None, held_photos: Sequence[Photo]) -> Progress:
    """Return the progress of an eye that has only held photographs."""
    reason = "Every photograph of it is held."
    return Progress(
        verdict=Verdict.NOT_COMPARABLE,
        reason=reason,
        reason_since_baseline=reason,
        eye=side,
        from_=None,
        to=max(photo.date for photo in held_photos),
        cautions=tuple(_format_hold_caution(photo) for photo in held_photos),
    )


def _format_hold_caution(photo: Photo) -> str:
    return Reason.join_messages(
        f"Photograph {photo.photo} of {photo.date} is held, and enters no figure.", photo.reason
    )


def _list_visit_cautions(visit: Visit, visit_date: dt.date) -> list[str]:
    cautions = []
    if not visit.macula_seen:
        cautions.append(f"The macula was not gradable on {visit_date}.")
    questionable_warning = format_questionable_warning(visit.lesion_count, visit.questionable_count)
    if questionable_warning:
        cautions.append(f"The visit of {visit_date} shows {questionable_warning}.")
    return cautions


def _has_increase(interval: Interval) -> bool:
    return interval.verdict in INCREASE_VERDICTS or bool(interval.flag)
