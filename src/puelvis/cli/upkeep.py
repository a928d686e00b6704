"""Commands that keep a saved model up to date."""

import logging
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import AsJson, DatasetPath, ModelPath, emit, with_settings
from puelvis.core.errors import InputError
from puelvis.explainer.options import Policy
from puelvis.io.options import TableOptions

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
    from puelvis.explainer.update import update

    data = load_dataset(dataset, table_options)
    emit(as_json, update(model, data, policy, restore=restore, sync=sync))


def remove_photo(
    model: FolderOrName,
    photos: Annotated[list[str], Argument(help="The photos' ids.")],
    as_json: AsJson = False,
) -> None:
    """Take photos down from a saved model. They stay down when it is trained again."""
    from puelvis.explainer import edits

    emit(as_json, _take_down(model, photos, edits.remove_photos))


def forget_user(
    model: FolderOrName,
    users: Annotated[list[str], Argument(help="The users' ids.")],
    as_json: AsJson = False,
) -> None:
    """Remove users from a saved model, with their photos, vector and history."""
    from puelvis.explainer import edits

    emit(as_json, _take_down(model, users, edits.forget_users))


def _take_down(
    model: str,
    ids: Sequence[str],
    edit: Callable[[Path, Sequence[str]], dict[str, int]],
) -> dict[str, int]:
    from puelvis.explainer import saved

    if not model.startswith("models:/"):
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
        before = saved.read_takedowns(folder).marks
        done = edit(folder, ids)
        registry.take_down(name, saved.read_takedowns(folder).marks - before)
    log.info(
        f"Every server of models:/{name} drops this, whichever version it serves. The versions' "
        "own files in MLflow still hold it."
    )
    return done


COMMANDS = [update, remove_photo, forget_user]
