"""The `settings` check against what a recipe declares, on real ranks."""

import pytest

from tests.probe import conftest
from tests.support.planted_project import recipe_for

pytestmark = pytest.mark.slow


def declare(monkeypatch, samples_per_step=None, **dtypes):
    def declaring(trainer, cases):
        recipe = recipe_for(trainer, cases)
        for experiment in recipe["experiments"].values():
            experiment["samples_per_step"] = samples_per_step
        return recipe | {"training": {"dtypes": dtypes}}

    monkeypatch.setattr(conftest, "recipe_for", declaring)


def test_a_batch_that_grows_with_the_ranks_fails_if_it_is_declared_fixed(bench, monkeypatch):
    declare(monkeypatch, "16")
    result = bench.checks("grows", resume=False)["settings"]
    assert (result.cause, "has 32 samples, where 16" in result.detail) == ("batch_mismatch", True), (
        result.detail
    )


def test_dtypes_that_were_not_asked_for_are_noted(bench, monkeypatch):
    declare(monkeypatch, weights="fp32", compute="{{ 'BF16' }}", export="torch.float32")
    result = bench.checks("master_copy", shapes=(1,), resume=False)["settings"]
    assert result.status == "note"
    assert "The weights are in bfloat16, where float32 is asked for." in result.detail
    assert "The saved weights are in bfloat16, where float32 is asked for." in result.detail
    assert "The matrix products are" not in result.detail
