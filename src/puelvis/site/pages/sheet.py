"""The sheet of an `avoid` rule: its examples, and the photos on each side of its line."""

import re
import unicodedata
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError, brief, log
from puelvis.core.hashing import digest
from puelvis.io.files import check_ours, check_writable, is_ours, write_text
from puelvis.io.output import quoted
from puelvis.site.model.model import SavedModel
from puelvis.site.pages.html import Album, avoid_command, model_code, path_argument, render

_PER_SECTION = 24
_MARK = 'id="puelvis-avoid"'


def sheet_path(out: Path | None, name: str, address: str) -> Path:
    """Choose where to write, before anything is changed. Only an earlier sheet is replaced."""
    path = out or _default_path(name, address)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path}: the sheet is a page, so end its name in .html.")
    try:
        check_ours(path, _MARK, "sheet")
        check_writable(path)
    except InputError as error:
        raise InputError(f"{error} Nothing was changed.") from error
    return path


def write_sheet(
    path: Path,
    name: str,
    model: SavedModel,
    verdicts: pd.DataFrame,
    address: str,
    photos: Path | None,
) -> bool:
    """Return whether it was written. By now the rule is in force, so a failure is a warning.

    `verdicts` is the catalogue with each photo's `margin`, and whether the rule `hides` it, was
    taught it as an `example` or as one to be `kept`, and whether it is `otherwise_hidden`.
    """
    ordered = verdicts[~verdicts["otherwise_hidden"]].sort_values("margin", ascending=False)
    names = ordered["item_name"]
    ordered["label"] = names.where(names != "", ordered["item"])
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
    flags += ["--out", path_argument(path)] if path != _default_path(name, address) else []
    flags += ["--photos", path_argument(photos)] if photos else []
    with Album([model], photos) as album:
        page = render(
            "sheet.html",
            **_heading(name, address),
            soft=model.record.rules[name].soft,
            texts=model.record.rules[name].texts,
            caught=int(verdicts["hides"].sum()),
            twice=int((verdicts["hides"] & verdicts["otherwise_hidden"]).sum()),
            photos=len(verdicts),
            command=" ".join([avoid_command(address), *flags]),
            tiles={
                part: list(map(album.tile, rows["photo"], rows["label"]))
                for part, rows in parts.items()
            },
        )
    return _write(path, page, f"The rule {name!r} is in force")


def lift_sheet(out: Path | None, name: str, address: str) -> None:
    """Make the rule's sheet, if there is one, say that the rule was lifted."""
    if _is_sheet_of(path := out or _default_path(name, address), name, address):
        page = render("lifted.html", **_heading(name, address))
        _write(path, page, f"The rule {name!r} is lifted")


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


def _default_path(name: str, address: str) -> Path:
    """Keep letters, digits and emoji. The sheet of another rule or model is left alone."""
    kept = (c if c == "_" or re.match("[LMN]|So", unicodedata.category(c)) else " " for c in name)
    stem = "avoid-" + "-".join("".join(kept).split()).encode()[:60].decode(errors="ignore")
    plain = Path(f"{stem}.html")
    apart = Path(f"{stem}-{digest(name, model_code(address))[:6]}.html")
    is_taken = is_ours(plain, _MARK) and not _is_sheet_of(plain, name, address)
    return apart if is_taken or apart.exists() else plain


def _is_sheet_of(path: Path, name: str, address: str) -> bool:
    """An old sheet lacks the codes of its rule and model, and passes for anyone's."""
    codes = f'data-rule="{digest(name)}" data-model="{model_code(address)}"'
    return is_ours(path, f"{_MARK}(>| {codes})")
