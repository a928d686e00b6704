"""What the public functions return, so that the command line can print any of them.

A result's `str()` is for people, and its `as_dict()` for `--json`. Where a command should end with
another status than 0, the result's `failure` says so.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

UI_HINT = "MLflow UI: puelvis ui"


class Failure(NamedTuple):
    """Why a command fails although it has a result to show, and its exit status."""

    message: str
    status: int


class Summary(dict[str, Any]):
    """A result that is a plain dictionary. It prints as its `text`, or else a key a line."""

    def __init__(self, values: Mapping[str, Any], text: str | None = None) -> None:
        super().__init__(values)
        self.text = text

    def as_dict(self) -> dict[str, Any]:
        return dict(self)

    def __str__(self) -> str:
        return self.text or as_lines(self)


def as_lines(values: Mapping[str, Any]) -> str:
    """Lay out a dictionary in two columns."""
    width = max(map(len, values))
    return "\n".join(
        f"{name:{width}}  {value:.4f}" if isinstance(value, float) else f"{name:{width}}  {value}"
        for name, value in values.items()
    )
