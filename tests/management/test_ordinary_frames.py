"""Frames that are not RoCE, through the rules that the Ethernet controller installs."""

from collections import Counter

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from controller.config import make_controller
from controller.messages import PortChanged
from emu.fabric.device import Agent
from emu.fabric.frame import Frame
from emu.management.controller_setup import controller_config
from emu.network import Network
from emu.resolve import resolve
from protocols.clock import MILLISECOND
from protocols.wire.codec import decode, encode
from protocols.wire.ethernet.frame import EthernetFrame
from rdmalab.layers import BTH
from support.scenarios import flow, leaf_spine, scenario, star
from topologies.graph import End

RING = {"kind": "ring", "switches": 5}
PARALLEL = {
    "kind": "custom",
    "hosts": ["h0", "h1"],
    "switches": ["left", "right", "spur"],
    "links": [["h0", "left"], *[["left", "right"]] * 2, ["h1", "right"], ["spur", "right"]],
}


class Listener(Agent):
    def __init__(self, heard):
        self.heard = heard

    def on_packet(self, port, packet):
        self.heard.append((port.device.name, packet.data))


class Fabric:
    def __init__(self, topology, **tables):
        resolved = resolve(scenario(topology, flow(1), **tables))
        self.network = Network(resolved)
        self.controller = make_controller(controller_config(resolved))
        self.network.power_on()
        self.settle()
        self.heard = []
        for (nic,) in self.network.hosts.values():
            nic.agent = Listener(self.heard)

    def settle(self):
        engine, channel = self.network.engine, self.network.channel
        end = engine.now + MILLISECOND // 2
        while engine.now < end:
            channel.answer_with(self.controller)
            engine.run_through(min(end, channel.deadline))
            channel.check_deadline()

    def send(self, host, frame):
        self.network.ledger.sent += 1
        self.network.ports[End(host, 1)].enqueue(Frame(EthernetFrame(bytes(frame))))

    def receivers(self):
        self.settle()
        ledger = self.network.ledger
        assert ledger.sent == ledger.delivered + sum(ledger.drops.values())
        names = Counter(name for name, _ in self.heard)
        self.heard.clear()
        return names

    def set_link(self, end, is_up):
        port = self.network.ports[end]
        for side in (port, port.peer):
            side.active = is_up
            self.network.channel.submit(PortChanged(side.device.identity, side.number, is_up))
        self.settle()


def to(dst):
    dst = f"02:00:00:00:00:{dst + 1:02x}" if isinstance(dst, int) else dst
    return Ether(src="02:00:00:00:00:01", dst=dst)


def ip(**fields):
    return IP(src="10.0.0.1", dst="10.0.0.2", **fields)


@pytest.mark.parametrize("dst", ["ff:ff:ff:ff:ff:ff", "33:33:00:00:00:01"])
@pytest.mark.parametrize("topology", [star(3), RING, PARALLEL, {"kind": "fat-tree", "k": 4}])
def test_a_group_address_reaches_every_other_host_once(topology, dst):
    fabric = Fabric(topology)
    hosts = list(fabric.network.hosts)
    for sender in hosts:
        fabric.send(sender, to(dst))
        assert fabric.receivers() == Counter(host for host in hosts if host != sender)
    assert fabric.network.ledger.drops == {}


def test_unicast_reaches_its_host_alone_and_flows_spread_over_the_spines():
    fabric = Fabric(leaf_spine(2, 4, 2))
    for port in range(100):
        fabric.send("h0", to(3) / ip() / TCP(sport=port))
    fabric.send("h0", to(9))
    assert fabric.receivers() == {"h3": 100}
    assert [key[-1] for key in fabric.network.ledger.drops] == ["no-route"]
    spines = [switch for switch in fabric.network.switches if switch.name.startswith("spine")]
    assert all(spine.ports[0].lane(0).last_release for spine in spines)


@pytest.mark.parametrize(
    ("frame", "priority"),
    [
        (to(1), 0),
        (to(1) / Dot1Q(prio=5), 5),
        (to(1) / Dot1Q(prio=5) / ip(tos=26 << 2), 3),
        (to(1) / IPv6(src="fd00::1", dst="fd00::2", tc=48 << 2), 6),
    ],
)
def test_priority_comes_from_the_dscp_or_else_the_tag(frame, priority):
    assert EthernetFrame(bytes(frame)).lane == priority


def test_an_incast_fills_the_buffer_and_is_marked_with_good_checksums():
    fabric = Fabric(star(4), switch={"buffer": "1MiB"}, ecn={"kmin": "10KB", "kmax": "20KB"})
    for tos in (26 << 2 | 2, 0):
        frame = bytes(to(0) / ip(tos=tos) / UDP() / bytes(4000))
        for sender in ["h1", "h2", "h3"] * 200:
            fabric.send(sender, frame)
    fabric.settle()
    marked = [Ether(data)[IP] for _, data in fabric.heard if data[15] & 3 == 3]
    assert marked[0].chksum == IP(bytes(ip(tos=26 << 2 | 3) / UDP() / bytes(4000))).chksum
    assert fabric.receivers()["h0"] < 1200
    assert {key[3:] for key in fabric.network.ledger.drops} == {(0, "buffer")}


def test_routes_and_the_tree_follow_links_down_and_up():
    fabric = Fabric(RING)
    links = [End(name, 2) for name in ("s1", "s3")]

    def reached():
        for dst in (1, 2, 3, 4, "ff:ff:ff:ff:ff:ff"):
            fabric.send("h0", to(dst))
        return fabric.receivers()

    everyone = {f"h{n}": 2 for n in range(1, 5)}
    fabric.set_link(links[0], False)
    assert reached() == everyone
    fabric.set_link(links[1], False)
    assert reached() == {"h3": 2, "h4": 2}
    assert {key[-1] for key in fabric.network.ledger.drops} == {"no-route"}
    fabric.set_link(links[0], True)
    assert reached() == everyone


@pytest.mark.parametrize("network", [ip(id=77, ttl=9), IPv6(src="fd00::1", dst="fd00::2", fl=5)])
def test_a_switch_keeps_the_fields_of_another_stacks_roce_packet(network):
    frame = to(1) / network / UDP(sport=1, dport=4791) / BTH(opcode=4) / bytes(8)
    assert encode(decode(bytes(frame), False)) == bytes(frame)
