"""Running the `git` command."""

import os
import subprocess
from pathlib import Path

from seatrial.config.credentials import known_logins
from seatrial.errors import InputError

# Inside a git hook these are set, and would lead each command to the hook's own repository.
_OF_ANOTHER_REPOSITORY = {"GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_PREFIX"}
_OF_ANOTHER_REPOSITORY |= {"GIT_OBJECT_DIRECTORY", "GIT_QUARANTINE_PATH", "GIT_ALTERNATE_OBJECT_DIRECTORIES"}


class GitError(InputError):
    """git failed, and the message has its last words."""


def run_git(folder: Path, *arguments: str, **variables: str) -> str:
    """Return git's output. It takes no optional lock, so that reading a repository never changes it."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, env=_environment() | variables, stdin=subprocess.DEVNULL
        )
    except FileNotFoundError:
        raise GitError("`git` is not on PATH. Install it.") from None
    if done.returncode:
        words = " ".join(done.stderr.decode(errors="replace").split())
        for name, password in known_logins().values():
            words = words.replace(password or name or "(hidden)", "(hidden)")
        raise GitError(f"git says: {words[-600:].rstrip('.') or 'nothing'}.")
    return os.fsdecode(done.stdout)


def ask_git(folder: Path, *arguments: str) -> str | None:
    """Return git's answer without its last newline, or None where git fails or is not installed."""
    try:
        return run_git(folder, *arguments).removesuffix("\n")
    except GitError:
        return None


def new_repository(folder: Path, *options: str) -> None:
    """Make a repository that the user's own git settings cannot make behave differently."""
    folder.mkdir(parents=True, exist_ok=True)
    run_git(folder, "init", "--quiet", "--template=", *options)
    # Without garbage collection, no object that a checkout borrows is ever removed.
    settings = {"gc.auto": "0", "maintenance.auto": "false", "protocol.version": "2"}
    settings |= {"core.autocrlf": "false", "core.hooksPath": os.devnull, "core.fsmonitor": "false"}
    settings |= {"submodule.recurse": "false", "fetch.recurseSubmodules": "false"}
    for name, value in settings.items():
        run_git(folder, "config", name, value)


def _environment() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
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
