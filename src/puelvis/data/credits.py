"""Who to credit wherever a photo is shown, from a dataset's optional attribution.csv."""

import re
from pathlib import Path
from typing import NamedTuple

from puelvis.core.errors import InputError, log
from puelvis.io.ids import visible
from puelvis.io.images import is_url
from puelvis.io.tables import TableOptions, read_table

FILE = "attribution.csv"
_COLUMNS = ["photo", "author", "source", "licence"]
_DEED = r"https?://creativecommons\.org/licenses/([a-z-]+)/(\d\.\d)(?:/.*)?"
_SHORT_NAME = r"cc[ -](by(?:[ -](?:nc|nd|sa))*)[ -](\d\.\d)"


class Credit(NamedTuple):
    author: str
    source: str
    """A link, or empty."""
    licence: str
    """As the table has it: a link, a name such as CC BY 4.0, or empty."""

    @property
    def licence_name(self) -> str:
        if deed := re.fullmatch(_DEED, self.licence):
            return f"CC {deed[1].upper()} {deed[2]}"
        return "licence" if is_url(self.licence) else self.licence

    @property
    def licence_url(self) -> str:
        if name := re.fullmatch(_SHORT_NAME, self.licence.lower()):
            return f"https://creativecommons.org/licenses/{name[1].replace(' ', '-')}/{name[2]}/"
        return self.licence if is_url(self.licence) else ""


_last_read: dict[Path, tuple[object, dict[str, Credit]]] = {}


def read_credits(folder: Path) -> dict[str, Credit]:
    """Return each photo's credit, or refuse a file that cannot be read."""
    if not (folder / FILE).is_file():
        return {}
    table = read_table(folder / FILE, _COLUMNS[:2], _COLUMNS[2:], TableOptions())
    table = table.reindex(columns=_COLUMNS, fill_value="")
    table[_COLUMNS[1:]] = table[_COLUMNS[1:]].apply(visible)
    return {photo: _as_safe(*cells) for photo, *cells in table.to_numpy().tolist() if any(cells)}


def _as_safe(author: str, source: str, licence: str) -> Credit:
    """A site may take any licence for a link, so no text may pass for a scheme (javascript:)."""
    licence = licence if is_url(licence) else licence.replace(":", " ")
    return Credit(author, source if is_url(source) else "", licence)


def credits_in(folder: Path) -> dict[str, Credit]:
    """Return the credits as they are now. A bad file gives one warning, and the last good ones."""
    path = (folder / FILE).absolute()
    try:
        state = path.stat()
    except OSError:
        return {}
    stamp = state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
    known, credits = _last_read.get(path, (None, {}))
    if stamp != known:
        try:
            credits = read_credits(folder)
        except (InputError, OSError) as error:
            log.warning(f"Photos may lack their credits: {error}")
        _last_read[path] = stamp, credits
    return credits
