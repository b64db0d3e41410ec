"""Which further starts a run gets, and what they leave of its identity."""

import pytest

from seatrial.config.load import resolve
from seatrial.config.reading import validate
from seatrial.config.recipe import Recipe
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.plan.further_starts import wanted_starts
from seatrial.plan.identity import InputDigests, identity_of
from seatrial.plan.matrix import make_plan
from seatrial.preflight.trainer import overrides

RECIPE = {
    "name": "toy",
    "experiments": {"A": {"floor": 5}},
    "launch": {
        "command": ["train"],
        "overrides": ["seed=1", "out={{ output_dir }}"],
        "reserved": ["out"],
        "shape_keys": {"tp": "tp", "ep": "ep"},
    },
    "checkpoints": {"glob": "*.pt"},
}


def plan_of(recipe=None, **config):
    recipe = validate(Recipe, RECIPE | (recipe or {}), "recipe")
    return make_plan(resolve(validate(Settings, {"device": "cpu"} | config, "config"), recipe), recipe)


def starts(plan):
    """Return the starts that are always made, by GPU total."""
    return {
        run.shape.gpus: [start.name for start in wanted_starts(plan, run) if not start.if_one_differs]
        for run in plan.runs
    }


def identities(plan):
    inputs = InputDigests(release="r", environment="e", assets={}, dataset=None, container=None)
    return [identity_of(plan, run, inputs) for run in plan.runs]


@pytest.mark.parametrize(
    ("experiment", "config", "shapes"),
    [
        ({}, {"gpus": [1, 2, 4]}, [1, 2]),
        ({}, {"gpus": [1, 2, 4], "checks": {"gradients": {"same_batch": True}}}, [1, 2, 4]),
        ({}, {"gpus": [2]}, []),
        ({}, {"gpus": [1, 2], "checks": {"gradients": "off"}}, []),
        ({"samples_per_step": 64}, {"gpus": [1, 2]}, []),
        ({"samples_per_step": "{{ 8 * dp }}"}, {"gpus": [1, 2]}, [1, 2]),
        ({"shapes": {1: {"tp": "{{ gpus }}"}}}, {"gpus": [1, 2]}, []),
    ],
)
def test_the_same_batch_step_is_made_where_the_batch_may_grow(experiment, config, shapes):
    found = starts(plan_of({"experiments": {"A": {"floor": 5} | experiment}}, **config))
    assert [gpus for gpus, names in found.items() if names] == shapes


def test_a_fixed_batch_of_other_samples_gets_the_same_batch_step_with_the_recipes_overrides():
    recipe = {
        "experiments": {"A": {"floor": 5, "samples_per_step": 64}},
        "training": {"same_batch": ["batch={{ gpus }}"]},
    }
    plan = plan_of(recipe, gpus=[1, 2, 4])
    overrides = [[start.overrides for start in wanted_starts(plan, run)] for run in plan.runs]
    assert overrides == [[["batch=1"]], [["batch=2"]], []]


def test_a_twin_runs_at_the_smallest_shape_for_which_it_has_overrides():
    twins = {
        "fused": ["fused=1"],
        "sharded": "{{ 'shard=1' if gpus > 1 }}",
        "everywhere": {"overrides": {"a": {"b": True}}, "shapes": "ALL"},
        "given_already": {"overrides": ["seed=1"], "expect": "different"},
    }
    plan = plan_of({"twins": twins}, gpus=[1, 2, 4], checks={"gradients": "off"})
    assert starts(plan) == {
        1: ["twins/fused", "twins/everywhere"],
        2: ["twins/sharded", "twins/everywhere"],
        4: ["twins/everywhere"],
    }
    assert wanted_starts(plan, plan.runs[2])[0].overrides == ["a.b=true"]


def test_the_config_adds_replaces_and_drops_twins_and_changes_no_identity():
    twins = {"kept": ["a=1"], "replaced": ["b=1"], "dropped": ["c=1"]}
    plan = plan_of({"twins": twins}, twins={"Replaced": ["b={{ 2 }}"], "dropped": False, "new": "d=1"})
    found = [start.overrides for start in wanted_starts(plan, plan.runs[0]) if not start.if_one_differs]
    assert found == [["a=1"], ["b={{ 2 }}"], ["d=1"]]
    assert identities(plan) == identities(plan_of())


@pytest.mark.parametrize(
    ("twins", "words"),
    [
        ({"../up": ["a=1"]}, "cannot name a twin"),
        ({"typo": "off"}, "has no 'typo'"),
        ({"a": {"overrides": ["a=1"], "experiments": "B"}}, "has no 'B'"),
        ({"a": {"overrides": []}}, "overrides"),
        ("off", "turns them all off"),
    ],
)
def test_a_faulty_twin_is_refused_with_its_remedy(twins, words):
    with pytest.raises(InputError, match=words):
        plan_of(twins=twins)


def test_overrides_that_a_twin_cannot_have_are_found_before_the_queue():
    found = [finding.text for finding in overrides(plan_of(twins={"a": ["out=x"], "b": ["tp=2"]}))]
    assert "In the twin `a`: Override 'out=x': Seatrial sets out itself" in found[0]
    assert "In the twin `b`: A on 1 GPUs: tensor_parallel_size 2 does not divide 1" in found[1]


def test_experts_take_no_data_parallel_ranks_and_must_fit_in_a_stage():
    (run,) = plan_of(gpus=4, overrides=["ep=4"]).runs
    assert (run.shape.ep, run.shape.dp) == (4, 4)
    with pytest.raises(
        InputError, match="expert_parallel_size 4 does not divide 2, the GPUs of one pipeline"
    ):
        plan_of({"experiments": {"A": {"floor": 5, "shapes": {1: {"pp": 2}}}}}, gpus=4, overrides=["ep=4"])


def test_the_step_before_all_shapes_is_the_same_at_each_and_follows_the_users_model():
    recipe = {"prepare_once": {"overrides": ["only_save=1"]}}

    def steps(*given):
        plan = plan_of(recipe, gpus=[2, 4], overrides=list(given))
        return {identity.parts["preparation"] for identity in identities(plan)}

    assert len(steps()) == 1
    assert steps("tp=2") == steps() != steps("width=9")
