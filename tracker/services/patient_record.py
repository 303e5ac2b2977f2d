"""A patient's complete records, with outlines: the input of reports and of the review page."""

import math
import uuid
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tracker.database.connection import Database
from tracker.database.eye_records import load_records
from tracker.database.patients import get_patient
from tracker.database.settings import get_stable_uuid
from tracker.database.worklist import get_worklist_row
from tracker.errors import NotFoundError, Remedy
from tracker.features import ImageFeatures
from tracker.imaging.threads import limit_threads
from tracker.io.images import DecodedImage, decode_image
from tracker.progression.coordinates import Projection
from tracker.progression.legacy_outlines import add_missing_outlines
from tracker.progression.record_builder import build_record
from tracker.progression.verdict import add_residuals
from tracker.records import (
    EyeRecord,
    ImageRegion,
    Interval,
    IntervalRecord,
    PhotoStatus,
    Point,
    Side,
    StoredPhotograph,
    Visit,
    VisitKey,
    VisitRecord,
)
from tracker.services.clinical_data import list_clinical_values
from tracker.services.history import EyeVisitKey, list_visit_history
from tracker.services.loading import fetch_original, load_aggregate
from tracker.services.progress import Timeline
from tracker.services.recompute import create_pair_cache


class PatientRecord:
    """A snapshot of one patient at one revision: timeline, values and each eye's record."""

    @limit_threads()
    def __init__(self, database: Database, patient: str) -> None:
        self._database = database
        # The aggregate is read in a second transaction. Retry until both read the same revision.
        while True:
            with database.transaction("read") as connection:
                patient_row = get_patient(connection, patient)
                patient_id = patient_row.id
                self.timeline = Timeline.from_database(connection, patient_id)
                self.worklist_row = get_worklist_row(connection, patient_id)
                self.values = [value for _, value in list_clinical_values(connection, [patient_id])]
                eye_records = load_records(connection, patient_id)
                history = list_visit_history(connection, [patient_id])
            self.aggregate = load_aggregate(database, patient)
            if self.aggregate.revision == patient_row.revision:
                break
        self.name = self.aggregate.name
        self.revision = self.aggregate.revision
        visits_with_sign_offs = {(visit.visit, visit.eye): visit for _, visit in history}
        self.eyes: dict[Side, EyeRecord] = {
            side: self._fill_eye_record(eye, visits_with_sign_offs)
            for side, eye in eye_records.items()
        }

    @cached_property
    def features(self) -> dict[int, ImageFeatures]:
        """The features of each accepted photograph, by photograph id."""
        return {
            photo.id: ImageFeatures.from_stored(photo)
            for photo in self.aggregate.photos.values()
            if photo.status == PhotoStatus.STORED
        }

    @property
    def newest_visit(self) -> VisitRecord | None:
        """The last visit at which either eye was measured."""
        return self.timeline.visits[-1] if self.timeline.visits else None

    @property
    def is_signed(self) -> bool:
        """Whether each eye of the newest visit is signed, and unchanged since its sign-off."""
        last_visits = [eye.visits[-1] for eye in self.eyes.values()]
        if not last_visits:
            return False
        newest_key = max(record.key for record in last_visits)
        return all(
            record.visit.has_valid_sign_off for record in last_visits if record.key == newest_key
        )

    def get_stable_uuid(self, name: str) -> uuid.UUID:
        """Return a UUID that is always the same for `name` in this database."""
        with self._database.transaction("read") as connection:
            return get_stable_uuid(connection, name)

    def load_original(self, photo_id: int) -> bytes:
        """Return the file of one of the patient's photographs."""
        return fetch_original(self._database, photo_id)

    def load_image(self, photo_id: int, min_side_px: int) -> DecodedImage:
        """Decode a photograph, downscaled to no less than `min_side_px` pixels."""
        photo = self.aggregate.find_photo(photo_id)
        assert photo, "a record refers only to its own patient's photographs"
        return decode_image(self.load_original(photo_id), photo.file, min_side_px=min_side_px)

    def eye(self, side: Side | None) -> EyeRecord:
        """Return one eye's record.

        Parameters
        ----------
        side : str or None
            left or right. None selects the patient's only eye.

        Returns
        -------
        EyeRecord
            Its visits, intervals and lesions, with their outlines.

        Raises
        ------
        NotFoundError
            If that eye has no accepted photograph.
        """
        if side is None and len(self.eyes) == 1:
            (side,) = self.eyes
        if side in self.eyes:
            return self.eyes[side]
        available_sides = ", ".join(self.eyes) or "neither eye"
        raise NotFoundError(
            f"{self.name!r} has accepted photographs of: {available_sides}.", Remedy.CHOOSE_EYE
        )

    @limit_threads()
    def get_interval(self, eye: EyeRecord, before_index: int, after_index: int) -> IntervalRecord:
        """Return the interval between two of `eye.visits`, with its change map.

        An interval or a change map that is not stored is computed.
        """
        stored = eye.find_interval(before_index, after_index)
        if stored and stored.change_map:
            return stored
        before = eye.visits[before_index]
        after = eye.visits[after_index]
        update = build_record(
            eye.side,
            self._list_photos_with_features(eye.side),
            self.aggregate.decisions,
            partial(self.aggregate.load_lesion_positions, eye.side),
            create_pair_cache(self.aggregate),
            extra_interval=(before.key, after.key),
        )
        computed = update.record.intervals[-1]
        # Stored measurements take precedence, even if an older tracking version computed them.
        if stored:
            return replace(computed, interval=stored.interval)
        areas_mm2 = (before.visit.area_mm2, after.visit.area_mm2)
        lesion_counts = (before.visit.lesion_count, after.visit.lesion_count)
        interval = add_residuals(computed.interval, areas_mm2, lesion_counts)
        return replace(computed, interval=interval)

    def compare_visits(self, side: Side, before: VisitKey, after: VisitKey) -> Interval:
        """Return the change of an eye between any two of its visits."""
        eye = self.eyes[side]
        visit_keys = [record.key for record in eye.visits]
        return self.get_interval(eye, visit_keys.index(before), visit_keys.index(after)).interval

    def to_photo_region(
        self, visit: VisitRecord, centre_mm: Point, radius_mm: float
    ) -> ImageRegion:
        """Convert a circle in eye coordinates to the pixels of one of a visit's photographs.

        That is the first photograph in which the centre is gradable, or else the first one.
        """
        edge_mm = np.add(centre_mm, (radius_mm, 0))
        points_mm = np.array([centre_mm, edge_mm])
        projections = {
            registered.photo: Projection.from_json(registered.projection)
            for registered in visit.photographs
        }

        def is_centre_gradable(photo_id: int) -> bool:
            frame_points = projections[photo_id].map_eye_to_frame(points_mm)
            return self.features[photo_id].is_gradable_at(frame_points)[0]

        photo_id = max(projections, key=is_centre_gradable)
        centre_px, edge_px = projections[photo_id].map_eye_to_photo(points_mm).tolist()
        x, y = centre_px
        return ImageRegion(photo_id, x, y, math.dist(centre_px, edge_px))

    def _fill_eye_record(
        self, eye: EyeRecord, visits_with_sign_offs: dict[EyeVisitKey, Visit]
    ) -> EyeRecord:
        """Add the sign-offs to a stored record, and the outlines if it is a legacy record."""
        visits = [
            replace(record, visit=visits_with_sign_offs[record.visit.visit, eye.side])
            for record in eye.visits
        ]
        eye = replace(eye, visits=visits)
        if eye.visits[0].photographs:
            return eye
        photos = self._list_photos_with_features(eye.side)
        pair_cache = create_pair_cache(self.aggregate)
        return add_missing_outlines(eye, photos, self.aggregate.decisions, pair_cache)

    def _list_photos_with_features(
        self, side: Side
    ) -> list[tuple[StoredPhotograph, ImageFeatures]]:
        photos = self.aggregate.list_accepted_photos(side)
        return [(photo, self.features[photo.id]) for photo in photos]


def get_visit_index(eye: EyeRecord, visit_id: int) -> int:
    """Return the index of a visit in `eye.history`, or raise `NotFoundError`."""
    for index, visit in enumerate(eye.history):
        if visit.visit == visit_id:
            return index
    raise NotFoundError(f"The {eye.side} eye has no visit {visit_id}.", Remedy.LIST_VISITS)
