"""A C-ECHO and C-STORE provider. It acknowledges a file after saving it in the inbox."""

import logging
import socket
import ssl
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from tracker.database.connection import get_utc_now
from tracker.errors import InputError, TooLargeError
from tracker.io import dicom
from tracker.io.dicom_pixels import DECODERS_BY_TRANSFER_SYNTAX
from tracker.io.validation import MAX_BYTES, MAX_PIXELS, check_file_size, make_pixel_limit_error
from tracker.pacs.config import DEFAULT_TITLE, Caller
from tracker.runtime import log_exception
from tracker.services.batch.inbox import Batch, Inbox

logger = logging.getLogger(__name__)

STORAGE_SOP_CLASSES = (
    uid.OphthalmicPhotography8BitImageStorage,
    uid.OphthalmicPhotography16BitImageStorage,
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
STATUS_SUCCESS = 0x0000
STATUS_OUT_OF_RESOURCES = 0xA700
STATUS_CANNOT_UNDERSTAND = 0xC000
# The result, source and reason of an A-ASSOCIATE-RJ: permanent, by the service user, because the
# calling AE title is not recognized.
UNKNOWN_CALLER_REJECTION = (1, 1, 3)
HANDSHAKE_TIMEOUT_SECONDS = 10
MAX_PDU_BYTES = 2**20
MAX_ERROR_COMMENT_LENGTH = 64
_FILE_LABEL = "It"  # stands for the file's name in validation errors

_config.LOG_HANDLER_LEVEL = "none"  # pynetdicom's own log is unused, and writing it is slow.


@dataclass(frozen=True)
class ReceiverConfig:
    """A receiver's address, AE title, allowed callers and TLS context."""

    host: str = "127.0.0.1"
    port: int = 11112
    title: str = DEFAULT_TITLE
    callers: Sequence[Caller] = ()  # If empty, `host` must be loopback, and any caller is allowed.
    ssl_context: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        try:
            is_loopback = ip_address(self.host).is_loopback
        except ValueError as error:
            raise InputError(
                f"Host {self.host!r} is not an IP address, such as 127.0.0.1."
            ) from error
        if not is_loopback and not self.callers:
            raise InputError(f"To listen on {self.host}, name each caller with --allow TITLE@IP.")

    def is_caller_allowed(self, address: str, title: str | None = None) -> bool:
        """Return whether a caller may connect. If `title` is None, check only its IP address."""
        if not self.callers:
            return True
        for caller in self.callers:
            is_title_allowed = title is None or caller.title in (None, title)
            if is_title_allowed and caller.matches_address(address):
                return True
        return False


@contextmanager
def _log_unexpected_errors(operation: str) -> Iterator[None]:
    """Log an event handler's exception, which pynetdicom would catch and discard."""
    try:
        yield
    except Exception as error:
        log_exception(logger, f"Unexpected error in {operation}.", error)
        raise


class Receiver:
    """A DICOM server that runs in background threads from its construction until `close`.

    Attributes
    ----------
    port : int
        The port that it is bound to.
    file_received : threading.Event
        Set whenever a file is saved in the inbox.
    """

    def __init__(self, inbox: Inbox, config: ReceiverConfig) -> None:
        self._inbox = inbox
        self._config = config
        self.file_received = threading.Event()

        application_entity = AE(config.title)
        application_entity.require_called_aet = True
        application_entity.maximum_pdu_size = MAX_PDU_BYTES
        transfer_syntaxes = [str(syntax) for syntax in DECODERS_BY_TRANSFER_SYNTAX]
        for sop_class in (Verification, *STORAGE_SOP_CLASSES):
            application_entity.add_supported_context(sop_class, transfer_syntaxes)
        try:
            server: Any = application_entity.make_server(
                (config.host, config.port),
                evt_handlers=[(evt.EVT_REQUESTED, self._handle_association)],
                server_class=_AssociationServer,
            )
        except OSError as error:
            raise InputError(
                f"Port {config.port} cannot be used: {error.strerror}. Choose another with --port."
            ) from error
        server.config = config
        self._server = server
        self.port: int = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        """Stop listening. Abort open associations, so that callers know what was not saved."""
        self._server.close()

    @_log_unexpected_errors("handling an association request")
    def _handle_association(self, event: evt.Event) -> None:
        association = event.assoc
        requestor = association.requestor
        title = requestor.primitive.calling_ae_title.strip()  # type: ignore[union-attr]
        if not self._config.is_caller_allowed(requestor.address, title):
            _log_rejected_caller(f"{title}@{requestor.address}")
            association.acse.send_reject(*UNKNOWN_CALLER_REJECTION)
            association.kill()
            return

        for context in requestor.requested_contexts:
            _select_transfer_syntax(context)
        handler = _StoreHandler(self._inbox, Batch(title, get_utc_now()), self.file_received)
        association.bind(evt.EVT_PDU_RECV, handler.limit_buffer_size)
        association.bind(evt.EVT_C_STORE, handler.handle_store)


@dataclass
class _StoreHandler:
    """The C-STORE event handlers of one association, whose files form one batch."""

    inbox: Inbox
    batch: Batch
    file_received: threading.Event
    is_too_large: bool = False  # of the file that is being received

    @_log_unexpected_errors("receiving a PDU")
    def limit_buffer_size(self, event: evt.Event) -> None:
        """Discard a file's data once it exceeds `MAX_BYTES`. pynetdicom would buffer all of it."""
        buffer = getattr(event.assoc.dimse.message, "data_set", None)
        if buffer and (self.is_too_large or buffer.tell() > MAX_BYTES):
            self.is_too_large = True
            buffer.seek(0)
            buffer.truncate()

    @_log_unexpected_errors("handling a C-STORE request")
    def handle_store(self, event: evt.Event) -> int | Dataset:
        """Validate and save a received file, and return the C-STORE status."""
        content = event.encoded_dataset()
        size_bytes = MAX_BYTES + 1 if self.is_too_large else len(content)
        self.is_too_large = False
        try:
            check_file_size(size_bytes, _FILE_LABEL)
            _check_pixel_count(content)
        except TooLargeError as error:
            return self._reject_file(STATUS_OUT_OF_RESOURCES, str(error))
        except InputError as error:
            return self._reject_file(STATUS_CANNOT_UNDERSTAND, str(error))

        try:
            self.inbox.save_file(content, self.batch)
        except (InputError, OSError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)
            reason = f"It cannot be saved: {cause}. Free some disk space."
            return self._reject_file(STATUS_OUT_OF_RESOURCES, reason)
        self.file_received.set()
        return STATUS_SUCCESS

    def _reject_file(self, status: int, reason: str) -> Dataset:
        """Log a failure, and return its status data set."""
        logger.warning("A file from %s was rejected. %s", self.batch.caller, reason)
        # The comment must be ASCII, and a backslash would split it into several values.
        comment = reason.encode("ascii", "ignore").decode().replace("\\", " ")
        response = Dataset()
        response.Status = status
        response.ErrorComment = comment[:MAX_ERROR_COMMENT_LENGTH]
        return response


class _AssociationServer(ThreadedAssociationServer):
    """A server that filters by IP address on accept, and does each TLS handshake in its own thread.

    pynetdicom does the handshake in the accepting thread, where one unresponsive client would
    block all other callers.
    """

    daemon_threads = True
    config: ReceiverConfig

    def verify_request(self, request: Any, client_address: Any) -> bool:
        address = client_address[0]
        is_allowed = self.config.is_caller_allowed(address)
        if not is_allowed:
            _log_rejected_caller(address)
        return is_allowed

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request.settimeout(HANDSHAKE_TIMEOUT_SECONDS)
        if self.config.ssl_context:
            try:
                request = self.config.ssl_context.wrap_socket(request, server_side=True)
            except OSError as error:
                logger.warning(
                    "TLS with %s failed: %s. Check its certificates.", client_address[0], error
                )
                return
        request.settimeout(self.ae.network_timeout)
        super().process_request_thread(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        # The base class would print the exception's message, which may identify a patient.
        error = sys.exception()
        if error is not None:
            log_exception(logger, f"Unexpected error in serving {client_address[0]}.", error)

    def close(self) -> None:
        # `shutdown` removes the server from this list, to which only `start_server` adds it.
        self.ae._servers.append(self)
        for association in self.active_associations:
            association.abort()
        self.shutdown()


def _log_rejected_caller(caller: str) -> None:
    logger.warning("Rejected caller %s. To accept it, name it with --allow.", caller)


def _select_transfer_syntax(context: PresentationContext) -> None:
    """Restrict a proposed context to its first supported transfer syntax, if it has one.

    A caller lists its file's own syntax first, and may be unable to transcode to another.
    """
    for transfer_syntax in context.transfer_syntax:
        if transfer_syntax in DECODERS_BY_TRANSFER_SYNTAX:
            context.transfer_syntax = [transfer_syntax]
            return


def _check_pixel_count(content: bytes) -> None:
    """Raise `InputError` if a DICOM file's header is unreadable or declares over `MAX_PIXELS`."""
    with dicom.open_dataset(content, _FILE_LABEL) as header:
        row_count = header.get("Rows") or 0
        column_count = header.get("Columns") or 0
        if row_count * column_count > MAX_PIXELS:
            raise make_pixel_limit_error(_FILE_LABEL)
