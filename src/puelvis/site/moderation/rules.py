"""A kind of photo, taught by examples or words: a rule hides it, and a topic finds it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from puelvis.core.arrays import FloatArray, IntArray, spans
from puelvis.core.errors import InputError
from puelvis.geometry.direction import cosines, learn, learn_words
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import Line, Rule, Vectors, among

SUREST = 12
"""So many of the best matches stand in for examples, where there are only words or files."""
_AT_ONCE = 16_384


def margins(model: SavedModel, line: Line | None, rows: IntArray | None = None) -> FloatArray:
    """Return how far the catalogue's photos, or some `rows`, lie on the kind's side of a line."""
    rows = model.catalogue["row"].to_numpy() if rows is None else rows
    found = np.full(len(rows), -np.inf)
    if line:
        direction = model.projection.from_encoder(np.array(line[0]))
        for span in spans(len(rows), _AT_ONCE):
            content = model.projection.content(model.embeddings[rows[span]])
            found[span] = cosines(content, direction) - line[1]
    return found


def line_for(rule: Rule, model: SavedModel) -> Line | None:
    """Under another encoder a rule is learnt again, if the model has any photo that it knows."""
    if not model.can_learn_rules:
        return None
    if rule.fits(model.encoder, model.features):
        return rule.direction, rule.threshold
    listed = among(np.array(rule.matches, np.uint64), model.catalogue["key"].to_numpy())
    surest = np.array(rule.matches, np.uint64)[listed][:SUREST].tolist()
    stand_ins = surest if rule.texts or rule.files else []
    examples = _embeddings(model, (*rule.examples, *stand_ins))
    examples = examples if len(examples) else _embeddings(model, surest)
    return _learn(model, examples, _embeddings(model, rule.kept)) if len(examples) else None


def fit_rule(rule: Rule, model: SavedModel, words: FloatArray | None) -> Rule:
    """Draw the line anew, from all that the rule was given. `words` are its texts, encoded."""
    keys = model.catalogue["key"].to_numpy()
    examples = _embeddings(model, rule.examples, rule.files)
    kept = _embeddings(model, rule.kept, rule.kept_files)
    if words is not None:
        direction, threshold = learn_words(model.projection, words, model.embeddings)
        line = tuple(direction.tolist()), float(threshold)
        if len(examples) or len(kept):
            surest = _matches(replace(rule, examples=()), margins(model, line), keys)[:SUREST]
            examples = np.vstack([examples, _embeddings(model, surest)])
    if len(examples):
        line = _learn(model, examples, kept)
    elif words is None:
        raise InputError(f"{rule.name!r} needs a photo as an example, or --text. Give about ten.")
    # What it caught in another version stays caught, since this one cannot judge it.
    earlier = np.array(rule.matches, np.uint64)
    matches = (
        *_matches(rule, margins(model, line), keys),
        *earlier[~np.isin(earlier, keys)].tolist(),
    )
    return replace(rule, direction=line[0], threshold=line[1], matches=matches)


def _matches(rule: Rule, found: FloatArray, keys: IntArray) -> tuple[int, ...]:
    caught = np.flatnonzero(replace(rule, matches=()).catches(found, keys))
    return tuple(keys[caught[np.argsort(-found[caught], kind="stable")]].tolist())


def _learn(model: SavedModel, examples: FloatArray, kept: FloatArray) -> Line:
    direction, threshold = learn(model.projection, examples, kept, model.embeddings)
    return tuple(direction.tolist()), threshold


def _embeddings(model: SavedModel, keys: Sequence[int], files: Vectors = ()) -> FloatArray:
    rows = model.catalogue["row"].to_numpy()[among(model.catalogue["key"].to_numpy(), keys)]
    outside = (model.projection.of(np.array([file])) for file in files)
    return np.vstack([model.embeddings[rows], *outside])
