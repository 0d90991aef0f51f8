"""The fast codec. Its bytes are tested equal to those of the Scapy layers."""

from typing import Final

from mypy_extensions import i64

from protocols.wire.damaged import DamagedFrame, DamagedPacket
from protocols.wire.ethernet.frame import EthernetFrame
from protocols.wire.ethernet.roce import (
    decode_ethernet,
    encode_pause_frame,
    encode_roce_packet,
    roce_headers,
)
from protocols.wire.infiniband.link import (
    decode_infiniband,
    encode_credit_packet,
    encode_local_packet,
    local_header,
)
from protocols.wire.infiniband.transport_headers import encode_transport_headers
from protocols.wire.multipath.frames import decode_sprayed, encode_sprayed
from protocols.wire.multipath.packets import SprayedPacket
from protocols.wire.packet import (
    INFINIBAND,
    CreditPacket,
    MalformedPacketError,
    Packet,
    PauseFrame,
    RdmaPacket,
)
from protocols.wire.payload import payload_of
from protocols.wire.tcp.codec import encode_segment
from protocols.wire.tcp.segment import TcpSegment

WHOLE: Final = 1 << 30  # more bytes than any packet has


def encode(packet: Packet) -> bytes:
    if isinstance(packet, RdmaPacket):
        if packet.path.framing == INFINIBAND:
            return encode_local_packet(packet)
        return encode_roce_packet(packet)
    if isinstance(packet, SprayedPacket):
        return encode_sprayed(packet)
    if isinstance(packet, CreditPacket):
        return encode_credit_packet(packet)
    if isinstance(packet, PauseFrame):
        return encode_pause_frame(packet)
    if isinstance(packet, TcpSegment):
        return encode_segment(packet)
    if isinstance(packet, DamagedPacket):
        return packet.data
    assert isinstance(packet, EthernetFrame)
    return packet.data


def encode_start(packet: Packet, needed: i64) -> bytes | None:
    """At least that many bytes, which need no CRC. None if it might as well be encoded whole."""
    if not isinstance(packet, RdmaPacket) or packet.payload_length <= needed:
        return None
    outer = local_header(packet) if packet.path.framing == INFINIBAND else roce_headers(packet)
    return outer.data + encode_transport_headers(packet) + payload_of(packet)[:needed]


def decode(data: bytes, infiniband: bool) -> Packet:
    """Raises MalformedPacketError for a bad length or CRC."""
    if infiniband:
        return decode_infiniband(data)
    packet = decode_ethernet(data)
    return (decode_sprayed(packet) or packet) if isinstance(packet, EthernetFrame) else packet


def decode_received(data: bytes, infiniband: bool) -> Packet:
    """Like `decode`, but damaged bytes travel on to the device that would discard them."""
    try:
        return decode(data, infiniband)
    except MalformedPacketError as error:
        return DamagedPacket(data, str(error)) if infiniband else DamagedFrame(data, str(error))
