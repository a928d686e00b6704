"""The commands that measure a saved model, and teach it from feedback."""

from typing import Annotated

from typer import Option

from puelvis.cli.flags import AsJson, DatasetPath, ModelOrUri, emit, with_settings
from puelvis.io.options import TableOptions
from puelvis.saved.sources import local_model


@with_settings()
def evaluate(
    model: ModelOrUri,
    dataset: DatasetPath,
    table_options: TableOptions,
    min_user_photos: Annotated[
        int, Option(min=0, help="Count only users of whom the model has so many photos.")
    ] = 1,
    min_candidates: Annotated[
        int, Option(min=1, help="Count only cases with so many candidates.")
    ] = 2,
    as_json: AsJson = False,
) -> None:
    """Score a saved model on those photos of a dataset that it has not seen."""
    from puelvis.data.folder import load_dataset
    from puelvis.evaluation.unseen import evaluate
    from puelvis.saved import storage

    found = evaluate(
        storage.load(local_model(model)),
        load_dataset(dataset, table_options),
        min_user_photos=min_user_photos,
        min_candidates=min_candidates,
    )
    emit(as_json, found.figures(), str(found))


COMMANDS = [evaluate]
