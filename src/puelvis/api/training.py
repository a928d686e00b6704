"""`puelvis.train`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from puelvis.api.command import PYTHON_ONLY, with_options
from puelvis.core.errors import InputError, log
from puelvis.core.settings import Hardware, Protocol, Settings, sort_keywords
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.split import count_leaks, make_split
from puelvis.io.files import StrPath, as_path, optional_path
from puelvis.io.tables import TableOptions
from puelvis.site.model.folder import check_target
from puelvis.site.model.model import Policy

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    from puelvis.training.job import Job, Result


@with_options(Settings, Protocol, Hardware, TableOptions, Policy)
def train(
    dataset: Dataset | StrPath,
    *,
    out: StrPath | None = None,
    all_data: bool = False,
    from_: StrPath | None = None,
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
    from puelvis.site.edits.sources import local_model
    from puelvis.site.edits.trained import ModelMaker, Moderation, go_on_from
    from puelvis.site.explainer import Explainer
    from puelvis.studies.tracked import Workspace, failure_recorded, run_job, with_original_recipe
    from puelvis.training.job import Hooks, Job
    from puelvis.training.resolve import with_model

    asked, protocol, hardware, table_options, policy = sort_keywords(
        settings, Settings, Protocol, Hardware, TableOptions, Policy
    )
    if register and not track:
        raise InputError("Only a tracked run can be registered. Leave out --no-track.")
    with_model(asked)
    hardware = hardware.checked()
    if out:
        check_target(as_path(out))
    older = local_model(str(from_)) if from_ else None
    store = registry = named = None
    if track and not hardware.is_follower:
        from puelvis.tracking.store import Store

        store = Store(may_be_down=not register)
    if register:
        from puelvis.site.registry.versions import Registry

        registry = Registry(store)
        named = registry.record(registry.check(register))
    moderation = Moderation(optional_path(out), older, policy, restore, named)
    if hardware.is_follower:
        log.setLevel(logging.ERROR)

    name = dataset.name if isinstance(dataset, Dataset) else as_path(dataset).name
    with failure_recorded(store, name):
        data = moderation.admit(load_dataset(dataset, table_options))
        split = make_split(data, protocol)
        job = Job(data, split, asked, protocol, "all-data" if all_data else "test", hardware)
        if older:
            job = go_on_from(older, job, afresh=moderation.starts_afresh)
        elif track:
            job = with_original_recipe(job)
        job = _adapt_to_data(job, saves=bool(out or register))
        _announce(job)
        tags = {"identical_vectors": count_leaks(data, job.split)}
    if hardware.is_follower:
        folder = Workspace.of(job).folder if track else None
        return run_job(job, None, hooks=Hooks(folder, callbacks=callbacks))

    maker = ModelMaker(moderation, saves=bool(out))
    # Nobody serves `random`, and a catalogue would be nearly all of its run's size.
    log_model = maker.log if register or job.settings.model != "random" else None
    result = run_job(job, store, tags=tags, hooks=Hooks(callbacks=callbacks), log_model=log_model)
    if out or older:  # The older model is read now, while it is sure to be there.
        maker.model(result)
    if registry and register:
        version = registry.register(result.run_id or "", register, maker.model(result).record)
        result.registered = version.uri
    for doubt in result.doubts():
        log.warning(doubt)
    result.saved = str(out) if out else None
    result.make_explainer = lambda: Explainer(maker.model(result))
    return result


def _adapt_to_data(job: "Job", *, saves: bool) -> "Job":
    """Skip a test for which the data has no case, unless the user evidently came for the test."""
    name, filters = job.dataset.name, {"min_user_photos", "min_candidates"}
    if not job.dataset.has_users and job.plug_ins["model"].reads == "id":
        raise InputError(
            f"{job.settings.model} learns a vector for each user, and {name} names no users. "
            "Leave out --model."
        )
    is_unasked = saves and not filters & job.protocol.given().keys()
    may_skip = job.has_few_repeat_users or job.start or is_unasked
    is_usual = job.goal == "test" and job.protocol.scenario == "in-matrix"
    if not (may_skip and is_usual) or job.has_test_cases():
        return job
    if job.start:
        log.warning("No case is new to the older model, so there is no test, as with --all-data.")
    elif job.has_few_repeat_users:
        log.info(f"{name} has too few users of several items for a test, so all photos are used.")
    else:
        log.warning(
            f"No test case of {name} passes the filters, so there is no test, as with --all-data. "
            "To have one, lower --min-user-photos or --min-candidates."
        )
    return replace(job, goal="all-data")


def _announce(job: "Job") -> None:
    from puelvis.training.resolve import unused

    log.info(f"Training {job.name}. Settings: {job.settings.summary()}.")
    if job.goal == "test":  # Only a test's figures could be taken for the paper's.
        log.info(f"Departures from the paper: {job.tags['departures_from_paper']}.")
    if names := unused(job.asked, job.settings):
        log.warning(f"This run makes no use of {', '.join(names)}.")
