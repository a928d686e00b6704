"""Finds a model or sampler by its registered name, or as `module:Class`."""

import inspect
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from puelvis.core.errors import InputError, unknown_name
from puelvis.core.hashing import sha256

T = TypeVar("T", bound=type)


def find(name: str, registry: Mapping[str, T], base: type) -> T:
    kind = "model" if base.__name__ == "Scorer" else base.__name__.lower()
    if name in registry:
        return registry[name]
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise unknown_name(kind, name, [*registry, "module:Class"])
    # An installed command does not search the working folder, where a user's own file lies.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(import_module(module.removesuffix(".py")), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError) as error:
        raise InputError(
            f"Cannot load the {kind} {name!r}: {error}. Its file must lie in the working folder "
            "or on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"The {kind} {name!r} must be a subclass of puelvis.{base.__name__}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"The {kind} {name!r} must define {' and '.join(missing)}.")
    return found  # type: ignore[return-value]


def source_digest(component: type) -> str:
    """Tell one version of a user's own class from the next. Empty for the package's classes."""
    if component.__module__.startswith("puelvis."):
        return ""
    return sha256(Path(inspect.getfile(component)))
