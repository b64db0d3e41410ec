from types import SimpleNamespace

import pytest

from seatrial import owned
from seatrial.runs.output_folder import (
    adopt_output,
    aside_folder,
    find_output,
    make_output,
    original_of,
    standing_in,
    tidy_up,
)


def spec_for(folder, resume=None):
    return SimpleNamespace(
        output_dir=folder, token="0a1b2c3d", run=SimpleNamespace(name="E1-8gpu"), resume=resume
    )


@pytest.fixture
def spec(tmp_path):
    made = spec_for(tmp_path / "checkpoints/E1-8gpu-0a1b2c3d")
    make_output(made)
    assert list(made.output_dir.iterdir()) == []
    (made.output_dir / "weights").write_text("trained")
    return made


@pytest.mark.parametrize(
    ("name", "resume", "adopted"),
    [
        ("E1-8gpu-0a1b2c3d", None, True),
        ("E1-8gpu-ffffffff", None, False),
        ("E1-8gpu-ffffffff", "of an earlier attempt", True),
        ("thesis", "of an earlier attempt", False),
    ],
)
def test_an_unmarked_folder_is_adopted_only_by_its_token(tmp_path, name, resume, adopted):
    (tmp_path / name).mkdir()
    found = adopt_output(spec_for(tmp_path / name, resume))
    assert (found, owned.is_ours(tmp_path / name)) == (tmp_path / name if adopted else None, adopted)


def test_a_folder_that_has_moved_is_found_under_todays_checkpoint_dir(spec, tmp_path):
    moved = spec.output_dir.parent.rename(tmp_path / "moved")
    assert adopt_output(spec, moved) == moved / spec.output_dir.name
    assert adopt_output(spec, tmp_path / "elsewhere") is None


def test_the_original_comes_back_though_the_further_start_fails(spec):
    stand_in = owned.make_folder(aside_folder(spec.output_dir)) / "stand-in"
    stand_in.mkdir()

    def fail():
        with standing_in(stand_in, spec.output_dir):
            (spec.output_dir / "weights").write_text("overwritten")
            assert (find_output(spec) / "weights").read_text() == "trained"
            raise OSError("lost the nodes")

    with pytest.raises(OSError, match="lost the nodes"):
        fail()
    assert (spec.output_dir / "weights").read_text() == "trained"
    assert owned.is_marked(spec.output_dir)


@pytest.mark.parametrize("stand_in_is_there", [False, True])
def test_the_original_comes_back_after_a_kill_and_a_move(spec, tmp_path, stand_in_is_there):
    owned.make_folder(aside_folder(spec.output_dir))
    owned.move(spec.output_dir, original_of(spec.output_dir))
    if stand_in_is_there:
        spec.output_dir.mkdir()
        (spec.output_dir / "weights").write_text("overwritten")
    moved = spec.output_dir.parent.rename(tmp_path / "moved")
    tidy_up(spec, moved)
    assert [path.read_text() for path in moved.rglob("weights")] == ["trained"]
    assert list(moved.glob("*/")) == [moved / spec.output_dir.name]
