"""Plug-ins: their contracts, their own settings, and the keys of their runs."""

import sys
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from builders import dataset_of, random_triads, random_vectors, write_dataset
from pydantic import Field
from runs import train

import puelvis
from puelvis import InputError, testing
from puelvis.compat.runs_0_1 import as_first_released, first_key
from puelvis.core.plugins import own_defaults
from puelvis.core.settings import Protocol, Settings
from puelvis.data.split import make_split
from puelvis.models import MODELS
from puelvis.models.losses import LOSSES
from puelvis.models.mf_elvis import MFElvis
from puelvis.sampling import SAMPLERS
from puelvis.training.job import Job

DATASET = dataset_of(random_triads(0))

for contract, names in (
    (testing.ScorerContract, MODELS),
    (testing.SamplerContract, SAMPLERS),
    (testing.LossContract, LOSSES),
):
    for name in names:
        globals()[f"Test_{name}"] = type(name, (contract,), {"plug_in": name})


class Hinge(puelvis.Loss):
    margin: float = 1.0

    def __call__(self, positive, negative, weights):
        return (weights * (self.margin + negative - positive[:, None]).relu()).sum() / weights.sum()


class TestHinge(testing.LossContract):
    plug_in = Hinge
    settings: ClassVar = {"loss.margin": 0.5}


def job(protocol=None, **asked):
    return Job(DATASET, make_split(DATASET, Protocol()), Settings.of(asked), protocol or Protocol())


class IgnoresWeights(puelvis.Loss):
    def __call__(self, positive, negative, weights):
        return (negative - positive[:, None]).mean()


class ReadsEveryRow(MFElvis):
    def prepare(self, train):
        self.mean = torch.tensor(train.features.matrix.mean(0))


class ReadsPadding(MFElvis):
    def score(self, users, candidates, mask):
        return super().score(users, candidates - candidates.mean(1, keepdim=True), mask)


class ForgetsItsScale(MFElvis):
    scale = 1

    def prepare(self, train):
        self.scale = 5

    def score(self, users, candidates, mask):
        return self.scale * super().score(users, candidates, mask)


class WeighsByPlace(puelvis.Sampler):
    def weights(self, users, photos):
        return np.linspace(0, 1, len(users))


@pytest.mark.parametrize(
    ("contract", "broken", "test"),
    [
        (testing.LossContract, IgnoresWeights, "a_masked_slot_has_no_effect"),
        (
            testing.ScorerContract,
            ReadsEveryRow,
            "training_depends_on_the_seed_and_the_training_photos_alone",
        ),
        (testing.ScorerContract, ReadsPadding, "scores_ignore_order_padding_and_other_rows"),
        (testing.ScorerContract, ForgetsItsScale, "the_saved_model_gives_the_same_scores"),
        (testing.SamplerContract, WeighsByPlace, "a_weight_depends_on_its_pair_alone"),
    ],
)
def test_the_contracts_catch_what_breaks_them(contract, broken, test):
    with pytest.raises(AssertionError):
        getattr(type("Case", (contract,), {"plug_in": broken})(), f"test_{test}")()


def test_only_plain_annotated_attributes_are_settings():
    class Mine(MFElvis):
        loss: str = "bpr"
        depth: int = 2
        shape: "Literal['round', 'flat']" = "round"
        table: torch.Tensor | None = None
        later: "NotImportedHere" = None  # noqa: F821
        fixed: ClassVar[int] = 1
        unannotated = 3

    assert own_defaults(Mine) == {"depth": 2, "shape": "round"}


def test_a_setting_reaches_its_plug_in_however_it_is_given():
    ways = [
        {"loss": Hinge(margin=3)},
        {"loss": Hinge, "set": {"loss.margin": "3"}},
        {"loss": Hinge},
    ]
    instance, named, usual = (train(**way) for way in ways)
    assert instance.losses == named.losses != usual.losses
    assert (named.settings["loss.margin"], usual.settings["loss.margin"]) == (3.0, 1.0)
    assert "mse" not in named.metrics


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"loss": Hinge, "loss.margn": 1}, "Did you mean 'loss.margin'"),
        ({"loss": Hinge, "loss.margin": "wide"}, "valid number"),
        ({"loss": "nnpu", "loss.prior": 1.5}, "less than 1"),
        ({"sampler.anything": 1}, "no settings of its own"),
        ({"optimiser.beta": 1}, "Unknown setting"),
        ({"loss": MFElvis}, "subclass of puelvis.Loss"),
    ],
)
def test_a_wrong_setting_is_refused(asked, cause):
    with pytest.raises(InputError, match=cause):
        train(**asked)


def test_own_settings_are_set_logged_and_saved_from_the_command_line(cli, store):
    Path("deep.py").write_text(
        "import torch\nfrom puelvis.models.mf_elvis import MFElvis\n\n"
        "class Deep(MFElvis):\n    spare: int = 1\n\n    def __init__(self, *arguments):\n"
        "        super().__init__(*arguments)\n"
        "        self.more = torch.nn.Parameter(torch.ones(self.spare))\n"
    )
    Path("c.toml").write_text('loss = "nnpu"\n"loss.prior" = 0.3\n[sampler]\nsoftness = 0.2')
    flags = (
        "--model deep:Deep --sampler soft --set model.spare=4 --config c.toml --epochs 1 --out m"
    )
    toy = write_dataset("toy", random_triads(0))
    ran = cli("train", toy, *flags.split(), "--min-user-photos", 1, "--json")
    params = store.client.get_run(ran.json["run_id"]).data.params
    assert [params[n] for n in ("model.spare", "loss.prior", "sampler.softness")] == [
        "4",
        "0.3",
        "0.2",
    ]
    assert len(puelvis.Explainer.load("m").model.scorer.weights["more"]) == 4


def test_a_sampler_that_answers_by_degrees_is_told_of_weights():
    class Vague(puelvis.Sampler):
        def admits(self, users, photos):
            return np.full(len(users), 0.05)

    class TooHeavy(puelvis.Sampler):
        def weights(self, users, photos):
            return np.full(len(users), 2.0)

    with pytest.raises(InputError, match=r"define weights\(users, photos\)"):
        train(sampler=Vague)
    with pytest.raises(InputError, match="from 0 to 1"):
        train(sampler=TooHeavy)


def test_a_samplers_weights_reach_the_loss():
    seen = []

    class ByUser(puelvis.Sampler):
        def weights(self, users, photos):
            return np.where(users % 2, 0.25, 1.0)

    class Spy(Hinge):
        def __call__(self, positive, negative, weights):
            seen.extend(weights.unique().tolist())
            return super().__call__(positive, negative, weights)

    train(sampler=ByUser, loss=Spy)
    assert set(seen) - {0} == {0.25, 1}


def test_the_key_is_fixed_and_leaves_out_what_changes_no_rank():
    elvis = job(model="elvis", preset="paper")
    assert elvis.key == "52895dfd20fc26a5"
    assert (
        job(Protocol(average="user", min_user_photos=3), model="elvis", preset="paper").key
        == elvis.key
    )
    assert job(model="elvis", preset="paper", percentile=5, loss="bce").key == elvis.key
    changed = [{"seed": 1}, {"loss": "nnpu"}, {"loss": "nnpu", "loss.prior": 0.2}, {"negatives": 4}]
    assert len({elvis.key, *(job(model="elvis", preset="paper", **c).key for c in changed)}) == 5


def test_the_key_follows_a_plug_ins_code_into_the_files_that_it_imports(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("own_rule.py").write_text("def rule(n):\n    return n % 2 == 0\n")
    Path("own_sampler.py").write_text(
        "import puelvis\nfrom own_rule import rule\n\nclass Even(puelvis.Sampler):\n"
        "    def admits(self, users, photos):\n        return rule(photos)\n"
    )
    before = job(sampler="own_sampler:Even").key
    Path("own_rule.py").write_text("def rule(n):\n    return n % 3 == 0\n")
    assert job(sampler="own_sampler:Even").key != before


def test_the_key_follows_the_code_of_a_notebooks_class(monkeypatch):
    notebook = type(sys)("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)

    def key_after(scale, power):
        cell = (
            f"import puelvis\nSCALE = {scale}\nclass Mine(puelvis.Loss):\n"
            f"    def __call__(self, p, n, w):\n        return SCALE * p.mean() ** {power}"
        )
        exec(cell, vars(notebook))
        return job(loss=notebook.Mine).key

    assert key_after(1, 2) == key_after(1, 2)
    assert len({key_after(1, 2), key_after(2, 2), key_after(1, 3)}) == 3


def test_a_corrected_recipe_does_not_pass_for_the_first_releases():
    brie = job(model="brie", preset="paper")
    earlier = as_first_released(brie, with_faults=True)
    assert brie.settings.negatives * brie.settings.batch_size == pytest.approx(16_384, rel=0.01)
    assert (brie.settings.negatives, first_key(brie)) == (40, None)
    assert first_key(earlier)
    assert "negatives 20 (published: 40)" in earlier.tags["departures_from_paper"]


def test_each_setting_names_its_true_source():
    asked = Settings(model="elvis", sampler="pu", preset="paper", batching="blocked", percentile=50)
    overrides = ({"lr": 0.01, "batching": "paper"}, "the search")
    settings = Job(DATASET, None, asked, Protocol(), overrides=overrides).settings
    assert settings.summary() == (
        "lr 0.01 (the search); batching blocked, percentile 50.0 (given); "
        "otherwise the published recipe"
    )
    assert "paper (needed by the sampler" in job(sampler="published").settings.summary()


class Shared(puelvis.Loss):
    share: float = Field(0.1, ge=0, le=1)
    widths: tuple[int, ...] = Field(default_factory=lambda: (1, 2))
    bare = Field(3, gt=0)
    seen = 0

    def __call__(self, positive, negative, weights):
        return self.share * (negative.mean() - positive.mean())


class Narrower(Shared):
    share = 0.3


def test_a_field_is_a_setting_with_its_default_and_its_limits():
    assert (Shared().share, Shared().widths, Shared(bare="4").bare) == (0.1, (1, 2), 4)
    assert train(loss=Shared).settings["loss.share"] == 0.1
    assert train(loss=Shared(share=0.5)).settings["loss.share"] == 0.5
    assert Narrower().share == 0.3
    for plug_in, name, value in (Shared, "share", 2), (Narrower, "share", -1), (Shared, "bare", 0):
        with pytest.raises(InputError, match=f"loss.{name}={value}: Input should be"):
            plug_in(**{name: value})


def test_what_cannot_be_a_setting_says_why():
    with pytest.raises(InputError, match="A setting is annotated"):
        Shared(seen=1)
    with pytest.raises(InputError, match="share needs a default"):

        class Required(Shared):
            share: float = Field(ge=0)


def test_a_new_setting_leaves_the_keys_of_the_second_release_alone():
    """These keys were computed by that release."""
    assert [job(model=name).key for name in ("taste", "elvis")] == [
        "000f15ed4128cc5b",
        "05ee7a051d1bd480",
    ]
    assert job(model="elvis", precision="32-true").key == job(model="elvis").key
    assert job(model="elvis", precision="bf16-mixed").key != job(model="elvis").key


def test_finished_runs_by_style_are_not_passed_off_as_the_papers_rule():
    """The keys are those of the third release, whose default was style."""
    staged = puelvis.Dataset.from_frame(random_triads(0), random_vectors(240), stages=(4, 8))

    def pu(dataset, **asked):
        asked = Settings.of({"preset": "paper", "sampler": "pu", **asked})
        return Job(dataset, make_split(dataset, Protocol()), asked, Protocol())

    default, style = pu(staged), pu(staged, **{"sampler.space": "style"})
    assert default.key != style.key == "3451f7febe63eff8"
    assert pu(DATASET).key == "d04f6f9f1e0bcae5"
    assert default.tags["departures_from_paper"] == "none"
    assert style.tags["departures_from_paper"] == "sampler.space style (published: plain)"


@pytest.mark.parametrize("default", [10.0, None])
def test_a_samplers_own_percentile_is_the_setting(default):
    class ByNumber(puelvis.Sampler):
        percentile: float | None = default

        def admits(self, users, photos):
            return photos % 100 >= self.percentile

    for percentile in (20, 90):
        found = train(sampler=ByNumber, percentile=percentile).diagnostics["rejected"]
        assert found == pytest.approx(percentile / 100, abs=0.06)
    with pytest.raises(InputError, match="is spelt percentile"):
        train(sampler=ByNumber, set={"sampler.percentile": 90})


def test_a_models_own_dim_is_the_setting():
    class Narrow(MFElvis):
        dim: int = 2

    assert train(model=Narrow, dim=5).fitted.scorer.dim == 5
    assert train(model=Narrow, dim=None).fitted.scorer.dim == 2


def test_a_value_that_would_be_lost_is_refused():
    class Deaf(Hinge):
        def __init__(self, **settings):
            pass

    class ByArgument(Hinge):
        def __init__(self, power=1, **settings):
            super().__init__(**settings)
            self.power = power

    with pytest.raises(InputError, match=r"margin was set to 3\.0, but is 1\.0"):
        train(loss=Deaf, set={"loss.margin": 3})
    with pytest.raises(InputError, match="power is no setting"):
        train(loss=ByArgument(power=2))
    assert train(loss=ByArgument()).losses


@pytest.mark.parametrize(
    ("asked", "name"),
    [
        ({"percentile": 50}, "percentile"),
        ({"sampler": "pu", "set": {"sampler.space": "style"}}, "sampler.space"),
        ({"batching": "paper", "block_size": 4}, "block_size"),
        ({"model": "taste", "user_pace": 3}, "user_pace"),
    ],
)
def test_a_setting_that_a_run_cannot_use_is_named(asked, name, caplog):
    train(**asked)
    assert f"makes no use of {name}." in caplog.text


class Tempered(puelvis.Loss):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.temperature = torch.nn.Parameter(torch.ones(()))

    def __call__(self, positive, negative, weights):
        return LOSSES["bpr"]()(self.temperature * positive, self.temperature * negative, weights)


class TemperedInItsBody(puelvis.Loss):
    temperature = torch.nn.Parameter(torch.ones(()))
    __call__ = Tempered.__call__


@pytest.mark.parametrize("loss", [Tempered, TemperedInItsBody])
def test_a_losss_parameter_is_trained_and_saved(loss):
    first, again = (train(loss=loss, epochs=2, out="m") for _ in range(2))
    learnt = first.fitted.weights["loss.temperature"]
    assert 1 != learnt == again.fitted.weights["loss.temperature"]
    assert train(from_="m", epochs=0).fitted.weights["loss.temperature"] == learnt
    assert job(model="elvis", loss=loss).corrections == ["loss parameters"]


class Watching(puelvis.Sampler):
    seen: ClassVar = []

    def observe(self, model):
        self.model = model
        self.seen.append(model)

    def admits(self, users, photos):
        return photos % 2 == self.model.epoch % 2


@pytest.mark.parametrize(("model", "batching"), [("elvis", "paper"), ("taste", "blocked")])
def test_a_sampler_sees_the_model_before_each_epochs_draws(model, batching):
    class Parities(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, number):
            vectors = batch.vectors[batch.candidates[:, 1:][batch.mask[:, 1:]]].numpy()
            of_epoch = module.data.train.features[:][trainer.current_epoch % 2 :: 2]
            assert np.isin(vectors[:, 0], of_epoch[:, 0]).all()

    Watching.seen.clear()
    result = train(
        model=model, sampler=Watching, batching=batching, epochs=2, callbacks=[Parities()]
    )
    assert [each.epoch for each in Watching.seen] == [0, 1, 2]
    first, *_, last = (each.score(np.array([3, 0]), np.array([7, 9])) for each in Watching.seen)
    assert (first != last).all()
    train_ = result.fitted.train
    user = DATASET.user_ids[train_.dataset_users[3]]
    assert last[0] == pytest.approx(result.explainer.score(user, train_.features[7:8])[0], abs=1e-3)
    with pytest.raises(InputError, match="observes a model"):
        puelvis.negatives(DATASET, out="n.csv", sampler=Watching)
