"""A table of text, and its spellings. Users' text stays text in each of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

from markupsafe import Markup
from tabulate import tabulate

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
