"""Answers any number of pairs, in batches that pad little and share the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from puelvis.core.arrays import IntArray
from puelvis.site.picks.pipeline import Lists, Pipeline
from puelvis.site.picks.request import Pairs, Request

_PAGE, _CELLS_OF_A_PAGE = 128, 2**22
"""So many lists go through at once without being grouped by shape, unless that pads too much."""
_IN_ORDER = "page_variety"
"""With this option a card depends on those before it."""

Batch = tuple[Request, IntArray]


def answered(pipeline: Pipeline, requests: Sequence[Request], pairs: Pairs) -> Lists:
    """`requests` holds one request for all the pairs, or one for each."""
    if len(requests) == 1 and _is_a_page(pipeline, pairs):
        return pipeline.run(requests[0], pairs)
    is_ordered = any(_IN_ORDER in request.names for request in requests)
    batches = list(_batches(pipeline, requests, pairs, is_ordered))

    def run(batch: Batch) -> Lists:
        return pipeline.run(batch[0], pairs.part(batch[1]))

    found = list(map(run, batches)) if is_ordered else _in_threads(run, batches)
    count, width = len(pairs.items), max((f.picks["photo"].shape[1] for f in found), default=1)
    blanks = {"photo": -1, "reason": -1, "why": 0, "score": np.nan}
    picks = {name: np.full((count, width), blank) for name, blank in blanks.items()}
    every = Lists(picks, np.zeros(count, bool), np.ones(count, int))
    for (_, rows), lists in zip(batches, found, strict=True):
        every.is_personal[rows], every.status[rows] = lists.is_personal, lists.status
        for name, column in lists.picks.items():
            if name not in picks:
                picks[name] = np.full((count, width), None if column.dtype == object else np.nan)
            picks[name][rows, : column.shape[1]] = column
    return every


def _is_a_page(pipeline: Pipeline, pairs: Pairs) -> bool:
    items, index = pairs.items.tolist(), pipeline.index
    if not 0 < len(items) <= _PAGE or -1 in items:
        return False
    if len(items) == 1:
        return True
    longest = max(index.by_item.sizes.take(pairs.items).tolist())
    own = (index.by_author.sizes.take(pairs.users) * (pairs.users >= 0)).tolist()
    return len(items) * longest * max(*own, 16) <= _CELLS_OF_A_PAGE


def _batches(
    pipeline: Pipeline, requests: Sequence[Request], pairs: Pairs, is_ordered: bool
) -> list[Batch]:
    known, index = np.flatnonzero(pairs.items >= 0), pipeline.index
    if len(requests) == 1:
        number = np.zeros(len(known), int)
    else:
        numbers = {request: n for n, request in enumerate(requests)}
        number = np.array([numbers[request] for request in requests], int)[known]
    if not is_ordered:
        order = np.argsort(number, kind="stable")
        known, number = known[order], number[order]
    starts, batches = np.flatnonzero(np.diff(number, prepend=-1)), []
    for start, rows in zip(starts, np.split(known, starts[1:]), strict=False):
        if is_ordered:
            parts = _pages(pipeline, pairs, rows)
        elif _is_a_page(pipeline, pairs.part(rows)):
            parts = [rows]
        else:
            sizes = index.by_item.sizes[pairs.items[rows]]
            parts = [
                rows[chunk] for chunk in index.scorer_of_known.chunks(pairs.users[rows], sizes)
            ]
        batches += [(requests[number[start]], part) for part in parts]
    return batches


def _pages(pipeline: Pipeline, pairs: Pairs, rows: IntArray) -> list[IntArray]:
    if _is_a_page(pipeline, pairs.part(rows)):
        return [rows]
    return [page for half in np.array_split(rows, 2) for page in _pages(pipeline, pairs, half)]


def _in_threads(run: Callable[[Batch], Lists], batches: Sequence[Batch]) -> list[Lists]:
    """Give each core whole batches.

    torch would share out each small operation instead, and so wait for the slowest core thousands
    of times. With one core busy elsewhere, that takes ten times as long.
    """
    cores = torch.get_num_threads()
    if min(cores, len(batches)) < 2 or sum(len(rows) for _, rows in batches) <= _PAGE:
        return list(map(run, batches))
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(run, batches))
    finally:
        torch.set_num_threads(cores)  # The workers' setting also reaches threads that start later.
