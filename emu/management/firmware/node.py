"""A node's attributes as tools read them, and the way of their MADs, by LID or directed route."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

from emu.fabric.device import Agent, Device
from emu.fabric.frame import Frame
from emu.fabric.port import Port
from emu.fabric.switch import Pipeline, Switch
from emu.management.firmware.performance import PerformanceAgent
from emu.management.subnet import SubnetAgent
from emu.nic.nic import Nic
from protocols.wire.infiniband.datagram import ATTRIBUTE_BYTES, Datagram, MadClass
from protocols.wire.infiniband.mad import (
    EXTENDED_SPEEDS,
    Attribute,
    Method,
    NodeInfo,
    Status,
)
from protocols.wire.infiniband.port_tables import pack_pkeys
from protocols.wire.packet import DEFAULT_PKEY, PERMISSIVE_LID, Packet

_GUID_INFO = 0x14
_SM_INFO = 0x20
_IS_MANAGER = 1 << 1
_MAPS_SERVICE_LEVELS = 1 << 6


@dataclass(frozen=True)
class Nameplate:
    description: str
    node_guid: int
    port_guid: int


class Attributes:
    def __init__(self, agent: SubnetAgent, nameplate: Nameplate, is_switch: bool) -> None:
        self._agent = agent
        self._is_switch = is_switch
        self.nameplate = nameplate
        self.runs_manager = False

    def read(self, attribute: int) -> bytes:
        """As the node's own driver does, without a packet."""
        return self.access(attribute, 0, None, 0 if self._is_switch else 1)[1]

    def access(
        self, attribute: int, modifier: int, value: bytes | None, entry: int
    ) -> tuple[int, bytes]:
        """The status, and the attribute as it now is."""
        if attribute == Attribute.PortInfo:
            modifier &= 0xFF  # the top bit says that the manager knows extended speeds
            if value is not None and (value[33] >> 4 or value[34] & 7):  # physical state, or LMC
                return Status.INVALID_FIELD, b""
        if value is None and (fixed := self._fixed(attribute, modifier)) is not None:
            return Status.OK, fixed.ljust(ATTRIBUTE_BYTES, b"\0")
        status, answer = self._agent.access(attribute, modifier, value, entry)
        data = bytearray(answer)
        if status == Status.OK and attribute == Attribute.NodeInfo:
            plate = self.nameplate
            struct.pack_into(">QQQ", data, 4, plate.node_guid, plate.node_guid, plate.port_guid)
        elif status == Status.OK and attribute == Attribute.PortInfo:
            self._describe_port(data, modifier)
        return status, bytes(data)

    def _fixed(self, attribute: int, modifier: int) -> bytes | None:
        if attribute == Attribute.NodeDescription:
            return self.nameplate.description.encode()[:ATTRIBUTE_BYTES]
        if attribute == _GUID_INFO and not modifier:
            return self.nameplate.port_guid.to_bytes(8)
        if attribute == Attribute.PKeyTable and self._is_switch and not modifier:
            return pack_pkeys([DEFAULT_PKEY])
        return None

    def _describe_port(self, info: bytearray, number: int) -> None:
        if not (self._is_switch and number):
            capabilities = _MAPS_SERVICE_LEVELS | (_IS_MANAGER if self.runs_manager else 0)
            capabilities |= EXTENDED_SPEEDS
            info[20:24], info[50] = capabilities.to_bytes(4), 1  # and room for one GUID


class Firmware(Agent):
    """While it is installed, it stands in front of the node's agent, which keeps all state."""

    def __init__(self, device: Device, nameplate: Nameplate) -> None:
        assert isinstance(device.agent, SubnetAgent)
        self._device = device
        self._agent = device.agent
        self._switch = device if isinstance(device, Switch) else None
        self._pipeline: Pipeline | None = None
        self._ports = {port.number if self._switch else 1: port for port in device.ports}
        self.attributes = Attributes(self._agent, nameplate, bool(self._switch))
        port_count = NodeInfo.unpack(self.attributes.read(Attribute.NodeInfo)).port_count
        self._performance = PerformanceAgent(self._ports, port_count, bool(self._switch))
        # Gets responses, and requests for a manager. False if no software there wants it.
        self.to_host: Callable[[Firmware, Datagram], bool] = lambda node, datagram: False

    @property
    def lid(self) -> int:
        return self._device.address if isinstance(self._device, Nic) else self._agent.switch_lid

    def install(self) -> None:
        self._device.agent = self
        if self._switch:
            self._pipeline, self._switch.pipeline = self._switch.pipeline, _PortZero(self)

    def remove(self) -> None:
        self._device.agent = self._agent
        if self._switch:
            self._switch.pipeline = self._pipeline

    def send(self, datagram: Datagram) -> None:
        """From this node's own software."""
        is_local = datagram.dlid in (PERMISSIVE_LID, self.lid)
        datagram.slid = PERMISSIVE_LID if datagram.dlid == PERMISSIVE_LID else self.lid
        if datagram.kind == MadClass.DIRECTED and (is_local or datagram.hop_pointer):
            self._follow_path(datagram, 0 if self._switch else 1, from_cable=False)
        elif is_local:
            self._accept(datagram, 0 if self._switch else 1)
        else:
            self._forward(datagram)

    def on_packet(self, port: Port, packet: Packet) -> None:
        datagram, entry = Datagram.from_packet(packet), port.number if self._switch else 1
        if datagram is None:
            return
        if datagram.dlid not in (PERMISSIVE_LID, self.lid):
            if self._switch:
                self._forward(datagram)
        elif datagram.kind != MadClass.DIRECTED:
            self._accept(datagram, entry)
        else:
            self._follow_path(datagram, entry, from_cable=True)

    def _forward(self, datagram: Datagram) -> None:
        lane, device = self._agent.tables.lane_of(0), self._device
        if isinstance(device, Nic) and not datagram.is_smp:
            device.send(datagram.to_packet(lane, self._agent.default_pkey()))
            return
        route = self._switch and self._switch.table.lookup(datagram.dlid)
        port = (route.only_port if route else None) if self._switch else self._ports[1]
        if port is not None and (datagram.is_smp or port.active):
            device.ledger.sent += not datagram.is_smp
            port.enqueue(Frame(datagram.to_packet(lane)))

    def _follow_path(self, smp: Datagram, entry: int, *, from_cable: bool) -> None:
        """A path may start at a switch that the SMP reached by LID, and so end there too."""
        if not self._agent.relay(smp, entry, from_cable=from_cable):
            return
        if smp.is_returning and smp.origin_lid not in (PERMISSIVE_LID, self.lid):
            self._forward(Datagram(self.lid, smp.origin_lid, smp.mad))
        else:
            self._accept(smp, entry)

    def _accept(self, datagram: Datagram, entry: int) -> None:
        is_for_manager = datagram.kind == MadClass.ADMINISTRATION or (
            datagram.is_smp and datagram.attribute == _SM_INFO
        )
        if (datagram.is_response or is_for_manager) and self.to_host(self, datagram):
            return
        if datagram.method not in (Method.GET, Method.SET):
            return
        if datagram.is_smp:
            attribute, modifier = datagram.attribute, datagram.modifier
            status, data = self.attributes.access(attribute, modifier, datagram.value, entry)
            self.send(datagram.response(data, status))
        elif datagram.kind == MadClass.PERFORMANCE:
            self.send(self._performance.answer(datagram))
        else:
            self.send(datagram.response(status=Status.UNSUPPORTED_ATTRIBUTE))


class _PortZero(Pipeline):
    """A switch's own LID has no route, so datagrams for its QP 1 come here."""

    def __init__(self, firmware: Firmware) -> None:
        self._firmware = firmware

    def process(self, port: Port, frame: Frame) -> None:
        packet = frame.packet
        port.consume(packet)
        if packet.dst == self._firmware.lid and Datagram.from_packet(packet):
            port.ledger.delivered += 1
            self._firmware.on_packet(port, packet)
        else:
            port.record_drop(packet, "no-route")
