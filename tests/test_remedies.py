"""Lower layers report a cause and a `Remedy` code, and each front end formats the instruction."""

import pickle
import re
from pathlib import Path

import pytest

import tracker
from tracker.cli import remedies as cli_remedies
from tracker.errors import InputError, Reason, Remedy
from tracker.messages import format_hold_reason
from tracker.records import Hold
from tracker.web import remedies as web_remedies


def test_every_remedy_has_cli_instruction():
    assert set(cli_remedies.REMEDY_COMMANDS) == set(Remedy)


@pytest.mark.parametrize("hold", Hold)
def test_every_hold_has_cli_and_web_instructions(hold):
    reason = format_hold_reason(7, hold, "left", "it is dark")
    assert "tracker" not in reason
    assert re.search(r"`tracker (amend|remove) 7", cli_remedies.append_remedy(reason))
    assert re.search(r"[Pp]ress (Change|Withdraw)", web_remedies.append_remedy(reason))


@pytest.mark.parametrize(
    "package_name", ["services", "database", "progression", "comparison", "reports", "exports"]
)
def test_lower_layer_does_not_mention_cli_commands(package_name):
    package_directory = Path(tracker.__file__).parent / package_name
    source_paths = list(package_directory.rglob("*.py"))
    # rglob yields nothing for a missing directory, which would make the check vacuous.
    assert source_paths, f"{package_directory} does not exist or contains no Python files."
    matching_paths = [
        path for path in source_paths if "`tracker " in path.read_text(encoding="utf-8")
    ]
    assert matching_paths == []


def test_remedy_is_preserved_by_pickling_and_joining():
    """Worker processes return their errors pickled."""
    error = InputError("Why.", Remedy.RESTORE, photo=3)
    unpickled_error = pickle.loads(pickle.dumps(error))
    reason = Reason.join_messages("First.", None, unpickled_error.reason)
    expected = "First. Why. `tracker amend 3 --restore` restores it."
    assert cli_remedies.append_remedy(reason) == expected
