"""Reads the published pickles without running anything that they name."""

import codecs
import pickle
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError

# What a pickle may name, by the package that defined it. Modules inside NumPy and pandas have moved
# since 2019, so only the package and the name count, and each maps to today's object.
_ALLOWED = {
    "builtins": {"slice": "builtins", "bytes": "builtins", "bytearray": "builtins"},
    "datetime": {"date": "datetime", "datetime": "datetime"},
    "numpy": {
        "dtype": "numpy",
        "ndarray": "numpy",
        "_reconstruct": "numpy._core.multiarray",
        "scalar": "numpy._core.multiarray",
        "_frombuffer": "numpy._core.numeric",
    },
    "pandas": {
        "DataFrame": "pandas",
        "Series": "pandas",
        "Index": "pandas",
        "RangeIndex": "pandas",
        "Categorical": "pandas",
        "CategoricalDtype": "pandas",
        "_new_Index": "pandas.core.indexes.base",
        "BlockManager": "pandas.core.internals.managers",
        "SingleBlockManager": "pandas.core.internals.managers",
        "_unpickle_block": "pandas._libs.internals",
    },
}
_RETIRED_INDEXES = ("Int64Index", "UInt64Index", "Float64Index")


def _latin1(text: str, encoding: str) -> bytes:
    """Stand in for codecs.encode, with which protocol 2 spells bytes."""
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes spelt in {encoding}")
    return codecs.encode(text, "latin1")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = "builtins" if module == "__builtin__" else module.partition(".")[0]
        if (module, name) == ("_codecs", "encode"):
            return _latin1
        if package == "pandas" and name in _RETIRED_INDEXES:
            return pd.Index
        if home := _ALLOWED.get(package, {}).get(name):
            return getattr(import_module(home), name)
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
