"""The fast codec writes the bytes that the layers define, and reads its own back."""

import ipaddress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from protocols.layers.extended import OPCODE_NAMES, headers_of
from protocols.wire import opcodes
from protocols.wire import packet as wire
from protocols.wire.codec import decode, encode, encode_start
from protocols.wire.infiniband import mad
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.payload import bulk_payload
from rdmalab import layers
from support.crafting import SMP_CARRIER, bits

SHORTEST_FRAME = 60

# Each extended header's fields, and the packet attributes that hold them.
ATTRIBUTES = {
    layers.DETH: {"qkey": "qkey", "sqpn": "src_qp"},
    layers.RETH: {"va": "address", "rkey": "rkey", "dmalen": "dma_length"},
    layers.AtomicETH: {
        "va": "address",
        "rkey": "rkey",
        "swap_add": "swap_or_add",
        "compare": "compare",
    },
    layers.AETH: {"syndrome": "syndrome", "msn": "msn"},
    layers.AtomicAckETH: {"orig_data": "original"},
    layers.ImmDt: {"immediate": "immediate"},
    layers.IETH: {"rkey": "rkey"},
}
ATTRIBUTE_BITS = {
    "pkey": 16,
    "qkey": 32,
    "src_qp": 24,
    "address": 64,
    "rkey": 32,
    "dma_length": 32,
    "swap_or_add": 64,
    "compare": 64,
    "original": 64,
    "syndrome": 8,
    "msn": 24,
    "immediate": 32,
}
COMMON = (
    *("size", "lane", "ecn", "entropy", "dst", "opcode", "flags", "congestion_flags", "pkey"),
    *("dest_qp", "ack_request", "psn", "payload_length"),
)
PATH = ("framing", "src", "dst", "service_level", "src_ip", "dst_ip", "udp_port", "dscp", "vlan")

# The codec knows these services. After any other opcode, all is payload.
KNOWN_OPCODES = [op for op, name in OPCODE_NAMES.items() if name[:3] in ("RC_", "UC_", "UD_")]
WIRES = {
    "infiniband": (wire.INFINIBAND, False),
    "ipv4": (wire.ROCE_IPV4, False),
    "ipv6": (wire.ROCE_IPV6, False),
    "ipv4-vlan": (wire.ROCE_IPV4, True),
    "ipv6-vlan": (wire.ROCE_IPV6, True),
}
every_wire = pytest.mark.parametrize(("framing", "tagged"), WIRES.values(), ids=WIRES)


def mac(address):
    return address.to_bytes(6).hex(":")


def values(thing, attributes):
    return {name: getattr(thing, name) for name in attributes}


@st.composite
def paths(draw, framing, tagged):
    if framing == wire.INFINIBAND:
        return wire.Path(framing, draw(bits(16)), draw(bits(16)), service_level=draw(bits(4)))
    address_bytes = 4 if framing == wire.ROCE_IPV4 else 16
    address = st.binary(min_size=address_bytes, max_size=address_bytes)
    return wire.Path(
        framing,
        draw(bits(48)),
        draw(bits(48)),
        service_level=draw(bits(3)) if tagged else 0,
        src_ip=draw(address),
        dst_ip=draw(address),
        udp_port=draw(bits(16)),
        dscp=draw(bits(6)),
        vlan=draw(bits(12)) if tagged else wire.NO_VLAN,
    )


@st.composite
def rdma_packets(draw, framing, tagged, opcode, payloads):
    path, payload = draw(paths(framing, tagged)), draw(payloads)
    lane = draw(bits(4)) if framing == wire.INFINIBAND else path.dscp >> 3
    packet = wire.RdmaPacket(path, lane, opcode, draw(bits(24)), draw(bits(24)), len(payload))
    packet.payload = payload
    packet.flags = draw(bits(2)) << 6
    packet.congestion_flags = draw(bits(2)) << 6
    packet.ack_request = draw(st.booleans())
    packet.ecn = wire.NOT_ECT if framing == wire.INFINIBAND else draw(bits(2))
    for name, count in ATTRIBUTE_BITS.items():
        setattr(packet, name, draw(bits(count)))
    return packet


def carrier_of(packet):
    path = packet.path
    if path.framing == wire.INFINIBAND:
        return layers.LRH(vl=packet.lane, sl=path.service_level, slid=path.src, dlid=path.dst)
    link = Ether(src=mac(path.src), dst=mac(path.dst))
    if path.vlan != wire.NO_VLAN:
        link /= Dot1Q(prio=path.service_level, vlan=path.vlan)
    src, dst = (str(ipaddress.ip_address(address)) for address in (path.src_ip, path.dst_ip))
    traffic_class = path.dscp << 2 | packet.ecn
    if path.framing == wire.ROCE_IPV4:
        ip = IP(src=src, dst=dst, tos=traffic_class, id=0, flags="DF")
    else:
        ip = IPv6(src=src, dst=dst, tc=traffic_class)
    return link / ip / UDP(sport=path.udp_port)


def bth_of(packet):
    return layers.BTH(
        opcode=packet.opcode,
        solicited=int(bool(packet.flags & wire.SOLICITED)),
        migreq=int(bool(packet.flags & wire.MIGRATED)),
        pkey=packet.pkey,
        fecn=int(bool(packet.congestion_flags & wire.FECN)),
        becn=int(bool(packet.congestion_flags & wire.BECN)),
        dqpn=packet.dest_qp,
        ackreq=int(packet.ack_request),
        psn=packet.psn,
    )


def assert_agrees(packet, headers, payload):
    """`payload` is the layer or the bytes that follow the extended headers."""
    crafted = carrier_of(packet) / bth_of(packet)
    for header in headers:
        crafted /= header(**{f: getattr(packet, name) for f, name in ATTRIBUTES[header].items()})
    infiniband = packet.path.framing == wire.INFINIBAND
    expected = bytes(crafted / payload).ljust(0 if infiniband else SHORTEST_FRAME, b"\0")
    assert encode(packet) == expected
    assert packet.size == len(expected)
    start = encode_start(packet, 4)
    assert len(bytes(payload)) <= 4 if start is None else expected.startswith(start)

    decoded = decode(expected, infiniband)
    sent = [*COMMON, *(name for header in headers for name in ATTRIBUTES[header].values())]
    assert values(decoded, sent) == values(packet, sent)
    assert values(decoded.path, PATH) == values(packet.path, PATH)
    assert decoded.payload == bytes(payload)


@every_wire
@pytest.mark.parametrize("opcode", KNOWN_OPCODES, ids=OPCODE_NAMES.get)
@settings(max_examples=5)
@given(data=st.data())
def test_every_opcode(framing, tagged, opcode, data):
    packet = data.draw(rdma_packets(framing, tagged, opcode, st.binary(max_size=9)))
    assert_agrees(packet, headers_of(opcode), packet.payload)


@every_wire
@settings(max_examples=40)
@given(data=st.data(), opcode=bits(8), length=st.integers(0, 4096), position=bits(40))
def test_any_opcode_with_a_bulk_payload(framing, tagged, data, opcode, length, position):
    payload = bulk_payload(position, length)
    packet = data.draw(rdma_packets(framing, tagged, opcode, st.just(payload)))
    packet.payload, packet.payload_position = None, position
    assert_agrees(packet, headers_of(opcode) if opcode in KNOWN_OPCODES else (), payload)


@every_wire
@settings(max_examples=10)
@given(data=st.data())
def test_cnp(framing, tagged, data):
    reserved = st.just(bytes(wire.CNP_PAYLOAD_BYTES))
    assert_agrees(data.draw(rdma_packets(framing, tagged, opcodes.CNP, reserved)), (), layers.CNP())


@given(bits(48), bits(8), st.lists(bits(16), min_size=8, max_size=8))
def test_pause_frame(src, enabled, quanta):
    frame = wire.PauseFrame(src, enabled, quanta)
    times = {f"quanta{priority}": time for priority, time in enumerate(quanta)}
    expected = bytes(Ether(src=mac(src)) / layers.PFC(enable=enabled, **times))
    assert (encode(frame), frame.size) == (expected, len(expected))
    fields = ("src", "enabled", "quanta")
    assert values(decode(expected, False), fields) == values(frame, fields)


@given(bits(4), bits(12), bits(12), st.booleans())
def test_flow_control_packet(lane, sent, limit, initial):
    packet = wire.CreditPacket(lane, sent, limit, initial)
    operation = "init" if initial else "normal"
    expected = bytes(layers.FlowControl(op=operation, vl=lane, fctbs=sent, fccl=limit))
    assert (encode(packet), packet.size) == (expected, len(expected))
    fields = ("lane", "blocks_sent", "credit_limit", "initial")
    assert values(decode(expected, True), fields) == values(packet, fields)


smp_fields = {
    "route": st.binary(max_size=mad.MAX_HOPS),
    "attribute": st.sampled_from(mad.Attribute),
    "modifier": bits(32),
    "value": st.none() | st.binary(max_size=64),
    "transaction": bits(64),
}


@given(**smp_fields, status=bits(15), answer=st.binary(min_size=64, max_size=64))
def test_smp_and_its_response(route, attribute, modifier, value, transaction, status, answer):
    def packed(data, **fields):
        header = layers.DirectedRouteSMP(
            attr_id=attribute.name,
            attr_mod=modifier,
            tid=transaction,
            hop_count=len(route),
            initial_path=b"\0" + route,
            **fields,
        )
        return bytes(SMP_CARRIER / header / data)

    smp = Datagram.directed(route, attribute, modifier, value, transaction)
    assert encode(smp.to_packet()) == packed(value or b"", method="Get" if value is None else "Set")
    expected = packed(answer, method="GetResp", status=status, returning=1)
    assert encode(smp.response(answer, status).to_packet()) == expected
    read = Datagram.directed_in(decode(expected, True))
    assert (read.transaction, read.attribute, read.modifier) == (transaction, attribute, modifier)
    assert (read.status, read.is_returning, read.data) == (status, True, answer)


def assert_attribute_agrees(attribute, layer):
    assert attribute.pack().ljust(64, b"\0") == bytes(layer)
    assert type(attribute).unpack(bytes(layer)) == attribute


@given(
    st.sampled_from([("CA", "CHANNEL_ADAPTER"), ("Switch", "SWITCH")]), bits(8), bits(64), bits(8)
)
def test_node_info(kind, ports, guid, local_port):
    layer = layers.NodeInfo(
        node_type=kind[0],
        num_ports=ports,
        system_guid=guid,
        node_guid=guid,
        port_guid=guid,
        partition_cap=1,
        local_port=local_port,
    )
    assert_attribute_agrees(mad.NodeInfo(mad.NodeType[kind[1]], ports, guid, local_port), layer)


@given(bits(16), bits(16))
def test_switch_info(capacity, top):
    layer = layers.SwitchInfo(linear_fdb_cap=capacity, linear_fdb_top=top)
    assert_attribute_agrees(mad.SwitchInfo(capacity, top), layer)


PORT_STATES = {
    mad.PortState.NO_CHANGE: "NoChange",
    mad.PortState.DOWN: "Down",
    mad.PortState.INITIALIZE: "Init",
    mad.PortState.ARMED: "Armed",
    mad.PortState.ACTIVE: "Active",
}
LANE_CODES = {1: 1, 2: 2, 4: 3, 8: 4}
port_infos = st.builds(
    mad.PortInfo,
    state=st.sampled_from(mad.PortState),
    local_port=bits(8),
    lid=bits(16),
    manager_lid=bits(16),
    subnet_prefix=bits(64),
    lanes=st.sampled_from(list(LANE_CODES)),
)


@given(port_infos)
def test_port_info(info):
    layer = layers.PortInfo(
        gid_prefix=info.subnet_prefix,
        lid=info.lid,
        master_sm_lid=info.manager_lid,
        local_port=info.local_port,
        link_width_enabled=3,
        link_width_supported=3,
        link_speed_active="SDR",
        link_speed_enabled=1,
        link_speed_supported=1,
        link_width_active="4x",
        port_state=PORT_STATES[info.state],
        physical_state="Polling" if info.state == mad.PortState.DOWN else "LinkUp",
        link_down_default_state="Polling",
        neighbor_mtu="4096",
        mtu_cap="4096",
        vl_cap=LANE_CODES[info.lanes],
        operational_vls=LANE_CODES[info.lanes],
    )
    assert_attribute_agrees(info, layer)
