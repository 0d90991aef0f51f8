"""pcapng files, with any number of sections and interfaces."""

import struct
from collections.abc import Iterator

import numpy as np

from rdmalab.analysis.capture.frames import Batch, Frames, Interface
from rdmalab.analysis.capture.records import (
    ENHANCED_PACKET_BLOCK,
    OBSOLETE_PACKET_BLOCK,
    SIMPLE_PACKET_BLOCK,
    walk_pcapng,
)
from rdmalab.analysis.capture.window import Window
from rdmalab.analysis.columns import FileBytes, Ints
from rdmalab.analysis.result import CaptureError
from rdmalab.analysis.wording import printable

MAGIC_NUMBER = b"\x0a\x0d\x0d\x0a"

_BYTE_ORDERS = {b"\x4d\x3c\x2b\x1a": "<", b"\x1a\x2b\x3c\x4d": ">"}
_INTERFACE_HEADER_BYTES = 16
_PACKET_HEADER_BYTES = 28
_SIMPLE_PACKET_HEADER_BYTES = 12
_MAX_NAME_BYTES = 200
_TRAILER_BYTES = 4
_IF_NAME, _IF_DESCRIPTION, _IF_SPEED, _IF_TSRESOL, _IF_TSOFFSET = 2, 3, 8, 9, 14
_LAST_SECOND = 2**32  # in 2106. Sums of later times would overflow
_EPB_FLAGS = 2
_MAX_PACKET_OPTIONS = 16


def read_pcapng(window: Window) -> Iterator[Batch]:
    interfaces: list[Interface] = []
    order, offset, is_first = "", 0, True
    while True:
        data, file = window.data, FileBytes(window.data)
        if data.startswith(MAGIC_NUMBER, offset):
            order, interfaces = _BYTE_ORDERS.get(data[offset + 8 : offset + 12], ""), []
        packets, interface_blocks, stop = walk_pcapng(data, offset, order == "<")
        if order and stop > offset:
            interfaces += [_read_interface(data, block, order) for block in interface_blocks]
            if packets or interface_blocks:
                blocks = np.array(packets, np.int64)
                yield Batch(file, interfaces, _read_packets(file, blocks, order, interfaces))
            offset, is_first = stop, False
        elif window.advance(offset):
            offset = 0
        elif is_first:
            raise CaptureError("the pcapng section header is cut off or damaged")
        else:
            return


def _read_interface(data: bytes, block: int, order: str) -> Interface:
    length, link_type = struct.unpack_from(order + "IH", data, block + 4)
    options = _options(data, block + _INTERFACE_HEADER_BYTES, block + length, order)
    resolution = (options.get(_IF_TSRESOL) or b"\x06")[0]
    ticks_per_second = 2 ** (resolution & 0x7F) if resolution & 0x80 else 10**resolution
    offset_seconds = _number(options.get(_IF_TSOFFSET, b""), order)
    if ticks_per_second >= 2**63 or abs(offset_seconds) >= 2**32:
        raise CaptureError("an interface block describes an impossible clock")
    return Interface(
        link_type,
        ticks_per_second,
        offset_seconds,
        name=_text(options.get(_IF_NAME, b"")),
        description=_text(options.get(_IF_DESCRIPTION, b"")),
        bits_per_second=max(_number(options.get(_IF_SPEED, b""), order), 0),
    )


def _number(value: bytes, order: str) -> int:
    return int(struct.unpack(order + "q", value)[0]) if len(value) == 8 else 0


def _options(data: bytes, offset: int, block_end: int, order: str) -> dict[int, bytes]:
    options = {}
    while offset + 4 <= block_end - _TRAILER_BYTES:
        code, length = struct.unpack_from(order + "HH", data, offset)
        options[code] = data[offset + 4 : min(offset + 4 + length, block_end)]
        offset += 4 + (length + 3 & ~3)
    return options


def _text(value: bytes) -> str:
    return printable(value[:_MAX_NAME_BYTES].decode(errors="replace"))


def _read_packets(file: FileBytes, blocks: Ints, order: str, interfaces: list[Interface]) -> Frames:
    words = np.frombuffer(file.data, order + "u4", len(file.data) // 4)  # blocks start on one
    kind, length, interface, high, low, captured = (
        words.take((blocks >> 2) + at, mode="clip").astype(np.int64) for at in range(6)
    )
    if len(blocks) and not interfaces:
        raise CaptureError("a pcapng section has packets but no interface block")
    start = blocks + _PACKET_HEADER_BYTES
    options_end = blocks + length - _TRAILER_BYTES
    if (kind != ENHANCED_PACKET_BLOCK).any():
        obsolete, simple = kind == OBSOLETE_PACKET_BLOCK, kind == SIMPLE_PACKET_BLOCK
        interface[obsolete] = file.read(blocks[obsolete] + 8, 2, order)
        # A simple block has the frame's length where the others name their interface, and no time.
        start[simple] = blocks[simple] + _SIMPLE_PACKET_HEADER_BYTES
        captured[simple] = np.clip(options_end - start, 0, interface)[simple]
        interface[simple] = high[simple] = low[simple] = 0
    readable = (interface < len(interfaces)) & (start + captured <= options_end)
    interface = np.where(readable, interface, 0)
    options = np.where(readable, start + (captured + 3 & ~3), options_end)
    return Frames(
        start=start,
        end=start + captured * readable,
        time_ns=_nanoseconds((high << 32 | low) * readable, interface, interfaces),
        interface=interface,
        direction=_directions(file, options, options_end, order),
    )


def _nanoseconds(ticks: Ints, interface: Ints, interfaces: list[Interface]) -> Ints:
    if all(each.ticks_per_second == 10**9 and not each.offset_seconds for each in interfaces):
        return np.clip(ticks, 0, _LAST_SECOND * 10**9)
    per_second = np.array([each.ticks_per_second for each in interfaces], np.int64)[interface]
    offset = np.array([each.offset_seconds for each in interfaces], np.int64)[interface]
    seconds, fraction = np.divmod(ticks, per_second)
    time_ns: Ints = np.clip(seconds + offset, 0, _LAST_SECOND) * 10**9
    return time_ns + np.rint(fraction * (1e9 / per_second)).astype(np.int64)


def _directions(file: FileBytes, options: Ints, end: Ints, order: str) -> Ints:
    """Steps through all packets' options at once, until each has shown its flags."""
    direction = np.zeros_like(options)
    rows = np.arange(len(options))
    for _ in range(_MAX_PACKET_OPTIONS):
        has_room = options + 8 <= end[rows]
        rows, options = rows[has_room], options[has_room]
        if not len(rows):
            break
        is_flags = file.read(options, 2, order) == _EPB_FLAGS
        direction[rows[is_flags]] = (file.read(options[is_flags] + 4, 4, order) & 3) % 3
        rows, options = rows[~is_flags], options[~is_flags]
        options = options + 4 + (file.read(options + 2, 2, order) + 3 & ~3)
    return direction
