from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from seatrial.config.dataset import DatasetLayout, DatasetSettings


def test_a_bare_string_is_a_folder_or_a_hub_address():
    assert DatasetSettings.model_validate("~/my clips").path == Path.home() / "my clips"
    hub = DatasetSettings.model_validate("hf://datasets/org/name@26.01/sample_set/")
    assert (hub.repo, hub.revision, hub.subpath, hub.path) == ("org/name", "26.01", "sample_set", None)
    assert not DatasetSettings(gop=4).has_source


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"path": "a", "repo": "b/c"}, "Keep one"),
        ("s3://bucket/clips", "neither a folder"),
        ({"subpath": "../up"}, "stays inside"),
        ({"generate": {"size": "65x64"}}, "must be even"),
    ],
)
def test_bad_settings_say_why(written, message):
    with pytest.raises(ValidationError, match=message):
        DatasetSettings.model_validate(written)


def test_177_clips_feed_32_dp_ranks_on_256_gpus():
    rule = DatasetLayout(held_out=0.05)
    assert (rule.clips_needed(32, 256), rule.iterations_per_epoch(177, 32, 256)) == (33, 5)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 256), st.integers(1, 32), st.sampled_from([0, 0.01, 0.05, 0.1, 0.5, 0.9]))
def test_clips_needed_is_the_least_that_gives_an_iteration(dp, batch, held_out):
    rule = DatasetLayout(batch_per_rank=batch, held_out=held_out)
    needed = rule.clips_needed(dp, 8 * dp)
    assert [rule.iterations_per_epoch(clips, dp, 8 * dp) for clips in (needed - 1, needed)] == [0, 1]
