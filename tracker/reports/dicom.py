"""Wrap a PDF report in a DICOM Encapsulated PDF instance, in the study of the latest visit."""

import datetime as dt
import io
import re
import warnings
from collections.abc import Sequence
from typing import Any

from pydicom import Dataset, FileMetaDataset, uid

from tracker.errors import InputError
from tracker.io.atomic_write import SOFTWARE_SIGNATURE
from tracker.io.dicom import ISSUER_TAGS, open_dataset
from tracker.records import PhotoStatus, SentReport, VisitKey
from tracker.records.photographs import has_identifier_conflict
from tracker.services.dicom_identity import find_identity_photo
from tracker.services.patient_record import PatientRecord

MAX_DICOM_ID_LENGTH = 64
DOCUMENT_TITLE = "Exudate report"
SERIES_NUMBER = 900  # sorts after the camera's series
# These are present in every report, and empty where unknown.
STUDY_TAGS = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
OPTIONAL_STUDY_TAGS = ("StudyInstanceUID", "StudyDescription", "IssuerOfAccessionNumberSequence")

Tags = dict[str, Any]  # values by DICOM keyword


def build_header(record: PatientRecord) -> Dataset:
    """Build the patient and study tags by which an archive indexes a report."""
    header = Dataset()
    header.SpecificCharacterSet = "ISO_IR 192"
    # A device's values are copied verbatim, even if they violate the standard.
    with warnings.catch_warnings(action="ignore"):
        header.update(_create_dataset(**_build_patient_tags(record), **_build_study_tags(record)))
    return header


def encapsulate_pdf(
    pdf: bytes, header: Dataset, *, is_signed: bool, predecessors: Sequence[SentReport] = ()
) -> Dataset:
    """Create an Encapsulated PDF instance in a new series.

    Parameters
    ----------
    pdf
        The content of the PDF file.
    header
        The result of `build_header`.
    is_signed
        Whether to mark the document as verified.
    predecessors
        The reports that this one replaces.
    """
    now = dt.datetime.now()
    date = f"{now:%Y%m%d}"
    time = f"{now:%H%M%S}"
    title = f"{DOCUMENT_TITLE}, revised" if predecessors else DOCUMENT_TITLE
    padding = b"\0" if len(pdf) % 2 else b""  # A DICOM value has an even length.

    dataset = Dataset()
    dataset.update(header)
    dataset.Modality = "DOC"
    dataset.ConversionType = "WSD"
    dataset.Manufacturer = SOFTWARE_SIGNATURE

    dataset.SeriesInstanceUID = uid.generate_uid(None)
    dataset.SeriesNumber = SERIES_NUMBER
    dataset.SeriesDate = date
    dataset.SeriesTime = time
    dataset.SeriesDescription = title

    dataset.SOPClassUID = uid.EncapsulatedPDFStorage
    dataset.SOPInstanceUID = uid.generate_uid(None)
    dataset.InstanceNumber = 1
    dataset.ContentDate = date
    dataset.ContentTime = time
    dataset.AcquisitionDateTime = ""
    dataset.BurnedInAnnotation = "YES"
    dataset.VerificationFlag = "VERIFIED" if is_signed else "UNVERIFIED"
    dataset.DocumentTitle = title
    dataset.ConceptNameCodeSequence = []
    if predecessors:
        dataset.PredecessorDocumentsSequence = [
            _build_predecessor_reference(report) for report in predecessors
        ]
    dataset.MIMETypeOfEncapsulatedDocument = "application/pdf"
    dataset.EncapsulatedDocument = pdf + padding
    dataset.EncapsulatedDocumentLength = len(pdf)

    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.file_meta.SourceApplicationEntityTitle = SOFTWARE_SIGNATURE
    return dataset


def serialize_dataset(dataset: Dataset) -> bytes:
    """Serialize a data set in the DICOM file format."""
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def _build_patient_tags(record: PatientRecord) -> Tags:
    """Return the patient's tags.

    An archive matches on the identifiers in the patient's DICOM files, so those take precedence
    over the stored details.
    """
    identity_photo = find_identity_photo(record.aggregate)
    # A truncated or altered id could assign the report to another patient.
    if not identity_photo and (len(record.name) > MAX_DICOM_ID_LENGTH or "\\" in record.name):
        raise InputError(
            f"Patient id {record.name!r} is not a valid DICOM PatientID: it contains a backslash "
            f"or exceeds {MAX_DICOM_ID_LENGTH} characters. Rename the patient, or write a .pdf."
        )
    details = record.worklist_row
    name_without_delimiters = re.sub(r"[\\=^]", " ", details.name or "")
    person_name = name_without_delimiters.replace(", ", "^", 1)
    tags: Tags = {
        "PatientID": record.name,
        "PatientName": person_name[:MAX_DICOM_ID_LENGTH],
        "PatientBirthDate": f"{details.born:%Y%m%d}" if details.born else "",
        "PatientSex": details.sex[0].upper() if details.sex else "",
    }
    if identity_photo and identity_photo.dicom:
        tags |= {keyword: value for keyword, value in identity_photo.dicom.items() if value}
    issuer_tags = {keyword: tags.pop(keyword) for keyword in ISSUER_TAGS if keyword in tags}
    if issuer_tags:
        tags["IssuerOfPatientIDQualifiersSequence"] = [_create_dataset(**issuer_tags)]
    return tags


def _build_study_tags(record: PatientRecord) -> Tags:
    """Return the tags of the latest visit's study. Derive a stable UID if it has no study."""
    tags: Tags = dict.fromkeys(STUDY_TAGS, "")
    latest_visit = record.newest_visit
    if latest_visit is None:
        return tags | {"StudyInstanceUID": uid.generate_uid(None)}

    source_tags = _read_study_tags(record, latest_visit.key)
    if source_tags:
        return tags | source_tags

    dicom_patient_id = _build_patient_tags(record)["PatientID"]
    study_uuid = record.get_stable_uuid(f"study {latest_visit.visit.visit} of {dicom_patient_id}")
    tags["StudyInstanceUID"] = f"2.25.{study_uuid.int}"  # 2.25 is the root for UUID-derived UIDs.
    tags["StudyDate"] = f"{latest_visit.key.date:%Y%m%d}"
    return tags


def _read_study_tags(record: PatientRecord, visit_key: VisitKey) -> Tags | None:
    """Read the study tags from a visit's last accepted file that has the patient's identifiers."""
    identity_photo = find_identity_photo(record.aggregate)
    if not identity_photo:
        return None
    for photo in reversed(record.aggregate.photos.values()):
        if photo.visit != visit_key or photo.status != PhotoStatus.STORED:
            continue
        if not photo.dicom or has_identifier_conflict(identity_photo.dicom or {}, photo.dicom):
            continue
        with open_dataset(record.load_original(photo.id), photo.file) as header:
            if header.get("StudyInstanceUID"):
                header.decode()
                keywords = (*STUDY_TAGS, *OPTIONAL_STUDY_TAGS)
                return {keyword: header.get(keyword) for keyword in keywords if header.get(keyword)}
    return None


def _build_predecessor_reference(report: SentReport) -> Dataset:
    purpose = _create_dataset(
        CodeValue="121360", CodingSchemeDesignator="DCM", CodeMeaning="Replaced report"
    )
    instance = _create_dataset(
        ReferencedSOPClassUID=uid.EncapsulatedPDFStorage,
        ReferencedSOPInstanceUID=report.instance_uid,
        PurposeOfReferenceCodeSequence=[purpose],
    )
    series = _create_dataset(SeriesInstanceUID=report.series_uid, ReferencedSOPSequence=[instance])
    return _create_dataset(StudyInstanceUID=report.study_uid, ReferencedSeriesSequence=[series])


def _create_dataset(**tags: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset
