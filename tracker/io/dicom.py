"""Reading of DICOM files, and extraction of the patient, side and date from their headers."""

import contextlib
import datetime as dt
import io
import warnings
import zlib
from collections.abc import Iterator

import pydicom
from pydicom import filereader, uid

from tracker.errors import TooLargeError, TrackerError
from tracker.io.validation import MAX_BYTES, make_decode_error
from tracker.parsers.dates import MIN_CLOCK_YEAR
from tracker.parsers.identifiers import sanitize_text
from tracker.records import DicomInstance, FileMetadata, Side

# In order of precedence. ContentDate is last, because many devices set it to the date of export.
DATE_TAGS = ("AcquisitionDateTime", "AcquisitionDate", "SeriesDate", "StudyDate", "ContentDate")
IDENTITY_TAGS = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
ISSUER_TAGS = ("UniversalEntityID", "UniversalEntityIDType")
# The standard allows 64 characters in these tags, and three times that in a name.
MAX_TEXT_LENGTH = 200

_SIDES_BY_LATERALITY: dict[str, Side] = {"L": "left", "R": "right"}
_MAX_CLOCK_YEAR = 2098  # A later year, such as 9999, is a placeholder.
_FILE_META_GROUP = 2
_INFLATE_CHUNK_BYTES = 2**14


@contextlib.contextmanager
def open_dataset(
    content: bytes, file_name: str, *, include_pixels: bool = False
) -> Iterator[pydicom.Dataset]:
    """Parse a DICOM file and yield its dataset.

    pydicom decodes elements lazily, so any exception within the block, other than a
    `TrackerError`, is converted to an `InputError` that reports a corrupt file.

    Parameters
    ----------
    content : bytes
        The content of the file.
    file_name : str
        The name of the file in error messages.
    include_pixels : bool, optional
        Whether to read the pixel data as well as the header.
    """
    try:
        # Devices deviate from the standard in ways that pydicom warns about but reads correctly.
        with warnings.catch_warnings(action="ignore"):
            _check_inflated_size(content, file_name)
            yield pydicom.dcmread(
                io.BytesIO(content), force=True, stop_before_pixels=not include_pixels
            )
    except TrackerError:
        raise
    except Exception as error:  # The decoders' exceptions have no narrower common base class.
        raise make_decode_error(file_name, error) from error


def read_metadata(content: bytes, file_name: str) -> FileMetadata:
    """Return the metadata of a DICOM file, without decoding its pixels."""
    with open_dataset(content, file_name) as dataset:
        return extract_metadata(dataset)


def extract_metadata(dataset: pydicom.Dataset) -> FileMetadata:
    """Return the date, side, camera and identifiers in `dataset`."""
    date = _extract_date(dataset)
    laterality = _get_text(dataset, "ImageLaterality") or _get_text(dataset, "Laterality")
    manufacturer = _get_text(dataset, "Manufacturer")
    model_name = _get_text(dataset, "ManufacturerModelName")
    identifiers = {tag: _get_text(dataset, tag) for tag in IDENTITY_TAGS}
    for qualifiers in dataset.get("IssuerOfPatientIDQualifiersSequence") or ():
        identifiers |= {tag: _get_text(qualifiers, tag) for tag in ISSUER_TAGS}
    instance = DicomInstance(
        dicom_id=identifiers["PatientID"] or None,
        issuer=identifiers["IssuerOfPatientID"] or identifiers.get("UniversalEntityID") or None,
        accession=_get_text(dataset, "AccessionNumber") or None,
        study_uid=_get_text(dataset, "StudyInstanceUID") or None,
        series_uid=_get_text(dataset, "SeriesInstanceUID") or None,
        instance_uid=_get_text(dataset, "SOPInstanceUID") or None,
    )
    return FileMetadata(
        date=date,
        date_source="dicom" if date else None,
        side=_SIDES_BY_LATERALITY.get(laterality.upper()),
        camera=f"{manufacturer} {model_name}".strip() or None,
        dicom=identifiers,
        instance=instance,
    )


def _get_text(dataset: pydicom.Dataset, tag: str) -> str:
    """Return the value of `tag` as unpadded, sanitized text, or "" if it is missing."""
    text = str(dataset.get(tag) or "").strip(" \0")
    return sanitize_text(text)[:MAX_TEXT_LENGTH]


def _extract_date(dataset: pydicom.Dataset) -> dt.date | None:
    """Return the first date of `DATE_TAGS` that is not a placeholder, else the first date."""
    dates = []
    for tag in DATE_TAGS:
        with contextlib.suppress(ValueError):
            yyyymmdd = _get_text(dataset, tag).replace(".", "")[:8]
            dates.append(dt.date.fromisoformat(yyyymmdd))
    for date in dates:
        if MIN_CLOCK_YEAR <= date.year <= _MAX_CLOCK_YEAR:
            return date
    return dates[0] if dates else None


def _check_inflated_size(content: bytes, file_name: str) -> None:
    """Raise `TooLargeError` if a deflated file would decompress to more than `MAX_BYTES`.

    pydicom decompresses the entire file in memory, with no limit on the size.
    """
    file = io.BytesIO(content)
    filereader.read_preamble(file, force=True)
    file_meta = filereader.read_dataset(
        file,
        is_implicit_VR=False,
        is_little_endian=True,
        stop_when=lambda tag, *_: tag.group != _FILE_META_GROUP,
    )
    if file_meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    inflated_bytes = 0
    while chunk := file.read(_INFLATE_CHUNK_BYTES):
        inflated_bytes += len(decompressor.decompress(chunk))
        if inflated_bytes > MAX_BYTES:
            raise TooLargeError(
                f"{file_name} decompresses to over the limit of 200 MB. "
                "Export it at a lower resolution."
            )
