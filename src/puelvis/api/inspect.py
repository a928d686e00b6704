"""`puelvis.gallery` and `puelvis.diff`: look at saved models' picks, and at what differs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from puelvis.api.command import with_options
from puelvis.api.inputs import read_pairs
from puelvis.core.config import sort_keywords
from puelvis.core.errors import InputError
from puelvis.data.folder import load_dataset
from puelvis.io.files import as_path, optional_path
from puelvis.io.options import TableOptions
from puelvis.site.edits.sources import load_model
from puelvis.site.explainer import Explainer
from puelvis.site.pages.cards import Column, check_page
from puelvis.site.pages.diff import Diff, compare_picks, write_diff
from puelvis.site.pages.gallery import choose_pairs, write_gallery
from puelvis.site.picks.stages import Picking

Model = str | Path | Explainer


@with_options(Picking, TableOptions)
def gallery(
    models: Model | Sequence[Model],
    *,
    out: str | Path,
    user: str | Sequence[str] = (),
    item: str | Sequence[str] = (),
    count: int = 6,
    k: int = 5,
    sampler: str | Sequence[str] = (),
    dataset: str | Path | None = None,
    photos: str | Path | None = None,
    **options: Any,
) -> Path:
    """Write one self-contained page of picks, to look at.

    A photo that any of the models hides is left out of the whole page.

    Args:
        models: Folders or `models:/` addresses, shown side by side. From Python, also explainers.
        out: The HTML file to write.
        user: The users to show. "" is a visitor. Default: the `count` with the most reviews.
        item: The items to show. Default: for each user, a popular one that is new to them.
        count: Users to show, where none is named; or items, for a model without users.
        k: Photos for each user and item.
        sampler: Add a second view, of the negatives that these samplers accept and reject.
        dataset: The dataset, for that view, if it has moved.
        photos: Where the photos' paths start, if they have moved.
        **options: The options of `Explainer.explain`, such as `aspect="16:9"`, and those for
            reading the dataset's table.
    """
    reading = {name: options.pop(name) for name in list(options) if TableOptions.takes(name)}
    (table_options,) = sort_keywords(reading, TableOptions)
    check_page(out := as_path(out))
    _check_count(count)
    if not (columns := [_column(model) for model in _as_list(models)]):
        raise InputError("Give the gallery a model to show.")
    pairs = choose_pairs(columns, _as_list(user), _as_list(item), count)
    moved_to, data = optional_path(photos), None
    if sampler or dataset:
        home = dataset or moved_to or columns[0].explainer.index.folders[0]
        data = load_dataset(as_path(home), table_options)
    write_gallery(
        out,
        columns,
        pd.DataFrame(pairs, columns=["user", "item"]),
        k=k,
        options={name: value for name, value in options.items() if value is not None},
        samplers=_as_list(sampler),
        dataset=data,
        moved_to=moved_to,
    )
    return out


@with_options(TableOptions)
def diff(
    old: Model,
    new: Model,
    *,
    max_changed: float | None = None,
    pairs: str | Path | pd.DataFrame | None = None,
    out: str | Path | None = None,
    count: int = 12,
    photos: str | Path | None = None,
    **options: Any,
) -> Diff:
    """Compare two models' first picks: how many have changed, and why.

    Args:
        old: A folder, or a `models:/` address. From Python, also an `Explainer`.
        new: The model to compare with it.
        max_changed: Fail, with status 1, if a larger share of first picks has changed.
        pairs: A table of user, item and any options of a request. Default: every item, for a
            visitor and a sample of users.
        out: An HTML file to write, with the figures and some of the changes.
        count: How many changes that page shows.
        photos: Where the photos' paths start, if they have moved.
        **options: Those for reading the table, such as `user_column="visitor"`.
    """
    (table_options,) = sort_keywords(options, TableOptions)
    if max_changed is not None and not 0 <= max_changed <= 1:
        raise InputError(f"--max-changed {max_changed} is no share from 0 to 1.")
    _check_count(count)
    if out:
        check_page(as_path(out))
    if pairs is not None:
        pairs = read_pairs(as_path(pairs) if isinstance(pairs, str) else pairs, table_options)
    before, after = _column(old), _column(new)
    found = compare_picks(before.explainer, after.explainer, pairs, max_changed)
    if out:
        write_diff(as_path(out), before, after, found, count, optional_path(photos))
    return replace(found, page=optional_path(out))


def _column(model: Model) -> Column:
    if isinstance(model, Explainer):
        return Column(Explainer(model.model), None)  # One generation, while its source may change.
    return Column(Explainer(load_model(model)), str(model))


def _as_list(given: Any) -> list[Any]:
    return list(given) if pd.api.types.is_list_like(given) else [given]


def _check_count(count: int) -> None:
    if count < 1:
        raise InputError(f"--count {count} would show nothing. Give 1 or more.")
