"""Shared fixtures.

All photographs are derived from scikit-image's retina, except those in `data_directory`.
"""

import os
import shutil
import uuid
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import sqlalchemy as sa
from helpers.cli import skip_or_fail
from helpers.image_files import load_image, save_image, warp_vessels

import tracker
from tracker.research.simulate import simulate

# The tests start hundreds of subprocesses, each of which would otherwise recompile the package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path):
    """Environment variables that isolate a test from the developer's database and weights."""
    monkeypatch.setenv("TRACKER_DB", str(tmp_path / "default.db"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("TRACKER_USER", "tester")
    monkeypatch.delenv("TRACKER_WEIGHTS", raising=False)


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the real research photographs."""
    default_directory = Path(__file__).parents[2] / "shared/data"
    directory = Path(os.environ.get("TRACKER_DATA") or default_directory)
    if not (directory / "fire").is_dir():
        skip_or_fail(f"The research photographs are not in {directory}. Set TRACKER_DATA.")
    return directory


@pytest.fixture(scope="session")
def torch():
    try:
        import torch
    except ImportError:
        skip_or_fail("PyTorch is not installed. Install the train extra.")
    return torch


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path:
        skip_or_fail("chromium is not on PATH.")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable_path)
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def simulated_series(tmp_path_factory):
    """Four visits of a left eye whose exudates mostly increase."""
    return simulate(tmp_path_factory.mktemp("series") / "visits")


@pytest.fixture(scope="session")
def first_photo(simulated_series):
    return simulated_series[0].photograph


@pytest.fixture(scope="session")
def last_photo(simulated_series):
    return simulated_series[-1].photograph


@pytest.fixture(scope="session")
def first_analysis(first_photo):
    return tracker.analyze(first_photo)


@pytest.fixture(scope="session")
def last_analysis(last_photo):
    return tracker.analyze(last_photo)


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="session")
def healthy_photo(image_directory):
    return save_image(image_directory / "healthy.jpg", skimage.data.retina())


@pytest.fixture(scope="session")
def other_patient_photo(image_directory):
    """A healthy left eye, flipped vertically and warped so that its vessels match no other's."""
    pixels = warp_vessels(skimage.data.retina()[::-1], seed=1)
    return save_image(image_directory / "other_patient.jpg", pixels)


@pytest.fixture(scope="session")
def right_eye_photo(image_directory, last_photo):
    """A right eye with exudates."""
    pixels = warp_vessels(load_image(last_photo)[::-1, ::-1], seed=2)
    return save_image(image_directory / "fellow.jpg", pixels)


@pytest.fixture(scope="session")
def ungradable_photo(image_directory, last_photo):
    """`last_photo`, heavily blurred inside its field of view."""
    pixels = load_image(last_photo)
    field_mask = pixels.any(axis=2, keepdims=True)
    blurred_pixels = np.where(field_mask, cv2.blur(pixels, (90, 90)), 0)
    return save_image(image_directory / "blurred.jpg", blurred_pixels)


@pytest.fixture(scope="session")
def missed_exudate(image_directory):
    """(path, (x, y), area in mm²) of one exudate that is too faint for the network to detect."""
    retina = skimage.data.retina()
    centre_xy = (860, 790)
    intensity = np.zeros(retina.shape[:2], np.float32)
    cv2.circle(intensity, centre_xy, 9, 1, cv2.FILLED)
    intensity = cv2.GaussianBlur(intensity, (0, 0), 2)
    path = save_image(image_directory / "missed.png", retina + intensity[..., None] * (0, 9, 24))
    radius_mm = 0.09
    return path, centre_xy, np.pi * radius_mm**2


@pytest.fixture
def postgres_url():
    """The URL of a new, empty database on a real server."""
    server_url = os.environ.get("TRACKER_TEST_POSTGRES")
    if not server_url:
        skip_or_fail("No Postgres server. Set TRACKER_TEST_POSTGRES to a superuser's URL.")
    url = sa.make_url(server_url)
    database_name = f"test_{uuid.uuid4().hex}"
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {database_name}")
        yield url.set(database=database_name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {database_name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "clinic.db")
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def store(database_url):
    with tracker.Store(database_url) as store:
        yield store


@pytest.fixture(scope="session")
def _populated_database(image_directory, simulated_series):
    """The SQLite file that `populated_store` copies, so that the series is ingested only once."""
    path = image_directory / "populated.db"
    with tracker.Store(path, user="tester") as store:
        for visit in simulated_series:
            store.ingest("ann", visit.photograph)
    return path


@pytest.fixture
def populated_store(_populated_database, tmp_path):
    """The default database, with patient ann's four visits as photographs 1 to 4."""
    path = shutil.copy(_populated_database, tmp_path / "default.db")
    with tracker.Store(path) as store:
        yield store
