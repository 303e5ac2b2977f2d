"""Table definitions. Only the migrations create tables; a test checks that the two agree."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import Boolean, Column, Date, Float, Integer, LargeBinary, Text, UniqueConstraint

MAX_ROW_ID = 2**31 - 1  # The largest value of a Postgres INTEGER.

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)
JSON = sa.JSON(none_as_null=True)
TIMESTAMP = sa.DateTime(timezone=True)


def _define_foreign_key(
    name: str, table: str, *, on_delete: str = "CASCADE", nullable: bool = False, **options: Any
) -> Column[int]:
    """Define a column that references the `id` column of `table`."""
    foreign_key = sa.ForeignKey(f"{table}.id", ondelete=on_delete)
    return Column(name, Integer, foreign_key, nullable=nullable, **options)


def _define_table_with_id(name: str, *schema_items: Any) -> sa.Table:
    """Define a table whose `id` values are never reused, for which SQLite needs AUTOINCREMENT."""
    id_column = Column("id", Integer, primary_key=True)
    return sa.Table(name, metadata, id_column, *schema_items, sqlite_autoincrement=True)


def _define_photo_pair_table(name: str) -> sa.Table:
    """Define a table that caches one result for each ordered pair of photographs."""
    return sa.Table(
        name,
        metadata,
        _define_foreign_key("first_id", "photographs", primary_key=True),
        _define_foreign_key("second_id", "photographs", primary_key=True, index=True),
        Column("kind", Text, primary_key=True),
        Column("stamp", Text, primary_key=True),  # Identifies the inputs of the result.
        Column("result", JSON),  # NULL if the photographs do not match.
    )


def _define_eye_visit_table(name: str, *schema_items: Any) -> sa.Table:
    """Define a table whose primary key starts with an eye and a visit."""
    return sa.Table(
        name,
        metadata,
        _define_foreign_key("eye_id", "eyes", primary_key=True),
        _define_foreign_key("visit_id", "visits", primary_key=True, index=True),
        *schema_items,
    )


patients = _define_table_with_id(
    "patients",
    Column("key", Text, nullable=False, unique=True),  # The normalized patient id.
    Column("name", Text, nullable=False),  # The patient id as it is displayed.
    Column("revision", Integer, nullable=False),  # The counter for optimistic locking.
    Column("created_at", TIMESTAMP, nullable=False),
    # The worklist's summary of the findings.
    Column("visits", Integer, nullable=False),
    Column("held", Integer, nullable=False),
    Column("urgency", Integer, nullable=False),
    Column("last_visit", Date),
    Column("verdict", Text),
    Column("verdict_since_baseline", Text),
    Column("flag", Text),
    Column("attention", Text),
    Column("involvement", Text),
    Column("to_review", Boolean),
    Column("first_visit", Boolean),
    # Demographic details: from `entered` if present there, otherwise from the photographs.
    Column("full_name", Text),
    Column("name_key", Text),
    Column("sex", Text),
    Column("born", Date),
    Column("entered", JSON),  # Manually entered details.
    sa.Index(None, "urgency", "key"),
    sa.Index(None, "attention"),
)

eyes = _define_table_with_id(
    "eyes",
    _define_foreign_key("patient_id", "patients"),
    Column("side", Text, nullable=False),
    Column("rules", Integer),  # The tracking version of the record; NULL if there is no visit.
    Column("checkpoint", JSON),  # The tracking state at the last visit, from which to resume.
    UniqueConstraint("patient_id", "side"),
    sa.CheckConstraint("side IN ('left', 'right')", name="side"),
)

visits = _define_table_with_id(
    "visits",
    _define_foreign_key("patient_id", "patients"),
    Column("date", Date, nullable=False),
    Column("batch", Text, nullable=False),  # Empty unless the photographs are undated.
    UniqueConstraint("patient_id", "date", "batch"),
)

photographs = _define_table_with_id(
    "photographs",
    _define_foreign_key("visit_id", "visits", index=True),
    _define_foreign_key("eye_id", "eyes", nullable=True, index=True),
    Column("sha256", Text, nullable=False, unique=True),
    Column("file", Text, nullable=False),
    Column("date_source", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("hold", Text),
    Column("accepted", Boolean, nullable=False),  # Whether it was accepted manually.
    Column("needs_date", Boolean, nullable=False),
    Column("dicom", JSON),
    Column("extra", JSON),  # Additional manifest columns.
    Column("ingested_at", TIMESTAMP, nullable=False),
    sa.CheckConstraint("status IN ('stored', 'held', 'removed')", name="status"),
)

originals = sa.Table(
    "originals",
    metadata,
    _define_foreign_key("photograph_id", "photographs", primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

instances = sa.Table(
    "instances",
    metadata,
    _define_foreign_key("photograph_id", "photographs", primary_key=True),
    Column("dicom_id", Text),
    Column("issuer", Text),
    Column("accession", Text),
    Column("study_uid", Text),
    Column("series_uid", Text),
    Column("instance_uid", Text),
    Column("repeat", Integer, nullable=False),  # Distinguishes files with one `instance_uid`.
    UniqueConstraint("instance_uid", "repeat"),
    sa.Index(None, "dicom_id"),
    sa.Index(None, "issuer"),
    sa.Index(None, "accession"),
    sa.Index(None, "study_uid"),
    sa.Index(None, "series_uid"),
)

analyses = _define_table_with_id(
    "analyses",
    _define_foreign_key("photograph_id", "photographs", unique=True),
    Column("method", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("camera", Text, nullable=False),
    Column("problem", Text),  # The reason why the photograph is ungradable.
    Column("facts", JSON, nullable=False),  # The analysis metadata.
    Column("outlines", LargeBinary, nullable=False),
    Column("maps", LargeBinary, nullable=False),
)

landmarks = sa.Table(
    "landmarks",
    metadata,
    _define_foreign_key("analysis_id", "analyses", primary_key=True),
    Column("disc_x", Float),
    Column("disc_y", Float),
    Column("fovea_x", Float),
    Column("fovea_y", Float),
    Column("vessels", LargeBinary, nullable=False),  # Serialized vessel keypoints.
)

registrations = _define_photo_pair_table("registrations")
comparisons = _define_photo_pair_table("comparisons")

measurements = _define_eye_visit_table(
    "measurements",
    Column("lesion_count", Integer),
    Column("questionable_count", Integer),
    Column("dme_grade", Integer),
    Column("machine_lesion_count", Integer),
    Column("area_mm2", Float),
    Column("area_low_mm2", Float),
    Column("area_high_mm2", Float),
    Column("area_carried_mm2", Float),
    Column("machine_area_mm2", Float),
    Column("area_observed_mm2", Float),
    Column("fovea_distance_mm", Float),
    Column("coverage", Float),
    Column("involvement", Text, nullable=False, server_default="unknown"),
    Column("macula_seen", Boolean, nullable=False),
    Column("is_baseline", Boolean, nullable=False),
    Column("quality", Float, nullable=False),
    Column("camera", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("verdict", Text),
    Column("machine_verdict", Text),
    Column("photographs", JSON),  # Each photograph's projection into eye coordinates.
)

field_areas = _define_eye_visit_table(
    "field_areas",
    Column("field", Text, primary_key=True),
    Column("area_mm2", Float),
    Column("coverage", Float),
    Column("area_observed_mm2", Float),
)

intervals = _define_eye_visit_table(
    "intervals",
    Column("since", Text, primary_key=True),  # "previous" or "baseline".
    _define_foreign_key("from_visit_id", "visits", index=True),
    Column("verdict", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("flag", Text),
    Column("count_before", Integer),
    Column("count_after", Integer),
    Column("new", Integer),
    Column("resolved", Integer),
    Column("grown", Integer),
    Column("shrunk", Integer),
    Column("not_assessable", Integer),
    Column("split", Integer),
    Column("merged", Integer),
    Column("remeasured_count", Integer),
    Column("area_before_mm2", Float),
    Column("area_after_mm2", Float),
    Column("gained_mm2", Float),
    Column("lost_mm2", Float),
    Column("remeasured_mm2", Float),
    Column("smallest_change_mm2", Float),
    Column("rate_mm2_per_year", Float),
    Column("macula_compared", Float),
    Column("change_map", JSON),
)

lesions = _define_table_with_id(
    "lesions",
    _define_foreign_key("eye_id", "eyes", index=True),
    Column("first_seen", Date, nullable=False),
    Column("last_seen", Date, nullable=False),
    Column("status", Text, nullable=False),
    Column("status_since_baseline", Text),
    Column("field", Text),
    Column("area_mm2", Float),
    Column("fovea_distance_mm", Float),
    Column("peak_area_mm2", Float, nullable=False),
    Column("x_mm", Float, nullable=False),
    Column("y_mm", Float, nullable=False),
    _define_foreign_key("split_from", "lesions", on_delete="SET NULL", nullable=True, index=True),
    _define_foreign_key("merged_into", "lesions", on_delete="SET NULL", nullable=True, index=True),
    Column("needs_review", Boolean, nullable=False),
)

observations = sa.Table(
    "observations",
    metadata,
    _define_foreign_key("lesion_id", "lesions", primary_key=True),
    _define_foreign_key("visit_id", "visits", primary_key=True, index=True),
    _define_foreign_key("photograph_id", "photographs", nullable=True, index=True),
    Column("status", Text, nullable=False),
    Column("field", Text),
    Column("area_mm2", Float),
    Column("fovea_distance_mm", Float),
    Column("x", Float),
    Column("y", Float),
    Column("outline", JSON),  # NULL if unchanged since the previous visit.
)

notes = _define_table_with_id(
    "notes",
    _define_foreign_key("patient_id", "patients", index=True),
    Column("date", Date, nullable=False),
    Column("eye", Text),
    Column("kind", Text),
    Column("text", Text, nullable=False),
    Column("treatment", Boolean, nullable=False),
)

clinical_values = _define_table_with_id(
    "clinical_values",
    _define_foreign_key("patient_id", "patients", index=True),
    Column("date", Date, nullable=False),
    Column("eye", Text),
    Column("name", Text, nullable=False),
    Column("unit", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("value", Float, nullable=False),
)

corrections = _define_table_with_id(
    "corrections",
    _define_foreign_key("patient_id", "patients", index=True),
    _define_foreign_key("photo", "photographs", nullable=True, index=True),
    Column("kind", Text, nullable=False),
    Column("eye", Text, nullable=False),
    Column("batch", Text, nullable=False),
    Column("by", Text, nullable=False),
    Column("date", Date, nullable=False),
    Column("detail", JSON, nullable=False),
    Column("at", TIMESTAMP, nullable=False),
    Column("places", JSON),  # The decision's image regions.
    Column("visit_photos", JSON),
    Column("mask", LargeBinary),
)

undoings = sa.Table(
    "undoings",
    metadata,
    _define_foreign_key("correction_id", "corrections", primary_key=True),
    Column("by", Text, nullable=False),
    Column("at", TIMESTAMP, nullable=False),
)

revisions = _define_table_with_id(
    "revisions",
    _define_foreign_key("correction_id", "corrections", index=True),  # The sign-off.
    Column("changes", JSON, nullable=False),
    Column("by", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("at", TIMESTAMP, nullable=False),
    Column("photo", Integer),
    Column("correction", Integer),
)

# No foreign keys, because an entry outlives the rows that it refers to. Triggers reject every
# change to an entry.
audit_log = _define_table_with_id(
    "audit_log",
    Column("at", TIMESTAMP, nullable=False),
    Column("by", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("patient_id", Integer),
    Column("photograph_id", Integer),
    Column("correction_id", Integer),
)

accounts = _define_table_with_id(
    "accounts",
    Column("key", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("password_hash", Text, nullable=False),
    Column("disabled", Boolean, nullable=False),
)

sign_ins = _define_table_with_id(
    "sign_ins",
    _define_foreign_key("account_id", "accounts"),
    Column("digest", Text, nullable=False, unique=True),
    Column("expires_at", TIMESTAMP, nullable=False),
)

refusals = _define_table_with_id(
    "refusals",
    Column("source", Text, nullable=False, unique=True),
    # The normalized patient id. The patient may have no row in `patients`.
    Column("key", Text, nullable=False, index=True),
    # The stored photograph of which the refused file is a copy.
    _define_foreign_key("photograph_id", "photographs", nullable=True, index=True),
    Column("patient", Text),
    Column("file", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("at", TIMESTAMP, nullable=False),
    Column("content", LargeBinary),
)

inboxes = sa.Table(
    "inboxes",
    metadata,
    Column("host", Text, primary_key=True),
    Column("path", Text, primary_key=True),
)

watched_files = sa.Table(
    "watched_files",
    metadata,
    Column("fingerprint", Text, primary_key=True),
    Column("at", TIMESTAMP, nullable=False),
)

sent_reports = _define_table_with_id(
    "sent_reports",
    _define_foreign_key("patient_id", "patients", index=True),
    _define_foreign_key(
        "replaced_by", "sent_reports", on_delete="SET NULL", nullable=True, index=True
    ),
    # Not a foreign key, because a report outlives a deleted visit.
    Column("visit", Integer, nullable=False),
    Column("archive", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("study_uid", Text, nullable=False),
    Column("series_uid", Text, nullable=False),
    Column("instance_uid", Text, nullable=False),
    Column("made_at", TIMESTAMP, nullable=False),
    Column("tried", Boolean, nullable=False),
    Column("sent_at", TIMESTAMP, index=True),
    Column("problem", Text),
    Column("content", LargeBinary, nullable=False),
)

# An archive receives a report for every sign-off whose id is greater than `after`.
archives = sa.Table(
    "archives",
    metadata,
    Column("title", Text, primary_key=True),
    Column("after", Integer, nullable=False),
)

# The sign-offs that have been processed for each archive.
dispatches = sa.Table(
    "dispatches",
    metadata,
    _define_foreign_key("correction_id", "corrections", primary_key=True),
    Column("archive", Text, primary_key=True),
)

backups = _define_table_with_id(
    "backups", Column("path", Text, nullable=False), Column("at", TIMESTAMP, nullable=False)
)
settings = sa.Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
