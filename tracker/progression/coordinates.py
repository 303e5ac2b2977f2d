"""Build the eye map: the coordinate system that all photographs of an eye share.

Its unit is the millimetre and its origin is the fovea. Its axes are those of the *root frame*, the
working frame of the eye's first gradable photograph.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import numpy as np

from tracker.comparison.pair_cache import PairCache
from tracker.features import ImageFeatures
from tracker.imaging.frame import CropTransform
from tracker.records import DISC_TO_FOVEA_MM, VisitKey
from tracker.registration.transform import Alignment, Polynomial, estimate_similarity

# With fewer matches, two photographs barely overlap, and an intermediate one registers them better.
MIN_RELIABLE_MATCHES = 120
ANATOMY_ERROR_PX = 15.0  # standard error of an alignment by disc and fovea alone

# The visits are oldest first, and each visit's photographs are in descending order of quality.
FeaturesByVisit = Mapping[VisitKey, Sequence[ImageFeatures]]
# The alignments that lead from the root frame to the working frame of one photograph.
TransformChain = tuple[Alignment, ...]


@dataclass(frozen=True, eq=False)
class Projection:
    """The transform between the eye map and one photograph. Methods take (n, 2) points."""

    chain: TransformChain
    origin: np.ndarray  # the fovea, in pixels of the root frame
    px_per_mm: float  # in the root frame
    crop: CropTransform  # between the photograph and its working frame

    def map_frame_to_eye(self, xy_px: np.ndarray) -> np.ndarray:
        """Map working-frame pixels to mm on the eye map."""
        return (_map_to_root_frame(self.chain, xy_px) - self.origin) / self.px_per_mm

    def map_eye_to_frame(self, xy_mm: np.ndarray) -> np.ndarray:
        """Map mm on the eye map to working-frame pixels."""
        xy_px = xy_mm * self.px_per_mm + self.origin
        for alignment in self.chain:
            xy_px = alignment.to_second(xy_px)
        return xy_px

    def map_photo_to_eye(self, xy_px: np.ndarray) -> np.ndarray:
        """Map photograph pixels to mm on the eye map."""
        return self.map_frame_to_eye(self.crop.to_frame(xy_px))

    def map_eye_to_photo(self, xy_mm: np.ndarray) -> np.ndarray:
        """Map mm on the eye map to photograph pixels."""
        return self.crop.to_photo(self.map_eye_to_frame(xy_mm))

    def compute_pixel_area_mm2(self, xy_px: np.ndarray) -> np.ndarray:
        """Return the (n,) retinal area of one pixel at each working-frame point."""
        x_step_px, y_step_px = np.eye(2)
        xy_mm = self.map_frame_to_eye(xy_px)
        x_step_mm = self.map_frame_to_eye(xy_px + x_step_px) - xy_mm
        y_step_mm = self.map_frame_to_eye(xy_px + y_step_px) - xy_mm
        determinant = x_step_mm[:, 0] * y_step_mm[:, 1] - x_step_mm[:, 1] * y_step_mm[:, 0]
        return np.abs(determinant)

    def estimate_error_mm(self, xy_px: np.ndarray) -> np.ndarray:
        """Return the (n,) standard error of each working-frame point's position on the eye map."""
        variance_px2 = np.zeros(len(xy_px))
        for alignment in reversed(self.chain):
            variance_px2 += alignment.to_first.estimate_error_px(xy_px) ** 2
            xy_px = alignment.to_first(xy_px)
        return np.sqrt(variance_px2) / self.px_per_mm

    def to_json(self) -> list[Any]:
        """Convert the projection to the JSON values that are stored with each visit."""
        chain = [alignment.to_json() for alignment in self.chain]
        return [chain, self.origin.tolist(), self.px_per_mm, astuple(self.crop)]

    @classmethod
    def from_json(cls, values: list[Any]) -> "Projection":
        """Invert `to_json`."""
        chain, origin, px_per_mm, crop = values
        left, top, scale, (width, height) = crop
        return cls(
            chain=tuple(map(Alignment.from_json, chain)),
            origin=np.array(origin),
            px_per_mm=px_per_mm,
            crop=CropTransform(left, top, scale, (width, height)),
        )


class EyeMap(NamedTuple):
    """The projections of all photographs of an eye."""

    projections: dict[str, Projection]  # by `ImageFeatures.key`
    has_fovea: bool  # If False, the origin is arbitrary and no distance is measured from it.


class _Landmarks(NamedTuple):
    """The disc and fovea in pixels of the root frame; None if unknown."""

    disc_px: np.ndarray | None
    fovea_px: np.ndarray | None


class _ChainScore(NamedTuple):
    """The reliability of a transform chain. A greater tuple is more reliable."""

    is_vessel_aligned: bool
    match_count: int  # of the chain's last alignment


_RELIABLE_SCORE = _ChainScore(is_vessel_aligned=True, match_count=MIN_RELIABLE_MATCHES)


def build_eye_map(
    visits: FeaturesByVisit,
    pair_cache: PairCache,
    manually_accepted: Collection[str] = (),
    fovea: tuple[str, np.ndarray] | None = None,
) -> EyeMap:
    """Register every photograph of an eye to one coordinate system.

    The first visit that shows both disc and fovea fixes the origin and the scale.

    Parameters
    ----------
    visits : mapping of VisitKey to sequence of ImageFeatures
        The visits, oldest first, each with its photographs in descending order of quality.
    pair_cache : PairCache
        The source of pairwise alignments.
    manually_accepted : collection of str
        The keys of the photographs that a user accepted, which need not match any other.
    fovea : tuple of (str, ndarray), optional
        A photograph's key and a point of its working frame, which override the detected fovea.
    """
    photos = [photo for visit_photos in visits.values() for photo in visit_photos]
    gradable_photos = (photo for photo in photos if not photo.metadata.ungradable_reason)
    root = next(gradable_photos, photos[0])
    chains = _build_transform_chains(root, visits, pair_cache, manually_accepted)

    disc_px, fovea_px = _locate_landmarks(visits, chains)
    if fovea:
        photo_key, manual_fovea_px = fovea
        fovea_px = _map_to_root_frame(chains[photo_key], manual_fovea_px[None])[0]
    px_per_mm = root.metadata.px_per_mm
    if disc_px is not None and fovea_px is not None:
        px_per_mm = float(np.linalg.norm(disc_px - fovea_px)) / DISC_TO_FOVEA_MM
    origin_px = root.centre if fovea_px is None else fovea_px

    projections = {
        photo.key: Projection(chains[photo.key], origin_px, px_per_mm, photo.metadata.crop)
        for photo in photos
    }
    return EyeMap(projections, has_fovea=fovea_px is not None)


def _locate_landmarks(visits: FeaturesByVisit, chains: dict[str, TransformChain]) -> _Landmarks:
    """Return the median disc and fovea of the first visit at which both are gradable.

    If there is no such visit, return the first estimate of both from any photograph.
    """
    first_estimate = None
    for photos in visits.values():
        gradable_estimates = []
        for photo in photos:
            metadata = photo.metadata
            chain = chains[photo.key]
            if not (metadata.disc and metadata.fovea and _is_vessel_aligned(chain)):
                continue
            landmarks_px = np.array([metadata.disc, metadata.fovea])
            estimate_px = _map_to_root_frame(chain, landmarks_px)
            if first_estimate is None:
                first_estimate = _Landmarks(*estimate_px)
            if photo.is_gradable_at(landmarks_px).all():
                gradable_estimates.append(estimate_px)
        if gradable_estimates:
            return _Landmarks(*np.median(gradable_estimates, axis=0))
    return first_estimate or _Landmarks(None, None)


def _build_transform_chains(
    root: ImageFeatures,
    visits: FeaturesByVisit,
    pair_cache: PairCache,
    manually_accepted: Collection[str],
) -> dict[str, TransformChain]:
    """Return each photograph's transform chain, by its key.

    Visits are processed in order, so that a later photograph never changes an existing chain.
    """
    chains: dict[ImageFeatures, TransformChain] = {root: ()}
    pending_photos: list[ImageFeatures] = []
    for visit_index, visit_photos in enumerate(visits.values()):
        is_last_visit = visit_index == len(visits) - 1
        pending_photos += [photo for photo in visit_photos if photo is not root]
        while pending_photos:
            candidate_chains = {
                photo: _find_best_chain(photo, chains, pair_cache) for photo in pending_photos
            }
            next_photo = max(
                pending_photos, key=lambda photo: _compute_chain_score(candidate_chains[photo])
            )
            if not candidate_chains[next_photo]:
                # The best candidate matches no registered photograph. Unless a user accepted it, a
                # photograph stays pending until the visit of the later one that it matched.
                fallback_photos = [
                    photo
                    for photo in pending_photos
                    if is_last_visit or photo.key in manually_accepted
                ]
                if not fallback_photos:
                    break
                next_photo = fallback_photos[0]
            chain = candidate_chains[next_photo]
            chains[next_photo] = chain or (_align_by_anatomy(root, next_photo),)
            pending_photos.remove(next_photo)
    return {photo.key: chain for photo, chain in chains.items()}


def _find_best_chain(
    photo: ImageFeatures, chains: dict[ImageFeatures, TransformChain], pair_cache: PairCache
) -> TransformChain:
    """Return the most reliable chain to `photo`, or an empty one if it matches none in `chains`.

    The root is tried first, then the other photographs from the most recently registered. The
    search stops at the first reliable chain.
    """
    root, *other_photos = chains
    best_chain: TransformChain = ()
    for registered_photo in (root, *reversed(other_photos)):
        alignment = pair_cache.get_alignment(registered_photo, photo)
        if not alignment:
            continue
        chain = (*chains[registered_photo], alignment)
        best_chain = max(best_chain, chain, key=_compute_chain_score)
        if _compute_chain_score(best_chain) >= _RELIABLE_SCORE:
            break
    return best_chain


def _compute_chain_score(chain: TransformChain) -> _ChainScore:
    if not chain:
        return _ChainScore(is_vessel_aligned=False, match_count=-1)
    last_alignment = chain[-1]
    return _ChainScore(_is_vessel_aligned(chain), last_alignment.inlier_count)


def _is_vessel_aligned(chain: TransformChain) -> bool:
    """Return whether every alignment in `chain` was fitted to vessel matches, not to anatomy."""
    return all(alignment.inlier_count for alignment in chain)


def _map_to_root_frame(chain: TransformChain, xy_px: np.ndarray) -> np.ndarray:
    for alignment in reversed(chain):
        xy_px = alignment.to_first(xy_px)
    return xy_px


def _align_by_anatomy(root: ImageFeatures, photo: ImageFeatures) -> Alignment:
    """Align `photo` to `root` by disc and fovea or, if a landmark is missing, by disc and scale."""
    root_landmarks = [root.metadata.disc, root.metadata.fovea]
    photo_landmarks = [photo.metadata.disc, photo.metadata.fovea]
    if all(root_landmarks) and all(photo_landmarks):
        root_points_px = np.array(root_landmarks)
        photo_points_px = np.array(photo_landmarks)
    else:
        root_points_px = _build_scale_points(root)
        photo_points_px = _build_scale_points(photo)
    photo_to_root = estimate_similarity(photo_points_px, root_points_px)
    root_to_photo = estimate_similarity(root_points_px, photo_points_px)
    return Alignment(
        to_first=Polynomial.from_affine(photo_to_root, ANATOMY_ERROR_PX),
        to_second=Polynomial.from_affine(root_to_photo, ANATOMY_ERROR_PX),
        inlier_count=0,
    )


def _build_scale_points(photo: ImageFeatures) -> np.ndarray:
    """Return the disc, or the frame's origin if it is unknown, and the point 1 mm to its right."""
    start_px = photo.metadata.disc or (0, 0)
    return np.array([(0, 0), (photo.metadata.px_per_mm, 0)]) + start_px
