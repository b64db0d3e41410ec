"""Twins and the same-batch step, with the real probe in real ranks, laid out as a job would."""

import json
import time
from types import SimpleNamespace

import psutil
import pytest

from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError
from seatrial.checks.same_batch import same_batch_pair
from seatrial.checks.twins import is_called_for
from seatrial.config.load import resolve
from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.diagnosis.attempt import JudgedAttempt, last_rules
from seatrial.inputs.inventory import Inputs
from seatrial.job.deadlock import DeadlockWatch
from seatrial.job.planned_starts import PlannedStarts
from seatrial.job.recorder import Recorder
from seatrial.plan.command import Derived
from seatrial.plan.identity import Identity
from seatrial.plan.matrix import make_plan
from seatrial.probe.schema import Options
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.further_starts import START_FILE, StartRecord
from seatrial.runs.launching import make_spec
from seatrial.runs.markers import Checkpoint, End, Start, marker_line
from seatrial.runs.planning_starts import planned_starts
from seatrial.runs.probe import save_options
from seatrial.runs.state import RunState
from seatrial.validation.checking import Checking
from tests.probe.conftest import PLANTED
from tests.support.project import until

pytestmark = pytest.mark.slow

RECIPE = Recipe(
    name="options",
    embedded=str(PLANTED),
    experiments={"A": {"floor": 4}},
    launch={"kind": "per_gpu", "command": ["options.py"], "overrides": ["out={{ output_dir }}"]},
    checkpoints={"glob": "ckpt_*"},
    logs={"steps": r"step (?P<step>\d+) loss (?P<loss>\S+)"},
    training={"resumes": False},
)
ACCUMULATION, RECOMPUTATION = ["parts=2"], ["recompute=1"]
SEED = {"overrides": ["seed=5"], "expect": "different"}


def begin(server, attempt, options):
    spec = attempt.spec
    save_options(attempt.probe, options)
    attempt.err.write_bytes(marker_line(Start(world=spec.tasks, gpus_per_node=spec.tasks, floor=0)))
    job = {"folder": str(attempt.folder), "world": spec.tasks, "argv": spec.command.words}
    print(json.dumps(job), file=server.stdin)


def train(server, attempt, options):
    begin(server, attempt, options)
    code = max(json.loads(server.stdout.readline()))
    with attempt.err.open("ab") as err:
        err.write(marker_line(Checkpoint(path="", size=1)) + marker_line(End(exit_code=code)))
    return code


def make_attempt(plan, run):
    attempt, output = (
        Attempt(plan.settings.results_dir / f"runs/{run.name}/001"),
        plan.settings.checkpoint_dir,
    )
    output.mkdir(exist_ok=True)
    derived = Derived(output_dir=str(output), stop_step=run.floor)
    starts = planned_starts(plan, run, derived, Identity(parts={}), [])
    changes = {"checks": plan.settings.checks, "token": run.name, "starts": starts}
    make_spec(plan, run, derived).model_copy(update=changes).save(attempt.spec_file)
    return attempt


def run_job(server, plan, run):
    attempt = make_attempt(plan, run)
    assert train(server, attempt, Options(training=True)) == 0, attempt.err.read_text()
    made = []
    for planned in attempt.spec.starts:
        if planned.wanted.if_one_differs and not is_called_for(planned.wanted, attempt):
            continue
        start = Attempt(attempt.folder / planned.wanted.name)
        attempt.spec.model_copy(update={"command": planned.launch.command}).save(start.spec_file)
        if planned.batch_folder:
            planned.batch_folder.mkdir(parents=True, exist_ok=True)
        code = train(server, start, planned.probe_options)
        StartRecord(ending="crashed" if code else "exited").save(start.folder / START_FILE)
        made.append(planned.wanted.name)
    record = RunRecord(started_at=now_utc(), ended_at=now_utc(), further_starts=made)
    record.save(attempt.record_file)
    record.own_ending().save(attempt.ending_file)
    return attempt


def plan_of(folder, overrides, **config):
    folders = {"results_dir": folder / "results", "checkpoint_dir": folder / "output"}
    settings = Settings(device="cpu", overrides=overrides.split(), **folders, **config)
    return make_plan(resolve(settings, RECIPE), RECIPE)


def result_of(name, plan, attempts):
    """Return a check's result at the largest shape."""
    states = {}
    for run, attempt in zip(plan.runs, attempts, strict=True):
        judged = JudgedAttempt(attempt, last_rules(attempt))
        states[run.name] = RunState(Inputs(plan), run, "done", "", None, [attempt], judged.judgement)
    checks = Checking(plan, states, state_of=None).checked(states[run.name], judged).checks
    return next(result for result in checks if result.name == name)


@pytest.mark.parametrize(
    ("overrides", "twin", "status", "words", "starts"),
    [
        ("", ACCUMULATION, "pass", "agrees: its first 3 steps", 1),
        ("bug=not_divided", ACCUMULATION, "fail", "parts from the run at step 1", 2),
        ("dropout=0.3", ACCUMULATION, "pass", "with dropout off in both, agrees", 3),
        ("dropout=0.3 bug=not_divided", ACCUMULATION, "fail", "parts from the run at step 1", None),
        ("dropout=0.3", RECOMPUTATION, "note", "changes nothing that can be seen", 1),
        ("dropout=0.3 bug=other_draws", RECOMPUTATION, "fail", "step 1, gradients", 2),
        ("bug=crash", RECOMPUTATION, "fail", "ZeroDivisionError", 1),
        ("bug=too_large", RECOMPUTATION, "not_measured", "GPU memory ran out", 1),
        ("bug=no_seed", ACCUMULATION, "not_measured", "does not repeat", 2),
        ("", SEED, "pass", "differs as it must, from the weights of step 1", 1),
        ("bug=fixed_order", SEED, "note", "reads the same first samples", 1),
        ("bug=fixed_seed", SEED, "fail", "must change the training", 1),
        ("seed=5", SEED, "note", "the run has these very settings", 0),
    ],
)
def test_a_twin_is_judged_by_what_it_was_meant_to_do(
    warm_torch, tmp_path, overrides, twin, status, words, starts
):
    plan = plan_of(tmp_path, overrides, twins={"other": twin})
    attempt = run_job(warm_torch, plan, plan.runs[0])
    result = result_of("twins", plan, [attempt])
    assert (result.status, words in result.detail) == (status, True), result.detail
    assert starts in (None, len(attempt.record().further_starts))


def test_a_twin_for_which_too_little_time_is_left_is_not_started_and_not_measured(warm_torch, tmp_path):
    plan = plan_of(tmp_path, "", twins={"seed": SEED})
    attempt = make_attempt(plan, plan.runs[0])
    train(warm_torch, attempt, Options(training=True))
    job = SimpleNamespace(
        spec=attempt.spec, attempt=attempt, is_signalled=lambda: False, seconds_left=lambda: 9
    )
    progress = SimpleNamespace(step=4, start_up_seconds=10, step_seconds=1)
    recorder = Recorder(attempt, logs=None, job_id="1")
    PlannedStarts(SimpleNamespace(job=job, progress=progress, recorder=recorder, ended_well=True)).run()
    recorder.save(ended_at=now_utc())
    recorder.record.own_ending().save(attempt.ending_file)
    result = result_of("twins", plan, [attempt])
    assert (result.status, "needs about 19 s more" in result.detail) == ("not_measured", True), result.detail


def test_a_twin_that_is_added_later_is_not_measured_and_says_how_to_be(warm_torch, tmp_path):
    plan = plan_of(tmp_path, "")
    attempt = run_job(warm_torch, plan, plan.runs[0])
    assert not result_of("twins", plan, [attempt]).applies
    later = result_of("twins", plan_of(tmp_path, "", twins={"seed": SEED}), [attempt])
    assert (later.status, later.applies, "`seatrial retry" in later.detail) == ("not_measured", True, True)


@pytest.mark.parametrize(
    ("overrides", "status"), [("loader=own dropout=0.3", "pass"), ("loader=moving bug=summed", "fail")]
)
def test_one_batch_reaches_every_loader_whichever_shape_is_first(warm_torch, tmp_path, overrides, status):
    plan = plan_of(tmp_path, overrides, gpus=[1, 2])
    larger, smaller = (run_job(warm_torch, plan, run) for run in reversed(plan.runs))
    result = result_of("gradients", plan, [smaller, larger])
    assert result.status == status, result.detail


@pytest.mark.parametrize(
    ("loader", "reason"),
    [("divided", "has 8 samples at one and 4 at the other"), ("only_to_look", "have losses of their own")],
)
def test_steps_that_did_not_really_share_a_batch_are_not_compared(warm_torch, tmp_path, loader, reason):
    plan = plan_of(tmp_path, f"loader={loader}", gpus=[1, 2])
    with pytest.raises(NoEvidenceError, match=reason):
        same_batch_pair(plan, *(AttemptEvidence(run_job(warm_torch, plan, run)) for run in plan.runs))


def test_ranks_that_wait_in_different_collectives_are_seen_to(warm_torch, tmp_path):
    plan = plan_of(tmp_path, "bug=parts_ways", gpus=[2])
    attempt = make_attempt(plan, plan.runs[0])
    begin(warm_torch, attempt, Options(training=True))
    watch = DeadlockWatch(attempt.probe, world=2)
    try:
        until(lambda: watch.is_deadlocked(time.monotonic(), progressed_at=0), seconds=100)
    finally:
        for rank in psutil.Process(warm_torch.pid).children():
            rank.kill()
        warm_torch.stdout.readline()
