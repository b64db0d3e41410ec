"""What purges, object stores and accidents do to a cache, and a way to see that nothing else changed."""

import os
import shutil
from pathlib import Path


def files_in(folder):
    """Links to folders are not followed, since tests share some caches through them."""
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def contents(folder, without=()):
    """Each file's bytes, or a link's target. For a repository that includes its refs, index and reflog."""
    found = {}
    for path in files_in(folder):
        name = path.relative_to(folder)
        if not any(name.is_relative_to(left_out) for left_out in without):
            found[str(name)] = path.readlink() if path.is_symlink() else path.read_bytes()
    return found


def remove_files(*patterns):
    def damage(cache):
        for path in files_in(cache):
            if any(map(path.match, patterns)):
                path.unlink()

    return damage


def truncate_files(*patterns):
    def damage(cache):
        for path in files_in(cache):
            if any(map(path.match, patterns)) and not path.is_symlink():
                path.unlink()  # it may be read-only, or a hard link
                path.touch()

    return damage


def remove_folders(pattern):
    def damage(cache):
        for folder in list(cache.glob(pattern)):
            shutil.rmtree(folder)

    return damage


def remove_empty_folders(cache):
    for parent, _, _ in os.walk(cache, topdown=False):
        if not any(Path(parent).iterdir()):
            Path(parent).rmdir()


DAMAGES = {
    "all files": remove_files("*"),
    "empty folders": remove_empty_folders,
    "heads": truncate_files("HEAD"),
    "marks": remove_files("*.seatrial-owned"),
    "marks and records": remove_files("*.seatrial-owned", "config", "*.json"),
    "indexes": truncate_files("index"),
    "objects": remove_files("objects/*/*"),
    "objects' content": truncate_files("objects/??/*", "*.pack"),
    "checked-out files": remove_files("releases/*/*"),
    "git folders": remove_folders("releases/*/.git"),
    "mirrors": remove_folders("repositories/*/"),
}
