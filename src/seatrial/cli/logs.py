"""`seatrial logs`: what a run's trainer printed."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Annotated

import typer

from seatrial.backends import backend_for
from seatrial.backends.base import NoAnswerError
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, settings_for_results
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.files import refresh
from seatrial.inputs.hub.token import find_tokens
from seatrial.job.follow import Follower
from seatrial.locks import is_held
from seatrial.logs.lines import split_line
from seatrial.report.text import printable
from seatrial.runs.attempt import Attempt
from seatrial.runs.report import Report
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.jobs import every_attempt, live_jobs, name_of, named, unsettled

_TICK = 0.2
_RANK = re.compile(r"\[(?:rank ?|default)(?P<rank>\d{1,6})\]", re.IGNORECASE)
RUN_HELP = "A run (E1-8gpu), an experiment or an attempt (E1-8gpu/002). By default, one under way or failed."


def logs(
    run: Annotated[str | None, typer.Argument(help=RUN_HELP)] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job has ended.")] = False,
    rank: Annotated[int | None, typer.Option(min=0, help="Only the lines of this rank.")] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Print a run's job.out and job.err. Lines that name no rank count as rank 0's."""
    settings = settings_for_results(configfile, config, profile)
    if follow:
        _wait_for_submission(run, settings)
    attempt = _most_telling(named(every_attempt(settings.results_dir), run), settings)
    spec = attempt.spec
    if rank is not None and rank >= spec.run.shape.gpus:
        raise InputError(f"--rank {rank}: {spec.run.name} has the ranks 0 to {spec.run.shape.gpus - 1}.")
    print(f"{name_of(attempt)} at {spec.release_label}, in {attempt.folder}", file=sys.stderr)
    tokens, shown = find_tokens(settings.cache_dir), 0
    for line in _lines(attempt, _while_alive(attempt, settings) if follow else lambda: False):
        if rank is None or rank == _rank_of(line, attempt):
            text, shown = split_line(line).whole, shown + 1
            for token in tokens:
                text = text.replace(token, "(hidden)")
            print(printable(text), flush=follow)
    if not shown:
        why = attempt.record().reason or "its trainer has printed nothing yet"
        print(f"No line names rank {rank}." if rank else f"There is no log: {why}.", file=sys.stderr)


def _wait_for_submission(run: str | None, settings: Settings) -> None:
    """Wait for as long as a command is under way that has yet to submit the run."""
    while is_held(Invocation(settings.results_dir).lock_file):
        with suppress(InputError):
            found = named(every_attempt(settings.results_dir), run)
            if run or unsettled(found):
                return
        time.sleep(1)


def _most_telling(attempts: list[Attempt], settings: Settings) -> Attempt:
    """Choose one that is under way, or else the report's first failure, or else the newest."""
    if not attempts:
        raise InputError(f"No run has been submitted from {settings.results_dir}. Check the config.")
    if waiting := unsettled(attempts):
        return next((each for each in waiting if each.record().iters), waiting[-1])
    report = Report.cached(settings.results_dir / "report.json")
    runs = [run for run in report.runs if run.folder] if report else []
    reported = {Attempt(settings.results_dir / str(run.folder)): run.verdict for run in runs}
    failed = [each for each, verdict in reported.items() if each in attempts and verdict != "PASS"]
    return failed[0] if failed else ([each for each in attempts if each in reported] or attempts)[-1]


def _while_alive(attempt: Attempt, settings: Settings) -> Callable[[], bool]:
    """The attempt's record says when a job has ended. The back end is asked in case it was killed."""
    pause, asked = backend_for(attempt.spec.backend, settings).poll_seconds, time.monotonic()

    def is_alive() -> bool:
        nonlocal asked
        record = attempt.record()
        if record.ended_at or record.outcome:
            return False
        if time.monotonic() - asked > max(pause, 5):
            asked = time.monotonic()
            with suppress(NoAnswerError):
                return bool(live_jobs([attempt], settings))
        return True

    return is_alive


def _lines(attempt: Attempt, goes_on: Callable[[], bool]) -> Iterator[str]:
    # The supervisor empties the logs before it starts the trainer, and before each restart.
    while not (attempt.record_file.exists() and attempt.record().trainer_started) and goes_on():
        time.sleep(_TICK)
        refresh(attempt.folder)
    if not (attempt.record_file.exists() and attempt.record().trainer_started and attempt.out.exists()):
        with suppress(FileNotFoundError):
            yield from attempt.scheduler_log.read_text(errors="replace").splitlines()
        return
    more = True
    while more:
        with ExitStack() as stack:
            restarts = attempt.record().restarts
            followers = [stack.enter_context(closing(Follower(path))) for path in (attempt.out, attempt.err)]
            while more and attempt.record().restarts == restarts:
                more = goes_on()
                for follower in followers:
                    yield from follower.lines()
                    while follower.behind:
                        yield from follower.lines()
                time.sleep(_TICK * more)
    # A trainer that dies can leave its last line unfinished.
    for path in (attempt.out, attempt.err):
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - 4096))
            if rest := re.split(rb"[\r\n]", log.read())[-1]:
                yield rest.decode(errors="replace")


def _rank_of(line: str, attempt: Attempt) -> int:
    own, parts = attempt.spec.logs.rank, split_line(line)
    if parts.rank is not None:
        return parts.rank
    match = (own and re.search(own, parts.text)) or _RANK.search(line[:200])
    return int(match["rank"]) if match and match["rank"].isdecimal() else 0
