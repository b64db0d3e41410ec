"""Which settings may have which role, by their names and by what the source does with them."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from seatrial.onboarding.settings import Setting
from seatrial.onboarding.usage import Usage


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(f"(?<![a-z])(?:{'|'.join(words.split())})(?![a-z])")


_STEPS = _any_of("[a-z]{0,5}steps? (?:n|num|max)?iter(?:ation)?s? itrs? updates? batches")
_EPOCHS = _any_of("(?:n|num|max)?epochs?")
_FILLERS = _any_of("max(?:imum)? n num number of total train(?:ing)? stop limit")
_PERIOD = _any_of("every interval freq(?:uency)? period each")
_SAVING = _any_of("sav(?:e|ing) ckpts? checkpoint(?:s|ing)? snap(?:shot)?s? dump")
_LOGGING = _any_of("log(?:ging)? print report display")
_EVALUATING = _any_of("eval[a-z]* val(?:id[a-z]*)? test")
_NO_INTERVAL = _any_of("accum[a-z]* seed port rank size")
_NO_COUNT = _any_of(
    "warm(?:up)? decay accum[a-z]* start resume per lr schedul[a-z]* sampl[a-z]* inference diffusion "
    "patience profil[a-z]* size seed port keep top empty delay rank layers? workers?"
)
_OUTPUT = _any_of(
    "out(?:put)?s? (?:out|output|save|log|work|exp|run|ckpt)(?:dir|path) results? dest[a-z]* save"
)
_OUTPUT_KIND = _any_of("ckpts? checkpoints? logs? logging work exp(?:eriment)? runs? default")
_FOLDER = _any_of("dir(?:ectory)? folder root")
_INPUT = _any_of("data[a-z]* resume init pretrain[a-z]* load config cache teacher base from input")
_DATA = _any_of("data[a-z]* corpus manifest shards")
_RESUMING = _any_of("resume restore continue restart autoresume")
_LOADING = _any_of("load ckpt checkpoint from")
_NOT_RESUMING = _any_of("gradient activation pretrain[a-z]* teacher best only skip no data[a-z]* wandb hub")
_PER_NODE = re.compile(r"(?:n_?|num_)?(?:devices|gpus)(?:_per_node)?|nprocs?(?:_per_node)?|procs")
_WORLD = re.compile(r"world(?:_?size)?|num_processes|ranks")
_NODES = re.compile(r"(?:n|num_)?nodes")
_SAVE_SWITCH = re.compile(r"(?:always_|do_|enable_)?(?:save(?:_model|_ckpt|_checkpoints?)?|checkpointing)")


def _spelling(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower()


def _points(*signs: tuple[int, object]) -> int:
    """Add up the weights of the signs that hold."""
    return sum(weight for weight, holds in signs if holds)


def looks_like_data(name: str) -> bool:
    return bool(_DATA.search(_spelling(name)))


def looks_like_output(name: str) -> bool:
    name = _spelling(name)
    named = _OUTPUT.search(name) or (_OUTPUT_KIND.search(name) and _FOLDER.search(name))
    return bool(named and not _INPUT.search(name))


@dataclass(frozen=True)
class Hints:
    """Each list has the likeliest setting first."""

    settings: list[Setting]
    usage: Usage

    def _names(self, setting: Setting) -> set[str]:
        aliases = self.usage.aliases(setting.name) if self._source_tells(setting) else set()
        return set(map(_spelling, {setting.name, setting.key.lstrip("-"), *aliases}))

    def _uses(self, setting: Setting) -> set[str]:
        return self.usage.uses(setting.name) if self._source_tells(setting) else set()

    def _source_tells(self, setting: Setting) -> bool:
        """In a large codebase, some of its many unused options would seem to have any role."""
        return not (self.usage.is_large and (setting.is_unset or setting.is_off))

    def _ranked(self, score: Callable[[Setting, set[str], set[str]], int]) -> list[Setting]:
        scores = {each: score(each, self._names(each), self._uses(each)) for each in self.settings}
        found = [each for each in self.settings if scores[each] > 0]
        return sorted(found, key=lambda each: (-scores[each] - each.given, not each.declared))

    def _is_count(self, setting: Setting, unless: re.Pattern[str] = _NO_COUNT) -> bool:
        is_variable = not setting.declared and "counter" in self.usage.uses(setting.name)
        is_number = setting.number is not None or setting.is_unset
        return is_number and not (is_variable or unless.search(_spelling(setting.name)))

    def _limits(self, unit: re.Pattern[str], by_use: bool) -> list[Setting]:
        def score(setting: Setting, names: set[str], uses: set[str]) -> int:
            own = _spelling(setting.name)
            other = any(each.search(own) for each in (_PERIOD, _SAVING, _LOGGING, _EVALUATING))
            if other or not self._is_count(setting) or (unit is _STEPS and _EPOCHS.search(own)):
                return 0
            named = [name.rpartition(".")[2] for name in names if unit.search(name)]
            named = [name for name in named if not (_PERIOD.search(name) or _SAVING.search(name))]
            plain = any(not unit.sub("", _FILLERS.sub("", name)).strip("_") for name in named)
            bound = "bound" in uses and bool(by_use or named)
            by_own_name = plain and unit.search(own)
            return _points((3, by_own_name), (3, plain), (2, bound), (1, named and (setting.given or plain)))

        return self._ranked(score)

    @property
    def step_limits(self) -> list[Setting]:
        return self._limits(_STEPS, by_use=True)

    @property
    def epoch_limits(self) -> list[Setting]:
        return self._limits(_EPOCHS, by_use=False)

    @property
    def other_counts(self) -> list[Setting]:
        """The numbers that were given, largest first, for a trainer whose names and source say nothing."""
        given = [each for each in self.settings if each.given and each.number and self._is_count(each)]
        return sorted(given, key=lambda each: -(each.number or 0))

    def _intervals(self, subject: re.Pattern[str], use: str) -> list[Setting]:
        def score(setting: Setting, names: set[str], uses: set[str]) -> int:
            if not self._is_count(setting, _NO_INTERVAL if use in uses else _NO_COUNT):
                return 0
            periods = [
                name for name in names if any(each.search(name) for each in (_PERIOD, _STEPS, _EPOCHS))
            ]
            named = any(map(subject.search, periods))
            elsewhere = any(_LOGGING.search(name) or _SAVING.search(name) for name in periods)
            periodic = any(map(_PERIOD.search, names)) or "period" in uses
            may_be_any_period = periodic and not (elsewhere or setting.is_unset)
            is_used_so = use in uses and (named or not elsewhere)
            return _points((3, named), (3, is_used_so), (1, may_be_any_period))

        return self._ranked(score)

    @property
    def save_intervals(self) -> list[Setting]:
        return self._intervals(_SAVING, "saving")

    @property
    def log_intervals(self) -> list[Setting]:
        return self._intervals(_LOGGING, "logging")

    def counts_steps(self, setting: Setting) -> bool:
        return any(map(_STEPS.search, self._names(setting)))

    def counts_epochs(self, setting: Setting) -> bool:
        return any(map(_EPOCHS.search, self._names(setting)))

    @property
    def by_steps(self) -> dict[Setting, str]:
        """The changes that make a trainer save and log by steps, whatever its validation loss does."""
        found = {
            each: "steps"
            for each in self.settings
            if re.search(r"(?:save|logging)_strategy$", each.name) and each.value != "steps"
        }
        return found | {each: "True" for each in self._save_switches if "always" in each.name}

    @property
    def _save_switches(self) -> list[Setting]:
        off = [each for each in self.settings if each.is_off]
        return [each for each in off if _SAVE_SWITCH.fullmatch(each.name.rpartition(".")[2])]

    @property
    def save_switches(self) -> dict[Setting, str]:
        return dict.fromkeys(self._save_switches, "True")

    @property
    def unset_outputs(self) -> list[Setting]:
        def score(setting: Setting, names: set[str], uses: set[str]) -> int:
            is_a_count = any(each.search(setting.name) for each in (_PERIOD, _STEPS, _EPOCHS, _NO_COUNT))
            if is_a_count or not (setting.is_unset and setting.declared and looks_like_output(setting.name)):
                return 0
            return _points((1, any(map(_SAVING.search, names))), (1, not _LOGGING.search(setting.name)))

        return self._ranked(score)

    @property
    def resumes(self) -> list[Setting]:
        def score(setting: Setting, names: set[str], uses: set[str]) -> int:
            by_word = any(use.startswith("is ") for use in uses) and "loading" in uses
            own = _spelling(setting.name)
            if not (setting.is_unset or setting.is_off or by_word) or _NOT_RESUMING.search(own):
                return 0
            named = self.is_named_for_resuming(setting)
            loads = setting.is_unset and _LOADING.search(own) and not looks_like_output(own)
            return _points((4, named), (2, "loading" in uses), (1, loads and setting.declared))

        return self._ranked(score)

    def is_named_for_resuming(self, setting: Setting) -> bool:
        return any(_RESUMING.search(name) or name.endswith("ckpt_path") for name in self._names(setting))

    def resume_words(self, setting: Setting) -> list[str]:
        """Return the words, such as `resume`, that the source compares a setting with."""
        return sorted(
            use.removeprefix("is ") for use in self.usage.uses(setting.name) if use.startswith("is ")
        )

    def sizes(self, world: int) -> dict[Setting, str]:
        """Return the settings that say how many ranks there are, each with its template variable."""
        kinds = {"gpus_per_node": (_PER_NODE, world), "gpus": (_WORLD, world), "nodes": (_NODES, 1)}
        return {
            each: variable
            for variable, (pattern, value) in kinds.items()
            for each in self.settings
            if each.declared and each.place != "variable"
            if each.number == value or (pattern is _PER_NODE and each.value == "auto")
            if any(map(pattern.fullmatch, self._names(each)))
        }
