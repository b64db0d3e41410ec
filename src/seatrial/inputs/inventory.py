"""A plan's inputs: what they are, told from the results alone, and what the cache lacks of them."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seatrial.config.dataset import DatasetLayout, DatasetSettings
from seatrial.datasets import state
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import DatasetRequest
from seatrial.errors import InputError
from seatrial.files import file_digest, stamp_of
from seatrial.inputs.environment.request import EnvironmentRecord, TrainerEnvironment
from seatrial.inputs.hub.assets import AssetRecord, AssetRequest, asset_damage, asset_requests
from seatrial.inputs.lockfile import Lock, locked_settings
from seatrial.inputs.release import Release, release_of
from seatrial.plan.identity import InputDigests
from seatrial.plan.matrix import Plan
from seatrial.records import Record

DATASET_SOURCE = "dataset source"


class ImageRecord(Record):
    stamp: list[int]
    digest: str


@dataclass(frozen=True)
class Inputs:
    """Each fact is read once, so make a new one after staging."""

    plan: Plan

    @property
    def cache(self) -> Path:
        return self.plan.settings.cache_dir

    @property
    def results(self) -> Path:
        return self.plan.settings.results_dir

    @cached_property
    def lock(self) -> Lock | None:
        """The config's lock file, whose commits and packages come before those on record."""
        return Lock.load(self.plan.settings.lock) if self.plan.settings.lock else None

    @cached_property
    def release(self) -> Release:
        return release_of(self.plan)

    @cached_property
    def trainer(self) -> TrainerEnvironment:
        return TrainerEnvironment(self.plan)

    @cached_property
    def environment(self) -> EnvironmentRecord | None:
        locked = self.lock and self.lock.environment
        return (
            locked
            if locked and self.trainer.is_ours and locked.key == self.trainer.key
            else self.trainer.known()
        )

    @cached_property
    def origin(self) -> DatasetSettings:
        return self._dataset_request(None, None).origin

    @cached_property
    def layout(self) -> DatasetLayout:
        """The recipe's layout; or plain files, if it states none yet hands the config's dataset on.

        Runs that were trained without that dataset would count no longer, so results or a lock file that
        have such runs go on without it, and preflight warns.
        """
        stated, named = self.plan.recipe.dataset, self.plan.settings.dataset
        if stated.layout != "none" or not (named.path or named.repo) or not self.passes_data_root:
            return stated
        trained = (
            any(self.results.glob("runs/*/*/spec.json")) and not (self._records / "dataset.json").exists()
        )
        if trained or (self.lock and self.lock.dataset is None):
            return stated
        return stated.model_copy(update={"layout": "files"})

    @property
    def passes_data_root(self) -> bool:
        """Whether any of the recipe's templates uses the dataset's place."""
        return re.search(r"\{[{%][^}]*\bdata_root\b", self.plan.recipe.model_dump_json()) is not None

    @property
    def has_dataset(self) -> bool:
        return self.layout.layout != "none"

    @property
    def _records(self) -> Path:
        return self.results / "inputs" / "dataset"

    @cached_property
    def requests(self) -> dict[str, AssetRequest]:
        """All that comes from the hub, a dataset's source included."""
        requests, origin = asset_requests(self.plan), self.origin
        if self.has_dataset and origin.repo:
            inside = f"{origin.subpath}/" if origin.subpath else ""
            requests[DATASET_SOURCE] = AssetRequest(
                repo=origin.repo,
                type="dataset",
                revision=origin.revision,
                files=[inside + pattern for pattern in origin.include or ["*"]],
                ignore=[inside + pattern for pattern in origin.ignore],
            )
        return requests

    @cached_property
    def assets(self) -> dict[str, AssetRecord]:
        """Those already resolved to a commit."""
        found = {
            name: AssetRecord.find(request.record_file(self.results))
            for name, request in self.requests.items()
        }
        locked = self.lock.assets if self.lock else {}
        found |= {
            name: record for name, record in locked.items() if record.request == self.requests.get(name)
        }
        return {name: record for name, record in found.items() if record}

    @cached_property
    def dataset_request(self) -> DatasetRequest | None:
        """None if there is no dataset, or its hub source is not resolved yet."""
        if source := self.assets.get(DATASET_SOURCE):
            return self._dataset_request(source.snapshot(self.cache), source.digest)
        return (
            self._dataset_request(self.origin.path, None)
            if self.has_dataset and not self.origin.repo
            else None
        )

    def _dataset_request(self, source: Path | None, source_id: str | None) -> DatasetRequest:
        return DatasetRequest(
            settings=self.plan.settings.dataset,
            layout=self.layout,
            source=source,
            source_id=source_id,
            cache=self.cache / "datasets",
            records=self._records,
        )

    @cached_property
    def dataset(self) -> DatasetRecord | None:
        return state.known(self.dataset_request) if self.dataset_request else None

    @cached_property
    def container(self) -> str | None:
        container = self.plan.settings.site.container
        if container is None:
            return None
        if not container.image.is_file():
            raise InputError(
                f"The container image {container.image} is missing. Make it with `enroot import`."
            )
        path = self.results / "inputs" / "container.json"
        stamp, record = stamp_of(container.image), ImageRecord.find(path)
        if record is None or record.stamp != stamp:
            record = ImageRecord(stamp=stamp, digest=file_digest(container.image))
            record.save(path)
        return record.digest

    @cached_property
    def unknown(self) -> list[str]:
        """The inputs that must be staged before anyone can say what they are."""
        names = [name for name in self.requests if name not in self.assets]
        names += ["environment"] if self.environment is None else []
        return names + (["dataset"] if self.has_dataset and self.dataset is None else [])

    @cached_property
    def digests(self) -> InputDigests | None:
        if self.unknown or self.environment is None:
            return None
        return InputDigests(
            release=self.release.digest,
            environment=self.environment.digest,
            assets={name: record.digest for name, record in self.assets.items()},
            dataset=self.dataset.digest if self.dataset else None,
            container=self.container,
        )

    @cached_property
    def environment_lacks(self) -> list[str]:
        if not self.trainer.is_ours:
            return []
        if self.environment is None:
            return ["the environment is not built"]
        return self.trainer.lacks(self.environment)

    @cached_property
    def assets_lack(self) -> dict[str, list[str]]:
        lacks = {
            name: asset_damage(self.assets[name], self.cache)
            if name in self.assets
            else [f"{wanted.repo} is new"]
            for name, wanted in self.requests.items()
        }
        return {name: problems for name, problems in lacks.items() if problems}

    @cached_property
    def dataset_lacks(self) -> list[str]:
        if self.dataset_request and self.dataset:
            unchecked = self.dataset.checks != self.dataset_request.checks
            damage = state.damage(self.dataset_request, self.dataset)
            return damage + ["the dataset has not been checked for this version and loader"] * unchecked
        return ["the dataset is new or has changed"] if self.has_dataset else []

    @property
    def lacks(self) -> dict[str, list[str]]:
        """Why each staging step has work to do, by the step's name."""
        lacks = {
            "environment": self.environment_lacks,
            "assets": [problem for problems in self.assets_lack.values() for problem in problems],
            "dataset": self.dataset_lacks,
        }
        return {step: problems for step, problems in lacks.items() if problems}

    def record_locked(self) -> None:
        """Put the lock's commits and packages on record, where staging reads them."""
        for record in self.assets.values():
            record.save(record.request.record_file(self.results))
        if self.environment and self.trainer.is_ours:
            self.environment.save(self.trainer.record_file)

    def as_lock(self) -> Lock:
        return Lock(
            recipe=self.plan.recipe.name,
            ref=self.plan.refs.release_ref,
            release=self.release,
            environment=self.environment,
            assets=self.assets,
            dataset=self.dataset.digest if self.dataset else None,
            container=self.container,
            settings=locked_settings(self.plan),
        )
