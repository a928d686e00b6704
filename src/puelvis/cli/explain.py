"""The commands that ask a saved model for picks, and about one photo."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from puelvis.cli.flags import AsJson, K, ModelOrUri, Weights, emit, keywords, with_settings
from puelvis.io.options import TableOptions
from puelvis.site.picks.options import Picking


@with_settings()
def explain(
    model: ModelOrUri,
    table_options: TableOptions,
    picking: Picking,
    user: Annotated[str, Option(help="The user's id.")] = "",
    item: Annotated[str | None, Option(help="The item's id.")] = None,
    k: K = 3,
    photo: Annotated[
        list[Path] | None, Option(help="A photo that the user took. Repeat for more.")
    ] = None,
    vectors: Annotated[
        Path | None, Option(help="The user's photos, encoded, as a .npy file.")
    ] = None,
    weights: Weights = None,
    pairs: Annotated[
        Path | None, Option(help="A table of user and item, and perhaps each pair's options.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the pairs' picks as .csv, .parquet or .xlsx.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """The best photos of an item for a user, or for each pair of a table."""
    from puelvis.api.explain import explain, flat
    from puelvis.io.export import to_csv
    from puelvis.io.text_table import Table

    picks = explain(
        model,
        user=user,
        item=item,
        k=k,
        photo=photo or (),
        vectors=vectors,
        weights=weights,
        pairs=pairs,
        out=out,
        **keywords(picking, table_options),
    )
    if isinstance(picks, list):
        rows = [[pick.photo, pick.reason or "", pick.why, f"{pick.score:.3f}"] for pick in picks]
        table = Table(["photo", "like their own", "why", "score"], rows, 3)
        emit(as_json, [asdict(pick) for pick in picks], table.plain())
    elif out:
        statuses = picks["status"][~picks.index.duplicated()]
        emit(
            as_json, {"path": str(out), "pairs": len(statuses), **statuses.value_counts().to_dict()}
        )
    elif as_json:
        emit(as_json, picks.astype(object).where(picks.notna(), None).to_dict("records"))
    else:
        print(to_csv(flat(picks)), end="")


@with_settings()
def why(
    model: ModelOrUri,
    photo: Annotated[str, Argument(help="The photo's id.")],
    picking: Picking,
    user: Annotated[str, Option(help="Whose list to look at.", show_default="a visitor's")] = "",
    weights: Weights = None,
    as_json: AsJson = False,
) -> None:
    """Where a photo stands in its item's list, and why: what hides it, or each signal's part."""
    from puelvis.api.explain import why

    found = why(model, photo, user=user, weights=weights, **keywords(picking))
    emit(as_json, found, _in_words(found))


def _in_words(found: dict[str, Any]) -> str:
    from puelvis.io.text_table import Table

    if found["rank"] is None:
        return " ".join([f"{found['photo']} is not shown.", *found["hidden"]])
    place = f"{found['photo']} is number {found['rank']:,} of {found['of']:,} for {found['item']}."
    columns = {"this photo": found["parts"]}
    if found["rank"] > 1:
        columns[f"the cover, {found['cover']}"] = found["cover_parts"]
    rows = [
        [stage, *(f"{round(parts[stage], 2) + 0.0:+.2f}" for parts in columns.values())]
        for stage in found["parts"]
    ]
    table = Table(["against the item's median", *columns], rows, 1)
    return f"{place} {found['why']}\n\n{table.plain()}"


COMMANDS = [explain, why]
