"""Transcoding a large dataset as CPU jobs of the back end. Run as a program, this is one such job."""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from seatrial import owned
from seatrial.backends.base import Backend, Request, Resources
from seatrial.backends.tracker import Tracker
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.staging import transcode_shard
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.runs.attempt import Job

log = logging.getLogger(__name__)


def transcode_as_jobs(
    backend: Backend, wanted: Resources, dataset: DatasetRequest, shards: int, interrupted: Callable[[], bool]
) -> None:
    """Run a job for each shard, and wait for them all. Those of a command that was killed are picked up."""
    backend.ping(wanted)
    folder, tracker = dataset.records / "shards", Tracker(backend)
    owned.write(folder / "request.json", dataset.model_dump_json())

    def announce(index: int, job: Job) -> None:
        log.info("dataset: shard %d of %d is job %s", index + 1, shards, job.id)

    waiting, problems = list(range(shards)), []
    while waiting or tracker:
        if interrupted():
            waiting = []
            tracker.cancel()
        while waiting and tracker.has_room:
            index = waiting.pop(0)
            arguments = map(str, (folder / "request.json", index, wanted.cpus_per_node))
            token = f"transcode-{value_digest(str(folder))[:8]}-{index}"
            request = Request(
                token, folder / str(index), [sys.executable, "-m", __name__, *arguments], wanted
            )
            tracker.submit(request, lambda: False, partial(announce, index))
        for ended in tracker.advance():
            if ended.refusal:
                problems.append(ended.refusal)
            elif (row := ended.ending.job) and row.kind != "completed":
                why = f" ({row.detail})" if row.detail else ""
                problems.append(
                    f"Transcoding job {row.job_id} ended {row.state}{why}; see {ended.request.log}. "
                    "Run again to resume it, after raising `transcode_time` if it timed out."
                )
        time.sleep(0.1)
    if interrupted():
        raise KeyboardInterrupt
    if problems:
        raise InputError(*dict.fromkeys(problems))
    owned.remove(folder)


if __name__ == "__main__":
    transcode_shard(
        DatasetRequest.model_validate_json(Path(sys.argv[1]).read_bytes()), *map(int, sys.argv[2:])
    )
