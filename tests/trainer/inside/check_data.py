from types import SimpleNamespace

import numpy as np
import pytest
from reference_trainer.config import load
from reference_trainer.data import StepBatches, find_clips
from reference_trainer.video import read_window

from tests.trainer.clips import write_clip, write_video


def numbered_frames(count):
    return [np.full((30, 50, 3), 8 * number, np.uint8) for number in range(count)]


def numbers(window):
    return [round(frame.mean() / 8) for frame in window]


@pytest.mark.parametrize("gop", [1, 12, 300])
@pytest.mark.parametrize(("position", "first"), [(0, 0), (0.5, 13), (0.999, 26)])
def test_a_window_starts_at_its_frame_wherever_the_keyframes_are(tmp_path, gop, position, first):
    write_video(tmp_path / "clip.mp4", numbered_frames(30), gop)
    window = read_window(tmp_path / "clip.mp4", position, frames=4, height=32, width=48)
    assert window.shape == (4, 32, 48, 3)
    assert numbers(window) == list(range(first, first + 4))


def test_a_short_clip_repeats_its_last_frame(tmp_path):
    write_video(tmp_path / "clip.mp4", numbered_frames(2))
    assert numbers(read_window(tmp_path / "clip.mp4", 0.9, 4, 32, 48)) == [0, 1, 1, 1]


def test_a_broken_clip_is_named(tmp_path):
    (tmp_path / "clip.mp4").write_text("no video")
    with pytest.raises(RuntimeError, match=r"Could not decode video .*clip\.mp4"):
        read_window(tmp_path / "clip.mp4", 0, 4, 32, 48)


def test_the_front_camera_is_preferred_and_otherwise_the_first(tmp_path):
    for added, chosen in [("b", "b"), ("a", "a"), ("camera_front_wide_120fov", "camera_front_wide_120fov")]:
        write_clip(tmp_path, 0, added)
        assert [clip.video.parent.name for clip in find_clips(tmp_path, None)] == [chosen]
    assert find_clips(tmp_path, "b")[0].video.parent.name == "b"


def test_a_clip_without_its_caption_is_no_clip(tmp_path):
    write_clip(tmp_path, 0, "front")
    (tmp_path / "caption" / "front" / "0.txt").unlink()
    with pytest.raises(FileNotFoundError, match="No clips found under"):
        find_clips(tmp_path, None)


def test_each_data_parallel_rank_needs_a_clip_and_gets_its_own(tmp_path):
    config = load(["experiment=causal_student", f"dataloader_train.data_root={tmp_path}"])
    ranks = [SimpleNamespace(rank=rank, dp_rank=rank, dp_size=2) for rank in range(2)]
    write_clip(tmp_path, 0)
    with pytest.raises(ValueError, match="has 1 and 2 data-parallel ranks"):
        StepBatches(config, ranks[0])
    write_clip(tmp_path, 1)
    first, second = (StepBatches(config, world)[1] for world in ranks)
    assert not first.words.equal(second.words)
