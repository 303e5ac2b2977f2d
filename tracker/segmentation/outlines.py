"""Extract and measure the connected components of a membership map."""

from dataclasses import dataclass

import cv2
import numpy as np

from tracker.imaging.frame import find_nonzero

MEMBERSHIP_THRESHOLD = 127  # A pixel with a higher uint8 membership is inside an outline.
MIN_AREA_PX = 4  # About 20 µm wide. A smaller component is indistinguishable from noise.
# The memberships, from 0 to 1, that give the lower and the upper bound of an area.
LOWER_BOUND_MEMBERSHIP = 0.8
UPPER_BOUND_MEMBERSHIP = 0.2
SAMPLE_STRIDE = 5


@dataclass(frozen=True, eq=False)
class Outlines:
    """The n detections of one frame, in frame pixels. The field names are stored as .npz keys."""

    centre: np.ndarray  # (n, 2)
    area: np.ndarray  # (n, 3): the estimate, its lower bound and its upper bound
    peak: np.ndarray  # (n,): the maximum score
    is_included: np.ndarray  # (n,): false if questionable, so retained for review but not measured
    edge: np.ndarray  # (m, 3): x, y and outline index of the polygon vertices, in contour order
    samples: np.ndarray  # (k, 3): x, y and outline index of evenly spaced interior pixels

    def __len__(self) -> int:
        return len(self.centre)

    def select_outlines(self, is_selected: np.ndarray) -> "Outlines":
        """Return the outlines for which the bool array `is_selected` is true, reindexed from 0."""
        new_indices = np.cumsum(is_selected, dtype=np.int32) - 1

        def select_points(points: np.ndarray) -> np.ndarray:
            selected_points = points[is_selected[points[:, 2]]]
            selected_points[:, 2] = new_indices[selected_points[:, 2]]
            return selected_points

        return Outlines(
            centre=self.centre[is_selected],
            area=self.area[is_selected],
            peak=self.peak[is_selected],
            is_included=self.is_included[is_selected],
            edge=select_points(self.edge),
            samples=select_points(self.samples),
        )

    def split_polygons(self, edge_points: np.ndarray) -> list[np.ndarray]:
        """Split `edge_points`, which is `edge` in any coordinates, into one polygon per outline."""
        if len(self) == 0:
            return []
        start_indices = np.searchsorted(self.edge[:, 2], np.arange(1, len(self)))
        return np.split(edge_points, start_indices)


def label_components(membership: np.ndarray) -> np.ndarray:
    """Label the connected components of a uint8 membership map from 1. The background is 0."""
    _, labels = cv2.connectedComponents((membership > MEMBERSHIP_THRESHOLD).view(np.uint8))
    return labels


def remove_small_components(membership: np.ndarray) -> np.ndarray:
    """Return a copy of a uint8 membership map without the components below `MIN_AREA_PX`."""
    foreground_mask = membership > MEMBERSHIP_THRESHOLD
    pixel_labels = label_components(membership)[foreground_mask]
    areas_px = np.bincount(pixel_labels, minlength=1)
    filtered = membership.copy()
    filtered[foreground_mask] *= areas_px[pixel_labels] >= MIN_AREA_PX
    return filtered


def find_outlines(membership: np.ndarray, labels: np.ndarray, score: np.ndarray) -> Outlines:
    """Measure and outline each connected component. All of them are marked as included.

    Parameters
    ----------
    membership, score : (rows, columns) uint8
        The maps of a `Segmentation`, scaled to 255.
    labels : (rows, columns) ndarray
        The result of `label_components(membership)`.
    """
    rows, columns = find_nonzero(membership > MEMBERSHIP_THRESHOLD)
    order = np.argsort(labels[rows, columns], kind="stable")
    rows = rows[order]
    columns = columns[order]
    outline_indices = labels[rows, columns] - 1
    areas_px = np.bincount(outline_indices)
    outline_count = len(areas_px)

    x_sums = np.bincount(outline_indices, columns)
    y_sums = np.bincount(outline_indices, rows)
    centres = np.column_stack([x_sums, y_sums]) / areas_px[:, None]

    is_core = membership[rows, columns] > 255 * LOWER_BOUND_MEMBERSHIP
    lower_bounds_px = np.bincount(outline_indices, is_core, outline_count)
    upper_bounds_px = areas_px + _compute_fringe_areas(membership, labels, outline_count)

    peak_scores = np.zeros(outline_count, np.float32)
    np.maximum.at(peak_scores, outline_indices, score[rows, columns] / np.float32(255))

    start_indices = np.cumsum(areas_px) - areas_px
    indices_within_outline = np.arange(len(outline_indices)) - start_indices[outline_indices]
    is_sampled = indices_within_outline % SAMPLE_STRIDE == 0
    return Outlines(
        centre=centres,
        area=np.column_stack([areas_px, lower_bounds_px, upper_bounds_px]).astype(np.float64),
        peak=peak_scores,
        is_included=np.ones(outline_count, bool),
        edge=_find_edge_points(labels),
        samples=np.column_stack([columns, rows, outline_indices])[is_sampled].astype(np.int32),
    )


def _compute_fringe_areas(
    membership: np.ndarray, labels: np.ndarray, outline_count: int
) -> np.ndarray:
    """Count the pixels just outside each outline that exceed `UPPER_BOUND_MEMBERSHIP`."""
    fringe_mask = (membership > 255 * UPPER_BOUND_MEMBERSHIP) & (membership <= MEMBERSHIP_THRESHOLD)
    dilated_labels = cv2.dilate(labels.astype(np.uint16), np.ones((5, 5), np.uint8))
    return np.bincount(dilated_labels[fringe_mask], minlength=outline_count + 1)[1:]


def _find_edge_points(labels: np.ndarray) -> np.ndarray:
    """Return `Outlines.edge`: the outer contour of each component, sorted by outline index."""
    contours, hierarchy = cv2.findContours(
        (labels > 0).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    outer_contours = []
    for index, contour in enumerate(contours):
        parent_index = hierarchy[0, index, 3]
        if parent_index < 0:
            outer_contours.append(contour[:, 0])
    points = np.vstack([np.zeros((0, 2), int), *outer_contours])
    outline_indices = labels[points[:, 1], points[:, 0]] - 1
    order = np.argsort(outline_indices, kind="stable")
    return np.column_stack([points, outline_indices])[order].astype(np.int32)
