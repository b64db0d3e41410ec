import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.support.caches import collect_garbage_rarely, torch_environment
from tests.support.cluster import Cluster
from tests.support.hub import Hub
from tests.support.project import Project


def pytest_configure():
    if sys.prefix != sys.base_prefix:
        collect_garbage_rarely(sys.prefix)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow or slurm")


def pytest_collection_modifyitems(config, items):
    """Leave the long tests out, or else put their files first, so that no core idles at the end."""
    long = [item for item in items if item.get_closest_marker("slow") or item.get_closest_marker("slurm")]
    if config.getoption("--all") or config.getoption("-m"):
        items.sort(key=lambda item, first={item.path for item in long}: item.path not in first)
    else:
        config.hook.pytest_deselected(items=long)
        items[:] = [item for item in items if item not in long]


@pytest.fixture(autouse=True)
def no_command_outlives_its_test():
    yield
    Project.end_commands()


@pytest.fixture
def hub():
    server = Hub()
    yield server
    server.close()


@pytest.fixture
def new_toy(tmp_path, hub):
    """A working folder in which nothing has run."""
    return Project.toy(tmp_path / "my work", hub)


@pytest.fixture(scope="session")
def staged_folder(tmp_path_factory):
    with closing(Hub()) as hub:
        project = Project.toy(tmp_path_factory.mktemp("staged") / "my work", hub)
        project.validate("stage")
    return project.folder


@pytest.fixture
def toy(new_toy, staged_folder):
    """A working folder whose inputs are staged."""
    return new_toy.copy_from(staged_folder)


@pytest.fixture(scope="session")
def frameworks_python():
    """A Python with torch, Transformers and Lightning. SEATRIAL_TEST_PYTHON names one with other versions."""
    return os.environ.get("SEATRIAL_TEST_PYTHON") or str(torch_environment())


@contextmanager
def running_cluster(*variants):
    folder = tempfile.mkdtemp(prefix="cluster-")
    own = Cluster(folder)
    started = subprocess.run([*own.script, "start", *variants], capture_output=True, text=True)
    try:
        if started.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no test cluster: {started.stderr}")
        yield own
    finally:
        subprocess.run([*own.script, "stop"], check=True)
        shutil.rmtree(folder)


@pytest.fixture(scope="session")
def shared_cluster():
    with running_cluster() as own:
        yield own


@pytest.fixture
def cluster(shared_cluster):
    """A real Slurm with accounting. It is idle, whatever became of the test that had it before."""
    yield shared_cluster
    Project.end_commands()  # or they would submit more
    shared_cluster.reset()


@pytest.fixture
def cluster_with():
    """Starts a Slurm for one test, with these variants. With no accounting, that takes two seconds."""
    with ExitStack() as stack:
        yield lambda *variants: stack.enter_context(running_cluster("no-accounting", *variants))
