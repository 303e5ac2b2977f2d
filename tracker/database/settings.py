"""Database-wide settings, and the UUIDs that are derived from the database's secret."""

import hmac
import uuid

import sqlalchemy as sa

from tracker.database.tables import settings


def get_setting(connection: sa.Connection, name: str) -> str:
    """Return the value of a setting."""
    query = sa.select(settings.c.value).where(settings.c.name == name)
    return connection.execute(query).scalar_one()


def get_stable_uuid(connection: sa.Connection, subject: str) -> uuid.UUID:
    """Derive the UUID of `subject` from this database's secret."""
    secret = get_setting(connection, "pseudonym_secret")
    return derive_uuid(secret, subject)


def derive_uuid(secret: str, subject: str) -> uuid.UUID:
    """Derive a deterministic UUID that reveals neither `secret` nor `subject`."""
    digest = hmac.digest(secret.encode(), f"id of {subject}".encode(), "sha256")
    return uuid.UUID(bytes=digest[:16], version=4)
