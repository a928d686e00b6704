"""What the user is told: errors that need no traceback, and the messages of our one logger."""

import logging
import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

log = logging.getLogger("puelvis")

_PASSWORD_IN_URL = re.compile(r"(://[^/\s:]*:)\S*@")
_PASSWORD_IN_QUERY = re.compile(r"((?:password|pwd|token|secret)=)[^&\s'\"]+", re.IGNORECASE)


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names it and the remedy."""


class UnknownError(InputError):
    """A user, item or photo that a saved model does not hold."""


def some(values: Iterable[object], limit: int = 3) -> str:
    """Quote the first few values for a message."""
    head = [
        repr(value) if isinstance(value, str) else str(value) for value in islice(values, limit + 1)
    ]
    return ", ".join(head[:limit]) + (", ..." if len(head) > limit else "")


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a misspelt name, with the nearest known one."""
    known = list(known)
    hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, known, n=1))
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def redact(text: str) -> str:
    """Hide the password of every URL in a text."""
    return _PASSWORD_IN_QUERY.sub(r"\1***", _PASSWORD_IN_URL.sub(r"\1***@", text))


def brief(error: BaseException) -> str:
    """Return the start of an error's message, without passwords."""
    return (
        redact(str(error).strip().partition("\n")[0] or type(error).__name__)[:300].rstrip(".")
        + "."
    )
