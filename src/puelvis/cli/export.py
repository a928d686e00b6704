"""The command that writes every item's covers as files."""

from pathlib import Path
from typing import Annotated

from typer import Option

from puelvis.cli.flags import AsJson, ModelOrUri, PhotoFolder, emit


def export(
    model: ModelOrUri,
    out: Annotated[Path, Option(help="The folder to write, or to bring up to date.")],
    sizes: Annotated[list[str], Option(help="Widths and heights, such as 640x360 400x400.")],
    k: Annotated[int, Option("-k", "--k", min=1, help="Covers of each item.")] = 1,
    query: Annotated[str | None, Option(help="A topic, or words, for the covers to show.")] = None,
    photos: PhotoFolder = None,
    as_json: AsJson = False,
) -> None:
    """Write every item's covers as cropped files, with a table of their credits."""
    from puelvis.api.export import export

    done = export(model, out=out, sizes=sizes, k=k, query=query, photos=photos)
    names = "generation", "written", "unchanged", "removed", "unreadable", "without_cover"
    result = {"path": str(out), "covers": len(done.table)} | {n: getattr(done, n) for n in names}
    text = (
        f"{out / 'covers.csv'} lists {len(done.table):,} covers: {done.written:,} written, "
        f"{done.unchanged:,} unchanged. Removed {done.removed:,} old files."
    )
    emit(as_json, result, text)


COMMANDS = [export]
