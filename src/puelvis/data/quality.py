"""What `embed` noted of each photo: its flaw, its perceptual hash, and which bytes it read."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from puelvis.core.errors import InputError, brief
from puelvis.io.files import atomic, check_format

FORMAT = 1
FILE = "quality.parquet"
SAME_SHOT = 8
"""Two hashes that differ in at most so many bits are of one shot."""


class Quality(NamedTuple):
    photo: str
    flaw: str
    """As `data.flaws` names it, or "placeholder"; "" for an ordinary photo."""
    hash: int
    checksum: int = 0
    """Of the bytes that were measured and encoded."""
    stamp: int = 0
    """Of the file's size and times, which spares reading it while they stay."""
    redirect: int = 0
    """Equal for URLs that were redirected to one picture; 0 for all others."""


_TYPES = dict.fromkeys(Quality._fields, np.uint64) | {"photo": "str", "flaw": "str"}


def quality_table(rows: Iterable[Quality] = ()) -> pd.DataFrame:
    # Through objects, since pandas would otherwise take large hashes for floats.
    table = pd.DataFrame(list(rows), columns=Quality._fields, dtype=object)
    return table.astype(_TYPES).set_index("photo")


def read_quality(folder: Path) -> pd.DataFrame:
    """Return the fields of `Quality`, indexed by photo. A photo that was not measured is absent."""
    path = folder / FILE
    if not path.exists():
        return quality_table()
    try:
        with path.open("rb") as file:
            table = pd.read_parquet(file)
        check_format(table.attrs, FORMAT, path)
        return table[list(Quality._fields)].astype(_TYPES).set_index("photo")
    except (pyarrow.ArrowException, OSError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or not from `puelvis embed`: {brief(error)} Move it away, and "
            "run `puelvis embed` to measure the photos again."
        ) from error


def write_quality(folder: Path, table: pd.DataFrame) -> None:
    stored = table.reset_index()
    stored.attrs = {"format": FORMAT}
    with atomic(folder / FILE) as scratch:
        stored.to_parquet(scratch, index=False)
