"""The video/caption/hdmap tree, and the sources that are rearranged into it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from seatrial.config.dataset import DatasetLayout
from seatrial.config.encoding import is_video
from seatrial.datasets.findings import CORRUPT, PULL, Finding, UnreadableError
from seatrial.datasets.request import DEFAULT_CAMERA
from seatrial.datasets.source.clips import Clip, Listing, Video, unique_name
from seatrial.datasets.text import counted, read_text, stem, tidy
from seatrial.errors import InputError

ROLES = ("video", "hdmap", "caption")
SCENE_FILE = re.compile(r"(?P<scene>.+)/(?P<camera>[^/]+)_(?P<role>rgb|hdmap|prompt)\.\w+", re.IGNORECASE)
SCENE_ROLES = {"rgb": "video", "hdmap": "hdmap", "prompt": "caption"}
SCENE_PROMPT = ".prompt.txt"
MAX_NAME_BYTES = 200


class Part(NamedTuple):
    camera: str
    name: str
    role: str
    path: str


def caption_target(clip: Clip) -> str:
    return f"caption/{clip.camera}/{clip.name}.txt"


def recognises(paths: Collection[str]) -> bool:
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


def _tree_parts(paths: Collection[str]) -> Iterator[Part]:
    for path in paths:
        steps = path.split("/", 2)
        if len(steps) == 3 and (role := steps[0].lower()) in ROLES and _fits(role, path):
            yield Part(tidy(steps[1]), _flat(stem(steps[2])), role, path)


def _scene_parts(paths: Collection[str]) -> Iterator[Part]:
    found = [match for match in map(SCENE_FILE.fullmatch, paths) if match]
    scenes = {match["scene"] for match in found}
    # A scene goes by its own folder's name, wherever that lies, unless two share one.
    apart = len({scene.rpartition("/")[2] for scene in scenes}) == len(scenes)
    for match in found:
        role, scene = SCENE_ROLES[match["role"].lower()], match["scene"]
        if _fits(role, match[0]):
            yield Part(
                tidy(match["camera"]), _flat(scene.rpartition("/")[2] if apart else scene), role, match[0]
            )


def _scene_prompt(video: str, paths: Collection[str]) -> list[str]:
    """Return the caption for all of a scene's cameras, in the scene's folder or beside it."""
    scene = video.rpartition("/")[0]
    places = (f"{scene}/{scene.rpartition('/')[2]}{SCENE_PROMPT}", f"{scene}{SCENE_PROMPT}")
    return [place for place in places if place in paths][:1]


def _matched(folder: Path, paths: Collection[str], parts: list[Part], cameras: tuple[str, ...]) -> Listing:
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
        if cameras and camera not in cameras:
            continue
        if files["video"] and not files["caption"]:
            files["caption"] = _scene_prompt(files["video"][0], paths)
        if lacking := [role for role in ROLES if not files[role]]:
            listing.left_out.append(Finding(f"{camera}/{name}", f"it has no {' and no '.join(lacking)}"))
        elif twins := [path for role in ROLES if len(files[role]) > 1 for path in files[role]]:
            reason = f"several files have its name: {tidy(', '.join(twins))}"
            listing.left_out.append(Finding(f"{camera}/{name}", reason, "ambiguous"))
        else:
            videos = [Video(files[role][0], f"{role}/{camera}/{name}.mp4", role) for role in ROLES[:2]]
            if (caption := _caption(folder, files["caption"][0], f"{camera}/{name}", listing)) is not None:
                listing.clips.append(Clip(name, camera, tuple(videos), caption))
    return listing


def _caption(folder: Path, path: str, title: str, listing: Listing) -> str | None:
    """Return the caption's text, or else leave the clip out."""
    try:
        return read_text(folder / path)
    except UnreadableError as error:
        reason = f"{tidy(path)}: {error.finding.reason}{PULL}"
        listing.left_out.append(Finding(title, reason, CORRUPT))
        return None


def _footage(folder: Path, paths: Collection[str], cameras: tuple[str, ...]) -> Listing:
    texts = {tidy(stem(path)): path for path in paths if _fits("caption", path)}
    listing = Listing(
        [], [], ["The source is plain footage: each hdmap is an edge map derived from its video."]
    )
    taken: set[str] = set()
    named = 0
    for path in sorted(filter(is_video, paths), key=tidy):
        short = _flat(stem(path)).encode()[-MAX_NAME_BYTES:].decode(errors="ignore").lstrip(".")
        name = unique_name(short, taken)
        if beside := texts.get(tidy(stem(path))):
            caption = _caption(folder, beside, name, listing)
        else:
            caption = " ".join(re.split(r"[\s_-]+", tidy(stem(path)).rpartition("/")[2])).strip() + "\n"
            named += 1
        for camera in cameras if caption is not None else ():
            video = Video(path, f"video/{camera}/{name}.mp4")
            hdmap = Video(path, f"hdmap/{camera}/{name}.mp4", "hdmap", edges=True)
            listing.clips.append(Clip(name, camera, (video, hdmap), caption))
    if named:
        listing.notes.append(f"The file name is the caption of {counted(named, 'clip')}.")
    return listing
