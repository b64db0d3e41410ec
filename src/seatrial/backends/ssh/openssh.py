"""Running commands on hosts with the user's own OpenSSH, over one connection for each host."""

import os
import re
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from tenacity import Retrying, retry_if_result, stop_after_attempt, wait_random_exponential

from seatrial.backends.base import NoAnswerError
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.secrets import without_own_secrets

Item = TypeVar("Item")
Result = TypeVar("Result")

_SSH_FAILED = 255
_TIMEOUT_SECONDS = 60
_HOSTS_AT_ONCE = 32
_LOGINS_AT_ONCE = 8
"""By default sshd drops connections while ten are logging in, and one jump host may carry them all."""
_LOGIN_TRIES = 5
_IDLE_SECONDS = 60
"""How long a connection stays open after its last command."""
# These come only before the login, so the command has not run.
_DROPPED = re.compile(r"_exchange_identification: |Connection (closed|reset) by \S+ port \d+")
# Nothing here loosens the check of host keys, and nothing may prompt.
_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5", "ServerAliveCountMax=3"),
    *("ControlMaster=auto", f"ControlPersist={_IDLE_SECONDS}", "RequestTTY=no", "RemoteCommand=none"),
    *("ClearAllForwardings=yes", "ForwardX11=no", "ForwardAgent=no"),
)
_REFUSALS = {
    "REMOTE HOST IDENTIFICATION HAS CHANGED": (
        "its host key has changed. If you expect that, run `ssh-keygen -R {name}` and log in once by hand"
    ),
    "Host key verification failed": (
        "its host key is unknown. Log in once by hand, with `ssh {host}`, and check the fingerprint"
    ),
    "Permission denied|Too many authentication failures": (
        "it takes none of your keys, and ssh would have to ask for a password or a passphrase. "
        "Run `ssh-copy-id {host}`, or add your key to an agent with `ssh-add`"
    ),
    "[Bb]ad configuration|unknown option|Can't open user config|^usage: ssh": (
        "ssh refuses its options ({words}). Correct ~/.ssh/config or `ssh.options`"
    ),
}


class HostRefusedError(NoAnswerError):
    """The host cannot be used until the user has done something."""


def on_each(function: Callable[[Item], Result], items: Iterable[Item]) -> dict[Item, Result | NoAnswerError]:
    """Call the function for all items at once, and return what each call returned or raised."""

    def call(item: Item) -> tuple[Item, Result | NoAnswerError]:
        try:
            return item, function(item)
        except NoAnswerError as error:
            return item, error

    with ThreadPoolExecutor(_HOSTS_AT_ONCE) as pool:
        return dict(pool.map(call, items))


class _Outcome(NamedTuple):
    code: int
    output: str
    errors: str


def _was_dropped(outcome: _Outcome) -> bool:
    """Tell whether the connection was turned away. A host that is down behind a jump host reads the same."""
    if outcome.code != _SSH_FAILED or not _DROPPED.search(outcome.errors):
        return False
    return not any(re.search(pattern, outcome.errors) for pattern in ("timed out", *_REFUSALS))


_until_let_in = Retrying(
    retry=retry_if_result(_was_dropped),
    stop=stop_after_attempt(_LOGIN_TRIES),
    wait=wait_random_exponential(0.5, max=4, min=0.2),
    retry_error_callback=lambda state: state.outcome and state.outcome.result(),
)


class OpenSsh:
    def __init__(self, options: list[str]) -> None:
        self._options = options
        self._locks: dict[str, threading.Lock] = {}
        self._own_socket: dict[str, list[str]] = {}
        self._open_until: dict[str, float] = {}
        self._unreached: set[str] = set()
        """These get one try at a time until they answer, so that they hold nothing up."""
        self._logins = threading.Semaphore(_LOGINS_AT_ONCE)

    def command(self, host: str, *more: str) -> list[str]:
        """Return an ssh command up to the host. The first value of an option counts, so the user's win."""
        return ["ssh", *self._options, *more, *(f"-o{option}" for option in _OPTIONS), "--", host]

    def run(self, host: str, argv: list[str], text: str = "") -> str:
        """Return the output of a command that gets `text` as its input. Raises NoAnswerError."""
        with self._locks.setdefault(host, threading.Lock()):  # two first calls would each connect
            if host not in self._own_socket:
                # A connection that the user's config shares may have needed a second factor to open.
                is_shared = "\ncontrolpath " in _call(["ssh", *self._options, "-G", "--", host]).output
                self._own_socket[host] = [] if is_shared else ["-S", self._socket_path()]
            try:
                run_once = partial(self._run_once, host, argv, text)
                code, output, errors = run_once() if host in self._unreached else _until_let_in(run_once)
            except subprocess.TimeoutExpired:
                raise NoAnswerError(f"{host} gave no answer in {_TIMEOUT_SECONDS} s") from None
            if code == _SSH_FAILED:
                self._unreached.add(host)
            else:
                self._unreached.discard(host)
        if code == 0:
            return output
        words = " ".join(errors.split())[-300:]
        if code != _SSH_FAILED:
            raise HostRefusedError(f"{host}: {Path(argv[0]).name} exited with code {code}: {words}")
        for pattern, advice in _REFUSALS.items():
            if re.search(pattern, errors, re.MULTILINE):
                name = host.rpartition("@")[2]
                raise HostRefusedError(f"{host}: {advice.format(host=host, name=name, words=words)}")
        raise NoAnswerError(f"{host} cannot be reached ({words or 'the connection was closed'})")

    def _run_once(self, host: str, argv: list[str], text: str) -> _Outcome:
        is_open = time.monotonic() < self._open_until.pop(host, 0)
        with nullcontext() if is_open else self._logins:
            outcome = _call([*self.command(host, *self._own_socket[host]), shlex.join(argv)], text)
        if outcome.code != _SSH_FAILED:
            self._open_until[host] = time.monotonic() + _IDLE_SECONDS
        return outcome

    def close(self) -> None:
        """Have our own connections end once no command uses them."""
        self._open_until.clear()
        for host, socket in list(self._own_socket.items()):
            if socket:
                _call(self.command(host, *socket, "-O", "stop"))

    def _socket_path(self) -> str:
        # Under /tmp, since a socket's path must be short and a shared home folder may take no sockets.
        folder = Path(f"/tmp/seatrial-ssh-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
            raise InputError(
                f"{folder} is open to other users, so ssh cannot keep its sockets there. Remove it."
            )
        return f"{folder}/{value_digest(self._options)[:8]}-%C"


def _call(words: list[str], text: str = "") -> _Outcome:
    # The process that keeps the connection open could hold a pipe open too, so the errors go to a file.
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        try:
            done = subprocess.run(
                words,
                input=text,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                errors="replace",
                env=without_own_secrets(os.environ) | {"SSH_ASKPASS_REQUIRE": "never"},
                timeout=_TIMEOUT_SECONDS,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise HostRefusedError("`ssh` is not on PATH. Install OpenSSH's client") from None
        errors.seek(0)
        return _Outcome(done.returncode, done.stdout, errors.read())
