"""Prefers photos that survive the card's crop, and gives each pick its size and its box."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import AfterValidator, Field

from puelvis.core.config import Config
from puelvis.site.picks.request import Id
from puelvis.site.picks.stage import Annotator, Signal

if TYPE_CHECKING:
    from puelvis.core.arrays import FloatArray, IntArray
    from puelvis.site.picks.candidates import Candidates
    from puelvis.site.picks.index import Index

_ASPECT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:[:x/]\s*(\d+(?:\.\d+)?)\s*)?", re.IGNORECASE)
_WIDEST = 100
_USUAL_SHAPE = 4 / 3


def ratio(aspect: str) -> float:
    """Return width over height, from "16:9", "640x360" or "1.5"."""
    parts = _ASPECT.fullmatch(aspect)
    width, height = (float(parts[1]), float(parts[2] or 1)) if parts else (0, 0)
    if not (width and height and 1 / _WIDEST <= width / height <= _WIDEST):
        raise ValueError(f"Write a width and a height, such as 16:9, within {_WIDEST}:1")
    return width / height


def _checked(aspect: str) -> str:
    return aspect if not aspect or ratio(aspect) else ""


class Shape(Signal, Annotator):
    name = "shape"
    weight: float = 4.0
    """What cutting the whole photo away would cost."""

    class Options(Config):
        aspect: Annotated[Id, AfterValidator(_checked)] = Field(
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
        boxes = crop_boxes(candidates.index, photos.ravel(), aspect)
        candidates.picks["crop"] = np.fromiter(boxes, object, len(boxes)).reshape(photos.shape)


def crop_boxes(
    index: Index, photos: IntArray, aspect: float
) -> list[tuple[float, float, float, float] | None]:
    """Return the largest boxes of this shape, each as nearly centred on its subject as fits."""
    width, height, *subject = (
        index.column(name).take(photos) for name in ("width", "height", "subject_x", "subject_y")
    )
    excess = np.maximum(width, 1) / np.maximum(height, 1) / aspect
    sides = np.minimum([1 / excess, excess], 1)
    centres = np.array(subject, float)
    centres[np.isnan(centres)] = 0.5
    starts = np.minimum(np.maximum(centres - sides / 2, 0), 1 - sides)
    boxes = np.concatenate([starts, starts + sides]).round(5).tolist()
    return [
        box if is_known else None
        for box, is_known in zip(zip(*boxes, strict=True), height.tolist(), strict=True)
    ]
