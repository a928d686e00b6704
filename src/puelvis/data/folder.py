"""Opens and writes datasets on disk."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.data import cities, credits, negatives, quality, tripadvisor
from puelvis.data.cities import is_raw_city
from puelvis.data.dataset import Dataset
from puelvis.data.features import Features, write_features
from puelvis.data.sources import FORMAT, Origin, prepared_city, read_note, read_source
from puelvis.data.triads import PARTS, require_table
from puelvis.io.files import new_folder, write_json
from puelvis.io.options import TableOptions


def is_dataset(folder: Path) -> bool:
    """Whether the folder is meant as a dataset. One that is broken, or raw, still counts."""
    marks = [*folder.glob("triads.*"), *folder.glob("features.npy")]
    return folder.is_dir() and bool(marks or cities.prepared_folders(folder) or is_raw_city(folder))


def dataset_files(path: Path) -> list[Path]:
    """Return the files that a dataset is read from, which no output may replace."""
    if pickles := prepared_city(path):
        return [pickles]
    table = require_table(path)
    names = "features.npy", "features.json", "dataset.json"
    optional = credits.FILE, negatives.FILE, quality.FILE
    return [table, *(table.parent / name for name in (*names, *optional))]


def load_dataset(path: Path, table_options: TableOptions | None = None) -> Dataset:
    """Open a dataset's folder or table, or a city in the published layout."""
    return Dataset.build(**read_source(path, table_options or TableOptions())._asdict())


def wanted_encoder(folder: Path) -> str | None:
    """Return the paper's encoder for a city that `import` wrote, so that its figures compare."""
    return cities.ENCODER if read_note(folder).get("origin") in ("own", "published") else None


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
        city.negatives.write(folder / negatives.FILE)
        counts |= city.negatives.counts(city.user)
    return counts
