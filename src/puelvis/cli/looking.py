"""The command that writes a page of picks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from puelvis.cli.flags import (
    AsJson,
    K,
    PhotoFolder,
    emit,
    with_settings,
)
from puelvis.io.options import TableOptions


@with_settings()
def gallery(
    models: Annotated[list[Path], Argument(help="Saved models, shown side by side.")],
    out: Annotated[Path, Option(help="The HTML file to write.")],
    table_options: TableOptions,
    user: Annotated[list[str] | None, Option(help="A user to show. Repeat for more.")] = None,
    item: Annotated[list[str] | None, Option(help="An item to show. Repeat for more.")] = None,
    count: Annotated[int, Option(min=1, help="Users to show, where none is named.")] = 6,
    k: K = 5,
    sampler: Annotated[
        list[str] | None,
        Option(help="A sampler for the second view.", show_default="the models' own, or pu"),
    ] = None,
    dataset: Annotated[
        Path | None, Option(help="The dataset, for that view, if it has moved.")
    ] = None,
    photos: PhotoFolder = None,
    as_json: AsJson = False,
) -> None:
    """Write one self-contained page of explanations, to look at."""
    from puelvis.reports.gallery.gather import make_gallery

    chosen = {"users": user or [], "items": item or [], "samplers": sampler or []}
    make_gallery(
        models,
        out,
        **chosen,
        count=count,
        k=k,
        dataset=dataset,
        photos=photos,
        table_options=table_options,
    )
    emit(as_json, {"path": str(out)}, f"Gallery: {out}")


COMMANDS = [gallery]
