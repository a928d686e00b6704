"""All that explaining needs, in memory, with the site's policy. It holds no raw feature vector."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.errors import InputError
from puelvis.core.settings import Config, as_list
from puelvis.data.features import CHUNK
from puelvis.geometry.projection import Projection, cosines
from puelvis.models.fitted import FittedScorer
from puelvis.site.model.record import Line, Record

_WEIGHTED = re.compile(r"(.+?)\s*:\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)", re.DOTALL)
_WITHOUT_BLANKS = AfterValidator(lambda texts: [text.strip() for text in texts if text.strip()])
Texts = Annotated[list[str], BeforeValidator(as_list), _WITHOUT_BLANKS]


class Policy(Config):
    """Which photos the site shows, and which it prefers. It stays with the model."""

    show_if: Texts = Field(
        [],
        description="Show only photos with COLUMN=VALUE; also !=, >=, <=. Repeat for more. "
        "'' lifts all conditions.",
    )
    boost_column: Texts = Field(
        [],
        description="A column of numbers, such as likes, that joins the order: COLUMN or "
        "COLUMN:WEIGHT. Repeat for more. '' for none.",
    )
    half_life: float = Field(
        0, ge=0, description="Prefer newer photos, by half as much after so many days. 0 for none."
    )
    people: bool = Field(False, description="Photos that are mainly a person do not come last.")
    signal: Texts = Field(
        [],
        description="A signal of your own: module:Class or module:Class:WEIGHT. Repeat for more. "
        "'' for none.",
    )

    @property
    def boosts(self) -> list[tuple[str, float]]:
        """Each column and its weight. The catalogue holds their values as `boost_0`, and so on."""
        return [weighted(text) for text in self.boost_column]

    def overridden_by(self, flags: "Policy") -> "Policy":
        """Each flag that was given replaces its value here."""
        return Policy(**self.model_dump() | flags.given())


def weighted(text: str) -> tuple[str, float]:
    """Read NAME or NAME:WEIGHT."""
    parts = _WEIGHTED.fullmatch(text)
    return (parts[1], float(parts[2])) if parts else (text, 1.0)


class Part(NamedTuple):
    """A file of a saved model, and what was read from it."""

    path: Path
    checksum: str
    value: Any
    added: Any = None
    """Of a matrix: what the manifest notes of the rows that were appended."""


@dataclass(frozen=True)
class SavedModel:
    scorer: FittedScorer
    encoded: FloatArray
    """Indexed by the catalogue's `row`. A photo that was taken down may leave its row behind.

    A large model of ids has it in half precision.
    """
    catalogue: pd.DataFrame
    """A photo a row, sorted by item.

    From the dataset: `photo`, `item`, `author`; its `address`, where that is not its id, and the
    `folder` that a path starts from; its `caption` and `item_name`; whether it is `in_history` of
    its author, and was `trained` on; hashes of its id (`key`) and `vector`; and its attributes,
    such as `flaw` and `appeal`.
    From the record: whether it is `allowed`, `avoided` or `demoted`, and how lately `pinned`.
    From the policy: its `time`, and each `boost_N`. The rest is what the stages precompute.
    """
    users: pd.Series
    """The id of each row of the scorer's table of users; null for a forgotten one."""
    features: int
    encoder: str | None
    about: dict[str, Any]
    """Where it came from: dataset, synthetic, run_id, trained_at."""
    projection: Projection
    embeddings: FloatArray
    """Indexed like `encoded`."""
    record: Record = field(default_factory=Record)
    """The decisions that it obeys. Only `moderation.apply.obey` changes them."""
    policy: Policy = field(default_factory=Policy)
    stages: tuple[dict[str, Any], ...] = ()
    """The pipeline of picks with its weights, so that later defaults never change the answers."""
    rules: Mapping[str, tuple[Line, ...]] = field(default_factory=dict)
    topics: Mapping[str, tuple[Line, ...]] = field(default_factory=dict)
    """Like `rules`: those of the record, as this model's encoder sees them. Each has one line."""
    learnt: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What was fitted to the feedback, beside the catalogue's `feedback` and `uncertainty`."""
    id: str = "unsaved"
    """The generation on disk. Every edit makes a new one."""
    stored: Mapping[str, Part] = field(default_factory=dict)
    """The files that it was loaded from, so that a save writes only what has changed."""

    @property
    def name(self) -> str:
        return self.scorer.settings.model

    @property
    def trained_at(self) -> float:
        return self.about["trained_at"]

    @property
    def can_learn_rules(self) -> bool:
        """Version 0.1 fitted no projection, and its stand-in knows nothing of the encoder."""
        return self.projection.photos > 0

    def margins(self, lines: Sequence[Line], rows: IntArray | None = None) -> FloatArray:
        """Return how far the catalogue's photos, or some `rows`, lie beyond the nearest line."""
        rows = self.catalogue["row"].to_numpy() if rows is None else rows
        found = np.full(len(rows), -np.inf)
        for stored, threshold in lines:
            direction = self.projection.from_encoder(np.array(stored))
            for span in spans(len(rows), CHUNK):
                content = self.projection.content(self.embeddings[rows[span]])
                found[span] = np.maximum(found[span], cosines(content, direction) - threshold)
        return found

    def equals(self, other: "SavedModel") -> bool:
        """Tell whether an edit has left the policy, the record and the catalogue as they were."""
        return (
            self.policy.model_dump() == other.policy.model_dump()
            and not self.record.since(other.record)
            and self.catalogue.equals(other.catalogue)
        )


def check_encoder(ours: str | None, theirs: str | None) -> None:
    if ours and theirs and ours != theirs:
        raise InputError(
            f"These vectors come from the encoder {theirs}, but the model was trained on {ours}. "
            f"Embed the photos with --encoder {ours}."
        )
