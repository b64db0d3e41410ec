"""What Seatrial recorded of real trainers, packed so that quick tests can judge it again without torch.

    python -m tests.recorded.recordings RESULTS_FOLDER NAME

packs the first attempt of each run as NAME.tar.xz in this folder. It holds the plan, the logs and the probe's
records, with this machine's folders replaced by `/recorded`. It holds no code and no weights.
"""

import io
import re
import sys
import tarfile
from pathlib import Path

from seatrial.diagnosis.attempt import JudgedAttempt, rules_for
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.runs.attempt import Attempt, run_folder
from seatrial.runs.state import RunState
from seatrial.validation.checking import Checking

HERE = Path(__file__).parent
_KEPT_SUFFIXES = {".json", ".jsonl", ".trace", ".out", ".err"}
_LEFT_OUT = re.compile(r"(findings.*|checks|verdict|steps|manifests|reads|job)\.json")
"""What judging works out again, and the lists of the trainer's files."""
_OTHER_FOLDERS = re.compile(rb"(?<![\w.>-])/(?:tmp|home|root|work|opt|mnt|scratch)(?:/[\w.+@-]+)*/")


def pack(results: Path, name: str) -> Path:
    settings = Plan.load(results / "plan.json").settings
    attempts = [path for path in results.glob("runs/*/001/**/*") if path.suffix in _KEPT_SUFFIXES]
    kept = [results / "plan.json", *sorted(path for path in attempts if not _LEFT_OUT.fullmatch(path.name))]
    with tarfile.open(HERE / f"{name}.tar.xz", "w:xz", preset=9) as archive:
        for path in kept:
            content = _without_paths(path.read_bytes(), settings)
            entry = tarfile.TarInfo(str(path.relative_to(results)))
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return HERE / f"{name}.tar.xz"


def _without_paths(content: bytes, settings) -> bytes:
    """Paths inside the plan's own folders keep their ends, since checks compare them."""
    for name in ("results_dir", "checkpoint_dir", "cache_dir", "release_dir"):
        if folder := getattr(settings, name):
            content = content.replace(bytes(folder), f"/recorded/{name}".encode())
    return _OTHER_FOLDERS.sub(b"/recorded/", content)


def judge(name: str, folder: Path) -> dict[str, RunState]:
    """Unpack a recording into `folder`, and return each planned run by name, with today's checks applied."""
    with tarfile.open(HERE / f"{name}.tar.xz") as archive:
        for entry in archive:
            (folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / entry.name).write_bytes(archive.extractfile(entry).read())
    plan = Plan.load(folder / "plan.json")
    plan = plan.model_copy(update={"settings": plan.settings.model_copy(update={"results_dir": folder})})
    unchecked = {run.name: _from_logs(Inputs(plan), run) for run in plan.runs}
    checking = Checking(plan, unchecked, _from_logs)
    return {
        name: checking.checked(state, JudgedAttempt(state.attempts[-1], rules_for(plan, state.run)))
        for name, state in unchecked.items()
        if state.attempts
    }


def statuses(state: RunState) -> dict[str, str]:
    """Return the status of each check that applies to a run."""
    return {check.name: check.status for check in state.checks if check.applies}


def _from_logs(inputs, run) -> RunState:
    attempt = Attempt(run_folder(inputs.results, run.name) / "001")
    if not attempt.folder.exists():
        return RunState(inputs, run, "train", "It was not recorded.")
    judgement = JudgedAttempt(attempt, rules_for(inputs.plan, run)).judgement
    return RunState(inputs, run, "done", judgement.summary, attempts=[attempt], from_logs=judgement)


if __name__ == "__main__":
    packed = pack(Path(sys.argv[1]), sys.argv[2])
    print(f"{packed.name}: {packed.stat().st_size // 1000} kB")
