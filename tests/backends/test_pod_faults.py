"""Pod statuses that the test cluster cannot bring about quickly, written after those of its controllers."""

import pytest

from seatrial.backends.gang.ending import EndReason
from seatrial.backends.gang.records import FolderSnapshot, JobFault, KeeperEnd, Member, Started
from seatrial.backends.kubernetes.faults import explain, why_waiting
from seatrial.backends.kubernetes.kueue import why_held
from seatrial.backends.kubernetes.status import JobStatus, Pod

DELETED = EndReason("cancelled", node="b")
MEMBERS = [Member(node=node, address="", port=1) for node in "ab"]
BEGUN = FolderSnapshot(started=Started(time=1_000_000_000, members=MEMBERS), ends={}, heartbeat=None)
NOT_BEGUN = FolderSnapshot(started=None, ends={}, heartbeat=None)
FULL = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu. preemption: 2 No preemption victims found."
UNFIT = "0/2 nodes are available: 2 node(s) didn't match. preemption: 2 Preemption is not helpful."


def job_status(status, node="b", events=()):
    metadata = {"name": "job-1", "annotations": {"batch.kubernetes.io/job-completion-index": "1"}}
    spec = {"nodeName": node, "schedulerName": "default-scheduler"}
    found = [
        {"involvedObject": {"name": name}, "reason": reason, "message": " ".join(words)}
        for name, reason, *words in events
    ]
    pod = Pod({"metadata": metadata, "spec": spec, "status": status})
    return JobStatus("job", {"metadata": {"labels": {}}, "spec": {}}, [pod], lambda: found)


def with_condition(kind, status, reason, message=""):
    return {"conditions": [{"type": kind, "status": status, "reason": reason, "message": message}]}


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."}, "preempted"),
        (
            {"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit"},
            "disk_full",
        ),
        (
            {"reason": "Evicted", "message": 'Usage of EmptyDir volume "shm" exceeds the limit "1Gi".'},
            "shared_memory",
        ),
        (
            {"reason": "Terminated", "message": "Pod was terminated in response to imminent node shutdown."},
            "node_failure",
        ),
        (with_condition("DisruptionTarget", "True", "DeletionByTaintManager"), "node_failure"),
        (with_condition("DisruptionTarget", "False", "EvictionByEvictionAPI"), None),
    ],
)
def test_a_signal_is_explained_by_its_pods_status(status, cause):
    why = explain(job_status(status), JobFault(reason="signal", index=1), BEGUN, DELETED)
    assert (why.cause, why.node) == (cause, "b")


def test_a_job_that_ended_by_itself_keeps_its_ending_whatever_befell_its_pods_later():
    done = EndReason("completed")
    assert (
        explain(job_status({"reason": "Evicted"}, events=[("job-1", "Preempted")]), None, BEGUN, done) == done
    )


def test_a_lack_of_memory_is_known_by_the_pods_status_or_else_by_its_keepers_count():
    done, whole = EndReason("completed"), {"state": {"terminated": {"reason": "OOMKilled"}}}
    counted = BEGUN.model_copy(update={"ends": {0: KeeperEnd(time=0), 1: KeeperEnd(time=0, oom_kills=1)}})
    for status, snapshot in (({"containerStatuses": [whole]}, BEGUN), ({}, counted)):
        why = explain(job_status(status), None, snapshot, done)
        assert (why.cause, why.node) == ("host_oom", "b")


@pytest.mark.parametrize(("let_in", "cause"), [("01:46:35", None), ("01:47:40", "preempted")])
def test_a_job_that_was_let_in_again_after_it_had_begun_was_preempted(let_in, cause):
    found = job_status({})
    resumed = {"type": "Suspended", "status": "False", "lastTransitionTime": f"2001-09-09T{let_in}Z"}
    found.workload["status"] = {"conditions": [resumed]}
    assert explain(found, JobFault(reason="signal", index=1), BEGUN, DELETED).cause == cause


def test_a_node_that_turns_a_pod_away_is_blamed():
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}
    assert (
        explain(job_status(status), JobFault(reason="absent", index=0), NOT_BEGUN, DELETED).cause
        == "node_unfit"
    )


@pytest.mark.parametrize(
    ("message", "events", "wait"),
    [
        (FULL, [], ("cluster_busy", "queue")),
        (UNFIT, [], ("no_node_fits", "short")),
        (UNFIT, [("job-1", "TriggeredScaleUp")], ("cluster_busy", "queue")),
        (UNFIT, [("other-1", "TriggeredScaleUp")], ("no_node_fits", "short")),
        (
            UNFIT,
            [("job-1", "NotTriggerScaleUp", "1 in backoff after failed scale-up")],
            ("cluster_busy", "queue"),
        ),
        (UNFIT, [("job-1", "NotTriggerScaleUp", "1 Insufficient nvidia.com/gpu")], ("no_node_fits", "short")),
        (
            UNFIT,
            [("job-1", "FailedScheduling", "no instance type has the required offering")],
            ("cluster_busy", "queue"),
        ),
        ("0/2 nodes are available: 2 node(s) were unschedulable.", [], ("cluster_busy", "start")),
    ],
)
def test_nodes_that_are_full_or_on_their_way_are_waited_for(message, events, wait):
    found = why_waiting(
        job_status(with_condition("PodScheduled", "False", "Unschedulable", message), None, events), 1
    )
    assert (found.cause, found.limit) == wait


TOO_LARGE = "insufficient quota for gpu in flavor a, request > maximum capacity (16 > 8)"
IN_USE = "insufficient unused quota for gpu in flavor b, 8 more needed"


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("ClusterQueue shared doesn't exist", "pod_failed"),
        ("LocalQueue  doesn't exist", "pod_failed"),
        ("workload namespace doesn't match ClusterQueue selector", "pod_failed"),
        (TOO_LARGE, "quota_exceeded"),
        ("flavor a doesn't match node affinity", "no_node_fits"),
        (f"{TOO_LARGE}, " * 6 + IN_USE, None),
        (
            'flavor a doesn\'t match node affinity, topology "racks" allows to fit only 1 out of 2 pod(s)',
            None,
        ),
        ("ClusterQueue shared is inactive", None),
        ("something that a later Kueue says", None),
    ],
)
def test_kueue_is_given_up_on_only_if_no_flavor_can_ever_take_the_job(message, cause):
    wait = why_held({"status": with_condition("QuotaReserved", "False", "Pending", message)})
    assert (wait.cause, wait.limit) == ((cause, "short") if cause else ("cluster_busy", "none"))


def test_an_admission_check_is_waited_for_until_kueue_deactivates_the_job():
    status = {"admissionChecks": [{"name": "capacity", "state": "Pending", "message": "Waiting for nodes"}]}
    assert why_held({"status": status})[1:3] == ("capacity: Waiting for nodes", "none")
    assert why_held({"status": status, "spec": {"active": False}}).limit == "short"
