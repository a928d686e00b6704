"""`puelvis.embed`: from a folder of photos to a dataset with vectors."""

from pathlib import Path
from typing import Any, Literal

from puelvis.core.config import sort_keywords
from puelvis.encoders.embed import Embedded, embed_dataset
from puelvis.encoders.options import Downloading, Embedding
from puelvis.io.files import as_path
from puelvis.io.options import TableOptions


def embed(
    dataset: str | Path,
    *,
    encoder: str | None = None,
    weights: str | Path | None = None,
    replace: bool = False,
    accelerator: Literal["auto", "cpu", "cuda"] = "auto",
    **options: Any,
) -> Embedded:
    """Compute the vectors of a dataset's new and replaced photos, and note which are flawed.

    They are written beside the table, where `Dataset.load` finds them. A call that was cut off
    goes on where it stopped. Photos that cannot be read are left out, and named in the result.

    Args:
        dataset: A folder with a table of user, item and photo, or that table. A photo is a URL,
            or a path that starts from the folder.
        encoder: "fast", "accurate", "siglip", which knows words, or a timm model. Default: the
            dataset's own, or "fast".
        weights: A file or folder of the encoder's weights, in place of the model hub.
        replace: Compute all vectors anew. The old files are kept beside the new ones.
        accelerator: Where the encoder runs. "fast" always takes the CPU.
        **options: Any other flag of `puelvis embed`, such as `sample_users=100`, `per_host=4` or
            `photo_column="url"`.
    """
    options |= {
        "encoder": encoder,
        "weights": weights,
        "replace": replace,
        "accelerator": accelerator,
    }
    configs = sort_keywords(options, Embedding, TableOptions, Downloading)
    return embed_dataset(as_path(dataset), *configs)
