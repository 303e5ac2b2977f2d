"""Progress bars on stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def show_progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar, and yield a function that sets the number of completed items."""
    if not sys.stderr.isatty():
        # In a log file, the bar would add lines around a one-line error message.
        yield lambda completed_count: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task_id = progress.add_task(title, total=total)
        yield lambda completed_count: progress.update(task_id, completed=completed_count)


def track_progress(title: str, items: Iterable[Item], total: int) -> Iterator[Item]:
    """Yield `items`, and advance a progress bar of `total` steps after each item."""
    with show_progress_bar(title, total) as set_completed_count:
        for completed_count, item in enumerate(items, start=1):
            yield item
            set_completed_count(completed_count)
