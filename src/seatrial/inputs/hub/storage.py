"""Putting files into the standard hub cache, which may be the user's own.

Seatrial owns the folder of a repo only if it created that folder. To any other it only adds, apart from
repairing a file that its own record shows it to have staged.
"""

import os
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.inputs.hub.assets import AssetRecord, has_hash, verified_stamps


class Storage:
    """One repo's folder in the hub cache."""

    def __init__(self, record: AssetRecord, cache: Path) -> None:
        self._record, self._cache = record, cache
        self.folder = record.storage(cache)
        if owned.is_free(self.folder):
            with suppress(owned.NotOursError):  # another pipeline was quicker
                owned.make_folder(self.folder)
        (self.folder / "blobs").mkdir(parents=True, exist_ok=True)
        self._is_ours = owned.is_ours(self.folder)
        self._staged_before = set(verified_stamps(record, cache))

    def put_blob(self, verified: Path, names: list[str]) -> None:
        """Move a finished download to its place. `names` are those that its content has in the repo."""
        blob = self._record.blob(self._cache, names[0])
        if self._is_ours:
            owned.move(verified, blob)
        elif blob.is_file() and has_hash(blob, blob.name):
            owned.remove(verified)
        else:
            self._remove_damaged(blob, names)
            owned.hand_over(verified, blob)

    def put_link(self, name: str) -> None:
        """Make the snapshot's file of this name lead to its blob."""
        link = self._record.snapshot(self._cache) / name
        target = Path(os.path.relpath(self._record.blob(self._cache, name), link.parent))
        if link.is_symlink() and link.readlink() == target:
            return
        self._remove_damaged(link, [name])
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # another pipeline was quicker
            link.symlink_to(target)

    def put_refs(self) -> None:
        """Name the commit for tools that read this cache. Jobs have refs of their own, in a view."""
        for ref in self._record.refs(self._cache):
            if not os.path.lexists(ref):
                ref.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError), ref.open("x") as file:
                    file.write(self._record.commit)
            elif self._is_ours and not self._was_moved_by_another(ref):
                owned.write(ref, self._record.commit)

    def _was_moved_by_another(self, ref: Path) -> bool:
        """Tell whether a ref names a snapshot that Seatrial has not staged."""
        commit = ref.read_text(errors="replace").strip()
        if not (commit.isalnum() and (self.folder / "snapshots" / commit).is_dir()):
            return False
        return not any(self._record.stamps_file(self._cache).parent.glob(f"*-{commit}.json"))

    def _remove_damaged(self, path: Path, names: list[str]) -> None:
        if os.path.lexists(path):
            if not self._is_ours and self._staged_before.intersection(names):
                owned.adopt(path)
            owned.remove(path)
