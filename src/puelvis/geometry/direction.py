"""Learns "photos like these" from a few examples: a direction among embeddings, and a line."""

import numpy as np

from puelvis.core.arrays import FloatArray, unit
from puelvis.geometry.projection import CONTENT_LENGTH, Projection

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
    low, usual = np.quantile(found, [0.16, 0.5])
    return bool(unseen - usual > _LEAST_AGREEMENT * (usual - low))


def learn(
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
        # The kind itself swells the upper half, so the spread is taken from the lower.
        low, usual = np.quantile(found := cosines(content, direction), [0.16, 0.5])
        line = usual + max(_LEAST_DEVIATIONS * (usual - low), _SHARE_OF_THE_WAY * (unseen - usual))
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
    """Do as `learn`, from the vector of a text, which lies in the encoder's last stage.

    A photo matches where the encoder says so, be that none of the catalogue or most of it. Vague
    words, such as "a person", never score so high, so it also matches where it stands out.
    """
    stage = slice(-len(words), None)
    direction = unit(along := projection.inverse[:, stage] @ words)
    lacking = _WORDS_MATCH - projection.mean[stage] @ words
    matches = lacking / (CONTENT_LENGTH * np.linalg.norm(along) + 1e-12)
    low, usual = np.quantile(cosines(projection.content(catalogue), direction), [0.16, 0.5])
    stands_out = usual + _DEVIATIONS_FOR_WORDS * (usual - low)
    return projection.to_encoder(direction), float(min(matches, stands_out))
