"""Crafting and dissecting transport packets on every wire."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scapy.contrib import roce
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.packet import Padding, Raw
from scapy.volatile import RandShort

from rdmalab.layers import (
    AETH,
    BTH,
    CNP,
    DETH,
    ERF,
    GRH,
    IETH,
    LRH,
    RDETH,
    RETH,
    XRCETH,
    AtomicAckETH,
    AtomicETH,
    DirectedRouteSMP,
    ImmDt,
    NodeInfo,
)
from support.crafting import CARRIERS, SMP_CARRIER, dissect, ether, from_fields, ipv4, ipv6

WRITE = BTH(opcode="RC_WRITE_ONLY", dqpn=0x11, psn=7) / RETH(va=0x1000, rkey=0x22) / b"abc"
every_carrier = pytest.mark.parametrize("carrier", CARRIERS.values(), ids=CARRIERS)


def icrc_holds(dissected):
    return dissect(from_fields(dissected))[BTH].icrc == dissected[BTH].icrc


@every_carrier
@pytest.mark.parametrize(("length", "padcount"), [(0, 0), (1, 3), (2, 2), (3, 1), (4, 0)])
def test_payloads_are_padded_to_whole_words(carrier, length, padcount):
    packet = dissect(carrier / BTH() / (b"x" * length))
    assert packet[BTH].padcount == padcount
    assert packet[BTH].pad == bytes(padcount)
    assert bytes(packet[BTH].payload) == b"x" * length
    assert len(packet[BTH]) == 12 + length + padcount + 4


@pytest.mark.parametrize("ip", [ipv4(), ipv6()], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize(("length", "padcount"), [(0, 0), (1, 3), (2, 2), (3, 1), (4, 0)])
def test_icrc_of_a_padded_payload_is_that_of_scapys_own_bth(ip, length, padcount):
    carrier = ip / UDP(sport=50000, chksum=0)
    theirs = carrier / roce.BTH(opcode=4, padcount=padcount) / (b"x" * length + bytes(padcount))
    assert bytes(carrier / BTH() / (b"x" * length)) == bytes(theirs)


@pytest.mark.parametrize(
    ("carrier", "layer", "field", "survives"),
    [
        *(("ipv4", IP, field, True) for field in ("ttl", "tos")),
        *(("ipv6", IPv6, field, True) for field in ("hlim", "tc", "fl")),
        *(("rocev1", GRH, field, True) for field in ("hoplmt", "tclass", "flowlabel")),
        *(("infiniband-global", LRH, field, True) for field in ("vl", "sl", "slid", "dlid")),
        *(("infiniband", LRH, field, False) for field in ("sl", "slid", "dlid")),
        ("infiniband", LRH, "vl", True),
        ("infiniband", BTH, "fecn", True),
        ("ipv6", BTH, "becn", True),
        ("ipv6", UDP, "chksum", True),
        ("ipv6", UDP, "sport", False),
        ("ipv4", IP, "id", False),
        ("ipv4", BTH, "psn", False),
    ],
)
def test_icrc_survives_only_what_a_hop_may_change(carrier, layer, field, survives):
    packet = dissect(CARRIERS[carrier] / WRITE)
    description, value = packet[layer].getfield_and_val(field)
    bits = getattr(description, "size", None) or 8 * description.sz
    setattr(packet[layer], field, value ^ (2**bits - 1))
    assert icrc_holds(dissect(packet)) == survives


@every_carrier
def test_one_payload_bit_breaks_the_icrc(carrier):
    packet = dissect(carrier / WRITE)
    assert icrc_holds(packet)
    packet[Raw].load = b"abb"
    assert not icrc_holds(dissect(packet))


def test_vcrc_covers_the_virtual_lane():
    assert dissect(LRH(vl=0) / WRITE).vcrc != dissect(LRH(vl=1) / WRITE).vcrc


def test_icrc_covers_the_value_that_a_random_field_takes():
    assert icrc_holds(dissect(ether() / ipv4(id=RandShort()) / UDP(sport=RandShort()) / WRITE))


def test_lengths_and_next_headers_are_derived():
    packet = dissect(LRH() / GRH() / BTH(opcode=0x0B) / RETH() / ImmDt() / b"abcde")
    assert (packet.lnh, packet.nexthdr, packet.dmalen) == (3, 0x1B, 5)
    assert packet.paylen == 12 + 16 + 4 + 8 + 4
    assert packet.pktlen == (8 + 40 + packet.paylen) // 4


def test_given_values_are_kept_even_when_wrong():
    packet = (
        LRH(lnh=1, pktlen=0x123, vcrc=0xBEEF)
        / GRH(paylen=0x4567, nexthdr=0x11)
        / BTH(opcode="RC_WRITE_ONLY", padcount=2, pad=b"\xaa\xbb", icrc=0x01020304)
        / RETH(dmalen=9)
        / b"abc"
    )
    data = bytes(packet)
    assert data[:8].hex() == "0001ffff0123ffff"
    assert data[12:15].hex() == "456711"
    assert data[49] == 0x20
    assert data[72:].hex() == "00000009" + "616263" + "aabb" + "01020304" + "beef"


def test_deleting_fields_of_a_dissected_packet_recomputes_them():
    packet = dissect(LRH() / BTH() / b"a")
    packet.load = b"abcdef"
    del packet.pktlen, packet.vcrc, packet.padcount, packet.icrc
    assert bytes(packet) == bytes(LRH() / BTH() / b"abcdef")


@pytest.mark.parametrize(
    ("name", "opcode", "headers"),
    [
        ("RC_SEND_MIDDLE", 0x01, []),
        ("RC_WRITE_ONLY_IMMEDIATE", 0x0B, [RETH, ImmDt]),
        ("RC_READ_RESPONSE_MIDDLE", 0x0E, []),
        ("RC_ATOMIC_ACKNOWLEDGE", 0x12, [AETH, AtomicAckETH]),
        ("RC_FETCH_ADD", 0x14, [AtomicETH]),
        ("RC_SEND_ONLY_INVALIDATE", 0x17, [IETH]),
        ("UC_WRITE_FIRST", 0x26, [RETH]),
        ("RD_WRITE_ONLY_IMMEDIATE", 0x4B, [RDETH, DETH, RETH, ImmDt]),
        ("RD_ACKNOWLEDGE", 0x51, [RDETH, AETH]),
        ("UD_SEND_ONLY_IMMEDIATE", 0x65, [DETH, ImmDt]),
        ("XRC_READ_REQUEST", 0xAC, [XRCETH, RETH]),
        ("XRC_ACKNOWLEDGE", 0xB1, [AETH]),
        ("CNP", 0x81, [CNP]),
        (0xC3, 0xC3, []),
    ],
)
def test_the_opcode_selects_the_extended_headers(name, opcode, headers):
    packet = dissect(LRH() / BTH(opcode=name, dqpn=9) / bytes(64))
    assert packet.opcode == opcode
    assert packet.layers() == [LRH, BTH, *headers, Raw]


def test_cnp_sets_its_opcode_and_becn():
    data = bytes(ipv4() / UDP() / BTH(dqpn=0x11) / CNP())
    assert data[28:-4] == bytes.fromhex("8100ffff 40000011 00000000") + bytes(16)


@pytest.mark.parametrize("source_port", [53, 69, 123, 4791])
def test_any_source_port_is_roce(source_port):
    assert RETH in dissect(ipv4() / UDP(sport=source_port) / WRITE)


@pytest.mark.parametrize("carrier", ["ipv4", "rocev1", "infiniband-veth"])
def test_ethernet_padding_is_not_taken_for_a_crc(carrier):
    frame = bytes(CARRIERS[carrier] / BTH())
    packet = Ether(frame + b"\xee" * 6)
    assert packet[Padding].load == b"\xee" * 6
    assert bytes(from_fields(packet)) == frame + b"\xee" * 6


@every_carrier
def test_a_packet_cut_short_has_no_icrc_and_keeps_its_bytes(carrier):
    whole = bytes(carrier / WRITE / bytes(range(100)))
    packet = type(carrier)(whole[:-50])
    assert packet[BTH].icrc is None
    assert packet[RETH].rkey == 0x22
    for length in range(16, len(whole)):
        assert bytes(type(carrier)(whole[:length])) == whole[:length]


@example(offset=20, value=1, cut=0)  # the LRH's length
@example(offset=29, value=27, cut=0)  # the GRH's
@given(st.integers(16, 150), st.integers(0, 255), st.integers(0, 100))
def test_a_damaged_packet_keeps_its_bytes_and_has_a_summary(offset, value, cut):
    for packet in (CARRIERS["infiniband-global"] / WRITE, SMP_CARRIER / DirectedRouteSMP()):
        data = bytearray(bytes(packet))
        data[offset % len(data)] = value
        data = bytes(data[: max(16, len(data) - cut // 50 * cut)])
        assert bytes(type(packet)(data)) == data
        assert type(packet)(data).summary()


@pytest.mark.parametrize(
    ("packet", "summary"),
    [
        (
            ether() / ipv4() / UDP() / BTH(opcode=0x11, dqpn=0x11, psn=5) / AETH(syndrome=0x60),
            "Ether / IP / UDP 192.0.2.1:49152 > 192.0.2.2:4791"
            " / BTH RC_ACKNOWLEDGE qp=0x11 psn=5 / AETH NAK_SEQUENCE msn=0",
        ),
        (
            ERF() / LRH(slid=1, dlid=2) / BTH(opcode=0x0C, ackreq=1) / RETH(va=16, dmalen=64),
            "ERF / LRH 1 > 2 vl=0 sl=0 / BTH RC_READ_REQUEST qp=0x0 psn=0 ackreq"
            " / RETH va=0x10 rkey=0x0 len=64",
        ),
        (
            DirectedRouteSMP(method="GetResp", initial_path=[0, 1, 3])
            / NodeInfo(node_type="Switch", node_guid=0xAB, num_ports=8, local_port=2),
            "DirectedRouteSMP GetResp NodeInfo[0] path=0,1,3"
            " / NodeInfo Switch guid=0xab port 2 of 8",
        ),
    ],
)
def test_summaries(packet, summary):
    assert packet.summary() == dissect(packet).summary() == summary
