"""Turns picks into the bodies of answers, in which each photo has a URL and a credit."""

import hmac
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from starlette.responses import Response

from puelvis.data.credits import Credit
from puelvis.explainer import Answer, Pick
from puelvis.io.images import is_url
from puelvis.serving.live import Served

_NEEDS_NO_QUOTING = re.compile(r"[\w-]+(?:/[\w-]+)*(?:\.\w+)?", re.ASCII).fullmatch


class Links:
    """A browser's <img> sends no token, so a server that has one signs its URLs."""

    def __init__(self, token: str | None) -> None:
        self._key = token.encode() if token else b""

    def admits(self, photo: str, signature: str) -> bool:
        return not self._key or hmac.compare_digest(signature.encode(), self._sign(photo).encode())

    def _sign(self, photo: str) -> str:
        return hmac.digest(self._key, photo.encode(), "sha256")[:16].hex()

    def url(self, photo: str) -> str:
        if _NEEDS_NO_QUOTING(photo):
            path = photo
        elif is_url(photo):
            return photo
        else:  # Browsers would resolve "./" and "../" in the path before sending it.
            path = quote(photo, safe="" if "./" in photo or photo.startswith("/") else "/")
        return f"/photos/{path}?signature={self._sign(photo)}" if self._key else f"/photos/{path}"


def credit(served: Served, photo: str) -> dict[str, str] | None:
    found = served.credits.get(photo)
    return _spelt_out(found) if found else None


@lru_cache(maxsize=2**14)
def _spelt_out(found: Credit) -> dict[str, str]:
    return found._asdict() | {"licence_name": found.licence_name, "licence_url": found.licence_url}


def explanation(served: Served, links: Links, answer: Answer) -> dict[str, Any]:
    """Build a `schemas.Picks` by hand: validating our own answer costs more than finding it."""
    return {
        "photos": [_photo(served, links, pick) for pick in answer.picks],
        "personalised": bool(answer.picks) and answer.picks[0].personalised,
        "status": answer.status,
    }


def _photo(served: Served, links: Links, pick: Pick) -> dict[str, Any]:
    reason = pick.reason
    if reason and reason.startswith("given:") and served.index.photo_number(reason) < 0:
        reason = None
    return {
        "photo": pick.photo,
        "score": pick.score,
        "url": links.url(pick.photo),
        "credit": credit(served, pick.photo),
        "why": pick.why,
        "reason": pick.reason,
        "reason_url": reason and links.url(reason),
        "reason_credit": reason and credit(served, reason),
    }


def json_response(body: dict[str, Any] | bytes) -> Response:
    content = body if isinstance(body, bytes) else to_json(body, inf_nan_mode="null")
    return Response(content, media_type="application/json")
