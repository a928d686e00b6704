"""One run: choose the epochs on validation, refit, and score test once. It knows no tracker."""

import logging
from dataclasses import replace

from puelvis.core.errors import InputError
from puelvis.sampling.diagnostics import diagnose
from puelvis.training.datamodule import Phase, PhotoDataModule
from puelvis.training.fit import fit, test
from puelvis.training.job import Hooks, Job
from puelvis.training.module import ScorerModule
from puelvis.training.resources import add_costs, free_memory
from puelvis.training.result import Fitted, Result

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
    diagnostics = _diagnose(job, module, state.epochs)
    free_memory(job.dataset)
    if job.goal == "test":
        test(module, job.hardware)
    return replace(
        chosen,
        cases=module.test_cases if job.goal == "test" else None,
        diagnostics=diagnostics,
        cost=add_costs(chosen.cost, state.cost),
        losses=chosen.losses | {"train_loss": state.losses},
        fitted=Fitted(module.scorer, module.weights(), data.train, data.fold, module.encoded),
    )


def data_for(job: Job, phase: Phase) -> PhotoDataModule:
    return PhotoDataModule.on_split(job.dataset, job.split, job.protocol, phase)


def _choose_epochs(job: Job, hooks: Hooks | None) -> Result:
    if job.settings.epochs is not None:
        return Result(job, job.settings.epochs)
    if job.start:  # The older model has read the validation photos.
        return Result(job, job.start.epochs)
    if job.skips_epochs:
        return Result(job, 0)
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
    module, state = fit(settings, data, epochs, job.hardware, hooks)
    diagnostics = _diagnose(job, module, state.epochs) if job.goal == "trial" else {}
    data.release()
    losses = {"select_loss": state.losses}
    return Result(job, state.best_epoch, None, state.best, diagnostics, losses, cost=state.cost)


def _diagnose(job: Job, module: ScorerModule, epochs: int) -> dict[str, float]:
    if not job.is_trained:
        return {}
    module.show_sampler_the_model(epochs)
    diagnostics = diagnose(job.dataset, module.data.batcher)
    module.data.release()
    return diagnostics
