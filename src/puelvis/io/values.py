"""Reads what a table's text means: blanks, numbers, truth values and lists."""

import ast
import csv
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from puelvis.core.arrays import BoolArray, FloatArray
from puelvis.core.errors import InputError, some
from puelvis.io.ids import visible

DECIMAL = "decimal"
"""The key in a table's `attrs` of its decimal mark: "." or "," if the user gave it, or UNSURE."""
UNSURE = "unsure"
"""Of a table with semicolons or tabs, as spreadsheets write where 1.200 is twelve hundred."""
BLANKS = ["", "\\n", "#n/a", "na", "n/a", "<na>", "nan", "nat", "nil", "none", "null", "(null)"]
BLANKS += ["[null]", "undefined", "-"]

_TRUTH = TypeAdapter(bool)
_MARKS = {"good": "1", "bad": "0"}
_GAP = "[ '\u2019]"


def blanks(column: pd.Series) -> BoolArray:
    """Return which cells hold no value, however the program that wrote them says so."""
    return _fold(column).isin(BLANKS).to_numpy()


def truth(text: str) -> bool | None:
    """Return what t, no, TRUE or 0 means; None for text that is no truth value."""
    try:
        return _TRUTH.validate_python(re.sub(r"[.,]0+$", "", text.strip()))
    except ValidationError:
        return None


def equals(column: pd.Series, value: str) -> BoolArray:
    """Compare whatever the case and the spelling: 1, 1.0, true, t and yes are one value."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    cells, asked = _plain(pd.Series(distinct)), _plain(pd.Series([value])).iloc[0]
    if (meant := truth(asked)) is None:
        truths = [truth(cell) for cell in cells if cell]
        if asked.isalpha() and {True, False} == set(truths):
            raise InputError(
                f"The column {column.name!r} holds only true and false, and {value!r} is neither."
            )
        return (cells == asked).to_numpy()[codes]
    if cells.isin(["-1", "0", ""]).all():
        cells = cells.replace("-1", "1")  # Access writes true so.
    digits = _truths_as_digits(cells)
    words = cells[~digits.str.fullmatch(r"[-\d.,]*") & ~cells.isin(BLANKS)]
    if words.empty:
        return (digits == str(int(meant))).to_numpy()[codes]
    # Among other words, as in a column of languages or sizes, "no" and "f" are only themselves.
    if asked in ("true", "false") or not (cells == asked).any():
        raise InputError(
            f"The column {column.name!r} holds {some(words)}, which is neither true nor false. "
            f"Spell its values so, or name one as the column spells it, in place of {value!r}."
        )
    return (cells == asked).to_numpy()[codes]


def numbers(column: pd.Series, source: object) -> FloatArray:
    """Return a column's numbers: NaN for a blank, and 1 or 0 for a truth value, `good` or `bad`."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        _refuse(column[np.isinf(values)], source, "must hold numbers, not {}.")
        return values
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    spelt = column.drop_duplicates()
    texts = _truths_as_digits(_fold(spelt)).replace(_MARKS).str.replace("\u2212", "-")
    is_blank = texts.isin(BLANKS).to_numpy()
    mark = column.attrs.get(DECIMAL)
    marks = [mark] if mark in (".", ",") else [".", ","]
    readings = [_with_mark(texts, each) for each in marks]
    counts = [np.isfinite(reading).sum() for reading in readings]
    values = readings[np.argmax(counts)]
    _refuse(spelt[~np.isfinite(values) & ~is_blank], source, "must hold numbers, not {}.")
    # 1.200 reads both ways, unless another value of the column, such as 0.5, rules one out.
    if counts[0] == counts[-1] and not _has_points(texts, mark):
        _refuse(
            spelt[(readings[0] != readings[-1]) & ~is_blank],
            source,
            "holds {}, which is ambiguous: it may be a fraction, or have a thousands separator. "
            "Name the decimal mark with --decimal . or --decimal ,",
        )
    return values[codes]


def split_list(cell: str) -> list[Any]:
    """Return the values of a cell that holds several: ["a", "b"], {a,b}, a|b, a;b or a, b."""
    cell = cell.strip()
    if cell.lower() in BLANKS:
        return []
    if cell[0] + cell[-1] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            found = json.loads(cell)
            return found if isinstance(found, list) else [found] if found else []
        # As pandas writes a list, and an array, whose values have no commas between them.
        if cell.startswith(("['", "[{'")):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return list(ast.literal_eval(re.sub(r"(?<!, )'\s+'", "', '", cell)))
        if re.fullmatch(r"\[[\d\s]+\]", cell):
            return cell[1:-1].split()
        cell = cell[1:-1]
    if re.match("https?://", cell, re.IGNORECASE):  # A URL may hold commas of its own.
        return re.split(r"(?i)[\s,;|]+(?=https?://)", cell)
    mark = next((mark for mark in "|;" if mark in cell), ",")
    values = next(csv.reader([" ".join(cell.splitlines())], delimiter=mark, skipinitialspace=True))
    return [value.strip() for value in values if value.strip()]


def _fold(column: pd.Series) -> pd.Series:
    texts = column.astype("str").fillna("").str.strip().str.lower()
    if (unusual := texts.str.contains("[^ -~]")).any():
        # MySQL writes a BIT as a byte.
        spelt = texts[unusual].replace({"\0": "0", "\x01": "1"}).str.normalize("NFKC")
        texts = texts.mask(unusual, visible(spelt))
    return texts


def _truths_as_digits(texts: pd.Series) -> pd.Series:
    words = {word: truth(word) for word in texts[texts.str.fullmatch("[a-z]{1,5}")].unique()}
    return texts.replace({word: str(int(bit)) for word, bit in words.items() if bit is not None})


def _plain(column: pd.Series) -> pd.Series:
    texts = _fold(column).str.replace(r"^(-?\d+)(?:\.0+|,00?)$", r"\1", regex=True)
    # Not "none" or "n/a", which a site may well use as a status.
    return texts.replace(["\\n", "null", "nan"], "")


def _with_mark(texts: pd.Series, decimal: str) -> FloatArray:
    """Read numbers that have this decimal mark. One that cannot have it gives NaN."""
    thousands = "," if decimal == "." else "."
    separator = f"(?:[{thousands}]|{_GAP})"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+)"
    number = f"[-+]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?{_GAP}?%?"
    digits = texts.where(texts.str.fullmatch(number)).str.replace(f"{separator}|%", "", regex=True)
    values = digits.str.replace(decimal, ".").astype("float64[pyarrow]")
    return values.to_numpy(float, na_value=np.nan) / np.where(texts.str.endswith("%"), 100, 1)


def _has_points(texts: pd.Series, mark: str | None) -> bool:
    """Whether nothing speaks against a decimal point, which programs write in any country."""
    # Whatever writes 15 without decimals would not write 1.2 as 1.200.
    is_grouped = texts.str.fullmatch(r".*\.\d\d0").any() and texts.str.fullmatch(r"-?\d+").any()
    return not (mark == UNSURE or is_grouped or texts.str.contains(",").any())


def _refuse(cells: pd.Series, source: object, problem: str) -> None:
    if len(cells):
        place = f", {cells.index.name} {cells.index[0]}" if cells.index.name else ""
        value = repr(str(cells.iloc[0])[:60])
        raise InputError(f"{source}{place}: the column {cells.name!r} {problem.format(value)}")
