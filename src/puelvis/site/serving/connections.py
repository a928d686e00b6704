"""Time-outs for slow clients, and a cap on connections that spares the others.

uvicorn has neither. So each connection is an asyncio protocol that passes everything on to
uvicorn's own, and learns from the ASGI messages whose move it is.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from puelvis.site.serving import limits

_MAX_UNREAD = 2**20
"""Bytes that may arrive ahead of the app's reading, such as further requests."""
_SEND_BUFFER = 2**17
"""Left alone, the kernel takes megabytes at once, and a slow reader then seems to stand still."""
_REFUSAL = (
    "HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n"
    f"content-length: {len(limits.HEAD_TOO_LONG)}\r\n\r\n{limits.HEAD_TOO_LONG}"
).encode()

_current: ContextVar["Connection"] = ContextVar("connection")
"""A request's task inherits this from the arrival of its bytes."""


class Connections:
    """Wraps an app, and holds the connections that it is served on."""

    def __init__(self, app: ASGIApp, is_stopping: Callable[[], bool]) -> None:
        self._app, self.is_stopping = app, is_stopping
        self.open: set[Connection] = set()

    def add(self, connection: "Connection") -> None:
        self.open.add(connection)
        if len(self.open) > limits.MAX_CONNECTIONS:
            # Refusing the newcomer would let idle connections shut everyone out.
            awaited = filter(Connection.is_awaited, self.open)
            min(awaited, key=lambda other: other.awaited_since).drop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        connection = _current.get()

        async def receiving() -> Message:
            connection.is_receiving = not connection.has_body
            message = await receive()
            connection.received(is_last=not message.get("more_body"))
            return message

        async def sending(message: Message) -> None:
            await send(message)
            connection.sent += len(message.get("body", b""))

        connection.begin()
        try:
            return await self._app(scope, receiving, sending)
        finally:
            connection.end()


class Connection(asyncio.Protocol):
    """A client has some seconds of patience, and earns them back by sending or reading."""

    def __init__(
        self, connections: Connections, http: Callable[..., asyncio.Protocol], **given: Any
    ) -> None:
        self._connections, self._http = connections, http(**given)
        self._loop = asyncio.get_running_loop()
        self._requests = self._unread = self.sent = self._taken = 0
        self._is_idle = self._is_refused = self.is_receiving = self.has_body = False
        self._last_moment = float("inf")
        self._allow(limits.PATIENCE_SECONDS)

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.Transport = transport
        own = transport.get_extra_info("socket")
        own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        self._http.connection_made(transport)
        self._timer = self._loop.call_later(1, self._check)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._connections.open.discard(self)
        self._http.connection_lost(exc)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle, self._unread = False, 0
            self._allow(limits.PATIENCE_SECONDS)
        self._earn(len(data), limits.PATIENCE_SECONDS)
        if self._is_refused:
            return
        self._unread += len(data)
        _current.set(self)
        self._http.data_received(data)
        if self._unread > limits.MAX_HEAD_BYTES:  # Later, since a request may be about to begin.
            self._loop.call_soon(self._check_unread)

    def begin(self) -> None:
        self._requests += 1
        self._is_idle = self.has_body = False

    def received(self, *, is_last: bool) -> None:
        self.is_receiving, self.has_body = False, is_last
        if not is_last:
            self._unread = 0

    def end(self) -> None:
        self._requests -= 1
        self._is_idle = not self._requests
        self._allow(limits.KEEP_ALIVE_SECONDS)

    def is_awaited(self) -> bool:
        """Whether the next move is the client's."""
        return (
            not self._requests or self.is_receiving or self._transport.get_write_buffer_size() > 0
        )

    def drop(self) -> None:
        self._connections.open.discard(self)
        self._transport.abort()

    def _allow(self, seconds: float) -> None:
        self.awaited_since = time.monotonic()
        self._deadline = self.awaited_since + seconds

    def _earn(self, size: int, most: float) -> None:
        earned = min(self._deadline + size / limits.LEAST_BYTES_A_SECOND, time.monotonic() + most)
        self._deadline = max(self._deadline, earned)

    def _check_unread(self) -> None:
        if self._is_idle or self._is_refused or self._transport.is_closing():
            return
        if self._requests and self._unread > _MAX_UNREAD:
            self.drop()
        elif not self._requests and self._unread > limits.MAX_HEAD_BYTES:
            # Closing while the client still sends would reset the connection, answer and all.
            self._is_refused = True
            self._transport.write(_REFUSAL)
            self._transport.write_eof()

    def _check(self) -> None:
        self._timer, now = self._loop.call_later(1, self._check), time.monotonic()
        if self._connections.is_stopping():
            self._last_moment = min(self._last_moment, now + limits.SHUTDOWN_SECONDS - 1)
        if not self.is_awaited():
            self._allow(limits.PATIENCE_SECONDS)
        taken = self.sent - self._transport.get_write_buffer_size()
        if taken < self.sent:
            self._earn(max(taken - self._taken, 0), limits.READING_PATIENCE_SECONDS)
        self._taken = taken
        if now >= min(self._deadline, self._last_moment):
            self.drop()
