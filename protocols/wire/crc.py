"""InfiniBand's CRCs, as the bytes that follow what they cover."""

import zlib
from typing import Final

import anycrc
from mypy_extensions import i64

from protocols.wire.packet import (
    INFINIBAND,
    IPV4_BYTES,
    IPV6_BYTES,
    LRH_BYTES,
    ROCE_IPV4,
    ROCE_IPV6,
    UDP_BYTES,
)

_CRC16: Final = anycrc.CRC(
    width=16, poly=0x100B, init=0xFFFF, refin=True, refout=True, xorout=0xFFFF
).calc

# On RoCEv2, eight bytes of ones stand in for the LRH.
_AFTER_ABSENT_LRH: Final = zlib.crc32(b"\xff" * LRH_BYTES)


def _mask(length: int, variant_bytes: dict[int, int]) -> bytes:
    return bytes(variant_bytes.get(offset, 0) for offset in range(length))


# Ones over each field before the BTH that a hop may change.
_UDP_MASK: Final = _mask(UDP_BYTES, {6: 0xFF, 7: 0xFF})
_MASKS: Final = {
    INFINIBAND: _mask(LRH_BYTES, {0: 0xF0}),
    ROCE_IPV4: _mask(IPV4_BYTES, dict.fromkeys((1, 8, 10, 11), 0xFF)) + _UDP_MASK,
    ROCE_IPV6: _mask(IPV6_BYTES, {0: 0x0F, 1: 0xFF, 2: 0xFF, 3: 0xFF, 7: 0xFF}) + _UDP_MASK,
}
_CRC32: Final = zlib.crc32


def invariant_crc(framing: int, covered: bytes) -> bytes:
    """The ICRC of a packet from its LRH or IP header to the end of its padding."""
    length = len(_MASKS[framing])
    return finish_invariant_crc(begin_invariant_crc(framing, covered[:length]), covered[length:])


def begin_invariant_crc(framing: int, headers: bytes) -> int:
    mask = _MASKS[framing]
    masked = int.from_bytes(headers, "big") | int.from_bytes(mask, "big")
    start = 0 if framing == INFINIBAND else _AFTER_ABSENT_LRH
    return _CRC32(masked.to_bytes(len(mask), "big"), start)


def finish_invariant_crc(begun: int, transport: bytes) -> bytes:
    """A hop may change the BTH's fifth byte too."""
    return _CRC32(transport[:4] + b"\xff" + transport[5:], begun).to_bytes(4, "little")


# Half of a capture is ACKs and flow control packets, for which a table is quicker than a call.
_SHORT_BYTES: Final = 32
_OF_BYTES: Final = [_CRC16(bytes([byte])) ^ _CRC16(b"\0") for byte in range(256)]
_LOW: Final = bytes([crc & 0xFF for crc in _OF_BYTES])
_HIGH: Final = bytes([crc >> 8 for crc in _OF_BYTES])


def link_crc(covered: bytes) -> bytes:
    """The VCRC of a packet from its LRH to its ICRC, or the LPCRC of a flow control packet."""
    size: i64 = len(covered)
    if size > _SHORT_BYTES:
        return int(_CRC16(covered)).to_bytes(2, "little")
    low: i64 = 0xFF
    high: i64 = 0xFF
    for at in range(size):
        index = low ^ covered[at]
        low, high = high ^ _LOW[index], _HIGH[index]
    return int((high << 8 | low) ^ 0xFFFF).to_bytes(2, "little")
