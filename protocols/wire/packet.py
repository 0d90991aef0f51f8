"""Packets as the model holds them: header fields and payload, and nothing else.

Bytes are made by `codec` only where a link is captured or live.
"""

import struct
import zlib
from typing import Final

from mypy_extensions import i64, mypyc_attr

from protocols.wire.inband import Trailer, trailer_bytes
from protocols.wire.opcodes import EXTENDED_HEADER_BYTES

# What a device does with a packet, known from its first header.
TRANSPORT: Final = 0  # forwarded by switches, consumed by a NIC
MANAGEMENT: Final = 1  # for a node's agent: SMPs, and Ethernet frames that are not RoCE
LINK_CONTROL: Final = 2  # ends at the port: pause frames and flow control packets
LINK_ERROR: Final = 3  # ends at the port, which drops it

# Framings.
INFINIBAND: Final = 0
ROCE_IPV4: Final = 1
ROCE_IPV6: Final = 2

ROCE_UDP_PORT: Final = 4791
NO_VLAN: Final = -1
NOT_ECT: Final = 0
ECT_0: Final = 2
CONGESTION_EXPERIENCED: Final = 3

MANAGEMENT_LANE: Final = 15
PERMISSIVE_LID: Final = 0xFFFF
DEFAULT_PKEY: Final = 0xFFFF
PRIORITIES: Final = 8

# Flag bits of the BTH's second byte, then of its fifth.
SOLICITED: Final = 0x80
MIGRATED: Final = 0x40
FECN: Final = 0x80
BECN: Final = 0x40

LRH_BYTES: Final = 8
BTH_BYTES: Final = 12
ICRC_BYTES: Final = 4
VCRC_BYTES: Final = 2
ETHERNET_HEADER_BYTES: Final = 14
VLAN_BYTES: Final = 4
IPV4_BYTES: Final = 20
IPV6_BYTES: Final = 40
UDP_BYTES: Final = 8
MIN_ETHERNET_BYTES: Final = 60
CREDIT_PACKET_BYTES: Final = 6
CNP_PAYLOAD_BYTES: Final = 16

# What a packet costs on the cable beyond the bytes that a capture shows.
ETHERNET_OVERHEAD_BYTES: Final = 24  # preamble and delimiter 8, FCS 4, gap 12
INFINIBAND_OVERHEAD_BYTES: Final = 2  # start and end delimiters


class MalformedPacketError(ValueError):
    """Bytes that a device would discard. The message is the cause."""


class HeaderCache:
    """A path's headers in bytes, for packets of one length, and one ECN code or lane."""

    def __init__(self, length: i64, variant: i64, data: bytes, crc: int) -> None:
        self.length = length
        self.variant = variant
        self.data = data
        self.crc = crc  # the ICRC so far


def default_priority(dscp: i64) -> i64:
    """Of a packet on a port that has no DSCP map: the DSCP's class selector."""
    return dscp >> 3


def dscp_of(priority: int, chosen: int | None = None) -> int:
    """Unless one is chosen: AF31 for priority 3, the usual class of RoCE, and alike for others."""
    return priority << 3 | 2 if chosen is None else chosen


class Path:
    """The headers before the BTH, which all of a queue pair's packets share. Never changed."""

    def __init__(
        self,
        framing: i64,
        src: i64,
        dst: i64,
        *,
        service_level: i64 = 0,
        src_ip: bytes = b"",
        dst_ip: bytes = b"",
        udp_port: i64 = 0,
        dscp: i64 = 0,
        vlan: i64 = NO_VLAN,
        pkey: i64 = DEFAULT_PKEY,
    ) -> None:
        self.framing = framing
        self.src = src  # LID or MAC address
        self.dst = dst
        self.service_level = service_level  # on Ethernet, the VLAN tag's priority
        self.src_ip = src_ip
        self.dst_ip = dst_ip
        self.udp_port = udp_port
        self.dscp = dscp
        self.vlan = vlan
        self.pkey = pkey  # of the BTH
        self.entropy: i64 = zlib.crc32(
            src_ip + dst_ip + struct.pack(">HH", udp_port, ROCE_UDP_PORT)
        )
        self.header_cache: HeaderCache | None = None  # the codec keeps its last one here
        self.fixed_bytes: i64 = fixed_header_bytes(framing, vlan != NO_VLAN)


def fixed_header_bytes(framing: i64, tagged: bool) -> i64:
    """The bytes that every transport packet has: all but extended headers and payload."""
    if framing == INFINIBAND:
        return LRH_BYTES + BTH_BYTES + ICRC_BYTES + VCRC_BYTES
    size: i64 = ETHERNET_HEADER_BYTES + UDP_BYTES + BTH_BYTES + ICRC_BYTES
    size += IPV4_BYTES if framing == ROCE_IPV4 else IPV6_BYTES
    return size + VLAN_BYTES if tagged else size


def packet_bytes(path: Path, opcode: i64, payload_length: i64) -> i64:
    extended: i64 = EXTENDED_HEADER_BYTES[opcode]
    size = path.fixed_bytes + extended + ((payload_length + 3) & ~3)
    if size < MIN_ETHERNET_BYTES and path.framing != INFINIBAND:
        return MIN_ETHERNET_BYTES
    return size


@mypyc_attr(acyclic=True)
class Packet:
    """What ports and switches read of any packet."""

    def __init__(self, kind: i64, size: i64) -> None:
        self.kind = kind
        self.size = size  # as captured: no preamble, FCS or delimiters
        self.dst: i64 = 0
        self.lane: i64 = 0  # virtual lane, or the priority that the DSCP selects
        self.ecn: i64 = NOT_ECT
        self.entropy: i64 = 0  # a hash of the addresses and ports

    def ip_dscp(self) -> i64:
        """-1 if it is not IP."""
        return -1

    def trim(self, last_hop: bool) -> bool:
        """A switch cuts it down to its headers instead of dropping it. False if it cannot be."""
        return False


@mypyc_attr(acyclic=True, free_list_len=1)
class RdmaPacket(Packet):
    """A packet with a BTH, on either wire. Its opcode says which fields are sent."""

    def __init__(
        self, path: Path, lane: i64, opcode: i64, dest_qp: i64, psn: i64, payload_length: i64
    ) -> None:
        self.kind = MANAGEMENT if lane == MANAGEMENT_LANE else TRANSPORT
        self.dst = path.dst
        self.lane = lane
        self.ecn = NOT_ECT
        self.entropy = path.entropy
        self.path = path
        self.opcode = opcode
        self.flags: i64 = MIGRATED
        self.congestion_flags: i64 = 0
        self.pkey = path.pkey
        self.dest_qp = dest_qp
        self.ack_request = False
        self.psn = psn
        self.qkey: i64 = 0
        self.src_qp: i64 = 0
        self.address: int = 0
        self.rkey: i64 = 0  # of a RETH, an AtomicETH or an IETH
        self.dma_length: i64 = 0
        self.swap_or_add: int = 0
        self.compare: int = 0
        self.original: int = 0
        self.syndrome: i64 = 0
        self.msn: i64 = 0
        self.immediate: i64 = 0
        self.payload_length = payload_length
        # Without a payload of its own, a packet carries the bulk pattern from this position.
        self.payload: bytes | None = None
        self.payload_position: i64 = 0
        self.telemetry: Trailer | None = None
        # Last, since compiled code writes each field that follows a call twice.
        self.size = packet_bytes(path, opcode, payload_length)

    def add_telemetry(self, trailer: Trailer) -> None:
        self.telemetry = trailer
        self.size += trailer_bytes(trailer.slots)

    def ip_dscp(self) -> i64:
        return -1 if self.path.framing == INFINIBAND else self.path.dscp


class PauseFrame(Packet):
    """IEEE 802.1Qbb: a pause time for each priority whose bit is set in `enabled`."""

    def __init__(self, src: i64, enabled: i64, quanta: list[int]) -> None:
        super().__init__(LINK_CONTROL, MIN_ETHERNET_BYTES)
        self.src = src
        self.enabled = enabled
        self.quanta = quanta


@mypyc_attr(acyclic=True, free_list_len=1)
class CreditPacket(Packet):
    """An InfiniBand flow control packet. Both counts are in blocks, modulo 4096."""

    def __init__(self, lane: i64, blocks_sent: i64, credit_limit: i64, initial: bool) -> None:
        super().__init__(LINK_CONTROL, CREDIT_PACKET_BYTES)
        self.lane = lane
        self.blocks_sent = blocks_sent  # FCTBS
        self.credit_limit = credit_limit  # FCCL
        self.initial = initial
