"""Parsers of dates, identifiers, demographics and clinical values that arrive as text."""
