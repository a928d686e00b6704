"""Time-outs for slow clients, and a cap on connections that spares the others.

uvicorn has neither, so this extends its protocol. A connection learns from the ASGI messages
whether it is waiting for its client or for the app.
"""

import socket
import time
from typing import Any

from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from puelvis.site.serving import limits

_MAX_UNREAD = 2**20
"""Bytes that may arrive ahead of the app's reading, such as pipelined requests."""
_SEND_BUFFER = 2**17
"""By default the kernel buffers megabytes, and a slow reader then seems to make no progress."""
_REFUSAL = (
    "HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n"
    "cache-control: no-store\r\n"
    f"content-length: {len(limits.HEAD_TOO_LONG)}\r\n\r\n{limits.HEAD_TOO_LONG}"
).encode()


class Connection(HttpToolsProtocol):
    """A client has a deadline, which it extends by sending or reading at a minimum rate."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._app, self.app = self.app, self._watch_request
        self._requests = self._unread = self._sent = self._delivered = 0
        self._is_idle = self._is_refused = self._is_receiving = False
        self._set_deadline(limits.PATIENCE_SECONDS)

    def connection_made(self, transport: Any) -> None:
        own = transport.get_extra_info("socket")
        own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        super().connection_made(transport)
        self._timer = self.loop.call_later(1, self._check_deadline)
        if len(self.connections) > limits.MAX_CONNECTIONS:
            # Refusing the newcomer would let idle connections shut everyone out.
            waiting = [c for c in self.connections if isinstance(c, Connection) and c._is_awaited()]
            min(waiting, key=lambda other: other._awaited_since)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self.loop.call_later(limits.SHUTDOWN_SECONDS, self._drop)
        super().shutdown()

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self._is_idle, self._unread = False, 0
            self._set_deadline(limits.PATIENCE_SECONDS)
        self._extend_deadline(len(data), limits.PATIENCE_SECONDS)
        if self._is_refused:
            return
        self._unread += len(data)
        super().data_received(data)
        if self._unread > limits.MAX_HEAD_BYTES:  # Later, since a request may be about to begin.
            self.loop.call_soon(self._check_unread)

    async def _watch_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_body = False

        async def receiving() -> Message:
            nonlocal has_body
            self._is_receiving = not has_body
            message = await receive()
            self._is_receiving, has_body = False, not message.get("more_body")
            if not has_body:
                self._unread = 0
            return message

        async def sending(message: Message) -> None:
            await send(message)
            self._sent += len(message.get("body", b""))

        self._requests += 1
        self._is_idle = False
        try:
            await self._app(scope, receiving, sending)
        finally:
            self._requests -= 1
            self._is_idle = not self._requests
            self._set_deadline(limits.KEEP_ALIVE_SECONDS)

    def _is_awaited(self) -> bool:
        """Whether the server is waiting for the client to send or to read."""
        return (
            not self._requests or self._is_receiving or self.transport.get_write_buffer_size() > 0
        )

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()

    def _set_deadline(self, seconds: float) -> None:
        self._awaited_since = time.monotonic()
        self._deadline = self._awaited_since + seconds

    def _extend_deadline(self, size: int, most: float) -> None:
        earned = min(self._deadline + size / limits.LEAST_BYTES_A_SECOND, time.monotonic() + most)
        self._deadline = max(self._deadline, earned)

    def _check_unread(self) -> None:
        if self._is_idle or self._is_refused or self.transport.is_closing():
            return
        if self._requests and self._unread > _MAX_UNREAD:
            self._drop()
        elif not self._requests and self._unread > limits.MAX_HEAD_BYTES:
            # Closing while the client still sends would reset the connection and lose the answer.
            self._is_refused = True
            self.transport.write(_REFUSAL)
            self.transport.write_eof()

    def _check_deadline(self) -> None:
        self._timer = self.loop.call_later(1, self._check_deadline)
        if not self._is_awaited():
            self._set_deadline(limits.PATIENCE_SECONDS)
        delivered = self._sent - self.transport.get_write_buffer_size()
        if delivered < self._sent:
            progress = max(delivered - self._delivered, 0)
            self._extend_deadline(progress, limits.READING_PATIENCE_SECONDS)
        self._delivered = delivered
        if time.monotonic() >= self._deadline:
            self._drop()
