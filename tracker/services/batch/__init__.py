"""Ingest many files in worker processes: imports, watched directories and DICOM inboxes."""
