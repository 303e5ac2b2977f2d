"""User accounts and their sessions. Passwords and session tokens are stored only as hashes."""

import datetime as dt
import hashlib
import secrets
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Any

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from tracker.database.accounts import (
    create_session,
    delete_session,
    find_account,
    get_session_account,
    has_accounts,
    list_accounts,
    save_account,
)
from tracker.database.audit_log import write_audit_entry
from tracker.database.connection import Database, get_utc_now
from tracker.errors import InputError, NotFoundError
from tracker.parsers.identifiers import MAX_ID_LENGTH, sanitize_text
from tracker.records import ROLES, Account

SESSION_LIFETIME = dt.timedelta(hours=10)  # one working day of a clinic
SESSION_TOKEN_BYTES = 32
MIN_PASSWORD_LENGTH = 8
MAX_PASSWORD_LENGTH = 1024


def normalize_username(name: str) -> str:
    """Return the lookup key of an account name, which ignores case and spacing."""
    casefolded = _normalize_unicode(sanitize_text(name)).casefold()
    return " ".join(casefolded.split())


@dataclass(frozen=True)
class Accounts:
    """The accounts that can sign in to the review page. Names are case-insensitive."""

    _database: Database
    _user: str  # the name that the audit log records

    def every(self) -> list[Account]:
        """List the accounts.

        Returns
        -------
        list of Account
            Including the disabled ones.
        """
        with self._database.transaction("read") as connection:
            return list_accounts(connection)

    def has_accounts(self) -> bool:
        """Return whether any account exists.

        Disabled accounts count, so that disabling the last one does not re-enable token access.
        """
        with self._database.transaction("read") as connection:
            return has_accounts(connection)

    def add(self, name: str, role: str, password: str) -> None:
        """Create an account.

        Parameters
        ----------
        name : str
            The name that appears in sign-offs and in the audit log.
        role : str
            viewer, photographer or grader.
        password : str
            At least 8 characters. Only its hash is stored.

        Raises
        ------
        InputError
            If the name is in use, or the name, role or password is invalid.
        """
        key = normalize_username(name)
        name = " ".join(name.split())
        if not (0 < len(name) <= MAX_ID_LENGTH and name.isprintable()):
            raise InputError(
                f"Account name {name!r} is invalid: it must have 1 to {MAX_ID_LENGTH} printable "
                "characters."
            )
        _validate_role(role)
        column_values = {
            "role": role,
            "password_hash": _hash_password(password),
            "disabled": False,
            "name": name,
            "key": key,
        }
        with self._database.transaction("write") as connection:
            if find_account(connection, key):
                raise InputError(f"There is already an account {name!r}. Choose another name.")
            save_account(connection, None, column_values)
            write_audit_entry(connection, self._user, f"add {role} {name}")

    def reset(self, name: str, password: str) -> None:
        """Set a new password, and end the account's sessions.

        Parameters
        ----------
        name, password : str
            As for `add`.
        """
        self._update_account(name, "reset the password of", password_hash=_hash_password(password))

    def set_role(self, name: str, role: str) -> None:
        """Change an account's role, and end its sessions.

        Parameters
        ----------
        name, role : str
            As for `add`.
        """
        _validate_role(role)
        self._update_account(name, f"make a {role} of", role=role)

    def disable(self, name: str) -> None:
        """End an account's sessions, and prevent new ones. Its sign-offs remain valid.

        Parameters
        ----------
        name : str
            The account name.
        """
        self._update_account(name, "disable", disabled=True)

    def enable(self, name: str) -> None:
        """Allow a disabled account to sign in again.

        Parameters
        ----------
        name : str
            The account name.
        """
        self._update_account(name, "enable", disabled=False)

    def sign_in(self, name: str, password: str) -> str | None:
        """Create a session and return its token, or return None if authentication fails."""
        key = normalize_username(name)
        with self._database.transaction("read") as connection:
            account_row = find_account(connection, key)
        # An unknown name is verified too, so that the response time does not reveal it.
        password_hash = account_row.password_hash if account_row else _get_dummy_hash()
        try:
            PasswordHasher().verify(password_hash, _normalize_unicode(password))
        except VerificationError:
            return None
        token = secrets.token_urlsafe(SESSION_TOKEN_BYTES)
        with self._database.transaction("write") as connection:
            if not account_row or account_row.disabled:
                return None
            if find_account(connection, key) != account_row:  # modified during the verification
                return None
            expires_at = get_utc_now() + SESSION_LIFETIME
            create_session(connection, account_row.id, _hash_token(token), expires_at)
            write_audit_entry(connection, account_row.name, "sign in")
        return token

    def get_session_account(self, token: str) -> Account | None:
        """Return the account of the session with this token, or None if it is not active."""
        with self._database.transaction("read") as connection:
            return get_session_account(connection, _hash_token(token))

    def sign_out(self, token: str) -> None:
        """End the session with this token."""
        with self._database.transaction("write") as connection:
            delete_session(connection, _hash_token(token))
            write_audit_entry(connection, self._user, "sign out")

    def _update_account(self, name: str, audit_action: str, **column_values: Any) -> None:
        with self._database.transaction("write") as connection:
            account_row = find_account(connection, normalize_username(name))
            if not account_row:
                raise NotFoundError(f"There is no account {name!r}.")
            save_account(connection, account_row.id, column_values)
            write_audit_entry(connection, self._user, f"{audit_action} {account_row.name}")


def _validate_role(role: str) -> None:
    if role not in ROLES:
        raise InputError(f"There is no role {role!r}. Use one of {', '.join(ROLES)}.")


def _normalize_unicode(text: str) -> str:
    """Apply NFKC, because keyboards differ in how they compose an accented letter."""
    return unicodedata.normalize("NFKC", text)


def _hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise InputError(
            f"A password must have {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH} characters."
        )
    return PasswordHasher().hash(_normalize_unicode(sanitize_text(password)))


@cache
def _get_dummy_hash() -> str:
    return _hash_password(secrets.token_urlsafe())


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
