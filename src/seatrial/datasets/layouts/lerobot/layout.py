"""LeRobot datasets are staged in the version that the recipe names, with their plain faults repaired."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.config.dataset import DatasetLayout, GeneratorSettings
from seatrial.datasets.findings import GROOT, UNNAMED_LOADER
from seatrial.datasets.layouts.base import DatasetMirror, Layout, fingerprint_of_clips
from seatrial.datasets.layouts.lerobot.metadata import (
    INFO,
    MODALITY,
    STATS,
    TRAINER_STATISTICS,
    Episode,
    dataset_prefixes,
)
from seatrial.datasets.output.entries import Entry, Footage
from seatrial.datasets.source.clips import Clip, Listing, Selection, Video

if TYPE_CHECKING:
    from seatrial.charts.layout import Chart
    from seatrial.datasets.generate.scenes import GeneratedSource
    from seatrial.datasets.layouts.lerobot.review import Review


class LeRobot(Layout):
    """A listing's `details` are the `Dataset`, and a selection's are its `Review`."""

    name = "lerobot"
    checks_version = 2
    unsealed_files = TRAINER_STATISTICS
    required_files = (STATS,)
    trainer_folders = ("meta/",)

    @staticmethod
    def recognises(source: Path) -> bool:
        return (source / INFO).exists()

    def reads(self, path: str) -> bool:
        return path not in TRAINER_STATISTICS

    def list_clips(self, source: Path, paths: Collection[str]) -> Listing:
        from seatrial.datasets.layouts.lerobot.reading import list_clips

        listing = list_clips(source, paths, self.section.cameras)
        if self.section.loader == GROOT and MODALITY not in paths:
            listing.notes.append(f"There is no {MODALITY}. GR00T needs one, so preflight will ask for it.")
        return listing

    def review(
        self,
        selection: Selection,
        listing: Listing,
        paths: Collection[str],
        is_rewritten: Callable[[Video], bool],
        cores: int,
    ) -> Selection:
        """Leave out the episodes that the recipe's loader would fail on even after repairs."""
        from seatrial.datasets.layouts.lerobot.review import review

        reviewed = review(listing.details, paths, selection.clips, selection.facts, is_rewritten, cores)
        names, loader = {clip.name for clip in selection.clips}, self.section.reader or UNNAMED_LOADER
        fatal, others = [], []
        for finding in reviewed.findings:
            if finding.clip in names and finding.blocks(loader):
                fatal.append(finding)
            else:
                others.append(finding)
        unloadable = {finding.clip for finding in fatal}
        clips = [clip for clip in selection.clips if clip.name not in unloadable]
        return Selection(clips, selection.left_out + fatal, selection.facts, others, reviewed.notes, reviewed)

    def generated_source(self, settings: GeneratorSettings) -> "GeneratedSource":
        from seatrial.datasets.layouts.lerobot.generating import generated_source

        return generated_source(settings, self.section.cameras)

    def fingerprint(
        self, selection: Selection, digests: Mapping[str, str], kept_exact: list[str]
    ) -> list[object]:
        """This describes the source's tables and metadata, so a new kind of repair changes no run."""
        episodes = [_episode(clip, selection) for clip in selection.clips]
        tables = {episode.table for episode in episodes}
        metadata = {path: digests[path] for path in digests if path in tables or path.startswith("meta/")}
        in_shared_tables = [episode.name for episode in episodes if episode.rows is not None]
        return fingerprint_of_clips(selection.clips, digests, kept_exact, metadata, in_shared_tables)

    def staged_files(
        self, folder: Path, digests: Mapping[str, str], selection: Selection, footage: Mapping[Video, Footage]
    ) -> dict[str, Entry]:
        from seatrial.datasets.layouts.lerobot.writing import entries

        version = self.section.version
        return entries(_review(selection), digests, selection.clips, footage, version, for_training=True)

    def verify(self, tree: Path, selection: Selection, cores: int) -> None:
        from seatrial.datasets.layouts.lerobot.review import verify

        verify(tree, selection.findings, cores)

    def staging_notes(self, selection: Selection) -> list[str]:
        found, wanted = _review(selection).dataset.version, self.section.version
        if found == wanted:
            return []
        converted = f"The dataset was converted from LeRobot {found} to {wanted}."
        return [converted, *_review(selection).conversion_notes(wanted)]

    def training_problem(self, tree: Path) -> str | None:
        if self.section.loader != GROOT or (tree / MODALITY).is_file():
            return None
        return (
            f"The dataset has no {MODALITY}, without which GR00T cannot read it. Write one that names its "
            "joints and cameras, and put it in the dataset's folder, or in a copy of a hub dataset."
        )

    @staticmethod
    def datasets_to_mirror(source: Path, paths: Collection[str], version: str | None) -> list[DatasetMirror]:
        prefixes = dataset_prefixes(source, paths)
        datasets: list[DatasetMirror] = []
        for prefix in prefixes:
            from seatrial.datasets.layouts.lerobot.mirroring import MirroredDataset

            nested = tuple(other for other in prefixes if other.startswith(prefix) and other != prefix)
            own = [
                path.removeprefix(prefix)
                for path in paths
                if path.startswith(prefix) and not path.startswith(nested)
            ]
            layout = LeRobot(DatasetLayout(layout=LeRobot.name))
            datasets.append(MirroredDataset(layout, source, prefix, dict.fromkeys(own), version))
        return datasets

    def usable_frames(self, clip: Clip, selection: Selection) -> int:
        episode = _episode(clip, selection)
        rows = _review(selection).inspected[episode.number].rows
        return min(rows, episode.length, *(selection.facts[video].frames for video in clip.videos))

    def chart(self, clip: Clip, selection: Selection) -> "Chart | None":
        from seatrial.datasets.layouts.lerobot.joint_chart import joint_chart

        return joint_chart(_review(selection).dataset, _episode(clip, selection))


def _review(selection: Selection) -> "Review":
    review: Review = selection.details
    return review


def _episode(clip: Clip, selection: Selection) -> Episode:
    return _review(selection).dataset.episodes_by_name[clip.name]
