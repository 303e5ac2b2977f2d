"""Create the initial schema."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "audit_log",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Integer()),
        sa.Column("photograph_id", sa.Integer()),
        sa.Column("correction_id", sa.Integer()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit_log")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "backups",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_backups")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "patients",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("visits", sa.Integer(), nullable=False),
        sa.Column("held", sa.Integer(), nullable=False),
        sa.Column("urgency", sa.Integer(), nullable=False),
        sa.Column("last_visit", sa.Date()),
        sa.Column("verdict", sa.Text()),
        sa.Column("verdict_since_baseline", sa.Text()),
        sa.Column("flag", sa.Text()),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_patients")),
        sa.UniqueConstraint("key", name=op.f("uq_patients_key")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_patients_urgency_key"), "patients", ["urgency", "key"])
    op.create_table(
        "settings",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_settings")),
    )
    op.create_table(
        "eyes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("inputs", sa.Text()),
        sa.CheckConstraint("side IN ('left', 'right')", name=op.f("ck_eyes_side")),
        sa.ForeignKeyConstraint(
            ["patient_id"], ["patients.id"], name=op.f("fk_eyes_patient_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_eyes")),
        sa.UniqueConstraint("patient_id", "side", name=op.f("uq_eyes_patient_id_side")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "notes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("date", sa.Date(), nullable=False),
        sa.Column("eye", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("treatment", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["patient_id"], ["patients.id"], name=op.f("fk_notes_patient_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_notes")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_notes_patient_id"), "notes", ["patient_id"])
    op.create_table(
        "visits",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("date", sa.Date(), nullable=False),
        sa.Column("batch", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["patient_id"], ["patients.id"], name=op.f("fk_visits_patient_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_visits")),
        sa.UniqueConstraint(
            "patient_id", "date", "batch", name=op.f("uq_visits_patient_id_date_batch")
        ),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "field_areas",
        sa.Column("eye_id", sa.Integer(), nullable=False),
        sa.Column("visit_id", sa.Integer(), nullable=False),
        sa.Column("field", sa.Text(), nullable=False),
        sa.Column("area_mm2", sa.Float()),
        sa.Column("coverage", sa.Float()),
        sa.ForeignKeyConstraint(
            ["eye_id"], ["eyes.id"], name=op.f("fk_field_areas_eye_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["visit_id"], ["visits.id"], name=op.f("fk_field_areas_visit_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("eye_id", "visit_id", "field", name=op.f("pk_field_areas")),
    )
    op.create_index(op.f("ix_field_areas_visit_id"), "field_areas", ["visit_id"])
    op.create_table(
        "intervals",
        sa.Column("eye_id", sa.Integer(), nullable=False),
        sa.Column("visit_id", sa.Integer(), nullable=False),
        sa.Column("since", sa.Text(), nullable=False),
        sa.Column("from_visit_id", sa.Integer(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("flag", sa.Text()),
        sa.Column("count_before", sa.Integer()),
        sa.Column("count_after", sa.Integer()),
        sa.Column("new", sa.Integer()),
        sa.Column("resolved", sa.Integer()),
        sa.Column("grown", sa.Integer()),
        sa.Column("shrunk", sa.Integer()),
        sa.Column("not_assessable", sa.Integer()),
        sa.Column("area_before_mm2", sa.Float()),
        sa.Column("area_after_mm2", sa.Float()),
        sa.Column("gained_mm2", sa.Float()),
        sa.Column("lost_mm2", sa.Float()),
        sa.Column("smallest_change_mm2", sa.Float()),
        sa.Column("rate_mm2_per_year", sa.Float()),
        sa.Column("macula_compared", sa.Float()),
        sa.ForeignKeyConstraint(
            ["eye_id"], ["eyes.id"], name=op.f("fk_intervals_eye_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["from_visit_id"],
            ["visits.id"],
            name=op.f("fk_intervals_from_visit_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["visit_id"], ["visits.id"], name=op.f("fk_intervals_visit_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("eye_id", "visit_id", "since", name=op.f("pk_intervals")),
    )
    op.create_index(op.f("ix_intervals_from_visit_id"), "intervals", ["from_visit_id"])
    op.create_index(op.f("ix_intervals_visit_id"), "intervals", ["visit_id"])
    op.create_table(
        "lesions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("eye_id", sa.Integer(), nullable=False),
        sa.Column("first_seen", sa.Date(), nullable=False),
        sa.Column("last_seen", sa.Date(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("status_since_baseline", sa.Text()),
        sa.Column("field", sa.Text()),
        sa.Column("area_mm2", sa.Float()),
        sa.Column("fovea_distance_mm", sa.Float()),
        sa.Column("peak_area_mm2", sa.Float(), nullable=False),
        sa.Column("x_mm", sa.Float(), nullable=False),
        sa.Column("y_mm", sa.Float(), nullable=False),
        sa.Column("split_from", sa.Integer()),
        sa.Column("merged_into", sa.Integer()),
        sa.Column("needs_review", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["eye_id"], ["eyes.id"], name=op.f("fk_lesions_eye_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["merged_into"],
            ["lesions.id"],
            name=op.f("fk_lesions_merged_into"),
            ondelete="SET NULL",
        ),
        sa.ForeignKeyConstraint(
            ["split_from"], ["lesions.id"], name=op.f("fk_lesions_split_from"), ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_lesions")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_lesions_eye_id"), "lesions", ["eye_id"])
    op.create_index(op.f("ix_lesions_merged_into"), "lesions", ["merged_into"])
    op.create_index(op.f("ix_lesions_split_from"), "lesions", ["split_from"])
    op.create_table(
        "measurements",
        sa.Column("eye_id", sa.Integer(), nullable=False),
        sa.Column("visit_id", sa.Integer(), nullable=False),
        sa.Column("lesion_count", sa.Integer()),
        sa.Column("dme_grade", sa.Integer()),
        sa.Column("machine_lesion_count", sa.Integer()),
        sa.Column("area_mm2", sa.Float()),
        sa.Column("area_low_mm2", sa.Float()),
        sa.Column("area_high_mm2", sa.Float()),
        sa.Column("area_carried_mm2", sa.Float()),
        sa.Column("machine_area_mm2", sa.Float()),
        sa.Column("fovea_distance_mm", sa.Float()),
        sa.Column("coverage", sa.Float()),
        sa.Column("macula_seen", sa.Boolean(), nullable=False),
        sa.Column("is_baseline", sa.Boolean(), nullable=False),
        sa.Column("quality", sa.Float(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text()),
        sa.Column("machine_verdict", sa.Text()),
        sa.ForeignKeyConstraint(
            ["eye_id"], ["eyes.id"], name=op.f("fk_measurements_eye_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["visit_id"], ["visits.id"], name=op.f("fk_measurements_visit_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("eye_id", "visit_id", name=op.f("pk_measurements")),
    )
    op.create_index(op.f("ix_measurements_visit_id"), "measurements", ["visit_id"])
    op.create_table(
        "photographs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("visit_id", sa.Integer(), nullable=False),
        sa.Column("eye_id", sa.Integer()),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("file", sa.Text(), nullable=False),
        sa.Column("date_source", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("hold", sa.Text()),
        sa.Column("accepted", sa.Boolean(), nullable=False),
        sa.Column("needs_date", sa.Boolean(), nullable=False),
        sa.Column("dicom", sa.JSON(none_as_null=True)),
        sa.Column("extra", sa.JSON(none_as_null=True)),
        sa.Column("ingested_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("lesion_count", sa.Integer()),
        sa.Column("area_mm2", sa.Float()),
        sa.CheckConstraint(
            "status IN ('stored', 'held', 'removed')", name=op.f("ck_photographs_status")
        ),
        sa.ForeignKeyConstraint(
            ["eye_id"], ["eyes.id"], name=op.f("fk_photographs_eye_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["visit_id"], ["visits.id"], name=op.f("fk_photographs_visit_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_photographs")),
        sa.UniqueConstraint("sha256", name=op.f("uq_photographs_sha256")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_photographs_eye_id"), "photographs", ["eye_id"])
    op.create_index(op.f("ix_photographs_visit_id"), "photographs", ["visit_id"])
    op.create_table(
        "analyses",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("photograph_id", sa.Integer(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("camera", sa.Text(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.Column("facts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("outlines", sa.LargeBinary(), nullable=False),
        sa.Column("maps", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["photograph_id"],
            ["photographs.id"],
            name=op.f("fk_analyses_photograph_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_analyses")),
        sa.UniqueConstraint("photograph_id", name=op.f("uq_analyses_photograph_id")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "comparisons",
        sa.Column("first_id", sa.Integer(), nullable=False),
        sa.Column("second_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("result", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(
            ["first_id"],
            ["photographs.id"],
            name=op.f("fk_comparisons_first_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["second_id"],
            ["photographs.id"],
            name=op.f("fk_comparisons_second_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "first_id", "second_id", "kind", "stamp", name=op.f("pk_comparisons")
        ),
    )
    op.create_index(op.f("ix_comparisons_second_id"), "comparisons", ["second_id"])
    op.create_table(
        "corrections",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Integer(), nullable=False),
        sa.Column("photo", sa.Integer()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("eye", sa.Text(), nullable=False),
        sa.Column("batch", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("date", sa.Date(), nullable=False),
        sa.Column("detail", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("undone", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["patient_id"],
            ["patients.id"],
            name=op.f("fk_corrections_patient_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["photo"], ["photographs.id"], name=op.f("fk_corrections_photo"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_corrections")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_corrections_patient_id"), "corrections", ["patient_id"])
    op.create_index(op.f("ix_corrections_photo"), "corrections", ["photo"])
    op.create_table(
        "observations",
        sa.Column("lesion_id", sa.Integer(), nullable=False),
        sa.Column("visit_id", sa.Integer(), nullable=False),
        sa.Column("photograph_id", sa.Integer()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("field", sa.Text()),
        sa.Column("area_mm2", sa.Float()),
        sa.Column("fovea_distance_mm", sa.Float()),
        sa.Column("x", sa.Float()),
        sa.Column("y", sa.Float()),
        sa.ForeignKeyConstraint(
            ["lesion_id"],
            ["lesions.id"],
            name=op.f("fk_observations_lesion_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["photograph_id"],
            ["photographs.id"],
            name=op.f("fk_observations_photograph_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["visit_id"], ["visits.id"], name=op.f("fk_observations_visit_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("lesion_id", "visit_id", name=op.f("pk_observations")),
    )
    op.create_index(op.f("ix_observations_photograph_id"), "observations", ["photograph_id"])
    op.create_index(op.f("ix_observations_visit_id"), "observations", ["visit_id"])
    op.create_table(
        "originals",
        sa.Column("photograph_id", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["photograph_id"],
            ["photographs.id"],
            name=op.f("fk_originals_photograph_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("photograph_id", name=op.f("pk_originals")),
    )
    op.create_table(
        "registrations",
        sa.Column("first_id", sa.Integer(), nullable=False),
        sa.Column("second_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("stamp", sa.Text(), nullable=False),
        sa.Column("result", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(
            ["first_id"],
            ["photographs.id"],
            name=op.f("fk_registrations_first_id"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["second_id"],
            ["photographs.id"],
            name=op.f("fk_registrations_second_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "first_id", "second_id", "kind", "stamp", name=op.f("pk_registrations")
        ),
    )
    op.create_index(op.f("ix_registrations_second_id"), "registrations", ["second_id"])
    op.create_table(
        "landmarks",
        sa.Column("analysis_id", sa.Integer(), nullable=False),
        sa.Column("disc_x", sa.Float()),
        sa.Column("disc_y", sa.Float()),
        sa.Column("fovea_x", sa.Float()),
        sa.Column("fovea_y", sa.Float()),
        sa.Column("vessels", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["analysis_id"],
            ["analyses.id"],
            name=op.f("fk_landmarks_analysis_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("analysis_id", name=op.f("pk_landmarks")),
    )
    settings = sa.table("settings", sa.column("name"), sa.column("value"))
    op.bulk_insert(settings, [{"name": "pseudonym_secret", "value": secrets.token_hex(32)}])
    _make_audit_log_append_only()


def _make_audit_log_append_only() -> None:
    """Create triggers that reject any update or deletion in the audit log."""
    error_message = "'the audit log is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for action in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER audit_log_no_{action} BEFORE {action} ON audit_log "
                f"BEGIN SELECT RAISE(ABORT, {error_message}); END"
            )
    else:
        op.execute(
            "CREATE OR REPLACE FUNCTION audit_log_refuse() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {error_message}; END $$"
        )
        op.execute(
            "CREATE TRIGGER audit_log_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_log "
            "EXECUTE FUNCTION audit_log_refuse()"
        )
