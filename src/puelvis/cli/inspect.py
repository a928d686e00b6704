"""The commands that look into saved models: at their picks, differences and accuracy."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from puelvis.cli.flags import AsJson, K, ModelOrUri, PhotoFolder, emit, with_settings
from puelvis.io.options import TableOptions
from puelvis.picks.options import Picking
from puelvis.saved.sources import is_registered, local_model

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
    from puelvis.explainer import Explainer
    from puelvis.reports.gallery import gather, page

    page.check_page(out)
    explainers = [Explainer.load(local_model(model)) for model in models]
    loaded = [explainer.model for explainer in explainers]
    pairs = gather.choose_pairs(loaded, user or [], item or [], count)
    users = [user for user, _ in pairs]
    judged = gather.samplers_view(loaded, users, sampler or [], dataset, photos, table_options)
    with gather.album_of(loaded, photos) as album:
        page.write_gallery(
            gather.labelled(models, explainers),
            pairs,
            album,
            out,
            k=k,
            picking=picking,
            edited=gather.short_name(models[-1]),
            judged=judged,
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
    out: Annotated[Path | None, Option(help="Write a gallery of changed picks here.")] = None,
    count: Annotated[int, Option(min=1, help="Changes to show in it.")] = 12,
    photos: PhotoFolder = None,
    as_json: AsJson = False,
) -> None:
    """The share of first picks that differ between two models."""
    from puelvis.api.inputs import read_pairs
    from puelvis.evaluation.diff import diff
    from puelvis.explainer import Explainer
    from puelvis.reports.gallery import gather, page

    if out:
        page.check_page(out)
    explainers = [Explainer.load(local_model(model)) for model in (old, new)]
    found = diff(explainers[0], explainers[1], read_pairs(pairs, table_options) if pairs else None)
    summary = f"{found.changed:.1%} of {len(found.pairs):,} first picks changed."
    if out:
        with gather.album_of([explainer.model for explainer in explainers], photos) as album:
            page.write_gallery(
                gather.labelled([old, new], explainers),
                found.examples(count),
                album,
                out,
                k=3,
                picking=Picking(),
                # A rule must go to the copy that is served, and a candidate's is not.
                edited=gather.short_name(old if is_registered(new) else new),
                judged={},
                summary=summary,
            )
    is_synthetic = explainers[1].model.about["synthetic"]
    emit(
        as_json,
        found.figures() | {"synthetic": is_synthetic} | ({"gallery": str(out)} if out else {}),
    )
    if max_changed is not None and not found.changed <= max_changed:
        log.error(f"{summary} That is more than --max-changed {max_changed:g}.")
        raise Exit(1)


COMMANDS = [gallery, diff]
