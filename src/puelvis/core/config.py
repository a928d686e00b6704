"""A group of settings. The command line's flags are made from its fields."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from puelvis.core.errors import InputError, unknown_name


class Config(BaseModel):
    """A frozen group of settings that knows which of them the user gave."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def takes(cls, name: str) -> bool:
        return name in cls.model_fields

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, with errors that speak of flags."""
        for name in values:
            if not cls.takes(name):
                raise unknown_name("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                raise cause from None
            flag = "--" + str(problem["loc"][0]).replace("_", "-")
            raise InputError(f"{flag} {problem['input']}: {problem['msg']}.") from error

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def but(self, **changes: Any) -> Self:
        return self.of(self.given() | changes)


def sort_keywords(keywords: Mapping[str, Any], *configs: type[Config]) -> list[Any]:
    """Deal a function's keywords out to the configs that take them."""
    values = flatten_keywords(keywords)
    for name in values:
        if not any(config.takes(name) for config in configs):
            raise unknown_name("setting", name, (n for s in configs for n in s.model_fields))
    return [
        config.of({name: value for name, value in values.items() if config.takes(name)})
        for config in configs
    ]


def flatten_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Drop those that are None, and unpack `set`, which holds the names that have a dot.

    `set` is a mapping, or a list of texts as `--set` takes them.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    more = given.pop("set", {})
    more = more if isinstance(more, Mapping) else dict(map(_assignment, more))
    return {name: value for name, value in more.items() if value is not None} | given


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write NAME=VALUE, such as loss.prior=0.2.")
    return name.strip().replace("-", "_"), value.strip()
