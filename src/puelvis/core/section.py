"""A group of settings. The command line's flags are made from its fields."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from puelvis.core.errors import InputError, unknown_name


class Section(BaseModel):
    """A frozen group of settings that knows which of them the user gave."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, with errors that speak of flags."""
        for name in values:
            if name not in cls.model_fields:
                raise unknown_name("setting", name, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            flag = "--" + str(problem["loc"][0]).replace("_", "-")
            raise InputError(f"{flag} {problem['input']}: {problem['msg']}.") from error

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def but(self, **changes: Any) -> Self:
        return self.of(self.given() | changes)
