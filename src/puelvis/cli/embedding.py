"""The command that computes feature vectors."""

from typing import Annotated

from typer import Option

from puelvis.cli.flags import AsJson, DatasetPath, Weights, emit, with_settings
from puelvis.data.cities import ENCODER
from puelvis.embedding.options import Downloading
from puelvis.io.options import TableOptions


@with_settings()
def embed(
    dataset: DatasetPath,
    table_options: TableOptions,
    downloading: Downloading,
    encoder: Annotated[
        str | None,
        Option(help="A timm model's name.", show_default=f"the dataset's own, or {ENCODER}"),
    ] = None,
    weights: Weights = None,
    sample_users: Annotated[
        int | None, Option(min=1, help="Embed only this many users' photos.")
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="Photos that the encoder takes at once.")] = 32,
    replace: Annotated[bool, Option("--replace", help="Compute all vectors anew.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compute the feature vectors of the photos that have none yet."""
    from puelvis.embedding.embed import Embedding, embed

    emit(
        as_json,
        embed(
            Embedding(
                dataset,
                table_options,
                downloading,
                encoder,
                weights,
                sample_users,
                batch_size,
                replace,
            )
        ),
    )


COMMANDS = [embed]
