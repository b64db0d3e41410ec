"""Decides which of the files that a trainer touched are its inputs, and takes their digests."""

import os
from collections import defaultdict
from functools import cache
from pathlib import Path

from seatrial.inputs.fingerprints import ABSENT, PRESENT, UNKNOWN, FileState, file_state, modules_in
from seatrial.inputs.release import ignored_paths
from seatrial.job.reads_named import named_files, scripts_called_by
from seatrial.probe import reads as probe
from seatrial.runs.reads import Origin, Reads
from seatrial.runs.spec import SCRATCH_PREFIX, Spec
from seatrial.secrets import is_secret

_LARGEST_CONFIG = 1 << 20
"""Bytes. A larger file is data, unless it is code or the command names it."""
_MOST_CONFIG_FILES = 5000
_SIZE, _MTIME, _CTIME = 0, 1, 2
"""The places in a file's stamp."""
# An environment's list of packages, and the digests of its path files, cover these.
_METADATA = (".dist-info/", "/__editable__", "/.git/")
_LOGIN_FILES = (".netrc", ".pgpass", "stored_tokens")


def mounts_of(spec: Spec) -> dict[str, str]:
    """Map each folder of the host that a container sees to its path on the host, innermost first."""
    if spec.container is None:
        return {}
    pairs = [mount.split(":")[:2] for mount in spec.container.mounts]
    mounts = {pair[-1].rstrip("/"): pair[0].rstrip("/") for pair in pairs}
    if spec.container.runtime == "apptainer":  # it mounts the home folder unasked
        mounts.setdefault(str(Path.home()), str(Path.home()))
    return dict(sorted(mounts.items(), key=lambda mount: -len(mount[0])))


class Ledger:
    """All paths in it are the host's. `started_ns` is the job's start, by the file system's clock."""

    def __init__(self, spec: Spec, origin: Origin, started_ns: int) -> None:
        self._spec, self._origin, self._started_ns = spec, origin, started_ns
        self._mounts = mounts_of(spec)
        self._lines: set[bytes] = set()
        self._read: dict[str, FileState] = {}
        self._named: dict[str, FileState] = {}
        self._tested: dict[str, FileState] = {}
        self._opened: set[str] = set()
        self._written: set[str] = set()
        self._lookups: dict[str, dict[str, str]] = defaultdict(dict)
        self._config_files = 0
        self._real_path = cache(os.path.realpath)

    def add_named_files(self) -> None:
        """Add the files that the command names, as they are before it starts."""
        for word in named_files(self._spec):
            self._add_named(self._on_host(word))

    def add_lines(self, lines: list[bytes]) -> bool:
        """Add lines of the nodes' logs, and tell whether any was new."""
        new = [line for line in dict.fromkeys(lines) if line not in self._lines]
        self._lines.update(new)
        entries = [fields for line in new if len(fields := os.fsdecode(line).split("\t")) == 3]
        self._written |= {self._on_host(path) for kind, path, _ in entries if kind == probe.WRITTEN}
        looked_up = defaultdict(set)
        for kind, path, detail in entries:
            if kind == probe.READ:
                self._add_read(self._on_host(path), _stamp(detail))
            elif kind == probe.TESTED:
                self._add_tested(self._on_host(path), _stamp(detail))
            elif kind == probe.EXECUTED:
                self._add_named(self._on_host(path))
            elif kind == probe.LOOKED_UP:
                looked_up[path].add(detail)
        for folder, modules in looked_up.items():
            self._add_lookups(self._on_host(folder), modules)
        return bool(new)

    def drop_generated(self) -> None:
        """Forget, once the trainer has ended, the files that its other programs turn out to have made."""
        for path, state in list(self._read.items()):
            now = file_state(path, state)
            has_appeared = state == ABSENT and now != ABSENT and not _is_source(path)
            was_temporary = now == ABSENT and self._is_recent(state)
            if has_appeared or was_temporary:
                del self._read[path]
        for path, state in list(self._tested.items()):
            if file_state(path, state) != state:
                del self._tested[path]
        for path, state in list(self._named.items()):
            # A file that is named, changes, and is read by no Python process is a log or the like.
            if not _is_source(path) and file_state(path, state).digest != state.digest:
                del self._named[path]

    def add_ignored_code(self) -> None:
        """Add the code in the release that git ignores. Any of it may have run if no process reported."""
        for name in ignored_paths(self._origin.release):
            ignored = self._origin.release / name
            is_an_environment = name.startswith(".") or any(ignored.glob("lib/python3*"))
            if not is_an_environment and self._is_input(str(ignored)):
                for path in (ignored, *ignored.rglob("*.py"), *ignored.rglob("*.so")):
                    if path.suffix in (".py", ".so"):
                        self._add_named(str(path))

    def reads(self) -> Reads:
        origin = self._origin
        touched = self._tested | self._named | self._read
        files = {path: state for path, state in touched.items() if path not in self._written}
        if origin.is_ref:  # a commit vouches for its links, but not for what they lead to
            targets = {self._real_path(path): state for path, state in files.items()}
            files |= {path: state for path, state in targets.items() if self._is_input(path)}
        used = _modules_of(self._opened | self._written)
        lookups = {
            origin.place_of(folder): unused
            for folder, modules in self._lookups.items()
            if (unused := {name: found for name, found in modules.items() if f"{folder}/{name}" not in used})
        }
        release = tuple(
            folder for folder, kind in origin.folders.items() if kind in ("release", "repository")
        )
        return Reads(
            watched=any(path.endswith(".py") and path.startswith(release) for path in self._opened),
            files={origin.place_of(path): files[path] for path in sorted(files)},
            lookups=lookups,
        )

    def _add_named(self, path: str) -> None:
        if path in self._named or not self._is_input(path) or (state := file_state(path)) == ABSENT:
            return
        if self._is_recent(state) and not _is_source(path):
            return
        self._named[path] = state
        for script in scripts_called_by(Path(path), self._spec.workdir):
            self._add_named(self._on_host(script))

    def _add_read(self, path: str, stamp: list[int]) -> None:
        """Add a file that had this stamp when it was opened. An empty stamp means that it was not there."""
        if probe.suffix_of(path) in probe.CODE_SUFFIXES:
            if stamp:
                self._opened.add(path)
        elif path not in self._named:
            self._config_files += 1
            if self._config_files > _MOST_CONFIG_FILES or (stamp and stamp[_SIZE] > _LARGEST_CONFIG):
                return
        if path in self._written or not self._is_input(path):
            return
        state = self._state_when_read(path, stamp)
        if state is None:
            return
        earlier = self._read.get(path, ABSENT)
        self._read[path] = state if earlier.digest in (ABSENT.digest, state.digest) else UNKNOWN

    def _add_tested(self, path: str, stamp: list[int]) -> None:
        is_generated = bool(stamp) and stamp[_MTIME] > self._started_ns
        if len(self._tested) < _MOST_CONFIG_FILES and not is_generated and self._is_input(path):
            self._tested.setdefault(path, PRESENT if stamp else ABSENT)

    def _state_when_read(self, path: str, stamp: list[int]) -> FileState | None:
        """Return None for a file that is no input: a folder, a generated file, or another node's own."""
        if not stamp:
            return None if os.path.lexists(path) else ABSENT
        # A build or a launch script has made it in this job. Source code is more likely the user's edit.
        if stamp[_MTIME] > self._started_ns and not _is_source(path) and path not in self._named:
            return None
        state = file_state(path)
        if state == ABSENT:
            return None
        return state if state.stamp == stamp or not self._is_recent(state) else UNKNOWN

    def _add_lookups(self, folder: str, modules: set[str]) -> None:
        if self._is_input(folder):
            found = modules_in(folder, modules)
            self._lookups[folder] = {name: found.get(name, "") for name in modules} | self._lookups[folder]

    def _is_recent(self, state: FileState) -> bool:
        """Tell whether the file has changed since the job started."""
        return bool(state.stamp) and state.stamp[_CTIME] > self._started_ns

    def _is_input(self, path: str) -> bool:
        origin = self._origin
        # These name the job's scratch folders, and its output folder with those of its further starts.
        own_names = (f"/{SCRATCH_PREFIX}{self._spec.token}", f"/{self._spec.output_dir.name}")
        if not path.isprintable() or any(name in path for name in own_names):
            return False
        kind = origin.folder_around(path)[1]
        if "left_out" in (kind, origin.folder_around(self._real_path(path))[1]):
            return False
        if any(part in path for part in _METADATA):
            return False
        if probe.suffix_of(path) in probe.CODE_SUFFIXES:
            return True
        is_a_tools_setting = kind in (None, "repository") and path.startswith(f"{Path.home()}/.")
        return not (is_a_tools_setting or Path(path).name in _LOGIN_FILES or is_secret(Path(path).stem))

    def _on_host(self, path: str) -> str:
        target = next((each for each in self._mounts if f"{path}/".startswith(f"{each}/")), None)
        if target is not None:
            path = self._mounts[target] + path.removeprefix(target)
        # After a link, `..` leads to the parent of the link's target.
        before, dots, after = path.rpartition("/../")
        return os.path.normpath(f"{os.path.realpath(before + dots)}/{after}" if dots else path)


def _stamp(text: str) -> list[int]:
    return [int(word) for word in text.split() if word.lstrip("-").isdecimal()]


def _is_source(path: str) -> bool:
    return probe.suffix_of(path) in probe.SHELL_SUFFIXES | {".py"}


def _modules_of(files: set[str]) -> set[str]:
    """Return the modules that these files are, each as a path without an extension."""
    modules = set()
    for path in files:
        folder, _, name = path.rpartition("/")
        if probe.suffix_of(name) in (".py", ".so"):
            modules.add(folder if name == "__init__.py" else f"{folder}/{name.partition('.')[0]}")
    return modules
