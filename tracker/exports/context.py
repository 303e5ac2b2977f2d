"""The options of an export, and the pseudonyms, ids and manifest columns that follow from them."""

import datetime as dt
import hmac
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tracker.database.connection import Database
from tracker.database.settings import derive_uuid
from tracker.errors import InputError
from tracker.parsers.demographics import get_detail_name
from tracker.records import normalize_patient_id
from tracker.services.export import (
    PatientPage,
    collect_manifest_columns,
    iter_patient_pages,
    load_pseudonym_secret,
)

MAX_DATE_SHIFT_DAYS = 365


class ExportedIdentity(NamedTuple):
    """How a patient appears in an export."""

    patient_id: str  # the clinic's id, or a pseudonym
    date_shift: dt.timedelta  # added to each of the patient's dates


@dataclass(frozen=True)
class Export:
    """The source and options of one export.

    Attributes
    ----------
    database
        The database to export.
    patient
        The id of the only patient to export, or None for all.
    pseudonymize
        Replace patient ids, shift dates, and omit identifiers and free text.
    keep
        The manifest columns that a pseudonymized export retains.
    identifier_system
        For FHIR, the URI of the system of the patient ids.
    pdf
        For FHIR, attach each eye's report page.
    """

    database: Database
    patient: str | None
    pseudonymize: bool
    keep: tuple[str, ...]
    identifier_system: str | None = None
    pdf: bool = True

    def iter_patient_pages(self) -> Iterator[PatientPage]:
        """Yield the selected patients, a page at a time."""
        return iter_patient_pages(self.database, self.patient)

    def get_identity(self, patient: str) -> ExportedIdentity:
        """Return a patient's exported id and date shift. Both are the same in every export."""
        if not self.pseudonymize:
            return ExportedIdentity(patient, dt.timedelta())
        message = normalize_patient_id(patient).encode()
        digest = hmac.digest(self._secret.encode(), message, "sha256")
        pseudonym = f"P{digest[:8].hex()}"
        shift_days = 1 + int.from_bytes(digest[8:12]) % MAX_DATE_SHIFT_DAYS
        return ExportedIdentity(pseudonym, -dt.timedelta(days=shift_days))

    def derive_uuid(self, key: str) -> uuid.UUID:
        """Derive a stable UUID for `key`. Pseudonymized and identified ones cannot be linked."""
        if self.pseudonymize:
            key = f"pseudonymous {key}"
        return derive_uuid(self._secret, key)

    @cached_property
    def manifest_columns(self) -> list[str]:
        """The manifest columns to export, sorted.

        Any column may identify a patient, so a pseudonymized export has only those in `keep`.
        """
        available_columns = collect_manifest_columns(self.database, self.patient)
        for column in self.keep:
            if column not in available_columns:
                listing = ", ".join(sorted(available_columns)) or "none"
                raise InputError(
                    f"Cannot keep column {column!r}: no manifest has it. "
                    f"Available columns: {listing}."
                )
        if not self.pseudonymize:
            return sorted(available_columns)
        for column in self.keep:
            if get_detail_name(column):
                raise InputError(
                    f"Cannot keep column {column!r} in a pseudonymized export: "
                    "it identifies people."
                )
        return sorted(self.keep)

    @cached_property
    def _secret(self) -> str:
        return load_pseudonym_secret(self.database)
