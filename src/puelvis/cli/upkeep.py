"""Commands that keep a saved model up to date."""

from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    AsJson,
    DatasetPath,
    ModelPath,
    emit,
    with_settings,
)
from puelvis.io.options import TableOptions


@with_settings()
def update(
    model: ModelPath,
    dataset: DatasetPath,
    table_options: TableOptions,
    restore: Annotated[
        bool, Option("--restore", help="Bring back what was taken down, too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add a dataset's new photos, items and users to a saved model, without retraining."""
    from puelvis.data.folder import load_dataset
    from puelvis.explainer import edits

    emit(as_json, edits.update(model, load_dataset(dataset, table_options), restore=restore))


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


COMMANDS = [update, remove_photo, forget_user]
