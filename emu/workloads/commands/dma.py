"""A NIC's reads and writes of a program's memory."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Final

from mypy_extensions import mypyc_attr

from emu.nic.nic import Nic
from emu.workloads.commands.linux import Memory
from emu.workloads.commands.scheduler import Scheduler
from protocols.clock import NEVER

Segments = Sequence[tuple[int, int]]  # each an address and a length

_MOST_CROSSING: Final = 256
_READ_AHEAD_BYTES: Final = 65536


def _store(memory: Memory, address: int, data: bytes) -> None:
    try:
        memory.write(address, data)
    except OSError:
        return


def _overlaid(data: bytes, address: int, newer: bytes, at: int) -> bytes:
    """With the part of `newer`, which starts at `at`, that has the same addresses."""
    start, end = max(at, address), min(at + len(newer), address + len(data))
    if start >= end:
        return data
    return data[: start - address] + newer[start - at : end - at] + data[end - address :]


class _Write:
    def __init__(self, arrived: int, due: int, memory: Memory, address: int, data: bytes) -> None:
        self.arrived, self.due = arrived, due
        self.memory, self.address, self.data = memory, address, data


class _Run:
    """Of writes that follow each other."""

    def __init__(self, memory: Memory, start: int) -> None:
        self.memory, self.start, self.end = memory, start, start
        self.pieces: list[bytes] = []


class PeerWrites:
    """What peers have written to a host, and is not yet in its memory.

    There is one line for all of its NICs and processes, since they may register the same pages.
    """

    def __init__(self, nic: Nic, scheduler: Scheduler) -> None:
        self._nic, self._scheduler = nic, scheduler
        self.crossing = deque[_Write]()

    def add(self, memory: Memory, address: int, data: bytes) -> None:
        now, crossing = self._nic.engine.now, self.crossing
        due = self._nic.host.write_done_at(now, len(data))
        crossing.append(_Write(now, due, memory, address, data))
        if len(crossing) == 1:
            self._scheduler.expect_writes(self._nic.name, self)
        elif not len(crossing) % _MOST_CROSSING:
            self.land()

    def amend(self, memory: Memory, address: int, newer: bytes) -> None:
        """So that none of them undoes a later write when it lands."""
        for write in self.crossing:
            if write.memory is memory:
                write.data = _overlaid(write.data, write.address, newer, address)

    @property
    def due(self) -> int:
        return self.crossing[0].due if self.crossing else NEVER

    def land(self, before_completion: bool = False) -> None:
        """Stores what is due. A completion does not overtake a write, even a longer one."""
        crossing, now, host = self.crossing, self._nic.engine.now, self._nic.host
        runs: list[_Run] = []
        while crossing:
            write = crossing[0]
            if write.due > now and not (
                before_completion and host.write_done_at(write.arrived, 0) <= now
            ):
                break
            crossing.popleft()
            if not runs or runs[-1].end != write.address or runs[-1].memory is not write.memory:
                runs.append(_Run(write.memory, write.address))
            runs[-1].pieces.append(write.data)
            runs[-1].end += len(write.data)
        if not runs:
            return
        # A benchmark writes one buffer again and again, and nobody can see it in between.
        latest = {(run.memory, run.start, run.end): run for run in runs}
        for run in runs:
            if latest[run.memory, run.start, run.end] is run:
                _store(run.memory, run.start, b"".join(run.pieces))
        self._scheduler.wake_idle(self._nic.name)


class Dma:
    """Pages are not pinned. What the program has unmapped reads as zeros, and takes no writes."""

    def __init__(self, memory: Memory, peer_writes: PeerWrites) -> None:
        self._memory = memory
        self.peer_writes, self._crossing = peer_writes, peer_writes.crossing

    def read(self, address: int, length: int) -> bytes:
        """It does not overtake a peer's write."""
        if self._crossing:
            self.peer_writes.land()
        data = self._memory.read_mapped(address, length).ljust(length, b"\0")
        for write in self._crossing:
            if write.memory is self._memory:
                data = _overlaid(data, address, write.data, write.address)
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


class Buffers:
    """Those of a work request's scatter list."""

    def __init__(self, dma: Dma, segments: Segments) -> None:
        self._dma = dma
        self._segments = segments
        self._start, self._ahead = 0, b""  # a send's data may not change until it completes

    def _pieces(self, start: int, length: int) -> Segments:
        pieces = []
        for address, size in self._segments:
            if start < size and length:
                pieces.append((address + start, min(size - start, length)))
                length -= pieces[-1][1]
            start = max(start - size, 0)
        return pieces

    def read(self, start: int, stop: int) -> bytes:
        if start < self._start or stop > self._start + len(self._ahead):
            pieces = self._pieces(start, _READ_AHEAD_BYTES)
            self._ahead = b"".join([self._dma.read(address, length) for address, length in pieces])
            self._start = start
        return self._ahead[start - self._start : stop - self._start]

    def write(self, start: int, data: bytes) -> None:
        done = 0
        for address, length in self._pieces(start, len(data)):
            self._dma.write(address, data[done : done + length])
            done += length


@mypyc_attr(native_class=False)
class Mapped(bytearray):
    """It stands for a bytearray, which the model touches by slices."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers

    def __getitem__(self, span: Any) -> Any:
        return self._buffers.read(span.start, span.stop)

    def __setitem__(self, span: Any, data: Any) -> None:
        self._buffers.write(span.start, data)


@mypyc_attr(native_class=False)
class MappedRegion(bytearray):
    """Likewise, what peers read and write."""

    def __init__(self, dma: Dma, address: int) -> None:
        self._dma = dma
        self._address = address

    def __getitem__(self, span: Any) -> Any:
        start: int = span.start
        return bytearray(self._dma.read(self._address + start, span.stop - start))

    def __setitem__(self, span: Any, data: Any) -> None:
        start: int = span.start
        self._dma.write_for_peer(self._address + start, data)
