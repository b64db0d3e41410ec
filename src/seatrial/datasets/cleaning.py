"""Listing and removing staged trees. `cache` is the datasets' folder in the cache."""

from pathlib import Path

from filelock import FileLock

from seatrial import owned
from seatrial.datasets.output import seal
from seatrial.datasets.output.store import Store
from seatrial.datasets.source.manifest import Manifest


def staged_trees(cache: Path) -> list[Path]:
    """Return the trees that a mark or a seal shows to be Seatrial's."""
    folders = (path for path in sorted(cache.glob("trees/*/")) if not path.name.startswith("partial"))
    return [
        path for path in folders if not path.is_symlink() and (owned.is_marked(path) or seal.is_sealed(path))
    ]


def remove_tree(tree: Path) -> None:
    """Remove a tree, and the transcoded videos in the store that no other tree has."""
    cache = tree.parents[1]
    with FileLock(cache / "trees.lock"):
        seal.claim(tree)
        unwanted = _digests_in(tree)
        # The seal goes first, so that a tree that a kill leaves half removed does not count as staged.
        owned.remove(seal.seal_of(tree))
        owned.remove(tree)
        for other in staged_trees(cache):
            unwanted -= _digests_in(other)
        Store.in_cache(cache).remove_videos(unwanted)


def _digests_in(tree: Path) -> set[str]:
    return set(Manifest.load(seal.seal_of(tree)).digests.values())
