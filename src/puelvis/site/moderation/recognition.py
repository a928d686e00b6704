"""Recognises photos: copies of one that was taken down, and kinds taught by examples or words.

A takedown keeps a fingerprint: a perceptual hash, and the embedding in the encoder's terms,
which outlive a retraining. A crop may lie further from its original than two red apples do from
each other, so each fingerprint has its own threshold, which is stricter among many lookalikes.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray, spans, unit
from puelvis.core.errors import InputError
from puelvis.geometry.projection import BLOCK, beyond_chance, learn_line, learn_words, show_one_kind
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import Kind, Line, Record, Rule, Vectors, among, keys_of, user_keys
from puelvis.site.picks.filters import SAME_TURNED_BITS

_HEADER = struct.Struct("<QQf")
"""The hash, the encoder's key or 0, and the threshold. The vector follows, in half precision."""
_CONTENT_SHARE = 0.4
_NEIGHBOUR, _REACH, _LEAST_SIMILARITY = 3, 0.6, 0.65
"""A copy lies within this share of the gap to the third nearest photo by another author."""
_MAX_VECTORS = 1000
"""A takedown of more photos at once keeps only their hashes, or the record would grow large."""
_SUREST = 12
"""The number of best matches that stand in for examples, where there are only words or files."""


def with_fingerprints(record: Record, model: SavedModel, photos: pd.DataFrame) -> Record:
    """Note how to recognise some rows of the catalogue."""
    if model.can_learn_rules and 0 < len(photos) <= _MAX_VECTORS:
        embeddings = model.embeddings[photos["row"].to_numpy()]
        matrix = model.projection.matrix.astype(float)
        vectors = unit(np.linalg.lstsq(matrix.T @ matrix, embeddings.T)[0].T @ matrix.T)
        thresholds = _thresholds(model, photos, embeddings)
    else:
        photos = photos[photos["turned"] != 0]
        vectors, thresholds = np.zeros((len(photos), 0)), np.ones(len(photos))
    encoder = _encoder_key(model)
    data = [
        _HEADER.pack(turned, encoder, threshold) + vector.astype("<f2").tobytes()
        for turned, threshold, vector in zip(photos["turned"], thresholds, vectors, strict=True)
    ]
    authors = user_keys(photos["author"]).astype(str)
    return record.decide("fingerprint", photos["key"], authors, data)


def originals_of(model: SavedModel, photos: pd.DataFrame, record: Record) -> pd.Series:
    """Return, for those rows of the catalogue that copy a fingerprint, the key of its photo."""
    held, found = record.held("fingerprint")["data"], np.zeros(len(photos), np.uint64)
    turned, ours = photos["turned"].to_numpy()[:, None], _encoder_key(model)
    for block in spans(len(held) if len(photos) else 0, BLOCK):
        keys, entries = held.index[block].to_numpy(), held.iloc[block].tolist()
        hashes, thresholds = np.zeros(len(keys), np.uint64), np.full(len(keys), np.inf)
        embeddings = np.zeros((len(keys), model.embeddings.shape[1]), np.float32)
        for n, data in enumerate(entries):
            hashes[n], encoder, threshold = _HEADER.unpack_from(data)
            vector = np.frombuffer(data, "<f2", offset=_HEADER.size).astype(np.float32)
            is_comparable = encoder == ours or 0 in (encoder, ours)
            if is_comparable and model.can_learn_rules and len(vector) == model.features:
                embeddings[n], thresholds[n] = vector @ model.projection.matrix, threshold
        for span, similarity in _similarities(model, photos["row"].to_numpy(), embeddings):
            is_copy = np.bitwise_count(turned[span] ^ hashes) <= SAME_TURNED_BITS
            is_copy = (is_copy & (turned[span] != 0) & (hashes != 0)) | (similarity > thresholds)
            found[span] = np.where(is_copy.any(1), keys[is_copy.argmax(1)], found[span])
    return pd.Series(found, photos.index)[found != 0]


def _thresholds(model: SavedModel, photos: pd.DataFrame, embeddings: FloatArray) -> FloatArray:
    authors = pd.factorize(model.catalogue["author"])[0]
    theirs, nearest = authors[photos.index], np.zeros((_NEIGHBOUR, len(photos)))
    for span, similarity in _similarities(model, model.catalogue["row"].to_numpy(), embeddings):
        others = np.vstack([nearest, np.where(authors[span, None] == theirs, 0, similarity)])
        nearest = np.partition(others, -_NEIGHBOUR, axis=0)[-_NEIGHBOUR:]
    reach = beyond_chance(_REACH, embeddings.shape[1]) * (1 - nearest.min(0))
    return (1 - reach).clip(_LEAST_SIMILARITY, 0.99)


def _similarities(
    model: SavedModel, rows: IntArray, embeddings: FloatArray
) -> Iterator[tuple[slice, FloatArray]]:
    """Compare the rows, block by block, with each embedding. Detail tells more than content."""

    def weigh(each: FloatArray) -> FloatArray:
        content, detail = np.hsplit(each, [model.projection.content_width])
        parts = unit(content) * _CONTENT_SHARE**0.5, unit(detail) * (1 - _CONTENT_SHARE) ** 0.5
        return unit(np.hstack(parts))

    theirs = weigh(embeddings).T
    for span in spans(len(rows), BLOCK):
        yield span, weigh(model.embeddings[rows[span]]) @ theirs


def _encoder_key(model: SavedModel) -> int:
    return int(keys_of([model.encoder])[0]) if model.encoder else 0


def lines_for(kind: Kind, rule: Rule, model: SavedModel) -> tuple[Line, ...]:
    """Under another encoder a rule is learnt again, if the model has any photo that it knows."""
    if not model.can_learn_rules:
        return ()
    if rule.fits(model.encoder, model.features):
        return rule.lines
    rule = for_another_encoder(rule, model)
    examples, kept = _embeddings(model, rule.examples), _embeddings(model, rule.kept)
    return _learn(kind, model, examples, kept) if len(examples) else ()


def for_another_encoder(rule: Rule, model: SavedModel) -> Rule:
    """Its vectors and words mean nothing to this model, so its best matches become examples."""
    keys, examples = model.catalogue["key"].to_numpy(), rule.examples
    if rule.texts or rule.files or not among(keys, examples).any():
        matches = np.array(rule.matches, np.uint64)
        examples += tuple(matches[np.isin(matches, keys)][:_SUREST].tolist())
    return Rule(rule.name, model.encoder, examples=examples, kept=rule.kept, soft=rule.soft)


def fit_rule(kind: Kind, rule: Rule, model: SavedModel, words: FloatArray | None) -> Rule:
    """Draw the lines anew, from all that the rule was given. `words` are its texts, encoded."""
    examples = _embeddings(model, rule.examples, rule.files)
    kept = _embeddings(model, rule.kept, rule.kept_files)
    lines: tuple[Line, ...] = ()
    if words is not None:
        direction, threshold = learn_words(model.projection, words, model.embeddings)
        lines = ((tuple(direction.tolist()), float(threshold)),)
        if len(examples) or len(kept):
            surest = _matches(replace(rule, examples=()), model, lines)[:_SUREST]
            examples = np.vstack([examples, _embeddings(model, surest)])
    if len(examples):
        lines = _learn(kind, model, examples, kept)
    if not lines:
        raise InputError(f"{rule.name!r} needs a photo as an example, or --text. Give about ten.")
    # What it caught in another version stays caught, since this one cannot judge it.
    earlier = np.array(rule.matches, np.uint64)
    elsewhere = earlier[~np.isin(earlier, model.catalogue["key"])].tolist()
    matches = (*_matches(rule, model, lines), *elsewhere)
    return replace(
        rule,
        direction=tuple(lines[0][0]),
        threshold=lines[0][1],
        more_lines=lines[1:],
        matches=matches if kind == "rule" else matches[: 4 * _SUREST],  # A topic hides nothing.
    )


def _matches(rule: Rule, model: SavedModel, lines: Sequence[Line]) -> tuple[int, ...]:
    keys, margins = model.catalogue["key"].to_numpy(), model.margins(lines)
    caught = np.flatnonzero(replace(rule, matches=()).catches(margins, keys))
    return tuple(keys[caught[np.argsort(-margins[caught], kind="stable")]].tolist())


def _learn(
    kind: Kind, model: SavedModel, examples: FloatArray, kept: FloatArray
) -> tuple[Line, ...]:
    """A rule generalises only from examples of one kind. Otherwise each hides what is near it."""
    projection, catalogue = model.projection, model.embeddings
    is_one = kind == "topic" or show_one_kind(projection, examples, catalogue)
    groups = [examples] if is_one else np.split(examples, len(examples))
    lines = (learn_line(projection, group, kept, catalogue) for group in groups)
    return tuple((tuple(direction.tolist()), threshold) for direction, threshold in lines)


def _embeddings(model: SavedModel, keys: Sequence[int], files: Vectors = ()) -> FloatArray:
    rows = model.catalogue["row"].to_numpy()[among(model.catalogue["key"].to_numpy(), keys)]
    outside = (model.projection.of(np.array([file])) for file in files)
    return np.vstack([model.embeddings[rows], *outside])
