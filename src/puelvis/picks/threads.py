"""Spreads many small pieces of tensor work over the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Piece = TypeVar("Piece")


def for_each(work: Callable[[Piece], None], pieces: Sequence[Piece]) -> None:
    """Give each core whole pieces.

    torch would share out each small operation instead, and so wait for the slowest core thousands
    of times. With one core busy elsewhere, that takes ten times as long.
    """
    cores = torch.get_num_threads()
    if min(cores, len(pieces)) < 2:
        for piece in pieces:
            work(piece)
        return
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            list(pool.map(work, pieces))
    finally:
        torch.set_num_threads(cores)  # The workers' setting also reaches threads that start later.
