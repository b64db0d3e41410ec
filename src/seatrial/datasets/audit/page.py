"""The audit as one self-contained page, with contact sheets and charts."""

import base64
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import jinja2

from seatrial.charts.figure import figure, style_sheet
from seatrial.datasets.audit.examine import Audit
from seatrial.datasets.layouts.base import Layout
from seatrial.datasets.source.clips import Clip, Selection, Video
from seatrial.datasets.workers import each
from seatrial.video.facts import Span
from seatrial.video.sheet import contact_sheet

FLAGGED_SHOWN = 24
SOUND_SHOWN = 8
FINDINGS_SHOWN = 1000
_TEMPLATE = Path(__file__).with_name("page.html.j2")
_OPENING_LINES = 9
"""Every release's page starts with these lines of the template. Changing them disowns existing pages."""


def is_audit_page(file: Path) -> bool:
    """Tell whether a file is a page that Seatrial wrote."""
    opening = b"".join(_TEMPLATE.read_bytes().splitlines(keepends=True)[:_OPENING_LINES])
    with file.open("rb") as page:
        return page.read(len(opening)) == opening


def render_page(
    audit: Audit,
    layout: Layout,
    selection: Selection,
    files: Mapping[Video, tuple[Path, Span | None]],
    cores: int,
) -> str:
    """Return the page's HTML. `files` says where to read each video that may be pictured."""
    reasons = defaultdict(list)
    for finding in audit.findings:
        reasons[finding.clip].append(finding.reason)
    flagged = [clip for clip in selection.clips if clip.title in reasons]
    sound = [clip for clip in selection.clips if clip.title not in reasons and not clip.file]
    shown = _evenly_spread(flagged, FLAGGED_SHOWN) + _evenly_spread(sound, SOUND_SHOWN)
    videos = [video for clip in shown for video in clip.videos if video in files]
    sheets = each(contact_sheet, [files[video] for video in videos], cores, "picturing")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATE.parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template(_TEMPLATE.name).render(
        audit=audit,
        findings=audit.findings[:FINDINGS_SHOWN],
        clips=shown,
        all_clips=len(selection.clips),
        reasons=reasons,
        facts=selection.facts,
        sheets={video: base64.b64encode(sheet).decode() for video, sheet in zip(videos, sheets, strict=True)},
        charts={clip.title: figure(chart) for clip in shown if (chart := layout.chart(clip, selection))},
        chart_style=style_sheet(),
    )


def _evenly_spread(clips: list[Clip], count: int) -> list[Clip]:
    return clips if len(clips) <= count else [clips[index * len(clips) // count] for index in range(count)]
