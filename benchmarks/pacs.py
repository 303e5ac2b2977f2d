"""Send the 200 largest photographs to `pacs listen` from two callers, and kill it repeatedly.

python benchmarks/pacs.py DATA [DATABASE]
"""

import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from timing import TRACKER_COMMAND, compute_median_cost, measure_call

import tracker

PHOTO_COUNT = 200
KILL_COUNT = 8
DIRECT_INGEST_COUNT = 15
MEMORY_BIN_PHOTO_COUNT = 50
# DCMTK's storescu. The one on PATH may be pynetdicom's program of the same name.
STORESCU_PATH = Path(shutil.which("dcmdump")).with_name("storescu")


class ListenerProcess:
    """A `tracker pacs listen` subprocess on a free port, in a separate process group."""

    def __init__(self, database_url):
        command = [*TRACKER_COMMAND, "pacs", "listen", "--port", "0", "--db", database_url]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        first_line = self.process.stdout.readline()  # It ends in TITLE@HOST:PORT.
        self.port = first_line.strip().rpartition(":")[2]

    def measure_memory_mb(self):
        """Return the total resident memory of the listener and its workers."""
        parent = psutil.Process(self.process.pid)
        processes = [parent, *parent.children()]
        return sum(process.memory_info().rss for process in processes) / 2**20

    def stop_with_sigkill(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def write_dicom(jpeg_path, output_path, patient):
    """Encapsulate a JPEG file as an ophthalmic photography instance."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.PatientID = patient
    dataset.StudyDate = "20260105"
    with Image.open(jpeg_path) as image:
        dataset.Columns = image.width
        dataset.Rows = image.height
    dataset.SamplesPerPixel = 3
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    dataset.BitsAllocated = 8
    dataset.BitsStored = 8
    dataset.HighBit = 7
    dataset.PlanarConfiguration = 0
    dataset.PixelRepresentation = 0
    dataset.PixelData = encapsulate([jpeg_path.read_bytes()])
    dataset.save_as(output_path, enforce_file_format=True)


def send_files(calling_title, pending_paths, port):
    """Send `pending_paths`, removing each when it is acknowledged. Return latencies in seconds."""
    options = ["-v", "-R", "-xy", "-aet", calling_title, "-aec", "TRACKER"]
    command = [STORESCU_PATH, *options, "127.0.0.1", port, *pending_paths]
    latencies = []
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as caller:
        for line in caller.stderr:
            if "Sending Store Request" in line:
                start_time = time.perf_counter()
            elif "Store Response (Success)" in line:
                latencies.append(time.perf_counter() - start_time)
                pending_paths.pop(0)
    return latencies


def send_with_restarts(database_url, dicom_paths):
    """Send all files, killing the listener `KILL_COUNT` times.

    Return the last listener, which is still running, and the latencies in seconds.
    """
    rng = random.Random(0)
    pending_paths_by_title = {"CAMERA1": dicom_paths[::2], "CAMERA2": dicom_paths[1::2]}
    latencies = []
    with ThreadPoolExecutor(len(pending_paths_by_title)) as executor:
        for attempt_index in range(KILL_COUNT + 1):
            listener = ListenerProcess(database_url)
            time.sleep(1)  # The listener should already be ingesting when the callers send.
            futures = [
                executor.submit(send_files, title, pending_paths, listener.port)
                for title, pending_paths in pending_paths_by_title.items()
                if pending_paths
            ]
            if attempt_index < KILL_COUNT:
                time.sleep(rng.uniform(0.1, 0.4))
                listener.stop_with_sigkill()
            for future in futures:
                latencies += future.result()
    return listener, latencies


def measure_ingest_seconds(database_path, dicom_paths):
    """Return the median wall time of `Store.ingest`. The first call is a warm-up."""
    with tracker.Store(database_path) as store:
        costs = [
            measure_call(store.ingest, f"P{index}", path) for index, path in enumerate(dicom_paths)
        ]
    return compute_median_cost(costs[1:]).wall_seconds


def sample_memory_until_idle(store, listener):
    """Return the listener's memory in MB by stored photograph count, until its inbox is empty."""
    memory_mb_by_photo_count = {}
    inbox = store.open_inbox()
    while inbox.list_pending_files():
        memory_mb_by_photo_count[len(store.photos())] = listener.measure_memory_mb()
        time.sleep(1)
    return memory_mb_by_photo_count


def print_store_summary(store):
    instance_uids = [photo.instance_uid for photo in store.photos()]
    print(
        f"{len(instance_uids)} stored, {len(set(instance_uids))} distinct, "
        f"{store.count_refusals()} refused, {len(store.upkeep.check())} faults"
    )


def print_latencies(latencies, ingest_seconds):
    seconds_by_statistic = {
        "median": statistics.median(latencies),
        "95th percentile": sorted(latencies)[len(latencies) * 95 // 100],
        "maximum": max(latencies),
    }
    for statistic, seconds in seconds_by_statistic.items():
        ratio = seconds / ingest_seconds
        print(f"acknowledgement latency, {statistic}: {seconds:.3f} s, {ratio:.2f} of an ingest")


def print_peak_memory(memory_mb_by_photo_count):
    for start in range(0, PHOTO_COUNT, MEMORY_BIN_PHOTO_COUNT):
        stop = start + MEMORY_BIN_PHOTO_COUNT
        peak_mb = max(memory_mb_by_photo_count.get(count, 0) for count in range(start, stop))
        print(f"peak memory while ingesting photographs {start} to {stop}: {peak_mb:.0f} MB")


def main(data_directory, database_url, work_directory):
    all_jpeg_paths = sorted(data_directory.glob("*/images/*.jpg"), key=os.path.getsize)
    jpeg_paths = all_jpeg_paths[-PHOTO_COUNT:]
    dicom_paths = []
    for index, jpeg_path in enumerate(jpeg_paths):
        dicom_path = work_directory / f"{index}.dcm"
        write_dicom(jpeg_path, dicom_path, patient=f"P{index // 2}")
        dicom_paths.append(dicom_path)
    ingest_seconds = measure_ingest_seconds(
        work_directory / "direct.db", dicom_paths[:DIRECT_INGEST_COUNT]
    )

    database_url = database_url or str(work_directory / "listener.db")
    with tracker.Store(database_url) as store:
        listener, latencies = send_with_restarts(database_url, dicom_paths)
        memory_mb_by_photo_count = sample_memory_until_idle(store, listener)
        listener.stop_with_sigkill()
        median_mb = statistics.median(path.stat().st_size for path in jpeg_paths) / 1e6
        print(f"{len(dicom_paths)} sent, median size {median_mb:.1f} MB, with {KILL_COUNT} kills")
        print_store_summary(store)
    print_latencies(latencies, ingest_seconds)
    print_peak_memory(memory_mb_by_photo_count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None, Path(directory))
