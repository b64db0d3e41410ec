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
from itertools import islice
from multiprocessing.connection import Connection
from typing import TypeVar

from seatrial.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

LOG_EVERY_SECONDS = 15


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def each(work: Callable[[Item], Result], items: Sequence[Item], cores: int, title: str) -> list[Result]:
    """The results in the items' order. The first exception stops every worker.

    Workers are forked, and threads do not survive a fork. So `work` converts frames with a VideoReformatter
    of its own: the one behind `frame.reformat` is inherited, and would wait for its threads for ever.
    """
    results: dict[int, Result] = {}
    if not items:
        return []
    workers = max(1, min(cores, len(items)))
    waiting = iter(enumerate(items))
    running: dict[Future[Result], int] = {}
    with _pool(workers) as pool:

        def submit(count: int) -> None:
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
def _pool(workers: int) -> Iterator[ProcessPoolExecutor]:
    context = multiprocessing.get_context("fork")
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, context, _end_with_parent, (lifeline, held))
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


def _end_with_parent(lifeline: Connection, held: Connection) -> None:
    """The pipe closes when the parent gives up or dies, by kill -9 too."""
    gc.freeze()  # finalising an inherited codec would also wait for threads that are gone
    held.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal; a line now and then in a log."""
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
            print(f"{title}: {done:,} of {total:,} files", file=sys.stderr, flush=True)

    yield log
