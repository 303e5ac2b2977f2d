"""Analyse one photograph: preprocess it, segment its lesions, and measure them."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import cv2
import numpy as np
from scipy.special import expit

from tracker import etdrs
from tracker.anatomy.preprocess import PreprocessedImage, preprocess_image
from tracker.detections import (
    Detections,
    LesionFindings,
    detect_exudates,
    detect_other_lesions,
)
from tracker.errors import InputError
from tracker.features import (
    GRADABLE_REDUCTION,
    AnalysisMetadata,
    ImageFeatures,
    build_photo_mask,
    compute_digest,
    encode_maps,
)
from tracker.imaging.contrast import downsample_image, quantize_contrast
from tracker.io.images import DecodedImage
from tracker.records import (
    EXUDATE,
    FIELDS,
    Detection,
    FileMetadata,
    LesionType,
    Point,
    Retinopathy,
    Side,
    get_lesion_type,
)
from tracker.retinopathy import classify_retinopathy
from tracker.segmentation.methods import Method
from tracker.segmentation.outlines import (
    MEMBERSHIP_THRESHOLD,
    label_components,
)

MIN_STORED_SCORE = 0.02  # Lower scores are stored as 0, so that the map compresses well.


@dataclass(frozen=True, eq=False)
class Analysis:
    """The anatomy and lesions of one photograph, as returned by `tracker.analyze`.

    Points are (x, y) in pixels of the upright photograph. An unmeasured value is None, never 0.
    The lesion types other than the exudate, and the retinopathy, are computed on first use.

    Attributes
    ----------
    name : str
        The path of the file.
    method : Method
        The segmentation method.
    """

    name: str
    method: Method = field(repr=False)
    file_metadata: FileMetadata = field(repr=False)
    features: ImageFeatures = field(repr=False)
    preprocessed: PreprocessedImage = field(repr=False)
    exudates: Detections = field(repr=False)

    @property
    def gradable(self) -> bool:
        """Whether enough of the retina is visible for measurement."""
        return self.reason is None

    @property
    def reason(self) -> str | None:
        """Why the photograph is ungradable, or None if it is gradable."""
        return self.features.metadata.ungradable_reason

    @property
    def eye(self) -> Side | None:
        """The side according to the anatomy: "left", "right", or None if it is uncertain."""
        return self.features.metadata.side

    @property
    def disc(self) -> Point | None:
        """The centre of the optic disc, or None. It may lie outside the photograph."""
        return self._to_photo_point(self.features.metadata.disc)

    @property
    def fovea(self) -> Point | None:
        """The centre of the fovea, or None. It may lie outside the photograph."""
        return self._to_photo_point(self.features.metadata.fovea)

    @cached_property
    def score(self) -> np.ndarray:
        """The exudate score of each pixel: (height, width) float32, from 0 to 1."""
        return self.get_score(EXUDATE.name)

    @cached_property
    def mask(self) -> np.ndarray:
        """The pixels of `lesions`: (height, width) bool."""
        return self.get_mask(EXUDATE.name)

    @property
    def lesions(self) -> list[Detection]:
        """The exudates that are included in the measurements."""
        return [exudate for exudate in self._measured_exudates if not exudate.questionable]

    @property
    def questionable(self) -> list[Detection]:
        """Likely exudates with no definite one nearby. They are excluded from the measurements."""
        return [exudate for exudate in self._measured_exudates if exudate.questionable]

    @property
    def area_mm2(self) -> float | None:
        """The total area of `lesions` in mm², or None if the photograph is ungradable."""
        if not self.gradable:
            return None
        return sum((lesion.area_mm2 for lesion in self.lesions), 0.0)

    @property
    def dme_grade(self) -> int | None:
        """The macular oedema grade, or None if it cannot be determined.

        0: no exudate. 1: exudate, but none within 1.8 mm of the fovea. 2: exudate within 1.8 mm.
        """
        metadata = self.features.metadata
        if not self.gradable or metadata.fovea is None:
            return None
        distances_mm = [lesion.fovea_distance_mm or 0.0 for lesion in self.lesions]
        involvement = etdrs.classify_involvement(
            min(distances_mm, default=np.inf), is_macula_visible=self._is_macula_gradable
        )
        return etdrs.OEDEMA_GRADES.get(involvement)

    @property
    def referable_score(self) -> float | None:
        """The probability, from 0 to 1, of retinopathy that is moderate or worse, or treated.

        It is None for the fcm method, and for an image in which nothing can be measured.
        """
        return self._other_findings.referable_score

    @property
    def retinopathy(self) -> Retinopathy:
        """An estimate from this one view: none, mild, referable or unknown."""
        detected_types = [
            lesion_type
            for lesion_type in self.method.lesion_types
            if self._get_detections(lesion_type).outlines.is_included.any()
        ]
        is_gradable = self.gradable and self._is_macula_gradable
        return classify_retinopathy(self.referable_score, detected_types, is_gradable=is_gradable)

    def get_score(self, lesion_type: str = EXUDATE.name) -> np.ndarray:
        """Return the score of each pixel for one lesion type.

        Parameters
        ----------
        lesion_type : str
            exudate, microaneurysm, haemorrhage or cotton_wool_spot.

        Returns
        -------
        (height, width) float32
            From 0 to 1.

        Raises
        ------
        InputError
            If the type is unknown, or the method does not segment it.
        """
        detections = self._get_detections(get_lesion_type(lesion_type))
        score = self.features.metadata.crop.warp_to_photo(detections.score)
        return np.clip(score, 0, 1, out=score)

    def get_mask(self, lesion_type: str = EXUDATE.name) -> np.ndarray:
        """Return the pixels of `get_lesions` as (height, width) bool. See `get_score`."""
        detections = self._get_detections(get_lesion_type(lesion_type))
        is_included = detections.outlines.is_included & self.gradable
        labels = label_components(detections.membership)
        return build_photo_mask(
            detections.membership, labels, is_included, self.features.metadata.crop
        )

    def get_lesions(self, lesion_type: str = EXUDATE.name) -> list[Detection]:
        """Return the lesions of one type that are included in measurements. See `get_score`."""
        detections = self._measure_detections(get_lesion_type(lesion_type))
        return [detection for detection in detections if not detection.questionable]

    @property
    def _is_macula_gradable(self) -> bool:
        metadata = self.features.metadata
        if metadata.fovea is None:
            return False
        macula_points_px = etdrs.MACULA_POINTS_MM * metadata.px_per_mm + metadata.fovea
        return etdrs.is_macula_gradable(self.features.is_gradable_at(macula_points_px))

    @cached_property
    def _measured_exudates(self) -> list[Detection]:
        return self._measure_detections(EXUDATE)

    @cached_property
    def _other_findings(self) -> LesionFindings:
        return detect_other_lesions(self.preprocessed, self.method)

    def _get_detections(self, lesion_type: LesionType) -> Detections:
        if lesion_type not in self.method.lesion_types:
            raise InputError(
                f"The {self.method.name} method does not segment the lesion type "
                f"{lesion_type.name!r}. Use the hybrid method."
            )
        if lesion_type == EXUDATE:
            return self.exudates
        return self._other_findings.detections[lesion_type]

    def _measure_detections(self, lesion_type: LesionType) -> list[Detection]:
        """Measure the included and the questionable detections of one type."""
        type_detections = self._get_detections(lesion_type)
        if not self.gradable:
            return []
        metadata = self.features.metadata
        outlines = type_detections.outlines
        probabilities = expit(type_detections.logits).tolist()
        is_calibrated = lesion_type != EXUDATE
        has_fovea = metadata.fovea is not None
        origin_px = metadata.fovea or (0, 0)  # Without a fovea, fields and distances are unused.
        edge_mm = (outlines.edge[:, :2] - origin_px) / metadata.px_per_mm
        samples_mm = (outlines.samples[:, :2] - origin_px) / metadata.px_per_mm
        field_fractions = etdrs.compute_field_fractions(outlines, samples_mm, metadata.side)
        field_indices = field_fractions.argmax(axis=1)
        distances_mm = etdrs.compute_fovea_distances(outlines, edge_mm, samples_mm).tolist()
        areas_mm2 = (outlines.area / metadata.px_per_mm**2).tolist()
        centres = metadata.crop.to_photo(outlines.centre).tolist()

        detections = []
        for index, (x, y) in enumerate(centres):
            area_mm2, area_low_mm2, area_high_mm2 = areas_mm2[index]
            detection = Detection(
                x=x,
                y=y,
                area_mm2=area_mm2,
                area_low_mm2=area_low_mm2,
                area_high_mm2=area_high_mm2,
                field=FIELDS[field_indices[index]] if has_fovea else None,
                fovea_distance_mm=distances_mm[index] if has_fovea else None,
                score=float(outlines.peak[index]),
                questionable=not outlines.is_included[index],
                lesion_type=lesion_type.name,
                probability=probabilities[index] if is_calibrated else None,
            )
            detections.append(detection)
        return detections

    def _to_photo_point(self, frame_point: Point | None) -> Point | None:
        if frame_point is None:
            return None
        return tuple(self.features.metadata.crop.to_photo(np.array(frame_point)).tolist())


def analyze_image(image: DecodedImage, name: str, method: Method) -> Analysis:
    """Preprocess and segment a decoded photograph. `name` identifies it in error messages."""
    preprocessed = preprocess_image(image, name)
    if preprocessed.unsupported_reason:
        # Nothing in an unsupported image is measured, even if a user accepts it manually.
        empty_mask = np.zeros_like(preprocessed.gradable)
        preprocessed = replace(
            preprocessed,
            visible=empty_mask,
            gradable=empty_mask,
            quality=np.zeros_like(preprocessed.quality),
        )
    exudates = detect_exudates(preprocessed, method)
    membership = exudates.membership
    outlines = exudates.outlines
    gradable = _compute_stored_gradable_mask(preprocessed, membership)

    stored_score = cv2.convertScaleAbs(exudates.score, alpha=255)
    stored_score *= exudates.score > MIN_STORED_SCORE
    quantized_contrast = quantize_contrast(preprocessed.contrast[..., 1])
    encoded_maps = encode_maps(quantized_contrast, stored_score, membership)

    anatomy = preprocessed.anatomy
    width, height = image.size
    has_exudate = bool(outlines.is_included.any())
    metadata = AnalysisMetadata(
        method=method.name,
        version=method.version,
        camera=image.metadata.camera or f"{width}×{height} px",
        ungradable_reason=preprocessed.get_ungradable_reason(has_exudate=has_exudate),
        side=anatomy.side,
        side_is_clear=anatomy.side_is_clear,
        disc=preprocessed.to_frame_point(anatomy.disc),
        fovea=preprocessed.to_frame_point(anatomy.fovea),
        px_per_mm=preprocessed.px_per_mm,
        quality=preprocessed.mean_quality,
        crop=preprocessed.frame.crop,
        digest=compute_digest(encoded_maps),
    )
    features = ImageFeatures(
        key=metadata.digest,
        metadata=metadata,
        outlines=outlines,
        gradable=gradable,
        quality=preprocessed.quality,
        load_maps=partial(bytes, encoded_maps),  # Unlike a lambda, this can be pickled.
    )
    return Analysis(name, method, image.metadata, features, preprocessed, exudates)


def _compute_stored_gradable_mask(
    preprocessed: PreprocessedImage, membership: np.ndarray
) -> np.ndarray:
    """Downsample the gradable mask by `GRADABLE_REDUCTION`, and add the visible exudates to it.

    An exudate that is visible through shadow or haze is measured, although the retina around it is
    not.
    """

    def downsample_mask(mask: np.ndarray) -> np.ndarray:
        return downsample_image(mask * np.uint8(255), GRADABLE_REDUCTION)

    gradable = downsample_mask(preprocessed.gradable) == 255
    visible = downsample_mask(preprocessed.visible) == 255
    exudate_coverage = downsample_mask(membership > MEMBERSHIP_THRESHOLD)
    is_near_exudate = cv2.dilate(exudate_coverage, np.ones((3, 3), np.uint8)) > 0
    return gradable | (visible & is_near_exudate)
