"""The middleware's checks of the access token, the Host and Origin headers, and the body size."""

import http.client
import json
from contextlib import closing

HOST_ERROR = "the Host header must be 127.0.0.1"
ORIGIN_ERROR = "The Origin header does not match"


def reject_lesion(client, **options):
    return client.post("/number/reject", json={"number": 1, "revision": 4}, **options)


def format_cookie_header(client):
    return "; ".join(f"{name}={value}" for name, value in client.cookies.items())


def test_request_without_token_is_forbidden(token_client, populated_store, token_url):
    assert token_url.startswith("http://127.0.0.1:")
    assert "ann" in token_client.get("/").text

    token_client.cookies.clear()
    for path in (
        "/",
        "/?token=wrong",
        "/?token=é",
        "/patient?patient=ann",
        "/photo.jpg?patient=ann&photo=1",
        "/report.pdf?patient=ann",
        "/static/review.js",
    ):
        assert token_client.get(path).status_code == 403, path
    assert reject_lesion(token_client).status_code == 403
    assert populated_store.corrections("ann") == []


def test_foreign_host_or_origin_is_forbidden_despite_valid_cookie(token_client, populated_store):
    cookie_header = {"Cookie": format_cookie_header(token_client)}
    for foreign_header, expected_message in (
        ({"Host": f"clinic.example:{token_client.base_url.port}"}, HOST_ERROR),
        ({"Origin": "http://clinic.example"}, ORIGIN_ERROR),
        ({"Origin": "http://127.0.0.1:1"}, ORIGIN_ERROR),
        ({"Origin": "null"}, ORIGIN_ERROR),
    ):
        headers = cookie_header | foreign_header
        response = token_client.get("/", headers=headers)
        assert response.status_code == 403
        assert expected_message in response.json()["messages"][0]
        assert reject_lesion(token_client, headers=headers).status_code == 403
    assert populated_store.corrections("ann") == []


def test_oversized_body_is_rejected_with_its_size_and_the_limit(token_client):
    port = token_client.base_url.port
    for path, body_bytes, expected_message in (
        ("/upload", 10**9, "1,000,000,000 bytes; the limit is 200 MB."),
        ("/note", 100_001, "100,001 bytes; the limit is 100,000."),
    ):
        headers = {"Content-Length": str(body_bytes), "Cookie": format_cookie_header(token_client)}
        # Unlike httpx, http.client can declare a Content-Length without sending the body.
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST", path, headers=headers)
            response = connection.getresponse()
            assert response.status == 413
            assert expected_message in json.load(response)["messages"][0]
