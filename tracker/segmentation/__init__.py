"""Exudate segmentation in one preprocessed image."""
