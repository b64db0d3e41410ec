"""Writing or repairing the tree that a trainer reads."""

from collections.abc import Callable, Mapping
from pathlib import Path

from seatrial import owned
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.output import seal
from seatrial.datasets.output.disk import is_link, scratch
from seatrial.datasets.output.entries import Entry
from seatrial.datasets.output.new_files import create_files
from seatrial.datasets.source.manifest import Manifest
from seatrial.errors import InputError


def assemble(
    tree: Path,
    layout: Layout,
    files: Mapping[str, Entry],
    verify: Callable[[], None],
    cores: int,
    *,
    hard_links: bool,
) -> int:
    """Write the files that are not as they should be, verify the whole, and seal it. Return their number.

    Without `hard_links`, any links that the tree holds are replaced by copies. A tree of copies never gets a
    link, since another pipeline that shares the cache may rely on that.
    """
    seal.claim(tree)
    had_links = seal.may_hold_links(tree)
    hard_links = hard_links and (had_links or not seal.is_sealed(tree))
    intact = _clear_strays(tree, layout, files)
    if had_links and not hard_links:
        intact = {path: digest for path, digest in intact.items() if not is_link(tree / path)}
    with scratch(tree.parent / "partial") as work:
        digests = create_files(files, work / "tree", cores, present=intact, hard_links=hard_links)
        changed = [path for path, digest in digests.items() if digest != intact.get(path)]
        if any(tree.iterdir()):
            for path in changed:
                owned.move(work / "tree" / path, tree / path)
        else:
            owned.move(work / "tree", tree)
    digests = {path: digest for path, digest in digests.items() if path not in layout.unsealed_files}
    stamps = {path: stamp for path, stamp in seal.tree_stamps(tree, layout).items() if path in digests}
    if lost := sorted(digests.keys() - stamps.keys()):
        raise InputError(f"{tree / lost[0]} changed while it was being staged. Run the staging again.")
    verify()
    Manifest(stamps, digests).save(seal.seal_of(tree), only_copies=not hard_links)
    return sum(path in digests for path in changed)


def _clear_strays(tree: Path, layout: Layout, files: Mapping[str, Entry]) -> dict[str, str]:
    """Delete the files that do not belong in the tree, and return the digests of those that are as sealed."""
    damaged = seal.faults(tree, layout)
    sealed = {} if damaged is None else Manifest.load(seal.seal_of(tree)).digests
    for path in seal.tree_stamps(tree, layout).keys() - files.keys():
        is_the_trainers = damaged is not None and path not in damaged and path not in sealed
        if not is_the_trainers:
            seal.remove_file(tree, path)
    return {path: digest for path, digest in sealed.items() if path in files and path not in (damaged or ())}
