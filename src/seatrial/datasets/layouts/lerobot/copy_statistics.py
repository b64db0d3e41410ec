"""The statistics of a copy, which are kept where its rows are the source's and else measured."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from seatrial.datasets.layouts.lerobot import description, statistics, v2, v3
from seatrial.datasets.layouts.lerobot import metadata as meta
from seatrial.datasets.layouts.lerobot.copy import Copy, KeptEpisode
from seatrial.datasets.layouts.lerobot.metadata import V2_0, V3, Json
from seatrial.datasets.layouts.lerobot.tables import values_of
from seatrial.datasets.source.text_files import read_json


@dataclass
class CopyStatistics:
    copy: Copy

    @cached_property
    def _stored_statistics(self) -> dict[int, str]:
        """The source's statistics by episode number, as JSON text, which takes a fraction of the memory."""
        reader = v3 if self.copy.dataset.version == V3 else v2
        return {number: json.dumps(found) for number, found in reader.episode_statistics(self.copy.dataset)}

    @cached_property
    def _stored_totals(self) -> Json:
        file = self.copy.dataset.folder / meta.STATS
        return (
            read_json(file) if file.is_file() and not description.stats_file_fault(self.copy.dataset) else {}
        )

    @property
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
        """Return the stored statistics, measured anew for a column that changed or has bad ones."""
        features, stored = self.copy.info["features"], self._stored_for(kept)
        found = {key: stored[key] for key in features if key in stored}
        sound = {key for key in found if not description.statistics_fault(key, features[key], found[key])}
        for key in [key for key in self._numeric if key in kept.changed or key not in sound]:
            values = values_of(self.copy.table(kept), key)
            if values is not None and (new := statistics.measure(values, "q01" in found.get(key, ()))):
                found[key] = new
        if self.copy.dataset.version == V2_0:  # it has the cameras' statistics for the whole dataset only
            for key in features.keys() - found.keys():
                if isinstance(whole := self._stored_totals.get(key), dict):
                    found[key] = whole | {"count": [kept.inspected.rows]}
        return {key: found[key] for key in features if key in found}

    def _stored_for(self, kept: KeptEpisode) -> Json:
        return dict(json.loads(self._stored_statistics.get(kept.source.number, "{}")))

    def totals(self) -> Json:
        """Return the whole copy's statistics: measured from its tables, and for cameras merged as stored."""
        rows, numeric = sum(kept.inspected.rows for kept in self.copy.episodes), self._numeric
        totals: dict[str, statistics.Total] = defaultdict(lambda: statistics.Total(rows))
        for kept in self.copy.episodes:
            table = self.copy.table(kept)
            for key in numeric:
                if (values := values_of(table, key)) is not None:
                    totals[key].add_values(values)
            for key, part in self._stored_for(kept).items():
                if key not in numeric:
                    totals[key].add(part)
        found = {
            key: totals[key].result() or self._stored_totals.get(key) for key in self.copy.info["features"]
        }
        return {key: value for key, value in found.items() if isinstance(value, dict)}
