"""What one request may ask for, and the guard that refuses more before reading it."""

import hmac
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_K = 1000
MOST_PAIRS = 10_000
MOST_PICKS = 100_000
"""Pairs times k, in one batch."""
MOST_OWN_PHOTOS = 200
MOST_BODY_BYTES = 64 * 2**20


class Guard:
    """Checks the token and the body's size."""

    def __init__(self, app: ASGIApp, token: str | None, is_open: Callable[[str], bool]) -> None:
        self.app, self.token, self.is_open = app, token, is_open

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        too_large = HTTPException(413, f"The body is larger than {MOST_BODY_BYTES // 2**20} MB.")
        if refusal := self._refusal(Headers(scope=scope), scope["path"], too_large):
            response = JSONResponse(
                {"detail": refusal.detail}, refusal.status_code, refusal.headers
            )
            return await response(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MOST_BODY_BYTES:
                raise too_large
            return message

        return await self.app(scope, counted, send)

    def _refusal(
        self, headers: Headers, path: str, too_large: HTTPException
    ) -> HTTPException | None:
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if self.token and not self.is_open(path):
            matches = hmac.compare_digest(offered.strip().encode("latin-1"), self.token.encode())
            if scheme.lower() != "bearer" or not matches:
                detail = "Send the server's token as the header 'Authorization: Bearer <token>'."
                return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        length = headers.get("content-length", "")
        return too_large if length.isdigit() and int(length) > MOST_BODY_BYTES else None
