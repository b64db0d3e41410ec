"""Labelled videos: a `path label` list, Something-Something v2, or a folder for each class."""

import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from seatrial.datasets.findings import DataFinding
from seatrial.datasets.layouts.video_list.listfile import read_list
from seatrial.datasets.source.clips import Clip, Listing, Video, unique_name
from seatrial.datasets.source.text_files import read_json, stem, tidy
from seatrial.errors import InputError
from seatrial.video.facts import is_video

MAX_NAME = 200
SSV2_FILE = re.compile(
    r"(?:.*/)?(?:something-something-v2-)?(labels|train|validation|test)\.json", re.IGNORECASE
)

Rows = list[tuple[str, int]]


def list_clips(folder: Path, paths: Collection[str], list_file: str | None) -> Listing:
    """Label the videos by `list_file`, or else by Something-Something's files, or else by their folders."""
    videos = sorted(filter(is_video, paths))
    listing = Listing([], [], [])
    splits = {match[1].lower(): match[0] for match in map(SSV2_FILE.fullmatch, paths) if match}
    if list_file:
        rows = read_list(folder / list_file)
        return _labelled(folder, rows, videos, listing, f"it is not in {tidy(list_file)}")
    if "labels" in splits and "train" in splits:
        rows = _something_something(folder, splits, videos, listing)
        return _labelled(folder, rows, videos, listing, f"it is not in {tidy(splits['train'])}")
    classes = {name: label for label, name in enumerate(sorted({path.rpartition("/")[0] for path in videos}))}
    listing.notes.append(f"No list of labels was found, so each folder is a class ({len(classes)} in all).")
    return _labelled(
        folder, [(path, classes[path.rpartition("/")[0]]) for path in videos], videos, listing, ""
    )


def _something_something(folder: Path, splits: dict[str, str], videos: list[str], listing: Listing) -> Rows:
    labels, train = (read_json(folder / splits[name]) for name in ("labels", "train"))
    by_id = {stem(path).rpartition("/")[2]: path for path in videos}
    rows = []
    try:
        classes = {_unbracketed(template): int(label) for template, label in labels.items()}
        for entry in train:
            name, template = str(entry["id"]), _unbracketed(entry["template"])
            if name not in by_id:
                listing.left_out.append(DataFinding(name, "it has a label but no video"))
            elif template not in classes:
                listing.left_out.append(
                    DataFinding(name, f"its template {template!r} is not among the labels")
                )
                videos.remove(by_id.pop(name))
            else:
                rows.append((by_id[name], classes[template]))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise InputError(
            f"{folder / splits['labels']} must map templates to numbers, and {splits['train']} must list "
            "objects with `id` and `template`, as in Something-Something v2. Fetch the label files again."
        ) from None
    return rows


def _unbracketed(template: str) -> str:
    return template.replace("[", "").replace("]", "").strip().lower()


def _labelled(folder: Path, rows: Rows, videos: list[str], listing: Listing, unlisted: str) -> Listing:
    """Add a clip for each row. A video that no row names is left out, with the reason `unlisted`."""
    by_name = {tidy(path): path for path in videos}
    present = set(videos)
    labels: dict[str, int] = {}
    for listed, label in rows:
        path = listed if listed in present else by_name.get(tidy(listed))
        if path is None:
            listing.left_out.append(DataFinding(tidy(listed), "it is listed, but there is no such file"))
        elif path in labels:
            reason = f"it is listed again, with label {label}; the first row is kept"
            listing.left_out.append(DataFinding(tidy(listed), reason, "ambiguous"))
        else:
            labels[path] = label
    listing.left_out.extend(
        DataFinding(tidy(path), unlisted, "unlisted") for path in videos if path not in labels
    )
    # Names start below the folder that all videos share, so that they do not tell where the source lies.
    whole = {path: path if path[0] == "/" else f"{folder}/{path}" for path in labels}
    parents = {path.rpartition("/")[0] or "/" for path in whole.values()}
    shared = len(os.path.commonpath(parents or {"/"}).rstrip("/")) + 1
    taken: set[str] = set()
    for path in sorted(labels, key=whole.__getitem__):
        name = unique_name(_plain(stem(whole[path][shared:])), taken)
        listing.clips.append(Clip(name, "", (Video(path, f"videos/{name}.mp4"),), label=labels[path]))
    return listing


def _plain(name: str) -> str:
    """Return a name in ASCII with no space: the trainer splits its list at spaces, in any locale."""
    letters = unicodedata.normalize("NFKD", tidy(name)).encode("ascii", errors="ignore").decode()
    return re.sub(r"[^\w.-]", "_", letters.replace("/", "__"))[-MAX_NAME:].lstrip(".") or "clip"
