"""A kind of photo, taught by examples or words: a rule hides it, and a topic finds it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.geometry.projection import learn_line, learn_words, show_one_kind
from puelvis.site.model.model import SavedModel
from puelvis.site.model.record import Kind, Line, Rule, Vectors, among

_SUREST = 12
"""The number of best matches that stand in for examples, where there are only words or files."""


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
