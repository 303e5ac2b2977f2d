"""Tasks for worker pools. A spawned worker can import this module, but not a test module."""


def raise_error_with_identifiers(job, entry):
    raise ValueError(f"{entry.file} of patient {entry.patient}")
