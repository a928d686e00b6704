"""Turns picks into the bodies of answers, in which each photo has a URL and a credit."""

import hmac
import re
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from starlette.responses import Response

from puelvis.explainer import Answer, Pick
from puelvis.io.images import is_url
from puelvis.serving.live import LiveModel, Served

_NEEDS_NO_QUOTING = re.compile(r"[\w-]+(?:/[\w-]+)*(?:\.\w+)?", re.ASCII).fullmatch


class Links:
    """A browser's <img> sends no token, so a server that has one signs its URLs."""

    def __init__(self, live: LiveModel, token: str | None) -> None:
        self._live, self._key = live, token.encode() if token else b""

    def admits(self, photo: str, signature: str) -> bool:
        return not self._key or hmac.compare_digest(signature.encode(), self._sign(photo).encode())

    def _sign(self, photo: str) -> str:
        return hmac.digest(self._key, photo.encode(), "sha256")[:16].hex()

    def url(self, photo: str, aspect: object = None) -> str:
        """With an aspect it leads to the crop, unless the photo lies on another host."""
        if is_url(address := self._live.current.addresses.get(photo, photo)):
            return address
        path = photo
        if not _NEEDS_NO_QUOTING(photo):
            # Browsers would resolve "./" and "../" in the path before sending it.
            path = quote(photo, safe="" if "./" in photo or photo.startswith("/") else "/")
        query = f"&signature={self._sign(photo)}" if self._key else ""
        if aspect:
            query += f"&aspect={quote(str(aspect), safe=':')}"
        return f"/photos/{path}?{query[1:]}" if query else f"/photos/{path}"


def explanation(served: Served, links: Links, answer: Answer, aspect: object) -> dict[str, Any]:
    """Build a `schemas.Picks` by hand: validating our own answer costs more than finding it."""
    return {
        "photos": [_photo(served, links, pick, aspect) for pick in answer.picks],
        "personalised": bool(answer.picks) and answer.picks[0].personalised,
        "status": answer.status,
        "impression": None,
    }


def _photo(served: Served, links: Links, pick: Pick, aspect: object) -> dict[str, Any]:
    reason = pick.reason
    is_shown = reason is not None and served.is_shown(reason)
    return {
        "photo": pick.photo,
        "score": pick.score,
        "url": links.url(pick.photo, aspect),
        "credit": served.credit(pick.photo),
        "why": pick.why,
        "reason": reason if is_shown or (reason and reason.startswith("given:")) else None,
        "reason_url": links.url(reason) if reason and is_shown else None,
        "reason_credit": served.credit(reason) if reason and is_shown else None,
        "propensity": pick.propensity,
        "match": pick.match,
        "width": pick.width,
        "height": pick.height,
        "crop": pick.crop,
    }


def json_response(body: dict[str, Any] | bytes) -> Response:
    content = body if isinstance(body, bytes) else to_json(body, inf_nan_mode="null")
    return Response(content, media_type="application/json")
