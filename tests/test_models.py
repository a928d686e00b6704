"""The contract of every model, and each against a plain reference."""

import copy

import numpy as np
import pytest
import torch
from builders import dataset_of, fitted_module, random_triads, random_vectors, trained, triads
from torch import nn
from torch.nn import functional

from puelvis import Users
from puelvis.core.settings import Protocol
from puelvis.data.split import make_split
from puelvis.data.train import Train
from puelvis.evaluation.cases import Cases, rank_cases
from puelvis.evaluation.metrics import summarise
from puelvis.models import MODELS, kernels, losses
from puelvis.models.projections import dropout
from puelvis.ranking.ranker import Ranker, encode_all
from puelvis.sampling import SAMPLERS

TRAINED = [name for name, model in MODELS.items() if model.loss]


def ranker_of(scorer, data):
    return Ranker(scorer, encode_all(scorer, data.dataset.features), data.test_cases.people)


@pytest.mark.parametrize("batching", ["paper", "blocked"])
@pytest.mark.parametrize("standardise", [False, True])
def test_elvis_equals_the_plain_concatenating_network(batching, standardise):
    dataset = dataset_of(random_triads(0, items=60))
    module = fitted_module(
        dataset,
        model="elvis",
        sampler="pu",
        dropout=0.0,
        batching=batching,
        standardise=standardise,
        sparse_updates=False,
    )
    scorer = module.scorer
    batch, plain = next(module.data.batches(0)), copy.deepcopy(scorer)
    assert not batch.mask.all()
    loss = module.train().batch_loss(batch)
    loss.backward()

    positive, slot = batch.mask[:, 1:].nonzero(as_tuple=True)
    photos = torch.cat([batch.candidates[positive, 0], batch.candidates[positive, slot + 1]])
    labels = torch.cat([torch.ones(len(slot)), torch.zeros(len(slot))])
    vectors = (batch.vectors[photos] - plain.mean) / plain.spread
    joined = torch.cat([plain.users(batch.users[positive].repeat(2)), plain.photos(vectors)], dim=1)
    head = nn.Sequential(nn.ReLU(), plain.hidden, nn.ReLU(), plain.output, nn.Sigmoid())
    expected = functional.binary_cross_entropy(head(joined).squeeze(1), labels)
    expected.backward()

    torch.testing.assert_close(loss, expected)
    for ours, theirs in zip(scorer.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=1e-4)


def test_dots_have_autograds_gradient():
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 4, 5), (3, 5))
    ]
    assert torch.autograd.gradcheck(kernels.dots, inputs)


def test_losses_match_torchs():
    torch.manual_seed(0)
    scores, mask = torch.randn(6, 5), torch.tensor([[True, True, True, False]] * 5 + [[False] * 4])
    positive, negative, real = scores[:, 0], scores[:, 1:], scores[:5, :4]
    pairwise = -functional.logsigmoid(real[:, :1] - real[:, 1:]).mean()
    torch.testing.assert_close(losses.BPR()(positive, negative, mask.float()), pairwise)
    listwise = functional.cross_entropy(real, torch.zeros(5, dtype=torch.long))
    torch.testing.assert_close(losses.Softmax()(positive, negative, mask.float()), listwise)


def test_dropout_drops_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(200_000), 0.2)
    assert (float((dropped == 0).float().mean()), float(dropped.mean())) == pytest.approx(
        (0.2, 1), abs=0.005
    )


@pytest.mark.parametrize("with_gradient", [True, False])
def test_taste_is_the_formula_that_it_expands(with_gradient):
    scorer, _ = trained(dataset_of(random_triads(0)), model="taste")
    torch.manual_seed(0)
    candidates, photos = (functional.normalize(torch.randn(1, n, 12), dim=2) for n in (7, 4))
    means = torch.randn(1, 4, 12) / 8
    users = Users(torch.tensor([-1]), photos, torch.ones(1, 4, dtype=torch.bool), means)
    log_sharpness, log_scale, alpha, beta = 10 * scorer.knobs
    left, right = photos[0] - beta * means[0], candidates[0] - alpha * candidates[0].mean(0)
    cosines = functional.cosine_similarity(left[:, None], right[None], dim=2)
    likeness = (log_sharpness.exp() * cosines).exp().mean(0).log() / log_sharpness.exp()
    expected = log_scale.exp() * likeness + candidates[0] @ scorer.bias
    with torch.set_grad_enabled(with_gradient):
        found = scorer.score(users, candidates, torch.ones(1, 7, dtype=torch.bool))[0]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_positives_review_is_left_out_of_its_history():
    _, data = trained(dataset_of(random_triads(0)), model="taste", epochs=0)
    for batch, draw in zip(data.batches(0), data.batcher.epoch(0), strict=True):
        row, photo = batch.history_mask.nonzero()[:, 0], batch.history[batch.history_mask]
        assert (data.train.user[photo] == data.train.user[draw.positives[row]]).all()
        assert (data.train.item[photo] != data.train.item[draw.positives[row]]).all()


@pytest.mark.parametrize("model", MODELS)
def test_scores_ignore_order_padding_and_neighbours(model):
    ranker = ranker_of(*trained(dataset_of(random_triads(0)), model=model))
    users, photos, real = (
        np.array([3, 5]),
        np.arange(16).reshape(2, 8),
        torch.ones(2, 8, dtype=torch.bool),
    )
    real[0, 5:] = False
    together = ranker.score(users, ranker.gather(photos), real)[0, :5]
    alone = ranker.score(users[:1], ranker.gather(photos[:1, 4::-1].copy()), real[:1, :5])[0]
    torch.testing.assert_close(together, alone.flip(0), atol=1e-4, rtol=1e-4)
    assert len(together.unique()) == 5


@pytest.mark.parametrize("model", MODELS)
def test_swapping_which_candidate_is_held_out_changes_no_score(model):
    """The user has training photos of the item too, whose mean could give the answer away."""
    table = random_triads(0).assign(split="train")
    asker = table["user"][0]
    table.loc[[0, 1, 2], "item"], table.loc[[0, 1, 2], "user"] = table["item"][0], asker
    scorer, _ = trained(dataset_of(table), model=model)
    vectors, scores = random_vectors(len(table)), []
    rival = table.index[(table["item"] == table["item"][0]) & (table["user"] != asker)][0]
    for swap in ([0, rival], [rival, 0]):
        swapped = vectors.copy()
        swapped[[0, rival]] = vectors[swap]
        dataset = dataset_of(table.assign(split=["test"] + ["train"] * (len(table) - 1)), swapped)
        fold = make_split(dataset, Protocol()).refit
        cases = Cases.of(dataset, fold, Train.of(dataset, fold.train))
        ranker = Ranker(scorer, encode_all(scorer, dataset.features), cases.people)
        photos, real, _ = cases.candidates(np.arange(1))
        found = ranker.score(
            dataset.user[:1], ranker.gather(photos), torch.tensor(real), dataset.item[:1]
        )
        scores.append(found[0].sort().values)
    torch.testing.assert_close(*scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "sampler"), [(m, s) for m in TRAINED for s in SAMPLERS] + [("centroid", "uniform")]
)
def test_nothing_fitted_reads_a_test_photo(model, sampler):
    table, vectors = random_triads(1), random_vectors(240)
    first, data = trained(dataset_of(table, vectors), model=model, sampler=sampler)
    changed = vectors.copy()
    changed[data.fold.held_out] = 9 - changed[data.fold.held_out]
    second, _ = trained(dataset_of(table, changed), model=model, sampler=sampler)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_but_random_finds_a_plain_taste(model):
    rng = np.random.default_rng(0)
    users = rng.integers(40, size=1500)
    vectors = rng.random((40, 24))[users] + rng.random((1500, 24))
    dataset = dataset_of(triads(users, rng.integers(60, size=1500)), vectors)
    scorer, data = trained(
        dataset, model=model, epochs=15 if MODELS[model].reads == "id" else 1, lr=0.01
    )
    found = summarise(rank_cases(ranker_of(scorer, data), data.test_cases, control=True))
    assert found["auc"] > 0.8 if model != "random" else abs(found["auc"] - 0.5) < 0.15
    assert found["wrong_user_auc"] < 0.65


@pytest.mark.parametrize(
    ("model", "given", "share"), [("elvis", 2, 1), ("taste", 0, 1), ("taste", 2, 0)]
)
def test_a_model_that_cannot_know_a_cold_user_falls_back(model, given, share):
    protocol = Protocol(scenario="cold-user", given_photos=given)
    scorer, data = trained(dataset_of(random_triads(0)), protocol=protocol, model=model)
    assert (
        summarise(rank_cases(ranker_of(scorer, data), data.test_cases))["fallback_share"] == share
    )
