"""The `puelvis` command."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from puelvis.cli import (
    datasets,
    edit,
    embedding,
    explain,
    export,
    feedback,
    inspect,
    search,
    serving,
    studies,
    training,
    ui,
)
from puelvis.cli.flags import spread_lists
from puelvis.core.console import guarded
from puelvis.core.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)

for _panel, _modules in {
    "Data": (datasets, embedding),
    "Experiments": (training, search, studies, ui),
    "Picks": (explain, export, inspect, serving),
    "Moderation and updates": (edit,),
    "Feedback": (feedback,),
}.items():
    for _command in (command for module in _modules for command in module.COMMANDS):
        _name = _command.__name__.rstrip("_").replace("_", "-")
        app.command(_name, rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Pick the customer photo that best explains a recommendation to each user."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # torch's idle threads spin for long, which on a shared machine slows training five times over.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    spread = spread_lists(sys.argv[1:] if arguments is None else arguments)
    sys.exit(guarded(lambda: app(spread, prog_name="puelvis")))
