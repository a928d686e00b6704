import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import torch
from builders import dataset_of, random_triads, trained, triads

from puelvis import InputError
from puelvis.core.settings import Hardware, Protocol, Settings, device_for
from puelvis.training import callbacks
from puelvis.training import run as fitting
from puelvis.training.checkpoint import Checkpoint
from puelvis.training.datamodule import PhotoDataModule
from puelvis.training.optimiser import LazyAdam
from puelvis.training.resolve import departures, resolve

DATASET = dataset_of(random_triads(0))


def fit(epochs, phase="select", asked=None, hardware=None, **hooks):
    settings = resolve(
        Settings(**{"model": "elvis", "dim": 8, "max_epochs": epochs, **(asked or {})}), DATASET
    )
    data = PhotoDataModule(DATASET, phase=phase)
    return fitting.fit(settings, data, epochs, hardware, fitting.Hooks(**hooks))


@pytest.mark.parametrize(
    ("sparse", "reference"), [(False, torch.optim.Adam), (True, torch.optim.SparseAdam)]
)
def test_lazy_adam_is_torchs(sparse, reference):
    tables = []
    for kind in (LazyAdam, reference):
        torch.manual_seed(0)
        table = torch.nn.Embedding(9, 4, sparse=sparse)
        optimiser = kind(table.parameters(), lr=0.1)
        for _ in range(12):
            optimiser.zero_grad()
            table(torch.randint(9, (4,))).square().sum().backward()
            optimiser.step()
        tables.append(table.weight)
    torch.testing.assert_close(*tables, atol=1e-4, rtol=1e-4)


def test_the_paper_preset_is_the_published_recipe():
    settings = resolve(Settings(preset="paper", sampler="pu"), DATASET)
    recipe = {
        "model": "elvis",
        "lr": 5e-4,
        "dim": 256,
        "dropout": 0.2,
        "epochs": 100,
        "batch_size": 820,
    }
    recipe |= {"batching": "paper", "schedule": "cosine", "percentile": 10}
    recipe |= dict.fromkeys(["sparse_updates", "standardise", "redraw"], False)
    assert {name: getattr(settings, name) for name in recipe} == recipe
    assert departures(settings, Protocol()) == []
    assert departures(settings.but(dim=64), Protocol(unit="photo")) == [
        "unit photo (published: review)",
        "dim 64 (published: 256)",
    ]


def test_only_a_published_city_defaults_to_the_preset():
    asked, published = Settings(model="elvis"), replace(DATASET, origin="published")
    assert [resolve(asked, data).batching for data in (DATASET, published)] == ["blocked", "paper"]
    assert resolve(asked.but(preset="own"), published).batching == "blocked"
    with pytest.raises(InputError, match="no published recipe"):
        resolve(Settings(model="taste", preset="paper"), DATASET)


def test_the_rate_follows_a_cosine_over_the_epochs_allowed(monkeypatch):
    rates, step = [], LazyAdam.step

    def spy(self, closure):
        loss = step(self, closure)
        rates.append(self.param_groups[0]["lr"])
        return loss

    monkeypatch.setattr(LazyAdam, "step", spy)
    fit(2, "refit", {"lr": 1.0e-3, "max_epochs": 4, "batch_size": 1000})
    assert rates == pytest.approx([1e-3, 1e-3 * (1 + 0.5**0.5) / 2])


class Stop(Exception):
    pass


class Watch(pl.Callback):
    def __init__(self, stop_after=None):
        self.seen, self.stop_after = [], stop_after

    def on_train_epoch_end(self, trainer, module):
        self.seen.append(trainer.current_epoch + 1)
        if self.seen[-1] == self.stop_after:
            raise Stop


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"batching": "paper", "sparse_updates": False},
        {"model": "taste"},
        {"model": "brie", "batching": "paper"},
    ],
)
def test_a_resumed_phase_ends_exactly_like_an_unbroken_one(asked, tmp_path):
    whole, state = fit(5, asked=asked)
    with pytest.raises(Stop):
        fit(5, asked=asked, folder=tmp_path, callbacks=[Watch(stop_after=2)])
    resumed, resumed_state = fit(5, asked=asked, folder=tmp_path, callbacks=[watch := Watch()])
    assert watch.seen == [3, 4, 5]
    assert resumed_state == state
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-8] + b"damaged!"])
def test_a_damaged_checkpoint_is_not_used(damage, tmp_path, caplog):
    fit(2, folder=tmp_path)
    path = Path("select.safetensors")
    assert Checkpoint.load(path).state.epochs == 2
    path.write_bytes(damage(path.read_bytes()))
    assert Checkpoint.load(path) is None
    assert "damaged" in caplog.text


def test_sigterm_among_several_processes_stops_the_others_and_waits_for_none():
    killed, original = [], signal.signal(signal.SIGTERM, signal.SIG_DFL)
    trainer = SimpleNamespace(
        strategy=SimpleNamespace(launcher=SimpleNamespace(kill=killed.append))
    )
    try:
        callbacks.StopOnSigterm().on_train_start(trainer, None)
        with pytest.raises(SystemExit, match="143"):
            signal.getsignal(signal.SIGTERM)(signal.SIGTERM.value, None)
    finally:
        signal.signal(signal.SIGTERM, original)
    assert killed == [signal.SIGTERM]


def test_early_stopping_waits_out_the_plateau(monkeypatch):
    frozen = {"lr": 1e-20}
    assert fit(20, asked=frozen)[1].epochs == 20
    monkeypatch.setattr(callbacks, "PLATEAU_STEPS", 0)
    assert fit(20, asked=frozen)[1].epochs < 20


def test_validation_may_keep_the_untrained_taste():
    assert fit(2, asked={"model": "taste", "lr": 1e-20})[1].best_epoch == 0


def test_data_without_any_negative_is_refused():
    with pytest.raises(InputError, match="has a negative"):
        trained(dataset_of(triads(["u"] * 6, [*"aabbcc"])), "all", model="elvis")


@pytest.mark.parametrize(
    ("capability", "asked", "outcome"),
    [
        ((8, 6), ("auto", 1), "cuda"),
        ((6, 1), ("auto", 1), "cpu"),
        ((6, 1), ("cuda", 1), "no kernels"),
        ((8, 6), ("auto", 2), "--devices 2"),
        ((8, 6), ("cpu", 2), "cpu"),
    ],
)
def test_a_gpu_is_used_only_where_it_can_be(monkeypatch, capability, asked, outcome):
    card = {"is_available": True, "device_count": 1, "get_device_capability": capability}
    for name, answer in (card | {"get_arch_list": ["sm_75", "sm_120", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    if outcome in ("cpu", "cuda"):
        assert device_for(*asked) == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            device_for(*asked)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and PUELVIS_TEST_GPU=1")
@pytest.mark.parametrize("model", ["elvis", "brie", "taste"])
def test_a_gpu_trains_like_the_cpu(model):
    asked = {"model": model, "dropout": 0.0}
    cpu, gpu = (
        fit(3, asked=asked, hardware=Hardware(accelerator=name))[1] for name in ("cpu", "cuda")
    )
    assert gpu.losses == pytest.approx(cpu.losses, rel=1e-2)
