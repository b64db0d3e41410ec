"""What may go from the cache and the checkpoints' folder. Evidence is in the results, and never touched."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

from seatrial.config.settings import Settings
from seatrial.datasets import state
from seatrial.errors import InputError
from seatrial.inputs.caches import cache_variables, inherited
from seatrial.inputs.environment.packages import read_seal
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.refs.checkout import releases_folder
from seatrial.refs.repository import mirrors_folder
from seatrial.runs.attempt import Attempt, attempts_in, run_folder
from seatrial.runs.checkpoints import complete_checkpoints
from seatrial.runs.report import Report
from seatrial.runs.spec import Manifests
from seatrial.validation.states import Validation
from seatrial.workflow.claims import Claims, claims_folder, needs_of_config
from seatrial.workflow.jobs import every_attempt, name_of, unsettled

_KINDS = {"envs": "environment", "releases": "release", "datasets/trees": "dataset"}


@dataclass(frozen=True)
class Item:
    kind: str
    path: Path
    kept_for: str | None
    """Why it stays, or None if it may go."""

    @property
    def size(self) -> int:
        return sum({status.st_ino: status.st_size for _, status in _files(self.path)}.values())


def survey(plan: Plan) -> list[Item]:
    """Return all that `clean` looks after, each with the reason for which it stays, if any."""
    cache, (known, kept) = plan.settings.cache_dir, _use_of_the_cache(plan)
    items = []
    for folder, kind in _KINDS.items():
        for path in sorted((cache / folder).glob("*/")):
            inside = path.relative_to(cache)
            # An unknown environment or dataset may be that of a pipeline of an earlier Seatrial.
            stranger = None if inside in known else "no pipeline on record has used it"
            if path.name != "partial" and not path.suffix:
                items.append(Item(kind, path, kept.get(inside) or stranger))
    borrowed = len(list(releases_folder(cache).glob("*/"))) > sum(
        item.kind == "release" and not item.kept_for for item in items
    )
    mirrors = sorted(mirrors_folder(cache).glob("*/"))
    items += [
        Item("repository", path, "the releases that stay borrow from it" if borrowed else None)
        for path in mirrors
    ]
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
    return known, kept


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
    """Only the checkpoints go. What else a trainer wrote beside them, such as its own logs, is evidence."""
    settings = plan.settings
    attempts = every_attempt(settings.results_dir)
    kept = {each.spec.output_dir.name: "its run counts in this pipeline" for each in _counting(plan)}
    kept |= {
        each.spec.output_dir.name: f"the job of {name_of(each)} may need it" for each in unsettled(attempts)
    }
    for name, rule in {each.spec.output_dir.name: each.spec.checkpoints for each in attempts}.items():
        for saved in complete_checkpoints(folder := settings.checkpoint_dir / name, rule):
            yield Item("checkpoint", folder / saved.path, kept.get(name))


def _counting(plan: Plan) -> list[Attempt]:
    """Return the attempts of the config's plan and of the report, which `retry` or `publish` may ask for."""
    results = plan.settings.results_dir
    report = Report.cached(results / "report.json")
    attempts = [Attempt(results / run.folder) for run in report.runs if run.folder] if report else []
    if _is_staged(plan) and (inputs := Inputs(plan)).digests:
        for found in Validation(inputs, store=False).planned:
            attempts += [*found.attempts[-1:], *filter(None, [found.continues])]
        return attempts
    return attempts + [each for run in plan.runs for each in attempts_in(run_folder(results, run.name))[-1:]]


def remove(items: list[Item], settings: Settings) -> None:
    """A seal goes before its folder, so that what a kill leaves half removed does not count as staged."""
    cache, packages = settings.cache_dir, set[tuple[str, str]]()
    for item in items:
        if item.kind == "dataset":
            _remove_dataset(item.path)
            continue
        if item.kind == "environment" and _links_to_uvs_cache(item.path):
            packages |= _packages(item.path)
        if item.kind in ("release", "repository", "environment"):
            doomed = item.path.with_suffix(".removed")
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(item.path.rename(doomed))
        elif item.path.is_dir() and not item.path.is_symlink():
            shutil.rmtree(item.path)
        else:
            item.path.unlink()
    staying = {package for folder in cache.glob("envs/*/") for package in _packages(folder)}
    if names := sorted({name for name, _ in packages - staying} - {"python"}):
        command = [find_uv_bin(), "cache", "clean", "--quiet", *names]
        subprocess.run(command, env=inherited() | cache_variables(cache), stdin=subprocess.DEVNULL)


def _packages(environment: Path) -> set[tuple[str, str]]:
    return set(seal.packages.items()) if (seal := read_seal(environment)) else set()


def _links_to_uvs_cache(environment: Path) -> bool:
    """With hard links, an environment's space is freed only when uv's own copy goes too."""
    return any(status.st_nlink > 1 for _, status in _files(environment))


def _remove_dataset(tree: Path) -> None:
    """Remove a tree, and the transcoded videos that no other tree has a link to."""
    datasets = tree.parents[1]
    with FileLock(datasets / "trees.lock"):
        linked = {status.st_ino for _, status in _files(tree)}
        state.seal_of(tree).unlink(missing_ok=True)
        shutil.rmtree(tree)
        for path, status in _files(datasets / "store/videos"):
            if status.st_ino in linked and status.st_nlink == 1:
                path.unlink()


def _files(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    below = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
    for path in below if top.is_dir() and not top.is_symlink() else [top]:
        with suppress(FileNotFoundError):
            yield path, path.lstat()
