"""The folder that `seatrial transcode` fills. The user may keep files there too.

A ledger in its `.seatrial` folder lists what the command wrote, and nothing else is replaced or deleted.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from pathlib import Path

from seatrial import owned
from seatrial.datasets.output.disk import is_link, scratch
from seatrial.datasets.output.entries import Copied, Entry
from seatrial.datasets.output.new_files import create_files
from seatrial.datasets.output.store import Store
from seatrial.datasets.source.manifest import Manifest, Stamps, read_header, scan
from seatrial.datasets.source.text_files import tidy
from seatrial.errors import InputError
from seatrial.text import some

STATE = ".seatrial"
SOURCE_MANIFEST = f"{STATE}/source.jsonl"
LEDGER = f"{STATE}/written.jsonl"
_NOT_YET_WRITTEN = (0, 0, 0)


def claim_state_folder(folder: Path) -> Path:
    """Create and mark the state folder. One with no mark is Seatrial's if it has the source's manifest."""
    if read_header(folder / SOURCE_MANIFEST) and not owned.is_ours(folder / STATE):
        owned.adopt(folder / STATE)
    return owned.make_folder(folder / STATE)


def refuse_occupied(files: Iterable[Path]) -> None:
    for file in files:
        if not owned.is_free(file):
            raise InputError(f"{file} exists and was not made by `seatrial transcode`. Use a new folder.")


class Destination:
    def __init__(self, folder: Path, cores: int) -> None:
        self.folder, self.cores = folder, cores
        ledger = Manifest.load(folder / LEDGER)
        self.written = ledger.digests
        """What earlier runs wrote, with the digests that it had then."""
        found = ledger.refreshed(folder, self._stamps_of(self.written), cores).digests
        self.intact = {path: digest for path, digest in found.items() if digest == self.written[path]}
        # A finished video is moved from the store to its place, so that the disk holds it only once.
        self.store = Store(folder / STATE, {digest: folder / path for path, digest in self.intact.items()})

    @property
    def altered_digests(self) -> set[str]:
        """The digests that files had which have since been changed or removed."""
        return {digest for path, digest in self.written.items() if path not in self.intact}

    def update(self, files: Mapping[str, Entry], *, hard_links: bool) -> tuple[dict[str, str], list[str]]:
        """Make the folder hold these files. Return their digests, and notes for the user."""
        self._refuse_the_users_files(files)
        present = {
            path: d for path, d in self.intact.items() if hard_links or not is_link(self.folder / path)
        }
        from_store = self._videos_to_move(files, present)
        with scratch(self.folder / STATE / "partial") as work:
            others = {path: entry for path, entry in files.items() if path not in from_store}
            digests = create_files(others, work / "new", self.cores, present=present, hard_links=hard_links)
            digests |= {path: video.digest for path, video in from_store.items()}
            changed = [path for path in files if digests[path] != present.get(path)]
            notes = self._clear([*changed, *(self.intact.keys() - files.keys())])
            # The ledger comes first, so that a kill cannot leave a file of ours that it does not list.
            Manifest(dict.fromkeys(digests, _NOT_YET_WRITTEN) | self._stamps_of(digests), digests).save(
                self.folder / LEDGER
            )
            for path in changed:
                new_file = from_store[path].file if path in from_store else work / "new" / path
                owned.hand_over(new_file, self.folder / path)
        Manifest(self._stamps_of(digests), digests).save(self.folder / LEDGER)
        return digests, notes

    def _stamps_of(self, paths: Collection[str]) -> Stamps:
        return {path: stamp for path, stamp in scan(self.folder).items() if path in paths}

    def _refuse_the_users_files(self, paths: Collection[str]) -> None:
        files = {path: self.folder / path for path in paths}
        refuse_occupied(file for path, file in files.items() if path not in self.written or file.is_dir())

    def _videos_to_move(self, files: Mapping[str, Entry], present: Mapping[str, str]) -> dict[str, Copied]:
        """Return a path for each of the store's videos that is wanted. Any further one gets a copy."""
        wanted = {
            entry: path
            for path, entry in files.items()
            if isinstance(entry, Copied)
            and self.store.holds(entry.file)
            and entry.digest != present.get(path)
        }
        return {path: entry for entry, path in wanted.items()}

    def _clear(self, paths: Iterable[str]) -> list[str]:
        """Delete files that earlier runs wrote. One that someone has changed since is set aside instead."""
        altered, aside = [], self.folder / STATE / "changed" / f"{datetime.now():%Y%m%d-%H%M%S.%f}"
        for path in paths:
            file = self.folder / path
            if path not in self.written or not os.path.lexists(file):
                continue
            owned.adopt(file, mark_beside=True)
            if path in self.intact:
                owned.remove(file)
            else:
                owned.move(file, aside / path)
                altered.append(tidy(path))
        if not altered:
            return []
        return [f"note: changed since the last run, and so moved to {aside}: {some(altered)}"]
