"""Finds a table's header, and which of its cells name the wanted columns."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path

from puelvis.core.errors import InputError, some
from puelvis.io.cells import COMMAS, Row, readings
from puelvis.io.options import TableOptions

SYNONYMS = {
    "user": ["user", "author", "customer", "reviewer", "photographer", "uploader", "username"],
    "item": ["item", "restaurant", "hotel", "product", "business", "place", "venue"],
    "photo": ["photo", "image", "img", "picture", "file", "filename", "filepath", "path", "url"],
    "date": ["date", "timestamp", "datetime", "time", "createdat", "reviewdate", "uploadedat"],
    "url": ["url", "path", "file", "filename", "filepath", "src"],
    "split": ["split"],
    "author": ["credit", "author", "photographer"],
    "source": ["source"],
    "licence": ["licence", "license"],
    "rating": ["rating", "stars", "mark", "score", "grade"],
    "winner": ["winner"],
    "loser": ["loser"],
    "clicked": ["clicked", "isclicked", "isclick"],
    "time": ["time", "timestamp", "datetime", "date", "createdat"],
}
"""Any other column has only its own name, in any case and spacing."""
_PICTURES = SYNONYMS["photo"][:4]
_HEADER_WITHIN = 50
_HEADER_WITHIN_CELLS = 100_000
_LONGEST_HEADER = 200
_NOT_A_LETTER = re.compile(r"[\W_]+")


class Wanted:
    """The columns that a reader asks for, and the headers that flags give them.

    A table needs every `required` column, and all of one of the sets in `one_of`.
    """

    def __init__(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        table_options: TableOptions,
        one_of: Sequence[Sequence[str]] = (),
    ) -> None:
        self.encoding = table_options.encoding
        self.choices = [[*required, *names] for names in one_of or [()]]
        self.flags: dict[str, str | None] = {
            name: getattr(table_options, f"{name}_column", None)
            for name in (*chain(*self.choices), *optional)
        }

    def find_header(self, path: Path) -> tuple[Row, Iterator[Row], str]:
        """Return the first row that names the needed columns, the rows below, and their reading."""
        found: dict[str, tuple[Row, Iterator[Row]]] = {}
        nearest: tuple[int, int, list[str]] = (0, 0, [])
        problem = None
        for way, rows in readings(path, self.encoding):
            try:
                for line, cells in _top(rows):
                    fits = self._fits(cells)
                    needed = self._nearest(fits)
                    if (named := sum(bool(fits[name]) for name in needed)) == len(needed):
                        found[way] = (line, cells), rows
                        break
                    if (named, len(cells)) > nearest[:2]:
                        nearest = named, len(cells), cells
            except InputError as error:  # Quotes can look unclosed under the wrong delimiter.
                problem = error
        # A table of one column reads alike with every delimiter.
        if len(found) == 1 or (COMMAS in found and len(found[COMMAS][0][1]) == 1):
            way = next(iter(found))
            return *found[way], way
        if found:
            raise InputError(f"{path} holds more than one table ({', '.join(found)}). Keep one.")
        if not nearest[2]:
            raise problem or InputError(f"{path} is empty.")
        raise self._lacking(nearest[2], path)

    def places(self, header: list[str], source: object) -> dict[str, int]:
        """Return the place of each wanted column that the header has."""
        fits = self._fits(header)
        needed = self._nearest(fits)
        if any(not fits[name] for name in fits if name in needed or self.flags[name]):
            raise self._lacking(header, source)
        for name, places in fits.items():
            if len(places) > 1 and (name in needed or _plain(header[places[0]]) == name != "url"):
                raise InputError(
                    f"{source}: {some(header[n] for n in places)} could each be the {name} "
                    f"column. Rename the others{_or_flag(name)}."
                )
        return {name: places[0] for name, places in fits.items() if len(places) == 1}

    def named(self, headers: Sequence[str]) -> list[str]:
        """Return the headers that are the very name of a column that has no synonyms."""
        names = {_plain(name) for name in self.flags if name not in SYNONYMS}
        return [header for header in headers if _plain(header) in names]

    def _nearest(self, fits: dict[str, list[int]]) -> list[str]:
        """Return the set of needed columns of which the header lacks the fewest."""
        return min(self.choices, key=lambda names: sum(not fits[name] for name in names))

    def _fits(self, header: list[str]) -> dict[str, list[int]]:
        """Return, for each wanted column, the places of the headers that fit it best."""
        places: dict[str, list[int]] = {}
        for place, cell in enumerate(header):
            places.setdefault(_plain(cell), []).append(place)
        taken = {_plain(flag) for flag in self.flags.values() if flag}
        fits: dict[str, list[int]] = {}
        for name, flag in self.flags.items():
            if flag:
                alike = places.get(_plain(flag), [])
                fits[name] = [n for n in alike if header[n].strip() == flag] or alike
                continue
            tiers = (
                sorted(n for word in tier - taken for n in places.get(word, []))
                for tier in _spellings(name)
            )
            if name == "url":
                tiers = ([n for n in tier if n not in fits["photo"]] for tier in tiers)
            fits[name] = next(filter(None, tiers), [])
        return fits

    def _lacking(self, header: list[str], source: object) -> InputError:
        fits = self._fits(header)
        missing = [n for n in fits if not fits[n] and (n in self._nearest(fits) or self.flags[n])]
        if len(self.choices) > 1 and not any(self.flags[name] for name in missing):
            return InputError(
                f"{source} needs one of these sets of columns: "
                f"{'; '.join(', '.join(names) for names in self.choices)}. Its headers seem to be "
                f"{some((cell[:60] for cell in header), 20)}."
            )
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


@cache
def _spellings(name: str) -> list[set[str]]:
    """Return the headers that may mean a column, the surest first."""
    if not (words := SYNONYMS.get(name)):
        return [{_plain(name)}]
    if name == "author":  # A whole line of credit is meant for showing, so it comes first.
        return [{word, f"{word}s", f"{word}id"} for word in words] + [{"authorname", "creditname"}]
    if name == "url":
        return [{picture + word for picture in _PICTURES for word in words}, set(words)]
    endings = ["id", "url", "path", "file", "filename"] if name == "photo" else ["id"]
    spelt = {word + ending for word in words for ending in ["", "s", *endings]}
    # Beside a photo's id, a column of URLs says where it is.
    ids = {f"{word}id" for word in _PICTURES} if name == "photo" else set()
    return [{name}, ids, spelt | {f"id{w}" for w in words}, {f"{word}name" for word in words}]


def _or_flag(name: str) -> str:
    has_flag = f"{name}_column" in TableOptions.model_fields
    return f", or name it with --{name}-column" if has_flag else ""
