"""A plan's inputs: what they are, told from the results alone, and what the cache lacks of them."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from seatrial.config.dataset import DatasetLayout, DatasetSettings
from seatrial.datasets import state
from seatrial.datasets.record import DatasetRecord
from seatrial.datasets.request import DatasetRequest
from seatrial.errors import InputError
from seatrial.inputs.environment.request import EnvironmentRecord, TrainerEnvironment
from seatrial.inputs.fingerprints import UnstagedFiles
from seatrial.inputs.hub.assets import AssetRecord, AssetRequest, asset_damage, asset_requests
from seatrial.inputs.image import image_digest, image_stamp
from seatrial.inputs.lockfile import Lock, locked_settings
from seatrial.inputs.release import Release, release_of
from seatrial.plan.identity import InputDigests
from seatrial.plan.matrix import Plan
from seatrial.records import Record

DATASET_SOURCE = "dataset source"


class ImageRecord(Record):
    stamp: list[int]
    digest: str


@lru_cache
def _hashed(image: Path, stamp: tuple[int, ...]) -> ImageRecord:
    return ImageRecord(stamp=list(stamp), digest=image_digest(image))


@dataclass(frozen=True)
class Inputs:
    """Each fact is read once, so make a new one after staging. Only `store` and `record_locked` write."""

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
    def unstaged(self) -> UnstagedFiles:
        """The files that a trainer reads where they lie."""
        return UnstagedFiles()

    @cached_property
    def trainer(self) -> TrainerEnvironment:
        return TrainerEnvironment(self.plan)

    @cached_property
    def environment(self) -> EnvironmentRecord | None:
        locked = self.trainer.as_current(self.lock.environment) if self.lock else None
        return locked or self.trainer.known()

    @cached_property
    def origin(self) -> DatasetSettings:
        return self._dataset_request(None, None).origin

    @cached_property
    def layout(self) -> DatasetLayout:
        """The recipe's layout; or plain files, if it states none yet hands the config's dataset on."""
        stated, named = self.plan.recipe.dataset, self.plan.settings.dataset
        if not stated.reads_dataset and (named.path or named.repo) and self.passes_data_root:
            return stated.model_copy(update={"layout": "files"})
        return stated

    @property
    def passes_data_root(self) -> bool:
        """Whether any of the recipe's templates uses the dataset's place."""
        return re.search(r"\{[{%][^}]*\bdata_root\b", self.plan.recipe.model_dump_json()) is not None

    @property
    def has_dataset(self) -> bool:
        return self.layout.reads_dataset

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
        """The hub assets that have been resolved to a commit, by name."""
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
        if self.has_dataset and not self.origin.repo:
            return self._dataset_request(self.origin.path, None)
        return None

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

    @property
    def container(self) -> str | None:
        """The digest of the container's image."""
        return self._image.digest if self._image else None

    @cached_property
    def _image(self) -> ImageRecord | None:
        container = self.plan.settings.site.container
        if container is None:
            return None
        if not container.image.exists():
            raise InputError(
                f"The container image {container.image} is missing. Make it with `enroot import`."
            )
        stamp, stored = image_stamp(container.image), ImageRecord.cached(self._image_file)
        return stored if stored and stored.stamp == stamp else _hashed(container.image, tuple(stamp))

    @property
    def _image_file(self) -> Path:
        return self.results / "inputs" / "container.json"

    def store(self) -> None:
        """Keep in the results what need not be worked out again. The caller holds the results' lock."""
        self.trainer.migrate_record()
        if self._image and self._image != ImageRecord.cached(self._image_file):
            self._image.save(self._image_file)

    @cached_property
    def unknown(self) -> list[str]:
        """The inputs that must be staged before anyone can say what they are."""
        names = [name for name in self.requests if name not in self.assets]
        if self.environment is None:
            names.append("environment")
        if self.has_dataset and self.dataset is None:
            names.append("dataset")
        return names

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
            problems = state.damage(self.dataset_request, self.dataset)
            if self.dataset.checks != self.dataset_request.checks:
                return [*problems, "the dataset has not been checked for this version and loader"]
            return problems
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
