"""Records of one eye over time: its visits, its lesions, and the intervals between visits.

A measurement is None if it was not measured. Eye coordinates have their origin at the fovea.
"""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tracker.records.constants import Involvement, Point, Side, Verdict, VisitKey
from tracker.records.decisions import Decision, Revision

# Vertices in eye coordinates, flattened to x0, y0, x1, y1, ... in integer micrometres.
Polygon = Sequence[int]

_UM_PER_MM = 1000


@dataclass(frozen=True, kw_only=True)
class VisitMeasurements:
    """The measurements of one eye at one visit. `Visit` documents the fields."""

    lesion_count: int | None
    questionable_count: int | None
    area_mm2: float | None
    area_low_mm2: float | None
    area_high_mm2: float | None
    area_carried_mm2: float | None
    area_observed_mm2: float | None
    involvement: str
    dme_grade: int | None
    fovea_distance_mm: float | None
    coverage: float | None
    macula_seen: bool
    quality: float
    camera: str
    method: str
    version: str


@dataclass(frozen=True, kw_only=True)
class Visit(VisitMeasurements):
    """One eye at one visit, as `Store.history` returns it.

    A lesion that the visit could not assess is carried forward with its last measurement, in all
    fields except `area_observed_mm2`.

    Attributes
    ----------
    visit : int
        The id of the visit.
    date_assumed : bool
        Whether `date` is only the date of ingest.
    lesion_count, area_mm2
        The number of lesions and their total area.
    area_low_mm2, area_high_mm2 : float or None
        The uncertainty interval of `area_mm2`.
    area_carried_mm2 : float or None
        The part of `area_mm2` that is carried forward from earlier visits.
    area_observed_mm2 : float or None
        The area in this visit's photographs alone.
    questionable_count : int or None
        The number of detections that are too uncertain to include. A grader may confirm them.
    involvement : str
        within_500um, within_1dd, elsewhere, none or unknown.
    dme_grade, fovea_distance_mm
        The oedema grade, and the distance from the fovea to the nearest exudate.
    coverage, macula_seen
        The gradable fraction of the ETDRS grid, and whether the macula is gradable.
    quality, camera, method, version
        Those of the visit's primary photograph and its analysis.
    verdict : str or None
        The verdict since the previous visit.
    machine_lesion_count, machine_area_mm2, machine_verdict
        The automatic results, without graders' corrections.
    signed : dict or None
        The user and time of the latest sign-off, with the metrics that were signed.
    revised : bool
        Whether the metrics have changed since that sign-off.
    sign_offs : tuple of Decision
        All sign-offs, including undone ones.
    revisions : tuple of Revision
        All changes since the first sign-off.
    """

    visit: int
    eye: Side
    date: dt.date
    date_assumed: bool
    machine_lesion_count: int | None
    machine_area_mm2: float | None
    machine_verdict: str | None
    verdict: str | None
    signed: dict[str, Any] | None = None
    revised: bool = False
    sign_offs: tuple[Decision, ...] = ()
    revisions: tuple[Revision, ...] = ()

    @property
    def has_valid_sign_off(self) -> bool:
        """Whether the visit is signed off, and has not been revised since."""
        return bool(self.signed) and not self.revised

    @property
    def is_partly_unobserved(self) -> bool:
        """Whether the macula, or more than 1/50 of the exudate area, could not be assessed."""
        if not self.macula_seen:
            return True
        carried_mm2 = self.area_carried_mm2 or 0
        total_mm2 = self.area_mm2 or 0
        return carried_mm2 > total_mm2 / 50


@dataclass(frozen=True)
class FieldArea:
    """The exudate area in one ETDRS field at one visit."""

    field: str
    area_mm2: float | None
    coverage: float | None  # The gradable fraction of the field.
    area_observed_mm2: float | None = None  # In this visit's photographs alone.


@dataclass(frozen=True, kw_only=True)
class Interval:
    """The change between two visits. The areas and the counts satisfy the ledger equations:

    area after = area before + gained − lost + remeasured
    count after = count before + new − resolved + split − merged + remeasured

    Attributes
    ----------
    verdict, reason : str
        progressed, mixed, not_comparable, stable or regressed, and its explanation.
    flag : str or None
        within_500um or within_1dd, if exudate was gained that near the fovea.
    new, resolved, grown, shrunk, not_assessable, split, merged : int or None
        Numbers of lesions. `new` includes those that recurred.
    gained_mm2, lost_mm2 : float or None
        The confirmed change in area.
    remeasured_mm2, remeasured_count
        The signed difference between the two visits that is not confirmed change.
    smallest_change_mm2 : float or None
        The noise threshold with which the confirmed change is compared.
    rate_mm2_per_year : float or None
        Gain minus loss, divided by the time between the visits.
    macula_compared : float or None
        The fraction of the ETDRS grid that was compared.
    """

    verdict: str
    reason: str
    flag: str | None = None
    area_before_mm2: float | None = None
    area_after_mm2: float | None = None
    count_before: int | None = None
    count_after: int | None = None
    new: int | None = None
    resolved: int | None = None
    grown: int | None = None
    shrunk: int | None = None
    not_assessable: int | None = None
    split: int | None = None
    merged: int | None = None
    remeasured_count: int | None = None
    gained_mm2: float | None = None
    lost_mm2: float | None = None
    remeasured_mm2: float | None = None
    smallest_change_mm2: float | None = None
    rate_mm2_per_year: float | None = None
    macula_compared: float | None = None


@dataclass(frozen=True)
class Change:
    """The change of one lesion between two photographs, at (x, y) in the pixels of the first."""

    status: str
    x: float
    y: float
    area_before_mm2: float | None
    area_after_mm2: float | None
    fovea_distance_mm: float | None


@dataclass(frozen=True, kw_only=True)
class Comparison(Interval):
    """The change between two photographs, in the retina that is gradable in both.

    Attributes
    ----------
    changes : list of Change
        The status, position and areas of each lesion. `Interval` documents the other fields.
    """

    changes: list[Change]


@dataclass(frozen=True, kw_only=True)
class Progress(Interval):
    """The `Interval` between two visits of one eye, with the verdict since its baseline.

    Attributes
    ----------
    from_, to : datetime.date
        The dates of the two visits. `from_` is None at a first visit.
    involvement, questionable_count
        Those of the visit `to`.
    first_visit : bool
        Whether `to` is the eye's first visit, so that there is nothing to compare.
    order_assumed : bool
        Whether either date is assumed.
    baseline : datetime.date or None
        The date of the baseline visit.
    cautions : tuple of str
        The limitations of the verdict, such as a held photograph or an assumed date.
    """

    eye: Side | None
    from_: dt.date | None
    to: dt.date
    involvement: str = Involvement.UNKNOWN
    questionable_count: int | None = None
    first_visit: bool = False
    order_assumed: bool = False
    baseline: dt.date | None = None
    verdict_since_baseline: str = Verdict.NOT_COMPARABLE
    reason_since_baseline: str = ""
    flag_since_baseline: str | None = None
    cautions: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Lesion:
    """One tracked exudate, in its state at the eye's last visit.

    Attributes
    ----------
    lesion : int
        The id of the lesion. Ids are never reused.
    first_seen, last_seen : datetime.date
        The first and last visits at which it was outlined.
    area_mm2, peak_area_mm2 : float
        The current area, which is 0 once the lesion has ended, and the maximum over all visits.
    field : str or None
        The ETDRS field that contains the largest part of it.
    fovea_distance_mm : float or None
        The distance from the fovea to its nearest edge.
    x_mm, y_mm : float
        Its centre relative to the fovea, rightward and downward as photographed.
    split_from, merged_into : int or None
        The ids of the lesions in its lineage.
    needs_review : bool
        Whether it was rejected and has since grown.
    """

    lesion: int
    eye: Side
    first_seen: dt.date
    last_seen: dt.date
    status: str
    status_since_baseline: str | None
    area_mm2: float | None
    peak_area_mm2: float
    field: str | None
    fovea_distance_mm: float | None
    x_mm: float
    y_mm: float
    split_from: int | None
    merged_into: int | None
    needs_review: bool


@dataclass(frozen=True, kw_only=True)
class Observation:
    """One lesion at one visit.

    Attributes
    ----------
    lesion, visit : int
        The ids of the lesion and of the visit.
    photo, x, y
        The id of the photograph that outlines the lesion, and its position in that photograph's
        pixels. None if no photograph of the visit outlines it.
    outline : sequence of Polygon
        The outline from which `area_mm2` was measured.
    """

    lesion: int
    eye: Side
    visit: int
    date: dt.date
    status: str
    area_mm2: float | None
    field: str | None
    fovea_distance_mm: float | None
    photo: int | None
    x: float | None
    y: float | None
    outline: Sequence[Polygon] = ()

    JSON_KEYS: ClassVar = (
        "lesion",
        "eye",
        "visit",
        "date",
        "status",
        "area_mm2",
        "field",
        "fovea_distance_mm",
        "photo",
        "x",
        "y",
    )

    @property
    def centre_mm(self) -> Point:
        """The centre of the outline's bounding box, in eye coordinates."""
        xs_um: list[int] = []
        ys_um: list[int] = []
        for polygon in self.outline:
            xs_um.extend(polygon[0::2])
            ys_um.extend(polygon[1::2])
        x_um = (min(xs_um) + max(xs_um)) / 2
        y_um = (min(ys_um) + max(ys_um)) / 2
        return x_um / _UM_PER_MM, y_um / _UM_PER_MM


@dataclass(frozen=True)
class RegisteredPhoto:
    """A photograph's transform to eye coordinates, and its outlines that enter the measurements."""

    photo: int
    projection: list[Any]  # A serialized `tracker.progression.coordinates.Projection`.
    included_outlines: Sequence[int]


@dataclass(frozen=True)
class ChangeMap:
    """The locations of an interval's change."""

    statuses: dict[int, str]  # By lesion id.
    gained: Sequence[Polygon]
    lost: Sequence[Polygon]
    # Gain minus loss in mm², in the order of `FIELDS`. None for a field that was not assessed.
    field_changes: Sequence[float | None]


@dataclass(frozen=True, kw_only=True)
class IntervalRecord:
    """A stored `Interval`, with its eye, its two visits and the locations of its change."""

    eye: Side
    since: str  # "previous" or "baseline".
    before: VisitKey
    after: VisitKey
    interval: Interval
    change_map: ChangeMap | None = None  # Populated only within an `EyeRecord`.


@dataclass(frozen=True, kw_only=True)
class VisitRecord:
    """A stored `Visit`.

    `fields`, `observations` and `photographs` are populated only within an `EyeRecord`.
    """

    key: VisitKey
    visit: Visit
    is_baseline: bool
    fields: Sequence[FieldArea] = ()
    observations: Sequence[Observation] = ()
    photographs: Sequence[RegisteredPhoto] = ()  # The first shows the macula best.


@dataclass(frozen=True, kw_only=True)
class EyeRecord:
    """The complete record of one eye. An item that has not been saved has a negative id.

    Attributes
    ----------
    rules : int
        The `TRACKING_VERSION` that computed the record.
    visits : sequence of VisitRecord
        In chronological order.
    intervals : sequence of IntervalRecord
        For each visit, the intervals since the previous visit and since the baseline.
    """

    side: Side
    rules: int
    visits: Sequence[VisitRecord]
    intervals: Sequence[IntervalRecord]
    lesions: Sequence[Lesion]

    @property
    def history(self) -> list[Visit]:
        """The `Visit` of each of `visits`, in chronological order."""
        return [visit_record.visit for visit_record in self.visits]

    @property
    def baseline(self) -> int:
        """The index of the baseline visit in `visits`."""
        return next(index for index, visit in enumerate(self.visits) if visit.is_baseline)

    @property
    def has_fovea(self) -> bool:
        """Whether the fovea was located. If not, the origin of the eye coordinates is arbitrary."""
        return self.visits[-1].visit.coverage is not None

    def find_interval(self, before_index: int, after_index: int) -> IntervalRecord | None:
        """Return the interval between two of `visits`, or None if it is not in `intervals`."""
        before_key = self.visits[before_index].key
        after_key = self.visits[after_index].key
        for interval in self.intervals:
            if interval.before == before_key and interval.after == after_key:
                return interval
        return None


@dataclass(frozen=True)
class RecordUpdate:
    """The changes to write to the database for one eye.

    Attributes
    ----------
    record : EyeRecord
        Always has every lesion. Unless `is_full_rebuild` is set, it has only the visits and
        intervals to append.
    checkpoint : dict
        The serialized tracking state from which the next visit resumes. See
        `tracker.progression.state`.
    """

    record: EyeRecord
    is_full_rebuild: bool
    checkpoint: dict[str, Any]
