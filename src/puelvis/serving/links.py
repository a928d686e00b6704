"""Turns picks into answers, in which each photo has a URL."""

import hmac
from urllib.parse import quote

from puelvis.explainer.explainer import Pick
from puelvis.io.images import is_url
from puelvis.serving import schemas
from puelvis.serving.live import Served


class Links:
    """A browser's <img> sends no token, so a server that has one signs its URLs."""

    def __init__(self, token: str | None) -> None:
        self._token = token

    def signature(self, photo: str) -> str:
        return (
            hmac.digest(self._token.encode(), photo.encode(), "sha256").hex()[:32]
            if self._token
            else ""
        )

    def url(self, photo: str) -> str:
        if is_url(photo):
            return photo
        # Browsers would resolve "./" and "../" in the path before sending it.
        path = quote(photo, safe="" if "./" in photo or photo.startswith("/") else "/")
        return f"/photos/{path}" + (f"?signature={self.signature(photo)}" if self._token else "")

    def photo(self, served: Served, pick: Pick) -> schemas.Photo:
        credit = served.credit(pick.photo)
        return schemas.Photo(
            photo=pick.photo,
            score=pick.score,
            url=self.url(pick.photo),
            reason=pick.reason,
            reason_url=self.url(pick.reason) if pick.reason and served.has(pick.reason) else None,
            credit=credit._asdict() if credit else None,
        )

    def explanation(self, served: Served, picks: list[Pick]) -> schemas.Explanation:
        photos = [self.photo(served, pick) for pick in picks]
        return schemas.Explanation(
            photos=photos, personalised=any(pick.personalised for pick in picks)
        )
