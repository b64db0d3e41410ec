"""Running the `git` command. It is always told its repository, so it never finds another one above it."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from seatrial import owned
from seatrial.config.credentials import known_logins
from seatrial.errors import InputError

# Inside a git hook these are set, and would lead each command to the hook's own repository.
_HOOK_VARIABLES = {
    *("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CONFIG"),
}
_LONGEST_MESSAGE = 600
_OPTIONS: ContextVar[tuple[str, ...]] = ContextVar("git_options", default=())


class GitError(InputError):
    """git failed, and the message has its last words."""


def run_git(repository: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Run a git command that only reads, and return its output.

    `repository` is the top of a checkout, or a bare repository. Any other folder is an error.
    """
    return _run(repository, [*_naming(repository), *arguments], variables)


def ask_git(repository: Path, *arguments: str) -> str | None:
    """Like `run_git`, without the last newline, and with None where git fails or is not installed."""
    try:
        return run_git(repository, *arguments).removesuffix("\n")
    except GitError:
        return None


def run_git_in(folder: Path, *arguments: str) -> str:
    """Like `run_git`, for any folder of a checkout. Paths are taken from that folder."""
    repository = enclosing_repository(folder)
    if repository is None:
        raise GitError(f"{folder} is in no git repository.")
    return _run(folder, [*_naming(repository), *arguments], None)


def change_with_git(repository: Path, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
    """Run a git command that writes. Both the repository and its git folder must be Seatrial's own."""
    head = git_folder(repository) / "HEAD"
    if not head.is_file():
        raise GitError(f"{repository} is no git repository.")
    owned.require(head)
    return run_git(repository, *arguments, variables=variables)


def users_ignore_rules(folder: Path) -> str:
    """Return the rules by which this user's git ignores files in every repository, as seen from a folder."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    try:
        named = run_git_in(folder, "config", "--path", "core.excludesFile").removesuffix("\n")
    except GitError:
        named = f"{config_home}/git/ignore"
    try:
        return ((enclosing_repository(folder) or folder) / named).read_text("utf-8", errors="replace")
    except OSError:
        return ""


@contextmanager
def ignoring(rules: str) -> Iterator[None]:
    """Have git take these for the user's ignore rules. A node may have another home folder, or none."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(rules)
        file.flush()
        before = _OPTIONS.set(("-c", f"core.excludesFile={file.name}"))
        try:
            yield
        finally:
            _OPTIONS.reset(before)


def git_folder(repository: Path) -> Path:
    return repository / ".git" if os.path.lexists(repository / ".git") else repository


def enclosing_repository(folder: Path) -> Path | None:
    """Return the checkout or bare repository that holds a folder. The search stops at a folder of ours."""
    real = folder.resolve()
    for place in (real, *real.parents):
        is_bare = (place / "HEAD").is_file() and (place / "objects").is_dir()
        if os.path.lexists(place / ".git") or is_bare:
            return place
        if place.name and owned.is_marked(place):
            return None
    return None


def _naming(repository: Path) -> list[str]:
    top = repository.absolute()
    if git_folder(top) == top:
        return [f"--git-dir={top}"]
    return [f"--git-dir={top / '.git'}", f"--work-tree={top}"]


def _run(folder: Path, arguments: list[str], variables: Mapping[str, str] | None) -> str:
    # Without optional locks and a file monitor, even `git status` leaves the user's repository untouched.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *_OPTIONS.get()]
    command += ["-C", str(folder), *arguments]
    environment = _environment() | dict(variables or {})
    try:
        done = subprocess.run(command, capture_output=True, env=environment, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise GitError("`git` is not on PATH. Install it.") from None
    if done.returncode:
        words = " ".join(done.stderr.decode(errors="replace").split())
        for name, password in known_logins().values():
            if secret := password or name:
                words = words.replace(secret, "(hidden)")
        raise GitError(f"git says: {words[-_LONGEST_MESSAGE:].rstrip('.') or 'nothing'}.")
    return os.fsdecode(done.stdout)


def _environment() -> dict[str, str]:
    """Return git's environment, with a credential helper for each login that a config's URL held."""
    variables = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1"}
    count = int(variables.get("GIT_CONFIG_COUNT") or 0)
    for index, (server, (name, password)) in enumerate(known_logins().items()):
        variables[f"SEATRIAL_GIT_LOGIN_{index}"] = f"username={name}\npassword={password}"
        # The empty helper turns off the user's own, which might store the password.
        for helper in ("", f'!answer() {{ printf "%s\\n" "$SEATRIAL_GIT_LOGIN_{index}"; }}; answer'):
            variables[f"GIT_CONFIG_KEY_{count}"] = f"credential.{server}.helper"
            variables[f"GIT_CONFIG_VALUE_{count}"] = helper
            count += 1
    return variables | {"GIT_CONFIG_COUNT": str(count)}
