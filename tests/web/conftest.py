"""Fixtures that run `tracker serve` on a loopback address."""

import subprocess
from contextlib import ExitStack

import httpx
import pytest
from helpers.cli import TRACKER_COMMAND


@pytest.fixture
def server_factory():
    """A function that starts `tracker serve` with its options and returns the printed URL."""

    def start_server(*options):
        command = [*TRACKER_COMMAND, "serve", "--port", "0", *map(str, options)]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process.stdout.readline().split()[-1]

    with ExitStack() as stack:
        yield start_server


@pytest.fixture
def token_url(populated_store, server_factory):
    """The URL, including the access token, of a server for `populated_store`."""
    return server_factory()


@pytest.fixture
def token_client(token_url):
    """An HTTP client that has exchanged the access token for a cookie."""
    base_url = token_url.split("?")[0]
    with httpx.Client(base_url=base_url, trust_env=False, timeout=60) as client:
        client.get(token_url)
        yield client
