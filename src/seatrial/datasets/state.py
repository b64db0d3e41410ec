"""Whether a dataset is known and staged. Every Snakefile parse asks, so this imports nothing heavy."""

from contextlib import suppress
from pathlib import Path

from seatrial.config.dataset import Layout
from seatrial.config.encoding import is_video
from seatrial.datasets.listfile import TRAINER_LIST, choose_list, read_list, write_trainer_list
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source import snapshot
from seatrial.datasets.source.files import TRAINER_STATISTICS, folder_of, locate, source_stamps
from seatrial.datasets.source.manifest import Listings, Manifest, Stamps, read_header, scan, signature
from seatrial.errors import InputError
from seatrial.files import value_digest

# Detailed footage at the default settings; plain scenes take a fifth of it.
BYTES_PER_PIXEL = 0.3
VIDEOS_SAMPLED = 16
SNAPSHOT = "source.snapshot"
UNSEALED: dict[Layout, tuple[str, ...]] = {"video_list": (TRAINER_LIST,), "lerobot": TRAINER_STATISTICS}
"""The files of a tree that are rewritten after it is sealed."""
TRAINERS_OWN: dict[Layout, tuple[str, ...]] = {"lerobot": ("meta/",), "files": ("",)}
"""The folders in which trainers keep files of their own, such as an index."""


def known(request: DatasetRequest) -> DatasetRecord | None:
    """Return the record, if the source's content and the settings are those recorded. No cache is needed."""
    record = DatasetRecord.find(request.record_file)
    if record is None or record.settings_digest != request.settings_digest:
        return None
    if record.corrupt and not request.settings.skip_bad_clips:
        return None
    try:
        return record if _source_digest(request) == record.source_digest else None
    except (OSError, InputError):
        return None  # staging meets the same fault, and explains it


def _source_digest(request: DatasetRequest) -> str | None:
    if request.source is None or request.source_id:
        return request.source_id or request.generator_digest
    source = locate(request)
    key, snapshot_file = value_digest([str(source), request.settings_digest]), request.records / SNAPSHOT
    if content := snapshot.content_if_unchanged(snapshot_file, key, source):
        return content
    listings: Listings = {}
    scanned = scan(source, seen=listings) if source.is_dir() else None
    stamps = source_stamps(source, request.layout.layout, request.origin, scanned)
    content = _content_of(request, source, stamps)
    # A list may name videos outside the folder, which are not in its listings.
    worth_it = listings and len(stamps) > snapshot.FILES_AT_ONCE
    if content and worth_it and not _names_others(request, source, stamps):
        with suppress(OSError):
            snapshot.save(snapshot_file, key, content, listings, stamps)
    return content


def _names_others(request: DatasetRequest, source: Path, stamps: Stamps) -> bool:
    listed = request.layout.layout == "video_list" and choose_list(source, stamps)
    return bool(listed) and any(path[0] == "/" for path, _ in read_list(source / str(listed)))


def _content_of(request: DatasetRequest, source: Path, stamps: Stamps) -> str | None:
    header = read_header(request.source_manifest)
    if header and header.signature == signature(stamps):
        return header.content
    before = Manifest.load(request.source_manifest)
    if _sizes(before.stamps) != _sizes(stamps):
        return None
    now = before.refreshed(folder_of(source), stamps)
    with suppress(OSError):
        now.save(request.source_manifest)
    return now.content


def _sizes(stamps: Stamps) -> dict[str, int]:
    return {path: value[0] for path, value in stamps.items()}


def tree_of(request: DatasetRequest, digest: str) -> Path:
    return request.cache / "trees" / digest[:16]


def seal_of(tree: Path) -> Path:
    """Return the path of the manifest that is written last: without it a tree does not count."""
    return tree.with_name(f"{tree.name}.jsonl")


def root(request: DatasetRequest, record: DatasetRecord) -> Path:
    """Return the folder that the trainer reads."""
    tree = tree_of(request, record.digest)
    if request.layout.layout == "video_list":
        with suppress(OSError):  # not staged yet
            write_trainer_list(tree)
    return tree


def tree_stamps(tree: Path, layout: Layout) -> Stamps:
    stamps = scan(tree) if tree.is_dir() else {}
    for rewritten in UNSEALED.get(layout, ()):
        stamps.pop(rewritten, None)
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
    found = {path: "is missing" for path in sealed.stamps if path not in stamps}
    for path, (size, _, _) in stamps.items():
        if path not in sealed.stamps:
            if not path.startswith(TRAINERS_OWN.get(layout, ())):
                found[path] = "does not belong there"
        elif size != sealed.stamps[path][0]:
            found[path] = f"has {size:,} bytes in place of {sealed.stamps[path][0]:,}"
    same_size = {path: value for path, value in stamps.items() if path in sealed.stamps and path not in found}
    now = sealed.refreshed(tree, same_size)
    found |= {path: "was altered" for path, digest in now.digests.items() if digest != sealed.digests[path]}
    if not found and now.stamps != sealed.stamps:
        with suppress(OSError):
            now.save(seal_of(tree))
    return found


def damage(request: DatasetRequest, record: DatasetRecord) -> list[str]:
    """Return what is missing, truncated or altered in the staged tree; empty means staged."""
    tree = root(request, record)
    try:
        found = faults(tree, request.layout.layout)
    except OSError as error:
        return [f"{error.filename or tree} cannot be read: {error.strerror}"]
    if found is None or not tree.is_dir():
        return [f"{tree} is not staged"]
    if request.layout.layout == "lerobot" and record.checks and not (tree / TRAINER_STATISTICS[0]).is_file():
        found[TRAINER_STATISTICS[0]] = "is missing"
    return [f"{tree / path} {fault}" for path, fault in sorted(found.items())]


def bytes_needed(request: DatasetRequest) -> int:
    """Estimate generously what staging adds to the cache, apart from a hub source's own download."""
    record = known(request)
    if record is not None:
        return 0 if seal_of(tree_of(request, record.digest)).exists() else record.size
    if request.source is None and request.layout.layout != "files":
        made = request.generator
        pixels = made.clips * made.frames * made.size[0] * made.size[1] * max(1, len(request.layout.cameras))
        return int(2 * pixels * BYTES_PER_PIXEL)
    try:
        sizes = _sizes(source_stamps(locate(request), request.layout.layout, request.origin))
    except (OSError, InputError):
        return 0
    if request.layout.layout == "files":
        return 0  # they are linked
    videos = [path for path in sizes if is_video(path)]
    copied = sum(size for path, size in sizes.items() if not is_video(path))
    if not (videos and request.transcodes):
        return copied
    from seatrial.video.reader import declared_pixels  # heavy, and only preflight comes here

    sample = videos[:: -(-len(videos) // VIDEOS_SAMPLED)]
    pixels = sum(declared_pixels(folder_of(locate(request)) / path) for path in sample)
    share = max(1, sum(sizes[path] for path in sample)) / max(1, sum(sizes[path] for path in videos))
    return copied + int(pixels * BYTES_PER_PIXEL / share)
