import pytest

from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.workflow.assignments import (
    as_options,
    as_typed_in_profile,
    parse_assignments,
    refuse_numbers_as_refs,
)

REFS = ["1.10", "0123456", "1e10", "1_0", "True", "no", "2026-01-02", "!odd", "v1 #2"]


@pytest.mark.parametrize("ref", REFS)
def test_a_ref_stays_as_it_was_typed_and_as_it_was_stored(ref):
    values = parse_assignments([f"Release-Ref={ref}", f"baseline={{ref: '{ref}'}}"])
    assert values == {"Release-Ref": ref, "baseline": {"ref": ref}}
    _, *stored = as_options(Sources(values=values))
    assert parse_assignments(stored) == values


@pytest.mark.parametrize(
    ("assignments", "values"),
    [
        (["release_ref='1.10'"], {"release_ref": "1.10"}),
        (["baseline=ref: 1.10", "baseline={gate: true}"], {"baseline": {"ref": "1.10", "gate": "true"}}),
        (["gpus=[8, 16]", "lock="], {"gpus": ["8", "16"], "lock": None}),
    ],
)
def test_values_have_the_forms_that_snakemake_gives_them(assignments, values):
    assert parse_assignments(assignments) == values


@pytest.mark.parametrize(("assignment", "words"), [("gpus", "KEY=VALUE"), ("gpus=[8", "brackets")])
def test_a_broken_assignment_is_named(assignment, words):
    with pytest.raises(InputError, match=words):
        parse_assignments([assignment])


def test_a_profiles_own_spelling_counts_except_in_a_template(tmp_path):
    profile = tmp_path / "config.yaml"
    profile.write_text("__use_yte__: true\nconfig:\n  gpus: ?2 * 4\n  baseline: {ref: 1.10}\n")
    from_snakemake = {"gpus": "8", "baseline": {"ref": "1.1"}}
    assert as_typed_in_profile(from_snakemake, profile) == {"gpus": "8", "baseline": {"ref": "1.10"}}


@pytest.mark.parametrize("config", [{"Release-Ref": 1.10}, {"baseline": {"ref": 1.10}}])
def test_a_module_refuses_a_ref_that_has_already_become_a_number(config):
    with pytest.raises(InputError, match="Put it in quotes"):
        refuse_numbers_as_refs(config)
