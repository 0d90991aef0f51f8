"""The subnet management agent in every InfiniBand node: it relays SMPs and answers its own."""

from dataclasses import replace

from controller.messages import Output, PacketIn, PacketOut, PortChanged
from controller.subnet.plan import SubnetPlan, congestion_settings, group_settings
from emu.fabric.addresses import guid_of
from emu.fabric.device import Agent, Device
from emu.fabric.frame import Frame
from emu.fabric.infiniband_port import InfinibandPort
from emu.fabric.port import Port
from emu.fabric.switch import Route, Switch
from emu.management.adaptive import ATTRIBUTES, AdaptiveTables
from emu.management.channel import ControlChannel
from emu.management.path_client import Consult, PathClient
from emu.management.port_tables import PortTables
from emu.management.traps import TrapSender
from emu.nic.nic import Nic
from protocols.wire.infiniband import mad
from protocols.wire.infiniband.adaptive_tables import GROUPS_PER_BLOCK
from protocols.wire.infiniband.administration import PathMessage, PathRecord
from protocols.wire.infiniband.datagram import ATTRIBUTE_BYTES, Datagram, MadClass
from protocols.wire.infiniband.link import decode_infiniband, encode_local_packet
from protocols.wire.infiniband.mad import Attribute, Method, PortInfo, PortState, Status
from protocols.wire.infiniband.port_tables import ENTRIES_PER_BLOCK
from protocols.wire.infiniband.traps import LinkTrap, read_trap, trap_packet
from protocols.wire.packet import DEFAULT_PKEY, PERMISSIVE_LID, Packet, RdmaPacket
from topologies.formats.speeds import nearest_speed

_NO_PORT = bytes([mad.NO_PORT])
_STATE_AFTER = {PortState.INITIALIZE: PortState.ARMED, PortState.ARMED: PortState.ACTIVE}


class _InvalidFieldError(Exception):
    pass


def _directed_smp(packet: Packet) -> Datagram | None:
    datagram = Datagram.from_packet(packet)
    return datagram if datagram and datagram.kind == MadClass.DIRECTED else None


class SubnetAgent(Agent):
    def __init__(
        self, device: Device, lanes: int, channel: ControlChannel, port_count: int = 1
    ) -> None:
        self._device = device
        self._channel = channel
        self._switch = device if isinstance(device, Switch) else None
        # Each NIC is an adapter with one port, whichever of its host's links it is.
        self._ports = {port.number if self._switch else 1: port for port in device.ports}
        self._port_count = port_count  # a switch's ports need not all have a cable
        down, up = (
            PortInfo(state=state, lanes=lanes) for state in (PortState.DOWN, PortState.INITIALIZE)
        )
        self._port_info = {
            number: up if number in self._ports else down for number in range(1, port_count + 1)
        }
        if self._switch:
            self._port_info[0] = PortInfo(state=PortState.ACTIVE)
        self._routes = {number: Route([port]) for number, port in self._ports.items()}
        self._table = bytearray()  # the port for each LID
        self._top_lid = 0
        self.tables = PortTables(device, self._ports, lanes)
        self.adaptive = AdaptiveTables(self._switch, self._ports)
        self.adopted: SubnetPlan | None = None
        self.consult: Consult | None = None  # given to a host that uses path records
        self._path_client: PathClient | None = None
        self._port_changed = False
        self._traps: TrapSender | None = None

    @property
    def switch_lid(self) -> int:
        return self._port_info[0].lid

    def adopt(self, plan: SubnetPlan) -> None:
        """Become what the SMPs that carry out this plan would have made of this node."""
        guid, self.adopted = guid_of(self._device), plan
        lanes, limit = self._port_info[min(self._ports)].lanes, plan.policy.high_limit
        active = PortInfo(state=PortState.ACTIVE, lanes=lanes, high_limit=limit)
        for number, port in self._ports.items():
            self._port_info[number], port.active = active, True
            self.tables.set_high_limit(number, limit)
        for setting in plan.policy.settings(guid, bool(self._switch), list(self._ports)):
            self.tables.access(*setting)
        for setting in (*group_settings(plan, guid), *congestion_settings(plan, guid)):
            self.adaptive.access(*setting)
        addressed = PortInfo(
            state=PortState.NO_CHANGE,
            lid=plan.lids[guid],
            manager_lid=plan.manager_lid,
            subnet_prefix=mad.LINK_LOCAL_PREFIX,
            high_limit=0 if self._switch else limit,
        )
        self._set_port(0 if self._switch else 1, addressed)
        if self._switch:
            self._top_lid = len(plan.tables[guid]) - 1
            self._set_table(self._switch, 0, plan.tables[guid])

    def on_link(self, port: Port, is_up: bool) -> None:
        number = port.number if self._switch else 1
        state = PortState.INITIALIZE if is_up else PortState.DOWN
        self._port_info[number] = replace(self._port_info[number], state=state)
        if self._switch:
            self._port_changed = True
            self._traps = self._traps or TrapSender(self._device.engine, self._route_trap)
            self._traps.raise_trap(self.switch_lid, self._port_info[0].manager_lid)
        elif self._channel.attachments[0].datapath == self._device.identity:
            self._channel.submit(PortChanged(self._device.identity, 1, is_up))

    def _route_trap(self, trap: LinkTrap) -> None:
        packet = trap_packet(trap)
        if packet.dst != self._port_info[0 if self._switch else 1].lid:
            route = self._switch.table.lookup(packet.dst) if self._switch else self._routes[1]
            if route is not None and (self._switch or trap.is_repress):
                route.ports[0].enqueue(Frame(packet))
        elif self._traps and trap.is_repress:
            self._traps.repress(trap.transaction)
        elif not self._switch and not trap.is_repress:
            self._channel.submit(PacketIn(self._device.identity, 1, encode_local_packet(packet)))

    def apply(self, output: Output) -> None:
        """The subnet manager on this adapter sends an SMP, or its administrator an answer."""
        assert isinstance(output, PacketOut)
        packet = decode_infiniband(output.data)
        if smp := _directed_smp(packet):
            self._follow_path(smp, output.port, from_cable=False)
        elif trap := read_trap(packet):
            self._route_trap(trap)
        elif isinstance(packet, RdmaPacket):
            self._send_datagram(packet)

    def path_client(self) -> PathClient | None:
        if self._path_client is None and self.consult is not None:
            self._path_client = PathClient(self._port_info[1].lid, self._ask, self.consult)
        return self._path_client

    def path_to(self, dlid: int, priority: int) -> PathRecord:
        """With no record, a host goes ahead as perftest does, in the default partition."""
        client = self.path_client()
        return (client and client.look_up(dlid, priority)) or PathRecord(
            slid=self._port_info[1].lid,
            dlid=dlid,
            qos_class=priority,
            service_level=priority,
            pkey=self.default_pkey(),
            mtu=mad.LARGEST_MTU,
        )

    def manager_lid(self) -> int:
        return self._port_info[1].manager_lid

    def default_pkey(self) -> int:
        assert isinstance(self._device, Nic)
        return self._device.pkeys[-1] if self._device.pkeys else DEFAULT_PKEY

    def _ask(self, query: PathMessage) -> None:
        info = self._port_info[1]
        self._send_datagram(query.to_packet(info.lid, info.manager_lid, self.default_pkey()))

    def _send_datagram(self, packet: RdmaPacket) -> None:
        assert isinstance(self._device, Nic)
        if packet.dst == self._device.address:
            self._on_datagram(packet)
        else:
            packet.lane = self.tables.lane_of(packet.path.service_level)
            self._device.send(packet)

    def _on_datagram(self, packet: Packet) -> None:
        message = PathMessage.from_packet(packet)
        if message is None or self._switch:
            return
        assert isinstance(packet, RdmaPacket)
        if message.method == Method.GET_RESPONSE and self._path_client:
            self._path_client.on_response(message)
        elif message.method == Method.GET and packet.dst == self._port_info[1].manager_lid:
            self._channel.submit(PacketIn(self._device.identity, 1, encode_local_packet(packet)))

    def on_packet(self, port: Port, packet: Packet) -> None:
        if smp := _directed_smp(packet):
            self._follow_path(smp, port.number if self._switch else 1, from_cable=True)
        elif trap := read_trap(packet):
            self._route_trap(trap)
        else:
            self._on_datagram(packet)

    def _follow_path(self, smp: Datagram, entry: int, *, from_cable: bool) -> None:
        if not self.relay(smp, entry, from_cable=from_cable):
            return
        if smp.is_returning:
            data = encode_local_packet(smp.to_packet())
            self._channel.submit(PacketIn(self._device.identity, 1, data))
        else:
            status, data = self.access(smp.attribute, smp.modifier, smp.value, entry)
            self._follow_path(smp.response(data, status), entry, from_cable=False)

    def relay(self, smp: Datagram, entry: int, *, from_cable: bool) -> bool:
        """Sends a directed-route SMP over its next hop. True if its path ends here instead."""
        if not smp.can_follow_path(into_adapter=from_cable and not self._switch):
            return False
        number = smp.take_hop(entry)
        if number is not None and number in self._ports:
            smp.slid = smp.dlid = PERMISSIVE_LID
            self._ports[number].enqueue(Frame(smp.to_packet()))
        return number is None

    def access(
        self, attribute: int, modifier: int, value: bytes | None, entry: int
    ) -> tuple[Status, bytes]:
        """A Get, or a Set of `value`. Returns the status, and the attribute as it now is."""
        try:
            data = self._access(attribute, modifier, value, entry)
            status = Status.UNSUPPORTED_ATTRIBUTE if data is None else Status.OK
        except _InvalidFieldError:
            data, status = None, Status.INVALID_FIELD
        return status, (data or b"")[:ATTRIBUTE_BYTES].ljust(ATTRIBUTE_BYTES, b"\0")

    def _access(
        self, attribute: int, modifier: int, value: bytes | None, entry: int
    ) -> bytes | None:
        switch = self._switch
        if attribute == Attribute.NodeDescription and value is None:
            return self._device.name.encode()
        if attribute == Attribute.NodeInfo and value is None:
            kind = mad.NodeType.SWITCH if switch else mad.NodeType.CHANNEL_ADAPTER
            guid, partitions = guid_of(self._device), 1 if switch else ENTRIES_PER_BLOCK
            return mad.NodeInfo(kind, self._port_count, guid, entry, partitions).pack()
        if attribute == Attribute.PortInfo:
            return self._access_port(modifier if switch else modifier or entry, value, entry)
        if attribute == Attribute.SwitchInfo and switch:
            if value is not None:
                wanted = mad.SwitchInfo.unpack(value)
                self._top_lid = wanted.top_lid
                self._port_changed &= not wanted.port_changed
            capacity = mad.MAX_UNICAST_LID + 1
            return mad.SwitchInfo(capacity, self._top_lid, True, self._port_changed).pack()
        if attribute == Attribute.LinearForwardingTable and switch:
            first = modifier * mad.LIDS_PER_BLOCK
            if first > mad.MAX_UNICAST_LID:
                raise _InvalidFieldError
            if value is not None:
                self._set_table(switch, first, value)
                self._channel.note_change()
            block = self._table[first : first + mad.LIDS_PER_BLOCK]
            return bytes(block.ljust(mad.LIDS_PER_BLOCK, _NO_PORT))
        if attribute in ATTRIBUTES:
            return self._access_adaptive(attribute, modifier, value)
        return self.tables.access(attribute, modifier, value)

    def _access_adaptive(self, attribute: int, modifier: int, value: bytes | None) -> bytes | None:
        data = self.adaptive.access(attribute, modifier, value)
        first = modifier * GROUPS_PER_BLOCK
        if attribute == Attribute.AdaptiveTable and self._switch and first < len(self._table):
            ports = bytes(self._table[first : first + GROUPS_PER_BLOCK])
            self._set_table(self._switch, first, ports)
            if value is not None:
                self._channel.note_change()
        return data

    def _access_port(self, number: int, value: bytes | None, entry: int) -> bytes:
        if number not in self._port_info:
            raise _InvalidFieldError
        if value is not None:
            self._set_port(number, PortInfo.unpack(value))
        port, device = self._ports.get(number), self._device
        # A port without a cable reports its node's fastest.
        link = port or max(device.ports, key=lambda each: each.rate_bps)
        assert isinstance(link, InfinibandPort)
        width, speed = nearest_speed(link.rate_bps, link.width)[0].split("x")
        return replace(
            self._port_info[number],
            width=int(width),
            speed=speed,
            capabilities=0 if self._switch and number else mad.EXTENDED_SPEEDS,
            local_port=entry,
            mtu=port.mtu if isinstance(port, InfinibandPort) and port.mtu else mad.LARGEST_MTU,
            arbitration_entries=ENTRIES_PER_BLOCK if number else 0,
            pkey_violations=device.pkey_violations if isinstance(device, Nic) else 0,
        ).pack()

    def _set_port(self, number: int, wanted: PortInfo) -> None:
        current = self._port_info[number]
        if wanted.state not in (PortState.NO_CHANGE, _STATE_AFTER.get(PortState(current.state))):
            raise _InvalidFieldError
        info = replace(wanted, state=wanted.state or current.state, lanes=current.lanes)
        self._port_info[number] = info
        if number in self._ports:
            self._ports[number].active = info.state == PortState.ACTIVE
            self.tables.set_high_limit(number, info.high_limit)
        if isinstance(self._device, Nic):
            self._device.address = info.lid
            if wanted.state == PortState.ACTIVE:
                self._device.reconnect()
        if wanted.state == PortState.ACTIVE:
            self._channel.note_change()

    def _set_table(self, switch: Switch, first: int, ports: bytes) -> None:
        """Only the LIDs up to SwitchInfo's top, which a manager sets first, are forwarded."""
        self._table += _NO_PORT * (first - len(self._table))
        self._table[first : first + len(ports)] = ports
        forwarded = ports[: max(0, self._top_lid + 1 - first)]
        routes = list(map(self._routes.get, forwarded))
        self.adaptive.widen(first, forwarded, routes)
        switch.table.load(first, routes)
