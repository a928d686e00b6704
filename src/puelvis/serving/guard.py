"""What every request passes first: the token, the count of its bytes, and the metrics."""

import hmac
import time

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from puelvis.serving import limits
from puelvis.serving.metrics import Metrics
from puelvis.serving.room import Room, Visit

_OPEN = ("/", "/health", "/docs", "/openapi.json")
_OPEN_FOLDERS = ("/photos/", "/static/", "/docs/")
_PIECE = 2**17


def is_open(path: str) -> bool:
    """Whether it needs no token. A photo's URL is signed instead."""
    return path in _OPEN or path.startswith(_OPEN_FOLDERS)


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, room: Room, metrics: Metrics) -> None:
        self.app, self.token, self.room, self.metrics = app, token, room, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500
        visit = scope["visit"] = Visit(self.room)

        async def counted() -> Message:
            message = await receive()
            visit.received(len(message.get("body", b"")))
            return message

        async def watched(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                visit.end_turn()
                if status == 413:  # Starlette words it as plain text, and our errors are JSON.
                    detail = f"The body is larger than {limits.MAX_BODY_BYTES // 2**20} MB."
                    await JSONResponse({"detail": detail}, 413)(scope, receive, send)
            if status == 413:
                return
            if len(body := message.get("body", b"")) > _PIECE:
                # In pieces, so that an answer counts as held until a slow client has taken it.
                visit.hold(len(body))
                for start in range(0, len(body), _PIECE):
                    await send({**message, "body": body[start : start + _PIECE], "more_body": True})
                message = {**message, "body": b""}
            await send(message)

        try:
            app = self.app if self._admits(scope) else _unauthorised()
            return await app(scope, counted, watched)
        finally:
            visit.end()
            self.metrics.answered(scope["path"], status, time.perf_counter() - started)

    def _admits(self, scope: Scope) -> bool:
        if not self.token or is_open(scope["path"]):
            return True
        scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
        matches = hmac.compare_digest(offered.strip().encode("latin-1"), self.token.encode())
        return matches and scheme.lower() == "bearer"


def _unauthorised() -> ASGIApp:
    detail = "Send the server's token as the header 'Authorization: Bearer <token>'."
    return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
