"""What the checks keep in an attempt's folder."""

import zlib
from pathlib import Path
from typing import Any, Self

from seatrial.checks.outcomes import RUN_FAILED, TURNED_OFF
from seatrial.config.checks import CHECK_NAMES
from seatrial.records import Frozen, Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.verdict import CheckResult

_FINDINGS_FILES = ("findings.json", "findings.copy.json")
"""The record is kept twice, since it cannot be made again once its evidence is gone."""
_EVIDENCE_FILES = (
    "probe/*.jsonl",
    "probe/*.trace",
    "*/*/probe/*.jsonl",
    "*/*/probe/*.trace",
    "*/*/trial.json",
    "*/*/start.json",
)
"""The probe's records of the training and of each further start. The judge watches over the logs."""


class ShownChecks(Record):
    """checks.json: the results as the latest verdict showed them, for people and programs to read."""

    checks: list[CheckResult] = []


class Fingerprint(Frozen):
    size: int
    crc: int

    @classmethod
    def of(cls, path: Path) -> Self:
        content = path.read_bytes()
        return cls(size=len(content), crc=zlib.crc32(content))

    def matches(self, path: Path) -> bool:
        """Tell whether the file still has this content. A late write may have added to it."""
        try:
            with path.open("rb") as file:
                content = file.read(self.size)
        except OSError:
            return False
        return (len(content), zlib.crc32(content)) == (self.size, self.crc)


class Measurement(Frozen):
    """A check's latest result from real evidence, before `warn` or `off` is applied to it."""

    result: CheckResult
    key: str | None = None
    """A digest of all that the result depends on, if it may be used again."""
    compared_with: list[str] = []
    """Digests that identify the finished further runs on which it rests."""


class Findings(Record):
    """findings.json: each check's latest measurement, and the evidence as it was when first judged."""

    format: int = 2
    measurements: dict[str, Measurement] = {}
    shown: list[CheckResult] = []
    """The results as the latest verdict showed them."""
    files: dict[str, Fingerprint] | None = None
    """By path from the attempt's folder."""

    @classmethod
    def migrate(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Convert format 1, which held the results as they were shown."""
        shown = [CheckResult.model_validate(each) for each in data["results"]]
        return {"measurements": _measurements_behind(shown), "shown": shown}

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        for name in _FINDINGS_FILES:
            if stored := cls.cached(attempt.folder / name):
                return stored
        shown = (ShownChecks.cached(attempt.folder / "checks.json") or ShownChecks()).checks
        return cls(measurements=_measurements_behind(shown), shown=shown)

    def store(self, attempt: Attempt) -> None:
        """Write the record if it has changed. The first time, add the fingerprints of the evidence."""
        record, folder = self, attempt.folder
        if self.files is None:
            paths = [path for pattern in _EVIDENCE_FILES for path in sorted(folder.glob(pattern))]
            files = {str(path.relative_to(folder)): Fingerprint.of(path) for path in paths}
            record = self.model_copy(update={"files": files})
        for name in _FINDINGS_FILES:
            _save_if_changed(record, folder / name)
        _save_if_changed(ShownChecks(checks=self.shown), folder / "checks.json")


def last_checks(attempt: Attempt) -> list[CheckResult]:
    """Return the results of the checks as the latest stored verdict on an attempt showed them."""
    stored = ShownChecks.cached(attempt.folder / "checks.json")
    return stored.checks if stored else Findings.of(attempt).shown


def _save_if_changed(record: Record, path: Path) -> None:
    if record.cached(path) != record:
        record.save(path)


def _measurements_behind(shown: list[CheckResult]) -> dict[str, Measurement]:
    """Recover the measurements from the results that a verdict showed."""
    measurements = {}
    for result in shown:
        if result.status == "not_measured" and (result.cause or result.detail in (TURNED_OFF, RUN_FAILED)):
            continue
        only_warned = result.status == "note" and result.cause and result.name in CHECK_NAMES
        changes = {"status": "fail", "blame": "release", "notes": []} if only_warned else {}
        measurements[result.name] = Measurement(result=result.model_copy(update=changes))
    return measurements
