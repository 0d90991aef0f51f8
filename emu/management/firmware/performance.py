"""The performance management agent: a port's counters, as `perfquery` reads and resets them."""

import struct
from collections import Counter
from typing import NamedTuple

from emu.fabric.port import Port
from emu.nic.counters import port_counters
from protocols.wire.infiniband.datagram import DATA, Datagram
from protocols.wire.infiniband.mad import MAD_BYTES, Method, Status

_CLASS_PORT_INFO = 0x01
_ALL_PORTS = 0xFF
_CAPABILITIES = 1 << 8 | 1 << 9 | 1 << 12  # all ports at once, 64-bit counters, PortXmitWait
_DATA_BYTES = MAD_BYTES - DATA


class _Field(NamedTuple):
    name: str
    first_bit: int
    bits: int


_TRAFFIC = ["PortXmitData", "PortRcvData", "PortXmitPkts", "PortRcvPkts"]
# Both are in the order of the bits that select them for a reset.
_PORT_COUNTERS = [
    _Field("SymbolErrorCounter", 32, 16),
    _Field("LinkErrorRecoveryCounter", 48, 8),
    _Field("LinkDownedCounter", 56, 8),
    _Field("PortRcvErrors", 64, 16),
    _Field("PortRcvRemotePhysicalErrors", 80, 16),
    _Field("PortRcvSwitchRelayErrors", 96, 16),
    _Field("PortXmitDiscards", 112, 16),
    _Field("PortXmitConstraintErrors", 128, 8),
    _Field("PortRcvConstraintErrors", 136, 8),
    _Field("LocalLinkIntegrityErrors", 152, 4),
    _Field("ExcessiveBufferOverrunErrors", 156, 4),
    _Field("VL15Dropped", 176, 16),
    *(_Field(name, 192 + 32 * at, 32) for at, name in enumerate([*_TRAFFIC, "PortXmitWait"])),
]
# Every packet is unicast, so the last two repeat the packet counts.
_EXTENDED = [_Field(name, 64 + 64 * at, 64) for at, name in enumerate(_TRAFFIC + _TRAFFIC[2:])]
_FIELDS = {0x12: _PORT_COUNTERS, 0x1D: _EXTENDED}


class PerformanceAgent:
    def __init__(self, ports: dict[int, Port], port_count: int, is_switch: bool) -> None:
        self._ports = ports
        self._port_count = port_count
        self._is_switch = is_switch
        self._at_reset: Counter[tuple[int, _Field]] = Counter()  # by port

    def answer(self, query: Datagram) -> Datagram:
        if query.attribute == _CLASS_PORT_INFO and query.method == Method.GET:
            return query.response(struct.pack(">BBH", 1, 1, _CAPABILITIES).ljust(72, b"\0"))
        fields = _FIELDS.get(query.attribute)
        if fields is None:
            return query.response(status=Status.UNSUPPORTED_ATTRIBUTE)
        chosen = query.mad[DATA + 1] or (0 if self._is_switch else 1)
        if self._port_count < chosen != _ALL_PORTS:
            return query.response(status=Status.INVALID_FIELD)
        counters = {
            number: port_counters(port)
            for number, port in self._ports.items()
            if chosen in (number, _ALL_PORTS)
        }
        selected = query.number(DATA + 2, 2) | query.mad[DATA + 18] << 16
        packed = query.number(DATA, 4) << 8 * _DATA_BYTES - 32
        for bit, field in enumerate(fields):
            total = 0
            for number, counts in counters.items():
                count = counts.get(field.name, 0)
                if query.method == Method.SET and selected >> bit & 1:
                    self._at_reset[number, field] = count
                total += count - self._at_reset[number, field]
            saturated = min(total, (1 << field.bits) - 1)
            packed |= saturated << 8 * _DATA_BYTES - field.first_bit - field.bits
        return query.response(packed.to_bytes(_DATA_BYTES))
