"""Commands that make or describe a dataset."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import AsJson, DatasetPath, emit, with_settings
from puelvis.core.settings import Protocol, Settings
from puelvis.io.options import TableOptions

NewFolder = Annotated[Path, Argument(help="The dataset folder to create.")]


@with_settings()
def info(
    dataset: DatasetPath, protocol: Protocol, table_options: TableOptions, as_json: AsJson = False
) -> None:
    """Describe a dataset and its split."""
    from puelvis.data.folder import load_dataset
    from puelvis.data.split import count_leaks, describe, make_split

    data = load_dataset(dataset, table_options)
    split = make_split(data, protocol)
    about = {
        "identical_vectors": count_leaks(data, split),
        "synthetic": data.synthetic,
        "encoder": data.encoder,
        "fingerprint": data.fingerprint,
        "split_fingerprint": split.fingerprint,
    }
    drawn = data.negatives.counts(data.user) if data.negatives else {}
    emit(as_json, describe(data, split) | drawn | about)


def synth(
    out: NewFolder,
    like: Annotated[str, Option(help="gijon, barcelona, madrid, newyork, paris or london.")],
    scale: Annotated[float, Option(help="Share of that city's size.")] = 1.0,
    seed: Annotated[int, Option(help="Seed of the generator.")] = 0,
    pictures: Annotated[bool, Option("--pictures", help="Draw a picture for each photo.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a synthetic dataset shaped like one of the paper's cities."""
    from puelvis.data.synthetic import synthesise

    counts = synthesise(out, like, scale, seed, pictures=pictures)
    result = {
        "path": str(out),
        "synthetic": True,
        "users": counts.users,
        "items": counts.items,
        "photos": counts.photos,
    }
    emit(as_json, result)


def import_(
    source: Annotated[Path, Argument(help="A published city, prepared or raw.")],
    out: NewFolder,
    as_json: AsJson = False,
) -> None:
    """Turn a city in either published layout into a dataset folder."""
    from puelvis.data.folder import import_city

    counts = import_city(source, out)
    text = f"Wrote {counts['photos']:,} photos to {out}."
    if not counts["has_features"]:
        text += f" They have no vectors yet: run `puelvis embed {out}`."
    if "published_negatives" in counts:
        text += (
            f" Kept the authors' {counts['published_negatives']:,} negatives, of which "
            f"{counts['own_photo_negatives']:,} are the user's own photos."
        )
    emit(as_json, {"path": str(out), **counts}, text)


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
    from puelvis.data.folder import dataset_files, load_dataset
    from puelvis.io.export import check_csv_output
    from puelvis.io.files import check_output
    from puelvis.sampling.negatives import export_negatives

    check_output(out, *dataset_files(dataset))
    check_csv_output(out, "user,item,photo,negative\n")
    data = load_dataset(dataset, table_options)
    emit(as_json, {"synthetic": data.synthetic, **export_negatives(data, settings, protocol, out)})


COMMANDS = [info, synth, import_, negatives]
