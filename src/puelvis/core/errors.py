"""What the user is told: errors that need no traceback, and the messages of our one logger."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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


def did_you_mean(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {near!r}?" for near in get_close_matches(name, known, n=1))


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    hint = did_you_mean(name, known := list(known))
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")


def redact(text: str) -> str:
    """Hide the password of every URL in a text."""
    return _PASSWORD_IN_QUERY.sub(r"\1***", _PASSWORD_IN_URL.sub(r"\1***@", text))


def brief(error: BaseException) -> str:
    """Return the start of an error's message, without passwords."""
    first_line = str(error).strip().partition("\n")[0] or type(error).__name__
    return redact(first_line)[:300].rstrip(".") + "."


@contextmanager
def as_input_error(
    errors: type[Exception] | tuple[type[Exception], ...], problem: str, advice: str = ""
) -> Iterator[None]:
    """Report a library's error as bad input: the problem, the library's words, and the advice."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except errors as error:
        raise InputError(f"{problem}: {brief(error)} {advice}".strip()) from error
