"""A NIC's reads and writes of a program's memory."""

from collections import deque
from collections.abc import Sequence
from itertools import starmap
from typing import Any

from emu.nic.nic import Nic
from emu.workloads.commands.linux import Memory
from emu.workloads.commands.scheduler import Scheduler
from protocols.clock import NEVER

Segments = Sequence[tuple[int, int]]  # each an address and a length

_MOST_CROSSING = 256
_READ_AHEAD_BYTES = 65536


def _store(memory: Memory, address: int, data: bytes) -> None:
    try:
        memory.write(address, data)
    except OSError:
        return


def _overlay(data: bytearray, address: int, newer: bytes | bytearray, at: int) -> None:
    """Copies the part of `newer`, which starts at `at`, that has the same addresses."""
    start, end = max(at, address), min(at + len(newer), address + len(data))
    if start < end:
        data[start - address : end - address] = newer[start - at : end - at]


class PeerWrites:
    """What peers have written to a host, and is not yet in its memory.

    There is one line for all of its NICs and processes, since they may register the same pages.
    """

    def __init__(self, nic: Nic, scheduler: Scheduler) -> None:
        self._host, self._engine, self._done_at = nic.name, nic.engine, nic.host.write_done_at
        self._scheduler = scheduler
        # When each arrived and is due, where it goes, and its data.
        self.crossing = deque[tuple[int, int, Memory, int, bytes]]()

    def add(self, memory: Memory, address: int, data: bytes) -> None:
        now, crossing = self._engine.now, self.crossing
        crossing.append((now, self._done_at(now, len(data)), memory, address, data))
        if len(crossing) == 1:
            self._scheduler.expect_writes(self._host, self)
        elif not len(crossing) % _MOST_CROSSING:
            self.land()

    def amend(self, memory: Memory, address: int, newer: bytes) -> None:
        """So that none of them undoes a later write when it lands."""
        end = address + len(newer)
        for index, (arrived, due, own, at, data) in enumerate(list(self.crossing)):
            if own is memory and at < end and address < at + len(data):
                amended = bytearray(data)
                _overlay(amended, at, newer, address)
                self.crossing[index] = arrived, due, own, at, bytes(amended)

    @property
    def due(self) -> int:
        return self.crossing[0][1] if self.crossing else NEVER

    def land(self, before_completion: bool = False) -> None:
        """Stores what is due. A completion does not overtake a write, even a longer one."""
        crossing, now = self.crossing, self._engine.now
        runs: list[tuple[Memory, int, list[bytes]]] = []  # of writes that follow each other
        last, end = None, -1
        while crossing and (
            crossing[0][1] <= now or (before_completion and self._done_at(crossing[0][0], 0) <= now)
        ):
            _, _, memory, address, data = crossing.popleft()
            if address != end or memory is not last:
                pieces: list[bytes] = []
                runs.append((memory, address, pieces))
            pieces.append(data)
            last, end = memory, address + len(data)
        if not runs:
            return
        # A benchmark writes one buffer again and again, and nobody can see it in between.
        latest = {
            (memory, start, sum(map(len, pieces))): at
            for at, (memory, start, pieces) in enumerate(runs)
        }
        for memory, start, pieces in map(runs.__getitem__, sorted(latest.values())):
            _store(memory, start, b"".join(pieces))
        self._scheduler.wake_idle(self._host)


class Dma:
    """Pages are not pinned. What the program has unmapped reads as zeros, and takes no writes."""

    def __init__(self, memory: Memory, peer_writes: PeerWrites) -> None:
        self._memory = memory
        self.peer_writes, self._crossing = peer_writes, peer_writes.crossing

    def read(self, address: int, length: int) -> bytearray:
        """It does not overtake a peer's write."""
        if self._crossing:
            self.peer_writes.land()
        data = bytearray(length)
        self._memory.read_into(data, address)
        for _, _, memory, at, written in self._crossing:
            if memory is self._memory:
                _overlay(data, address, written, at)
        return data

    def write(self, address: int, data: bytes) -> None:
        """For a buffer that the program may not look at until its completion."""
        if self._crossing:
            self.peer_writes.land()
            self.peer_writes.amend(self._memory, address, data)
        _store(self._memory, address, data)

    def write_for_peer(self, address: int, data: bytes) -> None:
        """The program may be watching this memory, so it must not see the data early."""
        self.peer_writes.add(self._memory, address, data)


class Mapped(bytearray):
    """A work request's buffers. It stands for a bytearray, which the model touches by slices."""

    def __init__(self, dma: Dma, segments: Segments) -> None:
        self._dma = dma
        self._segments = segments
        self._start, self._ahead = 0, bytearray()  # a send's data may not change until it completes

    def _pieces(self, start: int, length: int) -> Segments:
        pieces = []
        for address, size in self._segments:
            if start < size and length:
                pieces.append((address + start, min(size - start, length)))
                length -= pieces[-1][1]
            start = max(start - size, 0)
        return pieces

    def __getitem__(self, span: Any) -> Any:
        start, stop = span.start - self._start, span.stop - self._start
        if start < 0 or stop > len(self._ahead):
            parts = list(starmap(self._dma.read, self._pieces(span.start, _READ_AHEAD_BYTES)))
            self._ahead = parts[0] if len(parts) == 1 else bytearray().join(parts)
            self._start, start, stop = span.start, 0, stop - start
        return self._ahead[start:stop]

    def __setitem__(self, span: Any, data: Any) -> None:
        done = 0
        for address, length in self._pieces(span.start, len(data)):
            self._dma.write(address, data[done : done + length])
            done += length


class MappedRegion(bytearray):
    """Likewise, what peers read and write."""

    def __init__(self, dma: Dma, address: int) -> None:
        self._dma = dma
        self._address = address

    def __getitem__(self, span: Any) -> Any:
        return self._dma.read(self._address + span.start, span.stop - span.start)

    def __setitem__(self, span: Any, data: Any) -> None:
        self._dma.write_for_peer(self._address + span.start, data)
