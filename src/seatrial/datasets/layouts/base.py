"""The interface of a layout: all that staging, the audit, `transcode` and preflight need to know of one.

Every command imports the layouts, so they import PyAV, NumPy and pyarrow only in the methods that need them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from seatrial.config.dataset import DatasetLayout, GeneratorSettings, LayoutName
from seatrial.datasets.findings import DataFinding
from seatrial.datasets.output.entries import Entry, Footage
from seatrial.datasets.source.clips import Clip, Listing, Selection, Video
from seatrial.video.encoding import Encoding

if TYPE_CHECKING:
    from seatrial.charts.layout import Chart
    from seatrial.datasets.generate.scenes import GeneratedSource
    from seatrial.datasets.output.store import Store, VideoJob, VideoReceipt
    from seatrial.datasets.source.manifest import Manifest


class DatasetMirror(Protocol):
    """A dataset within a folder that `seatrial transcode` mirrors. Its paths are relative to `prefix`."""

    prefix: str
    paths: list[str]
    """The source's files that belong to it."""
    tops: set[str]
    """The top folders whose files it checks itself."""
    left_out: list[str]
    """What the copy lacks, and why. Like `remarks` and `loads`, this is known after `files`."""

    def plan(self, manifest: "Manifest", encoding_for: Callable[[str], Encoding]) -> list["VideoJob"]:
        """Return the work that its videos need."""

    def files(
        self, manifest: "Manifest", store: "Store", receipts: Mapping["VideoJob", "VideoReceipt"], cores: int
    ) -> dict[str, Entry]:
        """Return the copy's files."""

    @property
    def remarks(self) -> list[str]:
        """Lines that say what was repaired, and what is still wrong."""

    @property
    def loads(self) -> bool:
        """Whether any loader can read the copy."""

    def verify(self, destination: Path, cores: int) -> None:
        """Raise InputError if the written copy has a fault that its source lacked."""


class Layout(ABC):
    name: ClassVar[LayoutName]
    item: ClassVar[str] = "clip"
    """What messages count the dataset in."""
    has_clips: ClassVar[bool] = True
    """False for opaque files: they are not transcoded or generated, and their samples cannot be counted."""
    checks_version: ClassVar[int] = 1
    """Raise this when the layout learns a check or a repair. Its trees are then staged again before use."""
    source_may_be_a_file: ClassVar[bool] = False
    unsealed_files: ClassVar[tuple[str, ...]] = ()
    """The files of a staged tree that Seatrial or the trainer writes again after staging."""
    required_files: ClassVar[tuple[str, ...]] = ()
    """Those of the unsealed files whose absence is damage."""
    trainer_folders: ClassVar[tuple[str, ...]] = ()
    """The path prefixes under which a trainer may add files of its own, such as an index."""

    def __init__(self, section: DatasetLayout) -> None:
        self.section = section

    @staticmethod
    def recognises(source: Path) -> bool:
        """Tell whether `seatrial audit` without a recipe should take the source for this layout."""
        return False

    def reads(self, path: str) -> bool:
        """Tell whether a file in the source's folder can be part of the dataset."""
        return True

    def files_elsewhere(self, source: Path, paths: Collection[str]) -> Iterable[str]:
        """Return the files that the source names, and that a scan of the source does not find."""
        return ()

    @abstractmethod
    def list_clips(self, source: Path, paths: Collection[str]) -> Listing:
        """Match the source's files into clips, without decoding a video."""

    def review(
        self,
        selection: Selection,
        listing: Listing,
        paths: Collection[str],
        is_rewritten: Callable[[Video], bool],
        cores: int,
    ) -> Selection:
        """Apply the layout's own checks to the clips whose videos decode.

        `is_rewritten` tells whether a copy gets a newly encoded file for a video.
        """
        return selection

    def generated_source(self, settings: GeneratorSettings) -> "GeneratedSource":
        """Return the files of a generated source. Every layout that has clips must provide this."""
        raise NotImplementedError

    def cache_problem(self, cache: Path) -> str | None:
        """Return why the trainer could not read a tree in this cache, with the remedy."""
        return None

    def fingerprint(
        self, selection: Selection, digests: Mapping[str, str], kept_exact: list[str]
    ) -> list[object]:
        """Return JSON values that stand for the staged content. A change to them trains stored runs again.

        `kept_exact` has the targets of the videos that were spared lossy encoding.
        """
        return fingerprint_of_clips(selection.clips, digests, kept_exact)

    @abstractmethod
    def staged_files(
        self, folder: Path, digests: Mapping[str, str], selection: Selection, footage: Mapping[Video, Footage]
    ) -> dict[str, Entry]:
        """Return the tree that the trainer reads, by relative path."""

    def verify(self, tree: Path, selection: Selection, cores: int) -> None:  # noqa: B027 (optional)
        """Raise InputError if the files of a newly written tree do not fit together."""

    def staging_notes(self, selection: Selection) -> list[str]:
        """Say how the staged tree differs from its source, apart from the encoding of its videos."""
        return []

    @staticmethod
    def located_files(tree: Path, seen_at: Path) -> dict[str, bytes]:
        """Return the unsealed files that hold absolute paths, for a trainer that sees `tree` at `seen_at`."""
        return {}

    def training_problem(self, tree: Path) -> str | None:
        """Return why the recipe's trainer cannot start on a tree that is staged, with the remedy."""
        return None

    @staticmethod
    def datasets_to_mirror(source: Path, paths: Collection[str], version: str | None) -> list[DatasetMirror]:
        """Return the datasets in a folder that `seatrial transcode` must write whole, not file by file."""
        return []

    @staticmethod
    def with_new_video_names(file: Path, renamed: Mapping[str, str]) -> bytes | None:
        """Return a file's new content, if it lists videos that `seatrial transcode` renames.

        `renamed` maps a video's absolute path to its new file name.
        """
        return None

    def clip_findings(self, clip: Clip, selection: Selection) -> Iterable[DataFinding]:
        """Return faults of a usable clip that only this layout can have."""
        return ()

    def usable_frames(self, clip: Clip, selection: Selection) -> int:
        return min((selection.facts[video].frames for video in clip.videos), default=0)

    def chart(self, clip: Clip, selection: Selection) -> "Chart | None":
        """Return a chart to show under the clip's contact sheets."""
        return None


def fingerprint_of_clips(
    clips: Sequence[Clip],
    digests: Mapping[str, str],
    kept_exact: Sequence[str],
    metadata: Mapping[str, str] | None = None,
    in_shared_tables: Sequence[str] = (),
) -> list[object]:
    """Describe the usable clips alone, so that a stray file in the source changes no run.

    Stored runs are known by these values. So a new part is added only for datasets in which it is not empty.
    """
    described = [
        (
            clip.caption,
            clip.label,
            [(video.target, digests[video.source], video.edges) for video in clip.videos],
        )
        for clip in clips
    ]
    parts: list[object] = [described, False if metadata is None else metadata]
    if kept_exact or in_shared_tables:
        parts.append({"exact": kept_exact, "episodes": in_shared_tables})
    return parts
