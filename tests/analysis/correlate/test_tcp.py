"""`analyze` on TCP and iWARP: against the model's counters, and on real captures."""

import random

import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import RawPcapReader, RawPcapWriter

import rdmalab
from rdmalab.analysis import analyze
from support.environment import DATA, reference
from support.scenarios import drop, flow, incast, scenario, star
from support.tshark import tshark_rows

RPING, WRITE_BW = (DATA / f"linux-rdma/siw_crc_{name}.pcap" for name in ("rping", "write_bw"))
LOSSES = [drop("h1", "s0", probability=0.08), drop("s0", "h1", match="ack", probability=0.08)]
SPOILERS = [
    {"kind": "corrupt", "link": ["h0", "s0"], "every": 11, "match": "any", "both_ways": True},
    {"kind": "duplicate", "link": ["s0", "h1"], "every": 7},
    {"kind": "delay", "link": ["s0", "h1"], "every": 13, "by": "1us"},
]
CASES = {
    "incast": (incast(3, "300KB"), {"switch": {"buffer": "150KB"}}),
    "random loss": (flow("400KB", op="read"), {"faults": LOSSES}),
    "damage": (flow("300KB"), {"faults": SPOILERS}),
    "lost handshake": (flow(9), {"faults": [drop("h0", "s0", match="cm", nth=[1, 3])]}),
    "dead path": (flow(9000), {"faults": [drop("h0", "s0", every=1)]}),
    "marks, headers only": (
        incast(3, "200KB"),
        {"tcp": {"congestion": "dctcp"}, "ecn": {"kmin": "30KB"}, "run": {"snap_length": 128}},
    ),
}


def run(fabric, workload, folder, **tables):
    return rdmalab.run(scenario(star(4), workload, fabric=fabric, **tables), out=folder / "out")


def rewritten(source, folder, change):
    with RawPcapReader(str(source)) as reader:
        frames = change([bytearray(data) for data, _ in reader])
    with RawPcapWriter(str(folder / "changed.pcap"), linktype=1) as writer:
        writer.write_header(None)
        for number, frame in enumerate(frames):
            writer.write_packet(bytes(frame), sec=0, usec=number)
    return analyze(folder / "changed.pcap")


@pytest.mark.parametrize("fabric", [{"kind": "tcp", "profile": "cluster-2025"}, {"kind": "iwarp"}])
@pytest.mark.parametrize("case", CASES)
def test_its_counts_are_the_models(fabric, case, tmp_path):
    workload, tables = CASES[case]
    result = run(fabric, workload, tmp_path, **tables)
    model, seen = result.totals, analyze(tmp_path / "out/captures")
    assert model.drops or model.ecn_marks
    for name in ("data_packets", "retransmitted", "timeouts"):
        assert getattr(seen.totals, name) == getattr(model, name)
    assert seen.totals.lost == model.drops - model.crc_errors
    assert (seen.totals.bad_icrc, seen.totals.ecn_marked) == (model.crc_errors, model.ecn_marks)
    assert len(seen.connections) == len(result.flows)
    if fabric["kind"] == "iwarp":
        complete = sum(each.bytes for each in result.flows if each.status == "complete")
        assert sum(each.payload_bytes for each in seen.connections) == complete


@pytest.mark.parametrize("op", ["write", "send", "read"])
def test_latency_and_goodput_are_the_flows(op, tmp_path):
    fabric = {"kind": "iwarp", "ip_version": 6, "vlan": 3}
    fct_ns = run(fabric, flow("200KB", op=op, start="1ms"), tmp_path).flows[0].fct_ns
    (found,) = analyze(tmp_path / "out/captures").connections
    assert (found.service, found.operations, found.messages) == ("iWARP", [op.upper()], 1)
    assert str(found).endswith("to h1 port 18515") and found.requester.host == "h0"
    # Frames are stamped at their first bit.
    assert found.message_latency.max_ns == pytest.approx(fct_ns, abs=340)
    assert found.goodput_gbps == pytest.approx(8 * 200_000 / fct_ns, rel=0.15)
    assert 4000 < found.ack_rtt.p50_ns < 5100


@pytest.mark.parametrize("host", ["h0", "h1"])
def test_one_view_tells_resends_from_late_and_repeated_segments(host, tmp_path):
    late = {"kind": "delay", "link": ["s0", "h1"], "nth": [4], "by": "400ns"}
    faults = [drop("h0", "s0", nth=[30, 33]), SPOILERS[1], late]
    assert run({"kind": "tcp"}, flow("200KB"), tmp_path, faults=faults).totals.retransmitted == 2
    seen = analyze(tmp_path / f"out/captures/{host}.pcapng")
    assert (seen.totals.lost, seen.totals.retransmitted, seen.totals.timeouts) == (2, 2, 0)
    downstream = {"reordering", "duplication"} if host == "h1" else set()
    assert {each.kind for each in seen.findings} == {"packet-loss"} | downstream


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("offload", ["segmentation", "receive"])
def test_segments_that_an_offload_split_or_merged_are_not_lost(wire, offload, lost):
    """Three bursts of 4,000 bytes. One end captures each whole, and the other in four segments."""

    def segment(forward, seq, ack, size=0, flags="A"):
        hosts, ports = ("10.0.0.1", "10.0.0.2"), (5000, 80)
        (src, dst), (sport, dport) = (pair[:: 1 if forward else -1] for pair in (hosts, ports))
        tcp = TCP(sport=sport, dport=dport, seq=seq, ack=ack, flags=flags)
        return bytes(12) + b"\x08\x00" + bytes(IP(src=src, dst=dst, id=size) / tcp / bytes(size))

    sender, receiver = [], []

    def both(at, forward, *fields, **more):
        near, far = (sender, receiver) if forward else (receiver, sender)
        near.append((at, segment(forward, *fields, **more)))
        far.append((at + 5000, near[-1][1]))

    both(0, True, 0, 0, flags="S")
    both(5100, False, 0, 1, flags="SA")
    both(10_200, True, 1, 1)
    for burst in range(3):
        at, seq, has_hole = 100_000 * (burst + 1), 1 + 4000 * burst, lost and burst == 1
        pieces = [(at + n, segment(True, seq + 1000 * n, 1, 1000)) for n in range(4)]
        whole = [(at, segment(True, seq, 1, 4000))]
        left, came = (whole, pieces) if offload == "segmentation" else (pieces, whole)
        sender += left
        receiver += [(ns + 5000, f) for ns, f in (pieces[:2] + pieces[3:] if has_hole else came)]
        if has_hole:
            both(at + 5100, False, 1, seq + 2000)
            both(at + 11_000, True, seq + 2000, 1, 1000)
        both(at + 20_000, False, 1, seq + 4000)
    seen = analyze([wire.pcap(sender, "a.pcap"), wire.pcap(receiver, "b.pcap")])
    (connection,) = seen.connections
    assert (connection.payload_bytes, connection.lost) == (12_000, lost)
    assert connection.recovery_ns == pytest.approx(25_000 * lost, abs=2)
    assert [each.kind for each in seen.findings] == ["packet-loss"] * lost


def test_soft_iwarp_recordings():
    """rping -C 3 -S 64, and ib_write_bw -s 4097 -n 5, whose FPDUs span segments."""
    pings, writes = analyze(RPING), analyze(WRITE_BW)
    assert pings.findings == writes.findings == []
    (ping,) = pings.connections
    assert (ping.operations, ping.messages) == (["SEND", "WRITE", "READ"], 18)
    assert ping.payload_bytes == 3 * (2 * 64 + 4 * 16)
    _, data = writes.connections
    assert (data.operations, data.messages, data.payload_bytes) == (["WRITE"], 5, 5 * 4097)


def test_diff_declines_what_it_cannot_compare_and_the_page_shows_the_findings(cli, tmp_path):
    refusal = cli("diff", RPING, WRITE_BW)
    assert refusal.status == 2 and "not compared" in refusal.err
    run({"kind": "tcp"}, flow("50KB"), tmp_path, faults=[drop("h0", "s0", nth=[2])])
    cli("analyze out/captures --html page.html")
    assert "1 packet lost between h0 and h1" in (tmp_path / "page.html").read_text()


def test_a_bad_crc_behind_a_good_checksum_is_found(tmp_path):
    def swap_two_words(frames):
        frames[12][90:94] = frames[12][92:94] + frames[12][90:92]
        return frames

    (finding,) = rewritten(RPING, tmp_path, swap_two_words).findings
    assert finding.text.startswith("1 FPDU failed MPA's CRC") and finding.frames[0].frame == 13


def test_a_capture_that_starts_late_or_misses_a_frame_is_read_from_the_next_fpdu(tmp_path):
    seen = rewritten(RPING, tmp_path, lambda frames: frames[7:12] + frames[13:])
    assert [(c.service, c.messages, c.handshake_seen) for c in seen.connections] == [
        ("iWARP", 17, False)
    ]
    assert any("Bytes are missing" in each for each in seen.not_observed)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_captures_are_read_without_a_crash(seed, tmp_path):
    dice = random.Random(seed)

    def damage(frames):
        for frame in dice.choices(frames, k=12):
            frame[dice.randrange(14, min(len(frame), 90))] = dice.randrange(256)
        return [frame[: dice.choice([40, 60, 80, *[9999] * 20])] for frame in frames]

    for _ in range(10):
        assert 0 < rewritten(WRITE_BW, tmp_path, damage).frames <= 85


def test_the_public_samples_have_the_messages_that_tshark_finds():
    samples = sorted(reference("public/captures").glob("iwarp_*"))
    assert len(samples) >= 18
    for path in samples:
        seen = analyze(path)
        (connection,) = seen.connections
        assert connection.service == "iWARP"
        assert [each.kind for each in seen.findings] == ["connection-refused"] * (
            "reject" in path.name
        )
        declined = any("MPA markers are not supported" in each for each in seen.not_observed)
        assert declined == ("mrkr" in path.name or "M11" in path.name)
        if path.stem.endswith(("long_run", "write_crc", "se_inv")):
            ends = "iwarp_ddp.last_flag == 1 && iwarp_rdma.opcode != 1"
            assert connection.messages == len(tshark_rows(path, ends, "frame.number"))


def test_keep_alives_and_window_probes_are_not_retransmits_as_in_tshark(wire):
    def data(seq, size):
        tcp = TCP(sport=5000, dport=80, flags="A", seq=seq, ack=1)
        return bytes(IP(src="10.0.0.1", dst="10.0.0.2") / tcp / bytes(size))

    def ack(number, window=9000):
        tcp = TCP(sport=80, dport=5000, flags="A", seq=1, ack=number, window=window)
        return bytes(IP(src="10.0.0.2", dst="10.0.0.1") / tcp)

    frames = [data(1, 1000), ack(1001), *[data(1000, 1), ack(1001)] * 3]
    frames += [data(1001, 1000), ack(2001, 0), *[data(2001, 1), ack(2001, 0)] * 3, ack(2001)]
    frames += [data(2001, 1000), ack(3001), data(3001, 1000), data(3001, 1000), ack(4001)]
    path = wire.in_turn(frames, step_ns=10**9, link_type=101)
    [connection] = analyze(path).connections
    theirs = tshark_rows(path, "tcp.analysis.retransmission", "frame.number")
    assert connection.retransmitted == len(theirs) == 1
    assert connection.payload_bytes == 4000
