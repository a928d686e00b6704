"""Renders the site's pages, and the commands that they offer for copying.

A page gets mailed, so it names a model's folder only from the folder where the page was made. Run
elsewhere, that path may lead to another model. So the command also carries a code for the place.
"""

import os
import shlex
from pathlib import Path
from typing import Any

from puelvis.core.errors import InputError, redact
from puelvis.core.hashing import digest
from puelvis.io.html import load_templates
from puelvis.site.edits.sources import is_registered, name_of

_TEMPLATES = load_templates("puelvis.site.pages")


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def quoted(word: str) -> str:
    """Quote for a POSIX shell. Control characters are spelt out, as a terminal would obey them."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def photo_argument(photo: str) -> str:
    """An apostrophe keeps an id from passing for a flag. `match_id` takes it off again."""
    return quoted(f"'{photo}" if photo.startswith("-") else photo)


def path_argument(path: str | Path) -> str:
    relative = os.path.relpath(Path(path).resolve())
    return quoted(f"./{relative}" if relative.startswith("-") else relative)


def model_argument(model: str | Path) -> str:
    return quoted(str(model)) if is_registered(model) else path_argument(model)


def avoid_command(model: str | Path) -> str:
    """Return the start of an `avoid` that edits this model or none."""
    return f"puelvis avoid {model_argument(model)} --check {model_code(model)}"


def model_code(model: str | Path) -> str:
    """All versions of a name in one registry have one code, as they share their rules."""
    if not is_registered(model):
        return digest(str(Path(model).resolve()))[:8]
    registry = redact(os.environ.get("MLFLOW_TRACKING_URI", "")).rstrip("/") or str(Path.cwd())
    return digest(registry, name_of(model))[:8]


def check_model(model: str | Path, code: str | None) -> None:
    if code is not None and code != model_code(model):
        raise InputError(
            f"{model} is not the model that the page showed, so nothing was changed. Run the "
            "command in the folder, and with the MLFLOW_TRACKING_URI, where the page was made. If "
            "the model has moved, leave out --check."
        )


_TEMPLATES.filters["argument"] = photo_argument
