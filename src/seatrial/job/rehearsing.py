"""The job that rehearses runs: one rank at a time, each in a faked world, through the usual agents."""

import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from seatrial import owned
from seatrial.config.launch import Checkpoints
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.rehearsal.judging import JudgedRehearsal
from seatrial.diagnosis.rehearsal.ranks import account_in
from seatrial.job import reads
from seatrial.job.context import JobContext
from seatrial.job.further_start import ending_of
from seatrial.job.logs import Logs
from seatrial.job.preparing import NotPreparedError, prepare_once
from seatrial.job.progress import Decision
from seatrial.job.recorder import Recorder
from seatrial.job.supervision import Supervision
from seatrial.plan.matrix import Run
from seatrial.plan.rehearsal import UPDATES, rehearsed_ranks
from seatrial.probe.rehearsal import schema
from seatrial.runs.attempt import Attempt, now_utc
from seatrial.runs.checkpoints import candidates
from seatrial.runs.markers import End, Problem, Start
from seatrial.runs.output_folder import aside_folder, make_output
from seatrial.runs.rehearsals import PlannedRehearsal, RankStart, RankStarts
from seatrial.runs.spec import Spec

_CRASH_GRACE_SECONDS = 60
_LATER_RANK_FACTOR = 5
"""A later rank has hung if it takes this many times as long as the first, and `watchdog.at_least` more."""


class _CutShortError(Exception):
    """The job cannot go on, through no fault of the trainer's."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def rehearse(job: JobContext, recorder: Recorder) -> None:
    """Rehearse each run of the spec, as far as the time goes."""
    recorder.save(deadline=job.allocation.deadline)
    make_output(job.spec)
    owned.make_folder(aside_folder(job.spec.output_dir))
    try:
        with reads.recording(job.attempt):
            for planned in job.spec.rehearsals:
                starts = _ShapeRehearsal(job, recorder, planned).run()
                RankStarts(starts=starts).save(planned.record_in(job.attempt.folder))
    except _CutShortError as error:
        is_unstarted = not (recorder.record.trainer_started or job.signal)
        recorder.end_early(
            error.problem,
            start_failure=error.problem if is_unstarted else None,
            stop_reason="signal" if job.signal else None,
            stop_detail=error.problem.message,
        )
    else:
        recorder.mark(End(exit_code=0))
        recorder.save(ended_at=now_utc())
    owned.discard(job.spec.output_dir)


class _ShapeRehearsal:
    """The ranks share an output folder, as real ones do, so that each finds what those before it wrote."""

    def __init__(self, job: JobContext, recorder: Recorder, planned: PlannedRehearsal) -> None:
        self.job, self.recorder, self.planned = job, recorder, planned
        self.folder = planned.folder_in(job.attempt.folder)
        self.messages = planned.output_dir.with_name("messages")
        self.starts: list[RankStart] = []

    def run(self) -> list[RankStart]:
        if self.planned.preparation:
            try:
                prepare_once(self.job, self.planned.preparation)
            except NotPreparedError as error:
                raise _CutShortError(error.problem) from None
        for folder in (self.planned.output_dir, self.messages):
            folder.mkdir()
        start_ranks(self.planned.run, self.folder, self.job.spec.logs, self._start)
        for folder in (self.planned.output_dir, self.messages):
            owned.remove(folder)
        return self.starts

    def _start(self, rank: int, name: str, is_repeat: bool) -> RankStart:
        remove_checkpoints(self.planned.output_dir, self.job.spec.checkpoints)
        attempt, shape = Attempt(self.folder / name), self.planned.run.shape
        options = schema.Options(
            rank=rank,
            world=shape.gpus,
            ranks_per_node=shape.gpus_per_node,
            on_gpu=self.job.spec.device == "gpu",
            updates=UPDATES,
            output_dir=str(self.planned.output_dir),
            messages=str(self.messages),
        )
        owned.write(attempt.folder / schema.OPTIONS_FILE, json.dumps(asdict(options)))
        _spec_of_rank(self.job.spec, self.planned, options, attempt.folder).save(attempt.spec_file)
        with closing(Logs(attempt, self.job.secrets)) as logs:
            supervision = Supervision(self.job, logs)
            try:
                decision = self._follow(supervision)
            finally:
                supervision.stop()
            progress = supervision.progress
            exit_code = progress.failed_task.code if progress.failed_task else 0
            logs.mark(End(exit_code=exit_code))
        ending, detail = ending_of(decision)
        if ending == "cut_short":
            raise _CutShortError(Problem(cause="cancelled", message=detail))
        self.starts.append(
            RankStart(
                rank=rank,
                name=name,
                is_repeat=is_repeat,
                ending=ending,
                detail=detail,
                exit_code=exit_code,
                logged_steps=progress.step,
                seconds=round(time.monotonic() - progress.began, 1),
            )
        )
        return self.starts[-1]

    def _follow(self, supervision: Supervision) -> Decision | None:
        attempt, logs, shape = supervision.attempt, supervision.logs, self.planned.run.shape
        if problem := supervision.start_agents() or next(iter(supervision.agents.problems), None):
            raise _CutShortError(problem)
        logs.clear()
        variables = attempt.spec.log_variables
        logs.mark(
            Start(
                world=shape.gpus,
                gpus_per_node=shape.gpus_per_node,
                floor=0,
                variables=variables,
                measuring=True,
            )
        )
        self.recorder.save(nodes=supervision.start_trainer(attempt.spec), trainer_started=True)
        supervision.progress.minds_the_loss = False
        supervision.progress.crash_grace_seconds = _CRASH_GRACE_SECONDS
        decision = supervision.follow(lambda now: self._decide(supervision, now))
        decision = decision or supervision.progress.evident_failure()
        if decision and decision.reason != "crash":
            logs.mark(Decision("evidence", decision.detail).marker())
        return decision

    def _decide(self, supervision: Supervision, now: float) -> Decision | None:
        progress, watchdog = supervision.progress, self.job.spec.supervisor.watchdog
        if self.job.must_give_up():
            return Decision("wall_clock", "")
        # A rank ends itself. But its launcher may stay, and the probe counts only torch's updates.
        account = account_in(supervision.attempt.folder)
        if (account and account.ending != "exited") or progress.step > max(self.planned.run.floor, UPDATES):
            return Decision("evidence", "")
        patience = watchdog.first_step
        if self.starts:
            patience = min(patience, watchdog.at_least + _LATER_RANK_FACTOR * self.starts[0].seconds)
        if now - progress.progressed_at > patience:
            return Decision("hang", f"it logged no step for {patience:.0f} s")
        return None


def start_ranks(
    run: Run, folder: Path, logs: LogFormat, start: Callable[[int, str, bool], RankStart]
) -> list[RankStart]:
    """Start one rank after another, until a failure is certain. `start` gets its result's first fields."""
    ranks, starts = rehearsed_ranks(run.shape), list[RankStart]()
    # A pipeline stage may need what the next one sends back, which is known only once that has run.
    for number, rank in enumerate([*ranks, *reversed(ranks[:-1])]):
        if number < len(ranks):
            starts.append(start(rank, f"rank-{rank}", False))
        elif JudgedRehearsal(run, folder, starts, logs).lacked_a_message(rank):
            starts.append(start(rank, f"rank-{rank}-answered", False))
        finding = JudgedRehearsal(run, folder, starts, logs).finding
        if finding and not finding.doubt:
            if not finding.by_first_start:
                starts.append(start(0, "rank-0-again", True))
            break
    return starts


def remove_checkpoints(output_dir: Path, rule: Checkpoints) -> None:
    """A later rank would take one for a checkpoint to resume from."""
    for path in candidates(output_dir, rule):
        owned.discard(path)
        if rule.pointer:
            owned.discard(path.with_name(rule.pointer))


def _spec_of_rank(spec: Spec, planned: PlannedRehearsal, options: schema.Options, folder: Path) -> Spec:
    """Return the spec by which one agent starts the run's own command, as on the node of this rank."""

    def on_its_node(text: str) -> str:
        return text.replace("<node_rank>", str(options.node_rank))

    launch, command = planned.launch, planned.launch.command
    words = {name: list(map(on_its_node, getattr(command, name))) for name in ("launcher", "program")}
    variables = {name: on_its_node(value) for name, value in launch.variables.items()}
    changes = {
        "kind": "per_node",
        "command": command.model_copy(update=words),
        "variables": variables | _place_variables(spec, options) | {schema.VARIABLE: str(folder)},
        "log_variables": launch.log_variables,
        "output_dir": planned.output_dir,
        "rehearsals": [],
    }
    return spec.model_copy(update=changes)


def _place_variables(spec: Spec, options: schema.Options) -> dict[str, str]:
    """Return what the real job's agent, and Slurm, would tell the command of its place."""
    nodes, numbers = options.world // options.ranks_per_node, dict[str, int]()
    if spec.backend == "slurm":
        numbers |= dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS"), nodes)
        numbers |= dict.fromkeys(("SLURM_NODEID", "SLURM_PROCID"), options.node_rank)
    if spec.kind != "per_gpu":
        return {name: str(number) for name, number in numbers.items()}
    if spec.backend == "slurm":
        numbers["SLURM_NTASKS_PER_NODE"] = options.ranks_per_node
    numbers |= dict.fromkeys(("RANK", "SLURM_PROCID"), options.rank)
    numbers |= dict.fromkeys(("LOCAL_RANK", "SLURM_LOCALID"), options.local_rank)
    numbers |= dict.fromkeys(("WORLD_SIZE", "SLURM_NTASKS"), options.world)
    meeting = {"MASTER_ADDR": "<master_addr>", "MASTER_PORT": "<port>"}
    return {name: str(number) for name, number in numbers.items()} | meeting
