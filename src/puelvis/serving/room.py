"""Shares a worker between requests, so that large ones leave room for small ones.

A small request is answered at once, on the event loop: a thread would cost more than its picks.
Everything else waits in a lane of its kind.
"""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread
from starlette.exceptions import HTTPException

from puelvis.serving import limits

Result = TypeVar("Result")


def _busy() -> HTTPException:
    detail = "The server is busy with other large requests. Try again in a moment."
    return HTTPException(503, detail, {"Retry-After": "1"})


class Lane:
    """Lets a few in at a time, in order, and turns away what would make its queue too long."""

    def __init__(self, width: int) -> None:
        self._places, self._waiting = asyncio.Semaphore(width), 0

    async def enter(self) -> None:
        if self._waiting >= limits.MAX_WAITING:
            raise _busy()
        self._waiting += 1
        try:
            await self._places.acquire()
        finally:
            self._waiting -= 1

    def leave(self) -> None:
        self._places.release()

    async def run(self, work: Callable[[], Result]) -> Result:
        """Do the work in a thread."""
        await self.enter()
        try:
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
        finally:
            self.leave()


class Room:
    def __init__(self) -> None:
        self.large_requests = Lane(4)
        self.long_work = Lane(2)
        """For what cannot be cut into slices: a search, or one pair with very many photos."""
        self.files = Lane(4)
        """For finding a picture and reading its header."""
        self._small_pictures, self._large_pictures = Lane(2), Lane(1)
        self.held_bytes = 0
        self._slices = asyncio.Lock()

    def pictures(self, pixels: int) -> Lane:
        """The two lanes together bound the pixels that are being decoded."""
        return self._small_pictures if pixels <= limits.SMALL_PIXELS else self._large_pictures

    async def slice(self, work: Callable[[], Result]) -> Result:
        """Do a few milliseconds of a large request, then let every small one go first.

        In a thread it would hold them up far longer, as each waits for the interpreter many times.
        """
        async with self._slices:
            result = work()
            await asyncio.sleep(0)
        return result


class Visit:
    """What one request holds of the room."""

    def __init__(self, room: Room) -> None:
        self._room, self._bytes, self._has_turn = room, 0, False

    def hold(self, size: int) -> None:
        self._bytes += size
        self._room.held_bytes += size

    def check_room(self) -> None:
        if self._room.held_bytes > limits.MAX_HELD_BYTES:
            raise _busy()

    def received(self, size: int) -> None:
        self.hold(size)
        if self._bytes > limits.SMALL_BYTES:
            self.check_room()

    async def take_turn(self) -> None:
        """Wait to be one of the few large requests that are parsed and worked on."""
        if not self._has_turn:
            await self._room.large_requests.enter()
            self._has_turn = True
            self.check_room()

    def end_turn(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._room.large_requests.leave()

    def end(self) -> None:
        self.end_turn()
        self.hold(-self._bytes)
