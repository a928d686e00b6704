"""The LightningModule that trains any scorer."""

import math

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn.functional import embedding

from puelvis.core.errors import InputError
from puelvis.core.signals import check_interrupted
from puelvis.data.features import Features
from puelvis.evaluation.cases import rank_cases
from puelvis.evaluation.expected import Ranks
from puelvis.evaluation.metrics import AUC, NDCGAtK, RankMean, RecallAtK
from puelvis.models.base import Scorer, Users
from puelvis.models.losses import LOSSES
from puelvis.ranking.histories import Histories
from puelvis.ranking.ranker import Ranker, encode_all
from puelvis.training.adam import LazyAdam
from puelvis.training.datamodule import Batch, PhotoDataModule


def batch_loss(scorer: Scorer, batch: Batch, histories: Histories | None = None) -> Tensor:
    """Encode each distinct photo once, score each positive with its negatives, and apply the loss.

    `histories` holds every training photo encoded, for a scorer that reads them.
    """
    assert scorer.loss is not None
    encoded = scorer.encode(batch.vectors)
    if histories is None:
        no_photos = encoded.new_zeros(len(batch.users), 0, encoded.shape[1])
        users = Users(batch.users, no_photos, batch.history_mask, no_photos)
    else:
        users = histories.users(batch.users, batch.history, batch.history_mask)
    scores = scorer.score(users, embedding(batch.candidates, encoded), batch.mask)
    return LOSSES[scorer.loss](scores[:, 0], scores[:, 1:], batch.mask[:, 1:])


class RankingModule(pl.LightningModule):
    def __init__(self, scorer: Scorer, data: PhotoDataModule) -> None:
        super().__init__()
        self.scorer, self.data, self.settings = scorer, data, data.settings
        self.optimiser_state: dict[int, dict[str, Tensor]] = {}
        """Where a resumed run's optimiser starts from."""
        self._histories: Histories | None = None
        self._sums = torch.zeros(2)

    @property
    def epoch(self) -> int:
        return self.data.first_epoch + self.current_epoch

    def configure_optimizers(self) -> LazyAdam:
        tables = [layer.weight for layer in self.modules() if isinstance(layer, torch.nn.Embedding)]
        rest = [p for p in self.parameters() if not any(p is table for table in tables)]
        self.adam = LazyAdam([{"params": rest}, {"params": tables}], self.settings.lr)
        self.adam.load_state_dict(self.adam.state_dict() | {"state": self.optimiser_state})
        return self.adam

    def free_optimiser(self) -> None:
        self.optimiser_state = {}
        self.scorer.zero_grad()
        if hasattr(self, "adam"):
            self.adam.state.clear()

    def on_train_start(self) -> None:
        self.data.move_features(self.device)

    def on_train_epoch_start(self) -> None:
        seed = np.random.SeedSequence([self.settings.seed, self.epoch, self.global_rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        self._sums = torch.zeros(2, device=self.device)
        if self.scorer.reads == "history":
            # Encoded once an epoch and without gradient. Similarity is symmetric, so a photo still
            # learns from each of its pairs, as the candidate, at a fifth of the cost.
            train = self.data.train
            self._histories = Histories.of(
                self._encode(train.features), train.user, train.item, train.photos
            )
        self.scorer.train()

    def training_step(self, batch: Batch, number: int) -> Tensor:
        check_interrupted()
        lr = self._lr(self.epoch + number / self.data.batcher.steps)
        shared, users = self.adam.param_groups
        shared["lr"], users["lr"] = lr, lr * self.settings.user_pace
        loss = batch_loss(self.scorer, batch, self._histories)
        self._sums += torch.stack([loss.detach(), batch.mask[:, 1:].any()])
        return loss

    def _lr(self, epochs: float) -> float:
        """Decay over all the epochs allowed, so that refit retraces what validation chose."""
        if self.settings.schedule == "constant":
            return self.settings.lr
        allowed = self.settings.epochs or self.settings.max_epochs
        return self.settings.lr * (1 + math.cos(math.pi * epochs / allowed)) / 2

    def finish_epoch(self) -> float:
        """Return the epoch's mean loss over all processes."""
        self._histories = None
        total, useful_batches = self.trainer.strategy.reduce(self._sums, reduce_op="sum").tolist()
        if not math.isfinite(total):
            raise InputError(
                f"The loss turned NaN in epoch {self.epoch + 1}. Lower --lr (now "
                f"{self.settings.lr:g}), and check the scale of the features."
            )
        if not useful_batches:
            raise InputError(
                f"No photo of {self.data.dataset.name} has a negative that {self.settings.model} "
                f"can learn from under the sampler {self.settings.sampler}. Training needs items "
                "with differing photos by several users. --model centroid needs no training."
            )
        return total / useful_batches

    def validate(self) -> dict[str, float]:
        """Score all validation cases. Each process takes its share, and each case counts once."""
        cases = self.data.cases.subset(slice(self.global_rank, None, self.trainer.world_size))
        ranker = Ranker(self.scorer, self._encode(self.data.dataset.features), cases.people)
        ranks = Ranks.of(rank_cases(ranker, cases))
        metrics: dict[str, RankMean] = {
            "auc": AUC(),
            "ndcg_at_10": NDCGAtK(10),
            "recall_at_10": RecallAtK(10),
        }
        for metric in metrics.values():
            metric.to(self.device).update(ranks)
        values = {name: float(metric.compute()) for name, metric in metrics.items()}
        count = self.trainer.strategy.reduce(
            torch.tensor(len(cases), device=self.device), reduce_op="sum"
        )
        return values | {"cases": int(count)}

    def _encode(self, features: Features) -> Tensor:
        return encode_all(self.scorer, features, self.device)
