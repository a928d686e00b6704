"""The LightningModule that trains, validates and tests any scorer."""

import copy
import math
from typing import Any, Self

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from puelvis.core.errors import InputError
from puelvis.core.hashing import digest
from puelvis.core.section import sort_keywords
from puelvis.core.settings import Settings
from puelvis.core.signals import check_interrupted
from puelvis.evaluation.cases import Cases, rank_cases
from puelvis.evaluation.expected import Ranks
from puelvis.evaluation.metrics import AUC, NDCGAtK, RecallAtK, summarise
from puelvis.explainer import Explainer
from puelvis.io.files import check_format
from puelvis.models import model_class
from puelvis.models.base import Scorer, Users
from puelvis.models.batch_scorer import BatchScorer, encode_all
from puelvis.models.histories import Histories
from puelvis.models.losses import Loss, loss_class
from puelvis.saved.catalogue import assemble
from puelvis.training.adam import LazyAdam
from puelvis.training.datamodule import Batch, Needs, PhotoDataModule
from puelvis.training.resolve import resolve, with_model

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
        self.shared_pace = 1.0
        """A factor on the learning rate of all but the tables of users."""
        self.encoded: Tensor | None = None
        """After a test: every photo of the dataset, encoded."""
        self._is_resolved = False
        self._shape: dict[str, Any] = {}
        """The users and features that the scorer was built for. Empty until it is."""
        self._histories: Histories | None = None

    @classmethod
    def resolved(cls, settings: Settings) -> Self:
        """Make a module that takes these settings as they are, whatever its Trainer."""
        module = cls(settings.model)
        module.settings, module._is_resolved = settings, True
        return module

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, PhotoDataModule):
            raise InputError(f"Pass a PhotoDataModule too: trainer.{stage}(module, data).")
        if not self._is_resolved and (stage == "fit" or not self._shape):
            asked = Settings.of(self._with_horizon(self.asked.given() | data.asked.given()))
            self.settings = resolve(asked, data.dataset, processes=self.trainer.world_size)
            self.save_hyperparameters(self.settings.given())
        self.bind(data)

    def _with_horizon(self, given: dict[str, Any]) -> dict[str, Any]:
        """The rate decays over the Trainer's epochs. Where it has no such limit, not at all."""
        epochs = self.trainer.max_epochs
        if given.keys() & {"epochs", "max_epochs"}:
            return given
        return (
            {"max_epochs": epochs} if epochs and epochs > 0 else {"schedule": "constant"}
        ) | given

    def bind(self, data: PhotoDataModule, *, prepare: bool = True) -> None:
        """Build the scorer for this data, and tell the data what its batches must hold."""
        self.data, train = data, data.train
        learns_ids = model_class(self.settings.model).reads in ("id", "both")
        ids = data.dataset.user_ids[train.dataset_users].tolist() if learns_ids else []
        shape = {"users": len(ids), "features": train.features.width, "ids": digest(ids)}
        if not self._shape:
            self._build(shape)
            if prepare:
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

    def _build(self, shape: dict[str, Any]) -> None:
        torch.manual_seed(self.settings.seed)
        model = model_class(self.settings.model)
        self.scorer, self._shape = model(shape["users"], shape["features"], self.settings), shape

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        settings = self.scorer.settings.model_dump()
        checkpoint["puelvis"] = {"format": FORMAT, "settings": settings, "shape": self._shape}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint["puelvis"], FORMAT, "The checkpoint")
        if not self._shape:
            self.settings = Settings.of(checkpoint["puelvis"]["settings"])
            self._build(checkpoint["puelvis"]["shape"])
        elif checkpoint["puelvis"]["shape"] != self._shape:
            raise InputError("The checkpoint was fitted to other users or features than these.")

    def configure_optimizers(self) -> Any:
        if self.loss is None:
            return None
        settings, steps = self.settings, self.data.batcher.steps
        tables = [layer.weight for layer in self.modules() if isinstance(layer, nn.Embedding)]
        rest = [p for p in self.parameters() if not any(p is table for table in tables)]
        groups = [
            {"params": rest, "lr": settings.lr * self.shared_pace},
            {"params": tables, "lr": settings.lr * settings.user_pace},
        ]
        adam = LazyAdam(groups, settings.lr)
        # It decays over all the epochs allowed, so that refit retraces what validation chose.
        done, allowed = self.current_epoch * steps, (settings.epochs or settings.max_epochs) * steps

        def share(step: int) -> float:
            is_cosine = settings.schedule == "cosine"
            return (1 + math.cos(math.pi * is_cosine * min((done + step) / allowed, 1))) / 2

        schedule = {"scheduler": LambdaLR(adam, share), "interval": "step"}
        return {"optimizer": adam, "lr_scheduler": schedule}

    def on_fit_start(self) -> None:
        self.data.move_features(self.device)
        if self.trainer.world_size > 1:  # Machines may differ in what `prepare` fitted.
            for buffer in self.scorer.buffers():
                torch.distributed.broadcast(buffer, 0)

    def on_train_epoch_start(self) -> None:
        seed = np.random.SeedSequence([self.settings.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        self._useful_batches, self.encoded = 0, None
        if self.scorer.reads_history:
            # Encoded once an epoch and without gradient. Similarity is symmetric, so a photo still
            # learns from each of its pairs, as the candidate, at a fifth of the cost.
            train = self.data.train
            encoded = encode_all(self.scorer, train.features, self.device)
            self._histories = Histories.of(encoded, train.user, train.item, train.photos)
        self.scorer.train()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        check_interrupted()
        loss = self.batch_loss(batch)
        self._useful_batches += batch.has_negatives
        size = int(batch.has_negatives)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=size, sync_dist=True)
        return loss

    def batch_loss(self, batch: Batch) -> Tensor:
        """Encode each distinct photo once, and score each positive with its negatives."""
        assert self.loss is not None
        encoded = self.scorer.encode(batch.vectors)
        if self._histories is None:
            no_photos = encoded.new_zeros(len(batch.users), 0, encoded.shape[1])
            users = Users(batch.users, no_photos, batch.history_mask, no_photos)
        else:
            users = self._histories.users(batch.users, batch.history, batch.history_mask)
        scores = self.scorer.score_rows(users, encoded, batch.candidates, batch.mask)
        if not batch.has_negatives:  # A plain weighted mean would divide by zero.
            return 0 * scores[:, 0].sum()
        loss = self.loss(scores[:, 0], scores[:, 1:].where(batch.mask[:, 1:], 0), batch.weights)
        if not (isinstance(loss, Tensor) and loss.numel() == 1):
            raise InputError(f"{type(self.loss).__name__} must return a tensor of one number.")
        return loss

    def on_train_epoch_end(self) -> None:
        self._histories = None
        self.epoch_loss()

    def epoch_loss(self) -> float:
        """Return the mean loss of the epoch that just ended, or say why it has none."""
        loss = float(self.trainer.callback_metrics.get("train_loss", 0))
        if math.isfinite(loss):
            return loss
        if not self._useful_batches:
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
        ranks = Ranks.of(rank_cases(self._batch_scorer(cases), cases))
        for name, metric in self.validation.items():
            metric.update(ranks)  # type: ignore[operator]
            self.log(f"val_{name}", metric, batch_size=1)  # type: ignore[arg-type]

    def test_step(self, numbers: Tensor, batch_idx: int) -> None:
        cases = self.data.test_cases.subset(numbers.cpu().numpy())
        batch_scorer, logits = self._batch_scorer(cases), bool(self.loss and self.loss.gives_logits)
        parts = [
            rank_cases(batch_scorer, cases, control=True, logits=logits).set_axis(numbers.tolist())
        ]
        if self.trainer.world_size > 1:
            own, parts = parts[0], parts * self.trainer.world_size
            torch.distributed.all_gather_object(parts, own)
        ranked, protocol = pd.concat(parts).sort_index().reset_index(drop=True), self.data.protocol
        self.test_cases = ranked.assign(counted=self.data.test_cases.counted(protocol))
        self.encoded = batch_scorer.encoded
        metrics = summarise(ranked[self.test_cases["counted"]], protocol.average)
        self.log_dict({f"test_{name}": float(v) for name, v in metrics.items()}, batch_size=1)

    def _batch_scorer(self, cases: Cases) -> BatchScorer:
        encoded = encode_all(self.scorer, self.data.dataset.features, self.device)
        return BatchScorer(self.scorer, encoded, cases.people)

    def explainer(self, data: PhotoDataModule) -> Explainer:
        """Return the fitted model with the data's photos, ready to pick from them or be saved."""
        if not self._shape:
            raise InputError("Fit the module, or load it from a checkpoint, first.")
        self.bind(data)
        scorer = copy.deepcopy(self.scorer)
        encoded = encode_all(scorer, data.dataset.features)
        return Explainer(assemble(scorer, encoded, data.train, data.dataset, data.fold, ""))
