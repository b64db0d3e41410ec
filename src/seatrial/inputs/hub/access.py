"""The token gate: before any large download, every repo is checked and all that need action are listed."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from seatrial.errors import InputError
from seatrial.inputs.hub.assets import AssetRecord, AssetRequest, unstaged_files
from seatrial.inputs.hub.client import BadTokenError, Hub
from seatrial.inputs.hub.token import tokens_to_try
from seatrial.inputs.inventory import Inputs


@dataclass(frozen=True)
class Access:
    hub: Hub
    records: dict[str, AssetRecord]
    errors: list[InputError]


def check_access(inputs: Inputs) -> Access:
    """Try the user's tokens in turn, so that a stale or narrow one in the cache does not hide a good one."""
    tried = []
    for token, origin in tokens_to_try(inputs.cache).items() or [(None, "")]:
        tried.append(_check(Hub(token, origin), inputs))
        if not any(isinstance(error, BadTokenError) for error in tried[-1].errors):
            return tried[-1]
    # An expired login need not stand in the way of public repos.
    if not (anonymous := _check(Hub(None), inputs)).errors:
        return anonymous
    best = min(reversed(tried), key=lambda access: len(access.errors))
    if others := ", ".join(access.hub.origin for access in tried if access is not best):
        best.errors.append(InputError(f"These hold other tokens, which did no better: {others}."))
    return best


def _check(hub: Hub, inputs: Inputs) -> Access:
    # Two assets of one repo and revision share a commit, since the cache has one `main`.
    pinned = {_source(record.request): record.commit for record in inputs.assets.values()}

    def check(name: str) -> AssetRecord | InputError:
        request = inputs.requests[name]
        try:
            record = inputs.assets.get(name) or hub.resolve(request, pinned.get(_source(request)))
            if name not in inputs.assets or unstaged_files(record, inputs.cache):
                hub.check_access(record)
        except InputError as error:
            return error
        return record

    with ThreadPoolExecutor(8) as pool:
        found = dict(zip(inputs.assets_lack, pool.map(check, inputs.assets_lack), strict=True))
    return Access(
        hub=hub,
        records={name: record for name, record in found.items() if isinstance(record, AssetRecord)},
        errors=[error for error in found.values() if isinstance(error, InputError)],
    )


def _source(request: AssetRequest) -> tuple[str, str, str]:
    return request.type, request.repo, request.revision
