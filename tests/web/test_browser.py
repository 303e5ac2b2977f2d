"""End-to-end tests of the review page in Chromium."""

import base64
import datetime as dt
import re
from contextlib import closing

import pytest
from axe_playwright_python.sync_playwright import Axe
from helpers.image_files import load_image, write_dicom
from playwright.sync_api import expect

import tracker
from tracker.pacs.reporting import prepare_report
from tracker.services.batch.inbox import Batch

expect.set_options(timeout=30_000)

# This id needs HTML escaping, URL quoting and line wrapping.
PATIENT_ID = "<b>O'Brien</b> ../李 #1" + "x" * 70
CLI_SYNTAX_PATTERN = re.compile(r"`|tracker \w|--\w|\(date:")
DROP_FILES_SCRIPT = """(encodedFiles) => {
  const dataTransfer = new DataTransfer();
  for (const [fileName, base64Content] of encodedFiles) {
    const bytes = Uint8Array.from(atob(base64Content), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], fileName));
  }
  document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""
# Samples points inside the rendered outlines, and counts those for which the viewer's hit test
# returns an outline that does not contain the point.
HIT_TEST_SCRIPT = """async () => {
  const { Viewer } = await import("/static/viewer.js");
  const response = await fetch(`/overlay${location.search}&before=1&after=1`);
  const overlay = await response.json();
  const viewer = new Viewer(document.querySelector("#viewer"), null);
  viewer.overlay = overlay;

  const polygons = [...document.querySelectorAll(".after .outlines polygon")];
  const outlineByIndex = overlay.after.flatMap((outline) => outline.polygons.map(() => outline));
  const samplePoints = polygons.flatMap((polygon) => {
    const { x, y, width, height } = polygon.getBBox();
    return [0.23, 0.51, 0.77]
      .map((fraction) => new DOMPoint(x + fraction * width, y + fraction * height))
      .filter((point) => polygon.isPointInFill(point));
  });
  const missedPoints = samplePoints.filter((point) => {
    const expected = outlineByIndex.filter((_, index) => polygons[index].isPointInFill(point));
    const actual = viewer.findOutlineAt("after", point);
    return !expected.includes(actual);
  });
  return { sampleCount: samplePoints.length, missCount: missedPoints.length };
}"""


@pytest.fixture
def page_factory(browser, server_factory):
    """A function that starts a server and opens its page.

    The test fails if the page raises a JavaScript error or sends a request to another origin.
    """
    page_errors = []
    external_urls = []

    def open_page(*server_options):
        server_url = server_factory(*server_options)
        allowed_prefixes = (server_url.split("?")[0], "data:", "blob:")

        def record_external_request(request):
            if not request.url.startswith(allowed_prefixes):
                external_urls.append(request.url)

        page = context.new_page()
        page.on("pageerror", lambda error: page_errors.append(str(error)))
        page.on("request", record_external_request)
        page.goto(server_url)
        return page

    with browser.new_context(viewport={"width": 1366, "height": 800}) as context:
        yield open_page
    assert page_errors == []
    assert external_urls == []


@pytest.fixture
def patient_page(populated_store, page_factory):
    """The loaded page of patient ann."""
    page = page_factory()
    page.get_by_role("link", name="ann").click()
    wait_for_viewer(page)
    return page


def press_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def wait_for_viewer(page, expected_message=""):
    """Wait for the message and both panes, and check that the page shows no command-line syntax."""
    expect(page.locator("#messages")).to_contain_text(expected_message)
    expect(page.locator(".pane[data-state=ready]")).to_have_count(2)
    assert not CLI_SYNTAX_PATTERN.search(page.inner_text("body"))


def drop_files(page, *paths):
    encoded_files = [(path.name, base64.b64encode(path.read_bytes()).decode()) for path in paths]
    page.evaluate(DROP_FILES_SCRIPT, encoded_files)


def get_element_center(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def assert_accessible_without_overflow(page):
    for width_px in (768, 1366):
        page.set_viewport_size({"width": width_px, "height": 800})
        results = Axe().run(page)
        assert not results.violations_count, results.generate_report()
        assert page.locator("html, main").evaluate_all(
            "(elements) => elements.every((element) => element.scrollWidth <= innerWidth)"
        )


def test_grader_signs_in_uploads_corrects_signs_off_and_downloads_report(
    store, database_url, page_factory, first_photo, last_photo, tmp_path
):
    store.accounts.add("Ada", "grader", "correct horse")
    page = page_factory("--db", database_url)
    assert_accessible_without_overflow(page)
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill("correct horse")
    press_button(page, "Sign in")
    page.wait_for_url("**/")  # This also waits for the page's scripts to load.

    # Upload two visits.
    dicom_path = write_dicom(
        tmp_path / "IM1", load_image(first_photo), StudyDate="20250901", PatientName="Lopez^Maria"
    )
    page.get_by_label("Add photographs").set_input_files(dicom_path)
    dialog = page.locator("#upload")
    expect(dialog.get_by_label("Date")).to_have_value("2025-09-01")
    expect(dialog.get_by_label("Eye")).to_have_value("left")
    dialog.get_by_label("Patient", exact=True).fill(PATIENT_ID)
    dialog.get_by_label("Create a new patient").check()
    assert_accessible_without_overflow(page)
    assert store.patients() == []
    press_button(dialog, "Upload")
    wait_for_viewer(page, f"New patient: {PATIENT_ID}")
    drop_files(page, last_photo)
    expect(dialog.get_by_role("radio").first).to_be_checked()
    press_button(dialog, "Upload")
    wait_for_viewer(page, f"{last_photo.name} is stored")
    expect(page.locator("h1")).to_have_text(PATIENT_ID)
    expect(page.locator(".card")).to_contain_text("Progressed")
    original_metrics = page.locator(".state").inner_text()

    # Select a lesion with the keyboard, reject it, and undo the rejection.
    page.keyboard.press("f")
    expect(page.locator(".pane.after")).to_be_hidden()
    page.keyboard.press("s")
    page.keyboard.press("n")
    expect(page.locator("#lesion tbody")).to_contain_text("new")
    expect(page.locator(".after image")).to_have_attribute("data-full", "true")
    press_button(page, "Reject")
    wait_for_viewer(page, "is rejected")
    assert page.locator(".state").inner_text() != original_metrics
    press_button(page.locator("#messages"), "Undo")
    wait_for_viewer(page, "is undone")
    assert page.locator(".state").inner_text() == original_metrics

    # Enter clinical data.
    for section_id, values_by_label, button_name, expected_message in (
        ("values", {"Name": "HbA1c", "Value": "9.4%", "Date": "2026-06-01"}, "Add value", "9.4%"),
        ("notes", {"Note": "Eylea", "Date": "2026-05-01"}, "Add note", "injection"),
        ("notes", {"Comment for the report": "See in May."}, "Save comment", "comment"),
        ("details", {"Born": "1961-05-14"}, "Save details", "Lopez, Maria · born 1961-05-14"),
    ):
        for label, value in values_by_label.items():
            page.locator(f"#{section_id}").get_by_label(label, exact=True).fill(value)
        press_button(page, button_name)
        wait_for_viewer(page, expected_message)
        expect(page.get_by_role("button", name=button_name)).to_be_focused()
    assert_accessible_without_overflow(page)

    # Sign off the visit, download the report, and sign out.
    press_button(page, "Sign off…")
    expect(page.locator("#signing")).to_contain_text("Left eye (OS), 2026-06-01")
    area_mm2 = store.history(PATIENT_ID)[1].area_mm2
    expect(page.locator("#signing")).to_contain_text(f"{area_mm2:.3f} mm²")
    press_button(page, "Sign")
    wait_for_viewer(page, "signed off by Ada")
    with page.expect_download() as download:
        page.get_by_role("link", name="HTML").click()
    assert "See in May." in download.value.path().read_text(encoding="utf-8")
    page.get_by_role("link", name="Worklist").click()
    expect(page.locator("tbody tr")).to_contain_text([PATIENT_ID])
    assert_accessible_without_overflow(page)
    press_button(page, "Sign out")
    expect(page.get_by_label("Password")).to_be_visible()


def test_upload_reports_refused_batch_and_requires_explicit_patient_and_date(
    populated_store, page_factory, other_patient_photo, tmp_path
):
    page = page_factory()
    invalid_path = tmp_path / "notes.jpg"
    invalid_path.write_text("text")
    drop_files(page, other_patient_photo, invalid_path)
    expect(page.locator("#messages.failed")).to_contain_text("None of the 2 photographs was stored")

    dialog = page.locator("#upload")
    drop_files(page, other_patient_photo)
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()

    drop_files(page, other_patient_photo)
    dialog.get_by_label("Patient", exact=True).fill("anne")
    expect(dialog.locator(".matches label")).to_have_text(["ann", "Create a new patient: anne"])
    expect(dialog.locator("input:invalid")).to_have_count(3)
    dialog.get_by_label("Date").fill("2026-07-01")
    dialog.get_by_role("radio").first.check()
    press_button(dialog, "Upload")
    expect(dialog.get_by_label("Patient", exact=True)).to_be_disabled()
    wait_for_viewer(page, "another eye")
    expect(page.locator("#messages")).to_have_class("held")

    press_button(page.locator(".photo.held"), "Change")
    page.locator("#amend").get_by_label("Patient", exact=True).fill("bob")
    page.get_by_label("Create a new patient: bob").check()
    press_button(page, "Save")
    wait_for_viewer(page, "stored under bob")
    press_button(page, "Undo")
    wait_for_viewer(page, "another eye")
    assert [(row.patient, row.held) for row in populated_store.patients()] == [("ann", 1)]


def test_stored_photo_can_be_amended_withdrawn_and_restored(populated_store, patient_page):
    page = patient_page
    photo_element = page.locator("#photographs .photo", has_text="4: ")
    press_button(photo_element, "Change")
    dialog = page.locator("#amend")
    dialog.get_by_label("Date").fill("2016-06-01")
    expect(dialog.get_by_role("radio")).to_be_checked()
    press_button(page, "Save")
    wait_for_viewer(page, "2016-06-01")
    press_button(page, "Undo")
    wait_for_viewer(page, "left eye, 2026-06-01")

    for button_name, expected_message, expected_visit_count in (
        ("Withdraw", "is removed", 3),
        ("Restore", "is stored", 4),
    ):
        press_button(photo_element, button_name)
        wait_for_viewer(page, expected_message)
        assert len(populated_store.history("ann")) == expected_visit_count


def test_correction_preserves_selected_eye_and_tool_and_reports_result(
    populated_store, right_eye_photo, healthy_photo, patient_page
):
    page = patient_page
    populated_store.ingest("ann", right_eye_photo, date="2026-06-01")
    populated_store.ingest("bob", healthy_photo)
    page.reload()
    wait_for_viewer(page)

    lesion_center = get_element_center(page, ".after .outlines .new")
    page.mouse.click(*lesion_center)
    expect(page.locator("#lesion tbody")).to_contain_text("new")
    lesion_id = int(page.locator("#lesion [name=number]").input_value())
    page.get_by_label("Click action").select_option("reject_region")
    for radius_mm, expected_message in (
        ("0.05", "rejected 1 lesion"),
        ("0.05", "no lesion"),
        ("10", "lesions"),
    ):
        page.get_by_label("Radius").fill(radius_mm)
        page.mouse.click(*lesion_center)
        wait_for_viewer(page, expected_message)
    assert populated_store.observations("ann", lesion_id)[-1].status == "rejected"
    # The left eye stays selected, although the default is the worse eye, which is now the right.
    expect(page.locator("[aria-current]")).to_have_text("Left eye (OS)")

    page.get_by_label("Grader").fill("Ada")
    for eye, link_text in (("left", "their right eye"), ("right", "Next to review: bob")):
        press_button(page, "Sign off…")
        press_button(page, "Sign")
        wait_for_viewer(page, f"The {eye} eye's visit of 2026-06-01 is signed off by Ada")
        page.get_by_role("link", name=link_text).click()
        expect(page.locator("#messages")).to_be_empty()
        wait_for_viewer(page)
    expect(page.locator("h1")).to_have_text("bob")


def test_pane_without_image_shows_notice_and_blocks_corrections(populated_store, patient_page):
    page = patient_page
    pending_routes = []
    page.route("**/visit.jpg*", lambda route: pending_routes.append(route))
    page.get_by_label("Click action").select_option("move_fovea")
    page.locator("#after").select_option("2025-12-01")
    expect(page.locator("#sentence")).to_contain_text("2025-12-01")

    # The image request is pending in the first iteration, and aborted in the second.
    for expected_notice in ("Loading", "could not be shown"):
        expect(page.locator(".after .notice")).to_contain_text(expected_notice)
        expect(page.locator(".after svg")).to_be_hidden()
        page.locator("#viewer").press("Enter")
        press_button(page, "Sign off…")
        expect(page.locator("#messages")).to_contain_text("cannot be corrected or signed off")
        while pending_routes:
            pending_routes.pop().abort()
    assert populated_store.corrections("ann") == []


def test_hit_test_selects_containing_outline_among_hundreds_of_lesions(
    store, database_url, page_factory, data_directory
):
    store.ingest("ann", data_directory / "idrid/images/IDRiD_66.jpg")
    page = page_factory("--db", database_url)
    page.get_by_role("link", name="ann").click()
    wait_for_viewer(page)
    result = page.evaluate(HIT_TEST_SCRIPT)
    assert result["sampleCount"] > 500
    assert result["missCount"] == 0


def test_worklist_is_sorted_filtered_and_counted(populated_store, healthy_photo, page_factory):
    populated_store.ingest("abe", healthy_photo)
    page = page_factory()
    expect(page.locator(".patient-cell a")).to_have_text(["ann", "abe"])
    page.get_by_role("link", name="Patient", exact=True).click()
    expect(page.locator(".patient-cell a")).to_have_text(["abe", "ann"])
    page.get_by_label("Attention").select_option("routine")
    press_button(page, "Show")
    expect(page.locator("#total")).to_have_text("1 patient")


def test_unsent_report_is_listed_and_refused_file_can_be_dismissed(
    populated_store, last_photo, page_factory, tmp_path
):
    green_channel = load_image(last_photo)[..., 1]
    greyscale_path = write_dicom(tmp_path / "grey", green_channel, PatientID="ann")
    inbox = populated_store.open_inbox()
    outbox = populated_store.get_outbox("PACS")
    inbox.save_file(greyscale_path.read_bytes(), Batch("<b>CAMERA", dt.datetime.now(dt.UTC)))
    with closing(populated_store.start_ingest_pool(1)) as pool:
        list(pool.drain_inbox(inbox))
    report = prepare_report(outbox, "ann")
    outbox.record_failure(report, tracker.ArchiveError("PACS does not respond."))

    page = page_factory()
    expect(page.locator("#unsent")).to_contain_text("1 report not yet in the archive")
    expect(page.locator("#refusals")).to_contain_text("<b>CAMERA.dcm is greyscale")
    assert_accessible_without_overflow(page)

    page.get_by_role("link", name="ann").click()
    page.wait_for_url("**/patient*")
    page.on("dialog", lambda dialog: dialog.accept())
    press_button(page.locator("#refusals"), "Dismiss")
    expect(page.locator("#refusals")).to_have_count(0)
    assert populated_store.refusals() == []
