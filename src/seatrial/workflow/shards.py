"""Transcoding a large dataset as CPU jobs of the back end. Run as a program, this is one such job."""

import logging
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from seatrial import owned
from seatrial.backends.base import Backend, Request, Resources
from seatrial.backends.tracker import Ended, Tracker
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.staging import transcode_shard
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.runs.attempt import Job

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1


def transcode_as_jobs(
    backend: Backend, wanted: Resources, dataset: DatasetRequest, shards: int, interrupted: Callable[[], bool]
) -> None:
    """Run a job for each shard, and wait for them all. Those of a command that was killed are picked up."""
    backend.ping(wanted)
    folder, tracker = dataset.records / "shards", Tracker(backend)
    owned.write(folder / "request.json", dataset.model_dump_json())

    waiting, problems = list(range(shards)), list[str]()
    while waiting or tracker:
        if interrupted():
            waiting = []
            tracker.cancel()
        while waiting and tracker.has_room:
            index = waiting.pop(0)
            tracker.submit(_request(folder, index, wanted), lambda: False, partial(_announce, index, shards))
        problems += filter(None, map(_problem, tracker.advance()))
        time.sleep(_TICK_SECONDS)
    if interrupted():
        raise KeyboardInterrupt
    if problems:
        raise InputError(*dict.fromkeys(problems))
    owned.remove(folder)


def _request(folder: Path, index: int, wanted: Resources) -> Request:
    arguments = [str(folder / "request.json"), str(index), str(wanted.cpus_per_node)]
    token = f"transcode-{value_digest(str(folder))[:8]}-{index}"
    return Request(token, folder / str(index), [sys.executable, "-m", __name__, *arguments], wanted)


def _announce(index: int, shards: int, job: Job) -> None:
    log.info("dataset: shard %d of %d is job %s", index + 1, shards, job.id)


def _problem(ended: Ended) -> str:
    """Say why a shard's job did not complete, or return nothing if it did."""
    row = ended.ending.job
    if ended.refusal or row is None or row.kind == "completed":
        return ended.refusal
    why = f" ({row.detail})" if row.detail else ""
    return (
        f"Transcoding job {row.job_id} ended {row.state}{why}; see {ended.request.log}. "
        "Run again to resume it, after raising `transcode_time` if it timed out."
    )


if __name__ == "__main__":
    transcode_shard(
        DatasetRequest.model_validate_json(Path(sys.argv[1]).read_bytes()), *map(int, sys.argv[2:])
    )
