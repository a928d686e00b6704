"""Each model and loss against a plain reference."""

import copy

import numpy as np
import pytest
import torch
from builders import dataset_of, fitted_module, random_triads, trained, triads
from runs import train
from torch import nn
from torch.nn import functional

from puelvis.core.settings import Protocol
from puelvis.evaluation.ranking import rank_cases, summarise
from puelvis.models import MODELS, kernels, losses, model_class
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.models.elvis import Elvis
from puelvis.models.kernels import dropout


def ranker_of(scorer, data):
    return BatchScorer(scorer, encode_all(scorer, data.dataset.features), data.test_cases.people)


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
    loss = module.train().training_step(batch, 0)
    loss.backward()

    positive, slot = batch.mask[:, 1:].nonzero(as_tuple=True)
    photos = torch.cat([batch.candidates[positive, 0], batch.candidates[positive, slot + 1]])
    labels = torch.cat([torch.ones(len(slot)), torch.zeros(len(slot))])
    vectors = (batch.vectors[photos] - plain.mean) / plain.spread
    joined = torch.cat([plain.users(batch.users[positive].repeat(2)), plain.photos(vectors)], dim=1)
    head = nn.Sequential(nn.ReLU(), plain.hidden, nn.ReLU(), plain.output, nn.Sigmoid())
    expected = functional.binary_cross_entropy(head(joined).squeeze(1), labels)
    expected.backward()
    logits = scorer(batch.users[positive].repeat(2), batch.vectors[photos])
    torch.testing.assert_close(logits.sigmoid(), head(joined).squeeze(1))

    torch.testing.assert_close(loss, expected)
    for ours, theirs in zip(scorer.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=1e-4)


def test_a_subclass_of_elvis_is_trained_through_its_own_forward():
    class Same(Elvis):
        def forward(self, users, vectors):
            return super().forward(users, vectors)

    class Contrary(Elvis):
        def forward(self, users, vectors):
            return -super().forward(users, vectors)

    fast, same, contrary = (train(model=m, dropout=0.0).losses for m in ("elvis", Same, Contrary))
    assert same["train_loss"] == pytest.approx(fast["train_loss"], rel=1e-4)
    assert contrary["train_loss"] != pytest.approx(fast["train_loss"], rel=1e-4)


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


@pytest.mark.parametrize("loss", losses.LOSSES.values())
def test_a_weight_of_one_counts_like_two_halves(loss):
    torch.manual_seed(0)
    positive, negative, halves = torch.randn(6), torch.randn(6, 3), torch.tensor([1, 1, 0.5, 0.5])
    whole = loss()(positive, negative, torch.ones(6, 3))
    torch.testing.assert_close(
        loss()(positive, negative[:, [0, 1, 2, 2]], halves.expand(6, 4)), whole
    )


@pytest.mark.parametrize(("unlabelled", "is_overfitted"), [(0.5, False), (-6.0, True)])
def test_nnpu_is_kiryos_algorithm(unlabelled, is_overfitted):
    """Their step descends the whole risk, or else ascends the part that fell below zero."""
    scores = torch.tensor([2.0, unlabelled], requires_grad=True)
    loss = losses.NonNegativePU(prior=0.3)(scores[:1], scores[None, 1:], torch.ones(1, 1))
    as_positive, as_negative = -functional.logsigmoid(scores), -functional.logsigmoid(-scores)
    of_positives, of_negatives = 0.3 * as_positive[0], as_negative[1] - 0.3 * as_negative[0]
    assert (of_negatives < 0) == is_overfitted
    torch.testing.assert_close(loss, of_positives + of_negatives.clamp_min(0))
    descended = -of_negatives if is_overfitted else of_positives + of_negatives
    torch.testing.assert_close(*(torch.autograd.grad(value, scores) for value in (loss, descended)))


def test_dropout_drops_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(200_000), 0.2)
    assert (float((dropped == 0).float().mean()), float(dropped.mean())) == pytest.approx(
        (0.2, 1), abs=0.005
    )


def test_a_positives_review_is_left_out_of_its_history():
    _, data = trained(dataset_of(random_triads(0)), model="taste", epochs=0)
    for batch, draw in zip(data.batches(0), data.batcher.epoch(0), strict=True):
        row, photo = batch.history_mask.nonzero()[:, 0], batch.history[batch.history_mask]
        assert (data.train.user[photo] == data.train.user[draw.positives[row]]).all()
        assert (data.train.item[photo] != data.train.item[draw.positives[row]]).all()


@pytest.mark.parametrize("model", MODELS)
def test_every_model_but_random_finds_a_plain_taste(model):
    rng = np.random.default_rng(0)
    users = rng.integers(40, size=1500)
    vectors = rng.random((40, 24))[users] + rng.random((1500, 24))
    dataset = dataset_of(triads(users, rng.integers(60, size=1500)), vectors)
    scorer, data = trained(
        dataset, model=model, epochs=15 if model_class(model).reads == "id" else 1, lr=0.01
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
