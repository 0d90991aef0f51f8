"""Native InfiniBand packets within one subnet, from the LRH to the VCRC."""

import struct
from typing import Final

from mypy_extensions import i64

from protocols.wire.crc import begin_invariant_crc, finish_invariant_crc, invariant_crc, link_crc
from protocols.wire.infiniband.transport_headers import (
    decode_transport,
    encode_transport,
)
from protocols.wire.packet import (
    CREDIT_PACKET_BYTES,
    ICRC_BYTES,
    INFINIBAND,
    LRH_BYTES,
    VCRC_BYTES,
    CreditPacket,
    HeaderCache,
    MalformedPacketError,
    Packet,
    Path,
    RdmaPacket,
)

_LRH: Final = struct.Struct(">BBHHH")
_CREDITS: Final = struct.Struct(">HH")
_NEXT_HEADER_BTH: Final = 2
_LENGTH_MASK: Final = 0x7FF
_COUNT_MASK: Final = 0xFFF


def encode_local_packet(packet: RdmaPacket) -> bytes:
    cache, transport = local_header(packet), encode_transport(packet)
    data = cache.data + transport + finish_invariant_crc(cache.crc, transport)
    return data + link_crc(data)


def local_header(packet: RdmaPacket) -> HeaderCache:
    path = packet.path
    cache = path.header_cache
    if cache is None or cache.length != packet.size or cache.variant != packet.lane:
        lrh = _LRH.pack(
            packet.lane << 4,
            path.service_level << 4 | _NEXT_HEADER_BTH,
            path.dst,
            (packet.size - VCRC_BYTES) // 4,
            path.src,
        )
        begun = begin_invariant_crc(INFINIBAND, lrh)
        cache = path.header_cache = HeaderCache(packet.size, packet.lane, lrh, begun)
    return cache


def encode_credit_packet(packet: CreditPacket) -> bytes:
    operation: i64 = 1 if packet.initial else 0
    word = operation << 28 | packet.blocks_sent << 16 | packet.lane << 12 | packet.credit_limit
    data = int(word).to_bytes(4, "big")
    return data + link_crc(data)


def decode_infiniband(data: bytes) -> Packet:
    if len(data) < LRH_BYTES and len(data) != CREDIT_PACKET_BYTES:
        raise MalformedPacketError("bad-length")
    if link_crc(data[:-VCRC_BYTES]) != data[-VCRC_BYTES:]:
        raise MalformedPacketError("bad-vcrc")
    if len(data) == CREDIT_PACKET_BYTES:
        sent, limit = _CREDITS.unpack_from(data)
        return CreditPacket(limit >> 12, sent & _COUNT_MASK, limit & _COUNT_MASK, sent >> 12 == 1)

    lane_byte, level_byte, dst, words, src = _LRH.unpack_from(data)
    if (words & _LENGTH_MASK) * 4 + VCRC_BYTES != len(data):
        raise MalformedPacketError("bad-length")
    if level_byte & 3 != _NEXT_HEADER_BTH:
        raise MalformedPacketError("unsupported-header")
    end = len(data) - VCRC_BYTES - ICRC_BYTES
    path = Path(INFINIBAND, src, dst, service_level=level_byte >> 4)
    packet = decode_transport(path, lane_byte >> 4, data[LRH_BYTES:end])
    if invariant_crc(INFINIBAND, data[:end]) != data[end:-VCRC_BYTES]:
        raise MalformedPacketError("bad-icrc")
    return packet
