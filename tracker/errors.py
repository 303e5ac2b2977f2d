"""Exception classes for expected failures, and messages that carry a remedy code."""

from enum import Enum, auto
from typing import Any, Self


class Remedy(Enum):
    """The action that resolves a `Reason`. Each front end renders it as a command or a button."""

    LIST_PATIENTS = auto()
    LIST_PHOTOGRAPHS = auto()
    LIST_VISITS = auto()
    LIST_LESIONS = auto()
    LIST_DECISIONS = auto()
    LIST_NOTES = auto()
    LIST_VALUES = auto()
    LIST_REFUSALS = auto()
    CHOOSE_EYE = auto()
    GIVE_DATE = auto()
    GIVE_DATE_ORDER = auto()
    GIVE_AMENDMENT = auto()
    IMPORT = auto()
    REANALYZE = auto()
    MAKE_DATABASE = auto()
    # These apply to one photograph, whose id is in `Reason.values["photo"]`.
    SET_DATE = auto()
    SET_SIDE = auto()
    SET_SIDE_OR_ACCEPT = auto()
    MOVE = auto()
    MOVE_OR_ACCEPT = auto()
    RETAKE_OR_ACCEPT = auto()
    REMOVE_OR_ACCEPT = auto()
    REPLACE = auto()
    RESTORE = auto()
    RESTORE_ELSEWHERE = auto()


class Reason(str):
    """A message that states a cause, with a machine-readable remedy.

    Attributes
    ----------
    remedy : Remedy or None
        The action that resolves the cause, if there is one.
    values : dict
        The arguments of the remedy, such as the id of a photograph.
    """

    remedy: Remedy | None
    values: dict[str, Any]

    def __new__(cls, message: str, remedy: Remedy | None = None, **values: Any) -> Self:
        reason = super().__new__(cls, message)
        reason.remedy = remedy
        reason.values = values
        return reason

    @property
    def is_incomplete_file(self) -> bool:
        """Whether a file that is still being written could be the cause, so a retry may succeed."""
        return bool(self.values.get("is_incomplete_file"))

    @classmethod
    def join_messages(cls, *messages: str | None) -> Self:
        """Join the non-empty `messages` into one reason, which keeps the first remedy."""
        text = " ".join(message for message in messages if message)
        for message in messages:
            if isinstance(message, Reason) and message.remedy:
                return cls(text, message.remedy, **message.values)
        return cls(text)


class TrackerError(Exception):
    """The base class of all expected failures.

    Attributes
    ----------
    reason : Reason
        The message, with its remedy code if it has one.
    """

    def __init__(self, message: str, remedy: Remedy | None = None, **values: Any) -> None:
        super().__init__(message)
        self.reason = message if isinstance(message, Reason) else Reason(message, remedy, **values)


class InputError(TrackerError):
    """A file, date or option is invalid."""


class TooLargeError(InputError):
    """A file exceeds a size limit."""


class ArchiveError(TrackerError):
    """An image archive (PACS) is unreachable, or refused a report."""


class NotFoundError(TrackerError):
    """A patient, photograph, visit or lesion is not in the database."""


class RegistrationError(TrackerError):
    """Two photographs cannot be aligned with confidence."""


class DatabaseError(TrackerError):
    """The database cannot be opened, read or written."""


class MissingDatabaseError(DatabaseError):
    """The database that was to be read has not been created."""


class ForeignDatabaseError(DatabaseError):
    """The database belongs to another program, or to a newer version of this one."""


class StaleError(TrackerError):
    """A change is based on a version of the record that has since been modified."""
