"""The statistics that a dataset stores: whether trainers can read them, and whether they are true."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seatrial.datasets.findings import LEROBOT, DataFinding, UnreadableError, is_pointer
from seatrial.datasets.layouts.lerobot import contradictions, pixels, v2, v3
from seatrial.datasets.layouts.lerobot.columns import Column
from seatrial.datasets.layouts.lerobot.contradictions import Contradiction
from seatrial.datasets.layouts.lerobot.description import strict_json_fault
from seatrial.datasets.layouts.lerobot.metadata import (
    ACTION,
    EPISODE_STATS,
    EPISODE_TABLES,
    STATE,
    STATS,
    V2_1,
    V3,
    Dataset,
    Json,
    episode_name,
)
from seatrial.datasets.layouts.lerobot.motion import joint_names
from seatrial.datasets.layouts.lerobot.statistics import (
    BASIC_MEASURES,
    QUANTILES,
    Total,
    merging_fault,
    statistics_fault,
)
from seatrial.datasets.source.text_files import read_json
from seatrial.text import some

FIRST_LOOK_FRAMES, SECOND_LOOK_FRAMES = 24, 200
"""A camera whose statistics do not fit a few frames is measured on more, before they are called wrong."""
_MEASURE_AGAIN = "Compute the statistics again, as `seatrial transcode` does."
_COPY_IS_MEASURED = "A staged or transcoded copy has them measured anew."


@dataclass
class StatisticsReview:
    """What is wrong with the stored statistics, and so which of them a copy may keep."""

    findings: list[DataFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    totals: Json = field(default_factory=dict)
    """The entries of stats.json that can be read."""
    totals_hold: bool = False
    """Whether a copy with the same rows may keep stats.json as it is."""
    has_relative_actions: bool = False
    stale_columns: set[str] = field(default_factory=set)
    """The columns whose statistics are untrue for some episode."""
    cameras: dict[str, Json | None] = field(default_factory=dict)
    """Statistics of the whole dataset, for each camera whose episodes lack true ones; None if unknown."""


def review(
    dataset: Dataset, rows: Mapping[int, int], columns: Mapping[str, Column], cores: int
) -> StatisticsReview:
    """`rows` has the number of rows of each episode that could be read."""
    reviewer = _Reviewer(dataset, rows, columns)
    reviewer.read_totals()
    reviewer.read_episodes()
    reviewer.compare_with_rows()
    reviewer.compare_with_pixels(cores)
    return reviewer.result


def reading_findings(dataset: Dataset) -> list[DataFinding]:
    """Return only the faults of form, which need no row or frame to be read."""
    reviewer = _Reviewer(dataset, {}, {})
    reviewer.read_totals()
    reviewer.read_episodes()
    return reviewer.result.findings


def of_episodes(dataset: Dataset) -> Iterator[tuple[int, Json]]:
    """Yield each episode's number with its stored statistics."""
    return v3.episode_statistics(dataset) if dataset.version == V3 else v2.episode_statistics(dataset)


class _Reviewer:
    def __init__(self, dataset: Dataset, rows: Mapping[int, int], columns: Mapping[str, Column]) -> None:
        self.dataset, self.rows, self.columns = dataset, rows, columns
        self.features = dataset.features
        self.cameras = [*dataset.cameras, *(k for k, f in self.features.items() if f["dtype"] == "image")]
        self.joints = {key: joint_names(dataset, key, len(own.total["min"])) for key, own in columns.items()}
        self.episodes_file = EPISODE_TABLES.rstrip("/") if dataset.version == V3 else EPISODE_STATS
        self.merged: dict[str, Total] = defaultdict(lambda: Total(0))
        """The episodes' statistics of each feature, merged as lerobot merges them."""
        self.described: dict[str, set[int]] = defaultdict(set)
        """The episodes that have usable statistics of each feature."""
        self.untrue: dict[str, dict[int, Contradiction]] = defaultdict(dict)
        self.result = StatisticsReview()

    def _report(self, where: str, reason: str, stops: tuple[str, ...] = ()) -> None:
        self.result.findings.append(DataFinding(where, reason, "bad_metadata", stops, True, _MEASURE_AGAIN))

    def _is_there(self, path: str) -> bool:
        """lerobot needs one file of statistics in each version. GR00T computes its own, and needs none."""
        file, dataset = self.dataset.folder / path, self.dataset
        if file.is_file():
            return not is_pointer(file)  # which has a finding of its own
        if path != (EPISODE_STATS if dataset.version == V2_1 else STATS):
            return False
        if dataset.modality is not None and dataset.version != V3:
            self.result.notes.append(
                f"There is no {path}. GR00T needs none; lerobot's loader does, and a copy gets it."
            )
        else:
            self._report(path, "it is missing", (LEROBOT,))
        return False

    def read_totals(self) -> None:
        if not self._is_there(STATS):
            return
        try:
            stored = read_json(self.dataset.folder / STATS)
        except UnreadableError as error:
            self._report(STATS, error.finding.reason)
            return
        if not isinstance(stored, dict):
            self._report(STATS, "it does not map features to their statistics")
            return
        faults = {k: statistics_fault(k, self.features[k], stored[k]) for k in self.features if k in stored}
        fault = next(filter(None, faults.values()), None) or strict_json_fault(self.dataset.folder / STATS)
        if fault:
            self._report(STATS, fault)
        self.result.totals = {key: stored[key] for key in faults if not faults[key]}
        self.result.totals_hold = not fault
        self.result.has_relative_actions = _has_relative_actions(self.result.totals)
        if self.dataset.version != V2_1:
            self._note_missing_measures(
                {key: stored.get(key, {}) for key in self.columns if not faults.get(key)}
            )

    def _note_missing_measures(self, stored: Mapping[str, Json]) -> None:
        needed = (*BASIC_MEASURES, *QUANTILES) if self.dataset.version == V3 else BASIC_MEASURES
        # No policy normalises by the median.
        lacking = {key: [m for m in needed if m not in found and m != "q50"] for key, found in stored.items()}
        for measures in dict.fromkeys(tuple(measures) for measures in lacking.values() if measures):
            keys = some(key for key in lacking if tuple(lacking[key]) == measures)
            what = "quantiles" if set(measures) <= QUANTILES.keys() else "statistics"
            self.result.notes.append(
                f"{STATS} lacks the {what} {', '.join(measures)} of {keys}. A policy that normalises by "
                f"them, as pi0.5 does by q01 and q99, cannot train on it. {_COPY_IS_MEASURED}"
            )
            self.result.totals_hold = False

    def read_episodes(self) -> None:
        version = self.dataset.version
        if version != V3 and not (version == V2_1 and self._is_there(EPISODE_STATS)):
            return
        listed = set()
        for number, stored in of_episodes(self.dataset):
            listed.add(number)
            self._read_episode(number, {key: own for key, own in stored.items() if key in self.features})
        if version == V2_1:
            self._check_list(listed)

    def _read_episode(self, number: int, stored: Json) -> None:
        faults, stops = [], False
        for key, own in stored.items():
            unmergeable = merging_fault(key, self.features[key], own)
            if fault := statistics_fault(key, self.features[key], own) or unmergeable:
                faults.append(fault)
                stops |= bool(unmergeable)
            else:
                self._take_in(number, key, own)
        # The loader of v2.1 merges the episodes' statistics, so one bad episode spoils them all.
        if faults and self.dataset.version == V2_1:
            reason = f"in {EPISODE_STATS}, {some(faults, 3)}"
            self._report(episode_name(number), reason, (LEROBOT,) if stops else ())

    def _take_in(self, number: int, key: str, stored: Json) -> None:
        if number not in self.rows or not (key in self.columns or key in self.cameras):
            return
        self.described[key].add(number)
        self.merged[key].add(stored)
        column = self.columns.get(key)
        if column and number in column.places:
            found = contradictions.with_rows(stored, column.of_episode(number), self.joints[key])
            if found:
                self.untrue[key][number] = found

    def _check_list(self, listed: set[int]) -> None:
        episodes = self.dataset.episodes
        if absent := [episode.name for episode in episodes if episode.number not in listed]:
            self._report(EPISODE_STATS, f"it has no statistics for {some(absent)}", (LEROBOT,))
        elif fault := strict_json_fault(self.dataset.folder / EPISODE_STATS):
            self.result.findings.append(DataFinding(EPISODE_STATS, fault, "strict_json", (LEROBOT,), True))
        elif gone := sorted(listed - {episode.number for episode in episodes}):
            reason = f"it still has statistics of episode {some(gone)}, which lerobot takes into its own"
            self._report(EPISODE_STATS, reason)
        elif lacking := [key for key in self.columns if not self.described[key]]:
            self.result.notes.append(
                f"{EPISODE_STATS} has no usable statistics of {some(lacking)}, so lerobot cannot normalise "
                f"that. {_COPY_IS_MEASURED}"
            )

    def compare_with_rows(self) -> None:
        for key, column in self.columns.items():
            if self.untrue[key]:
                self.result.stale_columns.add(key)
                self._report_untrue_episodes(key, column)
            if key == ACTION and self.result.has_relative_actions:
                self.result.notes.append(
                    f"{STATS} counts more actions than there are rows, as it does for relative actions. "
                    "Those statistics were not checked, and a copy keeps them."
                )
            elif key in self.result.totals and len(column.places) == len(self.dataset.episodes):
                stored = self.result.totals[key]
                if found := contradictions.with_rows(stored, column.total, self.joints[key], column.sample):
                    self._report_contradiction(STATS, key, found)
                    self.result.totals_hold = False

    def _report_untrue_episodes(self, key: str, column: Column) -> None:
        """Only the loader of v2.1 normalises by the episodes' statistics, and only once they are merged."""
        untrue, merged = self.untrue[key], self.merged[key].result()
        is_used = self.dataset.version == V2_1 and self.described[key] == column.places.keys()
        overall = (
            contradictions.with_rows(merged, column.total, self.joints[key]) if is_used and merged else None
        )
        first, *others = untrue
        detail = f"in {episode_name(first)}, {untrue[first].detail}"
        if others:
            detail += f"; likewise in {some(map(episode_name, others), 3)}"
        is_grave = overall is not None and overall.is_grave
        self._report_contradiction(self.episodes_file, key, Contradiction(detail, is_grave))

    def _report_contradiction(self, file: str, key: str, found: Contradiction) -> None:
        if found.is_grave:
            self._report(file, f"its statistics of {key} are not those of the data: {found.detail}")
        else:
            self.result.notes.append(
                f"The statistics of {key} in {file} do not fit the data: {found.detail}. {_COPY_IS_MEASURED}"
            )

    def compare_with_pixels(self, cores: int) -> None:
        coloured = [camera for camera in self.cameras if not self.dataset.is_depth(camera)]
        measured = pixels.measure(self.dataset, self.rows, coloured, FIRST_LOOK_FRAMES, cores)
        doubted = [camera for camera in measured if self._camera_contradictions(camera, measured[camera])]
        measured |= pixels.measure(self.dataset, self.rows, doubted, SECOND_LOOK_FRAMES, cores)
        for camera in self.cameras:
            untrue = self._camera_contradictions(camera, measured[camera]) if camera in doubted else {}
            if untrue:
                self._report_contradiction(" and ".join(untrue), camera, next(iter(untrue.values())))
            if STATS in untrue:
                self.result.totals_hold = False
            if self.episodes_file in untrue or self.described[camera] != self.rows.keys():
                self.result.cameras[camera] = self._true_totals(camera, STATS in untrue, measured.get(camera))

    def _camera_contradictions(self, camera: str, measured: pixels.Pixels) -> dict[str, Contradiction]:
        """Return them by file. Statistics of more or fewer episodes than were measured are not judged."""
        stored = {}
        if len(self.rows) == len(self.dataset.episodes):
            stored[STATS] = self.result.totals.get(camera)
        if self.described[camera] == self.rows.keys():
            stored[self.episodes_file] = self.merged[camera].result()
        found = {file: own and contradictions.with_pixels(own, measured) for file, own in stored.items()}
        return {file: own for file, own in found.items() if isinstance(own, Contradiction)}

    def _true_totals(self, camera: str, are_untrue: bool, measured: pixels.Pixels | None) -> Json | None:
        """Return the camera's entry of stats.json if episodes can take it as theirs, or else the measured."""
        stored = None if are_untrue else self.result.totals.get(camera)
        if stored and not merging_fault(camera, self.features[camera], stored | {"count": [1]}):
            return dict(stored)
        return measured.statistics if measured else None


def _has_relative_actions(totals: Json) -> bool:
    """lerobot measures relative actions over every chunk of actions, and so counts each row many times."""

    def count(key: str) -> Any:
        return np.sum(np.array(totals[key]["count"], float))

    try:
        return bool(count(ACTION) > count(STATE))
    except (LookupError, TypeError, ValueError):
        return False
