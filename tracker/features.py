"""The stored result of an analysis: enough to compare a photograph again without decoding it."""

import dataclasses
import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from cachetools import cached

from tracker.anatomy.quality import QUALITY_REDUCTION
from tracker.imaging.frame import CropTransform
from tracker.imaging.threads import SCOPED_CACHE_LOCK, create_scoped_cache
from tracker.records import Point, Side, StoredPhotograph
from tracker.segmentation.outlines import Outlines, label_components

GRADABLE_REDUCTION = 4  # Downsampling factor of the stored gradable mask.
CONTRAST_JPEG_QUALITY = 92  # The compression error is well below a camera's noise.

# Fields whose key in a stored analysis differs from their name.
_KEYS_BY_FIELD = {"ungradable_reason": "problem", "crop": "placement", "is_included": "counted"}
_FIELDS_BY_KEY = {key: field for field, key in _KEYS_BY_FIELD.items()}

# Four maps for each of the photographs that one visit is compared with.
_map_cache = create_scoped_cache(max_size=20)


@dataclass(frozen=True)
class AnalysisMetadata:
    """The scalar results of an analysis. Points are in frame pixels."""

    method: str
    version: str
    camera: str
    ungradable_reason: str | None
    side: Side | None
    side_is_clear: bool
    disc: Point | None
    fovea: Point | None
    px_per_mm: float
    quality: float  # 0 to 1
    crop: CropTransform
    digest: str  # of the encoded maps; identifies this analysis in caches

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "AnalysisMetadata":
        """Deserialize the result of `to_json`."""
        fields = _rename_to_fields(values)
        crop_fields = dict(fields["crop"])
        crop_fields["photo_size"] = tuple(crop_fields["photo_size"])
        fields["crop"] = CropTransform(**crop_fields)
        return cls(**fields)

    def to_json(self) -> dict[str, Any]:
        """Return the value of the column `analyses.facts`."""
        return _rename_to_stored_keys(dataclasses.asdict(self))


def _get_map_cache_key(features: "ImageFeatures", name: str) -> tuple[str, str, str]:
    return features.metadata.digest, features.manual_outlines_digest, name


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The outlines, quality and lazily loaded maps of one photograph, in its working frame."""

    key: str  # identifies the photograph by its content, independently of the order of ingestion
    metadata: AnalysisMetadata
    outlines: Outlines
    gradable: np.ndarray  # bool, downsampled by `GRADABLE_REDUCTION`
    quality: np.ndarray  # uint8, 0 to 255, downsampled by `QUALITY_REDUCTION`
    load_maps: Callable[[], bytes]  # returns the result of `encode_maps`, which is rarely needed
    load_keypoints: Callable[[], bytes] | None = None  # returns the stored keypoints, if any
    manual_outlines_digest: str = ""  # of the outlines that graders added, if any
    has_manual_mask: bool = False  # all outlines come from a grader's mask

    @classmethod
    def from_stored(cls, photo: StoredPhotograph) -> "ImageFeatures":
        """Deserialize a stored photograph's analysis. The large maps are loaded on first use."""
        stored_analysis = photo.analysis
        arrays = deserialize_arrays(stored_analysis.outlines)
        gradable = np.unpackbits(arrays.pop("gradable"), axis=1).view(bool)
        quality = arrays.pop("quality", None)
        if quality is None:
            # Analysis version 1 has no quality map. Its gradable pixels have the maximum quality.
            step = QUALITY_REDUCTION // GRADABLE_REDUCTION
            quality = gradable[::step, ::step] * np.uint8(255)
        return cls(
            key=photo.sha256,
            metadata=AnalysisMetadata.from_json(stored_analysis.metadata),
            outlines=Outlines(**_rename_to_fields(arrays)),
            gradable=gradable,
            quality=quality,
            load_maps=stored_analysis.load_maps,
            load_keypoints=stored_analysis.load_keypoints,
        )

    @cached_property
    def encoded_maps(self) -> dict[str, np.ndarray]:
        """The JPEG or PNG data of each map, by name."""
        return deserialize_arrays(self.load_maps())

    @property
    def centre(self) -> np.ndarray:
        """The centre of the frame, as (x, y) in frame pixels."""
        return np.array(self.gradable.shape[::-1]) * GRADABLE_REDUCTION / 2

    def serialize_outlines(self) -> bytes:
        """Serialize the outlines, the gradable mask and the quality map for storage."""
        return serialize_arrays(
            gradable=np.packbits(self.gradable, axis=1),
            quality=self.quality,
            **_rename_to_stored_keys(dataclasses.asdict(self.outlines)),
        )

    @cached(_map_cache, key=_get_map_cache_key, lock=SCOPED_CACHE_LOCK)
    def get_map(self, name: str) -> np.ndarray:
        """Return a read-only uint8 map: "contrast" (green, quantized), "score" or "membership"."""
        image = cv2.imdecode(self.encoded_maps[name], cv2.IMREAD_GRAYSCALE)
        image.flags.writeable = False
        return image

    @cached(_map_cache, key=lambda self: _get_map_cache_key(self, "labels"), lock=SCOPED_CACHE_LOCK)
    def get_label_image(self) -> np.ndarray:
        """Return a read-only uint16 image: the outline's index plus one, or 0 for background."""
        labels = label_components(self.get_map("membership")).astype(np.uint16)
        labels.flags.writeable = False
        return labels

    def build_mask(self, is_selected: np.ndarray) -> np.ndarray:
        """Return a photograph-sized bool mask of the outlines for which `is_selected` is true."""
        membership = self.get_map("membership")
        return build_photo_mask(membership, self.get_label_image(), is_selected, self.metadata.crop)

    def get_gradable_mask(self) -> np.ndarray:
        """Return `gradable` upsampled to the size of the frame."""
        mask = cv2.resize(
            self.gradable.view(np.uint8),
            None,
            fx=GRADABLE_REDUCTION,
            fy=GRADABLE_REDUCTION,
            interpolation=cv2.INTER_NEAREST,
        )
        return mask.view(bool)

    def is_gradable_at(self, xy: np.ndarray) -> np.ndarray:
        """Return whether the photograph is gradable at each of (n, 2) frame points."""
        return sample_nearest(self.gradable, (xy + 0.5) / GRADABLE_REDUCTION - 0.5)

    def sample_quality(self, xy: np.ndarray) -> np.ndarray:
        """Return the quality, up to 1, at (n, 2) frame points. It is 0 only where ungradable."""
        quality = sample_nearest(self.quality, (xy + 0.5) / QUALITY_REDUCTION - 0.5)
        return np.maximum(quality, 1) / 255 * self.is_gradable_at(xy)


def serialize_arrays(**arrays: np.ndarray) -> bytes:
    """Serialize named arrays in the .npz format."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def deserialize_arrays(data: bytes) -> dict[str, np.ndarray]:
    """Deserialize the result of `serialize_arrays`."""
    with np.load(io.BytesIO(data)) as arrays:
        return dict(arrays)


def encode_maps(contrast: np.ndarray, score: np.ndarray, membership: np.ndarray) -> bytes:
    """Compress three frame-sized uint8 maps: `contrast` as JPEG, and the others as PNG."""
    jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, CONTRAST_JPEG_QUALITY]
    _, contrast_jpeg = cv2.imencode(".jpg", contrast, jpeg_options)
    _, score_png = cv2.imencode(".png", score)
    _, membership_png = cv2.imencode(".png", membership)
    return serialize_arrays(contrast=contrast_jpeg, score=score_png, membership=membership_png)


def compute_digest(data: bytes) -> str:
    """Compute a short hash for use in cache keys."""
    return hashlib.sha256(data).hexdigest()[:16]


def build_photo_mask(
    membership: np.ndarray, labels: np.ndarray, is_selected: np.ndarray, crop: CropTransform
) -> np.ndarray:
    """Resample the selected components of a frame's membership as a photograph-sized bool mask."""
    is_label_selected = np.r_[True, is_selected]  # Label 0 keeps the membership at the edges.
    return crop.warp_to_photo(membership * is_label_selected[labels]) > 127


def sample_nearest(image: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Return the value of the pixel nearest to each of (n, 2) points, or 0 outside the image."""
    columns, rows = np.rint(np.clip(xy, -1, 1e6)).astype(np.intp).T
    height, width = image.shape[:2]
    is_inside = (columns >= 0) & (rows >= 0) & (columns < width) & (rows < height)
    # Outside points read pixel (0, 0), and their values are then multiplied by 0.
    return is_inside * image[rows * is_inside, columns * is_inside]


def _rename_to_stored_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {_KEYS_BY_FIELD.get(name, name): value for name, value in fields.items()}


def _rename_to_fields(stored_values: dict[str, Any]) -> dict[str, Any]:
    return {_FIELDS_BY_KEY.get(key, key): value for key, value in stored_values.items()}
