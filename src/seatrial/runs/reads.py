"""What an attempt was submitted for, and what its trainer really read.

A *place* names a file so that it can be found again after a move: `release:../common/losses.py`,
`environment:lib/python3.11/site-packages/dep.py`, `cache:my/config.yaml`, or else an absolute path.
"""

import os
from pathlib import Path
from typing import Literal

from seatrial.inputs.fingerprints import DataState, FileState
from seatrial.records import Frozen, Record

READS_FILE = "reads.json"
BEING_MADE = ""
"""In place of the digest of a file that a job has made, until the job ends."""
IN_RELEASE, IN_ENVIRONMENT, IN_CACHE = "release:", "environment:", "cache:"

FolderKind = Literal["release", "repository", "environment", "package", "other_copy", "cache", "left_out"]
"""A `package` is an editable one. An `other_copy` of the release's code must not be imported."""


class Origin(Frozen):
    """What a run was submitted for, beyond its identity."""

    commit: str | None
    is_ref: bool
    """Whether the release was a ref's checkout, and not a folder of the user's."""
    release: Path
    """With its links resolved."""
    folders: dict[str, FolderKind]
    """What each folder is. The innermost one around a file decides."""
    variables: dict[str, str | None] = {}
    """The values behind `<inherited>`. A secret has only a word for being set."""
    import_paths: dict[str, str] = {}
    """Digests of what a `site.environment` has besides its packages: .pth files, eggs."""
    files: dict[str, FileState] = {}
    """By place, the files that Seatrial read on the trainer's behalf."""
    data: dict[str, DataState] = {}
    """By place, the paths that the recipe lists under `fingerprint`."""
    missing_submodules: list[str] = []
    """The places of those that were not checked out."""

    def folder_around(self, path: str) -> tuple[str, FolderKind | None]:
        """Return the innermost known folder that holds `path`, and its kind."""
        folder = path
        while folder and folder not in self.folders:
            folder = folder.rpartition("/")[0]
        return folder, self.folders.get(folder)

    def place_of(self, path: str) -> str:
        folder, kind = self.folder_around(path)
        if kind == "environment":
            return IN_ENVIRONMENT + os.path.relpath(path, folder)
        if kind == "cache":
            return IN_CACHE + os.path.relpath(path, folder)
        if kind in ("release", "repository"):
            return IN_RELEASE + os.path.relpath(path, folder if kind == "release" else self.release)
        return path

    def path_of(self, place: str) -> str:
        """Return where a place was at submission."""
        if place.startswith("/"):
            return place
        kind, _, inside = place.partition(":")
        # Of a folder's two spellings, the later one has its links resolved.
        folder = [folder for folder, each in self.folders.items() if each == kind][-1]
        return os.path.normpath(f"{folder}/{inside}")


class Reads(Record):
    """reads.json: kept up to date by the supervisor while the job runs."""

    watched: bool = False
    """Whether the probe saw the release's code run. It does not if a launch script replaces PYTHONPATH."""
    files: dict[str, FileState] = {}
    """By place. A file that the trainer tried to open in vain is there as absent."""
    lookups: dict[str, dict[str, str]] = {}
    """By a folder's place, the modules looked for there and not read from there, with what it had of each."""
    data: dict[str, DataState] = {}
    """By place, the data of `Origin.data` to which the run wrote, as it was afterwards."""
    listings: dict[str, list[str]] = {}
    """By the place of a folder that the trainer listed, its names of the kinds that were read there."""
    missed: list[str] = []
    """The places of data, and of files outside the release, that the trainer asked for in vain."""
    made: dict[str, str] = {}
    """By place, the digest of each file that the job made outside its output folder."""
