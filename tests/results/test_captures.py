"""Our capture files, as tshark reads them."""

from collections import Counter

import pytest

import rdmalab
from emu.results.capture import plan
from support.captures import records
from support.environment import require_tool
from support.scenarios import WIRES, drop, flow, incast, leaf_spine, scenario, star
from support.tshark import tshark_numbers, tshark_rows

SUSPECT = '_ws.malformed || _ws.expert.severity >= "warning"'
# Linux too leaves the UDP checksum at zero on IPv6. Wireshark's guess at RPC over RDMA fails on any
# SEND that ends in a few bytes, whatever they are.
OPTIONS = ["-o", "ip.check_checksum:TRUE", "-o", "udp.ignore_ipv6_zero_checksum:TRUE"]
OPTIONS += ["--disable-protocol", "rpcordma"]


def everything(**fabric):
    """Every kind of packet that the model sends, all through leaf0."""
    odd_sizes = [
        flow(size, "h1", "h2", op=op)
        for op in ("send", "write", "read")
        for size in (0, 1, 2, 3, 4, 16, 44, 64, 100, 4097)
    ]
    return scenario(
        leaf_spine(2, 1, 3),
        incast(5, "300KB"),
        *odd_sizes,
        faults=[drop("h1", "leaf0", nth=[40])],
        fabric=fabric,
        switch={"buffer": "1MiB"},
        ecn={"kmin": "50KB", "kmax": "400KB"},
    )


@pytest.fixture(scope="module", autouse=True)
def _tshark():
    require_tool("tshark")


@pytest.mark.parametrize(
    ("fabric", "keys"),
    [("infiniband", {}), ("roce", {}), ("roce", {"vlan": 100}), ("roce", {"ip_version": 6})],
)
@pytest.mark.sample(3)
def test_tshark_finds_nothing_wrong_and_reads_the_same_headers(fabric, keys, tmp_path):
    rdmalab.run(everything(**keys), fabric=fabric, capture="leaf0", out=tmp_path)
    path = tmp_path / "captures/leaf0.pcapng"
    assert tshark_rows(path, SUSPECT, "frame.number", "_ws.expert.message", options=OPTIONS) == []

    ours = [record.packet for record in records(tmp_path, "leaf0")]
    fields = ["infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn"]
    theirs = tshark_numbers(path, "infiniband.bth", *fields)
    assert theirs == [(p.opcode, p.dest_qp, p.psn) for p in ours if hasattr(p, "opcode")]
    expected = {0, 2, 4, 6, 7, 8, 10, 12, 13, 15, 16, 17, 100 if fabric == "infiniband" else 129}
    assert {opcode for opcode, _, _ in theirs} == expected


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize("op", ["write", "send", "read"])
def test_tshark_needs_no_options_for_ordinary_traffic(fabric, op, tmp_path):
    rdmalab.run("loss", fabric=fabric, settings={"workload.op": op}, capture="h0", out=tmp_path)
    assert tshark_rows(tmp_path / "captures/h0.pcapng", SUSPECT, "frame.number") == []


def test_tshark_counts_the_models_pauses_marks_and_cnps(tmp_path):
    document = scenario(star(5), incast(4, "500KB"), switch={"buffer": "1MiB"}, ecn={"kmin": 9000})
    totals = rdmalab.run(document, fabric="roce", capture="s0", out=tmp_path).totals
    path, sent = tmp_path / "captures/s0.pcapng", "frame.packet_flags_direction == 2"
    times = Counter(tshark_numbers(path, "macc", "macc.cbfc.enbv", "macc.cbfc.pause_time.c3"))
    assert times == {(0b1000, 65535): totals.pause_frames, (0b1000, 0): times[0b1000, 0]}
    assert 0 < times[0b1000, 0] <= totals.pause_frames
    marked = tshark_rows(path, f"{sent} && ip.dsfield.ecn == 3", "frame.number")
    assert len(marked) == totals.ecn_marks > 0
    cnps = tshark_numbers(path, f"{sent} && infiniband.bth.opcode == 129", "ip.dsfield.dscp")
    assert cnps == [(48,)] * totals.cnps


def test_tshark_reads_credits_that_add_up(tmp_path):
    document = scenario(star(2), flow(100 * 4096, op="send"))
    rdmalab.run(document, fabric="infiniband", capture="h1", out=tmp_path)
    fields = [f"infiniband_link.{name}" for name in ("op", "vl", "fctbs", "fccl")]
    granted = tshark_numbers(
        tmp_path / "captures/h1.pcapng",
        "infiniband_link.op && frame.packet_flags_direction == 2",
        *fields,
    )
    # A packet of 4,122 bytes is 65 blocks, and its ACK one. Four packets pass an eighth of 2,048.
    assert granted == [(1, 0, 0, 2048)] + [
        (0, 0, packets, (2048 + 65 * packets) % 4096) for packets in range(4, 101, 4)
    ]


def test_tshark_reads_the_managers_smps(tmp_path):
    rdmalab.run(scenario(star(3), flow(8)), fabric="infiniband", capture="h0", out=tmp_path)
    path, answer = tmp_path / "captures/h0.pcapng", "infiniband.mad.method == 0x81"
    names = tshark_rows(
        path,
        f"{answer} && infiniband.nodedescription.nodestring",
        "infiniband.nodedescription.nodestring",
    )
    assert names == [["s0"], ["h1"], ["h2"]]
    nodes = tshark_numbers(
        path,
        f"{answer} && infiniband.nodeinfo.nodetype",
        "infiniband.nodeinfo.nodetype",
        "infiniband.nodeinfo.numports",
        "infiniband.smpdirected.hopcount",
    )
    assert nodes == [(2, 3, 1), (1, 1, 2), (1, 1, 2)]
    ((table,),) = tshark_rows(
        path,
        f"{answer} && infiniband.linearforwardingtable.port",
        "infiniband.linearforwardingtable.port",
    )
    assert [int(port, 0) for port in table.split(",")] == [255, 1, 2, 3, 0] + [255] * 59


def test_tshark_reads_lldp(tmp_path):
    rdmalab.run(scenario(star(2), flow(8)), fabric="roce", capture="h1", out=tmp_path)
    rows = tshark_rows(
        tmp_path / "captures/h1.pcapng", "lldp", "lldp.chassis.id.mac", "lldp.port.id"
    )
    assert rows == [["02:01:00:00:00:00", "2"], ["02:00:00:00:00:02", "1"]]


@pytest.mark.parametrize("fabric", WIRES)
def test_frames_are_stamped_at_their_first_bit(fabric, tmp_path):
    result = rdmalab.run(scenario(star(2), flow(4096)), fabric=fabric, out=tmp_path)
    write = "infiniband.bth.opcode == 10"
    stamps = [
        round(float(tshark_rows(tmp_path / name, write, "frame.time_epoch")[0][0]) * 1e9)
        for name in result.captures.files
    ]
    stored = {"infiniband": 331, "roce": 335}[fabric]
    assert stamps == [result.bringup_ns, result.bringup_ns + 2000 + stored]


@pytest.mark.parametrize("fabric", WIRES)
def test_files_are_in_order_however_often_they_are_flushed(fabric, tmp_path):
    document = everything(profile="cluster-2025")
    rdmalab.run(document, fabric=fabric, capture="all", out=tmp_path / "rarely")
    # The fewer the files, the smaller the batches.
    rdmalab.run(document, fabric=fabric, capture="leaf0", out=tmp_path / "often")
    often, rarely = (tmp_path / each / "captures/leaf0.pcapng" for each in ("often", "rarely"))
    assert often.stat().st_size > 4 * 64 * 2**10
    assert often.read_bytes() == rarely.read_bytes()
    times = [record.time_ns for record in records(tmp_path / "often", "leaf0")]
    assert times == sorted(times)


@pytest.mark.parametrize("fabric", WIRES)
def test_a_large_run_keeps_headers_and_says_so(fabric, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_WHOLE_FRAME_LIMIT_BYTES", 10_000)
    result = rdmalab.run(scenario(star(2), flow("40KiB")), fabric=fabric, out=tmp_path)
    assert result.captures.snap_length_bytes == 128
    assert "keep 128 bytes" in result.warnings[0]
    path = tmp_path / "captures/h0.pcapng"
    lengths = tshark_numbers(path, "infiniband.bth.opcode == 7", "frame.cap_len", "frame.len")
    assert lengths == [(128, 4122 if fabric == "infiniband" else 4154)] * 8
    assert tshark_rows(path, "_ws.malformed", "frame.number") == []


@pytest.mark.parametrize("fabric", WIRES)
def test_a_cut_frame_is_the_start_of_the_whole_one(fabric, tmp_path):
    """Cut frames are made without their CRCs, at each hop that has marked them."""
    for snap_length in (0, 400):
        settings, out = {"run.snap_length": snap_length}, tmp_path / str(snap_length)
        rdmalab.run(everything(), fabric=fabric, capture="all", settings=settings, out=out)
    for node in ("h0", "leaf0"):
        whole, cut = (records(tmp_path / each, node) for each in ("0", "400"))
        assert max(len(each.data) for each in whole) > 1000
        assert [each.data[:400] for each in whole] == [each.data for each in cut]
