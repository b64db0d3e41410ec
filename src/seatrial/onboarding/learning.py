"""Finding which settings end the training and pace its saves and its log, by changing them in trials."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from seatrial.onboarding.first_trial import FirstTrial
from seatrial.onboarding.hints import Hints
from seatrial.onboarding.outputs import Outputs, find_outputs
from seatrial.onboarding.settings import Program, Setting
from seatrial.onboarding.trial import Patience, Trial, run_trial
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.overrides import as_file

Role = Literal["steps", "epochs", "save_steps", "save_epochs", "log_steps"]
Guess = tuple[Role, Setting]

_MOST_EXPERIMENTS = 8
_MEANINGS: dict[Role, str] = {
    "steps": "the number of steps",
    "epochs": "the number of epochs",
    "save_steps": "the steps between saves",
    "save_epochs": "the epochs between saves",
    "log_steps": "the steps between loss lines",
}


@dataclass(frozen=True)
class Result:
    """A trial, with the values that its settings had."""

    trial: Trial
    values: dict[Setting, str | None]
    outputs: Outputs

    def number(self, setting: Setting) -> int:
        value = self.values[setting] or ""
        return int(value) if value.isdecimal() else 0

    def ends_at(self, steps: int) -> bool:
        lines = self.trial.lines
        unlogged = 1 if self.trial.rank else lines.spacing
        logged = steps - unlogged <= lines.iters <= steps + 1
        return bool(steps and self.trial.finished) and (
            logged or any(0 <= total - steps <= 1 for total in self.trial.totals)
        )

    def saves_every(self, steps: int) -> bool:
        """Tell whether there is a save at each multiple, by one of the counts, and hardly any other."""
        saves = self.outputs.checkpoint.saved_at if self.outputs.checkpoint and steps else []
        for count, total in enumerate(self.trial.totals[:2] if saves else []):
            multiples = set(range(steps, min(total - 1, 200), steps))
            for shift in (-1, 0, 1):
                seen = {save[count] + shift for save in saves if save[count] < min(total - 1, 200)}
                if (
                    multiples
                    and multiples <= {save[count] + shift for save in saves}
                    and sum(each % steps > 0 for each in seen) <= 1 + len(seen) // 4
                ):
                    return True
        return False

    @property
    def logs_each_step(self) -> bool:
        """Tell whether there is a loss line for each update, or for each step that the log itself counts."""
        lines = self.trial.lines
        counts_lines = lines.keys.get("format") in ("transformers", "epochs")
        return len(lines.with_loss) >= max(2, 0.7 * (self.trial.steps if counts_lines else lines.iters))


@dataclass
class Learner:
    workspace: Workspace
    first: FirstTrial
    program: Program
    hints: Hints
    seconds: float
    roles: dict[Role, Setting] = field(default_factory=dict)
    fixed: dict[Setting, str] = field(default_factory=dict)
    """Changes that the trainer needs in order to save or log at all."""
    results: list[Result] = field(default_factory=list)
    """Of the trials that did not fail, the user's own first."""
    _tried: set[Guess] = field(default_factory=set)

    @property
    def baseline(self) -> Result:
        return self.results[0]

    @property
    def latest(self) -> Result:
        """The last trial that left a checkpoint, or else the last of all."""
        return next((each for each in reversed(self.results) if each.outputs.checkpoint), self.results[-1])

    @property
    def limit(self) -> Setting | None:
        return self.roles.get("steps") or self.roles.get("epochs")

    @property
    def raised_epochs(self) -> list[Setting]:
        """The limits on epochs that could end the training before its limit on steps does."""
        used = [
            each
            for each in self.hints.epoch_limits
            if each.given or len(self.hints.usage.aliases(each.name)) > 1 or self.hints.usage.uses(each.name)
        ]
        return [each for each in used if (each.number or 0) > 0 and each != self.limit]

    def learn(self) -> None:
        self.results.append(self._result(self.first.trial, {}))
        self._learn_from_baseline()
        self.fixed, one_at_a_time = dict(self.hints.by_steps), False
        enabling = {} if self.baseline.outputs.checkpoint else self._enabling()
        for _ in range(_MOST_EXPERIMENTS):
            queues = (self._limit_guesses(), self._log_guesses(), self._save_guesses())
            guesses = [
                guess for queue in queues if (guess := next((g for g in queue if g not in self._tried), None))
            ]
            guesses = list({setting: (role, setting) for role, setting in reversed(guesses)}.values())[::-1]
            guesses = guesses[:1] if one_at_a_time else guesses
            if not (
                guesses or (self._lacks_checkpoint and len(self.results) == 1 and (enabling or self.limit))
            ):
                break
            result = self._experiment(guesses, enabling)
            if result is None and (len(guesses) > 1 or enabling):
                one_at_a_time, enabling = True, {} if one_at_a_time or len(guesses) < 2 else enabling
                continue
            self._tried.update(guesses)
            if result is None and not guesses:
                break
            if result:
                self.roles |= {
                    role: setting for role, setting in guesses if self._holds(role, setting, result)
                }
                self.results.append(result)
                self.fixed |= enabling if result.outputs.checkpoint else {}
        if self._lacks_checkpoint and not any(each.trial.finished for each in self.results):
            print("Waiting for a checkpoint.", flush=True)
            patience = Patience(sys.maxsize, self.seconds, min(self.seconds, 120))
            self.results += filter(None, [self._run(self.fixed, patience)])

    @property
    def _lacks_checkpoint(self) -> bool:
        return self.latest.outputs.checkpoint is None

    def _enabling(self) -> dict[Setting, str]:
        changes = self.hints.save_switches
        for setting in self.hints.unset_outputs[: not self.baseline.outputs.settings]:
            is_folder = "dir" in setting.name or "folder" in setting.name
            changes[setting] = str(self.workspace.outputs / ("" if is_folder else "checkpoint.pt"))
        return changes

    def _learn_from_baseline(self) -> None:
        """Take what the user's own values already show, where only one likely setting can be the cause."""
        baseline = self.baseline
        ending = [each for each in self.hints.step_limits if baseline.ends_at(baseline.number(each))]
        saving = [each for each in self.hints.save_intervals if baseline.saves_every(baseline.number(each))]
        if len(ending) == 1:
            self.roles["steps"] = ending[0]
        if len(saving) == 1:
            self.roles["save_steps"] = saving[0]

    def _limit_guesses(self) -> Iterator[Guess]:
        def fits(setting: Setting) -> bool:
            return (setting.number or 0) <= 0 or (setting.number or 0) >= min(
                filter(None, trial.totals), default=0
            ) - 1

        trial = self.baseline.trial
        if self.limit is None:
            yield from (("steps", each) for each in self.hints.step_limits if fits(each))
            yield from (("epochs", each) for each in self.hints.epoch_limits)
            yield from (("epochs", each) for each in self.hints.step_limits if (each.number or 0) > 0)
            others = [
                each for each in self.hints.other_counts if fits(each) and each not in self.roles.values()
            ]
            others.sort(key=lambda each: not self.baseline.ends_at(each.number or 0))
            yield from (("steps", each) for each in others[:3])

    def _log_guesses(self) -> Iterator[Guess]:
        if "log_steps" not in self.roles and not self.baseline.logs_each_step:
            lines = self.baseline.trial.lines
            same = [
                each for each in self.hints.other_counts if each.number == lines.spacing and lines.with_loss
            ]
            candidates = [each for each in [*self.hints.log_intervals[:3], *same] if each.number != 1]
            yield from (("log_steps", each) for each in candidates if each not in self.roles.values())

    def _save_guesses(self) -> Iterator[Guess]:
        if self.roles.keys() & {"save_steps", "save_epochs"}:
            return
        baseline, likely = self.baseline, self.hints.save_intervals[:3]
        saved = baseline.outputs.checkpoint is not None
        others = [
            each
            for each in self.hints.other_counts
            if baseline.saves_every(each.number or 0) or not (saved or baseline.trial.finished)
        ]
        for setting in (each for each in likely + others[:3] if each not in self.roles.values()):
            number = baseline.number(setting)
            refuted = saved and 0 < 2 * number < baseline.trial.steps and not baseline.saves_every(number)
            if not (refuted or self.hints.counts_epochs(setting)):
                yield "save_steps", setting
            if number != 1 and setting in likely and self.roles.get("epochs"):
                yield "save_epochs", setting

    def _value(self, role: Role, setting: Setting) -> int:
        """Return a small value whose effect differs from all that the user's own command showed."""
        baseline = self.baseline
        if role == "steps":
            least = 12 if baseline.trial.rank else min(2 * baseline.trial.lines.spacing, 200)
            return next(steps for steps in range(max(12, least), 10**6, 6) if not baseline.ends_at(steps))
        if role == "save_steps":
            return next((steps for steps in (5, 4, 3) if not baseline.saves_every(steps)), 2)
        return 1 + (role == "epochs" and setting.number != 2)

    def _holds(self, role: Role, setting: Setting, result: Result) -> bool:
        baseline, trial = self.baseline, result.trial
        if role == "epochs":
            return trial.finished and (not baseline.trial.finished or trial.steps != baseline.trial.steps)
        if role == "save_epochs":
            saves = result.outputs.checkpoint.saved_at if result.outputs.checkpoint else []
            return len(saves) >= result.number(self.roles["epochs"])
        if role == "log_steps":
            return result.logs_each_step
        return (result.ends_at if role == "steps" else result.saves_every)(result.number(setting))

    def _experiment(self, guesses: list[Guess], enabling: Mapping[Setting, str]) -> Result | None:
        roles = self.roles | dict(guesses)
        numbers = {setting: self._value(role, setting) for role, setting in roles.items()}
        steps = numbers[roles["steps"]] if "steps" in roles else 12
        if "steps" in roles:
            numbers = {each: max(steps, each.number or 0) for each in self.raised_epochs} | numbers
        asked = " and ".join(f"{setting.title} is {_MEANINGS[role]}" for role, setting in guesses)
        print(f"Trying whether {asked or 'a short run leaves a checkpoint'}.", flush=True)
        changes = self.fixed | dict(enabling) | {setting: str(number) for setting, number in numbers.items()}
        # The end of two epochs is worth a longer wait.
        return self._run(changes, Patience(3 * steps, 12 if "epochs" in roles else 3, self.seconds))

    def _run(self, changes: Mapping[Setting, str], patience: Patience) -> Result | None:
        first, program, workspace = self.first, self.program, self.workspace
        workspace.reset()
        for stand_in in map(Path, first.redirected):
            (stand_in if Path(first.redirected[str(stand_in)]).is_dir() else stand_in.parent).mkdir(
                parents=True
            )
        if in_file := [f"{each.key}={value}" for each, value in changes.items() if each.place == "file"]:
            assert program.config and program.config.value
            config = workspace.copy / program.config.value
            config.write_text(as_file(config, in_file))
        python, words = first.trainer.start["python"], program.words(changes)
        variables = first.inherited | first.variables | {"PYTHONPATH": ":".join(first.python_path)}
        variables |= {"PATH": first.trainer.variables.get("PATH", "")}
        variables |= {each.key: value for each, value in changes.items() if each.place == "variable"}
        launcher = []
        if first.launcher:
            launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            launcher += [f"--nproc-per-node={first.trial.world}", *rank_starter(program)]
        trial = run_trial(workspace, [*launcher, python, *program.head, *words], variables, patience)
        return None if trial.failure() or not (trial.steps or trial.files) else self._result(trial, changes)

    def _result(self, trial: Trial, changes: Mapping[Setting, str]) -> Result:
        values = {each: each.value for each in self.program.settings} | dict(changes)
        # Hydra's folder has the time in its name.
        for event in trial.events("hydra")[:1]:
            values |= {each: event["values"][each.key] for each in values if each.key == "hydra.run.dir"}
        return Result(trial, values, find_outputs(trial, values, self.workspace.copy))


def rank_starter(program: Program) -> list[str]:
    """Return torchrun's last words, after which comes the trainer's own command."""
    telling = ["bash", "-c", f'exec "$@" {program.local_rank}="$LOCAL_RANK"', "bash"]
    return ["--no-python", *(telling if program.local_rank else [])]
