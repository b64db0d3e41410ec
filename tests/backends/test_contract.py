"""The contract on this machine and on Slurm. The other back ends' files start hosts of their own."""

import os

import pytest

from seatrial.backends import backend_for
from seatrial.config.settings import Settings
from tests.backends.contract import Contract


@pytest.fixture(params=["local", pytest.param("slurm", marks=pytest.mark.slurm)])
def backend(request):
    if request.param == "slurm":
        path = f"{request.getfixturevalue('cluster').commands}:{os.environ['PATH']}"
        request.getfixturevalue("monkeypatch").setenv("PATH", path)  # undone before the cluster is reset
    made = backend_for(request.param, Settings(slurm={"account": "trial"}))
    made.name, made.nodes = request.param, 1 if request.param == "local" else 2
    return made


class TestContract(Contract):
    pass
