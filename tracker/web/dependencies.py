"""FastAPI dependencies: the current account, role checks, the store and the audited patient."""

import time
from collections.abc import Callable
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, HTTPException, Request

from tracker.parsers.identifiers import parse_patient_id
from tracker.records import Account, normalize_patient_id
from tracker.services.patient_record import PatientRecord
from tracker.store import Store

# A page, its images and its reloads within this interval produce one audit entry.
AUDIT_INTERVAL_SECONDS = 300


def get_current_account(request: Request) -> Account:
    """Return the signed-in account.

    If the database has no accounts, the token's holder is a grader, named by the X-Grader header.
    """
    if request.state.account:
        return request.state.account
    grader_name = unquote(request.headers.get("x-grader", ""))
    return Account(grader_name or request.app.state.store.user, "grader")


def check_role(request: Request, role: str) -> None:
    """Raise HTTP 403 unless the current account has `role` or a higher role."""
    if not get_current_account(request).has_role(role):
        raise HTTPException(403, f"This action requires the {role} role. Nothing was changed.")


def require_role(role: str) -> Callable[[Request], None]:
    """Return a dependency that applies `check_role` to each request."""

    def check_request(request: Request) -> None:
        check_role(request, role)

    return check_request


def _get_store(request: Request) -> Store:
    """Return a store that writes audit entries under the current account's name."""
    account = get_current_account(request)
    return request.app.state.store.copy_with_user(account.name)


StoreDep = Annotated[Store, Depends(_get_store)]


def _log_patient_access(request: Request, store: StoreDep, patient: str) -> str:
    """Audit the access to `patient`, at most once per `AUDIT_INTERVAL_SECONDS` for each user."""
    patient_id = parse_patient_id(patient)
    last_audit_times = request.app.state.last_audit_times
    key = (store.user, normalize_patient_id(patient_id))
    last_audit_time = last_audit_times.get(key)
    if last_audit_time is None or time.monotonic() - last_audit_time > AUDIT_INTERVAL_SECONDS:
        store.upkeep.log_patient_access(patient_id, store.user)
        last_audit_times[key] = time.monotonic()
    return patient


# For routes that need the patient's id but not their record.
AuditedPatientId = Annotated[str, Depends(_log_patient_access)]


def _load_patient_record(store: StoreDep, patient: AuditedPatientId) -> PatientRecord:
    return store.record(patient)


PatientRecordDep = Annotated[PatientRecord, Depends(_load_patient_record)]
