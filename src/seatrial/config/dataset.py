"""The user's `dataset:` key, and the recipe's `dataset:` section."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from seatrial.config.base import AnyCase, Strict, UserPath, Words
from seatrial.config.encoding import (
    DEFAULT_CRF,
    DEFAULT_GOP,
    DEFAULT_PRESET,
    MAX_CRF,
    MAX_GOP,
    Preset,
    RobotVersion,
    spelled_version,
)

HUB_ADDRESS = re.compile(r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<subpath>.+)?)?")

LayoutName = Literal["none", "camera_tree", "lerobot", "video_list", "files"]
Globs = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class GeneratorSettings(Strict):
    """Moving scenes in AV1, in the layout that the recipe reads."""

    clips: int = Field(16, ge=1, le=1_000_000)
    size: Annotated[tuple[int, int], Words] = (128, 96)
    """Width and height, as `128x96`."""
    frames: int = Field(32, ge=2, le=100_000)
    fps: int = Field(30, ge=1, le=240)
    seed: int = Field(0, ge=0)

    @field_validator("size", mode="before")
    @classmethod
    def _split_size(cls, value: Any) -> Any:
        return value.lower().replace("x", " ") if isinstance(value, str) else value

    @field_validator("size")
    @classmethod
    def _encodable(cls, size: tuple[int, int]) -> tuple[int, int]:
        if any(side % 2 or not 64 <= side <= 4096 for side in size):
            raise ValueError("width and height must be even and from 64 to 4096, such as 128x96.")
        return size


class DatasetSettings(Strict):
    """Where the clips come from and how they are staged. A bare string is a folder or `hf://datasets/org/name`."""

    path: UserPath | None = None
    """A local folder, or one file for the video_list and files layouts. It is never modified."""
    repo: str | None = None
    """A hub dataset, as `org/name`."""
    revision: str = "main"
    subpath: str = ""
    """The folder inside the source that holds the clips."""
    include: Globs = ()
    """Only files that match one of these globs are read; `*` also matches `/`."""
    ignore: Globs = ()
    generate: GeneratorSettings | None = None
    transcode: bool | None = None
    """Whether to encode to H.264 that is quick to seek. The recipe has the default."""
    gop: int = Field(DEFAULT_GOP, ge=1, le=MAX_GOP)
    """Frames from one key frame to the next; 1 is all-intra."""
    crf: int = Field(DEFAULT_CRF, ge=0, le=MAX_CRF)
    """x264's quality: lower is better and larger, and 0 is lossless."""
    preset: Annotated[Preset, AnyCase] = DEFAULT_PRESET
    lossless: Annotated[tuple[str, ...], Words] = ()
    """Videos whose staged path holds one of these words (`hdmap`, `mask`) are encoded without loss."""
    hard_links: bool = False
    """Stage hard links in place of copies. That saves disk, but a write to one changes the source."""
    skip_bad_clips: bool = False
    """Leave corrupt clips out, and list them, in place of failing."""
    shard_size: int = Field(2000, ge=1)
    """Video files for each transcoding job."""
    audit: bool = True
    node_local: str | None = None
    """A folder on each node, such as /dev/shm, that gets a copy of the dataset for the length of a run."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if address := HUB_ADDRESS.fullmatch(data.strip()):
            return {key: value for key, value in address.groupdict().items() if value}
        if "://" in data:
            raise ValueError(f"{data!r} is neither a folder nor hf://datasets/org/name[@revision][/subpath].")
        return {"path": data} if data.strip() else {}

    @field_validator("generate", mode="before")
    @classmethod
    def _true_means_defaults(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("subpath")
    @classmethod
    def _stays_inside(cls, subpath: str) -> str:
        parts = PurePosixPath(subpath.strip("/")).parts
        if ".." in parts:
            raise ValueError("a subpath stays inside its source. Remove the '..'.")
        return "/".join(parts)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [name for name in ("path", "repo", "generate") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each name a source. Keep one.")
        return self

    @property
    def has_source(self) -> bool:
        return any(source is not None for source in (self.path, self.repo, self.generate))


class Shards(Strict):
    """For a loader that deals whole shards out to its workers.

    All are templates, which also know the staged dataset's `clips` and `frames`.
    """

    count: str
    workers: str = "1"
    """The loader's workers on each rank."""
    remedy: str = "Add clips, or use fewer GPUs."
    """It also knows `readers`, the workers of all ranks together."""


class DatasetLayout(Strict):
    """What a trainer reads, and how many clips it needs."""

    layout: Annotated[LayoutName, AnyCase] = "none"
    version: Annotated[RobotVersion, BeforeValidator(spelled_version)] = "v2.1"
    """The LeRobot version that the trainer reads. A source of another version is converted."""
    loader: Annotated[Literal["groot", "lerobot"] | None, AnyCase] = None
    """Whose code reads a LeRobot dataset. Staging refuses what that loader is certain to fail on."""
    prepare: tuple[str, ...] = ()
    """The trainer's command that writes into the dataset what its first rank would write at the start.

    It gets the trainer's arguments, and runs before the queue if several nodes will have a copy each.
    """
    cameras: Annotated[tuple[str, ...], Words] = ()
    """The cameras that the trainer reads; empty means all that are there."""
    min_frames: int = Field(1, ge=1)
    """Shorter clips are left out."""
    held_out: float = Field(0, ge=0, lt=1)
    """The share of clips that the trainer keeps for validation; if above 0, one clip at least."""
    batch_per_rank: int = Field(1, ge=1)
    batch_key: str | None = None
    """The override that, where a user gives it, takes the place of `batch_per_rank`."""
    split_over: Annotated[Literal["dp", "world"], AnyCase] = "dp"
    """Whether the sampler splits the clips over the data-parallel ranks or over all ranks."""
    shards: Shards | None = None
    transcode: bool = True
    cannot_decode: Annotated[tuple[Annotated[str, AnyCase], ...], Words] = ()
    """The codecs that the trainer's decoder lacks, such as `av1`."""
    complete_footage: bool = False
    """Accept any folder of videos, with edge maps for hdmap and file names for captions."""
    source: DatasetSettings | None = None
    """The source when the user names none; without it, the generator."""

    @property
    def reads_dataset(self) -> bool:
        return self.layout != "none"

    @property
    def cuts_shared_videos(self) -> bool:
        """Whether a video that holds several episodes is staged as one file for each, even untranscoded."""
        return self.version != "v3.0"

    @property
    def reader(self) -> str | None:
        """The loader, if it is named or follows from the version."""
        return self.loader or ("lerobot" if self.version == "v3.0" else None)

    def clips_needed(self, dp: int, world: int) -> int:
        """Return the fewest clips, the held-out ones included, that give every rank one batch."""
        clips = max(1, int((self._global_batch(dp, world) - 1) / (1 - self.held_out)))
        while not self.iterations_per_epoch(clips, dp, world):
            clips += 1
        return clips

    def iterations_per_epoch(self, clips: int, dp: int, world: int) -> int:
        held = max(1, int(clips * self.held_out)) if self.held_out else 0
        return max(0, clips - held) // self._global_batch(dp, world)

    def _global_batch(self, dp: int, world: int) -> int:
        return self.batch_per_rank * (dp if self.split_over == "dp" else world)
