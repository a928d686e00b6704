"""`puelvis.export`: every item's covers as files, for a static site, a CDN or a mailing."""

from collections.abc import Sequence
from pathlib import Path

from puelvis.core.errors import InputError
from puelvis.io.files import as_path, optional_path
from puelvis.site.edits.sources import load_model
from puelvis.site.explainer import Explainer
from puelvis.site.pages.export import Exported, Size, export_covers


def export(
    model: str | Path,
    *,
    out: str | Path,
    sizes: Sequence[str | tuple[int, int]],
    k: int = 1,
    query: str | None = None,
    photos: str | Path | None = None,
) -> Exported:
    """Write the cover that a visitor would get for each item, in each size, and covers.csv.

    A later run on the same folder writes only what has changed, and removes the files of earlier
    runs that are no covers any more. It touches no other file.

    Args:
        model: A model's folder, or an address such as "models:/site@live".
        out: The folder to write to.
        sizes: Widths and heights, such as 640x360 400x400. Each gets the photo that suits it.
        k: Covers of each item.
        query: A topic, or words, that the covers should show where they can.
        photos: Where the photos' paths start, if they have moved.
    """
    asked, folder = Size.all_of(sizes), as_path(out)
    if folder.resolve().is_relative_to(as_path(model).resolve()):
        raise InputError(f"{folder} is part of the model, which is private. Name another folder.")
    explainer = Explainer(load_model(model))
    return export_covers(explainer, folder, asked, k, optional_path(photos), query)
