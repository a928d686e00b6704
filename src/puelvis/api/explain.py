"""`explain`, `why` and `serve`: ask a saved model for picks, once or over HTTP."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from puelvis.api.command import with_options
from puelvis.core.arrays import FloatArray
from puelvis.core.console import Summary
from puelvis.core.errors import InputError, UnknownError, as_input_error, log, some
from puelvis.core.settings import as_list, sort_keywords, take_options
from puelvis.data.features import read_listing
from puelvis.data.folder import dataset_files
from puelvis.io.files import StrPath, as_path, check_output, optional_path
from puelvis.io.output import Table, check_suffix, write_table
from puelvis.io.tables import TableOptions
from puelvis.site.edits.decisions import find_photos
from puelvis.site.edits.sources import is_registered, load_model
from puelvis.site.explainer import Explainer, Pick, unknown_item
from puelvis.site.model.folder import MANIFEST, files_of, read_manifest
from puelvis.site.moderation.apply import why_hidden
from puelvis.site.picks.pipeline import Picking
from puelvis.site.picks.request import as_ids
from puelvis.site.picks.tables import read_pairs
from puelvis.site.serving.options import ServerOptions

Model = str | Path | Explainer


@with_options(Picking, TableOptions)
def explain(
    model: Model,
    *,
    user: str = "",
    item: str | None = None,
    k: int = 3,
    photo: str | Path | Sequence[str | Path] = (),
    vectors: "str | Path | ArrayLike | None" = None,
    weights: str | Path | None = None,
    pairs: Any = None,
    out: str | Path | None = None,
    **options: Any,
) -> list[Pick] | pd.DataFrame:
    """Pick the best photos of an item for a user, or for each pair of a table.

    It loads the model for this one call. For many calls from Python, keep an `Explainer`.

    Args:
        model: A folder, or a `models:/` address. From Python, also an `Explainer`.
        user: The user's id. Without one, the picks are a visitor's.
        item: The item's id.
        k: Photos for each pair.
        photo: The file of a photo that the user took. Repeat for more.
        vectors: Such photos, encoded, as a .npy file. From Python, also an array.
        weights: A local file of the encoder's weights.
        pairs: A table of `user` and `item`, whose further columns may hold options.
        out: Also write the pairs' picks as .csv, .parquet or .xlsx.
        **options: Those of `Explainer.explain`, and those for reading the table.
    """
    table_options, options = take_options(options, TableOptions)
    files = list(map(as_path, as_list(photo)))
    is_one_pair = bool(user or files) or item is not None or vectors is not None
    is_table = pairs is not None and not is_one_pair
    if not is_table and (
        item is None or pairs is not None or out or (files and vectors is not None)
    ):
        raise InputError(
            "Give --user and --item (and --photo or --vectors), or else --pairs (and --out)."
        )
    if target := optional_path(out):
        check_suffix(target)
    if is_table:
        source = as_path(pairs) if isinstance(pairs, str) else pairs
        asked = read_pairs(source, table_options)
        explainer = _open(model, weights, options)
        if target:
            check_not_an_input(target, model, explainer.index.folders, source)
        picks = explainer.explain_many(asked, k, **options)
        if target:
            write_table(picks if target.suffix.lower() == ".parquet" else flat(picks), target)
        return picks

    assert item is not None
    explainer, encoder = _open(model, weights, options), None
    if files:
        from puelvis.encoders.encoder import encode_photos  # Slow to import.

        vectors = encode_photos(explainer.encoder, explainer.words.weights, files)
    elif isinstance(vectors, str | Path):
        vectors, encoder = read_vectors(as_path(vectors))
    (answer,) = explainer.answer([(user, item)], k, vectors=vectors, encoder=encoder, **options)
    if answer.status == "unknown item":
        raise unknown_item(item)
    if not answer.picks:
        log.warning(f"{item!r} has {answer.status}.")
    elif user and options.get("personal") != 0 and not answer.picks[0].personalised:
        log.warning(f"The model knows nothing of the user {user!r}, so this order is not personal.")
    return answer.picks


def flat(picks: pd.DataFrame) -> pd.DataFrame:
    """Spell each crop as JSON, for a format without lists."""
    return picks.assign(crop=picks["crop"].map(json.dumps, na_action="ignore"))


@with_options(Picking)
def why(
    model: Model, photo: str, *, user: str = "", weights: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Tell where a photo stands among those of its item, for a user or for a visitor, and why.

    Args:
        model: A folder, or a `models:/` address. From Python, also an `Explainer`.
        photo: The photo's id.
        user: Whose list to look at. By default, a visitor's.
        weights: A local file of the encoder's weights.
        **options: Those of `Explainer.explain`.

    Returns:
        Its `item`; what has `hidden` it, as sentences; its `rank` (None if it is not in the list)
        `of` so many; the list's `cover`; its `why` and `reasons`; what puts it `last`, if anything;
        and the `parts` that the stages add to its score, beside the `cover_parts`. A part is
        measured from the item's median photo.
    """
    found = _rank_of(_open(model, weights, options), photo, user, options)
    return Summary(found, _describe(found))


def _rank_of(
    explainer: Explainer, photo: str, user: str, options: dict[str, Any]
) -> dict[str, Any]:
    ids, places = find_photos(explainer.model, [photo])
    index, photo, number = explainer.index, ids.iloc[0], int(places[0])
    found: dict[str, Any] = {"photo": photo, "hidden": why_hidden(explainer.model, photo)}
    found |= dict.fromkeys(["item", "rank", "of", "cover", "why", "last"])
    found |= {"reasons": [], "parts": {}, "cover_parts": {}}
    if not (listing := index.find(photo)):
        if not found["hidden"]:
            raise UnknownError(f"The model has no photo {photo!r}. `puelvis update` adds new ones.")
        return found

    picks = explainer.explain(user, listing.item, len(index.rows), **options)
    ranks = {pick.photo: rank for rank, pick in enumerate(picks, 1)}
    found |= {"item": listing.item, "rank": ranks.get(photo), "of": len(picks)}
    parts = explainer.parts(user, listing.item, **options)
    if picks:
        found |= {"cover": picks[0].photo, "cover_parts": parts.loc[picks[0].photo].to_dict()}
    if photo in ranks:
        pick, last = picks[ranks[photo] - 1], explainer.pipeline.by_name["last"]
        found |= {"why": pick.why, "reasons": pick.reasons, "last": last.cause(number)}
    elif not found["hidden"]:
        found["hidden"] = [_why_left_out(explainer, number, user, list(ranks), options)]
    return found | ({"parts": parts.loc[photo].to_dict()} if listing.shown else {})


def _describe(found: dict[str, Any]) -> str:
    if found["rank"] is None:
        return " ".join([f"{found['photo']} is not shown.", *found["hidden"]])
    place = f"{found['photo']} is number {found['rank']:,} of {found['of']:,} for {found['item']}."
    columns = {"this photo": found["parts"]}
    if found["rank"] > 1:
        columns[f"the cover, {found['cover']}"] = found["cover_parts"]
    rows = [
        [stage, *(f"{round(parts[stage], 2) + 0.0:+.2f}" for parts in columns.values())]
        for stage in found["parts"]
    ]
    table = Table(["against the item's median", *columns], rows, 1)
    last = found["last"] and f"It is put last, since it is {found['last']}."
    return f"{' '.join(filter(None, [place, found['why'], last]))}\n\n{table.plain()}"


def _why_left_out(
    explainer: Explainer, number: int, user: str, listed: list[str], options: dict[str, Any]
) -> str:
    """Say why a list lacks a photo that the site does not hide."""
    index, group = explainer.index, explainer.index.column("duplicates")
    if index.author[number] == index.user_number(user):
        return "It is the user's own photo."
    for other in listed:
        if group[index.photo_number(other)] == group[number]:
            return f"It is a near-duplicate of {other!r}, which comes before it."
    if options.get("exclude") or options.get("among") is not None:
        return "--exclude or --among leaves it out, or it is a copy of the user's own photo."
    return "It is a copy of the user's own photo."


def _open(model: Model, weights: str | Path | None, options: dict[str, Any]) -> Explainer:
    """Load the model, and warn of ids in the options that it lacks."""
    if not isinstance(model, Explainer):
        explainer = Explainer(load_model(model), optional_path(weights))
    else:
        explainer = Explainer(model.model, as_path(weights)) if weights else model
    for name in options.keys() & {"exclude", "among", "liked", "history"}:
        options[name] = as_ids(options[name])  # An iterator can be read only once.
    for name, kind, ids in explainer.index.unknown_ids(options):
        log.warning(f"--{name}: the model has no {kind} {some(ids)}.")
    return explainer


@with_options(ServerOptions)
def serve(model: StrPath, **options: Any) -> None:
    """Serve picks over HTTP until a signal comes, and follow the model whenever it changes.

    Args:
        model: A saved model's folder, or a `models:/` address.
        **options: Any flag of `puelvis serve`, such as `port=8080` or `log="clicks"`. Several
            `workers` need `if __name__ == "__main__":`.
    """
    with as_input_error(ImportError, "Serving needs the extra `serve`", 'pip install ".[serve]"'):
        from puelvis.site.serving.server import run

    run(*sort_keywords(options | {"model": str(model)}, ServerOptions))


def read_vectors(path: Path) -> tuple[FloatArray, str | None]:
    """Return the vectors, and their encoder where the file is a dataset's features.npy."""
    errors = ValueError, EOFError, SyntaxError
    with path.open("rb") as file, as_input_error(errors, f"{path} is no .npy array of numbers"):
        vectors = np.lib.format.read_array(file)
    return vectors, read_listing(path.parent)[0] if path.name == "features.npy" else None


def check_not_an_input(out: Path, model: object, datasets: Iterable[str], *others: object) -> None:
    """Refuse to write over a file of the model, of the datasets that it lists, or the `others`."""
    inputs = [other for other in others if isinstance(other, Path)]
    if isinstance(model, str | Path) and not is_registered(model):
        saved = as_path(model)
        inputs += [saved / name for name in (MANIFEST, *files_of(read_manifest(saved)).values())]
    for folder in datasets:
        with suppress(InputError):  # The dataset need not be there any more.
            inputs += dataset_files(Path(folder))
    check_output(out, *inputs)
