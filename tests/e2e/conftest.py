import pytest


@pytest.fixture
def hold(toy):
    """While this file exists, a toy trainer that was given it waits before its second step."""
    path = toy.folder / "hold"
    path.touch()
    return path


@pytest.fixture
def closed_queue(cluster):
    """Jobs wait until the returned function is called."""
    cluster("scontrol", "update", "partition=main", "state=down")
    return lambda: cluster("scontrol", "update", "partition=main", "state=up")
