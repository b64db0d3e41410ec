"""The audit as one self-contained page, with contact sheets and state plots."""

import base64
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import jinja2

from seatrial.config.encoding import Span
from seatrial.datasets.audit.examine import Audit
from seatrial.datasets.lerobot.metadata import Dataset
from seatrial.datasets.source.clips import Clip, Video
from seatrial.datasets.source.selection import Selection
from seatrial.datasets.workers import each
from seatrial.drawing import draw
from seatrial.files import write_atomic
from seatrial.video.sheet import contact_sheet

FLAGGED_SHOWN = 24
SOUND_SHOWN = 8
FINDINGS_SHOWN = 1000


def write_page(
    page: Path,
    audit: Audit,
    selection: Selection,
    files: Mapping[Video, tuple[Path, Span | None]],
    cores: int,
) -> None:
    """`files` says where to read each video that is to be pictured."""
    reasons = defaultdict(list)
    for problem in audit.findings:
        reasons[problem.clip].append(problem.reason)
    flagged = [clip for clip in selection.clips if clip.title in reasons]
    sound = [clip for clip in selection.clips if clip.title not in reasons and not clip.file]
    shown = _spread(flagged, FLAGGED_SHOWN) + _spread(sound, SOUND_SHOWN)
    videos = [video for clip in shown for video in clip.videos if video in files]
    sheets = each(contact_sheet, [files[video] for video in videos], cores, "picturing")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    html = templates.get_template("page.html.j2").render(
        audit=audit,
        findings=audit.findings[:FINDINGS_SHOWN],
        clips=shown,
        all_clips=len(selection.clips),
        reasons=reasons,
        facts=selection.facts,
        sheets={video: base64.b64encode(sheet).decode() for video, sheet in zip(videos, sheets, strict=True)},
        plots=_plots(selection.review.dataset, shown) if selection.review else {},
    )
    write_atomic(page, html)


def _spread(clips: list[Clip], count: int) -> list[Clip]:
    return clips if len(clips) <= count else [clips[index * len(clips) // count] for index in range(count)]


def _plots(dataset: Dataset, clips: list[Clip]) -> dict[str, str] | None:
    """Return SVGs in base64, or None if they cannot be drawn here."""
    from seatrial.datasets.audit.state_plot import state_plot  # slow to import

    specs = {c.title: spec for c in clips if c.episode and (spec := state_plot(dataset, c.episode))}
    if (drawn := draw(list(specs.values()))) is None:
        return None
    return {title: base64.b64encode(svg.encode()).decode() for title, svg in zip(specs, drawn, strict=True)}
