"""The statistics of a copy, which are kept where its rows are the source's and else measured."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from seatrial.datasets.layouts.lerobot import description, statistics, v2, v3
from seatrial.datasets.layouts.lerobot import metadata as meta
from seatrial.datasets.layouts.lerobot.copy import Copy
from seatrial.datasets.layouts.lerobot.metadata import V2_0, V3, Json
from seatrial.datasets.layouts.lerobot.tables import values_of
from seatrial.datasets.source.text_files import read_json


@dataclass
class CopyStatistics:
    copy: Copy

    @cached_property
    def _stored_statistics(self) -> dict[int, str]:
        """Each episode's, as JSON text, which takes a fraction of the memory."""
        reader = v3 if self.copy.dataset.version == V3 else v2
        return {number: json.dumps(found) for number, found in reader.episode_statistics(self.copy.dataset)}

    @cached_property
    def _stored_totals(self) -> Json:
        file = self.copy.dataset.folder / meta.STATS
        return read_json(file) if file.is_file() and not description.stats_fault(self.copy.dataset) else {}

    @property
    def _numeric(self) -> list[str]:
        return [
            key
            for key, feature in self.copy.info["features"].items()
            if feature["dtype"] not in ("video", "image", "string")
        ]

    def by_episode(self) -> Iterator[Json]:
        """Yield each episode's: as stored, but measured anew where a column changed or has no sound ones."""
        for kept in self.copy.episodes:
            stored = json.loads(self._stored_statistics.get(kept.source.number, "{}"))
            features = self.copy.info["features"]
            found = {key: stored[key] for key in features if key in stored}
            sound = {key for key in found if not description.misfit(key, features[key], found[key])}
            for key in [key for key in self._numeric if key in kept.changed or key not in sound]:
                values = values_of(self.copy.table(kept), key)
                if values is not None and (new := statistics.measure(values, "q01" in found.get(key, ()))):
                    found[key] = new
            # v2.0 has the cameras' statistics for the whole dataset only.
            for key in self.copy.info["features"].keys() - found.keys():
                if self.copy.dataset.version == V2_0 and isinstance(
                    whole := self._stored_totals.get(key), dict
                ):
                    found[key] = whole | {"count": [kept.seen.rows]}
            found = {key: found[key] for key in self.copy.info["features"] if key in found}
            if self.copy.version == V3:
                yield found
            else:
                yield statistics.in_three_channels(statistics.only(found, statistics.MEASURES))

    def totals(self) -> Json:
        """Return those of the whole copy: measured from its tables, or for cameras as they are stored."""
        rows, numeric = sum(kept.seen.rows for kept in self.copy.episodes), self._numeric
        totals: dict[str, statistics.Total] = defaultdict(lambda: statistics.Total(rows))
        for kept in self.copy.episodes:
            table = self.copy.table(kept)
            for key in numeric:
                if (values := values_of(table, key)) is not None:
                    totals[key].add_values(values)
            for key, part in json.loads(self._stored_statistics.get(kept.source.number, "{}")).items():
                if key not in numeric:
                    totals[key].add(part)
        found = {
            key: totals[key].result() or self._stored_totals.get(key) for key in self.copy.info["features"]
        }
        return {key: value for key, value in found.items() if isinstance(value, dict)}
