"""Work beside the main thread. Decoders, networks and NumPy release Python's lock."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TypeVar

from puelvis.core.errors import brief, log

Task = TypeVar("Task")
Done = TypeVar("Done")
_AFTER_A_FAILURE = 3
"""Seconds before a step that has failed is taken again."""


def cores() -> int:
    """Return how many cores this process may use. Ray and batch systems set OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal() and int(limit):
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[Task], Done], tasks: Iterable[Task], threads: int, ahead: int = 0
) -> Generator[Done, None, None]:
    """Yield results as they come, so that a slow task holds up no other.

    At most `threads + ahead` tasks are under way or waiting, however many there are.
    """
    pool, under_way = ThreadPoolExecutor(threads), 0
    finished: SimpleQueue[Future[Done]] = SimpleQueue()
    try:
        for task in tasks:
            pool.submit(work, task).add_done_callback(finished.put)
            under_way += 1
            while under_way >= threads + ahead or not finished.empty():
                under_way -= 1
                yield finished.get().result()
        for _ in range(under_way):
            yield finished.get().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_background(work: Callable[[], Done]) -> Future[Done]:
    """Start work that may be abandoned. An executor's thread would be waited for at exit."""
    outcome: Future[Done] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


@contextmanager
def repeated(step: Callable[[], object], seconds: float) -> Iterator[None]:
    """Take a step at intervals while the block runs. A failure is reported, and tried again."""
    stopped = threading.Event()

    def repeat() -> None:
        reported = ""
        while not stopped.wait(max(seconds, _AFTER_A_FAILURE) if reported else seconds):
            try:
                step()
                reported = ""
            except Exception as error:  # A disk that is full now may have room the next time.
                if brief(error) != reported:
                    log.warning(f"A step in the background failed: {brief(error)} Retrying.")
                reported = brief(error)

    in_background(repeat)
    try:
        yield
    finally:
        stopped.set()


def end_with_parent() -> None:
    """Let a worker process stop when the process that started it has died."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    in_background(watch)
