"""The `tracker` command's output, exit statuses and help, and the example scripts."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from helpers.cli import run_cli, run_cli_json
from helpers.image_files import load_image

from tracker.cli.help import COMMAND_GROUPS
from tracker.cli.main import app
from tracker.cli.output import print_records

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
REQUIRED_KEYS_BY_COMMAND = {
    "history": "eye date lesion_count area_mm2 dme_grade",
    "lesions": "lesion eye first_seen last_seen status area_mm2 field fovea_distance_mm",
    "progress": (
        "eye from to verdict verdict_since_baseline order_assumed area_before_mm2 "
        "area_after_mm2 count_before count_after new resolved grown shrunk"
    ),
    "patients": "patient visits last_visit verdict verdict_since_baseline",
}
# Matches the line that `python -X importtime` prints for a package that is slow to import.
SLOW_IMPORT_PATTERN = re.compile(r"\| +(numpy|cv2|PIL|matplotlib|scipy|onnxruntime|alembic)\b")


def run_python(*args, cwd=None):
    return subprocess.run(
        [sys.executable, *args], cwd=cwd, capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("step", [1, -1], ids=["chronological", "reversed"])
def test_real_eye_with_resolved_exudates_is_regressed(step, data_directory, tmp_path):
    visits = [("A01_1", "2026-01-05"), ("A01_2", "2026-06-01")]
    for image_name, date in visits[::step]:
        photo_path = data_directory / f"fire/images/{image_name}.jpg"
        (photo,) = run_cli_json("ingest", "patient42", photo_path, "--date", date)
        assert photo["eye"] == "right"
        assert photo["date"] == date
        assert photo["date_source"] == "option"
        assert photo["status"] == "stored"

    assert "2026-01-05 to 2026-06-01: regressed" in run_cli("progress", "patient42").stdout
    assert re.search(r"\d+ more: add --all", run_cli("lesions", "patient42").stdout)
    report_path = tmp_path / "report.html"
    run_cli("report", "patient42", "-o", report_path)
    assert "Regressed" in report_path.read_text(encoding="utf-8")


@pytest.mark.parametrize("command", REQUIRED_KEYS_BY_COMMAND)
def test_query_returns_required_keys_without_importing_imaging_libraries(command, populated_store):
    args = [command] if command == "patients" else [command, "ann"]
    required_keys = set(REQUIRED_KEYS_BY_COMMAND[command].split())
    first_row = run_cli_json(*args)[0]
    assert required_keys <= set(first_row)

    result = run_python("-X", "importtime", "-m", "tracker", *args)
    assert not SLOW_IMPORT_PATTERN.search(result.stderr)
    assert "2026-06-01" in result.stdout


@pytest.mark.parametrize(
    ("args", "expected_message"),
    [
        (["history", "nobody"], "no patient 'nobody'"),
        (["ingest", "ann", "absent.jpg"], "absent.jpg cannot be read"),
        (["ingest", "ann", "x.jpg", "--date", "03/04/2026"], "ambiguous"),
        (["ingest", "ann", "x.jpg", "--date", "2999-01-01"], "future"),
        (["ingest", " ", "x.jpg"], "not a patient id"),
        (["amend", "99999999999999999999", "--accept"], "no photograph"),
        (["amend", "1"], "Nothing to amend"),
        (["report", "ann", "-o", "r.docx"], "Unsupported report suffix '.docx'"),
        (["report", "ann", "-o", "absent/r.html"], "cannot be written"),
        (["review", "undo", "5"], "no correction 5"),
        (["lesions", "ann", "--id", "-13"], "no lesion -13"),
        (["review", "reject", "--", "-13"], "no lesion -13"),
        (["evaluate", "."], "contains no ground truth"),
    ],
)
def test_invalid_input_prints_one_line_and_leaves_database_unchanged(
    args, expected_message, populated_store, tmp_path
):
    database_path = tmp_path / "default.db"
    original_bytes = database_path.read_bytes()
    result = run_cli(*args, status=1, cwd=tmp_path)
    assert expected_message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert result.stdout == ""
    assert database_path.read_bytes() == original_bytes


def test_exit_status_distinguishes_usage_error_from_held_photo(
    populated_store, other_patient_photo
):
    run_cli("ingest", "ann", status=2)
    result = run_cli("ingest", "ann", other_patient_photo, status=3)
    assert "tracker amend 5 --patient" in result.stderr
    assert "another eye" in run_cli("photos", "ann").stdout

    result = run_cli("amend", 5, "--patient", "[bold]Zoë 李")
    assert "New patient: [bold]Zoë 李" in result.stderr
    assert "[bold]Zoë 李" in run_cli("patients").stdout


def test_terminal_control_sequence_in_note_is_escaped(populated_store):
    assert "\\x1b[2J" in run_cli("note", "ann", "\x1b[2J").stdout


def test_erase_requires_confirmation(populated_store):
    run_cli("erase", "ann", input="n\n", status=1)
    run_cli("erase", "ann", status=1)
    assert len(populated_store.patients()) == 1
    run_cli("erase", "ann", input="y\n")
    assert populated_store.patients() == []


def test_rejected_lesion_has_history_and_strip_image(populated_store, tmp_path):
    lesion_id = run_cli_json("lesions", "ann", "--status", "new", "--limit", 1)[0]["lesion"]
    corrections = run_cli_json("review", "reject", lesion_id, "--by", "Ada")
    assert corrections[0]["by"] == "Ada"

    strip_path = tmp_path / "strip.png"
    observations = run_cli_json("lesions", "ann", "--id", lesion_id, "--strip", strip_path)
    assert observations[-1]["status"] == "rejected"
    assert load_image(strip_path).shape[1] > 4 * 144


def test_saved_photo_equals_original_file(populated_store, first_photo, tmp_path):
    output_path = tmp_path / "saved.jpg"
    run_cli("photos", "--save", 1, "-o", output_path)
    assert output_path.read_bytes() == first_photo.read_bytes()


def test_backup_contains_photos_and_corrections_that_pass_check(populated_store):
    populated_store.review().reject(1)
    backup_path = run_cli("db", "backup").stdout.strip()
    assert run_cli_json("--db", backup_path, "db")[0]["photographs"] == 4
    assert "matches" in run_cli("db", "--db", backup_path, "check").stdout


def test_analyze_and_compare_do_not_create_database(first_photo, last_photo, tmp_path):
    assert run_cli_json("analyze", last_photo)[0]["eye"] == "left"
    assert run_cli("compare", first_photo, last_photo).stdout.startswith("progressed")
    assert not (tmp_path / "default.db").exists()


def test_demo_is_labelled_as_simulated_and_uses_separate_database(tmp_path):
    demo_directory = tmp_path / "tracker-demo"
    (demo_directory / "visits").mkdir(parents=True)
    assert "would replace" in run_cli("demo", cwd=tmp_path, status=1).stderr

    # This marker file identifies the output of an earlier demo, which may be replaced.
    (demo_directory / "SIMULATED.txt").touch()
    output = run_cli("demo", cwd=tmp_path).stdout
    assert output.startswith("This clinic is simulated")
    assert output.endswith("tracker serve --db tracker-demo/demo.db\n")

    rows = run_cli_json("patients", "--db", demo_directory / "demo.db")
    assert all(row["patient"] in output for row in rows)
    assert {"progressed", "regressed", "stable"} <= {row["verdict"] for row in rows}
    assert [row["attention"] for row in rows[-2:]] == ["retake", "routine"]
    assert [path.name for path in tmp_path.iterdir()] == ["tracker-demo"]
    assert "simulated" in (demo_directory / "report.html").read_text(encoding="utf-8")


def test_example_scripts_produce_verdict_and_plot(tmp_path):
    result = run_python(EXAMPLES_DIRECTORY / "follow_a_patient.py", "out", cwd=tmp_path)
    assert "progressed" in result.stdout
    run_python(EXAMPLES_DIRECTORY / "cohort_plot.py", "out/visits.csv", "cohort.png", cwd=tmp_path)
    assert load_image(tmp_path / "cohort.png").std() > 5


def test_help_groups_every_command_and_truncates_no_summary():
    root_command = typer.main.get_command(app)
    grouped_names = " ".join(COMMAND_GROUPS.values()).split()
    assert sorted(grouped_names) == sorted(root_command.commands)

    for args in ([], ["review"], ["db"], ["user"], ["pacs"]):
        # The commands are listed after the last option, which is --help.
        _, _, command_listing = run_cli(*args, "--help").stdout.partition("--help")
        assert "..." not in command_listing
        is_root_command = not args
        assert ("Manage photographs:" in command_listing) == is_root_command


def test_terminal_table_wraps_to_width_and_does_not_interpret_markup(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "40")
    record = {"patient": "[bold]:eye:", "reason": "word " * 30 + "end"}
    print_records([record], "patient reason", to_json=False)
    unstyled_output = re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out)
    assert max(map(len, unstyled_output.splitlines())) <= 40
    assert unstyled_output.split() == ["patient", "reason", "[bold]:eye:", *["word"] * 30, "end"]
