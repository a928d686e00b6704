"""Measures a training's time and memory, and keeps the memory close to that of the features."""

import ctypes
import gc
import platform
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import torch
from torch import Tensor

from puelvis.core.arrays import IntArray
from puelvis.core.threads import repeated
from puelvis.data.dataset import Dataset
from puelvis.data.features import CHUNK, Features
from puelvis.evaluation.ranking import Cases, rank_cases
from puelvis.geometry.vectors import map_vectors
from puelvis.models.base import Scorer
from puelvis.models.batch_scorer import BatchScorer, encode_all

LARGE = 100_000
HALVED_FROM = 200_000
"""From so many photos on, a model of ids keeps them encoded in half precision."""
_PHOTOS_AT_ONCE = 20_000
_SAMPLE_EVERY = 0.02
SECONDS, MEMORY = COST = ("train_seconds", "peak_memory_mb")


class CostMeter(ExitStack):
    """Measures a block, on top of the cost `before` it.

    On a CPU that is CPU seconds, and the resident memory of the process, mapped features included.
    On a GPU it is seconds by the clock, and the memory that torch has allocated there.
    """

    def __init__(self, device: str, before: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self._is_gpu, self._before = device == "cuda", before or {}
        self._clock = time.perf_counter if self._is_gpu else time.process_time
        self._process, self._peak = psutil.Process(), 0

    def __enter__(self) -> Self:
        _trim_heap()  # What an earlier run has freed is not this one's.
        if self._is_gpu:
            torch.cuda.reset_peak_memory_stats()
        # The system's own peak is that of the whole process, and so of all its earlier runs too.
        self.enter_context(repeated(self._sample, _SAMPLE_EVERY))
        self._started = self._clock()
        return self

    def read(self) -> dict[str, float]:
        peak = torch.cuda.max_memory_allocated() if self._is_gpu else self._sample()
        return add_costs(self._before, {SECONDS: self._clock() - self._started, MEMORY: peak / 1e6})

    def _sample(self) -> int:
        self._peak = max(self._peak, self._process.memory_info().rss)
        return self._peak


def add_costs(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    seconds = first.get(SECONDS, 0) + second.get(SECONDS, 0)
    return {SECONDS: seconds, MEMORY: max(first.get(MEMORY, 0), second.get(MEMORY, 0))}


def free_memory(dataset: Dataset) -> None:
    """Hand back what a finished step has left, where the data is large enough to repay that."""
    if len(dataset) >= LARGE:
        gc.collect()  # A module and its Trainer keep each other alive.
        pa.default_memory_pool().release_unused()
        _trim_heap()


def _trim_heap() -> None:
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
