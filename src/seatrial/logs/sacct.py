"""Slurm's accounting rows: fixed-width or parsable, with or without a header and step rows."""

import re

from seatrial.logs.lines import split_line
from seatrial.records import Frozen

STATES = (
    *("COMPLETED", "FAILED", "TIMEOUT", "CANCELLED", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "REQUEUED", "RUNNING", "PENDING", "SUSPENDED", "COMPLETING", "RESIZING", "REVOKED"),
)
_COLUMNS = {
    **{"jobid": "job_id", "jobidraw": "job_id", "state": "state", "exitcode": "exit_code"},
    **{"elapsed": "elapsed", "nodelist": "nodes"},
}
_JOB_ID = re.compile(r"(?:\d|local)[\w.+\[\],%-]*")
_EXIT_CODE = re.compile(r"-?\d{1,3}:\d{1,3}")
_ELAPSED = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,5}):)?(\d\d):(\d\d)(?:\.\d+)?")
# A comma inside brackets belongs to a node list.
_SEPARATOR = re.compile(r";|,(?![^\[]*\])")


class SacctRow(Frozen):
    job_id: str
    state: str
    """In full and by itself: `OUT_OF_MEMORY` for `OUT_OF_ME+`, `CANCELLED` for `CANCELLED by 1000`."""
    exit_code: str
    elapsed: str = ""
    nodes: str = ""
    cancelled_by: str | None = None

    @property
    def elapsed_seconds(self) -> int | None:
        match = _ELAPSED.fullmatch(self.elapsed)
        if not match:
            return None
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    @property
    def is_step(self) -> bool:
        return "." in self.job_id

    @property
    def line(self) -> str:
        state = f"{self.state} by {self.cancelled_by}" if self.cancelled_by else self.state
        return "|".join((self.job_id, state, self.exit_code, self.elapsed, self.nodes))


def parse_sacct(text: str) -> list[SacctRow]:
    """The rows, in order. Lines that are no row, such as sacct's own warnings, are left out."""
    rows: list[SacctRow] = []
    header: list[str] = []
    spans: list[tuple[int, int]] = []
    for raw in text.splitlines():
        line = split_line(raw[:4096]).whole
        if re.fullmatch(r"[- ]*-[- ]*", line):
            spans = [match.span() for match in re.finditer("-+", line)]
            continue
        cells = _cells(line)
        if {"state", "exitcode"} <= {cell.lower() for cell in cells}:
            header, spans = [_COLUMNS.get(cell.lower(), "") for cell in cells], []
            continue
        if len(cells) != len(header) and len(spans) == len(header) > 0:
            cells = [line[start:end].strip() for start, end in spans]
        by_header = _row(dict(zip(header, cells, strict=False)))
        if row := by_header or _row(_by_shape(_cells(line))):
            rows.append(row)
    return rows


def _cells(line: str) -> list[str]:
    if "|" in line or "\t" in line.strip():
        cells = line.split("|") if "|" in line else line.split("\t")
    elif len(cells := _SEPARATOR.split(line)) < 3 or len(cells[0].split()) > 1:
        cells = re.findall(r"(?i:CANCELLED by \S+|None assigned)|\S+", line)
    return [cell.strip().strip('"') for cell in cells]


def _by_shape(cells: list[str]) -> dict[str, str]:
    """With no header, each column is known by what it looks like."""
    code = next((index for index, cell in enumerate(cells) if _EXIT_CODE.fullmatch(cell)), None)
    if not code:
        return {}
    after = [cell for cell in cells[code + 1 :] if cell]
    return {
        "job_id": cells[0],
        "state": cells[code - 1],
        "exit_code": cells[code],
        "elapsed": next((cell for cell in after if _ELAPSED.fullmatch(cell)), ""),
        "nodes": next((cell for cell in after if cell[0].isalpha()), ""),
    }


def _row(cells: dict[str, str]) -> SacctRow | None:
    job_id, exit_code = cells.get("job_id", ""), cells.get("exit_code", "")
    state = re.fullmatch(r"([A-Z_]+)(\+)?(?: BY (\S+)| .*)?", cells.get("state", "").upper())
    if not (state and _JOB_ID.fullmatch(job_id) and _EXIT_CODE.fullmatch(exit_code)):
        return None
    longer = [name for name in STATES if state[2] and name.startswith(state[1])]
    return SacctRow(
        job_id=job_id,
        state=longer[0] if len(longer) == 1 else state[1],
        exit_code=exit_code,
        elapsed=cells.get("elapsed", ""),
        nodes=cells.get("nodes", ""),
        cancelled_by=state[3],
    )
