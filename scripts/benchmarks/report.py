"""A report over 180 runs against one over 18, each written by a new process, as the pipeline does it.

With EARLIER_PYTHON naming the Python of an earlier Seatrial, that writes the large report too.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.report.reports import SHAPES, matrix

STEPS, TURNS = 2_000, 3
MOST_GROWTH, MOST_OF_EARLIER = 5, 1 / 3
_WRITE = """
import inspect, pathlib, sys, time
from seatrial.report.write import Report, write_report
results = pathlib.Path(sys.argv[1])
no_baseline = {"baseline": None} if "baseline" in inspect.signature(write_report).parameters else {}
start = time.perf_counter()
write_report(Report.load(results / "facts.json"), results, **no_baseline)
print(time.perf_counter() - start)
"""


def seconds_for(python: str, results: Path) -> tuple[float, float]:
    """Return the time of the whole process, and that without its start-up."""
    start = time.perf_counter()
    said = subprocess.run([python, "-P", "-c", _WRITE, results], check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, float(said)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "18"), Path(folder, "180")
        for results in (small, large):
            matrix(results, int(results.name) // len(SHAPES), STEPS).save(results / "facts.json")
        turns = [[seconds_for(sys.executable, results) for results in (small, large)] for _ in range(TURNS)]
        few, many = map(min, zip(*turns, strict=True))
        for results, (whole, inner) in ((small, few), (large, many)):
            page = (results / "report.html").stat().st_size / 1000
            print(
                f"report over {results.name} runs of {STEPS:,} steps: {whole:.2f} s, "
                f"{inner:.2f} s without start-up (report.html {page:,.0f} kB)"
            )
        print(
            f"180 runs against 18: {many[0] / few[0]:.1f}x (target: under {MOST_GROWTH}x); "
            f"without start-up {many[1] / few[1]:.1f}x (linear is 10x)"
        )
        if python := os.environ.get("EARLIER_PYTHON"):
            earlier, _ = seconds_for(python, large)
            print(
                f"180 runs against the earlier Seatrial's {earlier:.1f} s: {many[0] / earlier:.2f}x "
                f"(target: at most {MOST_OF_EARLIER:.2f}x)"
            )


if __name__ == "__main__":
    main()
