"""The working frame: a photograph's field of view, cropped and resized to a standard size."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tracker.imaging.contrast import downsample_image
from tracker.imaging.field_of_view import FieldOfView
from tracker.records import FIELD_PX

SIZE_MULTIPLE = 32  # The networks downsample a frame by two, five times.
RIM_MARGIN_FRACTION = 0.012  # of the radius. It is excluded because the rim has glare or fades.


@dataclass(frozen=True)
class CropTransform:
    """The offset and scale of a frame in its photograph.

    Points are (x, y), with pixel centres at integers. The field names are stored as JSON keys.
    """

    left: float
    top: float
    scale: float  # frame pixels per photograph pixel
    photo_size: tuple[int, int]  # width, height

    def to_frame(self, xy: np.ndarray) -> np.ndarray:
        """Convert (n, 2) or (2,) points from photograph pixels to frame pixels."""
        return (np.asarray(xy, float) + 0.5 - (self.left, self.top)) * self.scale - 0.5

    def to_photo(self, xy: np.ndarray) -> np.ndarray:
        """Convert (n, 2) or (2,) points from frame pixels to photograph pixels."""
        return (np.asarray(xy, float) + 0.5) / self.scale + (self.left, self.top) - 0.5

    def downsample_by(self, factor: float) -> "CropTransform":
        """Return the transform of the frame after downsampling by `factor`."""
        return replace(self, scale=self.scale / factor)

    def warp_image(
        self,
        target: "CropTransform",
        image: np.ndarray,
        shape: tuple[int, ...],
        *,
        replicate_border: bool = False,
    ) -> np.ndarray:
        """Resample an image from this frame into another frame of the same photograph.

        Parameters
        ----------
        target : CropTransform
            The transform of the output frame.
        image : (rows, columns[, channels]) ndarray
            An image in this frame.
        shape : tuple of int
            The rows and columns of the output.
        replicate_border : bool
            Whether positions outside `image` take the value of its nearest pixel, instead of 0.
        """
        x, y = self.to_frame(target.to_photo(np.zeros(2)))
        scale_ratio = self.scale / target.scale
        return cv2.warpAffine(
            image,
            np.array([[scale_ratio, 0, x], [0, scale_ratio, y]]),
            (shape[1], shape[0]),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT,
        )

    def warp_to_photo(self, image: np.ndarray) -> np.ndarray:
        """Resample a frame-sized image to the photograph's height and width."""
        identity = CropTransform(0, 0, 1, self.photo_size)
        return self.warp_image(identity, image, self.photo_size[::-1])

    def warp_to_frame(self, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Resample a photograph-sized image, such as a ground-truth mask, to a frame of `shape`."""
        return _crop_and_resize(image, round(self.left), round(self.top), self.scale, shape)


@dataclass(frozen=True, eq=False)
class Frame:
    """A photograph's field of view at a standard size, about 10 µm per pixel."""

    pixels: np.ndarray  # (rows, columns, 3) uint8 RGB
    field_mask: np.ndarray  # (rows, columns) bool: inside the field of view
    crop: CropTransform


def make_frame(
    pixels: np.ndarray,
    field: FieldOfView,
    *,
    field_px: float = FIELD_PX,
    photo_size: tuple[int, int] | None = None,
) -> Frame:
    """Crop and resize an image to its field of view, padded to a multiple of `SIZE_MULTIPLE`.

    Parameters
    ----------
    pixels : (rows, columns, 3) uint8
        The RGB image.
    field : FieldOfView
        In the coordinates of `pixels`.
    field_px : float
        The diameter of the field in the frame.
    photo_size : (width, height), optional
        The photograph's full size, if `pixels` was decoded at a lower resolution.
    """
    left, top, right, bottom = field.box
    scale = field_px / (2 * field.radius)
    height = round((bottom - top) * scale)
    width = round((right - left) * scale)
    shape = (height + compute_padding(height), width + compute_padding(width))

    margin_px = max(1, round(RIM_MARGIN_FRACTION * field_px / 2))
    circle_mask = np.zeros(shape, np.uint8)
    centre = (round((field.x - left) * scale), round((field.y - top) * scale))
    cv2.circle(circle_mask, centre, round(field_px / 2) - margin_px, 1, cv2.FILLED)
    inset_px = margin_px // 2
    box = np.s_[inset_px : height - inset_px, inset_px : width - inset_px]
    field_mask = np.zeros(shape, bool)
    field_mask[box] = circle_mask[box]

    if photo_size is None:
        photo_size = (pixels.shape[1], pixels.shape[0])
    reduction = round(photo_size[0] / pixels.shape[1])
    crop = CropTransform(left * reduction, top * reduction, scale / reduction, photo_size)
    return Frame(_crop_and_resize(pixels, left, top, scale, shape), field_mask, crop)


def compute_padding(size_px: int) -> int:
    """Return the number of pixels that extends `size_px` to a multiple of `SIZE_MULTIPLE`."""
    return -size_px % SIZE_MULTIPLE


def find_nonzero(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of a bool image's true pixels, 10× faster than `np.nonzero`."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def _crop_and_resize(
    image: np.ndarray, left: int, top: int, scale: float, shape: tuple[int, ...]
) -> np.ndarray:
    """Crop `image` at (left, top), resize it by `scale`, and pad it with zeros to `shape`."""
    height, width = shape[:2]
    cropped = image[top : top + int(height / scale) + 1, left : left + int(width / scale) + 1]
    # Area averaging is several times faster for an integer factor than for a fractional one.
    integer_factor = max(1, int(1 / scale))
    if integer_factor > 1:
        cropped = downsample_image(cropped, integer_factor)
    remaining_scale = scale * integer_factor
    interpolation = cv2.INTER_LINEAR if remaining_scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(
        cropped, None, fx=remaining_scale, fy=remaining_scale, interpolation=interpolation
    )
    resized = resized[:height, :width]
    bottom_padding = height - resized.shape[0]
    right_padding = width - resized.shape[1]
    return cv2.copyMakeBorder(resized, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT)
