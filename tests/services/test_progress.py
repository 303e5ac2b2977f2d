"""An eye's progress between two dates, and the caution after a treatment."""

import datetime as dt

import pytest

import tracker


def test_progress_is_computed_between_any_two_dates(populated_store, simulated_series):
    first_visit, second_visit, third_visit, fourth_visit = simulated_series

    start_date = second_visit.date - dt.timedelta(days=5)
    (progress_from_start,) = populated_store.progress("ann", start=start_date)
    expected = tracker.compare(second_visit.photograph, fourth_visit.photograph)
    assert progress_from_start.from_ == second_visit.date
    assert progress_from_start.to == fourth_visit.date
    assert progress_from_start.verdict == expected.verdict
    assert progress_from_start.new == expected.new

    (progress_to_end,) = populated_store.progress("ann", end=third_visit.date)
    assert progress_to_end.from_ == second_visit.date
    assert progress_to_end.to == third_visit.date

    single_visit_progress = populated_store.progress("ann", end=first_visit.date)[0]
    assert single_visit_progress.verdict == "not_comparable"


def test_increase_within_six_months_of_treatment_has_caution(populated_store):
    populated_store.note("ann", "laser", date="2025-10-01")
    populated_store.note("ann", "injection", date="2026-04-01", eye="right")
    populated_store.note("ann", "cataract", date="2026-04-01", treatment=False)
    assert populated_store.progress("ann")[0].cautions == ()

    note = populated_store.note("ann", "anti-VEGF injection", date="2026-04-01")
    assert "six months" in populated_store.progress("ann")[0].cautions[0]

    populated_store.delete_note("ann", note.note)
    assert len(populated_store.notes("ann")) == 3


@pytest.mark.parametrize(
    ("note_text", "side", "expected_count"),
    [("started atorvastatin", None, 0), ("Eylea", "right", 0), ("Eylea", None, 1)],
)
def test_oedema_caution_requires_treatment_of_same_eye(
    note_text, side, expected_count, populated_store
):
    populated_store.note("ann", note_text, date="2026-04-01", eye=side)

    cautions = populated_store.progress("ann")[0].cautions
    oedema_cautions = [caution for caution in cautions if "oedema" in caution]
    assert len(oedema_cautions) == expected_count
