"""The command-line instruction for each `Remedy` code."""

from tracker.errors import Reason, Remedy

_ACCEPT_CLAUSE = "if it is correct as stored, use `tracker amend {photo} --accept`."
REMEDY_COMMANDS = {
    Remedy.LIST_PATIENTS: "`tracker patients` lists them.",
    Remedy.LIST_PHOTOGRAPHS: "See `tracker photos`.",
    Remedy.LIST_VISITS: "`tracker history PATIENT` lists them.",
    Remedy.LIST_LESIONS: "`tracker lesions PATIENT` lists them.",
    Remedy.LIST_DECISIONS: "`tracker review list PATIENT` lists them.",
    Remedy.LIST_NOTES: "`tracker note PATIENT` lists them.",
    Remedy.LIST_VALUES: "`tracker values PATIENT` lists them.",
    Remedy.LIST_REFUSALS: "`tracker refused` lists them.",
    Remedy.CHOOSE_EYE: "Select the eye with --eye.",
    Remedy.GIVE_DATE: "Specify the correct date with --date.",
    Remedy.GIVE_DATE_ORDER: "Or specify --date-order dmy or mdy.",
    Remedy.GIVE_AMENDMENT: "Specify --patient, --eye, --date, --accept or --restore.",
    Remedy.IMPORT: "For a directory, use `tracker import`.",
    Remedy.MAKE_DATABASE: (
        "Check --db and TRACKER_DB. The first `tracker ingest` creates the database."
    ),
    Remedy.REANALYZE: "`tracker reanalyze PATIENT --method {method}` changes it.",
    Remedy.SET_DATE: "Set its date with `tracker amend {photo} --date {date}`.",
    Remedy.SET_SIDE: "Set its side with `tracker amend {photo} --eye {eye}`.",
    Remedy.SET_SIDE_OR_ACCEPT: (
        "Correct it with `tracker amend {photo} --eye {other}` or, " + _ACCEPT_CLAUSE
    ),
    Remedy.MOVE: "If that is wrong, move it with `tracker amend {photo} --patient PATIENT`.",
    Remedy.MOVE_OR_ACCEPT: (
        "Move it with `tracker amend {photo} --patient PATIENT` or, " + _ACCEPT_CLAUSE
    ),
    Remedy.RETAKE_OR_ACCEPT: (
        "Retake it and run `tracker remove {photo}`, "
        "or measure its gradable area with `tracker amend {photo} --accept`."
    ),
    Remedy.REMOVE_OR_ACCEPT: "Withdraw it with `tracker remove {photo}` or, " + _ACCEPT_CLAUSE,
    Remedy.REPLACE: (
        "Export the unedited original again, or retake it, and run `tracker remove {photo}`."
    ),
    Remedy.RESTORE: "`tracker amend {photo} --restore` restores it.",
    Remedy.RESTORE_ELSEWHERE: (
        "If that is wrong, move it with `tracker amend {photo} --patient PATIENT --restore`."
    ),
}
_DEFAULT_PLACEHOLDERS = {"date": "YYYY-MM-DD", "eye": "left|right"}


def append_remedy(text: str) -> str:
    """Append the command-line instruction to `text` if it is a `Reason` with a remedy."""
    if not isinstance(text, Reason) or not text.remedy:
        return text
    placeholders = _DEFAULT_PLACEHOLDERS | text.values
    instruction = REMEDY_COMMANDS[text.remedy].format(**placeholders)
    return f"{text} {instruction}"
