"""Slurm's accounting rows, parsable or fixed-width. A header gives their layout; without one it is fixed."""

import re
from typing import NamedTuple

from seatrial.runs.ending import Ending, Exit, Kind

KINDS: dict[str, Kind] = {
    "COMPLETED": "completed",
    "TIMEOUT": "time_limit",
    "OUT_OF_MEMORY": "out_of_memory",
    **dict.fromkeys(("FAILED", "REVOKED"), "failed"),
    **dict.fromkeys(("CANCELLED", "DEADLINE"), "cancelled"),
    **dict.fromkeys(("PREEMPTED", "REQUEUED"), "preempted"),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), "node_failure"),
    **dict.fromkeys(
        ("RUNNING", "PENDING", "SUSPENDED", "COMPLETING", "CONFIGURING", "RESIZING"), "unfinished"
    ),
}
COLUMNS = ("JobID", "State", "ExitCode", "Elapsed", "NodeList")
"""What Seatrial asks sacct for."""
_FIELD_OF_COLUMN = {
    "jobid": "job_id",
    "jobidraw": "job_id",
    "state": "state",
    "exitcode": "exit_code",
    "elapsed": "elapsed",
    "nodelist": "nodes",
}
_LONGEST_LINE = 4096

_JOB_ID = r"(?:\d|local|seatrial-)(?:[\w.+%-]|\[[\d,%-]*\]?)*"
_STATE = r"(?P<name>[A-Z_]+)(?P<is_cut>\+)?(?: by (?P<by>[^\s|,;\"]+))?"
_EXIT_CODE = r"-?(?:0|[1-9]\d{0,2}):(?:0|[1-9]\d{0,2})"
_GAP, _CELL = r"[\s|,;\"]++", r"[^\s|,;\"]++"
# Without a header the order is that of COLUMNS. As in sacct's default, others may come before the state.
_ROW_IN_ORDER = re.compile(
    rf"[\s\"]*(?P<job_id>{_JOB_ID}){_GAP}(?:{_CELL}{_GAP})*?"
    rf"(?P<state>{_STATE}){_GAP}(?P<exit_code>{_EXIT_CODE})(?!{_CELL})"
    rf"(?:{_GAP}(?P<elapsed>[\d:-]*\d\d:\d\d[\d.]*))?"
    rf"(?:{_GAP}(?P<nodes>None assigned|[A-Z][^\s|;\"]*))?",
    re.IGNORECASE,
)
_DELIMITER = re.compile(r"[|\t;,]")
_WORD = re.compile(r"(?i:CANCELLED by \S+|None assigned)|\S+")
_RULER = re.compile(r" *-[- ]*")
_STEP_ROW = re.compile(r"^ *\d[\d_+]*\.\w", re.MULTILINE)


def read_ending(text: str, source: str = "sacct") -> Ending:
    """Read one job's rows. Of a requeued job the last try counts, and of several components the worst."""
    rows, jobs, steps = parse_sacct(text), dict[str, Exit](), dict[str, Exit]()
    for row in rows:
        if row.job_id in jobs:
            steps = {name: step for name, step in steps.items() if name.partition(".")[0] != row.job_id}
        (steps if "." in row.job_id else jobs)[row.job_id] = row
    gaps = []
    if not rows:
        gaps.append(
            f"{source} has no row with a job id, a state and an exit code "
            f"(save them with `sacct -j ID --parsable2 -o {','.join(COLUMNS)}`)"
        )
    elif len(_STEP_ROW.findall(text)) > sum("." in row.job_id for row in rows):
        gaps.append(f"{source} has a step row that is cut or damaged")
    if rows and not jobs:
        gaps.append("sacct has step rows but no row for the job")
    return Ending(
        job=min(jobs.values(), key=lambda row: (row.is_clean, row.kind == "completed"), default=None),
        # Slurm cancels the extern step however the job ends.
        steps=[s for s in steps.values() if s.kind == "out_of_memory" or not s.job_id.endswith(".extern")],
        gaps=gaps,
    )


def parse_sacct(text: str) -> list[Exit]:
    """Return the rows in order. Lines that are no row, such as sacct's own warnings, are left out."""
    rows: list[Exit] = []
    header: _Header | None = None
    for whole_line in text.splitlines():
        line = whole_line[:_LONGEST_LINE].replace("\ufeff", "")
        if found := _Header.parse(line):
            header = found
        elif header and _RULER.fullmatch(line):
            header = header._replace(spans=[dashes.span() for dashes in re.finditer("-+", line)])
        elif row := (header and _row(header.name_cells(line))) or _row_in_order(line):
            rows.append(row)
    return rows


class _Header(NamedTuple):
    """A table's first line, which gives the order of its columns and what separates them."""

    fields: list[str]
    delimiter: str | None
    """None stands for blanks."""
    spans: list[tuple[int, int]]
    """Where each column lies in a fixed-width table, by the dashes under its header."""

    @classmethod
    def parse(cls, line: str) -> "_Header | None":
        delimiter = found[0] if (found := _DELIMITER.search(line.strip())) else None
        names = [name.lower() for name in _split(line, delimiter)]
        if "state" not in names or "exitcode" not in names:
            return None
        return cls([_FIELD_OF_COLUMN.get(name, "") for name in names], delimiter, [])

    def name_cells(self, line: str) -> dict[str, str]:
        cells = _split(line, self.delimiter)
        if len(cells) != len(self.fields) and len(self.spans) == len(self.fields):
            cells = [line[start:end].strip() for start, end in self.spans]
        return dict(zip(self.fields, cells, strict=False))


def _split(line: str, delimiter: str | None) -> list[str]:
    if delimiter == ",":
        # sacct quotes nothing, and a comma inside brackets belongs to a node list.
        cells = re.split(r",(?![^\[]*\])", line)
    else:
        cells = line.split(delimiter) if delimiter else _WORD.findall(line)
    return [cell.strip().strip('"') for cell in cells]


def _row_in_order(line: str) -> Exit | None:
    match = _ROW_IN_ORDER.match(line)
    return _row(match.groupdict("")) if match else None


def _row(cells: dict[str, str]) -> Exit | None:
    job_id, exit_code = cells.get("job_id", ""), cells.get("exit_code", "")
    state = re.fullmatch(f"{_STATE}(?: .*)?", cells.get("state", ""), re.IGNORECASE)
    if not (state and re.fullmatch(_JOB_ID, job_id) and re.fullmatch(_EXIT_CODE, exit_code)):
        return None
    name = state["name"].upper()
    if state["is_cut"]:
        candidates = [whole for whole in KINDS if whole.startswith(name)]
        name = candidates[0] if len(candidates) == 1 else name
    return Exit(
        job_id=job_id,
        state=name,
        kind=KINDS.get(name, "failed"),
        exit_code=exit_code,
        elapsed=cells.get("elapsed", ""),
        nodes=cells.get("nodes", ""),
        cancelled_by=state["by"],
    )
