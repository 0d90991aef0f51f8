"""The methods of management datagrams (MADs), and the attributes that bring a subnet up."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Final, Self

MAD_BYTES: Final = 256
MAX_HOPS: Final = 63
LIDS_PER_BLOCK: Final = 64
MAX_UNICAST_LID: Final = 0xBFFF
NO_PORT: Final = 0xFF
LARGEST_MTU: Final = 4096
LINK_LOCAL_PREFIX: Final = 0xFE80 << 48


def mtu_code(mtu: int) -> int:
    return mtu.bit_length() - 8


def mtu_of(code: int) -> int:
    return min(128 << max(code, 1), LARGEST_MTU)


class Method(IntEnum):
    GET = 0x01
    SET = 0x02
    GET_RESPONSE = 0x81


class Status(IntEnum):
    OK = 0
    UNSUPPORTED_ATTRIBUTE = 0x0C
    INVALID_FIELD = 0x1C


class Attribute(IntEnum):
    NodeDescription = 0x10
    NodeInfo = 0x11
    SwitchInfo = 0x12
    PortInfo = 0x15
    PKeyTable = 0x16
    SLtoVLMappingTable = 0x17
    VLArbitrationTable = 0x18
    LinearForwardingTable = 0x19
    # Ours, from the range that is left to vendors.
    AdaptiveGroup = 0xFFE0
    AdaptiveTable = 0xFFE1
    SwitchCongestion = 0xFFE2
    AdapterCongestion = 0xFFE3
    CongestionTable = 0xFFE4


class NodeType(IntEnum):
    CHANNEL_ADAPTER = 1
    SWITCH = 2


class PortState(IntEnum):
    NO_CHANGE = 0
    DOWN = 1
    INITIALIZE = 2
    ARMED = 3
    ACTIVE = 4


_NODE_INFO: Final = struct.Struct(">BBBBQQQHHIB3x")


@dataclass(frozen=True)
class NodeInfo:
    node_type: int
    port_count: int
    guid: int
    local_port: int  # where the query came in
    partitions: int = 1  # entries of its P_Key table

    def pack(self) -> bytes:
        guids = (self.guid,) * 3  # system image, node and port
        return _NODE_INFO.pack(
            1, 1, self.node_type, self.port_count, *guids, self.partitions, 0, 0, self.local_port
        )

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        fields = _NODE_INFO.unpack_from(data)
        return cls(fields[2], fields[3], fields[5], fields[10], fields[7])


_SWITCH_INFO: Final = struct.Struct(">H4xH3xB")
_PORT_STATE_CHANGE: Final = 4


@dataclass(frozen=True)
class SwitchInfo:
    table_capacity: int
    top_lid: int
    shares_lane_table: bool = False  # one SMP can set every pair of ports
    port_changed: bool = False  # a link has come or gone; setting it clears it

    def pack(self) -> bytes:
        flags = self.shares_lane_table | (_PORT_STATE_CHANGE if self.port_changed else 0)
        return _SWITCH_INFO.pack(self.table_capacity, self.top_lid, flags)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        capacity, top_lid, flags = _SWITCH_INFO.unpack_from(data)
        return cls(capacity, top_lid, bool(flags & 1), bool(flags & _PORT_STATE_CHANGE))


_PORT_INFO: Final = struct.Struct(">8xQHHI4xBBBBBBxBBBBBBBxB2xH8xB3xHBB")
# By lanes: LinkWidthActive, and the mask of those supported and enabled, which always has 1X.
_WIDTHS: Final = {1: (1, 1), 4: (2, 3), 8: (4, 7), 12: (8, 11), 2: (16, 17)}
_LANES_OF_WIDTH: Final = {codes[0]: lanes for lanes, codes in _WIDTHS.items()}
# LinkSpeedActive, LinkSpeedExtActive and LinkSpeedExtActive2. The last that is set counts.
_SPEEDS: Final = {
    "SDR": (1, 0, 0),
    "DDR": (2, 0, 0),
    "FDR10": (4, 0, 0),  # only a vendor's attribute tells it from QDR
    "QDR": (4, 0, 0),
    "FDR": (4, 1, 0),
    "EDR": (4, 2, 0),
    "HDR": (4, 4, 0),
    "NDR": (4, 8, 0),
    "XDR": (4, 8, 2),
}
_SPEED_OF_CODES: Final = {codes: name for name, codes in _SPEEDS.items()}
# Tools read the extended speeds only of a node that has these capabilities.
EXTENDED_SPEEDS: Final = 1 << 14 | 1 << 15  # and CapabilityMask2
_CAPABILITIES_2: Final = 1 << 4 | 1 << 5 | 1 << 10 | 1 << 11 | 1 << 12  # 2X, and HDR to XDR
_PHYSICAL_POLLING: Final = 2
_PHYSICAL_LINK_UP: Final = 5


@dataclass(frozen=True, kw_only=True)
class PortInfo:
    state: int
    local_port: int = 0
    lid: int = 0
    manager_lid: int = 0
    subnet_prefix: int = 0
    lanes: int = 1  # data virtual lanes: 1, 2, 4 or 8
    mtu: int = LARGEST_MTU
    high_limit: int = 0
    arbitration_entries: int = 0  # of each of its two tables
    pkey_violations: int = 0
    width: int = 4  # physical lanes
    speed: str = "SDR"  # of each
    capabilities: int = 0  # of an adapter's port, or a switch's port 0

    def pack(self) -> bytes:
        physical = _PHYSICAL_POLLING if self.state == PortState.DOWN else _PHYSICAL_LINK_UP
        lane_code = self.lanes.bit_length()
        width, widths = _WIDTHS[self.width]
        speed, extended, extended_2 = _SPEEDS[self.speed]
        # Every slower speed is supported and enabled too.
        speeds, extended_speeds = 2 * speed - 1, max(2 * extended - 1, 0)
        return _PORT_INFO.pack(
            self.subnet_prefix,
            self.lid,
            self.manager_lid,
            self.capabilities,
            self.local_port,
            widths,
            widths,
            width,
            speeds << 4 | self.state,
            physical << 4 | _PHYSICAL_POLLING,
            speed << 4 | speeds,
            mtu_code(self.mtu) << 4,
            lane_code << 4,
            self.high_limit,
            *(self.arbitration_entries,) * 2,
            mtu_code(self.mtu),
            lane_code << 4,
            min(self.pkey_violations, 0xFFFF),
            extended_2 << 5 | extended_2 << 3 | extended_2,
            _CAPABILITIES_2 if self.capabilities & EXTENDED_SPEEDS else 0,
            extended << 4 | extended_speeds,
            extended_speeds,
        )

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        fields = _PORT_INFO.unpack_from(data)
        return cls(
            subnet_prefix=fields[0],
            lid=fields[1],
            manager_lid=fields[2],
            capabilities=fields[3],
            local_port=fields[4],
            state=fields[8] & 0xF,
            lanes=1 << max((fields[17] >> 4) - 1, 0),
            mtu=mtu_of(fields[16] & 0xF),
            high_limit=fields[13],
            arbitration_entries=fields[15],
            pkey_violations=fields[18],
            width=_LANES_OF_WIDTH.get(fields[7], 4),
            speed=_SPEED_OF_CODES.get(
                (fields[10] >> 4, fields[21] >> 4, fields[19] >> 5 & 3), "SDR"
            ),
        )
