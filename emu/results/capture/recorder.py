"""Writes one capture file for each watched node, in order of time."""

from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import Final

from mypy_extensions import i64

from emu.engine.events import Engine
from emu.fabric.hooks import Tap
from emu.fabric.port import Port
from emu.results.capture import pcapng
from protocols.clock import NANOSECOND, NEVER
from protocols.wire.codec import WHOLE

HEADERS_ONLY_BYTES: Final = 128
# Small batches stay in the cache, but each costs an opening of every file.
_FLUSH_BYTES_A_FILE: Final = 64 * 2**10
_MOST_FLUSH_BYTES: Final = 16 * 2**20
# SMPs and other control frames are few and small, so they are never cut.
_ALWAYS_WHOLE_BYTES: Final = 290


class _NodeFile:
    def __init__(self, path: Path) -> None:
        self._path = str(path)
        # What has yet to be written, in order of time.
        self._times: list[int] = []
        self._blocks: list[bytes] = []

    def add(self, time: int, block: bytes) -> None:
        times = self._times
        if not times or times[-1] <= time:
            times.append(time)
            self._blocks.append(block)
        else:
            place = bisect_right(times, time)
            times.insert(place, time)
            self._blocks.insert(place, block)

    def write_before(self, time: int) -> None:
        if count := bisect_left(self._times, time):
            # Opened for each batch, since a fabric may have more nodes than a process has files.
            with open(self._path, "ab") as file:  # noqa: PTH123
                file.write(b"".join(self._blocks[:count]))
            del self._times[:count], self._blocks[:count]


class _PortTap(Tap):
    def __init__(self, recorder: "Recorder", file: _NodeFile, interface: i64) -> None:
        self._recorder = recorder
        self._file = file
        self._interface = interface

    def needed_bytes(self) -> i64:
        snap_length = self._recorder.snap_length
        return i64(WHOLE) if snap_length is None else max(snap_length, _ALWAYS_WHOLE_BYTES)

    def record(self, first_bit: int, data: bytes, length: int, outbound: bool) -> None:
        blocks = self._recorder.blocks_for(length)
        block = blocks.make(self._interface, first_bit // NANOSECOND, data, outbound)
        self._file.add(first_bit, block)
        self._recorder.count(len(block))


class Recorder:
    """A frame is stamped at its first bit, but seen up to `lag` later, so writing trails by that.

    Frames are cut to `snap_length`, or to their headers once `budget_bytes` have been written.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        infiniband: bool,
        lag: int,
        snap_length: int | None,
        budget_bytes: int | None,
    ) -> None:
        self._engine = engine
        self._infiniband = infiniband
        self._lag = lag
        self._budget_bytes = budget_bytes
        self._files: list[_NodeFile] = []
        self._blocks: list[pcapng.PacketBlocks | None] = []  # by the length of the frame
        self._unflushed_bytes = 0
        self._flush_bytes = 0
        self._total_bytes = 0
        self.snap_length = snap_length

    def watch(self, ports: list[Port], path: Path) -> None:
        file = _NodeFile(path)
        self._files.append(file)
        self._flush_bytes = min(self._flush_bytes + _FLUSH_BYTES_A_FILE, _MOST_FLUSH_BYTES)
        header = pcapng.section_header()
        for interface, port in enumerate(ports):
            assert port.peer is not None
            _PortTap(self, file, interface).attach(port)
            header += pcapng.interface_description(
                port.label(), f"to {port.peer.label()}", self._infiniband
            )
        path.write_bytes(header)

    def blocks_for(self, length: int) -> pcapng.PacketBlocks:
        if length >= len(self._blocks):
            self._blocks += [None] * (length + 1 - len(self._blocks))
        if (blocks := self._blocks[length]) is None:
            kept = length
            if self.snap_length is not None and length > _ALWAYS_WHOLE_BYTES:
                kept = min(length, self.snap_length)
            blocks = self._blocks[length] = pcapng.PacketBlocks(length, kept, self._infiniband)
        return blocks

    def count(self, block_bytes: int) -> None:
        self._unflushed_bytes += block_bytes
        if self._unflushed_bytes >= self._flush_bytes:
            self._flush(self._engine.now - self._lag)

    def close(self) -> None:
        self._write_before(NEVER)

    def _flush(self, time: int) -> None:
        self._write_before(time)
        self._total_bytes += self._unflushed_bytes
        self._unflushed_bytes = 0
        if self._budget_bytes is not None and self._total_bytes > self._budget_bytes:
            self.snap_length, self._budget_bytes = HEADERS_ONLY_BYTES, None
            self._blocks.clear()

    def _write_before(self, time: int) -> None:
        for file in self._files:
            file.write_before(time)
