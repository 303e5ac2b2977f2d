"""Analyse photographs for storage, and keep one method and version for each eye."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tracker.analysis import analyze_image
from tracker.database.aggregate import PatientAggregate
from tracker.database.connection import Database
from tracker.database.photos import get_latest_method
from tracker.errors import InputError, Remedy
from tracker.imaging.threads import limit_threads
from tracker.io.images import decode_image
from tracker.records import DEFAULT_METHOD, SIDES, FileMetadata, PhotoStatus, Side, StoredAnalysis
from tracker.registration.keypoints import get_keypoints
from tracker.segmentation.methods import Method
from tracker.services.loading import load_original


@limit_threads()
def analyze_for_store(
    content: bytes, file_name: str, method: Method
) -> tuple[StoredAnalysis, FileMetadata]:
    """Decode and analyse a file, and serialize the analysis for the database."""
    analysis = analyze_image(decode_image(content, file_name), file_name, method)
    features = analysis.features
    landmark_coordinates = {}
    for landmark, point in (("disc", analysis.disc), ("fovea", analysis.fovea)):
        x, y = point or (None, None)
        landmark_coordinates[f"{landmark}_x"] = x
        landmark_coordinates[f"{landmark}_y"] = y
    stored_analysis = StoredAnalysis(
        metadata=features.metadata.to_json(),
        outlines=features.serialize_outlines(),
        load_maps=features.load_maps,
        # Unlike a lambda, a partial can be pickled and returned from a worker process.
        load_keypoints=partial(bytes, get_keypoints(features).serialize_corners()),
        landmark_coordinates=landmark_coordinates,
    )
    return stored_analysis, analysis.file_metadata


@dataclass(frozen=True)
class AnalysisRunner:
    """Selects the method of each eye, and reanalyses photographs that differ from it.

    Attributes
    ----------
    requested_method : str or None
        The method that the user named. An eye that already has a method keeps it.
    weights : Path or None
        A custom exudate network.
    """

    database: Database
    requested_method: str | None = None
    weights: Path | None = None
    # By file hash and method, so that a retried transaction does not repeat an analysis.
    _analysis_cache: dict[tuple[str, Method], StoredAnalysis] = field(default_factory=dict)

    def select_method(self, eye_method: str | None = None) -> Method:
        """Return the method for an eye that already uses `eye_method`, or for a new eye."""
        if self.requested_method and eye_method in (None, self.requested_method):
            return Method(self.requested_method, self.weights)
        weights = None if eye_method == "fcm" else self.weights
        return Method(eye_method or DEFAULT_METHOD, weights)

    def select_method_for_patient(self, patient: str) -> Method:
        """Return the most likely method for a new photograph, whose side is not yet known."""
        with self.database.transaction("read") as connection:
            method_name = self.requested_method or get_latest_method(connection, patient)
            return self.select_method(method_name)

    def reanalyze_mismatched_photos(
        self, before: PatientAggregate, aggregate: PatientAggregate
    ) -> None:
        """Reanalyse each eye of `aggregate` whose analyses differ in method or version.

        An eye gets the current version of the method that it had in `before`.
        """
        for side in SIDES:
            method_versions = {
                (photo.analysis.method, photo.analysis.version)
                for photo in aggregate.photos.values()
                if photo.side == side and photo.status != PhotoStatus.REMOVED
            }
            if len(method_versions) <= 1:
                continue
            accepted_photos = before.list_accepted_photos(side)
            eye_method = accepted_photos[0].analysis.method if accepted_photos else None
            if eye_method and self.requested_method not in (None, eye_method):
                raise InputError(
                    f"The {side} eye of {aggregate.name!r} uses the method {eye_method}, not "
                    f"{self.requested_method}, so nothing was stored. Omit the method, or change "
                    "the eye's method.",
                    Remedy.REANALYZE,
                    method=self.requested_method,
                )
            self.reanalyze_photos(aggregate, self.select_method(eye_method), side)

    def reanalyze_photos(
        self, aggregate: PatientAggregate, method: Method, side: Side | None = None
    ) -> list[str]:
        """Reanalyse the photographs that have another method or version, and return their hashes.

        `aggregate` is modified in place. With `side`, only that eye is reanalysed.
        """
        outdated_photos = [
            photo
            for photo in aggregate.photos.values()
            if photo.status != PhotoStatus.REMOVED
            and side in (None, photo.side)
            and (photo.analysis.method, photo.analysis.version) != (method.name, method.version)
        ]
        for photo in outdated_photos:
            cache_key = (photo.sha256, method)
            if cache_key not in self._analysis_cache:
                content = load_original(self.database, photo)
                analysis, _ = analyze_for_store(content, photo.file, method)
                self._analysis_cache[cache_key] = analysis
            aggregate.photos[photo.sha256] = replace(
                photo, analysis=self._analysis_cache[cache_key]
            )
        return [photo.sha256 for photo in outdated_photos]
