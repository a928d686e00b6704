"""Opens and writes datasets on disk."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.data import cities, credits, negatives, quality, tripadvisor
from puelvis.data.cities import city_name, is_raw_city
from puelvis.data.dataset import Dataset, Origin
from puelvis.data.features import match_rows, read_listing, read_stages, write_features
from puelvis.data.triads import PARTS, read_triads, require_table
from puelvis.io.files import check_format, new_folder, read_json, write_json
from puelvis.io.options import TableOptions
from puelvis.io.tables import find_table, read_other_columns

log = logging.getLogger(__name__)

FORMAT = 1


def is_dataset(folder: Path) -> bool:
    """Whether the folder is meant as a dataset. One that is broken, or raw, still counts."""
    marks = [*folder.glob("triads.*"), *folder.glob("features.npy")]
    return folder.is_dir() and bool(marks or cities.prepared_folders(folder) or is_raw_city(folder))


def dataset_files(path: Path) -> list[Path]:
    """Return the files that a dataset is read from, which no output may replace."""
    if pickles := _prepared(path):
        return [pickles]
    table = require_table(path)
    names = "features.npy", "features.json", "dataset.json"
    optional = credits.FILE, negatives.FILE, quality.FILE
    return [table, *(table.parent / name for name in (*names, *optional))]


def load_dataset(path: Path, table_options: TableOptions | None = None) -> Dataset:
    """Open a dataset's folder or table, or a city in the published layout."""
    if pickles := _prepared(path):
        return _load_prepared(pickles)
    table_options, source = table_options or TableOptions(), require_table(path)
    folder, stem = source.parent, source.name.partition(".")[0]
    table, matrix, encoder = match_rows(*read_triads(source, table_options), folder)
    if any(source.glob("*=*/")) and read_listing(folder)[1] is None:
        log.warning(
            f"{source} is partitioned by a column, which reorders its rows, and the vectors match "
            "them by position. To be safe, list the photo of each vector in features.json."
        )
    dataset = Dataset.build(
        table,
        matrix,
        folder / "features.npy",
        name=city_name(folder) if stem.lower() == "triads" else stem,
        origin=read_origin(folder, encoder),
        encoder=encoder,
        date_order=table_options.date_order,
        stages=read_stages(folder, matrix.shape[1]),
    )
    drawn = (folder / negatives.FILE).absolute()
    return replace(
        dataset,
        read_columns=partial(read_other_columns, source.absolute(), table_options),
        read_negatives=partial(negatives.Negatives.read, drawn) if drawn.exists() else None,
    )


def _prepared(path: Path) -> Path | None:
    is_city = path.is_dir() and not find_table(path, "triads")
    return tripadvisor.find_prepared(path) if is_city else None


def _load_prepared(pickles: Path) -> Dataset:
    table, matrix = tripadvisor.read_prepared(pickles)
    name = city_name(pickles)
    city = Dataset.build(
        table, matrix, pickles / "IMG_VEC", name=name, origin="published", encoder=cities.ENCODER
    )
    images = pd.Index(city.features.rows)
    read = partial(tripadvisor.read_negatives, pickles.absolute(), city.photo_ids, images)
    return replace(city, read_negatives=read)


def _read_note(folder: Path) -> dict[str, Any]:
    path = folder / "dataset.json"
    if not path.exists():
        return {}
    about = read_json(path)
    check_format(about, FORMAT, path)
    if about.get("origin") not in get_args(Origin):
        raise InputError(f"{path}: the origin must be one of {', '.join(get_args(Origin))}.")
    return about


def read_origin(folder: Path, encoder: str | None) -> Origin:
    return _read_note(folder).get("origin", "synthetic" if encoder == "synthetic" else "own")


def wanted_encoder(folder: Path) -> str | None:
    """Return the paper's encoder for a city that `import` wrote, so that its figures compare."""
    return cities.ENCODER if _read_note(folder).get("origin") in ("own", "published") else None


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
            return _write_prepared(_load_prepared(pickles), folder)
        if reviews := tripadvisor.find_raw(source):
            table = tripadvisor.read_raw(reviews)
            write_triads(folder, table, "own")
            return {"photos": len(table), "has_features": False}
        raise InputError(
            f"{source} holds neither a {cities.PREPARED} folder nor a pickle of reviews. Unzip the "
            f"city, and name its folder. {cities.WHERE_TO_GET}"
        )


def _write_prepared(city: Dataset, folder: Path) -> dict[str, int]:
    assert city.part is not None
    write_triads(folder, city.triads().assign(split=np.take(PARTS, city.part)), "published")
    vectors = city.features.chunks(np.arange(len(city)))
    write_features(folder, vectors, city.photo_ids.tolist(), city.features.width, city.encoder)
    counts = {"photos": len(city), "has_features": True}
    if city.negatives:
        city.negatives.write(folder / negatives.FILE)
        counts |= city.negatives.counts(city.user)
    return counts
