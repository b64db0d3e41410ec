"""Where a job runs. Nothing outside this package knows one scheduler from another."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the programs that start a job's nodes import this package, and must start quickly
    from seatrial.backends.base import Allocation, Backend
    from seatrial.config.settings import BackendName, Settings

# Each back end is a package of its name, which is imported only when it is used.


def backend_for(name: "BackendName", settings: "Settings") -> "Backend":
    backend: Backend = import_module(f"{__name__}.{name}.backend").BACKEND(settings)
    return backend


def allocation_type(name: "BackendName") -> "type[Allocation]":
    allocation: type[Allocation] = import_module(f"{__name__}.{name}.allocation").ALLOCATION
    return allocation
