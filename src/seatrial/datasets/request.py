"""Everything that the dataset steps are told, and the places that follow from it."""

from pathlib import Path

from seatrial.config.dataset import DatasetLayout, DatasetSettings, GeneratorSettings
from seatrial.datasets.layouts.registry import layout_of
from seatrial.datasets.source.clips import Video
from seatrial.files import value_digest
from seatrial.records import Frozen
from seatrial.video.encoding import Encoding

NO_FILES = "The recipe reads plain files. Name their folder, or a hub dataset, in `dataset`."
LEAST_GENERATED_FRAMES = 32
GENERATED_CODEC = "av1"


class DatasetRequest(Frozen):
    settings: DatasetSettings
    layout: DatasetLayout
    """The recipe's `dataset` section. `layout_of` gives the layout that it names."""
    source: Path | None
    """None means the generator."""
    cache: Path
    """The datasets' folder in the cache."""
    records: Path
    """The dataset's folder in the results."""
    source_id: str | None = None
    """For a hub source, a digest that alone says whether it changed; the folder may then be absent."""

    @property
    def origin(self) -> DatasetSettings:
        """The settings that name the source: the user's, or else the recipe's."""
        return self.settings if self.settings.has_source else self.layout.source or self.settings

    @property
    def generator(self) -> GeneratorSettings:
        return self.origin.generate or GeneratorSettings(
            frames=max(LEAST_GENERATED_FRAMES, self.layout.min_frames)
        )

    @property
    def transcodes(self) -> bool:
        if not layout_of(self.layout).has_clips:
            return False
        if self.settings.transcode is not None:
            return self.settings.transcode
        return self.layout.transcode or (self.source is None and GENERATED_CODEC in self.layout.cannot_decode)

    @property
    def content_settings(self) -> dict[str, object]:
        """The settings that shape the staged files."""
        settings = self.settings
        encodes = self.transcodes or self.layout.complete_footage
        shaping: dict[str, object] = {
            "layout": self.layout.layout,
            "transcode": self.transcodes,
            "encoding": encodes and [settings.gop, settings.crf, settings.preset, sorted(settings.lossless)],
        }
        if self.layout.version != "v2.1":  # the default is left out, which keeps stored digests valid
            shaping["version"] = self.layout.version
        return shaping

    @property
    def checks(self) -> str:
        """What a staged tree must have been checked by. Unlike the digests, this retrains nothing."""
        return f"{layout_of(self.layout).checks_version} {self.layout.reader or ''}".strip()

    @property
    def settings_digest(self) -> str:
        """A digest of every setting on which the record depends."""
        return value_digest(
            [
                self.content_settings,
                self.layout.model_dump(include={"cameras", "min_frames", "complete_footage"}),
                self.origin.model_dump(include={"subpath", "include", "ignore"}),
                self.settings.audit,
            ]
        )

    @property
    def generator_digest(self) -> str:
        return value_digest([self.generator.model_dump(), self.layout.layout, self.layout.cameras])

    @property
    def record_file(self) -> Path:
        return self.records / "dataset.json"

    @property
    def source_manifest(self) -> Path:
        return self.records / "source.jsonl"

    @property
    def source_snapshot(self) -> Path:
        return self.records / "source.snapshot"

    def encoding_for(self, video: Video) -> Encoding:
        if not (self.transcodes or video.edges):
            return video.adapt(Encoding("cut" if video.span and self.layout.cuts_shared_videos else "check"))
        settings = self.settings
        encoding = Encoding(
            "edges" if video.edges else "transcode", settings.gop, settings.crf, settings.preset
        )
        return video.adapt(encoding.for_path(video.target, settings.lossless))
