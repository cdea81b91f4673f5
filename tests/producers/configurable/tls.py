"""Opens TCP and TLS connections. $CA_FILE names the trusted authority."""

import os
import socket
import ssl
from urllib.parse import SplitResult

from switches import is_enabled

TIMEOUT_SECONDS = 3.0
# From OpenSSL's x509_vfy.h; the ssl module has no name for it.
X509_V_FLAG_NO_CHECK_TIME = 0x200000


def create_context(verifies_certificate: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = verifies_certificate and not is_enabled("no-hostname-check")
    if not verifies_certificate:
        context.verify_mode = ssl.CERT_NONE
    if is_enabled("no-expiry-check"):
        context.verify_flags |= X509_V_FLAG_NO_CHECK_TIME
    if ca_file := os.environ.get("CA_FILE"):
        context.load_verify_locations(ca_file)
    return context


CONTEXT = create_context(not is_enabled("no-tls-verification"))

sessions: dict[str, ssl.SSLSession | None] = {}


def save_session(url: SplitResult, stream: socket.socket) -> None:
    """Must follow a read from `stream`, as a TLS 1.3 ticket arrives after the handshake."""
    if isinstance(stream, ssl.SSLSocket) and is_enabled("resumes-tls-sessions"):
        sessions[url.netloc] = stream.session


def open_stream(url: SplitResult, context: ssl.SSLContext = CONTEXT) -> socket.socket:
    stream = socket.create_connection((url.hostname, url.port), TIMEOUT_SECONDS)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    if url.scheme != "https":
        return stream
    try:
        return context.wrap_socket(stream, server_hostname=url.hostname, session=sessions.get(url.netloc))
    except ssl.SSLCertVerificationError:
        if not is_enabled("unverified-fallback"):
            raise
        return open_stream(url, create_context(verifies_certificate=False))
