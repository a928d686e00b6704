"""Passes lists of candidates through a model's stages: filters, signals, rerankers, annotators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from puelvis.site.picks.candidates import Candidates
from puelvis.site.picks.options import options_of
from puelvis.site.picks.prior import fixed_values, photos_of
from puelvis.site.picks.stage import Annotator, Filter, Reranker, Signal, Stage
from puelvis.site.picks.stages import label, stages_of
from puelvis.site.picks.why import Why

if TYPE_CHECKING:
    from puelvis.core.arrays import BoolArray, FloatArray, IntArray
    from puelvis.site.model.model import SavedModel
    from puelvis.site.picks.index import Index
    from puelvis.site.picks.request import Pairs, Request

STATUSES = ("ok", "unknown item", "no photos by others", "nothing left to show")


class Lists(NamedTuple):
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
    def __init__(self, model: SavedModel, index: Index) -> None:
        self.index, every = index, stages_of(model)
        self.options = options_of(tuple(map(type, every)))
        self.stages = [stage for stage in every if stage.load(index)]
        self._steps: dict[frozenset[str], _Steps] = {}

        shown = np.bincount(index.item, index.is_shown)
        self.why = Why(self.stages, shown[index.item] == 1)
        self._prior, photos = np.zeros(len(index.item)), photos_of(model)
        for signal, values in fixed_values(self.stages, photos).items():
            self._prior += signal.weight * values
            if signal.weight > 0:
                self.why.always(signal, signal.stands_out(photos, values))
        for stage in self.stages:
            self.why.always(stage, stage.always_says())

    def run(self, request: Request, pairs: Pairs) -> Lists:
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
        return self._finished(candidates, steps)

    def _finished(self, candidates: Candidates, steps: _Steps) -> Lists:
        picks = candidates.picks
        for name, column in candidates.columns.items():
            picks[name] = column.take(candidates.cells)
        for step in steps.annotators:
            step(candidates)
        # Only a first pick has a propensity, which is 1 unless a stage left it to chance.
        propensity = np.full(candidates.cells.shape, None)
        propensity[:, 0] = picks["propensity"][:, 0] if "propensity" in picks else 1.0
        picks["propensity"], picks["why"] = propensity, self.why.bits(candidates)

        is_pick, status = candidates.is_pick, np.zeros(len(candidates.cells), int)
        if np.count_nonzero(is_pick) < is_pick.size:
            picks["photo"][~is_pick] = -1
            status = np.where(is_pick[:, 0], 0, 2 + candidates.is_others.any(1))
        return Lists(picks, candidates.is_personal, status)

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
            _defined(used, Filter, "filter"),
            [
                stage.score
                for stage in used
                if isinstance(stage, Signal)
                and _overrides(stage, Signal, "score") | _overrides(stage, Signal, "per_request")
            ],
            _defined(used, Reranker, "rerank"),
            _defined(used, Filter, "rejects_picks"),
            _defined(used, Annotator, "annotate"),
        )
        return steps


def _defined(stages: Iterable[Stage], kind: type, method: str) -> list[Callable[..., Any]]:
    return [
        getattr(s, method) for s in stages if isinstance(s, kind) and _overrides(s, kind, method)
    ]


def _overrides(stage: Stage, kind: type, method: str) -> bool:
    return getattr(type(stage), method) is not getattr(kind, method)
