"""Conversion of records to JSON-serializable values."""

import dataclasses
import datetime as dt
import os
from typing import Any

_FLOAT_DECIMALS = 6


def as_json(value: Any) -> Any:
    """Convert records, and containers of records, to dicts, lists, strings and numbers.

    A record is serialized as its fields, unless its class lists other attributes in `JSON_KEYS`.
    A field that is named after a Python keyword, such as `from_`, loses its trailing underscore.
    """
    if value is None or isinstance(value, str | int):
        return value
    if dataclasses.is_dataclass(value):
        attribute_names = getattr(value, "JSON_KEYS", None) or vars(value)
        return {name.rstrip("_"): as_json(getattr(value, name)) for name in attribute_names}
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float):
        return round(value, _FLOAT_DECIMALS)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, dt.date):
        return value.isoformat()
    return value
