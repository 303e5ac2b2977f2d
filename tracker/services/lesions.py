"""Query a patient's lesions and their observations."""

from tracker.database.connection import Database
from tracker.database.eye_records import list_observations
from tracker.database.lesions import LesionFilter, search_lesions
from tracker.database.tables import MAX_ROW_ID
from tracker.errors import NotFoundError, Remedy
from tracker.records import Lesion, Observation
from tracker.services.loading import read_patient


def fetch_lesions(database: Database, patient: str, lesion_filter: LesionFilter) -> list[Lesion]:
    """Return the patient's lesions that match `lesion_filter`, in its sort order."""
    with read_patient(database, patient) as (connection, patient_id):
        return [lesion for _, lesion in search_lesions(connection, [patient_id], lesion_filter)]


def fetch_observations(database: Database, patient: str, lesion_id: int) -> list[Observation]:
    """Return a lesion's observations, oldest first, or raise `NotFoundError`."""
    clamped_id = min(max(lesion_id, 0), MAX_ROW_ID)  # Any other value could overflow the column.
    with read_patient(database, patient) as (connection, patient_id):
        rows = list_observations(connection, [patient_id], [clamped_id])
        observations = [observation for _, observation in rows]
    if not observations:
        raise NotFoundError(f"{patient!r} has no lesion {lesion_id}.", Remedy.LIST_LESIONS)
    return observations
