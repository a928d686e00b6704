"""A self-contained page of explanations, to compare models by eye."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from puelvis.core.errors import InputError
from puelvis.explainer import Answer, Explainer
from puelvis.io.files import write_text
from puelvis.moderation.takedowns import Takedowns
from puelvis.picks.options import Picking
from puelvis.reports.gallery.album import Album, Shown
from puelvis.reports.gallery.negatives import Judged
from puelvis.reports.pages import render

_OWN = 11


def check_page(out: Path) -> None:
    """Refuse a name that is meant for, or taken by, a file of another kind."""
    if out.suffix.lower() in (".html", ".htm"):
        return
    if not out.suffix and not out.exists():
        return
    if not out.suffix and out.is_file():
        with out.open("rb") as file:
            if file.read(14).lower() == b"<!doctype html":
                return
    raise InputError(f"--out {out} is no page. A gallery is HTML: name a file that ends in .html.")


def write_gallery(
    explainers: Mapping[str, Explainer],
    pairs: Sequence[tuple[str, str]],
    album: Album,
    out: Path,
    *,
    k: int,
    picking: Picking,
    edited: str,
    judged: Mapping[str, Mapping[str, Judged]],
    summary: str = "",
) -> None:
    """`edited` names the model in the command that ticking picks gives."""
    models = [explainer.model for explainer in explainers.values()]
    taken_down = Takedowns(frozenset().union(*(model.takedowns.marks for model in models)))
    # An older model still holds what a newer one has taken down, and the page must not.
    gone = {
        photo
        for listed in (
            model.catalogue for model in models if model.takedowns.marks != taken_down.marks
        )
        for photo in listed["photo"][taken_down.bars(listed["photo"], listed["author"])]
    }

    def show(photo: str, caption: str = "", reason: str | None = None) -> Shown | None:
        return (
            None
            if photo in gone
            else album.show(photo, caption, None if reason in gone else reason)
        )

    def own(user: str) -> dict[str, Any]:
        catalogue = models[-1].catalogue
        mine = _spread(catalogue[catalogue["author"] == user])
        shown = list(map(show, mine["photo"][:_OWN], mine["item"][:_OWN]))
        return {"user": user, "total": len(mine), "own": shown}

    def column(label: str, answer: Answer) -> dict[str, Any]:
        is_personal = any(pick.personalised for pick in answer.picks)
        note = answer.status if not answer.picks else "" if is_personal else "not personalised"
        photos = [show(p.photo, f"{n}. {p.why}", p.reason) for n, p in enumerate(answer.picks, 1)]
        return {"label": label, "note": note, "photos": photos}

    answers = [each.answer(pairs, k, **picking.given()) for each in explainers.values()]
    cards = [
        own(user) | {"item": item, "columns": list(map(column, explainers, by_model))}
        for (user, item), *by_model in zip(pairs, *answers, strict=True)
    ]
    verdicts = [
        own(user)
        | {
            "samplers": {
                name: (list(map(show, yes)), list(map(show, no)), share)
                for name, (yes, no, share) in by_sampler.items()
            }
        }
        for user, by_sampler in judged.items()
    ]
    page = render(
        "gallery.html",
        cards=cards,
        verdicts=verdicts,
        summary=summary,
        synthetic=any(model.about["synthetic"] for model in models),
        edited=edited,
        quoted=quoted,
    )
    write_text(out, page)


def _spread(photos: pd.DataFrame) -> pd.DataFrame:
    """Put one photo of each review first, to show the breadth of a user's taste."""
    return photos.iloc[np.argsort(photos.groupby("item").cumcount().to_numpy(), kind="stable")]


def quoted(word: str) -> str:
    """Quote for a POSIX shell. Control characters are spelt out, as a terminal would obey them."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
