"""Connections to a keeper. Both sides prove that they have the job's secret before either reads a message."""

import socket
import struct
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

SECRET_VARIABLE = "SEATRIAL_JOB_SECRET"
FOLDER_VARIABLE, TASK_VARIABLE, NODE_VARIABLE = "SEATRIAL_JOB", "SEATRIAL_TASK", "SEATRIAL_NODE"
BROKEN = (OSError, EOFError)
"""What a connection raises once its other side has gone."""
_HANDSHAKE_SECONDS = 10

# The first byte of each message says what it is. A connection's first is JOIN, or RUN with the tasks as JSON.
JOIN, START, SIGNALLED, END, PULSE = b"j", b"s", b"t", b"e", b"p"
RUN, INPUT, OUTPUT, ERRORS, EXIT = b"r", b"0", b"1", b"2", b"x"


def connect(address: str, port: int, secret: str) -> Connection:
    with socket.create_connection((address, port), _HANDSHAKE_SECONDS) as plain:
        return authenticated(plain, secret, calling=True)


def authenticated(plain: socket.socket, secret: str, calling: bool) -> Connection:
    """Return a connection over a copy of the socket. The side that is called answers no stranger."""
    steps = (answer_challenge, deliver_challenge) if calling else (deliver_challenge, answer_challenge)
    plain.setblocking(True)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _HANDSHAKE_SECONDS, 0))
    connection = Connection(plain.dup().detach())
    try:
        for step in steps:
            step(connection, secret.encode())
    except (AuthenticationError, AssertionError, *BROKEN) as error:
        connection.close()
        raise ConnectionError(f"the other side did not show the job's secret ({error!r})") from None
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 0))
    return connection
