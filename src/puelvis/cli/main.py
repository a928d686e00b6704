"""The `puelvis` command: flags and help are made from the public function that it calls."""

import ast
import atexit
import gc
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

import typer
from typer import Argument, Option

import puelvis
from puelvis.api.command import PYTHON_ONLY, Flag, Options
from puelvis.core.console import Summary, guarded, stopping_is_normal
from puelvis.core.errors import log
from puelvis.core.settings import Config, Settings
from puelvis.io.files import as_path, read_toml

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
_PANELS = {
    "Settings": "Training",
    "TableOptions": "Reading the table",
    "Searching": "Search",
    "Device": "Hardware",
    "ServerOptions": "Server",
    "Picking": "Choosing picks",
    "Policy": "The site's policy",
}
_SET_HELP = "A plug-in's own setting, such as loss.prior=0.2. Repeat for more."
_CONFIG_HELP = "A TOML file that gives any of these, such as `lr = 0.001`. Flags override it."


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
    app.callback(help=puelvis.__doc__, invoke_without_command=True)(_version)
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
    spec = find_spec(puelvis.MODULE_OF[name])
    assert spec and spec.origin
    for node in ast.parse(Path(spec.origin).read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return (ast.get_docstring(node) or "").partition("\n")[0]
    raise LookupError(name)


def _version(
    asked: Annotated[
        bool, typer.Option("--version", help="Print the version.", metavar=" ")
    ] = False,
) -> None:
    if asked:
        print(puelvis.__version__)
        raise typer.Exit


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


def show(command: str, result: Any, keywords: Mapping[str, Any], *, as_json: bool) -> None:
    """Print a result, and end with the status of its `failure`, if it has one."""
    if command == "train" and result.job.hardware.is_follower:
        return  # Of the processes that share a training, only the first one speaks.
    if command in _PLAIN_RESULTS:
        value, text = _PLAIN_RESULTS[command](result, keywords, as_json)
    else:
        result = result if hasattr(result, "as_dict") else Summary(result)
        value, text = (result.as_dict(), "") if as_json else (None, str(result))
    if as_json:
        # NaN is no JSON, so it goes out as null.
        text = json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=1)
    print(text)
    if failure := getattr(result, "failure", None):
        log.error(failure.message)
        raise typer.Exit(failure.status)


def _picks(picks: Any, keywords: Mapping[str, Any], as_json: bool) -> tuple[Any, str]:
    from puelvis.api.explain import flat
    from puelvis.io.output import Table, to_csv

    if isinstance(picks, list):
        rows = [[pick.photo, pick.reason or "", pick.why, f"{pick.score:.3f}"] for pick in picks]
        table = Table(["photo", "like their own", "why", "score"], rows, 3)
        return [asdict(pick) for pick in picks], table.plain()
    if out := keywords.get("out"):
        statuses = picks["status"][~picks.index.duplicated()]
        counts = Summary({"path": out, "pairs": len(statuses), **statuses.value_counts().to_dict()})
        return counts, str(counts)
    if as_json:
        return picks.astype(object).where(picks.notna(), None).to_dict("records"), ""
    return None, to_csv(flat(picks)).removesuffix("\n")


def _gallery(path: Any, keywords: Mapping[str, Any], as_json: bool) -> tuple[Any, str]:
    return {"path": str(path)}, f"Gallery: {path}"


def _samplers(table: Any, keywords: Mapping[str, Any], as_json: bool) -> tuple[Any, str]:
    from puelvis.report.summaries import premise

    return table.to_dict("records"), premise(table).plain()


_PLAIN_RESULTS = {"explain": _picks, "gallery": _gallery, "check_samplers": _samplers}
"""The commands that return a list, a frame or a path, which cannot print itself."""


def help_of(function: Callable[..., Any]) -> str:
    """Return the docstring's prose, without its examples and sections."""
    paragraphs = (inspect.getdoc(function) or "").split("\n\n")
    return "\n\n".join(p for p in paragraphs if not p.startswith((">>>", "Args:", "Returns:")))


def flags_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters that typer is to parse. One that the user leaves out is None."""
    options: Options = getattr(function, "options", Options({}))
    helps = _argument_helps(function)
    flags = {
        name: _from_parameter(parameter, helps[name], may_be_in_file=options.takes_config)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
        and PYTHON_ONLY not in getattr(parameter.annotation, "__metadata__", ())
    }
    if options.takes_config:
        flags["config"] = _parameter("config", str, Option(help=_CONFIG_HELP))
    for name, group in options.fields.items():
        flags.setdefault(name, _from_field(group, name))
    if options.takes_set:
        flags["set"] = _parameter("set", list[str], Option(help=_SET_HELP))
    return list(flags.values())


def json_flag() -> inspect.Parameter:
    option = Option("--json", help="Print the result as one JSON value.", metavar=" ")
    return _parameter("as_json", bool, option)


def _argument_helps(function: Callable[..., Any]) -> dict[str, str]:
    section = (inspect.getdoc(function) or "").partition("Args:\n")[2].partition("\n\n")[0]
    entries = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for name, text in entries}


def _from_parameter(
    parameter: inspect.Parameter, text: str, *, may_be_in_file: bool
) -> inspect.Parameter:
    name = parameter.name
    flag = next(iter(getattr(parameter.annotation, "__metadata__", ())), Flag())
    kind = list[str] if flag.is_list else _parsed_type(parameter.annotation)
    is_required = parameter.default is parameter.empty and not may_be_in_file
    if parameter.kind is not parameter.KEYWORD_ONLY and not flag.name:
        return _parameter(name, kind, Argument(help=text), is_required=is_required)

    spellings = [flag.name or "--" + name.rstrip("_").replace("_", "-")]
    if len(name) == 1:
        spellings.insert(0, f"-{name}")
    if kind is bool and parameter.default is True:
        spellings = [f"{spellings[0]}/--no-{spellings[0][2:]}"]
    option = Option(
        *spellings,
        help=text,
        metavar=" " if kind is bool else None,
        show_default=_shown(flag.default or parameter.default),
    )
    return _parameter(name, kind, option, is_required=is_required)


def _from_field(group: type[Config], name: str) -> inspect.Parameter:
    field = group.model_fields[name]
    kind = _parsed_type(field.annotation)
    option = Option(
        help=field.description,
        metavar=" " if kind is bool else None,
        # A training setting's default depends on the model and the data.
        show_default=group is not Settings and _shown(field.default),
        rich_help_panel=_PANELS.get(group.__name__, group.__name__),
    )
    return _parameter(name, kind, option)


def _parameter(name: str, kind: Any, about: Any, *, is_required: bool = False) -> inspect.Parameter:
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if is_required else None,
        annotation=Annotated[kind | None, about],
    )


def _shown(default: Any) -> str | Literal[False]:
    """Spell a default for the help. An empty one, or a switch's, says nothing."""
    is_telling = isinstance(default, str | int | float) and not isinstance(default, bool)
    return str(default) if is_telling and default != "" else False


def _parsed_type(annotation: Any) -> Any:
    """Of the types that Python may pass, choose the one that the command line gives."""
    members = _members(annotation)
    for member in members:
        if get_origin(member) in (list, Sequence, Iterable):
            return list[int] if get_args(member) == (int,) else list[str]
    if choices := [member for member in members if get_origin(member) is Literal]:
        return choices[0]
    return next((kind for kind in (str, bool, float, int) if kind in members), str)


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for each in get_args(annotation) for member in _members(each)]
    return [annotation]
