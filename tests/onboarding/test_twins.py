from types import SimpleNamespace

import pytest

from seatrial.onboarding.settings import Setting
from seatrial.onboarding.twins import proposed_twins
from seatrial.plan.templates import render_words

SETTINGS = [
    Setting("--batch-size", "flag", "8", "batch_size", given=True),
    Setting("--eval-batch-size", "flag", "4", "eval_batch_size"),
    Setting("--grad-accum-steps", "flag", "1", "grad_accum_steps"),
    Setting("--grad-checkpointing", "flag", "False", "grad_checkpointing", switch=True),
    Setting("--compile", "flag", "False", "compile"),
    Setting("--data-seed", "flag", "1", "data_seed"),
]


def proposed(traits=(), on_cpu=True):
    first = SimpleNamespace(start=SimpleNamespace(rank=SimpleNamespace(traits=traits)))
    variations, program = SimpleNamespace(first=first), SimpleNamespace(settings=SETTINGS)
    return proposed_twins(SimpleNamespace(variations=variations, program=program, is_override=bool), on_cpu)


@pytest.mark.parametrize(
    ("given", "overrides"),
    [
        ({}, ["batch-size=4", "grad-accum-steps=2"]),
        ({"batch-size": "6"}, ["batch-size=3", "grad-accum-steps=2"]),
    ],
)
def test_accumulation_halves_whatever_batch_the_config_gives(given, overrides):
    assert render_words(proposed()["accumulation"], {"given": given}) == overrides
    assert render_words(proposed()["accumulation"], {"given": {"batch-size": "7"}}) == []


def test_batch_norms_get_no_accumulation_and_only_a_gpu_gets_compilation():
    assert list(proposed()) == ["accumulation", "recomputation"]
    twins = proposed({"batch_norm"}, on_cpu=False)
    assert twins == {"recomputation": ["grad-checkpointing"], "compilation": ["compile=True"]}
