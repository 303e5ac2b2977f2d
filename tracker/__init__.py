"""Track diabetic exudates in retinal photographs from visit to visit."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tracker.errors import (
    ArchiveError,
    DatabaseError,
    InputError,
    NotFoundError,
    RegistrationError,
    StaleError,
    TrackerError,
)

if TYPE_CHECKING:
    from tracker.analysis import Analysis
    from tracker.api import analyze, compare, register
    from tracker.store import Store

__all__ = [
    "Analysis",
    "ArchiveError",
    "DatabaseError",
    "InputError",
    "NotFoundError",
    "RegistrationError",
    "StaleError",
    "Store",
    "TrackerError",
    "analyze",
    "compare",
    "register",
]

# These names are imported on first use, so that a database query loads no imaging library and an
# analysis loads no SQL library.
_MODULES_BY_LAZY_NAME = {
    "Analysis": "tracker.analysis",
    "Store": "tracker.store",
    "analyze": "tracker.api",
    "compare": "tracker.api",
    "register": "tracker.api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("exudate-tracker")
    if name in _MODULES_BY_LAZY_NAME:
        module = import_module(_MODULES_BY_LAZY_NAME[name])
        return getattr(module, name)
    raise AttributeError(f"module 'tracker' has no attribute {name!r}")
