"""One real capture, wrapped in each way that captures come in, must give the same answers."""

import gzip
import struct
import subprocess
import tracemalloc
from socket import inet_ntoa
from zlib import crc32

import pytest
from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrSegmentRouting
from scapy.layers.l2 import GRE, CookedLinux, CookedLinuxV2, Ether
from scapy.layers.vxlan import VXLAN

from rdmalab.analysis import analyze, check, diff
from rdmalab.analysis.capture import window
from rdmalab.layers import AETH, BTH, LRH, FlowControl
from support.captures import pcap_frames
from support.command import COMMAND
from support.environment import DATA, require_tool
from support.tshark import tshark_rows

ORIGINAL = DATA / "linux-rdma" / "psn_wrap.pcap"  # 4 WRITEs of 4,096 bytes in 20 packets
OUTER = Ether(src="02:00:00:00:09:01", dst="02:00:00:00:09:02")
OUTER_V4 = OUTER / IP(src="192.0.2.91", dst="192.0.2.92")
OUTER_V6 = OUTER / IPv6(src="2001:db8::91", dst="2001:db8::92")


def inside(outer):
    return lambda frame: bytes(outer / frame)


def cooked(layer, **fields):
    def wrap(frame):
        outgoing = 4 * (frame[11] == 1)
        proto = int.from_bytes(frame[12:14])
        return bytes(layer(pkttype=outgoing, proto=proto, **fields)) + frame[14:]

    return wrap


def erspan_2(session=1):
    return OUTER_V4 / GRE(seqnum_present=1, proto=0x88BE) / ERSPAN_II(session_id=session)


WRAPPINGS = {
    "QinQ and FCS": (1, lambda f: f[:12] + bytes.fromhex("88a8000181000064") + f[12:] + b"FCS!"),
    "cooked v1": (113, cooked(CookedLinux)),
    "cooked v2": (276, cooked(CookedLinuxV2, ifindex=3)),
    "raw IP": (101, lambda frame: frame[14:]),
    "ERSPAN I": (1, inside(OUTER_V4 / GRE(proto=0x88BE))),
    "ERSPAN II": (1, inside(erspan_2())),
    "ERSPAN III": (1, inside(OUTER_V6 / GRE(proto=0x22EB) / ERSPAN_III())),
    "ERSPAN III with a subheader": (
        1,
        inside(OUTER_V4 / GRE(proto=0x22EB) / ERSPAN_III(o=1) / ERSPAN_PlatformSpecific()),
    ),
    "GRE with a key": (1, inside(OUTER_V4 / GRE(proto=0x6558, key_present=1))),
    "VXLAN": (1, inside(OUTER_V4 / UDP(sport=9, dport=4789) / VXLAN(flags=8, vni=7))),
    "Geneve with an option": (
        1,
        inside(OUTER_V4 / UDP(sport=9, dport=6081) / bytes.fromhex("0100655800000700 01020300")),
    ),
    "VXLAN-GPE": (
        1,
        inside(OUTER_V4 / UDP(sport=9, dport=4790) / bytes.fromhex("0c00000300000700")),
    ),
    "IP in GRE": (1, lambda f: bytes(OUTER_V4 / GRE(proto=0x0800) / f[14:])),
    "IP in IP": (
        1,
        lambda f: bytes(OUTER / IP(src="192.0.2.91", dst="192.0.2.92", proto=4) / f[14:]),
    ),
    "SRv6": (1, lambda f: bytes(OUTER_V6 / IPv6ExtHdrSegmentRouting(nh=4) / f[14:])),
    "two MPLS labels": (1, lambda f: f[:12] + bytes.fromhex("8847 00064040 00065140") + f[14:]),
    "an MPLS pseudowire": (1, lambda f: f[:12] + bytes.fromhex("8847 00065140 00000000") + f),
    "a VN-Tag": (1, lambda f: f[:12] + bytes.fromhex("8926 00010002") + f[12:]),
    "an E-tag": (1, lambda f: f[:12] + bytes.fromhex("893f 000100020000") + f[12:]),
    "MAC in MAC": (1, lambda f: f[:12] + bytes.fromhex("88e7 00000001") + f),
    "loopback": (0, lambda f: b"\2\0\0\0" + f[14:]),
    "PPP": (9, lambda f: b"\xff\x03\0\x21" + f[14:]),
    "HDLC": (104, lambda f: b"\x0f\0" + f[12:]),
    "NFLOG": (
        239,
        lambda f: b"\2\0\0\0\5\0\x0a\0\0\0\0\0" + struct.pack("<HH", len(f) - 10, 9) + f[14:],
    ),
    "with the preamble": (274, lambda f: b"\x55" * 7 + b"\xd5" + f + struct.pack("<I", crc32(f))),
    "VXLAN on IPv6 in ERSPAN": (
        1,
        inside(erspan_2() / OUTER_V6 / UDP(sport=9, dport=4789) / VXLAN(flags=8, vni=7)),
    ),
}


def assert_same_as_original(path):
    analysis = analyze(path)
    [connection] = analysis.connections
    assert (analysis.rdma_packets, connection.messages, connection.payload_bytes) == (20, 4, 16384)
    assert (analysis.findings, analysis.warnings) == ([], [])
    assert check(path).passed
    assert diff(ORIGINAL, path).same


@pytest.mark.parametrize("name", WRAPPINGS)
def test_each_wrapping(wire, name):
    link_type, wrap = WRAPPINGS[name]
    assert_same_as_original(wire.in_turn(map(wrap, pcap_frames(ORIGINAL)), link_type=link_type))


def test_tshark_finds_the_same_packets_in_the_tunnels_built_here(wire):
    tunnels = [wrap for link_type, wrap in WRAPPINGS.values() if link_type == 1]
    path = wire.in_turn(
        [wrap(b"\2" * 12 + wire.send(psn)[12:]) for psn, wrap in enumerate(tunnels)]
    )
    assert len(tshark_rows(path, "infiniband.bth", "frame.number")) == len(tunnels)
    assert analyze(path).rdma_packets == len(tunnels)


@pytest.mark.parametrize("name", ["gre_8949", "geneve"])
def test_nvidias_mirror_and_geneve(name):
    assert_same_as_original(DATA / "captures" / f"{name}.pcap")


def test_uet_on_ip_protocol_253_and_on_the_reference_providers_port(wire):
    path = DATA / "captures" / "uet_protocol_253.pcap"

    def on_udp(frame):
        outer = Ether(frame[:14]) / IP(src=inet_ntoa(frame[26:30]), dst=inet_ntoa(frame[30:34]))
        return bytes(outer / UDP(sport=int.from_bytes(frame[34:36]), dport=49150) / frame[38:])

    analysis = analyze(path)
    assert (analysis.rdma_packets, analysis.totals.data_packets, analysis.findings) == (6, 4, [])
    assert analyze(wire.in_turn(map(on_udp, pcap_frames(path)))).rdma_packets == 6


@pytest.mark.parametrize("file_type", ["pcapng", "nsecpcap"])
def test_what_editcap_writes(tmp_path, file_type):
    converted = tmp_path / ORIGINAL.name
    subprocess.run([require_tool("editcap"), "-F", file_type, ORIGINAL, converted], check=True)
    assert_same_as_original(converted)
    assert analyze(converted).connections == analyze(ORIGINAL).connections


def test_simple_and_obsolete_pcapng_blocks(wire):
    def block(index, frame):
        size = struct.pack("<I", len(frame))
        kind, head = (3, size) if index % 2 else (2, bytes(12) + size + size)
        body = head + frame + bytes(-len(frame) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    header = wire.pcapng("h0", ["s0:1"], []).read_bytes()
    blocks = [block(*each) for each in enumerate(pcap_frames(ORIGINAL))]
    assert_same_as_original(wire.file("old.pcapng", [header, *blocks]))


def test_a_packet_that_two_devices_or_mirror_sessions_show_is_not_a_resend(wire):
    for link_type, wraps in (
        (276, [cooked(CookedLinuxV2, ifindex=index) for index in (2, 5)]),
        (1, [inside(erspan_2(session)) for session in (1, 2)]),
    ):
        frames = [wrap(frame) for frame in pcap_frames(ORIGINAL) for wrap in wraps]
        assert_same_as_original(wire.in_turn(frames, link_type=link_type))


def test_a_mark_on_the_outer_header_of_vxlan_counts(wire):
    outer = OUTER / IP(src="192.0.2.91", dst="192.0.2.92", tos=3) / UDP(dport=4789) / VXLAN()
    assert analyze(wire.in_turn([bytes(outer / wire.send(1))])).totals.ecn_marked == 1


def test_gzip_in_several_members_and_through_a_pipe(wire):
    data = ORIGINAL.read_bytes()
    packed = wire.file("a.pcap.gz", [gzip.compress(data[:999]), gzip.compress(data[999:])])
    assert_same_as_original(packed)
    piped = subprocess.run(
        [*COMMAND, "diff", ORIGINAL, "-"], input=packed.read_bytes(), capture_output=True
    )
    assert (piped.returncode, piped.stdout) == (
        0,
        b"The same behaviour, in 20 and 20 RDMA packets.\n",
    )


def test_cut_off_gzip_gives_what_is_there(wire):
    packed = gzip.compress(ORIGINAL.read_bytes(), compresslevel=0)
    analysis = analyze(wire.file("a.gz", [packed[: len(packed) // 2]]))
    assert 0 < analysis.rdma_packets < 20
    assert "the compressed data is cut off" in analysis.warnings[0]


def test_a_snap_length_that_loses_the_bth_says_so(wire):
    [warning] = analyze(wire.in_turn([wire.send(1)], snap=50)).warnings
    assert "1 RDMA packet cut off before the end of the BTH" in warning


def test_the_zeros_that_a_crash_leaves_are_not_frames(wire):
    analysis = analyze(wire.file("crashed.pcap", [ORIGINAL.read_bytes(), bytes(4096)]))
    assert (analysis.frames, len(analysis.warnings)) == (37, 1)


@pytest.mark.parametrize("window_bytes", [61, 1000])
def test_records_and_sections_may_straddle_windows(wire, monkeypatch, window_bytes):
    frames = list(enumerate(pcap_frames(ORIGINAL)))
    halves = [[(n, 1, 0, frame) for n, frame in half] for half in (frames[:20], frames[20:])]
    sections = [wire.pcapng("h0", ["s0:1"], half).read_bytes() for half in halves]
    paths = [ORIGINAL, wire.file("two.pcapng", sections)]
    expected = list(map(analyze, paths))
    monkeypatch.setattr(window, "WINDOW_BYTES", window_bytes)
    assert list(map(analyze, paths)) == expected


def test_memory_holds_far_less_than_a_capture_of_whole_frames(wire):
    path = wire.in_turn(wire.send(psn, payload=4096) for psn in range(16_000))
    tracemalloc.start()
    try:
        assert analyze(path).totals.data_packets == 16_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    path.unlink()


def test_infiniband_as_tcpdump_records_it_on_a_veth(wire):
    def on_veth(ethertype, packet):
        return bytes(OUTER)[:12] + ethertype.to_bytes(2) + bytes(packet)

    frames = [
        on_veth(0x88B6, FlowControl()),
        on_veth(0x88B5, LRH(slid=1, dlid=2) / BTH(dqpn=5, psn=3, ackreq=1) / b"hello"),
        on_veth(0x88B5, LRH(slid=2, dlid=1) / BTH(opcode=0x11, dqpn=6, psn=3) / AETH()),
    ]
    [connection] = analyze(path := wire.in_turn(frames)).connections
    assert (str(connection), connection.payload_bytes) == ("LID 1 QP 6 to LID 2 QP 5", 5)
    assert (check(path).passed, check(path).rdma_packets) == (True, 2)
