"""Render reports as HTML, PDF and DICOM, and write them to files."""

import base64
import io
import re
import shutil
import unicodedata
from contextlib import closing

import cv2
import pydicom
import pypdfium2
import pytest
from helpers.image_files import load_image, save_image, write_dicom

import tracker

# Contains HTML, mathtext, Rich markup and SQL syntax, and non-ASCII characters.
SPECIAL_CHARACTER_TEXT = "<script>alert(1)</script> $x$ [bold] O'Brien; -- Zoë 李"


def extract_page_texts(pdf):
    """Return the text of each page of `pdf`, a path or bytes, with normalized whitespace."""
    with closing(pypdfium2.PdfDocument(pdf)) as document:
        page_texts = [page.get_textpage().get_text_range() for page in document]
    return [" ".join(text.split()) for text in page_texts]


def test_html_report_works_offline_and_escapes_user_text(populated_store, browser, tmp_path):
    report_path = tmp_path / "report.html"
    populated_store.note("ann", SPECIAL_CHARACTER_TEXT, date="2026-04-01", kind="laser")
    populated_store.report("ann", report_path)
    requested_urls = []
    errors_and_dialogs = []
    page = browser.new_page()
    page.on("request", lambda request: requested_urls.append(request.url))
    page.on("pageerror", errors_and_dialogs.append)
    page.on("dialog", errors_and_dialogs.append)

    page.goto(report_path.as_uri())
    body_text = page.inner_text("body")
    assert "Progressed" in body_text
    assert "six months" in body_text
    assert SPECIAL_CHARACTER_TEXT in body_text
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")

    page.get_by_label("From").select_option("2025-09-01")
    page.get_by_role("button", name="Flicker").click()
    for date in ("2026-06-01", "2025-09-01"):
        page.locator("output", has_text=date).wait_for()
    assert errors_and_dialogs == []
    assert [url for url in requested_urls if not url.startswith(("data:", "file:"))] == []
    assert report_path.stat().st_mode & 0o777 == 0o600


def test_pdf_has_one_page_per_eye_with_details_findings_and_review_status(
    populated_store, right_eye_photo, tmp_path
):
    populated_store.ingest("ann", right_eye_photo, date="2026-06-01")
    populated_store.details("ann", name="Zoë O'Brien", born="1961-05-14")
    populated_store.values("ann", {"hba1c": "8.1%"}, date="2025-09-01")
    populated_store.values(
        "ann", {"hba1c": "9.4%", "acuity": "6/12"}, date="2026-06-01", eye="left"
    )
    populated_store.note("ann", "long " * 380)
    report_path = tmp_path / "report.PDF"
    populated_store.report("ann", report_path, paper="letter", comment="Review in 8 weeks.")

    with closing(pypdfium2.PdfDocument(report_path)) as document:
        assert document[0].get_size() == (612, 792)
    right_eye_text, left_eye_text = extract_page_texts(report_path)
    for page_text in (right_eye_text, left_eye_text):
        for expected in ("Zoë O'Brien", "1961-05-14", "9.4%", "Review in 8 weeks.", "Not reviewed"):
            assert expected in page_text
        assert "Not a certified medical device" in page_text
        assert not re.search("noise|grade 2|8.1%", page_text)
    assert "Right eye" in right_eye_text
    assert "First visit" in right_eye_text
    assert "6/12" not in right_eye_text
    assert "Left eye" in left_eye_text
    assert "Progressed" in left_eye_text
    assert "6/12" in left_eye_text

    left_eye_visits = [visit for visit in populated_store.history("ann") if visit.eye == "left"]
    before, after = left_eye_visits[-2:]
    assert f"from {before.area_mm2:.3f} to {after.area_mm2:.3f} mm²" in left_eye_text


def test_full_report_adds_tables_and_has_patient_name_on_every_page(populated_store, tmp_path):
    populated_store.details("ann", name="Ann Lee")
    populated_store.note("ann", SPECIAL_CHARACTER_TEXT, treatment=False)
    populated_store.review(by="A. Okafor").sign_off("ann", "2026-06-01")
    populated_store.report("ann", tmp_path / "report.pdf", full=True)
    page_texts = extract_page_texts(tmp_path / "report.pdf")
    assert "Signed by A. Okafor" in page_texts[0]
    assert SPECIAL_CHARACTER_TEXT.replace("李", "\\u674e") in " ".join(page_texts[1:])
    for page_text in page_texts:
        assert "Ann Lee" in page_text


def test_report_images_omit_burned_in_text_outside_field_of_view(last_photo, tmp_path):
    pixels = load_image(last_photo).copy()
    cv2.putText(pixels, "SMITH J", (5, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.8, (0, 255, 0), 6)
    report_path = tmp_path / "report.html"
    with tracker.Store() as store:
        store.ingest("ann", save_image(tmp_path / "annotated.png", pixels))
        store.report("ann", report_path)
    encoded_images = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", report_path.read_text())
    assert encoded_images
    for encoded_image in encoded_images:
        jpeg_file = io.BytesIO(base64.b64decode(encoded_image))
        image = load_image(jpeg_file).astype(int)
        green_minus_red = image[..., 1] - image[..., 0]
        assert green_minus_red.max() < 120


def test_dicom_report_uses_identifiers_of_accepted_photo(
    first_photo, other_patient_photo, tmp_path
):
    accepted_path = write_dicom(
        tmp_path / "accepted",
        load_image(first_photo),
        PatientID="MRN1",
        PatientName="Zoë^李",
        StudyDate="20260101",
    )
    other_patient_path = write_dicom(
        tmp_path / "other", load_image(other_patient_photo), PatientID="OTHER", StudyDate="20260201"
    )
    report_path = tmp_path / "report.dcm"
    with tracker.Store() as store:
        store.ingest("ann", accepted_path)
        store.ingest("ann", other_patient_path)
        store.report("ann", report_path)
        store.report("ann", report_path)  # A DICOM file that tracker wrote may be overwritten.
    report = pydicom.dcmread(report_path)
    assert report.PatientID == "MRN1"
    assert report.PatientName == "Zoë^李"
    assert report.SOPClassUID.name == "Encapsulated PDF Storage"
    pdf = report.EncapsulatedDocument[: report.EncapsulatedDocumentLength]
    assert "is held" in extract_page_texts(pdf)[0]


@pytest.mark.parametrize(
    ("fixture_name", "expected_text"),
    [("healthy_photo", "First visit"), ("ungradable_photo", "is held")],
)
def test_report_renders_without_interval(fixture_name, expected_text, request, tmp_path):
    patient = SPECIAL_CHARACTER_TEXT
    with tracker.Store() as store:
        store.ingest(patient, request.getfixturevalue(fixture_name))
        store.report(patient, tmp_path / "report.html")
        store.report(patient, tmp_path / "report.pdf")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert expected_text in html
    assert "<script>alert" not in html
    assert expected_text in extract_page_texts(tmp_path / "report.pdf")[0]


def test_output_does_not_overwrite_database_or_photo(populated_store, first_photo, tmp_path):
    symlink_path = tmp_path / "link.html"
    symlink_path.symlink_to(tmp_path / "default.db")
    protected_paths = [
        symlink_path,
        shutil.copy(first_photo, tmp_path / "photo.pdf"),
        write_dicom(tmp_path / "photo.dcm", load_image(first_photo)),
    ]
    for path in protected_paths:
        original_content = path.read_bytes()
        with pytest.raises(tracker.InputError, match="Choose another name"):
            populated_store.report("ann", path)
        with pytest.raises(tracker.InputError, match="Choose another name"):
            populated_store.export(path)
        assert path.read_bytes() == original_content


def test_hebrew_and_arabic_are_rendered_right_to_left(populated_store, tmp_path):
    populated_store.details("ann", name="שרה")
    populated_store.report("ann", tmp_path / "report.pdf", comment="بيت " + "مع " * 120 + "ورد")
    left_edges = {}
    bottom_edges = {}
    top_edges = {}
    with closing(pypdfium2.PdfDocument(tmp_path / "report.pdf")) as document:
        text_page = document[0].get_textpage()
        for index in range(text_page.count_chars()):
            # NFKC maps an Arabic presentation form to its base letter.
            character = unicodedata.normalize("NFKC", text_page.get_text_range(index, 1))
            left, bottom, _, top = text_page.get_charbox(index)
            left_edges[character] = left
            bottom_edges[character] = bottom
            top_edges[character] = top
    assert left_edges["ש"] > left_edges["ר"] > left_edges["ה"]
    assert left_edges["ب"] > left_edges["ت"]
    # The first word is on a line above the last word.
    assert bottom_edges["ب"] > top_edges["د"]
