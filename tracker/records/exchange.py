"""Records of the unattended exchange with a clinic's cameras and image archive (PACS)."""

import datetime as dt
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """A file from the DICOM listener or a watched directory that could not be ingested.

    Attributes
    ----------
    refusal : int
        The id of the refusal.
    patient : str or None
        The patient id, if it could be determined.
    file : str
        The name of the file.
    reason, at
        The error message, and the time of the refusal.
    """

    refusal: int
    patient: str | None
    file: str
    reason: str
    at: dt.datetime


@dataclass(frozen=True, kw_only=True)
class SentReport:
    """A DICOM report that has been sent to an image archive, or is queued for it.

    Attributes
    ----------
    report, visit : int
        The ids of the report and of its visit.
    archive : str
        The AE title of the archive.
    digest : str
        A hash of the report's content.
    made_at : datetime.datetime
        The time at which the report was created.
    tried : bool
        Whether sending has been attempted, in which case the archive may have the report.
    sent_at : datetime.datetime or None
        The time of delivery. None while the report is queued.
    problem : str or None
        The error that keeps the report queued.
    replaced_by : int or None
        The id of the report that supersedes this one.
    """

    report: int
    patient: str
    archive: str
    visit: int
    digest: str
    study_uid: str
    series_uid: str
    instance_uid: str
    made_at: dt.datetime
    tried: bool = False
    sent_at: dt.datetime | None = None
    problem: str | None = None
    replaced_by: int | None = None
