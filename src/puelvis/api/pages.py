"""`covers`, `export`, `gallery` and `diff`: picks as files and as pages."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from puelvis.api.command import with_options
from puelvis.api.edit import update
from puelvis.api.training import train
from puelvis.core.errors import InputError
from puelvis.core.settings import as_list, sort_keywords, take_options
from puelvis.data.credits import Credit
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.triads import dataset_folder, require_table
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io import files
from puelvis.io.files import as_path, optional_path
from puelvis.io.tables import TableOptions
from puelvis.site.edits.sources import load_model
from puelvis.site.explainer import Explainer
from puelvis.site.model.folder import check_target
from puelvis.site.model.model import Policy, SavedModel
from puelvis.site.pages.diff import Diff, compare_picks, write_diff
from puelvis.site.pages.export import Exported, ExportFolder, Size, export_covers, remove_hidden
from puelvis.site.pages.gallery import Cards, Column, check_page, choose_pairs, sampler_cards
from puelvis.site.pages.html import render
from puelvis.site.picks.pipeline import Picking
from puelvis.site.picks.tables import read_pairs

Model = str | Path | Explainer
_PAGE, _MODEL, _VECTORS = "index.html", "model", ".vectors"


@dataclass(frozen=True)
class Covers(Exported):
    """What `covers` did: all that `export` tells, and more."""

    embedded: int
    """How many photos got their vector in this call."""

    @property
    def page(self) -> Path:
        return self.folder / _PAGE

    @property
    def model(self) -> Path:
        return self.folder / _MODEL

    def as_dict(self) -> dict[str, Any]:
        paths = {"page": str(self.page), "model": str(self.model)}
        return super().as_dict() | {"embedded": self.embedded} | paths

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\nOpen {self.page} to look at them. If you publish {self.folder}, "
            f"leave out {self.model}, which is private."
        )


@with_options(Embedding, TableOptions, Policy, Downloading)
def covers(
    photos: str | Path,
    *,
    out: str | Path,
    sizes: Sequence[str | tuple[int, int]] = ("640x360",),
    k: int = 1,
    **options: Any,
) -> Covers:
    """Turn a folder of photos into a cover for each item, and a page to look at.

    It embeds the photos, fits what the data can teach, and exports. A second run does only what is
    new, follows added and deleted photos, and keeps the pins and takedowns of its model.

    Args:
        photos: A folder with a folder of photos for each item, or any dataset's folder or table.
        out: The folder for the covers, covers.csv, index.html and the saved model, `model`.
        sizes: Widths and heights, such as 640x360 400x400. Each gets the photo that suits it.
        k: Covers of each item.
        **options: Any flag of `puelvis embed`, such as `encoder="fast"`, and the site's policy,
            such as `show_if=["status=approved"]`.
    """
    configs = sort_keywords(options, Embedding, TableOptions, Downloading, Policy)
    embedding, table_options, downloading, policy = configs
    asked, folder, source = Size.all_of(sizes), as_path(out), require_table(as_path(photos))
    _check_out(folder, dataset_folder(source), k)
    older = load_model(folder / _MODEL) if check_target(folder / _MODEL) else None
    # A takedown must not wait for the photos, which may fail to be read.
    removed = remove_hidden(Explainer(older), folder) if older else 0

    from puelvis.encoders.embed import embed_dataset

    store, embedded = _store_for(dataset_folder(source), folder), 0
    if store or os.access(dataset_folder(source), os.W_OK):
        embedded = embed_dataset(source, embedding, table_options, downloading, store).embedded
    dataset = load_dataset(source, table_options, store)
    explainer = _fit(dataset, folder / _MODEL, older, policy)
    done = export_covers(explainer, folder, asked, k, None, None)
    _write_page(done, explainer, asked, dataset.name)
    return replace(Covers(**vars(done), embedded=embedded), removed=done.removed + removed)


def _check_out(out: Path, photos: Path, k: int) -> None:
    """Refuse now what would fail only after the photos are embedded."""
    if k < 1:
        raise InputError(f"-k {k} would write nothing. Give 1 or more.")
    if out.resolve() == photos.resolve():
        raise InputError(f"{out} holds the photos. Name another folder with --out.")
    files.check_writable(out / _PAGE)
    files.check_ours(out / _PAGE, 'id="puelvis-covers"', "page")
    ExportFolder(out)


def _store_for(photos: Path, out: Path) -> Path | None:
    """Vectors lie beside the photos, where every command finds them, if that can be written."""
    store = out / _VECTORS
    if (photos / "features.npy").exists() or (os.access(photos, os.W_OK) and not store.exists()):
        return None
    store.mkdir(parents=True, exist_ok=True)
    _keep_private(store)
    return store


def _fit(dataset: Dataset, folder: Path, older: SavedModel | None, policy: Policy) -> Explainer:
    if older and _is_current(older, dataset):
        update(folder, dataset, sync=True, max_removed=1, **policy.given())
    else:
        train(dataset, out=folder, all_data=True, track=False, **policy.given())
    _keep_private(folder)
    return Explainer(load_model(folder))


def _is_current(model: SavedModel, dataset: Dataset) -> bool:
    """Whether `update` will do: the vectors are of its kind, and it was fitted on half as many."""
    is_alike = (model.encoder, model.features) == (dataset.encoder, dataset.features.width)
    return is_alike and len(dataset) <= 2 * model.projection.photos


def _keep_private(folder: Path) -> None:
    """Keep a folder from git and from a web server's account, once: its owner may loosen that."""
    if not (folder / ".gitignore").exists():
        folder.chmod(0o700)
        files.write_bytes(folder / ".gitignore", b"*\n")


def _write_page(done: Exported, explainer: Explainer, sizes: list[Size], title: str) -> None:
    rows = done.table.sort_values("name", key=lambda names: names.str.casefold(), kind="stable")
    records = rows.to_dict("records")
    for row in records:
        credit = Credit(row["credit"], row["source"], row["licence"])
        row["credit"] = credit if any(credit) else None
    page = render(
        "covers.html",
        title=title,
        sizes=sizes,
        covers=records,
        items=len(explainer.index.items),
        photos=len(explainer.model.catalogue),
        without_cover=list(map(explainer.item_name, done.without_cover)),
        synthetic=explainer.model.about["synthetic"],
    )
    files.write_text(done.folder / _PAGE, page)


def export(
    model: str | Path,
    *,
    out: str | Path,
    sizes: Sequence[str | tuple[int, int]],
    k: int = 1,
    query: str | None = None,
    photos: str | Path | None = None,
) -> Exported:
    """Write the cover that a visitor would get for each item, in each size, and covers.csv.

    A later run on the same folder writes only what has changed, and removes the files of earlier
    runs that are no covers any more. It touches no other file.

    Args:
        model: A model's folder, or an address such as "models:/site@live".
        out: The folder to write to.
        sizes: Widths and heights, such as 640x360 400x400. Each gets the photo that suits it.
        k: Covers of each item.
        query: A topic, or words, that the covers should show where they can.
        photos: Where the photos' paths start, if they have moved.
    """
    asked, folder = Size.all_of(sizes), as_path(out)
    if folder.resolve().is_relative_to(as_path(model).resolve()):
        raise InputError(f"{folder} is part of the model, which is private. Name another folder.")
    explainer = Explainer(load_model(model))
    return export_covers(explainer, folder, asked, k, optional_path(photos), query)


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
    table_options, options = take_options(options, TableOptions)
    check_page(out := as_path(out))
    _check_count(count)
    if not (columns := [_column(model) for model in as_list(models)]):
        raise InputError("Give the gallery a model to show.")
    pairs = choose_pairs(columns, as_list(user), as_list(item), count)
    moved_to, data, labels = optional_path(photos), None, [column.label for column in columns]
    if len(set(labels)) < len(labels):
        labels = [f"{number}: {label}" for number, label in enumerate(labels, 1)]
    if sampler or dataset:
        home = dataset or moved_to or columns[0].explainer.index.folders[0]
        data = load_dataset(home, table_options)
    with Cards(columns, moved_to) as cards:
        users = pairs["user"].unique()
        page = render(
            "gallery.html",
            cards=cards.picks(pairs, pairs.index, k, options),
            negatives=sampler_cards(cards, data, as_list(sampler), users) if data else [],
            options=options,
            **cards.heading(labels),
        )
    files.write_text(out, page)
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
        pairs = read_pairs(pairs, table_options)
    before, after = _column(old), _column(new)
    found = compare_picks(before.explainer, after.explainer, pairs, max_changed)
    if out:
        write_diff(as_path(out), before, after, found, count, optional_path(photos))
    return replace(found, page=optional_path(out))


def _column(model: Model) -> Column:
    if isinstance(model, Explainer):
        return Column(Explainer(model.model), None)  # One generation, while its source may change.
    return Column(Explainer(load_model(model)), str(model))


def _check_count(count: int) -> None:
    if count < 1:
        raise InputError(f"--count {count} would show nothing. Give 1 or more.")
