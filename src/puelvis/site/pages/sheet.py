"""The sheet of an `avoid` rule: its examples, and the photos on each side of its line."""

import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, brief
from puelvis.core.hashing import digest
from puelvis.io.files import write_text
from puelvis.site.model.model import SavedModel
from puelvis.site.pages.album import album_of
from puelvis.site.pages.commands import avoid_command, model_code, path_argument, quoted
from puelvis.site.pages.html import render

log = logging.getLogger(__name__)

_PER_SECTION = 24
_MARK = re.compile(rb'id="puelvis-avoid"(?: data-rule="(\w+)" data-model="(\w+)")?')


def sheet_path(out: Path | None, name: str) -> Path:
    """Choose where to write, before anything is changed. Only an earlier sheet is replaced."""
    path = out or _default_path(name)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path}: the sheet is a page, so end its name in .html.")
    if path.exists() and _marks(path) is None:
        raise InputError(f"{path} is no sheet of `avoid`, so it stays. Name another with --out.")
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(
            f"Cannot write the sheet {path}: {folder} is not a folder that you may write. Nothing "
            "was changed. Name another file with --out."
        )
    return path


def write_sheet(
    path: Path,
    name: str,
    model: SavedModel,
    verdicts: pd.DataFrame,
    address: str,
    photos: Path | None,
    soft: bool,
    texts: Sequence[str],
) -> bool:
    """Return whether it was written. By now the rule is in force, so a failure is a warning.

    `verdicts` is the catalogue with each photo's `margin`, and whether the rule `hides` it, was
    taught it as an `example` or as one to be `kept`, and whether it is `otherwise_hidden`.
    """
    ordered = verdicts[~verdicts["otherwise_hidden"]].sort_values("margin", ascending=False)
    others = ordered[~(ordered["example"] | ordered["kept"])]
    caught, spared = others[others["hides"]], others[~others["hides"]]
    surer = caught[:-_PER_SECTION]
    spread = np.linspace(0, len(surer) - 1, min(len(surer), _PER_SECTION)).astype(int)
    parts = {
        "examples": ordered[ordered["example"]][: 2 * _PER_SECTION],
        "kept": ordered[ordered["kept"]][: 2 * _PER_SECTION],
        "surely": surer.iloc[spread],
        "barely": caught[-_PER_SECTION:],
        "nearly": spared[:_PER_SECTION],
    }
    flags = ["--name", quoted(name)] if name[0] != "-" else [f"--name={quoted(name)}"]
    flags += ["--out", path_argument(path)] if path != _default_path(name) else []
    flags += ["--photos", path_argument(photos)] if photos else []
    with album_of([model.catalogue], photos) as album:
        page = render(
            "sheet.html",
            **_heading(name, address),
            soft=soft,
            texts=texts,
            caught=int(verdicts["hides"].sum()),
            twice=int((verdicts["hides"] & verdicts["otherwise_hidden"]).sum()),
            photos=len(verdicts),
            command=" ".join([avoid_command(address), *flags]),
            tiles={
                part: list(map(album.tile, rows["photo"], rows["item"]))
                for part, rows in parts.items()
            },
        )
    return _write(path, page, f"The rule {name!r} is in force")


def lift_sheet(out: Path | None, name: str, address: str) -> None:
    """Make the rule's sheet, if there is one, say that the rule was lifted."""
    path, heading = out or _default_path(name), _heading(name, address)
    if _marks(path) in (("", ""), (heading["rule"], heading["model"])):
        _write(path, render("lifted.html", **heading), f"The rule {name!r} is lifted")


def _heading(name: str, address: str) -> dict[str, str]:
    when = datetime.now().astimezone().strftime("%Y-%m-%d at %H:%M %Z")
    return {"name": name, "rule": digest(name), "model": model_code(address), "when": when}


def _write(path: Path, page: str, done: str) -> bool:
    try:
        write_text(path, page)
    except OSError as error:
        log.warning(f"{done}, but its sheet {path} could not be written: {brief(error)}")
        return False
    return True


def _default_path(name: str) -> Path:
    """Keep letters, digits and emoji. Two names that differ in nothing else get two files."""
    kept = (c if c == "_" or re.match("[LMN]|So", unicodedata.category(c)) else " " for c in name)
    stem = "avoid-" + "-".join("".join(kept).split()).encode()[:60].decode(errors="ignore")
    apart, plain = Path(f"{stem}-{digest(name)[:6]}.html"), Path(f"{stem}.html")
    is_taken = (_marks(plain) or ("",))[0] not in ("", digest(name))
    return apart if is_taken or apart.exists() else plain


def _marks(path: Path) -> tuple[str, ...] | None:
    """Return the codes of a sheet's rule and model, which an old one lacks; None for no sheet."""
    found = _MARK.search(path.read_bytes()) if path.is_file() else None
    return found and tuple(code.decode() for code in found.groups(b""))
