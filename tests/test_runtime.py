"""Pausing the cycle collector, and logging exceptions without patient identifiers."""

import gc
import logging

import pytest

from tracker import InputError
from tracker.runtime import log_exception, pause_gc

# A logged frame includes its source line, so the `raise` statements refer to this by name.
SENSITIVE_MESSAGE = "secret-name.jpg of patient aaron"

logger = logging.getLogger("tracker.test_runtime")


@pytest.fixture(autouse=True)
def _enabled_gc():
    """Enable the collector after each test, so that a failure does not affect later tests."""
    yield
    gc.enable()


def raise_key_error():
    raise KeyError(SENSITIVE_MESSAGE)


def raise_with_explicit_cause():
    try:
        raise_key_error()
    except KeyError as error:
        raise InputError(SENSITIVE_MESSAGE) from error


def raise_with_implicit_cause():
    try:
        raise_key_error()
    except KeyError:
        raise InputError(SENSITIVE_MESSAGE)  # noqa: B904


def raise_with_suppressed_cause():
    try:
        raise_key_error()
    except KeyError:
        raise InputError(SENSITIVE_MESSAGE) from None


def log_raised_exception(raising_function):
    with pytest.raises((KeyError, InputError)) as exception_info:
        raising_function()
    log_exception(logger, "The task failed.", exception_info.value)


def test_pause_gc_disables_collector_until_outermost_block_exits():
    assert gc.isenabled()
    with pause_gc():
        assert not gc.isenabled()
        with pause_gc():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled()


def test_pause_gc_enables_collector_after_exception():
    with pytest.raises(KeyError), pause_gc():
        raise_key_error()

    assert gc.isenabled()


def test_pause_gc_does_not_enable_collector_that_was_disabled():
    gc.disable()

    with pause_gc():
        pass

    assert not gc.isenabled()


def test_log_exception_logs_type_and_frames_without_exception_message(caplog):
    log_raised_exception(raise_key_error)

    (record,) = caplog.records
    assert record.levelno == logging.ERROR
    assert record.message.startswith("The task failed.\nTraceback (most recent call last):\n")
    assert "in log_raised_exception" in record.message
    assert "in raise_key_error" in record.message
    assert record.message.endswith("\nKeyError")
    # A handler would format `exc_info` with the exception's message.
    assert record.exc_info is None
    assert SENSITIVE_MESSAGE not in caplog.text


@pytest.mark.parametrize("raising_function", [raise_with_explicit_cause, raise_with_implicit_cause])
def test_log_exception_logs_cause_without_exception_message(raising_function, caplog):
    log_raised_exception(raising_function)

    (message,) = caplog.messages
    error_traceback, cause_traceback = message.split("\nCaused by:\n")
    assert f"in {raising_function.__name__}" in error_traceback
    assert error_traceback.endswith("\ntracker.errors.InputError")
    assert "in raise_key_error" in cause_traceback
    assert cause_traceback.endswith("\nKeyError")
    assert SENSITIVE_MESSAGE not in caplog.text


def test_log_exception_omits_suppressed_cause(caplog):
    log_raised_exception(raise_with_suppressed_cause)

    (message,) = caplog.messages
    assert message.endswith("\ntracker.errors.InputError")
    assert "Caused by" not in message


def test_log_exception_logs_each_exception_of_cyclic_chain_once(caplog):
    error = ValueError(SENSITIVE_MESSAGE)
    cause = KeyError(SENSITIVE_MESSAGE)
    error.__cause__ = cause
    cause.__cause__ = error

    log_exception(logger, "The task failed.", error)

    # These exceptions were never raised, so they have no frames.
    assert caplog.messages == ["The task failed.\nValueError\nCaused by:\nKeyError"]
