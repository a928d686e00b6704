"""`puelvis.train`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback

from puelvis.core.devices import device_for
from puelvis.core.section import sort_keywords
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.explainer import saved
from puelvis.io.options import TableOptions
from puelvis.studies.workspace import Workspace, as_interrupted
from puelvis.training.fit import Watchers
from puelvis.training.job import Job
from puelvis.training.resolve import with_model
from puelvis.training.result import Result
from puelvis.training.run import run

log = logging.getLogger(__name__)


def train(
    dataset: Dataset | str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    all_data: bool = False,
    track: bool = True,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Result:
    """Fit a model, choosing its epochs on validation, and score it on test once.

    Args:
        dataset: A `Dataset`, or its folder.
        out: Save the model in this folder.
        all_data: Refit on every photo, and skip the test.
        track: Record an MLflow run and keep checkpoints. Without it, only `out` is written.
        callbacks: Lightning callbacks of your own, for each phase of fitting.
        **settings: Any flag of `puelvis train`, with underscores. `model`, `sampler` and `loss`
            take a name or a class, and `set={"loss.margin": 0.5}` gives a plug-in's own settings.

    Returns:
        The `metrics`, their `intervals`, the ranked `cases`, an `explainer` and the `run_id`.
    """
    asked, protocol, hardware, table_options = sort_keywords(
        settings, Settings, Protocol, Hardware, TableOptions
    )
    asked, out = with_model(asked), Path(out) if out else None
    device_for(hardware.accelerator, hardware.devices)
    watchers = Watchers(callbacks=callbacks)

    def plan() -> Job:
        data = (
            dataset if isinstance(dataset, Dataset) else load_dataset(Path(dataset), table_options)
        )
        goal = "all-data" if all_data else "test"
        job = Job(data, make_split(data, protocol), asked, protocol, goal, hardware)  # type: ignore[arg-type]
        return as_interrupted(job) if track else job

    if hardware.is_follower:
        logging.getLogger("puelvis").setLevel(logging.ERROR)
        job = plan()
        return run(job, replace(watchers, folder=Workspace.of(job).folder if track else None))
    if out:
        saved.check_target(out)
    if track:
        from puelvis.studies.tracked import failure_recorded, run_job
        from puelvis.tracking.store import Store

        store = Store(may_be_down=True)
        with failure_recorded(store, Path(getattr(dataset, "name", None) or str(dataset)).name):
            leaks = _announce(job := plan())
        result = run_job(job, store, out, {"identical_vectors": leaks}, watchers)
    else:
        _announce(job := plan())
        result = run(job, watchers)
        if out:
            saved.save(result.model, out)
    for doubt in result.doubts():
        log.warning(doubt)
    return result


def _announce(job: Job) -> int:
    log.info(f"Training {job.name}. Settings: {job.settings.summary()}.")
    log.info(f"Departures from the paper: {job.tags['departures_from_paper']}.")
    return count_leaks(job.dataset, job.split)
