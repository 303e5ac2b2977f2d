"""Readers of images, DICOM files, masks and manifests, and atomic file output."""
