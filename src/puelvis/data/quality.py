"""What `embed` noted of each photo: what its pixels tell, and which bytes it read."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from puelvis.core.errors import as_input_error
from puelvis.io.files import atomic, check_format

FORMAT = 2
FILE = "quality.parquet"
GONE = "gone"
"""The flaw of a photo whose file `embed` no longer found. Such a photo is no pick."""


class Quality(NamedTuple):
    photo: str
    flaw: str
    """As `encoders.pixels` names it, "placeholder" or `GONE`; "" for an ordinary photo."""
    hash: int
    checksum: int = 0
    """Of the bytes that were measured and encoded."""
    stamp: int = 0
    """Of the file's size and times, which spares reading it while they stay."""
    redirect: int = 0
    """Equal for URLs that were redirected to one picture; 0 for all others."""
    turned: int = 0
    """A perceptual hash that turning the photo by right angles, or mirroring it, leaves alone."""
    width: int = 0
    """Of the upright photo. Format 1 has nothing from `turned` on, which a 0 here tells."""
    height: int = 0
    colourfulness: float = np.nan
    detail: float = np.nan
    contrast: float = np.nan
    subject_x: float = np.nan
    """The centre of the subject, as a share of the width."""
    subject_y: float = np.nan


_TYPES: dict[str, Any] = {
    name: {str: "str", int: np.uint64, float: np.float32}[kind]
    for name, kind in Quality.__annotations__.items()
} | {"width": np.int32, "height": np.int32}
_UNKNOWN = Quality("", "", 0)._asdict()


def quality_table(rows: Iterable[Quality] = ()) -> pd.DataFrame:
    # Through objects, since pandas would otherwise take large hashes for floats.
    table = pd.DataFrame(list(rows), columns=Quality._fields, dtype=object)
    return table.astype(_TYPES).set_index("photo")


def from_columns(columns: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """Make a table of stored columns, with those that an earlier format lacked as unknown."""
    table = pd.DataFrame(dict(columns))
    table = table.assign(**{k: v for k, v in Quality._field_defaults.items() if k not in table})
    return table[list(Quality._fields)].astype(_TYPES).set_index("photo")


def quality_of(table: pd.DataFrame, photos: pd.Index) -> pd.DataFrame:
    """Return a row for each of the photos, with "", 0 and NaN for those not measured."""
    columns = {name: table[name].reindex(photos, fill_value=_UNKNOWN[name]) for name in table}
    return pd.DataFrame(columns).astype(table.dtypes)


def read_quality(folder: Path) -> pd.DataFrame:
    """Return the fields of `Quality`, indexed by photo. A photo that was not measured is absent."""
    path = folder / FILE
    if not path.exists():
        return quality_table()
    problem = f"{path} is damaged, or not from `puelvis embed`"
    advice = "Move it away, and run `puelvis embed` to measure the photos again."
    with as_input_error((pyarrow.ArrowException, OSError, KeyError), problem, advice):
        table = pd.read_parquet(pyarrow.BufferReader(path.read_bytes()))
        check_format(table.attrs, FORMAT, path)
        return from_columns(table)


def write_quality(folder: Path, table: pd.DataFrame) -> None:
    stored = table.reset_index()
    stored.attrs = {"format": FORMAT}
    with atomic(folder / FILE) as scratch:
        stored.to_parquet(scratch, index=False)
