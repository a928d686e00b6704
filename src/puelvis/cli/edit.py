"""Commands that keep a saved model up to date."""

import logging
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    AsJson,
    DatasetPath,
    ModelOrUri,
    ModelPath,
    PhotoFolder,
    Weights,
    emit,
    with_settings,
)
from puelvis.core.errors import InputError, some
from puelvis.io.options import TableOptions
from puelvis.moderation.options import Policy
from puelvis.saved.sources import is_registered, local_model

log = logging.getLogger(__name__)

_NOT_REACHED = (
    "This changed the saved model only. It did not reach the dataset, MLflow's artifacts, or any "
    "copy or gallery made earlier; and the shared weights keep what they learnt until you retrain."
)
FolderOrName = Annotated[
    str, Argument(help="A folder that `train --out` saved, or models:/NAME of the registry.")
]


@with_settings()
def update(
    model: ModelPath,
    dataset: DatasetPath,
    table_options: TableOptions,
    policy: Policy,
    restore: Annotated[
        bool, Option("--restore", help="Bring back what was taken down, too.")
    ] = False,
    sync: Annotated[bool, Option("--sync", help="Also drop what has left the table.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give a saved model a dataset's new and changed photos, or a policy, without retraining."""
    from puelvis.data.folder import load_dataset
    from puelvis.saved.update import update

    data = load_dataset(dataset, table_options)
    emit(as_json, update(model, data, policy, restore=restore, sync=sync))


def remove_photo(
    model: FolderOrName,
    photos: Annotated[list[str], Argument(help="The photos' ids.")],
    as_json: AsJson = False,
) -> None:
    """Take photos down from a saved model. They stay down when it is trained again."""
    from puelvis.saved import edits

    emit(as_json, _take_down(model, photos, edits.remove_photos))


def forget_user(
    model: FolderOrName,
    users: Annotated[list[str], Argument(help="The users' ids.")],
    as_json: AsJson = False,
) -> None:
    """Remove users from a saved model, with their photos, vector and history."""
    from puelvis.saved import edits

    emit(as_json, _take_down(model, users, edits.forget_users))


def _take_down(
    model: str,
    ids: Sequence[str],
    edit: Callable[[Path, Sequence[str]], dict[str, int]],
) -> dict[str, int]:
    from puelvis.saved import storage

    if not is_registered(model):
        done = edit(Path(model), ids)
        log.info(_NOT_REACHED)
        return done
    from puelvis.tracking.registry import Registry

    registry, name = Registry(), re.split("[@/]", model.removeprefix("models:/"))[0]
    if not (versions := registry.versions(name)):
        raise InputError(f"The registry has no model {name!r}.")
    version = versions[-1] if model == f"models:/{name}" else registry.resolve(model)
    # The edit of a throwaway copy checks and spells the ids, exactly as for a folder.
    with tempfile.TemporaryDirectory() as scratch:
        folder = registry.fetch(version, Path(scratch))
        before = storage.read_takedowns(folder).marks
        done = edit(folder, ids)
        registry.take_down(name, storage.read_takedowns(folder).marks - before)
    log.info(
        f"Every server of models:/{name} drops this, whichever version it serves. The versions' "
        "own files in MLflow still hold it."
    )
    return done


def avoid(
    model: ModelOrUri,
    name: Annotated[str, Option(help="What to call the rule. An existing one is taught more.")],
    photos: Annotated[
        list[str] | None, Argument(help="About ten examples: catalogue ids, or files.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(help="Counter-examples: photos that may be shown.")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Lift the rule.")] = False,
    out: Annotated[
        Path | None,
        Option(help="The sheet of what lies on each side.", show_default="avoid-NAME.html"),
    ] = None,
    moved_to: PhotoFolder = None,
    weights: Weights = None,
    as_json: AsJson = False,
) -> None:
    """Never show photos like these. The rule covers later photos, and outlives a retraining."""
    from puelvis.encoders.encoder import encode_photos
    from puelvis.reports.sheet import sheet_path, write_sheet
    from puelvis.saved import avoiding

    if undo == bool(photos or keep):
        raise InputError("Give example photos, or else --undo.")
    folder = local_model(model)
    if is_registered(model):
        log.warning(
            f"This changes {folder}, the copy that is served from this folder. Other servers "
            f"follow once you promote a model trained here with --from {model}."
        )
    if undo:
        before, after = (int(m.catalogue["avoided"].sum()) for m in avoiding.undo(folder, name))
        return emit(as_json, {"name": name, "restored": before - after, "hidden": after})
    out = sheet_path(out, name)
    ruled = avoiding.avoid(
        folder, name, photos or [], keep or [], lambda by, files: encode_photos(by, weights, files)
    )
    verdicts = avoiding.verdicts(ruled, name)
    hidden = int(verdicts["hides"].sum())
    emptied = verdicts.groupby("item")["avoided"].all()
    if len(emptied := emptied.index[emptied]):
        log.warning(f"{len(emptied):,} items have nothing left to show ({some(emptied)}).")
    write_sheet(out, name, ruled, verdicts, moved_to)
    return emit(
        as_json,
        {"name": name, "hidden": hidden, "photos": len(verdicts), "sheet": str(out)},
        f"The rule {name!r} hides {hidden:,} of {len(verdicts):,} photos "
        f"({hidden / len(verdicts):.1%}). {out} shows both sides of its line.",
    )


COMMANDS = [update, remove_photo, forget_user, avoid]
