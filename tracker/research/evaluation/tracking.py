"""Measure whether lesions keep their ids through a simulated series."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from PIL import Image

from tracker.records import Observation
from tracker.research.simulate import SimulatedVisit
from tracker.store import Store

MAX_MATCH_DISTANCE_RADII = 2  # from a true lesion's centroid, in its equivalent radii


def compute_id_retention(
    store: Store, patient_id: str, series: list[SimulatedVisit]
) -> tuple[int, int]:
    """Count the true lesions that were tracked under a single id.

    A merged lesion has retained its id if its lineage leads to the lesion that replaced it.
    A lesion that was detected at fewer than two visits has not retained it.

    Parameters
    ----------
    store, patient_id
        Where the photographs of `series` were ingested.
    series
        The result of `simulate`.

    Returns
    -------
    retained_count, total_count
        Both count only the true lesions that are present at two or more visits.
    """
    lesions = store.lesions(patient_id)
    merge_targets = {lesion.lesion: lesion.merged_into for lesion in lesions if lesion.merged_into}
    observations: list[Observation] = []
    for lesion in lesions:
        observations += store.observations(patient_id, lesion.lesion)

    label_images = {visit.date: np.asarray(Image.open(visit.labels)) for visit in series}
    ids_by_label: dict[int, list[int]] = defaultdict(list)
    for date, labels in label_images.items():
        visit_observations = [
            observation
            for observation in observations
            if observation.date == date and observation.x is not None
        ]
        for label, lesion_id in _match_observations(labels, visit_observations):
            ids_by_label[label].append(_resolve_merges(lesion_id, merge_targets))

    present_labels = np.concatenate([np.unique(labels) for labels in label_images.values()])
    visit_counts = np.bincount(present_labels)
    trackable_labels = [label for label in range(1, len(visit_counts)) if visit_counts[label] > 1]
    retained_count = 0
    for label in trackable_labels:
        lesion_ids = ids_by_label[label]
        if len(lesion_ids) > 1 and len(set(lesion_ids)) == 1:
            retained_count += 1
    return retained_count, len(trackable_labels)


def _match_observations(
    labels: np.ndarray, observations: list[Observation]
) -> Iterator[tuple[int, int]]:
    """Yield (true label, lesion id) for each true lesion that has an observation near it."""
    if not observations:
        return
    observed_xy = np.array([(observation.x, observation.y) for observation in observations], float)
    for label in np.unique(labels)[1:].tolist():
        pixels_xy = np.argwhere(labels == label)[:, ::-1]
        radius_px = np.sqrt(len(pixels_xy) / np.pi)
        distances_px = np.linalg.norm(observed_xy - pixels_xy.mean(axis=0), axis=1)
        if distances_px.min() < MAX_MATCH_DISTANCE_RADII * radius_px:
            yield label, observations[distances_px.argmin()].lesion


def _resolve_merges(lesion_id: int, merge_targets: dict[int, int]) -> int:
    """Return the id at the end of the chain of merges that starts at `lesion_id`."""
    if lesion_id in merge_targets:
        return _resolve_merges(merge_targets[lesion_id], merge_targets)
    return lesion_id
