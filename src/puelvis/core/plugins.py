"""Models, samplers and losses as plug-ins: their names, their settings and their code's digest."""

import inspect
import sys
import sysconfig
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from puelvis.core.errors import InputError, as_input_error, unknown_name
from puelvis.core.hashing import digest, sha256

KINDS = ("model", "sampler", "loss")
_PLAIN = (bool, int, float, str, tuple, type(None))
_LOCAL: dict[str, type] = {}
"""Classes that were passed from Python and cannot be imported, such as those made in a function."""


class PlugIn:
    """An annotated class attribute with a default is a setting.

    The default is a plain value, `margin: float = 1.0`, or pydantic's `Field(1.0, gt=0)`.
    """

    revision: ClassVar[int] = 1
    """Raise it when a change to the code changes results, so that finished runs are done again."""
    _declared: ClassVar[Mapping[str, FieldInfo]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        """Put each `Field`'s default in its place, so that the attribute reads as a value."""
        super().__init_subclass__(**options)
        members = inspect.getmembers_static(cls, lambda value: isinstance(value, FieldInfo))
        for name, field in members:
            if field.is_required():
                raise InputError(f"{cls.__name__}.{name} needs a default, as in Field(0.1, ge=0).")
            setattr(cls, name, field.get_default(call_default_factory=True, validated_data={}))
        if members:
            cls._declared = _fields(cls) | dict(members)


def _fields(plug_in: type) -> dict[str, FieldInfo]:
    declared = (vars(owner).get("_declared", {}) for owner in reversed(plug_in.__mro__))
    return {name: field for fields in declared for name, field in fields.items()}


def name_of(plug_in: type) -> str:
    """Return the name under which `find` gives this very class."""
    if getattr(sys.modules.get(plug_in.__module__), plug_in.__name__, None) is plug_in:
        return f"{plug_in.__module__}:{plug_in.__name__}"
    names = (f"local:{plug_in.__name__}{f'#{n}' if n > 1 else ''}" for n in count(1))
    return next(name for name in names if _LOCAL.setdefault(name, plug_in) is plug_in)


def find(kind: str, name: str, registry: Mapping[str, type | str], base: type) -> Any:
    """Return the class of `module:Class`, or of a name that is registered with either form."""
    entry = registry.get(name) or _LOCAL.get(name, name)
    found = _import_class(kind, entry, registry) if isinstance(entry, str) else entry
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"The {kind} {name!r} must be a subclass of puelvis.{base.__name__}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"The {kind} {name!r} must define {' and '.join(missing)}.")
    return found


def _import_class(kind: str, name: str, registry: Mapping[str, object]) -> object:
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise unknown_name(kind, name, [*registry, "module:Class"])
    # An installed command does not search the working folder, where a user's own file lies.
    if not module.startswith("puelvis.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    errors = ImportError, AttributeError, SyntaxError, TypeError
    advice = "Its class must stand at the top level of a file here or on PYTHONPATH."
    with as_input_error(errors, f"Cannot load the {kind} {name!r}", advice):
        return getattr(import_module(module.removesuffix(".py")), attribute)


def own_defaults(plug_in: type) -> dict[str, Any]:
    """Return a class's settings, with the values that its attributes give them."""
    return {name: getattr(plug_in, name) for name in _validators(plug_in)}


def settings_of(instance: object) -> dict[str, Any]:
    """Return the settings that an instance was given, from which each run makes its own."""
    kind = type(instance)
    given = {name: getattr(instance, name) for name in own_defaults(kind).keys() & vars(instance)}
    try:
        rebuilt = vars(kind(**given))
    except TypeError:
        rebuilt = {}
    for name, value in vars(instance).items():
        if isinstance(value, _PLAIN) and name not in given and rebuilt.get(name, ...) != value:
            raise InputError(
                f"{kind.__name__}.{name} is no setting, so its value {value} would be lost. "
                f"Declare it in the class, as in `{name}: {type(value).__name__} = {value!r}`."
            )
    return given


def check_settings(kind: str, plug_in: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return all of a class's settings, with `values` converted to their types and put in."""
    settings, validators = own_defaults(plug_in), _validators(plug_in)
    for name, value in values.items():
        if name not in validators and not callable(getattr(plug_in, name, len)):
            raise InputError(
                f"{kind}.{name}: {plug_in.__name__}.{name} is no setting. A setting is annotated, "
                "and its default is a number, text, a tuple or None: `margin: float = 1.0`."
            )
        if not validators:
            raise InputError(f"{kind}.{name}: {plug_in.__name__} has no settings of its own.")
        if name not in validators:
            known = (f"{kind}.{known}" for known in validators)
            raise unknown_name(f"setting of {plug_in.__name__}:", f"{kind}.{name}", known)
        try:
            settings[name] = validators[name].validate_python(value)
        except ValidationError as error:
            raise InputError(f"{kind}.{name}={value}: {error.errors()[0]['msg']}.") from error
    return settings


def configure(plug_in: object, kind: str, values: Mapping[str, Any]) -> None:
    """Give an instance the values that were asked for."""
    settings = check_settings(kind, type(plug_in), values)
    vars(plug_in).update({name: settings[name] for name in values})


def check_configured(plug_in: object, values: Mapping[str, Any]) -> None:
    """Refuse an instance that has its default where another value was asked for."""
    kind: type = type(plug_in)
    for name, value in values.items():
        held, default = getattr(plug_in, name), getattr(kind, name)
        asked = _validators(kind)[name].validate_python(value) if name != "percentile" else value
        if isinstance(held, _PLAIN) and held == default != asked:
            raise InputError(
                f"{kind.__name__}.{name} was set to {asked}, but is {held}. Its __init__ must pass "
                "its arguments on to super().__init__, and nothing may overwrite the setting."
            )


@cache
def _validators(plug_in: type) -> dict[str, TypeAdapter]:
    bases = [base for base in plug_in.__mro__ if PlugIn in base.__bases__]
    fields, validators = _fields(plug_in), {}
    annotated = [
        (plug_in, {name: type(getattr(plug_in, name)) for name in fields}),
        *((owner, inspect.get_annotations(owner)) for owner in reversed(plug_in.__mro__)),
    ]
    for owner, annotations in annotated:
        for name, annotation in annotations.items():
            is_ours = name.startswith("_") or any(hasattr(base, name) for base in bases)
            if is_ours or not (name in fields or isinstance(getattr(plug_in, name, ...), _PLAIN)):
                continue
            try:
                if isinstance(annotation, str):
                    annotation = eval(annotation, vars(inspect.getmodule(owner)))
                if getattr(annotation, "__origin__", annotation) is not ClassVar:
                    for limit in fields[name].metadata if name in fields else ():
                        annotation = Annotated[annotation, limit]
                    config = ConfigDict(allow_inf_nan=False)
                    validators[name] = TypeAdapter(annotation, config=config)
            except (NameError, PydanticUserError):
                pass  # Such as `table: Tensor | None = None`, which is state and no setting.
    return validators


_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_SCALARS = (bool, int, float, str, bytes, type(None))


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
    if isinstance(value, _SCALARS):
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
