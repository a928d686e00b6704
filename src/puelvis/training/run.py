"""One run: choose the epochs on validation, refit, and score test once. It knows no tracker."""

import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from puelvis.core.console import Progress
from puelvis.core.errors import InputError, log
from puelvis.core.settings import Hardware, Settings
from puelvis.models.kernels import check_precision
from puelvis.sampling.diagnostics import diagnose
from puelvis.training.callbacks import CurveLogger, SaveEpoch, SelectEpoch, StartWarm, StopOnSigterm
from puelvis.training.checkpoint import Checkpoint, FitState
from puelvis.training.datamodule import Phase, PhotoDataModule
from puelvis.training.job import Hooks, Job, Result, WarmStart
from puelvis.training.module import ScorerModule
from puelvis.training.resolve import speed_hint
from puelvis.training.resources import CostMeter, add_costs, free_memory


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
        fitted=module.fitted(),
    )


def data_for(job: Job, phase: Phase) -> PhotoDataModule:
    data = PhotoDataModule(job.dataset, phase=phase, **job.protocol.given())
    data.split = job.split
    return data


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


def fit(
    settings: Settings,
    data: PhotoDataModule,
    epochs: int,
    hardware: Hardware | None = None,
    hooks: Hooks | None = None,
    start: WarmStart | None = None,
) -> tuple[ScorerModule, FitState]:
    """Train for `epochs`, unless validation stops it sooner. An older model may `start` it."""
    hooks, hardware = hooks or Hooks(), hardware or Hardware()
    path = hooks.folder and hooks.folder / f"{data.phase}.safetensors"
    resumed = Checkpoint.load(path) if path else None
    state = resumed.state if resumed else FitState()
    if resumed:
        log.info(f"Resuming {data.phase} after epoch {state.epochs}.")

    meter = CostMeter(hardware.device, state.cost)
    with _quietly(), torch.random.fork_rng(devices=[]), meter:
        module = ScorerModule(settings)
        module.build(data, prepare=not (resumed or start))
        warm = [StartWarm(start, module)] if start else []
        if resumed:
            module.load_weights(resumed.weights)

        validates = data.validation_cases is not None
        theirs = _for_phase(hooks.callbacks, validates)
        selection = SelectEpoch(state, meter, hooks.best_weights, any(map(_monitors, theirs)))
        label = f"{data.dataset.label} {settings.model}+{settings.sampler}, {data.phase} epochs"
        progress = Progress(label, epochs, state.epochs, if_long=speed_hint(settings))
        saving = SaveEpoch(state, progress, path, resumed)
        curves = hooks.log_curves and CurveLogger(hooks.log_curves, data.phase)
        del resumed
        # A model that reads the user's photos is of use untrained, and training may harm it.
        tries_untrained = validates and settings.epochs is None and module.scorer.reads_history
        trainer = _trainer(
            hardware,
            max_epochs=epochs,
            precision=settings.precision,
            callbacks=[selection, saving, *warm, *theirs],
            logger=curves or (bool(theirs) and DummyLogger()),
            num_sanity_val_steps=int(tries_untrained and not state.best),
        )
        # All randomness derives from (seed, epoch), so the number is all that the loop needs.
        counted: Any = trainer.fit_loop.epoch_progress.current
        counted.processed = counted.completed = state.epochs
        if epochs and not state.finished:
            if settings.is_mixed:
                check_precision(trainer.strategy.root_device.type)
            trainer.fit(module, data)
        elif validates and not state.best:
            trainer.validate(module, data, verbose=False)
        if not state.finished:
            state.cost = meter.read()
    # The trainer and the optimiser refer to each other, and would hold their memory for long.
    for optimiser in trainer.optimizers:
        optimiser.state.clear()
    module.zero_grad()
    return module.eval(), state


def _for_phase(callbacks: Sequence[pl.Callback], validates: bool) -> list[pl.Callback]:
    """Leave out what would miss its metric, and start each phase's average of weights afresh."""
    averaging = (stock.WeightAveraging, stock.StochasticWeightAveraging)
    return [
        copy.deepcopy(callback) if isinstance(callback, averaging) else callback
        for callback in callbacks
        if validates or not _monitors(callback)
    ]


def _monitors(callback: pl.Callback) -> bool:
    """Whether it watches a metric of validation."""
    return str(getattr(callback, "monitor", "")).startswith("val_")


def test(module: ScorerModule, hardware: Hardware) -> None:
    """Rank the test cases on one device, which leaves them in `module.test_cases`."""
    with _quietly():
        trainer = _trainer(Hardware(accelerator=hardware.accelerator), logger=False)
        trainer.test(module, module.data, verbose=False)


def _trainer(hardware: Hardware, **options: Any) -> pl.Trainer:
    alone, device = hardware.processes == 1, hardware.device
    if not alone:
        options["callbacks"].append(StopOnSigterm())

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in options.get("callbacks", ()))

    return pl.Trainer(
        accelerator=device,
        devices=hardware.devices,
        num_nodes=hardware.nodes,
        strategy="auto" if alone else DDPStrategy(broadcast_buffers=False),
        # Left to itself, Lightning takes the workers of one cluster job for one training.
        plugins=[LightningEnvironment()] if alone else None,
        deterministic="warn" if device == "cuda" else None,
        enable_checkpointing=has(stock.Checkpoint),
        enable_progress_bar=has(stock.ProgressBar),
        enable_model_summary=False,
        use_distributed_sampler=False,
        inference_mode=False,
        **options,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide Lightning's advice on our own Trainers, and leave it on for anyone else's."""
    names = ("pytorch_lightning", "lightning_fabric")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            for logger in levels:
                logger.setLevel(logging.ERROR)
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
