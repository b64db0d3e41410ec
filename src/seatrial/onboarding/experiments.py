"""Running the trainer again with some settings changed, and asking what it then did."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from seatrial.onboarding.first_trial import FirstTrial
from seatrial.onboarding.outputs import Outputs, find_outputs
from seatrial.onboarding.settings import Program, Setting
from seatrial.onboarding.trial import Patience, Trial, run_trial
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.overrides import as_file

_TIMED_STEPS = 200
"""The probe notes the time of only so many updates."""
_ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}


@dataclass(frozen=True)
class Result:
    """A trial, with the values that its settings had."""

    trial: Trial
    changes: Mapping[Setting, str]
    patience: Patience
    values: dict[Setting, str | None]
    outputs: Outputs

    def number(self, setting: Setting) -> int:
        value = self.values[setting] or ""
        return int(value) if value.isdecimal() else 0

    @property
    def saves(self) -> list[tuple[int, int]]:
        return self.outputs.checkpoints.saved_at if self.outputs.checkpoints else []

    def ends_at(self, steps: int) -> bool:
        """Tell whether it ended by itself at this step, give or take one, by any of its counts."""
        trial = self.trial
        unlogged = 1 if trial.rank else trial.lines.spacing
        in_the_log = steps - unlogged <= trial.lines.iters <= steps + 1
        counted = any(0 <= total - steps <= 1 for total in trial.totals)
        return steps > 0 and trial.finished and (in_the_log or counted)

    def saves_every(self, steps: int) -> bool:
        """Tell whether there is a save at each multiple before the end, and hardly any other."""
        for count, total in enumerate(self.trial.totals[:2] if steps > 0 else []):
            end = min(total - 1, _TIMED_STEPS) if count else total - 1
            multiples = set(range(steps, end, steps))
            # Steps may count from 0, and a save may come before or after its step's line.
            for shift in (-1, 0, 1):
                saves = {save[count] + shift for save in self.saves}
                others = [step for step in saves - multiples if 1 < step < end]
                if multiples and multiples <= saves and len(others) <= len(multiples) // 2:
                    return True
        return False

    @property
    def logs_each_step(self) -> bool:
        """Tell whether there is a loss line for each update, or for each step that the log itself counts."""
        lines = self.trial.lines
        if lines.keys.get("format") in ("transformers", "epochs"):
            return lines.losses >= max(2, 0.7 * self.trial.steps)
        return len(lines.with_loss) >= max(2, 0.7 * lines.iters)


@dataclass
class Experiments:
    workspace: Workspace
    first: FirstTrial
    program: Program
    results: list[Result] = field(default_factory=list)
    """Of the trials that did not fail. The first has the user's own values."""
    _moved: dict[Setting, str] = field(default_factory=dict)
    _declared_only: bool = False

    def __post_init__(self) -> None:
        self.results.append(self._result(self.first.trial, {}, self.first.patience))
        for setting in self.baseline.outputs.settings:
            value = self.baseline.values[setting] or ""
            if setting.declared and not self.workspace.located(value).is_relative_to(self.workspace.scratch):
                self._moved[setting] = self.workspace.stand_in(value)

    @property
    def baseline(self) -> Result:
        return self.results[0]

    @property
    def _telling(self) -> Result:
        """The last trial that left a checkpoint, or else the last of all."""
        return ([each for each in self.results if each.outputs.checkpoints] or self.results)[-1]

    @property
    def outputs(self) -> Outputs:
        return self._telling.outputs

    def confirm_outputs(self) -> None:
        """Move the settings that may only seem to say where the trainer writes, and see what follows them."""
        last, workspace = self._telling, self.workspace
        # Whatever has a relative path lies under a setting such as `./`.
        places = {each: workspace.located(last.values[each] or "") for each in last.outputs.settings}
        if here := [each for each, place in places.items() if workspace.cwd.is_relative_to(place)]:
            self._move(here)
        # What was only found in the trainer's variables need not be a setting.
        last = self._telling
        if doubtful := [each for each in last.outputs.settings if not each.declared]:
            result = self._move(doubtful)
            if not (result and {*doubtful} <= result.outputs.settings.keys()):
                self._declared_only = True
                self.run(last.changes, last.patience)

    def _move(self, settings: list[Setting]) -> Result | None:
        last = self._telling
        print(f"Trying {', '.join(each.title for each in settings)} as the output.", flush=True)
        moved = {each: self.workspace.stand_in(last.values[each] or "") for each in settings}
        return self.run({**last.changes, **moved}, last.patience)

    def run(self, changes: Mapping[Setting, str], patience: Patience) -> Result | None:
        """Run the trainer at the user's own shape, and return nothing if it fails."""
        first, program, workspace = self.first, self.program, self.workspace
        changes = self._moved | dict(changes)
        workspace.reset()
        if in_file := [f"{each.key}={value}" for each, value in changes.items() if each.place == "file"]:
            assert program.config and program.config.value
            config = workspace.cwd / program.config.value
            config.write_text(as_file(config, in_file))
        variables = first.inherited | first.variables | {"PYTHONPATH": ":".join(first.python_path)}
        variables |= {"PATH": first.trainer.variables.get("PATH", "")}
        variables |= {each.key: value for each, value in changes.items() if each.place == "variable"}
        python, launcher = first.trainer.start["python"], []
        if first.launcher:
            launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            launcher += [f"--nproc-per-node={first.trial.world}", *rank_starter(program)]
        elif "RANK" in first.trainer.variables:
            variables |= _ONE_RANK
        words = [*launcher, python, *program.head, *program.words(changes)]
        trial = run_trial(workspace, words, variables, patience)
        if trial.failure() or not (trial.steps or trial.files):
            return None
        self.results.append(self._result(trial, changes, patience))
        return self.results[-1]

    def _result(self, trial: Trial, changes: Mapping[Setting, str], patience: Patience) -> Result:
        values = {each: each.value for each in self.program.settings} | dict(changes)
        # Hydra's folder has the time in its name.
        for event in trial.events("hydra")[:1]:
            values |= {each: event["values"][each.key] for each in values if each.key == "hydra.run.dir"}
        possible = {each: value for each, value in values.items() if each.declared or not self._declared_only}
        return Result(trial, changes, patience, values, find_outputs(trial, possible, self.workspace.cwd))


def rank_starter(program: Program) -> list[str]:
    """Return torchrun's last words, after which comes the trainer's own command."""
    telling = ["bash", "-c", f'exec "$@" {program.local_rank}="$LOCAL_RANK"', "bash"]
    return ["--no-python", *(telling if program.local_rank else [])]
