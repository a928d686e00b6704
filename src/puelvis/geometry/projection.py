"""Embeddings, which say how alike two photos are, and the line around "photos like these"."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from puelvis.core.arrays import FloatArray, Groups, IntArray, unit
from puelvis.data.features import Features

BLOCK = 2048
"""Photos compared at a time."""
_CONTENT_WIDTH, _DETAIL_WIDTH = 128, 64
_DETAIL_SHARE = 0.4
_SAMPLE = 8192
_SPARE_AXES, _ROUNDS = 32, 3
_LENGTH_QUANTILE = 0.995
"""The share of photos whose projection is shorter than 1."""
_ITEMS_COMPARED, _PHOTOS_COMPARED = 200, 256
NEIGHBOUR = 5
"""The neighbour whose distance is a site's scale. The very nearest is too often a copy."""
_DUPLICATE_SHARE = 0.3
"""Two photos are near-duplicates within this share of the median distance to that neighbour."""
CONTENT_LENGTH = 0.7
"""Of a usual photo's content, before that is brought to a fixed length."""
_BY_CHANCE = 1e-4


def similarity(embeddings: FloatArray, others: FloatArray) -> FloatArray:
    """Compare (..., n, width) with (..., m, width). At length 1 it is their cosine."""
    lengths = np.vecdot(embeddings, embeddings)[..., None] + np.vecdot(others, others)[..., None, :]
    dots = embeddings @ others.mT
    lengths *= 0.5
    dots -= lengths
    dots += 1.0
    return dots


def beyond_chance(share: float, width: int) -> float:
    """Shrink a share of a gap (1 - similarity) in few dimensions, where photos meet by chance."""
    return min(share, _BY_CHANCE ** (2 / max(width - 1, 1)))


def lower_half(values: FloatArray) -> tuple[float, float]:
    """Return the median, and a standard deviation that no high values can swell."""
    low, median = np.quantile(values, [0.16, 0.5]).tolist()
    return median, median - low + 1e-9


@dataclass(frozen=True)
class Projection:
    """Maps vectors to embeddings: what a photo shows, then the detail that tells copies apart.

    Content is whitened, or else a few directions of high variance would decide every similarity.
    Detail is the encoder's early stages, or else what the content leaves over.
    """

    mean: FloatArray
    matrix: FloatArray
    """Shape (features, width), scaled so that each part is shorter than 1 for nearly all photos."""
    content_width: int
    takes_root: bool
    same_shot: float
    """The similarity above which two photos are near-duplicates, whatever lies around them."""
    photos: int
    """How many photos the catalogue had at the fit."""

    @classmethod
    def fit(cls, features: Features, item: IntArray, author: IntArray, keys: IntArray) -> Self:
        """`keys` are hashes of the photos' ids, so that a few more photos change no sample much."""
        shuffled = np.argsort(keys)
        sample = features[np.sort(shuffled[:_SAMPLE])]
        # Pooled ReLU features are bursty, like counts. Their square root evens them out.
        takes_root = bool(sample.min() >= 0)
        sample = np.sqrt(sample) if takes_root else sample
        mean = sample.mean(0, dtype=np.float64).astype(np.float32)
        content, detail = _axes(sample - mean, features.content)
        matrix = np.hstack([content, detail])
        projection = cls(mean, matrix, content.shape[1], takes_root, 1, len(keys))

        by_item, nearest = Groups.by(item[shuffled], shuffled, int(item.max()) + 1), []
        for number in dict.fromkeys(item[shuffled[:_ITEMS_COMPARED]].tolist()):
            photos = by_item[number][:_PHOTOS_COMPARED]
            embeddings = projection.of(features[photos])
            is_other = author[photos, None] != author[photos]
            near = np.sort(np.where(is_other, similarity(embeddings, embeddings), -np.inf), axis=1)
            rank = is_other.sum(1).clip(1, NEIGHBOUR)
            nearest.append(near[np.arange(len(photos)), -rank][is_other.any(1)])
        found = np.concatenate(nearest)
        usual = max(np.median(found), 0) if len(found) else 0.4
        gap = beyond_chance(_DUPLICATE_SHARE, projection.matrix.shape[1]) * (1 - usual)
        return replace(projection, same_shot=1 - max(float(gap), 1e-5))

    @property
    def _parts(self) -> list[tuple[slice, float]]:
        """The columns of each part of an embedding, and its length."""
        if self.content_width == self.matrix.shape[1]:
            return [(slice(None), 1)]
        content, detail = slice(self.content_width), slice(self.content_width, None)
        return [(content, (1 - _DETAIL_SHARE) ** 0.5), (detail, _DETAIL_SHARE**0.5)]

    def of(self, vectors: FloatArray) -> FloatArray:
        """Map the encoder's (photos, features) to embeddings, which have length 1.

        Outliers stay longer, since at length 1 they would all look like near-duplicates.
        """
        rooted = np.sqrt(np.maximum(vectors, 0)) if self.takes_root else vectors
        embeddings = (rooted - self.mean) @ self.matrix
        for columns, length in self._parts:
            part = embeddings[:, columns]
            part *= length / np.sqrt(np.vecdot(part, part)).clip(1e-12, 1)[:, None]
        return embeddings

    def content(self, embeddings: FloatArray) -> FloatArray:
        """Return a view of the part that says what the photos show. It is shorter than 1."""
        return embeddings[..., : self.content_width]

    @cached_property
    def spreads(self) -> FloatArray:
        """How far photos spread along each axis of content before whitening; the widest is 1."""
        spreads = 1 / np.linalg.norm(self.content(self.matrix).astype(float), axis=0).clip(1e-30)
        return (spreads / spreads.max()).astype(np.float32)

    @cached_property
    def inverse(self) -> FloatArray:
        """Maps content back to the encoder's vectors, less their mean."""
        return np.linalg.pinv(self.content(self.matrix).astype(float))

    def text_scores(self, content: FloatArray, text: FloatArray) -> FloatArray:
        """Estimate the dot products of a text's vector with the photos' last stage."""
        stage = slice(-len(text), None)
        along = self.inverse[:, stage] @ text
        return self.mean[stage] @ text + CONTENT_LENGTH * (unit(content) @ along)

    def to_encoder(self, direction: FloatArray) -> FloatArray:
        """Express a direction of content in the encoder's terms, which outlive this fit."""
        return direction @ self.inverse

    def from_encoder(self, direction: FloatArray) -> FloatArray:
        return unit(direction @ self.content(self.matrix))


def _axes(centred: FloatArray, stage: slice) -> tuple[FloatArray, FloatArray]:
    """Return the (features, width) matrices of content and of detail."""
    spread = np.sqrt(np.einsum("nw,nw->w", centred, centred, dtype=np.float64) / len(centred))
    if not spread.any():
        return np.zeros((len(spread), 1), np.float32), np.zeros((len(spread), 0), np.float32)
    # A column in other units than the rest must not drown them.
    scale = np.maximum(spread, np.median(spread[spread > 0])).astype(np.float32)
    scaled = centred / scale
    content = _whitening(scaled, stage, _CONTENT_WIDTH)
    if stage.start:
        detail = _whitening(scaled, slice(stage.start), _DETAIL_WIDTH)
    elif content.shape[1] == _CONTENT_WIDTH < min(scaled.shape) - _DETAIL_WIDTH:
        detail = np.random.default_rng(0).standard_normal((len(scale), _DETAIL_WIDTH), np.float32)
        detail -= unit(content.T).T @ (unit(content.T) @ detail)
    else:
        detail = content[:, :0]
    for matrix in (content, detail):
        matrix /= np.quantile(np.linalg.norm(scaled @ matrix, axis=1), _LENGTH_QUANTILE) or 1
    return content / scale[:, None], detail / scale[:, None]


def _whitening(centred: FloatArray, columns: slice, width: int) -> FloatArray:
    """Find the leading axes by subspace iteration, which costs far less than all of them do."""
    part = np.ascontiguousarray(centred[:, columns])
    shape = part.shape[1], min(part.shape[1], width + _SPARE_AXES)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_ROUNDS):
        basis = np.linalg.qr(part.T @ (part @ basis))[0]
    projected = (part @ basis).astype(float)
    variances, axes = np.linalg.eigh(projected.T @ projected / len(part))
    kept = np.flatnonzero(variances >= 1e-6 * variances[-1])[::-1][:width]
    # Wholly whitened, a handful of photos would all be equally far apart.
    damped = variances[kept] + variances[kept].mean() * len(kept) / len(part) + 1e-12
    matrix = np.zeros((centred.shape[1], len(kept)), np.float32)
    matrix[columns] = basis @ axes[:, kept] / np.sqrt(damped)
    return matrix


_KEPT_WEIGHT = 0.5
_SUREST = 0.03
_LEAST_DEVIATIONS = 1.3
"""However loose the examples are, the line lies so far above the usual photo."""
_SHARE_OF_THE_WAY = 0.45
"""From the usual photo to an example that the rule has not seen."""
_ENOUGH_EXAMPLES, _LEAST_AGREEMENT = 8, 0.75
"""To generalise takes so many examples, which resemble each other by so many deviations."""
_WORDS_MATCH, _DEVIATIONS_FOR_WORDS = 0.065, 2.5


def cosines(content: FloatArray, direction: FloatArray) -> FloatArray:
    return content @ direction.astype(np.float32) / np.sqrt(np.vecdot(content, content) + 1e-12)


def show_one_kind(projection: Projection, examples: FloatArray, catalogue: FloatArray) -> bool:
    """Tell whether one line can be trusted. That of few or unrelated examples is far too loose."""
    if len(examples) < _ENOUGH_EXAMPLES:
        return False
    examples, spreads = unit(projection.content(examples)), projection.spreads
    unseen = np.vecdot(examples, unit((examples.sum(0) - examples) * spreads)).mean()
    found = cosines(projection.content(catalogue), unit(examples.sum(0) * spreads))
    usual, deviation = lower_half(found)
    return bool(unseen - usual > _LEAST_AGREEMENT * deviation)


def learn_line(
    projection: Projection, examples: FloatArray, kept: FloatArray, catalogue: FloatArray
) -> tuple[FloatArray, float]:
    """Return the direction, in the encoder's terms, and the threshold of its cosine.

    The arguments are embeddings, shape (photos, width). `kept` are counter-examples, if any.
    """
    examples, kept = unit(projection.content(examples)), unit(projection.content(kept))
    content = projection.content(catalogue)
    # A kind of photo shows in the wide directions, so the whitening is undone on this side.
    spreads = projection.spreads
    mean = examples.mean(0)
    others = (examples.sum(0) - examples) / (len(examples) - 1) if len(examples) > 1 else examples

    def with_shift(shift: FloatArray) -> tuple[FloatArray, float, FloatArray]:
        direction = unit((mean + shift) * spreads)
        unseen = np.vecdot(examples, unit((others + shift) * spreads)).mean()
        usual, deviation = lower_half(found := cosines(content, direction))
        line = usual + max(_LEAST_DEVIATIONS * deviation, _SHARE_OF_THE_WAY * (unseen - usual))
        if len(kept):
            line = max(line, min((kept @ direction).max(), (examples @ direction).min()) + 1e-4)
        return direction, float(line), found

    away = -_KEPT_WEIGHT * kept.sum(0) / max(len(kept), len(examples) / 2)
    direction, line, found = with_shift(away)
    # A handful of examples is noisy. The catalogue's surest matches say what they have in common.
    if len(surest := content[found > max(line, float(np.quantile(found, 1 - _SUREST)))]):
        direction, line, _ = with_shift(2 * away + unit(surest.mean(0)) * np.linalg.norm(mean))
    return projection.to_encoder(direction), line


def learn_words(
    projection: Projection, words: FloatArray, catalogue: FloatArray
) -> tuple[FloatArray, float]:
    """Do as `learn_line`, from the vector of a text, which lies in the encoder's last stage.

    A photo matches where the encoder says so, be that none of the catalogue or most of it. Vague
    words, such as "a person", never score so high, so it also matches where it stands out.
    """
    stage = slice(-len(words), None)
    direction = unit(along := projection.inverse[:, stage] @ words)
    lacking = _WORDS_MATCH - projection.mean[stage] @ words
    matches = lacking / (CONTENT_LENGTH * np.linalg.norm(along) + 1e-12)
    usual, deviation = lower_half(cosines(projection.content(catalogue), direction))
    stands_out = usual + _DEVIATIONS_FOR_WORDS * deviation
    return projection.to_encoder(direction), float(min(matches, stands_out))
