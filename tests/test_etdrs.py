import numpy as np

from tracker import etdrs
from tracker.records import FIELDS


def test_ring_sizes_are_diameters_and_nasal_is_towards_disc():
    points_mm = np.array([(0.45, 0), (0.55, 0), (0, -1.45), (0, 1.55), (-2.95, 0), (3.05, 0)])

    field_indices = etdrs.get_field_indices(points_mm, "right")

    assert [FIELDS[index] for index in field_indices] == [
        "centre",
        "inner_nasal",
        "inner_superior",
        "outer_inferior",
        "outer_temporal",
        "outside",
    ]


def test_left_eye_grid_mirrors_right_eye_grid():
    points_mm = np.random.default_rng(0).uniform(-4, 4, (500, 2))
    mirrored_points_mm = points_mm * (-1, 1)

    right_indices = etdrs.get_field_indices(points_mm, "right")
    left_indices = etdrs.get_field_indices(mirrored_points_mm, "left")

    assert np.array_equal(right_indices, left_indices)
