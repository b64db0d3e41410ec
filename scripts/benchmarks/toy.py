"""The toy release of the tests, for benchmarks of the pipeline itself."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.hub import Hub
from tests.support.project import Project


@contextmanager
def toy_project(experiments: int) -> Iterator[Project]:
    """With `experiments` experiments, of which the toy recipe has two."""
    with tempfile.TemporaryDirectory() as folder, closing(Hub()) as hub:
        project = Project.toy(Path(folder) / "work", hub)
        recipe = project.folder / "toy.yaml"
        more = "".join(f"  E{number}: {{floor: 3}}\n" for number in range(3, experiments + 1))
        recipe.write_text(recipe.read_text().replace("launch:\n", f"{more}launch:\n"))
        yield project


def best_seconds(*calls: Callable[[], object], rounds: int = 5) -> list[float]:
    """The best time of each call. They take turns, so that a busy moment hits them alike."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - start)
    return best
