"""What every request passes first: who may ask it, how large it may be, and the metrics."""

import hmac
import time
from collections.abc import Collection
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from puelvis.core.network import host_name, is_address, is_loopback
from puelvis.site.serving import limits
from puelvis.site.serving.admission import Budget
from puelvis.site.serving.state import AppState

_OPEN = frozenset(("/", "/item", "/review", "/events", "/health", "/docs", "/openapi.json"))
_OPEN_FOLDERS = ("/photos/", "/static/", "/docs/")
_NAME_A_HOST = (b"host", b"x-forwarded-host", b"x-forwarded-for")
_NO_STORE = (b"cache-control", b"no-store")
_PIECE = 2**16


def is_open(path: str) -> bool:
    """Whether it needs no token. Photos' URLs and impressions' ids are signed instead."""
    return path in _OPEN or path.startswith(_OPEN_FOLDERS)


class CrossOrigin:
    """Any site's page may report a click, the named sites' may ask, and none may review."""

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        self._plain = app
        # A beacon carries credentials, and browsers then refuse the origin "*". We use no cookies.
        self._for_all = CORSMiddleware(
            app, (), ["POST"], ["Authorization"], allow_credentials=True, allow_origin_regex=".*"
        )
        named = CORSMiddleware(app, origins, ["GET", "HEAD", "POST"], ["Authorization"])
        self._for_named = named if origins else app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        app = self._plain if path.startswith("/review") else self._for_named
        await (self._for_all if path == "/events" else app)(scope, receive, send)


class Middleware:
    def __init__(self, app: ASGIApp, paths: Collection[str], state: AppState) -> None:
        self._app, self._paths, self._token = app, paths, state.options.token
        self._hosts = tuple(state.options.allow_host)
        self._admission, self._metrics = state.admission, state.metrics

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
                if _NO_STORE[0] not in dict(headers := message["headers"]):
                    message["headers"] = [*headers, _NO_STORE]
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
        if not self._token and (stranger := self._foreign_host(scope)):
            detail = (
                f"Without a token, this server does not answer {stranger[:100]!r}. Start it with "
                "PUELVIS_TOKEN, or with --allow-host."
            )
            return JSONResponse({"detail": detail}, 403)
        if path.endswith("/") and path[:-1] in self._paths:
            # Relative, since only a proxy knows the sub-path under which it serves us.
            there = "../" + path[:-1].rpartition("/")[2]
            return RedirectResponse(f"{there}?{query.decode('latin-1')}" if query else there)
        if self._token and not is_open(path) and not has_token(scope, self._token):
            detail = "Send the server's token as the header 'Authorization: Bearer <token>'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if path.startswith("/review/") and scope["method"] != "GET":
            reason = _why_not_write(Headers(scope=scope), is_guarded=bool(self._token))
            return JSONResponse({"detail": reason}, 403) if reason else None
        return None

    def _foreign_host(self, scope: Scope) -> str | None:
        """Another site may point its own name at this machine, and a proxy may publish the port."""
        for header, value in scope["headers"]:
            if header in _NAME_A_HOST and not _is_allowed(value, self._hosts):
                return value.decode("latin-1")
        return None


@lru_cache(maxsize=64)
def _is_allowed(hosts: bytes, allowed: tuple[str, ...]) -> bool:
    """Once any name is allowed, so is an address: health checks use one, and no site can own it."""
    return "*" in allowed or all(
        is_loopback(name) or name in allowed or (bool(allowed) and is_address(name))
        for name in map(host_name, hosts.decode("latin-1").split(","))
    )


def _check_body(scope: Scope, received: int) -> None:
    most = limits.MAX_OPEN_BODY_BYTES if is_open(scope["path"]) else limits.MAX_BODY_BYTES
    if max(received, int(Headers(scope=scope).get("content-length", 0))) > most:
        raise HTTPException(413, f"The body is larger than {most // 2**20} MB.")


def has_token(scope: Scope, token: str) -> bool:
    scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
    matches = hmac.compare_digest(offered.strip().encode("latin-1"), token.encode())
    return matches and scheme.lower() == "bearer"


def _why_not_write(headers: Headers, *, is_guarded: bool) -> str | None:
    host, origin = headers.get("host", ""), headers.get("origin")
    if site := headers.get("sec-fetch-site"):
        is_own_page = site == "same-origin"
    else:  # A proxy may have changed the host, but no other site can send the token.
        is_own_page = is_guarded or origin is None or origin.partition("://")[2] == host
    if not is_own_page:
        return "Only this server's own page may do that."
    # Another site's form cannot send JSON, and its script would have to ask first.
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return "Send this as JSON, with the header 'Content-Type: application/json'."
    if not is_guarded and not is_loopback(host_name(host)):
        return "Open this page on the server's own machine, or start the server with a token."
    return None
