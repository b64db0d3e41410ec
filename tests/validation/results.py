"""A working folder whose attempts are made up, so that no job has to run."""

import venv
from pathlib import Path

import yaml

from seatrial.config.load import Sources
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.runs.attempt import RunRecord
from seatrial.runs.ending import Ending, Exit
from seatrial.runs.freeze import freeze
from seatrial.runs.markers import Checkpoint, End, Problem, Start, marker_line
from seatrial.runs.results_folder import reserve_results
from seatrial.validation.states import Validation

RECIPE = {
    "name": "plain",
    "cpu": True,
    "gpus_per_node": 4,
    "experiments": {"E1": {"floor": 3}, "E2": {"floor": 3}},
    "launch": {"kind": "per_gpu", "command": ["{{ python }}", "train.py"]},
    "checkpoints": {"glob": "iter_*"},
    "logs": {"steps": r"step (?P<step>\d+) loss (?P<loss>\S+)"},
}
HEALTHY = "step 1 loss 3.0\nstep 2 loss 2.0\nstep 3 loss 1.0\n"
NAN = HEALTHY.replace("2.0", "nan")
SAVED = [Checkpoint(path="iter_3", size=10), End(exit_code=0)]
OWN_FAULT = {"markers": [Problem(cause="seatrial_failed", message="the agent failed")]}


class Results:
    """Make it in the current folder."""

    def __init__(self):
        self.folder = Path("results").absolute()
        self.config = {"recipe": "plain.yaml", "release_dir": "release", "site": {"environment": "env"}}
        for folder in ("config", "release"):
            Path(folder).mkdir()
        Path("release/train.py").write_text("")
        Path("plain.yaml").write_text(yaml.safe_dump(RECIPE))
        venv.create("env", symlinks=True)
        reserve_results(self.folder)
        self.configure(device="cpu", experiments=["E1"], gpus=[1], checks="off")

    def configure(self, **keys):
        self.config |= keys
        Path("config/config.yaml").write_text(yaml.safe_dump(self.config))

    def validation(self):
        return Validation(Inputs(load_plan(Sources())))

    def state(self, name="E1-1gpu"):
        return self.validation().by_name[name]

    def submit(self, name="E1-1gpu"):
        return freeze(self.state(name), 1, [])

    def end(self, attempt, out=HEALTHY, markers=SAVED, kind="completed", outcome="trained", **record):
        attempt.out.write_text(out)
        start = Start(world=1, gpus_per_node=1, floor=3)
        attempt.err.write_bytes(b"".join(map(marker_line, [start, *markers])))
        state = {"completed": "COMPLETED", "node_failure": "NODE_FAIL"}.get(kind, kind.upper())
        exit_code = "0:0" if kind == "completed" else "1:0"
        Ending(job=Exit(job_id="7", kind=kind, state=state, exit_code=exit_code)).save(attempt.ending_file)
        RunRecord(outcome=outcome, **record).save(attempt.record_file)
        return attempt

    def train(self, name="E1-1gpu", **ending):
        return self.end(self.submit(name), **ending)

    def stamps(self):
        return {path: path.stat().st_mtime_ns for path in [self.folder, *self.folder.rglob("*")]}
