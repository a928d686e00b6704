"""What every request passes first: who may ask it, how large it may be, and the metrics."""

import hmac
import time
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from puelvis.site.serving import limits
from puelvis.site.serving.admission import Admission, Budget
from puelvis.site.serving.metrics import Metrics

_OPEN = frozenset(("/", "/item", "/review", "/events", "/health", "/docs", "/openapi.json"))
_OPEN_FOLDERS = ("/photos/", "/static/", "/docs/")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_PIECE = 2**16


def is_open(path: str) -> bool:
    """Whether it needs no token. Photos' URLs and impressions' ids are signed instead."""
    return path in _OPEN or path.startswith(_OPEN_FOLDERS)


class CrossOrigin:
    """Any site's page may report a click, the named sites' may ask, and none may review."""

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        self._plain = app
        self._for_all = CORSMiddleware(app, ["*"], ["POST"], ["Authorization"])
        self._for_named = (
            CORSMiddleware(app, origins, ["GET", "HEAD", "POST"], ["Authorization"])
            if origins
            else app
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        app = self._plain if path.startswith("/review") else self._for_named
        await (self._for_all if path == "/events" else app)(scope, receive, send)


class Middleware:
    def __init__(
        self,
        app: ASGIApp,
        paths: Collection[str],
        token: str | None,
        admission: Admission,
        metrics: Metrics,
    ) -> None:
        self._app, self._paths, self._token = app, paths, token
        self._admission, self._metrics = admission, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.perf_counter(), 500, 0
        if scope["method"] == "HEAD":  # The server reads its own scope, and leaves the body out.
            scope = {**scope, "method": "GET", "is_head": True}
        budget = scope["budget"] = Budget(self._admission)

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if size := len(message.get("body", b"")):
                received += size
                budget.hold(size)
            if size and received > limits.SMALL_BYTES:
                _check_body(scope, received)
                budget.check()
            return message

        async def in_pieces(message: Message) -> None:
            """So that an answer counts as held until a slow client has taken it."""
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                budget.end_work()
            elif len(body := message.get("body", b"")) > _PIECE:
                budget.hold(len(body))
                for start in range(0, len(body), _PIECE):
                    await send({**message, "body": body[start : start + _PIECE], "more_body": True})
                message = {**message, "body": b""}
            await send(message)

        try:
            return await (self._refusal(scope) or self._app)(scope, counted, in_pieces)
        finally:
            budget.end()
            self._metrics.count_request(scope["path"], status, time.perf_counter() - started)

    def _refusal(self, scope: Scope) -> Response | None:
        path, query = scope["path"], scope["query_string"]
        head = sum([len(name) + len(value) + 4 for name, value in scope["headers"]])
        if head + len(path) + len(query) > limits.MAX_HEAD_BYTES:
            return PlainTextResponse(limits.HEAD_TOO_LONG, 400)
        if path.endswith("/") and path[:-1] in self._paths:
            # Relative, since only a proxy knows the sub-path under which it serves us.
            there = "../" + path[:-1].rpartition("/")[2]
            return RedirectResponse(f"{there}?{query.decode('latin-1')}" if query else there)
        if self._token and not is_open(path) and not _has_token(scope, self._token):
            detail = "Send the server's token as the header 'Authorization: Bearer <token>'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if path.startswith("/review/") and scope["method"] != "GET":
            reason = _why_not_write(Headers(scope=scope), has_token=bool(self._token))
            return JSONResponse({"detail": reason}, 403) if reason else None
        return None


def _check_body(scope: Scope, received: int) -> None:
    most = limits.MAX_OPEN_BODY_BYTES if is_open(scope["path"]) else limits.MAX_BODY_BYTES
    if max(received, int(Headers(scope=scope).get("content-length", 0))) > most:
        raise HTTPException(413, f"The body is larger than {most // 2**20} MB.")


def _has_token(scope: Scope, token: str) -> bool:
    scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
    matches = hmac.compare_digest(offered.strip().encode("latin-1"), token.encode())
    return matches and scheme.lower() == "bearer"


def _why_not_write(headers: Headers, *, has_token: bool) -> str | None:
    host, origin = headers.get("host", ""), headers.get("origin")
    if site := headers.get("sec-fetch-site"):
        is_own_page = site == "same-origin"
    else:  # A proxy may have changed the host, but no other site can send the token.
        is_own_page = has_token or origin is None or origin.partition("://")[2] == host
    if not is_own_page:
        return "Only this server's own page may do that."
    # Another site's form cannot send JSON, and its script would have to ask first.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return "Send this as JSON, with the header 'Content-Type: application/json'."
    # Another site may point its own name at this machine, and so pass for the same origin.
    if not has_token and _host_name(host) not in _THIS_MACHINE:
        return "Open this page on the server's own machine, or start the server with a token."
    return None


def _host_name(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
