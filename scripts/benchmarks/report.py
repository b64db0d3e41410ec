"""A report over 180 runs against one over 18."""

import tempfile
import time
from pathlib import Path

from seatrial.report.write import write_report
from tests.report.reports import SHAPES, matrix

STEPS = 2_000
MOST_GROWTH = 11


def seconds_for(runs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder)
        facts = matrix(results, runs // len(SHAPES), STEPS)
        write_report(facts, results)  # the first call pays for the imports
        start = time.perf_counter()
        write_report(facts, results)
        seconds = time.perf_counter() - start
        sizes = ", ".join(
            f"{path.name} {path.stat().st_size / 1000:,.0f} kB" for path in results.glob("report.*")
        )
    print(f"report over {runs} runs of {STEPS:,} steps: {seconds:.1f} s ({sizes})")
    return seconds


def main() -> None:
    small, large = seconds_for(18), seconds_for(180)
    print(
        f"report, 180 runs against 18: {large / small:.1f}x (target: at most {MOST_GROWTH}x; linear is 10x)"
    )


if __name__ == "__main__":
    main()
