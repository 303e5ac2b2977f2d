"""Accounts, roles and TLS, on a running server on a loopback address."""

import datetime as dt
import ssl
from contextlib import ExitStack

import httpx
import pytest
import trustme
from helpers.cli import run_cli, run_cli_json

from tracker.records import ROLES
from tracker.web.app import create_app
from tracker.web.middleware import SecurityMiddleware

PASSWORD = "correct horsé"
PATHS_BY_MIN_ROLE = {
    "viewer": (
        "/ /patient /overlay /lesion /report.{extension} /sign-out "
        "/visit.jpg /photo.jpg /strip.jpg /chart.png /trend.png"
    ),
    "photographer": (
        "/matches /upload/preview /upload /photo/{action} /details /value /note /delete/{kind} "
        "/delete-refused"
    ),
    "grader": "/number/{action} /visit/{action} /point/{action}",
}


@pytest.fixture
def client_factory():
    """A function that opens an HTTP client, and signs it in if `account_name` is set."""

    def open_client(base_url, account_name=None, **options):
        client = httpx.Client(base_url=base_url, trust_env=False, timeout=60, **options)
        stack.enter_context(client)
        if account_name:
            assert sign_in(client, account_name).status_code == 303
        return client

    with ExitStack() as stack:
        yield open_client


def sign_in(client, account_name, password=PASSWORD):
    return client.post("/sign-in", data={"name": account_name, "password": password})


def get_expected_status_codes(role, min_role):
    if role is None:
        return (401,)
    if ROLES.index(role) < ROLES.index(min_role):
        return (403,)
    # The request has no parameters, so an authorized one may still fail validation.
    return (200, 303, 422)


def test_every_route_requires_its_minimum_role(populated_store, server_factory, client_factory):
    for role in ROLES:
        populated_store.accounts.add(role, role, PASSWORD)
    routes = create_app(populated_store, SecurityMiddleware("")).openapi()["paths"]
    min_role_by_path = {
        path: role for role, paths in PATHS_BY_MIN_ROLE.items() for path in paths.split()
    }
    assert set(routes) == {*min_role_by_path, "/sign-in"}

    # /sign-out ends the session, so it is requested last.
    ordered_paths = sorted(min_role_by_path, key=lambda path: path == "/sign-out")
    server_url = server_factory()
    for role in (None, *ROLES):
        client = client_factory(server_url, role)
        for path in ordered_paths:
            (method,) = routes[path]
            response = client.request(method, path.format(action="x", extension="pdf", kind="x"))
            expected = get_expected_status_codes(role, min_role_by_path[path])
            assert response.status_code in expected, (role, path)


def test_photographer_cannot_accept_photo_or_edit_comments(
    populated_store, other_patient_photo, server_factory, client_factory
):
    populated_store.accounts.add("Pat", "photographer", PASSWORD)
    held_photo = populated_store.ingest("ann", other_patient_photo)
    client = client_factory(server_factory(), "Pat")
    comment = populated_store.note("ann", "Review soon.", kind="comment")
    revision = populated_store.record("ann").revision
    for path, body in (
        ("/photo/accept", {"number": held_photo.photo, "revision": revision}),
        ("/note", {"patient": "ann", "text": "Fine.", "kind": "comment"}),
        ("/delete/note", {"patient": "ann", "number": comment.note}),
    ):
        assert client.post(path, json=body).status_code == 403, path


def test_signature_and_audit_log_use_account_name(populated_store, server_factory, client_factory):
    run_cli(
        "user", "add", "A. Okafor", "--role", "grader", "--password-stdin", input=PASSWORD + "\r\n"
    )
    expected_account = {"name": "A. Okafor", "role": "grader", "disabled": False}
    assert run_cli_json("user", "list") == [expected_account]

    client = client_factory(server_factory(), "a. okafor", headers={"X-Grader": "Someone Else"})
    assert client.get("/photo.jpg?patient=ann&photo=1").status_code == 200
    body = {"patient": "ann", "eye": "left", "visit": 4, "revision": 4}
    assert client.post("/visit/sign_off", json=body).status_code == 200

    assert populated_store.history("ann")[-1].signed["by"] == "A. Okafor"
    audit_entries = populated_store.upkeep.log(3)
    assert [(entry["by"], entry["action"], entry["patient_id"]) for entry in audit_entries] == [
        ("A. Okafor", "sign in", None),
        ("A. Okafor", "open", 1),
        ("A. Okafor", "review: sign_off", 1),
    ]


def test_session_ends_on_sign_out_disable_password_reset_or_expiry(
    store, database_url, server_factory, client_factory, monkeypatch
):
    store.accounts.add("Ada", "viewer", PASSWORD)
    server_url = server_factory("--db", database_url)

    def sign_out(client):
        client.post("/sign-out")

    def disable_and_enable_account(_client):
        store.accounts.disable("ada")
        store.accounts.enable("ada")

    def reset_password(_client):
        store.accounts.reset("Ada", PASSWORD)

    for end_session in (sign_out, disable_and_enable_account, reset_password):
        client = client_factory(server_url, "Ada")
        # A copy of the cookie shows that the server revokes the session, not just the cookie.
        cookie_copy_client = client_factory(server_url, cookies=dict(client.cookies))
        assert cookie_copy_client.get("/").status_code == 200
        end_session(client)
        assert cookie_copy_client.get("/").status_code == 401

    monkeypatch.setattr("tracker.services.accounts.SESSION_LIFETIME", dt.timedelta(0))
    session_secret = store.accounts.sign_in("Ada", PASSWORD)
    assert store.accounts.get_session_account(session_secret) is None

    run_cli("user", "disable", "Ada", "--db", database_url)
    assert sign_in(client, "Ada").status_code == 401


def test_first_account_revokes_token_and_secrets_are_stored_hashed(
    populated_store, token_url, token_client, tmp_path
):
    populated_store.accounts.add("Ada", "viewer", PASSWORD)
    assert token_client.get("/").status_code == 401
    assert token_client.get(token_url).status_code == 401

    sign_in(token_client, "Ada")
    database_bytes = b"".join(path.read_bytes() for path in tmp_path.glob("default.db*"))
    assert b"$argon2id$" in database_bytes
    for secret in (PASSWORD, *token_client.cookies.values()):
        assert secret.encode() not in database_bytes


def test_failed_sign_ins_are_rate_limited_for_existing_and_unknown_names(
    populated_store, server_factory, client_factory
):
    populated_store.accounts.add("Ada", "viewer", PASSWORD)
    client = client_factory(server_factory())
    for name in ("Ada", "Nobody"):
        status_codes = [sign_in(client, name, "wrong password").status_code for _ in range(9)]
        assert status_codes[:5] == [401] * 5
        assert 429 in status_codes


def test_non_default_host_requires_accounts_and_tls(
    populated_store, server_factory, client_factory, tmp_path
):
    authority = trustme.CA()
    cert_path = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.2").private_key_and_cert_chain_pem.write_to_path(cert_path)
    host_options = ("--host", "127.0.0.2")
    tls_options = (*host_options, "--cert", cert_path)

    assert "accounts" in run_cli("serve", *tls_options, status=1).stderr
    populated_store.accounts.add("Ada", "viewer", PASSWORD)
    assert "--cert" in run_cli("serve", *host_options, status=1).stderr

    ssl_context = ssl.create_default_context()
    authority.configure_trust(ssl_context)
    client = client_factory(server_factory(*tls_options), verify=ssl_context)
    assert "Secure" in sign_in(client, "Ada").headers["set-cookie"]
    assert "ann" in client.get("/").text


def test_proxy_mode_accepts_only_https_requests_from_proxy(
    populated_store, server_factory, client_factory
):
    populated_store.accounts.add("Ada", "viewer", PASSWORD)
    server_url = server_factory("--proxy", "127.0.0.3")
    https_headers = {"X-Forwarded-Proto": "https"}
    proxy_headers = https_headers | {"Host": "eyes.example"}
    proxy_error = "only HTTPS requests that its proxy forwards"
    origin_error = "The Origin header does not match"
    for source_address, headers, expected_status, expected_message in (
        ("127.0.0.3", proxy_headers | {"Origin": "https://eyes.example"}, 303, None),
        ("127.0.0.3", proxy_headers | {"Origin": "https://other.example"}, 403, origin_error),
        ("127.0.0.3", {}, 403, proxy_error),
        ("127.0.0.1", https_headers, 403, proxy_error),
    ):
        transport = httpx.HTTPTransport(local_address=source_address)
        client = client_factory(server_url, headers=headers, transport=transport)
        response = sign_in(client, "Ada")
        assert response.status_code == expected_status
        if expected_message:
            assert expected_message in response.json()["messages"][0]
