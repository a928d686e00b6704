"""A model's NumPy weights give the scores of its torch module."""

import pickle
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import dataset_of, random_triads, random_vectors, trained

from puelvis import Dataset, InputError, Users
from puelvis.compat.runs_0_1 import TASTE_VALUES
from puelvis.models import MODELS, formulas
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.models.fitted import FittedScorer, _NumpyOps
from puelvis.models.taste import Taste


class Contrary(Taste):
    def score(self, users, candidates, mask):
        return -super().score(users, candidates, mask)


@torch.no_grad()
def assert_equal_scores(scorer, photos, sizes=(7, 1, 30)):
    fitted = replace(FittedScorer.of(scorer))  # From its weights alone, as if it were loaded.
    vectors = random_vectors(50, seed=1)
    encoded = scorer.encode(torch.from_numpy(vectors))
    np.testing.assert_allclose(fitted.encode(vectors), encoded, atol=1e-4)

    history, means = encoded[:photos], encoded[10 : 10 + photos] / 3
    user = Users(torch.tensor([3]), history[None], torch.ones(1, photos).bool(), means[None])
    lists = [encoded[-size:] for size in sizes]
    expected = [scorer.score(user, each[None], torch.ones(1, len(each)).bool()) for each in lists]
    found = fitted.score_lists(3, history.numpy(), means.numpy(), [each.numpy() for each in lists])
    assert found.dtype == np.float32
    assert found == pytest.approx(torch.cat(expected, 1)[0].numpy(), abs=2e-4)
    return found


@pytest.fixture(scope="module")
def taste():
    return trained(dataset_of(random_triads(0)), model="taste")[0]


@pytest.mark.parametrize("stages", [(), (4, 8)])
@pytest.mark.parametrize("model", [*MODELS, Contrary])
def test_every_model_scores_alike_in_both_libraries(model, stages):
    dataset = Dataset.from_frame(random_triads(0), random_vectors(240), stages=stages)
    scorer, data = trained(dataset, model=model, epochs=1)
    for photos in (0, 1, 9):
        assert_equal_scores(scorer, photos)

    encoded, people = encode_all(scorer, dataset.features), data.test_cases.people
    users, photos, found = np.array([3, -1, 5]), np.arange(18).reshape(3, 6), []
    for parts in (scorer, encoded), (FittedScorer.of(scorer), encoded.numpy()):
        batch = BatchScorer(*parts, people)
        found.append(batch.score(users, batch.gather(photos), batch.asarray(photos != 5)))
    np.testing.assert_allclose(found[1][:, :5], found[0][:, :5], atol=2e-4)


def test_the_first_releases_taste_scores_alike_in_both_libraries():
    assert_equal_scores(trained(dataset_of(random_triads(0)), **TASTE_VALUES)[0], 9)


def test_numpys_gelu_is_torchs():
    values = torch.linspace(-12, 12, 2001)
    found = torch.from_numpy(_NumpyOps.gelu(values.numpy()))
    torch.testing.assert_close(found, torch.nn.functional.gelu(values), atol=2e-6, rtol=0)


def test_a_built_in_model_scores_without_torch(taste):
    Path("scorer").write_bytes(pickle.dumps(FittedScorer.of(taste)))
    code = """
import dataclasses, pickle, sys, numpy, puelvis.models.batch_scorer, puelvis.evaluation.ranking
scorer = dataclasses.replace(pickle.load(open("scorer", "rb")))
encoded = scorer.encode(numpy.eye(12, dtype="float32"))
assert len(scorer.score_lists(0, encoded[:2], 0 * encoded[:2], [encoded])) == 12
assert not {"torch", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_plug_in_that_no_longer_fits_its_weights_is_named(taste):
    with pytest.raises(InputError, match="Contrary no longer fits"):
        FittedScorer(taste.settings.but(model=Contrary), 0, 12, {})


def test_a_history_read_in_parts_gives_the_same_scores(taste, monkeypatch):
    whole = assert_equal_scores(taste, 9)
    monkeypatch.setattr(formulas, "_CELLS_AT_ONCE", 80)
    assert assert_equal_scores(taste, 9) == pytest.approx(whole, abs=1e-4)


def test_a_long_history_never_meets_a_large_item_all_at_once(taste):
    fitted = FittedScorer.of(taste)
    history, candidates = (fitted.encode(random_vectors(n, seed=n)) for n in (4000, 20_000))
    tracemalloc.start()
    fitted.score_lists(-1, history, 0 * history, [candidates])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(history) * len(candidates) / 3
