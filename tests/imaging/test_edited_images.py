"""A photograph edited by software gives the original's result, or is held with a reason."""

import cv2
import numpy as np
import pytest
from helpers import image_edits
from helpers.image_edits import BLACK, FONT, HARMLESS_EDITS, UNSUPPORTED_EDITS, WHITE
from helpers.image_files import load_image, save_image

import tracker


def analyze_edited_photo(path, edit_image, output_path):
    pixels = edit_image(load_image(path))
    return tracker.analyze(save_image(output_path, pixels))


@pytest.mark.parametrize("name", HARMLESS_EDITS)
def test_annotations_margins_and_panels_do_not_change_result(
    name, last_photo, last_analysis, tmp_path
):
    analysis = analyze_edited_photo(last_photo, HARMLESS_EDITS[name], tmp_path / "edited.png")

    assert analysis.gradable
    assert analysis.eye == last_analysis.eye
    assert analysis.dme_grade == last_analysis.dme_grade
    assert analysis.area_mm2 == pytest.approx(last_analysis.area_mm2, rel=0.05)
    assert tracker.compare(last_analysis, analysis).verdict == "stable"


@pytest.mark.parametrize("name", ["yellow caption", "arrow", "pointer", "yellow line"])
def test_annotation_on_healthy_eye_is_not_detected_as_lesion(name, healthy_photo, tmp_path):
    analysis = analyze_edited_photo(healthy_photo, HARMLESS_EDITS[name], tmp_path / "edited.jpg")

    assert analysis.lesions == []
    assert analysis.dme_grade == 0


def test_white_line_on_real_photo_preserves_exudate_area(data_directory, tmp_path):
    path = data_directory / "pairs/images/train_354.jpg"

    analysis = analyze_edited_photo(path, image_edits.draw_line, tmp_path / "edited.jpg")

    assert analysis.area_mm2 == pytest.approx(tracker.analyze(path).area_mm2, rel=0.05)
    assert analysis.area_mm2 > 5


def test_exudate_under_text_box_is_not_resolved(last_photo, last_analysis, tmp_path):
    largest_lesion = max(last_analysis.lesions, key=lambda lesion: lesion.area_mm2)
    x = round(largest_lesion.x)
    y = round(largest_lesion.y)
    pixels = load_image(last_photo)
    cv2.rectangle(pixels, (x - 90, y - 30), (x + 90, y + 30), BLACK, cv2.FILLED)
    cv2.putText(pixels, "see here", (x - 80, y + 10), FONT, 1, WHITE, 2)

    comparison = tracker.compare(last_analysis, save_image(tmp_path / "edited.png", pixels))

    nearest_change = min(
        comparison.changes, key=lambda change: np.hypot(change.x - x, change.y - y)
    )
    assert nearest_change.status == "not_assessable"
    assert comparison.lost_mm2 == 0


def test_identical_grid_does_not_register_two_patients(last_photo, other_patient_photo, tmp_path):
    edited_paths = []
    for path in (last_photo, other_patient_photo):
        pixels = image_edits.draw_grid(load_image(path), BLACK)
        edited_paths.append(save_image(tmp_path / path.name, pixels))

    with pytest.raises(tracker.RegistrationError):
        tracker.register(*edited_paths)


@pytest.mark.parametrize("name", UNSUPPORTED_EDITS)
def test_reshaped_or_enhanced_photo_is_ungradable_with_reason(name, last_photo, tmp_path):
    edit_image, expected_reason = UNSUPPORTED_EDITS[name]

    analysis = analyze_edited_photo(last_photo, edit_image, tmp_path / "edited.jpg")

    assert not analysis.gradable
    assert analysis.eye is None
    assert analysis.area_mm2 is None
    assert expected_reason in analysis.reason


def test_manually_accepted_rotated_photo_is_not_measured(last_photo, tmp_path):
    path = save_image(tmp_path / "rotated.jpg", np.rot90(load_image(last_photo)))
    with tracker.Store(tmp_path / "clinic.db") as store:
        ingested = store.ingest("ann", path, eye="left")
        assert ingested.status == "held"

        accepted = store.amend(ingested.photo, accept=True)
        assert accepted.area_mm2 is None


def test_slightly_elliptical_field_is_measured(last_photo, last_analysis, tmp_path):
    pixels = image_edits.scale_width(load_image(last_photo), 0.92)

    analysis = tracker.analyze(save_image(tmp_path / "edited.jpg", pixels))

    assert analysis.eye == last_analysis.eye
    assert analysis.area_mm2 == pytest.approx(last_analysis.area_mm2, rel=0.15)
