"""Hub assets: what is asked for, what it was resolved to, and whether the standard hub cache holds it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from seatrial import owned
from seatrial.files import stamp_of, value_digest
from seatrial.inputs.caches import hub_cache
from seatrial.plan.identity import assets_for
from seatrial.plan.matrix import Plan
from seatrial.plan.templates import render
from seatrial.records import Frozen, Record


class AssetRequest(Frozen):
    repo: str
    type: str
    revision: str
    files: list[str]
    ignore: list[str]
    answers_to: str | None = None
    """Another revision under which the trainer asks the offline cache for it."""

    @property
    def key(self) -> str:
        return value_digest(self.model_dump())[:16]

    @property
    def folder_name(self) -> str:
        """The name of the repo's folder in a hub cache."""
        return f"{self.type}s--{self.repo.replace('/', '--')}"

    def record_file(self, results: Path) -> Path:
        return results / "inputs" / f"asset-{self.key}.json"


class AssetRecord(Record):
    request: AssetRequest
    commit: str
    files: dict[str, tuple[int, str]]
    """Size and the hub's hash: SHA-256 for a large file, git's blob id for a small one."""

    @property
    def digest(self) -> str:
        """The digest of the files alone, so that a new commit with the same files trains nothing."""
        return value_digest(self.files)

    def storage(self, cache: Path) -> Path:
        return hub_cache(cache) / self.request.folder_name

    def snapshot(self, cache: Path) -> Path:
        return self.storage(cache) / "snapshots" / self.commit

    def blob(self, cache: Path, name: str) -> Path:
        return self.storage(cache) / "blobs" / self.files[name][1]

    def refs(self, cache: Path) -> list[Path]:
        """The files through which an offline client finds the commit."""
        names = {self.request.revision, self.request.answers_to or self.request.revision} - {self.commit}
        return [self.storage(cache) / "refs" / name for name in sorted(names)]

    def stamps_file(self, cache: Path) -> Path:
        return cache / "verified" / f"{self.request.key}-{self.commit}.json"


def asset_requests(plan: Plan) -> dict[str, AssetRequest]:
    """Return the assets that the plan's experiments need, by name."""
    wanted = {name for experiment in plan.settings.experiments for name in assets_for(plan, experiment)}
    context = {"options": plan.settings.options}
    requests = {}
    for name, asset in plan.recipe.assets.items():
        if name in wanted:
            revision = render(asset.revision, context)
            # Most trainers name no revision, and so ask for main.
            requests[name] = AssetRequest(
                repo=render(asset.repo, context),
                type=asset.type,
                revision=revision,
                files=asset.files,
                ignore=asset.ignore,
                answers_to=None if revision == "main" else "main",
            )
    return requests


def hasher_for(expected: str, size: int) -> "hashlib._Hash":
    """Return a new hash of the kind that `expected` is: SHA-256, or git's blob id."""
    return hashlib.sha256() if len(expected) == 64 else hashlib.sha1(b"blob %d\0" % size)


def has_hash(path: Path, expected: str) -> bool:
    with path.open("rb") as file:
        hasher = hasher_for(expected, path.stat().st_size)
        return hashlib.file_digest(file, lambda: hasher).hexdigest() == expected


def verified_stamps(record: AssetRecord, cache: Path) -> dict[str, list[int]]:
    """Return the size and times that each file had when its hash was last found right."""
    try:
        return dict(json.loads(record.stamps_file(cache).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def mark_verified(record: AssetRecord, cache: Path, stamps: dict[str, list[int]]) -> None:
    if not stamps:
        return
    file, before = record.stamps_file(cache), verified_stamps(record, cache)
    with suppress(OSError, owned.NotOursError):  # the files are then hashed again
        if before and not owned.is_ours(file):
            owned.adopt(file)
        owned.write(file, json.dumps(before | stamps))


def accept_links(record: AssetRecord, cache: Path) -> None:
    """Accept the new ctimes that hard links to the files have caused, so that they are not hashed again."""
    snapshot, verified = record.snapshot(cache), verified_stamps(record, cache)
    now = {name: stamp_of(f"{snapshot}/{name}") for name in verified}
    mark_verified(record, cache, {name: new for name, new in now.items() if new[:2] == verified[name][:2]})


def unstaged_files(record: AssetRecord, cache: Path) -> list[str]:
    """Return the files that are missing or wrong. Only those touched since their last check are hashed."""
    snapshot, verified, stamps = record.snapshot(cache), verified_stamps(record, cache), {}
    for name, (size, expected) in record.files.items():
        with suppress(OSError):
            stamp = stamp_of(f"{snapshot}/{name}")
            if stamp[0] == size and (verified.get(name) == stamp or has_hash(snapshot / name, expected)):
                stamps[name] = stamp
    mark_verified(record, cache, {name: new for name, new in stamps.items() if verified.get(name) != new})
    return [name for name in record.files if name not in stamps]


def asset_damage(record: AssetRecord, cache: Path) -> list[str]:
    repo = record.request.repo
    problems = [f"{repo}: {name} is missing or damaged" for name in unstaged_files(record, cache)]
    # Where the cache's refs point is no matter to a job, which has a view of its own.
    problems += [f"{repo}: the cache has no `{ref.name}`" for ref in record.refs(cache) if not ref.exists()]
    return problems
