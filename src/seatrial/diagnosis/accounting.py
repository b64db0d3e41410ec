"""A job's ending: from a file of accounting rows, as users save them and attempts keep them, or by its id."""

from pathlib import Path

from seatrial.backends.slurm.lookup import find_job
from seatrial.backends.slurm.sacct import read_ending
from seatrial.errors import InputError
from seatrial.logs.blocks import LogFile
from seatrial.runs.ending import Ending

_LARGEST_MB = 8


def read_accounting(path: Path) -> Ending:
    file, text = LogFile(path), bytearray()
    for block in file:
        text += block
        if len(text) > _LARGEST_MB << 20:
            return Ending(gaps=[f"{path.name} is over {_LARGEST_MB} MB, too large for one job's rows"])
    try:
        ending = read_ending(text.decode("utf-8-sig"), path.name)
    except UnicodeDecodeError as error:
        return Ending(gaps=[f"{path.name} is not UTF-8 text ({error.reason} at byte {error.start})"])
    return ending.model_copy(update={"gaps": [file.trouble]}) if file.trouble else ending


def look_up_job(job_id: str, given: list[Path]) -> tuple[list[Path], Ending]:
    """Return a job's logs, unless they are given, and its ending."""
    job = find_job(job_id)
    if logs := given or _attempt_logs(job.folder) or job.logs:
        return logs, job.ending
    row, places = job.ending.job, " or ".join(job.looked_for)
    if row and row.kind not in ("completed", "failed", "unfinished"):
        return [], job.ending.model_copy(update={"gaps": [f"There is no log at {places}"]})
    raise InputError(
        f"Job {job_id} is {row.state if row else 'on record'}, but there is no log at {places}. "
        f"If it is elsewhere, run `seatrial explain --job {job_id} FILE`."
    )


def _attempt_logs(working_folder: Path | None) -> list[Path]:
    """Return the trainer's logs if the job is Seatrial's, whose working folder is in the attempt's."""
    if working_folder is None or not (working_folder.parent / "spec.json").is_file():
        return []
    return [path for name in ("job.err", "job.out") if (path := working_folder.parent / name).is_file()]
