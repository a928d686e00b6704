"""Opens and writes datasets on disk."""

from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.data import cities, tripadvisor
from puelvis.data.dataset import Dataset, Origin
from puelvis.data.features import match_rows, read_stages, write_features
from puelvis.data.triads import PARTS, find_table, read_triads, require_table
from puelvis.io.files import check_format, new_folder, read_json, write_json
from puelvis.io.options import TableOptions

FORMAT = 1


def is_dataset(folder: Path) -> bool:
    """Whether the folder is meant as a dataset. One that is broken still counts."""
    marks = ("triads.*", "features.npy", "data_10+10", "*/data_10+10", "*/IMGMODEL/data_10+10")
    return folder.is_dir() and any(any(folder.glob(mark)) for mark in marks)


def load_dataset(folder: Path, table_options: TableOptions | None = None) -> Dataset:
    """Open a dataset folder, or a city in the published layout."""
    table_options = table_options or TableOptions()
    if (
        folder.is_dir()
        and not find_table(folder)
        and (pickles := tripadvisor.find_prepared(folder))
    ):
        return _load_prepared(pickles)
    table, data_rows = read_triads(require_table(folder), table_options)
    table, matrix, encoder = match_rows(table, data_rows, folder)
    return Dataset.build(
        table,
        matrix,
        folder / "features.npy",
        name=tripadvisor.city_name(folder),
        origin=read_origin(folder, encoder),
        encoder=encoder,
        date_order=table_options.date_order,
        stages=read_stages(folder, matrix.shape[1]),
    )


def _load_prepared(pickles: Path) -> Dataset:
    table, matrix = tripadvisor.read_prepared(pickles)
    name = tripadvisor.city_name(pickles)
    return Dataset.build(
        table, matrix, pickles / "IMG_VEC", name=name, origin="published", encoder=cities.ENCODER
    )


def read_origin(folder: Path, encoder: str | None) -> Origin:
    path = folder / "dataset.json"
    if not path.exists():
        return "synthetic" if encoder == "synthetic" else "own"
    about = read_json(path)
    check_format(about, FORMAT, path)
    if about.get("origin") not in get_args(Origin):
        raise InputError(f"{path}: the origin must be one of {', '.join(get_args(Origin))}.")
    return about["origin"]


def write_triads(folder: Path, table: pd.DataFrame, origin: Origin, **about: object) -> None:
    """Write the table and the note of its origin into a folder that is being built."""
    table.to_csv(folder / "triads.csv", index=False, lineterminator="\n")
    write_json(folder / "dataset.json", {"format": FORMAT, "origin": origin, **about})


def import_city(source: Path, out: Path) -> tuple[int, bool]:
    """Turn a published city into a dataset folder. Return its photos, and if they have vectors."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    with new_folder(out) as folder:
        if source.is_dir() and (pickles := tripadvisor.find_prepared(source)):
            city = _load_prepared(pickles)
            write_triads(
                folder,
                city.triads().assign(split=np.take(PARTS, np.asarray(city.part))),
                "published",
            )
            vectors = city.features.chunks(np.arange(len(city)))
            write_features(
                folder, vectors, city.photo_ids.tolist(), city.features.width, city.encoder
            )
            return len(city), True
        if reviews := tripadvisor.find_raw(source):
            table = tripadvisor.read_raw(reviews)
            write_triads(folder, table, "own")
            return len(table), False
        raise InputError(f"{source} holds neither a data_10+10 folder nor reviews.pkl.")
