"""Uploading a report, its lock file and chosen checkpoints to the hub, verified by hash."""

import re
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, RepoFile, constants
from huggingface_hub.errors import HfHubHTTPError

from seatrial.config.outputs import Publish
from seatrial.errors import InputError
from seatrial.inputs.hub.assets import has_hash
from seatrial.inputs.hub.client import is_network_error, with_backoff
from seatrial.inputs.hub.token import tokens_to_try
from seatrial.plan.command import Derived, checkpoint_rule
from seatrial.plan.matrix import Plan
from seatrial.report.files import LOCK_FILE, REPORT_FILES
from seatrial.runs.checkpoints import inspect
from seatrial.runs.report import Report
from seatrial.text import some

_KEEP = "Do not terminate this machine yet."


def publish_results(plan: Plan) -> tuple[str, int]:
    """Upload and verify, and return the address of the new folder and the number of files."""
    wanted, results = plan.settings.publish, plan.settings.results_dir
    assert wanted
    report = Report.load(results / "report.json")
    folder = (
        f"{report.recipe}-{(report.sha or 'nocommit')[:12]}-{re.sub(r'[^0-9T]', '', report.created_at[:19])}"
    )
    files = {name: results / name for name in (*REPORT_FILES, LOCK_FILE)} | _checkpoints(plan, report, wanted)
    files = {f"{folder}/{name}": path for name, path in files.items()}
    refusal = "no token was found"
    # The token that staged the inputs may be read-only, so each is tried.
    for token, origin in tokens_to_try(plan.settings.cache_dir).items():
        try:
            _upload(HfApi(token=token), wanted, files)
        except HfHubHTTPError as error:
            refusal = f"the hub answered {error.response.status_code} to the token from {origin}"
            if error.response.status_code not in (401, 403):
                break
        except Exception as error:
            if not is_network_error(error):
                raise
            raise InputError(f"publish: {constants.ENDPOINT} cannot be reached. {_KEEP}") from None
        else:
            return f"{constants.ENDPOINT}/{wanted.repo}/tree/main/{folder}", len(files)
    raise InputError(f"publish: {refusal}. Export an HF_TOKEN that may write to {wanted.repo}. {_KEEP}")


def _checkpoints(plan: Plan, report: Report, wanted: Publish) -> dict[str, Path]:
    files, root = dict[str, Path](), plan.settings.checkpoint_dir
    for choice in wanted.checkpoints:
        runs = [
            run for run in report.runs if choice.lower() in ("all", run.experiment.lower(), run.name.lower())
        ]
        runs = [run for run in runs if run.checkpoint]
        if not runs:
            raise InputError(
                f"publish: no run named {choice!r} has a checkpoint. Correct `publish.checkpoints`."
            )
        for run in runs:
            path = root / str(run.checkpoint)
            planned = next(each for each in plan.runs if each.name == run.name)
            if inspect(path, root, checkpoint_rule(plan, planned, Derived())) is None:
                raise InputError(f"publish: {path} is gone or incomplete. See `keep_checkpoints`. {_KEEP}")
            inside = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
            files |= {f"checkpoints/{run.name}/{file.relative_to(path.parent)}": file for file in inside}
    return files


def _upload(api: HfApi, wanted: Publish, files: dict[str, Path]) -> None:
    with_backoff(lambda: api.create_repo(wanted.repo, private=wanted.private, exist_ok=True))
    if wanted.private and not with_backoff(lambda: api.repo_info(wanted.repo)).private:
        raise InputError(
            f"publish: {wanted.repo} is public. Name another repo, or set `publish.private: false`."
        )

    def commit() -> str:
        operations = [CommitOperationAdd(name, str(path)) for name, path in files.items()]
        return api.create_commit(wanted.repo, operations, commit_message="Add a validation report").oid

    revision = with_backoff(commit)
    folder = next(iter(files)).partition("/")[0]
    listed = with_backoff(
        lambda: list(api.list_repo_tree(wanted.repo, folder, recursive=True, revision=revision))
    )
    there = {
        file.path: file.lfs.sha256 if file.lfs else file.blob_id
        for file in listed
        if isinstance(file, RepoFile)
    }
    if wrong := [
        name for name, path in files.items() if name not in there or not has_hash(path, there[name])
    ]:
        raise InputError(f"publish: the hub's copy of {some(wrong, 1, 'file')} differs. Run again. {_KEEP}")
