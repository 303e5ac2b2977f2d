"""Read and update a patient's name, birth date and sex."""

import datetime as dt
from collections.abc import Mapping

from tracker.database.audit_log import write_audit_entry
from tracker.database.connection import Database
from tracker.database.patients import (
    get_details,
    get_manual_details,
    get_patient,
    increment_revision,
    save_manual_details,
)
from tracker.parsers.demographics import parse_detail
from tracker.records import Details
from tracker.services.worklist import refresh_worklist_row


def update_details(
    database: Database, user: str, patient: str, updates: Mapping[str, str | dt.date]
) -> Details:
    """Store manually entered details, and return the patient's resolved details.

    An empty string in `updates` deletes that manual entry. With no updates, nothing is written.
    """
    parsed_updates = {name: parse_detail(name, value) for name, value in updates.items()}
    with database.transaction("write" if updates else "read") as connection:
        patient_row = get_patient(connection, patient)
        if updates:
            increment_revision(connection, patient_row.id)
            merged_details = get_manual_details(connection, patient_row.id) | parsed_updates
            manual_details = {name: str(value) for name, value in merged_details.items() if value}
            save_manual_details(connection, patient_row.id, manual_details)
            write_audit_entry(connection, user, "details", patient_id=patient_row.id)
            refresh_worklist_row(connection, patient_row.id, patient_row.name)
        return get_details(connection, [patient_row.id])[patient_row.id]
