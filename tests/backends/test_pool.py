"""The list of hosts, and what can be told from it alone."""

import pytest

from seatrial.backends import backend_for
from seatrial.config.load import Sources
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.plan.matrix import load_plan

BOTH = [("10.0.0.1", 8), ("10.0.0.2", 8)]


def plan_with(tmp_path, text):
    (tmp_path / "c.yaml").write_text(f"gpus: 16\n{text}")
    plan = load_plan(Sources(files=[tmp_path / "c.yaml"], with_default_file=False, profile="ssh"))
    return plan, backend_for("ssh", plan.settings)


@pytest.mark.parametrize(
    ("typed", "hosts"),
    [
        ("10.0.0.1:8,10.0.0.2:8", BOTH),
        ("10.0.0.1:8, 10.0.0.2:8,", BOTH),
        ("[10.0.0.1:8, 10.0.0.2:8]", BOTH),
        ("{10.0.0.1: 8, 10.0.0.2: 8}", BOTH),
        ("\n    - 10.0.0.1: 8\n    - 10.0.0.2:8\n    -", BOTH),
        ("|\n    10.0.0.1:8\n\n    10.0.0.2:8", BOTH),
        ("[me@gpu-1, '[fd00::2]:4']", [("me@gpu-1", None), ("fd00::2", 4)]),
    ],
)
def test_hosts_are_read_as_people_type_them_and_survive_being_stored(typed, hosts, tmp_path):
    plan, backend = plan_with(tmp_path, f"ssh:\n  hosts: {typed}")
    assert backend.pool.hosts == hosts
    assert Settings.model_validate_json(plan.settings.model_dump_json()).ssh == plan.settings.ssh


@pytest.mark.parametrize("typed", ["-oProxyCommand=x", "a:0", "a:8:8", "$(a)", "a/b", "a:8,me@A:4"])
def test_what_is_no_list_of_hosts_is_refused(typed, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"`ssh.hosts`: .* (is not a host|is named twice)"):
        plan_with(tmp_path, f"ssh: {{hosts: '{typed}'}}")
    monkeypatch.setenv("NODE_IP_LIST", typed)
    plan, backend = plan_with(tmp_path, "")
    with pytest.raises(InputError, match="NODE_IP_LIST: "):
        backend.refusals(plan, plan.runs)


def test_a_pool_that_is_missing_or_too_small_is_refused_without_asking_any_host(tmp_path, monkeypatch):
    monkeypatch.delenv("NODE_IP_LIST", raising=False)
    plan, backend = plan_with(tmp_path, "")
    assert "No host is named" in backend.refusals(plan, plan.runs)[0]
    monkeypatch.setenv("NODE_IP_LIST", "a:8,b:4,c:4")
    (refusal,) = backend.refusals(plan, plan.runs)
    assert "needs 2 hosts with 8 GPUs each, and the pool has 1" in refusal
    assert backend.capacity(plan, cores=2) == 16


@pytest.mark.parametrize("name", ["kubernetes", "ssh"])
def test_a_section_keeps_runs_off_this_machine_until_the_command_names_its_profile(name):
    plan = load_plan(Sources(values={name: {"poll_seconds": 1}}, with_default_file=False))
    (refusal,) = backend_for(plan.backend, plan.settings).refusals(plan, plan.runs)
    assert f"snakemake --profile {name} report" in refusal
