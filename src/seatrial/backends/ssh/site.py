"""Whether the hosts can be reached, share the folders, and have the GPUs."""

from collections.abc import Iterator

from seatrial.backends.base import NoAnswerError, Resources
from seatrial.backends.gang.sharing import SCRIPT, sharing_test
from seatrial.backends.ssh.openssh import HostRefusedError, on_each
from seatrial.backends.ssh.pool import Need, Pool, Slots, other_users
from seatrial.config.ssh import Host
from seatrial.findings import Finding
from seatrial.plan.matrix import Plan
from seatrial.text import counted

_SHARE = "Put it on storage that every host mounts at the same path, such as NFS."


def inspect_hosts(pool: Pool, plan: Plan, largest: Resources) -> Iterator[Finding]:
    with sharing_test(plan) as test:
        command = ["sh", "-s", "--", *test.arguments]
        answers = on_each(lambda host: pool.ssh.run(host.destination, command, SCRIPT), pool.hosts)
    yield from (_unusable(answer) for answer in answers.values() if isinstance(answer, NoAnswerError))
    outputs = {host: answer for host, answer in answers.items() if isinstance(answer, str)}
    yield from test.findings({host.name: output for host, output in outputs.items()}, _SHARE)
    if usable := [host for host, output in outputs.items() if test.starts_seatrial(output)]:
        slots, errors = pool.slots(Need.of(largest), usable)
        yield from map(_unusable, errors.values())
        yield from gpu_findings(slots, largest, unknown=len(answers) - len(slots))


def _unusable(error: NoAnswerError) -> Finding:
    remedy = "Or" if isinstance(error, HostRefusedError) else "Bring it up, or"
    return Finding(f"{str(error).rstrip('.')}. {remedy} take it off the list of hosts.")


def gpu_findings(slots: Slots, largest: Resources, unknown: int) -> Iterator[Finding]:
    """Check that the largest run fits. `unknown` more hosts did not answer, and are assumed to have room."""
    need, owners = Need.of(largest), dict[str, Host]()
    for host, each in slots.items():
        if need.kind == "gpu" and len(each) < (host.gpus or 0):
            yield Finding(
                f"{host.name} is listed with {host.gpus} GPUs and has {len(each)}. "
                "Correct the number after the colon; a port belongs in ~/.ssh/config."
            )
        if each and each[0].uuid and (first := owners.setdefault(each[0].uuid, host)) != host:
            yield Finding(f"{first.name} and {host.name} are the same machine. Keep one.")
    large = sum(len(each) >= need.wanted for each in slots.values()) + unknown
    if large < largest.nodes:
        yield Finding(too_few_hosts(largest, large))
    unused = sum(sum(not slot.other_use for slot in each) >= need.wanted for each in slots.values()) + unknown
    for text in other_users(slots):
        blocks = unused < largest.nodes
        advice = "Too few are left: free them, or add hosts." if blocks else "The runs leave them alone."
        yield Finding(f"{text[0].upper()}{text[1:]}. {advice}", blocks)


def too_few_hosts(wanted: Resources, there: int) -> str:
    return (
        f"A run needs {counted(wanted.nodes, 'host')} with {Need.of(wanted)} each, and the "
        f"pool has {there}. Add to `ssh.hosts`, or change `gpus` or `gpus_per_node`."
    )
