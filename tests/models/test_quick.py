"""The request path's scores are the model's own."""

import tracemalloc

import numpy as np
import pytest
import torch
from builders import dataset_of, random_triads, random_vectors, trained

from puelvis import Users
from puelvis.models import MODELS, quick, taste
from puelvis.models.quick import ItemPhotos, quick_scorer


@torch.no_grad()
def encoded(scorer, photos, seed):
    return scorer.encode(torch.from_numpy(random_vectors(photos, seed=seed))).numpy()


def assert_equal_scores(scorer, photos, sizes=(7, 1, 30)):
    history, means = encoded(scorer, photos, 1), encoded(scorer, photos, 2) / 3
    lists = [encoded(scorer, size, size) for size in sizes]
    fast = quick_scorer(scorer)
    items = [ItemPhotos(candidates, fast.terms(candidates)) for candidates in lists]
    found = fast.score(fast.profile(3, history, means), items)

    real = torch.ones(1, photos, dtype=torch.bool)
    user = Users(torch.tensor([3]), torch.tensor(history)[None], real, torch.tensor(means)[None])
    with torch.no_grad():
        expected = [
            scorer.score(user, torch.tensor(each)[None], torch.ones(1, len(each), dtype=torch.bool))
            for each in lists
        ]
    assert found.dtype == np.float32
    assert found == pytest.approx(torch.cat(expected, 1)[0].numpy(), abs=2e-4)
    return found


@pytest.fixture(scope="module")
def fitted():
    return trained(dataset_of(random_triads(0)), model="taste")[0]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_scores_alike_on_both_paths(model):
    scorer, _ = trained(dataset_of(random_triads(0)), model=model)
    for photos in (0, 1, 3, 9):
        assert_equal_scores(scorer, photos)


def test_the_first_releases_taste_scores_alike_on_both_paths():
    scorer, _ = trained(dataset_of(random_triads(0)), model="taste", **{"model.focus": 0})
    assert_equal_scores(scorer, 9)


def test_a_history_read_in_parts_gives_the_same_scores(fitted, monkeypatch):
    whole = assert_equal_scores(fitted, 9)
    monkeypatch.setattr(quick, "CELLS_AT_ONCE", 80)
    monkeypatch.setattr(taste, "CELLS_AT_ONCE", 20)
    assert assert_equal_scores(fitted, 9) == pytest.approx(whole, abs=1e-4)


def test_a_subclass_keeps_its_own_score(fitted):
    class Contrary(taste.Taste):
        def score(self, users, candidates, mask):
            return -super().score(users, candidates, mask)

    assert_equal_scores(Contrary(0, 12, fitted.settings).eval(), 4)


def test_a_long_history_never_meets_a_large_item_all_at_once(fitted):
    history, candidates = encoded(fitted, 4000, 1), encoded(fitted, 20_000, 2)
    fast = quick_scorer(fitted)
    item = ItemPhotos(candidates, fast.terms(candidates))
    tracemalloc.start()
    fast.score(fast.profile(-1, history, 0 * history), [item])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(history) * len(candidates) / 3
