"""A management datagram of any class, kept as the bytes that its sender wrote."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from protocols.wire.infiniband.cm import MANAGEMENT_QKEY
from protocols.wire.infiniband.mad import MAD_BYTES, MAX_HOPS, Method, Status
from protocols.wire.opcodes import MANAGEMENT_QP, UD_SEND_ONLY
from protocols.wire.packet import (
    DEFAULT_PKEY,
    INFINIBAND,
    MANAGEMENT_LANE,
    PERMISSIVE_LID,
    Packet,
    Path,
    RdmaPacket,
)

DATA = 64  # where an SMP's attribute starts, and a performance MAD's
ATTRIBUTE_BYTES = 64  # of an SMP
_RESPONSE = 0x80
_RETURNING = 0x8000
_SEGMENTED = 1
_SEGMENT_HEADER_END = 36
# Places in a directed-route SMP.
_HOP_POINTER, _HOP_COUNT, _ORIGIN_LID, _INITIAL_PATH, _RETURN_PATH = 6, 7, 32, 128, 192
_REQUEST = struct.Struct(">BBBB3xBQH2xI8xHH28x64sx63s64x")


class MadClass(IntEnum):
    LID_ROUTED = 0x01
    ADMINISTRATION = 0x03
    PERFORMANCE = 0x04
    DIRECTED = 0x81


_SMP_CLASSES = (MadClass.LID_ROUTED, MadClass.DIRECTED)
_HOP_BY_HOP = Path(INFINIBAND, PERMISSIVE_LID, PERMISSIVE_LID)


@dataclass(slots=True)
class Datagram:
    slid: int
    dlid: int
    mad: bytearray

    def number(self, start: int, length: int) -> int:
        return int.from_bytes(self.mad[start : start + length])

    @property
    def kind(self) -> int:
        return self.mad[1]

    @property
    def method(self) -> int:
        return self.mad[3]

    @property
    def transaction(self) -> int:
        return self.number(8, 8)

    @property
    def attribute(self) -> int:
        return self.number(16, 2)

    @property
    def modifier(self) -> int:
        return self.number(20, 4)

    @property
    def is_smp(self) -> bool:
        return self.mad[1] in _SMP_CLASSES

    @property
    def is_response(self) -> bool:
        return bool(self.method & _RESPONSE)

    @property
    def queue_pair(self) -> int:
        return 0 if self.is_smp else MANAGEMENT_QP

    @property
    def length(self) -> int:
        """An administrator's table ends with its last record, as its segment header says."""
        if self.kind == MadClass.ADMINISTRATION and self.mad[26] & _SEGMENTED:
            return min(_SEGMENT_HEADER_END + self.number(32, 4), MAD_BYTES)
        return MAD_BYTES

    @property
    def status(self) -> int:
        return self.number(4, 2) & ~_RETURNING

    @property
    def data(self) -> bytes:
        """An SMP's attribute."""
        return bytes(self.mad[DATA : DATA + ATTRIBUTE_BYTES])

    @property
    def value(self) -> bytes | None:
        """What an SMP sets, or None for a Get."""
        return self.data if self.method == Method.SET else None

    @property
    def is_returning(self) -> bool:
        return bool(self.mad[4] << 8 & _RETURNING)

    @property
    def hop_pointer(self) -> int:
        return self.mad[_HOP_POINTER]

    @property
    def origin_lid(self) -> int:
        """Of a directed-route SMP that went by LID to the start of its path."""
        return self.number(_ORIGIN_LID, 2)

    def can_follow_path(self, *, into_adapter: bool) -> bool:
        """It must point within its path, and an adapter passes on no request from a cable."""
        pointer, hops = self.mad[_HOP_POINTER], self.mad[_HOP_COUNT]
        if self.is_returning:
            return pointer - 1 <= hops <= MAX_HOPS
        return pointer <= hops <= MAX_HOPS and (pointer == hops or not into_adapter)

    def take_hop(self, entry: int) -> int | None:
        """Moves the hop pointer. Returns the port to leave by, or None where the path ends."""
        mad, pointer = self.mad, self.mad[_HOP_POINTER]
        if self.is_returning:
            mad[_HOP_POINTER] = max(pointer - 1, 0)
            return mad[_RETURN_PATH + pointer - 1] if pointer > 1 else None
        if pointer:
            mad[_RETURN_PATH + pointer] = entry
        mad[_HOP_POINTER] += 1
        return mad[_INITIAL_PATH + pointer + 1] if pointer < mad[_HOP_COUNT] else None

    def response(self, data: bytes = b"", status: int = Status.OK, start: int = DATA) -> "Datagram":
        mad = self.mad.copy()
        mad[3] = Method.GET_RESPONSE if self.method == Method.SET else self.method | _RESPONSE
        mad[4:6] = (status | (_RETURNING if self.kind == MadClass.DIRECTED else 0)).to_bytes(2)
        mad[start : start + len(data)] = data
        return Datagram(self.dlid, self.slid, mad)

    def to_packet(self, lane: int = 0, pkey: int = DEFAULT_PKEY) -> RdmaPacket:
        """An SMP takes neither the lane nor the key."""
        is_directed = self.slid == self.dlid == PERMISSIVE_LID
        path = _HOP_BY_HOP if is_directed else Path(INFINIBAND, self.slid, self.dlid)
        if self.is_smp:
            packet = RdmaPacket(path, MANAGEMENT_LANE, UD_SEND_ONLY, 0, 0, MAD_BYTES)
        else:
            packet = RdmaPacket(path, lane, UD_SEND_ONLY, MANAGEMENT_QP, 0, MAD_BYTES)
            packet.pkey, packet.qkey, packet.src_qp = pkey, MANAGEMENT_QKEY, MANAGEMENT_QP
        packet.flags, packet.payload = 0, bytes(self.mad)
        return packet

    @classmethod
    def directed(
        cls, route: bytes, attribute: int, modifier: int, value: bytes | None, transaction: int
    ) -> Self:
        """A Set, or without a value a Get, that leaves each node by the next port of `route`."""
        method = Method.GET if value is None else Method.SET
        header = (1, MadClass.DIRECTED, 1, method, len(route), transaction, attribute, modifier)
        mad = _REQUEST.pack(*header, PERMISSIVE_LID, PERMISSIVE_LID, value or b"", route)
        return cls(PERMISSIVE_LID, PERMISSIVE_LID, bytearray(mad))

    @classmethod
    def written(cls, slid: int, dlid: int, mad: bytes) -> Self:
        """Software leaves it to the kernel to pad a MAD, and to fill in a table's length."""
        datagram = cls(slid, dlid, bytearray(mad.ljust(MAD_BYTES, b"\0")))
        if datagram.kind == MadClass.ADMINISTRATION and datagram.mad[26] & _SEGMENTED:
            datagram.mad[32:36] = max(len(mad) - _SEGMENT_HEADER_END, 0).to_bytes(4)
        return datagram

    @classmethod
    def from_packet(cls, packet: Packet) -> Self | None:
        if not isinstance(packet, RdmaPacket) or packet.opcode != UD_SEND_ONLY:
            return None
        if packet.dest_qp > MANAGEMENT_QP or len(packet.payload or b"") != MAD_BYTES:
            return None
        datagram = cls(packet.path.src, packet.dst, bytearray(packet.payload or b""))
        return datagram if datagram.queue_pair == packet.dest_qp else None

    @classmethod
    def directed_in(cls, packet: Packet) -> Self | None:
        """None unless the packet is a directed-route SMP that points within its path."""
        smp = cls.from_packet(packet)
        if smp is None or smp.kind != MadClass.DIRECTED:
            return None
        return smp if smp.hop_pointer <= smp.mad[_HOP_COUNT] <= MAX_HOPS else None
