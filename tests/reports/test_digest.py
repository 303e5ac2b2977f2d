"""The report digest is a stored value: if it changes, unchanged reports are sent again.

Release 0.1.0 (commit 30d250c) computed every expected value here. Do not regenerate them from the
current code. A failure means that the serialization, a summary sentence or pydicom's text form of a
data set has changed.
"""

import shutil
import sqlite3
from contextlib import closing
from enum import StrEnum
from pathlib import Path

import pytest

import tracker
from tracker.errors import Reason
from tracker.pacs.reporting import prepare_report
from tracker.reports.dicom import build_header
from tracker.reports.digest import compute_report_digest, serialize_report_content
from tracker.reports.summary import build_summaries
from tracker.services.outbox import ReportFile

FIXTURE_DATABASE_PATH = Path(__file__).parents[1] / "fixtures/schema_0002.db"
RELEASED_CONTENT_PATH = Path(__file__).with_name("schema_0002_report_content.txt")
# Identical with pydicom 3.0.1, the lowest declared version, and with 3.0.2.
RELEASED_DIGEST = "dc92c9390738016abb962cd595cae3cb86f5b50ae5aa232fdf34044a470bb921"

HOLD_ALL_PHOTOS_SQL = """
UPDATE photographs SET status = 'held', hold = 'other_eye';
UPDATE eyes SET rules = 0;
DELETE FROM intervals;
DELETE FROM measurements;
DELETE FROM field_areas;
DELETE FROM observations;
DELETE FROM lesions;
"""
RELEASED_CONTENT_WITH_HELD_PHOTOS = (
    "(('fixture', 'Zoë Fixture · born 1950-02-03 · female', "
    "[ClinicalValue(name='hba1c', value=9.4, unit='%', text='9.4%', "
    "date=datetime.date(2026, 3, 1), eye=None, id=1)], "
    "[Note(note=1, date=datetime.date(2026, 3, 1), eye='left', text='aflibercept', "
    "treatment=True, kind='injection'), "
    "Note(note=2, date=datetime.date(2026, 4, 1), eye=None, "
    r"""text='Zoë\'s "note" \\ 李', treatment=False, kind=None)]), """
    "[Summary(side='left', involvement='unknown', "
    "state='Nothing measured: every photograph is held', "
    "figures='', verdicts=[], ledger=None, flags=[], cautions=["
    '"Photograph 2 of 2026-06-01 is held, and enters no figure. '
    "It seems to show another eye: its vessels are not those of this patient's left eye.\", "
    '"Photograph 1 of 2025-09-01 is held, and enters no figure. '
    "It seems to show another eye: its vessels are not those of this patient's left eye.\"], "
    "signature='Not reviewed.')], [], [])"
)


@pytest.fixture
def database_path(tmp_path):
    """A writable copy of the schema 0002 fixture."""
    return shutil.copy(FIXTURE_DATABASE_PATH, tmp_path)


def test_digest_of_schema_0002_fixture_equals_released_value(database_path):
    with tracker.Store(database_path) as store:
        record = store.record("fixture")
        assert compute_report_digest(record, build_header(record)) == RELEASED_DIGEST


def test_report_sent_by_release_is_not_queued_again_until_content_changes(database_path):
    report_file = ReportFile(b"DICOM", study_uid="1.2", series_uid="1.2.3", instance_uid="1.2.3.4")
    with tracker.Store(database_path) as store:
        outbox = store.get_outbox("ARCHIVE")
        record = store.record("fixture")
        visit_id = record.newest_visit.visit.visit
        queued_report = outbox.enqueue_report(
            record, visit_id, RELEASED_DIGEST, lambda predecessors: report_file
        )
        sent_report = outbox.send_report(queued_report, lambda content: None)

        assert prepare_report(outbox, "fixture") == sent_report
        assert outbox.list_unsent_reports() == []

        store.note("fixture", "Review in 8 weeks.", kind="comment")
        revised_report = prepare_report(outbox, "fixture")
        assert revised_report.digest != RELEASED_DIGEST
        assert outbox.list_unsent_reports() == [revised_report]


def test_serialized_content_equals_released_text(database_path):
    """The fixture has a note, a clinical value, a flag, a caution, visits and intervals."""
    expected = RELEASED_CONTENT_PATH.read_text(encoding="utf-8").removesuffix("\n")
    with tracker.Store(database_path) as store:
        actual = serialize_report_content(store.record("fixture"))
    # Comparing lists makes pytest report the first field that differs.
    assert actual.split(", ") == expected.split(", ")


def test_str_subclasses_and_quotes_are_serialized_as_released(database_path):
    with closing(sqlite3.connect(database_path)) as connection:
        connection.executescript(HOLD_ALL_PHOTOS_SQL)
    with tracker.Store(database_path) as store:
        store.note("fixture", 'Zoë\'s "note" \\ 李', date="2026-04-01", treatment=False)
        record = store.record("fixture")
    (summary,) = build_summaries(record)
    assert isinstance(summary.involvement, StrEnum)
    assert isinstance(summary.cautions[0], Reason)
    assert serialize_report_content(record) == RELEASED_CONTENT_WITH_HELD_PHOTOS
