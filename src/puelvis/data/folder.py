"""Opens and writes datasets on disk: a folder of ours, or a city in the published layout."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.data import cities, credits, quality, tripadvisor
from puelvis.data.dataset import Dataset, Origin
from puelvis.data.features import Features, match_rows, read_listing, read_stages, write_features
from puelvis.data.triads import PARTS, dataset_folder, read_item_names, read_triads, require_table
from puelvis.io.files import StrPath, as_path, check_format, new_folder, read_json, write_json
from puelvis.io.tables import TableOptions, find_table, read_other_columns

FORMAT = 1
"""Of dataset.json."""


def load_dataset(
    given: Dataset | StrPath, table_options: TableOptions | None = None, store: Path | None = None
) -> Dataset:
    """Open a dataset's folder or table, or a city in the published layout, unless it is open.

    `store` is the folder of what `embed` wrote, where that is not the dataset's own.
    """
    if isinstance(given, Dataset):
        return given
    if pickles := _prepared_city(path := as_path(given)):
        return tripadvisor.load_prepared(pickles)
    source, options = require_table(path), table_options or TableOptions()
    folder = dataset_folder(source)
    store = store or folder
    if source.is_dir() and (store / "features.npy").exists() and read_listing(store)[1] is None:
        raise InputError(
            f"{source} is a folder, whose rows have no fixed order, so the vectors cannot match "
            "them by position: list the photo of each vector in features.json."
        )
    table, matrix, encoder = match_rows(*read_triads(source, options), store)
    readers: dict[str, Any] = {
        "read_attributes": partial(quality.read_quality, store.absolute()),
        "read_item_names": partial(read_item_names, folder.absolute(), options.encoding),
    }
    if source != folder:
        readers["read_columns"] = partial(read_other_columns, source.absolute(), options)
    if (drawn := folder / cities.NEGATIVES).exists():
        readers["read_negatives"] = partial(cities.Negatives.read, drawn.absolute())
    stem = source.name.partition(".")[0]
    is_named = source != folder and stem.lower() != "triads"
    return Dataset.build(
        table,
        matrix,
        store / "features.npy",
        name=stem if is_named else cities.city_name(folder),
        origin=_read_origin(folder) or ("synthetic" if encoder == "synthetic" else "own"),
        encoder=encoder,
        date_order=options.date_order,
        stages=read_stages(store, matrix.shape[1]),
        folder=folder,
        **readers,
    )


def _prepared_city(path: Path) -> Path | None:
    """Return the folder of a city's pickles, unless the path has a table of ours."""
    is_city = path.is_dir() and not find_table(path, "triads")
    return tripadvisor.find_prepared(path) if is_city else None


def _read_origin(folder: Path) -> Origin | None:
    path = folder / "dataset.json"
    if not path.exists():
        return None
    about = read_json(path)
    check_format(about, FORMAT, path)
    if about.get("origin") not in get_args(Origin):
        raise InputError(f"{path}: the origin must be one of {', '.join(get_args(Origin))}.")
    return about["origin"]


def is_dataset(folder: Path) -> bool:
    """Whether the folder is meant as a dataset. One that is broken, or raw, still counts."""
    marks = [*folder.glob("triads.*"), *folder.glob("features.npy")]
    published = cities.prepared_folders(folder) or cities.raw_files(folder)
    return folder.is_dir() and bool(marks or published)


def dataset_files(path: Path) -> list[Path]:
    """Return the files that a dataset is read from, which no output may replace."""
    if pickles := _prepared_city(path):
        return [pickles]
    table = require_table(path)
    folder = dataset_folder(table)
    names = "features.npy", "features.json", "dataset.json"
    optional = "items.csv", credits.FILE, cities.NEGATIVES, quality.FILE
    files = [folder / name for name in (*names, *optional)]
    return files if table == folder else [table, *files]


def wanted_encoder(folder: Path) -> str | None:
    """Return the paper's encoder for a city that `import` wrote, so that its figures compare."""
    return cities.ENCODER if _read_origin(folder) in ("own", "published") else None


def write_triads(folder: Path, table: pd.DataFrame, origin: Origin, **about: object) -> None:
    """Write the table and the note of its origin into a folder that is being built."""
    table.to_csv(folder / "triads.csv", index=False, lineterminator="\n")
    write_json(folder / "dataset.json", {"format": FORMAT, "origin": origin, **about})


def import_city(source: Path, out: Path) -> dict[str, int]:
    """Turn a published city into a dataset folder, and return its counts."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    with new_folder(out) as folder:
        if pickles := tripadvisor.find_prepared(source):
            return _import_prepared(pickles, folder)
        if reviews := tripadvisor.find_raw(source):
            table = tripadvisor.read_raw(reviews)
            write_triads(folder, table, "own")
            return {"photos": len(table), "has_features": False}
        raise InputError(
            f"{source} holds neither a {cities.PREPARED} folder nor a pickle of reviews. Unzip the "
            f"city, and name its folder. {cities.WHERE_TO_GET}"
        )


def _import_prepared(pickles: Path, folder: Path) -> dict[str, int]:
    city = load_dataset(pickles)
    assert city.part is not None
    write_triads(folder, city.triads().assign(split=np.take(PARTS, city.part)), "published")
    vectors = city.features.chunks(np.arange(len(city)))
    write_features(folder, vectors, city.photo_ids.tolist(), city.features.width, city.encoder)
    # The tables of negatives are large too, so the vectors leave memory before those are read.
    city = replace(city, features=Features(np.empty((0, 0)), city.features.rows))
    counts = {"photos": len(city), "has_features": True}
    if city.negatives:
        city.negatives.write(folder / cities.NEGATIVES)
        counts |= city.negatives.counts(city.user)
    return counts
