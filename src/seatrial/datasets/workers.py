"""Run one function over many files on all the cores given, with progress."""

import gc
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from ctypes import c_bool
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from typing import Protocol, TypeVar

from seatrial.errors import InputError
from seatrial.video.facts import Span

Item = TypeVar("Item")
Result = TypeVar("Result")

LOG_EVERY_SECONDS = 15
MANY_ROUNDS = 8
"""With this many items for each core, the cores that idle during the last ones cost little."""
QUEUED_PER_WORKER = 4
LARGEST_GROUP = 64
BATCHES_PER_CORE = 16

_spare = c_bool(False)
"""In a worker, this is memory shared with its parent."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spare_core() -> bool:
    """In a worker of `each`, return whether so few items are left that each can have a second core."""
    return _spare.value


def workers_for(items: int, cores: int) -> int:
    """Return one worker for each core, or up to two if the last of a few items would leave cores idle.

    There are extra workers only when `cores` is all there is, since they could otherwise take more cores.
    """
    rounds = items // cores
    if 0 < rounds < MANY_ROUNDS and cores == available_cores():
        return math.ceil(items / rounds)
    return min(items, cores)


def each(work: Callable[[Item], Result], items: Sequence[Item], cores: int, title: str) -> list[Result]:
    """Return the results in the items' order. The first exception stops every worker.

    Workers are forked, and threads do not survive a fork. So `work` converts frames with a VideoReformatter
    of its own: the one behind `frame.reformat` is inherited, and would wait for its threads for ever.
    """
    results: dict[int, Result] = {}
    if not items:
        return []
    workers, spare = workers_for(len(items), cores), multiprocessing.RawValue(c_bool)
    waiting = iter(enumerate(items))
    running: dict[Future[Result], int] = {}
    with _pool(workers, spare) as pool:

        def submit(count: int) -> None:
            spare.value = 2 * (len(items) - len(results)) <= cores
            running.update({pool.submit(work, item): index for index, item in islice(waiting, count)})

        # This forks the workers, which must happen before the progress bar's thread starts.
        submit(QUEUED_PER_WORKER * workers)
        with _progress(title, len(items)) as show:
            while running:
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                results.update({running.pop(future): future.result() for future in done})
                submit(len(done))
                show(len(results))
    return [results[index] for index in range(len(items))]


def each_in_groups(
    work: Callable[[Item], Result], items: Sequence[Item], cores: int, title: str
) -> list[Result]:
    """Like `each`, for work that can be too short to be worth a message to a worker for every item."""
    size = min(LARGEST_GROUP, len(items) // (QUEUED_PER_WORKER * cores) + 1)
    groups = [items[start : start + size] for start in range(0, len(items), size)]
    return [result for group in each(partial(_do_group, work), groups, cores, title) for result in group]


def _do_group(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [work(item) for item in items]


class VideoPart(Protocol):
    """A whole video file, or a span of one."""

    @property
    def source(self) -> str: ...
    @property
    def span(self) -> Span | None: ...


Part = TypeVar("Part", bound=VideoPart)


def batches_by_file(parts: Sequence[Part], cores: int) -> list[list[Part]]:
    """Group the spans that follow each other in a file, so that it is opened once and read straight on.

    Batches shrink towards the end, so that the cores finish together. A whole file is a batch of its own.
    """
    batches = [[part] for part in parts if part.span is None]
    spans = sorted((part.source, part.span, index) for index, part in enumerate(parts) if part.span)
    frames_left = sum(span.frames for _, span, _ in spans)
    largest_batch = frames_left // (BATCHES_PER_CORE * cores)
    room, open_file = 0, None
    for source, span, index in spans:
        if source != open_file or span.frames > room:
            batches.append([])
            open_file, room = source, min(largest_batch, frames_left // (2 * cores))
        batches[-1].append(parts[index])
        room -= span.frames
        frames_left -= span.frames
    return batches


@contextmanager
def _pool(workers: int, spare: c_bool) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("fork")
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _start_worker, (lifeline, held, spare))
    try:
        yield pool
        pool.shutdown()
    except BrokenProcessPool:
        raise InputError(
            "A video worker was killed, most likely for want of memory. "
            "Give the step more memory or fewer cores and run it again; finished videos are kept."
        ) from None
    finally:
        held.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()


def _start_worker(lifeline: Connection, held: Connection, spare: c_bool) -> None:
    global _spare
    _spare = spare
    gc.freeze()  # finalising an inherited codec would also wait for threads that are gone
    _end_with_parent(lifeline, held)


def _end_with_parent(lifeline: Connection, held: Connection) -> None:
    """The pipe closes when the parent gives up or dies, by kill -9 too."""
    held.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        lifeline.poll(None)
        signal.raise_signal(signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, or a line now and then in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda done: bar.update(task, completed=done)
        return
    shown = time.monotonic()

    def log(done: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= LOG_EVERY_SECONDS:
            shown = time.monotonic()
            print(f"{title}: {done:,} of {total:,} done", file=sys.stderr, flush=True)

    yield log
