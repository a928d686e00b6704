"""uvicorn's HTTP, with time-outs for slow clients, and a cap that spares the others."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from puelvis.serving import limits

_MAX_PIPELINED = 100


class Connection(HttpToolsProtocol):
    """A client has some seconds of patience, and earns them back by sending or reading."""

    _due: float

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_bytes = 0
        self._renew()
        self._timer = self.loop.call_later(1, self._check)
        if len(self.connections) > limits.MAX_CONNECTIONS:
            # Refusing the newcomer would let idle connections shut everyone out.
            others: set[Any] = self.connections
            slowest = min(filter(Connection._is_awaited, others), key=lambda other: other._due)
            others.discard(slowest)
            slowest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        earned = len(data) / limits.LEAST_BYTES_A_SECOND
        self._due = min(self._due + earned, time.monotonic() + limits.PATIENCE_SECONDS)
        if self.cycle is None or not self.cycle.more_body:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > limits.MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The URL and headers are too long. POST takes long lists.")
        elif len(self.pipeline) > _MAX_PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        self._renew()
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._renew()
        super().resume_writing()

    def shutdown(self) -> None:
        self.loop.call_later(limits.SHUTDOWN_SECONDS, self.transport.abort)
        super().shutdown()

    def _renew(self) -> None:
        self._due = time.monotonic() + limits.PATIENCE_SECONDS

    def _is_awaited(self) -> bool:
        """Whether the next move is the client's."""
        cycle = self.cycle
        return cycle is None or cycle.more_body or cycle.response_complete or self.flow.write_paused

    def _check(self) -> None:
        self._timer = self.loop.call_later(1, self._check)
        if not self._is_awaited():
            self._renew()
        elif time.monotonic() > self._due:
            self.transport.abort()
