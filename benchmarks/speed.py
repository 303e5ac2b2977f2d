"""Time each feature through each interface, on small and large inputs.

    python benchmarks/speed.py DATA [BENCHMARK...]

The benchmarks are sizes, visits, lesions, patients and import. By default, all of them run.
"""

import datetime as dt
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import cv2
import httpx
import numpy as np
import skimage.data
from clone_patients import clone_patient
from PIL import Image
from timing import TRACKER_COMMAND, compute_median_cost, measure_call, measure_process, print_cost

import tracker
from tracker.imaging.field_of_view import find_field_of_view
from tracker.research.simulate import simulate
from tracker.research.simulation.camera import simulate_retake

LARGE_PHOTO = "idrid/images/IDRiD_66.jpg"  # 12 megapixels, with hundreds of exudates
LARGE_PHOTO_BASELINE = "pairs/images/train_326.jpg"  # another photograph of that eye
SCALES_BY_FILENAME = {
    "512 px.jpg": 0.12,
    "12 MP.jpg": 1,
    "12 MP.png": 1,
    "50 MP.jpg": 2.02,
    "100 MP.jpg": 2.86,
    "100 MP.png": 2.86,
}
LONG_SERIES_VISIT_COUNT = 40
LARGE_EYE_VISIT_COUNT = 10
PATIENT_COUNTS = (10, 10_000)
IMPORT_PATIENT_COUNT = 1000
IMPORT_RUNS = ((50, 1), (50, 2), (2000, 2))  # (photograph count, worker count)


def measure_median(measure, *args, repeat_count=5, **kwargs):
    """Return the median `Cost` of repeated calls to `measure`."""
    return compute_median_cost([measure(*args, **kwargs) for _ in range(repeat_count)])


def measure_command(database_path, *args, **popen_options):
    return measure_process(*TRACKER_COMMAND, "--db", database_path, *args, **popen_options)


def call_repeatedly(call_count, function, *args):
    for _ in range(call_count):
        function(*args)


@contextmanager
def open_web_client(database_path):
    """Run `tracker serve` on a free port, and yield an authenticated HTTP client."""
    command = [*TRACKER_COMMAND, "serve", "--port", "0", "--db", database_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url_with_token = server.stdout.readline().split()[-1]
            base_url = url_with_token.split("?")[0]
            with httpx.Client(base_url=base_url, trust_env=False, timeout=120) as client:
                client.get(url_with_token)
                yield client
        finally:
            server.terminate()


def fetch_page(client, url):
    client.get(url).raise_for_status()


def reject_lesion(client, lesion_id, revision):
    body = {"number": lesion_id, "revision": revision}
    client.post("/number/reject", json=body).raise_for_status()


def save_retake(rng, pixels, output_path, jpeg_quality=93):
    retake = simulate_retake(rng, pixels, find_field_of_view(pixels))
    Image.fromarray(retake.pixels).save(output_path, quality=jpeg_quality)


def measure_last_ingest(rng, store, pixels, visit_count, work_directory):
    """Ingest monthly retakes of `pixels`, and return the cost of the last one."""
    photo_path = work_directory / "retake.jpg"
    for month in range(1, visit_count + 1):
        save_retake(rng, pixels, photo_path)
        cost = measure_call(store.ingest, "x", photo_path, date=dt.date(2026, month, 1))
    return cost


def measure_analysis(photo_path):
    def compute_mask_and_score():
        analysis = tracker.analyze(photo_path)
        return analysis.mask, analysis.score  # Both are computed on first access.

    decode_cost = measure_median(measure_call, lambda: Image.open(photo_path).load())
    print_cost("Pillow decodes 12 megapixels", decode_cost)
    cost = measure_median(measure_call, compute_mask_and_score)
    ratio = cost.cpu_seconds / decode_cost.cpu_seconds
    print_cost("analyze, with mask and score", cost, f"{ratio:.1f} decodes")
    script = (
        f"import tracker; analysis = tracker.analyze({str(photo_path)!r}); "
        "analysis.mask, analysis.score"
    )
    print_cost("  as a process", measure_process(sys.executable, "-c", script))


def measure_ingest_by_image_size(data_directory, work_directory):
    pixels = cv2.imread(str(data_directory / LARGE_PHOTO))
    baseline_path = data_directory / LARGE_PHOTO_BASELINE
    for filename, scale in SCALES_BY_FILENAME.items():
        photo_path = work_directory / filename
        database_path = work_directory / f"{filename}.db"
        resized = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(photo_path), resized)
        measure_command(database_path, "ingest", "x", baseline_path, "--date", "2026-01-01")
        cost = measure_command(database_path, "ingest", "x", photo_path)
        print_cost(f"tracker ingest, a follow-up of {filename}", cost)


def draw_many_lesions(rng):
    """Return scikit-image's retina with thousands of small yellow spots."""
    pixels = skimage.data.retina()
    for x, y in rng.integers(130, 1280, (2900, 2)).tolist():
        is_inside_field = np.hypot(x - 705, y - 705) < 600
        if is_inside_field:
            radius_px = int(rng.integers(2, 5))
            cv2.circle(pixels, (x, y), radius_px, (255, 175, 70), cv2.FILLED)
    return cv2.blur(pixels, (2, 2))


def measure_ingest_by_lesion_count(work_directory):
    rng = np.random.default_rng(0)
    pixels_by_name = {"no lesions": skimage.data.retina(), "many lesions": draw_many_lesions(rng)}
    for name, pixels in pixels_by_name.items():
        with tracker.Store(work_directory / f"{name}.db") as store:
            cost = measure_last_ingest(rng, store, pixels, 2, work_directory)
            lesion_count = store.history("x")[-1].lesion_count
            print_cost(f"Store.ingest, a follow-up with {lesion_count} lesions", cost)
            for extension in ("html", "pdf"):
                report_path = work_directory / f"report.{extension}"
                cost = measure_median(measure_call, store.report, "x", report_path, repeat_count=3)
                print_cost(f"  {extension} report", cost)


def measure_input_sizes(data_directory, work_directory):
    """Time analysis and ingestion for a range of image sizes and lesion counts."""
    measure_analysis(data_directory / LARGE_PHOTO)
    measure_ingest_by_image_size(data_directory, work_directory)
    measure_ingest_by_lesion_count(work_directory)


def measure_reports(store, ingest_cost, work_directory):
    for extension in ("html", "pdf", "dcm"):
        report_path = work_directory / f"report.{extension}"
        cost = measure_median(measure_call, store.report, "x", report_path, repeat_count=3)
        ratio = cost.cpu_seconds / ingest_cost.cpu_seconds
        size_mb = report_path.stat().st_size / 1e6
        print_cost(f"  {extension} report", cost, f"{ratio:.1f} ingests, {size_mb:.1f} MB")


def measure_series_ingest(store, visits, work_directory):
    """Ingest `visits`, and time some ingests and reports relative to the second ingest."""
    ingest_costs = []
    for visit_number, visit in enumerate(visits, 1):
        cost = measure_call(store.ingest, "x", visit.photograph)
        ingest_costs.append(cost)
        if visit_number in (2, 10, 20, 40):
            ratio = cost.cpu_seconds / ingest_costs[1].cpu_seconds
            print_cost(f"Store.ingest, visit {visit_number}", cost, f"{ratio:.2f} times the second")
        if visit_number in (2, 10, 40):
            measure_reports(store, ingest_costs[1], work_directory)


def measure_many_visits(data_directory, work_directory):
    """Time ingestion, reports, corrections and pages for a long series."""
    visits = simulate(work_directory / "series", visits=LONG_SERIES_VISIT_COUNT)
    database_path = work_directory / "tracker.db"
    with tracker.Store(database_path) as store:
        store.ingest("warm-up", data_directory / "hrf/images/01_h.jpg")
        store.report("warm-up", work_directory / "report.html")
        measure_series_ingest(store, visits, work_directory)

        lesion_id = store.lesions("x")[0].lesion
        history = store.history("x")
        cost = measure_call(store.review().reject, lesion_id)
        print_cost("  reject a lesion", cost)
        cost = measure_call(store.progress, "x", start=history[5].date)
        print_cost("  progress between two other visits", cost)
        cost = measure_call(store.export, work_directory / "masks.zip", "x", format="masks")
        print_cost("  export masks", cost)
        first_photo_id = 2  # The warm-up photograph has id 1.
        cost = measure_call(store.remove, first_photo_id)
        print_cost("  remove the first photograph", cost)

    query = (
        f"patient=x&eye=left&before={history[-2].visit}&after={history[-1].visit}&"
        f"visit={history[-1].visit}&lesion={lesion_id}"
    )
    with open_web_client(database_path) as client:
        for page in ("patient", "overlay", "visit.jpg", "chart.png", "strip.jpg", "lesion"):
            url = f"/{page}?{query}"
            cost = measure_median(measure_call, fetch_page, client, url, repeat_count=3)
            print_cost(f"  page /{page}", cost)


def measure_many_lesions(data_directory, work_directory):
    """Time ingestion, pages, corrections and backups for an eye with hundreds of exudates."""
    pixels = np.asarray(Image.open(data_directory / LARGE_PHOTO).reduce(2))
    rng = np.random.default_rng(0)
    database_path = work_directory / "tracker.db"
    with tracker.Store(database_path) as store:
        ingest_cost = measure_last_ingest(rng, store, pixels, LARGE_EYE_VISIT_COUNT, work_directory)
        lesions = store.lesions("x")
        revision = store.record("x").revision
    label = f"Store.ingest, visit {LARGE_EYE_VISIT_COUNT} of an eye with {len(lesions)} lesions"
    print_cost(label, ingest_cost)

    with open_web_client(database_path) as client:
        for page in ("patient", "photo.jpg", "lesion"):
            url = f"/{page}?patient=x&photo=1&lesion={lesions[0].lesion}"
            print_cost(f"  page /{page}", measure_median(measure_call, fetch_page, client, url))
        # Each rejection increments the revision.
        cost = compute_median_cost(
            measure_call(reject_lesion, client, lesion.lesion, revision + index)
            for index, lesion in enumerate(lesions[:5])
        )
        ratio = cost.wall_seconds / ingest_cost.wall_seconds
        print_cost("  reject a lesion on the page", cost, f"{ratio:.2f} ingests")

    export_path = work_directory / "export"
    backup_path = work_directory / "backup"
    args_by_label = {
        "export as FHIR, with the PDF": ["export", "--format", "fhir", "-o", export_path],
        "db backup": ["db", "backup", backup_path],
        "db restore": ["db", "restore", backup_path],
    }
    for label, args in args_by_label.items():
        print_cost(f"  tracker {label}", measure_command(database_path, *args))


def measure_queries(database_path, import_cost):
    patient = "x7"
    commands = [
        ["--help"],
        ["history", patient],
        ["lesions", patient],
        ["progress", patient],
        ["patients"],
    ]
    for args in commands:
        cost = measure_median(measure_command, database_path, *args)
        ratio = cost.wall_seconds / import_cost.wall_seconds
        print_cost(f"  tracker {args[0]}", cost, f"{ratio:.2f} times the imports")
    with tracker.Store(database_path) as store:
        for query in (store.history, store.lesions, store.progress):
            cost = measure_median(measure_call, call_repeatedly, 100, query, patient)
            print_cost(f"  Store.{query.__name__}, 100 times", cost)


def measure_worklist(database_path, upload_path):
    with open_web_client(database_path) as client:
        cost = measure_median(measure_call, call_repeatedly, 20, fetch_page, client, "/")
        print_cost("  the worklist page, 20 times", cost)

        request = {
            "data": {"patient": "y", "is_new": True, "dates": "2026-01-01"},
            "files": {"files": upload_path.read_bytes()},
        }
        upload_thread = threading.Thread(target=client.post, args=("/upload",), kwargs=request)
        upload_thread.start()
        costs = []
        while upload_thread.is_alive():
            costs.append(measure_call(fetch_page, client, "/"))
        max_cost = max(costs, key=lambda cost: cost.wall_seconds)
        print_cost("  its maximum latency during an upload", max_cost)


def measure_many_patients(data_directory, work_directory):
    """Time queries, exports and the worklist in a small and a large database."""
    template_path = work_directory / "template.db"
    with tracker.Store(template_path) as store:
        for visit in simulate(work_directory / "series", visits=5):
            store.ingest("x", visit.photograph)
    import_statement = "import sqlalchemy.orm, typer"
    import_cost = measure_median(measure_process, sys.executable, "-c", import_statement)
    print_cost(import_statement, import_cost)

    for patient_count in PATIENT_COUNTS:
        database_path = work_directory / f"{patient_count}.db"
        shutil.copy(template_path, database_path)
        clone_patient(database_path, patient_count)
        print(f"{patient_count} patients of 5 visits")
        measure_queries(database_path, import_cost)
        for export_format in ("csv", "fhir"):
            options = ["--format", export_format, "--no-pdf", "-o", work_directory / "export"]
            cost = measure_command(database_path, "export", *options)
            print_cost(f"  tracker export --format {export_format}", cost)
        measure_worklist(database_path, data_directory / LARGE_PHOTO)


def write_import_photos(data_directory, output_directory):
    """Write two retakes of a real photograph for each patient, and return the manifest rows."""
    source_paths = itertools.cycle(sorted((data_directory / "idrid_grading/images").iterdir()))
    rng = np.random.default_rng(0)
    manifest_rows = []
    for patient_index in range(IMPORT_PATIENT_COUNT):
        pixels = np.asarray(Image.open(next(source_paths)))
        for month in (1, 6):
            filename = f"{patient_index}-{month}.jpg"
            save_retake(rng, pixels, output_directory / filename, jpeg_quality=90)
            manifest_rows.append(f"{patient_index},{filename},2026-{month:02}-01")
    return manifest_rows


def limit_to_one_core():
    first_core = min(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {first_core})


def measure_import(data_directory, work_directory):
    """Time `tracker import` by photograph count and worker count."""
    manifest_rows = write_import_photos(data_directory, work_directory)
    manifest_path = work_directory / "manifest.csv"
    for photo_count, worker_count in IMPORT_RUNS:
        manifest_path.write_text("\n".join(["patient,file,date", *manifest_rows[:photo_count]]))
        database_path = work_directory / f"{photo_count}-{worker_count}.db"
        args = ["import", manifest_path, "--workers", worker_count]
        set_affinity = limit_to_one_core if worker_count == 1 else None
        cost = measure_command(database_path, *args, preexec_fn=set_affinity)
        print_cost(
            f"tracker import, {photo_count} photographs, --workers {worker_count}",
            cost,
            f"{cost.wall_seconds / photo_count:.3f} s per photograph",
        )


BENCHMARKS = {
    "sizes": measure_input_sizes,
    "visits": measure_many_visits,
    "lesions": measure_many_lesions,
    "patients": measure_many_patients,
    "import": measure_import,
}


def main(data_directory, benchmark_names):
    for name in benchmark_names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](data_directory, Path(directory))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
