"""Following an attempt's checkpoints: which are complete, which hold trained state, and which are damaged."""

import math
import re
import time
from contextlib import suppress
from pathlib import Path

from seatrial.job.progress import TrainerProgress
from seatrial.job.ranks import first_rank_of
from seatrial.plan.checks import STEPS_AFTER_RESUME
from seatrial.probe import schema
from seatrial.runs import checkpoints
from seatrial.runs.attempt import Attempt
from seatrial.runs.checkpoints import SavedCheckpoint, names_its_step, step_in

ABANDONED_SECONDS = 60
"""A part of a checkpoint that has not changed for this long, beside parts that are complete, is damaged."""
_GROWING_SECONDS = 5
"""A checkpoint that looked complete, and then changed, may go on changing for this long."""
_STREAMING_SECONDS = 0.5
"""Steps that were read over a shorter time may have come from a buffer, all at once."""
_CLOCK_SLACK_SECONDS = 1
_REMEMBERED_CHECKPOINTS = 255
_EPOCH = re.compile(r"(?i)epoch|(?<![a-z])ep?[-_=]?\d")


class Saves:
    """The checkpoints that this attempt wrote. What a resumed attempt finds there is not its evidence."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.output_dir, self.rule = attempt, attempt.spec.output_dir, attempt.spec.checkpoints
        self._before = checkpoints.complete_checkpoints(self.output_dir, self.rule)
        self._leftovers = {path: _stamp(path) for path in checkpoints.candidates(self.output_dir, self.rule)}
        self._seen = {saved.path: saved for saved in self._before}
        self._undecided: dict[str, bool] = {}
        """By path, whether it was complete before any step had been logged."""
        self._untrained: list[SavedCheckpoint] = []
        self.trained: list[SavedCheckpoint] = []
        self._incomplete: dict[Path, tuple[object, float]] = {}
        """Maps each incomplete checkpoint to its files' sizes and times, and to when those last changed."""
        self._newest_stamp: object = None
        self._grown: Path | None = None
        self._grew_at = -math.inf

    @property
    def in_progress(self) -> bool:
        return bool(self._incomplete)

    def scan(self, progress: TrainerProgress, last: bool = False) -> list[SavedCheckpoint]:
        """Return the checkpoints of trained state that have been completed since the last scan."""
        earlier, self._incomplete = self._incomplete, {}
        for path in checkpoints.candidates(self.output_dir, self.rule):
            known = self._seen.get(name := str(path.relative_to(self.output_dir)))
            # A name with a step is written once; a file such as latest.pt is written again.
            if known and known.step:
                continue
            saved = checkpoints.inspect(path, self.output_dir, self.rule)
            if saved is None and (stamp := _stamp(path)) != self._leftovers.get(path):
                old_stamp, since = earlier.get(path, (None, None))
                if since is None or stamp != old_stamp:
                    since = time.monotonic()
                self._incomplete[path] = (stamp, since)
            elif saved and saved != known:
                self._seen[name], self._undecided[name] = saved, progress.first_step is None
        decided = {
            name: self._is_trained(self._seen[name], early, progress, last)
            for name, early in self._undecided.items()
        }
        self._undecided = {name: early for name, early in self._undecided.items() if decided[name] is None}
        self._untrained += [self._seen[name] for name, trained in decided.items() if trained is False]
        new = [self._seen[name] for name, trained in decided.items() if trained]
        self.trained = [*self.trained[-_REMEMBERED_CHECKPOINTS:], *new]
        self._look_again_at_newest(is_new=bool(new))
        return new

    def _look_again_at_newest(self, is_new: bool) -> None:
        """A folder looks complete whenever each of its files so far is whole, so more may be to come."""
        if not (self.trained and self.trained[-1].step):
            return
        path = self.output_dir / self.trained[-1].path
        stamp = _stamp(path)
        if stamp != self._newest_stamp and not is_new and path.exists():
            self._grew_at, self._grown = time.monotonic(), path
        self._newest_stamp = stamp
        if (
            path == self._grown
            and path.exists()
            and not checkpoints.inspect(path, self.output_dir, self.rule)
        ):
            self._incomplete[path] = (stamp, self._grew_at)

    def _is_trained(
        self, saved: SavedCheckpoint, early: bool, progress: TrainerProgress, last: bool
    ) -> bool | None:
        """Tell whether a checkpoint was saved after a step, or None if that cannot be told yet.

        `early` says that it was complete before any step had been logged, and `last` that no scan follows.
        """
        if saved.step or self.attempt.spec.resume:
            return True
        if names_its_step(saved.path):
            return False
        rank = first_rank_of(self.attempt)
        if rank and (saves := rank.all(schema.Save)):
            save = saves[0] if saved.step == 0 else saves[-1]
            return bool(save.backwards or save.updates)
        if saved.step == 0 and not _names_an_epoch(saved):
            return False
        if not early:
            return True
        # A log that comes all at once, or that begins late, does not show what came first.
        if progress.first_step in (0, 1) and progress.seconds_of_steps > _STREAMING_SECONDS:
            return False
        log_began_late = (progress.first_step or 0) > 1
        if last or progress.at_floor or log_began_late:
            return True
        return None

    def has_final(self, progress: TrainerProgress) -> bool:
        """Tell whether the save at the trainer's last step is done, as far as that can be known."""
        if not self.trained:
            return False
        saved = self.trained[-1]
        if saved.step and not _names_an_epoch(saved):
            return saved.step >= (self.attempt.spec.stop_step or 0) - 1  # some trainers count from 0
        if (rank := first_rank_of(self.attempt)) and (save := rank.last(schema.Save)):
            return save.updates >= rank.updates
        last_step_at = time.time() - (time.monotonic() - progress.progressed_at)
        return saved.written_ns / 1e9 > last_step_at - _CLOCK_SLACK_SECONDS

    def lacks_later_steps(self) -> bool:
        """Tell whether a resume trial would have too few of this run's steps to compare its own with."""
        rank = first_rank_of(self.attempt)
        saves = [save.updates for save in rank.all(schema.Save) if save.updates] if rank else []
        return bool(rank and saves and rank.updates < saves[0] + STEPS_AFTER_RESUME)

    def _unfinished_parts(self) -> dict[Path, float]:
        """Return for how many seconds each incomplete checkpoint has not changed, up to the newest step."""
        newest = max((saved.step or 0 for saved in self.trained), default=-1)
        parts = {
            path: since
            for path, (_, since) in self._incomplete.items()
            if (step_in(path.name) or 0) <= newest
        }
        return {path: time.monotonic() - since for path, since in parts.items()}

    @property
    def parts_to_come(self) -> bool:
        """Tell whether to wait for another rank's part of a checkpoint, or for a file being saved over."""
        is_growing = time.monotonic() - self._grew_at < _GROWING_SECONDS
        return is_growing or any(seconds < ABANDONED_SECONDS for seconds in self._unfinished_parts().values())

    def damage(self, trainer_finished: bool) -> str | None:
        """Say what is wrong with a checkpoint, unless our own stop may have cut it short."""
        abandoned = [
            path for path, seconds in self._unfinished_parts().items() if seconds >= ABANDONED_SECONDS
        ]
        paths = self._incomplete if trainer_finished else abandoned
        return next(filter(None, (checkpoints.damage(path, self.output_dir) for path in paths)), None)

    def on_disk(self) -> list[SavedCheckpoint]:
        now = checkpoints.complete_checkpoints(self.output_dir, self.rule)
        return [saved for saved in now if saved not in self._before and saved not in self._untrained]

    @property
    def only_untrained(self) -> str | None:
        return self._untrained[-1].path if self._untrained and not self.trained else None


def _names_an_epoch(saved: SavedCheckpoint) -> bool:
    return bool(_EPOCH.search(Path(saved.path).name))


def _stamp(path: Path) -> object:
    with suppress(OSError):
        return [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in checkpoints.files_in(path)
        ]
    return None
