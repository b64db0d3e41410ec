import shutil

import pytest

from tests.datasets.builders import make_lerobot, make_tree
from tests.datasets.robots import make_v2, make_v3


@pytest.fixture
def source(tmp_path):
    """Clips a, b and c of camera `front`."""
    return make_tree(tmp_path / "source")


@pytest.fixture(scope="session")
def robot_original(tmp_path_factory):
    return make_lerobot(tmp_path_factory.mktemp("lerobot") / "robot")


@pytest.fixture
def robot(tmp_path, robot_original):
    """Five LeRobot episodes of 16 frames, with two cameras."""
    return shutil.copytree(robot_original, tmp_path / "robot")


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    make_v2(folder / "v2"), make_v3(folder / "v3")
    return folder


@pytest.fixture
def v2(tmp_path, originals):
    """Three episodes of 5, 7 and 4 frames, each of which shows its row's number."""
    return shutil.copytree(originals / "v2", tmp_path / "v2")


@pytest.fixture
def v3(tmp_path, originals):
    """The same episodes, in one table and one video."""
    return shutil.copytree(originals / "v3", tmp_path / "v3")
