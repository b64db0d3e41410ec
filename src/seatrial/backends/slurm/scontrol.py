"""Asking Slurm's controller about a job, a node or the cluster."""

import re

from seatrial.backends.base import NoAnswerError
from seatrial.backends.slurm.commands import TIMEOUT_SECONDS, TRIES, ask
from seatrial.backends.slurm.sacct import KINDS
from seatrial.runs.ending import Exit

Fields = dict[str, str]

# The value of such a field is the rest of its line, and may hold spaces and equals signs.
_FREE_TEXT = re.compile(r"(?<!\S)(JobName|Command|Comment|WorkDir|StdOut|StdErr)=(.*)")
_FIELD = re.compile(r"(?<!\S)(\w+)=(\S*)")
_SETTING = re.compile(r"^(\w+)\s+= (.*)", re.MULTILINE)


def parse_records(text: str) -> list[Fields]:
    """Return the fields of each record that `scontrol show` printed. Of a repeated field the first counts."""
    records = []
    for record in filter(None, text.strip().split("\n\n")):
        fields: Fields = {}
        for name, value in _FREE_TEXT.findall(record) + _FIELD.findall(_FREE_TEXT.sub("", record)):
            fields.setdefault(name, value)
        records.append(fields)
    return records


def show_job(job_id: str, tries: int = TRIES, seconds: float = TIMEOUT_SECONDS) -> list[Fields]:
    """Return a job's record, or one for each task of an array. The controller forgets a job in minutes."""
    try:
        return parse_records(ask("scontrol", "show", "job", job_id, tries=tries, seconds=seconds))
    except NoAnswerError as error:
        if "Invalid job id" in str(error):
            return []
        raise


def show_node(name: str, tries: int, seconds: float) -> Fields:
    return next(iter(parse_records(ask("scontrol", "show", "node", name, tries=tries, seconds=seconds))), {})


def show_config(tries: int) -> Fields:
    return dict(_SETTING.findall(ask("scontrol", "show", "config", tries=tries)))


def exit_of(job_id: str, job: Fields) -> Exit:
    """Return a job's record as the row that accounting would have for it."""
    state, nodes = job.get("JobState", ""), job.get("NodeList", "")
    return Exit(
        job_id=job_id,
        state=state,
        kind=KINDS.get(state, "failed"),
        # The controller gives the signal that enforced a time limit, where accounting says 0:0.
        exit_code="0:0" if state == "TIMEOUT" else job.get("ExitCode", "0:0"),
        elapsed=job.get("RunTime", ""),
        nodes="" if nodes == "(null)" else nodes,
    )
