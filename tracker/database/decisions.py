"""Decisions, their undo entries, and revisions of signed visits.

Decisions are stored in the table `corrections`. Their content is never edited: an undo is a
separate row.
"""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from tracker.database.aggregate import PatientAggregate
from tracker.database.row_mapping import from_row, save_row, to_optional_utc, to_row, to_utc
from tracker.database.tables import corrections, revisions, undoings
from tracker.records import Decision, ImageRegion, Revision


def load_decisions(
    connection: sa.Connection, patient_ids: Sequence[int]
) -> list[tuple[int, Decision]]:
    """Load (patient row id, decision) pairs, oldest first."""
    query = (
        sa.select(corrections, undoings.c.by.label("undone_by"), undoings.c.at.label("undone_at"))
        .outerjoin(undoings)
        .where(corrections.c.patient_id.in_(patient_ids))
        .order_by(corrections.c.id)
    )
    rows = connection.execute(query).mappings()
    return [(row["patient_id"], _build_decision(row)) for row in rows]


def save_decision(
    connection: sa.Connection, patient_id: int, decision: Decision, stored: Decision | None
) -> Decision:
    """Insert a new decision, or record that a stored one was moved to this patient or undone.

    Parameters
    ----------
    connection
        A connection with an open write transaction.
    patient_id
        The row id of the patient to whom the decision now belongs.
    decision
        The decision after the edit.
    stored
        The decision before the edit, or None if it is new.

    Returns
    -------
    Decision
        The decision with its row id.
    """
    if stored is None:
        row = to_row(
            decision,
            corrections,
            patient_id=patient_id,
            photo=decision.photo,
            detail=decision.detail,
            places=decision.regions,
        )
        decision_id = save_row(connection, corrections, None, row)
        return replace(decision, correction=decision_id)

    save_row(connection, corrections, decision.correction, {"patient_id": patient_id})
    if decision.undone and not stored.undone:
        undo_row = {
            "correction_id": decision.correction,
            "by": decision.undone_by,
            "at": decision.undone_at,
        }
        connection.execute(undoings.insert(), undo_row)
    return decision


def unlink_moved_decisions(connection: sa.Connection, aggregate: PatientAggregate) -> None:
    """Clear the references from a patient's decisions to photographs that have been moved away.

    Otherwise, erasing the photograph's new patient would cascade to these decisions.
    """
    photo_ids = [photo.id for photo in aggregate.photos.values()]
    statement = corrections.update().where(
        corrections.c.patient_id == aggregate.id, corrections.c.photo.not_in(photo_ids)
    )
    connection.execute(statement, {"photo": None})


def load_revisions(connection: sa.Connection, patient_ids: Sequence[int]) -> list[Revision]:
    """Load every change to a signed visit of these patients, oldest first."""
    query = (
        sa.select(revisions)
        .join(corrections)
        .where(corrections.c.patient_id.in_(patient_ids))
        .order_by(revisions.c.id)
    )
    return [
        from_row(Revision, row, sign_off=row["correction_id"], at=to_utc(row["at"]))
        for row in connection.execute(query).mappings()
    ]


def save_revision(connection: sa.Connection, revision: Revision) -> None:
    """Record a change to a signed visit."""
    row = to_row(revision, revisions, correction_id=revision.sign_off)
    save_row(connection, revisions, None, row)


def _build_decision(row: sa.RowMapping) -> Decision:
    detail = row["detail"]
    regions = row["places"] or ()
    outline = detail.get("outline", ())
    return from_row(
        Decision,
        row,
        correction=row["id"],
        at=to_utc(row["at"]),
        undone_at=to_optional_utc(row["undone_at"]),
        visit_photos=tuple(row["visit_photos"] or ()),
        metrics=detail if row["kind"] == "sign_off" else None,
        regions=tuple(ImageRegion(*region) for region in regions),
        lesion=detail.get("lesion"),
        outline=tuple(tuple(point) for point in outline),
    )
