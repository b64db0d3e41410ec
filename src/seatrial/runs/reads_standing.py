"""Which stored attempts still count: those whose trainer would read the same today. This writes nothing."""

import os
from collections import defaultdict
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
    names_in,
)
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.variables import inherited_values
from seatrial.probe.reads import CODE_SUFFIXES, suffix_of
from seatrial.refs.repository import COMMIT_ID
from seatrial.runs.attempt import Attempt, all_attempts
from seatrial.runs.reads import BEING_MADE, IN_CACHE, IN_ENVIRONMENT, IN_RELEASE, READS_FILE, Origin, Reads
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


def _reads_of(attempt: Attempt) -> Reads | None:
    path = attempt.folder / READS_FILE
    if not path.exists():
        return None
    digest = file_digest(path)
    if digest not in _LOADED:
        _LOADED[digest] = Reads.cached(path)
    return _LOADED[digest]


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
        return _reads_of(self.attempt)

    @cached_property
    def made_by_others(self) -> dict[str, set[str]]:
        """By place, the digests with which the other attempts have left a file that they made."""
        made = defaultdict(set)
        for other in all_attempts(self.inputs.results):
            if other != self.attempt and (reads := _reads_of(other)):
                for place, digest in reads.made.items():
                    if digest != BEING_MADE or not other.ending_file.exists():
                        made[place].add(digest)
        return made

    def _is_generated(self, place: str, then: FileState, now: FileState) -> bool:
        """Tell whether the trainer read a file that another run had made, or another has made it since."""
        # Code that changed in another job may be the user's edit, unless it changed in this one too.
        is_code = suffix_of(place) in CODE_SUFFIXES
        if is_code and not (self.reads and place in self.reads.made):
            return False
        return not self.made_by_others[place].isdisjoint((then.digest, now.digest, BEING_MADE))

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
            yield from self._listings(reads.listings)
            yield from self._from_the_working_copy(dict.fromkeys(reads.missed, ABSENT) | reads.files)
            yield from self._supplied_since(reads.missed)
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
            for path in self._paths(place):
                if self.inputs.unstaged.data(Path(path), state).digest != state.digest:
                    yield f"the data in {path}"

    def _files(self, files: dict[str, FileState]) -> Iterator[str]:
        for place, state in files.items():
            for path in self._paths(place):
                now = self.inputs.unstaged.file(path, state)
                if now.digest == state.digest or self._is_generated(place, state, now):
                    continue
                if state == UNKNOWN:
                    yield f"{_shown(place, path)} (edited while the job ran)"
                elif ABSENT in (state, now):
                    yield f"{_shown(place, path)} ({'new' if state == ABSENT else 'missing'})"
                else:
                    yield _shown(place, path)

    def _listings(self, listings: dict[str, list[str]]) -> Iterator[str]:
        for place, then in listings.items():
            for folder in self._paths(place):
                for name in names_in(folder, set(map(suffix_of, then))):
                    if name not in then and not self.made_by_others[_inside(place, name)]:
                        yield f"{os.path.normpath(Path(_shown(place, folder), name))} (new)"

    def _lookups(self, lookups: dict[str, dict[str, str]]) -> Iterator[str]:
        for place, then in lookups.items():
            for folder in self._paths(place):
                for module, provider in modules_in(folder, set(then)).items():
                    if provider != then[module]:
                        yield f"{os.path.normpath(Path(_shown(place, folder), provider))} (new)"

    def _from_the_working_copy(self, files: dict[str, FileState]) -> Iterator[str]:
        """Name the files that the trainer took from the user's checkout, unless the ref has the same."""
        checkout = self.inputs.plan.refs.release()
        users = checkout.repository.folder if checkout else None
        if checkout is None or users is None:
            return
        prefix = f"{users.resolve()}/"
        for place, state in files.items():
            if place.startswith(prefix) and state != UNKNOWN:
                own = file_state(str(checkout.top / place.removeprefix(prefix)))
                is_a_copy = place.endswith(".py") and self.origin.folder_around(place)[1] == "other_copy"
                # What the ref lacks is the user's own, such as data or a dependency.
                if own.digest != state.digest and (own != ABSENT or is_a_copy):
                    yield f"{place} (the trainer looked there in place of the ref's own)"

    def _supplied_since(self, missed: list[str]) -> Iterator[str]:
        """A run that fell short may have needed any file that it missed, and any missing submodule."""
        record = self.attempt.record()
        if record.iters >= self.attempt.spec.run.floor and record.checkpoints:
            return
        for place in missed:
            for path in self._paths(place):
                if Path(path).is_file() and not self.made_by_others[place]:
                    yield f"{_shown(place, path)} (new)"
        for place in self.origin.missing_submodules:
            for path in self._paths(place):
                if Path(path, ".git").exists():
                    yield f"submodule {_shown(place, path)} (now checked out)"

    def _paths(self, place: str) -> list[str]:
        """Return where the trainer may find a place today: nowhere, if something else vouches for it."""
        environment = self.inputs.plan.settings.site.environment
        if place.startswith(IN_RELEASE):
            # A ref is its commit, whatever has since happened to its checkout in the cache.
            is_pinned = self.is_ref and self.has_same_source
            return [] if is_pinned else [os.path.normpath(f"{self.release}/{place.removeprefix(IN_RELEASE)}")]
        if place.startswith(IN_ENVIRONMENT):
            return [f"{environment}/{place.removeprefix(IN_ENVIRONMENT)}"] if environment else []
        if place.startswith(IN_CACHE):
            # `cache_dir` may hold files of the user's, but a wipe must train nothing.
            path = f"{self.inputs.cache}/{place.removeprefix(IN_CACHE)}"
            return [path] if os.path.lexists(path) else []
        if self.release == self.origin.release:
            return [place]
        # It may have been moved or copied together with the release.
        moved = os.path.normpath(self.release / os.path.relpath(place, self.origin.release))
        return [path for path in dict.fromkeys((place, moved)) if os.path.lexists(path)] or [place]


def _inside(place: str, name: str) -> str:
    return f"{place}/{name}".replace(":./", ":", 1)


def _shown(place: str, path: str) -> str:
    return place.removeprefix(IN_RELEASE) if place.startswith(IN_RELEASE) else path
