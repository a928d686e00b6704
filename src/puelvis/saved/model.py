"""Everything that explaining needs, in memory. It holds no raw feature vector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.geometry.projection import Projection
from puelvis.models.base import Scorer
from puelvis.moderation.options import Policy
from puelvis.moderation.takedowns import Takedowns
from puelvis.picks.options import PERSONAL, VARIETY

Line = tuple[tuple[float, ...], float]
"""A direction in the encoder's terms, and the cosine above which a photo is of that kind."""


@dataclass(frozen=True)
class SavedModel:
    scorer: Scorer
    encoded: Tensor
    """Indexed by the catalogue's `row`. A photo that was taken down may leave its row behind."""
    catalogue: pd.DataFrame
    """A photo a row, sorted by item.

    From the dataset: photo, item, author; the `folder` that its path starts from; whether it is
    `in_history` of its author; its `flaw`; hashes of its id (`key`), `vector` and `pixels`.
    From the policy and the rules: whether it is `allowed` or `avoided`; its `boost` and `time`.
    From the survey of its item: its `typicality`, `view`, `shot`, and the scorer's `term_N`.
    """
    users: pd.Series
    """The id of each row of the scorer's table of users; null for a forgotten one."""
    features: int
    encoder: str | None
    about: dict[str, Any]
    """Where it came from: dataset, synthetic, run_id, trained_at."""
    projection: Projection | None = None
    """None for a model trained by version 0.1, which keeps the plain order of its scores."""
    embeddings: FloatArray | None = None
    """Indexed like `encoded`."""
    takedowns: Takedowns = field(default_factory=Takedowns)
    policy: Policy = field(default_factory=Policy)
    stages: tuple[dict[str, Any], ...] = ()
    """The pipeline of picks with its weights, so that later defaults never change the answers."""
    topics: Mapping[str, Line] = field(default_factory=dict)
    learnt: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What was fitted to the feedback, beside the catalogue's `feedback` and `uncertainty`."""
    id: str = "unsaved"
    """The generation on disk. Every edit makes a new one."""
    stored: Mapping[str, tuple[Path, str]] = field(default_factory=dict)
    """The file and checksum of each large part that has not changed since it was loaded."""

    @property
    def name(self) -> str:
        return self.scorer.settings.model

    @property
    def defaults(self) -> dict[str, float]:
        """A model without embeddings goes by its score alone, until its policy asks for more."""
        blends = self.projection or self.policy.boost_column or self.policy.half_life
        return {"personal": PERSONAL if blends else 1, "variety": VARIETY if self.projection else 0}

    @property
    def trained_at(self) -> float:
        return self.about["trained_at"]


def check_encoder(ours: str | None, theirs: str | None) -> None:
    if ours and theirs and ours != theirs:
        raise InputError(
            f"These vectors come from the encoder {theirs}, but the model was trained on {ours}. "
            f"Embed the photos with --encoder {ours}."
        )
