"""Where a benchmark's methods get the settings that the user left open.

From a search of their own, from a study file, from earlier searches in MLflow, or from nowhere.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from puelvis.compat.runs_0_1 import ranked_cells
from puelvis.core.errors import InputError, log
from puelvis.core.settings import Settings
from puelvis.data.cities import SEARCH_CITY
from puelvis.data.dataset import Dataset
from puelvis.data.split import Split
from puelvis.io.tables import TableOptions
from puelvis.report.results import DatasetResults, FailedRun, Method, read_resolved
from puelvis.studies.findings import triad_hashes
from puelvis.studies.methods import asked_for, unused_setting
from puelvis.studies.queue import Backend
from puelvis.studies.search import Search, SearchPlan, choose_space
from puelvis.studies.space import Cell, Space, flatten
from puelvis.training.job import Job
from puelvis.training.resolve import Overrides, applies, resolve

if TYPE_CHECKING:
    from mlflow.entities import Run

    from puelvis.tracking.store import Store

Asked = dict[Method, Settings]
Chosen = dict[Method, Overrides | None]
_QUICK = 2
"""A search of at most this many cells, or epochs, is a smoke test."""


class SettingsSource:
    """This one leaves every method its defaults."""

    def choose(self, asked: Asked, city: DatasetResults, base: Job) -> Chosen:
        """Return values for one model's methods. One that is left out is not run."""
        return dict.fromkeys(asked)


class OwnSearches(SettingsSource):
    """Gives each method the same search: so many trials, of those settings that it has."""

    def __init__(
        self,
        trials: int,
        metric: str,
        space: Any,
        methods: Sequence[Method],
        settings: Settings,
        backend: Backend,
    ) -> None:
        self._trials, self._metric, self._backend = trials, metric, backend
        self._spaces: dict[Method, Space] = {}
        listed = set[str]()
        for method in (method for method in methods if method.is_trained):
            asked = asked_for(method, settings)
            axes = dict(flatten(choose_space(space, method.model)))
            listed.update(axes)
            if own := {name: axis for name, axis in axes.items() if applies(name, asked)}:
                self._spaces[method] = Space.of(own, asked)
        if unknown := listed.difference(*(each.axes for each in self._spaces.values())):
            raise unused_setting(min(unknown))

    def choose(self, asked: Asked, city: DatasetResults, base: Job) -> Chosen:
        chosen: Chosen = {}
        for method, settings in asked.items():
            try:
                chosen[method] = self._search(method, settings, city, base)
            except InputError as error:
                city.failures.append(FailedRun(f"Its search failed. {error}", method))
        return chosen

    def _search(
        self, method: Method, asked: Settings, city: DatasetResults, base: Job
    ) -> Overrides | None:
        if not (space := self._spaces.get(method)):
            return None
        log.info(f"{city.label}: searching the settings of {method}.")
        plan = SearchPlan(base.dataset, asked, base.protocol, TableOptions(), base.hardware, space)
        found = Search(replace(plan, trials=self._trials, metric=self._metric), self._backend).run()
        city.failures += [FailedRun(f"In its search: {why}", method) for _, why in found.failures]
        name = f"search of {len(found.cells)} cells by {found.label}"
        name += f", run {found.run_id}" if found.run_id else ""
        if not found.beats_chance:
            city.notes.append(f"{method} keeps its defaults: its {name} did not beat chance.")
            return None
        return found.cells[0][0], f"from its own {name}"


class StudyFile(SettingsSource):
    """Gives each method what it had in a report's study.toml, if the data is the same."""

    def __init__(self, resolved: Mapping[str, Any]) -> None:
        self._records = read_resolved(resolved)

    def choose(self, asked: Asked, city: DatasetResults, base: Job) -> Chosen:
        alike = (r for r in self._records.values() if r.data_fingerprint == city.data_fingerprint)
        record = self._records.get(city.name) or next(alike, None)
        if not record:
            city.notes.append("The study file has no settings for this city.")
        elif record.data_fingerprint not in (None, city.data_fingerprint):
            raise InputError(
                f"{city.name} is not the data that the study ran on: its fingerprint is "
                f"{city.data_fingerprint}, not {record.data_fingerprint}. To use it all the same, "
                "delete the city's two fingerprints from the study file."
            )
        elif record.split_fingerprint not in (None, city.split_fingerprint):
            city.notes.append(
                "The study file's settings are not used: they were chosen on another split, whose "
                "validation photos may be test photos here."
            )
        else:
            return {method: (record.settings_of(method), "from the study file") for method in asked}
        return dict.fromkeys(asked)


@dataclass
class EarlierSearches(SettingsSource):
    """Treats the methods of one model alike.

    Either each takes a search of its own, all of the same size; or all take one that favours none
    of them, as in the paper; or none takes any.
    """

    settings: Settings
    backend: Backend

    def choose(self, asked: Asked, city: DatasetResults, base: Job) -> Chosen:
        # All values of a varied setting share a search, so that nothing else differs.
        plain = {m: asked_for(replace(m, varied=()), self.settings) for m in asked if m.is_trained}
        # An explicit --preset paper is the published recipe, whatever a search found.
        plain = {method: own for method, own in plain.items() if own.preset != "paper"}
        if not (plain and (store := self.backend.store())):
            return dict.fromkeys(asked)
        found, notes = tuned_settings(store, list(plain.values()), base.dataset, base.split)
        city.notes += notes
        return dict.fromkeys(asked) | dict(zip(plain, found, strict=True))


def tuned_settings(
    store: Store, methods: Sequence[Settings], dataset: Dataset, split: Split
) -> tuple[Sequence[Overrides | None], list[str]]:
    """Return what searches found for one model's methods, and why others were passed over."""
    from puelvis.tracking.store import check_run_format

    model, usable, reasons = methods[0].model, [], []
    # Any status: one that was reopened for more trials keeps its earlier findings. Synthetic and
    # real data never exchange settings.
    for run in store.find(None, kind="search", synthetic=str(dataset.synthetic).lower()):
        if run.data.tags["model"] != model or "cells" not in run.data.tags:
            continue
        check_run_format(run)
        if leak := _leak(run, dataset, split):
            reasons.append((run, f"{leak}, so it may have read test photos"))
        elif run.data.tags["beats_chance"] != "true":
            reasons.append((run, "its best cell was no better than chance"))
        elif _cells(run):
            usable.append(run)

    usable.sort(key=lambda run: _preference(run, dataset))
    chosen = _choose_fairly(usable, methods, dataset)
    farthest = _distance(chosen[0], dataset) if chosen else (True, True)
    for run in usable:
        if not any(run is used for used in chosen) and _distance(run, dataset) <= farthest:
            reasons.append((run, _why_not(run, chosen)))
    passed_over = [f"Passed over {_describe(run)}: {why}." for run, why in reasons]
    if not chosen:
        return [None] * len(methods), passed_over
    return [_best_cell(*pair) for pair in zip(chosen, methods, strict=True)], passed_over


def _choose_fairly(searches: list[Run], methods: Sequence[Settings], dataset: Dataset) -> list[Run]:
    """Return a search for each method, or none at all. The searches come best first."""
    plain_loss = resolve(Settings(model=methods[0].model), dataset).loss
    wanted = [(method.sampler, method.loss or plain_loss) for method in methods]
    searched = [(r.data.tags["sampler"], r.data.tags.get("loss", plain_loss)) for r in searches]

    def favours_none(sampler: str, loss: str | None) -> bool:
        samplers, losses = map(set, zip(*wanted, strict=True))
        is_fair_sampler = sampler == "uniform" or samplers == {sampler}
        return is_fair_sampler and (loss == plain_loss or losses == {loss})

    own = [searches[searched.index(pair)] for pair in wanted if pair in searched]
    sizes = {(run.data.tags["data_fingerprint"], *_effort(run)) for run in own}
    fair = [run for run, pair in zip(searches, searched, strict=True) if favours_none(*pair)]
    choices = [own] if len(own) == len(methods) and len(sizes) == 1 else []
    choices += [[fair[0]] * len(methods)] if fair else []
    return min(choices, key=lambda runs: _preference(runs[0], dataset), default=[])


def _preference(run: Run, dataset: Dataset) -> tuple[Any, ...]:
    """Sort smoke tests last, and the others by nearness and then by cells times epochs."""
    cells, epochs = _effort(run)
    if min(cells, epochs) <= _QUICK:
        return True, -cells * epochs, _distance(run, dataset)
    return False, _distance(run, dataset), -cells * epochs


def _distance(run: Run, dataset: Dataset) -> tuple[bool, bool]:
    """The city's own search is the nearest, and then Barcelona's."""
    tags = run.data.tags
    return tags["data_fingerprint"] != dataset.fingerprint, tags["city"] != SEARCH_CITY


def _why_not(run: Run, chosen: list[Run]) -> str:
    if any(used.data.tags["sampler"] == run.data.tags["sampler"] for used in chosen):
        return "it is no more thorough (cells: {}, epochs: {})".format(*_effort(run))
    return "not every method has a search of its own of this size, as `--tune N` would give them"


def _best_cell(run: Run, asked: Settings) -> Overrides:
    """Return the best cell that agrees with what the user gave, less that."""
    given, cells = asked.given(), _cells(run)
    agreeing = (c for c in cells if all(given.get(name, c[name]) == c[name] for name in c))
    cell = next(agreeing, cells[0])
    # The search may have had another sampler or loss, with other settings of its own.
    chosen = Settings.of({**cell, **given})
    values = {name: v for name, v in cell.items() if name not in given and applies(name, chosen)}
    return values, f"from {_describe(run)}"


def _leak(run: Run, dataset: Dataset, split: Split) -> str | None:
    tags = run.data.tags
    if tags["data_fingerprint"] == dataset.fingerprint:
        is_same = tags["split_fingerprint"] == split.fingerprint
        return None if is_same else "it was on another split of this data"
    sketch = json.loads(tags.get("data_sketch", "[]"))
    if tags["city"] == dataset.name or _overlaps(sketch, dataset):
        return "it was on another version of this data"
    return None


def _overlaps(sketch: list[int], dataset: Dataset) -> bool:
    """Whether a tenth of the smaller dataset is in the other. The lowest hashes are a sample."""
    hashes = triad_hashes(dataset)
    ours = set(hashes[hashes <= max(sketch, default=0)].tolist())
    return len(ours & set(sketch)) > min(len(ours), len(sketch)) / 10


def _cells(run: Run) -> list[Cell]:
    """Best first."""
    return [cell for cell, _ in ranked_cells(run.data.tags["cells"])]


def _effort(run: Run) -> tuple[int, int]:
    """Return the number of cells, and the epochs that the best one was allowed."""
    cells = _cells(run)
    settings: dict[str, Any] = {**run.data.params, **cells[0]}
    is_fixed = str(settings.get("epochs")) != "None"
    epochs = settings.get("epochs" if is_fixed else "max_epochs", 0)
    return int(run.data.tags.get("trials", len(cells))), int(epochs)


def _describe(run: Run) -> str:
    tags = run.data.tags
    city = tags["city"] + (" (synthetic)" if tags["synthetic"] == "true" else "")
    return f"the search on {city} with {tags['sampler']} negatives, run {run.info.run_id}"
