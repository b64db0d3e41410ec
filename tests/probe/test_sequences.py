"""The `data`, `objective` and `settings` checks on what the probe records of a small language model."""

import json

import pytest

from seatrial.checks.data import DataCheck, DataFacts
from seatrial.checks.objective import ObjectiveCheck, ObjectiveFacts
from seatrial.checks.settings import BatchSize, SettingsCheck, SettingsFacts, samples_in_an_update
from seatrial.checks.streams import Streams
from seatrial.probe.schema import Fault, ListenerFailed, Options
from seatrial.runs.probe import read_ranks, save_options
from tests.checks.records import assert_concludes, shape

pytestmark = pytest.mark.slow

# For each case its ranks, and for each check that it concerns the outcome and words of the detail.
CASES = {
    "accumulates+router_loss+loss_scaling+evaluates+true_duplicates": (
        2,
        {
            "data": ("pass", "2 data-parallel groups read different data"),
            "objective": ("pass", "follows `labels`"),
            "settings": (
                "pass",
                "An update has 32 samples. Dtypes: weights float32, matrix products float32",
            ),
        },
    ),
    "out_of_step+mask_dropped+one_rate_for_all": (
        2,
        {
            "data": ("duplicate_data", "reached more than one rank"),
            "objective": ("note", "trained at every position"),
            "settings": ("note", "set to 10 times that of embedding.weight, and is 1 times"),
        },
    ),
    "seed_by_rank+subclass+divided_by_all+schedule_compounds": (
        2,
        {
            "data": ("duplicate_data", "reached more than one rank"),
            "objective": ("note", "divided by all positions"),
            "settings": ("no_update", "under a millionth of its peak"),
        },
    ),
    "no_sampler+augments+first_rank_peeks+second_head_unmasked+narrow_reduction": (
        2,
        {
            "data": ("duplicate_data", "only augment the samples differently"),
            "objective": ("note", "trained at every position"),
            "settings": ("note", "gradients at the optimizer are in bfloat16, where float32 is asked for"),
        },
    ),
    "own_shard+augments+pads_labelled": (
        2,
        {"data": ("pass", "different data"), "objective": ("note", "that `real` marks as padding")},
    ),
    "no_sampler+ignores_index+end_is_pad": (
        2,
        {"data": ("note", "ignores the index"), "objective": ("note", "never a target")},
    ),
    "replacement+fixed_divisor": (
        2,
        {"data": ("pass", "different data"), "objective": ("pass", "do not vary")},
    ),
    "own_replacement+prompt_loss": (
        2,
        {"data": ("pass", "different data"), "objective": ("pass", "follows")},
    ),
    "uneven+divisor_counts_dropped": (2, {"data": ("note", "set_epoch"), "objective": ("note", "add up to")}),
    "repeats": (2, {"data": ("note", "repeated prompts")}),
    "own_order": (2, {"data": ("note", "in an order of its own")}),
    "workers+augments+one_seed+first_rank_peeks+nested": (
        1,
        {"data": ("duplicate_data", "NumPy's global generator")},
    ),
    "workers+augments+own_generator+subclass": (1, {"data": ("duplicate_data", "dataset.generator")}),
    "workers+augments+one_seed+reseeds": (
        1,
        {"data": ("pass", "repeats another's batches or random numbers")},
    ),
    "evaluates+dropout_stays_on+autocast": (
        1,
        {
            "data": ("note", "Mixer draws random numbers"),
            "objective": ("pass", "follows `labels`"),
            "settings": ("note", "matrix products are in bfloat16, where float32 is asked for"),
        },
    ),
    "no_loader+compiled_block": (
        1,
        {"data": ("pass", "batches vary. It covered"), "settings": ("pass", "An update has 8 samples")},
    ),
    "compiled": (1, {"data": ("pass", "batches vary"), "objective": ("pass", "follows `labels`")}),
}


def train(server, folder, case, world, probed=True):
    folder.mkdir(exist_ok=True)
    if probed:
        save_options(folder / "probe", Options(training=True, stop=12))
    job = {"folder": str(folder), "world": world, "argv": ["sequences.py", f"case={case}", "steps=12"]}
    print(json.dumps(job), file=server.stdin)
    assert json.loads(server.stdout.readline()) == [0] * world, (folder / "job.err").read_text()
    return read_ranks(folder / "probe") if probed else []


@pytest.mark.parametrize("case", CASES)
def test_a_planted_bug_is_found_and_its_look_alike_is_not(warm_torch, tmp_path, case):
    world, expected = CASES[case]
    ranks = train(warm_torch, tmp_path, case, world)
    assert not [record for rank in ranks for kind in (Fault, ListenerFailed) for record in rank.all(kind)]
    batch = BatchSize(world, None, samples_in_an_update(Streams(ranks, world)))
    declared = {"compute": "float32", "reduction": "float32"}
    checks = {
        "data": (DataCheck, DataFacts(ranks, shape(world))),
        "objective": (ObjectiveCheck, ObjectiveFacts(ranks)),
        "settings": (SettingsCheck, SettingsFacts(ranks, batch, declared_dtypes=declared)),
    }
    for name, outcome in expected.items():
        assert_concludes(*checks[name], *outcome)


def test_watching_workers_masks_and_an_evaluation_changes_no_bit(warm_torch, tmp_path):
    for name in ("off", "on"):
        train(warm_torch, tmp_path / name, "workers+augments+evaluates+dropout_stays_on", 1, name == "on")
    off, on = ((tmp_path / name / "job.out").read_text() for name in ("off", "on"))
    assert (on, on.count("loss")) == (off, 12)
