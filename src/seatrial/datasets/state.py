"""Whether a dataset is known and staged. Every Snakefile parse asks, so this imports nothing heavy."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from seatrial import owned
from seatrial.datasets.layouts.registry import LAYOUTS, layout_of
from seatrial.datasets.output import seal
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source import snapshot
from seatrial.datasets.source.files import folder_of, locate, source_stamps
from seatrial.datasets.source.manifest import Listings, Manifest, Stamps, read_header, scan, signature
from seatrial.errors import InputError
from seatrial.video.facts import is_video

BYTES_PER_PIXEL = 0.3
"""What detailed footage takes at the default settings."""
GENERATED_BYTES_PER_PIXEL = 0.6
"""Generated scenes take a fifth of that, but a clip has two videos, each in the source, store and tree."""
VIDEOS_SAMPLED = 16


@dataclass
class DatasetLookup:
    """The answer to whether a dataset is known. Finding it writes nothing."""

    record: DatasetRecord | None = None
    memos: list[Callable[[], None]] = field(default_factory=list)
    """Each writes a file into the results that makes the next look-up quicker."""

    def store(self) -> None:
        """Write the memos. The caller holds the results' lock."""
        while self.memos:
            with suppress(OSError):
                self.memos.pop()()


def look_up(request: DatasetRequest) -> DatasetLookup:
    """Find the record, if the source's content and the settings are those recorded. No cache is needed."""
    lookup, record = DatasetLookup(), DatasetRecord.find(request.record_file)
    if record is None or record.settings_digest != request.settings_digest:
        return lookup
    if record.corrupt and not request.settings.skip_bad_clips:
        return lookup
    with suppress(OSError, InputError):  # staging meets the same fault, and explains it
        if _source_digest(request, lookup.memos) == record.source_digest:
            lookup.record = record
    return lookup


def known(request: DatasetRequest) -> DatasetRecord | None:
    return look_up(request).record


def _source_digest(request: DatasetRequest, memos: list[Callable[[], None]]) -> str | None:
    """Return the digest of the source's content, or None if it has plainly changed since it was staged."""
    if request.source is None or request.source_id:
        return request.source_id or request.generator_digest
    source, layout = locate(request), layout_of(request.layout)
    key = snapshot.key_for(source, request.settings_digest)
    if content := snapshot.content_if_unchanged(request.source_snapshot, key, source):
        return content
    listings: Listings = {}
    scanned = scan(source, listings) if source.is_dir() else None
    stamps = source_stamps(source, layout, request.origin, scanned)
    content = _content_of(request, source, stamps, memos)
    is_large = listings and len(stamps) > snapshot.FILES_AT_ONCE
    # A snapshot covers only the files that lie in the source's folder.
    if content and is_large and not any(layout.files_elsewhere(source, stamps)):
        memos.append(partial(snapshot.save, request.source_snapshot, key, content, listings, stamps))
    return content


def _content_of(
    request: DatasetRequest, source: Path, stamps: Stamps, memos: list[Callable[[], None]]
) -> str | None:
    header = read_header(request.source_manifest)
    if header and header.signature == signature(stamps):
        return header.content
    before = Manifest.load(request.source_manifest)
    if _sizes(before.stamps) != _sizes(stamps):
        return None
    now = before.refreshed(folder_of(source), stamps)
    memos.append(partial(now.save, request.source_manifest))
    return now.content


def _sizes(stamps: Stamps) -> dict[str, int]:
    return {path: size for path, (size, _, _) in stamps.items()}


def tree_of(request: DatasetRequest, digest: str) -> Path:
    return seal.place_for(request.cache / "trees", digest)


def root(request: DatasetRequest, record: DatasetRecord) -> Path:
    """Return the folder that the trainer reads. If it has moved, correct the absolute paths in it."""
    tree = tree_of(request, record.digest)
    with suppress(OSError):  # a cache that is read-only, or is being wiped
        for path, content in layout_of(request.layout).located_files(tree, tree).items():
            if not _has_content(tree / path, content) and seal.is_sealed(tree):
                seal.claim(tree)
                owned.write(tree / path, content)
    return tree


def _has_content(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def relocate(copy: Path, seen_at: Path) -> None:
    """Correct the absolute paths in our copy of a staged tree, which the trainer will see at `seen_at`."""
    for layout in LAYOUTS.values():
        for path, content in layout.located_files(copy, seen_at).items():
            owned.write(copy / path, content)


def damage(request: DatasetRequest, record: DatasetRecord) -> list[str]:
    """Return why no trainer may start on the staged tree, such as a missing or altered file."""
    tree, layout = root(request, record), layout_of(request.layout)
    if _has_unwanted_links(request, tree):
        return [f"{tree} was staged with hard links, through which a trainer could change the source"]
    try:
        found = seal.faults(tree, layout)
    except OSError as error:
        return [f"{error.filename or tree} cannot be read: {error.strerror}"]
    if found is None or not tree.is_dir():
        return [f"{tree} is not staged"]
    found |= {path: "is missing" for path in layout.required_files if not (tree / path).is_file()}
    return [f"{tree / path} {fault}" for path, fault in sorted(found.items())]


def _has_unwanted_links(request: DatasetRequest, tree: Path) -> bool:
    return not request.settings.hard_links and seal.may_hold_links(tree)


def bytes_needed(request: DatasetRequest) -> int:
    """Estimate generously what staging adds to the cache, apart from a hub source's own download."""
    if (record := known(request)) is not None:
        tree = tree_of(request, record.digest)
        if seal.is_sealed(tree) and tree.is_dir():
            return record.size if _has_unwanted_links(request, tree) else 0
        if record.transcoded:
            return record.size * _copies_of_a_transcoded_video(request)
        return 0 if request.settings.hard_links else record.size
    if request.source is None:
        made, cameras = request.generator, max(1, len(request.layout.cameras))
        pixels = made.clips * made.frames * made.size[0] * made.size[1] * cameras
        return int(pixels * GENERATED_BYTES_PER_PIXEL)
    try:
        return _bytes_for_source(request, locate(request))
    except (OSError, InputError):
        return 0  # staging meets the same fault, and explains it


def _copies_of_a_transcoded_video(request: DatasetRequest) -> int:
    """The store has one and the tree has another, unless a hard link joins them."""
    return 1 if request.settings.hard_links else 2


def _bytes_for_source(request: DatasetRequest, source: Path) -> int:
    layout, links = layout_of(request.layout), request.settings.hard_links
    sizes = _sizes(source_stamps(source, layout, request.origin))
    if not layout.has_clips:
        return 0 if links else sum(sizes.values())
    videos = {path: size for path, size in sizes.items() if is_video(path)}
    other_files = sum(sizes.values()) - sum(videos.values())
    if_unchanged = 0 if links else sum(videos.values())
    if not (videos and request.transcodes):
        return other_files + if_unchanged
    if_transcoded = _transcoded_size(folder_of(source), videos) * _copies_of_a_transcoded_video(request)
    return other_files + max(if_unchanged, if_transcoded)


def _transcoded_size(folder: Path, sizes: Mapping[str, int]) -> int:
    """Extrapolate from the headers of a few videos, by their share of all bytes."""
    from seatrial.video.reader import declared_pixels  # PyAV is slow to import

    sample = list(sizes)[:: math.ceil(len(sizes) / VIDEOS_SAMPLED)]
    pixels = sum(declared_pixels(folder / path) for path in sample)
    share = max(1, sum(sizes[path] for path in sample)) / max(1, sum(sizes.values()))
    return int(pixels * BYTES_PER_PIXEL / share)
