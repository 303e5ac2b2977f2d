"""Mutate comparison/ and progression/ one operator at a time, and list the surviving mutants.

    python benchmarks/mutation.py [SECONDS_PER_MUTANT] [FILE.py[:LINE]...]

The tests run once, to record their line coverage and to cache their analyses. Each mutant is then
installed in a fork of that process, which runs the tests that cover its line, the fastest first.
"""

import ast
import copy
import gc
import hashlib
import multiprocessing
import signal
import sys
import time
from collections import defaultdict
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple
from unittest import mock

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).resolve().parents[1]
SOURCE_PATHS = sorted(
    [*ROOT.glob("tracker/comparison/*.py"), *ROOT.glob("tracker/progression/*.py")]
)
SOURCE_FILENAMES = {str(path) for path in SOURCE_PATHS}
TEST_DIRECTORIES = ["tests/comparison", "tests/progression", "tests/database", "tests/services"]
PYTEST_OPTIONS = ["-q", "-s", "--tb=no", "-k", "not postgres", "-p", "no:cacheprovider", "-n", "0"]
DEFAULT_SECONDS_PER_MUTANT = 60
# A test that is still running this long after the mutant's time limit is assumed not to terminate.
TIMEOUT_MARGIN_SECONDS = 20

OPPOSITE_OPERATORS = {
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.Eq: ast.NotEq,
    ast.Is: ast.IsNot,
    ast.In: ast.NotIn,
    ast.Add: ast.Sub,
    ast.BitAnd: ast.BitOr,
}
OPPOSITE_OPERATORS |= {second: first for first, second in OPPOSITE_OPERATORS.items()}
OPPOSITE_FUNCTIONS = {"min": "max", "any": "all", "minimum": "maximum"}
OPPOSITE_FUNCTIONS |= {second: first for first, second in OPPOSITE_FUNCTIONS.items()}


class Mutant(NamedTuple):
    path: Path
    line_number: int
    description: str
    module_code: CodeType


def iter_replacements(node):
    """Yield each mutation of the expression `node`."""
    mutated = copy.copy(node)
    match node:
        case ast.Compare(ops=[operator, *other_operators]) if type(operator) in OPPOSITE_OPERATORS:
            mutated.ops = [OPPOSITE_OPERATORS[type(operator)](), *other_operators]
            yield mutated
        case ast.BinOp(op=operator) if type(operator) in OPPOSITE_OPERATORS:
            mutated.op = OPPOSITE_OPERATORS[type(operator)]()
            yield mutated
        case ast.BoolOp(op=operator, values=conditions):
            for omitted_index in range(len(conditions)):
                remaining = conditions[:omitted_index] + conditions[omitted_index + 1 :]
                yield ast.BoolOp(operator, remaining) if len(remaining) > 1 else remaining[0]
        case ast.UnaryOp(op=ast.Not() | ast.Invert(), operand=operand):
            yield operand
        case ast.Call(func=ast.Name(id=name)) if name in OPPOSITE_FUNCTIONS:
            mutated.func = copy.copy(node.func)
            mutated.func.id = OPPOSITE_FUNCTIONS[name]
            yield mutated
        case ast.Call(func=ast.Attribute(attr=name)) if name in OPPOSITE_FUNCTIONS:
            mutated.func = copy.copy(node.func)
            mutated.func.attr = OPPOSITE_FUNCTIONS[name]
            yield mutated


def list_function_body_nodes(tree):
    """List every node in the bodies of a module's functions and methods."""
    definitions = list(tree.body)
    for statement in tree.body:
        if isinstance(statement, ast.ClassDef):
            definitions += statement.body
    nodes = []
    for definition in definitions:
        if isinstance(definition, ast.FunctionDef):
            for statement in definition.body:
                nodes += ast.walk(statement)
    return nodes


def iter_mutations(tree):
    """Yield (line number, description), with `tree` mutated in place until the next iteration."""
    for parent in list_function_body_nodes(tree):
        for field_name, value in ast.iter_fields(parent):
            if field_name == "annotation":
                continue
            is_list = isinstance(value, list)
            children = value if is_list else [value]
            for index, child in enumerate(children):
                for replacement in iter_replacements(child):
                    mutated_children = list(children)
                    mutated_children[index] = ast.copy_location(replacement, child)
                    setattr(parent, field_name, mutated_children if is_list else replacement)
                    yield child.lineno, f"{ast.unparse(child)}  ->  {ast.unparse(replacement)}"
                    setattr(parent, field_name, value)


def build_mutants(selectors):
    """Compile the mutants that match a FILE.py or FILE.py:LINE of `selectors`, or all if empty."""
    mutants = []
    for path in SOURCE_PATHS:
        tree = ast.parse(path.read_text())
        for line_number, description in iter_mutations(tree):
            if selectors and selectors.isdisjoint({path.name, f"{path.name}:{line_number}"}):
                continue
            module_code = compile(ast.fix_missing_locations(tree), str(path), "exec")
            mutants.append(Mutant(path, line_number, description, module_code))
    return mutants


def iter_nested_code(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from iter_nested_code(constant)


def cache_function(module, function_name, build_key):
    """Replace a function of `module` with one that caches its results by `build_key(*args)`."""
    function = getattr(module, function_name)
    cache = {}

    def call_cached(*args):
        key = build_key(*args)
        if key not in cache:
            cache[key] = function(*args)
        return cache[key]

    setattr(module, function_name, call_cached)


def hash_arrays(*arrays):
    return hashlib.sha1(b"".join(array.tobytes() for array in arrays)).digest()


def install_caches():
    """Cache segmentation and registration, which are slow and are not mutated."""
    from tracker.comparison import pair_cache
    from tracker.services import analysis

    def build_analysis_key(image, name, method):
        pixel_hash = hash_arrays(image.pixels)
        return pixel_hash, Path(name).name, method, method.version, repr(image.metadata)

    def build_alignment_key(first, second):
        return hash_arrays(first.corners, second.corners)

    cache_function(analysis, "analyze_image", build_analysis_key)
    cache_function(pair_cache, "_estimate_alignment_json", build_alignment_key)


def run_test(item):
    """Run one pytest item, and return whether it passed."""
    # With the session as the next item, session-scoped fixtures are not torn down.
    reports = runtestprotocol(item, log=False, nextitem=item.session)
    return not any(report.failed for report in reports)


class MutationPlugin:
    """A pytest plugin that replaces the test loop with mutation testing."""

    def __init__(self, seconds_per_mutant, selectors):
        self.seconds_per_mutant = seconds_per_mutant
        self.selectors = selectors
        self.tests_by_line = defaultdict(list)  # by (filename, line number)
        self.cpu_seconds_by_test = {}
        self.source_functions = []
        self.mutants = []

    def pytest_runtestloop(self, session):
        install_caches()
        for item in session.items:
            self._record_coverage(item)
        self.source_functions = [
            value
            for value in gc.get_objects()
            if isinstance(value, FunctionType) and value.__code__.co_filename in SOURCE_FILENAMES
        ]
        self.mutants = build_mutants(self.selectors)
        gc.freeze()  # Otherwise a collection in a fork would copy the shared memory pages.

        killed_count = 0
        with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
            results = pool.imap(run_mutant_in_worker, range(len(self.mutants)))
            for mutant, is_killed in zip(self.mutants, results, strict=True):
                if is_killed:
                    killed_count += 1
                else:
                    location = f"{mutant.path.name}:{mutant.line_number}"
                    print(f"{location}  {mutant.description[:220]}", flush=True)
        print(f"{killed_count} of {len(self.mutants)} mutants were killed")
        return True

    def run_mutant(self, mutant_index):
        """Install a mutant in this process, and return whether a test fails in the time limit."""
        mutant = self.mutants[mutant_index]
        self._install_mutant(mutant)
        timeout_seconds = round(self.seconds_per_mutant) + TIMEOUT_MARGIN_SECONDS
        signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"Timeout after {timeout_seconds} s."))
        signal.alarm(timeout_seconds)
        deadline = time.monotonic() + self.seconds_per_mutant
        covering_tests = self.tests_by_line[str(mutant.path), mutant.line_number]
        for item in sorted(covering_tests, key=self.cpu_seconds_by_test.get):
            if time.monotonic() > deadline:
                break
            if not run_test(item):
                return True
        return False

    def _record_coverage(self, item):
        """Run a test on the original source, and record its CPU time and the lines it executes."""
        covered_lines = set()

        def record_line(frame, event, argument):
            if frame.f_code.co_filename not in SOURCE_FILENAMES:
                return None
            covered_lines.add((frame.f_code.co_filename, frame.f_lineno))
            return record_line

        start_time = time.process_time()
        with mock.patch.object(
            BaseProcess, "start", autospec=True, side_effect=BaseProcess.start
        ) as start_process:
            sys.settrace(record_line)
            has_passed = run_test(item)
            sys.settrace(None)
        self.cpu_seconds_by_test[item] = time.process_time() - start_time

        # Either kind of test would fail for every mutant: a pool's workers cannot start processes.
        if not has_passed:
            print(f"Excluded, because it fails in this test loop: {item.nodeid}")
        elif start_process.called:
            print(f"Excluded, because it starts a process: {item.nodeid}")
        else:
            for line in covered_lines:
                self.tests_by_line[line].append(item)

    def _install_mutant(self, mutant):
        """Replace the code of the loaded functions, so that every reference to them is mutated."""
        code_by_location = {
            (code.co_qualname, code.co_firstlineno): code
            for code in iter_nested_code(mutant.module_code)
        }
        for function in self.source_functions:
            original_code = function.__code__
            if original_code.co_filename != str(mutant.path):
                continue
            location = (original_code.co_qualname, original_code.co_firstlineno)
            mutated_code = code_by_location.get(location)
            if mutated_code is not None and mutated_code.co_freevars == original_code.co_freevars:
                function.__code__ = mutated_code


def run_mutant_in_worker(mutant_index):
    # The plugin cannot be pickled, so a forked worker uses the global that it inherited.
    return PLUGIN.run_mutant(mutant_index)


if __name__ == "__main__":
    time_limit_seconds = float(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_SECONDS_PER_MUTANT
    PLUGIN = MutationPlugin(time_limit_seconds, set(sys.argv[2:]))
    test_paths = [str(ROOT / directory) for directory in TEST_DIRECTORIES]
    pytest.main([*PYTEST_OPTIONS, *test_paths], plugins=[PLUGIN])
