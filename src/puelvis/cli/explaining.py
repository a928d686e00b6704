"""Commands that use, edit or serve a saved model."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    AsJson,
    DatasetPath,
    ModelPath,
    PhotoFolder,
    Weights,
    emit,
    with_settings,
)
from puelvis.core.errors import InputError
from puelvis.core.settings import Reading

log = logging.getLogger(__name__)

K = Annotated[int, Option("-k", "--k", min=1, help="Photos per explanation.")]


@with_settings()
def explain(
    model: ModelPath,
    reading: Reading,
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
    from puelvis.explainer.explainer import Explainer
    from puelvis.explainer.inputs import read_vectors
    from puelvis.photos.encoder import encode_photos
    from puelvis.reports.table import Table

    if pairs and not (user or item or photo or vectors):
        return _explain_pairs(model, pairs, reading, k, out, as_json)
    if item is None or pairs or out or (photo and vectors):
        raise InputError(
            "Give --user and --item (and --photo or --vectors), or else --pairs (and --out)."
        )
    explainer = Explainer.load(model)
    given, encoder = read_vectors(vectors) if vectors else (None, None)
    if photo:
        given = encode_photos(explainer.encoder, weights, photo)
    picks = explainer.explain(user, item, k, vectors=given, encoder=encoder)
    if not picks:
        log.warning(f"Nobody else has a photo of {item!r}.")
    elif not picks[0].personalised:
        log.warning(f"The model knows nothing of the user {user!r}, so this order is not personal.")
    rows = [[pick.photo, pick.reason or "", f"{pick.score:.3f}"] for pick in picks]
    return emit(
        as_json,
        [asdict(pick) for pick in picks],
        Table(["photo", "like their own", "score"], rows, 2).plain(),
    )


def _explain_pairs(
    model: Path, pairs: Path, reading: Reading, k: int, out: Path | None, as_json: bool
) -> None:
    from puelvis.explainer.explainer import Explainer
    from puelvis.explainer.inputs import read_pairs
    from puelvis.reports.export import check_suffix, to_csv, write_table

    if out:
        check_suffix(out)
        if out.resolve() == pairs.resolve():
            raise InputError(f"--out would overwrite {pairs}. Name another file.")
    asked = read_pairs(pairs, reading)
    picks = Explainer.load(model).explain_many(asked, k)
    statuses = picks["status"][~picks.index.duplicated()].value_counts().to_dict()
    if out:
        write_table(picks, out)
        emit(as_json, {"path": str(out), "pairs": len(asked), **statuses})
    elif as_json:
        emit(as_json, picks.astype(object).where(picks.notna(), None).to_dict("records"))
    else:
        print(to_csv(picks), end="")


@with_settings()
def update(
    model: ModelPath,
    dataset: DatasetPath,
    reading: Reading,
    restore: Annotated[
        bool, Option("--restore", help="Bring back what was taken down, too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add a dataset's new photos, items and users to a saved model, without retraining."""
    from puelvis.data.folder import load_dataset
    from puelvis.explainer import edits

    emit(as_json, edits.update(model, load_dataset(dataset, reading), restore=restore))


def remove_photo(
    model: ModelPath,
    photos: Annotated[list[str], Argument(help="The photos' ids.")],
    as_json: AsJson = False,
) -> None:
    """Take photos down from a saved model."""
    from puelvis.explainer import edits

    emit(as_json, edits.remove_photos(model, photos))


def forget_user(
    model: ModelPath,
    users: Annotated[list[str], Argument(help="The users' ids.")],
    as_json: AsJson = False,
) -> None:
    """Remove users from a saved model, with their photos, vector and history."""
    from puelvis.explainer import edits

    emit(as_json, edits.forget_users(model, users))


@with_settings()
def gallery(
    models: Annotated[list[Path], Argument(help="Saved models, shown side by side.")],
    out: Annotated[Path, Option(help="The HTML file to write.")],
    reading: Reading,
    user: Annotated[list[str] | None, Option(help="A user to show. Repeat for more.")] = None,
    item: Annotated[list[str] | None, Option(help="An item to show. Repeat for more.")] = None,
    count: Annotated[int, Option(min=1, help="Users to show, where none is named.")] = 6,
    k: K = 5,
    sampler: Annotated[
        list[str] | None,
        Option(help="A sampler for the second view.", show_default="the models' own, or pu"),
    ] = None,
    dataset: Annotated[
        Path | None, Option(help="The dataset, for that view, if it has moved.")
    ] = None,
    photos: PhotoFolder = None,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained page of explanations, to look at."""
    from puelvis.photos.gallery import make_gallery

    chosen = {"users": user or [], "items": item or [], "samplers": sampler or []}
    make_gallery(
        models, out, **chosen, count=count, k=k, dataset=dataset, photos=photos, reading=reading
    )
    emit(as_json, {"path": str(out)}, f"Gallery: {out}")


def serve(
    model: ModelPath,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on.")] = 8000,
    token: Annotated[
        str | None, Option(envvar="PUELVIS_TOKEN", help="Require this bearer token.")
    ] = None,
    photos: PhotoFolder = None,
    weights: Weights = None,
) -> None:
    """Serve explanations over HTTP, and pick up the model whenever it is replaced."""
    from puelvis.serving.server import serve

    serve(model, host, port, photos=photos, token=token or None, weights=weights)


COMMANDS = [explain, update, remove_photo, forget_user, gallery, serve]
