"""The sheet of an `avoid` rule: the photos on each side of its line."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.io.files import write_text
from puelvis.reports.gallery.album import Shown
from puelvis.reports.gallery.gather import album_of
from puelvis.reports.pages import render
from puelvis.saved.model import SavedModel

_PER_SECTION = 24
_MARK = 'id="puelvis-avoid"'


def sheet_path(out: Path | None, name: str) -> Path:
    """Choose where to write, before anything is changed. Only an earlier sheet is replaced."""
    path = out or Path("avoid-" + re.sub(r"\W+", "-", name).strip("-")[:60] + ".html")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path}: the sheet is a page, so end its name in .html.")
    if path.exists() and not (path.is_file() and _MARK.encode() in path.read_bytes()):
        raise InputError(f"{path} is no sheet of `avoid`, so it stays. Name another with --out.")
    return path


def write_sheet(
    path: Path, name: str, model: SavedModel, verdicts: pd.DataFrame, moved_to: Path | None
) -> None:
    """`verdicts` is the catalogue, with each photo's `margin` and whether the rule `hides` it."""
    ordered = verdicts.sort_values("margin", ascending=False)
    hidden, shown = ordered[ordered["hides"]], ordered[~ordered["hides"]]
    surer = hidden[:-_PER_SECTION]
    spread = np.linspace(0, len(surer) - 1, min(len(surer), _PER_SECTION)).astype(int)
    parts = {
        "Hidden: from the surest down": surer.iloc[spread],
        "Hidden, but only just": hidden[-_PER_SECTION:],
        "Shown, but only just": shown[:_PER_SECTION],
    }
    with album_of([model], moved_to) as album:
        sections: dict[str, list[Shown]] = {
            title: list(map(album.show, part["photo"], part["item"]))
            for title, part in parts.items()
        }
        page = render(
            "sheet.html", name=name, hidden=len(hidden), photos=len(ordered), sections=sections
        )
    write_text(path, page)
