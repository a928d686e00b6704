"""Commands that make or describe a dataset."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import AsJson, DatasetPath, emit, keywords, with_settings
from puelvis.core.settings import Protocol, Settings
from puelvis.io.options import TableOptions

NewFolder = Annotated[Path, Argument(help="The dataset folder to create.")]


@with_settings()
def info(
    dataset: DatasetPath, protocol: Protocol, table_options: TableOptions, as_json: AsJson = False
) -> None:
    """Describe a dataset and its split."""
    from puelvis.api import datasets

    emit(as_json, datasets.info(dataset, **keywords(protocol, table_options)))


def synth(
    out: NewFolder,
    like: Annotated[str, Option(help="gijon, barcelona, madrid, newyork, paris or london.")],
    scale: Annotated[float, Option(help="Share of that city's size.")] = 1.0,
    seed: Annotated[int, Option(help="Seed of the generator.")] = 0,
    pictures: Annotated[bool, Option("--pictures", help="Draw a picture for each photo.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a synthetic dataset shaped like one of the paper's cities."""
    from puelvis.api import datasets

    emit(as_json, datasets.synth(out, like=like, scale=scale, seed=seed, pictures=pictures))


def import_(
    source: Annotated[Path, Argument(help="A published city, prepared or raw.")],
    out: NewFolder,
    as_json: AsJson = False,
) -> None:
    """Turn a city in either published layout into a dataset folder."""
    from puelvis.api import datasets

    counts = datasets.import_(source, out)
    text = f"Wrote {counts['photos']:,} photos to {out}."
    if not counts["has_features"]:
        text += f" They have no vectors yet: run `puelvis embed {out}`."
    if "published_negatives" in counts:
        text += (
            f" Kept the authors' {counts['published_negatives']:,} negatives, of which "
            f"{counts['own_photo_negatives']:,} are the user's own photos."
        )
    emit(as_json, counts, text)


@with_settings(only=("sampler", "seed", "percentile"))
def negatives(
    dataset: DatasetPath,
    out: Annotated[Path, Option(help="The CSV file to write: user, item, photo, negative.")],
    settings: Settings,
    protocol: Protocol,
    table_options: TableOptions,
    as_json: AsJson = False,
) -> None:
    """Export a sampler's negatives of train + validation, for any other model."""
    from puelvis.api import datasets

    options = keywords(settings, protocol, table_options)
    emit(as_json, datasets.negatives(dataset, out=out, **options))


COMMANDS = [info, synth, import_, negatives]
