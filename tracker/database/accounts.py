"""User accounts of the review page, and their sessions."""

import datetime as dt
from typing import Any

import sqlalchemy as sa

from tracker.database.connection import get_utc_now
from tracker.database.row_mapping import Row, from_row, save_row
from tracker.database.tables import accounts, sign_ins
from tracker.records import Account


def list_accounts(connection: sa.Connection) -> list[Account]:
    """List all accounts, ordered by normalized user name."""
    query = sa.select(accounts).order_by(accounts.c.key)
    return [from_row(Account, row) for row in connection.execute(query).mappings()]


def has_accounts(connection: sa.Connection) -> bool:
    """Return whether any account exists, in which case every user must sign in."""
    return connection.scalar(sa.select(accounts.c.id).limit(1)) is not None


def find_account(connection: sa.Connection, normalized_username: str) -> sa.Row[Any] | None:
    """Return an account's row, including its password hash, or None if there is none."""
    query = sa.select(accounts).where(accounts.c.key == normalized_username)
    return connection.execute(query).first()


def save_account(connection: sa.Connection, account_id: int | None, values: Row) -> None:
    """Update an account, or insert one if `account_id` is None, and delete its sessions."""
    saved_id = save_row(connection, accounts, account_id, values)
    connection.execute(sign_ins.delete().where(sign_ins.c.account_id == saved_id))


def create_session(
    connection: sa.Connection, account_id: int, token_digest: str, expires_at: dt.datetime
) -> None:
    """Store the digest of a new session's token, and delete all expired sessions."""
    connection.execute(sign_ins.delete().where(sign_ins.c.expires_at <= get_utc_now()))
    values = {"account_id": account_id, "digest": token_digest, "expires_at": expires_at}
    save_row(connection, sign_ins, None, values)


def get_session_account(connection: sa.Connection, token_digest: str) -> Account | None:
    """Return a session's account, or None if the session is unknown, expired or disabled."""
    query = (
        sa.select(accounts)
        .join(sign_ins)
        .where(
            sign_ins.c.digest == token_digest,
            sign_ins.c.expires_at > get_utc_now(),
            ~accounts.c.disabled,
        )
    )
    row = connection.execute(query).mappings().first()
    return from_row(Account, row) if row else None


def delete_session(connection: sa.Connection, token_digest: str) -> None:
    """Delete the session whose token has this digest."""
    connection.execute(sign_ins.delete().where(sign_ins.c.digest == token_digest))
