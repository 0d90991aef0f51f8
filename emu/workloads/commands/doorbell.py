"""Sends that a process posts without stopping, which halves the turns of a stream of messages.

The library accepts a request by itself only if it cannot be refused: it has the shape of the last
one, and its queue has room. It leaves it in the turn's page, and we post it at the time it bears.
"""

import mmap
import struct
from collections import deque
from collections.abc import Callable
from typing import Final, Protocol

from emu.engine.events import Engine, Timer
from protocols.clock import NEVER

# `struct doorbell` of rdmalab.h, and where `struct turn` has it.
_START: Final = 48
_OFFER: Final = struct.Struct("QQ")
_WORD: Final = struct.Struct("Q")
_POST: Final = struct.Struct("QQ")
_USED: Final = _START + 16
_POSTS: Final = _START + 24


class SendQueue(Protocol):
    handle: int

    def room_once_polled(self) -> int: ...
    def post_accepted(self, batch: bytes) -> None: ...


class Doorbell:
    def __init__(self, engine: Engine, turn: mmap.mmap, time_of: Callable[[int], int]) -> None:
        self._engine, self._turn, self._time_of = engine, turn, time_of
        self.queue: SendQueue | None = None  # the one that the process last posted to
        self._posts = deque[tuple[int, SendQueue, bytes]]()
        self._timer = Timer(engine, self._post_due)

    def open(self) -> None:
        """For one turn. No other thread may run in it, or use the queue before the posts do."""
        if (queue := self.queue) is not None:
            _OFFER.pack_into(self._turn, _START, queue.handle, queue.room_once_polled())

    def close(self, began: int) -> None:
        """`began` is what the process's clock said when it was opened."""
        if (queue := self.queue) is None:
            return
        _OFFER.pack_into(self._turn, _START, 0, 0)
        at, end = _POSTS, _POSTS + _WORD.unpack_from(self._turn, _USED)[0]
        _WORD.pack_into(self._turn, _USED, 0)
        while at < end:
            clock, length = _POST.unpack_from(self._turn, at)
            at += _POST.size
            time = self._engine.now if clock == began else self._time_of(clock)
            self._posts.append((time, queue, self._turn[at : at + length]))
            at += length
        self._post_due()

    def flush(self) -> None:
        """No call of the process may overtake them."""
        self._post_until(NEVER)

    def _post_due(self) -> None:
        self._post_until(self._engine.now)

    def _post_until(self, time: int) -> None:
        while self._posts and self._posts[0][0] <= time:
            _, queue, batch = self._posts.popleft()
            queue.post_accepted(batch)
        if self._posts:
            self._timer.arm(self._posts[0][0])
