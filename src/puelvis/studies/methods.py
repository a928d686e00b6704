"""Turns what the user lists into the methods of a benchmark."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import product
from typing import Any

from puelvis.core.errors import InputError, unknown_name
from puelvis.core.plugins import KINDS, check_settings
from puelvis.core.settings import Protocol, Settings
from puelvis.models import model_class
from puelvis.report.results import Method
from puelvis.training.resolve import applies, plug_ins, with_model

Part = str | type
Entry = Part | tuple[Part, ...]
"""A model, or a model with its sampler and perhaps its loss: "elvis+pu", or ("elvis", Mine)."""
Models = Entry | Sequence[Entry] | Mapping[str, Entry]
Varied = Mapping[str, Sequence[Any]]


def choose_methods(
    models: Models | None,
    samplers: Part | Sequence[Part] | None,
    vary: Varied,
    baseline: Entry | None,
    settings: Settings,
) -> tuple[list[Method], list[Method], Method | None]:
    """Return the methods for any city, those for a published one, and the baseline among them."""
    given, vary = settings.given(), dict(vary)
    for name, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Sized) or not len(values):
            raise InputError(f"Give {name} a list of values to vary, as in --vary lr=0.001,0.01.")
        if {"model": models, "sampler": samplers}.get(name):
            raise InputError(f"Give --{name}s or --vary {name}, not both.")
    models = models or vary.pop("model", ["random", given.get("model", "elvis")])
    samplers = samplers or vary.pop("sampler", given.get("sampler"))
    listed = [samplers] if isinstance(samplers, Part) else samplers
    usual = _methods(models, listed or ["uniform", "pu"], vary, settings)
    on_published = _methods(models, listed or ["published", "uniform", "pu"], vary, settings)
    if baseline is None:
        return usual, on_published, None
    chosen = _baseline(baseline, on_published, settings)
    return (
        list(dict.fromkeys([*usual, chosen])),
        list(dict.fromkeys([*on_published, chosen])),
        chosen,
    )


def _methods(
    models: Models, samplers: Sequence[Part], vary: Varied, settings: Settings
) -> list[Method]:
    """Cross the models with the samplers, and with each varied setting that applies to them."""
    methods = [
        method
        for title, parts in _titled(models)
        for method in _crossed(title, parts, samplers, settings.loss)
    ]
    # The loss comes first, since it decides which other settings apply.
    for name, values in sorted(vary.items(), key=lambda entry: entry[0] != "loss"):
        methods = _varied(methods, name, values, settings)
    methods = list(dict.fromkeys(methods))
    names = [str(method) for method in methods]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two methods are named {twice!r}. Give each a name of its own.")
    for name in settings.model_extra or ():
        takers = [asked for m in methods if name in (asked := asked_for(m, settings)).given()]
        if not takers:
            raise _unused(name)
        _convert(takers[0], name)  # A bad value is refused now, and not once in each city.
    return methods


def asked_for(method: Method, settings: Settings) -> Settings:
    """Return the user's settings for one method. Those meant for other methods are left out."""
    if not method.is_trained:
        settings = Settings.of(settings.model_extra or {})
    elif model_class(method.model).published is None:
        settings = settings.but(preset="own")
    asked = settings.but(**dict(zip(KINDS, method.parts, strict=False)), **dict(method.varied))
    given = asked.given().items()
    return Settings.of({name: v for name, v in given if "." not in name or applies(name, asked)})


def _baseline(entry: Entry, methods: Sequence[Method], settings: Settings) -> Method:
    """Return the listed method that is meant; or a new one, if it is spelt out in full."""
    for method in methods:
        if entry in (str(method), method.spec):
            return method
    varied: list[str] = []
    if isinstance(entry, str):
        entry, *varied = entry.split(",")
    try:
        found = _crossed(None, _parts(entry), [settings.sampler], settings.loss)
    except InputError:
        raise unknown_name("baseline", str(entry), (m.spec for m in methods)) from None
    for name, _, value in (setting.strip().partition("=") for setting in varied):
        found = _varied(found, name, [value], settings)
    return next((method for method in methods if method == found[0]), found[0])


def _titled(models: Models) -> Iterable[tuple[str | None, Sequence[Part]]]:
    if isinstance(models, Mapping):
        return [(title, _parts(entry)) for title, entry in models.items()]
    entries = [models] if isinstance(models, Part) else models
    split = (e.rpartition("=")[::2] if isinstance(e, str) else ("", e) for e in entries)
    return [(title.strip() or None, _parts(entry)) for title, entry in split]


def _parts(entry: Entry) -> Sequence[Part]:
    if isinstance(entry, str):
        entry = tuple(part.strip() for part in entry.split("+"))
    parts = [entry] if isinstance(entry, type) else entry
    if not 1 <= len(parts) <= len(KINDS):
        raise InputError(f"A method is model, model+sampler or model+sampler+loss, not {entry}.")
    return parts


def _crossed(
    title: str | None, parts: Sequence[Part], samplers: Sequence[Part], loss: str | None
) -> list[Method]:
    """Fill in the sampler and the loss that an entry leaves out."""
    methods, samplers = [], parts[1:2] or samplers
    for sampler in samplers:
        chosen = [parts[0], sampler, parts[2] if parts[2:] else loss]
        named = with_model(Settings.of(dict(zip(KINDS, chosen, strict=True))))
        if not applies("sampler", named):
            return [Method(named.model, title=title)]
        shown = f"{title} + {named.sampler}" if title and len(samplers) > 1 else title
        own = tuple((named.model_extra or {}).items())  # Those of a loss that came as an instance.
        methods.append(Method(named.model, named.sampler, named.loss, own, shown))
    return methods


def _varied(
    methods: list[Method], name: str, values: Sequence[Any], base: Settings
) -> list[Method]:
    if name == "seed" or Protocol.takes(name):
        remedy = "Use --seeds." if name == "seed" else "Run a benchmark for each value."
        raise InputError(f"{name} cannot be varied, since all methods must share it. {remedy}")
    varied, is_used = [], False
    for method, value in product(methods, values):
        asked = asked_for(method, base)
        changed = with_model(asked.but(**{name: value}))
        if not applies(name, asked):
            varied.append(method)
            continue
        is_used = True
        if name == "loss":
            title = method.title and f"{method.title} + {changed.loss}"
            varied += _crossed(title, [method.model, method.sampler, value], [], None)
        else:
            varied.append(replace(method, varied=(*method.varied, (name, _convert(changed, name)))))
    if not is_used:
        raise _unused(name)
    return varied


def _convert(settings: Settings, name: str) -> Any:
    """Return a setting's checked value, so that "0.10" and 0.1 name one method."""
    kind, _, own = name.partition(".")
    if own:
        return check_settings(kind, plug_ins(settings)[kind], settings.own(kind))[own]
    return getattr(settings, name)


def _unused(name: str) -> InputError:
    return InputError(f"None of the methods has the setting {name}. Check its spelling.")
