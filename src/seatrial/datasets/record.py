"""What is kept with the results about a staged dataset."""

from pydantic import Field

from seatrial.records import Frozen, Record

LEFT_OUT_KEPT = 100
LEFT_OUT_FILE = "left_out.csv"


class LeftOut(Frozen):
    clip: str
    reason: str


class AuditSummary(Frozen):
    summary: str
    """A sentence or two for the report."""
    counts: dict[str, int] = Field(default_factory=dict)
    """Findings of each kind."""
    unrepaired: int = 0
    """Findings that hold for the staged copy too."""
    page: str = "audit.html"
    """The page's name in the records folder."""


class DatasetRecord(Record):
    digest: str
    """The identity of the staged data: clip contents, layout and transcode settings."""
    clips: int
    clips_per_camera: dict[str, int] = Field(default_factory=dict)
    frames: int | None = None
    """The usable frames of all clips, or None if the dataset was staged before they were counted."""
    kept_codecs: tuple[str, ...] = ()
    """The codecs of the videos that were staged without being transcoded."""
    left_out: tuple[LeftOut, ...] = ()
    """The first hundred; left_out.csv in the records folder has them all."""
    left_out_count: int = 0
    corrupt: int = 0
    """How many of those were left out because skip_bad_clips allowed it."""
    notes: tuple[str, ...] = ()
    transcoded: bool = False
    size: int = 0
    """Bytes in the staged tree."""
    audit: AuditSummary | None = None
    settings_digest: str = ""
    source_digest: str = ""
    """With settings_digest, tells whether the record still holds."""
    checks: str = ""
    """The checks that the tree has passed; empty if it was staged before there were any."""
