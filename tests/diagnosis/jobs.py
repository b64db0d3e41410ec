"""Small jobs to judge: log text in, judgement out."""

import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.accounting import read_accounting
from seatrial.diagnosis.explanation import explain_logs
from seatrial.diagnosis.job import judge_chain
from seatrial.diagnosis.live import LiveDiagnosis
from seatrial.runs.markers import Stop, marker_line

START = datetime(2026, 3, 5, 10, 0, 0)
COMPLETED = "77|COMPLETED|0:0|00:05:00|n1\n"
FAILED = "77|FAILED|1:0|00:05:00|n1\n"
TIMEOUT = "77|TIMEOUT|0:0|00:05:00|n1\n"
SIGNAL = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 9 got signal: 15"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PEER_GONE = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [::1]:5"
NFS_BUSY = "OSError: [Errno 16] Device or resource busy: '.nfs000000001a2b'"


def steps(last=20, first=1, seconds=10, start=START, save=True):
    lines = []
    for step in range(first, last + 1):
        prefix = f"[{start + timedelta(seconds=seconds * (step - first)):%m-%d %H:%M:%S}|INFO|a.py:1:f]"
        lines.append(
            f"{prefix} Iteration {step}: Hit counter: 1/100 | Loss: {1 / step:.4f} | Time: {seconds}s\n"
        )
    return "".join(lines) + ("Saved checkpoint to /out/iter\n" if save else "")


def traceback(message, rank=None, file="/src/train.py", function="step"):
    lines = ["Traceback (most recent call last):", f'  File "{file}", line 3, in {function}', "    go()"]
    prefix = "" if rank is None else f"[rank{rank}]: "
    return "".join(f"{prefix}{line}\n" for line in [*lines, *message.splitlines()])


def nfs_cleanup():
    return traceback(NFS_BUSY, file="/lib/multiprocessing/util.py", function="_remove_temp_dir")


def torch_log(text, rank, level="E"):
    return f"[rank{rank}]:[{level}305 10:04:00.123456789 ProcessGroupNCCL.cpp:629] {text}\n"


def watchdog(rank):
    return torch_log(f"[Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)", rank)


def torchrun_saw(code, rank, host="n1"):
    summary = (
        f"Root Cause (first observed failure):\n  host      : {host}\n  rank      : {rank} (local_rank: 0)"
    )
    return f"E0305 10:04:00.1 9 api.py:8] failed (exitcode: {code}) local_rank: 0 (pid: 5)\n" + traceback(
        f"torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n{summary}"
    )


def notice(reason=" DUE TO TIME LIMIT", at=START + timedelta(seconds=200)):
    return f"slurmstepd: error: *** JOB 77 ON n1 CANCELLED AT {at:%Y-%m-%dT%H:%M:%S}{reason} ***\n"


def marks(*markers):
    return b"".join(map(marker_line, markers)).decode()


def stop(reason, **fields):
    return Stop(reason=reason, stamp="2026-03-05T10:04:00", **fields)


def write_job(folder, out, err, sacct):
    folder.mkdir(exist_ok=True)
    files = (folder / "job.out", folder / "job.err", folder / "sacct.txt")
    for path, content in zip(files, (out, err, sacct), strict=True):
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return files


def judge_all(*jobs, format=None, min_iters=None, foreign=True, **options):
    """Each job is the text of (out, err, sacct). Returns the judgement and the series."""
    with tempfile.TemporaryDirectory() as name:
        written = [write_job(Path(name, str(number)), *job) for number, job in enumerate(jobs)]
        files = [(out, err, read_accounting(sacct)) for out, err, sacct in written]
        return judge_chain(
            files, format=format or LogFormat(), min_iters=min_iters, foreign=foreign, **options
        )


def explain(*logs, ending=None, **named):
    """Explain logs that are given as text. Those given by keyword have that name, with .log behind it."""
    with tempfile.TemporaryDirectory() as name:
        texts = {f"log{number}": text for number, text in enumerate(logs)} | named
        paths = [Path(name, f"{stem}.log") for stem in texts]
        for path, text in zip(paths, texts.values(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode() if isinstance(text, str) else text)
        return explain_logs(paths, ending)


def followed(out="", err="", waive=()):
    """Return the supervisor's diagnosis once it has read these logs."""
    live = LiveDiagnosis(LogFormat(), {}, waive)
    for stream, text in (("out", out), ("err", err)):
        for line in text.splitlines():
            live.feed(line, stream)
    return live


def uncaught(message, rank=None, file="/src/train.py"):
    return traceback(message, rank, file, "<module>")


def prefixed(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


HEALTHY = steps()


def judge(out=HEALTHY, err="", sacct=COMPLETED, **options):
    return judge_all((out, err, sacct), **options)[0]
