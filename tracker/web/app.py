"""Create the FastAPI application of the review page, and run its server."""

import mimetypes
import secrets
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import python_multipart  # noqa: F401  Report its absence at start-up, not at the first upload.
import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from tracker import runtime
from tracker.errors import DatabaseError, InputError, NotFoundError, StaleError, TrackerError
from tracker.store import Store
from tracker.web.dependencies import require_role
from tracker.web.middleware import IPAddress, SecurityMiddleware
from tracker.web.remedies import append_remedy
from tracker.web.responses import build_error_response
from tracker.web.routes import auth, clinical_data, corrections, images, pages, photos

HTTP_STATUS_BY_ERROR = {NotFoundError: 404, StaleError: 409, DatabaseError: 503}
ROUTERS_BY_MIN_ROLE = {
    "viewer": (auth.router, pages.router, images.router),
    "photographer": (photos.router, clinical_data.router),
    "grader": (corrections.router,),
}
_LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")
_TOKEN_BYTES = 32


@dataclass(frozen=True)
class ServerConfig:
    """The server's address and TLS settings."""

    host: str
    port: int
    cert_path: Path | None = None
    key_path: Path | None = None
    proxy: str | None = None  # the IP address of a TLS-terminating proxy


def create_app(store: Store, security: SecurityMiddleware) -> FastAPI:
    """Create the application, in which each router requires its minimum role."""
    app = FastAPI(openapi_url=None)
    app.state.store = store
    app.state.security = security
    app.state.login_rate_limiter = auth.LoginRateLimiter()
    app.state.last_audit_times = {}  # by (user, normalized patient id)
    app.state.photo_undo_entries = {}  # by photograph id
    app.middleware("http")(security)

    for role, routers in ROUTERS_BY_MIN_ROLE.items():
        for router in routers:
            app.include_router(router, dependencies=[Depends(require_role(role))])

    # On Windows, Python reads these types from the registry, where they are often text/plain.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    app.mount("/static", StaticFiles(packages=[("tracker.web", "static")]))

    app.exception_handler(TrackerError)(_handle_tracker_error)
    app.exception_handler(HTTPException)(_handle_http_exception)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    return app


def run_server(store: Store, config: ServerConfig, on_listening: Callable[[str], None]) -> None:
    """Serve the review page until the process is interrupted.

    Parameters
    ----------
    store
        The store that all requests share.
    config
        The address and TLS settings.
    on_listening
        Called with the URL to open, once the socket is bound. If the database has no accounts,
        the URL contains the access token.
    """
    host = _parse_ip_address(config.host, "--host")
    proxy = _parse_ip_address(config.proxy, "--proxy") if config.proxy else None
    has_tls = bool(config.cert_path or proxy)
    has_accounts = store.accounts.has_accounts()
    if str(host) not in _LOOPBACK_ADDRESSES and not has_tls:
        raise InputError(f"--host {host} requires TLS. Specify --cert and --key, or --proxy.")
    if has_tls and not has_accounts:
        raise InputError("--cert and --proxy require accounts. Add one with `tracker user add`.")
    if config.key_path and not config.cert_path:
        raise InputError("--key requires --cert.")

    token = secrets.token_urlsafe(_TOKEN_BYTES)
    app = create_app(store, SecurityMiddleware(token, has_tls, proxy))
    uvicorn_config = _load_uvicorn_config(app, config)
    with _create_server_socket(host, config.port) as server_socket:
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme = "https" if config.cert_path else "http"
        url_host = f"[{host}]" if host.version == 6 else str(host)
        bound_port = server_socket.getsockname()[1]
        url = f"{scheme}://{url_host}:{bound_port}/"
        if not has_accounts:
            url += f"?token={token}"
        on_listening(url)
        runtime.restore_gc()
        uvicorn.Server(uvicorn_config).run([server_socket])


def _handle_tracker_error(request: Request, error: TrackerError) -> Response:
    return build_error_response(request, _get_http_status(error), append_remedy(error.reason))


def _get_http_status(error: TrackerError) -> int:
    for error_type, status_code in HTTP_STATUS_BY_ERROR.items():
        if isinstance(error, error_type):
            return status_code
    return 400


def _handle_http_exception(request: Request, error: HTTPException) -> Response:
    return build_error_response(request, error.status_code, error.detail)


def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    field_names = ", ".join(str(detail["loc"][-1]) for detail in error.errors())
    return build_error_response(request, 422, f"Missing or invalid fields: {field_names}.")


def _parse_ip_address(text: str, option_name: str) -> IPAddress:
    try:
        return ip_address("127.0.0.1" if text == "localhost" else text)
    except ValueError as error:
        raise InputError(
            f"{option_name} {text!r} is not an IP address, such as 127.0.0.1."
        ) from error


def _load_uvicorn_config(app: FastAPI, config: ServerConfig) -> uvicorn.Config:
    uvicorn_config = uvicorn.Config(
        app,
        access_log=False,  # An access log would contain patient ids and the token.
        log_level="warning",
        proxy_headers=False,
        ssl_certfile=config.cert_path,
        ssl_keyfile=config.key_path,
    )
    try:
        uvicorn_config.load()
    except ssl.SSLError as error:
        raise InputError(
            f"--cert {config.cert_path} and its key are not a matching pair in PEM format."
        ) from error
    return uvicorn_config


def _create_server_socket(host: IPAddress, port: int) -> socket.socket:
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(host), port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Select another port with --port."
        ) from error
