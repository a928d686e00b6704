"""Turns picks into the bodies of answers, in which each photo has a URL and a credit."""

import hmac
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json
from starlette.responses import Response

from puelvis.io.images import is_url
from puelvis.site.explainer import Pick
from puelvis.site.serving.live import LiveModel, Served

_NEEDS_NO_QUOTING = re.compile(r"[\w-]+(?:/[\w-]+)*(?:\.\w+)?", re.ASCII).fullmatch


class Links:
    """A browser's <img> sends no token, so a server that has one signs its URLs."""

    def __init__(self, live: LiveModel, token: str | None) -> None:
        self._live, self._key = live, token.encode() if token else b""

    def admits(self, photo: str, signature: str) -> bool:
        return not self._key or hmac.compare_digest(signature.encode(), self._sign(photo).encode())

    def _sign(self, photo: str) -> str:
        return hmac.digest(self._key, photo.encode(), "sha256")[:16].hex()

    def url(self, photo: str, aspect: str | None = None) -> str:
        """With an aspect it leads to the crop, unless the photo lies on another host."""
        path, addresses = photo, self._live.current.addresses
        if not _NEEDS_NO_QUOTING(photo) or photo in addresses:
            if is_url(address := addresses.get(photo, photo)):
                return address
            # Browsers would resolve "./" and "../" in the path before sending it.
            path = quote(photo, safe="" if "./" in photo or photo.startswith("/") else "/")
        if self._key:
            path += f"?signature={self._sign(photo)}"
        if aspect:
            path += ("&" if self._key else "?") + _aspect_parameter(aspect)
        return f"/photos/{path}"


@lru_cache(maxsize=64)
def _aspect_parameter(aspect: str) -> str:
    return f"aspect={quote(aspect, safe=':')}"


def described(served: Served, links: Links, pick: Pick, aspect: str | None) -> dict[str, Any]:
    """Build a `schemas.Photo` by hand: validating our own answer costs more than finding it."""
    photo, reason = pick.photo, pick.reason
    reason_url = reason_credit = None
    if reason is not None:
        is_given = reason.startswith("given:")
        if (served.index.is_shown is None and not is_given) or served.is_shown(reason):
            reason_url, reason_credit = links.url(reason), served.credit(reason)
        elif not is_given:
            reason = None
    return {
        "photo": photo,
        "score": pick.score,
        "url": links.url(photo, aspect),
        "credit": served.credit(photo),
        "why": pick.why,
        "reason": reason,
        "reason_url": reason_url,
        "reason_credit": reason_credit,
        "propensity": pick.propensity,
        "match": pick.match,
        "width": pick.width,
        "height": pick.height,
        "crop": pick.crop,
    }


def json_response(body: dict[str, Any]) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), media_type="application/json")
