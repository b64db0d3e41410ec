"""The statistics of a copy, which are kept where its rows are the source's and else measured."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from seatrial.datasets.layouts.lerobot import statistics, stored_statistics
from seatrial.datasets.layouts.lerobot.copy import Copy, KeptEpisode
from seatrial.datasets.layouts.lerobot.metadata import ACTION, V3, Json
from seatrial.datasets.layouts.lerobot.tables import values_of


@dataclass
class CopyStatistics:
    copy: Copy

    @cached_property
    def _stored_statistics(self) -> dict[int, str]:
        """The source's statistics by episode number, as JSON text, which takes a fraction of the memory."""
        return {
            number: json.dumps(found) for number, found in stored_statistics.of_episodes(self.copy.dataset)
        }

    @cached_property
    def _numeric(self) -> list[str]:
        return [
            key
            for key, feature in self.copy.info["features"].items()
            if feature["dtype"] not in ("video", "image", "string")
        ]

    def by_episode(self) -> Iterator[Json]:
        """Yield each episode's statistics, in the form of the copy's version."""
        for kept in self.copy.episodes:
            found = self._of_episode(kept)
            if self.copy.version == V3:
                yield found
            else:
                yield statistics.in_three_channels(statistics.with_measures(found, statistics.MEASURES))

    def _of_episode(self, kept: KeptEpisode) -> Json:
        """Return the stored statistics that hold, and the others measured anew."""
        features = self.copy.info["features"]
        found = {key: own for key, own in self._stored_for(kept).items() if self._holds(kept, key, own)}
        if wanted := [key for key in self._numeric if key not in found]:
            table = self.copy.table(kept)
            for key in wanted:
                values = values_of(table, key)
                if values is not None and (new := statistics.measure(values, self.copy.version == V3)):
                    found[key] = statistics.in_shape_of(features[key], new)
        for camera, whole in self.copy.statistics.cameras.items():
            if whole:
                found[camera] = whole | {"count": [kept.inspected.rows]}
        return {key: found[key] for key in features if key in found}

    def _holds(self, kept: KeptEpisode, key: str, stored: Json) -> bool:
        feature, reviewed = self.copy.info["features"].get(key), self.copy.statistics
        if feature is None or key in kept.changed or key in reviewed.stale_columns or key in reviewed.cameras:
            return False
        if key in self._numeric:
            # Versions of lerobot store a feature with several axes in different shapes.
            has_several_axes = len(feature.get("shape") or ()) > 1
            if has_several_axes or (self.copy.version == V3 and "q01" not in stored):
                return False
        return not (
            statistics.statistics_fault(key, feature, stored)
            or statistics.merging_fault(key, feature, stored)
        )

    def _stored_for(self, kept: KeptEpisode) -> Json:
        return dict(json.loads(self._stored_statistics.get(kept.source.number, "{}")))

    def totals(self) -> Json:
        """Return the whole copy's statistics: measured from its tables, and for cameras merged as stored."""
        features, reviewed = self.copy.info["features"], self.copy.statistics
        rows = sum(kept.inspected.rows for kept in self.copy.episodes)
        totals: dict[str, statistics.Total] = defaultdict(lambda: statistics.Total(rows))
        for kept in self.copy.episodes:
            table = self.copy.table(kept)
            for key in self._numeric:
                if (values := values_of(table, key)) is not None:
                    totals[key].add_values(values)
            for key, part in self._stored_for(kept).items():
                if key not in self._numeric:
                    totals[key].add(part)
        found: Json = {}
        for key, feature in features.items():
            total = totals[key].result()
            if total and key in self._numeric:
                total = statistics.in_shape_of(feature, total)
            found[key] = reviewed.cameras.get(key, total or reviewed.totals.get(key))
        if reviewed.has_relative_actions:
            found[ACTION] = reviewed.totals[ACTION]
        return {key: value for key, value in found.items() if isinstance(value, dict)}
