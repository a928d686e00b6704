"""`puelvis.embed`: from a folder of photos to a dataset with vectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from puelvis.api.command import with_options
from puelvis.core.config import sort_keywords
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io.files import as_path
from puelvis.io.options import TableOptions

if TYPE_CHECKING:
    from puelvis.encoders.embed import Embedded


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
