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


class Dma:
    """Pages are not pinned. What the program has unmapped reads as zeros, and takes no writes."""

    def __init__(self, nic: Nic, memory: Memory, scheduler: Scheduler) -> None:
        self._nic, self._engine, self._done_at = nic, nic.engine, nic.host.write_done_at
        self._memory = memory
        self._scheduler = scheduler
        # Peers' writes that are not yet in memory: when each arrived, is due, its address and data.
        self._crossing = deque[tuple[int, int, int, bytes]]()

    def read(self, address: int, length: int) -> bytearray:
        data = bytearray(length)
        self._memory.read_into(data, address)
        if self._crossing:
            self._add_crossing(address, data)
        return data

    def _add_crossing(self, address: int, data: bytearray) -> None:
        """A read does not overtake a write."""
        limit = address + len(data)
        for _, _, at, written in self._crossing:
            if at < limit and address < at + len(written):
                start, end = max(at, address), min(at + len(written), limit)
                data[start - address : end - address] = written[start - at : end - at]

    def write(self, address: int, data: bytes) -> None:
        """For a buffer that the program may not look at until its completion."""
        if self._crossing:
            self.land()
        self._write(address, data)

    def _write(self, address: int, data: bytes) -> None:
        try:
            self._memory.write(address, data)
        except OSError:
            return

    def write_for_peer(self, address: int, data: bytes) -> None:
        """The program may be watching this memory, so it must not see the data early."""
        now, crossing = self._engine.now, self._crossing
        crossing.append((now, self._done_at(now, len(data)), address, data))
        if len(crossing) == 1:
            self._scheduler.expect_writes(self._nic.name, self)
        elif not len(crossing) % _MOST_CROSSING:
            self.land()

    @property
    def due(self) -> int:
        return self._crossing[0][1] if self._crossing else NEVER

    def land(self, before_completion: bool = False) -> None:
        """Stores what is due. A completion does not overtake a write, even a longer one."""
        crossing, now = self._crossing, self._engine.now
        runs: list[tuple[int, list[bytes]]] = []  # of writes that follow each other in memory
        end = -1
        while crossing and (
            crossing[0][1] <= now or (before_completion and self._done_at(crossing[0][0], 0) <= now)
        ):
            _, _, address, data = crossing.popleft()
            if address != end:
                pieces: list[bytes] = []
                runs.append((address, pieces))
            pieces.append(data)
            end = address + len(data)
        if not runs:
            return
        # A benchmark writes one buffer again and again, and nobody can see it in between.
        latest = {(start, sum(map(len, pieces))): at for at, (start, pieces) in enumerate(runs)}
        for start, pieces in map(runs.__getitem__, sorted(latest.values())):
            self._write(start, b"".join(pieces))
        self._scheduler.wake_idle(self._nic.name)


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
