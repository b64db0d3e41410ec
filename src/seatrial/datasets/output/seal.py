"""A tree in the cache counts only with its seal: a manifest of its files, which is written last beside it."""

from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.source.manifest import Manifest, Stamps, read_header, scan, signature

NAME_LENGTH = 16


def seal_of(tree: Path) -> Path:
    return tree.with_name(f"{tree.name}.jsonl")


def is_sealed(tree: Path) -> bool:
    return read_header(seal_of(tree)) is not None


def may_hold_links(tree: Path) -> bool:
    """Tell whether a tree was staged with hard links: on request, or by a release that always made them."""
    header = read_header(seal_of(tree))
    return header is not None and not header.only_copies


def place_for(parent: Path, digest: str) -> Path:
    """Return where the tree with this digest lies, or is to lie. A folder that is not ours is passed by."""
    tree = parent / digest[:NAME_LENGTH]
    return tree if is_sealed(tree) else owned.usable_place(tree)


def claim(tree: Path) -> None:
    """Mark a tree and its seal as ours, before changing either. A seal shows that Seatrial made its tree."""
    if is_sealed(tree) and not owned.is_marked(tree):
        owned.adopt(tree, mark_beside=True)
    owned.make_folder(tree, mark_beside=True)
    if not owned.is_ours(seal_of(tree)):
        owned.adopt(seal_of(tree))


def tree_stamps(tree: Path, layout: Layout) -> Stamps:
    """Return the files of a tree that its seal covers, and any that have been added."""
    stamps = scan(tree) if tree.is_dir() else {}
    for path in layout.unsealed_files:
        stamps.pop(path, None)
    return stamps


def faults(tree: Path, layout: Layout) -> dict[str, str] | None:
    """Return each file that differs from the tree's seal, with how; None if the tree was never completed."""
    header = read_header(seal_of(tree))
    if header is None:
        return None
    stamps = tree_stamps(tree, layout)
    if header.signature == signature(stamps):
        return {}
    sealed = Manifest.load(seal_of(tree))
    if not sealed.stamps:
        return None
    found = _faults_of_name_or_size(sealed.stamps, stamps, layout)
    same_size = {path: value for path, value in stamps.items() if path in sealed.stamps and path not in found}
    now = sealed.refreshed(tree, same_size)
    found |= {path: "was altered" for path, digest in now.digests.items() if digest != sealed.digests[path]}
    if not found and now.stamps != sealed.stamps:
        with suppress(OSError):  # this only spares the next command from hashing touched files again
            now.save(seal_of(tree), only_copies=header.only_copies)
    return found


def _faults_of_name_or_size(sealed: Stamps, now: Stamps, layout: Layout) -> dict[str, str]:
    found = {path: "is missing" for path in sealed if path not in now}
    for path, (size, _, _) in now.items():
        if path not in sealed:
            if not path.startswith(layout.trainer_folders):
                found[path] = "does not belong there"
        elif size != sealed[path][0]:
            found[path] = f"has {size:,} bytes in place of {sealed[path][0]:,}"
    return found


def remove_file(tree: Path, path: str) -> None:
    """Delete a file of a claimed tree. If a link to a folder leads to the file, delete that link instead."""
    file = tree / path
    folders_on_the_way = (tree / folder for folder in reversed(Path(path).parents[:-1]))
    owned.remove(next((folder for folder in folders_on_the_way if folder.is_symlink()), file))
