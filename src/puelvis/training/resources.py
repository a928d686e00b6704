"""What keeps the training of a large dataset within little more memory than its features."""

import ctypes
import gc
import platform
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from puelvis.core.arrays import IntArray
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK, Features
from puelvis.evaluation.cases import Cases, rank_cases
from puelvis.geometry.vectors import map_vectors
from puelvis.models.base import Scorer
from puelvis.models.batch_scorer import HALVED_FROM, BatchScorer, encode_all

LARGE = 100_000
_PHOTOS_AT_ONCE = 20_000


def free_memory(dataset: Dataset) -> None:
    """Hand back what a finished step has left, where the data is large enough to repay that."""
    if len(dataset) >= LARGE:
        gc.collect()  # A module and its Trainer keep each other alive.
        pa.default_memory_pool().release_unused()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


@torch.no_grad()
def encode_as_saved(scorer: Scorer, features: Features, device: torch.device | str) -> Tensor:
    """Encode every photo. What will be saved in float16 never takes the memory of float32."""
    if (photos := len(features.rows)) >= HALVED_FROM:
        sample = encode_all(scorer, features.of(np.arange(0, photos, -(-photos // CHUNK))), device)
        if scorer.reads == "id" and 1e-2 < sample.abs().max() < 1e3:
            return map_vectors(features, lambda vectors: scorer.encode(vectors.to(device)).half())
    return encode_all(scorer, features, device)


def rank_in_little_memory(scorer: Scorer, cases: Cases, device: torch.device) -> pd.DataFrame:
    """Rank cases in any order. Where the scorer allows it, encode a few items at a time."""
    dataset, ranked = cases.dataset, []
    if scorer.reads_history or len(dataset) < LARGE:
        encoded = encode_as_saved(scorer, dataset.features, device)
        return rank_cases(BatchScorer(scorer, encoded, cases.people), cases)
    part_of = (np.bincount(dataset.item).cumsum() // _PHOTOS_AT_ONCE)[dataset.item]
    for part in np.unique(part_of[cases.targets]):
        photos = np.flatnonzero(part_of == part)
        encoded = encode_all(scorer, dataset.features.of(photos), device)
        some = cases.subset(np.flatnonzero(part_of[cases.targets] == part))
        ranked.append(rank_cases(_PartScorer(scorer, encoded, cases.people, photos), some))
    return pd.concat(ranked, ignore_index=True)


@dataclass(frozen=True)
class _PartScorer(BatchScorer):
    photos: IntArray
    """The photos that are encoded, in order."""

    def gather(self, photos: IntArray) -> Tensor:
        whole = BatchScorer(self.scorer, self.encoded, self.people)
        return whole.gather(np.searchsorted(self.photos, photos))
