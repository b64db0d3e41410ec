"""Transcoding a large dataset as CPU jobs on Slurm. Run as a program, this is one such job."""

import logging
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from seatrial.dataset.request import DatasetRequest
from seatrial.dataset.staging import transcode_shard
from seatrial.errors import InputError
from seatrial.files import value_digest, write_atomic
from seatrial.launch import slurm
from seatrial.launch.request import transcoding_request
from seatrial.launch.submission import Submission, wait_until_gone
from seatrial.logs.sacct import parse_sacct
from seatrial.plan.matrix import Plan

log = logging.getLogger(__name__)


def transcode_on_slurm(
    plan: Plan, request: DatasetRequest, shards: int, interrupted: Callable[[], bool]
) -> None:
    folder, wanted = request.records / "shards", transcoding_request(plan)
    write_atomic(folder / "request.json", request.model_dump_json())
    name = value_digest(str(folder))[:8]
    jobs: dict[str, Submission] = {}
    try:
        for index in range(shards):
            if interrupted():
                raise KeyboardInterrupt
            submission = Submission(folder / str(index), f"transcode-{name}-{index}")
            command = [
                sys.executable,
                "-m",
                "seatrial.pipeline.shards",
                str(folder / "request.json"),
                str(index),
            ]
            job_id = submission.find() or submission.submit([*command, str(wanted.cpus_per_node)], wanted)
            jobs[job_id] = submission
            log.info("dataset: shard %d of %d is Slurm job %s", index + 1, shards, job_id)
        for job_id, submission in list(jobs.items()):
            wait_until_gone(job_id, wanted.slurm.poll_seconds, lambda: _raise_if(interrupted()))
            del jobs[job_id]
            row = parse_sacct(slurm.accounting(job_id))[:1]
            if row and row[0].state not in ("COMPLETED", "RUNNING", "COMPLETING"):
                raise InputError(
                    f"Transcoding job {job_id} ended {row[0].state}; see {submission.folder}/logs. "
                    "Run again to resume it, after raising `slurm.transcode_time` if it timed out."
                )
    except KeyboardInterrupt:
        for job_id in jobs:
            slurm.cancel(job_id)
        raise
    shutil.rmtree(folder)


def _raise_if(interrupted: bool) -> bool:
    if interrupted:
        raise KeyboardInterrupt
    return False


if __name__ == "__main__":
    transcode_shard(
        DatasetRequest.model_validate_json(Path(sys.argv[1]).read_bytes()), *map(int, sys.argv[2:])
    )
