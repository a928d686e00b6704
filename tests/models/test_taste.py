"""The default model, and what every model makes of an encoder's stages."""

import numpy as np
import pytest
import torch
from builders import all_of, dataset_of, random_triads, random_vectors, trained, triads
from torch.nn import functional

from puelvis import Dataset, Users
from puelvis.evaluation.ranking import rank_cases, summarise
from puelvis.geometry import style
from puelvis.geometry.style import Stages, style_vectors
from puelvis.models import MODELS, model_class
from puelvis.models.batch_scorer import BatchScorer, encode_all

FIRST_RELEASE = {"model.discriminant": False, "model.focus": 0, "model.enough_photos": 0}


def auc_of(dataset, **asked):
    scorer, data = trained(dataset, **asked)
    batch_scorer = BatchScorer(scorer, encode_all(scorer, dataset.features), data.test_cases.people)
    return summarise(rank_cases(batch_scorer, data.test_cases))["auc"]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("asked", [{}, FIRST_RELEASE])
def test_taste_is_the_formula_that_it_expands(asked, training):
    scorer, _ = trained(dataset_of(random_triads(0)), model="taste", **asked)
    torch.manual_seed(0)
    candidates, photos = (functional.normalize(torch.randn(n, 12), dim=1) for n in (7, 4))
    means, usual = torch.randn(4, 12) / 8, candidates.mean(0)
    means[0] = 0  # A photo that was given without its item.
    sharpness, scale, alpha, beta = scorer.scalars()
    left, right = photos - beta * means, candidates - alpha * usual
    cosines = functional.cosine_similarity(left[:, None], right[None], dim=2)
    focus = 0 if asked else 10 * scorer.learnt_focus
    weights = (focus * functional.cosine_similarity(means, usual[None])).softmax(0)
    similarity = (weights @ (sharpness * cosines).exp()).log() / sharpness
    expected = scale * similarity + candidates @ scorer.bias

    users = Users(torch.tensor([-1]), photos[None], torch.ones(1, 4, dtype=torch.bool), means[None])
    scorer.train(training)
    found = scorer.score(users, candidates[None], torch.ones(1, 7, dtype=torch.bool))[0]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert (weights.max() > 1.1 * weights.min()) == (not asked)


def test_the_first_releases_settings_give_its_weights():
    scorer, _ = trained(dataset_of(random_triads(0)), model="taste", epochs=0, **FIRST_RELEASE)
    layers = ["hidden.weight", "hidden.bias", "residual.weight", "residual.bias"]
    assert [name for name, _ in scorer.named_parameters()] == ["bias", "knobs", *layers]
    others = set(scorer.state_dict()) - {"bias", "knobs", *layers}
    assert others == {"takes_root", "whitening.mean", "whitening.matrix"}


def test_the_mlp_is_damped_by_the_photos_that_have_a_history():
    table = triads([0, 0, 0, 1, 1, 2], [0, 0, 1, 0, 0, 1])
    for enough, damping in (12, 0.25), (2, 1):
        scorer, _ = trained(dataset_of(table), "all", epochs=0, **{"model.enough_photos": enough})
        assert float(scorer.damping) == damping


@pytest.mark.parametrize("sample", [40_000, 1500])
def test_users_of_one_review_teach_the_discriminant_where_taste_lies(sample, monkeypatch):
    """Every direction varies as much as the next, so whitening alone cannot tell."""
    monkeypatch.setattr("puelvis.data.split.SAMPLE", sample)
    rng = np.random.default_rng(0)
    users = np.concatenate([np.arange(2400) // 4, 600 + np.arange(200) // 2])
    items = np.concatenate([np.arange(2400) // 4, np.arange(200)]) % 10
    vectors = rng.normal(size=(len(users), 40))
    vectors[:, :3] = 0.9 * rng.normal(size=(700, 3))[users] + 0.44 * vectors[:, :3]
    dataset = dataset_of(triads(users, items), vectors @ np.linalg.qr(rng.normal(size=(40, 40)))[0])
    assert auc_of(dataset, epochs=0) > auc_of(dataset, epochs=0, **FIRST_RELEASE) + 0.1


def test_where_users_share_nothing_the_principal_components_are_kept():
    rng = np.random.default_rng(0)
    table = triads(np.arange(600) // 2, rng.integers(10, size=600))
    train = all_of(dataset_of(table, rng.normal(size=(600, 30))))
    plain = style.projection(train, torch.clone, discriminant=False)
    assert plain.T @ plain == pytest.approx(np.eye(30), abs=0.1)
    assert torch.equal(style.projection(train, torch.clone, discriminant=True), plain)


def test_a_sample_of_users_gives_the_residuals_of_the_whole(monkeypatch):
    table, vectors = random_triads(0), random_vectors(240)
    train = all_of(dataset_of(table, vectors))
    monkeypatch.setattr("puelvis.data.split.SAMPLE", 60)
    monkeypatch.setattr(style, "_PHOTOS_AN_ITEM", 240)
    photos = train.sample_by_user
    assert len(photos) == 60
    assert len(np.unique(train.user[photos])) < 12

    every = train.features[train.photos]
    reviews = [every[train.review == n].mean(0) for n in range(train.review.max() + 1)]
    items = train.item[train.first_of_review]
    usual = [np.sum(np.array(reviews)[items == n], 0) / ((items == n).sum() + 1) for n in range(8)]
    expected = (every - np.array(usual)[train.item])[photos]
    found = style._residuals(train, torch.clone, photos)
    assert found.numpy() == pytest.approx(expected, abs=1e-5)


def test_each_stage_is_whitened_and_given_one_length_by_itself():
    rng = np.random.default_rng(0)
    vectors = np.hstack([1e-3 * rng.random((240, 4)), 50 * rng.normal(size=(240, 12))])
    stages = Stages((4, 12))
    stages.fit(all_of(dataset_of(random_triads(0), vectors)))
    assert stages.takes_root.tolist() == [True, False]
    for part in stages(torch.tensor(vectors).float()).split((4, 12), dim=1):
        assert part.square().sum(1).numpy() == pytest.approx(8, rel=1e-4)


@pytest.mark.parametrize("model", ["taste", "centroid", "brie"])
def test_a_quiet_early_stage_is_heard_only_when_it_is_named(model):
    rng = np.random.default_rng(0)
    users = rng.integers(100, size=1500)
    light = rng.normal(size=(100, 6))[users] + 0.5 * rng.normal(size=(1500, 6))
    vectors = np.hstack([1e-3 * light, rng.normal(size=(1500, 30))]).astype(np.float32)
    table = triads(users, rng.integers(30, size=1500))
    asked = {"model": model, "epochs": 8 if model == "brie" else 0, "lr": 0.01}
    assert auc_of(Dataset.from_frame(table, vectors, stages=(6, 30)), **asked) > 0.8
    assert auc_of(Dataset.from_frame(table, vectors), **asked) < 0.65


@pytest.mark.parametrize("model", MODELS)
def test_a_staged_model_is_whole_in_its_weights_and_reads_no_test_photo(model):
    table, vectors = random_triads(1), random_vectors(240)
    first, data = trained(Dataset.from_frame(table, vectors, stages=(4, 8)), model=model)
    changed = vectors.copy()
    changed[data.dataset.features.rows[data.fold.held_out]] *= -9
    second, _ = trained(Dataset.from_frame(table, changed, stages=(4, 8)), model=model)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)

    loaded = model_class(model)(len(data.train.by_user), 12, first.settings).eval()
    loaded.load_state_dict(first.state_dict())
    assert torch.equal(*(encode_all(each, data.dataset.features) for each in (first, loaded)))


@pytest.mark.parametrize("stages", [(), (1, 3, 8)])
@pytest.mark.parametrize(
    "table",
    [triads([0], [0]), triads([0, 1, 2], [0, 1, 2]), triads([0, 0, 1, 1, 2, 2], [0, 1] * 3)],
)
@pytest.mark.parametrize("constant_columns", [4, 12])
def test_next_to_no_data_gives_finite_vectors(table, stages, constant_columns):
    vectors = random_vectors(len(table))
    vectors[:, :constant_columns] = 1
    dataset = Dataset.from_frame(table, vectors, stages=stages)
    scorer, _ = trained(dataset, "all", epochs=0)
    with torch.no_grad():
        assert scorer.encode(torch.from_numpy(random_vectors(5, seed=1))).isfinite().all()
    assert style_vectors(all_of(dataset)).isfinite().all()
