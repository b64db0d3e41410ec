"""Slurm's accounting rows: fixed-width or parsable, with or without a header and step rows."""

import re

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
_COLUMNS = {
    **{"jobid": "job_id", "jobidraw": "job_id", "state": "state", "exitcode": "exit_code"},
    **{"elapsed": "elapsed", "nodelist": "nodes"},
}
_JOB_ID = re.compile(r"(?:\d|local|seatrial-)[\w.+\[\],%-]*")
_EXIT_CODE = re.compile(r"-?\d{1,3}:\d{1,3}")
_CLOCK = re.compile(r"[\d:-]*\d\d:\d\d[\d.]*")
_STEP_ROW = re.compile(r"^ *\d[\d_+]*\.\w", re.MULTILINE)
# A comma inside brackets belongs to a node list.
_SEPARATOR = re.compile(r";|,(?![^\[]*\])")


def read_ending(text: str, source: str = "sacct") -> Ending:
    """Read one job's rows. Of a requeued job's tries the last counts, and of several components the worst."""
    rows, jobs, steps = parse_sacct(text), dict[str, Exit](), dict[str, Exit]()
    for row in rows:
        if row.job_id in jobs:
            steps = {name: step for name, step in steps.items() if name.partition(".")[0] != row.job_id}
        (steps if "." in row.job_id else jobs)[row.job_id] = row
    gaps = []
    if not rows:
        gaps.append(f"{source} has no row with a job id, a state and an exit code")
    elif len(_STEP_ROW.findall(text)) > sum("." in row.job_id for row in rows):
        gaps.append(f"{source} has a step row that is cut or damaged")
    if rows and not jobs:
        gaps.append("sacct has step rows but no row for the job")
    return Ending(
        job=min(jobs.values(), key=lambda row: (row.is_clean, row.kind == "completed"), default=None),
        # Slurm cancels the extern step at any end.
        steps=[s for s in steps.values() if s.kind == "out_of_memory" or not s.job_id.endswith(".extern")],
        gaps=gaps,
    )


def parse_sacct(text: str) -> list[Exit]:
    """Return the rows in order. Lines that are no row, such as sacct's own warnings, are left out."""
    rows: list[Exit] = []
    header: list[str] = []
    spans: list[tuple[int, int]] = []
    for raw in text.splitlines():
        line = raw[:4096].replace("\ufeff", "")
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
    """Name the cells of a row with no header by what they look like."""
    code = next((index for index, cell in enumerate(cells) if _EXIT_CODE.fullmatch(cell)), None)
    if not code:
        return {}
    after = [cell for cell in cells[code + 1 :] if cell]
    return {
        "job_id": cells[0],
        "state": cells[code - 1],
        "exit_code": cells[code],
        "elapsed": next((cell for cell in after if _CLOCK.fullmatch(cell)), ""),
        "nodes": next((cell for cell in after if cell[0].isalpha()), ""),
    }


def _row(cells: dict[str, str]) -> Exit | None:
    job_id, exit_code = cells.get("job_id", ""), cells.get("exit_code", "")
    state = re.fullmatch(r"([A-Z_]+)(\+)?(?: BY (\S+)| .*)?", cells.get("state", "").upper())
    if not (state and _JOB_ID.fullmatch(job_id) and _EXIT_CODE.fullmatch(exit_code)):
        return None
    longer = [name for name in KINDS if state[2] and name.startswith(state[1])]
    name = longer[0] if len(longer) == 1 else state[1]
    return Exit(
        job_id=job_id,
        state=name,
        kind=KINDS.get(name, "failed"),
        exit_code=exit_code,
        elapsed=cells.get("elapsed", ""),
        nodes=cells.get("nodes", ""),
        cancelled_by=state[3],
    )
