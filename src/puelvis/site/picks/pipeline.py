"""Passes lists of candidates through a model's stages, in batches that pad little."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from puelvis.core.arrays import IntArray
from puelvis.site.picks.candidates import Candidates
from puelvis.site.picks.reasons import Reasons
from puelvis.site.picks.request import Pairs, Request
from puelvis.site.picks.stage import Annotator, Filter, Reranker, Signal, Stage
from puelvis.site.picks.stages import label, options_of, prior_values, signal_table, stages_of

if TYPE_CHECKING:
    from puelvis.core.arrays import BoolArray, FloatArray, IntArray
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.query import Queries
    from puelvis.site.picks.request import Pairs, Request


STATUSES = ("ok", "unknown item", "no photos by others", "nothing left to show")


class PickLists(NamedTuple):
    """The answers to some pairs."""

    picks: dict[str, np.ndarray]
    """Columns of the shape (lists, k). `photo` is -1 where a list has run out."""
    is_personal: BoolArray
    status: IntArray
    """Each list's place in STATUSES."""


class _Steps(NamedTuple):
    """The methods that a request with certain options needs, by kind."""

    filters: list[Callable[[Candidates], Any]]
    signals: list[Callable[[Candidates], Any]]
    rerankers: list[Callable[[Candidates], Any]]
    checks: list[Callable[[Candidates], Any]]
    annotators: list[Callable[[Candidates], Any]]


class Pipeline:
    """The stages of one generation of a model, loaded and ready for requests."""

    def __init__(self, model: SavedModel, index: Index) -> None:
        self.model, self.index, every = model, index, stages_of(model)
        self.options = options_of(tuple(map(type, every)))
        self.by_name: dict[str, Any] = {label(stage): stage for stage in every}
        self.stages = [stage for stage in every if stage.load(index)]
        self.queries: Queries = self.by_name["query"].queries
        self.comes_last: BoolArray = self.by_name["last"].kind > 0
        self._steps: dict[frozenset[str], _Steps] = {}

        self._prior, photos, marks = np.zeros(len(index.item)), signal_table(model), {}
        for signal, values in prior_values(self.stages, photos).items():
            self._prior += signal.weight * values
            if signal.weight > 0:
                marks[signal] = signal.stands_out(photos, values) & ~self.comes_last
        self._reasons = Reasons(marks)

    def run(self, request: Request, pairs: Pairs) -> PickLists:
        """Answer a few pairs of known items at once."""
        candidates = Candidates(self.index, request, pairs, self._prior)
        steps = self._steps.get(request.names) or self._plan(request.names)
        for step in steps.filters:
            step(candidates)
        for step in steps.signals:
            step(candidates)
        scores = candidates.score
        while True:
            for step in steps.rerankers:
                step(candidates)
            if not any(rejects(candidates) for rejects in steps.checks):
                break
            candidates.score, candidates.is_forced = scores, None
        return self._annotate(candidates, steps)

    def _annotate(self, candidates: Candidates, steps: _Steps) -> PickLists:
        picks = candidates.picks
        for name, column in candidates.columns.items():
            picks[name] = column.take(candidates.cells)
        for step in steps.annotators:
            step(candidates)
        # Only a first pick has a propensity, which is 1 unless a stage left it to chance.
        propensity = np.full(candidates.cells.shape, None)
        propensity[:, 0] = picks["propensity"][:, 0] if "propensity" in picks else 1.0
        picks["propensity"], picks["reasons"] = propensity, self._reasons.of(candidates)

        is_pick, status = candidates.is_pick, np.zeros(len(candidates.cells), int)
        if np.count_nonzero(is_pick) < is_pick.size:
            picks["photo"][~is_pick] = -1
            status = np.where(is_pick[:, 0], 0, 2 + candidates.is_by_others.any(1))
        return PickLists(picks, candidates.is_personal, status)

    def changes(self, request: Request, pair: Pairs) -> dict[str, FloatArray]:
        """Return what each stage adds to the prior of one pair's candidates."""
        candidates, found = Candidates(self.index, request, pair, self._prior), {}
        steps = self._plan(request.names)
        for step in (*steps.filters, *steps.signals, *steps.rerankers):
            before = candidates.score
            step(candidates)
            if candidates.score is not before:
                found[label(step.__self__)] = (candidates.score - before)[0]  # type: ignore[attr-defined]
        return found

    def _plan(self, options: frozenset[str]) -> _Steps:
        used = [stage for stage in self.stages if stage.is_used(options)]
        self._steps[options] = steps = _Steps(
            _bound_methods(used, Filter, "filter"),
            [
                stage.score
                for stage in used
                if isinstance(stage, Signal)
                and _overrides(stage, Signal, "score") | _overrides(stage, Signal, "per_request")
            ],
            _bound_methods(used, Reranker, "rerank"),
            _bound_methods(used, Filter, "rejects_picks"),
            _bound_methods(used, Annotator, "annotate"),
        )
        return steps


def _bound_methods(stages: Iterable[Stage], kind: type, method: str) -> list[Callable[..., Any]]:
    return [
        getattr(s, method) for s in stages if isinstance(s, kind) and _overrides(s, kind, method)
    ]


def _overrides(stage: Stage, kind: type, method: str) -> bool:
    return getattr(type(stage), method) is not getattr(kind, method)


_PAGE, _CELLS_OF_A_PAGE = 128, 2**22
"""The most lists, and padded cells, that go through at once without being grouped by shape."""
_IN_ORDER = "page_variety"
"""With this option a card depends on those before it."""

Batch = tuple[Request, IntArray]


def answer_pairs(pipeline: Pipeline, requests: Sequence[Request], pairs: Pairs) -> PickLists:
    """Answer any number of pairs. `requests` holds one request for all of them, or one for each."""
    if len(requests) == 1 and _fits_one_batch(pipeline, pairs):
        return pipeline.run(requests[0], pairs)
    is_ordered = any(_IN_ORDER in request.names for request in requests)
    batches = _batches(pipeline, requests, pairs, is_ordered)
    found = [pipeline.run(request, pairs.take(rows)) for request, rows in batches]
    count, width = len(pairs.items), max((f.picks["photo"].shape[1] for f in found), default=1)
    blanks = {"photo": -1, "reason": -1, "reasons": None, "score": np.nan}
    picks = {name: np.full((count, width), blank) for name, blank in blanks.items()}
    every = PickLists(picks, np.zeros(count, bool), np.ones(count, int))
    for (_, rows), lists in zip(batches, found, strict=True):
        every.is_personal[rows], every.status[rows] = lists.is_personal, lists.status
        for name, column in lists.picks.items():
            if name not in picks:
                picks[name] = np.full((count, width), None if column.dtype == object else np.nan)
            picks[name][rows, : column.shape[1]] = column
    return every


def _fits_one_batch(pipeline: Pipeline, pairs: Pairs) -> bool:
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
        elif _fits_one_batch(pipeline, pairs.take(rows)):
            parts = [rows]
        else:
            sizes = index.by_item.sizes[pairs.items[rows]]
            parts = [
                rows[chunk] for chunk in index.scorer_of_known.chunks(pairs.users[rows], sizes)
            ]
        batches += [(requests[number[start]], part) for part in parts]
    return batches


def _pages(pipeline: Pipeline, pairs: Pairs, rows: IntArray) -> list[IntArray]:
    if _fits_one_batch(pipeline, pairs.take(rows)):
        return [rows]
    return [page for half in np.array_split(rows, 2) for page in _pages(pipeline, pairs, half)]
