"""The inputs of one patient's eye records, as loaded at one revision."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from tracker.records import Decision, ImageRegion, PhotoStatus, RecordUpdate, Side, StoredPhotograph

# The kind of result, the SHA-256 of the first and of the second photograph, and a string that
# identifies the inputs of the result.
PairKey = tuple[str, str, str, str]


@dataclass
class PatientAggregate:
    """A patient's photographs and decisions, with the results derived from them.

    Attributes
    ----------
    name
        The patient id as it is displayed.
    id
        The id of the row in `patients`, or None for a patient who is not stored yet.
    revision
        The counter for optimistic locking.
    photos
        The photographs by SHA-256, in order of ingest.
    decisions
        The decisions, oldest first.
    pair_results
        The cached registrations and comparisons, as `PairCache` stores them.
    tracking_versions
        The version of the tracking rules that produced each stored eye record.
    checkpoints
        The tracking state of each eye at its last visit.
    updates
        The eye records to save. None means that the eye no longer has a record.
    merged_patient_id
        The row id of another patient, whose notes, clinical values and details are transferred
        to this patient when the aggregate is saved.
    load_lesion_positions
        Loads a (lesion id, position) pair for every stored detection of one eye's lesions.
    """

    name: str
    id: int | None = None
    revision: int = 0
    photos: dict[str, StoredPhotograph] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    pair_results: dict[PairKey, Any] = field(default_factory=dict)
    tracking_versions: dict[Side, int] = field(default_factory=dict)
    checkpoints: dict[Side, dict[str, Any]] = field(default_factory=dict)
    updates: dict[Side, RecordUpdate | None] = field(default_factory=dict)
    merged_patient_id: int | None = None
    load_lesion_positions: Callable[[Side], list[tuple[int, ImageRegion]]] = lambda side: []

    def copy(self) -> "PatientAggregate":
        """Return a copy without pending updates, which can be edited independently."""
        return replace(
            self,
            photos=dict(self.photos),
            decisions=list(self.decisions),
            pair_results=dict(self.pair_results),
            tracking_versions=dict(self.tracking_versions),
            updates={},
        )

    def find_photo(self, photo_id: int) -> StoredPhotograph | None:
        """Return the photograph with this id, or None if the patient has no such photograph."""
        return next((photo for photo in self.photos.values() if photo.id == photo_id), None)

    def list_accepted_photos(self, side: Side) -> list[StoredPhotograph]:
        """List the photographs from which one eye's record is computed."""
        return [
            photo
            for photo in self.photos.values()
            if photo.side == side and photo.status == PhotoStatus.STORED
        ]
