"""The command that computes feature vectors."""

from puelvis.cli.flags import AsJson, DatasetPath, emit, with_settings
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io.options import TableOptions


@with_settings()
def embed(
    dataset: DatasetPath,
    options: Embedding,
    table_options: TableOptions,
    downloading: Downloading,
    as_json: AsJson = False,
) -> None:
    """Compute the vectors of new and replaced photos, and note which photos are flawed."""
    from puelvis.encoders.embed import embed_dataset

    emit(as_json, embed_dataset(dataset, options, table_options, downloading).summary())


COMMANDS = [embed]
