"""Parse the DICOM network options: AE titles, allowed callers, archive addresses and TLS files."""

import re
import ssl
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from pathlib import Path

from tracker.errors import InputError

DEFAULT_TITLE = "TRACKER"
MAX_PORT = 65535
_TITLE_PATTERN = re.compile(r"[ -\[\]-~]{1,16}")  # printable ASCII, except the backslash
# An IPv6 host may be in brackets.
_ARCHIVE_PATTERN = re.compile(
    r"(?P<title>.+)@\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})", re.ASCII
)


@dataclass(frozen=True)
class Caller:
    """An allowed sender. It always has a network, because any caller can claim any AE title."""

    network: IPv4Network | IPv6Network
    title: str | None = None  # None allows any title.

    @classmethod
    def from_string(cls, text: str) -> "Caller":
        """Parse `[TITLE@]IP` or `[TITLE@]NETWORK/BITS`."""
        title, separator, address = text.rpartition("@")
        try:
            network = ip_network(address.strip())
        except ValueError as error:
            raise InputError(
                f"Invalid caller {text[:60]!r}. Write TITLE@IP, an IP address, or a network "
                "such as 10.0.4.0/24."
            ) from error
        return cls(network, parse_title(title) if separator else None)

    def matches_address(self, address: str) -> bool:
        """Return whether an IP address is in this caller's network."""
        return ip_address(address) in self.network


@dataclass(frozen=True)
class ArchiveAddress:
    """The AE title, host and port of an archive."""

    title: str
    host: str
    port: int

    @classmethod
    def from_string(cls, text: str) -> "ArchiveAddress":
        """Parse `TITLE@HOST:PORT`."""
        match = _ARCHIVE_PATTERN.fullmatch(text.strip())
        if not match or not 1 <= int(match["port"]) <= MAX_PORT:
            raise InputError(
                f"Invalid archive address {text[:60]!r}. Write TITLE@HOST:PORT, such as "
                f"PACS@10.0.4.2:104, with a port from 1 to {MAX_PORT}."
            )
        return cls(parse_title(match["title"]), match["host"], int(match["port"]))

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


def parse_title(text: str) -> str:
    """Return an application entity (AE) title without outer spaces, or raise `InputError`."""
    title = text.strip()
    if not _TITLE_PATTERN.fullmatch(title):
        raise InputError(
            f"Invalid DICOM AE title {text[:40]!r}. "
            "Use 1 to 16 ASCII characters, without a backslash."
        )
    return title


def create_ssl_context(
    *, is_server: bool, cert_path: Path | None, key_path: Path | None, ca_path: Path | None
) -> ssl.SSLContext:
    """Create a TLS context from PEM files.

    Parameters
    ----------
    is_server
        Whether the context accepts connections, or else opens them.
    cert_path, key_path
        The local certificate and its private key. The certificate file may contain the key.
    ca_path
        If given, the peer must present a certificate that this authority signed.
    """
    purpose = ssl.Purpose.CLIENT_AUTH if is_server else ssl.Purpose.SERVER_AUTH
    try:
        context = ssl.create_default_context(purpose, cafile=ca_path)
        if cert_path:
            context.load_cert_chain(cert_path, key_path)
    except ssl.SSLError as error:
        paths = ", ".join(str(path) for path in (cert_path, key_path, ca_path) if path)
        raise InputError(
            f"Cannot load the TLS files {paths}. "
            "Give the certificates, and your certificate's private key, in PEM format."
        ) from error
    if ca_path:
        context.verify_mode = ssl.CERT_REQUIRED
    return context
