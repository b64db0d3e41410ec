"""A LeRobot dataset within a folder that `seatrial transcode` mirrors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from seatrial.datasets.findings import CORRUPT, GROOT, LEROBOT, DataFinding, repairs
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.layouts.lerobot.metadata import V3, Dataset
from seatrial.datasets.layouts.lerobot.reading import list_clips
from seatrial.datasets.layouts.lerobot.review import Review, verify
from seatrial.datasets.layouts.lerobot.writing import entries
from seatrial.datasets.output.entries import Entry
from seatrial.datasets.output.store import Store, VideoJob, VideoReceipt
from seatrial.datasets.source.clips import Video
from seatrial.datasets.source.manifest import Manifest
from seatrial.datasets.source.selection import select
from seatrial.datasets.source.text_files import tidy
from seatrial.errors import InputError
from seatrial.video.encoding import Encoding
from seatrial.video.facts import is_video


class MirroredDataset:
    """The dataset at `prefix` in the source. Its copy is written in `version`, by default in its own."""

    def __init__(
        self, layout: Layout, source: Path, prefix: str, paths: Collection[str], version: str | None
    ) -> None:
        self.layout = layout
        self.source, self.prefix, self.version = source, prefix, version
        self.listing = list_clips(source / prefix, paths)
        self.dataset: Dataset = self.listing.details
        self.tops = self.dataset.tops
        # Videos elsewhere in the dataset's folder are transcoded like any others.
        self.paths = [path for path in paths if not is_video(path) or path.split("/")[0] in self.tops]
        self.jobs: dict[Video, VideoJob] = {}
        self.findings: Sequence[DataFinding] = ()
        self.left_out: list[str] = []
        self.notes = list(self.listing.notes)

    def plan(self, manifest: Manifest, encoding_for: Callable[[str], Encoding]) -> list[VideoJob]:
        for video in (video for clip in self.listing.clips for video in clip.videos):
            path = self.prefix + video.source
            encoding, span = video.adapt(encoding_for(path)), video.span
            if span and self.version in (None, V3):
                # The copy keeps the source's files, and with them the times at which its episodes start.
                encoding, span = encoding._replace(fps=0), None
            self.jobs[video] = VideoJob.of(path, manifest, encoding, span)
        return list(self.jobs.values())

    def files(
        self, manifest: Manifest, store: Store, receipts: Mapping[VideoJob, VideoReceipt], cores: int
    ) -> dict[str, Entry]:
        """Return the copy's files, by their paths within the dataset."""
        folder, jobs = self.source / self.prefix, self.jobs
        digests = {path: manifest.digests[self.prefix + path] for path in self.paths}
        outcomes = {video: receipts[job].facts or receipts[job].fault for video, job in jobs.items()}
        footage = {
            video: store.footage(self.source, job, receipts[job], video.span) for video, job in jobs.items()
        }
        is_rewritten = {
            video for video, found in footage.items() if found.written and jobs[video].encoding.fps
        }
        selection = select(
            folder, digests, self.listing, outcomes, self.layout, is_rewritten.__contains__, cores
        )
        reviewed: Review = selection.details
        self.findings = selection.findings
        self.notes += [
            *reviewed.notes_for_copy,
            *reviewed.conversion_notes(self.version or self.dataset.version),
        ]
        self.left_out = [f"{tidy(str(folder))}: {_described(finding)}" for finding in selection.left_out]
        if not selection.clips:
            raise InputError(
                f"{folder} has no usable episode.", *(f"  {line}" for line in self.left_out[:20])
            )
        return entries(reviewed, digests, selection.clips, footage, self.version)

    @property
    def remarks(self) -> list[str]:
        lines = [f"note: {note}" for note in self.notes]
        if self.left_out:
            lines.append("note: The episodes that remain are numbered anew.")
        return lines + repairs([finding for finding in self.findings if finding.kind != CORRUPT])

    @property
    def loads(self) -> bool:
        """Whether any loader can read the copy. GR00T reads only v2 with a modality.json."""
        loaders = [LEROBOT]
        if (self.version or self.dataset.version) != V3 and self.dataset.modality is not None:
            loaders.append(GROOT)
        return any(not any(finding.blocks(loader) for finding in self.findings) for loader in loaders)

    def verify(self, destination: Path, cores: int) -> None:
        verify(destination / self.prefix, self.findings, cores)


def _described(finding: DataFinding) -> str:
    """The remedy for a corrupt episode is to leave it out, which has been done."""
    return f"{finding.clip}: {finding.reason}" if finding.kind == CORRUPT else str(finding)
