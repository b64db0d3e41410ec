"""Finding which settings end the training and pace its saves and its log: a guess, and then a test start."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from seatrial.errors import InputError
from seatrial.onboarding.hints import Hints
from seatrial.onboarding.known_flags import KnownFlags, setting_named
from seatrial.onboarding.settings import Setting
from seatrial.onboarding.test_starts import Patience
from seatrial.onboarding.variations import Variation, Variations

Role = Literal["steps", "epochs", "save_steps", "save_epochs", "log_steps"]
Guess = tuple[Role, Setting]

_MOST_VARIATIONS, _MOST_OF_A_KIND = 8, 3
_GUESSES_AT_ONCE = 3
_STEPS = 12
_MOST_STEPS = 200
_SECONDS_OF_STEPS, _SECONDS_OF_EPOCHS = 3, 12
"""How long a start may train on, once it has made its steps. The end of two epochs is worth a longer wait."""
_SECONDS_FOR_A_CHECKPOINT = 120
_MEANINGS: dict[Role, str] = {
    "steps": "the steps",
    "epochs": "the epochs",
    "save_steps": "the steps between saves",
    "save_epochs": "the epochs between saves",
    "log_steps": "the steps between losses",
}


@dataclass
class Learner:
    variations: Variations
    hints: Hints
    seconds: float
    """The limit for each test start."""
    known: KnownFlags = field(default_factory=KnownFlags)
    roles: dict[Role, Setting] = field(default_factory=dict)
    fixed: dict[Setting, str] = field(default_factory=dict)
    """Changes that the trainer needs in order to save or log by steps."""
    _tried: set[Guess] = field(default_factory=set)

    @property
    def baseline(self) -> Variation:
        return self.variations.baseline

    @property
    def limit(self) -> Setting | None:
        return self.roles.get("steps") or self.roles.get("epochs")

    @property
    def raised_epochs(self) -> list[Setting]:
        """The limits on epochs that could end the training before its limit on steps does."""
        limits = [each for each in self.hints.epoch_limits if (each.number or 0) > 0 and each != self.limit]
        return [each for each in limits if each.given or self.hints.usage.mentions(each.name)]

    def learn(self) -> None:
        self._learn_from_baseline()
        self.fixed = self.hints.by_steps
        if self.known.names_a_role:
            self._take_known_flags()
        if not self.variations.outputs.checkpoints:
            self._turn_saving_on()
        at_once = _GUESSES_AT_ONCE
        for _ in range(_MOST_VARIATIONS):
            if not (guesses := self._next_guesses()[:at_once]):
                break
            result = self._try(guesses)
            if result is None and len(guesses) > 1:
                at_once = 1
                continue
            self._tried.update(guesses)
            self.roles |= {role: each for role, each in guesses if result and self._holds(role, each, result)}
        is_unshortened = len(self.variations.results) == 1 and self.baseline.start.steps > 2 * _STEPS
        needs_a_short_run = is_unshortened and "steps" in self.roles and "save_steps" not in self.roles
        if needs_a_short_run or self._checkpoints_are_in_doubt():
            self._try([])
        if not (self.variations.outputs.checkpoints or self.baseline.start.finished):
            print("Waiting for a checkpoint.", flush=True)
            seconds = min(self.seconds, _SECONDS_FOR_A_CHECKPOINT)
            self.variations.run(self.fixed, Patience(_STEPS, seconds, self.seconds, until_saved=True))
        self.variations.confirm_outputs()

    def _checkpoints_are_in_doubt(self) -> bool:
        """Tell whether the last checkpoints may be of a kind that only a wrong guess brought about."""
        results = [each for each in self.variations.results if each.outputs.checkpoints]
        if len({each.outputs.checkpoints.glob for each in results if each.outputs.checkpoints}) < 2:
            return False
        refuted = {setting for _, setting in self._tried} - {*self.roles.values()}
        return not refuted.isdisjoint(results[-1].changes)

    def _learn_from_baseline(self) -> None:
        """Take what the user's own values already show, where only one likely setting can be the cause."""
        baseline = self.baseline
        ending = [each for each in self.hints.step_limits if baseline.ends_at(baseline.number(each))]
        saving = [each for each in self.hints.save_intervals if baseline.saves_every(baseline.number(each))]
        if len(ending) == 1:
            self.roles["steps"] = ending[0]
        if len(saving) == 1:
            self.roles["save_steps"] = saving[0]

    def _take_known_flags(self) -> None:
        """Make one start with all that the user has named. Raises InputError if that does not end it."""
        known, variations = self.known, self.variations
        names: dict[Role, str | None] = {"steps": known.steps, "epochs": known.epochs, "log_steps": known.log}
        roles = {role: setting_named(name, variations.program) for role, name in names.items() if name}
        if known.save:
            saving = setting_named(known.save, variations.program)
            roles["save_epochs" if self.hints.counts_epochs(saving) else "save_steps"] = saving
        if known.output:
            output = setting_named(known.output, variations.program)
            self.fixed[output] = variations.workspace.stand_in(output.value or "output")
        if known.epochs:
            self.roles.pop("steps", None)
        self.roles = {role: each for role, each in self.roles.items() if each not in roles.values()}
        result = self._try(list(roles.items()))
        if result is None:
            raise InputError("The trainer fails with the flags that you named.", *variations.last_failure)
        for role in roles.keys() & {"steps", "epochs"}:
            number = result.number(roles[role])
            if not (result.ends_at(number) if role == "steps" else result.start.finished):
                raise InputError(
                    f"With {roles[role].title} at {number}, the training did not end there. "
                    f"Name the setting that counts {_MEANINGS[role]}, or leave it to be found."
                )
        self.roles |= roles

    def _turn_saving_on(self) -> None:
        """Try the switch, or the path left unset, without which some trainers save nothing."""
        changes = self.hints.save_switches
        for setting in [] if self.variations.outputs.settings else self.hints.unset_outputs[:1]:
            is_folder = "dir" in setting.name or "folder" in setting.name
            changes[setting] = str(self.variations.workspace.outputs / ("" if is_folder else "checkpoint.pt"))
        if not changes.keys() <= self.fixed.keys():
            before, self.fixed = self.fixed, self.fixed | changes
            guesses = self._next_guesses()
            if result := self._try(guesses):
                self._tried.update(guesses)
                self.roles |= {role: each for role, each in guesses if self._holds(role, each, result)}
            else:
                self.fixed = before

    def _next_guesses(self) -> list[Guess]:
        """Return a guess for each open question, each about another setting."""
        guesses: list[Guess] = []
        for queue in (self._limit_guesses(), self._log_guesses(), self._save_guesses()):
            taken = {*self.roles.values(), *(setting for _, setting in guesses)}
            guesses += [guess for guess in queue if guess not in self._tried and guess[1] not in taken][:1]
        return guesses

    def _limit_guesses(self) -> Iterator[Guess]:
        if self.limit:
            return
        hints, reached = self.hints, min(filter(None, self.baseline.start.totals), default=0)
        passed = [each for each in hints.settings if 0 < (each.number or 0) < reached - 1]
        step_limits = hints.step_limits[:_MOST_OF_A_KIND]
        likely = [each for each in step_limits if each not in passed]
        # What only the source suggests comes after what a name does.
        yield from (("steps", each) for each in likely if hints.counts_steps(each))
        yield from (("epochs", each) for each in hints.epoch_limits[:_MOST_OF_A_KIND] if each.given)
        yield from (("steps", each) for each in likely)
        yield from (("epochs", each) for each in hints.epoch_limits[:_MOST_OF_A_KIND])
        yield from (("epochs", each) for each in step_limits if (each.number or 0) > 0)
        others = [each for each in hints.other_counts if each not in passed]
        others.sort(key=lambda each: not self.baseline.ends_at(each.number or 0))
        yield from (("steps", each) for each in others[:_MOST_OF_A_KIND])

    def _log_guesses(self) -> Iterator[Guess]:
        if "log_steps" in self.roles or self.baseline.logs_each_step:
            return
        lines = self.baseline.start.lines
        has_spacing = lines.with_loss and not lines.are_drawn_by_time
        matching = [each for each in self.hints.other_counts if has_spacing and each.number == lines.spacing]
        likely = self.hints.log_intervals[:_MOST_OF_A_KIND]
        yield from (("log_steps", each) for each in likely + matching if each.number != 1)

    def _save_guesses(self) -> Iterator[Guess]:
        if self.roles.keys() & {"save_steps", "save_epochs"} or self._saves_after_each_epoch():
            return
        baseline, likely = self.baseline, self.hints.save_intervals[:_MOST_OF_A_KIND]
        is_open = not (baseline.saves or baseline.start.finished)
        others = [
            each for each in self.hints.other_counts if is_open or baseline.saves_every(each.number or 0)
        ]
        for setting in likely + others[:_MOST_OF_A_KIND]:
            number = baseline.number(setting)
            if not (self._is_refuted_interval(number) or self.hints.counts_epochs(setting)):
                yield "save_steps", setting
            if number != 1 and setting in likely and "epochs" in self.roles:
                yield "save_epochs", setting

    def _saves_after_each_epoch(self) -> bool:
        """Tell whether the user's own command did. A save within an epoch may then be of a lesser kind."""
        baseline = self.baseline
        has_step_limit = "steps" in self.roles or any(map(self.hints.counts_steps, self.hints.step_limits))
        epochs = [baseline.number(each) for each in self.hints.epoch_limits if each.given]
        return baseline.start.finished and not has_step_limit and len(baseline.saves) in epochs

    def _is_refuted_interval(self, steps: int) -> bool:
        """Tell whether the user's own command has shown that it does not save every so many steps."""
        baseline = self.baseline
        if self.fixed or not baseline.saves:  # it may have saved only when its validation loss fell
            return False
        return 0 < 2 * steps < baseline.timed_steps and not baseline.saves_every(steps)

    def _value(self, role: Role, setting: Setting) -> int:
        """Return a small value whose effect differs from all that the user's own command showed."""
        baseline = self.baseline
        if role == "steps":
            least = (
                _STEPS
                if baseline.start.rank
                else max(_STEPS, min(2 * baseline.start.lines.spacing, _MOST_STEPS))
            )
            return next(steps for steps in range(least, 10**6, 6) if not baseline.ends_at(steps))
        if role == "save_steps":
            return next((steps for steps in (5, 4, 3) if not baseline.saves_every(steps)), 2)
        return 2 if role == "epochs" and setting.number != 2 else 1

    def _try(self, guesses: list[Guess]) -> Variation | None:
        roles = self.roles | dict(guesses)
        numbers = {setting: self._value(role, setting) for role, setting in roles.items()}
        steps = numbers[roles["steps"]] if "steps" in roles else _STEPS
        if "steps" in roles:
            numbers = {each: max(steps, each.number or 0) for each in self.raised_epochs} | numbers
        asked = ", ".join(f"{setting.title} as {_MEANINGS[role]}" for role, setting in guesses)
        print(f"Trying {asked or 'whether a short run saves'}.", flush=True)
        changes = self.fixed | {setting: str(number) for setting, number in numbers.items()}
        if "epochs" in roles:
            return self.variations.run(changes, Patience(_MOST_STEPS, _SECONDS_OF_EPOCHS, self.seconds))
        return self.variations.run(changes, Patience(3 * steps, _SECONDS_OF_STEPS, self.seconds))

    def _holds(self, role: Role, setting: Setting, result: Variation) -> bool:
        before, start = self.baseline.start, result.start
        if role == "epochs":
            if not before.finished:  # then any short training ends, given more time
                return start.finished and (not setting.is_unset or self.hints.counts_epochs(setting))
            return start.finished and start.steps != before.steps
        if role == "save_epochs":
            epochs = result.number(self.roles["epochs"])
            return epochs <= len(result.saves) <= 2 * epochs + 1  # with many more, it counts steps
        if role == "log_steps":
            return result.logs_each_step
        return (result.ends_at if role == "steps" else result.saves_every)(result.number(setting))
