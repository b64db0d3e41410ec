"""What is known of the GPUs before any job runs."""

import os
import re
from pathlib import Path

from seatrial.config.settings import Settings
from seatrial.records import Record

_LOCAL_DRIVER = Path("/proc/driver/nvidia/version")
_FIRST_DRIVERS = {13: 580, 12: 525, 11: 450}
"""The oldest NVIDIA driver that runs each major version of CUDA."""


class DriverRecord(Record):
    """The oldest driver that `doctor --on-nodes` found."""

    version: str

    @staticmethod
    def file(settings: Settings) -> Path:
        return settings.results_dir / "inputs" / "driver.json"


def local_gpus() -> list[str]:
    """Return this machine's GPUs, as CUDA_VISIBLE_DEVICES names them."""
    present = [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not present:
        return present
    return [name for word in visible.split(",") if (name := word.strip()) not in ("", "-1")]


def known_driver(settings: Settings, here: bool) -> str | None:
    """Return the NVIDIA driver's version where jobs run, which is this machine if `here`."""
    if settings.site.driver:
        return settings.site.driver
    if here:
        found = re.search(r" (\d+\.[\d.]+) ", _LOCAL_DRIVER.read_text()) if _LOCAL_DRIVER.exists() else None
        return found[1] if found else None
    record = DriverRecord.cached(DriverRecord.file(settings))
    return record.version if record else None


def driver_needed(cuda: int, driver: str | None) -> int | None:
    """Return the first driver that runs this major version of CUDA, if `driver` is known to be older."""
    first = _FIRST_DRIVERS.get(cuda, 0)
    return first if driver and int(driver.partition(".")[0]) < first else None
