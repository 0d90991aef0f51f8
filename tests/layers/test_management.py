"""The shape of management datagrams. test_tshark_agrees.py checks their fields."""

import pytest
from scapy.packet import Raw

from rdmalab.layers import (
    BTH,
    DETH,
    LRH,
    MAD,
    SMP,
    DirectedRouteSMP,
    LinearForwardingTable,
    NodeDescription,
    NodeInfo,
    PortInfo,
    SwitchInfo,
)
from support.crafting import SMP_CARRIER, dissect


@pytest.mark.parametrize(("smp", "mgmt_class"), [(SMP, 0x01), (DirectedRouteSMP, 0x81)])
@pytest.mark.parametrize(
    ("attribute", "attr_id"),
    [
        (NodeDescription, 0x10),
        (NodeInfo, 0x11),
        (SwitchInfo, 0x12),
        (PortInfo, 0x15),
        (LinearForwardingTable, 0x19),
    ],
)
def test_an_attribute_names_itself_and_fills_the_data(smp, mgmt_class, attribute, attr_id):
    assert len(attribute()) == 64
    assert len(smp() / attribute()) == 256
    packet = dissect(SMP_CARRIER / smp() / attribute())
    assert packet.layers() == [LRH, BTH, DETH, smp, attribute]
    assert (packet[MAD].mgmt_class, packet[MAD].attr_id) == (mgmt_class, attr_id)


@pytest.mark.parametrize("mad", [MAD, SMP, DirectedRouteSMP])
def test_short_data_is_filled_with_zeros(mad):
    assert len(mad()) == len(mad() / b"abc") == 256


def test_paths_follow_the_attribute_and_give_the_hop_count():
    data = bytes(DirectedRouteSMP(initial_path=[0, 1, 3], return_path=[0, 7]) / (b"d" * 64))
    assert data[7] == 2
    assert data[64:] == b"d" * 64 + b"\0\1\3".ljust(64, b"\0") + b"\0\7".ljust(64, b"\0")
    assert bytes(DirectedRouteSMP(initial_path=[0, 1, 3], hop_count=9))[7] == 9


def test_lids_that_a_table_leaves_out_have_no_route():
    assert bytes(LinearForwardingTable(ports=[0, 1, 2])) == b"\0\1\2" + b"\xff" * 61


def test_only_the_management_queue_pairs_carry_mads():
    packet = LRH() / BTH(opcode="UD_SEND_ONLY", dqpn=2) / DETH() / SMP()
    assert dissect(packet).layers() == [LRH, BTH, DETH, Raw]
