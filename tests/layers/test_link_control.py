"""Pause frames, flow control packets, and the records that hold InfiniBand in a file."""

import random
import subprocess

import pytest
from scapy.contrib.mac_control import MACControlClassBasedFlowControl
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap

from protocols.wire.crc import link_crc
from rdmalab.layers import BTH, ERF, LRH, PFC, FlowControl
from support.crafting import dissect, ether
from support.environment import require_tool

SOURCE = "02:00:00:00:00:01"


def test_pfc_enables_the_priorities_that_are_given_a_time():
    frame = Ether(src=SOURCE) / PFC(quanta3=0xFFFF, quanta5=0)
    theirs = MACControlClassBasedFlowControl(c3_enabled=1, c3_pause_time=0xFFFF, c5_enabled=1)
    assert bytes(frame) == bytes(ether(dst="01:80:c2:00:00:01") / theirs)
    for packet in (frame, dissect(frame)):
        assert packet.summary().endswith("PFC pause 3 for 65535 quanta, resume 5")


def test_pfc_keeps_a_given_enable_vector():
    assert dissect(ether() / PFC(enable=0x80, quanta0=1)).enable == 0x80


def bitwise_link_crc(data):
    """Polynomial 0x100B, low bit first, from ones and inverted."""
    register = 0xFFFF
    for byte in data:
        register ^= byte
        for _ in range(8):
            register = register >> 1 ^ (0xD008 if register & 1 else 0)
    return (register ^ 0xFFFF).to_bytes(2, "little")


def test_the_link_crc_of_short_and_long_packets():
    draw = random.Random(1).randbytes
    for data in map(draw, [*range(70)] * 10):
        assert link_crc(data) == bitwise_link_crc(data)


def test_flow_control_packet_layout_and_crc():
    fields = bytes.fromhex("1123 4567")
    packet = FlowControl(op="init", fctbs=0x123, vl=4, fccl=0x567)
    assert bytes(packet) == fields + bitwise_link_crc(fields)
    packet.lpcrc = 0xBEEF
    assert bytes(packet) == fields + b"\xbe\xef"


@pytest.mark.parametrize(
    ("packet", "ethertype"), [(LRH() / BTH(), 0x88B5), (FlowControl(), 0x88B6)]
)
def test_infiniband_on_a_veth(packet, ethertype):
    frame = dissect(ether() / packet)
    assert frame.type == ethertype
    assert frame.layers() == [Ether, *packet.layers()]


def test_erf_record_is_padded_to_eight_bytes():
    record = dissect(ERF() / LRH() / BTH())
    assert (record.type, record.wlen, record.rlen, len(record)) == (21, 26, 48, 48)


def test_erf_record_of_a_flow_control_packet_is_long_enough_for_wireshark():
    record = ERF() / FlowControl()
    record.time = 2.5
    header = bytes.fromhex("0000008002000000 19 04 0040 0000 0030")
    assert bytes(record) == header + bytes(FlowControl()) + bytes(42)
    assert dissect(record).layers() == [ERF, FlowControl]


def test_erf_extension_headers_are_stepped_over():
    extensions = b"\x81" + bytes(7) + b"\x01" + bytes(7)
    record = dissect(ERF(extensions=extensions) / LRH(dlid=9) / BTH())
    assert (record.extensions, record.dlid, record.rlen) == (extensions, 9, 16 + 16 + 32)


@pytest.mark.parametrize("file_format", ["pcap", "pcapng"])
def test_rdpcap_reads_infiniband(tmp_path, file_format):
    path = tmp_path / "written.pcap"
    wrpcap(str(path), [ERF() / LRH(dlid=7) / BTH(psn=9) / b"abc", ERF() / FlowControl(fccl=5)])
    if file_format == "pcapng":
        converted = tmp_path / "converted.pcapng"
        subprocess.run([require_tool("editcap"), "-F", "pcapng", path, converted], check=True)
        path = converted
    data, credits = rdpcap(str(path))
    assert (data.dlid, data.psn, data.load, credits.fccl) == (7, 9, b"abc", 5)
