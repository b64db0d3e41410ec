"""GR00T's modality.json, which says what the columns and cameras mean."""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise

from seatrial.datasets.findings import GROOT, DataFinding, UnreadableError
from seatrial.datasets.layouts.lerobot.metadata import ACTION, MODALITY, STATE, Dataset, Json
from seatrial.datasets.source.text_files import read_json

COLUMNS = {"state": STATE, "action": ACTION}
SECTIONS = (*COLUMNS, "video", "annotation")
MOST_JOINTS = 10_000
"""A slice that is absurdly long must not fill the memory."""


def read(dataset: Dataset, paths: Collection[str]) -> None:
    """Give the dataset its modality.json, or a finding if that is unusable; only GR00T needs it."""
    if MODALITY not in paths:
        return
    try:
        found = read_json(dataset.folder / MODALITY)
    except UnreadableError as error:
        dataset.findings.append(error.finding._replace(clip=MODALITY, stops=(GROOT,)))
        return
    if isinstance(found, dict) and all(_maps_names_to_objects(found.get(name) or {}) for name in SECTIONS):
        dataset.modality = found
    else:
        reason = f"each of {', '.join(SECTIONS)} must map names to objects"
        dataset.findings.append(DataFinding(MODALITY, reason, "modality", (GROOT,)))


def _maps_names_to_objects(section: object) -> bool:
    return isinstance(section, dict) and all(isinstance(entry, dict) for entry in section.values())


def _section(dataset: Dataset, name: str) -> dict[str, Json]:
    return (dataset.modality or {}).get(name) or {}


def _keys(dataset: Dataset, section: str, default: str) -> dict[str, str]:
    """Return the feature that each entry of a section stands for. `default` is a pattern for its name."""
    entries = _section(dataset, section).items()
    return {name: str(entry.get("original_key") or default.format(name)) for name, entry in entries}


def cameras(dataset: Dataset) -> dict[str, str]:
    return _keys(dataset, "video", "observation.images.{}")


def annotations(dataset: Dataset) -> dict[str, str]:
    """Return the column of task indices that each annotation names."""
    return _keys(dataset, "annotation", "annotation.{}")


def joint_columns(dataset: Dataset) -> set[str]:
    named = (_keys(dataset, section, column).values() for section, column in COLUMNS.items())
    return {STATE, ACTION}.union(*named)


def _span(entry: Json) -> range | None:
    start, end = entry.get("start"), entry.get("end")
    return range(start, end) if type(start) is int and type(end) is int and 0 <= start < end else None


def gripper_joints(dataset: Dataset, column: str) -> set[int]:
    section = "state" if column == STATE else "action"
    keys = _keys(dataset, section, column)
    groups = [
        entry
        for name, entry in _section(dataset, section).items()
        if "grip" in name.lower() and keys[name] == column
    ]
    return {joint for entry in groups for joint in (_span(entry) or range(0))[:MOST_JOINTS]}


def width_of(feature: Json) -> int | None:
    shape = feature.get("shape")
    return math.prod(shape) if isinstance(shape, list) and all(type(n) is int for n in shape) else None


def problems(dataset: Dataset, columns: Collection[str]) -> Iterator[DataFinding]:
    """Compare modality.json with the features, and with the columns that the tables have.

    The trainer's own config chooses among a section's entries, so only a section with no sound entry is
    certain to stop it.
    """
    if dataset.modality is None:
        return
    for section in SECTIONS:
        entries = _section(dataset, section)
        faults = {name: fault for name in entries if (fault := _fault(dataset, section, name, columns))}
        stops = (GROOT,) if len(faults) == len(entries) and section != "annotation" else ()
        for name, fault in faults.items():
            yield DataFinding(MODALITY, f"{section}.{name} {fault}", "modality", stops)
        if section in COLUMNS and not entries:
            yield DataFinding(MODALITY, f"it has no `{section}` groups", "modality")


def _fault(dataset: Dataset, section: str, name: str, columns: Collection[str]) -> str | None:
    features = dataset.features
    if section == "video":
        if (key := cameras(dataset)[name]) in dataset.cameras:
            return None
        return f"names {key}, which is no video of the dataset; it has {', '.join(dataset.cameras) or 'none'}"
    key = _keys(dataset, section, COLUMNS.get(section, "annotation.{}"))[name]
    if key not in (columns or features):
        return f"names the column {key}, which the tables lack"
    if section == "annotation":
        return None
    if key not in features:
        return f"names {key}, which is not among the features"
    span, width = _span(_section(dataset, section)[name]), width_of(features[key])
    if span is None:
        return "needs whole numbers `start` and `end`, with 0 <= start < end"
    if width is not None and span.stop > width:
        return f"takes {span.start}:{span.stop} of {key}, which has {width} values"
    return None


def overlaps(dataset: Dataset) -> Iterator[str]:
    """Yield a note for groups that share joints: some datasets mean that, and in others it is a slip."""
    for section, column in COLUMNS.items():
        keys = _keys(dataset, section, column)
        spans = sorted(
            (keys[name], span.start, span.stop, name)
            for name, entry in _section(dataset, section).items()
            if (span := _span(entry))
        )
        for (key, _, end, name), (next_key, start, _, next_name) in pairwise(spans):
            if key == next_key and start < end:
                yield f"In {MODALITY}, {section}.{name} and {section}.{next_name} share joints."
