"""The tuned thresholds that determine whether exudate changed."""

from dataclasses import dataclass

# The definition of "most of" a lesion, of its contrast, or of an image's quality.
MAJORITY_FRACTION = 0.75


@dataclass(frozen=True)
class Thresholds:
    """All thresholds for change, passed to the algorithms as one value.

    `benchmarks/repeatability.py` fits those marked "fitted". The others follow from anatomy.
    """

    # Whether a region of exudate is absent from another photograph: `comparison/presence.py`.
    max_residual_fraction: float = 0.45  # of the region's contrast, or of the network's score
    min_region_area_px: float = 20  # 50 µm wide. Defocus alone can erase a smaller region.
    # A background that is half as dark as a large vein is covered by blood or shadow.
    max_background_difference: float = 0.5
    trusted_quality: float = 0.8  # An image has full weight at this quality, and none at half.
    max_gaze_shift_mm: float = 1.5  # The usual variation of fixation. Beyond it, reflections move.
    min_contrast_to_noise: float = 2.5  # fitted
    definite_contrast_to_noise: float = 5.0  # fitted. Below it, an absence cannot decide a verdict.

    # Whether a lesion changed, and which outline it keeps: `progression/changes.py`.
    min_lesion_area_mm2: float = 0.004  # 70 µm wide: the smallest definite detection or growth
    max_area_drift: float = 0.05  # fitted: the usual relative variation in an unchanged eye's area
    max_blur_px: float = 2.5  # At this relative blur, the smallest exudates disappear.

    # Whether the eye changed: `progression/verdict.py`.
    noise_floor_mm2: float = 0.006  # slightly less than one exudate of 100 µm
    # Fitted as a lower bound, with a margin for intervals of several months.
    noise_area_fraction: float = 0.0054
    camera_change_noise_factor: float = 1.3  # the noise with two cameras, relative to one
    max_pixel_size_mm: float = 0.0125  # An exudate under eight pixels wide has no resolvable shape.
    max_unverified_area_mm2: float = 0.1  # With more unverified area, the verdict cannot be stable.

    @property
    def presence_thresholds(self) -> tuple[float, ...]:
        """The only thresholds that a stored comparison depends on. Their `repr` is hashed."""
        return (
            self.max_residual_fraction,
            self.min_region_area_px,
            self.max_background_difference,
            self.trusted_quality,
            self.max_gaze_shift_mm,
            self.min_contrast_to_noise,
            self.definite_contrast_to_noise,
        )
