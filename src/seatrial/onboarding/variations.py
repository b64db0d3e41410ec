"""Running the trainer again with some settings changed, and asking what it then did."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from seatrial import owned
from seatrial.onboarding.first_start import FirstStart
from seatrial.onboarding.harmless import withheld_values, without_secrets
from seatrial.onboarding.outputs import OutputPlaces, find_outputs
from seatrial.onboarding.settings import Program, Setting
from seatrial.onboarding.test_starts import Patience, TestStart, run_test_start
from seatrial.onboarding.workspace import Workspace
from seatrial.plan.overrides import as_file
from seatrial.probe.schema import HydraSettings

_TIMED_STEPS = 200
"""The probe notes the time of only so many updates."""
_SHARE_LOGGED = 0.7
"""A trainer that logs a loss for this share of its steps is taken to log each."""
_ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}


@dataclass(frozen=True)
class Variation:
    """A test start, with the values that its settings had."""

    start: TestStart
    changes: Mapping[Setting, str]
    patience: Patience
    values: dict[Setting, str | None]
    outputs: OutputPlaces

    def number(self, setting: Setting) -> int:
        value = self.values[setting] or ""
        return int(value) if value.isdecimal() else 0

    @property
    def saves(self) -> list[tuple[int, int]]:
        return self.outputs.checkpoints.saved_at if self.outputs.checkpoints else []

    @property
    def timed_steps(self) -> int:
        """How far the step of each save is known exactly."""
        start = self.start
        return min(start.steps, _TIMED_STEPS) if start.lines.spacing > 1 and start.rank else start.steps

    def ends_at(self, steps: int) -> bool:
        """Tell whether it ended by itself at this step, give or take one, by any of its counts."""
        start = self.start
        unlogged = 1 if start.rank else start.lines.spacing
        in_the_log = steps - unlogged <= start.lines.iters <= steps + 1
        counted = any(0 <= total - steps <= 1 for total in start.totals)
        return steps > 0 and start.finished and (in_the_log or counted)

    def saves_every(self, steps: int) -> bool:
        """Tell whether there is a save at each multiple before the end, and hardly any other."""
        for count, total in enumerate(self.start.totals[:2] if steps > 0 else []):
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
        lines = self.start.lines
        if lines.keys.get("format") in ("transformers", "epochs"):
            return lines.losses >= max(2, _SHARE_LOGGED * self.start.steps)
        return len(lines.with_loss) >= max(2, _SHARE_LOGGED * lines.iters)


@dataclass
class Variations:
    workspace: Workspace
    first: FirstStart
    program: Program
    results: list[Variation] = field(default_factory=list)
    """Of the test starts that did not fail. The first has the user's own values."""
    last_failure: list[str] = field(default_factory=list)
    """Why the last test start that failed did."""
    _moved: dict[Setting, str] = field(default_factory=dict)
    _declared_only: bool = False

    def __post_init__(self) -> None:
        self.results.append(self._result(self.first.start, {}, self.first.patience))
        for setting in self.baseline.outputs.settings:
            value = self.baseline.values[setting] or ""
            if setting.declared and not self.workspace.located(value).is_relative_to(self.workspace.scratch):
                self._moved[setting] = self.workspace.stand_in(value)

    @property
    def baseline(self) -> Variation:
        return self.results[0]

    @property
    def _most_informative(self) -> Variation:
        """The last test start that left a checkpoint, or else the last of all."""
        return ([each for each in self.results if each.outputs.checkpoints] or self.results)[-1]

    @property
    def outputs(self) -> OutputPlaces:
        return self._most_informative.outputs

    def confirm_outputs(self) -> None:
        """Move the settings that may only seem to say where the trainer writes, and see what follows them."""
        last, workspace = self._most_informative, self.workspace
        # Whatever has a relative path lies under a setting such as `./`.
        places = {each: workspace.located(last.values[each] or "") for each in last.outputs.settings}
        if here := [each for each, place in places.items() if workspace.cwd.is_relative_to(place)]:
            self._move(here)
        # What was only found in the trainer's variables need not be a setting.
        last = self._most_informative
        if doubtful := [each for each in last.outputs.settings if not each.declared]:
            result = self._move(doubtful)
            if not (result and {*doubtful} <= result.outputs.settings.keys()):
                self._declared_only = True
                self.run(last.changes, last.patience)

    def _move(self, settings: list[Setting]) -> Variation | None:
        last = self._most_informative
        print(f"Trying {', '.join(each.title for each in settings)} as the output.", flush=True)
        moved = {each: self.workspace.stand_in(last.values[each] or "") for each in settings}
        return self.run({**last.changes, **moved}, last.patience)

    def run(self, changes: Mapping[Setting, str], patience: Patience) -> Variation | None:
        """Run the trainer at the user's own shape, and return nothing if it fails."""
        first, program, workspace = self.first, self.program, self.workspace
        changes = self._moved | dict(changes)
        variables = first.inherited | first.variables | {"PYTHONPATH": ":".join(first.python_path)}
        variables |= {"PATH": first.trainer.variables.get("PATH", "")}
        variables |= {each.key: value for each, value in changes.items() if each.place == "variable"}
        python, launcher = first.trainer.started.python, []
        if first.launcher:
            launcher = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            launcher += [f"--nproc-per-node={first.start.world}", *rank_starter(program)]
        elif "RANK" in first.trainer.variables:
            variables |= _ONE_RANK
        words = [*launcher, python, *program.head, *program.words(changes)]
        start = run_test_start(workspace, words, variables, patience, lambda: self._edit_config(changes))
        if start.steps and start.failure():  # it took the changes, so a race may have ended it
            start = run_test_start(workspace, words, variables, patience, lambda: self._edit_config(changes))
        if start.failure() or not (start.steps or start.files):
            withheld = withheld_values(first.trainer.arguments)
            lines = map(workspace.as_the_user_knows, start.failure() or start.last_lines())
            self.last_failure = [without_secrets(line, withheld) for line in lines]
            return None
        self.results.append(self._result(start, changes, patience))
        return self.results[-1]

    def _edit_config(self, changes: Mapping[Setting, str]) -> None:
        if in_file := [f"{each.key}={value}" for each, value in changes.items() if each.place == "file"]:
            assert self.program.config and self.program.config.value
            config = self.workspace.located(self.program.config.value)
            owned.write(config, as_file(config, in_file))

    def _result(self, start: TestStart, changes: Mapping[Setting, str], patience: Patience) -> Variation:
        values = {each: each.value for each in self.program.settings} | dict(changes)
        # Hydra's folder has the time in its name.
        for hydra in start.all(HydraSettings)[:1]:
            values |= {each: str(hydra.values[each.key]) for each in values if each.key == "hydra.run.dir"}
        possible = {each: value for each, value in values.items() if each.declared or not self._declared_only}
        return Variation(start, changes, patience, values, find_outputs(start, possible, self.workspace))


def rank_starter(program: Program) -> list[str]:
    """Return torchrun's last words, after which comes the trainer's own command."""
    telling = ["bash", "-c", f'exec "$@" {program.local_rank}="$LOCAL_RANK"', "bash"]
    return ["--no-python", *(telling if program.local_rank else [])]
