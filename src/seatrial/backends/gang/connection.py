"""Connections to a keeper: whole messages over TLS 1.3, on which both sides must show the job's key."""

import os
import select
import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager

BROKEN = (OSError, EOFError)
"""What a connection raises once its other side has gone, or its traffic was altered."""
_HANDSHAKE_SECONDS = 10
_READ_BYTES = 1 << 16
_LENGTH = struct.Struct("!I")
_WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Connection:
    """One thread may receive while any others send."""

    def __init__(self, tls: ssl.SSLSocket) -> None:
        # OpenSSL allows one call at a time on a connection, so no call may wait while it has the lock.
        tls.setblocking(False)
        self._tls = tls
        self._calling_tls = threading.Lock()
        self._sending = threading.Lock()
        self._received = bytearray()

    def send(self, message: bytes) -> None:
        unsent = memoryview(_LENGTH.pack(len(message)) + message)
        with self._sending:
            while unsent:
                try:
                    with self._calling_tls:
                        unsent = unsent[self._tls.send(unsent) :]
                except _WOULD_BLOCK as blocked:
                    self._wait_for_socket(blocked, None)

    def receive(self, seconds: float | None = None) -> bytes:
        """Return the next message, or an empty one if the other side has been silent for `seconds`."""
        while (message := self._take_message()) is None:
            try:
                with self._calling_tls:
                    data = self._tls.recv(_READ_BYTES)
            except _WOULD_BLOCK as blocked:
                if not self._wait_for_socket(blocked, seconds):
                    return b""
                continue
            if not data:
                raise EOFError
            self._received += data
        return message

    def close(self) -> None:
        """Close the connection. No other thread may be receiving."""
        with self._sending, self._calling_tls:
            self._tls.close()

    def _take_message(self) -> bytes | None:
        if len(self._received) < _LENGTH.size:
            return None
        end = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
        if len(self._received) < end:
            return None
        message = bytes(self._received[_LENGTH.size : end])
        del self._received[:end]
        return message

    def _wait_for_socket(self, blocked: ssl.SSLError, seconds: float | None) -> bool:
        poller = select.poll()
        wants_to_read = isinstance(blocked, ssl.SSLWantReadError)
        poller.register(self._tls, select.POLLIN if wants_to_read else select.POLLOUT)
        return bool(poller.poll(None if seconds is None else seconds * 1000))


class Credentials:
    """A job's key, ready for use. The only certificate that it trusts is its own.

    Raises ValueError if `job_key` is not what `new_job_key` returns.
    """

    def __init__(self, job_key: str) -> None:
        self._client = _context(ssl.PROTOCOL_TLS_CLIENT, job_key)
        self._server = _context(ssl.PROTOCOL_TLS_SERVER, job_key)

    def connect(self, address: str, port: int) -> Connection:
        plain = socket.create_connection((address, port), _HANDSHAKE_SECONDS)
        return _handshake(self._client, plain, server_side=False)

    def accept(self, plain: socket.socket) -> Connection:
        """Take over a socket that a server has accepted."""
        return _handshake(self._server, plain, server_side=True)


def _handshake(context: ssl.SSLContext, plain: socket.socket, server_side: bool) -> Connection:
    with plain:  # once wrapped, it no longer owns its descriptor
        plain.settimeout(_HANDSHAKE_SECONDS)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            return Connection(context.wrap_socket(plain, server_side=server_side))
        except ssl.SSLError as error:
            raise ConnectionError(f"the other side did not show the job's key ({error.reason})") from None


def _context(protocol: int, job_key: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=job_key[job_key.index("-----BEGIN CERTIFICATE-----") :])
    with _readable_once(job_key) as certificate_file, _readable_once(job_key) as key_file:
        context.load_cert_chain(certificate_file, key_file)
    return context


@contextmanager
def _readable_once(text: str) -> Iterator[str]:
    """Yield the path of a pipe with this short text. `ssl` loads keys by path, and ours stay off disk."""
    read_end, write_end = os.pipe()
    try:
        os.write(write_end, text.encode())
        os.close(write_end)
        yield f"/proc/self/fd/{read_end}"
    finally:
        os.close(read_end)
