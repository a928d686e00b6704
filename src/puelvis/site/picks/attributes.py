"""Signals that read the catalogue's columns: appeal, boosts, age, feedback and shape."""

import json
import re
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field

from puelvis.core.arrays import BoolArray, FloatArray
from puelvis.core.settings import Config
from puelvis.io.ids import match_id
from puelvis.site.model.model import SavedModel
from puelvis.site.picks.index import Index
from puelvis.site.picks.request import Candidates, Id
from puelvis.site.picks.stage import STANDS_OUT, Annotator, Reason, Signal, item_mean, within_item

_ATTRACTIVE = 1.0
"""In standard deviations above the average photo."""


class Appeal(Signal):
    name = code = "appeal"
    words = ("one of its most attractive photos",)

    def per_photo(self, photos: pd.DataFrame) -> pd.Series | None:
        return photos["appeal"] if self.weight and photos["appeal"].notna().any() else None

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> BoolArray:
        """It must be attractive in itself, and more so than its item's other photos."""
        return (values > _ATTRACTIVE) & super().stands_out(photos, values)


class Boost(Signal):
    """Adds the columns of numbers that the site has named, such as likes."""

    name = "boost"

    def per_photo(self, photos: pd.DataFrame) -> FloatArray | None:
        parts = []
        for n, (_, weight) in enumerate(self.model.policy.boosts):
            # Without the logarithm, one viral photo would make all other counts look equal.
            values = photos[f"boost_{n}"].to_numpy(float)
            parts.append(weight * within_item(photos, np.log1p(np.abs(values)) * np.sign(values)))
        return np.sum(parts, 0) if parts else None


class Recency(Signal):
    name = "recency"
    max_half_lives: float = 6.0
    """Each half-life of age costs one standard deviation, up to this limit."""

    def per_photo(self, photos: pd.DataFrame) -> FloatArray | None:
        if not (half_life := self.model.policy.half_life * 86_400):
            return None
        newest = photos["time"].where(photos["votes"]).groupby(photos["item_number"])
        age = (newest.transform("max") - photos["time"]).to_numpy()
        values = -np.fmin(age / half_life, self.max_half_lives)  # Undated is oldest.
        return values - item_mean(photos, values)


REWEIGHTED = ("appeal", "typicality", "crowd")
"""The built-in signals that feedback may overrule. What the site has asked for stays."""
_OWN_FEEDBACK = Reason("the kind of photo that you prefer", {"code": "feedback"})


class Feedback(Signal):
    """Adds what the site's feedback has taught: a shared taste, and some users' own."""

    name = code = "feedback"
    words = ("the kind of photo that people here prefer",)

    def load(self, index: Index) -> bool:
        self._users = {user: n for n, user in enumerate(users_with_taste(self.model))}
        return bool(self.model.learnt)

    def per_photo(self, photos: pd.DataFrame) -> FloatArray | None:
        if not self.model.learnt:
            return None
        parts = reweighted_parts(self.model, photos)
        self._total = photos["feedback"].to_numpy(float) + parts @ self.model.learnt["signals"]
        return self._total - parts.sum(1)

    def stands_out(self, photos: pd.DataFrame, values: FloatArray) -> BoolArray:
        """Feedback must have both raised the photo and left it above its item's mean."""
        lift, lead = (v - item_mean(photos, v) for v in (values, self._total))
        return (lift > STANDS_OUT) & (lead > STANDS_OUT)

    def is_used(self, options: frozenset[str]) -> bool:
        return bool(self._users)

    def score(self, candidates: Candidates) -> None:
        names, known = candidates.user_ids, self._users
        numbers = {name: known.get(match_id(name, known), -1) for name in set(names)}
        if max(numbers.values()) < 0 or candidates.options.personal == 0:
            return
        users = np.array([numbers[name] for name in names])
        tastes = self.model.learnt["tastes"][users] * (users >= 0)[:, None]
        values = np.vecdot(candidates.index.embeddings(candidates.photos), tastes[:, None])
        counts = candidates.is_shown
        values = values - (np.vecdot(values, counts) / counts.sum(1).clip(1))[:, None]
        candidates.score = candidates.score + values * (self.weight * candidates.spread)
        candidates.is_personal = candidates.is_personal | (users >= 0)
        candidates.claims.append((_OWN_FEEDBACK, values > STANDS_OUT))


def users_with_taste(model: SavedModel) -> list[str]:
    """Return the user of each row of `model.learnt["tastes"]`."""
    return json.loads(model.learnt["users"].tobytes()) if model.learnt else []


def reweighted_parts(model: SavedModel, photos: pd.DataFrame) -> FloatArray:
    """Return the weighted part of each of REWEIGHTED, shape (photos, signals)."""
    from puelvis.site.picks.pipeline import prior_values, stages_of  # It imports this file.

    parts = np.zeros((len(photos), len(REWEIGHTED)))
    stages = [stage for stage in stages_of(model) if stage.name in REWEIGHTED]
    for signal, values in prior_values(stages, photos).items():
        parts[:, REWEIGHTED.index(signal.name)] = signal.weight * values
    return parts


_ASPECT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:[:x/]\s*(\d+(?:\.\d+)?)\s*)?", re.IGNORECASE)
_MAX_RATIO = 100
_USUAL_SHAPE = 4 / 3


def ratio(aspect: str) -> float:
    """Return width over height, from "16:9", "640x360" or "1.5"."""
    parts = _ASPECT.fullmatch(aspect)
    width, height = (float(parts[1]), float(parts[2] or 1)) if parts else (0, 0)
    if not (width and height and 1 / _MAX_RATIO <= width / height <= _MAX_RATIO):
        raise ValueError(f"Write a width and a height, such as 16:9, within {_MAX_RATIO}:1")
    return width / height


def _check_aspect(aspect: str) -> str:
    if aspect:
        ratio(aspect)
    return aspect


class Shape(Signal, Annotator):
    """Prefers photos that survive the card's crop, and gives each pick its box."""

    name = "shape"
    weight: float = 4.0
    """The cost of a crop is this, times the share of the photo that it cuts away."""

    class Options(Config):
        aspect: Annotated[Id, AfterValidator(_check_aspect)] = Field(
            "", description="The card's shape, such as 16:9."
        )

    def load(self, index: Index) -> bool:
        width, height = index.column("width"), index.column("height")
        self._shapes = np.where(height > 0, width / np.maximum(height, 1), _USUAL_SHAPE)
        return bool(height.any())

    def per_request(self, candidates: Candidates) -> FloatArray:
        excess = self._shapes.take(candidates.photos) / ratio(candidates.options.aspect)
        return np.minimum(excess, 1 / excess) - 1

    def annotate(self, candidates: Candidates) -> None:
        photos, aspect = candidates.picks["photo"], ratio(candidates.options.aspect)
        boxes = candidates.index.crop_boxes(photos.ravel(), aspect)
        candidates.picks["crop"] = np.fromiter(boxes, object, len(boxes)).reshape(photos.shape)
