"""Faults of the cluster, none of which may be blamed on the release."""

import os
import signal

import pytest

from tests.support.project import until

pytestmark = pytest.mark.slurm
TIMED_OUT = 'echo "error: Socket timed out on send/recv operation" >&2; exit 1'


@pytest.fixture
def one(toy):
    return toy.configure(experiments="E1", gpus=2, gpus_per_node=1)


def first_time(project, name, condition, then):
    return f'if {condition} && mkdir "{project.journal}.{name}" 2>/dev/null; then {then}; fi'


def test_each_scheduler_call_may_fail_once_and_a_lost_answer_makes_no_twin(one, cluster_with):
    cluster = cluster_with()
    one.use_cluster(cluster)
    for name in ("squeue", "scontrol", "srun", "sinfo"):
        places = {"job": '[ -n "$SLURM_JOB_ID" ]', "login": '[ -z "$SLURM_JOB_ID" ]'}
        one.intercept(name, "\n".join(first_time(one, name + k, v, TIMED_OUT) for k, v in places.items()))
    accepted_in_silence = f'$real "$@" >/dev/null; {TIMED_OUT}'
    one.intercept("sbatch", first_time(one, "sbatch", '[ "$1" = --parsable ]', accepted_in_silence))
    assert one.validate().trained == ["E1-2gpu"]
    assert (one.verdicts(), cluster("squeue", "-h", "--states=all", "-o", "%T")) == (
        {"E1-2gpu": "PASS"},
        "COMPLETED",
    )


def test_a_step_that_never_starts_is_not_run_in_the_schedulers_words(one, cluster_with):
    one.use_cluster(cluster_with()).intercept("srun", 'echo "srun: error: Unable to create step" >&2; exit 1')
    assert one.validate().trained == []
    run = one.runs()["E1-2gpu"]
    assert (run["verdict"], run["blame"], "Unable to create step" in run["summary"]) == (
        "NOT_RUN",
        "cluster",
        True,
    )

    one.intercept("srun", "").validate()
    assert one.verdicts() == {"E1-2gpu": "PASS"}


def test_accounting_that_still_says_running_is_not_believed(one, cluster):
    one.use_cluster(cluster).intercept("sacct", '$real "$@" | sed s/COMPLETED/RUNNING/; exit').validate()
    assert (one.verdicts(), "COMPLETED" in one.runs()["E1-2gpu"]["sacct"]) == ({"E1-2gpu": "PASS"}, True)


def test_scancel_on_a_job_that_was_picked_up_is_not_undone(one, cluster_with):
    cluster = cluster_with()
    cluster("scontrol", "update", "partition=main", "state=down")
    first = one.use_cluster(cluster).begin()
    job = one.job_id("E1-2gpu")
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    second = one.begin()
    until(lambda: "picking up" in second.log.read_text())
    cluster("scancel", job)
    one.finish(second)
    run = one.runs()["E1-2gpu"]
    assert (run["verdict"], run["attempt"], "CANCELLED" in run["summary"]) == ("NOT_RUN", 1, True)


def test_nodes_need_no_git_to_see_that_the_release_has_changed(one, cluster_with):
    one.use_cluster(cluster_with()).intercept("git", '[ -z "$SLURM_JOB_ID" ] || exit 127').validate()
    assert one.verdicts() == {"E1-2gpu": "PASS"}

    before = (
        one.add_to_trainer('open("requirements.txt", "a").write("# edited")').release / "requirements.txt"
    )
    text = before.read_text()
    one.validate()
    before.write_text(text)
    one.validate()
    assert one.verdicts() == {"E1-2gpu": "tree_modified"}


# HyperPod's srun plugin is not public. This does what its manual says: after a step has failed through a
# faulty node, it starts the step again.
AUTO_RESUME = """
words=() resumes=
for word in "$@"; do if [ "$word" = --auto-resume=1 ]; then resumes=1; else words+=("$word"); fi; done
$real "${words[@]}" && exit
[ -n "$resumes" ] && rm "$FAULTY" 2>/dev/null || exit 1
exec $real "${words[@]}"
"""


def test_on_hyperpod_a_restarted_step_resumes_from_its_checkpoint(one, cluster_with, hold):
    cluster = cluster_with()
    # The marker folder exists on the cluster's nodes alone.
    for pid in cluster("pgrep", "-x", "slurmd").split():
        layers = cluster.folder / pid
        (layers / "top/sagemaker_cluster").mkdir(parents=True)
        options = f"lowerdir={layers}/top:/opt"
        cluster(
            "nsenter", "--mount", f"--target={pid}", "mount", "-t", "overlay", "-o", options, "opt", "/opt"
        )
    launch = {"resume": ["resume={{ resume_path | hydra }}"]}
    one.change_recipe(launch=one.recipe["launch"] | launch).intercept("srun", AUTO_RESUME)
    one.variables["FAULTY"] = str(hold)
    one.configure(experiments="E2", overrides=[f"hold={hold}", "fault_step=3", "save=2"])
    command = one.use_cluster(cluster).begin()
    until(lambda: one.logged("E2-2gpu", "Saved checkpoint"))
    cluster("scancel", "--signal=KILL", f"{one.job_id('E2-2gpu')}.0")
    one.finish(command)
    run = one.runs()["E2-2gpu"]
    assert (run["verdict"], run["attempt"], run["iters"], run["new_iters"]) == ("PASS", 1, 4, 2), run[
        "summary"
    ]
    assert "auto-resume restarted the trainer, from its checkpoint iter_000000002" in " ".join(run["notes"])
    assert "/iter_000000002" in (one.attempt("E2-2gpu") / "command.txt").read_text()

    one.configure(overrides=["fault=crash"]).validate()
    assert (one.verdicts(), one.runs()["E2-2gpu"]["blame"]) == ({"E2-2gpu": "exception"}, "release")
