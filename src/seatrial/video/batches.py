"""Work in batches: the decoder, Python and the encoder each run faster while they keep the CPU's caches."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

MOST_PIXELS = 12 * 1280 * 720
MOST_FRAMES = 16


def batch_size(width: int, height: int) -> int:
    return max(1, min(MOST_FRAMES, MOST_PIXELS // max(1, width * height)))


def never() -> bool:
    return False


def in_batches(
    items: Iterator[Item], size: int, spare_core: Callable[[], bool] = never
) -> Generator[Item, None, None]:
    """Yield the same items, fetched `size` at a time. Once a core is spare, a thread fetches a batch ahead.

    Closing the result waits for that thread, so close it before whatever `items` reads.
    """

    def fetch() -> list[Item]:
        return list(islice(items, size))

    while not spare_core():
        if not (batch := fetch()):
            return
        yield from _drain(batch)
    with ThreadPoolExecutor(1) as helper:
        coming = helper.submit(fetch)
        while batch := coming.result():
            coming = helper.submit(fetch)
            yield from _drain(batch)


def _drain(batch: list[Item]) -> Iterator[Item]:
    """Drop each item as it is yielded, so that its memory is freed before the batch ends."""
    while batch:
        yield batch.pop(0)
