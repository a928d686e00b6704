"""`puelvis.train`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from puelvis.api.command import PYTHON_ONLY, with_options
from puelvis.api.inputs import loaded
from puelvis.core.config import sort_keywords
from puelvis.core.errors import InputError
from puelvis.core.settings import Hardware, Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.io.files import as_path, optional_path
from puelvis.io.options import TableOptions
from puelvis.site.model import storage
from puelvis.site.model.folder import check_target
from puelvis.site.model.policy import Policy

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from puelvis.site.model.record import Record
    from puelvis.training.fit import Hooks
    from puelvis.training.job import Job
    from puelvis.training.result import Result

log = logging.getLogger(__name__)


@with_options(Settings, Protocol, Hardware, TableOptions, Policy)
def train(
    dataset: Dataset | str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    all_data: bool = False,
    from_: str | PathLike[str] | None = None,
    register: str | None = None,
    restore: bool = False,
    track: bool = True,
    callbacks: Annotated[Sequence["Callback"], PYTHON_ONLY] = (),
    **settings: Any,
) -> "Result":
    """Fit a model, choosing its epochs on validation, and score it on test once.

    Args:
        dataset: A dataset's folder or table, or a published city. From Python, also a `Dataset`.
        out: Save the model in this folder. A model there passes on its moderation and its policy.
        all_data: Refit on every photo, and skip the test.
        from_: Go on from this model, with its settings too: a folder, or "models:/NAME@ALIAS".
        register: Add the model to MLflow's registry, as "NAME" or "NAME@ALIAS". It obeys the
            moderation of that name.
        restore: Bring back what was taken down from the older model.
        track: Record an MLflow run and keep checkpoints. Without it, only `out` is written.
        callbacks: Lightning callbacks of your own, for each phase of fitting.
        **settings: Any other flag of `puelvis train`, with underscores. `model`, `sampler` and
            `loss` take a name or a class, and `set={"loss.margin": 0.5}` gives their own settings.

    Returns:
        The `metrics`, their `intervals`, the ranked `cases`, an `explainer` and the `run_id`.
    """
    from puelvis.core.devices import device_for
    from puelvis.site.edits.retraining import Moderation
    from puelvis.site.edits.sources import local_model
    from puelvis.studies.workspace import Workspace, as_interrupted
    from puelvis.training.fit import Hooks
    from puelvis.training.job import Job
    from puelvis.training.resolve import with_model
    from puelvis.training.run import run

    asked, protocol, hardware, table_options, policy = sort_keywords(
        settings, Settings, Protocol, Hardware, TableOptions, Policy
    )
    if register and not track:
        raise InputError("Only a tracked run can be registered. Leave out --no-track.")
    with_model(asked)
    device_for(hardware.accelerator, hardware.devices)
    if out:
        check_target(as_path(out))
    older = local_model(str(from_)) if from_ else None
    named = _record_of(register) if register else None
    moderation = Moderation(optional_path(out), older, policy, restore, named)
    hooks = Hooks(callbacks=callbacks)

    def plan() -> Job:
        data = moderation.admit(loaded(dataset, table_options))
        job = Job(data, make_split(data, protocol), asked, protocol, "test", hardware)
        job = replace(job, goal="all-data" if all_data else "test", moderation=moderation)
        return _going_on(job, older) if older else as_interrupted(job) if track else job

    if hardware.is_follower:
        logging.getLogger("puelvis").setLevel(logging.ERROR)
        job = plan()
        return run(job, replace(hooks, folder=Workspace.of(job).folder if track else None))
    if track:
        name = dataset.name if isinstance(dataset, Dataset) else as_path(dataset).name
        result = _tracked(plan, name, hooks, bool(out), register)
    else:
        _announce(job := plan())
        result = run(job, hooks)
        if out or older:  # The older model is read now, while it is sure to be there.
            model = result.model
        if out:
            moderation.save(model)
    for doubt in result.doubts():
        log.warning(doubt)
    result.saved = str(out) if out else None
    return result


def _record_of(target: str) -> "Record":
    from puelvis.site.registry.versions import Registry
    from puelvis.tracking.store import Store

    registry = Registry(Store())
    return registry.record(registry.check(target))


def _going_on(job: "Job", older: Path) -> "Job":
    from puelvis.training.run import data_for
    from puelvis.training.warm import WarmStart

    start = WarmStart(storage.load(older), job.dataset)
    asked, split = start.asked(job.asked), start.split(job.protocol)
    job = replace(job, split=split, asked=asked, overrides=start.overrides(asked), start=start)
    cases = data_for(job, "refit").test_cases
    if job.goal == "test" and not job.protocol.counts(cases.user_photos, cases.sizes).any():
        log.warning("No case is new to the older model, so there is no test, as with --all-data.")
        return replace(job, goal="all-data")
    return job


def _tracked(
    plan: Callable[[], "Job"],
    name: str,
    hooks: "Hooks",
    saves: bool,
    register: str | None,
) -> "Result":
    from puelvis.site.registry.versions import Registry
    from puelvis.studies.tracked import failure_recorded, run_job
    from puelvis.tracking.store import Store

    store = Store(may_be_down=not register)
    with failure_recorded(store, name):
        leaks = _announce(job := plan())
    result = run_job(job, store, {"identical_vectors": leaks}, hooks, saves=saves)
    if register:
        version = Registry(store).register(result.run_id or "", register, result.model.record)
        return replace(result, registered=version.uri)
    return result


def _announce(job: "Job") -> int:
    log.info(f"Training {job.name}. Settings: {job.settings.summary()}.")
    log.info(f"Departures from the paper: {job.tags['departures_from_paper']}.")
    return count_leaks(job.dataset, job.split)
