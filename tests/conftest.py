import os
import shutil
import subprocess
import tempfile

import pytest

from tests.support.cluster import Cluster
from tests.support.hub import Hub
from tests.support.project import Project


@pytest.fixture
def hub():
    server = Hub()
    yield server
    server.close()


@pytest.fixture
def toy(tmp_path, hub):
    return Project.toy(tmp_path / "my work", hub)


@pytest.fixture(scope="session")
def cluster():
    """A real Slurm of this test session's own."""
    folder = tempfile.mkdtemp(prefix="cluster-")
    own = Cluster(folder)
    started = subprocess.run([*own.script, "start"], capture_output=True, text=True)
    try:
        if started.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no test cluster: {started.stderr}")
        yield own
    finally:
        subprocess.run([*own.script, "stop"], check=True)
        shutil.rmtree(folder)
