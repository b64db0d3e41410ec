"""`seatrial judge` against grep on an ordinary log of 1 GB, and how `explain` scales on floods.

It needs 1 GB of disk. A flood is a log in which nearly every line has to be examined.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.reading import patterns_for
from seatrial.logs.literals import required_phrases

STEPS, BYTES_A_STEP, FLOOD_BYTES = 100_000, 10_000, 8_000_000
SEATRIAL = Path(sys.executable).with_name("seatrial")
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
    """Return a pattern in grep's syntax. What that cannot say is dropped, which only lightens its work."""
    pattern = re.sub(r"\(\?<?[!=](?:\\.|[^()]|\([^()]*\))*\)|\(\?i\)", "", pattern)
    pattern = re.sub(r"\(\?(?:P<\w+>|[im]?:)", "(", pattern).replace("*?", "*")
    # Counted repeats make grep's automaton explode, which would flatter the judge.
    pattern = re.sub(r"\{\d+,\d\d+\}", "*", pattern)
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


def floods(phrases: list[str]) -> dict[str, Callable[[int], str]]:
    """Return, for each kind of log in which nearly every line looks as if it matters, its nth piece."""
    chance = random.Random(0)
    words = [phrase.capitalize() for phrase in phrases]

    def name() -> str:
        return "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=8))

    def traceback(n: int) -> str:
        frame = '  File "/src/data.py", line 9, in load\n    read(path)\n'
        return f"Traceback (most recent call last):\n{frame * 8}OSError: cannot read {name()}.jpg\n"

    return {
        "one line, plain": lambda n: "x" * 50,
        "one line of failure words": lambda n: "Iteration 7 is out of memory? Not enough to say. Error: ",
        "one line of all phrases": lambda n: chance.choice(words) + " ",
        "lines of all phrases": lambda n: " ".join(chance.choices(words, k=4)) + "\n",
        "tracebacks": traceback,
        "warnings": lambda n: f"WARNING: {name()}.so: cannot open shared object file, falling back\n",
        "steps": lambda n: f"step {n} | loss {chance.random():.4f} | lr 1.00e-04\n",
        "a progress bar": lambda n: (
            f"\rEpoch 0: {n % 100:2}%|##  | {n}/9999999 [01:02<03:04, 9.9it/s, loss=0.{n}]"
        ),
    }


def write_flood(path: Path, piece: Callable[[int], str], size: int) -> None:
    with path.open("w") as file:
        for start in range(0, size, 1000):
            file.writelines(map(piece, range(start, start + 1000)))
            if file.tell() > size:
                break


def measure(command: list[str | Path]) -> tuple[float, float, str]:
    """Return the better CPU time of two runs, the peak memory in MB, and the output."""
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
    seconds, memory, output = measure([SEATRIAL, "judge", *files, "--json"])
    judgement = json.loads(output)
    if (judgement["verdict"], judgement["iters"]) != ("PASS", steps):
        raise SystemExit(f"The judge misread the log: {judgement['summary']}")
    return seconds, memory


def measure_floods(log: Path, phrases: list[str]) -> None:
    log.write_text("a line\n")
    start_up = measure([SEATRIAL, "explain", log])[0]
    print(f"explain, start-up alone: {start_up:.1f} s. Floods, without that (target: linear, under 150 MB):")
    for kind, piece in floods(phrases).items():
        rates = []
        for size in (FLOOD_BYTES // 4, FLOOD_BYTES):
            write_flood(log, piece, size)
            seconds, memory, _ = measure([SEATRIAL, "explain", log])
            megabytes = log.stat().st_size / 1e6
            rates.append(f"{max(seconds - start_up, 0) / megabytes:.2f} s a MB at {megabytes:.0f} MB")
        print(f"  {kind}: {', '.join(rates)}; {memory:.0f} MB of memory")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, patterns = folder / "job.out", folder / "patterns"
        (folder / "job.err").write_text("\n")
        (folder / "sacct.txt").write_text("1|COMPLETED|0:0|2-07:33:20|node[000-063]\n")
        groups = patterns_for(LogFormat()).groups
        phrases = sorted({phrase for group in groups for each in group for phrase in required_phrases(each)})
        # grep is spared the formats that are recognised, most of which it could not express.
        own = patterns_for(LogFormat(format="omnidreams")).groups
        patterns.write_text("".join(f"{as_extended(each)}\n" for group in own for each in group))
        grep: list[str | Path] = ["grep", "-cE", "-f", patterns, log]

        write_log(log, STEPS // 4)
        quarter, _ = judge(folder, STEPS // 4)
        write_log(log, STEPS)
        seconds, memory = judge(folder, STEPS)
        searched, _, count = measure(grep)
        if int(count) != STEPS + 1:
            raise SystemExit(f"grep matched {count.strip()} lines, so it does not have the judge's patterns.")
        size, ratio = log.stat().st_size / 1e9, seconds / searched
        print(f"judge, {size:.2f} GB: {seconds:.1f} s, {ratio:.2f}x grep's {searched:.1f} s (target: 4x)")
        print(f"peak memory: {memory:.0f} MB (target: under 150 MB)")
        print(f"4x the log takes {seconds / quarter:.1f}x the time (target: about 4x or less)")

        measure_floods(log, phrases)


if __name__ == "__main__":
    main()
