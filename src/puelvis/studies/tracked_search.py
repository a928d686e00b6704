"""A search whose trials are MLflow runs, and which any number of workers share and resume."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from puelvis.compat.runs_0_1 import as_first_released, first_key
from puelvis.core.hashing import digest
from puelvis.report.figures import save_figure, search_figure
from puelvis.studies.findings import OBJECTIVE, SearchResult
from puelvis.studies.space import Cell, describe
from puelvis.studies.storage import SharedStudies, Studies
from puelvis.studies.tracked import failure_recorded, run_trial
from puelvis.studies.tune import METRIC, SearchJob, conclude, run_trials
from puelvis.studies.tuned import findings_tags
from puelvis.studies.workers import helpers
from puelvis.tracking.run import tracked
from puelvis.tracking.store import Store
from puelvis.training.callbacks import Observer
from puelvis.training.job import Job


def search_tracked(search: SearchJob, storage: str | None, workers: int) -> SearchResult:
    with helpers(workers - 1, partial(_work, search, storage, is_helper=True)):
        result = _work(search, storage)
    assert result is not None
    return result


def _work(
    search: SearchJob, storage: str | None, *, is_helper: bool = False
) -> SearchResult | None:
    store, studies = Store(), SharedStudies(storage)
    with failure_recorded(store, search.data.name, unless=is_helper):
        base, study = _study(search, search.base(), studies, store)
    queue, space = search.queue(study, studies), search.space

    def trial(job: Job, cell: Cell, observer: Observer) -> float:
        # A worker may have died between finishing its run and saying so in the queue.
        if finished := store.finished(job.key):
            return float(finished.data.metrics[OBJECTIVE])
        return run_trial(job, store, run.id, observer, f"{describe(cell)} ({job.method})")[METRIC]

    with ExitStack() as stack:
        name = f"search: {base.method} on {base.dataset.label}"
        tags = base.tags | {"kind": "search", "job": study}
        with queue.lock():
            run = stack.enter_context(tracked(store, name, tags, queue.run_id, queue.remember_run))
        run.log(params={name: v for name, v in base.params.items() if name not in space.axes})
        run.log_dataset(base.dataset)
        run_trials(search, base, queue, trial, is_helper=is_helper)
        if is_helper:
            return None

        found = conclude(search, base, queue)
        tags = findings_tags(base.dataset, found.cells) | {"beats_chance": found.beats_chance}
        tags |= {f"best_{name}": value for name, value in found.cells[0][0].items()}
        # Under its trials' name too, so that it shows in their column.
        best = dict.fromkeys([OBJECTIVE, f"best_{OBJECTIVE}"], found.value)
        tags["mlflow.note.content"] = found.heading
        run.log(tags=tags, metrics=best | {"chance": found.chance})
        with tempfile.TemporaryDirectory() as folder:
            figure = search_figure(name, space.as_json(), found.cells, found.chance)
            file = "trials.png" if space.has_ranges else "heat_map.png"
            save_figure(figure, Path(folder, file))
            run.log_folder(Path(folder))
    return replace(found, run_id=run.id)


def _study(search: SearchJob, base: Job, studies: Studies, store: Store) -> tuple[Job, str]:
    """Return the study to go on with, and its first job. One whose run was deleted is left."""

    def name(key: str) -> str:
        pruner, by = search.options.pruner, search.options.search
        how = [bool(pruner)] if by == "random" and pruner in (None, "median") else [pruner, by]
        named = digest(key, search.space.as_json(), *how)
        return f"tune-{base.dataset.name}-{base.settings.model}-{named}"

    def is_deleted(study: str) -> bool:
        run_id = (studies.attributes(study) or {}).get("run_id")
        return bool(run_id and not store.active(run_id))

    for job in (base, as_first_released(base)):
        old = (key := first_key(job)) and name(key)
        if old and studies.attributes(old) and not is_deleted(old):
            return job, old
    fresh = (name(base.key) + (f"-{number}" if number > 1 else "") for number in count(1))
    return base, next(study for study in fresh if not is_deleted(study))
