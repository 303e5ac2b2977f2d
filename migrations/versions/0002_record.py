"""Add complete eye records, demographics, accounts, and the tables for exchange with an archive.

No stored result is recomputed from its images: the new columns are derived from existing ones. The
new worklist columns are left NULL, and `Store` populates them when it finds them NULL.
"""

import io
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

JSON = sa.JSON(none_as_null=True)
TIMESTAMP = sa.DateTime(timezone=True)
ADDED_COLUMNS: dict[str, dict[str, Any]] = {
    "patients": {
        **dict.fromkeys(("attention", "involvement", "full_name", "name_key", "sex"), sa.Text()),
        **dict.fromkeys(("to_review", "first_visit"), sa.Boolean()),
        "born": sa.Date(),
        "entered": JSON,
    },
    "notes": {"kind": sa.Text()},
    "field_areas": {"area_observed_mm2": sa.Float()},
    "eyes": {"rules": sa.Integer(), "checkpoint": JSON},
    "measurements": {
        "questionable_count": sa.Integer(),
        "area_observed_mm2": sa.Float(),
        "photographs": JSON,
    },
    "intervals": {
        "split": sa.Integer(),
        "merged": sa.Integer(),
        "remeasured_count": sa.Integer(),
        "remeasured_mm2": sa.Float(),
        "change_map": JSON,
    },
    "observations": {"outline": JSON},
    "corrections": {"places": JSON, "visit_photos": JSON, "mask": sa.LargeBinary()},
}
DICOM_KEYWORDS_BY_COLUMN = {
    "dicom_id": "PatientID",
    "issuer": "IssuerOfPatientID",
    "accession": "AccessionNumber",
    "study_uid": "StudyInstanceUID",
    "series_uid": "SeriesInstanceUID",
    "instance_uid": "SOPInstanceUID",
}
MAX_IDENTIFIER_LENGTH = 200
DROPPED_COLUMNS = {
    "eyes": ["inputs"],
    "photographs": ["lesion_count", "area_mm2"],
    "corrections": ["undone"],
}

FROM_LESION_OBSERVATIONS = "FROM observations o JOIN lesions l ON l.id = o.lesion_id"
UPDATE_MEASUREMENTS = f"""
UPDATE measurements SET
    questionable_count = CASE WHEN lesion_count IS NOT NULL THEN (
        SELECT count(*) {FROM_LESION_OBSERVATIONS}
        WHERE l.eye_id = measurements.eye_id AND o.visit_id = measurements.visit_id
            AND o.status = 'questionable' AND o.photograph_id IS NOT NULL
    ) END,
    area_observed_mm2 = area_mm2 - area_carried_mm2,
    involvement = CASE
        WHEN fovea_distance_mm <= 0.5 THEN 'within_500um'
        WHEN fovea_distance_mm <= 1.8 THEN 'within_1dd'
        WHEN NOT macula_seen THEN 'unknown'
        WHEN lesion_count > 0 THEN 'elsewhere'
        ELSE 'none'
    END
"""
UPDATE_FIELD_AREAS = """
UPDATE field_areas SET area_observed_mm2 = area_mm2 WHERE area_mm2 = 0 OR (
    SELECT area_carried_mm2 FROM measurements m
    WHERE m.eye_id = field_areas.eye_id AND m.visit_id = field_areas.visit_id
) = 0
"""
# A template that takes the column to select and the visit id.
SELECT_MEASUREMENT = (
    "(SELECT {} FROM measurements m WHERE m.eye_id = intervals.eye_id AND m.visit_id = {})"
)
# Whether the visit `v` is after an interval's first visit, and no later than its last.
IS_VISIT_IN_INTERVAL = """
    (v.date, v.batch) > (SELECT date, batch FROM visits WHERE id = intervals.from_visit_id)
    AND (v.date, v.batch) <= (SELECT date, batch FROM visits WHERE id = intervals.visit_id)
"""
UPDATE_INTERVAL_TOTALS = f"""
UPDATE intervals SET
    area_before_mm2 = {SELECT_MEASUREMENT.format("area_mm2", "intervals.from_visit_id")},
    area_after_mm2 = {SELECT_MEASUREMENT.format("area_mm2", "intervals.visit_id")},
    count_before = {SELECT_MEASUREMENT.format("lesion_count", "intervals.from_visit_id")},
    count_after = {SELECT_MEASUREMENT.format("lesion_count", "intervals.visit_id")},
    gained_mm2 = coalesce(gained_mm2, 0),
    lost_mm2 = coalesce(lost_mm2, 0),
    "new" = coalesce("new", 0),
    resolved = coalesce(resolved, 0),
    merged = (
        SELECT count(*) {FROM_LESION_OBSERVATIONS} JOIN visits v ON v.id = o.visit_id
        WHERE l.eye_id = intervals.eye_id AND o.status = 'merged' AND {IS_VISIT_IN_INTERVAL}
    ),
    split = (
        SELECT count(DISTINCT l.id) {FROM_LESION_OBSERVATIONS} JOIN visits v ON v.id = o.visit_id
        WHERE l.eye_id = intervals.eye_id AND l.split_from IS NOT NULL AND v.date = l.first_seen
            AND o.status NOT IN ('questionable', 'rejected') AND {IS_VISIT_IN_INTERVAL}
    )
"""
UPDATE_INTERVAL_RESIDUALS = """
UPDATE intervals SET
    remeasured_mm2 = area_after_mm2 - area_before_mm2 - gained_mm2 + lost_mm2,
    remeasured_count = count_after - count_before - "new" + resolved - split + merged
"""
# A template that takes the column to select from the last undo of the correction `c`.
SELECT_LAST_UNDO = (
    "(SELECT {} FROM audit_log a WHERE a.correction_id = c.id AND a.action = 'undo' "
    "ORDER BY a.id DESC LIMIT 1)"
)
INSERT_UNDOINGS = f"""
INSERT INTO undoings (correction_id, "by", at)
SELECT id, coalesce({SELECT_LAST_UNDO.format('a."by"')}, 'unknown'),
    coalesce({SELECT_LAST_UNDO.format("a.at")}, at)
FROM corrections c WHERE undone
"""


def upgrade() -> None:
    for table, columns in ADDED_COLUMNS.items():
        for name, column_type in columns.items():
            op.add_column(table, sa.Column(name, column_type))
    involvement = sa.Column("involvement", sa.Text(), nullable=False, server_default="unknown")
    op.add_column("measurements", involvement)
    op.create_index(op.f("ix_patients_attention"), "patients", ["attention"])
    _create_record_tables()
    _create_account_tables()
    _create_exchange_tables()
    op.execute("UPDATE eyes SET rules = 1 WHERE inputs IS NOT NULL")
    for statement in (
        UPDATE_MEASUREMENTS,
        UPDATE_FIELD_AREAS,
        UPDATE_INTERVAL_TOTALS,
        UPDATE_INTERVAL_RESIDUALS,
        INSERT_UNDOINGS,
    ):
        op.execute(statement)
    _fill_decision_references(op.get_bind())
    _create_instance_table(op.get_bind())
    for table, names in DROPPED_COLUMNS.items():
        for name in names:
            op.drop_column(table, name)


def _define_required(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def _define_nullable(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type) for name in names]


def _create_table(
    name: str,
    *columns: sa.Column[Any],
    primary_key: Sequence[str] = ("id",),
    foreign_keys: Mapping[str, str] = {},
    unique: Sequence[str] = (),
    indexed: Sequence[str] = (),
) -> sa.Table:
    """Create a table with its constraints and indexes.

    Parameters
    ----------
    primary_key : sequence of str
        The primary key columns. The default adds an autoincrementing `id` column.
    foreign_keys : mapping of str to str
        The table that each column references. Deletes cascade, except for a self-reference.
    unique : sequence of str
        The columns of one unique constraint.
    indexed : sequence of str
        The columns that each get an index.
    """
    has_id_column = tuple(primary_key) == ("id",)
    schema_items: list[Any] = []
    if has_id_column:
        schema_items.extend(_define_required(sa.Integer, "id"))
    schema_items.extend(columns)
    schema_items.append(sa.PrimaryKeyConstraint(*primary_key, name=op.f(f"pk_{name}")))
    for column, referenced_table in foreign_keys.items():
        foreign_key = sa.ForeignKeyConstraint(
            [column],
            [f"{referenced_table}.id"],
            name=op.f(f"fk_{name}_{column}"),
            ondelete="SET NULL" if referenced_table == name else "CASCADE",
        )
        schema_items.append(foreign_key)
    if unique:
        constraint_name = op.f("_".join(["uq", name, *unique]))
        schema_items.append(sa.UniqueConstraint(*unique, name=constraint_name))
    table = op.create_table(name, *schema_items, sqlite_autoincrement=has_id_column)
    for column in indexed:
        op.create_index(op.f(f"ix_{name}_{column}"), name, [column])
    return table


def _create_record_tables() -> None:
    _create_table(
        "undoings",
        *_define_required(sa.Integer, "correction_id"),
        *_define_required(sa.Text, "by"),
        *_define_required(TIMESTAMP, "at"),
        primary_key=["correction_id"],
        foreign_keys={"correction_id": "corrections"},
    )
    _create_table(
        "revisions",
        *_define_required(sa.Integer, "correction_id"),
        *_define_required(JSON, "changes"),
        *_define_required(sa.Text, "by", "action"),
        *_define_required(TIMESTAMP, "at"),
        *_define_nullable(sa.Integer, "photo", "correction"),
        foreign_keys={"correction_id": "corrections"},
        indexed=["correction_id"],
    )
    _create_table(
        "clinical_values",
        *_define_required(sa.Integer, "patient_id"),
        *_define_required(sa.Date, "date"),
        *_define_nullable(sa.Text, "eye"),
        *_define_required(sa.Text, "name", "unit", "text"),
        *_define_required(sa.Float, "value"),
        foreign_keys={"patient_id": "patients"},
        indexed=["patient_id"],
    )


def _create_account_tables() -> None:
    _create_table(
        "accounts",
        *_define_required(sa.Text, "key", "name", "role", "password_hash"),
        *_define_required(sa.Boolean, "disabled"),
        unique=["key"],
    )
    _create_table(
        "sign_ins",
        *_define_required(sa.Integer, "account_id"),
        *_define_required(sa.Text, "digest"),
        *_define_required(TIMESTAMP, "expires_at"),
        foreign_keys={"account_id": "accounts"},
        unique=["digest"],
    )


def _create_exchange_tables() -> None:
    _create_table(
        "refusals",
        *_define_required(sa.Text, "source", "key", "file", "reason"),
        *_define_nullable(sa.Integer, "photograph_id"),
        *_define_nullable(sa.Text, "patient"),
        *_define_required(TIMESTAMP, "at"),
        *_define_nullable(sa.LargeBinary, "content"),
        foreign_keys={"photograph_id": "photographs"},
        unique=["source"],
        indexed=["key", "photograph_id"],
    )
    _create_table(
        "inboxes", *_define_required(sa.Text, "host", "path"), primary_key=["host", "path"]
    )
    _create_table(
        "watched_files",
        *_define_required(sa.Text, "fingerprint"),
        *_define_required(TIMESTAMP, "at"),
        primary_key=["fingerprint"],
    )
    _create_table(
        "sent_reports",
        *_define_required(sa.Integer, "patient_id", "visit"),
        *_define_nullable(sa.Integer, "replaced_by"),
        *_define_required(sa.Text, "archive", "digest", "study_uid", "series_uid", "instance_uid"),
        *_define_required(TIMESTAMP, "made_at"),
        *_define_required(sa.Boolean, "tried"),
        *_define_nullable(TIMESTAMP, "sent_at"),
        *_define_nullable(sa.Text, "problem"),
        *_define_required(sa.LargeBinary, "content"),
        foreign_keys={"patient_id": "patients", "replaced_by": "sent_reports"},
        indexed=["patient_id", "replaced_by", "sent_at"],
    )
    _create_table(
        "archives",
        *_define_required(sa.Text, "title"),
        *_define_required(sa.Integer, "after"),
        primary_key=["title"],
    )
    _create_table(
        "dispatches",
        *_define_required(sa.Integer, "correction_id"),
        *_define_required(sa.Text, "archive"),
        primary_key=["correction_id", "archive"],
        foreign_keys={"correction_id": "corrections"},
    )


def _create_instance_table(connection: sa.Connection) -> None:
    """Create the `instances` table, and insert the identifiers of each stored DICOM file."""
    instances = _create_table(
        "instances",
        *_define_required(sa.Integer, "photograph_id", "repeat"),
        *_define_nullable(sa.Text, *DICOM_KEYWORDS_BY_COLUMN),
        primary_key=["photograph_id"],
        foreign_keys={"photograph_id": "photographs"},
        unique=["instance_uid", "repeat"],
        # The unique constraint already indexes `instance_uid`.
        indexed=[column for column in DICOM_KEYWORDS_BY_COLUMN if column != "instance_uid"],
    )
    uid_counts: Counter[str | None] = Counter()
    dicom_photos_query = sa.text("SELECT id FROM photographs WHERE dicom IS NOT NULL ORDER BY id")
    content_query = sa.text("SELECT content FROM originals WHERE photograph_id = :id")
    for photo_id in connection.scalars(dicom_photos_query).all():
        content = connection.scalar(content_query, {"id": photo_id})
        identifiers = _read_instance_identifiers(content)
        instance_uid = identifiers["instance_uid"]
        statement = instances.insert().values(
            photograph_id=photo_id, repeat=uid_counts[instance_uid], **identifiers
        )
        connection.execute(statement)
        uid_counts[instance_uid] += 1


def _read_instance_identifiers(content: bytes) -> dict[str, str | None]:
    """Return the identifier columns of `instances` for a DICOM file, with None where missing."""
    import pydicom

    identifiers = {}
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=True)
            for column, keyword in DICOM_KEYWORDS_BY_COLUMN.items():
                text = str(dataset.get(keyword) or "").replace("\0", "").strip()
                identifiers[column] = text[:MAX_IDENTIFIER_LENGTH] or None
    except Exception:  # A corrupt file must not prevent its database from opening.
        return dict.fromkeys(DICOM_KEYWORDS_BY_COLUMN)
    return identifiers


def _fill_decision_references(connection: sa.Connection) -> None:
    """Populate `visit_photos` of baselines and sign-offs, and `places` of other decisions."""
    corrections = sa.table(
        "corrections",
        sa.column("id"),
        sa.column("kind"),
        sa.column("photo"),
        sa.column("detail", JSON),
        sa.column("places", JSON),
        sa.column("visit_photos", JSON),
    )
    for decision in connection.execute(sa.select(corrections)).all():
        values: dict[str, list[Any]] = {}
        if decision.kind in ("baseline", "sign_off"):
            values["visit_photos"] = _list_visit_photos(connection, decision)
        else:
            values["places"] = _list_regions(connection, decision)
        statement = corrections.update().where(corrections.c.id == decision.id).values(values)
        connection.execute(statement)


def _list_visit_photos(connection: sa.Connection, decision: sa.Row[Any]) -> list[int]:
    """List the photograph ids of the decision's eye and visit, starting with `decision.photo`."""
    query = sa.text(
        """
        SELECT p.id FROM corrections c
        JOIN visits v ON (v.patient_id, v.date, v.batch) = (c.patient_id, c.date, c.batch)
        JOIN photographs p ON p.visit_id = v.id JOIN eyes e ON e.id = p.eye_id
        WHERE c.id = :id AND e.side = c.eye AND p.status = 'stored' ORDER BY p.id
        """
    )
    photo_ids = set(connection.scalars(query, {"id": decision.id}))
    other_photo_ids = sorted(photo_ids - {decision.photo})
    if decision.photo is None:
        return other_photo_ids
    return [decision.photo, *other_photo_ids]


def _list_regions(connection: sa.Connection, decision: sa.Row[Any]) -> list[list[Any]]:
    """List [photo id, x, y, radius] for a correction, then for each observation of its lesions.

    Its lesions are the one that it names, and those that it rejected within its circle.
    """
    query = sa.text(
        """
        SELECT photograph_id, x, y FROM observations
        WHERE photograph_id IS NOT NULL AND (status = 'rejected') = :is_rejection AND (
            lesion_id = :lesion OR lesion_id IN (
                SELECT lesion_id FROM observations WHERE photograph_id = :photo
                    AND (x - :x) * (x - :x) + (y - :y) * (y - :y) < :squared_radius
            )
        )
        """
    )
    x = decision.detail["x"]
    y = decision.detail["y"]
    radius = decision.detail.get("radius", 0.0)
    parameters = {
        "lesion": decision.detail.get("lesion", 0),
        "is_rejection": decision.kind == "reject",
        "photo": decision.photo,
        "x": x,
        "y": y,
        "squared_radius": radius**2,
    }
    regions = [[decision.photo, x, y, radius]]
    for observation in connection.execute(query, parameters):
        regions.append([observation.photograph_id, observation.x, observation.y, 0.0])
    return regions
