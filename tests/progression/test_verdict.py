"""Verdicts, flags, reasons and the noise threshold of an interval."""

import pytest
from helpers.synthetic_eyes import (
    CONFIRMED,
    Disc,
    SyntheticImage,
    SyntheticLesion,
    compute_interval,
    list_intervals,
    make_streak,
    track_visits,
)

from tracker.progression.verdict import classify_direction

STABLE_LESION = SyntheticLesion(-4)
CENTRAL_LESION = SyntheticLesion(0.3)

# The expected defaults of `Thresholds`, as literals so that changing a default fails a test.
NOISE_FLOOR_MM2 = 0.006
NOISE_AREA_FRACTION = 0.0054
CAMERA_NOISE_FACTOR = 1.3


def compute_threshold_mm2(first_visit, second_visit):
    return compute_interval(first_visit, second_visit).smallest_change_mm2


@pytest.mark.parametrize(
    ("gained_mm2", "lost_mm2", "expected_verdict"),
    [
        (0.01, 0.01, "stable"),
        (0.011, 0, "progressed"),
        (0, 0.011, "regressed"),
        (0.04, 0.02, "progressed"),
        (0.02, 0.04, "regressed"),
        (0.039, 0.02, "mixed"),
        (0.02, 0.039, "mixed"),
    ],
)
def test_direction_compares_gain_and_loss_with_noise_threshold(
    gained_mm2, lost_mm2, expected_verdict
):
    assert classify_direction(gained_mm2, lost_mm2, noise_threshold_mm2=0.01) == expected_verdict


@pytest.mark.parametrize(
    ("before", "after", "expected_verdict"),
    [
        pytest.param([], [SyntheticLesion(3, radius_mm=0.05)], "progressed", id="100 µm"),
        pytest.param([], [SyntheticLesion(3, radius_mm=0.04)], "stable", id="80 µm"),
        pytest.param(
            [SyntheticLesion(-3, radius_mm=0.6)],
            [SyntheticLesion(-3, radius_mm=0.6), SyntheticLesion(3, radius_mm=0.05)],
            "stable",
            id="large total area",
        ),
        pytest.param(
            [],
            SyntheticImage([SyntheticLesion(3, radius_mm=0.05)], camera="other", blur_px=3),
            "stable",
            id="different camera",
        ),
        pytest.param(
            [STABLE_LESION],
            SyntheticImage(
                [STABLE_LESION, SyntheticLesion(3)], likely_absent=[Disc(3, radius_mm=1)]
            ),
            "stable",
            id="marginally confirmed",
        ),
        pytest.param([SyntheticLesion(2)], [SyntheticLesion(3)], "mixed", id="turnover"),
    ],
)
def test_verdict_accounts_for_total_area_image_differences_and_marginal_labels(
    before, after, expected_verdict
):
    assert compute_interval(before, after).verdict == expected_verdict


def test_gain_and_loss_within_one_lesion_do_not_cancel():
    before = make_streak(0.9, 1.0, 1.1, 1.2, 1.3, 1.4)
    after = make_streak(0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
    interval = compute_interval([before], [after])
    assert interval.flag == "within_500um"
    assert interval.new == 0
    assert interval.resolved == 0
    assert interval.gained_mm2 == pytest.approx(0.085, rel=0.2)
    assert interval.lost_mm2 == pytest.approx(0.043, rel=0.2)


@pytest.mark.parametrize(
    ("before", "after", "expected_flag"),
    [
        ([], [SyntheticLesion(0.55)], "within_500um"),
        ([], [SyntheticLesion(0.65)], "within_1dd"),
        ([], [SyntheticLesion(1.85)], "within_1dd"),
        ([], [SyntheticLesion(1.95)], None),
        ([CENTRAL_LESION], [], None),
        ([], [SyntheticLesion(0.3, radius_mm=0.03)], "within_500um"),
        (
            [CENTRAL_LESION, SyntheticLesion(4, radius_mm=0.5)],
            [CENTRAL_LESION, SyntheticLesion(-0.3, radius_mm=0.04)],
            "within_500um",
        ),
        (
            [make_streak(*[index / 10 for index in range(1, 21)])],
            [make_streak(*[index / 10 for index in range(1, 26)])],
            None,
        ),
        (
            [SyntheticLesion(2, radius_mm=1)],
            [SyntheticLesion(2, radius_mm=1, extra_discs=(Disc(0.95, radius_mm=0.08),))],
            "within_1dd",
        ),
    ],
)
def test_flag_depends_on_location_of_gain_regardless_of_verdict(before, after, expected_flag):
    assert compute_interval(before, after).flag == expected_flag


@pytest.mark.parametrize(
    ("regions", "expected_verdict", "expected_reason"),
    [
        ({"visible": [CENTRAL_LESION]}, "stable", "shows it there already"),
        ({"faint": [CENTRAL_LESION]}, "stable", "shows it there already"),
        ({"uncertain": [Disc(0.3, radius_mm=0.2)]}, "not_comparable", "cannot tell"),
        ({"ungradable": [Disc(0.3, radius_mm=0.12)]}, "not_comparable", "cannot tell"),
    ],
)
def test_reason_reports_involvement_worsened_by_remeasurement(
    regions, expected_verdict, expected_reason
):
    first_image = SyntheticImage([STABLE_LESION], **regions)
    interval = compute_interval(first_image, [STABLE_LESION, CENTRAL_LESION])
    assert interval.verdict == expected_verdict
    assert interval.flag is None
    assert interval.gained_mm2 == 0
    assert "Remeasuring now counts exudate within 500 µm" in interval.reason
    assert expected_reason in interval.reason


def test_confirmed_gain_is_not_reported_as_remeasurement():
    interval = compute_interval([STABLE_LESION], [STABLE_LESION, CENTRAL_LESION])
    assert "Remeasuring" not in interval.reason


def test_rate_is_confirmed_net_change_per_year():
    lesion = SyntheticLesion(2)
    gain_interval = compute_interval([], [lesion])
    loss_interval = compute_interval([lesion], [])
    assert gain_interval.rate_mm2_per_year == pytest.approx(lesion.area_mm2 * 365.25 / 100)
    assert loss_interval.rate_mm2_per_year == -gain_interval.rate_mm2_per_year


def test_confirmed_change_is_reported_despite_ungradable_macula():
    second_image = SyntheticImage([SyntheticLesion(4)], ungradable=[Disc(0, radius_mm=1.5)])
    interval = compute_interval([], second_image)
    assert interval.verdict == "progressed"
    assert "last clear view" not in interval.reason


def test_not_comparable_interval_has_no_rate():
    interval = compute_interval([STABLE_LESION], SyntheticImage([STABLE_LESION], blur_px=6))
    assert interval.verdict == "not_comparable"
    assert interval.rate_mm2_per_year is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([STABLE_LESION], [STABLE_LESION, SyntheticLesion(3, radius_mm=0.04)]),
        ([STABLE_LESION, SyntheticLesion(3, radius_mm=0.04)], [STABLE_LESION]),
    ],
    ids=["gain", "loss"],
)
def test_reason_reports_change_below_noise_threshold(before, after):
    interval = compute_interval(before, after)
    assert interval.verdict == "stable"
    assert "Change is within" in interval.reason


def test_noise_threshold_increases_with_area_assessed_in_both_images():
    plaque = SyntheticLesion(3, radius_mm=0.5)
    expected_mm2 = NOISE_FLOOR_MM2 + NOISE_AREA_FRACTION * plaque.area_mm2
    assert compute_threshold_mm2([plaque], [plaque]) == pytest.approx(expected_mm2)
    assert compute_threshold_mm2([plaque], []) == NOISE_FLOOR_MM2
    assert compute_threshold_mm2([], [plaque]) == NOISE_FLOOR_MM2

    shadowed_image = SyntheticImage([STABLE_LESION], ungradable=[Disc(3, radius_mm=0.7)])
    assert compute_threshold_mm2([plaque, STABLE_LESION], shadowed_image) < 0.0063


def test_noise_threshold_increases_with_camera_change():
    threshold_mm2 = compute_threshold_mm2([], SyntheticImage(camera="other"))
    assert threshold_mm2 == pytest.approx(NOISE_FLOOR_MM2 * CAMERA_NOISE_FACTOR)


def test_marginal_change_raises_noise_threshold_only_in_dominant_direction():
    marginal_lesion = SyntheticLesion(2)
    marginal_image = SyntheticImage([marginal_lesion], likely_absent=[Disc(2, radius_mm=0.2)])
    larger_lesion = SyntheticLesion(-2, radius_mm=0.2)

    expected_floor = pytest.approx(NOISE_FLOOR_MM2, rel=0.05)
    assert compute_threshold_mm2(marginal_image, [larger_lesion]) == expected_floor
    assert compute_threshold_mm2([larger_lesion], marginal_image) == expected_floor

    expected_mm2 = NOISE_FLOOR_MM2 + marginal_lesion.area_mm2
    assert compute_threshold_mm2([], marginal_image) == pytest.approx(expected_mm2)


def test_new_confirmed_lesion_lowers_noise_threshold_below_net_gain():
    confirmed_speck = SyntheticLesion(2, radius_mm=0.03, review_state=CONFIRMED)
    threshold_mm2 = compute_threshold_mm2([], [confirmed_speck])
    assert threshold_mm2 == pytest.approx(confirmed_speck.area_mm2 / 2)

    # The gain already exceeds the threshold.
    assert compute_threshold_mm2([], [confirmed_speck, SyntheticLesion(3)]) == NOISE_FLOOR_MM2

    # The confirmed lesion is grown, not new.
    grown = SyntheticLesion(2, radius_mm=0.064, review_state=CONFIRMED)
    assert compute_threshold_mm2([SyntheticLesion(2, radius_mm=0.03)], [grown]) > NOISE_FLOOR_MM2

    # The loss exceeds the gain.
    threshold_mm2 = compute_threshold_mm2([SyntheticLesion(3, radius_mm=0.04)], [confirmed_speck])
    assert threshold_mm2 == pytest.approx(NOISE_FLOOR_MM2, rel=0.05)


@pytest.mark.parametrize(
    ("before", "after", "expected_verdict"),
    [
        pytest.param(
            [SyntheticLesion(2, radius_mm=0.3)],
            SyntheticImage(uncertain=[Disc(2, radius_mm=1)]),
            "not_comparable",
            id="large area",
        ),
        pytest.param(
            [SyntheticLesion(4, radius_mm=0.3)],
            SyntheticImage(uncertain=[Disc(4, radius_mm=1)]),
            "stable",
            id="outside ETDRS grid",
        ),
        pytest.param(
            [SyntheticLesion(2, radius_mm=0.1)],
            SyntheticImage(uncertain=[Disc(2, radius_mm=1)]),
            "stable",
            id="small area",
        ),
        pytest.param(
            [SyntheticLesion(2.6, radius_mm=0.3)],
            SyntheticImage(ungradable=[Disc(2.6, radius_mm=0.4)]),
            "not_comparable",
            id="ungradable",
        ),
        pytest.param(
            [SyntheticLesion(2.6, radius_mm=0.4)],
            SyntheticImage(
                [SyntheticLesion(2.4, radius_mm=0.2)],
                ungradable=[Disc(3, radius_mm=0.6)],
                visible=[Disc(2.6, radius_mm=1)],
            ),
            "stable",
            id="partly gradable",
        ),
        pytest.param(
            [SyntheticLesion(2, radius_mm=0.2), SyntheticLesion(-2, radius_mm=0.6)],
            SyntheticImage([SyntheticLesion(-2, radius_mm=0.6)], uncertain=[Disc(2, radius_mm=1)]),
            "stable",
            id="small fraction",
        ),
    ],
)
def test_large_unverified_area_prevents_stable_verdict(before, after, expected_verdict):
    assert compute_interval(before, after).verdict == expected_verdict


def test_visible_lesion_without_outline_is_verified():
    plaque = SyntheticLesion(-2, radius_mm=0.6)
    second_image = SyntheticImage(visible=[plaque], uncertain=[Disc(2, radius_mm=1)])
    interval = compute_interval([SyntheticLesion(2, radius_mm=0.2), plaque], second_image)
    assert interval.verdict == "stable"


def test_central_lesion_ungradable_at_both_ends_makes_interval_not_comparable():
    shadowed_image = SyntheticImage([STABLE_LESION], ungradable=[Disc(0.3, radius_mm=0.12)])

    history = track_visits(shadowed_image, [STABLE_LESION, CENTRAL_LESION], shadowed_image)
    assert history.compare_visits(0, 2).interval.verdict == "not_comparable"

    history = track_visits([STABLE_LESION], [STABLE_LESION], shadowed_image)
    assert history.compare_visits(0, 2).interval.verdict == "stable"


def test_large_lesion_at_previously_ungradable_location_prevents_stable_verdict():
    lesion = SyntheticLesion(-1)
    first_image = SyntheticImage([lesion], ungradable=[Disc(2.6, radius_mm=0.4)])
    interval = compute_interval(first_image, [lesion, SyntheticLesion(2.6, radius_mm=0.3)])
    assert interval.verdict == "not_comparable"


@pytest.mark.parametrize(
    ("visible_region", "expected_verdict"),
    [
        (Disc(0, radius_mm=0.55), "stable"),
        (Disc(1.2, radius_mm=0.68), "not_comparable"),
        (Disc(0.3, radius_mm=0.07), "not_comparable"),
    ],
)
def test_only_part_that_worsens_involvement_must_be_visible_in_reference(
    visible_region, expected_verdict
):
    streak = make_streak(0.4, 0.5, 0.6, 0.7, 0.8)
    first_image = SyntheticImage(
        [STABLE_LESION], visible=[visible_region], uncertain=[Disc(0, radius_mm=2)]
    )
    assert compute_interval(first_image, [STABLE_LESION, streak]).verdict == expected_verdict


def test_track_with_two_source_images_uses_larger_noise_factor():
    streak = make_streak(4, 4.15, 4.3, 4.45, radius_mm=0.1)
    gradable_half = make_streak(4, 4.15, 4.25, radius_mm=0.1)
    new_lesion = SyntheticLesion(-3, radius_mm=0.2)  # Its gain triggers a shape update.
    history = track_visits(
        SyntheticImage([streak], camera="other"),
        SyntheticImage([gradable_half, new_lesion], ungradable=[Disc(4.75, radius_mm=0.4)]),
        [new_lesion],
    )
    same_camera_threshold_mm2 = NOISE_FLOOR_MM2 + NOISE_AREA_FRACTION * new_lesion.area_mm2
    expected_mm2 = CAMERA_NOISE_FACTOR * same_camera_threshold_mm2
    assert list_intervals(history)[1].smallest_change_mm2 == pytest.approx(expected_mm2)
