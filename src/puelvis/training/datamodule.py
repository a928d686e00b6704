"""The LightningDataModule: it owns the split and the negative sampler."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from puelvis.core.arrays import Groups
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold, Split, make_split
from puelvis.data.train import Train
from puelvis.evaluation.cases import Cases
from puelvis.geometry.vectors import gather, mapped
from puelvis.models import model_class
from puelvis.sampling import sampler_class
from puelvis.sampling.batchers import BATCHERS, Batcher, Draw

Phase = Literal["select", "refit", "all"]
HISTORY = 32
"""Photos of a user that one training step reads, sampled anew each epoch."""


class Batch(NamedTuple):
    vectors: Tensor
    """(photos, features): each distinct photo of the batch, once."""
    users: Tensor
    candidates: Tensor
    """(positives, 1 + slots): rows of `vectors`, with the positive first."""
    mask: Tensor
    history: Tensor
    """(positives, photos): training photos of the user, outside the positive's review."""
    history_mask: Tensor


class PhotoDataModule(pl.LightningDataModule):
    """One phase's batches and cases.

    "select" trains on train and holds out validation; "refit" trains on both and holds out test;
    "all" trains on everything.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        protocol: Protocol | None = None,
        phase: Phase = "select",
        *,
        split: Split | None = None,
        processes: int = 1,
    ) -> None:
        super().__init__()
        self.dataset, self.settings, self.phase, self.processes = (
            dataset,
            settings,
            phase,
            processes,
        )
        if phase == "all":
            self.fold = Fold.in_matrix(np.arange(len(dataset)), np.arange(0))
        else:
            self.fold = getattr(split or make_split(dataset, protocol or Protocol()), phase)
        self.train = Train.of(dataset, self.fold.train)
        self.first_epoch = 0
        self._model = model_class(settings.model)
        self._on_device: Tensor | None = None

    @cached_property
    def cases(self) -> Cases:
        return Cases.of(self.dataset, self.fold, self.train)

    @cached_property
    def batcher(self) -> Batcher:
        sampler = sampler_class(self.settings.sampler)(self.settings)
        sampler.fit(self.train)
        batcher = BATCHERS[self.settings.batching](
            self.train,
            sampler,
            self.settings,
            listwise=self._model.loss == "softmax",
            shares=self.processes,
        )
        if batcher.units < self.processes:
            raise InputError(f"{self.dataset.name} is too small for {self.processes} processes.")
        return batcher

    def release(self) -> None:
        """Free the sampler and the device's copy of the features, once training is over."""
        vars(self).pop("batcher", None)
        self._on_device = None

    def move_features(self, device: torch.device) -> None:
        """Keep the features on a GPU where they fill less than half of its free memory."""
        size = 4 * len(self.train) * self.train.features.width
        if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2:
            self._on_device = mapped(self.train.features, lambda vectors: vectors.to(device))

    def train_dataloader(self) -> "_Epochs":
        return _Epochs(self)

    def batches(self, epoch: int, share: int = 0) -> Iterator[Batch]:
        histories = self.train.by_user
        if self._model.reads == "history":
            histories = histories.shuffled(np.random.default_rng([self.settings.seed, epoch, 0, 2]))
        return (self._batch(draw, histories) for draw in self.batcher.epoch(epoch, share))

    def _batch(self, draw: Draw, histories: Groups) -> Batch:
        photos, candidates, mask = draw.compact()
        users = self.train.user[draw.positives]
        width = min(histories.sizes[users].max(), HISTORY) if self._model.reads == "history" else 0
        history, real = histories.padded(users, width)
        real &= self.train.review[history] != self.train.review[draw.positives, None]
        if self._on_device is None:
            vectors = gather(self.train.features, photos)
        else:
            vectors = self._on_device[torch.from_numpy(photos).long()]
        return Batch(vectors, *map(torch.from_numpy, (users, candidates, mask, history, real)))


class _Epochs:
    """Stands in for a DataLoader, whose row-by-row machinery whole batches have no use for."""

    def __init__(self, data: PhotoDataModule) -> None:
        self.data = data

    def __len__(self) -> int:
        return self.data.batcher.steps

    def __iter__(self) -> Iterator[Batch]:
        trainer = self.data.trainer
        assert trainer is not None
        yield from self.data.batches(
            self.data.first_epoch + trainer.current_epoch, trainer.global_rank
        )
