"""The command that asks a saved model for picks."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from puelvis.cli.flags import (
    AsJson,
    K,
    ModelOrUri,
    Weights,
    emit,
    with_settings,
)
from puelvis.core.errors import InputError, some
from puelvis.io.options import TableOptions
from puelvis.picks.options import Picking
from puelvis.saved.sources import local_model

if TYPE_CHECKING:
    from puelvis.explainer import Explainer

log = logging.getLogger(__name__)


@with_settings()
def explain(
    model: ModelOrUri,
    table_options: TableOptions,
    picking: Picking,
    user: Annotated[str, Option(help="The user's id.")] = "",
    item: Annotated[str | None, Option(help="The item's id.")] = None,
    k: K = 3,
    photo: Annotated[
        list[Path] | None, Option(help="A photo that the user took. Repeat for more.")
    ] = None,
    vectors: Annotated[
        Path | None, Option(help="The user's photos, encoded, as a .npy file.")
    ] = None,
    weights: Weights = None,
    pairs: Annotated[
        Path | None, Option(help="A table of user and item, in place of one pair.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the pairs' picks as .csv, .parquet or .xlsx.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """The best photos of an item for a user, or for each pair of a table."""
    from puelvis.api.inputs import read_vectors
    from puelvis.encoders.encoder import encode_photos
    from puelvis.explainer import unknown_item
    from puelvis.reports.table import Table

    if pairs and not (user or item or photo or vectors):
        return _explain_pairs(local_model(model), pairs, table_options, k, picking, out, as_json)
    if item is None or pairs or out or (photo and vectors):
        raise InputError(
            "Give --user and --item (and --photo or --vectors), or else --pairs (and --out)."
        )
    explainer = _load(local_model(model), picking)
    given, encoder = read_vectors(vectors) if vectors else (None, None)
    if photo:
        given = encode_photos(explainer.encoder, weights, photo)
    ((picks, status),) = explainer.answer(
        [(user, item)], k, vectors=given, encoder=encoder, **picking.given()
    )
    if status == "unknown item":
        raise unknown_item(item)
    if not picks:
        log.warning(f"{item!r} has {status}.")
    elif user and picking.personal != 0 and not picks[0].personalised:
        log.warning(f"The model knows nothing of the user {user!r}, so this order is not personal.")
    rows = [[pick.photo, pick.reason or "", pick.why, f"{pick.score:.3f}"] for pick in picks]
    return emit(
        as_json,
        [asdict(pick) for pick in picks],
        Table(["photo", "like their own", "why", "score"], rows, 3).plain(),
    )


def _load(model: Path, picking: Picking) -> "Explainer":
    from puelvis.explainer import Explainer

    explainer = Explainer.load(model)
    for flag in ("exclude", "among", "liked"):
        if unknown := [p for p in getattr(picking, flag) or () if not explainer.index.find(p)]:
            log.warning(f"--{flag}: the model has no photo {some(unknown)}.")
    return explainer


def _explain_pairs(
    model: Path,
    pairs: Path,
    table_options: TableOptions,
    k: int,
    picking: Picking,
    out: Path | None,
    as_json: bool,
) -> None:
    from puelvis.api.inputs import check_not_an_input, read_pairs
    from puelvis.io.export import check_suffix, to_csv, write_table

    if out:
        check_suffix(out)
    asked, explainer = read_pairs(pairs, table_options), _load(model, picking)
    if out:
        check_not_an_input(out, model, explainer.index.folders, pairs)
    picks = explainer.explain_many(asked, k, **picking.given())
    statuses = picks["status"][~picks.index.duplicated()].value_counts().to_dict()
    if out:
        write_table(picks, out)
        emit(as_json, {"path": str(out), "pairs": len(asked), **statuses})
    elif as_json:
        emit(as_json, picks.astype(object).where(picks.notna(), None).to_dict("records"))
    else:
        print(to_csv(picks), end="")


COMMANDS = [explain]
