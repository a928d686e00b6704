"""Who to credit wherever a photo is shown, from a dataset's optional attribution.csv."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from puelvis.io.images import is_url
from puelvis.io.options import TableOptions
from puelvis.io.tables import read_table


class Credit(NamedTuple):
    author: str
    source: str
    licence: str
    """Both are links, or empty."""


@cache
def credits_in(folder: Path) -> dict[str, Credit]:
    path = folder / "attribution.csv"
    if not path.is_file():
        return {}
    table = read_table(path, ["photo", "credit"], ["source", "licence"], TableOptions())
    table = table.reindex(columns=["photo", "credit", "source", "licence"], fill_value="")
    return {
        photo: Credit(author, *(link if is_url(link) else "" for link in links))
        for photo, author, *links in table.itertuples(index=False)
    }
