"""A container image, known by its content."""

from pathlib import Path

from seatrial.files import file_digest, stamp_of, value_digest


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())


def image_stamp(image: Path) -> list[int]:
    """Return sizes and times. While they stay the same, the image need not be read again."""
    if not image.is_dir():
        return stamp_of(image)
    statuses = [path.lstat() for path in _entries(image)]
    return [
        len(statuses),
        sum(s.st_size for s in statuses),
        max((s.st_ctime_ns for s in statuses), default=0),
    ]


def image_digest(image: Path) -> str:
    if not image.is_dir():
        return file_digest(image)
    return value_digest(
        {
            str(path.relative_to(image)): str(path.readlink()) if path.is_symlink() else file_digest(path)
            for path in _entries(image)
        }
    )
