"""Finds a table's header, and which of its cells name the wanted columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from puelvis.core.errors import InputError, some
from puelvis.io.cells import Row, readings
from puelvis.io.options import TableOptions

SYNONYMS = {
    "user": ["user", "author", "customer", "reviewer", "photographer", "uploader", "username"],
    "item": ["item", "restaurant", "hotel", "product", "business", "place", "venue"],
    "photo": ["photo", "image", "img", "picture", "file", "filename", "filepath", "path", "url"],
    "date": ["date", "timestamp", "datetime", "time", "createdat", "reviewdate", "uploadedat"],
    "split": ["split"],
    "credit": ["credit", "author"],
    "source": ["source"],
    "licence": ["licence", "license"],
}
_HEADER_WITHIN = 50
_HEADER_WITHIN_CELLS = 100_000
_LONGEST_HEADER = 200
_NOT_A_LETTER = re.compile(r"[\W_]+")


class Wanted:
    """The columns that a reader asks for, and the headers that flags give them."""

    def __init__(
        self, required: Sequence[str], optional: Sequence[str], table_options: TableOptions
    ) -> None:
        self.required, self.encoding = required, table_options.encoding
        self.flags: dict[str, str | None] = {
            name: getattr(table_options, f"{name}_column", None) for name in (*required, *optional)
        }

    def find_header(self, path: Path) -> tuple[Row, Iterator[Row]]:
        """Return the first row that names every required column, and the rows below it."""
        found: dict[str, tuple[Row, Iterator[Row]]] = {}
        nearest: tuple[int, int, list[str]] = (0, 0, [])
        problem = None
        for way, rows in readings(path, self.encoding):
            try:
                for line, cells in _top(rows):
                    fits = self._fits(cells)
                    named = sum(bool(fits[name]) for name in self.required)
                    if named == len(self.required):
                        found[way] = (line, cells), rows
                        break
                    if (named, len(cells)) > nearest[:2]:
                        nearest = named, len(cells), cells
            except InputError as error:  # Quotes can look unclosed under the wrong delimiter.
                problem = error
        if len(found) == 1:
            return next(iter(found.values()))
        if found:
            raise InputError(f"{path} holds more than one table ({', '.join(found)}). Keep one.")
        if not nearest[2]:
            raise problem or InputError(f"{path} is empty.")
        raise self._lacking(nearest[2], path)

    def places(self, header: list[str], source: object) -> dict[str, int]:
        """Return the place of each wanted column that the header has."""
        fits = self._fits(header)
        if any(not fits[name] for name in fits if name in self.required or self.flags[name]):
            raise self._lacking(header, source)
        for name, places in fits.items():
            if len(places) > 1 and (name in self.required or _plain(header[places[0]]) == name):
                raise InputError(
                    f"{source}: {some(header[n] for n in places)} could each be the {name} "
                    f"column. Rename the others{_or_flag(name)}."
                )
        return {name: places[0] for name, places in fits.items() if len(places) == 1}

    def _fits(self, header: list[str]) -> dict[str, list[int]]:
        """Return, for each wanted column, the places of the headers that fit it best."""
        places: dict[str, list[int]] = {}
        for place, cell in enumerate(header):
            places.setdefault(_plain(cell), []).append(place)
        taken = {_plain(flag) for flag in self.flags.values() if flag}
        fits = {}
        for name, flag in self.flags.items():
            if flag:
                alike = places.get(_plain(flag), [])
                fits[name] = [n for n in alike if header[n].strip() == flag] or alike
                continue
            tiers = (
                sorted(n for word in tier - taken for n in places.get(word, []))
                for tier in _spellings(name)
            )
            fits[name] = next(filter(None, tiers), [])
        return fits

    def _lacking(self, header: list[str], source: object) -> InputError:
        fits = self._fits(header)
        missing = [n for n in fits if not fits[n] and (n in self.required or self.flags[n])]
        return InputError(
            f"{source} has no {' or '.join(repr(self.flags[name] or name) for name in missing)} "
            f"column. Its headers seem to be {some((cell[:60] for cell in header), 20)}. Rename "
            f"one{_or_flag(missing[0])}."
        )


def _top(rows: Iterator[Row]) -> Iterator[Row]:
    """Yield the rows that may be the header: the first 50, or fewer of very wide ones."""
    cells = 0
    for row in islice((row for row in rows if any(row[1])), _HEADER_WITHIN):
        yield row
        if (cells := cells + len(row[1])) > _HEADER_WITHIN_CELLS:
            return


def _plain(header: str) -> str:
    return _NOT_A_LETTER.sub("", header[:_LONGEST_HEADER].casefold())


def _spellings(name: str) -> list[set[str]]:
    """Return the headers that may mean a column, the surest first."""
    words = SYNONYMS[name]
    endings = ["id", "url", "path", "file", "filename"] if name == "photo" else ["id"]
    spelt = {word + ending for word in words for ending in ["", "s", *endings]}
    return [{name}, spelt | {f"id{word}" for word in words}, {f"{word}name" for word in words}]


def _or_flag(name: str) -> str:
    has_flag = f"{name}_column" in TableOptions.model_fields
    return f", or name it with --{name}-column" if has_flag else ""
