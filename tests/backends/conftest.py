import pytest

pytest.register_assert_rewrite("tests.backends.contract", "tests.backends.gang")


@pytest.fixture
def inside(hosts):
    """The test module's `hosts`, with the test itself on their network."""
    with hosts.entered():
        yield hosts
