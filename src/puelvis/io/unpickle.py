"""Reads the published pickles without running anything that they name."""

import codecs
import pickle
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError

# What a pickle may name, by today's module. Modules inside NumPy and pandas have moved since 2019,
# so only the package and the name count.
_ALLOWED = {
    "builtins": "slice bytes bytearray",
    "datetime": "date datetime timedelta timezone",
    "functools": "partial",  # It can bind only what is listed here.
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy._core.numeric": "_frombuffer",
    "pandas": "DataFrame Series Index RangeIndex DatetimeIndex Categorical Timestamp NA "
    "CategoricalDtype DatetimeTZDtype StringDtype BooleanDtype Float32Dtype Float64Dtype "
    "Int8Dtype Int16Dtype Int32Dtype Int64Dtype UInt8Dtype UInt16Dtype UInt32Dtype UInt64Dtype",
    "pandas.arrays": "DatetimeArray TimedeltaArray StringArray ArrowStringArray BooleanArray "
    "IntegerArray FloatingArray",
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.internals": "_unpickle_block",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.indexes.datetimes": "_new_DatetimeIndex",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "pyarrow.lib": "py_buffer type_for_alias",
    "zoneinfo": "ZoneInfo",
}
_HOMES = {
    (module.partition(".")[0], name): module
    for module, names in _ALLOWED.items()
    for name in names.split()
}


def _latin1(text: str, encoding: str) -> bytes:
    """Stand in for codecs.encode, with which protocol 2 spells bytes."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes spelt in {encoding}")
    return codecs.encode(text, "latin1")


def _zone_reader(owner: object, name: str) -> Callable[..., ZoneInfo]:
    """Stand in for getattr, by which a time zone finds its reader."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise InputError(f"it asks for the attribute {name}, which is no part of a table")
    return _zone


def _zone(name: str = "UTC", *_: object) -> ZoneInfo:
    return ZoneInfo(name)


def _block(values: Any, placement: Any, ndim: int) -> Any:
    """Stand in for pandas 1.3's new_block, which took a bare slice."""
    return import_module("pandas._libs.internals")._unpickle_block(values, placement, ndim)


def _arrow_array(parts: object) -> Any:
    """Check what pyarrow would trust: offsets that lead outside their buffer."""
    array = import_module("pyarrow.lib")._restore_array(parts)
    array.validate(full=True)
    return array


_STAND_INS = {
    ("_codecs", "encode"): _latin1,
    ("builtins", "getattr"): _zone_reader,
    ("pandas", "new_block"): _block,
    ("pandas", "_nat_unpickle"): lambda *_: pd.NaT,
    ("pandas", "__nat_unpickle"): lambda *_: pd.NaT,
    ("pandas", "Int64Index"): pd.Index,
    ("pandas", "UInt64Index"): pd.Index,
    ("pandas", "Float64Index"): pd.Index,
    ("pyarrow", "_restore_array"): _arrow_array,
    ("pytz", "_UTC"): _zone,
    ("pytz", "_p"): _zone,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = "builtins" if module == "__builtin__" else module.partition(".")[0], name
        if key in _STAND_INS:
            return _STAND_INS[key]
        if key in _HOMES:
            return getattr(import_module(_HOMES[key]), name)
        raise InputError(f"it names {module}.{name}, which is no part of a table or an array")


def unpickle(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Download the city again.")
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return _Unpickler(file, encoding="latin1").load()
    except InputError as error:
        raise InputError(f"Refused to open {path}: {error}. Nothing in it was run.") from error
    except MemoryError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(f"{path} is damaged or no pickle ({error}). Download it again.") from error


def unpickle_table(path: Path, columns: list[str]) -> pd.DataFrame:
    table = unpickle(path)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{path} holds a {type(table).__name__}, not a table.")
    if missing := np.setdiff1d(columns, table.columns.astype(str)).tolist():
        raise InputError(f"{path} has no column {missing[0]!r}.")
    return table
