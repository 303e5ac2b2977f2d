"""The input and the result of `tracker.register`, which works in photograph pixels."""

from dataclasses import dataclass

import numpy as np

from tracker.analysis import Analysis
from tracker.anatomy.preprocess import preprocess_image
from tracker.errors import RegistrationError
from tracker.imaging.contrast import normalize_illumination, quantize_contrast
from tracker.imaging.frame import CropTransform
from tracker.io.images import DecodedImage
from tracker.registration.estimate import estimate_alignment
from tracker.registration.keypoints import Keypoints, detect_keypoints, get_keypoints
from tracker.registration.transform import Alignment


@dataclass(frozen=True, eq=False)
class RegistrationInput:
    """A photograph's keypoints, and the position of their frame in the photograph."""

    name: str
    crop: CropTransform
    keypoints: Keypoints

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> "RegistrationInput":
        """Create the input from an existing analysis."""
        return cls(analysis.name, analysis.features.metadata.crop, get_keypoints(analysis.features))

    @classmethod
    def from_image(cls, image: DecodedImage, name: str) -> "RegistrationInput":
        """Create the input from an image, without segmentation: registration does not need it."""
        preprocessed = preprocess_image(image, name)
        frame = preprocessed.frame
        green_contrast = normalize_illumination(
            frame.pixels, preprocessed.illuminated, channels=[1]
        )
        keypoints = detect_keypoints(
            quantize_contrast(green_contrast[..., 0]),
            preprocessed.gradable,
            preprocessed.to_frame_point(preprocessed.anatomy.disc),
            preprocessed.to_frame_point(preprocessed.anatomy.fovea),
            preprocessed.px_per_mm,
        )
        return cls(name, frame.crop, keypoints)


@dataclass(frozen=True, eq=False)
class Registration:
    """The alignment of two photographs in their pixels, as returned by `tracker.register`."""

    first: CropTransform
    second: CropTransform
    alignment: Alignment

    @property
    def matches(self) -> int:
        """The number of vessel keypoints that are inliers of the transform."""
        return self.alignment.inlier_count

    def map_points(self, xy: np.ndarray) -> np.ndarray:
        """Transform points from the second photograph to the first.

        Parameters
        ----------
        xy : (n, 2) array-like
            x and y in pixels of the second photograph.

        Returns
        -------
        (n, 2) ndarray
            x and y in pixels of the first photograph.
        """
        first_frame_xy = self.alignment.to_first(self._to_second_frame(xy))
        return self.first.to_photo(first_frame_xy)

    def error_px(self, xy: np.ndarray) -> np.ndarray:
        """Estimate the error of `map_points`, which grows with distance from the matched vessels.

        Parameters
        ----------
        xy : (n, 2) array-like
            x and y in pixels of the second photograph.

        Returns
        -------
        (n,) ndarray
            The standard error at each point, in pixels of the first photograph.
        """
        frame_error_px = self.alignment.to_first.estimate_error_px(self._to_second_frame(xy))
        return frame_error_px / self.first.scale

    def _to_second_frame(self, xy: np.ndarray) -> np.ndarray:
        return self.second.to_frame(np.reshape(xy, (-1, 2)))


def register_images(first: RegistrationInput, second: RegistrationInput) -> Registration:
    """Align two photographs by their keypoints, or raise a `RegistrationError` that names both."""
    try:
        alignment = estimate_alignment(first.keypoints, second.keypoints)
    except RegistrationError as error:
        raise RegistrationError(
            f"{first.name} and {second.name} cannot be aligned: {error}. "
            "Check that both show the same eye, are of sufficient quality, and overlap."
        ) from error
    return Registration(first.crop, second.crop, alignment)
