"""Comparison of two registered photographs: lesion presence and duplicate detection."""
