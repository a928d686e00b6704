"""Describes a public function to the command line, and gives it the keyword `config`.

A command's flags are the function's parameters, and their help is its docstring's `Args`. What is
here covers the little that a signature cannot say.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError

from puelvis.core.errors import InputError, unknown_name
from puelvis.core.plugins import KINDS
from puelvis.core.settings import Config, Protocol, Settings, flatten_keywords
from puelvis.io.files import as_path, read_toml

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Flag:
    """Within `Annotated`, how a parameter differs on the command line."""

    name: str | None = None
    """Its spelling, such as "--soft/--hard". A positional parameter with a name becomes a flag."""
    default: Any = None
    is_list: bool = False
    """It takes several values, although its annotation does not show that."""


PYTHON_ONLY = object()
"""Within `Annotated`, marks a parameter that no text could give, such as a callback."""


@dataclass(frozen=True)
class Options:
    """The keywords that a function takes through its `**options`."""

    fields: dict[str, type[Config]]
    """Each keyword, and the group that declares it."""

    @property
    def takes_config(self) -> bool:
        """Whether a file may give the keywords, as it may for every step of a study."""
        return Protocol in self.fields.values()

    @property
    def takes_set(self) -> bool:
        """Whether plug-ins' own settings may be given, such as loss.margin."""
        return Settings in self.fields.values()


def with_options(
    *groups: type[Config], only: Sequence[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Declare the groups of a function's `**options`. `only` narrows the fields of `Settings`."""
    options = Options(
        {
            name: group
            for group in groups
            for name, field in group.model_fields.items()
            if field.description and (group is not Settings or not only or name in only)
        }
    )

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        if options.takes_config:
            function = _with_config(function, options)
        function.options = options  # type: ignore[attr-defined]
        return function

    return decorate


def _with_config(function: Callable[P, R], options: Options) -> Callable[P, R]:
    """Let `config=FILE` give any keyword that the call leaves out."""
    signature = inspect.signature(function)
    named = {name: p for name, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> R:
        given = dict(zip(named, arguments, strict=False))
        if path := keywords.pop("config", None):
            stored = flatten_keywords(_read_config(as_path(path), named, options))
            stored = {name: value for name, value in stored.items() if name not in given}
            keywords = stored | flatten_keywords(keywords)
        for name, parameter in named.items():
            if parameter.default is parameter.empty and name not in keywords | given:
                raise InputError(f"{function.__name__} needs its {name}, here or in --config.")
        return function(*arguments, **keywords)

    return call


def _read_config(
    path: Path, named: dict[str, inspect.Parameter], options: Options
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in read_toml(path).items():
        if name in KINDS and isinstance(value, dict):  # TOML reads `loss.prior = 0.2` as a table.
            values |= {f"{name}.{own}": each for own, each in value.items()}
        else:
            values["from_" if name == "from" else name] = value
    values = {name.replace("-", "_"): value for name, value in values.items()}

    for name, value in values.items():
        is_own = name == "set" or ("." in name and Settings.takes(name))
        if name in named:
            values[name] = _convert_like(named[name].default, value, f"{path}: {name}")
        elif name not in options.fields and not (is_own and options.takes_set):
            raise unknown_name(f"setting in {path}:", name, [*named, *options.fields])
    return values


def _convert_like(default: Any, value: Any, where: str) -> Any:
    """Check a number or a switch, as the parser checks its flag."""
    if not isinstance(default, bool | int | float):
        return value
    try:
        return TypeAdapter(type(default)).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{where} = {value!r}: {error.errors()[0]['msg']}.") from error
