"""Architectural constraints that the import-linter contracts in pyproject.toml cannot express."""

import ast
import gc
from pathlib import Path

import tracker
from tracker.imaging.inference import Network

PACKAGE_DIRECTORY = Path(tracker.__file__).parent


def has_method_call(source_path, method_name):
    for node in ast.walk(ast.parse(source_path.read_bytes())):
        is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if is_method_call and node.func.attr == method_name:
            return True
    return False


def test_only_services_open_transactions():
    callers = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix()
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if has_method_call(path, "transaction")
    }

    # Without this, renaming the method would make the test pass vacuously.
    assert "services/unit_of_work.py" in callers
    non_service_callers = {caller for caller in callers if not caller.startswith("services/")}
    assert non_service_callers <= {"database/connection.py"}


def test_analysis_leaves_cycle_collector_enabled(healthy_photo, monkeypatch):
    """The collector is process-wide, so disabling it would affect the caller's other threads."""
    run_network = Network.__call__
    gc_states_during_inference = []

    def record_gc_state(network, *args, **kwargs):
        gc_states_during_inference.append(gc.isenabled())
        return run_network(network, *args, **kwargs)

    monkeypatch.setattr(Network, "__call__", record_gc_state)
    thresholds_before = gc.get_threshold()

    tracker.analyze(healthy_photo)

    assert set(gc_states_during_inference) == {True}
    assert gc.isenabled()
    assert gc.get_threshold() == thresholds_before
