"""The contracts of a model, a sampler and a loss, as tests for a plug-in's author to inherit.

    class TestMine(puelvis.testing.LossContract):
        plug_in = Hinge

pytest collects such a class. Each test runs in a moment, on a small random dataset.
"""

import tempfile
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from puelvis.core.arrays import FloatArray
from puelvis.core.settings import Settings
from puelvis.data.dataset import Dataset
from puelvis.evaluation.ranking import Cases
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.models.losses import make_loss
from puelvis.sampling.batchers import Pools
from puelvis.site.edits.trained import assemble
from puelvis.site.explainer import Explainer
from puelvis.training.datamodule import PhotoDataModule
from puelvis.training.module import ScorerModule
from puelvis.training.resolve import resolve
from puelvis.training.run import fit

__all__ = ["LossContract", "SamplerContract", "ScorerContract"]

_PHOTOS = 240
_CLOSE: dict[str, Any] = {"atol": 1e-4, "rtol": 1e-4}


class _Contract:
    plug_in: ClassVar[type | str]
    """The class under test, or its name."""
    settings: ClassVar[dict[str, Any]] = {}
    """Any settings to test it with, such as {"loss.margin": 0.5}."""
    features: ClassVar[int] = 12
    """The width of the vectors."""
    _kind: ClassVar[str]

    def _data(self) -> tuple[pd.DataFrame, FloatArray]:
        rng = np.random.default_rng(0)
        ids = {"user": rng.integers(25, size=_PHOTOS), "item": rng.integers(8, size=_PHOTOS)}
        table = pd.DataFrame(ids).assign(photo=[f"p{n:03}" for n in range(_PHOTOS)])
        return table, rng.random((_PHOTOS, self.features), dtype=np.float32) + 0.01

    def _fit(self, table: pd.DataFrame, vectors: FloatArray) -> ScorerModule:
        dataset = Dataset.from_frame(table, vectors)
        asked = {"model": "elvis", "dim": 16, "epochs": 2, self._kind: self.plug_in}
        settings = resolve(Settings.of(asked | self.settings), dataset)
        return fit(settings, PhotoDataModule(dataset, phase="refit"), settings.epochs or 0)[0]

    def test_training_depends_on_the_seed_and_the_training_photos_alone(self) -> None:
        table, vectors = self._data()
        first = self._fit(table, vectors)
        held_out = first.data.fold.held_out
        vectors[held_out] = 9 - vectors[held_out]
        second = self._fit(table, vectors)
        torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


class ScorerContract(_Contract):
    _kind = "model"

    def test_scores_ignore_order_padding_and_other_rows(self) -> None:
        module = self._fit(*self._data())
        batch_scorer = _batch_scorer(module, module.data.test_cases)
        users, photos = np.array([3, 5]), np.arange(16).reshape(2, 8)
        real = torch.arange(8) < torch.tensor([[5], [8]])
        together = batch_scorer.score(users, batch_scorer.gather(photos), real)[0, :5]
        backwards = batch_scorer.gather(photos[:1, 4::-1].copy())
        alone = batch_scorer.score(users[:1], backwards, real[:1, :5])[0]
        torch.testing.assert_close(together, alone.flip(0), **_CLOSE)
        assert len(together.unique()) > 1, "All candidates have the same score."

    def test_swapping_which_candidate_is_held_out_changes_no_score(self) -> None:
        """The user has training photos of the item too, whose mean could give the answer away."""
        table, vectors = self._data()
        table.loc[:2, ["user", "item"]] = table.loc[0, ["user", "item"]].to_numpy()
        module = self._fit(table.assign(split="train"), vectors)
        is_rival = (table["item"] == table["item"][0]) & (table["user"] != table["user"][0])
        pair, scores = [0, is_rival.idxmax()], []
        for order in (pair, pair[::-1]):
            swapped = vectors.copy()
            swapped[pair] = vectors[order]
            split = ["test"] + ["train"] * (_PHOTOS - 1)
            dataset = Dataset.from_frame(table.assign(split=split), swapped)
            cases = PhotoDataModule(dataset, phase="refit").test_cases
            batch_scorer = _batch_scorer(module, cases)
            photos, real, _ = cases.candidates(np.arange(1))
            candidates, mask = batch_scorer.gather(photos), torch.tensor(real)
            found = batch_scorer.score(dataset.user[:1], candidates, mask, dataset.item[:1])
            scores.append(found[0].sort().values)
        torch.testing.assert_close(*scores, **_CLOSE)

    def test_the_saved_model_gives_the_same_scores(self) -> None:
        """It fails where something fitted is neither a parameter nor a buffer."""
        table, vectors = self._data()
        module = self._fit(table, vectors)
        explainer = Explainer(assemble(module.fitted(), module.data.dataset))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            explainer.save(folder)
            loaded = Explainer.load(folder).score("3", vectors[:9])
        np.testing.assert_allclose(loaded, explainer.score("3", vectors[:9]), **_CLOSE)


def _batch_scorer(module: ScorerModule, cases: Cases) -> BatchScorer:
    encoded = encode_all(module.scorer, cases.dataset.features)
    return BatchScorer(module.scorer, encoded, cases.people)


class SamplerContract(_Contract):
    _kind = "sampler"

    def _pools(self) -> Pools:
        return self._fit(*self._data()).data.batcher.pools

    def test_pairs_and_grids_get_the_same_verdicts(self) -> None:
        pools = self._pools()
        train, users = pools.train, np.roll(pools.train.user, 1)
        grid = pools.judge(np.arange(len(train.by_user))[None], train.photos[None])[0]
        pairs = np.asarray(pools.sampler.admits(users, train.photos))
        # A user's own photo may lie exactly on their threshold, and is never proposed.
        assert (pairs == grid[users, train.photos])[users != train.user].all()

    def test_a_weight_depends_on_its_pair_alone(self) -> None:
        pools = self._pools()
        positives = pools.train.photos
        negatives = np.roll(positives, 7)[:, None]
        part = pools.weigh(positives[::-3], negatives[::-3])
        np.testing.assert_allclose(part, pools.weigh(positives, negatives)[::-3], **_CLOSE)


class LossContract(_Contract):
    _kind = "loss"

    def _loss(self, positive: Tensor, negative: Tensor, weights: Tensor) -> Tensor:
        settings = Settings.of({"loss": self.plug_in, **self.settings})
        return make_loss(settings)(positive, negative, weights)

    def _scores(self) -> tuple[Tensor, Tensor, Tensor]:
        scores = torch.randn(32, 7, generator=torch.Generator().manual_seed(0))
        weights = (torch.arange(6) < torch.arange(32)[:, None] % 7).float()
        return scores[:, 0].requires_grad_(), (scores[:, 1:] * weights).requires_grad_(), weights

    def test_a_masked_slot_has_no_effect(self) -> None:
        positive, negative, weights = self._scores()
        other = self._loss(positive, negative.where(weights > 0, 3), weights)
        torch.testing.assert_close(other, self._loss(positive, negative, weights))

    def test_a_step_raises_positives_above_negatives(self) -> None:
        positive, negative, weights = self._scores()
        self._loss(positive, negative, weights).backward()
        assert positive.grad is not None, "The loss does not depend on the positives."
        assert negative.grad is not None, "The loss does not depend on the negatives."
        assert positive.grad.sum() < 0 < negative.grad.sum()
