"""`seatrial logs`: what a run's trainer printed."""

import re
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer

from seatrial.backends import backend_for
from seatrial.backends.polling import poll_attempts
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, settings_for_results
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.files import refresh
from seatrial.inputs.hub.token import find_tokens
from seatrial.job.follow import Follower
from seatrial.logs.lines import split_line
from seatrial.report.text import printable
from seatrial.runs.attempt import Attempt
from seatrial.runs.report import Report
from seatrial.runs.results_folder import results_holder
from seatrial.secrets import hide
from seatrial.validation.states import is_settled
from seatrial.workflow.jobs import every_attempt, name_of, named, readable_record, unsettled

_TICK_SECONDS = 0.2
_SHORTEST_POLL_SECONDS = 5
_LAST_LINE_BYTES = 4096
_PREFIX_CHARACTERS = 200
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
    attempt = _attempt_to_show(named(every_attempt(settings.results_dir), run), settings)
    spec = attempt.spec
    if rank is not None and rank >= spec.run.shape.gpus:
        raise InputError(f"--rank {rank}: {spec.run.name} has the ranks 0 to {spec.run.shape.gpus - 1}.")
    print(f"{name_of(attempt)} at {spec.release_label}, in {attempt.folder}", file=sys.stderr)
    tokens, shown = find_tokens(settings.cache_dir), 0
    for line in _lines(attempt, _while_alive(attempt, settings) if follow else lambda: False):
        if rank is None or rank == _rank_of(line, attempt):
            shown += 1
            print(printable(hide(split_line(line).whole, tokens)), flush=follow)
    if not shown:
        why = readable_record(attempt).reason or "its trainer has printed nothing yet"
        print(f"No line names rank {rank}." if rank else f"There is no log: {why}.", file=sys.stderr)


def _wait_for_submission(run: str | None, settings: Settings) -> None:
    """Wait for as long as a command is under way that has yet to submit the run."""
    while results_holder(settings.results_dir):
        with suppress(InputError):
            found = named(every_attempt(settings.results_dir), run)
            if run or unsettled(found):
                return
        time.sleep(1)


def _attempt_to_show(attempts: list[Attempt], settings: Settings) -> Attempt:
    """Choose one that is under way, or else the report's first failure, or else the newest."""
    if not attempts:
        raise InputError(f"No run has been submitted from {settings.results_dir}. Check the config.")
    if waiting := unsettled(attempts):
        return next((each for each in waiting if readable_record(each).iters), waiting[-1])
    report = Report.cached(settings.results_dir / "report.json")
    runs = [run for run in report.runs if run.folder] if report else []
    reported = {Attempt(settings.results_dir / str(run.folder)): run.verdict for run in runs}
    failed = [each for each, verdict in reported.items() if each in attempts and verdict != "PASS"]
    if failed:
        return failed[0]
    in_the_report = [each for each in attempts if each in reported]
    return (in_the_report or attempts)[-1]


def _while_alive(attempt: Attempt, settings: Settings) -> Callable[[], bool]:
    """The attempt's record says when a job has ended. The back end is asked in case it was killed."""
    pause, asked = backend_for(attempt.spec.backend, settings).poll_seconds, time.monotonic()

    def is_alive() -> bool:
        nonlocal asked
        if readable_record(attempt).ended_at or is_settled(attempt):
            return False
        if time.monotonic() - asked > max(pause, _SHORTEST_POLL_SECONDS):
            asked = time.monotonic()
            return not poll_attempts([attempt], settings)[attempt].has_ended
        return True

    return is_alive


def _lines(attempt: Attempt, goes_on: Callable[[], bool]) -> Iterator[str]:
    """Yield the trainer's lines for as long as its job goes on, or the job's own if it never started."""
    # The supervisor empties the logs before it starts the trainer, and before each restart.
    while not _trainer_has_started(attempt) and goes_on():
        time.sleep(_TICK_SECONDS)
        refresh(attempt.folder)
    if not (_trainer_has_started(attempt) and attempt.out.exists()):
        with suppress(FileNotFoundError):
            yield from attempt.scheduler_log.read_text(errors="replace").splitlines()
        return
    was_restarted = True
    while was_restarted:
        was_restarted = yield from _lines_until_restart(attempt, goes_on)
    for path in (attempt.out, attempt.err):
        yield from _unfinished_line(path)


def _trainer_has_started(attempt: Attempt) -> bool:
    return attempt.record_file.exists() and readable_record(attempt).trainer_started


def _lines_until_restart(attempt: Attempt, goes_on: Callable[[], bool]) -> Generator[str, None, bool]:
    """Yield both logs' lines. Return True if the trainer is restarted, and False if its job ends."""
    restarts = readable_record(attempt).restarts
    with closing(Follower(attempt.out)) as out, closing(Follower(attempt.err)) as err:
        while readable_record(attempt).restarts == restarts:
            is_last_round = not goes_on()
            for follower in (out, err):
                yield from follower.lines()
                while follower.behind:
                    yield from follower.lines()
            if is_last_round:
                return False
            time.sleep(_TICK_SECONDS)
    return True


def _unfinished_line(path: Path) -> Iterator[str]:
    """A trainer that dies can leave its last line without an end."""
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - _LAST_LINE_BYTES))
        if rest := re.split(rb"[\r\n]", log.read())[-1]:
            yield rest.decode(errors="replace")


def _rank_of(line: str, attempt: Attempt) -> int:
    own, parts = attempt.spec.logs.rank, split_line(line)
    if parts.rank is not None:
        return parts.rank
    match = (own and re.search(own, parts.text)) or _RANK.search(line[:_PREFIX_CHARACTERS])
    return int(match["rank"]) if match and match["rank"].isdecimal() else 0
