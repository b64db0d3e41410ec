"""Matching files into clips: in the tree itself, in a folder for each scene, or in any footage."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from seatrial.config.dataset import DatasetLayout
from seatrial.datasets.findings import CORRUPT, POINTER, PULL, DataFinding, UnreadableError
from seatrial.datasets.source.clips import Clip, Listing, Video, unique_name
from seatrial.datasets.source.text_files import read_text, stem, tidy
from seatrial.errors import InputError
from seatrial.text import counted
from seatrial.video.facts import is_video

DEFAULT_CAMERA = "camera_front_wide_120fov"
ROLES = ("video", "hdmap", "caption")
SCENE_FILE = re.compile(r"(?P<scene>.+)/(?P<camera>[^/]+)_(?P<role>rgb|hdmap|prompt)\.\w+", re.IGNORECASE)
SCENE_ROLES = {"rgb": "video", "hdmap": "hdmap", "prompt": "caption"}
SCENE_PROMPT = ".prompt.txt"
MAX_NAME_BYTES = 200


class ClipFile(NamedTuple):
    """A clip's video, hdmap or caption."""

    camera: str
    name: str
    role: str
    path: str


def has_paired_videos(paths: Collection[str]) -> bool:
    """Tell whether any video is named as one of a clip's pair, in either arrangement."""
    return any(part.role != "caption" for parts in (_tree_parts, _scene_parts) for part in parts(paths))


def list_clips(folder: Path, paths: Collection[str], layout: DatasetLayout) -> Listing:
    for arrangement in (_tree_parts, _scene_parts):
        parts = list(arrangement(paths))
        roles = {part.role for part in parts}
        if roles - {"caption"} and (len(roles) > 1 or not layout.complete_footage):
            return _matched(folder, paths, parts, layout.cameras)
    if layout.complete_footage:
        return _footage(folder, paths, layout.cameras or (DEFAULT_CAMERA,))
    raise InputError(
        f"{folder} holds neither video/<camera>/<clip>.mp4 with hdmap/ and caption/ beside it, nor "
        "<scene>/<camera>_rgb.mp4 with _hdmap.mp4 and _prompt.txt. Correct the dataset's path or subpath."
    )


def _fits(role: str, path: str) -> bool:
    return path.lower().endswith(".txt") if role == "caption" else is_video(path)


def _flat(name: str) -> str:
    return tidy(name).replace("/", "__")


def _tree_parts(paths: Collection[str]) -> Iterator[ClipFile]:
    for path in paths:
        steps = path.split("/", 2)
        if len(steps) == 3 and (role := steps[0].lower()) in ROLES and _fits(role, path):
            yield ClipFile(tidy(steps[1]), _flat(stem(steps[2])), role, path)


def _scene_parts(paths: Collection[str]) -> Iterator[ClipFile]:
    found = [match for match in map(SCENE_FILE.fullmatch, paths) if match]
    scenes = {match["scene"] for match in found}
    # A scene is named after its own folder, or after its whole path if two folders share a name.
    names_differ = len({scene.rpartition("/")[2] for scene in scenes}) == len(scenes)
    for match in found:
        role, scene = SCENE_ROLES[match["role"].lower()], match["scene"]
        if _fits(role, match[0]):
            name = scene.rpartition("/")[2] if names_differ else scene
            yield ClipFile(tidy(match["camera"]), _flat(name), role, match[0])


def _scene_prompt(video: str, paths: Collection[str]) -> list[str]:
    """Return the caption for all of a scene's cameras, in the scene's folder or beside it."""
    scene = video.rpartition("/")[0]
    places = (f"{scene}/{scene.rpartition('/')[2]}{SCENE_PROMPT}", f"{scene}{SCENE_PROMPT}")
    return [place for place in places if place in paths][:1]


def _matched(
    folder: Path, paths: Collection[str], parts: list[ClipFile], cameras: tuple[str, ...]
) -> Listing:
    groups: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: {role: [] for role in ROLES})
    for part in parts:
        groups[part.camera, part.name][part.role].append(part.path)
    present = sorted({camera for camera, _ in groups})
    if absent := [camera for camera in cameras if camera not in present]:
        raise InputError(
            f"{folder} has no clips for {', '.join(absent)}, which the recipe reads. "
            f"It has {', '.join(present)}. Rename the files, or change `dataset.cameras` in the recipe."
        )
    listing = Listing([], [], [])
    if cameras and (unread := [camera for camera in present if camera not in cameras]):
        listing.notes.append(f"Not staged, since the recipe does not read them: {', '.join(unread)}.")
    for (camera, name), files in sorted(groups.items()):
        if camera in (cameras or present):
            if files["video"] and not files["caption"]:
                files["caption"] = _scene_prompt(files["video"][0], paths)
            _add_clip(listing, folder, camera, name, files)
    return listing


def _add_clip(listing: Listing, folder: Path, camera: str, name: str, files: dict[str, list[str]]) -> None:
    """List the clip if it has exactly one file for each role, and else leave it out."""
    title = f"{camera}/{name}"
    if lacking := [role for role in ROLES if not files[role]]:
        listing.left_out.append(DataFinding(title, f"it has no {' and no '.join(lacking)}"))
    elif twins := [path for role in ROLES if len(files[role]) > 1 for path in files[role]]:
        reason = f"several files have its name: {tidy(', '.join(twins))}"
        listing.left_out.append(DataFinding(title, reason, "ambiguous"))
    elif (caption := _caption(folder, files["caption"][0], title, listing)) is not None:
        listing.clips.append(Clip(name, camera, _pair(files["video"][0], files["hdmap"][0], title), caption))


def _pair(video: str, hdmap: str | None, title: str) -> tuple[Video, Video]:
    """With no hdmap, the video's edge map stands in. A map stands still whenever the car does."""
    return (
        Video(video, f"video/{title}.mp4"),
        Video(hdmap or video, f"hdmap/{title}.mp4", "hdmap", edges=hdmap is None, may_stand_still=True),
    )


def _caption(folder: Path, path: str, title: str, listing: Listing) -> str | None:
    """Return the caption's text, or else leave the clip out."""
    try:
        return read_text(folder / path)
    except UnreadableError as error:
        reason = f"{tidy(path)}: {error.finding.reason}"
        if error.finding.reason == POINTER:
            reason += PULL
        listing.left_out.append(DataFinding(title, reason, CORRUPT, advice=error.finding.advice))
        return None


def _footage(folder: Path, paths: Collection[str], cameras: tuple[str, ...]) -> Listing:
    texts = {tidy(stem(path)): path for path in paths if _fits("caption", path)}
    listing = Listing(
        [], [], ["The source is plain footage: each hdmap is an edge map derived from its video."]
    )
    taken: set[str] = set()
    without_caption = 0
    for path in sorted(filter(is_video, paths), key=tidy):
        short = _flat(stem(path)).encode()[-MAX_NAME_BYTES:].decode(errors="ignore").lstrip(".")
        name = unique_name(short, taken)
        if beside := texts.get(tidy(stem(path))):
            caption = _caption(folder, beside, name, listing)
        else:
            caption = " ".join(re.split(r"[\s_-]+", tidy(stem(path)).rpartition("/")[2])).strip() + "\n"
            without_caption += 1
        if caption is not None:
            listing.clips.extend(
                Clip(name, camera, _pair(path, None, f"{camera}/{name}"), caption) for camera in cameras
            )
    if without_caption:
        listing.notes.append(f"The file name is the caption of {counted(without_caption, 'clip')}.")
    return listing
