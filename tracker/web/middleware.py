"""Middleware that checks each request's origin, credentials and size, and sets security headers.

A request is authenticated by a session cookie. If the database has no accounts, it is
authenticated by the token that the server printed at start-up, on a loopback address only.
"""

import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tracker.errors import DatabaseError
from tracker.io.validation import MAX_BYTES
from tracker.web.responses import build_error_response, is_page_request

IPAddress = IPv4Address | IPv6Address

# The limit on a request body, and the allowance for an upload's form fields.
MAX_FORM_BYTES = 100_000
SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; "
        "form-action 'self'; base-uri 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Any port matches, because a tunnel may forward from another port.
_LOOPBACK_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
# Served without authentication, because the error and sign-in pages need it.
_STYLESHEET_PATH = "/static/review.css"


def get_cookie_name(request: Request) -> str:
    """Return the session cookie's name, which includes the port: browsers share cookies by host."""
    _, _, port = request.headers.get("host", "").rpartition(":")
    return f"tracker_{port}" if port.isdecimal() else "tracker_"


def set_session_cookie(request: Request, secret: str) -> Response:
    """Return a redirect to the worklist that sets the session cookie to `secret`."""
    response = RedirectResponse("/", 303)
    response.set_cookie(
        get_cookie_name(request),
        secret,
        httponly=True,
        samesite="strict",
        secure=request.app.state.security.has_tls,
    )
    return response


@dataclass(frozen=True)
class SecurityMiddleware:
    """Passes on only authenticated requests that have the expected host and origin.

    Each check returns the response that ends the request, or None if the request may proceed.

    Attributes
    ----------
    token
        The secret that grants access while the database has no accounts.
    has_tls
        Whether the server or its proxy terminates TLS.
    proxy
        If set, the only client address that is served.
    """

    token: str
    has_tls: bool = False
    proxy: IPAddress | None = None

    async def __call__(
        self, request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        request.state.account = None
        response = self._check_origin(request)
        if response is None:
            try:
                response = await run_in_threadpool(self._authenticate_request, request)
            except DatabaseError as error:
                response = build_error_response(request, 503, str(error))
        if response is None:
            response = _check_content_length(request)
        if response is None:
            response = await call_next(request)
        response.headers.update(SECURITY_HEADERS)
        return response

    def _check_origin(self, request: Request) -> Response | None:
        """Check the Host header, the proxy and the Origin header."""
        host = request.headers.get("host", "")
        # With TLS, the certificate authenticates the host name.
        if not self.has_tls and not _LOOPBACK_HOST_PATTERN.fullmatch(host):
            message = "Without TLS, the Host header must be 127.0.0.1, localhost or [::1]."
            return build_error_response(request, 403, message)
        if self.proxy and not self._is_from_proxy(request):
            message = "This server accepts only HTTPS requests that its proxy forwards."
            return build_error_response(request, 403, message)
        scheme = "https" if self.has_tls else "http"
        if request.headers.get("origin") not in (None, f"{scheme}://{host}"):
            message = "The Origin header does not match this server's URL."
            return build_error_response(request, 403, message)
        return None

    def _is_from_proxy(self, request: Request) -> bool:
        return (
            request.client is not None
            and request.client.host == str(self.proxy)
            and request.headers.get("x-forwarded-proto") == "https"
        )

    def _authenticate_request(self, request: Request) -> Response | None:
        if request.scope["path"] == _STYLESHEET_PATH:
            return None
        cookie_secret = request.cookies.get(get_cookie_name(request), "")
        if self.has_tls or request.app.state.store.accounts.has_accounts():
            return _authenticate_session(request, cookie_secret)
        return self._authenticate_token(request, cookie_secret)

    def _authenticate_token(self, request: Request, cookie_secret: str) -> Response | None:
        """Accept the token from the cookie, or move it from the query string into the cookie."""
        query_token = request.query_params.get("token", "")
        if request.method == "GET" and self._is_valid_token(query_token):
            return set_session_cookie(request, self.token)
        if self._is_valid_token(cookie_secret):
            return None
        message = "The access token is missing or invalid. Open the URL that the server printed."
        return build_error_response(request, 403, message)

    def _is_valid_token(self, candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(errors="replace"), self.token.encode())


def _authenticate_session(request: Request, cookie_secret: str) -> Response | None:
    """Set `request.state.account` from the session cookie, which only /sign-in may lack."""
    accounts = request.app.state.store.accounts
    request.state.account = accounts.get_session_account(cookie_secret)
    if request.state.account or request.scope["path"] == "/sign-in":
        return None
    if is_page_request(request):
        return RedirectResponse("/sign-in", 303)
    return build_error_response(request, 401, "You are signed out. Reload the page, and sign in.")


def _check_content_length(request: Request) -> Response | None:
    """Reject a body of unknown or excessive size before it is read."""
    if request.method in ("GET", "HEAD"):
        return None
    content_length = request.headers.get("content-length", "")
    if not content_length.isdecimal() or "transfer-encoding" in request.headers:
        message = "The request must have a Content-Length header, and no Transfer-Encoding."
        return build_error_response(request, 411, message)
    body_bytes = int(content_length)
    if body_bytes <= MAX_FORM_BYTES:
        return None
    if not request.scope["path"].startswith("/upload"):
        message = (
            f"The request body is {body_bytes:,} bytes; the limit is {MAX_FORM_BYTES:,}. "
            "Shorten the text."
        )
        return build_error_response(request, 413, message)
    if body_bytes > MAX_BYTES + MAX_FORM_BYTES:
        message = (
            f"The upload is {body_bytes:,} bytes; the limit is {MAX_BYTES // 10**6} MB. "
            "Upload fewer or smaller files at once."
        )
        return build_error_response(request, 413, message)
    return None
