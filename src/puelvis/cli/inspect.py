"""The commands that show saved models' picks, and how they differ."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from puelvis.cli.flags import AsJson, K, ModelOrUri, PhotoFolder, emit, keywords, with_settings
from puelvis.io.options import TableOptions
from puelvis.site.picks.options import Picking

log = logging.getLogger(__name__)


@with_settings()
def gallery(
    models: Annotated[list[str], Argument(help="Saved models, shown side by side.")],
    out: Annotated[Path, Option(help="The HTML file to write.")],
    picking: Picking,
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
    from puelvis.api.inspect import gallery

    gallery(
        models,
        out=out,
        user=user or (),
        item=item or (),
        count=count,
        k=k,
        sampler=sampler or (),
        dataset=dataset,
        photos=photos,
        **keywords(picking, table_options),
    )
    emit(as_json, {"path": str(out)}, f"Gallery: {out}")


@with_settings()
def diff(
    old: ModelOrUri,
    new: ModelOrUri,
    table_options: TableOptions,
    max_changed: Annotated[
        float | None,
        Option(min=0, max=1, help="Exit with 1 if a larger share of first picks has changed."),
    ] = None,
    pairs: Annotated[
        Path | None,
        Option(help="A table of user and item, such as real traffic.", show_default="a sample"),
    ] = None,
    out: Annotated[Path | None, Option(help="Write a page of the changes here.")] = None,
    count: Annotated[int, Option(min=1, help="Changes to show in it.")] = 12,
    photos: PhotoFolder = None,
    as_json: AsJson = False,
) -> None:
    """The share of first picks that differ between two models."""
    from puelvis.api.inspect import diff

    found = diff(
        old,
        new,
        max_changed=max_changed,
        pairs=pairs,
        out=out,
        count=count,
        photos=photos,
        **keywords(table_options),
    )
    page = {"gallery": str(out)} if out else {}
    emit(as_json, found.figures() | {"synthetic": found.synthetic} | page)
    if not found.passed:
        log.error(
            f"{found.changed:.1%} of {len(found.pairs):,} first picks changed. That is more than "
            f"--max-changed {max_changed:g}."
        )
        raise Exit(1)


COMMANDS = [gallery, diff]
