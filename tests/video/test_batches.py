import itertools
import threading

import pytest

from seatrial.video.batches import batch_size, in_batches
from seatrial.video.encoding import Encoding
from seatrial.video.facts import BadVideoError
from tests.video.clips import make_clip, numbers, picture, process, punch_hole


def spare_after(looks):
    count = itertools.count()
    return lambda: next(count) >= looks


@pytest.mark.parametrize("looks", [0, 1, 99])
@pytest.mark.parametrize("items", [0, 1, 4, 8, 9])
def test_each_item_comes_once_and_in_order_whenever_a_core_falls_free(items, looks):
    assert list(in_batches(iter(range(items)), 4, spare_after(looks))) == list(range(items))


@pytest.mark.parametrize(("looks", "fetched", "threads"), [(99, 4, {True}), (0, 8, {False})])
def test_at_most_one_batch_is_fetched_ahead_and_only_on_a_spare_core(looks, fetched, threads):
    by_main_thread = []
    endless = (
        by_main_thread.append(threading.current_thread() is threading.main_thread())
        for _ in itertools.count()
    )
    items = in_batches(endless, 4, spare_after(looks))
    next(items)
    items.close()
    assert (len(by_main_thread), set(by_main_thread)) == (fetched, threads)


def test_larger_frames_make_smaller_batches():
    sizes = [(0, 0), (256, 256), (1280, 720), (3840, 2160), (7680, 4320)]
    assert [batch_size(*size) for size in sizes] == [16, 16, 12, 1, 1]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_spare_core_changes_no_byte_of_the_output(tmp_path, threads):
    source, outputs = make_clip(tmp_path / "a.mkv", "libx265", pix_fmt="yuv420p10le", frames=50), set()
    for looks in (0, 2, 99):
        process(source, tmp_path / "output", Encoding(), threads, spare_after(looks))
        outputs.add((tmp_path / "output").read_bytes())
    assert len(outputs) == 1
    assert numbers(tmp_path / "output") == [index % 16 for index in range(50)]


def test_damage_that_the_second_thread_meets_is_reported(tmp_path):
    images = [picture(index, seed=index) for index in range(80)]
    source = make_clip(tmp_path / "a.mp4", "libx264", images=images, options={"qp": "9"})
    punch_hole(source, 0.75)
    threads = threading.active_count()
    with pytest.raises(BadVideoError):
        process(source, tmp_path / "output", Encoding(), spare_core=lambda: True)
    assert threading.active_count() == threads
