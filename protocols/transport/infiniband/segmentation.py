"""Cuts a message into packets, for RC and UC."""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import i64

from protocols.transport.infiniband.context import Context
from protocols.transport.work import NO_IMMEDIATE, READ, SEND, SOLICITED, WRITE, WorkRequest
from protocols.wire import opcodes
from protocols.wire.packet import SOLICITED as SOLICITED_EVENT
from protocols.wire.packet import RdmaPacket

# By operation: a middle, a first, a last and an only packet. A READ's data is its response.
_DATA_OPCODES: Final = {
    SEND: [opcodes.SEND_MIDDLE, opcodes.SEND_FIRST, opcodes.SEND_LAST, opcodes.SEND_ONLY],
    WRITE: [opcodes.WRITE_MIDDLE, opcodes.WRITE_FIRST, opcodes.WRITE_LAST, opcodes.WRITE_ONLY],
    READ: [
        opcodes.READ_RESPONSE_MIDDLE,
        opcodes.READ_RESPONSE_FIRST,
        opcodes.READ_RESPONSE_LAST,
        opcodes.READ_RESPONSE_ONLY,
    ],
}
_FLAT_OPCODES: Final = _DATA_OPCODES[SEND] + _DATA_OPCODES[WRITE] + _DATA_OPCODES[READ]


def data_opcode(operation: i64, first: bool, last: bool) -> i64:
    index = operation * 4
    if first:
        index += 1
    if last:
        index += 2
    return _FLAT_OPCODES[index]


def data_packet(context: Context, service: i64, request: WorkRequest, sequence: i64) -> RdmaPacket:
    """The packet of a SEND or WRITE that has this sequence number."""
    first = sequence == request.first_sequence
    last = sequence + 1 == request.end_sequence
    offset = (sequence - request.first_sequence) * context.mtu
    length = request.length - offset if last else context.mtu
    opcode = service | data_opcode(request.operation, first, last)
    if last and request.immediate != NO_IMMEDIATE:
        packet = context.packet(opcode + 1, sequence, length)  # each such opcode follows its twin
        packet.immediate = request.immediate
    else:
        packet = context.packet(opcode, sequence, length)
    if last:
        solicit(packet, request)
    if first:
        packet.address = request.address
        packet.rkey = request.rkey
        packet.dma_length = request.length
    attach_payload(packet, request.data, offset)
    return packet


def solicit(packet: RdmaPacket, request: WorkRequest) -> None:
    if request.flags & SOLICITED:
        packet.flags |= SOLICITED_EVENT


def attach_payload(packet: RdmaPacket, data: Sequence[int] | None, offset: i64) -> None:
    if data is None:
        packet.payload_position = offset
    else:
        cut = data[offset : offset + packet.payload_length]
        packet.payload = cut if isinstance(cut, bytes) else bytes(cut)  # a command's is bytes
