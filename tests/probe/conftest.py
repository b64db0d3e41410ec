import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from seatrial.config.checks import Checks
from seatrial.config.load import resolve
from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.diagnosis.attempt import JudgedAttempt, last_rules
from seatrial.inputs.inventory import Inputs
from seatrial.plan.command import Derived
from seatrial.plan.matrix import make_plan
from seatrial.probe import HOOK
from seatrial.probe.schema import Options
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.checkpoints import complete_checkpoints, newest
from seatrial.runs.launching import make_spec
from seatrial.runs.markers import Checkpoint, End, Start, marker_line
from seatrial.runs.probe import save_options
from seatrial.runs.state import RunState
from seatrial.runs.trials import FurtherLaunch, Trial
from seatrial.validation.checking import Checking
from tests.support.planted_project import recipe_for
from tests.support.project import ROOT

PLANTED = ROOT / "tests/support/planted"


@pytest.fixture(scope="session")
def warm_torch(tmp_path_factory, frameworks_python):
    root, python = tmp_path_factory.mktemp("torch"), frameworks_python
    variables = {
        "PYTHONPATH": str(HOOK),
        "OMP_NUM_THREADS": "1",
    }
    variables |= {
        "PATH": os.environ["PATH"],
        "HOME": str(root),
        "TMPDIR": str(root),
        "CUDA_VISIBLE_DEVICES": "",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([python, "forked.py"], cwd=PLANTED, env=variables, **pipes) as server:
        yield server


@dataclass
class Bench:
    """Trains the plain script with the real probe, and stores what a supervisor would beside its records."""

    server: subprocess.Popen
    folder: Path
    script = "plain.py"

    def run(self, folder, world, words, options=None):
        folder.mkdir(parents=True, exist_ok=True)
        if options:
            save_options(folder / "probe", options)
        job = {"folder": str(folder), "world": world, "argv": [self.script, *words]}
        print(json.dumps(job), file=self.server.stdin)
        return json.loads(self.server.stdout.readline())

    def train(self, case, gpus):
        plan = plan_for(case, [gpus])
        (run,), attempt, output = (
            plan.runs,
            Attempt(self.folder / f"{gpus}/001"),
            self.folder / f"output-{gpus}",
        )
        spec = make_spec(plan, run, Derived(output_dir=str(output), stop_step=run.floor))
        launch = FurtherLaunch(
            command=spec.command, variables={}, log_variables={}, files={}, shape=run.shape
        )
        changes = {"checks": Checks(), "token": str(gpus), "trials": {"unchanged": launch}}
        spec.model_copy(update=changes).save(attempt.spec_file)
        output.mkdir()
        attempt.err.write_bytes(marker_line(Start(world=gpus, gpus_per_node=gpus, floor=run.floor)))
        options = Options(training=True, stop=run.floor, saves=True)
        assert self.run(attempt.folder, gpus, spec.command.arguments, options) == [0] * gpus, (
            attempt.err.read_text()
        )
        with attempt.err.open("ab") as err:
            err.write(marker_line(Checkpoint(path="", size=1)) + marker_line(End(exit_code=0)))
        saved = complete_checkpoints(output, spec.checkpoints)
        record = RunRecord(started_at=now_utc(), ended_at=now_utc(), first_step=1, checkpoints=saved)
        record.save(attempt.record_file)
        record.own_ending().save(attempt.ending_file)
        return attempt

    def resume(self, attempt):
        spec, saved = attempt.spec, attempt.record().checkpoints
        early = newest([each for each in saved if each.step and each.step + 3 <= spec.stop_step])
        kind, chosen = ("unchanged", early[0]) if early else ("extended", newest(saved)[0])
        folder, copy = (
            attempt.folder / "resume" / kind,
            shutil.copytree(spec.output_dir, f"{spec.output_dir}.copy"),
        )
        words = [*spec.command.arguments, f"out={copy}", f"resume={copy}/{chosen.path}"]
        words += [] if early else [f"steps={spec.stop_step + 3}"]
        codes = self.run(folder, spec.tasks, words, Options(training=True, resumed=True))
        Trial(
            number=1,
            kind=kind,
            checkpoint=chosen.path,
            step=chosen.step,
            written_ns=chosen.written_ns,
            ending="crashed" if any(codes) else "exited",
            first_step=next(map(int, (folder / "job.out").read_text().split()[1:2]), None),
            gpus=spec.tasks,
            seconds=0,
        ).save(folder / "trial.json")

    def checks(self, case, shapes=(1, 2), resume=True):
        """Return the results by name, at the largest shape."""
        attempts = [self.train(case, gpus) for gpus in shapes]
        if resume:
            self.resume(attempts[-1])
        return results_of(case, attempts)


def plan_for(case, shapes):
    recipe = Recipe.model_validate(recipe_for("plain", [case]) | {"embedded": str(PLANTED)})
    settings = Settings(gpus=shapes, device="cpu", checks={"resume": {"shapes": "all"}})
    return make_plan(resolve(settings, recipe), recipe)


def results_of(case, attempts):
    plan, states = plan_for(case, [attempt.spec.run.shape.gpus for attempt in attempts]), {}
    for run, attempt in zip(plan.runs, attempts, strict=True):
        judged = JudgedAttempt(attempt, last_rules(attempt))
        assert judged.judgement.verdict == "PASS", judged.judgement.summary
        states[run.name] = RunState(Inputs(plan), run, "done", "", None, [attempt], judged.judgement)
    largest = Checking(plan, states, state_of=None).checked(states[run.name], judged)
    assert not [result for result in largest.checks if result.blame == "seatrial"]
    return {result.name: result for result in largest.checks}


@pytest.fixture
def bench(warm_torch, tmp_path):
    return Bench(warm_torch, tmp_path)
