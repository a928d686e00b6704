"""The Trainer's flags, callbacks and tools, on our module and data."""

import math
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning import callbacks as stock
from pytorch_lightning.tuner import Tuner
from runs import TOY, train
from torch.optim.swa_utils import get_ema_avg_fn

from puelvis import InputError, PhotoDataModule, RankingModule
from puelvis.models import kernels
from puelvis.training.optimiser import clip_gradients

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Rates(pl.Callback):
    """Notes the rate of each step, and the rate after the last."""

    def __init__(self):
        self.used = []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.used.append(optimizer.param_groups[0]["lr"])

    def on_train_end(self, trainer, module):
        self.last = trainer.optimizers[0].param_groups[0]["lr"]


def trainer_with(*callbacks, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    saves = any(isinstance(callback, stock.ModelCheckpoint) for callback in callbacks)
    usual = quiet | {"max_epochs": 2, "enable_checkpointing": saves, "num_sanity_val_steps": 0}
    return pl.Trainer(callbacks=list(callbacks), **usual | options)


def toy_data():
    return PhotoDataModule(TOY, min_user_photos=1)


def fit(model, *callbacks, path=None, **options):
    is_name = isinstance(model, str)
    module = RankingModule(model, dim=8, batch_size=20, lr=0.01) if is_name else model
    trainer = trainer_with(*callbacks, **options)
    trainer.fit(module, toy_data(), ckpt_path=path)
    return module, trainer


def cosine(steps):
    return [0.01 * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"limit_train_batches": 0.25},
        {"limit_train_batches": 3},
        {"max_epochs": -1, "max_steps": 13},
        {"max_epochs": 9, "max_steps": 6},
        {"accumulate_grad_batches": 4, "limit_train_batches": 8},
    ],
)
def test_the_rate_is_a_cosine_over_the_trainers_steps(options):
    _, trainer = fit("brie", rates := Rates(), **options)
    assert rates.used == pytest.approx(cosine(trainer.estimated_stepping_batches))
    assert rates.last == 0


def test_the_rate_ends_at_0_under_a_changing_accumulation():
    fit("brie", rates := Rates(), stock.GradientAccumulationScheduler({0: 4, 1: 2}))
    assert rates.last == 0 < min(rates.used)


@pytest.mark.parametrize("own", [{}, {"max_epochs": 2}])
def test_a_finished_checkpoint_learns_under_a_longer_trainer(own):
    _, trainer = fit(RankingModule("brie", dim=8, batch_size=20, lr=0.01, **own))
    trainer.save_checkpoint("two.ckpt")
    loaded = RankingModule.load_from_checkpoint("two.ckpt")
    _, longer = fit(loaded, rates := Rates(), path="two.ckpt", max_epochs=4)
    assert rates.used == pytest.approx(cosine(longer.global_step)[trainer.global_step :])

    loaded = RankingModule.load_from_checkpoint("two.ckpt")
    fit(loaded, rates := Rates(), max_epochs=1)
    assert rates.last == pytest.approx(0.005 if own else 0)


@pytest.mark.parametrize("model", ["elvis", "taste"])
def test_resuming_in_the_middle_of_an_epoch_goes_on_from_that_batch(model):
    saver = stock.ModelCheckpoint("kept", "{step}", every_n_train_steps=1, save_top_k=-1)
    whole, trainer = fit(model, saver, all_rates := Rates())
    per_epoch = trainer.global_step // 2
    for step in (3, per_epoch, per_epoch + 2):
        resumed, again = fit(model, rates := Rates(), path=f"kept/step={step}.ckpt")
        assert rates.used == all_rates.used[step:]
        assert math.isfinite(again.callback_metrics["train_loss"])
        # Taste encodes the users' photos anew, with the weights of that moment.
        tolerance = 0.02 if model == "taste" and step != per_epoch else 0
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("by_value", [False, True])
def test_clipping_is_torchs_with_sparse_gradients_too(by_value):
    gradients = []
    for sparse in (True, False):
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Embedding(5, 3, sparse=sparse), torch.nn.Linear(3, 2))
        net(torch.tensor([1, 1, 4])).square().sum().backward()
        if sparse:
            clip_gradients(net.parameters(), 0.1, by_value=by_value)
        else:
            clip = torch.nn.utils.clip_grad_value_ if by_value else torch.nn.utils.clip_grad_norm_
            clip(net.parameters(), 0.1)
        gradients.append([parameter.grad.to_dense() for parameter in net.parameters()])
    torch.testing.assert_close(*gradients)


def test_the_trainer_clips_the_gradients():
    class Norms(pl.Callback):
        def on_train_batch_end(self, trainer, module, *others):
            gradients = [parameter.grad.to_dense() for parameter in module.parameters()]
            self.last = float(torch.nn.utils.get_total_norm(gradients))

    fit("elvis", norms := Norms(), gradient_clip_val=1e-3, max_epochs=1)
    assert norms.last == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
@pytest.mark.parametrize("model", ["elvis", "brie", "taste", "centroid"])
def test_other_precisions_train_the_same_model_and_judge_it_as_it_is_served(model, precision):
    (_, usual), (module, trainer) = (fit(model, precision=p) for p in ("32-true", precision))
    losses = (float(each.callback_metrics.get("train_loss", 0)) for each in (usual, trainer))
    assert next(losses) == pytest.approx(next(losses), rel=0.02)
    tested = trainer.test(module, toy_data(), verbose=False)
    trainer.save_checkpoint("kept.ckpt")
    loaded = RankingModule.load_from_checkpoint("kept.ckpt")
    (plain,) = trainer_with().test(loaded, toy_data(), verbose=False)
    assert tested[0] == pytest.approx(plain)
    assert module.explainer(toy_data()).explain("3", "1")


def test_a_precision_that_cannot_work_names_one_that_does():
    with pytest.raises(InputError, match='Use precision="bf16-mixed"'):
        fit("elvis", precision="bf16-true")
    with pytest.raises(InputError, match="to the Trainer"):
        fit(RankingModule("elvis", precision="bf16-mixed"))


@pytest.mark.parametrize("seconds", [0.5, 9])
def test_bf16_is_warned_of_where_it_is_slower(seconds, monkeypatch, caplog):
    monkeypatch.setattr(kernels, "_product_seconds", {"bfloat16": seconds, "float32": 1}.get)
    result = train(model="elvis", preset="paper", precision="bf16-mixed")
    assert ("is slower here" in caplog.text) == (seconds > 1)
    assert "precision bf16-mixed (published: 32-true)" in result.job.tags["departures_from_paper"]
    assert train(model="elvis", preset="paper").settings["precision"] == "32-true"


@pytest.mark.parametrize("model", ["elvis", "taste"])
def test_weight_averaging_gives_the_mean_of_the_steps(model):
    class Weights(pl.Callback):
        seen = []  # noqa: RUF012

        def on_train_batch_end(self, trainer, module, *others):
            self.seen.append(module.scorer.hidden.weight.detach().clone())

    module, _ = fit(model, Weights(), averaging := stock.WeightAveraging())
    torch.testing.assert_close(module.scorer.hidden.weight, torch.stack(Weights.seen).mean(0))
    assert not hasattr(averaging._average_model.module, "data")


@pytest.mark.parametrize(
    "callback",
    [
        lambda: stock.WeightAveraging(avg_fn=get_ema_avg_fn(0.9)),
        lambda: stock.StochasticWeightAveraging(0.005, swa_epoch_start=1),
        lambda: stock.EarlyStopping("val_auc", mode="max"),
        lambda: stock.ModelCheckpoint(monitor="val_auc", mode="max"),
        stock.LearningRateMonitor,
        stock.TQDMProgressBar,
        stock.ModelSummary,
        stock.DeviceStatsMonitor,
    ],
)
def test_stock_callbacks_work_in_both_phases_of_train(callback):
    untrained = train(epochs=0).fitted.scorer.photos.weight
    result = train(epochs=None, max_epochs=16, batch_size=500, callbacks=[callback()])
    assert not torch.allclose(result.fitted.scorer.photos.weight, untrained)


@pytest.mark.parametrize("share", [0.5, 0.3, 0.9])
def test_a_share_of_the_batches_is_that_share_of_the_cases(share):
    module, trainer = fit("brie", limit_val_batches=share, limit_test_batches=share, max_epochs=1)
    assert 0 < trainer.callback_metrics["val_auc"] < 1
    trainer.test(module, data := toy_data(), verbose=False)
    some = module.test_cases
    assert len(some) == round(share * len(data.test_cases))
    trainer_with().test(module, data, verbose=False)
    assert len(some.merge(module.test_cases, on=["photo", "above", "counted"])) == len(some)


@pytest.mark.parametrize(
    "options",
    [
        {"fast_dev_run": True},
        {"overfit_batches": 2},
        {"val_check_interval": 0.5},
        {"limit_val_batches": 0},
        {"reload_dataloaders_every_n_epochs": 1},
        {"detect_anomaly": True, "deterministic": True, "max_epochs": 1},
    ],
)
def test_other_flags_train(options):
    try:
        _, trainer = fit("elvis", **options)
    finally:
        torch.use_deterministic_algorithms(False)
    assert 0 < trainer.callback_metrics["train_loss"] < 2


def test_the_rate_finders_suggestion_is_used():
    module, trainer = RankingModule("brie", dim=8, batch_size=20), trainer_with(rates := Rates())
    found = Tuner(trainer).lr_find(module, datamodule=toy_data(), num_training=30)
    assert len(set(found.results["lr"])) > 12
    trainer.fit(module, toy_data())
    assert rates.used[0] == module.hparams.lr == found.suggestion()
    assert (rates.last, len(rates.used)) == (0, trainer.estimated_stepping_batches)

    finder = stock.LearningRateFinder(num_training_steps=30)
    fit(RankingModule("brie", dim=8, batch_size=20), finder, rates := Rates())
    assert rates.used[0] == finder.optimal_lr.suggestion() > rates.used[1] > 0.9 * rates.used[0]


def test_the_batch_size_finders_choice_is_used():
    module, trainer = RankingModule("brie", dim=8), trainer_with()
    data = PhotoDataModule(TOY, batch_size=100)
    size = Tuner(trainer).scale_batch_size(module, datamodule=data, init_val=8, max_trials=2)
    trainer.fit(module, data)
    assert trainer.num_training_batches == np.ceil(len(data.train) / size) > 3


@pytest.mark.slow
def test_spawned_processes_hand_their_weights_back():
    saver = stock.ModelCheckpoint("kept")
    module, _ = fit("taste", saver, strategy="ddp_spawn", devices=2, accelerator="cpu")
    loaded = RankingModule.load_from_checkpoint(next(Path("kept").iterdir()))
    picks = (each.explainer(toy_data()).explain("3", "1") for each in (module, loaded))
    assert next(picks) == next(picks)
