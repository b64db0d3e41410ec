"""What may go from the cache and the checkpoints' folder. Evidence is in the results, and never touched."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from uv import find_uv_bin

from seatrial import owned
from seatrial.checks.baseline import baseline_plan
from seatrial.config.settings import Settings
from seatrial.datasets import state
from seatrial.datasets.cleaning import remove_tree, staged_trees
from seatrial.errors import InputError
from seatrial.inputs.caches import inherited, uv_cache
from seatrial.inputs.environment.packages import read_seal
from seatrial.inputs.environment.request import our_environments, remove_environment
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.refs.checkout import releases_folder
from seatrial.refs.own_repositories import own_repositories, remove_repository
from seatrial.refs.repository import mirrors_folder
from seatrial.runs.attempt import Attempt, RunRecord, attempts_in, run_folder
from seatrial.runs.checkpoints import SavedCheckpoint, complete_checkpoints
from seatrial.runs.output_folder import adopt_output
from seatrial.runs.prepared import PREPARED_FOLDER
from seatrial.runs.report import Report
from seatrial.runs.spec import Manifests, Spec
from seatrial.validation.states import Validation
from seatrial.workflow.claims import Claims, claims_folder, named_in_the_cache, needs_of_config
from seatrial.workflow.jobs import every_attempt, name_of, unsettled

Kind = Literal["environment", "release", "dataset", "repository", "checkpoint"]
_REMOVERS: dict[Kind, Callable[[Path], None]] = {
    "environment": remove_environment,
    "release": remove_repository,
    "dataset": remove_tree,
    "repository": remove_repository,
    "checkpoint": owned.remove,
}


@dataclass(frozen=True)
class Item:
    """Something that Seatrial made. What it did not make is never an item."""

    kind: Kind
    path: Path
    kept_for: str | None
    """Why it stays, or None if it may go."""

    @property
    def size(self) -> int:
        return sum({status.st_ino: status.st_size for status in _statuses(self.path)}.values())


def list_items(plan: Plan) -> list[Item]:
    """Return all that `clean` looks after, each with the reason for which it stays, if any."""
    cache = plan.settings.cache_dir
    known, kept = _use_of_the_cache(plan)

    def why_kept(folder: Path) -> str | None:
        inside = folder.relative_to(cache)
        reasons = [reason for needed, reason in kept.items() if needed.is_relative_to(inside)]
        if reasons:
            return reasons[0]
        # A pipeline of an earlier Seatrial leaves no claims, and may still need it.
        return None if inside in known else "no pipeline on record has used it"

    items = [Item("environment", path, why_kept(path)) for path in our_environments(cache)]
    items += [Item("release", path, why_kept(path)) for path in own_repositories(releases_folder(cache))]
    items += [Item("dataset", path, why_kept(path)) for path in staged_trees(cache / "datasets")]
    a_release_stays = any(item.kind == "release" and item.kept_for for item in items)
    borrowed = "the releases that stay borrow from it" if a_release_stays else None
    items += [Item("repository", path, borrowed) for path in own_repositories(mirrors_folder(cache))]
    return items + list(_checkpoints(plan))


def _use_of_the_cache(plan: Plan) -> tuple[set[Path], dict[Path, str]]:
    """Return what any pipeline has ever used of the cache, and the reason for each thing that must stay."""
    settings, known, kept = plan.settings, set[Path](), dict[Path, str]()
    for attempt in every_attempt(settings.results_dir):
        known |= _needs_of_attempt(attempt)
    stored = map(Claims.load, sorted(claims_folder(settings.cache_dir).glob("*.json")))
    for claims in [*stored, Claims.none_yet(settings)]:
        known.update(claims.used)
        if not claims.have_lapsed(settings.cache_dir):
            kept |= _kept_for(claims, claims.results_dir == settings.results_dir)
    if _is_staged(plan):
        kept = dict.fromkeys(needs_of_config(plan), "this pipeline needs it") | kept
    return known, dict.fromkeys(named_in_the_cache(settings), "the config names it") | kept


def _kept_for(claims: Claims, is_own: bool) -> dict[Path, str]:
    whose = "this pipeline" if is_own else f"the pipeline of {claims.results_dir}"
    kept = dict.fromkeys(claims.needs, f"{whose} needs it")
    try:
        os.listdir(claims.results_dir)  # noqa: PTH208 (glob would take a folder that it cannot read for empty)
        for attempt in unsettled(every_attempt(claims.results_dir)):
            kept |= dict.fromkeys(
                _needs_of_attempt(attempt), f"job {name_of(attempt)} of {whose} may need it"
            )
    except (OSError, InputError):
        return dict.fromkeys(claims.used, f"{whose} cannot be read from here") | kept
    return kept


def _is_staged(plan: Plan) -> bool:
    """Tell whether the plan can be looked at without a checkout being made for that."""
    return all(plan.refs.checkout(ref).is_staged for ref in plan.refs.named)


def _needs_of_attempt(attempt: Attempt) -> set[Path]:
    given = Manifests.load(attempt.manifests_file)
    tree = (
        given.dataset_request and given.dataset and state.tree_of(given.dataset_request, given.dataset.digest)
    )
    folders = [given.environment_dir, tree, given.release_dir, *given.release_dir.parents]
    inside = [each for each in folders if isinstance(each, Path) and each.is_relative_to(given.cache)]
    return {folder.relative_to(given.cache) for folder in inside}


def _checkpoints(plan: Plan) -> Iterator[Item]:
    """Yield the checkpoints. What else a trainer wrote beside them, such as its own logs, is evidence."""
    settings = plan.settings
    attempts = every_attempt(settings.results_dir)
    kept = {each.spec.output_dir.name: "its run counts in this pipeline" for each in _attempts_in_use(plan)}
    kept |= {
        each.spec.output_dir.name: f"the job of {name_of(each)} may need it" for each in unsettled(attempts)
    }
    yield from _prepared(attempts, kept, settings)
    writers: dict[str, list[Attempt]] = {}  # a resumed attempt shares the folder of the one that it continues
    for attempt in attempts:
        writers.setdefault(attempt.spec.output_dir.name, []).append(attempt)
    for name, chain in writers.items():
        # A copy of the results must not clean the original's checkpoints, so no other place is searched.
        folder, spec = settings.checkpoint_dir / name, chain[-1].spec
        if not folder.is_dir() or adopt_output(spec, settings.checkpoint_dir) != folder:
            continue
        original = _original_results(chain[0], folder, settings)
        reason = f"its run belongs to {original}" if original else kept.get(name)
        for saved in complete_checkpoints(folder, spec.checkpoints):
            if owned.is_ours(folder / saved.path):
                added = None if _was_written_by(chain, folder, saved) else "it has files from after its run"
                yield Item("checkpoint", folder / saved.path, reason or added)


def _prepared(attempts: list[Attempt], kept: dict[str, str], settings: Settings) -> Iterator[Item]:
    """Yield what the shapes of an experiment share. It stays while the output of a run that used it does."""
    reasons: dict[Path, str | None] = {}
    for spec in (attempt.spec for attempt in attempts):
        used = [spec.preparation and spec.preparation.folder, *(start.batch_folder for start in spec.starts)]
        for place in used:
            if isinstance(place, Path):
                folder = settings.checkpoint_dir / PREPARED_FOLDER / place.name
                reasons[folder] = reasons.get(folder) or kept.get(spec.output_dir.name)
    for folder, reason in reasons.items():
        if folder.is_dir() and owned.is_ours(folder):
            yield Item("checkpoint", folder, reason)


def _original_results(attempt: Attempt, output: Path, settings: Settings) -> Path | None:
    """Return the results folder from which an attempt was copied, if that still has it and this `output`."""
    spec = attempt.spec
    if not (spec.output_dir.is_dir() and spec.output_dir.samefile(output)):
        return None
    if spec.origin:
        places = [Path(folder).parent for folder in spec.origin.folders if Path(folder).name == "runs"]
    else:  # an older spec does not name its results folder, so any pipeline on record may be the one
        stored = claims_folder(settings.cache_dir).glob("*.json")
        places = [Claims.load(file).results_dir for file in stored]
    for results in places:
        twin = run_folder(results, attempt.folder.parent.name) / attempt.folder.name
        if os.path.isdir(twin) and not twin.samefile(attempt.folder):  # noqa: PTH112 (it may be unreadable)
            other = Spec.cached(Attempt(twin).spec_file)
            if other is None or other.token == spec.token:
                return results
    return None


def _was_written_by(attempts: list[Attempt], folder: Path, saved: SavedCheckpoint) -> bool:
    """Tell whether each file of a checkpoint is on the attempts' record, or was there when the last ended."""
    records = [record for attempt in attempts if (record := RunRecord.cached(attempt.record_file))]
    listed = {
        name
        for record in records
        for each in record.checkpoints
        if each.path == saved.path
        for name in each.files
    }
    end = max(map(_end_of, records), default=0)
    parent = (folder / saved.path).parent
    # Unlike its time of modification, a file's ctime is not carried over by `cp -a`.
    statuses = [status for name in saved.files.keys() - listed for status in _statuses(parent / name)]
    return all(status.st_ctime < end for status in statuses)


def _end_of(record: RunRecord) -> float:
    """Return the time by which a job had ended. The record has it in whole seconds, rounded down."""
    if record.ended_at:
        return datetime.fromisoformat(record.ended_at).timestamp() + 1
    if record.started_at:
        return datetime.fromisoformat(record.started_at).timestamp() + record.elapsed_seconds + 1
    return 0


def _attempts_in_use(plan: Plan) -> list[Attempt]:
    """Return the attempts of the config's plan and of the report, which `retry` or `publish` may ask for."""
    results, baseline = plan.settings.results_dir, plan.settings.baseline
    report = Report.cached(results / "report.json")
    attempts = [Attempt(results / run.folder) for run in report.runs if run.folder] if report else []
    plans = [each for each in (plan, baseline_plan(plan)) if each] if _is_staged(plan) else []
    known = [inputs for inputs in map(Inputs, plans) if inputs.digests]
    for inputs in known:
        for found in Validation(inputs).all_runs:
            # Its reads may differ only in this shell, which lacks a variable, so the identity is enough.
            alike = [each for each in attempts_in(found.folder) if each.spec.identity == found.identity]
            attempts += [*found.attempts[-1:], *alike[-1:], *filter(None, [found.continues])]
    if plans and len(known) == len(plans):
        return attempts
    # Without the identities, a run's latest attempt stays; and if that may be the baseline's, they all do.
    for run in plan.runs:
        every = attempts_in(run_folder(results, run.name))
        attempts += every if baseline and baseline.ref else every[-1:]
    return attempts


def remove(items: list[Item], settings: Settings) -> None:
    cache, packages = settings.cache_dir, set[tuple[str, str]]()
    for item in items:
        if item.kind == "environment" and _links_to_uvs_cache(item.path):
            packages |= _packages(item.path)
        _REMOVERS[item.kind](item.path)
    staying = {package for folder in our_environments(cache) for package in _packages(folder)}
    names = sorted({name for name, _ in packages - staying} - {"python"})
    # `cache_dir` may be the user's own ~/.cache, and the packages there are then theirs.
    if names and owned.is_marked(uv_cache(cache)):
        command = [find_uv_bin(), "cache", "clean", "--quiet", f"--cache-dir={uv_cache(cache)}", *names]
        subprocess.run(command, env=inherited(), stdin=subprocess.DEVNULL)


def _packages(environment: Path) -> set[tuple[str, str]]:
    return set(seal.packages.items()) if (seal := read_seal(environment)) else set()


def _links_to_uvs_cache(environment: Path) -> bool:
    """Tell whether an environment has hard links, so that its space is freed only if uv's copy goes too."""
    return any(status.st_nlink > 1 for status in _statuses(environment))


def _statuses(top: Path) -> Iterator[os.stat_result]:
    """Yield the status of a file, or of each file in a folder."""
    below = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
    for path in below if top.is_dir() and not top.is_symlink() else [top]:
        with suppress(FileNotFoundError):
            yield path.lstat()
