"""All photographs of an eye share one coordinate system, with one scale and one fovea."""

import numpy as np
import pytest
from helpers.synthetic_analyses import (
    DEFAULT_METADATA,
    FOVEA_XY,
    PX_PER_MM,
    FakePairCache,
    X,
    make_features,
    make_translation,
    make_visit_key,
)

from tracker.progression.coordinates import build_eye_map

SHIFTED_LANDMARKS = {"fovea": (200, 192), "disc": (319, 192)}  # 25 px/mm


def build_synthetic_map(*visits, alignments=None, **options):
    """Build an eye map. Each visit is one `ImageFeatures`, or a list of them."""
    features_by_visit = {
        make_visit_key(day): visit if isinstance(visit, list) else [visit]
        for day, visit in enumerate(visits)
    }
    return build_eye_map(features_by_visit, FakePairCache(alignments), **options)


def get_scale_and_origin_x(eye_map):
    """Return `px_per_mm` and the origin's x, which must be equal in all projections."""
    distinct_values = {
        (round(projection.px_per_mm, 6), projection.origin[0].round(6))
        for projection in eye_map.projections.values()
    }
    assert len(distinct_values) == 1
    return distinct_values.pop()


def get_fovea_x(eye_map, photo):
    """Return the x of the eye map's origin in the working frame of `photo`."""
    origin_mm = np.zeros((1, 2))
    fovea_px = eye_map.projections[photo.key].map_eye_to_frame(origin_mm)
    return fovea_px[0, 0].round(6)


@pytest.mark.parametrize(
    "first_visit_options",
    [{"disc": None}, {"fovea": None}, {"gradable_mask": X < 300}, {"gradable_mask": X > 300}],
    ids=["no disc", "no fovea", "ungradable disc", "ungradable fovea"],
)
def test_first_visit_with_gradable_landmarks_sets_scale_and_origin(first_visit_options):
    eye_map = build_synthetic_map(
        make_features(**first_visit_options), make_features(**SHIFTED_LANDMARKS), make_features()
    )
    assert get_scale_and_origin_x(eye_map) == (25, 200)


def test_first_landmark_estimate_is_used_if_none_is_gradable():
    eye_map = build_synthetic_map(
        make_features(disc=None),
        make_features(gradable_mask=X < 300, **SHIFTED_LANDMARKS),
        make_features(gradable_mask=X < 300),
    )
    assert get_scale_and_origin_x(eye_map) == (25, 200)


def test_scale_without_fovea_is_that_of_first_gradable_photograph():
    eye_map = build_synthetic_map(
        make_features(fovea=None, ungradable_reason="fog"), make_features(fovea=None, px_per_mm=50)
    )
    px_per_mm, _ = get_scale_and_origin_x(eye_map)
    assert eye_map.has_fovea is False
    assert px_per_mm == 50


@pytest.mark.parametrize(("disc", "expected_px_per_mm"), [((319, 192), 25), (None, PX_PER_MM)])
def test_manual_fovea_overrides_detected_fovea(disc, expected_px_per_mm):
    photo = make_features(disc=disc)
    eye_map = build_synthetic_map(photo, fovea=(photo.key, np.array([200.0, 192])))
    assert eye_map.has_fovea is True
    assert get_scale_and_origin_x(eye_map) == (expected_px_per_mm, 200)


def test_photograph_with_few_matches_to_root_is_registered_through_intermediate():
    root = make_features()
    intermediate = make_features()
    target = make_features()
    alignments = {
        (root, intermediate): make_translation(10),
        (root, target): make_translation(99, inlier_count=20),
        (intermediate, target): make_translation(5),
    }
    eye_map = build_synthetic_map(root, [target, intermediate], alignments=alignments)
    assert get_fovea_x(eye_map, target) == FOVEA_XY[0] + 15

    reliable_direct = alignments | {(root, target): make_translation(16)}
    eye_map = build_synthetic_map(root, intermediate, target, alignments=reliable_direct)
    assert get_fovea_x(eye_map, target) == FOVEA_XY[0] + 16

    weaker_indirect = alignments | {(intermediate, target): make_translation(5, inlier_count=10)}
    eye_map = build_synthetic_map(root, intermediate, target, alignments=weaker_indirect)
    assert get_fovea_x(eye_map, target) == FOVEA_XY[0] + 99


def test_unmatched_photograph_is_registered_through_later_one_unless_manually_accepted():
    root = make_features()
    unmatched = make_features(**SHIFTED_LANDMARKS)
    later = make_features()
    alignments = {(root, later): make_translation(10), (later, unmatched): make_translation(20)}
    eye_map = build_synthetic_map(root, unmatched, later, alignments=alignments)
    assert get_fovea_x(eye_map, unmatched) == FOVEA_XY[0] + 30

    eye_map = build_synthetic_map(
        root, unmatched, later, alignments=alignments, manually_accepted=[unmatched.key]
    )
    assert get_fovea_x(eye_map, unmatched) == 200

    eye_map = build_synthetic_map(root, unmatched, alignments={})
    assert get_fovea_x(eye_map, unmatched) == 200


def test_photograph_aligned_by_anatomy_neither_sets_fovea_nor_registers_others():
    root = make_features(fovea=None)
    unmatched = make_features()
    later = make_features()
    assert not build_synthetic_map(root, unmatched, alignments={}).has_fovea

    alignments = {
        (root, later): make_translation(10, inlier_count=20),
        (unmatched, later): make_translation(20),
    }
    eye_map = build_synthetic_map(
        root, unmatched, later, alignments=alignments, manually_accepted=[unmatched.key]
    )
    assert len(eye_map.projections[later.key].chain) == 1


@pytest.mark.parametrize("missing_landmark", ["disc", "fovea"])
def test_photograph_with_missing_landmark_is_aligned_by_disc_and_scale(missing_landmark):
    complete = make_features()
    overrides = {"disc": (300, 192), "px_per_mm": 18} | {missing_landmark: None}
    incomplete = make_features(**overrides)
    # The disc and the point 1 mm to its left, in each frame.
    source_px = np.add(DEFAULT_METADATA.disc, [(0, 0), (-36, 0)])
    expected_px = np.add(incomplete.metadata.disc or (0, 0), [(0, 0), (-18, 0)])

    for visits in [(complete, incomplete), (incomplete, complete)]:
        projections = build_synthetic_map(*visits, alignments={}).projections
        points_mm = projections[complete.key].map_frame_to_eye(source_px)
        actual_px = projections[incomplete.key].map_eye_to_frame(points_mm)
        assert actual_px == pytest.approx(expected_px, abs=1e-6)


def test_projection_composes_errors_and_areas_along_transform_chain():
    root = make_features()
    intermediate = make_features()
    target = make_features()
    alignments = {
        (root, intermediate): make_translation(10, error_px=3),
        (intermediate, target): make_translation(5, error_px=4),
    }
    eye_map = build_synthetic_map(root, intermediate, target, alignments=alignments)
    projection = eye_map.projections[target.key]
    points_px = np.array([(50.0, 90)])
    assert projection.estimate_error_mm(points_px) == pytest.approx([5 / PX_PER_MM])
    assert projection.compute_pixel_area_mm2(points_px) == pytest.approx([PX_PER_MM**-2])
    points_mm = projection.map_photo_to_eye(points_px)
    assert projection.map_eye_to_photo(points_mm) == pytest.approx(points_px)
