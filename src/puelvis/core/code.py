"""Tells one version of a user's own class from the next."""

import inspect
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from puelvis.core.hashing import digest, sha256

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (bool, int, float, str, bytes, type(None))


def is_ours(plug_in: type) -> bool:
    return plug_in.__module__.startswith("puelvis.")


def code_digest(plug_in: type) -> str:
    """Cover the class's file and the user's files that it imports. Empty for our own classes."""
    if is_ours(plug_in):
        return ""
    files = sorted(sha256(path) for m in own_modules(plug_in.__module__) if (path := _file(m)))
    # No file shows the code of a notebook's class, or the values that a function gave to its own.
    module = inspect.getmodule(plug_in)
    is_in_file = _file(module) and getattr(module, plug_in.__name__, None) is plug_in
    return digest(files, None if is_in_file else _outline(plug_in, plug_in.__module__, set()))


def own_modules(name: str, *, through_instances: bool = False) -> list[ModuleType]:
    """Return a loaded module, and then those of the user's own modules that it draws on.

    It follows imported modules, classes and functions, and if asked, the classes of other values.
    """
    modules = [sys.modules[name]]
    for module in modules:
        for value in list(vars(module).values()):
            is_followed = through_instances or isinstance(value, ModuleType | type | FunctionType)
            used = inspect.getmodule(value) if is_followed else None
            if used and used not in modules and _is_users(used):
                modules.append(used)
    return modules


def _file(module: ModuleType | None) -> Path | None:
    name = vars(module).get("__file__") if module else None
    return Path(name) if name and Path(name).is_file() else None


def _is_users(module: ModuleType) -> bool:
    path = _file(module)
    is_library = path is None or str(path).startswith(_LIBRARIES) or "site-packages" in path.parts
    return not is_library and module.__name__.partition(".")[0] != "puelvis"


def _outline(value: object, module: str, seen: set[int]) -> object:
    """Spell out a value, following the classes and functions that `module` defines."""
    if isinstance(value, _PLAIN):
        return repr(value)
    parts: list[object]
    if isinstance(value, tuple | list):
        parts = list(value)
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif getattr(value, "__module__", None) != module or id(value) in seen:
        return getattr(value, "__name__", type(value).__name__)
    elif isinstance(value, FunctionType):
        seen.add(id(value))
        used = inspect.getclosurevars(value)
        parts = [value.__code__, value.__defaults__, used.nonlocals, sorted(used.globals.items())]
    elif isinstance(value, type):
        seen.add(id(value))
        parts = [value.__bases__, dict(vars(value))]
    else:
        return type(value).__name__
    return [_outline(part, module, seen) for part in parts]
