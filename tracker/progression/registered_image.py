"""Photographs registered to the eye map, and visits, which merge their photographs' outlines."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracker import etdrs
from tracker.features import ImageFeatures
from tracker.progression.coordinates import Projection
from tracker.progression.shapes import Outline, PointIndex
from tracker.records import Point, VisitKey

# The boundaries of one exudate in two photographs differ by this much.
MIN_TOLERANCE_MM = 0.04
_NEIGHBOUR_OFFSETS_MM = MIN_TOLERANCE_MM * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


@dataclass(frozen=True, eq=False, kw_only=True)
class RegisteredImage:
    """One analysed photograph, in the coordinates of the eye map."""

    image_index: int  # index among the eye's images, oldest first; not a photograph id
    visit: VisitKey
    # Called on first use, because the outlines of most earlier visits are never read.
    find_outlines: Callable[[], Sequence[Outline]]
    # Maps (n, 2) points in mm to (n,) qualities of at most 1; 0 where the image is not gradable.
    sample_quality: Callable[[np.ndarray], np.ndarray]
    quality: float
    centre_mm: Point  # the centre of the camera's field of view
    pixel_mm: float  # the size of a pixel of the original photograph
    camera: str
    method: str
    version: str
    has_manual_mask: bool = False  # True if all its outlines come from a grader's mask

    @cached_property
    def outlines(self) -> Sequence[Outline]:
        """The image's outlines, in mm on the eye map."""
        return self.find_outlines()

    @cached_property
    def outlines_by_centre(self) -> dict[Point, Outline]:
        """The image's outlines, keyed by `centre_mm`."""
        return {outline.centre_mm: outline for outline in self.outlines}

    @cached_property
    def outline_centres_mm(self) -> np.ndarray:
        """The (n, 2) centres of its outlines."""
        return np.reshape([outline.centre_mm for outline in self.outlines], (-1, 2))

    @cached_property
    def outline_radii_mm(self) -> np.ndarray:
        """The (n,) radii of circles with the same areas as its outlines."""
        return np.array([(outline.area_mm2 / np.pi) ** 0.5 for outline in self.outlines])

    @cached_property
    def gradable_macula_mask(self) -> np.ndarray:
        """Whether the image is gradable at each of `etdrs.MACULA_POINTS_MM`."""
        return self.sample_quality(etdrs.MACULA_POINTS_MM) > 0


class EyeVisit:
    """One eye at one visit: its images, and their outlines with duplicates removed.

    Parameters
    ----------
    images : sequence of RegisteredImage
        The visit's images, in descending order of quality.
    min_lesion_area_mm2 : float
        The minimum area of a definite detection.
    has_fovea : bool
        Whether the origin of the eye map is the fovea.
    added_outlines : collection of Outline
        The outlines that graders added.

    Attributes
    ----------
    images : list of RegisteredImage
        In priority order: those with a manual mask first, then those with a gradable macula.
    """

    def __init__(
        self,
        images: Sequence[RegisteredImage],
        min_lesion_area_mm2: float,
        *,
        has_fovea: bool = True,
        added_outlines: Collection[Outline] = (),
    ) -> None:
        self.key = images[0].visit
        self.has_fovea = has_fovea
        self.images = sorted(images, key=_rank_image)
        self._min_lesion_area_mm2 = min_lesion_area_mm2
        self._added_outlines = added_outlines

    @cached_property
    def outlines(self) -> list[Outline]:
        """The visit's outlines. An exudate that several images show occurs once."""
        outlines = list(self.images[0].outlines)
        for rank in range(1, len(self.images)):
            outlines = self._merge_outlines(outlines, self.images[rank], self.images[:rank])
        return outlines

    @cached_property
    def point_index(self) -> PointIndex:
        """The spatial index of the points of `outlines`."""
        return PointIndex([outline.shape for outline in self.outlines])

    @cached_property
    def gradable_macula_mask(self) -> np.ndarray:
        """Whether any image is gradable at each of `etdrs.MACULA_POINTS_MM`.

        All values are false if the fovea is unknown.
        """
        image_masks = [image.gradable_macula_mask for image in self.images]
        return np.any(image_masks, axis=0) & self.has_fovea

    def is_gradable_at(self, xy_mm: np.ndarray) -> np.ndarray:
        """Return an (n,) bool array: whether any image is gradable at each of (n, 2) points."""
        return np.any([image.sample_quality(xy_mm) > 0 for image in self.images], axis=0)

    def _merge_outlines(
        self,
        current_outlines: list[Outline],
        image: RegisteredImage,
        preferred_images: list[RegisteredImage],
    ) -> list[Outline]:
        """Merge the outlines of `image` into `current_outlines`, those of `preferred_images`.

        An outline is added, and replaces those that it overlaps, if the preferred images show only
        part of it or none of it, or if they missed it and it is definite or added by a grader.
        """
        point_index = PointIndex([outline.shape for outline in current_outlines])
        nearest_distance_mm = min(
            (outline.fovea_distance_mm for outline in current_outlines if outline.is_included),
            default=np.inf,
        )
        is_mask_preferred = preferred_images[0].has_manual_mask and not image.has_manual_mask
        replaced_outlines: set[Outline] = set()
        new_outlines = []
        for outline in image.outlines:
            overlap_indices = _find_overlapping_shapes(outline, point_index)
            overlapping = {current_outlines[index] for index in overlap_indices}
            is_in_preferred_view = _is_fully_gradable(outline, preferred_images)
            is_larger = outline.area_mm2 > sum(other.area_mm2 for other in overlapping)
            is_cut_off = is_larger and not is_in_preferred_view

            is_missed = not any(
                other.is_included or other in self._added_outlines for other in overlapping
            )
            # Where a grader's mask covers the location, it overrides an automatic detection.
            is_overridden = is_in_preferred_view and is_mask_preferred
            is_definite = not is_overridden and self._is_definite(outline, nearest_distance_mm)
            is_required = is_definite or outline in self._added_outlines
            if is_cut_off or (is_missed and is_required):
                replaced_outlines |= overlapping
                new_outlines.append(outline)
        retained = [outline for outline in current_outlines if outline not in replaced_outlines]
        return retained + new_outlines

    def _is_definite(self, outline: Outline, nearest_distance_mm: float) -> bool:
        """Return whether `outline` is included, and either large enough or worsens involvement."""
        if not outline.is_included:
            return False
        if outline.area_mm2 >= self._min_lesion_area_mm2:
            return True
        return etdrs.is_worse_involvement(outline.fovea_distance_mm, nearest_distance_mm)


def create_registered_image(
    image_index: int, visit: VisitKey, features: ImageFeatures, projection: Projection
) -> RegisteredImage:
    """Express an analysed photograph in the coordinates of the eye map.

    Parameters
    ----------
    image_index : int
        The photograph's index among the eye's images, oldest first.
    visit : VisitKey
        The visit that it belongs to.
    features : ImageFeatures
        Its analysis, in pixels of the working frame.
    projection : Projection
        The transform between that frame and the eye map.
    """
    metadata = features.metadata
    centre_mm = projection.map_frame_to_eye(features.centre[None])[0]
    return RegisteredImage(
        image_index=image_index,
        visit=visit,
        find_outlines=lambda: _project_outlines(image_index, features, projection),
        sample_quality=lambda xy_mm: features.sample_quality(projection.map_eye_to_frame(xy_mm)),
        quality=metadata.quality,
        centre_mm=tuple(centre_mm.tolist()),
        pixel_mm=metadata.crop.scale / metadata.px_per_mm,
        camera=metadata.camera,
        method=metadata.method,
        version=metadata.version,
        has_manual_mask=features.has_manual_mask,
    )


def _project_outlines(
    image_index: int, features: ImageFeatures, projection: Projection
) -> list[Outline]:
    """Convert a photograph's detections from working-frame pixels to outlines on the eye map."""
    detections = features.outlines
    samples_px = detections.samples[:, :2]
    detection_indices = detections.samples[:, 2]
    # The samples of detection i are rows `offsets[i]` to `offsets[i + 1]`.
    offsets = np.searchsorted(detection_indices, np.arange(len(detections) + 1)).tolist()

    centres_mm = projection.map_frame_to_eye(detections.centre).tolist()
    edges_mm = projection.map_frame_to_eye(detections.edge[:, :2])
    samples_mm = projection.map_frame_to_eye(samples_px)
    polygons_mm = detections.split_polygons(edges_mm)
    pixel_areas_mm2 = projection.compute_pixel_area_mm2(detections.centre)
    areas_mm2 = (detections.area * pixel_areas_mm2[:, None]).tolist()
    fovea_distances_mm = etdrs.compute_fovea_distances(detections, edges_mm, samples_mm).tolist()
    quality_sums = np.bincount(detection_indices, features.sample_quality(samples_px))
    mean_qualities = (quality_sums / np.diff(offsets)).tolist()
    errors_mm = projection.estimate_error_mm(detections.centre)
    tolerances_mm = np.maximum(2 * errors_mm, MIN_TOLERANCE_MM).tolist()
    is_included = detections.is_included.tolist()
    return [
        Outline(
            image_index=image_index,
            index=i,
            sample_offset=offsets[i],
            points_mm=samples_mm[offsets[i] : offsets[i + 1]],
            edge_mm=polygons_mm[i],
            centre_mm=tuple(centres_mm[i]),
            areas_mm2=tuple(areas_mm2[i]),
            fovea_distance_mm=fovea_distances_mm[i],
            quality=mean_qualities[i],
            tolerance_mm=tolerances_mm[i],
            is_included=is_included[i],
        )
        for i in range(len(detections))
    ]


def _rank_image(image: RegisteredImage) -> tuple[bool, bool]:
    """Return a sort key that puts manual masks first, then images with a gradable macula."""
    is_macula_gradable = etdrs.is_macula_gradable(image.gradable_macula_mask)
    return not image.has_manual_mask, not is_macula_gradable


def _find_overlapping_shapes(outline: Outline, point_index: PointIndex) -> list[int]:
    """Return the index of the nearest shape for each point of `outline` that has one in range."""
    distances_mm, neighbour_indices = point_index.tree.query(
        outline.points_mm, distance_upper_bound=outline.tolerance_mm
    )
    has_neighbour = np.isfinite(distances_mm)
    return point_index.shape_indices[neighbour_indices[has_neighbour]].tolist()


def _is_fully_gradable(outline: Outline, images: list[RegisteredImage]) -> bool:
    """Return whether one of `images` is gradable over all of `outline` and a margin around it."""
    neighbourhood_mm = (outline.points_mm[:, None] + _NEIGHBOUR_OFFSETS_MM).reshape(-1, 2)
    return any(image.sample_quality(neighbourhood_mm).all() for image in images)
