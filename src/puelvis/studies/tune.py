"""The search: distinct cells of a model's space in seeded random order, judged on validation."""

import json
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.core.progress import Progress
from puelvis.core.settings import Protocol, Settings
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.evaluation.expected import ndcg_by_chance
from puelvis.io.options import TableOptions
from puelvis.models import model_class
from puelvis.reports.figures import heat_map, save_figure
from puelvis.studies.job import Job
from puelvis.studies.queue import Cell, Report, WorkQueue
from puelvis.studies.tracked import failure_recorded, run_trial
from puelvis.studies.workers import helpers
from puelvis.tracking.run import tracked
from puelvis.tracking.store import Store
from puelvis.training.fit import BLOCKED_HINT, Epoch
from puelvis.training.resolve import resolve, with_model

log = logging.getLogger(__name__)

OBJECTIVE = "ndcg_at_10"
_KEPT_CELLS = 50
Space = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Search:
    folder: Path
    settings: Settings
    protocol: Protocol
    table_options: TableOptions
    trials: int = 25
    space: Space | None = None
    prune: bool = False
    storage: str | None = None


@dataclass(frozen=True)
class Findings:
    run_id: str
    city: str
    synthetic: bool
    model: str
    cells: list[tuple[Cell, float | None]]
    """Best first. A pruned cell has no value."""
    chance: float
    beats_chance: bool
    failed: int


def tune(search: Search, workers: int = 1) -> Findings:
    _space(search)
    with helpers(workers - 1, partial(_tune, search, concludes=False)):
        findings = _tune(search)
    assert findings is not None
    return findings


def _space(search: Search) -> Space:
    """Return the model's space, in which a setting that the user gave has that one value."""
    asked = with_model(search.settings)
    space = dict(search.space or model_class(asked.model).space)
    if not space:
        raise InputError(f"The model {asked.model} has no setting to search.")
    for name, values in space.items():
        if name in ("model", "sampler", "seed") or not (
            isinstance(values, list | tuple) and values
        ):
            raise InputError(
                f"The space of {name!r} must be a list of values of a training setting."
            )
        checked = [getattr(Settings.of({name: value}), name) for value in values]
        space[name] = (
            [asked.given()[name]] if name in asked.given() else list(dict.fromkeys(checked))
        )
    return space


def _tune(search: Search, *, concludes: bool = True) -> Findings | None:
    store, space = Store(), _space(search)
    grid = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    order = np.random.default_rng(search.settings.seed).permutation(len(grid))
    cells: list[Cell] = [grid[place] for place in order[: search.trials]]
    with failure_recorded(store, search.folder.name):
        dataset = load_dataset(search.folder, search.table_options)
        split = make_split(dataset, search.protocol)
        first = resolve(search.settings.but(**grid[0]), dataset)
        base = Job(dataset, split, first, search.protocol, "trial")
        if not len(cases := base.data("select").cases):
            raise InputError(f"{dataset.name} has no validation case to judge settings on.")
    count_leaks(dataset, split)
    study = f"tune-{dataset.name}-{base.settings.model}-{digest(base.key, space, search.prune)}"
    queue = WorkQueue(study, search.storage, space)

    def do(cell: Cell, report: Report) -> float:
        job = replace(base, settings=resolve(search.settings.but(**cell), dataset), study=study)
        if finished := store.finished(job.key):
            return float(finished.data.metrics[f"validation_{OBJECTIVE}"])
        allowed = job.settings.epochs or job.settings.max_epochs

        def watch(epoch: Epoch) -> None:
            # A low learning rate lengthens the plateau, so each trial gets a third of its epochs.
            if (
                search.prune
                and epoch.validation
                and epoch.past_plateau
                and allowed / 3 <= epoch.number < allowed
            ):
                report(epoch.number, epoch.validation[OBJECTIVE])

        value = run_trial(job, store, run.id, watch)[OBJECTIVE]
        log.info(f"{describe(cell)}: validation NDCG@10 {value:.4f}")
        return value

    with ExitStack() as stack:
        with queue.lock():
            name = f"search: {dataset.label} {base.settings.model}"
            run = stack.enter_context(
                tracked(store, name, base.tags | {"kind": "search", "job": study}, queue.run_id)
            )
            queue.run_id = run.id
        run.log(params={name: value for name, value in base.params.items() if name not in space})
        done = [cell for cell, _ in queue.values()]
        todo = [cell for cell in cells if cell not in done]
        log.info(
            f"{dataset.label}: {len(cells)} cells, of which {len(cells) - len(todo)} are done."
        )
        hint = BLOCKED_HINT if base.settings.batching == "paper" else ""
        progress = Progress("Trials", len(cells), len(cells) - len(todo), every=0, if_long=hint)
        queue.work(todo, do, on_settled=progress.advance)
        if not concludes:
            return None

        ranked = sorted(
            queue.values(), key=lambda pair: (-(pair[1] or -1), grid.index(dict(pair[0])))
        )
        if not ranked or (best := ranked[0][1]) is None:
            raise InputError(f"No trial finished. {queue.error(cells[0]) or ''}")
        chance, error = ndcg_by_chance(cases.sizes, dataset.review[cases.targets])
        # The best of many cells beats chance by luck alone, so the bar rises with their number.
        beats_chance = best > chance + error * NormalDist().inv_cdf(1 - 0.05 / len(ranked))
        kept = [pair for pair in ranked if pair[1] is not None][:_KEPT_CELLS]
        tags = {"cells": json.dumps(kept), "beats_chance": beats_chance}
        tags |= {f"best_{name}": value for name, value in ranked[0][0].items()}
        run.log(tags=tags, metrics={f"best_validation_{OBJECTIVE}": best, "chance": chance})
        with tempfile.TemporaryDirectory() as folder:
            save_figure(heat_map(name, space, ranked, chance), Path(folder) / "heat_map.png")
            run.log_folder(Path(folder))
    if not beats_chance:
        log.warning(
            f"The best cell ({best:.4f}) is no better than chance ({chance:.4f}, standard error "
            f"{error:.4f}). Its settings may be noise: try more --epochs, or more data."
        )
    failed = sum(queue.error(cell) is not None for cell in todo)
    return Findings(
        run.id,
        dataset.name,
        dataset.synthetic,
        base.settings.model,
        ranked,
        chance,
        beats_chance,
        failed,
    )


def describe(cell: Cell) -> str:
    return ", ".join(f"{name} {value}" for name, value in cell.items())
