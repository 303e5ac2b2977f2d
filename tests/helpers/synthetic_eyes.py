"""Synthetic inputs for lesion tracking: lesions are discs, and presence labels are geometric.

All coordinates are on the eye map, in millimetres from the fovea.
"""

import datetime as dt
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from tracker.comparison.presence import PresenceLabel, PresenceLabels
from tracker.comparison.thresholds import Thresholds
from tracker.progression.history import TrackingHistory
from tracker.progression.registered_image import MIN_TOLERANCE_MM, EyeVisit, RegisteredImage
from tracker.progression.shapes import Outline
from tracker.progression.state import ReviewState
from tracker.records import VisitKey

THRESHOLDS = Thresholds()
REJECTED = ReviewState.REJECTED
INCLUDED = ReviewState.INCLUDED
CONFIRMED = ReviewState.CONFIRMED

FIRST_VISIT_DATE = dt.date(2020, 1, 1)
VISIT_INTERVAL = dt.timedelta(days=100)
GRID_STEP_MM = 0.02  # the spacing of an outline's sample points
LABEL_MARGIN_MM = 0.015  # A point within this distance of a lesion gets that lesion's label.
MIN_CONCLUSIVE_QUALITY = 0.6  # An image of lower quality cannot confirm an absence.


@dataclass(frozen=True)
class Disc:
    """A circular region of the retina."""

    x: float
    y: float = 0.0
    radius_mm: float = 0.1

    def contains_points(self, xy_mm, margin_mm=0.0):
        """Return an (n,) bool array: whether each of (n, 2) points is within `margin_mm` of it."""
        distances_mm = np.hypot(*(xy_mm - (self.x, self.y)).T)
        return distances_mm <= self.radius_mm + margin_mm


@dataclass(frozen=True)
class SyntheticLesion(Disc):
    """An exudate: the union of a disc and `extra_discs`."""

    is_included: bool = True  # False for a questionable detection
    review_state: ReviewState | None = None  # a grader's decision on its outline
    extra_discs: tuple = ()

    def contains_points(self, xy_mm, margin_mm=0.0):
        is_in_main_disc = super().contains_points(xy_mm, margin_mm)
        return is_in_main_disc | _compute_union_mask(self.extra_discs, xy_mm, margin_mm)

    def sample_points(self):
        """Return the (n, 2) points inside the lesion of a grid centred on its main disc."""
        extent_mm = max(
            disc.radius_mm + np.hypot(disc.x - self.x, disc.y - self.y)
            for disc in (self, *self.extra_discs)
        )
        step_count = round(extent_mm / GRID_STEP_MM) + 1
        offsets_mm = np.arange(-step_count, step_count + 1) * GRID_STEP_MM
        coordinates_mm = np.meshgrid(offsets_mm + self.x, offsets_mm + self.y)
        grid_mm = np.stack(coordinates_mm, axis=-1).reshape(-1, 2)
        return grid_mm[self.contains_points(grid_mm)]

    @property
    def area_mm2(self):
        """Exact for a single disc, so that a radius change below `GRID_STEP_MM` has an effect."""
        if self.extra_discs:
            return len(self.sample_points()) * GRID_STEP_MM**2
        return np.pi * self.radius_mm**2


def make_streak(first_x, *other_xs, y=0.0, radius_mm=0.06):
    """Return an elongated lesion that consists of one disc at each x coordinate."""
    extra_discs = tuple(Disc(x, y, radius_mm) for x in other_xs)
    return SyntheticLesion(first_x, y, radius_mm, extra_discs=extra_discs)


@dataclass(frozen=True)
class SyntheticImage:
    """A photograph. Each list field holds the regions that produce one `PresenceLabel`."""

    outlined: list = field(default_factory=list)  # the lesions that the network detects
    visible: list = field(default_factory=list)  # present, but not detected
    faint: list = field(default_factory=list)  # present with lower contrast, and not detected
    uncertain: list = field(default_factory=list)  # too noisy to confirm an absence
    likely_absent: list = field(default_factory=list)  # an absence is only marginally confirmed
    occluded: list = field(default_factory=list)  # covered, for example by blood
    ungradable: list = field(default_factory=list)  # for example in shadow
    quality: float = 1.0
    blur_px: float = 0.0
    camera: str = "default"
    is_alignable: bool = True
    has_manual_mask: bool = False
    pixel_mm: float = 0.005
    tolerance_mm: float = MIN_TOLERANCE_MM

    def sample_quality(self, xy_mm):
        """Return the (n,) qualities at (n, 2) points; 0 in the `ungradable` regions."""
        return self.quality * ~_compute_union_mask(self.ungradable, xy_mm)

    def label_points(self, xy_mm, source_image):
        """Return the `PresenceLabel` in this image of (n, 2) outline points of `source_image`."""
        pair_quality = self.sample_quality(xy_mm) * source_image.sample_quality(xy_mm)
        is_noisy = _compute_union_mask(self.uncertain + source_image.uncertain, xy_mm)
        is_marginal = _compute_union_mask(self.likely_absent + source_image.likely_absent, xy_mm)
        # In descending priority: a point gets the first label whose mask contains it.
        masks_by_label = {
            PresenceLabel.NOT_GRADABLE: pair_quality == 0,
            PresenceLabel.OUTLINED: _compute_union_mask(self.outlined, xy_mm, LABEL_MARGIN_MM),
            PresenceLabel.VISIBLE: _compute_union_mask(self.visible, xy_mm, LABEL_MARGIN_MM),
            PresenceLabel.FAINT: _compute_union_mask(self.faint, xy_mm, LABEL_MARGIN_MM),
            PresenceLabel.OCCLUDED: _compute_union_mask(self.occluded, xy_mm),
            PresenceLabel.UNCERTAIN: is_noisy | (self.quality < MIN_CONCLUSIVE_QUALITY),
            PresenceLabel.LIKELY_ABSENT: is_marginal,
        }
        masks = list(masks_by_label.values())
        labels = np.select(masks, list(masks_by_label), default=PresenceLabel.ABSENT)
        return labels.astype(np.uint8)


def track_visits(*visits):
    """Return the `TrackingHistory` of `visits`, which are `VISIT_INTERVAL` apart.

    A visit is one image, or a tuple of images with the preferred one first. An image is a
    `SyntheticImage`, or a list of lesions as shorthand for `SyntheticImage(lesions)`.
    """
    synthetic_images = []  # indexed by `RegisteredImage.image_index`
    eye_visits = []
    review_states = {}
    for visit_index, visit in enumerate(visits):
        visit_key = VisitKey(FIRST_VISIT_DATE + visit_index * VISIT_INTERVAL)
        registered_images = []
        for image in _list_visit_images(visit):
            registered_image = _create_registered_image(len(synthetic_images), visit_key, image)
            registered_images.append(registered_image)
            synthetic_images.append(image)
            for outline, lesion in zip(registered_image.outlines, image.outlined, strict=True):
                if lesion.review_state is not None:
                    review_states[outline] = lesion.review_state
        eye_visits.append(EyeVisit(registered_images, THRESHOLDS.min_lesion_area_mm2))

    def compare_images(first, second):
        first_synthetic = synthetic_images[first.image_index]
        second_synthetic = synthetic_images[second.image_index]
        if not (first_synthetic.is_alignable and second_synthetic.is_alignable):
            return None
        return PresenceLabels(
            first=second_synthetic.label_points(_collect_outline_points(first), first_synthetic),
            second=first_synthetic.label_points(_collect_outline_points(second), second_synthetic),
            blur_px=second_synthetic.blur_px - first_synthetic.blur_px,
        )

    return TrackingHistory(eye_visits, compare_images, review_states, THRESHOLDS)


def compute_interval(first_visit, second_visit):
    """Track two visits, in the form that `track_visits` accepts, and return their `Interval`."""
    (interval,) = list_intervals(track_visits(first_visit, second_visit))
    return interval


def get_metric_series(history, name):
    """Return the `VisitMeasurements` field `name` at each visit."""
    return [getattr(step.measurements, name) for step in history.steps]


def list_intervals(history):
    """Return the `Interval` between each pair of consecutive visits."""
    return [history.compare_visits(i, i + 1).interval for i in range(len(history.steps) - 1)]


def list_verdicts(history):
    """Return the verdict between each pair of consecutive visits."""
    return [interval.verdict for interval in list_intervals(history)]


def get_status_histories(history):
    """Return each track's statuses joined by spaces, in order of first detection."""
    statuses_by_number = defaultdict(list)
    for step in history.steps:
        for track in step.active_tracks:
            statuses_by_number[track.number].append(track.status)
    return [" ".join(statuses_by_number[number]) for number in sorted(statuses_by_number)]


def _compute_union_mask(regions, xy_mm, margin_mm=0.0):
    mask = np.zeros(len(xy_mm), bool)
    for region in regions:
        mask |= region.contains_points(xy_mm, margin_mm)
    return mask


def _list_visit_images(visit):
    images = visit if isinstance(visit, tuple) else [visit]
    return [
        image if isinstance(image, SyntheticImage) else SyntheticImage(image) for image in images
    ]


def _collect_outline_points(registered_image):
    point_arrays = [outline.points_mm for outline in registered_image.outlines]
    return np.vstack([np.zeros((0, 2)), *point_arrays])


def _create_registered_image(image_index, visit_key, image):
    outlines = []
    sample_offset = 0
    for index, lesion in enumerate(image.outlined):
        points_mm = lesion.sample_points()
        area_mm2 = lesion.area_mm2
        outline = Outline(
            image_index=image_index,
            index=index,
            sample_offset=sample_offset,
            points_mm=points_mm,
            edge_mm=points_mm,
            centre_mm=tuple(points_mm.mean(axis=0)),
            areas_mm2=(area_mm2, 0.9 * area_mm2, 1.1 * area_mm2),
            fovea_distance_mm=float(np.hypot(*points_mm.T).min()),
            quality=image.quality,
            tolerance_mm=image.tolerance_mm,
            is_included=lesion.is_included,
        )
        outlines.append(outline)
        sample_offset += len(points_mm)
    return RegisteredImage(
        image_index=image_index,
        visit=visit_key,
        find_outlines=lambda: outlines,
        sample_quality=image.sample_quality,
        quality=image.quality,
        centre_mm=(0, 0),
        pixel_mm=image.pixel_mm,
        camera=image.camera,
        method="synthetic",
        version="1",
        has_manual_mask=image.has_manual_mask,
    )
