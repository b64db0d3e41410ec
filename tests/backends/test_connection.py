"""The keepers' connections, between sockets on this machine."""

import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from seatrial.backends.gang.connection import BROKEN, Credentials
from seatrial.backends.gang.job_key import new_job_key

ORDER = b'r{"argv": ["train", "--fast"]}'


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as threads:
        yield threads


@pytest.fixture
def job():
    return Credentials(new_job_key())


@pytest.fixture
def keeper(job, pool):
    """The port of a keeper of the job, and its future connection."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        yield server.getsockname()[1], pool.submit(lambda: job.accept(server.accept()[0]))


class Proxy:
    """Passes one connection on to a port. It records what the caller sends, and can damage it."""

    def __init__(self, port, pool):
        self.seen, self.damaging = b"", False
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        pool.submit(self._serve, port, pool)

    def _serve(self, port, pool):
        with (
            self._server,
            self._server.accept()[0] as caller,
            socket.create_connection(("127.0.0.1", port)) as called,
        ):
            pool.submit(self._answer, called, caller)
            with suppress(OSError):  # a caller that closes with data unread resets the connection
                while data := caller.recv(4096):
                    self.seen += data
                    called.sendall(data[:-1] + bytes([data[-1] ^ 1]) if self.damaging else data)
            called.shutdown(socket.SHUT_RDWR)

    def _answer(self, called, caller):
        with suppress(OSError):
            while data := called.recv(4096):
                caller.sendall(data)


def test_large_messages_pass_whole_in_both_directions_at_once(job, keeper, pool):
    port, accepted = keeper
    ends = job.connect("127.0.0.1", port), accepted.result()
    messages = [os.urandom(size) for size in (1, 70_000, 3_000_000, 5)]
    sending = [pool.submit(lambda end=end: list(map(end.send, messages))) for end in ends]
    receiving = [pool.submit(lambda end=end: [end.receive() for _ in messages]) for end in ends]
    assert [each.result() for each in receiving] == [messages, messages]
    assert [each.exception() for each in sending] == [None, None]

    assert ends[0].receive(seconds=0.01) == b""
    ends[1].close()
    with pytest.raises(BROKEN):
        ends[0].receive()


def test_an_order_is_unreadable_on_the_network_and_a_damaged_one_is_never_delivered(job, keeper, pool):
    port, accepted = keeper
    proxy = Proxy(port, pool)
    caller = job.connect("127.0.0.1", proxy.port)
    try:
        caller.send(ORDER)
        assert accepted.result().receive() == ORDER
        assert proxy.seen and b"--fast" not in proxy.seen
        proxy.damaging = True
        caller.send(ORDER)
        with pytest.raises(BROKEN):
            accepted.result().receive()
    finally:
        caller.close()


def test_two_jobs_do_not_trust_each_other(keeper):
    port, accepted = keeper
    with pytest.raises(ConnectionError, match="did not show the job's key"):
        Credentials(new_job_key()).connect("127.0.0.1", port)
    assert isinstance(accepted.exception(), OSError)


def test_a_caller_with_no_key_is_refused(keeper):
    port, accepted = keeper
    keyless = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    keyless.check_hostname, keyless.verify_mode = False, ssl.CERT_NONE
    with keyless.wrap_socket(socket.create_connection(("127.0.0.1", port))):
        assert "did not show the job's key" in str(accepted.exception())
