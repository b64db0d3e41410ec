"""The steps up to the queue: provision, the three staging steps, and preflight."""

import logging
from collections.abc import Callable

from seatrial.errors import InputError
from seatrial.plan.matrix import Plan, Run
from seatrial.preflight.checks import before_staging
from seatrial.preflight.finding import Finding, gather
from seatrial.staging.caches import create_caches
from seatrial.staging.inputs import Inputs
from seatrial.staging.token import find_tokens, write_token

log = logging.getLogger(__name__)

# Steps on a login node share it with other people.
_LOGIN_CORES = 8


def require(findings: list[Finding]) -> None:
    for finding in findings:
        if not finding.blocks:
            log.warning("warning: %s", finding.text)
    if problems := [finding.text for finding in findings if finding.blocks]:
        raise InputError(*problems)


def early_findings(inputs: Inputs, to_train: list[Run], keep: bool) -> list[Finding]:
    """The hub's answers and every check that needs no download. With `keep`, good answers go on record."""
    records, token = {}, None

    def hub() -> list[Finding]:
        nonlocal records, token
        token = next(iter(find_tokens(inputs.cache)), None)
        if not inputs.assets_lack:
            return []
        from seatrial.staging.access import check_access

        access = check_access(inputs)
        records, token = access.records, access.hub.token
        return [Finding(text) for error in access.errors for text in error.problems]

    findings = gather(hub) + before_staging(inputs, records, to_train)
    if keep and not any(finding.blocks for finding in findings):
        create_caches(inputs.cache)
        if token:
            write_token(inputs.cache, token)
        for record in records.values():
            record.save(record.request.record_file(inputs.results))
    return list(dict.fromkeys(findings))


def stage_assets(plan: Plan) -> None:
    from seatrial.staging.access import check_access
    from seatrial.staging.download import download

    inputs = Inputs(plan)
    access = check_access(inputs)
    if access.errors:
        raise InputError(*(problem for error in access.errors for problem in error.problems))
    for record in access.records.values():
        download(access.hub, record, inputs.cache)


def stage_dataset(plan: Plan, cores: int, interrupted: Callable[[], bool]) -> None:
    from seatrial.dataset import staging
    from seatrial.dataset.workers import available_cores
    from seatrial.pipeline.shards import transcode_on_slurm

    request = Inputs(plan).dataset_request
    if request is None:
        return
    cores = min(cores, available_cores(), _LOGIN_CORES if plan.on_slurm else cores)
    shards = staging.prepare(request, cores)
    if shards > 1 and plan.on_slurm:
        transcode_on_slurm(plan, request, shards, interrupted)
    else:
        for index in range(shards):
            staging.transcode_shard(request, index, cores)
    record = staging.finish(request, cores)
    log.info("dataset: %d clips are staged, and %d left out", record.clips, record.left_out_count)
