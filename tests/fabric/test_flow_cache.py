import pytest

from emu.fabric.flow_cache import CachedHop
from emu.fabric.frame import FramePool
from emu.fabric.switch import ForwardingTable, Route
from emu.network import Network
from protocols.wire.packet import ROCE_IPV4, Path, RdmaPacket
from rdmalab.runs.source import load_source


@pytest.fixture
def network():
    return Network(load_source("write").resolve("roce", {}))


def frame_to(dst, udp_port, hop):
    packet = RdmaPacket(Path(ROCE_IPV4, 1, dst, udp_port=udp_port), 3, 4, 1, 0, 0)
    return FramePool().take(packet, hop)


def test_a_hop_answers_only_for_its_switch_and_flow_and_until_a_route_changes(network):
    (switch,), hop = network.switches, CachedHop()
    frame = frame_to(2, 50_000, hop)
    assert not frame.knows_egress(id(switch))
    hop.remember(switch, frame.dst, frame.entropy, switch.ports[1])
    assert frame.knows_egress(id(switch))
    assert not frame.knows_egress(id(network.devices[0]))
    assert not frame_to(3, 50_000, hop).knows_egress(id(switch))
    assert not frame_to(2, 50_001, hop).knows_egress(id(switch))
    ForwardingTable(0).install(2, Route([]))
    assert not frame.knows_egress(id(switch))


def test_a_frame_in_a_routing_loop_stops_lengthening_its_path(network):
    (switch,), first = network.switches, CachedHop()
    switch.table = ForwardingTable(0)
    switch.table.install(2, Route([switch.ports[1]]))
    switch.ports[1].active = False
    frame = frame_to(2, 50_000, first)
    for frame.hops in range(100):
        switch.on_frame(switch.ports[0], frame)
    length, hop = 0, first
    while hop := hop.onward:
        length += 1
    assert length == 32
