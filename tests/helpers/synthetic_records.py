"""Build an eye's record from synthetic analyses and decisions. Positions are in frame pixels."""

import cv2
import numpy as np

from helpers.synthetic_analyses import (
    DEFAULT_METADATA,
    EMPTY_MASK,
    NOW,
    PHOTO_SCALE,
    PX_PER_MM,
    FakePairCache,
    X,
    Y,
    make_disc_mask,
    make_features,
    make_stored_photo,
    make_visit_key,
)
from tracker.progression.record_builder import build_record
from tracker.records import Decision, ImageRegion

# Lesion centres in the outer ETDRS fields of a right eye.
TEMPORAL_XY = (128, 192)
NASAL_XY = (256, 192)
SUPERIOR_XY = (192, 128)
LESION_AREA_MM2 = make_disc_mask().sum() / PX_PER_MM**2

# An elongated lesion, and the two parts that remain after it splits.
BAR_MASK = (abs(X - 192) < 22) & (abs(Y - 128) < 5)
SPLIT_BAR_MASK = BAR_MASK & (abs(X - 186) > 6)

VISIT_INTERVAL_DAYS = 100


def make_photo(*centres, radius_px=6, **options):
    """Return the features of a photograph with a circular lesion at each of `centres`."""
    exudate_mask = EMPTY_MASK
    for x, y in centres:
        exudate_mask = exudate_mask | make_disc_mask(x, y, radius_px)
    return make_features(exudate_mask, **options)


def make_region(photo_id, centre, radius_px=0):
    """Convert a point or a circle of the frame to an `ImageRegion`, in photograph pixels."""
    x, y = DEFAULT_METADATA.crop.to_photo(np.array(centre)).tolist()
    return ImageRegion(photo_id, x, y, PHOTO_SCALE * radius_px)


def make_decision(kind, *regions, day=0, **fields):
    return Decision(
        correction=1,
        kind=kind,
        eye="right",
        regions=regions,
        date=make_visit_key(day).date,
        batch="",
        by="Ada",
        at=NOW,
        **fields,
    )


def make_addition(photo_id, centre, **fields):
    """Return the decision that adds a square lesion, 10 pixels wide."""
    outline = []
    for offset in [(-5, -5), (5, -5), (5, 5), (-5, 5)]:
        corner = make_region(photo_id, np.add(centre, offset))
        outline.append((corner.x, corner.y))
    return make_decision("add", make_region(photo_id, centre), outline=tuple(outline), **fields)


def make_mask_decision(photo_id, *centres):
    """Return the decision that replaces a photograph's outlines with lesions at `centres`."""
    frame_mask = make_photo(*centres).get_map("membership")
    photo_mask = frame_mask.repeat(PHOTO_SCALE, axis=0).repeat(PHOTO_SCALE, axis=1)
    _, mask_png = cv2.imencode(".png", photo_mask)
    return make_decision("mask", make_region(photo_id, (0, 0)), mask=mask_png.tobytes())


def make_stored_pairs(photos, days=None):
    """Pair each of `photos` with a `StoredPhotograph`.

    Ids start at 1. Without `days`, the photographs are `VISIT_INTERVAL_DAYS` apart.
    """
    if days is None:
        days = [index * VISIT_INTERVAL_DAYS for index in range(len(photos))]
    return [
        (make_stored_photo(index + 1, days[index], features), features)
        for index, features in enumerate(photos)
    ]


def build_record_update(
    photos, *decisions, days=None, lesion_positions=(), pair_cache=None, checkpoint=None
):
    return build_record(
        "right",
        make_stored_pairs(photos, days),
        decisions,
        lambda: lesion_positions,
        pair_cache or FakePairCache(),
        checkpoint=checkpoint,
    )


def build_eye_record(photos, *decisions, **options):
    return build_record_update(photos, *decisions, **options).record
