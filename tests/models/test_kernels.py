"""Each kernel against the plain operations that it stands for."""

import pytest
import torch
from builders import trained
from runs import TOY

from puelvis import Scorer, Users
from puelvis.models import kernels
from puelvis.models.elvis import Elvis


def assert_same(ours, plain, inputs, **tolerance):
    gradient = torch.randn_like(plain)
    found, expected = ((y, *torch.autograd.grad(y, inputs, gradient)) for y in (ours, plain))
    torch.testing.assert_close(found, expected, **tolerance)


@pytest.mark.parametrize("rate", [0.1, 0.2, 0.75])
def test_dropout_draws_what_torchs_uniform_numbers_give(rate):
    torch.manual_seed(1)
    kept, after = kernels.keep_mask(torch.empty(300, 70), rate), torch.rand(3)
    torch.manual_seed(1)
    assert torch.equal(kept, (torch.rand(300, 70) >= rate).float())
    assert torch.equal(after, torch.rand(3))


@pytest.mark.parametrize(("photos", "batch", "slots"), [(1, 1, 1), (5, 40, 21), (70_000, 9, 4)])
def test_rectified_dots(photos, batch, slots, monkeypatch):
    monkeypatch.setattr(kernels, "_CELLS_IN_CACHE", 50)
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((photos, 6), (batch, 6), 6)]
    (table, shifts, weight), rows = inputs, torch.randint(photos, (batch, slots))
    plain = (table[rows] + shifts[:, None]).relu() @ weight
    ours = kernels.rectified_dots(table, rows, shifts, weight)
    assert_same(ours, plain, inputs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("rows", [1, 64, 131])
@pytest.mark.parametrize("centre", [None, torch.linspace(0, 1, 20)])
def test_linear(rows, centre, is_mixed, monkeypatch):
    monkeypatch.setattr(kernels, "_WORTH_ONEDNN", 0)
    torch.manual_seed(0)
    inputs = values, wide = [torch.randn(n, requires_grad=True) for n in ((rows, 20), (7, 40))]
    with torch.autocast("cpu", enabled=is_mixed):
        ours = kernels.linear(values, wide[:, 20:], centre)
    plain = (values - (0 if centre is None else centre)) @ wide[:, 20:].T
    assert_same(ours, plain, inputs, atol=0.2 if is_mixed else 1e-4, rtol=1e-2 * is_mixed)


def test_elvis_scores_a_training_batch_as_it_scores_a_list():
    scorer, _ = trained(TOY, model="elvis", epochs=1, sparse_updates=False)
    encoded, rows = torch.randn(9, 16, requires_grad=True), torch.randint(9, (12, 5))
    given = Users(torch.arange(12), *[torch.empty(12, 0)] * 3), encoded, rows, rows >= 0
    scores = []
    for method in (Elvis.score_rows, Scorer.score_rows):
        torch.manual_seed(0)
        scores.append(method(scorer.train(), *given))
    assert_same(*scores, [encoded, scorer.users.weight, *scorer.output.parameters()])

    class Halved(Elvis):
        def score(self, users, candidates, mask):
            return super().score(users, candidates, mask) / 2

    whole, scorer.__class__ = scorer.eval().score_rows(*given), Halved
    torch.testing.assert_close(scorer.score_rows(*given), whole / 2)
