"""Runs the steps of embedding side by side. Decoders and networks release Python's lock."""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import psutil

Task = TypeVar("Task")
Done = TypeVar("Done")


def cores() -> int:
    """Return how many cores this process may use. Ray and batch systems set OMP_NUM_THREADS."""
    limit, process = os.environ.get("OMP_NUM_THREADS", ""), psutil.Process()
    if limit.isdecimal() and int(limit):
        return int(limit)
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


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
