"""The twins that a trainer's settings suggest. A supervised run shows whether each holds."""

import re
from collections.abc import Iterator
from typing import Any

from seatrial.onboarding.command_line import CommandLine
from seatrial.onboarding.known_flags import normalised
from seatrial.onboarding.settings import Setting

_SEED = re.compile(r"(?:random_|manual_|global_)?seed")
_BATCH = re.compile(r"(?:per_(?:device|gpu)_|micro_|local_)?(?:train_)?batch(?:_size)?")
_ACCUMULATION = re.compile(r"(?:grad(?:ient)?_)?accum(?:ulat(?:e|ion))?(?:_steps|_iters?|_grad_batches)?")
_RECOMPUTATION = re.compile(r"(?:use_)?(?:grad(?:ient)?|activation)_checkpoint(?:ing)?")
_COMPILATION = re.compile(r"(?:use_)?(?:torch_?)?compile")
_OTHER_SEED = 4321


def proposed_twins(line: CommandLine, on_cpu: bool) -> dict[str, Any]:
    """Return the recipe's `twins`. Each only asks for less memory than the run, or for as much."""
    rank = line.variations.first.start.rank
    if rank is None:
        return {}

    def named(pattern: re.Pattern[str]) -> Iterator[Setting]:
        settings = sorted(line.program.settings, key=lambda each: not each.given)
        for setting in (each for each in settings if each.declared and line.is_override(each)):
            if pattern.fullmatch(normalised(setting.name).rpartition(".")[2]):
                yield setting

    twins: dict[str, Any] = {}
    batch = next((each for each in named(_BATCH) if each.number and each.number % 2 == 0), None)
    passes = next((each for each in named(_ACCUMULATION) if (each.number or 0) > 0), None)
    if batch and passes and "batch_norm" not in rank.traits:
        twins["accumulation"] = _accumulation(batch, passes)
    switches = {"recomputation": _RECOMPUTATION} | ({} if on_cpu else {"compilation": _COMPILATION})
    for name, pattern in switches.items():
        if setting := next((each for each in named(pattern) if each.is_off), None):
            twins[name] = [_key(setting) if setting.switch else f"{_key(setting)}=True"]
    if seed := next((each for each in named(_SEED) if each.number is not None), None):
        other = _OTHER_SEED + (seed.number == _OTHER_SEED)
        twins["seed"] = {"overrides": [f"{_key(seed)}={other}"], "expect": "different"}
    return twins


def _key(setting: Setting) -> str:
    return setting.key.removeprefix("--")


def _accumulation(batch: Setting, passes: Setting) -> list[str]:
    """Half the batch in twice the passes, whatever the config makes of the two."""
    size, count = (f"given.get('{_key(each)}', {each.number}) | int" for each in (batch, passes))
    overrides = [f"{_key(batch)}={{{{ {size} // 2 }}}}", f"{_key(passes)}={{{{ {count} * 2 }}}}"]
    return [f"{{% if {size} is even %}}{text}{{% endif %}}" for text in overrides]
