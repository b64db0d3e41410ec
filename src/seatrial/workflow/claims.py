"""What each pipeline needs of a cache that several may share, so that `seatrial clean` leaves it there."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock

from seatrial.checks.baseline import baseline_plan
from seatrial.config.settings import Settings
from seatrial.datasets import state
from seatrial.files import value_digest
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import Plan
from seatrial.records import Record


class Claims(Record):
    """What one results folder needs of the cache. Paths are relative to the cache."""

    results_dir: Path
    cache_dir: Path
    host: str
    needs: list[Path] = []
    """What its last command's plan needs."""
    used: list[Path] = []
    """All that it has ever needed."""

    @classmethod
    def none_yet(cls, settings: Settings) -> Self:
        return cls(results_dir=settings.results_dir, cache_dir=settings.cache_dir, host=socket.gethostname())

    def have_lapsed(self, cache: Path) -> bool:
        """Tell whether the results are gone, or these claims came along when another cache was copied."""
        if self.host != socket.gethostname():
            return False
        try:
            self.results_dir.stat()
            return self.cache_dir.exists() and not self.cache_dir.samefile(cache)
        except OSError as error:
            return isinstance(error, FileNotFoundError)


def claims_folder(cache: Path) -> Path:
    return cache / "pipelines"


def needs_of(inputs: Inputs) -> set[Path]:
    """Return the checkout, environment and dataset of a plan, as far as they are known."""
    checkout, request, environment = inputs.plan.refs.release(), inputs.dataset_request, inputs.environment
    folders = [
        checkout and checkout.top,
        inputs.trainer.folder(environment) if inputs.trainer.is_ours else None,
        request and inputs.dataset and state.tree_of(request, inputs.dataset.digest),
    ]
    staged = {folder.relative_to(inputs.cache) for folder in folders if isinstance(folder, Path)}
    return staged | named_in_the_cache(inputs.plan.settings)


def named_in_the_cache(settings: Settings) -> set[Path]:
    """Return what a config names as the user's own but lies in the cache, such as a staged environment."""
    cache = settings.cache_dir.resolve()
    named = [settings.release_dir, settings.site.environment, settings.dataset.path]
    real = [path.resolve() for path in named if path]
    return {path.relative_to(cache) for path in real if path.is_relative_to(cache)}


def needs_of_config(plan: Plan) -> set[Path]:
    return {path for each in (plan, baseline_plan(plan)) if each for path in needs_of(Inputs(each))}


def claim(settings: Settings, needs: set[Path], only: bool = False) -> None:
    """Add to what a results folder needs; with `only`, it needs nothing else."""
    with suppress(OSError):  # a cache that is gone or read-only holds nothing that could be cleaned away
        claims_folder(settings.cache_dir).mkdir(exist_ok=True)
        with FileLock(_claims_file(settings).with_suffix(".lock")):
            before = _stored(settings)
            now = needs if only else needs | set(before.needs)
            update = {"needs": sorted(now), "used": sorted(now | set(before.used))}
            Claims.none_yet(settings).model_copy(update=update).save(_claims_file(settings))


@contextmanager
def temporary_claims(settings: Settings, is_alone: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Give up, at the end of the block, what was claimed inside it, unless another command may need that."""
    before = set(_stored(settings).needs)
    try:
        yield
    finally:
        claim(settings, before, only=is_alone())


def _claims_file(settings: Settings) -> Path:
    return claims_folder(settings.cache_dir) / f"{value_digest(str(settings.results_dir))[:16]}.json"


def _stored(settings: Settings) -> Claims:
    return Claims.cached(_claims_file(settings)) or Claims.none_yet(settings)
