"""Containers, and input that is not what it should be."""

import gzip
import subprocess
import sys

import pytest
from xopen import xopen

from rdmalab.analysis import CaptureError, analyze
from support.environment import DATA

PSN_WRAP = DATA / "linux-rdma" / "psn_wrap.pcap"


def exchange(wire):
    return [(5_000_001_000, wire.send(7)), (5_000_004_000, wire.ack(7))]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("nano", [True, False])
def test_pcap_in_each_byte_order_and_resolution(wire, order, nano):
    [connection] = analyze([wire.pcap(exchange(wire), order=order, nano=nano)]).connections
    assert (connection.start_ns, connection.ack_rtt.p50_ns) == (5_000_001_000, 3000)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("resolution", "ticks", "round_trip_ns"),
    [(9, 3000, 3000), (6, 3, 3000), (12, 3_000_000, 3000), (0x80 | 10, 512, 500_000_000)],
)
def test_pcapng_in_each_byte_order_and_resolution(wire, order, resolution, ticks, round_trip_ns):
    records = [(2**33, 1, wire.OUT, wire.send(7)), (2**33 + ticks, 1, wire.IN, wire.ack(7))]
    [connection] = analyze([wire.pcapng("h0", ["s0:1"], records, order, resolution)]).connections
    assert connection.ack_rtt.p50_ns == round_trip_ns
    assert (connection.requester.host, connection.responder.host) == ("h0", None)


def test_each_pcapng_section_has_its_own_interfaces_and_byte_order(wire, tmp_path):
    first = wire.pcapng("h0", ["h1:1"], [(1000, 1, wire.OUT, wire.send(7))], "<")
    second = wire.pcapng("h1", ["h0:1"], [(2, 1, wire.IN, wire.send(7))], ">", resolution=6)
    both = tmp_path / "both.pcapng"
    both.write_bytes(first.read_bytes() + second.read_bytes())
    [connection] = analyze([both]).connections
    assert str(connection) == "h0 to h1 QP 20"
    assert (connection.packets, connection.duration_ns) == (1, 1000)


def test_a_short_snap_length_keeps_the_sizes_and_leaves_the_icrc_unknown(wire):
    analysis = analyze([wire.pcap(exchange(wire), snap=64)])
    assert analysis.connections[0].payload_bytes == 1024
    assert analysis.totals.bad_icrc == 0
    assert any("ICRC of 1 packet is not checked" in line for line in analysis.not_observed)


@pytest.mark.parametrize("damaged", [[], [0], [17], [3, 4], range(20)])
@pytest.mark.parametrize("byte", [-1, -5])  # of the ICRC, and of the AETH
def test_the_same_damage_is_found_in_any_of_many_acks(wire, damaged, byte):
    acks = [bytearray(wire.ack(psn)) for psn in range(20)]
    for index in damaged:
        acks[index][byte] ^= 1
    analysis = analyze([wire.pcap([(1000 * at, bytes(ack)) for at, ack in enumerate(acks)])])
    assert analysis.totals.bad_icrc == len(damaged)


def test_a_frame_cut_short_in_a_record_that_claims_to_be_whole_is_not_corrupt(wire):
    analysis = analyze([wire.pcap([(0, wire.send(7)[:243])])])
    assert (analysis.totals.bad_icrc, analysis.captures[0].cut_rdma_packets) == (0, 1)


def test_two_vlan_tags_and_a_trailing_fcs_are_skipped(wire):
    frame = wire.send(7)
    tagged = frame[:12] + bytes.fromhex("88a8 0001 8100 0064") + frame[12:] + b"FCS!"
    analysis = analyze([wire.pcap([(0, tagged)])])
    assert (analysis.connections[0].payload_bytes, analysis.totals.bad_icrc) == (1024, 0)


@pytest.mark.parametrize("container", ["pcap", "pcapng"])
def test_a_cut_off_file_gives_what_is_there_and_a_warning(wire, container):
    if container == "pcap":
        path = wire.pcap(exchange(wire))
    else:
        path = wire.pcapng("h0", ["s0:1"], [(at, 1, 0, frame) for at, frame in exchange(wire)])
    path.write_bytes(path.read_bytes()[:-10])
    analysis = analyze([path])
    assert analysis.rdma_packets == 1
    [warning] = analysis.warnings
    assert warning.startswith(f"{path}: cut off or damaged after frame 1")


def test_a_capture_without_packets_says_so(wire):
    for path in (wire.pcap([]), wire.pcapng("h0", [], [])):
        analysis = analyze([path])
        assert (analysis.frames, analysis.connections) == (0, [])
        assert analysis.not_observed == ["No RoCE or InfiniBand packet was found."]


def test_a_folder_stands_for_its_captures_and_no_file_is_read_twice(wire, tmp_path):
    first, second = wire.pcap([], "a.pcap"), wire.pcap([], "b.pcap")
    (tmp_path / "notes.txt").write_text("not a capture")
    nameless = wire.pcap([], "dump")
    analysis = analyze([tmp_path, first])
    assert [each.path for each in analysis.captures] == [str(first), str(second), str(nameless)]
    [warning] = analysis.warnings
    assert warning.startswith(f"not read: {tmp_path / 'notes.txt'};")


@pytest.mark.parametrize("suffix", ["gz", "xz", "zst", "bz2"])
def test_each_compression_in_a_folder_and_under_another_name(tmp_path, suffix):
    with xopen(tmp_path / f"a.pcap.{suffix}", "wb", threads=0) as file:
        file.write(PSN_WRAP.read_bytes())
    expected = analyze(PSN_WRAP).totals
    assert analyze(tmp_path).totals == expected
    assert analyze((tmp_path / f"a.pcap.{suffix}").rename(tmp_path / "b.gz")).totals == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"hello", "not a pcap, pcapng or ERF file"),
        (gzip.compress(b"hello", mtime=0), "not a pcap, pcapng or ERF file"),
        (b"\x1f\x8b\x08\0", "the compressed data is cut off"),
        (b"\x28\xb5\x2f\xfd\0", "the compressed data is cut off"),
        (b"\x04\x22\x4d\x18\0", "compressed with lz4"),
        (b"XCP\0" + bytes(99), "not a pcap.*convert it with editcap"),
        (b"\xd4\xc3\xb2\xa1\x02", "cut off inside the pcap file header"),
        (b"\x0a\x0d\x0d\x0a\x1c", "the pcapng section header is cut off"),
        (None, "No such file"),
    ],
)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "bad.pcap"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(CaptureError, match=f"bad.pcap: {cause}"):
        analyze([path])


def test_an_empty_folder_and_an_unknown_link_type_are_errors(wire, tmp_path):
    with pytest.raises(CaptureError, match="holds no"):
        analyze([tmp_path])
    with pytest.raises(CaptureError, match="link type 105 is not supported"):
        analyze([wire.pcap(exchange(wire), link_type=105)])


def test_the_analyser_imports_neither_scapy_nor_plotly():
    code = (
        "import sys; from rdmalab.analysis import analyze, check, diff; "
        "print({'scapy', 'plotly'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
