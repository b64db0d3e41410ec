"""Whether a namespace's quotas and limit ranges will admit our pods. No dry run of a Job tells."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from seatrial.backends.kubernetes.api import Api, Object, RefusedError, amount
from seatrial.backends.kubernetes.manifests import JobManifests
from seatrial.findings import Finding

_LEAST_BYTES_PER_GPU = 4 * 2**30
"""About what one rank takes of the host's memory once it has loaded torch and CUDA's libraries."""
# A quota on one of these refuses every pod that does not state it.
_SETTINGS = {
    "requests.cpu": "kubernetes.cpus",
    "requests.memory": "kubernetes.memory",
    "limits.cpu": "kubernetes.resources.cpu",
    "limits.memory": "kubernetes.memory_limit",
}


class Rule(NamedTuple):
    """One entry of a LimitRange, for containers or for pods. Each field maps resources to quantities."""

    range_name: str
    fields: dict[str, Any]

    def of(self, field: str) -> dict[str, str]:
        return dict(self.fields.get(field) or {})


def read_rules(api: Api) -> list[Rule] | None:
    """Return None if we may not list them."""
    try:
        ranges = api.items("limitranges")
    except RefusedError:
        return None
    entries = ((each["metadata"]["name"], entry) for each in ranges for entry in each["spec"]["limits"] or [])
    return [Rule(name, entry) for name, entry in entries if entry["type"] in ("Container", "Pod")]


def as_admitted(resources: Object, rules: list[Rule]) -> dict[str, str]:
    """Return a container's amounts once the server has filled in the defaults, by names like `limits.cpu`."""
    limits = dict(resources.get("limits", {}))
    requests = limits | resources.get("requests", {})
    for rule in rules:
        limits, requests = rule.of("default") | limits, rule.of("defaultRequest") | requests
    sides = {"requests": requests, "limits": limits}
    return {f"{side}.{name}": text for side, amounts in sides.items() for name, text in amounts.items()}


def _remedy(key: str) -> str:
    return f"`{_SETTINGS.get(key, 'kubernetes.resources')}`"


def outside_ranges(job: JobManifests, rules: list[Rule]) -> Iterator[Finding]:
    stated, admitted = as_admitted(job.resources(), []), as_admitted(job.resources(), rules)
    for rule in rules:
        for key, problem in _breaches(rule, admitted):
            yield Finding(f"The LimitRange {rule.range_name} {problem}. Set {_remedy(key)} to fit.")
        for name, default in rule.of("default").items():
            if f"limits.{name}" not in stated:
                yield from _harm_of_default(rule, name, default, job)


def _breaches(rule: Rule, admitted: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each amount that the rule refuses, with why."""
    for name, least in rule.of("min").items():
        key = f"requests.{name}"
        if amount(admitted.get(key, 0)) < amount(least):
            yield key, f"demands {key} of at least {least}, and a run's pods have {admitted.get(key, 'none')}"
    for name, most in rule.of("max").items():
        key = f"limits.{name}"
        if key not in admitted or amount(admitted[key]) > amount(most):
            yield key, f"demands {key} of at most {most}, and a run's pods have {admitted.get(key, 'none')}"
    for name, ratio in rule.of("maxLimitRequestRatio").items():
        key, request = f"limits.{name}", amount(admitted.get(f"requests.{name}", 0))
        if key not in admitted or amount(admitted[key]) > request * amount(ratio):
            yield key, f"demands {key} of at most {ratio} times requests.{name}"


def _harm_of_default(rule: Rule, name: str, default: str, job: JobManifests) -> Iterator[Finding]:
    key, request = f"limits.{name}", job.resources().get("requests", {}).get(name, 0)
    text = f"The LimitRange {rule.range_name} gives each pod {key} of {default}"
    if amount(request) > amount(default):
        yield Finding(f"{text}, below the {request} that a run's pods request. Set {_remedy(key)}.")
    elif name == "memory":
        is_too_little = amount(default) < _LEAST_BYTES_PER_GPU * max(1, job.wanted.gpus_per_node)
        yield Finding(f"{text}, and a trainer that needs more is killed. Set {_remedy(key)}.", is_too_little)


def over_quota(api: Api, jobs: list[JobManifests], rules: list[Rule] | None) -> Iterator[Finding]:
    """A quota that is only used up for now is waited for. One with scopes is left to the preflight pod."""
    quotas = []
    with suppress(RefusedError):
        quotas = api.items("resourcequotas")
    pods = [(as_admitted(job.resources(), rules or []) | {"pods": "1"}, job.wanted.nodes) for job in jobs]
    for quota in quotas:
        if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"):
            continue
        quota_name = quota["metadata"]["name"]
        for name, hard in quota["spec"].get("hard", {}).items():
            key = _key_of(name)
            most = max(amount(amounts.get(key, 0)) * nodes for amounts, nodes in pods)
            if most > amount(hard):
                yield Finding(
                    f"A run needs {most.normalize():f} of {name}, and the quota {quota_name} allows {hard}. "
                    "Have it raised, or ask for less."
                )
            elif rules is not None and key in _SETTINGS and any(key not in amounts for amounts, _ in pods):
                yield Finding(f"The quota {quota_name} refuses pods without {key}. Set {_remedy(key)}.")


def _key_of(quota_entry: str) -> str:
    """Return the amount of a pod that a quota's entry counts. A plain `cpu` stands for `requests.cpu`."""
    name = quota_entry.removeprefix("count/")
    return name if name == "pods" or name.startswith(("requests.", "limits.")) else f"requests.{name}"
