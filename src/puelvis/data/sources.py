"""Reads what a dataset is made of, from its folder or from a city in the published layout."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import pandas as pd

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.data import cities, negatives, tripadvisor
from puelvis.data.features import match_rows, read_listing, read_stages
from puelvis.data.negatives import Negatives
from puelvis.data.quality import quality_table, read_quality
from puelvis.data.triads import read_triads, require_table
from puelvis.io.files import check_format, read_json
from puelvis.io.options import TableOptions
from puelvis.io.tables import find_table, read_other_columns

FORMAT = 1
"""Of dataset.json."""
Origin = Literal["own", "published", "synthetic"]


class Source(NamedTuple):
    """The arguments of `Dataset.build`."""

    table: pd.DataFrame
    matrix: FloatArray
    source: Path
    name: str
    origin: Origin
    encoder: str | None
    date_order: str | None = None
    stages: tuple[int, ...] = ()
    read_columns: Callable[[], pd.DataFrame] = pd.DataFrame
    read_attributes: Callable[[], pd.DataFrame] = quality_table
    read_negatives: Callable[[], Negatives] | None = None


def read_source(path: Path, table_options: TableOptions) -> Source:
    if pickles := prepared_city(path):
        return _read_city(pickles)
    file = require_table(path)
    folder, stem = file.parent, file.name.partition(".")[0]
    if file.is_dir() and (folder / "features.npy").exists() and read_listing(folder)[1] is None:
        raise InputError(
            f"{file} is a folder of parts, whose rows have no fixed order, so the vectors cannot "
            "match them by position: list the photo of each vector in features.json."
        )
    table, matrix, encoder = match_rows(*read_triads(file, table_options), folder)
    drawn = (folder / negatives.FILE).absolute()
    return Source(
        table,
        matrix,
        folder / "features.npy",
        name=cities.city_name(folder) if stem.lower() == "triads" else stem,
        origin=_origin(folder, encoder),
        encoder=encoder,
        date_order=table_options.date_order,
        stages=read_stages(folder, matrix.shape[1]),
        read_columns=partial(read_other_columns, file.absolute(), table_options),
        read_attributes=partial(read_quality, folder.absolute()),
        read_negatives=partial(Negatives.read, drawn) if drawn.exists() else None,
    )


def prepared_city(path: Path) -> Path | None:
    """Return the folder of a city's pickles, unless the path has a table of ours."""
    is_city = path.is_dir() and not find_table(path, "triads")
    return tripadvisor.find_prepared(path) if is_city else None


def _read_city(pickles: Path) -> Source:
    table, matrix = tripadvisor.read_prepared(pickles)
    photos = table.drop_duplicates("photo").sort_values("photo")
    ids, images = pd.Index(photos["photo"]), pd.Index(photos["row"])
    return Source(
        table,
        matrix,
        pickles / "IMG_VEC",
        name=cities.city_name(pickles),
        origin="published",
        encoder=cities.ENCODER,
        read_negatives=partial(tripadvisor.read_negatives, pickles.absolute(), ids, images),
    )


def read_note(folder: Path) -> dict[str, Any]:
    path = folder / "dataset.json"
    if not path.exists():
        return {}
    about = read_json(path)
    check_format(about, FORMAT, path)
    if about.get("origin") not in get_args(Origin):
        raise InputError(f"{path}: the origin must be one of {', '.join(get_args(Origin))}.")
    return about


def _origin(folder: Path, encoder: str | None) -> Origin:
    return read_note(folder).get("origin", "synthetic" if encoder == "synthetic" else "own")
