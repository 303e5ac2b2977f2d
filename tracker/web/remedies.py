"""The review page's instruction for each `Remedy` code that the page has a control for."""

from tracker.errors import Reason, Remedy

_RELOAD = "Reload the page to see the current data."
_CHANGE_PREFIX = "Under Photographs, press Change and "
REMEDY_INSTRUCTIONS = {
    Remedy.LIST_PATIENTS: "Search the worklist.",
    Remedy.LIST_PHOTOGRAPHS: "They are listed under Photographs.",
    Remedy.LIST_VISITS: _RELOAD,
    Remedy.LIST_LESIONS: _RELOAD,
    Remedy.LIST_DECISIONS: _RELOAD,
    Remedy.LIST_NOTES: _RELOAD,
    Remedy.LIST_VALUES: _RELOAD,
    Remedy.LIST_REFUSALS: _RELOAD,
    Remedy.CHOOSE_EYE: "Select the eye.",
    Remedy.GIVE_DATE: "Enter the correct date under Date.",
    Remedy.GIVE_AMENDMENT: "Change the patient, the eye or the date first.",
    Remedy.SET_DATE: _CHANGE_PREFIX + "enter its date.",
    Remedy.SET_SIDE: _CHANGE_PREFIX + "select its eye.",
    Remedy.SET_SIDE_OR_ACCEPT: (
        _CHANGE_PREFIX + "select the {other} eye, or a grader may Accept it."
    ),
    Remedy.MOVE: "To move it, press Change on that patient's page.",
    Remedy.MOVE_OR_ACCEPT: (
        _CHANGE_PREFIX + "select the correct patient, or a grader may Accept it."
    ),
    Remedy.RETAKE_OR_ACCEPT: (
        "Retake it and press Withdraw, or a grader may Accept it to measure its gradable area."
    ),
    Remedy.REMOVE_OR_ACCEPT: (
        "Press Withdraw or, if it is correct as stored, a grader may Accept it."
    ),
    Remedy.REPLACE: "Export the unedited original again, or retake it, and press Withdraw.",
    Remedy.RESTORE: "Press Restore to include it again.",
    Remedy.RESTORE_ELSEWHERE: "Press Restore on that patient's page, and then Change.",
}


def append_remedy(text: str) -> str:
    """Append the page's instruction to `text` if it is a `Reason` whose remedy has one."""
    if not isinstance(text, Reason) or text.remedy not in REMEDY_INSTRUCTIONS:
        return text
    instruction = REMEDY_INSTRUCTIONS[text.remedy].format(**text.values)
    return f"{text} {instruction}"
