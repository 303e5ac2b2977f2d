"""The demo: a database of simulated patients and a report, in a dedicated directory."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from tracker.errors import InputError
from tracker.imaging.field_of_view import find_field_of_view
from tracker.research.simulate import (
    JPEG_QUALITY,
    LAST_VISIT_DATE,
    SimulatedVisit,
    load_sample_retina,
    simulate,
)
from tracker.research.simulation.camera import simulate_retake
from tracker.store import Store

DEMO_PATIENT = "demo (simulated lesions)"  # the subject of the report
IMPROVING_PATIENT = "simulated-improving"
STABLE_PATIENT = "simulated-steady"
HEALTHY_PATIENT = "simulated-clear"
UNGRADABLE_PATIENT = "simulated-hazy"
SIMULATED_PATIENTS = (
    DEMO_PATIENT,
    IMPROVING_PATIENT,
    STABLE_PATIENT,
    HEALTHY_PATIENT,
    UNGRADABLE_PATIENT,
)
MARKER_FILE_NAME = "SIMULATED.txt"  # identifies a directory that a later demo may overwrite
SIMULATION_NOTICE = (
    "This clinic is simulated: every patient is scikit-image's photograph of one healthy eye, "
    "with any exudates painted in."
)


def create_demo(output_directory: Path) -> tuple[Path, Path]:
    """Create the demo, replacing an earlier one, and return the database and report paths."""
    database_path = output_directory / "demo.db"
    report_path = output_directory / "report.html"
    visits_directory = output_directory / "visits"
    marker_path = output_directory / MARKER_FILE_NAME
    if marker_path.exists():
        _delete_previous_demo(database_path, visits_directory)
    elif output_directory.exists():
        has_conflict = any(path.exists() for path in (database_path, report_path, visits_directory))
        if has_conflict or not output_directory.is_dir():
            raise InputError(
                f"{output_directory} contains files that the demo would replace. "
                "Specify a new directory with -o."
            )

    series = simulate(visits_directory)
    marker_path.write_text(SIMULATION_NOTICE + "\n")
    with Store(database_path) as store:
        for visit in series:
            store.ingest(DEMO_PATIENT, visit.photograph, date=visit.date)
        store.values(DEMO_PATIENT, {"hba1c": "8.1%"}, date=series[0].date)
        store.values(DEMO_PATIENT, {"hba1c": "9.4%"}, date=series[-1].date)
        store.report(DEMO_PATIENT, report_path)
        _ingest_other_patients(store, series, visits_directory)
        store.review(by="Simulated grader").sign_off(HEALTHY_PATIENT, LAST_VISIT_DATE)
    return database_path, report_path


def _delete_previous_demo(database_path: Path, visits_directory: Path) -> None:
    with Store(database_path) as store:
        if any(row.patient not in SIMULATED_PATIENTS for row in store.patients()):
            raise InputError(
                f"{database_path} contains patients that are not the demo's, and was not modified. "
                "Specify a new directory with -o."
            )
    database_path.unlink()
    shutil.rmtree(visits_directory, ignore_errors=True)


def _ingest_other_patients(
    store: Store, series: list[SimulatedVisit], visits_directory: Path
) -> None:
    """Derive the remaining patients' photographs from `series`, and ingest them."""
    first_image = np.asarray(Image.open(series[0].photograph))
    last_image = np.asarray(Image.open(series[-1].photograph))
    healthy_image = load_sample_retina().pixels
    thumbnail = Image.fromarray(healthy_image).reduce(50)
    blurred_image = np.asarray(thumbnail.resize(healthy_image.shape[:2]))
    # A mirrored image is a right eye.
    images_by_patient = {
        IMPROVING_PATIENT: [last_image[:, ::-1], first_image[:, ::-1]],
        STABLE_PATIENT: [first_image, first_image],
        HEALTHY_PATIENT: [healthy_image[:, ::-1]],
        UNGRADABLE_PATIENT: [blurred_image],
    }
    rng = np.random.default_rng(0)
    for patient_id, images in images_by_patient.items():
        latest_visits = series[-len(images) :]
        for image, visit in zip(images, latest_visits, strict=True):
            pixels = np.ascontiguousarray(image)
            retake = simulate_retake(rng, pixels, find_field_of_view(pixels))
            path = visits_directory / f"{patient_id}_{visit.date}.jpg"
            Image.fromarray(retake.pixels).save(path, quality=JPEG_QUALITY)
            store.ingest(patient_id, path)
