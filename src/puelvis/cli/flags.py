"""Makes flags from the settings classes, so that each setting is stated once."""

import functools
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from puelvis.core.config import Config
from puelvis.core.errors import InputError, unknown_name
from puelvis.core.settings import Protocol, Settings

Command = Callable[..., None]

DatasetPath = Annotated[Path, typer.Argument(help="A dataset folder, or a published city.")]
ModelPath = Annotated[Path, typer.Argument(help="A folder that `train --out` saved.")]
ModelOrUri = Annotated[
    str, typer.Argument(help="A folder that `train --out` saved, or models:/NAME@ALIAS.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON value.")]
PhotoFolder = Annotated[
    Path | None, typer.Option("--photos", help="Where the photos' paths start, if they have moved.")
]

Weights = Annotated[Path | None, typer.Option(help="A local file of the encoder's weights.")]
DataDir = Annotated[
    Path | None, typer.Option(help="The folder that holds the cities.", show_default="data")
]
Storage = Annotated[
    str | None,
    typer.Option(
        help="The database that workers share.",
        envvar="PUELVIS_STORAGE",
        show_default="mlruns/optuna.db",
    ),
]
Samples = Annotated[bool, typer.Option("--samples", help="Use the small synthetic cities.")]
Workers = Annotated[int, typer.Option(min=1, help="Processes that share the work on this machine.")]
UI_HINT = "MLflow UI: puelvis ui"
K = Annotated[int, typer.Option("-k", "--k", min=1, help="Photos per explanation.")]

_PANELS = {
    "Settings": "Training",
    "TableOptions": "Reading the table",
    "Searching": "Search",
    "Device": "Hardware",
    "Picking": "Choosing picks",
    "Policy": "The site's policy",
}
_LISTS = (
    "--cities",
    "--models",
    "--samplers",
    "--keep",
    "--exclude",
    "--among",
    "--liked",
    "--history",
    "--sizes",
    "--uploads",
)


def with_settings(
    *, only: Sequence[str] = (), defaults: Mapping[str, str] | None = None
) -> Callable[[Command], Command]:
    """Turn each parameter whose type is a Config into flags, and add --config to hold them.

    `only` narrows the fields of Settings, and `defaults` are those that the help is to show.
    """

    def decorate(command: Command) -> Command:
        parameters = inspect.signature(command).parameters.values()
        configs = {
            p.name: p.annotation
            for p in parameters
            if inspect.isclass(p.annotation) and issubclass(p.annotation, Config)
        }
        owners = {
            field: name
            for name, declared in configs.items()
            for field in declared.model_fields
            if declared is not Settings or (field in only if only else field != "stages")
        }

        has_set = Settings in configs.values()

        @functools.wraps(command)
        def call(
            config: Path | None = None, set: list[str] | None = None, **arguments: Any
        ) -> None:
            values = (_read_config(config) if config else {}) | dict(map(_assignment, set or ()))
            for name in values:
                if name not in owners and not (has_set and "." in name and Settings.takes(name)):
                    raise unknown_name(f"setting in {config or '--set'}:", name, owners)
            flags = {field: arguments.pop(field) for field in owners}
            values |= {field: value for field, value in flags.items() if value is not None}
            for name, declared in configs.items():
                arguments[name] = declared.of(
                    {f: v for f, v in values.items() if declared.takes(f)}
                )
            command(**arguments)

        own = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.name not in configs]
        file = [_option("config", Path, "A TOML file of settings. Flags override it.")]
        flags = [_flag(configs[name], field, defaults or {}) for field, name in owners.items()]
        if has_set:
            about = "A plug-in's own setting, such as loss.prior=0.2. Repeat for more."
            flags.append(_option("set", list[str], about, rich_help_panel="Training"))
        listed = [*own, *(file if Protocol in configs.values() else []), *flags]
        call.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in listed}
        return call

    return decorate


def _flag(declared: type[Config], name: str, defaults: Mapping[str, str]) -> inspect.Parameter:
    field = declared.model_fields[name]
    # A training setting's default depends on the model and the data.
    is_fixed = declared is not Settings or name in ("model", "sampler", "seed")
    default = str(field.default) if is_fixed and field.default not in (None, "", []) else False
    default = defaults.get(name, default)
    panel = _PANELS.get(declared.__name__, declared.__name__)
    # A list's entries are text on the command line, whatever else Python may give.
    is_listed = declared.__name__ == "Picking" and get_origin(field.annotation) is list
    kind = list[str] if is_listed else field.annotation
    return _option(name, kind, field.description, show_default=default, rich_help_panel=panel)


def _option(name: str, kind: Any, description: str | None, **more: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, typer.Option(help=description, **more)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _read_config(path: Path) -> dict[str, Any]:
    """TOML reads `loss.prior = 0.2` as a table, which this makes one name again."""
    from puelvis.io.text import read_toml

    values: dict[str, Any] = {}
    for name, value in read_toml(path).items():
        is_table = isinstance(value, dict)
        values |= {f"{name}.{own}": v for own, v in value.items()} if is_table else {name: value}
    return {name.replace("-", "_"): value for name, value in values.items()}


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write NAME=VALUE, such as loss.prior=0.2.")
    return name.strip().replace("-", "_"), value.strip()


def keywords(*configs: Config) -> dict[str, Any]:
    """Return what the user gave, as the keywords of a function of `puelvis`."""
    return {name: value for config in configs for name, value in config.given().items()}


def spread_lists(arguments: Sequence[str]) -> list[str]:
    """Spell `--cities a b` as `--cities a --cities b`, which is how the parser takes a list."""
    spread: list[str] = []
    flag = None
    for argument in arguments:
        if argument.startswith("-"):
            flag = argument if argument in _LISTS else None
        elif flag and spread[-1] != flag:
            spread.append(flag)
        spread.append(argument)
    return spread


def emit(as_json: bool, value: object, text: str | None = None) -> None:
    """Print a command's result. Without `text`, a dictionary is printed a key a line."""
    if as_json:
        # NaN is no JSON, so it goes out as null.
        print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=1))
    elif text is None and isinstance(value, dict):
        width = max(map(len, value))
        for name, entry in value.items():
            print(
                f"{name:{width}}  {entry:.4f}"
                if isinstance(entry, float)
                else f"{name:{width}}  {entry}"
            )
    else:
        print(text)
