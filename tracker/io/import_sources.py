"""The entries of an import, and their discovery in a directory tree."""

import datetime as dt
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tracker.errors import InputError, Reason
from tracker.io.validation import HEADER_BYTES, is_dicom, is_system_file, read_file
from tracker.parsers.identifiers import parse_patient_id
from tracker.records import Side, normalize_patient_id

# Directories that DICOM media, such as CDs, contain. Their names are not patient ids.
_MEDIA_DIRECTORY_NAMES = ("DICOM", "IMAGES")
_MEDIA_INDEX_NAMES = ("DICOMDIR", "dicomdir")


# There is no repr, because a cluster logs the repr of task arguments, patient ids included.
@dataclass(frozen=True, slots=True, repr=False)
class ImportEntry:
    """One file to import, with the attributes that its manifest row or its location gives it.

    Attributes
    ----------
    file : str
        The name of the entry in the results of the import.
    extra : dict or None
        The additional columns of the manifest row.
    dicom : dict or None
        The file's DICOM identifiers, if `patient` was taken from them.
    error : str or None
        The reason that the entry cannot be imported.
    alias : str or None
        A display name, for a file whose path means nothing to the user.
    """

    file: str
    path: Path
    patient: str = ""
    date: dt.date | None = None
    side: Side | None = None
    extra: dict[str, str] | None = None
    dicom: dict[str, str] | None = None
    error: str | None = None
    alias: str | None = None

    @property
    def name(self) -> str:
        """The file name that appears in messages and is stored in the database."""
        return self.alias or str(self.path)


@dataclass(frozen=True)
class ImportSource:
    """The entries of a manifest or a directory."""

    entries: list[ImportEntry] = field(default_factory=list)
    # Warnings that concern no single entry, such as one about a hidden sheet.
    warnings: list[str] = field(default_factory=list)


def scan_directory(directory: Path) -> ImportSource:
    """Create an entry for each file under `directory`. See `create_entry` for its patient."""
    entries = [create_entry(directory, path) for path in iter_files(directory)]
    return ImportSource(entries, _list_mixed_directory_warnings(directory, entries))


def iter_files(directory: Path) -> Iterator[Path | OSError]:
    """Yield the files under `directory`, and then the error for each unreadable directory.

    System files are skipped. Symbolic links are followed, except to a directory already visited.
    """
    errors: list[OSError] = []
    visited_paths = set()
    walker = os.walk(directory, onerror=errors.append, followlinks=True)
    for parent, subdirectory_names, file_names in walker:
        visited_paths.add(os.path.realpath(parent))
        # Assigning in place controls which subdirectories `os.walk` enters, and their order.
        subdirectory_names[:] = sorted(
            name
            for name in subdirectory_names
            if os.path.realpath(Path(parent, name)) not in visited_paths
        )
        for name in sorted(file_names):
            if not is_system_file(name):
                yield Path(parent, name)
    yield from errors


def create_entry(
    root_directory: Path, path_or_error: Path | OSError, alias: str | None = None
) -> ImportEntry:
    """Create the entry for one file, with either its patient or an error.

    The patient is the file's DICOM PatientID, else the name of its top-level subdirectory.

    Parameters
    ----------
    root_directory : Path
        The directory that is being imported.
    path_or_error : Path or OSError
        One item from `iter_files(root_directory)`.
    alias : str, optional
        The display name of a file that was received from a camera.
    """
    if isinstance(path_or_error, OSError):
        return _create_unreadable_entry(path_or_error)
    path = path_or_error
    entry = ImportEntry(alias or str(path), path.absolute(), alias=alias)
    try:
        identifiers = _read_dicom_identifiers(path, entry.file)
        if identifiers and identifiers["PatientID"]:
            patient_id = parse_patient_id(identifiers["PatientID"])
            return replace(entry, patient=patient_id, dicom=identifiers)
        if directory_name := _get_patient_directory_name(root_directory, path):
            return replace(entry, patient=parse_patient_id(directory_name))
    except InputError as error:
        return replace(entry, error=error.reason)

    if alias:
        message = f"{entry.file} has no PatientID. Enter one at the camera, and send it again."
    else:
        message = (
            f"{entry.file} is not in a patient's directory and has no DICOM PatientID. "
            "Move it into a directory that is named after the patient id."
        )
    return replace(entry, error=Reason(message, is_incomplete_file=True))


def _create_unreadable_entry(error: OSError) -> ImportEntry:
    message = f"{error.filename} cannot be read: {error.strerror}. Check its permissions."
    return ImportEntry(error.filename, Path(error.filename), error=message)


def _read_dicom_identifiers(path: Path, file_name: str) -> dict[str, str] | None:
    """Return the patient's identifiers in a DICOM file, or None for any other format."""
    if not is_dicom(read_file(path, HEADER_BYTES)):
        return None
    from tracker.io.dicom import read_metadata  # pydicom is slow to import.

    return read_metadata(read_file(path), file_name).dicom


def _get_patient_directory_name(root_directory: Path, path: Path) -> str | None:
    """Return the name of the top-level subdirectory that contains `path`.

    The result is None if `path` is directly in `root_directory`, or is part of DICOM media.
    """
    relative_parts = path.relative_to(root_directory).parts
    directory_name = relative_parts[0]
    if len(relative_parts) == 1 or directory_name.upper() in _MEDIA_DIRECTORY_NAMES:
        return None
    for parent in path.parents[: len(relative_parts)]:  # Up to `root_directory`, inclusive.
        if any(os.path.exists(parent / index_name) for index_name in _MEDIA_INDEX_NAMES):
            return None
    return directory_name


def _list_mixed_directory_warnings(root_directory: Path, entries: list[ImportEntry]) -> list[str]:
    """Return a warning for each patient's directory that also has other patients' DICOM files."""
    ids_by_directory: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in entries:
        if not entry.patient:
            continue
        if directory_name := _get_patient_directory_name(root_directory, Path(entry.file)):
            ids_by_directory[directory_name][normalize_patient_id(entry.patient)] = entry.patient

    warnings = []
    for directory_name, ids_by_key in ids_by_directory.items():
        directory_key = normalize_patient_id(directory_name)
        other_ids = [patient_id for key, patient_id in ids_by_key.items() if key != directory_key]
        if directory_key in ids_by_key and other_ids:
            warnings.append(
                f"The directory {directory_name!r} contains more than one patient: "
                f"its DICOM files have other ids, such as {other_ids[0]!r}."
            )
    return warnings
