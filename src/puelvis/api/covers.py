"""`puelvis.covers`: from a folder of photos to covers and a page of them, in one call."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from puelvis.api.command import with_options
from puelvis.api.edit import update
from puelvis.core.config import sort_keywords
from puelvis.core.errors import InputError
from puelvis.data.credits import Credit
from puelvis.data.dataset import Dataset
from puelvis.data.folder import load_dataset
from puelvis.data.triads import dataset_folder, require_table
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io.files import as_path, check_ours, check_writable, write_bytes
from puelvis.io.options import TableOptions
from puelvis.site.edits.sources import load_model
from puelvis.site.explainer import Explainer
from puelvis.site.model.folder import check_target
from puelvis.site.model.model import SavedModel
from puelvis.site.model.policy import Policy
from puelvis.site.pages.export import (
    Exported,
    ExportFolder,
    Size,
    export_covers,
    remove_hidden_covers,
)
from puelvis.site.pages.html import render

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
    has_model = check_target(folder / _MODEL) is not None
    removed = 0
    if has_model:  # A takedown must not wait for the photos, which may fail to be read.
        removed = remove_hidden_covers(Explainer(load_model(folder / _MODEL)), folder)

    from puelvis.encoders.embed import embed_dataset

    store, embedded = _store_for(dataset_folder(source), folder), 0
    if store or os.access(dataset_folder(source), os.W_OK):
        embedded = embed_dataset(source, embedding, table_options, downloading, store).embedded
    dataset = load_dataset(source, table_options, store)
    explainer = _fit(dataset, folder / _MODEL, has_model, policy)
    done = export_covers(explainer, folder, asked, k, None, None)
    _write_page(done, explainer, asked, dataset.name)
    return replace(Covers(**vars(done), embedded=embedded), removed=done.removed + removed)


def _check_out(out: Path, photos: Path, k: int) -> None:
    """Refuse now what would fail only after the photos are embedded."""
    if k < 1:
        raise InputError(f"-k {k} would write nothing. Give 1 or more.")
    if out.resolve() == photos.resolve():
        raise InputError(f"{out} holds the photos. Name another folder with --out.")
    check_writable(out / _PAGE)
    check_ours(out / _PAGE, 'id="puelvis-covers"', "page")
    ExportFolder(out)


def _store_for(photos: Path, out: Path) -> Path | None:
    """Vectors lie beside the photos, where every command finds them, if that can be written."""
    store = out / _VECTORS
    if (photos / "features.npy").exists() or (os.access(photos, os.W_OK) and not store.exists()):
        return None
    store.mkdir(parents=True, exist_ok=True)
    _keep_private(store)
    return store


def _fit(dataset: Dataset, folder: Path, has_model: bool, policy: Policy) -> Explainer:
    if has_model and _is_current(load_model(folder), dataset):
        update(folder, dataset, sync=True, max_removed=1, **policy.given())
    else:
        from puelvis.api.training import train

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
        write_bytes(folder / ".gitignore", b"*\n")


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
    write_bytes(done.folder / _PAGE, page.encode(errors="backslashreplace"))
