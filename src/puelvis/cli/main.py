"""The `puelvis` command. Each of its commands is the public function of the same name."""

import ast
import atexit
import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import puelvis
from puelvis.api.command import Flag
from puelvis.cli.flags import flags_of, help_of, json_flag
from puelvis.cli.output import show
from puelvis.core.console import guarded
from puelvis.core.errors import log
from puelvis.core.signals import stopping_is_normal
from puelvis.io.files import as_path
from puelvis.io.text import read_toml

COMMANDS = {
    "Data": ["info", "synth", "import_", "negatives", "embed"],
    "Experiments": ["train", "tune", "benchmark", "compare", "check_samplers", "ui"],
    "Picks": ["covers", "explain", "why", "export", "gallery", "diff", "serve"],
    "Moderation and updates": [
        *("update", "remove_photo", "forget_user", "avoid", "topic", "pin", "promote"),
    ],
    "Feedback": ["learn", "evaluate"],
}
_SERVERS = ("serve", "ui")
_SPACED_LISTS = (
    *("--cities", "--models", "--samplers", "--uploads", "--sizes"),
    *("--keep", "--exclude", "--among", "--liked", "--history"),
)
"""These take all the words that follow them. Any other list repeats its flag."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # torch's idle threads spin for long, which on a shared machine slows training five times over.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # Otherwise the collector takes a third of the imports' time, and walks them again at exit.
    gc.set_threshold(100_000, 20, 100)
    atexit.register(gc.freeze)
    words = sys.argv[1:] if arguments is None else arguments
    sys.exit(guarded(lambda: run(words, standalone_mode=True)))


def run(words: Sequence[str], *, standalone_mode: bool = False) -> None:
    """Parse and run one command line."""
    app = make_app(words[0] if words else "")
    app(_repeat_list_flags(words), prog_name="puelvis", standalone_mode=standalone_mode)


def make_app(asked: str) -> typer.Typer:
    """Make the parser, and import no command but the one that is asked for."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    app.callback(help=puelvis.__doc__)(_global_flags)
    names = {
        name.rstrip("_").replace("_", "-"): (name, panel)
        for panel, listed in COMMANDS.items()
        for name in listed
    }
    if asked in names:
        name, _ = names[asked]
        app.command(asked, help=help_of(getattr(puelvis, name)))(_command(name))
    else:
        for spelling, (name, panel) in names.items():
            app.command(spelling, help=_first_line(name), rich_help_panel=panel)(lambda: None)
    return app


def _command(name: str) -> Callable[..., None]:
    function = getattr(puelvis, name)

    def call(as_json: bool | None = None, **parsed: Any) -> None:
        keywords = {keyword: value for keyword, value in parsed.items() if value is not None}
        keywords = _flag_defaults(function, keywords.get("config")) | keywords
        if name in _SERVERS:
            with stopping_is_normal():
                function(**keywords)
            log.info("Stopped.")
        else:
            show(name, function(**keywords), keywords, as_json=bool(as_json))

    flags = flags_of(function) + ([] if name in _SERVERS else [json_flag()])
    call.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    call.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return call


def _flag_defaults(function: Callable[..., Any], config: str | None) -> dict[str, Any]:
    """Return the defaults that only the command line has, but for those that `config` gives."""
    in_file = read_toml(as_path(config)) if config else {}
    return {
        name: flag.default
        for name, annotation in inspect.get_annotations(function).items()
        for flag in getattr(annotation, "__metadata__", ())
        if isinstance(flag, Flag) and flag.default and name not in in_file
    }


def _first_line(name: str) -> str:
    """Read a function's summary from its source, since importing them all would take seconds."""
    spec = find_spec(f"puelvis.{puelvis.MODULE_OF[name]}")
    assert spec and spec.origin
    for node in ast.parse(Path(spec.origin).read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return (ast.get_docstring(node) or "").partition("\n")[0]
    raise LookupError(name)


def _print_version(asked: bool) -> None:
    if asked:
        print(puelvis.__version__)
        raise typer.Exit


def _global_flags(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version.", metavar=" "),
    ] = False,
) -> None:
    pass


def _repeat_list_flags(words: Sequence[str]) -> list[str]:
    """Spell `--cities a b` as `--cities a --cities b`, which is how the parser takes a list."""
    repeated: list[str] = []
    flag = None
    for word in words:
        if word.startswith("-"):
            flag = word if word in _SPACED_LISTS else None
        elif flag and repeated[-1] != flag:
            repeated.append(flag)
        repeated.append(word)
    return repeated
