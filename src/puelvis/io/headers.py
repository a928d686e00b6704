"""Decides which of a table's headers name the columns that a reader wants."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain

from puelvis.core.errors import InputError, log, some
from puelvis.io.options import TableOptions

SYNONYMS: dict[str, Sequence[str]] = {
    "user": ["user", "author", "customer", "reviewer", "photographer", "uploader", "username"],
    "item": ["item", "restaurant", "hotel", "product", "business", "place", "venue"],
    "photo": ["photo", "image", "img", "picture", "file", "filename", "filepath", "path", "url"],
    "date": ["date", "timestamp", "datetime", "time", "createdat", "reviewdate", "uploadedat"],
    "url": ["url", "path", "file", "filename", "filepath", "src"],
    "split": ["split"],
    "name": [
        "name",
        "title",
        "itemname",
        "restaurantname",
        "hotelname",
        "productname",
        "placename",
    ],
    "author": ["credit", "author", "photographer"],
    "source": ["source"],
    "licence": ["licence", "license"],
    "rating": ["rating", "stars", "mark", "score", "grade"],
    "winner": ["winner"],
    "loser": ["loser"],
    "clicked": ["clicked", "isclicked", "isclick"],
    "time": ["time", "timestamp", "datetime", "date", "createdat"],
    "propensity": ["propensity", "propensityscore", "pscore", "probability"],
    "position": ["position", "rank", "slot"],
}
"""Any other column has only its own name, in any case and spacing."""
VISITOR = ["user", "visitor", "viewer", "rater", "editor", "customer", "member", "username"]
"""The synonyms of `user` where that is who saw a photo, and not who took it."""
_NEAR_MISSES = {
    "propensity": "propens|prob(?!lem)",
    "user": r"^(member|owner|creator|contributor|account|person|uid|(creat|upload|post)edby)(id)?$"
    r"|^(user|author|customer|reviewer)(key|no|number|uuid|ref|hash|email)$",
}
"""Optional columns that change the result so much that no header like theirs is passed over."""
_LENIENT = ["date", "time", "url", "author"]
"""Optional columns for which a table may well have two candidates, such as two kinds of date."""
_PICTURES = SYNONYMS["photo"][:4]


class Wanted:
    """The columns that a reader asks for.

    A table needs every `required` column, and all of one of the sets in `one_of`.
    """

    def __init__(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        table_options: TableOptions,
        one_of: Sequence[Sequence[str]] = (),
        synonyms: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.choices = [[*required, *names] for names in one_of or [()]]
        names = [*chain(*self.choices), *optional]
        self.flags = {name: getattr(table_options, f"{name}_column", None) for name in names}
        words = {**SYNONYMS, **(synonyms or {})}
        self.guarded = [name for name in _NEAR_MISSES if name in optional]
        if "user" in (synonyms or ()) and "user" in self.guarded:  # It wants no uploader.
            self.guarded.remove("user")
        self.spellings = {name: _spellings(name, words.get(name), names) for name in names}

    def count_missing(self, header: list[str]) -> int:
        fits = self._fits(header)
        return sum(not fits[name] for name in self._needed(fits))

    def places(self, header: list[str], source: object) -> dict[str, int]:
        """Return the place of each wanted column that the header has."""
        fits = self._fits(header)
        needed = self._needed(fits)
        if missing := [n for n in fits if not fits[n] and (n in needed or self.flags[n])]:
            raise self._missing_error(missing, header, source)
        for name, places in fits.items():
            if len(places) > 1:
                problem = (
                    f"{source}: {some(header[n] for n in places)} could each be the {name} column. "
                    f"Rename the others{_or_flag(name)}."
                )
                if name in needed or name not in _LENIENT or _plain(header[places[0]]) == name:
                    raise InputError(problem)
                log.warning(f"{problem} Until then, none of them is.")
        for name in self.guarded:
            near = [cell for cell in header if re.search(_NEAR_MISSES[name], _plain(cell))]
            if near and not fits[name]:
                raise InputError(
                    f"{source}: {some(near)} may be the {name} column. If it is, rename it to "
                    f"{name!r}{_or_flag(name)}. If it is not, give it a name less like that."
                )
        return {name: places[0] for name, places in fits.items() if len(places) == 1}

    def _needed(self, fits: dict[str, list[int]]) -> list[str]:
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
                for tier in self.spellings[name]
            )
            if name == "url":
                tiers = ([n for n in tier if n not in fits["photo"]] for tier in tiers)
            fits[name] = next(filter(None, tiers), [])
        return fits

    def _missing_error(self, missing: list[str], header: list[str], source: object) -> InputError:
        headers = f"Its headers seem to be {some((cell[:60] for cell in header), 20)}."
        if len(self.choices) > 1 and not any(self.flags[name] for name in missing):
            sets = "; ".join(", ".join(names) for names in self.choices)
            return InputError(f"{source} needs one of these sets of columns: {sets}. {headers}")
        names = " or ".join(repr(self.flags[name] or name) for name in missing)
        return InputError(
            f"{source} has no {names} column. {headers} Rename one{_or_flag(missing[0])}."
        )


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header[:200].casefold())


def _spellings(name: str, words: Sequence[str] | None, wanted: list[str]) -> list[set[str]]:
    """Return sets of the headers that may mean a column, the surest set first."""
    if not words:
        return [{_plain(name)}]
    if name == "author":  # A whole line of credit is meant for showing, so it comes first.
        return [{word, f"{word}s", f"{word}id"} for word in words] + [{"authorname", "creditname"}]
    if name == "url":
        return [{picture + word for picture in _PICTURES for word in words}, set(words)]
    endings = ["id", "url", "path", "file", "filename"] if name == "photo" else ["id"]
    spelt = {word + ending for word in words for ending in ["", *endings]}
    spelt |= {f"{word}s" for word in words}.difference(wanted)
    # Beside a photo's id, a column of URLs says where it is.
    ids = {f"{word}id" for word in (_PICTURES if name == "photo" else [name])}
    return [{name}, ids, spelt | {f"id{w}" for w in words}, {f"{word}name" for word in words}]


def _or_flag(name: str) -> str:
    has_flag = f"{name}_column" in TableOptions.model_fields
    return f", or name it with --{name}-column" if has_flag else ""
