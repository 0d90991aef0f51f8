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


def link_crc(covered: bytes) -> bytes:
    """The VCRC of a packet from its LRH to its ICRC, or the LPCRC of a flow control packet."""
    crc: int = _CRC16(covered)
    return crc.to_bytes(2, "little")


def _crc_of_word(word: int) -> int:
    return int.from_bytes(link_crc(word.to_bytes(4, "big")), "big")


# A CRC is linear, so each byte of a word changes the CRC of zeros in a way of its own.
_OF_ZEROS: Final = _crc_of_word(0)
_OF_BYTES: Final = [_crc_of_word(at % 256 << at // 256 * 8) ^ _OF_ZEROS for at in range(1024)]


def link_crc_of_word(word: i64) -> i64:
    """`link_crc` of four bytes, in numbers. Flow control packets are too many for a call each."""
    crc: i64 = _OF_ZEROS
    for place in range(i64(4)):
        crc ^= _OF_BYTES[place * 256 + (word >> 8 * place & 0xFF)]
    return crc
