"""Asking the hub: which commit and files a request means, and whether this user may have them."""

import fnmatch
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from huggingface_hub import HfApi, RepoFile, constants, get_session, hf_hub_url
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RevisionNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from seatrial.errors import InputError
from seatrial.inputs.hub.assets import AssetRecord, AssetRequest
from seatrial.inputs.hub.ratelimit import Quota, Response, pause_asked_for

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_BUSY_TRIES, _NETWORK_TRIES = 9, 4
_READ_TIMEOUT = 120


class BadTokenError(InputError):
    """The hub refuses this token something that it may grant another."""


def is_network_error(error: BaseException) -> bool:
    # By name, since the hub client's major versions are built on different HTTP libraries.
    return any(kind.__name__ in ("TransportError", "ConnectionError") for kind in type(error).__mro__)


def _is_busy(error: BaseException | None) -> bool:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else 0
    return status == 429 or status >= 500


def _error(state: RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _pause(state: RetryCallState) -> float:
    error = _error(state)
    asked = pause_asked_for(error.response.headers) if isinstance(error, HfHubHTTPError) else None
    backoff = wait_exponential(1 if _is_busy(error) else 0.5, max=60)
    pause = backoff(state) if asked is None else asked
    log.info("hub: %s; the next try would be in %g s", type(error).__name__, pause)
    return pause


def with_backoff(
    call: Callable[[], Result],
    progress: Callable[[], int] = lambda: 0,
    sleep: Callable[[float], None] = time.sleep,
) -> Result:
    """Repeat a call after 429, 5xx or a broken connection. Tries that made progress start the count anew."""
    retrying = Retrying(
        retry=retry_if_exception(lambda error: _is_busy(error) or is_network_error(error)),
        stop=lambda state: (
            state.attempt_number >= (_BUSY_TRIES if _is_busy(_error(state)) else _NETWORK_TRIES)
        ),
        wait=_pause,
        sleep=sleep,
        reraise=True,
    )
    while True:
        reached = progress()
        try:
            return retrying(call)
        except Exception as error:
            if progress() <= reached or not (_is_busy(error) or is_network_error(error)):
                raise


class Hub:
    def __init__(self, token: str | None, origin: str = "") -> None:
        self.token, self.origin = token, origin
        self.api = HfApi(token=token or False)
        self.headers = build_hf_headers(token=token or False) | {"Accept-Encoding": "identity"}
        self._quota, self._cancelled = Quota(self.pause), threading.Event()

    def cancel(self) -> None:
        """Make every thread's next `pause` raise, so that Ctrl-C need not wait for a rate limit's window."""
        self._cancelled.set()

    def pause(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise CancelledError

    @contextmanager
    def get(self, url: str, span: str | None = None) -> Iterator[Response]:
        """Yield the response for a file, or for a span of its bytes such as `0-99`, with its body unread."""
        at_the_hub = urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]
        # The token is for the hub alone, not for the storage that it sends readers to.
        headers = {k: v for k, v in self.headers.items() if at_the_hub or k.lower() != "authorization"}
        headers |= {"Range": f"bytes={span}"} if span else {}
        request = get_session().stream(
            "GET", url, headers=headers, timeout=_READ_TIMEOUT, follow_redirects=True
        )
        with ExitStack() as stack:
            send = partial(stack.enter_context, request)
            response = self._quota.send(send) if at_the_hub else send()
            hf_raise_for_status(response)
            yield response

    def url(self, record: AssetRecord, name: str) -> str:
        return hf_hub_url(record.request.repo, name, repo_type=record.request.type, revision=record.commit)

    def resolve(self, request: AssetRequest, pinned: str | None) -> AssetRecord:
        repo, kind, revision = request.repo, request.type, pinned or request.revision
        info = self.ask(request, lambda: self.api.repo_info(repo, repo_type=kind, revision=revision))
        commit = str(info.sha)
        # Listing only the folders that the globs start in spares a walk through terabytes.
        folders = sorted({_fixed_folder(pattern) for pattern in request.files or [""]})
        folders = [""] if "" in folders else folders

        def listing() -> list[object]:
            return [
                entry
                for folder in folders
                for entry in self.api.list_repo_tree(
                    repo, folder or None, recursive=True, revision=commit, repo_type=kind
                )
            ]

        files = {
            entry.path: (entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
            for entry in self.ask(request, listing)
            if isinstance(entry, RepoFile)
            and _matches(entry.path, request.files or ["*"])
            and not _matches(entry.path, request.ignore)
        }
        names = [pattern for pattern in request.files if not set(pattern) & set("*?[")]
        absent = [name for name in names if not any(_matches(path, [name]) for path in files)]
        if absent or not files:
            wanted = ", ".join(absent or request.files or ["*"])
            raise InputError(
                f"{repo} at {request.revision} has no file {wanted}. Check the name and the revision."
            )
        return AssetRecord(request=request, commit=commit, files=dict(sorted(files.items())))

    def check_access(self, record: AssetRecord) -> None:
        """A gated repo lists its files to anyone, so ask for the largest as a download would."""
        name = max(record.files, key=lambda name: record.files[name][0])

        def head() -> None:
            send = partial(get_session().head, self.url(record, name), headers=self.headers, timeout=30)
            hf_raise_for_status(self._quota.send(send))

        self.ask(record.request, head)

    def ask(
        self, request: AssetRequest, call: Callable[[], Result], progress: Callable[[], int] = lambda: 0
    ) -> Result:
        try:
            return with_backoff(call, progress, self.pause)
        except HfHubHTTPError as error:
            raise self._refusal(request, error) from None
        except ValueError as error:
            raise InputError(f"{request.repo}: {error}") from None
        except Exception as error:
            if not is_network_error(error):
                raise
            raise InputError(
                f"{request.repo}: no network: {constants.ENDPOINT} is unreachable ({type(error).__name__}). "
                "Run the `stage` target on a machine that reaches the hub, or set HTTPS_PROXY."
            ) from None

    def _refusal(self, request: AssetRequest, error: HfHubHTTPError) -> InputError:
        repo, status = request.repo, error.response.status_code
        section = "datasets/" if request.type == "dataset" else ""
        page = f"{constants.ENDPOINT}/{section}{repo}"
        login = "Export HF_TOKEN, or run `hf auth login`"
        if status == 401 and self.token:
            return BadTokenError(
                f"{repo}: bad token: the hub does not accept the one from {self.origin}. "
                f"Make a new one at {constants.ENDPOINT}/settings/tokens. {login}."
            )
        if isinstance(error, GatedRepoError) and not self.token:
            return InputError(
                f"{repo}: no token, and the repo is gated. Accept its licence at {page}. {login}."
            )
        if isinstance(error, GatedRepoError):
            return BadTokenError(
                f"{repo}: licence not accepted for the token from {self.origin}. Accept it at {page}"
            )
        if isinstance(error, RevisionNotFoundError):
            return InputError(
                f"{repo}: revision {request.revision!r} not found. Choose one that {page} lists."
            )
        # A fine-grained token gets 404 for a private repo outside its scope, and 403 for a gated one.
        refused = BadTokenError if self.token else InputError
        if status in (401, 404):
            private = (
                f"the token from {self.origin} cannot read it. " if self.token else "you have no token. "
            )
            return refused(
                f"{repo}: repo or folder not found. Check the name at {page}. "
                f"If it is private, {private}{login}."
            )
        if status == 403:
            whom = f"the token from {self.origin}" if self.token else "a request without a token"
            return refused(
                f"{repo}: the hub refuses {whom} (403). A fine-grained token needs read access to {page}; "
                f"see {constants.ENDPOINT}/settings/tokens. {login}."
            )
        return InputError(
            f"{repo}: the hub keeps answering {status}. Try again later; what is fetched is kept."
        )


def _fixed_folder(pattern: str) -> str:
    fixed = pattern[: min((pattern.index(mark) for mark in "*?[" if mark in pattern), default=len(pattern))]
    return fixed.rpartition("/")[0]


def _matches(path: str, patterns: list[str]) -> bool:
    return any(
        path == pattern or fnmatch.fnmatchcase(path, pattern) or path.startswith(pattern.rstrip("/") + "/")
        for pattern in patterns
    )
