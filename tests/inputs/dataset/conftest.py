import shutil

import pytest

from tests.inputs.dataset.builders import make_lerobot, make_tree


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
