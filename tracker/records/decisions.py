"""Graders' decisions about an eye: corrections, baselines and sign-offs."""

import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from tracker.records.constants import Point, Side, VisitKey

DecisionKind = Literal["reject", "confirm", "add", "mask", "fovea", "baseline", "sign_off"]
Metrics = dict[str, Any]  # A visit's measured values, by JSON key.


class ImageRegion(NamedTuple):
    """A point or a circle in the photograph with id `photo`.

    `x`, `y` and `radius` are in the photograph's pixels, so they remain valid after a reanalysis.
    """

    photo: int
    x: float
    y: float
    radius: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A grader's correction, baseline or sign-off.

    A decision is never edited. An undo is stored as a separate entry with its own user and time.

    Attributes
    ----------
    correction : int
        The id of the decision. Negative until it is saved.
    kind : str
        reject, confirm, add, mask, fovea, baseline or sign_off.
    eye : str
        left or right.
    date, batch
        The `VisitKey` that the visit had when the decision was made.
    by, at
        The user who made the decision, and the time.
    visit_photos : tuple of int
        For a baseline or sign-off, the ids of the visit's photographs. The decision follows these
        photographs if their date is amended.
    metrics : dict or None
        For a sign-off, the measured values that were signed.
    regions : tuple of ImageRegion
        For a correction, the position at which it was made, then the positions of the same lesions
        in other photographs.
    lesion : int or None
        The id of the lesion that a correction names.
    outline : tuple of (x, y)
        The outline of an added exudate.
    mask : bytes or None
        A PNG mask of all the exudates in the photograph.
    undone_by, undone_at
        The user who undid the decision, and the time. None if it is active.
    """

    correction: int
    kind: DecisionKind
    eye: Side
    date: dt.date
    batch: str
    by: str
    at: dt.datetime
    visit_photos: tuple[int, ...] = ()
    metrics: Metrics | None = None
    regions: tuple[ImageRegion, ...] = ()
    lesion: int | None = None
    outline: tuple[Point, ...] = ()
    mask: bytes | None = field(default=None, repr=False)
    undone_by: str | None = None
    undone_at: dt.datetime | None = None

    JSON_KEYS: ClassVar = (
        "correction",
        "kind",
        "eye",
        "date",
        "batch",
        "photo",
        "detail",
        "by",
        "at",
        "undone",
        "undone_by",
        "undone_at",
    )

    @property
    def undone(self) -> bool:
        """Whether the decision has been undone, and so has no effect."""
        return self.undone_at is not None

    @property
    def photo(self) -> int | None:
        """The id of the photograph on which the decision was made. None for a sign-off."""
        if self.regions:
            return self.regions[0].photo
        return self.visit_photos[0] if self.kind == "baseline" else None

    @property
    def detail(self) -> dict[str, Any]:
        """A sign-off's metrics, or a correction's position in `photo` and what it applies to."""
        if not self.regions or self.mask:
            return self.metrics or {}
        region = self.regions[0]
        detail: dict[str, Any] = {"x": region.x, "y": region.y}
        if region.radius:
            detail["radius"] = region.radius
        if self.lesion:
            detail["lesion"] = self.lesion
        if self.outline:
            detail["outline"] = [list(point) for point in self.outline]
        return detail

    def resolve_visit(self, visits_by_photo: Mapping[int, VisitKey]) -> VisitKey | None:
        """Return the visit to which a baseline or sign-off currently applies.

        That is the visit that contains its photographs, else the visit of its original date, else
        None. `visits_by_photo` maps the id of each photograph of the eye to its current visit.
        """
        original_visit = VisitKey(self.date, self.batch)
        current_visits = [
            visits_by_photo[photo_id]
            for photo_id in self.visit_photos
            if photo_id in visits_by_photo
        ]
        if current_visits and original_visit not in current_visits:
            return current_visits[0]
        return original_visit if original_visit in visits_by_photo.values() else None


@dataclass(frozen=True, kw_only=True)
class Revision:
    """A change to the metrics of a visit after it was signed off.

    Attributes
    ----------
    sign_off : int
        The id of the sign-off `Decision`.
    changes : dict
        `[old value, new value]` for each metric that changed.
    by, at
        The user who caused the change, and the time.
    action : str
        The action that caused the change, as named in the audit log.
    photo, correction : int or None
        The id of the photograph or of the decision that the action applied to.
    """

    sign_off: int
    changes: dict[str, list[Any]]
    by: str
    at: dt.datetime
    action: str
    photo: int | None = None
    correction: int | None = None
