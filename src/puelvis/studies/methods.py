"""Turns what the user lists into the methods of a benchmark."""

import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from puelvis.core.errors import InputError, unknown_name
from puelvis.core.plugins import KINDS, name_of
from puelvis.core.settings import Protocol, Settings, as_list
from puelvis.models import model_class
from puelvis.report.results import Method
from puelvis.training.resolve import applies, checked_value, with_model

Part = str | type
Entry = Part | tuple[Part, ...] | Mapping[str, Any]
"""A method: "NAME=elvis+pu,lr=0.01", ("elvis", Mine), or {"model": "elvis", "lr": 0.01}."""
Models = Entry | Sequence[Entry] | Mapping[str, Entry]
Vary = Mapping[str, Sequence[Any]] | Sequence[str]


class Methods(NamedTuple):
    usual: list[Method]
    on_published: list[Method]
    """The methods for a city in the published layout."""
    baseline: Method | None


@dataclass(frozen=True)
class Listing:
    """The keywords that choose the methods, as plain values that a study file can hold."""

    models: list[str | dict[str, Any]]
    samplers: list[str] | None
    vary: dict[str, list[Any]]
    baseline: str | dict[str, Any] | None

    @classmethod
    def of(
        cls,
        models: Models | None,
        samplers: Part | Sequence[Part] | None,
        vary: Vary | None,
        baseline: Entry | None,
        settings: Settings,
    ) -> Self:
        given, varied = settings.given(), _parse_vary(vary)
        for name, listed in {"model": models, "sampler": samplers}.items():
            if listed and name in varied:
                raise InputError(f"Give --{name}s or --vary {name}, not both.")
        models = models or varied.get("model", ["random", given.get("model", "elvis")])
        samplers = samplers or varied.get("sampler", given.get("sampler"))
        if isinstance(models, Mapping):
            models = [_as_table(entry) | {"name": title} for title, entry in models.items()]
        return cls(
            [_as_plain(entry) for entry in as_list(models)],
            [_name(sampler) for sampler in as_list(samplers)] if samplers else None,
            {name: values for name, values in varied.items() if name not in ("model", "sampler")},
            None if baseline is None else _as_plain(baseline),
        )

    def methods(self, settings: Settings) -> Methods:
        usual = self._cross(self.samplers or ["uniform", "pu"], settings)
        published = self._cross(self.samplers or ["published", "uniform", "pu"], settings)
        if self.baseline is None:
            return Methods(usual, published, None)
        chosen = _find_baseline(self.baseline, published, settings)
        usual, published = (list(dict.fromkeys([*each, chosen])) for each in (usual, published))
        return Methods(usual, published, chosen)

    def _cross(self, samplers: Sequence[str], settings: Settings) -> list[Method]:
        """Cross the models with the samplers, and with each varied setting that they have."""
        methods = [m for entry in self.models for m in _expand(entry, samplers, settings)]
        # The loss comes first, since it decides which other settings apply.
        for name in sorted(self.vary, key=lambda name: name != "loss"):
            methods = _vary(methods, name, self.vary[name], settings)
        methods = list(dict.fromkeys(methods))
        names = [str(method) for method in methods]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"Two methods are named {twice!r}. Give each a name of its own.")
        for name in settings.model_extra or ():
            takers = [asked for m in methods if name in (asked := asked_for(m, settings)).given()]
            if not takers:
                raise unused_setting(name)
            checked_value(takers[0], name)  # A bad value is refused now, and not once in each city.
        return methods


def asked_for(method: Method, settings: Settings) -> Settings:
    """Return the user's settings for one method. Those meant for other methods are left out."""
    if not method.is_trained:
        settings = Settings.of(settings.model_extra or {})
    elif model_class(method.model).published is None:
        settings = settings.but(preset="own")
    parts = dict(zip(KINDS, method.parts, strict=False))
    asked = settings.but(**parts | dict(method.own) | dict(method.varied))
    given = asked.given().items()
    return Settings.of({name: v for name, v in given if "." not in name or applies(name, asked)})


def unused_setting(name: str) -> InputError:
    return InputError(f"None of the methods has the setting {name}. Check its spelling.")


def _expand(entry: Entry, samplers: Sequence[str], settings: Settings) -> list[Method]:
    """Return an entry's method; or one for each sampler, where it names none."""
    own = _as_table(entry)
    title, model, loss = own.pop("name", None), own.pop("model"), own.pop("loss", settings.loss)
    samplers = [own.pop("sampler")] if "sampler" in own else samplers
    methods = []
    for sampler in samplers:
        if not applies("sampler", with_model(Settings(model=model, sampler=sampler, loss=loss))):
            methods = [Method(model, title=title)]
            break
        shown = f"{title} + {sampler}" if title and len(samplers) > 1 else title
        methods.append(Method(model, sampler, loss, title=shown))
    for name, value in own.items():
        values = [_value_for(method, name, value, settings) for method in methods]
        if not any(values):
            raise InputError(f"{methods[0].spec} has no setting {name}. Check its spelling.")
        methods = [replace(m, own=(*m.own, *v)) for m, v in zip(methods, values, strict=True)]
    return methods


def _vary(methods: list[Method], name: str, values: list[Any], settings: Settings) -> list[Method]:
    """Make a method of each value. One that lacks the setting, or has its own value, stays."""
    crossed = []
    for method in methods:
        for value in values:
            if name == "loss" and method.is_trained:
                crossed.append(_with_loss(method, value))
            elif name == "loss" or name in dict(method.own):
                crossed.append(method)
            else:
                found = _value_for(method, name, value, settings)
                crossed.append(replace(method, varied=(*method.varied, *found)))
    if not any(method.value_of(name) is not None for method in crossed):
        raise unused_setting(name)
    return crossed


def _with_loss(method: Method, loss: str | Mapping[str, Any]) -> Method:
    """A table holds a loss with its own settings, as an instance of it does."""
    own = {"loss": loss} if isinstance(loss, str) else dict(loss)
    asked = with_model(Settings.of({"model": method.model, **own}))
    varied = tuple((name, checked_value(asked, name)) for name in own if name != "loss")
    title = method.title and f"{method.title} + {asked.loss}"
    return replace(method, loss=asked.loss, varied=varied, title=title)


def _value_for(method: Method, name: str, value: Any, settings: Settings) -> list[tuple[str, Any]]:
    """Return the setting with its checked value, or nothing where the method has no use for it."""
    if name == "seed" or Protocol.takes(name):
        remedy = "Use --seeds." if name == "seed" else "Run a benchmark for each value."
        raise InputError(f"{name} cannot be varied, since all methods must share it. {remedy}")
    asked = asked_for(method, settings)
    changed = asked.but(**{name: value})
    return [(name, checked_value(changed, name))] if applies(name, asked) else []


def _find_baseline(entry: Entry, methods: Sequence[Method], settings: Settings) -> Method:
    """Return the listed method that is meant; or a new one, if it is written out in full."""
    for method in methods:
        if entry in (str(method), method.spec):
            return method
    try:
        (meant,) = _expand(entry, [settings.sampler], settings)
    except InputError:
        raise unknown_name("baseline", str(entry), (m.spec for m in methods)) from None
    alike = [method for method in methods if method.parts == meant.parts]
    for method in alike:
        if dict(method.own + method.varied) == dict(meant.own):
            return method
    # `--baseline elvis+uniform` means `elvis+uniform,lr=0.01`, where no other is listed.
    return alike[0] if len(alike) == 1 and not (meant.own or alike[0].varied) else meant


def _as_table(entry: Entry) -> dict[str, Any]:
    """Return an entry's `name`, `model`, `sampler`, `loss` and settings, as far as it has them."""
    table: dict[str, Any] = {}
    if isinstance(entry, str):
        head, *settings = re.split(r",(?=\s*[a-z_.-][\w.-]*\s*=)", entry)
        title, _, parts = head.rpartition("=")
        table = {"name": title.strip()} if title.strip() else {}
        table |= {name.strip(): v.strip() for name, v in (s.split("=", 1) for s in settings)}
        entry = tuple(part.strip() for part in parts.split("+"))
    if not isinstance(entry, Mapping):
        listed = entry if isinstance(entry, tuple | list) else [entry]
        if not 1 <= len(listed) <= len(KINDS):
            raise InputError(f"A method is model, model+sampler or model+sampler+loss: {entry}.")
        entry = dict(zip(KINDS, listed, strict=False))
    table = {name.replace("-", "_"): value for name, value in {**entry, **table}.items()}
    if "model" not in table:
        raise InputError(f"The method {table} names no model.")
    return table | Settings.of({kind: table[kind] for kind in KINDS if kind in table}).given()


def _as_plain(entry: Entry) -> str | dict[str, Any]:
    return entry if isinstance(entry, str) else _as_table(entry)


def _name(part: Part) -> str:
    return name_of(part) if isinstance(part, type) else part


def _parse_vary(vary: Vary | None) -> dict[str, list[Any]]:
    """Read a mapping, or texts such as "lr=0.001,0.01"."""
    varied: dict[str, list[Any]] = {}
    if isinstance(vary, Mapping):
        for name, values in vary.items():
            is_list = isinstance(values, Sized) and not isinstance(values, str | Mapping)
            if not (is_list and len(values)):
                raise InputError(f"Give {name} a list of values to vary, as in --vary lr=0.1,0.01.")
            varied[name.replace("-", "_")] = [_plain_value(name, value) for value in values]
        return varied
    for text in as_list(vary or ()):
        name, _, listed = text.partition("=")
        if not all(values := [value.strip() for value in listed.split(",")]):
            raise InputError(f"--vary {text}: write SETTING=a,b,c, such as lr=0.001,0.01.")
        varied.setdefault(name.strip().replace("-", "_"), []).extend(values)
    return varied


def _plain_value(name: str, value: Any) -> Any:
    if name == "loss" and not isinstance(value, Part | Mapping):
        return Settings(loss=value).given()
    return value.item() if isinstance(value, np.generic) else _name(value)
