"""Reads what several functions take: a dataset, a table of pairs, and a user's vectors."""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.arrays import FloatArray
from puelvis.core.errors import InputError
from puelvis.data.dataset import Dataset
from puelvis.data.features import read_listing
from puelvis.data.folder import dataset_files, load_dataset
from puelvis.io.files import as_path, check_output
from puelvis.io.options import TableOptions
from puelvis.io.tables import read_table
from puelvis.site.edits.sources import is_registered
from puelvis.site.model.folder import MANIFEST, files_of, read_manifest
from puelvis.site.picks.stages import Picking


def as_dataset(dataset: Dataset | str | PathLike[str], table_options: TableOptions) -> Dataset:
    if isinstance(dataset, Dataset):
        return dataset
    return load_dataset(as_path(dataset), table_options)


def read_pairs(source: Any, table_options: TableOptions) -> pd.DataFrame:
    """A blank user is a visitor without an account. A column may hold each pair's own option."""
    return read_table(source, ["user", "item"], ["k", *Picking.model_fields], table_options)


def read_vectors(path: Path) -> tuple[FloatArray, str | None]:
    """Return the vectors, and their encoder where the file is a dataset's features.npy."""
    try:
        with path.open("rb") as file:
            vectors = np.lib.format.read_array(file)
    except (ValueError, EOFError, SyntaxError) as error:
        raise InputError(f"{path} is no .npy array of numbers: {error}") from error
    return vectors, read_listing(path.parent)[0] if path.name == "features.npy" else None


def check_not_an_input(out: Path, model: object, datasets: Iterable[str], *others: object) -> None:
    """Refuse to write over a file of the model, of the datasets that it lists, or the `others`."""
    inputs = [other for other in others if isinstance(other, Path)]
    if isinstance(model, str | Path) and not is_registered(model):
        saved = as_path(model)
        inputs += [saved / name for name in (MANIFEST, *files_of(read_manifest(saved)).values())]
    for folder in datasets:
        with suppress(InputError):  # The dataset need not be there any more.
            inputs += dataset_files(Path(folder))
    check_output(out, *inputs)
