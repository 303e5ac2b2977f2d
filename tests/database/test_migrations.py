"""A database of each released schema is upgraded without data loss, on SQLite and on Postgres.

`tests/fixtures` has a database for each schema, and the query results that its release returned.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from helpers.image_files import load_image, replace_dicom_tags, write_dicom

import tracker
from tracker.database.connection import (
    MIGRATIONS_DIRECTORY,
    VERSION_TABLE,
    Database,
    create_backend,
)
from tracker.records import EXCLUDED_STATUSES, as_json

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures"
DATABASE_DOC_PATH = Path(__file__).parents[2] / "docs/database.md"

# Schema 0001 measured these over the retina visible in both visits. They now equal each visit's
# totals, so they cannot be compared with the released results.
REDEFINED_FIELDS = ("area_before_mm2", "area_after_mm2", "count_before", "count_after")

INSERT_UNDONE_DECISION_SQL = """
INSERT INTO corrections (patient_id, photo, kind, eye, batch, "by", date, detail, at, undone)
VALUES (1, 2, 'baseline', 'left', '', 'Ada', '2026-06-01', '{}', '2026-07-01 09:00:00', 1);
INSERT INTO audit_log (at, "by", action, patient_id, correction_id)
VALUES ('2026-07-02 09:00:00', 'Bo', 'undo', 1, 3);
"""
HOLD_SECOND_PHOTO_SQL = """
UPDATE photographs SET status = 'held', hold = 'other_eye' WHERE id = 2;
DELETE FROM intervals;
DELETE FROM measurements WHERE visit_id = 2;
DELETE FROM field_areas WHERE visit_id = 2;
DELETE FROM observations WHERE visit_id = 2;
"""


def load_expected_results(schema_version):
    """Return the released result of each `Store` query method, by method name."""
    return json.loads((FIXTURES_DIRECTORY / f"schema_{schema_version}.json").read_text())


def read_documented_query():
    """Return the first SQL example in docs/database.md."""
    text_after_fence = DATABASE_DOC_PATH.read_text().split("```sql")[1]
    return text_after_fence.split("```")[0]


def copy_fixture_database(directory, schema_version="0001"):
    file_name = f"schema_{schema_version}.db"
    return shutil.copy(FIXTURES_DIRECTORY / file_name, directory / file_name)


def copy_to_postgres(sqlite_path, postgres_url, schema_version):
    """Create the tables of `schema_version` at `postgres_url`, and copy the rows into them."""
    source_engine = create_backend(sqlite_path).engine
    target_engine = create_backend(postgres_url).engine
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY))
    with source_engine.connect() as source, target_engine.begin() as target:
        config.attributes["connection"] = target
        command.upgrade(config, schema_version)
        metadata = sa.MetaData()
        metadata.reflect(source)
        # SQLite returns the UTC timestamps without a time zone.
        target.exec_driver_sql("SET LOCAL TIME ZONE 'UTC'")
        for table in metadata.sorted_tables:
            rows = [dict(row) for row in source.execute(table.select()).mappings()]
            is_filled_by_migration = table.name in ("settings", VERSION_TABLE)
            if not rows or is_filled_by_migration:
                continue
            target.execute(table.insert().values(rows))
            if "id" in table.c:
                target.scalar(sa.func.setval(f"{table.name}_id_seq", rows[-1]["id"]))
    source_engine.dispose()
    target_engine.dispose()


def create_released_database(database_url, directory, setup_sql="", schema_version="0001"):
    """Create a database with the fixture's rows, as its release wrote them, and return its URL.

    `database_url` selects the backend. `setup_sql` modifies the rows in the released schema.
    """
    sqlite_path = copy_fixture_database(directory, schema_version)
    with closing(sqlite3.connect(sqlite_path)) as connection:
        connection.executescript(setup_sql)
    if not database_url.startswith("postgresql"):
        return sqlite_path
    copy_to_postgres(sqlite_path, database_url, schema_version)
    return database_url


def run_query(store, method_name):
    return as_json(getattr(store, method_name)("fixture"))


def select_fields(rows, field_names):
    return [{name: row[name] for name in field_names} for row in rows]


def sort_lesions_like(rows, reference_rows):
    lesion_ids = [row["lesion"] for row in reference_rows]
    return sorted(rows, key=lambda row: lesion_ids.index(row["lesion"]))


def assert_schema_0001_results(store):
    for method_name, expected_rows in load_expected_results("0001").items():
        actual_rows = run_query(store, method_name)
        if method_name == "lesions":
            # The order of importance is computed by the query, and is not stored data.
            actual_rows = sort_lesions_like(actual_rows, expected_rows)
        field_names = [name for name in expected_rows[0] if name not in REDEFINED_FIELDS]
        actual = select_fields(actual_rows, field_names)
        expected = select_fields(expected_rows, field_names)
        assert actual == expected, method_name


def test_schema_0002_returns_released_results_and_accepts_new_visit(
    database_url, simulated_series, tmp_path
):
    url = create_released_database(database_url, tmp_path, schema_version="0002")
    with tracker.Store(url) as store:
        for method_name, expected in load_expected_results("0002").items():
            # The round trip converts tuples to lists, as in the fixture file.
            actual = json.loads(json.dumps(run_query(store, method_name)))
            assert actual == expected, method_name
        assert store.upkeep.check() == []
        assert store.accounts.sign_in("ada", "a password for the fixture")
        store.report("fixture", tmp_path / "report.html")

        expected_sign_off = store.history("fixture")[-1].signed
        ingested = store.ingest("fixture", simulated_series[1].photograph, date="2026-12-01")
        assert ingested.status == "stored"
        assert store.history("fixture")[1].signed == expected_sign_off


def test_schema_0001_returns_released_results_before_and_after_rendering(database_url, tmp_path):
    lesion_id = load_expected_results("0001")["lesions"][0]["lesion"]
    with tracker.Store(create_released_database(database_url, tmp_path)) as store:
        assert_schema_0001_results(store)
        assert store.upkeep.check() == []

        store.report("fixture", tmp_path / "report.html")
        store.strip("fixture", lesion_id, tmp_path / "strip.png")
        store.export(tmp_path / "masks.zip", format="masks")
        eye_record = store.record("fixture").eye(None)
        assert all(
            observation.outline
            for visit_record in eye_record.visits
            for observation in visit_record.observations
            if observation.photo
        )
        assert eye_record.rules == 1
        interval_record = eye_record.intervals[0]
        assert len(interval_record.change_map.gained) == interval_record.interval.new
        assert_schema_0001_results(store)


def test_schema_0001_outlines_match_included_observations(tmp_path):
    with tracker.Store(copy_fixture_database(tmp_path)) as store:
        eye_record = store.record("fixture").eye(None)

    for visit_record in eye_record.visits:
        (photo,) = visit_record.photographs
        included_observations = [
            observation
            for observation in visit_record.observations
            if observation.photo and observation.status not in EXCLUDED_STATUSES
        ]
        assert len(photo.included_outlines) == len(included_observations)
    field_changes = eye_record.intervals[0].change_map.field_changes
    assert None not in field_changes
    assert max(field_changes) > 0


def test_schema_0001_upgrade_fills_new_columns_consistently(database_url, tmp_path):
    url = create_released_database(database_url, tmp_path, INSERT_UNDONE_DECISION_SQL)
    with tracker.Store(url) as store:
        before, after = store.history("fixture")
        (interval,) = store.progress("fixture")
        undone_decision = store.corrections("fixture")[2]

    assert before.questionable_count == 2
    assert after.questionable_count == 1
    assert before.involvement == "within_500um"
    assert after.involvement == "within_500um"
    assert interval.area_before_mm2 == before.area_mm2
    assert interval.count_after == after.lesion_count

    area_change_mm2 = interval.gained_mm2 - interval.lost_mm2 + interval.remeasured_mm2
    assert before.area_mm2 + area_change_mm2 == pytest.approx(after.area_mm2)
    added_count = interval.new + interval.split
    removed_count = interval.resolved + interval.merged
    count_change = added_count - removed_count + interval.remeasured_count
    assert before.lesion_count + count_change == after.lesion_count

    assert undone_decision.undone_by == "Bo"
    assert undone_decision.photo == 2
    with closing(Database(url)) as database, database.transaction("read") as connection:
        assert len(connection.exec_driver_sql(read_documented_query()).all()) > 0


def test_schema_0001_reanalysis_preserves_lesion_ids_decisions_and_sign_off(
    database_url, simulated_series, tmp_path
):
    with tracker.Store(create_released_database(database_url, tmp_path)) as store:
        large_lesions = store.lesions("fixture", min_area_mm2=0.006)
        large_lesion_ids = {lesion.lesion for lesion in large_lesions}
        expected_sign_off = store.history("fixture")[-1].signed
        rejected_lesion_id = store.corrections("fixture")[0].lesion

        ingested = store.ingest("fixture", simulated_series[-1].photograph, date="2026-06-01")
        assert ingested.status == "stored"
        assert "analysed again" in ingested.warnings[-1]
        assert large_lesion_ids <= {lesion.lesion for lesion in store.lesions("fixture")}
        observations = store.observations("fixture", rejected_lesion_id)
        assert {observation.status for observation in observations} == {"rejected"}

        last_visit = store.history("fixture")[-1]
        assert last_visit.signed == expected_sign_off
        assert last_visit.revised is True
        assert "version" in last_visit.revisions[0].changes


def test_schema_0001_upgrade_preserves_held_photo_and_its_reason(database_url, tmp_path):
    url = create_released_database(database_url, tmp_path, HOLD_SECOND_PHOTO_SQL)
    with tracker.Store(url) as store:
        (held_photo,) = store.photos("fixture", status="held")
        assert "another eye" in held_photo.reason
        assert held_photo.area_mm2 is None
        (worklist_row,) = store.patients()
        assert worklist_row.verdict == "not_comparable"
        assert worklist_row.held == 1

        assert store.amend(held_photo.photo, accept=True).status == "stored"
        assert store.history("fixture")[-1].signed["by"] == "fixture"


def test_schema_0001_upgrade_indexes_dicom_identifiers(database_url, first_photo, tmp_path):
    tags = {"SOPInstanceUID": "1.2.3", "AccessionNumber": "A-77", "PatientID": "7"}
    dicom_path = write_dicom(tmp_path / "original", load_image(first_photo)[:300, :300], **tags)
    # Both photographs get one instance UID: that release stored it again if any tag had changed.
    setup_sql = f"""
        UPDATE originals SET content = x'{dicom_path.read_bytes().hex()}';
        UPDATE photographs SET dicom = '{{"PatientID": "7"}}';
    """
    with tracker.Store(create_released_database(database_url, tmp_path, setup_sql)) as store:
        identifiers = [(photo.accession, photo.instance_uid) for photo in store.photos()]
        assert identifiers == [("A-77", "1.2.3")] * 2

        modified_path = replace_dicom_tags(dicom_path, tmp_path / "modified", PatientID="8")
        with pytest.raises(tracker.InputError, match="already stored under 'fixture'"):
            store.ingest("bob", modified_path)


def test_schema_0001_backup_is_restored_and_upgraded_without_modifying_it(tmp_path):
    backup_path = copy_fixture_database(tmp_path)
    database_path = tmp_path / "clinic.db"
    tracker.Store.restore(backup_path, database_path)
    assert backup_path.read_bytes() == (FIXTURES_DIRECTORY / backup_path.name).read_bytes()
    with tracker.Store(database_path) as store:
        assert_schema_0001_results(store)
