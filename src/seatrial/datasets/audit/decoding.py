"""Decoding every video of a dataset where it lies, which writes nothing."""

from functools import partial
from pathlib import Path

from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.output.store import threads_for
from seatrial.datasets.source.clips import Listing, Selection, Video
from seatrial.datasets.source.manifest import Stamps
from seatrial.datasets.source.selection import select
from seatrial.datasets.workers import batches_by_file, each
from seatrial.video.encoding import Encoding
from seatrial.video.facts import BadVideoError, Facts
from seatrial.video.transcode import Processor


def decode_and_select(
    folder: Path, stamps: Stamps, listing: Listing, layout: Layout, cores: int
) -> Selection:
    """Return the clips that staging would use."""
    outcomes = _decode(folder, [video for clip in listing.clips for video in clip.videos], cores)
    section = layout.section

    def would_be_rewritten(video: Video) -> bool:
        if video.span is not None:
            return section.transcode or section.cuts_shared_videos
        outcome = outcomes[video]
        return section.transcode and isinstance(outcome, Facts) and not outcome.exact

    return select(folder, stamps, listing, outcomes, layout, would_be_rewritten, cores)


def _decode(folder: Path, videos: list[Video], cores: int) -> dict[Video, Facts | str]:
    """Return each video's facts, or why it is bad. Footage that several videos share is decoded once."""
    distinct = {(video.source, video.span): video for video in videos}
    batches = batches_by_file(list(distinct.values()), cores)
    done = each(partial(_decode_batch, folder, threads_for(len(distinct), cores)), batches, cores, "decoding")
    # Equal outcomes share one object, which keeps the audit of a large dataset small.
    interned: dict[Facts | str, Facts | str] = {}
    found = {
        (video.source, video.span): interned.setdefault(outcome, outcome)
        for batch, outcomes in zip(batches, done, strict=True)
        for video, outcome in zip(batch, outcomes, strict=True)
    }
    return {video: found[video.source, video.span] for video in videos}


def _decode_batch(folder: Path, threads: int, videos: list[Video]) -> list[Facts | str]:
    outcomes: list[Facts | str] = []
    with Processor(folder / videos[0].source, threads) as processor:
        for video in videos:
            try:
                facts, _ = processor.process(Path(), video.adapt(Encoding("check")), video.span)
                outcomes.append(facts)
            except BadVideoError as error:
                outcomes.append(str(error))
            except OSError as error:
                outcomes.append(f"it cannot be read: {error.strerror}")
    return outcomes
