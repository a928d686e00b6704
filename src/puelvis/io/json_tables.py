"""Reads a table that is JSON: an object a line, or one array of objects."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from puelvis.core.errors import InputError
from puelvis.io.ids import as_text
from puelvis.io.text import read_text

_BETWEEN = re.compile(r"[\s,]*")
_AT_ONCE = 100_000


def read_json_table(path: Path, encoding: str | None) -> pd.DataFrame:
    """Return every field as text, indexed by row. A field of an inner object is `user.id`."""
    rows, blocks = _rows(read_text(path, encoding).strip(), path), []
    while block := list(islice(rows, _AT_ONCE)):
        blocks.append(pd.DataFrame(block, dtype="str"))
    if not blocks:
        raise InputError(f"{path} is empty.")
    table = pd.concat(blocks).fillna("")
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _rows(text: str, path: Path) -> Iterator[dict[str, str]]:
    is_array = text.startswith("[") and text.endswith("]")
    place, end = (1, len(text) - 1) if is_array else (0, len(text))
    decode = json.JSONDecoder().raw_decode
    while (place := _BETWEEN.match(text, place).end()) < end:  # type: ignore[union-attr]
        try:
            record, after = decode(text, place)
            if not isinstance(record, dict):
                raise ValueError("a row must be an object, {...}")
            row = dict(_fields(record))
            "".join([*row, *row.values()]).encode()  # JavaScript may cut an emoji in half.
        except UnicodeEncodeError:
            row = {_mended(name): _mended(value) for name, value in row.items()}
        except (ValueError, RecursionError) as error:
            line, why = text.count("\n", 0, place) + 1, getattr(error, "msg", error)
            raise InputError(f"{path}, line {line}: this is no row of JSON ({why}).") from error
        yield row
        place = after


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value := _unwrapped(value), dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, "" if value is None else as_text(value)


def _unwrapped(value: Any) -> Any:
    """MongoDB wraps what JSON lacks: {"$oid": "65e7..."}, {"$date": {"$numberLong": "17..."}}."""
    while isinstance(value, dict) and len(value) == 1 and next(iter(value)).startswith("$"):
        (value,) = value.values()
    return list(map(_unwrapped, value)) if isinstance(value, list) else value


def _mended(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
