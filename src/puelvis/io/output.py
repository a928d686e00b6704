"""Writes tables, pages and commands, in each of which users' text stays text."""

import io
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from tabulate import tabulate

from puelvis.core.errors import InputError, log, some
from puelvis.io.files import atomic
from puelvis.io.ids import LONGEST_ID

_FORMULA = r"^([=+\-@\t\r])"
_SUFFIXES = (".csv", ".parquet", ".xlsx")
_ROWS_OF_A_SHEET = 1_048_575
_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"


def to_csv(table: pd.DataFrame) -> str:
    """Put an apostrophe before any text that a spreadsheet would run as a formula.

    `match_id` takes it off again.
    """
    texts = table.select_dtypes(["str", "object", "category"]).astype("str")
    safe = texts.apply(lambda column: column.str.replace(_FORMULA, r"'\1", regex=True))
    if len(table) and not safe.equals(texts):
        guarded = texts.to_numpy()[((safe != texts) & texts.notna()).to_numpy()]
        log.warning(
            f"Some values start with =, +, - or @ ({some(dict.fromkeys(guarded))}). The CSV has an "
            "apostrophe before them, so that a spreadsheet does not run them."
        )
        table = table.copy()
        table[safe.columns] = safe
    return table.to_csv(index=False, lineterminator="\n")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(
            f"Cannot tell a format from {path.name}. End it in {', '.join(_SUFFIXES)}."
        )


def write_table(table: pd.DataFrame, path: Path) -> None:
    check_suffix(path)
    with atomic(path) as scratch:
        if path.suffix.lower() == ".parquet":
            table.to_parquet(scratch, index=False)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(table, scratch)
        else:
            scratch.write_text(to_csv(table), encoding="utf-8", newline="")


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    if len(table) > _ROWS_OF_A_SHEET:
        raise InputError(f"{len(table):,} rows do not fit a sheet. Write .csv or .parquet.")
    for name, column in table.select_dtypes(exclude="number").astype("str").items():
        if len(bad := column[column.str.contains(_NOT_IN_XML) | (column.str.len() > LONGEST_ID)]):
            raise InputError(
                f"A workbook cannot hold the {name} {bad.iloc[0][:60]!r}: it has a control "
                "character, or is too long. Write .csv or .parquet."
            )
    # In memory, since an archive that fails on a full disk fails once more when it is collected.
    book = io.BytesIO()
    with pd.ExcelWriter(book, engine="openpyxl") as writer:
        table.to_excel(writer, index=False, sheet_name="picks")
        for row in writer.sheets["picks"].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # openpyxl took this text for a formula or error.
                    cell.data_type = "s"
    path.write_bytes(book.getvalue())


_LATEX = str.maketrans(
    {
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        **{mark: "{" + mark + "}" for mark in "[]*"},  # After \\ they would be read as its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def one_line(text: str) -> str:
    """Spell out line breaks and a terminal's control codes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: repr(found[0])[1:-1], text)


def latex_text(text: str) -> str:
    return one_line(text).translate(_LATEX)


def quoted(word: str) -> str:
    """Quote for a POSIX shell. Control characters are spelt out, as a terminal would obey them."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def html_prose(text: str) -> Markup:
    """Escape a message, and set its `commands` as code and its web addresses as links."""

    def marked(part: str) -> Markup:
        if part.startswith("`"):
            return Markup("<code>{}</code>").format(part[1:-1])
        return Markup('<a href="{0}">{0}</a>').format(part)

    parts = re.split(r"""(`[^`]+`|https?://[^\s<>"'`]*[\w/])""", text)
    return Markup().join(marked(part) if n % 2 else part for n, part in enumerate(parts))


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\|*_`<>&]|\](?=[(\[]))", r"\\\1", one_line(text))


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """So many columns hold names, and the rest numbers."""
    note: str = ""
    """What a reader needs to know of the table, wherever it is copied to."""

    def plain(self) -> str:
        return _below(self.render("plain", one_line), self.note)

    def markdown(self) -> str:
        return _below(self.render("pipe", _markdown_text), _markdown_text(self.note)) + "\n"

    def latex(self) -> str:
        return _below(self.render("latex_raw", latex_text), latex_text(self.note)) + "\n"

    def html(self) -> str:
        return f"{self.render('html', one_line)}<p>{escape(self.note)}</p>"

    def render(self, layout: str, escaped: Callable[[str], str]) -> str:
        """Lay the cells out in one of tabulate's formats."""
        header, *rows = ([escaped(cell) for cell in row] for row in (self.header, *self.rows))
        sides = ["left"] * self.text_columns + ["right"] * (len(header) - self.text_columns)
        return tabulate(rows, header, layout, disable_numparse=True, colalign=rows and sides)


def _below(table: str, note: str) -> str:
    return f"{table}\n\n{note}" if note else table


def load_templates(package: str) -> Environment:
    """Return the templates of a package, which may extend `base.html`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("puelvis.io")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    return environment
