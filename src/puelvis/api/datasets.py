"""`info`, `synth`, `import_`, `negatives` and `embed`: making and describing datasets."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from puelvis.api.command import with_options
from puelvis.core.console import Summary
from puelvis.core.errors import InputError
from puelvis.core.settings import Protocol, Settings, sort_keywords
from puelvis.data.dataset import Dataset
from puelvis.data.folder import dataset_files, import_city, load_dataset
from puelvis.data.split import count_leaks, describe, make_split
from puelvis.data.synthetic import synthesise
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io.files import as_path, check_ours, check_output
from puelvis.io.formats import SUFFIXES
from puelvis.io.tables import TableOptions

if TYPE_CHECKING:
    from puelvis.encoders.embed import Embedded


@with_options(Protocol, TableOptions)
def info(dataset: Dataset | str | Path, **options: Any) -> dict[str, Any]:
    """Count a dataset's users, items and photos, and the parts of its split.

    Args:
        dataset: A dataset's folder or table, or a published city. From Python, also a `Dataset`.
        **options: Any flag of `puelvis info`, such as `holdout="latest"` or `user_column="member"`.
    """
    protocol, table_options = sort_keywords(options, Protocol, TableOptions)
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
    return describe(data, split) | drawn | about


def synth(
    out: str | Path, *, like: str, scale: float = 1.0, seed: int = 0, pictures: bool = False
) -> dict[str, Any]:
    """Write a synthetic dataset shaped like one of the paper's cities.

    Args:
        out: The folder to create.
        like: "gijon", "barcelona", "madrid", "newyork", "paris" or "london".
        scale: The share of that city's size.
        seed: The seed of the generator.
        pictures: Draw a simple picture for each photo.
    """
    counts = synthesise(as_path(out), like, scale, seed, pictures=pictures)
    sizes = {"users": counts.users, "items": counts.items, "photos": counts.photos}
    return {"path": str(out), "synthetic": True, **sizes}


def import_(source: str | Path, out: str | Path) -> dict[str, Any]:
    """Turn a city in either published layout into a dataset folder.

    Args:
        source: The unzipped city, prepared or raw. A raw one needs `embed` next.
        out: The folder to create.
    """
    counts = import_city(as_path(source), as_path(out))
    text = f"Wrote {counts['photos']:,} photos to {out}."
    if not counts["has_features"]:
        text += f" They have no vectors yet: run `puelvis embed {out}`."
    if "published_negatives" in counts:
        text += (
            f" Kept the authors' {counts['published_negatives']:,} negatives, of which "
            f"{counts['own_photo_negatives']:,} are the user's own photos."
        )
    return Summary({"path": str(out), **counts}, text)


@with_options(Settings, Protocol, TableOptions, only=("sampler", "seed", "percentile"))
def negatives(dataset: Dataset | str | Path, *, out: str | Path, **options: Any) -> dict[str, Any]:
    """Write a sampler's negatives of train + validation, for any other model to train on.

    Args:
        dataset: A dataset's folder or table, or a published city. From Python, also a `Dataset`.
        out: The CSV file to write, with the columns user, item, photo and negative.
        **options: Any flag of `puelvis negatives`, such as `sampler="pu"` or `percentile=20`.
    """
    from puelvis.sampling.diagnostics import export_negatives  # The others here need no torch.

    settings, protocol, table_options = sort_keywords(options, Settings, Protocol, TableOptions)
    out = as_path(out)
    if not isinstance(dataset, Dataset):
        check_output(out, *dataset_files(as_path(dataset)))
    if out.name.lower().endswith(SUFFIXES) and out.suffix.lower() != ".csv":
        raise InputError(f"{out} would hold plain CSV. End its name in .csv.")
    check_ours(out, r"\A(user,item,photo,negative|\Z)", "table of negatives")
    data = load_dataset(dataset, table_options)
    if not data.has_users:
        raise InputError(f"{data.name} has no users, and negatives are drawn for each user.")
    return {"synthetic": data.synthetic, **export_negatives(data, settings, protocol, out)}


@with_options(Embedding, TableOptions, Downloading)
def embed(dataset: str | Path, **options: Any) -> "Embedded":
    """Compute the vectors of new and replaced photos, and note which photos are flawed.

    They are written beside the table. A run that was cut off goes on where it stopped. Photos that
    cannot be read are left out, and named in the result.

    Args:
        dataset: A folder with a table of user, item and photo, or that table. A photo is a URL,
            or a path that starts from the folder.
        **options: Any flag of `puelvis embed`, such as `encoder="fast"`, `sample_users=100` or
            `photo_column="url"`.
    """
    from puelvis.encoders.embed import embed_dataset

    configs = sort_keywords(options, Embedding, TableOptions, Downloading)
    return embed_dataset(as_path(dataset), *configs)
