"""A training that goes on from an older model, and changes it only as far as the data has."""

import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytorch_lightning as pl
import torch
from torch import Tensor

from puelvis.core.arrays import BoolArray, IntArray
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold, Split, make_split
from puelvis.site.model.model import SavedModel, check_encoder
from puelvis.training.module import RankingModule
from puelvis.training.resolve import Overrides, class_values

log = logging.getLogger(__name__)

_MUCH_NEW = 0.5


@dataclass(frozen=True)
class WarmStart:
    """It runs the older model's epochs again, and keeps whatever `prepare` had fitted.

    The shared weights learn at a rate in proportion to the share of new photos. A user with new
    photos has their row learnt afresh, and every other user's row stays as it is.
    """

    older: SavedModel
    dataset: Dataset

    def __post_init__(self) -> None:
        older, features = self.older, self.dataset.features
        check_encoder(older.encoder, self.dataset.encoder)
        if (older.features, older.scorer.settings.stages) != (features.width, features.stages):
            raise InputError(f"--from: that model has other features than {self.dataset.name}.")

    def asked(self, asked: Settings) -> Settings:
        if asked.given().get("model", self.older.name) != self.older.name:
            raise InputError(f"--from: that model is {self.older.name}. Leave out --model.")
        return asked.but(model=self.older.name)

    def overrides(self, asked: Settings) -> Overrides:
        """Keep the older settings, also those that a later default would switch on."""
        scorer = self.older.scorer
        values = class_values({"model": type(scorer)}) | scorer.settings.model_dump()
        if "sampler" in asked.given():
            del values["percentile"]
        values.pop("precision", None)  # It belongs to the machine.
        return values, "the older model"

    def epochs(self, settings: Settings) -> int:
        """The first release did not note the number that validation chose."""
        return self.older.about.get("epochs", -(-settings.max_epochs // 2))

    def split(self, protocol: Protocol) -> Split:
        """Test only what the older model never read, and go on holding out what it held out."""
        if protocol.scenario != "in-matrix":
            raise InputError("--from goes with the scenario in-matrix only.")
        dataset, usual = self.dataset, make_split(self.dataset, protocol)
        unit = dataset.review if protocol.unit == "review" else np.arange(len(dataset))
        was_held_out = ~self._was("in_history") & (self._places >= 0)
        wanted = np.union1d(unit[usual.refit.held_out], unit[was_held_out & (dataset.part is None)])
        held = np.isin(unit, np.setdiff1d(wanted, unit[self._was("in_history")]))
        if dataset.part is not None and protocol.is_papers:
            held &= dataset.part == 2
        fold = Fold.in_matrix(np.flatnonzero(~held), np.flatnonzero(held))
        return Split(Fold.in_matrix(fold.train, np.arange(0)), fold)

    @cached_property
    def _places(self) -> IntArray:
        return pd.Index(self.older.catalogue["photo"]).get_indexer(self.dataset.photo_ids)

    def _was(self, column: str) -> BoolArray:
        """Look the dataset's photos up in a column of the older catalogue."""
        return self.older.catalogue[column].to_numpy()[self._places] & (self._places >= 0)

    def apply(self, module: RankingModule) -> pl.Callback:
        """Give a new module the older weights. Return what holds the unchanged users still."""
        train = module.data.train
        # Photos that `update` added are in the catalogue, but were never trained on.
        is_new = ~self._was("trained")[train.dataset_photos]
        # Format 2 did not note which photos those are, only how many.
        grown = 1 - self.older.about.get("trained_photos", len(train)) / len(train)
        module.shared_multiplier = max(float(is_new.mean()), grown)
        if module.shared_multiplier > _MUCH_NEW:
            log.warning(
                f"{module.shared_multiplier:.0%} of the photos are new: "
                "a fresh model may be better."
            )

        ids, older_ids = self.dataset.user_ids[train.dataset_users], self.older.users.dropna()
        rows = pd.Series(older_ids.index, older_ids).reindex(ids, fill_value=-1).to_numpy()
        is_kept = (rows >= 0) & (np.bincount(train.user, is_new) == 0)
        weights, tables = self.older.scorer.state_dict(), module.scorer.user_tables(len(ids))
        for name, table in tables.items():
            fresh, older = table.weight.detach().clone(), weights[f"{name}.weight"]
            if fresh.shape[1:] == older.shape[1:]:
                fresh[is_kept] = older[rows[is_kept]]
                weights[f"{name}.weight"] = fresh
        shapes = (
            {n: w.shape for n, w in each.items()} for each in (weights, module.scorer.state_dict())
        )
        if next(shapes) != next(shapes):
            raise InputError("--from: these settings change the model's shape. Leave them out.")
        module.scorer.load_state_dict(weights)
        return _HoldUsers([table.weight for table in tables.values()], is_kept)


class _HoldUsers(pl.Callback):
    """Adam leaves a row alone for as long as all its gradients have been zero."""

    def __init__(self, tables: list[Tensor], is_kept: BoolArray) -> None:
        self._tables, self._may_move = tables, torch.from_numpy(~is_kept)[:, None]

    def on_after_backward(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._may_move = self._may_move.to(module.device)
        for gradient in (table.grad for table in self._tables if table.grad is not None):
            if gradient.is_sparse:
                gradient._values().mul_(self._may_move[gradient._indices()[0]])
            else:
                gradient.mul_(self._may_move)
