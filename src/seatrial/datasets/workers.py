"""Run one function over many files on all the cores given, with progress."""

import gc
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
from itertools import islice
from multiprocessing.connection import Connection
from typing import TypeVar

from seatrial.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

LOG_EVERY_SECONDS = 15
MANY_ROUNDS = 8

_spare = c_bool(False)
"""In a worker, this is memory shared with its parent."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spare_core() -> bool:
    """In a worker of `each`, return whether so few items are left that each can have a second core."""
    return _spare.value


def workers_for(items: int, cores: int) -> int:
    """Return one for each core, or up to twice that where the last of a few rounds would leave cores idle.

    More workers than `cores` would take more cores than were given, unless there are no more to take.
    """
    rounds = items // cores
    if 0 < rounds < MANY_ROUNDS and cores == available_cores():
        return -(-items // rounds)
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

        submit(4 * workers)  # forks the workers, which must happen before the progress bar's thread starts
        with _progress(title, len(items)) as show:
            while running:
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                results.update({running.pop(future): future.result() for future in done})
                submit(len(done))
                show(len(results))
    return [results[index] for index in range(len(items))]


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
            "Give the step more memory or fewer cores and run it again; finished files are kept."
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
