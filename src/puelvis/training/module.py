"""The LightningModule that trains, validates and tests any scorer."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric

from puelvis.core.arrays import FloatArray
from puelvis.core.console import check_interrupted
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.core.settings import Settings
from puelvis.evaluation import ranking
from puelvis.evaluation.ranking import Ranks, rank_cases, summarise
from puelvis.io.files import check_format
from puelvis.models.base import Scorer
from puelvis.models.batch_scorer import BatchScorer, Histories, People, encode_all
from puelvis.models.fitted import LOSS_PREFIX, FittedScorer
from puelvis.models.formulas import Users
from puelvis.models.losses import loss_class, make_loss
from puelvis.sampling.base import Snapshot, is_observing
from puelvis.training.datamodule import Needs, PhotoDataModule, TrainingBatch
from puelvis.training.job import Fitted
from puelvis.training.optimiser import Decay, LazyAdam, clip_gradients, cosine
from puelvis.training.resolve import learnt_users, make_scorer
from puelvis.training.resources import encode_as_saved, free_memory, rank_in_little_memory

FORMAT = 1
"""Of what the module adds to a checkpoint of Lightning's."""
_VALIDATION: dict[str, Any] = {
    "auc": ranking.auc,
    "ndcg_at_10": partial(ranking.ndcg, k=10),
    "recall_at_10": partial(ranking.recall, k=10),
}


class ScorerModule(pl.LightningModule):
    """A scorer and its loss. `puelvis.RankingModule` adds what a user's own Trainer needs."""

    scorer: Scorer
    test_cases: pd.DataFrame
    """After a test: one row per case, with how many candidates were above its photo."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.train_loss = MeanMetric(nan_strategy="disable")
        self.validation = nn.ModuleDict({name: RankMean(f) for name, f in _VALIDATION.items()})
        self.shared_multiplier = 1.0
        """A factor on the learning rate of all but the tables of users."""
        self.encoded: Tensor | None = None
        """After a test: every photo of the dataset, encoded."""
        self.shape: dict[str, Any] = {}
        """The users and features that the scorer was built for. Empty until it is."""
        self._histories: Histories | None = None
        self._batches_done: int | None = None
        """Of this epoch. None until it has begun."""
        self._resumed_random_state: Tensor | None = None

    # The steps.

    def training_step(self, batch: TrainingBatch, batch_idx: int) -> Tensor:
        """Encode each distinct photo once, and score each positive beside its negatives."""
        encoded = self.scorer.encode(batch.vectors.to(self.dtype)).to(self.dtype)
        users = self._users_of(batch, encoded)
        scores = self.scorer.score_rows(users, encoded, batch.candidates, batch.mask).to(self.dtype)
        positive, negative = scores[:, 0], scores[:, 1:].where(batch.mask[:, 1:], 0)
        if not batch.has_negatives:  # A weighted mean would divide by zero.
            return 0 * positive.sum()
        loss = self.loss(positive, negative, batch.weights)
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            raise InputError(f"{type(self.loss).__name__} must return a tensor of one number.")
        self.train_loss.update(loss.detach())  # Logging each batch would cost 2% of a step.
        return loss

    def validation_step(self, numbers: Tensor, batch_idx: int) -> None:
        """Rank this process's validation cases. The filters would leave too few, so all count."""
        assert self.data.validation_cases is not None
        cases = self.data.validation_cases.subset(numbers.cpu().numpy())
        with self._in_float32() as scorer:
            ranked = rank_in_little_memory(scorer, cases, self.device)
        for name, metric in self.validation.items():
            metric.update(ranked)  # type: ignore[operator]
            self.log(f"val_{name}", metric, batch_size=1)  # type: ignore[arg-type]

    def test_step(self, numbers: Tensor, batch_idx: int) -> None:
        cases, protocol = self.data.test_cases.subset(numbers.cpu().numpy()), self.data.protocol
        logits = bool(self.loss and self.loss.gives_logits)
        with self._in_float32() as scorer:
            self.encoded = encode_as_saved(scorer, cases.dataset.features, self.device)
            batch_scorer = BatchScorer(scorer, self.encoded, cases.people)
            ranked = rank_cases(batch_scorer, cases, control=True, logits=logits)
        ranked = self._from_all_processes(ranked.set_axis(numbers.tolist()))
        counted = self.data.test_cases.subset(ranked.index.to_numpy()).counted(protocol)
        self.test_cases = ranked.reset_index(drop=True).assign(counted=counted)
        metrics = summarise(self.test_cases[counted], protocol.average)
        self.log_dict({f"test_{name}": float(v) for name, v in metrics.items()}, batch_size=1)

    def configure_optimizers(self) -> Any:
        if self.loss is None:
            return None
        tables = [each.weight for each in self.scorer.modules() if isinstance(each, nn.Embedding)]
        rest = [p for p in self.parameters() if not any(p is table for table in tables)]
        groups = [
            {"params": rest, "multiplier": self.shared_multiplier},
            {"params": tables, "multiplier": self.settings.user_pace},
        ]
        adam = LazyAdam(groups, self.settings.lr)
        return {"optimizer": adam, "lr_scheduler": {"scheduler": Decay(adam), "interval": "step"}}

    # Before the first step.

    def build(self, data: PhotoDataModule, *, prepare: bool = True) -> None:
        """Make the scorer for this data, and tell the data what its batches must hold."""
        ids = learnt_users(self.settings, data.dataset, data.train)
        shape = {"users": len(ids), "features": data.train.features.width, "ids": digest(ids)}
        if not self.shape:
            self._make_parts(shape)
            if prepare:
                self.scorer.prepare(data.train)
        elif shape != self.shape:
            raise InputError(
                f"This module was fitted to other users or features than those of "
                f"{data.dataset.name}. Give it the same dataset, protocol and phase."
            )
        losses = [self.loss, loss_class(self.scorer.loss)] if self.scorer.loss else []
        listwise = any(loss.listwise for loss in losses)
        self.data = data
        data.bind(Needs(self.settings, listwise, self.scorer.reads_history))

    def _make_parts(self, shape: dict[str, Any]) -> None:
        settings, self.shape = self.settings, shape
        self.scorer = make_scorer(settings, shape["users"], shape["features"])
        self.loss: Any = settings.loss and make_loss(settings)

    def on_fit_start(self) -> None:
        self.data.move_features(self.device)
        if self.trainer.world_size > 1:  # Machines may differ in what `prepare` fitted.
            for buffer in self.scorer.buffers():
                torch.distributed.broadcast(buffer, 0)

    def on_train_start(self) -> None:
        free_memory(self.data.dataset)
        self._batches_done = None
        if self.trainer.fit_loop.restarted_mid_epoch:
            self.show_sampler_the_model(self.current_epoch)

    # Around each epoch.

    def on_train_epoch_start(self) -> None:
        self.show_sampler_the_model(self.current_epoch)

    def show_sampler_the_model(self, epoch: int) -> None:
        sampler, train = self.data.batcher.pools.sampler, self.data.train
        if is_observing(type(sampler)):
            scorer = FittedScorer.of(copy.deepcopy(self.scorer).float())
            frozen = BatchScorer(scorer, encode_all(scorer, train.features), People.of(train))
            sampler.observe(Snapshot(epoch, frozen.score_pairs, frozen.encoded))

    def on_train_batch_start(self, batch: TrainingBatch, batch_idx: int) -> None:
        check_interrupted()
        # Lightning skips `on_train_epoch_start` where it resumes in the middle of an epoch.
        if self._batches_done is None:
            self._begin_epoch(batch_idx)
        self._batches_done = batch_idx + 1

    def _begin_epoch(self, batches_done: int) -> None:
        seed = np.random.SeedSequence([self.settings.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        if batches_done and self._resumed_random_state is not None:
            torch.set_rng_state(self._resumed_random_state.cpu())
        self.encoded, train = None, self.data.train
        if self.scorer.reads_history:
            # Encoded once an epoch and without gradient. Similarity is symmetric, so a photo still
            # learns from each of its pairs, as the candidate, at a fifth of the cost.
            with self._in_float32() as scorer:
                encoded = encode_all(scorer, train.features, self.device)
            self._histories = Histories.of(encoded, train.user, train.item, train.photos)
        self.scorer.train()
        if decay := self._decay:
            decay.move_to(self._rate_share(batches_done))
        self.train_loss.reset()
        self.log("train_loss", self.train_loss, on_step=False, on_epoch=True, batch_size=1)

    def on_train_epoch_end(self) -> None:
        self._histories = self._batches_done = None
        self.epoch_loss()

    def epoch_loss(self) -> float:
        """Return the mean loss of the epoch that just ended, or say why it has none."""
        loss = float(self.trainer.callback_metrics.get("train_loss", 0))
        if math.isfinite(loss):
            return loss
        if not self.train_loss.weight:
            raise InputError(
                f"No photo of {self.data.dataset.name} has a negative that {self.settings.model} "
                f"can learn from under the sampler {self.settings.sampler}. Training needs items "
                "with differing photos by several users. --model centroid needs no training."
            )
        raise InputError(
            f"The loss turned NaN in epoch {self.current_epoch + 1}. Lower --lr (now "
            f"{self.settings.lr:g}), and check the scale of the features."
        )

    # The learning rate and the gradients.

    @property
    def decay_epochs(self) -> int | None:
        """The rate decays over all the epochs allowed, so refit retraces what validation chose."""
        return self.settings.epochs or self.settings.max_epochs

    @property
    def _decay(self) -> Decay | None:
        """Our scheduler, unless a callback or a subclass has put in its own."""
        configs = self._trainer.lr_scheduler_configs if self._trainer else []
        return next((c.scheduler for c in configs if isinstance(c.scheduler, Decay)), None)

    def _rate_share(self, batches_done: int) -> float:
        is_cosine = self.settings.schedule == "cosine"
        return cosine(self.trainer, self.decay_epochs, batches_done) if is_cosine else 1

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if isinstance(scheduler, Decay) and self._batches_done:
            scheduler.share = self._rate_share(self._batches_done)
        super().lr_scheduler_step(scheduler, metric)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip_gradients(self.parameters(), gradient_clip_val, by_value=by_value)

    # Checkpoints and copies.

    def weights(self) -> dict[str, Tensor]:
        """Return the scorer's, and those that its loss has learnt."""
        of_loss = self.loss.state_dict(prefix=LOSS_PREFIX) if self.loss else {}
        return self.scorer.state_dict() | of_loss

    def fitted(self) -> Fitted:
        return Fitted(self.scorer, self.weights(), self.data.train, self.data.fold, self.encoded)

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """The loss keeps its own where these come from a training under another loss."""
        of_loss = {n: weight for n, weight in weights.items() if n.startswith(LOSS_PREFIX)}
        self.scorer.load_state_dict({n: w for n, w in weights.items() if n not in of_loss})
        self.load_state_dict(of_loss, strict=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["puelvis"] = {
            "format": FORMAT,
            "settings": self.scorer.settings.model_dump(),
            "shape": self.shape,
            "random": torch.get_rng_state(),
        }
        checkpoint.setdefault("hyper_parameters", self.settings.given())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["puelvis"]
        check_format(stored, FORMAT, "The checkpoint")
        self._resumed_random_state = stored.get("random")
        if not self.shape:
            self.settings = Settings.of(stored["settings"])
            self._make_parts(stored["shape"])
        elif stored["shape"] != self.shape:
            raise InputError("The checkpoint was fitted to other users or features than these.")

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as weight averaging keeps, needs none of the photos."""
        state = super().__getstate__() | {"_histories": None, "encoded": None}
        return {name: value for name, value in state.items() if name != "data"}

    # Helpers of the steps.

    def _users_of(self, batch: TrainingBatch, encoded: Tensor) -> Users:
        if self._histories is None:
            no_photos = encoded.new_zeros(len(batch.users), 0, encoded.shape[1])
            return Users(batch.users, no_photos, batch.history_mask, no_photos)
        users = self._histories.users(batch.users, batch.history, batch.history_mask)
        photos, means = users.history.to(self.dtype), users.history_item_means.to(self.dtype)
        return Users(users.index, photos, users.history_mask, means)

    def _from_all_processes(self, ranked: pd.DataFrame) -> pd.DataFrame:
        parts = [ranked] * self.trainer.world_size
        if len(parts) > 1:
            torch.distributed.all_gather_object(parts, ranked)
        return pd.concat(parts).sort_index()

    @contextmanager
    def _in_float32(self) -> Iterator[Scorer]:
        """Give the scorer as it will be served, whatever the precision of its training."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            with torch.autocast(self.device.type, enabled=False):
                is_plain = self.dtype == torch.float32
                yield self.scorer if is_plain else copy.deepcopy(self.scorer).float()
        finally:
            torch.set_default_dtype(default)


class RankMean(Metric):
    """The mean of a value per case. Processes that share the cases add up their sums."""

    higher_is_better = True
    full_state_update = False
    sums: Tensor

    def __init__(self, per_case: Callable[[Ranks], FloatArray]) -> None:
        super().__init__()
        self.per_case = per_case
        self.add_state("sums", torch.zeros(2), "sum")  # Not float64, which Apple's GPUs lack.

    def update(self, cases: pd.DataFrame) -> None:
        self.sums += self.sums.new_tensor([self.per_case(Ranks.arrays(cases)).sum(), len(cases)])

    def compute(self) -> Tensor:
        return self.sums[0] / self.sums[1]
