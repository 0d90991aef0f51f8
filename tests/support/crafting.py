"""Packets for the tests of layers and codecs."""

from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether

from rdmalab.layers import BTH, DETH, ERF, GRH, LRH, FlowControl


def ether(**fields):
    # Without both addresses, Scapy would ask the network for them.
    return Ether(**{"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02", **fields})


def ipv4(**fields):
    return IP(**{"src": "192.0.2.1", "dst": "192.0.2.2", **fields})


def ipv6(**fields):
    return IPv6(**{"src": "2001:db8::1", "dst": "2001:db8::2", **fields})


# What can stand in front of a BTH.
CARRIERS = {
    "ipv4": ether() / ipv4() / UDP(),
    "ipv6": ether() / ipv6() / UDP(),
    "ipv4-vlan": ether() / Dot1Q(vlan=100, prio=3) / ipv4() / UDP(),
    "ipv6-vlan": ether() / Dot1Q(vlan=100, prio=3) / ipv6() / UDP(),
    "rocev1": ether() / GRH(sgid="fe80::1", dgid="fe80::2"),
    "rocev1-vlan": ether() / Dot1Q(vlan=100) / GRH(sgid="fe80::1", dgid="fe80::2"),
    "infiniband": ERF() / LRH(slid=1, dlid=2),
    "infiniband-global": ERF() / LRH(slid=1, dlid=2) / GRH(sgid="fe80::1", dgid="fe80::2"),
    "infiniband-veth": ether() / LRH(slid=1, dlid=2),
}
SMP_CARRIER = LRH(vl=15) / BTH(opcode="UD_SEND_ONLY") / DETH()

_DERIVED = {
    IP: {"ihl", "len", "chksum"},
    IPv6: {"plen"},
    UDP: {"len"},
    ERF: {"wlen"},
    LRH: {"lnh", "pktlen", "vcrc"},
    GRH: {"paylen", "nexthdr"},
    BTH: {"padcount", "pad", "icrc"},
    FlowControl: {"lpcrc"},
}


def dissect(packet):
    return type(packet)(bytes(packet))


def from_fields(dissected):
    """New layers, which have no cached bytes, given every field but the lengths and CRCs."""
    packet = None
    for layer in reversed(list(dissected.iterpayloads())):
        derived = _DERIVED.get(type(layer), ())
        fresh = type(layer)(**{k: v for k, v in layer.fields.items() if k not in derived})
        fresh.add_payload(packet)
        packet = fresh
    return packet


def bits(count):
    return st.integers(0, 2**count - 1)
