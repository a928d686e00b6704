"""The stages that a model holds, and how lists of candidates pass through them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from puelvis.core import plugins
from puelvis.core.arrays import BoolArray, FloatArray, IntArray
from puelvis.core.errors import InputError
from puelvis.core.settings import Config
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.attributes import Appeal, Boost, Feedback, Recency, Shape
from puelvis.site.picks.filters import Copies, Exclude, Hidden, NearDuplicates
from puelvis.site.picks.history import History
from puelvis.site.picks.index import Index
from puelvis.site.picks.personal import Personal
from puelvis.site.picks.query import Queries, Query
from puelvis.site.picks.reasons import Details, Explanations, Taste
from puelvis.site.picks.request import Candidates, Pairs, Request
from puelvis.site.picks.rerankers import Explore, Fallback, Last, PageVariety, Pins, Variety
from puelvis.site.picks.stage import Annotator, ChangedItems, Filter, Reranker, Signal, Stage
from puelvis.site.picks.typicality import Crowd, Typicality

DEFAULT: list[type[Stage]] = [
    *(Hidden, Exclude, NearDuplicates, Copies),
    *(Appeal, Typicality, Boost, Recency, Personal, Query, History, Shape, Feedback),
    *(Last, Pins, Fallback, PageVariety, Explore, Variety),
    *(Taste, Details),
]
"""The stages of a new model. They run in this order."""
BUILT_IN: dict[str, type[Stage]] = {stage.name: stage for stage in DEFAULT} | {Crowd.name: Crowd}
STATUSES = ("ok", "unknown item", "no photos by others", "nothing left to show")
_PAGE, _CELLS_OF_A_PAGE = 128, 2**22
"""The most lists, and padded cells, that go through at once without being grouped by shape."""


def default_stages() -> tuple[dict[str, Any], ...]:
    """Spell out every setting, so that later defaults never change a saved model's answers."""
    return tuple({"stage": stage.name, **plugins.own_defaults(stage)} for stage in DEFAULT)


def stages_of(model: SavedModel) -> list[Stage]:
    """Make the model's stages. The signals of the site's own code follow the built-in ones."""
    stages = [_make(model, BUILT_IN, Stage, stored) for stored in model.stages]
    own = [_make(model, {}, Signal, _parse_signal(text)) for text in model.policy.signal]
    end = max(n for n, stage in enumerate(stages) if isinstance(stage, Signal)) + 1
    return [*stages[:end], *own, *stages[end:]]


def check_signals(texts: Iterable[str]) -> None:
    """Refuse a `--signal` that cannot be loaded, before any work is spent."""
    for settings in map(_parse_signal, texts):
        signal = plugins.find("signal", settings.pop("stage"), {}, Signal)
        plugins.check_settings("signal", signal, settings)


def _parse_signal(text: str) -> dict[str, Any]:
    """Read `module:Class` or `module:Class:WEIGHT`."""
    name, _, weight = text.rpartition(":")
    return {"stage": name, "weight": weight} if ":" in name else {"stage": text}


def _make(
    model: SavedModel, known: Mapping[str, type[Stage]], base: type, stored: Mapping[str, Any]
) -> Stage:
    settings, kind = dict(stored), base.__name__.lower()
    stage = plugins.find(kind, settings.pop("stage"), known, base)(model)
    plugins.configure(stage, kind, settings)
    if isinstance(stage, Signal) and isinstance(stage.words, str):
        stage.words = [stage.words]
    return stage


def label(stage: Stage) -> str:
    return stage.name or type(stage).__name__


def _configs(stages: Iterable[type[Stage]]) -> tuple[type[Config], ...]:
    # pydantic lists the fields of the last base first.
    return tuple(dict.fromkeys(s.Options for s in stages if s.Options is not Config))[::-1]


class Picking(*_configs(DEFAULT)):  # type: ignore[misc]
    """How to get from an item's photos to picks. What is left out takes the model's default."""


@cache
def options_of(stages: tuple[type[Stage], ...]) -> type[Config]:
    """Return `Picking`, with the options of any signals from the site's own code."""
    own = [config for config in _configs(stages) if not issubclass(Picking, config)]
    return type("Picking", (*own, Picking), {}) if own else Picking


def precompute(model: SavedModel, items: pd.Series | None = None) -> SavedModel:
    """Let the stages write their columns for these items, or for all."""
    work = ChangedItems(model, items)
    for stage in stages_of(model):
        stage.precompute(work)
    return replace(model, catalogue=model.catalogue.assign(**work.written))


def signal_table(model: SavedModel) -> pd.DataFrame:
    """Return the catalogue as signals read it."""
    catalogue = model.catalogue
    votes = catalogue["votes"].ne(False) if "votes" in catalogue else True
    return catalogue.assign(item_number=pd.factorize(catalogue["item"])[0], votes=votes)


def prior_values(stages: Iterable[Stage], photos: pd.DataFrame) -> dict[Signal, FloatArray]:
    """Return each signal's unweighted `per_photo` values. Their weighted sum is the prior."""
    found = {}
    for stage in stages:
        if isinstance(stage, Signal) and (values := stage.per_photo(photos)) is not None:
            found[stage] = values = np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)
            if values.shape != (len(photos),):
                raise InputError(
                    f"{label(stage)}.per_photo gave the shape {values.shape}. It must give one "
                    f"number for each of the {len(photos):,} photos."
                )
    return found


def prior_parts(model: SavedModel) -> pd.DataFrame:
    """Return each signal's weighted part of the prior, with a row for each photo."""
    found = prior_values(stages_of(model), signal_table(model))
    parts = {label(signal): signal.weight * values for signal, values in found.items()}
    return pd.DataFrame(parts, model.catalogue.index)


class PickLists(NamedTuple):
    """The answers to some pairs."""

    picks: dict[str, np.ndarray]
    """Columns of the shape (lists, k). `photo` is -1 where a list has run out."""
    is_personal: BoolArray
    status: IntArray
    """Each list's place in STATUSES."""


class _Plan(NamedTuple):
    """The stages that a request with certain options needs, by kind."""

    filters: list[Filter]
    signals: list[Signal]
    rerankers: list[Reranker]
    annotators: list[Annotator]


class Pipeline:
    """The stages of one generation of a model, loaded and ready for requests."""

    def __init__(self, model: SavedModel, weights: Path | None = None) -> None:
        self.model, self.index, stages = model, Index(model), stages_of(model)
        self.options = options_of(tuple(map(type, stages)))
        self.by_name: dict[str, Any] = {label(stage): stage for stage in stages}
        self.stages = [stage for stage in stages if stage.load(self.index)]
        self.queries: Queries = self.by_name["query"].queries
        self.queries.weights = weights
        self.comes_last: BoolArray = self.by_name["last"].kind > 0
        self._plans: dict[frozenset[str], _Plan] = {}

        self._prior, photos, stands_out = np.zeros(len(model.catalogue)), signal_table(model), {}
        for signal, values in prior_values(self.stages, photos).items():
            self._prior += signal.weight * values
            if signal.weight > 0:
                stands_out[signal] = signal.stands_out(photos, values) & ~self.comes_last
        self._explanations = Explanations(stands_out)

    def run(self, request: Request, pairs: Pairs) -> PickLists:
        """Answer a few pairs of known items at once."""
        candidates, plan = Candidates(self.index, request, pairs, self._prior), self._plan(request)
        for stage in plan.filters:
            stage.filter(candidates)
        for signal in plan.signals:
            signal.score(candidates)
        scores = candidates.score
        while True:
            for reranker in plan.rerankers:
                reranker.rerank(candidates)
            if not any(stage.rejects_picks(candidates) for stage in plan.filters):
                return self._annotate(candidates, plan)
            candidates.score, candidates.is_forced = scores, None

    def _annotate(self, candidates: Candidates, plan: _Plan) -> PickLists:
        picks = candidates.picks
        for name, column in candidates.columns.items():
            picks[name] = column.take(candidates.cells)
        for annotator in plan.annotators:
            annotator.annotate(candidates)
        # Only a first pick has a propensity, which is 1 unless a stage left it to chance.
        propensity = np.full(candidates.cells.shape, None)
        propensity[:, 0] = picks["propensity"][:, 0] if "propensity" in picks else 1.0
        picks["propensity"], picks["explanation"] = propensity, self._explanations.of(candidates)

        is_pick, status = candidates.is_pick, np.zeros(len(candidates.cells), int)
        if np.count_nonzero(is_pick) < is_pick.size:
            picks["photo"][~is_pick] = -1
            status = np.where(is_pick[:, 0], 0, 2 + candidates.is_by_others.any(1))
        return PickLists(picks, candidates.is_personal, status)

    def changes(self, request: Request, pair: Pairs) -> dict[str, FloatArray]:
        """Return what each stage adds to the prior of one pair's candidates."""
        candidates, plan = Candidates(self.index, request, pair, self._prior), self._plan(request)
        for stage in plan.filters:
            stage.filter(candidates)
        steps = {label(signal): signal.score for signal in plan.signals}
        steps |= {label(reranker): reranker.rerank for reranker in plan.rerankers}
        found = {}
        for name, step in steps.items():
            before = candidates.score
            step(candidates)
            if candidates.score is not before:
                found[name] = (candidates.score - before)[0]
        return found

    def _plan(self, request: Request) -> _Plan:
        if request.names not in self._plans:
            used: list[Any] = [stage for stage in self.stages if stage.is_used(request.names)]
            kinds = Filter, Signal, Reranker, Annotator
            by_kind = ([stage for stage in used if isinstance(stage, kind)] for kind in kinds)
            self._plans[request.names] = _Plan._make(by_kind)
        return self._plans[request.names]


def answer_pairs(pipeline: Pipeline, requests: Sequence[Request], pairs: Pairs) -> PickLists:
    """Answer any number of pairs. `requests` holds one request for all of them, or one for each."""
    if len(requests) == 1 and _fits_one_batch(pipeline.index, pairs):
        return pipeline.run(requests[0], pairs)
    batches = list(_batches(pipeline.index, requests, pairs))
    found = [pipeline.run(request, pairs.take(rows)) for request, rows in batches]
    shape = len(pairs.items), max((lists.picks["photo"].shape[1] for lists in found), default=1)
    blanks = {"photo": -1, "reason": -1, "explanation": None, "score": np.nan}
    picks = {name: np.full(shape, blank) for name, blank in blanks.items()}
    every = PickLists(picks, np.zeros(shape[0], bool), np.ones(shape[0], int))
    for (_, rows), lists in zip(batches, found, strict=True):
        every.is_personal[rows], every.status[rows] = lists.is_personal, lists.status
        for name, column in lists.picks.items():
            if name not in picks:
                picks[name] = np.full(shape, None if column.dtype == object else np.nan)
            picks[name][rows, : column.shape[1]] = column
    return every


def _fits_one_batch(index: Index, pairs: Pairs) -> bool:
    items = pairs.items.tolist()
    if not 0 < len(items) <= _PAGE or -1 in items:
        return False
    if len(items) == 1:
        return True
    longest = max(index.by_item.sizes.take(pairs.items).tolist())
    own = (index.by_author.sizes.take(pairs.users) * (pairs.users >= 0)).tolist()
    return len(items) * longest * max(*own, 16) <= _CELLS_OF_A_PAGE


def _batches(
    index: Index, requests: Sequence[Request], pairs: Pairs
) -> Iterator[tuple[Request, IntArray]]:
    """Yield the rows of the known items' pairs, in batches that share a request."""
    known = np.flatnonzero(pairs.items >= 0)
    numbers = {request: n for n, request in enumerate(requests)}
    number = np.broadcast_to([numbers[request] for request in requests], len(pairs.items))
    # With this option a card depends on those before it.
    is_ordered = any("page_variety" in request.names for request in numbers)
    if not is_ordered:
        known = known[np.argsort(number[known], kind="stable")]
    starts = np.flatnonzero(np.diff(number[known], prepend=-1))
    for rows in np.split(known, starts)[1:]:
        request = requests[number[rows[0]]]
        if is_ordered or _fits_one_batch(index, pairs.take(rows)):
            yield from ((request, page) for page in _pages(index, pairs, rows))
        else:
            sizes = index.by_item.sizes[pairs.items[rows]]
            chunks = index.batch_scorer.chunks(pairs.users[rows], sizes)
            yield from ((request, rows[chunk]) for chunk in chunks)


def _pages(index: Index, pairs: Pairs, rows: IntArray) -> list[IntArray]:
    if _fits_one_batch(index, pairs.take(rows)):
        return [rows]
    return [page for half in np.array_split(rows, 2) for page in _pages(index, pairs, half)]
