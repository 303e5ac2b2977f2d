"""Filter and sort the stored lesions."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from tracker.database.filters import validate_choices
from tracker.database.row_mapping import from_row
from tracker.database.tables import eyes, lesions
from tracker.records import (
    ENDED_STATUSES,
    EXCLUDED_STATUSES,
    FIELDS,
    INCREASE_STATUSES,
    LESION_STATUSES,
    Lesion,
    Side,
)

_DISTANCE_OFFSET_MM = 0.25  # Keeps the importance of a lesion at the fovea finite.

_HAS_INCREASED = lesions.c.status.in_(INCREASE_STATUSES)
_HAS_ENDED = lesions.c.status.in_(ENDED_STATUSES)
_AREA_OR_PEAK_MM2 = sa.func.coalesce(sa.func.nullif(lesions.c.area_mm2, 0), lesions.c.peak_area_mm2)
_OFFSET_DISTANCE_MM = sa.func.coalesce(lesions.c.fovea_distance_mm, 0) + _DISTANCE_OFFSET_MM

# The ORDER BY terms for each value of `LesionFilter.sort`.
LESION_SORTS = {
    "importance": (
        lesions.c.needs_review.desc(),
        # Lesions that appeared or grew come first, then other present ones, then ended ones.
        sa.case((_HAS_INCREASED, 0), (_HAS_ENDED, 2), else_=1),
        # Among ended lesions, the most recently detected comes first.
        sa.case((_HAS_ENDED, lesions.c.last_seen)).desc().nulls_last(),
        # Within a group, the largest and most central comes first.
        (_AREA_OR_PEAK_MM2 / (_OFFSET_DISTANCE_MM * _OFFSET_DISTANCE_MM)).desc(),
    ),
    "area": (lesions.c.area_mm2.desc().nulls_last(),),
    "distance": (lesions.c.fovea_distance_mm.asc().nulls_last(),),
    "first_seen": (lesions.c.first_seen.desc(),),
    "last_seen": (lesions.c.last_seen.desc(),),
    "id": (),
}


@dataclass(frozen=True, kw_only=True)
class LesionFilter:
    """The criteria and the order of a lesion search. `Store.lesions` documents the fields."""

    eye: Side | None = None
    status: Sequence[str] = ()  # If empty: every status except questionable and rejected.
    field: Sequence[str] = ()
    within_mm: float | None = None
    min_area_mm2: float | None = None
    max_area_mm2: float | None = None
    since: dt.date | None = None  # Detected on or after this date.
    until: dt.date | None = None  # Detected on or before this date.
    sort: str = "importance"


def search_lesions(
    connection: sa.Connection, patient_ids: Sequence[int], filters: LesionFilter
) -> list[tuple[int, Lesion]]:
    """List (patient row id, lesion) pairs for the lesions that match `filters`, by patient."""
    conditions = _build_conditions(filters)
    sort_name = validate_choices(filters.sort, LESION_SORTS, "sort")[0]
    query = (
        sa.select(lesions, eyes.c.patient_id, eyes.c.side)
        .join_from(eyes, lesions)
        .where(eyes.c.patient_id.in_(patient_ids), *conditions)
        .order_by(eyes.c.patient_id, *LESION_SORTS[sort_name], lesions.c.id)
    )
    return [
        (row["patient_id"], from_row(Lesion, row, lesion=row["id"], eye=row["side"]))
        for row in connection.execute(query).mappings()
    ]


def _build_conditions(filters: LesionFilter) -> list[sa.ColumnElement[bool]]:
    conditions: list[sa.ColumnElement[bool]] = []
    statuses = validate_choices(filters.status, LESION_STATUSES, "status")
    if statuses:
        conditions.append(lesions.c.status.in_(statuses))
    else:
        conditions.append(lesions.c.status.not_in(EXCLUDED_STATUSES))
    if filters.field:
        fields = validate_choices(filters.field, FIELDS, "field")
        conditions.append(lesions.c.field.in_(fields))
    if filters.eye is not None:
        conditions.append(eyes.c.side == filters.eye)
    if filters.within_mm is not None:
        conditions.append(lesions.c.fovea_distance_mm <= filters.within_mm)
    if filters.min_area_mm2 is not None:
        conditions.append(lesions.c.area_mm2 >= filters.min_area_mm2)
    if filters.max_area_mm2 is not None:
        conditions.append(lesions.c.area_mm2 <= filters.max_area_mm2)
    if filters.since is not None:
        conditions.append(lesions.c.last_seen >= filters.since)
    if filters.until is not None:
        conditions.append(lesions.c.first_seen <= filters.until)
    return conditions
