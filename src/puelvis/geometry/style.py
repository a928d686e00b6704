"""From an encoder's stages to one vector that tells photographers apart."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn

from puelvis.data.train import Train
from puelvis.geometry.discriminant import projection
from puelvis.geometry.vectors import is_never_negative, mapped, square_root, thinned, unit
from puelvis.geometry.whitening import WIDTH, Whitening


class Stages(nn.Module):
    """Whitens each stage by itself, and gives all the same length.

    Whitened as one, the narrow early stages, which keep light and colour, would count for little.
    """

    takes_root: Tensor

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self._columns = [
            slice(end - n, end) for n, end in zip(widths, accumulate(widths), strict=True)
        ]
        self._parts = [Whitening(width) for width in widths]
        self.whitenings = nn.ModuleList(self._parts)
        self.width = sum(part.width for part in self._parts)
        self.register_buffer("takes_root", torch.zeros(len(widths)))

    def fit(self, train: Train) -> None:
        signs, train = is_never_negative(train), thinned(train)
        for stage, part in enumerate(self._parts):
            self.takes_root[stage] = signs[self._columns[stage]].all()
            part.fit(train, partial(self._rooted, stage), personal=True)

    def _rooted(self, stage: int, vectors: Tensor) -> Tensor:
        return square_root(vectors[:, self._columns[stage]], self.takes_root[stage])

    def forward(self, vectors: Tensor) -> Tensor:
        """Map (photos, features) to (photos, width), with a mean square of one."""
        parts = [unit(part(self._rooted(n, vectors))) for n, part in enumerate(self._parts)]
        return torch.cat(parts, dim=1) * math.sqrt(self.width / len(parts))


class Style(nn.Module):
    """The stages, mixed down to the width of a single `Whitening`."""

    mixing: Tensor

    def __init__(self, widths: Sequence[int], *, discriminant: bool = False) -> None:
        super().__init__()
        self.stages, self._discriminant = Stages(widths), discriminant
        self.width = min(WIDTH, self.stages.width)
        self.register_buffer("mixing", torch.eye(self.stages.width, self.width))

    def fit(self, train: Train) -> None:
        self.stages.fit(train)
        self.mixing.copy_(projection(train, self.stages, discriminant=self._discriminant))

    def forward(self, vectors: Tensor) -> Tensor:
        return self.stages(vectors) @ self.mixing


def whitening_for(features: int, stages: Sequence[int]) -> Whitening | Style:
    return Style(stages) if stages else Whitening(features)


def style_vectors(train: Train) -> Tensor:
    """Return each training photo's whitened vector, of unit length: (photos, at most 256)."""
    whitening = whitening_for(train.features.width, train.features.stages)
    whitening.fit(train)
    return mapped(train.features, lambda vectors: unit(whitening(vectors)))
