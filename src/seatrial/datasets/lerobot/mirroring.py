"""A LeRobot dataset within a folder that `seatrial transcode` mirrors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from seatrial.config.dataset import DatasetLayout
from seatrial.config.encoding import Encoding, is_video
from seatrial.datasets.findings import CORRUPT, GROOT, LEROBOT, Finding, repairs
from seatrial.datasets.lerobot.metadata import V3
from seatrial.datasets.lerobot.reading import list_clips
from seatrial.datasets.lerobot.review import verify
from seatrial.datasets.lerobot.writing import entries
from seatrial.datasets.output.entries import Entry
from seatrial.datasets.output.store import Job, Receipt, Store
from seatrial.datasets.source.clips import Video, for_robot
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.source.selection import select
from seatrial.datasets.text import tidy
from seatrial.errors import InputError


class Robot:
    """The dataset at `prefix` in the source. Its copy is written in `version`, by default in its own."""

    def __init__(self, source: Path, prefix: str, paths: Collection[str], version: str | None) -> None:
        self.source, self.prefix, self.version = source, prefix, version
        self.listing = list_clips(source / prefix, paths)
        assert self.listing.robot
        self.tops = self.listing.robot.tops
        # Videos elsewhere in the dataset's folder are transcoded like any others.
        self.paths = [path for path in paths if not is_video(path) or path.split("/")[0] in self.tops]
        self.jobs: dict[Video, Job] = {}
        self.findings: Sequence[Finding] = ()
        self.left_out: list[str] = []

    def plan(self, manifest: Manifest, encoding_for: Callable[[str], Encoding]) -> list[Job]:
        for video in (video for clip in self.listing.clips for video in clip.videos):
            path = self.prefix + video.source
            encoding, span = for_robot(encoding_for(path), video, self.listing), video.span
            if span and self.version in (None, V3):
                # The copy keeps the source's files, and with them the times at which its episodes start.
                encoding, span = encoding._replace(fps=0), None
            self.jobs[video] = Job.of(path, manifest, encoding, span)
        return list(self.jobs.values())

    def files(
        self, manifest: Manifest, store: Store, receipts: Mapping[Job, Receipt], cores: int
    ) -> dict[str, Entry]:
        """Return the copy's files, by their paths within the dataset."""
        folder, jobs = self.source / self.prefix, self.jobs
        digests = {path: manifest.digests[self.prefix + path] for path in self.paths}
        outcomes = {video: receipts[job].facts or receipts[job].fault for video, job in jobs.items()}
        footage = {
            video: store.footage(self.source, job, receipts[job], video.span) for video, job in jobs.items()
        }
        restamped = {video for video, found in footage.items() if found.written and jobs[video].encoding.fps}
        layout = DatasetLayout(layout="lerobot")
        selection = select(folder, digests, self.listing, outcomes, layout, restamped.__contains__, cores)
        self.findings = selection.findings
        self.left_out = [
            f"{tidy(str(folder))}: {f'{f.clip}: {f.reason}' if f.kind == CORRUPT else f}"
            for f in selection.left_out
        ]
        if not (selection.clips and selection.review):
            raise InputError(
                f"{folder} has no usable episode.", *(f"  {line}" for line in self.left_out[:20])
            )
        return entries(selection.review, digests, selection.clips, footage, self.version)

    @property
    def remarks(self) -> list[str]:
        notes = [*self.listing.notes, *["The episodes that remain are numbered anew."] * bool(self.left_out)]
        return [f"note: {note}" for note in notes] + repairs([f for f in self.findings if f.kind != CORRUPT])

    @property
    def loads(self) -> bool:
        """Whether the copy has a chance with a loader that reads it. GR00T needs v2 and a modality.json."""
        dataset = self.listing.robot
        assert dataset
        for_groot = (self.version or dataset.version) != V3 and dataset.modality is not None
        loaders = (LEROBOT, *[GROOT] * for_groot)
        return not all(any(f.blocks(loader) for f in self.findings) for loader in loaders)

    def verify(self, destination: Path, cores: int) -> None:
        verify(destination / self.prefix, self.findings, cores)
