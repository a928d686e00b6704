"""Makes and lifts the rules that keep a kind of photo off every list."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray, IntArray
from puelvis.core.errors import InputError, UnknownError, some, unknown_name
from puelvis.geometry.direction import learn
from puelvis.io.ids import photo_ids
from puelvis.moderation.takedowns import Rule, Takedowns
from puelvis.saved.edits import as_listed, edit, with_rules
from puelvis.saved.model import SavedModel

Encode = Callable[[str | None, list[Path]], FloatArray]
"""Gives the vectors of some files, from the named encoder."""


def avoid(
    folder: Path, name: str, photos: Sequence[str], keep: Sequence[str], encode: Encode
) -> SavedModel:
    """Make a rule, or teach the one of this name more. A photo is a catalogue id or a file."""

    if not name.strip():
        raise InputError("Give the rule a --name.")

    def change(model: SavedModel) -> SavedModel:
        if model.projection is None:
            raise InputError(
                f"{folder} was trained by version 0.1, and cannot tell what photos are alike. "
                "Train again into this folder: its takedowns carry over."
            )
        rules = {rule.name: rule for rule in model.takedowns.rules}
        rule = rules.get(name) or Rule(name, model.encoder)
        (hide, files), (spare, kept_files) = (_find(model, ids, encode) for ids in (photos, keep))
        if hide & spare:
            raise InputError("A photo is both an example and one to --keep. Nothing was changed.")
        rule = replace(
            rule,
            examples=tuple(sorted({*rule.examples} - spare | hide)),
            kept=tuple(sorted({*rule.kept} - hide | spare)),
            files=tuple(dict.fromkeys(rule.files + files)),
            kept_files=tuple(dict.fromkeys(rule.kept_files + kept_files)),
        )
        rules[name] = _learnt(rule, model)
        return _ruled_by(model, rules)

    return edit(folder, change)[1]


def undo(folder: Path, name: str) -> tuple[SavedModel, SavedModel]:
    def change(model: SavedModel) -> SavedModel:
        rules = {rule.name: rule for rule in model.takedowns.rules}
        if not rules:
            raise InputError(f"{folder} has no rule to undo.")
        if rules.pop(name, None) is None:
            raise unknown_name("rule", name, rules)
        return _ruled_by(model, rules)

    return edit(folder, change)


def relearnt(rule: Rule, model: SavedModel) -> Rule:
    """Return a rule that the model can apply: after a change of encoder, from its examples."""
    if model.projection is None or rule.fits(model.encoder, model.features):
        return rule
    return _learnt(replace(rule, encoder=model.encoder, files=(), kept_files=()), model)


def verdicts(model: SavedModel, name: str) -> pd.DataFrame:
    """Return the catalogue with each photo's `margin` under one rule, and whether it `hides` it."""
    assert model.projection and model.embeddings is not None
    (rule,) = (rule for rule in model.takedowns.rules if rule.name == name)
    margins = rule.margins(model.projection, model.embeddings)[model.catalogue["row"].to_numpy()]
    hides = rule.hides(margins, model.catalogue["key"].to_numpy())
    return model.catalogue.assign(margin=margins, hides=hides)


def _ruled_by(model: SavedModel, rules: dict[str, Rule]) -> SavedModel:
    takedowns = Takedowns(model.takedowns.marks, tuple(rules.values()))
    return with_rules(replace(model, takedowns=takedowns))


def _learnt(rule: Rule, model: SavedModel) -> Rule:
    projection, embeddings, catalogue = model.projection, model.embeddings, model.catalogue
    assert projection and embeddings is not None

    def embeddings_of(keys: tuple[int, ...], files: tuple[tuple[float, ...], ...]) -> FloatArray:
        rows = catalogue["row"].to_numpy()[np.isin(catalogue["key"], np.array(keys, np.uint64))]
        return np.vstack([embeddings[rows], *(projection.of(np.array([file])) for file in files)])

    if not len(examples := embeddings_of(rule.examples, rule.files)):
        raise InputError(f"The rule {rule.name!r} needs a photo as an example. Give about ten.")
    direction, threshold = learn(
        projection, examples, embeddings_of(rule.kept, rule.kept_files), embeddings
    )
    return replace(rule, direction=tuple(direction.tolist()), threshold=threshold)


def _find(
    model: SavedModel, photos: Sequence[str], encode: Encode
) -> tuple[set[int], tuple[tuple[float, ...], ...]]:
    """Return the keys of those in the catalogue, and the vectors of the other files."""
    listed = pd.Index(model.catalogue["photo"])
    ids = as_listed(photo_ids(pd.Series(photos, dtype="str")), model.catalogue["photo"])
    places: IntArray = listed.get_indexer(ids)
    # The path of a catalogued photo's file is as good as its id, and needs no encoder.
    for folder in model.catalogue["folder"].unique():
        for n in np.flatnonzero(places < 0).tolist():
            if (path := Path(photos[n]).resolve()).is_relative_to(folder):
                places[n] = listed.get_indexer([path.relative_to(folder).as_posix()])[0]
    files = [Path(photos[n]) for n in np.flatnonzero(places < 0).tolist()]
    if unknown := [str(file) for file in files if not file.is_file()]:
        raise UnknownError(
            f"The model has no photo {some(unknown)}, nor is that a file. Nothing was changed."
        )
    vectors = encode(model.encoder, files).tolist() if files else []
    keys = model.catalogue["key"].to_numpy()[places[places >= 0]]
    return set(keys.tolist()), tuple(map(tuple, vectors))
