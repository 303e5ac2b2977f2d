"""Every output for a visit with no lesions states its number of questionable detections."""

from dataclasses import replace

import pytest

from tracker.messages import format_ingest_messages
from tracker.records import EXUDATE
from tracker.segmentation import rtcnet


@pytest.fixture
def questionable_photo(store, first_photo, monkeypatch):
    """An ingested photograph in which every detection is questionable."""
    calibration = replace(EXUDATE.calibration, definite_logit=1e9)
    monkeypatch.setattr(rtcnet, "EXUDATE", replace(EXUDATE, calibration=calibration))
    return store.ingest("ann", first_photo)


def test_ingest_history_progress_and_report_state_same_count(questionable_photo, store, tmp_path):
    expected_count = len(store.lesions("ann", status="questionable"))
    assert expected_count > 10

    (visit,) = store.history("ann")
    assert questionable_photo.lesion_count == 0
    assert questionable_photo.questionable_count == expected_count
    assert visit.lesion_count == 0
    assert visit.questionable_count == expected_count

    (progress,) = store.progress("ann")
    report_path = tmp_path / "report.html"
    store.report("ann", report_path)
    expected_text = f"{expected_count} questionable finds"
    assert expected_text in " ".join(format_ingest_messages([questionable_photo]))
    assert expected_text in " ".join(progress.cautions)
    assert expected_text in report_path.read_text(encoding="utf-8")


def test_confirmed_or_rejected_detection_is_no_longer_questionable(questionable_photo, store):
    detections = store.lesions("ann", status="questionable", sort="area")

    store.review().confirm(detections[0].lesion)
    store.review().reject(detections[1].lesion)

    (visit,) = store.history("ann")
    assert visit.lesion_count == 1
    assert visit.questionable_count == questionable_photo.questionable_count - 2
    (progress,) = store.progress("ann")
    assert progress.cautions == ()
