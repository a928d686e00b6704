"""Extra local processes that work on the same queue."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from puelvis.core.console import guarded


@contextmanager
def helpers(count: int, work: Callable[[], object]) -> Iterator[None]:
    """Run `work` in `count` more processes while the block runs. They share out cores and GPUs."""
    threads = max((threads_before := torch.get_num_threads()) // (count + 1), 1)
    context = multiprocessing.get_context("spawn")
    started = [context.Process(target=_help, args=(work, threads, n + 1)) for n in range(count)]
    if started:
        torch.set_num_threads(threads)
    for process in started:
        process.start()
    try:
        yield
    except BaseException:
        for process in started:
            process.terminate()
        raise
    finally:
        for process in started:
            process.join()
        torch.set_num_threads(threads_before)


def _help(work: Callable[[], object], threads: int, number: int) -> None:
    torch.set_num_threads(threads)
    if (gpus := torch.cuda.device_count()) > 1:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus))))
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[number % gpus]
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.exit(guarded(work))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
