"""The package from Python: `train`, and the two Lightning classes under a user's own Trainer."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from builders import dataset_of, random_triads, random_vectors
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from runs import train

import puelvis
from puelvis import InputError, PhotoDataModule, RankingModule
from puelvis.sampling.uniform import Uniform

DATASET = dataset_of(random_triads(0))
QUIET = {"enable_progress_bar": False, "enable_model_summary": False}
BARE = QUIET | {"logger": False, "enable_checkpointing": False}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_untracked_training_writes_nothing_and_imports_no_mlflow():
    random_triads(0).to_pickle("frame")
    code = """
import sys, numpy, pandas, puelvis
assert not {"torch", "pandas.plotting._matplotlib"} & set(sys.modules)
frame = pandas.read_pickle("frame")
dataset = puelvis.Dataset.from_frame(frame, numpy.random.rand(len(frame), 8))
result = puelvis.train(dataset, epochs=1, min_user_photos=1, track=False)
assert result.explainer.explain("3", "1") and result.run_id is None
assert not {"mlflow", "optuna"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [path.name for path in Path().iterdir()] == ["frame"]


def test_a_result_reads_well_and_leaves_the_callers_random_numbers_alone():
    torch.manual_seed(5)
    before = torch.get_rng_state()
    result = train(model="elvis", sampler="pu")
    assert torch.equal(before, torch.get_rng_state())
    assert result.metrics["cases"] == result.cases["counted"].sum()
    low, mean, high = result.intervals.loc["auc", ["low", "mean", "high"]]
    assert low < mean == pytest.approx(result.metrics["auc"])
    assert mean < high
    assert "elvis+pu on toy" in repr(result)
    assert "<table" in result._repr_html_()


def test_a_model_that_learnt_nothing_says_so(caplog):
    train(model="elvis", epochs=2)
    assert "no better than chance" in caplog.text
    assert "no better than for the wrong user" in caplog.text


def test_a_misspelt_keyword_names_the_right_one():
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        train(epoch=3)


@pytest.mark.parametrize("model", ["elvis", "taste"])
def test_our_runs_and_a_users_trainer_give_the_same_model(model):
    ours = train(model=model, epochs=3)
    module = RankingModule(model, dim=8)
    data = PhotoDataModule(DATASET, phase="refit", min_user_photos=1)
    trainer = pl.Trainer(max_epochs=3, **BARE)
    trainer.fit(module, data)
    (logged,) = trainer.test(module, data, verbose=False)
    pd.testing.assert_frame_equal(module.test_cases, ours.cases)
    assert logged["test_auc"] == pytest.approx(ours.metrics["auc"])
    assert module.explainer(data).explain("3", "1") == ours.explainer.explain("3", "1")


@pytest.mark.parametrize("model", ["elvis", "taste"])
def test_stock_callbacks_loggers_and_checkpoints_work(model):
    data = PhotoDataModule(DATASET, sampler="pu", min_user_photos=1)
    module, best = (
        RankingModule(model, dim=8, loss="nnpu"),
        ModelCheckpoint(monitor="val_auc", mode="max"),
    )
    stop = EarlyStopping("val_auc", mode="max", patience=2, min_delta=1)
    callbacks = [stop, best, LearningRateMonitor("epoch")]
    trainer = pl.Trainer(max_epochs=20, callbacks=callbacks, logger=CSVLogger("logs"), **QUIET)
    trainer.fit(module, data)
    assert trainer.current_epoch == 3
    curves = pd.read_csv(next(Path("logs").rglob("metrics.csv")))
    assert curves[["train_loss", "val_auc", "val_ndcg_at_10"]].count().tolist() == [3] * 3
    assert "loss.prior: 0.1" in next(Path("logs").rglob("hparams.yaml")).read_text()

    assert torch.load(best.best_model_path, weights_only=True)["hyper_parameters"]["dim"] == 8
    loaded = RankingModule.load_from_checkpoint(best.best_model_path)
    fresh = PhotoDataModule(DATASET, min_user_photos=1)
    (again,) = pl.Trainer(**BARE).validate(loaded, fresh, verbose=False)
    assert again["val_auc"] == pytest.approx(curves["val_auc"].max())
    assert pl.Trainer(**BARE).test(loaded, fresh, verbose=False) == trainer.test(
        module, data, ckpt_path="best", verbose=False
    )


def test_lightnings_own_resume_equals_an_unbroken_run():
    def fit(path=None, **options):
        module = RankingModule("brie", dim=8)
        trainer = pl.Trainer(max_epochs=4, logger=False, **QUIET, **options)
        trainer.fit(module, PhotoDataModule(DATASET), ckpt_path=path)
        return module.state_dict()

    whole = fit(callbacks=[ModelCheckpoint("kept", "{epoch}", save_top_k=-1)])
    torch.testing.assert_close(fit("kept/epoch=1.ckpt"), whole, atol=0, rtol=0)


def test_a_module_refuses_data_with_other_users():
    module, trainer = RankingModule("elvis", dim=8), pl.Trainer(max_epochs=1, **BARE)
    trainer.fit(module, PhotoDataModule(DATASET))
    table = random_triads(0)
    renamed = dataset_of(table.assign(user="x" + table["user"]), random_vectors(len(table)))
    with pytest.raises(InputError, match="other users"):
        trainer.test(module, PhotoDataModule(renamed, min_user_photos=1))


def test_a_model_without_weights_fits_and_tests_too():
    module, data = (
        RankingModule("centroid"),
        PhotoDataModule(DATASET, phase="refit", min_user_photos=1),
    )
    trainer = pl.Trainer(max_epochs=1, **BARE)
    trainer.fit(module, data)
    (logged,) = trainer.test(module, data, verbose=False)
    assert logged["test_auc"] == pytest.approx(train(model="centroid").metrics["auc"])


def test_a_model_that_is_saved_in_float16_is_tested_in_it(monkeypatch):
    whole = train(model="elvis")
    assert whole.model.encoded.dtype == np.float32
    monkeypatch.setattr("puelvis.training.resources.HALVED_FROM", 100)
    halved = train(model="elvis")
    assert halved.model.encoded.dtype == np.float16
    assert np.array_equal(halved.model.encoded, whole.model.encoded.astype(np.float16))
    assert halved.metrics["auc"] == pytest.approx(whole.metrics["auc"], abs=0.005)


def test_a_large_dataset_is_validated_a_few_items_at_a_time_with_the_same_result(monkeypatch):
    whole = train(epochs=None, max_epochs=2)
    for name in ("LARGE", "_PHOTOS_AT_ONCE"):
        monkeypatch.setattr(f"puelvis.training.resources.{name}", 50)
    assert train(epochs=None, max_epochs=2).validation == pytest.approx(whole.validation)


def test_a_runs_cost_includes_its_sampler_and_no_earlier_run():
    class Dear(Uniform):
        def fit(self, train):
            held, until = np.ones(300_000_000, np.uint8), time.process_time() + 0.5
            while time.process_time() < until:
                time.sleep(held[0] * 1e-5)

    dear, cheap = train(sampler=Dear).metrics, train().metrics
    assert dear["train_seconds"] > 0.5
    assert dear["peak_memory_mb"] > cheap["peak_memory_mb"] + 250


def test_the_module_holds_no_float64_which_apples_gpus_lack():
    module, types = RankingModule("taste", dim=8), set()
    pl.Trainer(max_epochs=1, **BARE).fit(module, PhotoDataModule(DATASET))
    module._apply(lambda tensor: types.add(tensor.dtype) or tensor)
    assert types == {torch.float32}


def test_data_without_repeat_users_trains_at_once_without_lightning():
    code = """
import sys, numpy, pandas, puelvis
frame = pandas.DataFrame({"user": range(60), "item": [*"abc"] * 20, "photo": range(60)})
dataset = puelvis.Dataset.from_frame(frame, numpy.random.rand(60, 8))
result = puelvis.train(dataset, out="m", track=False)
assert "fewer than 20 users" in str(result) and result.metrics == {}
assert result.explainer.explain("new", "a", vectors=dataset.features[:1])[0].personalised
assert not {"pytorch_lightning", "torchmetrics", "mlflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_model_is_saved_although_the_filters_leave_no_case(caplog):
    sparse = dataset_of(random_triads(0, users=100))
    with pytest.raises(InputError, match="--min-user-photos"):
        puelvis.train(sparse, epochs=1, track=False)
    assert puelvis.train(sparse, epochs=1, track=False, out="m").metrics == {}
    assert "there is no test" in caplog.text


def test_a_model_of_too_few_users_starts_afresh_once_there_are_enough():
    puelvis.train(DATASET.subset(DATASET.user < 5), track=False, all_data=True, out="m")
    assert puelvis.train(DATASET, track=False, all_data=True, from_="m").losses["select_loss"]


def test_a_result_says_why_it_ran_no_epoch():
    assert "no epoch did better" in str(train(model="taste", epochs=None, max_epochs=1, lr=1e-20))
    assert "needs no training" in str(train(model="centroid", epochs=None))


def test_a_table_without_users_trains_taste_and_refuses_a_model_of_ids():
    frame = random_triads(0).drop(columns="user")
    dataset = puelvis.Dataset.from_frame(frame, random_vectors(len(frame)))
    assert puelvis.train(dataset, track=False).explainer.explain("", "1")
    with pytest.raises(InputError, match="names no users"):
        train(dataset, model="elvis")
