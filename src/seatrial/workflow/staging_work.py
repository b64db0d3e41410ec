"""What staging does: ask the hub, fetch the assets, stage the dataset. `staging` has the order."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.backends import backend_for
from seatrial.datasets.request import DatasetRequest
from seatrial.datasets.source.files import folder_of, locate
from seatrial.datasets.source.manifest import Manifest
from seatrial.errors import InputError
from seatrial.findings import Finding, gather
from seatrial.inputs.caches import create_caches
from seatrial.inputs.hub.assets import AssetRecord, accept_links, verified_stamps
from seatrial.inputs.hub.token import find_tokens, write_token
from seatrial.inputs.inventory import DATASET_SOURCE, Inputs
from seatrial.plan.matrix import Plan, Run
from seatrial.preflight.checks import before_staging
from seatrial.preflight.trainer import dataset_key
from seatrial.text import counted

log = logging.getLogger(__name__)

_MOST_LOGIN_CORES = 8
"""The most that a step takes of a login node, which it shares with other people."""
_SHA256_DIGITS = 64


def require(findings: list[Finding]) -> list[str]:
    """Raise the findings that block, or else return the warnings."""
    warnings = [finding.text for finding in findings if not finding.blocks]
    for text in warnings:
        log.warning("warning: %s", text)
    if problems := [finding.text for finding in findings if finding.blocks]:
        raise InputError(*problems)
    return warnings


@dataclass
class _HubAnswers:
    """What the hub says of the assets that the cache lacks, and the token that it was asked with."""

    inputs: Inputs
    records: dict[str, AssetRecord] = field(default_factory=dict)
    token: str | None = None

    def ask(self) -> list[Finding]:
        self.token = next(iter(find_tokens(self.inputs.cache)), None)
        if not self.inputs.assets_lack:
            return []
        from seatrial.inputs.hub.access import check_access

        access = check_access(self.inputs)
        self.records, self.token = access.records, access.hub.token
        if not access.errors:
            log.info("hub: using %s", f"the token from {access.hub.origin}" if self.token else "no token")
        return [Finding(text) for error in access.errors for text in error.problems]

    def save(self) -> None:
        if self.token:
            write_token(self.inputs.cache, self.token)
        for record in self.records.values():
            record.save(record.request.record_file(self.inputs.results))


def early_findings(inputs: Inputs, to_train: list[Run], keep: bool) -> list[Finding]:
    """Check all that needs no download. With `keep`, and no problem, make the caches and pin the assets."""
    hub = _HubAnswers(inputs)
    findings = gather(hub.ask, lambda: dataset_key(inputs))
    findings += before_staging(inputs, hub.records, to_train)
    if keep and not any(finding.blocks for finding in findings):
        create_caches(inputs.cache)
        hub.save()
    return list(dict.fromkeys(findings))


def stage_assets(plan: Plan) -> None:
    from seatrial.inputs.hub.access import check_access
    from seatrial.inputs.hub.download import download

    inputs = Inputs(plan)
    access = check_access(inputs)
    if access.errors:
        raise InputError(*(problem for error in access.errors for problem in error.problems))
    for record in access.records.values():
        download(access.hub, record, inputs.cache)


def stage_dataset(plan: Plan, cores: int, interrupted: Callable[[], bool]) -> Path | None:
    """Return the folder that the trainer will read."""
    from seatrial.datasets import staging, state
    from seatrial.datasets.layouts.registry import layout_of
    from seatrial.datasets.workers import available_cores
    from seatrial.workflow.shards import transcode_as_jobs

    inputs = Inputs(plan)
    request, fetched = inputs.dataset_request, inputs.assets.get(DATASET_SOURCE)
    if request is None:
        return None
    backend = backend_for(plan.backend, plan.settings)
    as_job = backend.transcoding_resources()
    cores = min(cores, available_cores())
    if as_job:
        cores = min(cores, _MOST_LOGIN_CORES)
    hashed = _hashed_on_arrival(fetched, request, inputs.cache) if fetched else None
    shards = staging.prepare(request, cores, hashed)
    if shards > 1 and as_job:
        transcode_as_jobs(backend, as_job, request, shards, interrupted)
    else:
        for index in range(shards):
            staging.transcode_shard(request, index, cores)
    record = staging.finish(request, cores)
    if fetched:
        accept_links(fetched, inputs.cache)
    staged = counted(record.clips, layout_of(request.layout).item)
    log.info("dataset: %s are staged, and %d left out", staged, record.left_out_count)
    return state.root(request, record)


def _hashed_on_arrival(fetched: AssetRecord, request: DatasetRequest, cache: Path) -> Manifest:
    """Return the source's files whose SHA-256 the download has already verified."""
    inside = f"{folder_of(locate(request)).relative_to(fetched.snapshot(cache))}/".removeprefix("./")
    known = Manifest({}, {})
    for name, (size, modified, changed) in verified_stamps(fetched, cache).items():
        if name.startswith(inside) and len(digest := fetched.files[name][1]) == _SHA256_DIGITS:
            known.stamps[name.removeprefix(inside)] = (size, modified, changed)
            known.digests[name.removeprefix(inside)] = digest
    return known
