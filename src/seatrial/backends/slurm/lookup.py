"""Finding the logs and the ending of any Slurm job by its id."""

import glob
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seatrial.backends.base import NoAnswerError
from seatrial.backends.slurm.commands import ask
from seatrial.backends.slurm.sacct import COLUMNS, read_ending
from seatrial.backends.slurm.scontrol import exit_of, show_job
from seatrial.errors import InputError
from seatrial.runs.ending import Ending

_JOB_ID = re.compile(r"\d{1,10}(?:[_+]\d{1,10})?")
_LOG_OPTION = re.compile(r"--(output|error)(?:=(.*))?|-([oe])(.*)")
_PLACEHOLDER = re.compile(r"%(\d{0,2})([A-Za-z%])")
_SCRIPT_BYTES = 1 << 16


class FoundJob(NamedTuple):
    ending: Ending
    logs: list[Path]
    """The log files that exist."""
    looked_for: list[str]
    folder: Path | None
    """The job's working folder."""


def find_job(job_id: str) -> FoundJob:
    """Ask the controller, which soon forgets a job, and the accounting, which a site may lack."""
    if not _JOB_ID.fullmatch(job_id):
        raise InputError(
            f"--job {job_id}: give a Slurm job id, such as 123, or 123_4 for a task of an array."
        )
    complaints = []
    from_controller, ending = {}, Ending()
    try:
        from_controller = _from_controller(job_id)
    except NoAnswerError as error:
        complaints.append(str(error))
    try:
        ending = _ending_from_accounting(job_id)
    except NoAnswerError as error:
        complaints.append(str(error))
    if ending.job is None and not from_controller:
        raise InputError(
            f"Slurm gave no record of job {job_id}. Check the id, or give the job's log files.", *complaints
        )
    if from_controller and (ending.job is None or ending.job.kind == "unfinished"):
        ending = Ending(job=exit_of(job_id, from_controller))
    facts = from_controller or _from_accounting(job_id)
    folder = Path(facts["WorkDir"]) if facts.get("WorkDir") else None
    names = filter(None, (facts.get("StdOut") or _default_log(job_id), facts.get("StdErr")))
    patterns = [str(Path(glob.escape(str(folder or ""))) / _expand(name, job_id, facts)) for name in names]
    matches = (Path(name) for pattern in patterns for name in sorted(glob.glob(pattern)))  # noqa: PTH207
    logs = [path for path in dict.fromkeys(matches) if path.is_file()]
    return FoundJob(ending, logs, list(dict.fromkeys(patterns)), folder)


def _from_controller(job_id: str) -> dict[str, str]:
    """Return the controller's fields, with those that accounting names differently under both names."""
    if not (records := show_job(job_id)):
        return {}
    job = records[0]
    if len(records) > 1 and "ArrayTaskId" in job:
        raise _array_error(job_id)
    return job | {"JobIDRaw": job.get("JobId", ""), "User": job.get("UserId", "").partition("(")[0]}


def _ending_from_accounting(job_id: str) -> Ending:
    table = ask("sacct", f"--jobs={job_id}", "--parsable2", f"--format={','.join(COLUMNS)}")
    if len(set(re.findall(r"(?m)^\d+_[^|.]+", table))) > 1:
        raise _array_error(job_id)
    return read_ending(table)


def _array_error(job_id: str) -> InputError:
    return InputError(f"Job {job_id} is an array. Name one of its tasks, such as {job_id}_1.")


def _from_accounting(job_id: str) -> dict[str, str]:
    """Return what is on record. Before Slurm 24.05 only the submission has the logs' names."""
    facts = {}
    for name in ("WorkDir", "JobName", "JobIDRaw", "User", "SubmitLine", "StdOut", "StdErr"):
        with suppress(NoAnswerError):
            rows = ask(
                "sacct", f"--jobs={job_id}", "--allocations", "--noheader", "--parsable2", f"--format={name}"
            )
            facts[name] = rows.strip().partition("\n")[0]
    if facts.get("StdOut"):
        return facts
    return facts | _logs_named_at_submission(job_id, facts)


def _logs_named_at_submission(job_id: str, facts: dict[str, str]) -> dict[str, str]:
    """Return StdOut and StdErr as the script's #SBATCH lines and then sbatch's own options set them."""
    words = facts.get("SubmitLine", "").split()
    directives = re.findall(r"(?m)^#SBATCH\s+(.*)", _batch_script(job_id, words, facts.get("WorkDir", "")))
    with suppress(ValueError):  # a quote that is never closed
        words = [*(word for line in directives for word in shlex.split(line, comments=True)), *words]
    named: dict[str, str] = {}
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.startswith("--wrap"):
            break
        if option := _LOG_OPTION.fullmatch(word):
            stream = "StdOut" if (option[1] or option[3]).startswith("o") else "StdErr"
            named[stream] = option[2] or option[4] or following
        elif word.endswith((".sh", ".sbatch", ".slurm")):
            break  # what follows are the script's own arguments
    return named


def _batch_script(job_id: str, submit_line: list[str], folder: str) -> str:
    """Return the script as the accounting stored it, or else as it is on disk now."""
    with suppress(NoAnswerError):
        if "#SBATCH" in (stored := ask("sacct", f"--jobs={job_id}", "--batch-script")):
            return stored
    for path in (Path(folder, word) for word in submit_line[1:] if not word.startswith("-")):
        with suppress(OSError):
            if path.is_file():
                with path.open(errors="replace") as file:
                    if (text := file.read(_SCRIPT_BYTES)).startswith("#!"):
                        return text
    return ""


def _default_log(job_id: str) -> str:
    return "slurm-%A_%a.out" if "_" in job_id else "slurm-%j.out"


def _expand(name: str, job_id: str, facts: dict[str, str]) -> str:
    """Return a glob pattern for a log's name. What differs by node, task or step matches anything."""
    array, _, task = job_id.partition("_")
    raw = facts.get("JobIDRaw") or job_id
    known = {
        "j": raw,
        "J": raw,
        "A": array,
        "a": task,
        "x": facts.get("JobName"),
        "u": facts.get("User"),
        "%": "%",
    }

    def replace(placeholder: re.Match[str]) -> str:
        value = known.get(placeholder[2])
        width = int(placeholder[1] or 0) if value and value.isdigit() else 0
        return glob.escape(value.zfill(width)) if value else "*"

    return _PLACEHOLDER.sub(replace, glob.escape(name))
