"""Which stored attempts still count: those whose trainer would read the same today. This writes nothing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seatrial.files import file_digest
from seatrial.inputs.environment.import_paths import import_path_digests
from seatrial.inputs.fingerprints import (
    ABSENT,
    UNKNOWN,
    DataState,
    FileState,
    file_state,
    modules_in,
)
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.variables import inherited_values
from seatrial.refs.repository import COMMIT_ID
from seatrial.runs.attempt import Attempt
from seatrial.runs.reads import IN_CACHE, IN_ENVIRONMENT, IN_RELEASE, READS_FILE, Origin, Reads
from seatrial.text import some

_LOADED: dict[str, Reads | None] = {}
"""Records by their digest. One can name thousands of files, and a command looks at the results many times."""


@dataclass(frozen=True)
class Standing:
    attempts: list[Attempt]
    """Those that count, oldest first."""
    difference: str
    """What differs for the newest attempt that does not count."""


def standing(inputs: Inputs, attempts: list[Attempt]) -> Standing:
    """Find which attempts still count. They come oldest first, and all have the run's present identity."""
    counting: list[Attempt] = []
    difference = ""
    for attempt in attempts:
        found = [
            name for link in attempt.chain() for name in _AttemptAgainstToday(inputs, link).differences()
        ]
        if not found:
            counting.append(attempt)
            continue
        difference = some(dict.fromkeys(found), 3)
        # An earlier attempt comes back in place of this one only if the records show that it should.
        own = _AttemptAgainstToday(inputs, attempt)
        if own.has_same_source:
            counting = [each for each in counting if each.spec.origin and not own.has_lost_its_record]
    return Standing(counting, difference)


@dataclass(frozen=True)
class _AttemptAgainstToday:
    """One attempt against today's files and variables."""

    inputs: Inputs
    attempt: Attempt

    @cached_property
    def origin(self) -> Origin:
        """An attempt from before reads were recorded has its commit and its folder in its spec."""
        spec = self.attempt.spec
        if spec.origin:
            return spec.origin
        commit = spec.release_label.partition(" ")[0]
        return Origin(
            commit=commit if COMMIT_ID.fullmatch(commit) else None,
            is_ref=f"/releases/{commit}/" in f"{spec.workdir}/",
            release=spec.workdir,
            folders={},
        )

    @cached_property
    def release(self) -> Path:
        return self.inputs.plan.release_dir.resolve()

    @cached_property
    def is_ref(self) -> bool:
        return self.inputs.plan.refs.release_ref is not None

    @cached_property
    def has_same_source(self) -> bool:
        """Whether the attempt was submitted for this commit, and as a ref or a folder like today's."""
        if self.origin.is_ref != self.is_ref:
            return False
        # The commit around a recipe's embedded trainer is Seatrial's own, which an upgrade moves.
        is_embedded = not (self.is_ref or self.inputs.plan.settings.release_dir)
        commits = (self.origin.commit, self.inputs.release.commit)
        return is_embedded or None in commits or commits[0] == commits[1]

    @cached_property
    def reads(self) -> Reads | None:
        path = self.attempt.folder / READS_FILE
        if not path.exists():
            return None
        digest = file_digest(path)
        if digest not in _LOADED:
            _LOADED[digest] = Reads.cached(path)
        return _LOADED[digest]

    @property
    def has_lost_its_record(self) -> bool:
        if self.reads or not self.attempt.spec.origin:
            return False
        record = self.attempt.record()
        return record.outcome == "trained" and bool(record.nodes)

    def differences(self) -> Iterator[str]:
        reads, has_ended = self.reads, self.attempt.record().outcome is not None
        if not (self.has_same_source or (has_ended and reads and reads.watched)):
            kind = "ref" if self.origin.is_ref else "folder"
            commit = f" at {self.origin.commit[:12]}" if self.origin.commit else ""
            yield f"release (attempt {self.attempt.number} was submitted for a {kind}{commit})"
            return
        yield from self._at_submission()
        # A job that is under way is waited for, and compared once it has ended.
        if reads and has_ended:
            yield from self._data(self.origin.data | reads.data)
            yield from self._files(reads.files)
            yield from self._lookups(reads.lookups)
            yield from self._code_from_another_copy(reads.files)
            yield from self._new_submodules()
        elif self.has_lost_its_record:
            yield f"{READS_FILE} of attempt {self.attempt.number} (missing or damaged)"

    def _at_submission(self) -> Iterator[str]:
        origin, environment = self.origin, self.inputs.plan.settings.site.environment
        values = inherited_values(origin.variables)
        yield from (f"variable {name}" for name, value in origin.variables.items() if values[name] != value)
        if environment and self.attempt.spec.origin:
            then, now = origin.import_paths, import_path_digests(environment, self.release)
            yield from (f"{name} in {environment}" for name in then | now if then.get(name) != now.get(name))
        yield from self._files(origin.files)

    def _data(self, data: dict[str, DataState]) -> Iterator[str]:
        for place, state in data.items():
            path = self._path(place)
            if path and self.inputs.unstaged.data(Path(path), state).digest != state.digest:
                yield f"the data in {path}"

    def _files(self, files: dict[str, FileState]) -> Iterator[str]:
        for place, state in files.items():
            if (path := self._path(place)) is None:
                continue
            if (now := self.inputs.unstaged.file(path, state)).digest == state.digest:
                continue
            if state == UNKNOWN:
                yield f"{_shown(place, path)} (edited while the job ran)"
            elif ABSENT in (state, now):
                yield f"{_shown(place, path)} ({'new' if state == ABSENT else 'missing'})"
            else:
                yield _shown(place, path)

    def _lookups(self, lookups: dict[str, dict[str, str]]) -> Iterator[str]:
        for place, then in lookups.items():
            if folder := self._path(place):
                for module, provider in modules_in(folder, set(then)).items():
                    if provider != then[module]:
                        yield f"{os.path.normpath(Path(_shown(place, folder), provider))} (new)"

    def _code_from_another_copy(self, files: dict[str, FileState]) -> Iterator[str]:
        """Name the modules that the trainer took from the user's checkout, unless the ref has the same."""
        checkout = self.inputs.plan.refs.release()
        users = checkout.repository.folder if checkout else None
        if checkout is None or users is None:
            return
        prefix = f"{users.resolve()}/"
        for place, state in files.items():
            if place.startswith(prefix) and place.endswith(".py") and state.stamp:
                own = file_state(str(checkout.top / place.removeprefix(prefix)))
                is_a_dependency = own == ABSENT and self.origin.folder_around(place)[1] != "other_copy"
                if own.digest != state.digest and not is_a_dependency:
                    yield f"{place} (the trainer read it in place of the ref's own)"

    def _new_submodules(self) -> Iterator[str]:
        """A run that fell short may have needed a missing submodule, in ways that leave no record."""
        record = self.attempt.record()
        if record.iters >= self.attempt.spec.run.floor and record.checkpoints:
            return
        for place in self.origin.missing_submodules:
            if (path := self._path(place)) and Path(path, ".git").exists():
                yield f"submodule {_shown(place, path)} (now checked out)"

    def _path(self, place: str) -> str | None:
        """Return where a place is today, or None if something else already vouches for it."""
        environment = self.inputs.plan.settings.site.environment
        if place.startswith(IN_RELEASE):
            # A ref is its commit, whatever has since happened to its checkout in the cache.
            is_pinned = self.is_ref and self.has_same_source
            return None if is_pinned else os.path.normpath(f"{self.release}/{place.removeprefix(IN_RELEASE)}")
        if place.startswith(IN_ENVIRONMENT):
            return f"{environment}/{place.removeprefix(IN_ENVIRONMENT)}" if environment else None
        if place.startswith(IN_CACHE):
            # `cache_dir` may hold files of the user's, but a wipe must train nothing.
            path = f"{self.inputs.cache}/{place.removeprefix(IN_CACHE)}"
            return path if os.path.lexists(path) else None
        if self.release == self.origin.release or os.path.lexists(place):
            return place
        # It may have moved together with the release.
        moved = os.path.normpath(self.release / os.path.relpath(place, self.origin.release))
        return moved if os.path.lexists(moved) else place


def _shown(place: str, path: str) -> str:
    return place.removeprefix(IN_RELEASE) if place.startswith(IN_RELEASE) else path
