"""Shares a worker between requests, so that large ones leave room for small ones.

A small request is answered on the event loop, in the order of arrival: a thread would cost more
than its picks. All other work waits for the threads of its kind, and ends when its client leaves.
"""

import asyncio
from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from puelvis.site.serving import limits

Result = TypeVar("Result")


def _busy() -> HTTPException:
    detail = "The server is busy with other large requests. Try again in a moment."
    return HTTPException(503, detail, {"Retry-After": "1"})


class Threads:
    """A few threads, and a bounded queue in the order of arrival."""

    def __init__(self, count: int) -> None:
        self._limiter = CapacityLimiter(count)

    async def run(self, work: Callable[[], Result], *, is_admitted: bool = False) -> Result:
        """A full queue refuses new work, but not the next slice of work that was admitted."""
        if not is_admitted and self._limiter.statistics().tasks_waiting >= limits.MAX_WAITING:
            raise _busy()
        return await to_thread.run_sync(work, limiter=self._limiter, abandon_on_cancel=True)


class Admission:
    """Each kind of work has its own threads, so that none can hold up another."""

    def __init__(self) -> None:
        self.picks = Threads(2)
        self.words = Threads(1)
        self.lists = Threads(2)
        """For searching ids, and for the editors' pairs and choices."""
        self.files = Threads(4)
        """For finding a picture and reading its header."""
        self.pictures, self.uploads, self.large_pictures = Threads(2), Threads(1), Threads(1)
        """Together they bound the pixels that are being decoded."""
        self.weights = Threads(limits.MAX_WAITING)
        """These only wait for a download, and briefly."""
        self.huge_requests = asyncio.Semaphore(limits.MAX_HUGE_REQUESTS)
        self.waiting = self.held_bytes = 0


class Budget:
    """What one request holds of its worker's memory."""

    def __init__(self, admission: Admission) -> None:
        self._admission, self._bytes, self._is_huge = admission, 0, False

    def hold(self, size: int) -> None:
        self._bytes += size
        self._admission.held_bytes += size

    def check(self) -> None:
        if self._bytes > limits.SMALL_BYTES and self._admission.held_bytes > limits.MAX_HELD_BYTES:
            raise _busy()

    async def admit_huge(self) -> None:
        """Wait to be one of the few requests whose parsed body or picks may fill much memory."""
        admission = self._admission
        if self._is_huge:
            return
        if admission.waiting >= limits.MAX_WAITING:
            raise _busy()
        admission.waiting += 1
        try:
            self._is_huge = await admission.huge_requests.acquire()
        finally:
            admission.waiting -= 1
        if admission.held_bytes > limits.MAX_HELD_BYTES:
            raise _busy()

    def end_work(self) -> None:
        if self._is_huge:
            self._is_huge = False
            self._admission.huge_requests.release()

    def end(self) -> None:
        self.end_work()
        self.hold(-self._bytes)


async def take_turn() -> None:
    """Let the event loop poll its sockets between any two pages.

    It accepts one new connection at each poll. If it answered all waiting pages between two polls,
    new clients would wait far longer than connected ones.
    """
    loop = asyncio.get_running_loop()
    await (turn := _turn_lock(loop)).acquire()
    loop.call_soon(turn.release)


@lru_cache(maxsize=8)
def _turn_lock(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def while_connected(request: Request, work: Coroutine[Any, Any, Result]) -> Result:
    """Await the work, and cancel it if the client leaves. Read the request's body first."""

    async def until_it_leaves() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.create_task(work), asyncio.create_task(until_it_leaves())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise leaving.exception() or ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
