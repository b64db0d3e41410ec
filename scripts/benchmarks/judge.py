"""`seatrial judge` on a 1 GB log against `grep -cE` with the same patterns. It needs 1 GB of disk."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.judge.evidence import pattern_groups

STEPS, BYTES_A_STEP = 100_000, 10_000
NOISE = (
    "Channel {a:02}/0 : {a}[{b}] -> {b}[{a}] [send] via NET/IB/{b}/GDRDMA",
    "AllReduce: opCount {c:x} sendbuff 0x7f{c:010x} recvbuff 0x7f{c:010x} count {c} datatype 9 op 0 root 0",
    "{c} Bytes -> Algo 1 proto 2 time {a}.{c}",
    "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB ib0:192.0.2.{a}<0>",
    "comm 0x55{c:010x} rank {a} nranks 64 cudaDev {b} busId {c:x} - Init COMPLETE",
)


def write_log(path: Path, steps: int) -> None:
    chance = random.Random(0)
    noise = []
    for _ in range(5000):
        a, b, c = chance.randrange(64), chance.randrange(8), chance.randrange(1 << 28)
        message = chance.choice(NOISE).format(a=a, b=b, c=c)
        noise.append(f"node{a:03}:{c % 99999}:{c % 88888} [{b}] NCCL INFO {message}\n")
    between = round(BYTES_A_STEP * len(noise) / sum(map(len, noise)))
    with path.open("w") as file:
        for step in range(1, steps + 1):
            prefix = (
                f"[{datetime(2026, 3, 1) + timedelta(seconds=2 * step):%m-%d %H:%M:%S}|INFO|speed.py:45:log]"
            )
            start = chance.randrange(len(noise) - between)
            file.writelines(noise[start : start + between])
            file.write(
                f"{prefix} Iteration {step}: Hit counter: 1/100 | Loss: {chance.random():.4f} | Time: 2.00s\n"
            )
        file.write(f"{prefix} Saved checkpoint to /out/iter_{steps:09}\n")


def as_extended(pattern: str) -> str:
    """A Python pattern in grep's syntax. What that cannot say is dropped, which only lightens its work."""
    pattern = re.sub(r"\(\?<?!(?:[^()]|\([^()]*\))*\)", "", pattern)
    pattern = re.sub(r"\(\?(?:P<\w+>|[im]?:)", "(", pattern).replace("*?", "*")
    # Counted repeats make grep's automaton explode, which would flatter the judge.
    pattern = re.sub(r"\{0,\d+\}", "*", pattern)
    classes = {r"\d": "0-9", r"\w": "A-Za-z0-9_", r"\s": " "}

    def convert(match: re.Match[str]) -> str:
        if match[0].startswith("["):
            return re.sub(r"\\.", lambda escape: classes.get(escape[0], escape[0][1]), match[0])
        return (
            f"[{classes[match[0]]}]"
            if match[0] in classes
            else {r"\b": "", r"\ ": " "}.get(match[0], match[0])
        )

    return re.sub(r"\\.|\[(?:\\.|[^\]])+\]", convert, pattern)


def measure(command: list[str | Path]) -> tuple[float, float, str]:
    """The better CPU time of two (each program has one thread), peak memory in MB, and the output."""
    runs = []
    for _ in range(2):
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env={**os.environ, "LC_ALL": "C"}
        ) as process:
            output = process.stdout.read() if process.stdout else ""
            usage = os.wait4(process.pid, 0)[2]
        runs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output))
    return min(runs)


def judge(folder: Path, steps: int) -> tuple[float, float]:
    files = ["--out", folder / "job.out", "--err", folder / "job.err", "--sacct", folder / "sacct.txt"]
    seconds, memory, output = measure([Path(sys.executable).with_name("seatrial"), "judge", *files, "--json"])
    judgement = json.loads(output)
    if (judgement["verdict"], judgement["iters"]) != ("PASS", steps):
        raise SystemExit(f"The judge misread the log: {judgement['summary']}")
    return seconds, memory


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, patterns = folder / "job.out", folder / "patterns"
        (folder / "job.err").write_text("\n")
        (folder / "sacct.txt").write_text("1|COMPLETED|0:0|2-07:33:20|node[000-063]\n")
        patterns.write_text(
            "".join(f"{as_extended(each)}\n" for group in pattern_groups(LogFormat()) for each in group)
        )

        write_log(log, STEPS // 4)
        quarter, _ = judge(folder, STEPS // 4)
        write_log(log, STEPS)
        seconds, memory = judge(folder, STEPS)
        grep, _, count = measure(["grep", "-cE", "-f", patterns, log])
        if int(count) != STEPS + 1:
            raise SystemExit(f"grep matched {count.strip()} lines, so it does not have the judge's patterns.")
        size = log.stat().st_size / 1e9
        print(
            f"judge, {size:.2f} GB: {seconds:.1f} s, {seconds / grep:.2f}x grep's {grep:.1f} s (target: 4x)"
        )
        print(f"peak memory: {memory:.0f} MB (target: under 150 MB)")
        print(f"4x the log takes {seconds / quarter:.1f}x the time (target: about 4x or less)")

        for kind, piece in (
            ("plain", "x" * 50),
            ("keyword-dense", "Iteration 7 is out of memory? Not enough to say.  "),
        ):
            write_log(log, 100)
            with log.open("a") as file:
                file.writelines(piece * 20_000 for _ in range(100))
            seconds, memory = judge(folder, 100)
            print(f"one {kind} line of 100 MB: {seconds:.1f} s, {memory:.0f} MB (target: under 150 MB)")


if __name__ == "__main__":
    main()
