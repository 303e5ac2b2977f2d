"""Routes for signing in and out, with rate limiting of sign-in attempts."""

import math
import threading
import time
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from tracker.parsers.identifiers import MAX_ID_LENGTH
from tracker.services.accounts import normalize_username
from tracker.web.dependencies import StoreDep
from tracker.web.middleware import get_cookie_name, set_session_cookie
from tracker.web.responses import render_page

MAX_UNDELAYED_ATTEMPTS = 5
INITIAL_DELAY_SECONDS = 2
MAX_DELAY_SECONDS = 300
ATTEMPT_EXPIRY_SECONDS = 3600
MAX_CONCURRENT_HASHES = 2  # Each password hash allocates 64 MB.

router = APIRouter()


class _Attempts(NamedTuple):
    """The recent sign-in attempts for one username."""

    attempt_count: int
    last_time: float  # from `time.monotonic`


class LoginRateLimiter:
    """Exponential backoff of sign-in attempts per username, whether or not the account exists."""

    def __init__(self) -> None:
        self._attempts_by_username: dict[str, _Attempts] = {}
        self._lock = threading.Lock()
        self.hash_semaphore = threading.Semaphore(MAX_CONCURRENT_HASHES)

    def acquire_attempt(self, username: str) -> int:
        """Record an attempt and return 0, or return the seconds until an attempt is allowed."""
        with self._lock:
            current_time = time.monotonic()
            self._evict_expired_attempts(current_time)
            attempts = self._attempts_by_username.get(username, _Attempts(0, current_time))
            next_allowed_time = attempts.last_time + _compute_delay_seconds(attempts.attempt_count)
            if current_time < next_allowed_time:
                return math.ceil(next_allowed_time - current_time)
            attempt_count = attempts.attempt_count + 1
            self._attempts_by_username[username] = _Attempts(attempt_count, current_time)
            return 0

    def reset_attempts(self, username: str) -> None:
        """Clear the attempts for `username` after a successful sign-in."""
        with self._lock:
            self._attempts_by_username.pop(username, None)

    def _evict_expired_attempts(self, current_time: float) -> None:
        self._attempts_by_username = {
            username: attempts
            for username, attempts in self._attempts_by_username.items()
            if current_time - attempts.last_time < ATTEMPT_EXPIRY_SECONDS
        }


@router.get("/sign-in")
def render_sign_in_page(request: Request) -> Response:
    """Render the sign-in form."""
    return render_page(request, "sign_in.html", name="", message=None)


@router.post("/sign-in")
def sign_in(
    request: Request,
    store: StoreDep,
    name: Annotated[str, Form(max_length=MAX_ID_LENGTH)] = "",
    password: Annotated[str, Form()] = "",
) -> Response:
    """Verify the credentials, and start a session."""
    rate_limiter: LoginRateLimiter = request.app.state.login_rate_limiter
    username = normalize_username(name)
    delay_seconds = rate_limiter.acquire_attempt(username)
    if delay_seconds:
        message = f"Too many sign-in attempts. Wait {delay_seconds} s, and try again."
        return render_page(request, "sign_in.html", 429, name=name, message=message)
    with rate_limiter.hash_semaphore:
        session_secret = store.accounts.sign_in(name, password)
    if not session_secret:
        message = "The name or the password is wrong, or the account is disabled."
        return render_page(request, "sign_in.html", 401, name=name, message=message)
    rate_limiter.reset_attempts(username)
    return set_session_cookie(request, session_secret)


@router.post("/sign-out")
def sign_out(request: Request, store: StoreDep) -> Response:
    """End the session, and clear the browser's cookie and storage."""
    cookie_name = get_cookie_name(request)
    store.accounts.sign_out(request.cookies[cookie_name])
    response = RedirectResponse("/sign-in", 303, headers={"Clear-Site-Data": '"storage"'})
    response.delete_cookie(cookie_name)
    return response


def _compute_delay_seconds(attempt_count: int) -> int:
    """Return the required delay after `attempt_count` attempts, which doubles with each attempt."""
    if attempt_count < MAX_UNDELAYED_ATTEMPTS:
        return 0
    doubling_count = attempt_count - MAX_UNDELAYED_ATTEMPTS
    return min(INITIAL_DELAY_SECONDS * 2**doubling_count, MAX_DELAY_SECONDS)
