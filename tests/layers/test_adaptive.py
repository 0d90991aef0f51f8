"""The layers read what the fast codec writes for adaptive routing and congestion control."""

import pytest

from protocols.wire import opcodes
from protocols.wire.codec import decode, encode
from protocols.wire.infiniband import adaptive_tables as wire
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.mad import Attribute
from protocols.wire.packet import INFINIBAND, Path, RdmaPacket
from rdmalab.layers import BTH, LRH


@pytest.mark.parametrize(
    ("name", "value", "fields"),
    [
        ("AdaptiveGroup", wire.pack_ports([1, 254]), {"ports": 2 + 2**254}),
        ("AdaptiveTable", wire.pack_groups([0, 300]), {"groups": [0, 300] + [0] * 30}),
        (
            "SwitchCongestion",
            wire.SwitchSetting([3], 15, 2, 500).pack(),
            {"victim_mask": 8, "threshold": 15, "packet_size": 2, "marking_rate": 500},
        ),
        (
            "AdapterCongestion",
            wire.AdapterSetting(300, 2, 5).pack(),
            {"ccti_timer": 300, "ccti_increase": 2, "ccti_min": 5},
        ),
        (
            "CongestionTable",
            wire.pack_delays(127, [0.25]),
            {"ccti_limit": 127, "entries": [0xC002] + [0] * 29},
        ),
    ],
)
def test_an_attribute(name, value, fields):
    data = encode(Datagram.directed(b"", Attribute[name], 0, value, 0).to_packet())
    packet = LRH(data)
    assert {field: packet[name].getfieldval(field) for field in fields} == fields
    assert bytes(type(packet[name])(**fields)) == value.ljust(64, b"\0")
    assert name in packet.summary()


@pytest.mark.parametrize("name", ["PROBE", "PROBE_ECHO", "INFINIBAND_CNP"])
def test_a_signal_is_a_bare_bth(name):
    data = encode(RdmaPacket(Path(INFINIBAND, 1, 2), 0, getattr(opcodes, name), 7, 9, 0))
    assert LRH(data)[BTH].sprintf("%opcode%").endswith(name)
    assert (len(data), LRH(data)[BTH].psn, decode(data, True).psn) == (8 + 12 + 4 + 2, 9, 9)
