"""Makes a command's flags and help from a public function's signature and docstring."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typer import Argument, Option

from puelvis.api.command import PYTHON_ONLY, Flag, Options
from puelvis.core.settings import Config, Settings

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
