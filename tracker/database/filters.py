"""Validation that the lesion filter and the patient filter share."""

from collections.abc import Collection, Sequence

from tracker.errors import InputError


def validate_choices(
    values: str | Sequence[str], choices: Collection[str], parameter_name: str
) -> list[str]:
    """Normalize one or several values to snake case, and check that each is in `choices`.

    Raises
    ------
    InputError
        If a value is not a valid choice. The message names `parameter_name`.
    """
    if isinstance(values, str):
        values = [values]
    normalized_values = [value.strip().lower().replace("-", "_") for value in values]
    for value in normalized_values:
        if value not in choices:
            raise InputError(
                f"There is no {parameter_name} {value!r}. Use one of {', '.join(choices)}."
            )
    return normalized_values
