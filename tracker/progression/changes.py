"""Group overlapping tracks and outlines, and compute each group's status, gain and loss."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from tracker.comparison.presence import PresenceLabel
from tracker.comparison.thresholds import MAJORITY_FRACTION, Thresholds
from tracker.progression.association import (
    LabeledShape,
    MatchResult,
    ReferenceComparison,
    match_lesions,
)
from tracker.progression.reference_images import CompareImages
from tracker.progression.registered_image import EyeVisit, RegisteredImage
from tracker.progression.shapes import Outline, Shape, concatenate_points
from tracker.progression.state import ReviewState, Track
from tracker.records import LesionStatus

ABSENT_LABELS = (PresenceLabel.LIKELY_ABSENT, PresenceLabel.ABSENT)
VISIBLE_LABELS = (PresenceLabel.FAINT, PresenceLabel.VISIBLE, PresenceLabel.OUTLINED)
CHANGE_STATUSES = (LesionStatus.NEW, LesionStatus.GROWN, LesionStatus.SHRUNK, LesionStatus.RESOLVED)

# The state of each outline that a grader's decision covers. INCLUDED marks an outline of a manual
# mask, or a separate lesion next to a rejected one, which the grader did not reject.
ReviewStates = Mapping[Outline, ReviewState]
OverlapAreas = dict[tuple[Track, Outline], float]  # mm²


@dataclass(eq=False)
class LesionChange:
    """A connected group of overlapping tracks and outlines, and its change at one visit.

    Several tracks indicate a merge, and several outlines a split. If `before` or `after` is empty,
    the other has exactly one item.
    """

    before: dict[Track, LabeledShape] = field(default_factory=dict)
    after: dict[Outline, LabeledShape] = field(default_factory=dict)
    overlaps_mm2: OverlapAreas = field(default_factory=dict)
    review_state: ReviewState = ReviewState.QUESTIONABLE
    status: LesionStatus = LesionStatus.STABLE
    # The parts of `after` and of `before` whose absence the other image confirms.
    gained: list[LabeledShape] = field(default_factory=list)
    lost: list[LabeledShape] = field(default_factory=list)

    @cached_property
    def area_before_mm2(self) -> float:
        """The total area of its tracks before the visit."""
        return sum_area(self.before.values())

    @cached_property
    def area_after_mm2(self) -> float:
        """The total area of its outlines at the visit."""
        return sum_area(self.after.values())

    @property
    def is_matched(self) -> bool:
        """Whether it has both a track and an outline."""
        return bool(self.before) and bool(self.after)

    @property
    def labeled_shapes(self) -> list[LabeledShape]:
        """The labelled shapes of its tracks, followed by those of its outlines."""
        return [*self.before.values(), *self.after.values()]

    @property
    def largest_member(self) -> LabeledShape:
        """Its largest track or, if it has no track, its outline."""
        candidates = (self.before or self.after).values()
        return max(candidates, key=lambda labeled: labeled.shape.area_mm2)

    @cached_property
    def quality_ratio(self) -> float:
        """The visit's image quality over the reference image's, at its largest member."""
        return self.largest_member.quality_ratio

    @property
    def secondary_status(self) -> LesionStatus:
        """The status of all its tracks but the primary one: a change is counted only once."""
        return LesionStatus.STABLE if self.status in CHANGE_STATUSES else self.status


@dataclass(frozen=True, eq=False)
class VisitChanges:
    """The changes of all lesions between two visits."""

    visit: EyeVisit  # the later visit
    lesions: list[LesionChange]
    compared_macula_mask: np.ndarray  # which of `etdrs.MACULA_POINTS_MM` were compared
    primary_comparison: ReferenceComparison | None  # None if no earlier image could be aligned

    @cached_property
    def included(self) -> list[LesionChange]:
        """The changes of the lesions that are neither questionable nor rejected."""
        return [change for change in self.lesions if change.review_state.is_included]

    @cached_property
    def gained(self) -> Shape:
        """All confirmed gain, as one shape."""
        return Shape.merge_shapes(part.shape for change in self.lesions for part in change.gained)

    @cached_property
    def lost(self) -> Shape:
        """All confirmed loss, as one shape."""
        return Shape.merge_shapes(part.shape for change in self.lesions for part in change.lost)


def sum_area(labeled_shapes: Iterable[LabeledShape]) -> float:
    """Return the total area of `labeled_shapes` in mm²."""
    return sum((labeled.shape.area_mm2 for labeled in labeled_shapes), 0.0)


def find_changes(
    tracks: Sequence[Track],
    visit: EyeVisit,
    earlier_images: Sequence[RegisteredImage],
    compare_images: CompareImages,
    review_states: ReviewStates,
    thresholds: Thresholds,
) -> VisitChanges:
    """Compare a visit with earlier tracks. Each track and outline is in exactly one change.

    Parameters
    ----------
    tracks : sequence of Track
        The tracks that were present at the earlier visit.
    visit : EyeVisit
        The later visit.
    earlier_images, compare_images, thresholds
        As for `match_lesions`.
    review_states : mapping of Outline to ReviewState
        The outlines that graders' decisions cover.
    """
    track_shapes = [track.shape for track in tracks]
    result = match_lesions(track_shapes, visit, earlier_images, compare_images, thresholds)
    labeled_tracks = dict(zip(tracks, result.labeled_tracks, strict=True))
    labeled_outlines = dict(zip(visit.outlines, result.labeled_outlines, strict=True))
    overlaps_mm2 = _collect_overlaps(result, tracks, visit.outlines)
    groups = _group_by_overlap(overlaps_mm2, tracks, labeled_outlines, review_states)

    changes_by_root: dict[Track | Outline, LesionChange] = defaultdict(LesionChange)
    for track, labeled in labeled_tracks.items():
        changes_by_root[groups[track]].before[track] = labeled
    for outline, labeled in labeled_outlines.items():
        changes_by_root[groups[outline]].after[outline] = labeled
    for (track, outline), area_mm2 in overlaps_mm2.items():
        changes_by_root[groups[track]].overlaps_mm2[track, outline] = area_mm2

    changes = list(changes_by_root.values())
    for change in changes:
        _classify_change(change, review_states, thresholds)
    return VisitChanges(visit, changes, result.compared_macula_mask, result.primary_comparison)


def _collect_overlaps(
    result: MatchResult, tracks: Sequence[Track], outlines: Sequence[Outline]
) -> OverlapAreas:
    """Return the area shared by each track and outline whose overlap is significant for either."""
    is_track_separate = [_is_separate_change(labeled) for labeled in result.labeled_tracks]
    is_outline_separate = [_is_separate_change(labeled) for labeled in result.labeled_outlines]
    overlaps_mm2: OverlapAreas = {}
    for track_index, outline_index, area_mm2 in result.overlaps:
        if is_track_separate[track_index] or is_outline_separate[outline_index]:
            continue
        pair = (tracks[track_index], outlines[outline_index])
        overlaps_mm2[pair] = min(area_mm2, overlaps_mm2.get(pair, area_mm2))
    return overlaps_mm2


def _is_mostly_absent(labeled: LabeledShape) -> bool:
    return labeled.has_majority_label(*ABSENT_LABELS, min_fraction=MAJORITY_FRACTION)


def _is_separate_change(labeled: LabeledShape) -> bool:
    """Return whether an exudate appeared or resolved, and at most touches a neighbour.

    Such an exudate is not grouped with that neighbour.
    """
    if not _is_mostly_absent(labeled):
        return False
    max_contact_area_mm2 = labeled.shape.area_mm2 * (1 - MAJORITY_FRACTION) ** 2
    return labeled.get_area_mm2(PresenceLabel.OUTLINED) < max_contact_area_mm2


def _group_by_overlap(
    overlaps_mm2: OverlapAreas,
    tracks: Sequence[Track],
    labeled_outlines: dict[Outline, LabeledShape],
    review_states: ReviewStates,
) -> DisjointSet:
    """Group overlapping tracks and outlines, but never a rejected lesion with an included one.

    Two arguments are modified in place. An overlap that joins nothing is deleted from
    `overlaps_mm2`. If an outline of an included track also overlaps a rejected track, the points on
    the rejected track are removed from its entry in `labeled_outlines`.
    """
    groups = DisjointSet([*tracks, *labeled_outlines])
    rejected_pairs = []
    for track, outline in list(overlaps_mm2):
        if _has_review_conflict(track, review_states.get(outline)):
            del overlaps_mm2[track, outline]
        elif track.review_state == ReviewState.REJECTED:
            rejected_pairs.append((track, outline))
        else:
            groups.merge(track, outline)

    # Rejected tracks are processed last, when the groups of the included tracks are complete.
    for track, outline in rejected_pairs:
        members = groups.subset(outline)
        if not any(isinstance(member, Track) and member.is_included for member in members):
            groups.merge(track, outline)
            continue
        del overlaps_mm2[track, outline]
        labeled = labeled_outlines[outline]
        retained_mask = labeled.point_matches["partner_index"] != tracks.index(track)
        if retained_mask.any():
            labeled_outlines[outline] = labeled.select_points(retained_mask)
    return groups


def _has_review_conflict(track: Track, outline_state: ReviewState | None) -> bool:
    """Return whether graders' decisions imply that an outline is a different lesion to `track`."""
    if outline_state == ReviewState.REJECTED:
        return track.is_included and not track.needs_review
    return outline_state == ReviewState.INCLUDED and track.review_state == ReviewState.REJECTED


def _classify_change(
    change: LesionChange, review_states: ReviewStates, thresholds: Thresholds
) -> None:
    """Set the review state, gain, loss and status of `change`. Gain and loss do not cancel."""
    manual_states = [
        review_states[outline]
        for outline in change.after
        if review_states.get(outline, ReviewState.INCLUDED) != ReviewState.INCLUDED
    ]
    outlines = list(change.after.values())
    min_area_mm2 = thresholds.min_lesion_area_mm2
    if ReviewState.CONFIRMED in manual_states and not change.before:
        # A grader's confirmation substitutes for the margin over the noise.
        gained = [
            labeled
            for labeled in outlines
            if labeled.has_majority_label(PresenceLabel.UNCERTAIN, *ABSENT_LABELS)
        ]
    else:
        gained = _select_confirmed_parts(outlines, min_area_mm2, is_unmatched=not change.before)

    if manual_states:
        change.review_state = max(manual_states)
    else:
        doubled_area_mm2 = 2 * change.area_before_mm2 + thresholds.noise_floor_mm2
        has_grown = bool(gained) or change.area_after_mm2 > doubled_area_mm2
        change.review_state = _infer_review_state(change, has_grown=has_grown)
    if change.review_state == ReviewState.REJECTED:
        change.status = LesionStatus.REJECTED
        return
    if change.review_state == ReviewState.QUESTIONABLE:
        change.status = LesionStatus.QUESTIONABLE
        return

    tracks = [labeled for track, labeled in change.before.items() if track.is_included]
    lost = _select_confirmed_parts(tracks, min_area_mm2, is_unmatched=not change.after)
    outlined_before_mm2 = sum(labeled.get_area_mm2(PresenceLabel.OUTLINED) for labeled in tracks)
    outlined_after_mm2 = sum(labeled.get_area_mm2(PresenceLabel.OUTLINED) for labeled in outlines)
    outlined_increase_mm2 = outlined_after_mm2 - outlined_before_mm2
    change.gained = _extend_into_tolerance_band(gained, outlines, outlined_increase_mm2)
    change.lost = _extend_into_tolerance_band(lost, tracks, -outlined_increase_mm2)
    change.status = _classify_status(change)


def _infer_review_state(change: LesionChange, *, has_grown: bool) -> ReviewState:
    """Return the review state of a change whose outlines no grader rejected or confirmed."""
    track_states = [track.review_state for track in change.before]
    has_included_outline = any(outline.is_included for outline in change.after)
    if ReviewState.REJECTED in track_states:
        # A rejected lesion is included again if a later visit shows that it has grown.
        return ReviewState.INCLUDED if has_grown and has_included_outline else ReviewState.REJECTED
    outline_state = ReviewState.INCLUDED if has_included_outline else ReviewState.QUESTIONABLE
    return max([outline_state, *track_states])


def _classify_status(change: LesionChange) -> LesionStatus:
    """Return the status of an included change whose gain and loss are set."""
    gained_mm2 = sum_area(change.gained)
    lost_mm2 = sum_area(change.lost)
    if gained_mm2 > lost_mm2:
        is_new = not change.before and gained_mm2 == change.area_after_mm2
        return LesionStatus.NEW if is_new else LesionStatus.GROWN
    if lost_mm2:
        is_resolved = not change.after and lost_mm2 == change.area_before_mm2
        return LesionStatus.RESOLVED if is_resolved else LesionStatus.SHRUNK
    if any(labeled.has_majority_label(*VISIBLE_LABELS) for labeled in change.labeled_shapes):
        return LesionStatus.STABLE
    return LesionStatus.NOT_ASSESSABLE


def _select_confirmed_parts(
    labeled_shapes: list[LabeledShape], min_area_mm2: float, *, is_unmatched: bool
) -> list[LabeledShape]:
    """Return the parts that are absent from the other image, if they total `min_area_mm2`.

    `is_unmatched` means that the group consists of one shape. If that shape is mostly absent, all
    of it is returned, whatever its area.
    """
    if is_unmatched and _is_mostly_absent(labeled_shapes[0]):
        return labeled_shapes
    absent_area_mm2 = sum(labeled.get_area_mm2(*ABSENT_LABELS) for labeled in labeled_shapes)
    if absent_area_mm2 < min_area_mm2:
        return []
    return [
        labeled.select_points(labeled.get_label_mask(*ABSENT_LABELS))
        for labeled in labeled_shapes
        if labeled.get_area_mm2(*ABSENT_LABELS)
    ]


def _extend_into_tolerance_band(
    confirmed_parts: list[LabeledShape], labeled_shapes: list[LabeledShape], surplus_mm2: float
) -> list[LabeledShape]:
    """Extend `confirmed_parts` of `labeled_shapes` by the adjacent band of alignment tolerance.

    Points in that band are labelled OUTLINED although they changed. Its area is therefore estimated
    as `surplus_mm2`, the excess of OUTLINED area in `labeled_shapes` over that in the other image,
    and is capped at the area of `confirmed_parts`.
    """
    band_area_mm2 = min(surplus_mm2, sum_area(confirmed_parts))
    if band_area_mm2 <= 0:
        return confirmed_parts
    points, shape_indices = concatenate_points([labeled.shape for labeled in labeled_shapes])
    labels = np.concatenate([labeled.point_matches["label"] for labeled in labeled_shapes])
    changed_mask = labels >= PresenceLabel.LIKELY_ABSENT
    if not changed_mask.any():
        return confirmed_parts

    # Add OUTLINED points, nearest to an absent point first, up to the band's area.
    outlined_indices = np.flatnonzero(labels == PresenceLabel.OUTLINED)
    absent_tree = KDTree(points["xy_mm"][changed_mask])
    distances_mm, _ = absent_tree.query(points["xy_mm"][outlined_indices])
    sorted_indices = outlined_indices[distances_mm.argsort()]
    is_in_band = points["area_mm2"][sorted_indices].cumsum() <= band_area_mm2
    changed_mask[sorted_indices[is_in_band]] = True

    extended_parts = []
    for shape_index, labeled in enumerate(labeled_shapes):
        shape_mask = changed_mask[shape_indices == shape_index]
        if shape_mask.any():
            extended_parts.append(labeled.select_points(shape_mask))
    return extended_parts
