"""Change is measured only where both images are gradable, against each location's reference."""

import pytest
from helpers.synthetic_eyes import (
    THRESHOLDS,
    Disc,
    SyntheticImage,
    SyntheticLesion,
    compute_interval,
    get_metric_series,
    get_status_histories,
    list_intervals,
    list_verdicts,
    make_streak,
    track_visits,
)

from tracker.progression.association import compute_noise_factor
from tracker.progression.history import TrackingHistory

CENTRAL_LESION = SyntheticLesion(0.3)
PERIPHERAL_LESION = SyntheticLesion(4)
MACULA = Disc(0, radius_mm=1.5)
UNGRADABLE_MACULA_IMAGE = SyntheticImage(ungradable=[MACULA])


@pytest.mark.parametrize(
    "degraded_image",
    [
        SyntheticImage(ungradable=[Disc(0.3, radius_mm=0.15)]),
        UNGRADABLE_MACULA_IMAGE,
        SyntheticImage(quality=0.5),
        SyntheticImage(blur_px=3, uncertain=[Disc(0, radius_mm=9)]),
        SyntheticImage(is_alignable=False),
    ],
    ids=["small shadow", "ungradable macula", "haze", "blur", "unaligned"],
)
def test_unassessable_lesion_is_carried_forward_in_all_measurements(degraded_image):
    history = track_visits([CENTRAL_LESION], degraded_image, degraded_image, degraded_image)

    expected_statuses = "baseline not_assessable not_assessable not_assessable"
    assert get_status_histories(history) == [expected_statuses]
    for name in ("area_mm2", "lesion_count", "fovea_distance_mm", "dme_grade", "involvement"):
        assert len(set(get_metric_series(history, name))) == 1, name
    area_mm2 = CENTRAL_LESION.area_mm2
    expected_carried_mm2 = [0, area_mm2, area_mm2, area_mm2]
    assert get_metric_series(history, "area_carried_mm2") == pytest.approx(expected_carried_mm2)
    assert get_metric_series(history, "area_observed_mm2") == [area_mm2, 0, 0, 0]


@pytest.mark.parametrize(
    ("lesions", "is_macula_gradable", "expected_involvement", "expected_grade"),
    [
        ([], True, "none", 0),
        ([PERIPHERAL_LESION], True, "elsewhere", 1),
        ([SyntheticLesion(1.85)], True, "within_1dd", 2),
        ([SyntheticLesion(1.95)], True, "elsewhere", 1),
        ([SyntheticLesion(0.65)], True, "within_1dd", 2),
        ([SyntheticLesion(0.55)], True, "within_500um", 2),
        ([SyntheticLesion(0.3, is_included=False)], True, "none", 0),
        ([], False, "unknown", None),
        ([PERIPHERAL_LESION], False, "unknown", None),
        ([SyntheticLesion(1.7)], False, "within_1dd", 2),
    ],
)
def test_excluding_macular_involvement_requires_gradable_macula(
    lesions, is_macula_gradable, expected_involvement, expected_grade
):
    ungradable = [] if is_macula_gradable else [MACULA]
    (step,) = track_visits(SyntheticImage(lesions, ungradable=ungradable)).steps
    assert step.measurements.involvement == expected_involvement
    assert step.measurements.dme_grade == expected_grade


def test_ungradable_image_measures_none_instead_of_zero():
    (step,) = track_visits(SyntheticImage(quality=0)).steps
    assert step.measurements.area_mm2 is None
    assert step.measurements.lesion_count is None


@pytest.mark.parametrize(
    ("second_image", "expected_verdict", "expected_reason"),
    [
        (SyntheticImage([PERIPHERAL_LESION]), "stable", "no change"),
        (SyntheticImage([PERIPHERAL_LESION], ungradable=[MACULA]), "not_comparable", "macula"),
        (SyntheticImage([PERIPHERAL_LESION], blur_px=6), "not_comparable", "blurred"),
        (SyntheticImage([PERIPHERAL_LESION], is_alignable=False), "not_comparable", "aligned"),
        (
            SyntheticImage(
                [PERIPHERAL_LESION, SyntheticLesion(2.5, radius_mm=0.3)],
                uncertain=[Disc(2.5, radius_mm=1)],
            ),
            "not_comparable",
            "checked",
        ),
    ],
)
def test_stable_verdict_requires_image_that_could_detect_change(
    second_image, expected_verdict, expected_reason
):
    interval = compute_interval([PERIPHERAL_LESION], second_image)
    assert interval.verdict == expected_verdict
    assert expected_reason in interval.reason


def test_change_is_measured_only_where_both_images_are_gradable():
    plaque = SyntheticLesion(4, radius_mm=0.3)
    remnant = SyntheticLesion(3.85, radius_mm=0.1)
    right_half = Disc(9, radius_mm=5)  # Its boundary passes through the centre of `plaque`.
    history = track_visits([plaque], SyntheticImage([remnant], ungradable=[right_half]))

    (interval,) = list_intervals(history)
    half_area_mm2 = plaque.area_mm2 / 2
    assert interval.lost_mm2 == pytest.approx(half_area_mm2 - remnant.area_mm2, rel=0.15)
    assert history.steps[1].measurements.area_carried_mm2 == pytest.approx(half_area_mm2, rel=0.15)


@pytest.mark.parametrize(
    "degraded_image",
    [
        SyntheticImage(quality=0.5),
        UNGRADABLE_MACULA_IMAGE,
        SyntheticImage(blur_px=3, visible=[Disc(0.3, radius_mm=1)]),
    ],
)
@pytest.mark.parametrize(
    ("first_lesions", "last_lesions", "expected_verdict", "expected_status"),
    [([], [CENTRAL_LESION], "progressed", "new"), ([CENTRAL_LESION], [], "regressed", "resolved")],
)
def test_change_is_detected_across_degraded_intermediate_visit(
    degraded_image, first_lesions, last_lesions, expected_verdict, expected_status
):
    history = track_visits(first_lesions, degraded_image, last_lesions)
    assert list_verdicts(history)[1] == expected_verdict
    assert get_status_histories(history)[0].endswith(expected_status)


def test_reason_includes_date_of_older_reference_image():
    history = track_visits([], UNGRADABLE_MACULA_IMAGE, [])
    assert "2020-01-01" in list_intervals(history)[1].reason


def test_change_confirmed_in_hazy_image_is_not_reported_again():
    history = track_visits([], SyntheticImage([CENTRAL_LESION], quality=0.7), [CENTRAL_LESION])
    assert list_verdicts(history) == ["progressed", "stable"]


def test_images_of_one_visit_contribute_union_of_lesions():
    left_image = SyntheticImage(
        [CENTRAL_LESION, SyntheticLesion(-4)], ungradable=[Disc(4, radius_mm=1)]
    )
    right_image = SyntheticImage(
        [CENTRAL_LESION, PERIPHERAL_LESION], ungradable=[Disc(-4, radius_mm=1)]
    )
    history = track_visits((left_image, right_image))
    assert get_metric_series(history, "lesion_count") == [3]


@pytest.mark.parametrize(
    ("missed_lesion", "expected_count"),
    [
        (SyntheticLesion(3, 1), 2),
        (SyntheticLesion(3, 1, radius_mm=0.03), 1),
        (SyntheticLesion(1, 0, radius_mm=0.03), 2),
    ],
)
def test_secondary_image_adds_definite_or_more_central_detection(missed_lesion, expected_count):
    visit = ([PERIPHERAL_LESION], [PERIPHERAL_LESION, missed_lesion])
    assert get_metric_series(track_visits(visit), "lesion_count") == [expected_count]


def test_noise_factor_increases_with_blur_camera_change_and_pixel_size():
    history = track_visits([], [], SyntheticImage(camera="other"))
    reference = history.visits[0].images[0]
    same_camera = history.visits[1].images[0]
    other_camera = history.visits[2].images[0]
    low_resolution = track_visits(SyntheticImage(pixel_mm=0.025)).visits[0].images[0]

    assert compute_noise_factor(reference, same_camera, 1.7, THRESHOLDS) == 1
    assert compute_noise_factor(reference, same_camera, -5, THRESHOLDS) == 2
    camera_factor = compute_noise_factor(reference, other_camera, 0, THRESHOLDS)
    assert camera_factor == THRESHOLDS.camera_change_noise_factor
    assert compute_noise_factor(reference, low_resolution, 0, THRESHOLDS) == 2
    assert compute_noise_factor(low_resolution, reference, 0, THRESHOLDS) == 2


def test_new_peripheral_lesion_is_compared_with_last_image_gradable_at_its_location():
    shadowed_image = SyntheticImage([CENTRAL_LESION], ungradable=[Disc(4, radius_mm=0.5)])
    history = track_visits([CENTRAL_LESION], shadowed_image, [CENTRAL_LESION, PERIPHERAL_LESION])
    assert get_status_histories(history)[1] == "new"


def test_track_matched_in_primary_image_is_not_relabelled_by_secondary_image():
    primary_image = SyntheticImage([PERIPHERAL_LESION])
    secondary_image = SyntheticImage(uncertain=[Disc(4, radius_mm=1)], quality=0.5)
    history = track_visits([PERIPHERAL_LESION], (primary_image, secondary_image))
    assert get_status_histories(history) == ["baseline stable"]


def test_growth_is_measured_against_source_image_of_track():
    grown_lesion = make_streak(4, 4.1, 4.2, 4.3, radius_mm=0.1)
    undersegmented_image = SyntheticImage([PERIPHERAL_LESION], visible=[grown_lesion])
    history = track_visits([PERIPHERAL_LESION], undersegmented_image, [grown_lesion])
    assert get_status_histories(history) == ["baseline stable grown"]


def test_untracked_location_is_compared_with_most_recent_clear_image():
    other_lesion = SyntheticLesion(2)
    history = track_visits(
        [PERIPHERAL_LESION],
        SyntheticImage([PERIPHERAL_LESION], visible=[other_lesion]),
        [PERIPHERAL_LESION, other_lesion],
    )
    assert list_verdicts(history) == ["stable", "stable"]


def test_measurements_are_carried_through_ungradable_visit():
    history = track_visits([PERIPHERAL_LESION], SyntheticImage(quality=0))
    assert get_metric_series(history, "lesion_count") == [1, 1]
    assert history.steps[1].measurements.area_observed_mm2 is None


def test_visit_is_measured_if_any_image_is_gradable():
    visit = (SyntheticImage(), SyntheticImage(quality=0))
    assert get_metric_series(track_visits(visit), "lesion_count") == [0]


def test_fovea_distance_is_none_without_lesions():
    assert get_metric_series(track_visits([]), "fovea_distance_mm") == [None]


def test_visible_or_questionable_lesion_is_not_in_carried_area():
    history = track_visits(
        [PERIPHERAL_LESION, SyntheticLesion(2.5, is_included=False)],
        SyntheticImage(visible=[PERIPHERAL_LESION]),
        [PERIPHERAL_LESION],
    )
    assert get_metric_series(history, "area_carried_mm2") == [0, 0, 0]
    assert get_metric_series(history, "questionable_count") == [1, 0, 0]


def test_lesion_at_previously_ungradable_location_is_not_in_carried_area():
    history = track_visits(SyntheticImage(ungradable=[Disc(4, radius_mm=1)]), [PERIPHERAL_LESION])
    assert get_status_histories(history) == ["not_assessable"]
    assert get_metric_series(history, "area_carried_mm2") == [0, 0]


def test_secondary_image_does_not_override_absence_confirmed_by_primary_image():
    second_visit = ([], SyntheticImage(quality=0.5))
    history = track_visits([PERIPHERAL_LESION], second_visit)
    assert get_status_histories(history) == ["baseline resolved"]


def test_source_images_of_unmatched_tracks_are_compared_first():
    speck = SyntheticLesion(4, radius_mm=0.06)
    plaques = [SyntheticLesion(-4, y, radius_mm=0.1) for y in range(4)]
    lesions = [speck, *plaques]
    # Only one lesion is gradable at each visit, so every track has a different source image.
    visits = []
    for lesion in lesions:
        shadows = [Disc(other.x, other.y, 0.3) for other in lesions if other is not lesion]
        visits.append(SyntheticImage([lesion], ungradable=shadows))

    history = track_visits(*visits, plaques)
    assert get_status_histories(history)[0].endswith("not_assessable resolved")

    # A track whose source image is not compared must be reported as neither absent nor present.
    history = track_visits(*visits, SyntheticImage(quality=0.7))
    assert get_status_histories(history)[0].endswith("not_assessable")


def test_minimal_gradable_overlap_is_reported_as_ungradable_macula():
    interval = compute_interval(SyntheticImage(ungradable=[Disc(0, radius_mm=2.96)]), [])
    assert "macula" in interval.reason


def test_primary_comparison_has_largest_overlap_if_fovea_is_ungradable():
    more_gradable = SyntheticImage(ungradable=[Disc(0, radius_mm=2)])
    less_gradable = SyntheticImage(ungradable=[Disc(0, radius_mm=2.9)])
    history = track_visits(more_gradable, less_gradable, more_gradable)
    assert history.steps[2].changes.primary_comparison.reference_image.image_index == 0


def test_older_image_is_not_aligned_for_small_region_or_tracked_lesion():
    # Image 0 is the track's source. Image 2 has a small shadow on the lesion and one in the macula.
    shadowed_image = SyntheticImage(ungradable=[Disc(4, radius_mm=0.3), Disc(2, radius_mm=0.3)])
    lesions = [PERIPHERAL_LESION]
    history = track_visits(lesions, lesions, shadowed_image, lesions)
    compared_indices = set()

    def record_comparison(first, second):
        compared_indices.add(first.image_index)
        return history.compare_images(first, second)

    TrackingHistory(history.visits, record_comparison, {}, THRESHOLDS, history.steps[:3])
    assert compared_indices == {0, 2}


def test_track_is_matched_with_tolerance_of_its_source_image():
    speck = SyntheticLesion(2, radius_mm=0.04)
    shifted_speck = SyntheticLesion(2.13, radius_mm=0.04)
    history = track_visits(
        SyntheticImage([speck], visible=[PERIPHERAL_LESION], tolerance_mm=0.16),
        [speck, PERIPHERAL_LESION],
        SyntheticImage([shifted_speck, PERIPHERAL_LESION], uncertain=[Disc(2, radius_mm=1)]),
    )
    assert get_status_histories(history) == ["baseline stable not_assessable", "stable stable"]
