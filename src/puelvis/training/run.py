"""One run: choose the epochs on validation, refit, and score test once. It knows no tracker."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from puelvis.core.devices import device_for
from puelvis.core.errors import InputError
from puelvis.sampling.diagnostics import diagnose
from puelvis.site.model.catalogue import assemble
from puelvis.site.model.model import SavedModel
from puelvis.training.datamodule import Phase, PhotoDataModule
from puelvis.training.fit import Hooks, fit, test
from puelvis.training.job import Job
from puelvis.training.memory import encode_as_saved, free_memory
from puelvis.training.module import RankingModule
from puelvis.training.result import Result

log = logging.getLogger(__name__)


def run(job: Job, hooks: Hooks | None = None) -> Result:
    """Do a job. A trial ends after the select phase, and never reads test."""
    free_memory(job.dataset)
    if job.goal == "trial":
        return _select(job, hooks)
    data = data_for(job, "all" if job.goal == "all-data" else "refit")
    if job.goal == "test":
        data.test_cases.counted(job.protocol)  # Better to learn now that no case is left.
    chosen = _choose_epochs(job, hooks)
    free_memory(job.dataset)
    module, state = fit(job.settings, data, chosen.epochs, job.hardware, hooks, job.start)
    if job.hardware.is_follower:
        return chosen
    diagnostics = _diagnose(job, data)
    free_memory(job.dataset)
    if job.goal == "test":
        test(module, job.hardware)
    return replace(
        chosen,
        cases=module.test_cases if job.goal == "test" else None,
        diagnostics=diagnostics,
        losses=chosen.losses | {"train_loss": state.losses},
        make_model=_model_maker(job, module, chosen.epochs),
    )


def data_for(job: Job, phase: Phase) -> PhotoDataModule:
    return PhotoDataModule.on_split(job.dataset, job.split, job.protocol, phase)


def _choose_epochs(job: Job, hooks: Hooks | None) -> Result:
    if job.settings.epochs is not None:
        return Result(job, job.settings.epochs)
    if job.start:  # The older model has read the validation photos.
        return Result(job, job.start.epochs(job.settings))
    if data_for(job, "select").validation_cases:
        return _select(job, hooks)
    epochs = job.settings.max_epochs
    log.warning(f"{job.dataset.name} has no validation case, so all {epochs} epochs are run.")
    return Result(job, epochs)


def _select(job: Job, hooks: Hooks | None) -> Result:
    data, settings = data_for(job, "select"), job.settings
    if not data.validation_cases:
        raise InputError(f"{job.dataset.name} has no validation case to judge settings on.")
    epochs = settings.max_epochs if settings.epochs is None else settings.epochs
    state = fit(settings, data, epochs, job.hardware, hooks)[1]
    diagnostics = _diagnose(job, data) if job.goal == "trial" else {}
    data.release()
    losses = {"select_loss": state.losses}
    return Result(job, state.best_epoch, None, state.best, diagnostics, losses)


def _diagnose(job: Job, data: PhotoDataModule) -> dict[str, float]:
    diagnostics = diagnose(job.dataset, data.batcher) if job.is_trained else {}
    data.release()
    return diagnostics


def _model_maker(job: Job, module: RankingModule, epochs: int) -> Callable[[str], SavedModel]:
    """Put off the catalogue, which a comparison never needs."""
    scorer, tested, train, fold = module.scorer, module.encoded, module.data.train, module.data.fold

    @cache
    def make(run_id: str) -> SavedModel:
        free_memory(job.dataset)
        device = device_for(job.hardware.accelerator)
        features = job.dataset.features
        encoded = encode_as_saved(scorer, features, device) if tested is None else tested
        projection = job.moderation.projection
        model = assemble(scorer.cpu(), encoded, train, job.dataset, fold, run_id, projection)
        about = model.about | {"epochs": epochs, "trained_photos": len(train)}
        return job.moderation.apply(replace(model, about=about), job.dataset)

    return make
