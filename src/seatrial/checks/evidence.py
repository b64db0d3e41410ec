"""An attempt's evidence, as the checks read it. What has been deleted or damaged is never handed out."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from seatrial.checks.stored import Findings
from seatrial.errors import InputError
from seatrial.probe.schema import Fault, ListenerFailed
from seatrial.runs.attempt import Attempt
from seatrial.runs.checkpoint_contents import Contents, contents_of
from seatrial.runs.probe import Process, read_processes, read_ranks, training_ranks
from seatrial.runs.trials import Trial, trials_in


class NoEvidenceError(Exception):
    """What a check needs was never recorded. The message tells the user why."""


class LostEvidenceError(NoEvidenceError):
    """What a check needs was recorded, and has been deleted or damaged since."""


class ProbeFailedError(NoEvidenceError):
    """The probe's own code failed, so its records are incomplete."""


class RecordedTrial(NamedTuple):
    trial: Trial
    folder: Path
    ranks: list[Process]


class AttemptEvidence:
    """Each part is read once, when a check first asks for it.

    `checkpoint_dir` is today's, in which to look for a checkpoint that the job has not examined.
    """

    def __init__(self, attempt: Attempt, checkpoint_dir: Path | None = None) -> None:
        self.attempt, self._checkpoint_dir = attempt, checkpoint_dir

    @cached_property
    def findings(self) -> Findings:
        return Findings.of(self.attempt)

    @property
    def how_to_measure(self) -> str:
        return f"`{self.attempt.spec.run.retry_command}` trains it again."

    @cached_property
    def ranks(self) -> list[Process]:
        """The records of each rank that the probe saw training, in order. There may be none."""
        return training_ranks(self._processes)

    def require_ranks(self) -> list[Process]:
        """Return `ranks`, or raise NoEvidenceError unless the probe followed the training to its end."""
        if not self.attempt.spec.probed:
            raise NoEvidenceError(f"The run was trained without the probe. {self.how_to_measure}")
        for process in self._processes:
            if fault := process.first(Fault):
                raise ProbeFailedError(f"The probe gave up on this trainer: {fault.message}.")
        if not self.ranks:
            raise NoEvidenceError(
                "The probe saw no backward pass and no optimizer step of torch's in any process."
            )
        return self.ranks

    def require_listener(self, name: str) -> list[Process]:
        """Return `require_ranks()`, or raise NoEvidenceError if this listener of the probe's has failed."""
        for rank in self.require_ranks():
            for failure in rank.all(ListenerFailed):
                if failure.name == name:
                    raise ProbeFailedError(f"The probe gave up on this trainer's {name}: {failure.message}.")
        return self.ranks

    @cached_property
    def checkpoint(self) -> Contents:
        """What the newest checkpoint held."""
        if contents := contents_of(self.attempt, store=False, checkpoint_dir=self._checkpoint_dir):
            return contents
        if not self.attempt.record().checkpoints:
            raise NoEvidenceError("The run has no checkpoint on record.")
        # Only an attempt that was trained with the checks has had its checkpoint examined.
        error = LostEvidenceError if self.attempt.spec.checks else NoEvidenceError
        raise error("The checkpoint was removed before it could be read.")

    @cached_property
    def resume_trials(self) -> list[RecordedTrial]:
        """The resume trials that were made, oldest first."""
        self.require_intact("resume")
        for folder in self.attempt.record().further_starts:
            if folder.startswith("resume/"):
                self._require_present(self.attempt.folder / folder / "trial.json")
        try:
            trials = trials_in(self.attempt.folder)
        except InputError as error:
            raise LostEvidenceError(str(error)) from None
        for _, path in trials:
            self._require_present(path / "probe")
        return [RecordedTrial(trial, path, read_ranks(path / "probe")) for trial, path in trials]

    def require_intact_probe(self) -> None:
        """Raise LostEvidenceError if the probe's records of the training are not all there."""
        if self.attempt.spec.probed:
            self._require_present(self.attempt.probe)
        self.require_intact("probe")

    @cached_property
    def _processes(self) -> list[Process]:
        self.require_intact_probe()
        return read_processes(self.attempt.probe)

    def require_intact(self, subfolder: str) -> None:
        """Raise LostEvidenceError if records in a folder of the attempt's changed after the first verdict."""
        for name, fingerprint in (self.findings.files or {}).items():
            if name.startswith(f"{subfolder}/") and not fingerprint.matches(self.attempt.folder / name):
                raise self._lost(self.attempt.folder / name)

    def _require_present(self, path: Path) -> None:
        if not path.exists():
            raise self._lost(path)

    def _lost(self, path: Path) -> LostEvidenceError:
        name = path.relative_to(self.attempt.folder.parent.parent)
        return LostEvidenceError(f"{name} has been deleted or damaged. {self.how_to_measure}")
