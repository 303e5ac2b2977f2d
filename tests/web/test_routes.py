"""The routes for the worklist, corrections, uploads and static files, on a running server."""

import httpx


def test_empty_worklist_filter_is_equivalent_to_omitted_filter(token_client):
    expected_html = token_client.get("/").text
    assert "/patient?patient=ann" in expected_html
    for name in ("sort", "search", "attention", "verdict", "to_review", "held"):
        response = token_client.get(f"/?{name}=")
        assert response.status_code == 200, name
        assert response.text == expected_html, name


def test_correction_with_stale_revision_is_rejected(token_client, populated_store):
    response = token_client.post("/number/reject", json={"number": 1, "revision": 4})
    assert response.status_code == 200

    stale_response = token_client.post("/number/reject", json={"number": 2, "revision": 4})
    assert stale_response.status_code == 409
    assert "reload" in stale_response.json()["messages"][0]
    assert len(populated_store.corrections("ann")) == 1


def test_invalid_upload_returns_same_message_as_command_line(token_client):
    response = token_client.post(
        "/upload", data={"patient": "bob", "is_new": True}, files={"files": ("notes.jpg", b"text")}
    )
    assert response.status_code == 400
    assert "notes.jpg is not an image" in response.json()["messages"][0]


def test_upload_dates_are_per_file_and_do_not_default_to_today(
    token_client, populated_store, healthy_photo, right_eye_photo
):
    files = [("files", (path.name, path.read_bytes())) for path in (healthy_photo, right_eye_photo)]
    form_data = {"patient": "bob", "dates": ["", "2026-02-03"]}
    response = token_client.post("/upload", data=form_data, files=files)
    assert "None of the 2" in response.json()["messages"][0]

    response = token_client.post("/upload", data=form_data | {"is_new": True}, files=files)
    assert response.json()["tone"] == "held"
    dated_photo, undated_photo = populated_store.photos("bob")
    assert dated_photo.file == right_eye_photo.name
    assert str(dated_photo.date) == "2026-02-03"
    assert undated_photo.hold == "undated"


def test_adding_lesion_reports_added_area(token_client, populated_store, missed_exudate):
    photo_path, center_px, _ = missed_exudate
    photo_id = populated_store.ingest("bob", photo_path).photo
    # The route takes millimetres, so add the lesion by pixel to get its position, and undo that.
    correction = populated_store.review().add(photo_id, *center_px)
    (lesion,) = populated_store.lesions("bob")
    populated_store.review().undo(correction.correction)

    (visit,) = populated_store.history("bob")
    body = {
        "patient": "bob",
        "eye": visit.eye,
        "visit": visit.visit,
        "revision": populated_store.record("bob").revision,
        "x_mm": lesion.x_mm,
        "y_mm": lesion.y_mm,
    }
    (message,) = token_client.post("/point/add", json=body).json()["messages"]
    added_area_mm2 = populated_store.lesions("bob")[0].area_mm2
    assert message.startswith(f"Added {added_area_mm2:.3f} mm²")


def test_script_content_type_ignores_system_mime_types(
    populated_store, server_factory, tmp_path, monkeypatch
):
    """The Windows registry often maps .js to text/plain."""
    startup_code = "import mimetypes; mimetypes.add_type('text/plain', '.js')"
    (tmp_path / "sitecustomize.py").write_text(startup_code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    token_url = server_factory()
    with httpx.Client(base_url=token_url.split("?")[0], trust_env=False) as client:
        client.get(token_url)
        response = client.get("/static/review.js")
    assert response.headers["content-type"].startswith("text/javascript")
