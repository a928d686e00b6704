"""The LightningModule that trains, validates and tests any scorer."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torchmetrics import Metric

from puelvis.core.config import sort_keywords
from puelvis.core.devices import check_precision
from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.core.settings import Settings
from puelvis.core.signals import check_interrupted
from puelvis.evaluation.cases import Cases, rank_cases
from puelvis.evaluation.expected import Ranks
from puelvis.evaluation.metrics import AUC, NDCGAtK, RecallAtK, summarise
from puelvis.io.files import check_format
from puelvis.models import model_class
from puelvis.models.base import Scorer, Users
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.models.histories import Histories
from puelvis.models.losses import Loss, loss_class
from puelvis.site.explainer import Explainer
from puelvis.site.model.catalogue import assemble
from puelvis.training.adam import LazyAdam, clip_gradients
from puelvis.training.datamodule import Needs, PhotoDataModule, TrainingBatch
from puelvis.training.memory import LARGE, encode_as_saved, free_memory, rank_by_items
from puelvis.training.resolve import resolve, with_model
from puelvis.training.schedule import Decay, cosine

FORMAT = 1
"""Of what the module adds to a checkpoint of Lightning's."""


class RankingModule(pl.LightningModule):
    """Any model with any loss, for a Trainer and a `PhotoDataModule`.

    It logs `train_loss`, `val_auc`, `val_ndcg_at_10`, `val_recall_at_10`, and in `trainer.test`
    every metric as `test_NAME`. Its `scorer` exists from `setup` on, since the data gives its size.

    Args:
        model: A model's name or class. By default, "taste".
        loss: A loss's name, class or instance. By default, the model's own.
        **settings: Training settings, such as `dim` or `lr`; the rest are the model's defaults. A
            plug-in's own go in `set={"loss.NAME": value}`.
    """

    scorer: Scorer
    settings: Settings
    """Every setting, with the value that is used."""
    test_cases: pd.DataFrame
    """After a test: one row per case, with how many candidates were above its photo."""

    def __init__(
        self,
        model: str | type[Scorer] | None = None,
        *,
        loss: str | type[Loss] | Loss | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        (asked,) = sort_keywords(settings | {"model": model, "loss": loss}, Settings)
        self.asked = with_model(asked)
        # Names and numbers only, so that a checkpoint loads with weights_only=True.
        self.save_hyperparameters(self.asked.given())
        self.validation = nn.ModuleDict(
            {"auc": AUC(), "ndcg_at_10": NDCGAtK(10), "recall_at_10": RecallAtK(10)}
        )
        self.train_loss = _MeanLoss()
        self.shared_multiplier = 1.0
        """A factor on the learning rate of all but the tables of users."""
        self.encoded: Tensor | None = None
        """After a test: every photo of the dataset, encoded."""
        self._is_resolved = False
        self._shape: dict[str, Any] = {}
        """The users and features that the scorer was built for. Empty until it is."""
        self._histories: Histories | None = None
        self._has_begun_epoch = False
        self._weights_to_load: Mapping[str, Any] | None = None
        self._random_state: Tensor | None = None
        """From a checkpoint, for the rest of its epoch."""

    @classmethod
    def resolved(cls, settings: Settings) -> Self:
        """Make a module that takes these settings as they are, whatever its Trainer."""
        module = cls(settings.model)
        module.settings, module._is_resolved = settings, True
        return module

    @property
    def lr(self) -> float:
        """The learning rate, which `Tuner.lr_find` sets."""
        return getattr(self, "settings", self.asked).lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._change(lr=value)
        if decay := self._decay:  # The finder may be a callback of a fit that goes on.
            decay.base_lrs = [value] * len(decay.base_lrs)

    @property
    def batch_size(self) -> int:
        """The positives in a batch, which `Tuner.scale_batch_size` sets."""
        return getattr(self, "settings", self.asked).batch_size

    @batch_size.setter
    def batch_size(self, value: int) -> None:
        self._change(batch_size=value)

    def _change(self, **values: Any) -> None:
        self.asked = self.asked.but(**values)
        self.save_hyperparameters(values)
        if hasattr(self, "data"):
            self.settings = self.settings.but(**values)
            also = values.keys() & self.data.asked.given()  # The data's own would prevail.
            self.data.asked = self.data.asked.but(**{name: values[name] for name in also})
            self.bind(self.data)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as weight averaging keeps, needs none of the photos."""
        state = super().__getstate__() | {"_histories": None, "encoded": None}
        return {name: value for name, value in state.items() if name != "data"}

    def setup(self, stage: str) -> None:
        if not isinstance(getattr(self.trainer, "datamodule", None), PhotoDataModule):
            raise InputError(f"Pass a PhotoDataModule too: trainer.{stage}(module, data).")

    def build(self, data: PhotoDataModule, stage: str) -> None:
        """Fill in the settings and build the scorer. The data calls this in its `setup`."""
        precision = self.trainer.precision
        if precision in ("16-true", "bf16-true"):
            raise InputError(
                f"precision={precision!r} would round the weights and the fitted whitening too "
                'coarsely to train. Use precision="bf16-mixed".'
            )
        if not self._is_resolved and (stage == "fit" or not self._shape):
            self._resolve(data, self.trainer.world_size)
        if stage == "fit" and self.settings.is_mixed and "mixed" not in precision:
            raise InputError('Give precision="bf16-mixed" to the Trainer, which decides that.')
        if stage == "fit" and precision == "bf16-mixed":
            check_precision(self.trainer.strategy.root_device.type)
        self.bind(data)

    def _resolve(self, data: PhotoDataModule, processes: int = 1) -> None:
        asked = Settings.of(self.asked.given() | data.asked.given())
        self.settings = resolve(asked, data.dataset, processes=processes)
        # The Trainer decides these, and the next Trainer may decide otherwise.
        its_own = {"epochs", "max_epochs", "precision"} - asked.given().keys()
        self.save_hyperparameters(self.settings.model_dump(exclude_unset=True, exclude=its_own))

    def bind(self, data: PhotoDataModule, *, prepare: bool = True) -> None:
        """Build the scorer for this data, and tell the data what its batches must hold."""
        self.data, train = data, data.train
        learns_ids = model_class(self.settings.model).reads in ("id", "both")
        ids = data.dataset.user_ids[train.dataset_users].tolist() if learns_ids else []
        shape = {"users": len(ids), "features": train.features.width, "ids": digest(ids)}
        if not self._shape:
            self._make_scorer(shape)
            if self._weights_to_load:
                self.load_state_dict(self._weights_to_load)
            elif prepare:
                self.scorer.prepare(train)
        elif self._shape["features"] != shape["features"] or (
            self.scorer.reads_id and shape != self._shape
        ):
            raise InputError(
                f"This module was fitted to other users or features than those of "
                f"{data.dataset.name}. Give it the same dataset, protocol and phase."
            )
        own, self.loss = self.scorer.loss, None
        if own and self.settings.loss:
            self.loss = loss_class(self.settings.loss)(**self.settings.own("loss"))
        listwise = bool(own and self.loss and (self.loss.listwise or loss_class(own).listwise))
        data.bind(Needs(self.settings, listwise, self.scorer.reads_history))

    def _make_scorer(self, shape: dict[str, Any]) -> None:
        torch.manual_seed(self.settings.seed)
        model = model_class(self.settings.model)
        self.scorer, self._shape = model(shape["users"], shape["features"], self.settings), shape

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Weights that come before the data, as from spawned processes, wait for the scorer."""
        self._weights_to_load = None if self._shape else state_dict
        return super().load_state_dict(state_dict if self._shape else {}, *args, **kwargs)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        settings = self.scorer.settings.model_dump()
        checkpoint["puelvis"] = {"format": FORMAT, "settings": settings, "shape": self._shape}
        checkpoint["puelvis"]["random"] = torch.get_rng_state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint["puelvis"], FORMAT, "The checkpoint")
        self._random_state = checkpoint["puelvis"].get("random")
        if not self._shape:
            self.settings = Settings.of(checkpoint["puelvis"]["settings"])
            self._make_scorer(checkpoint["puelvis"]["shape"])
        elif checkpoint["puelvis"]["shape"] != self._shape:
            raise InputError("The checkpoint was fitted to other users or features than these.")

    def configure_optimizers(self) -> Any:
        if self.loss is None:
            return None
        tables = [layer.weight for layer in self.modules() if isinstance(layer, nn.Embedding)]
        rest = [p for p in self.parameters() if not any(p is table for table in tables)]
        groups = [
            {"params": rest, "multiplier": self.shared_multiplier},
            {"params": tables, "multiplier": self.settings.user_pace},
        ]
        adam = LazyAdam(groups, self.settings.lr)
        return {"optimizer": adam, "lr_scheduler": {"scheduler": Decay(adam), "interval": "step"}}

    @property
    def _decay(self) -> Decay | None:
        """Our scheduler, unless a callback or a subclass has put in its own."""
        configs = self._trainer.lr_scheduler_configs if self._trainer else []
        return next((c.scheduler for c in configs if isinstance(c.scheduler, Decay)), None)

    def _rate_share(self, batches: int, steps: int) -> float:
        settings, given = self.settings, self.asked.given() | self.data.asked.given()
        # Our own runs decay over all the epochs allowed, so refit retraces what validation chose.
        has_own = self._is_resolved or given.keys() & {"epochs", "max_epochs"}
        epochs = (settings.epochs or settings.max_epochs) if has_own else None
        return cosine(self.trainer, epochs, batches, steps) if settings.schedule == "cosine" else 1

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if isinstance(scheduler, Decay):
            scheduler.share = self._rate_share(self._batches_done, self.global_step)
        super().lr_scheduler_step(scheduler, metric)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            by_value = gradient_clip_algorithm == "value"
            clip_gradients(self.parameters(), gradient_clip_val, by_value=by_value)

    def on_fit_start(self) -> None:
        self.data.move_features(self.device)
        if self.trainer.world_size > 1:  # Machines may differ in what `prepare` fitted.
            for buffer in self.scorer.buffers():
                torch.distributed.broadcast(buffer, 0)

    def on_train_start(self) -> None:
        free_memory(self.data.dataset)
        self._has_begun_epoch = False

    def _begin_epoch(self, batches_done: int) -> None:
        """Lightning skips `on_train_epoch_start` where it resumes in the middle of an epoch."""
        seed = np.random.SeedSequence([self.settings.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        if batches_done and self._random_state is not None:
            torch.set_rng_state(self._random_state.cpu())
        self._has_begun_epoch, self.encoded = True, None
        if self.scorer.reads_history:
            # Encoded once an epoch and without gradient. Similarity is symmetric, so a photo still
            # learns from each of its pairs, as the candidate, at a fifth of the cost.
            train = self.data.train
            with self._in_float32() as scorer:
                encoded = encode_all(scorer, train.features, self.device)
            self._histories = Histories.of(encoded, train.user, train.item, train.photos)
        self.scorer.train()
        if decay := self._decay:
            decay.move_to(self._rate_share(batches_done, self.global_step))
        self.train_loss.reset()
        self.log("train_loss", self.train_loss, on_step=False, on_epoch=True, batch_size=1)

    def training_step(self, batch: TrainingBatch, batch_idx: int) -> Tensor:
        check_interrupted()
        if not self._has_begun_epoch:
            self._begin_epoch(batch_idx)
        self._batches_done, loss = batch_idx + 1, self.batch_loss(batch)
        self.train_loss.update(loss.detach(), batch.has_negatives)
        return loss

    def batch_loss(self, batch: TrainingBatch) -> Tensor:
        """Encode each distinct photo once, and score each positive with its negatives."""
        assert self.loss is not None
        encoded = self.scorer.encode(batch.vectors.to(self.dtype)).to(self.dtype)
        if self._histories is None:
            no_photos = encoded.new_zeros(len(batch.users), 0, encoded.shape[1])
            users = Users(batch.users, no_photos, batch.history_mask, no_photos)
        else:
            users = self._histories.users(batch.users, batch.history, batch.history_mask)
            photos, means = users.history.to(self.dtype), users.history_item_means.to(self.dtype)
            users = Users(users.index, photos, users.history_mask, means)
        scores = self.scorer.score_rows(users, encoded, batch.candidates, batch.mask)
        scores = scores.to(encoded.dtype)
        if not batch.has_negatives:  # A plain weighted mean would divide by zero.
            return 0 * scores[:, 0].sum()
        loss = self.loss(scores[:, 0], scores[:, 1:].where(batch.mask[:, 1:], 0), batch.weights)
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            raise InputError(f"{type(self.loss).__name__} must return a tensor of one number.")
        return loss

    def on_train_epoch_end(self) -> None:
        self._histories, self._has_begun_epoch = None, False
        self.epoch_loss()

    def epoch_loss(self) -> float:
        """Return the mean loss of the epoch that just ended, or say why it has none."""
        loss = float(self.trainer.callback_metrics.get("train_loss", 0))
        if math.isfinite(loss):
            return loss
        if not self.train_loss.batches:
            raise InputError(
                f"No photo of {self.data.dataset.name} has a negative that {self.settings.model} "
                f"can learn from under the sampler {self.settings.sampler}. Training needs items "
                "with differing photos by several users. --model centroid needs no training."
            )
        raise InputError(
            f"The loss turned NaN in epoch {self.current_epoch + 1}. Lower --lr (now "
            f"{self.settings.lr:g}), and check the scale of the features."
        )

    def validation_step(self, numbers: Tensor, batch_idx: int) -> None:
        """Rank this process's validation cases. The filters would leave too few, so all count."""
        assert self.data.validation_cases is not None
        cases = self.data.validation_cases.subset(numbers.cpu().numpy())
        if self.scorer.reads_history or len(cases.dataset) < LARGE:
            ranks = Ranks.of(self._ranked(cases)[0])
        else:  # The optimiser's state is in memory too.
            with self._in_float32() as scorer:
                ranks = Ranks.of(rank_by_items(scorer, cases, self.device))
        for name, metric in self.validation.items():
            metric.update(ranks)  # type: ignore[operator]
            self.log(f"val_{name}", metric, batch_size=1)  # type: ignore[arg-type]

    def test_step(self, numbers: Tensor, batch_idx: int) -> None:
        cases = self.data.test_cases.subset(numbers.cpu().numpy())
        logits = bool(self.loss and self.loss.gives_logits)
        ranked, self.encoded = self._ranked(cases, control=True, logits=logits)
        parts = [ranked.set_axis(numbers.tolist())]
        if self.trainer.world_size > 1:
            own, parts = parts[0], parts * self.trainer.world_size
            torch.distributed.all_gather_object(parts, own)
        ranked, protocol = pd.concat(parts).sort_index(), self.data.protocol
        counted = self.data.test_cases.subset(ranked.index.to_numpy()).counted(protocol)
        self.test_cases = ranked.reset_index(drop=True).assign(counted=counted)
        metrics = summarise(self.test_cases[counted], protocol.average)
        self.log_dict({f"test_{name}": float(v) for name, v in metrics.items()}, batch_size=1)

    def _ranked(self, cases: Cases, **options: bool) -> tuple[pd.DataFrame, Tensor]:
        """Return the ranked cases, and every photo encoded."""
        with self._in_float32() as scorer:
            encoded = encode_as_saved(scorer, self.data.dataset.features, self.device)
            return rank_cases(BatchScorer(scorer, encoded, cases.people), cases, **options), encoded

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

    def explainer(self, data: PhotoDataModule) -> Explainer:
        """Return the fitted model with the data's photos, ready to pick from them or be saved."""
        if self._weights_to_load:
            self._resolve(data)
        elif not self._shape:
            raise InputError("Fit the module, or load it from a checkpoint, first.")
        self.bind(data)
        scorer = copy.deepcopy(self.scorer).float()
        encoded = encode_as_saved(scorer, data.dataset.features, "cpu")
        return Explainer(assemble(scorer, encoded, data.train, data.dataset, data.fold, ""))


class _MeanLoss(Metric):
    """The mean over the batches that had negatives. Logging each batch costs 2% of a step."""

    total: Tensor
    batches: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(()), "sum")
        self.add_state("batches", torch.zeros(()), "sum")

    def update(self, loss: Tensor, has_negatives: bool) -> None:
        self.total += loss.reshape(())
        self.batches += has_negatives

    def compute(self) -> Tensor:
        return self.total / self.batches
