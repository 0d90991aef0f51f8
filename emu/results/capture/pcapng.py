"""The blocks of a pcapng file. InfiniBand goes in ERF records, which Wireshark reads."""

import struct
from typing import Final

from mypy_extensions import i64

from protocols.wire.packet import CREDIT_PACKET_BYTES

_SECTION: Final = 0x0A0D0D0A
_INTERFACE: Final = 1
_ENHANCED_PACKET: Final = 6
_BYTE_ORDER_MAGIC: Final = 0x1A2B3C4D
_LINK_ETHERNET: Final = 1
_LINK_ERF: Final = 197

_OPTION_FLAGS: Final = 2
_OPTION_NAME: Final = 2
_OPTION_DESCRIPTION: Final = 3
_OPTION_APPLICATION: Final = 4
_OPTION_RESOLUTION: Final = 9
_NANOSECONDS: Final = b"\x09"
_INBOUND: Final = 1
_OUTBOUND: Final = 2

_ERF_INFINIBAND: Final = 21
_ERF_INFINIBAND_LINK: Final = 25
_ERF_VARYING_LENGTH: Final = 0x04
_ERF_HEADER_BYTES: Final = 16
# Wireshark 4.0 reads a flow control packet as an LRH and a GRH first, and calls less malformed.
_ERF_LINK_BYTES: Final = 48

_HEAD_AND_TAIL_BYTES: Final = 44
_NS_PER_SECOND: Final = 1_000_000_000


def section_header() -> bytes:
    body = struct.pack("<IHHq", _BYTE_ORDER_MAGIC, 1, 0, -1)
    return _block(_SECTION, body + _options({_OPTION_APPLICATION: b"rdmalab"}))


def interface_description(name: str, description: str, infiniband: bool) -> bytes:
    options = {
        _OPTION_NAME: name.encode(),
        _OPTION_DESCRIPTION: description.encode(),
        _OPTION_RESOLUTION: _NANOSECONDS,
    }
    body = struct.pack("<HHI", _LINK_ERF if infiniband else _LINK_ETHERNET, 0, 0)
    return _block(_INTERFACE, body + _options(options))


class PacketBlocks:
    """Makes the blocks of frames of one length. All that they share is packed beforehand."""

    def __init__(self, length: int, kept: int, infiniband: bool) -> None:
        """Each holds the first `kept` bytes of its frame."""
        self._infiniband = infiniband
        self._erf_fields = b""
        held, layout = kept, f"{kept}s"
        if infiniband:
            kind = _ERF_INFINIBAND
            if length == CREDIT_PACKET_BYTES:
                kind, length, kept = _ERF_INFINIBAND_LINK, _ERF_LINK_BYTES, _ERF_LINK_BYTES
            padded = length + 7 & ~7
            kept = kept & ~7 if kept < length else padded
            held, layout = _ERF_HEADER_BYTES + kept, f"II8s{kept}s"
            self._erf_fields = struct.pack(">BBHHH", kind, _ERF_VARYING_LENGTH, held, 0, length)
            length = _ERF_HEADER_BYTES + padded
        padding = -held & 3
        total = _HEAD_AND_TAIL_BYTES + held + padding
        self._head = struct.pack("<II", _ENHANCED_PACKET, total)
        self._lengths = struct.pack("<II", held, length)
        self._inbound = struct.pack("<HHIII", _OPTION_FLAGS, 4, _INBOUND, 0, total)
        self._outbound = struct.pack("<HHIII", _OPTION_FLAGS, 4, _OUTBOUND, 0, total)
        # This cuts a frame to its room, or fills the room with zeros.
        self._pack = struct.Struct(f"<8sIII8s{layout}{padding}x16s").pack

    def make(self, interface: i64, time_ns: i64, data: bytes, outbound: bool) -> bytes:
        high, low = time_ns >> 32, time_ns & 0xFFFFFFFF
        tail = self._outbound if outbound else self._inbound
        if not self._infiniband:
            return self._pack(self._head, interface, high, low, self._lengths, data, tail)
        # Rounded up, so that readers who truncate and readers who round get the same nanosecond.
        fraction = ((time_ns % _NS_PER_SECOND << 32) + _NS_PER_SECOND - 1) // _NS_PER_SECOND
        return self._pack(
            self._head,
            interface,
            high,
            low,
            self._lengths,
            fraction,
            time_ns // _NS_PER_SECOND,
            self._erf_fields,
            data,
            tail,
        )


def _block(kind: int, body: bytes) -> bytes:
    total = len(body) + 12
    return struct.pack("<II", kind, total) + body + struct.pack("<I", total)


def _options(options: dict[int, bytes]) -> bytes:
    encoded = [
        struct.pack("<HH", code, len(value)) + value + bytes(-len(value) & 3)
        for code, value in options.items()
    ]
    return b"".join(encoded) + bytes(4)
