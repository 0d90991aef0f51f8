"""RoCEv2 and PFC frames, without the FCS."""

import struct
from typing import Final

from mypy_extensions import i64

from protocols.wire.crc import begin_invariant_crc, finish_invariant_crc, invariant_crc
from protocols.wire.ethernet.frame import (
    PROTOCOL_UDP,
    TYPE_IPV4,
    TYPE_IPV6,
    TYPE_VLAN,
    UDP_HEADER,
    EthernetFrame,
    ethernet_header,
    ip_header,
    with_ecn,
)
from protocols.wire.inband import decode_trailer, encode_trailer
from protocols.wire.infiniband.transport_headers import (
    decode_transport,
    encode_transport,
)
from protocols.wire.opcodes import EXTENDED_HEADER_BYTES
from protocols.wire.packet import (
    BTH_BYTES,
    ETHERNET_HEADER_BYTES,
    ICRC_BYTES,
    IPV4_BYTES,
    IPV6_BYTES,
    MIN_ETHERNET_BYTES,
    NO_VLAN,
    ROCE_IPV4,
    ROCE_IPV6,
    ROCE_UDP_PORT,
    UDP_BYTES,
    VLAN_BYTES,
    HeaderCache,
    MalformedPacketError,
    Packet,
    Path,
    PauseFrame,
    RdmaPacket,
    default_priority,
)

_TYPE_MAC_CONTROL: Final = 0x8808
_MAC_CONTROL_ADDRESS: Final = 0x0180C2000001
_PFC_OPCODE: Final = 0x0101
_IPV4_WITHOUT_OPTIONS: Final = 0x45

_VLAN: Final = struct.Struct(">HH")
_IPV4: Final = struct.Struct(">BBHHHBBH4s4s")
_IPV6: Final = struct.Struct(">IHBB16s16s")
_PFC: Final = struct.Struct(">10H")


class _ReceivedPath(Path):
    """Keeps the bytes, since another stack fills fields that a Path lacks, such as IPv4's ID."""

    link_header: bytes
    ip_and_udp_headers: bytes


def encode_roce_packet(packet: RdmaPacket) -> bytes:
    cache, transport = roce_headers(packet), encode_transport(packet)
    data = cache.data + transport + finish_invariant_crc(cache.crc, transport)
    if len(data) < MIN_ETHERNET_BYTES:
        data = data.ljust(MIN_ETHERNET_BYTES, b"\0")
    return data if packet.telemetry is None else data + encode_trailer(packet.telemetry)


def roce_headers(packet: RdmaPacket) -> HeaderCache:
    """Those before the BTH."""
    path = packet.path
    extended: i64 = EXTENDED_HEADER_BYTES[packet.opcode]
    length = BTH_BYTES + extended + (packet.payload_length + 3 & ~3)
    cache = path.header_cache
    if cache is None or cache.length != length or cache.variant != packet.ecn:
        cache = path.header_cache = _header_cache(path, length, packet.ecn)
    return cache


def _header_cache(path: Path, length: i64, ecn: i64) -> HeaderCache:
    if isinstance(path, _ReceivedPath):
        link = path.link_header
        covered = with_ecn(path.ip_and_udp_headers, ecn, path.framing == ROCE_IPV4)
    else:
        link, covered = _headers(path, ecn, length)
    return HeaderCache(length, ecn, link + covered, begin_invariant_crc(path.framing, covered))


def _headers(path: Path, ecn: i64, transport_bytes: i64) -> tuple[bytes, bytes]:
    udp_length = UDP_BYTES + transport_bytes + ICRC_BYTES
    ethertype = TYPE_IPV4 if path.framing == ROCE_IPV4 else TYPE_IPV6
    link = ethernet_header(path.dst, path.src, ethertype, path.vlan, path.service_level)
    ip = ip_header(path.src_ip + path.dst_ip, PROTOCOL_UDP, path.dscp << 2 | ecn, udp_length)
    # RoCEv2 leaves the UDP checksum at zero, on IPv6 too: the ICRC covers the same bytes.
    return link, ip + UDP_HEADER.pack(path.udp_port, ROCE_UDP_PORT, udp_length, 0)


def encode_pause_frame(frame: PauseFrame) -> bytes:
    data = ethernet_header(_MAC_CONTROL_ADDRESS, frame.src, _TYPE_MAC_CONTROL)
    data += _PFC.pack(_PFC_OPCODE, frame.enabled, *frame.quanta)
    return data.ljust(MIN_ETHERNET_BYTES, b"\0")


def decode_ethernet(data: bytes) -> Packet:
    if len(data) < ETHERNET_HEADER_BYTES:
        raise MalformedPacketError("bad-length")
    data = data.ljust(MIN_ETHERNET_BYTES, b"\0")
    ethertype = data[12] << 8 | data[13]
    if ethertype == _TYPE_MAC_CONTROL:
        fields = _PFC.unpack_from(data, ETHERNET_HEADER_BYTES)
        if fields[0] == _PFC_OPCODE:
            return PauseFrame(int.from_bytes(data[6:12], "big"), fields[1], list(fields[2:]))
    return _decode_roce_packet(data, ethertype) or EthernetFrame(data)


def _decode_roce_packet(data: bytes, ethertype: int) -> RdmaPacket | None:
    start = ETHERNET_HEADER_BYTES
    vlan, priority = NO_VLAN, 0
    if ethertype == TYPE_VLAN:
        tag, ethertype = _VLAN.unpack_from(data, start)
        vlan, priority = tag & 0xFFF, tag >> 13
        start += VLAN_BYTES

    if ethertype == TYPE_IPV4 and data[start] == _IPV4_WITHOUT_OPTIONS:
        framing, udp_start = ROCE_IPV4, start + IPV4_BYTES
        _, traffic_class, _, _, _, _, protocol, _, src_ip, dst_ip = _IPV4.unpack_from(data, start)
    elif ethertype == TYPE_IPV6:
        framing, udp_start = ROCE_IPV6, start + IPV6_BYTES
        first_word, _, protocol, _, src_ip, dst_ip = _IPV6.unpack_from(data, start)
        traffic_class = first_word >> 20 & 0xFF
    else:
        return None
    if protocol != PROTOCOL_UDP or len(data) < udp_start + UDP_BYTES:
        return None
    src_port, dst_port, udp_length, _ = UDP_HEADER.unpack_from(data, udp_start)
    if dst_port != ROCE_UDP_PORT:
        return None

    end: int = udp_start + udp_length - ICRC_BYTES
    if end + ICRC_BYTES > len(data):
        raise MalformedPacketError("bad-length")
    path = _ReceivedPath(
        framing,
        int.from_bytes(data[6:12], "big"),
        int.from_bytes(data[:6], "big"),
        service_level=priority,
        src_ip=src_ip,
        dst_ip=dst_ip,
        udp_port=src_port,
        dscp=traffic_class >> 2,
        vlan=vlan,
    )
    path.link_header, path.ip_and_udp_headers = data[:start], data[start : udp_start + UDP_BYTES]
    packet = decode_transport(path, default_priority(path.dscp), data[udp_start + UDP_BYTES : end])
    if invariant_crc(framing, data[start:end]) != data[end : end + ICRC_BYTES]:
        raise MalformedPacketError("bad-icrc")
    packet.ecn = traffic_class & 3
    if len(data) > packet.size and (trailer := decode_trailer(data[packet.size :])) is not None:
        packet.add_telemetry(trailer)
    return packet
