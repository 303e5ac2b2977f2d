"""Parsing patient ids."""

from tracker.parsers.identifiers import parse_patient_id


def test_invisible_characters_around_patient_id_are_stripped():
    assert parse_patient_id("\u202a007\u200b\xa0") == "007"
