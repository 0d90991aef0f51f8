"""The bytes from the BTH to the end of the padding, which are the same on every wire."""

import struct
from typing import Final

from mypy_extensions import i64

from protocols.wire import opcodes
from protocols.wire.packet import (
    BECN,
    BTH_BYTES,
    FECN,
    MIGRATED,
    SOLICITED,
    MalformedPacketError,
    Path,
    RdmaPacket,
)
from protocols.wire.payload import payload_of

_BTH: Final = struct.Struct(">BBHII")
_PACK_BTH: Final = _BTH.pack  # found once, and not for each packet
_DETH: Final = struct.Struct(">II")
_RETH: Final = struct.Struct(">QII")
_ATOMIC_ETH: Final = struct.Struct(">QIQQ")
_WORD: Final = struct.Struct(">I")
_DOUBLE_WORD: Final = struct.Struct(">Q")
_ACK_REQUEST: Final = 0x80000000
_LOW_24_BITS: Final = 0xFFFFFF


def encode_transport(packet: RdmaPacket) -> bytes:
    data, pad = encode_transport_headers(packet), -packet.payload_length & 3
    if packet.payload_length:
        data += payload_of(packet)
    return data + bytes(pad) if pad else data


def encode_transport_headers(packet: RdmaPacket) -> bytes:
    pad = -packet.payload_length & 3
    data = _PACK_BTH(
        packet.opcode,
        packet.flags | pad << 4,
        packet.pkey,
        packet.congestion_flags << 24 | packet.dest_qp,
        packet.psn | _ACK_REQUEST if packet.ack_request else packet.psn,
    )
    headers: i64 = opcodes.EXTENDED_HEADERS[packet.opcode]
    if headers & opcodes.DETH:
        data += _DETH.pack(packet.qkey, packet.src_qp)
    if headers & opcodes.RETH:
        data += _RETH.pack(packet.address, packet.rkey, packet.dma_length)
    if headers & opcodes.ATOMIC_ETH:
        data += _ATOMIC_ETH.pack(packet.address, packet.rkey, packet.swap_or_add, packet.compare)
    if headers & opcodes.AETH:
        data += _WORD.pack(packet.syndrome << 24 | packet.msn)
    if headers & opcodes.ATOMIC_ACK_ETH:
        data += _DOUBLE_WORD.pack(packet.original)
    if headers & opcodes.IMMEDIATE:
        data += _WORD.pack(packet.immediate)
    if headers & opcodes.IETH:
        data += _WORD.pack(packet.rkey)
    return data


def decode_transport(path: Path, lane: i64, data: bytes) -> RdmaPacket:
    if len(data) < BTH_BYTES or len(data) % 4:
        raise MalformedPacketError("bad-length")
    opcode, flags, pkey, queue_pair_word, psn_word = _BTH.unpack_from(data)
    if flags & 0xF:  # the transport version
        raise MalformedPacketError("unsupported-header")
    payload_start: int = BTH_BYTES + opcodes.EXTENDED_HEADER_BYTES[opcode]
    payload_end: int = len(data) - (flags >> 4 & 3)
    if payload_end < payload_start:
        raise MalformedPacketError("bad-length")
    packet = RdmaPacket(
        path,
        lane,
        opcode,
        queue_pair_word & _LOW_24_BITS,
        psn_word & _LOW_24_BITS,
        payload_end - payload_start,
    )
    packet.flags = flags & (SOLICITED | MIGRATED)
    packet.congestion_flags = queue_pair_word >> 24 & (FECN | BECN)
    packet.pkey = pkey
    packet.ack_request = bool(psn_word & _ACK_REQUEST)
    packet.payload = data[payload_start:payload_end]
    _decode_extended_headers(packet, data)
    return packet


def _decode_extended_headers(packet: RdmaPacket, data: bytes) -> None:
    headers: i64 = opcodes.EXTENDED_HEADERS[packet.opcode]
    offset = BTH_BYTES
    if headers & opcodes.DETH:
        packet.qkey, source_word = _DETH.unpack_from(data, offset)
        packet.src_qp = source_word & _LOW_24_BITS
        offset += _DETH.size
    if headers & opcodes.RETH:
        packet.address, packet.rkey, packet.dma_length = _RETH.unpack_from(data, offset)
        offset += _RETH.size
    if headers & opcodes.ATOMIC_ETH:
        fields = _ATOMIC_ETH.unpack_from(data, offset)
        packet.address, packet.rkey, packet.swap_or_add, packet.compare = fields
    if headers & opcodes.AETH:
        packet.syndrome = data[offset]
        packet.msn = _WORD.unpack_from(data, offset)[0] & _LOW_24_BITS
        offset += _WORD.size
    if headers & opcodes.ATOMIC_ACK_ETH:
        packet.original = _DOUBLE_WORD.unpack_from(data, offset)[0]
    if headers & opcodes.IMMEDIATE:
        packet.immediate = _WORD.unpack_from(data, offset)[0]
    if headers & opcodes.IETH:
        packet.rkey = _WORD.unpack_from(data, offset)[0]
