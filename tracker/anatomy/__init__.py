"""Optic disc, fovea, vessels and image quality of one photograph."""
