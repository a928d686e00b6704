"""The LightningDataModule: it holds the split and the negative sampler."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from puelvis.core.arrays import Groups
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings, sort_keywords
from puelvis.data.dataset import Dataset
from puelvis.data.split import Fold, Split, Train, make_split
from puelvis.evaluation.ranking import Cases
from puelvis.geometry.vectors import gather, map_vectors
from puelvis.sampling import fit_sampler
from puelvis.sampling.base import Sampler
from puelvis.sampling.batchers import BATCHERS, Batcher, Draw

Phase = Literal["select", "refit", "all"]
HISTORY = 32
"""Photos of a user that one training step reads, sampled anew each epoch."""


class TrainingBatch(NamedTuple):
    vectors: Tensor
    """(photos, features): each distinct photo of the batch, once."""
    users: Tensor
    candidates: Tensor
    """(positives, 1 + slots): rows of `vectors`, with the positive first."""
    mask: Tensor
    weights: Tensor
    """(positives, slots): how much each negative counts."""
    history: Tensor
    """(positives, photos): training photos of the user, outside the positive's review."""
    history_mask: Tensor
    has_negatives: bool


class Needs(NamedTuple):
    """What the module asks of its batches."""

    settings: Settings
    listwise: bool
    history: bool


class PhotoDataModule(pl.LightningDataModule):
    """A dataset's training batches, validation cases and test cases, for a `RankingModule`.

    Args:
        dataset: The photos and their vectors.
        sampler: A sampler's name or class. By default, "uniform".
        phase: "select" trains on train and validates. "refit" trains on train + validation.
            "all" trains on everything, which leaves no test.
        **settings: Those of the protocol, such as `min_user_photos`, and of the batches, such as
            `batch_size`. A sampler's own go in `set={"sampler.NAME": value}`.
    """

    def __init__(
        self,
        dataset: Dataset,
        sampler: str | type[Sampler] | None = None,
        *,
        phase: Phase = "select",
        **settings: Any,
    ) -> None:
        super().__init__()
        if not isinstance(dataset, Dataset):
            raise InputError("Give a Dataset, from Dataset.load or Dataset.from_frame.")
        if phase not in ("select", "refit", "all"):
            raise InputError(f"The phase is {phase!r}. It must be select, refit or all.")
        self.dataset, self.phase = dataset, phase
        given = settings | {"sampler": sampler}
        self.asked, self.protocol = sort_keywords(given, Settings, Protocol)
        self._needs: Needs | None = None
        self._on_device: Tensor | None = None

    @cached_property
    def split(self) -> Split:
        return make_split(self.dataset, self.protocol)

    @cached_property
    def fold(self) -> Fold:
        if self.phase == "all":
            return Fold.in_matrix(np.arange(len(self.dataset)), np.arange(0))
        return getattr(self.split, self.phase)

    @cached_property
    def train(self) -> Train:
        return Train.of(self.dataset, self.fold.train)

    @cached_property
    def validation_cases(self) -> Cases | None:
        if self.phase != "select":
            return None
        cases = Cases.of(self.dataset, self.fold, self.train)
        return cases if len(cases) else None

    @cached_property
    def test_cases(self) -> Cases:
        """The same cases in each phase. Only what the model has learnt differs."""
        if self.phase == "all":
            raise InputError('The phase "all" trains on the test photos, and so has no test.')
        return Cases.of(self.dataset, self.split.refit, self.train)

    def bind(self, needs: Needs) -> None:
        """Learn what the model and its loss need. The module calls this as it is built."""
        if needs != self._needs:
            self.release()
        self._needs = needs

    @property
    def needs(self) -> Needs:
        if self._needs is None:
            raise InputError("Batches depend on the model: pass both to trainer.fit(module, data).")
        return self._needs

    @cached_property
    def batcher(self) -> Batcher:
        settings, world_size = self.needs.settings, self.trainer.world_size if self.trainer else 1
        sampler = fit_sampler(settings, self.train, in_training=True)
        batcher = BATCHERS[settings.batching](
            self.train, sampler, settings, listwise=self.needs.listwise, world_size=world_size
        )
        if batcher.units < world_size:
            raise InputError(f"{self.dataset.name} is too small for {world_size} processes.")
        return batcher

    def release(self) -> None:
        """Free the fitted sampler, which may be as large as the features."""
        vars(self).pop("batcher", None)

    def move_features(self, device: torch.device) -> None:
        """Keep the features on a GPU where they fill less than half of its free memory."""
        size = 4 * len(self.train) * self.train.features.width
        if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] / 2:
            self._on_device = map_vectors(self.train.features, lambda vectors: vectors.to(device))

    def teardown(self, stage: str) -> None:
        self._on_device = None

    def on_exception(self, exception: BaseException) -> None:
        self._on_device = None

    def train_dataloader(self) -> "_Epochs | list[TrainingBatch]":
        return _Epochs(self) if self.needs.settings.loss else []

    def val_dataloader(self) -> "_OwnCases | list[Tensor]":
        cases = self.validation_cases
        return _OwnCases(self, cases, "limit_val_batches") if cases else []

    def test_dataloader(self) -> "_OwnCases":
        self.test_cases.counted(self.protocol)
        return _OwnCases(self, self.test_cases, "limit_test_batches")

    def batches(self, epoch: int, rank: int = 0) -> Iterator[TrainingBatch]:
        histories = self.train.by_user
        if self.needs.history:
            seed = self.needs.settings.seed
            histories = histories.shuffled(np.random.default_rng([seed, epoch, 0, 2]))
        return (self._batch(draw, histories) for draw in self.batcher.epoch(epoch, rank))

    def _batch(self, draw: Draw, histories: Groups) -> TrainingBatch:
        photos, candidates, mask = draw.compact()
        weights = self.batcher.pools.weigh(draw.positives, draw.negatives)
        users = self.train.user[draw.positives]
        width = min(histories.sizes[users].max(), HISTORY) if self.needs.history else 0
        history, real = histories.padded(users, width)
        real &= self.train.review[history] != self.train.review[draw.positives, None]
        if self._on_device is None:
            vectors = gather(self.train.features, photos)
        else:
            vectors = self._on_device[torch.from_numpy(photos).long()]
        tensors = map(torch.from_numpy, (users, candidates, mask, weights, history, real))
        return TrainingBatch._make([vectors, *tensors, bool(weights.any())])


class _Epochs:
    """Stands in for a DataLoader, whose row-by-row machinery whole batches have no use for."""

    def __init__(self, data: PhotoDataModule) -> None:
        self.data = data
        self._position = {"epoch": -1, "batches": 0}
        self._resumed: dict[str, int] = {}

    def __len__(self) -> int:
        return self.data.batcher.steps

    def __iter__(self) -> Iterator[TrainingBatch]:
        trainer = self.data.trainer
        assert trainer is not None
        epoch, resumed, self._resumed = trainer.current_epoch, self._resumed, {}
        done = resumed["batches"] if resumed.get("epoch") == epoch else 0
        repeats = trainer.overfit_batches  # type: ignore[attr-defined]
        batches = self.data.batches(0 if repeats else epoch, trainer.global_rank)
        for number, batch in islice(enumerate(batches, 1), done, None):
            self._position = {"epoch": epoch, "batches": number}
            yield batch

    def state_dict(self) -> dict[str, int]:
        """Lightning keeps this in a checkpoint, to go on in the middle of an epoch."""
        return self._position

    def load_state_dict(self, position: dict[str, int]) -> None:
        self._position = self._resumed = position


class _OwnCases:
    """The numbers of this process's cases, as one batch. They are cut into chunks when scored.

    Where the Trainer's `limit` is a share, that batch holds this share of the cases. Lightning
    takes the share of the batches, so the rest fill as many more as it needs to arrive at one.
    """

    def __init__(self, data: PhotoDataModule, cases: Cases, limit: str) -> None:
        rank, step = (data.trainer.global_rank, data.trainer.world_size) if data.trainer else (0, 1)
        share = getattr(data.trainer, limit, 1)
        self._batches = [torch.arange(len(cases))[rank::step]]
        if 0 < share < 1:
            order = torch.from_numpy(np.random.default_rng(0).permutation(len(cases)))
            first, rest = order.tensor_split([max(round(share * len(cases)), step)])
            more = rest[rank::step].tensor_split(math.floor(1 / share))
            self._batches = [first.sort().values[rank::step], *more]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._batches)
