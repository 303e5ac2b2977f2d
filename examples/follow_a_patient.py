"""Track the lesions of a simulated patient with the Python API.

python examples/follow_a_patient.py [NEW_DIRECTORY]
"""

import sys
from pathlib import Path

import tracker
from tracker.research.simulate import simulate

output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "example-patient")
# The lesions are simulated on scikit-image's photograph of a healthy retina.
visits = simulate(output_directory / "visits")

with tracker.Store(output_directory / "clinic.db") as store:
    for visit in visits:
        photo = store.ingest("simulated", visit.photograph, date=visit.date)
        print(f"{photo.date}: {photo.lesion_count} lesions, {photo.area_mm2:.3f} mm²")
    for progress in store.progress("simulated"):
        print(f"The {progress.eye} eye has {progress.verdict}. {progress.reason}")
    for lesion in store.lesions("simulated", status="new"):
        print(f"Lesion {lesion.lesion} is new, {lesion.fovea_distance_mm:.2f} mm from the fovea")
    store.report("simulated", output_directory / "report.html")
    store.export(output_directory / "visits.csv", pseudonymize=True)
