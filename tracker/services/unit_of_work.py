"""The only write path for a patient's records, with optimistic locking.

A change is computed outside any transaction. It is committed if the patient's revision is
unchanged, and otherwise computed again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracker.database.aggregate import PatientAggregate
from tracker.database.aggregate_writer import save_aggregates
from tracker.database.audit_log import write_audit_entry
from tracker.database.connection import ConflictError, Connection, Database, get_utc_now
from tracker.database.decisions import save_revision
from tracker.database.patients import delete_patient_if_empty
from tracker.errors import StaleError
from tracker.imaging.threads import limit_threads
from tracker.records import Metrics, Revision
from tracker.services.analysis import AnalysisRunner
from tracker.services.history import get_signed_metrics
from tracker.services.loading import load_aggregate
from tracker.services.recompute import recompute_records
from tracker.services.worklist import refresh_worklist_row

MAX_RETRIES = 200  # Each retry means that another writer has committed.


@dataclass(frozen=True)
class AuditEvent:
    """An entry for the audit log. Without `photo_sha256`, it refers to the first aggregate."""

    action: str
    photo_sha256: str | None = None
    decision_index: int | None = None  # into `PatientAggregate.decisions`


class _SavedEvent(NamedTuple):
    """An `AuditEvent` with the row ids that the commit assigned."""

    action: str
    photo_id: int | None
    decision_id: int | None


class _Conflict(NamedTuple):
    """A failed attempt: its error message, and the (row id, revision) of each patient it read."""

    message: str
    patient_revisions: list[tuple[int | None, int]]


def check_revision(aggregate: PatientAggregate, expected_revision: int | None) -> None:
    """Raise `StaleError` if `expected_revision` is specified and is not the patient's revision."""
    if expected_revision is not None and expected_revision != aggregate.revision:
        raise StaleError(
            "This patient's records have changed since they were loaded. "
            "Nothing was changed: reload them, and check again."
        )


@dataclass(frozen=True)
class UnitOfWork:
    """Changes patients' records in a database on behalf of one user."""

    database: Database
    user: str
    analysis_runner: AnalysisRunner

    @limit_threads()
    def run_transaction(
        self, patients: list[str], edit: Callable[..., list[AuditEvent]]
    ) -> tuple[list[PatientAggregate], list[PatientAggregate]]:
        """Edit patients' aggregates, recompute their holds and records, and commit them.

        Parameters
        ----------
        patients : list of str
            The patients' ids. An unknown id gets an empty aggregate.
        edit : callable
            Takes one aggregate for each patient, modifies them in place, and returns the audit
            events. If it returns none, nothing is written. It is called again after a conflict.

        Returns
        -------
        aggregates_before, aggregates_after : list of PatientAggregate
            They are the same list if nothing was written.
        """
        pair_results: dict[Any, Any] = {}  # reused by retries, and between the patients
        conflicts: list[_Conflict] = []
        while True:
            aggregates_before = [load_aggregate(self.database, patient) for patient in patients]
            aggregates_after = [aggregate.copy() for aggregate in aggregates_before]
            try:
                events = edit(*aggregates_after)
                if not events:
                    return aggregates_before, aggregates_before
                for before, after in zip(aggregates_before, aggregates_after, strict=True):
                    self.analysis_runner.reanalyze_mismatched_photos(before, after)
                    after.pair_results |= pair_results
                    recompute_records(before, after)
                    pair_results |= after.pair_results
                with self.database.transaction("write") as connection:
                    self._save_changes(connection, aggregates_before, aggregates_after, events)
                return aggregates_before, aggregates_after
            except ConflictError as error:
                revisions = [(aggregate.id, aggregate.revision) for aggregate in aggregates_before]
                conflict = _Conflict(str(error), revisions)
                # The same error at the same revisions is not a race, so a retry cannot succeed.
                if conflict in conflicts or len(conflicts) == MAX_RETRIES:
                    raise
                conflicts.append(conflict)

    def _save_changes(
        self,
        connection: Connection,
        aggregates_before: list[PatientAggregate],
        aggregates_after: list[PatientAggregate],
        events: list[AuditEvent],
    ) -> None:
        """Write the aggregates, audit entries, revisions of signed visits and worklist rows."""
        patient_ids = [aggregate.id for aggregate in aggregates_before if aggregate.id]
        metrics_before = get_signed_metrics(connection, patient_ids)
        save_aggregates(connection, aggregates_before, aggregates_after)
        saved_events = [self._save_event(connection, aggregates_after, event) for event in events]
        metrics_after = get_signed_metrics(connection, patient_ids)
        self._save_revisions(connection, metrics_before, metrics_after, cause=saved_events[0])
        for aggregate in aggregates_after:
            assert aggregate.id, "saving assigns a row id"
            refresh_worklist_row(connection, aggregate.id, aggregate.name)
            delete_patient_if_empty(connection, aggregate.id)

    def _save_event(
        self, connection: Connection, saved_aggregates: list[PatientAggregate], event: AuditEvent
    ) -> _SavedEvent:
        aggregate = next(
            (saved for saved in saved_aggregates if event.photo_sha256 in saved.photos),
            saved_aggregates[0],
        )
        photo_id = aggregate.photos[event.photo_sha256].id if event.photo_sha256 else None
        decision_id = None
        if event.decision_index is not None:
            decision_id = aggregate.decisions[event.decision_index].correction
        write_audit_entry(
            connection,
            self.user,
            event.action,
            patient_id=aggregate.id,
            photograph_id=photo_id,
            correction_id=decision_id,
        )
        return _SavedEvent(event.action, photo_id, decision_id)

    def _save_revisions(
        self,
        connection: Connection,
        metrics_before: dict[int, Metrics],
        metrics_after: dict[int, Metrics],
        cause: _SavedEvent,
    ) -> None:
        """Save a revision for each sign-off, by id, whose visit's metrics have changed."""
        for sign_off_id, metrics in metrics_after.items():
            if sign_off_id not in metrics_before:
                continue
            changes = _compare_metrics(metrics_before[sign_off_id], metrics)
            if not changes:
                continue
            revision = Revision(
                sign_off=sign_off_id,
                changes=changes,
                by=self.user,
                at=get_utc_now(),
                action=cause.action,
                photo=cause.photo_id,
                correction=cause.decision_id,
            )
            save_revision(connection, revision)


def _compare_metrics(before: Metrics, after: Metrics) -> dict[str, list[Any]]:
    """Return [value before, value after] for each metric that differs."""
    return {
        name: [before.get(name), after.get(name)]
        for name in before | after
        if before.get(name) != after.get(name)
    }
