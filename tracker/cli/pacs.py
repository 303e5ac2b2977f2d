"""`tracker pacs`: receive photographs from a camera or archive, and send reports, by DICOM."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Context, Option

from tracker.cli.help import CommandGroup
from tracker.cli.options import Db, Json, PatientId, Weights, open_store
from tracker.cli.output import print_records, print_result, print_warning, suppress_shutdown_signals
from tracker.errors import InputError

if TYPE_CHECKING:
    from tracker.pacs.sender import Sender

app = typer.Typer(
    cls=CommandGroup, help="Receive photographs and send reports, by DICOM.", no_args_is_help=True
)

ARCHIVE_METAVAR = "TITLE@HOST:PORT"
TitleOption = Annotated[str, Option(help="The local DICOM AE title.")]
CertOption = Annotated[Path | None, Option(exists=True, help="The local TLS certificate, as PEM.")]
KeyOption = Annotated[Path | None, Option(exists=True, help="The private key of --cert.")]
ArchiveCaOption = Annotated[
    Path | None,
    Option(exists=True, help="Send by TLS, and verify the archive with this CA certificate."),
]


class _ConsoleHandler(logging.Handler):
    """Print the listener's events to standard output, and tracebacks to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        if record.levelno < logging.ERROR:
            # This escapes line breaks, so text from a caller cannot start a new log line.
            print_result(message)
            return
        for line in message.splitlines():
            print_warning(line)


@app.command("listen")
def run_listener(
    context: Context,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port to listen on; 0 selects a free port.")
    ] = 11112,
    host: Annotated[
        str, Option(help="The IP address to listen on. Any but loopback requires --allow.")
    ] = "127.0.0.1",
    title: TitleOption = "TRACKER",
    allow: Annotated[
        list[str] | None,
        Option(metavar="[TITLE@]IP", help="An allowed caller or network. May be repeated."),
    ] = None,
    cert: CertOption = None,
    key: KeyOption = None,
    ca: Annotated[
        Path | None,
        Option(exists=True, help="Require a certificate from callers that this CA signed."),
    ] = None,
    send_to: Annotated[
        str | None,
        Option(metavar=ARCHIVE_METAVAR, help="Send each signed report to this archive."),
    ] = None,
    archive_ca: ArchiveCaOption = None,
    workers: Annotated[
        int | None,
        Option(min=1, help="The number of worker processes. Default: all cores but one."),
    ] = None,
    weights: Weights = None,
    db: Db = None,
) -> None:
    """Receive photographs, and ingest each under its DICOM identifiers."""
    with _require_pacs_extra():
        from tracker.pacs.config import Caller, create_ssl_context, parse_title
        from tracker.pacs.receiver import ReceiverConfig
        from tracker.pacs.service import run_service
    if (key or ca) and not cert:
        raise InputError("--key and --ca require --cert.")
    if archive_ca and not send_to:
        raise InputError("--archive-ca requires --send-to.")

    local_title = parse_title(title)
    callers = [Caller.from_string(text) for text in allow or ()]
    ssl_context = None
    if cert:
        ssl_context = create_ssl_context(is_server=True, cert_path=cert, key_path=key, ca_path=ca)
    config = ReceiverConfig(
        host="127.0.0.1" if host == "localhost" else host,
        port=port,
        title=local_title,
        callers=callers,
        ssl_context=ssl_context,
    )
    sender = _create_sender(send_to, title, cert, key, archive_ca) if send_to else None
    with suppress_shutdown_signals(), _log_to_console():
        store = open_store(context, db, weights, create=True)
        run_service(store, config, sender, workers)


@app.command("send")
def send_report(
    context: Context,
    patient: PatientId,
    to: Annotated[str, Option(metavar=ARCHIVE_METAVAR, help="The archive's address.")],
    title: TitleOption = "TRACKER",
    archive_ca: ArchiveCaOption = None,
    cert: CertOption = None,
    key: KeyOption = None,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """Store a patient's report in an archive, in the study of their latest visit."""
    if (cert or key) and not (cert and archive_ca):
        raise InputError("--cert requires --archive-ca, and --key requires both.")
    sender = _create_sender(to, title, cert, key, archive_ca)
    outbox = open_store(context, db).get_outbox(sender.archive.title)
    report = sender.send_patient_report(outbox, patient)
    print_records([report], "report patient archive instance_uid", to_json)


@app.command("reports")
def list_reports(
    context: Context,
    waiting: Annotated[bool, Option("--waiting", help="List only unsent reports.")] = False,
    db: Db = None,
    to_json: Json = False,
) -> None:
    """List the sent and queued reports."""
    reports = open_store(context, db).sent_reports(waiting=waiting)
    print_records(reports, "report patient archive sent_at replaced_by problem", to_json)


def _create_sender(
    address: str, title: str, cert_path: Path | None, key_path: Path | None, ca_path: Path | None
) -> "Sender":
    """Create the client for an archive. It uses TLS only if `ca_path` is given."""
    with _require_pacs_extra():
        from tracker.pacs.config import ArchiveAddress, create_ssl_context, parse_title
        from tracker.pacs.sender import Sender
    ssl_context = None
    if ca_path:
        ssl_context = create_ssl_context(
            is_server=False, cert_path=cert_path, key_path=key_path, ca_path=ca_path
        )
    return Sender(ArchiveAddress.from_string(address), parse_title(title), ssl_context)


@contextmanager
def _require_pacs_extra() -> Iterator[None]:
    """Convert an `ImportError` in the block to an error that names the missing extra."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f'DICOM networking needs {error.name}. Install the extra: pip install ".[pacs]".'
        ) from error


@contextmanager
def _log_to_console() -> Iterator[None]:
    """Print the log records of `tracker.pacs` for the duration of the block."""
    logger = logging.getLogger("tracker.pacs")
    handler = _ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
