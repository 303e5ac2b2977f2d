"""Signed values are preserved, and a revision records what changed, its author and its cause."""

import datetime as dt

import pytest
from helpers.image_files import load_image, retake_image, save_image

from tracker.messages import format_revision

JANUARY_DATE = dt.date(2026, 1, 5)
JUNE_DATE = dt.date(2026, 6, 1)


@pytest.fixture
def signed_store(store, first_photo, last_photo):
    """A store with two visits of patient ann. Ada has signed off the second."""
    store.ingest("ann", first_photo, date=JANUARY_DATE)
    store.ingest("ann", last_photo, date=JUNE_DATE)
    store.review(by="Ada").sign_off("ann", JUNE_DATE)
    return store


def get_last_visit(store):
    return store.history("ann")[-1]


def test_correction_that_changes_flag_creates_revision_with_cause(signed_store):
    signed_visit = get_last_visit(signed_store)
    assert signed_visit.signed["flag"] == "within_500um"
    assert signed_visit.revised is False
    assert signed_visit.revisions == ()

    central_lesion = signed_store.lesions("ann", sort="distance")[0]
    observation = signed_store.observations("ann", central_lesion.lesion)[-1]
    decision = signed_store.review(by="Bo").reject_region(2, observation.x, observation.y, 120)
    revised_visit = get_last_visit(signed_store)
    assert revised_visit.signed == signed_visit.signed
    assert revised_visit.revised is True
    (revision,) = revised_visit.revisions
    assert revision.by == "Bo"
    assert revision.correction == decision.correction
    revision_text = format_revision(revision)
    assert "Bo rejected exudate" in revision_text
    assert "flag within 500 µm → within one disc diameter" in revision_text

    signed_store.review().undo(decision.correction)
    restored_visit = get_last_visit(signed_store)
    assert restored_visit.revised is False
    assert len(restored_visit.revisions) == 2


def test_sign_off_stays_with_visit_after_date_change(signed_store):
    signed_store.copy_with_user("Bo").amend(2, date="2026-05-01")

    visit = get_last_visit(signed_store)
    assert visit.signed["by"] == "Ada"
    assert visit.signed["date"] == "2026-06-01"
    assert visit.revised is True
    revision_text = format_revision(visit.revisions[0])
    assert "Bo amended photograph 2: date 2026-06-01 → 2026-05-01" in revision_text


def test_every_signer_and_user_who_undoes_sign_off_are_recorded(signed_store, tmp_path):
    (second_sign_off,) = signed_store.review(by="Bo").sign_off("ann", JUNE_DATE)
    sign_offs = get_last_visit(signed_store).sign_offs
    assert [sign_off.by for sign_off in sign_offs] == ["Ada", "Bo"]

    undone_sign_off = signed_store.review(by="Cy").undo(second_sign_off.correction)
    assert undone_sign_off.undone_by == "Cy"
    assert get_last_visit(signed_store).signed["by"] == "Ada"

    report_path = tmp_path / "report.html"
    signed_store.report("ann", report_path)
    report_html = report_path.read_text(encoding="utf-8")
    assert "Signed by Ada" in report_html
    assert "Signed by Bo" in report_html
    assert "undone by Cy" in report_html


def test_signed_visit_is_revised_by_earlier_visit_but_not_by_later_visit(
    signed_store, simulated_series, last_photo, tmp_path
):
    history_before = signed_store.history("ann")
    retake_pixels = retake_image(load_image(last_photo), seed=0)
    retake_path = save_image(tmp_path / "retake.jpg", retake_pixels)

    signed_store.ingest("ann", retake_path, date="2026-09-01")
    assert signed_store.history("ann")[:2] == history_before

    signed_store.ingest("ann", simulated_series[2].photograph)
    (signed_visit,) = [visit for visit in signed_store.history("ann") if visit.date == JUNE_DATE]
    assert signed_visit.revised is True
    assert signed_visit.revisions[0].action == "ingest"
    assert signed_visit.revisions[0].photo == 4


def test_sign_off_and_baseline_do_not_move_with_photo(signed_store, simulated_series):
    signed_store.review().reset_baseline("ann", JUNE_DATE)
    signed_store.ingest("bob", simulated_series[1].photograph)

    signed_store.amend(2, patient="bob")
    assert signed_store.progress("bob")[0].baseline == simulated_series[1].date
    assert [visit.signed for visit in signed_store.history("bob")] == [None, None]

    signed_store.erase("bob")
    decisions = signed_store.corrections("ann")
    assert [decision.kind for decision in decisions] == ["sign_off", "baseline"]
