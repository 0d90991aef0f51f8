import pytest

import rdmalab
from protocols.wire.codec import decode_received
from protocols.wire.packet import CONGESTION_EXPERIENCED, FECN
from support.captures import records
from support.results import assert_conserved
from support.scenarios import WIRES, flow, leaf_spine, scenario, star

FIXED = {"first_psn": 100, "first_qp": 50}


def fault(kind, source="h0", target="s0", **keys):
    return {"kind": kind, "link": [source, target], **keys}


def seen(folder, node, outbound):
    found = [r for r in records(folder, node) if r.outbound == outbound]
    packets = [decode_received(record.data, record.infiniband) for record in found]
    return [packet for packet in packets if getattr(packet, "opcode", 100) != 100]


def run(faults, fabric, folder, *workloads, **nic):
    document = scenario(star(2), *workloads or [flow(4 * 4096)], faults=faults, nic=FIXED | nic)
    result = rdmalab.run(document, fabric=fabric, capture="all", out=folder)
    assert result.verdict == "complete"
    assert_conserved(result, drained=True)
    return result


@pytest.mark.parametrize(
    ("keys", "arrivals"),
    [
        ({"psn": 102, "attempt": 1}, [100, 101, 103, 102, 103]),
        ({"psn": 101, "attempt": [1, 2]}, [100, 102, 103, 102, 103, 101, 102, 103]),
        ({"opcode": "write last", "nth": 1}, [100, 101, 102, 103]),
        ({"opcode": ["RC_RDMA_WRITE_FIRST", 8], "attempt": 1}, [101, 102, 100, 101, 102, 103]),
        ({"opcode": "UC_WRITE_FIRST"}, [100, 101, 102, 103]),
    ],
)
def test_a_drop_by_psn_opcode_and_attempt(keys, arrivals, tmp_path):
    run([fault("drop", **keys)], "roce", tmp_path)
    assert [packet.psn for packet in seen(tmp_path, "h1", outbound=False)] == arrivals


def test_a_drop_by_queue_pair(tmp_path):
    result = run([fault("drop", qp=51, nth=1)], "roce", tmp_path, flow(4096, count=3))
    assert [(each.dst_qp, each.retransmitted) for each in result.flows] == [
        (50, 0),
        (51, 1),
        (52, 0),
    ]


def test_both_ways_shares_one_count(tmp_path):
    faults = [fault("drop", match="any", both_ways=True, nth=[1, 3])]
    result = run(faults, "roce", tmp_path, flow(8))
    assert [(each.node, each.packets) for each in result.drops] == [("h0", 1), ("s0", 1)]


@pytest.mark.parametrize(
    ("fabric", "catcher", "cause"),
    [("infiniband", "leaf0", "bad-vcrc"), ("roce", "h1", "bad-icrc")],
)
@pytest.mark.parametrize("size", [0, 1, 4096])
def test_corruption_is_one_bit_that_a_crc_catches(fabric, catcher, cause, size, tmp_path):
    faults = [fault("corrupt", "h0", "leaf0", nth=1)]
    document = scenario(leaf_spine(2, 2, 1), flow(size, op="send"), faults=faults)
    result = rdmalab.run(document, fabric=fabric, capture="all", out=tmp_path)
    assert (result.verdict, result.totals.crc_errors, result.totals.retransmitted) == (
        "complete",
        1,
        1,
    )
    assert [(each.node, each.cause) for each in result.drops] == [(catcher, cause)]
    start = result.bringup_ns
    sent, arrived = (
        next(r.data for r in records(tmp_path, node) if r.time_ns >= start)
        for node in ("h0", "leaf0")
    )
    assert (int.from_bytes(sent) ^ int.from_bytes(arrived)).bit_count() == 1


def test_a_mark_brings_a_cnp_and_slows_the_flow(tmp_path):
    result = run([fault("mark", "s0", "h1", nth=2)], "roce", tmp_path, flow("1MB"))
    marked = [p.psn for p in seen(tmp_path, "h1", False) if p.ecn == CONGESTION_EXPERIENCED]
    assert (marked, result.totals.ecn_marks, result.totals.cnps) == ([101], 1, 1)
    assert result.flows[0].fct_ns > 1.5 * result.flows[0].ideal_ns


def test_on_infiniband_a_mark_is_fecn(tmp_path):
    run([fault("mark", psn=101)], "infiniband", tmp_path)
    assert [p.congestion_flags for p in seen(tmp_path, "h1", False)] == [0, FECN, 0, 0]


@pytest.mark.parametrize("fabric", WIRES)
def test_a_duplicate_arrives_twice_and_is_delivered_once(fabric, tmp_path):
    result = run([fault("duplicate", psn=101)], fabric, tmp_path)
    assert [packet.psn for packet in seen(tmp_path, "h0", True)] == [100, 101, 102, 103]
    assert [packet.psn for packet in seen(tmp_path, "h1", False)] == [100, 101, 101, 102, 103]
    assert (result.totals.data_packets, result.totals.retransmitted) == (4, 0)


@pytest.mark.parametrize("fabric", WIRES)
def test_a_lone_packet_is_late_by_its_delay(fabric, tmp_path):
    (result,) = run([fault("delay", nth=1, by="7us")], fabric, tmp_path, flow(100)).flows
    assert result.fct_ns - result.ideal_ns == pytest.approx(7000, abs=0.001)


@pytest.mark.parametrize(("recovery", "resent"), [("go-back-n", 3), ("selective-repeat", 1)])
def test_a_delayed_packet_is_overtaken(recovery, resent, tmp_path):
    result = run([fault("delay", nth=2, by="1us")], "roce", tmp_path, recovery=recovery)
    assert [packet.psn for packet in seen(tmp_path, "h1", False)][:4] == [100, 102, 103, 101]
    assert result.totals.sequence_naks > 0
    assert result.totals.retransmitted <= resent


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
def test_copies_and_delays_never_break_losslessness(fabric):
    faults = [fault(kind, "h1", probability=0.3) for kind in ("duplicate", "corrupt")]
    faults[1]["probability"] = 0.01
    faults.append(fault("delay", "h2", probability=0.05, by="3us"))
    flows = [flow("500KB", src, "h0") for src in ("h1", "h2")]
    result = rdmalab.run(
        scenario(star(3), *flows, faults=faults, switch={"buffer": "1MB"}), fabric=fabric
    )
    assert result.verdict == "complete"
    assert result.totals.drops == result.totals.crc_errors > 0


def test_go_back_0_livelocks_at_line_rate_where_the_others_complete():
    stuck = rdmalab.run("livelock")
    assert (stuck.verdict, stuck.flows[0].status) == ("stalled", "unfinished")
    assert "livelock" in stuck.reason
    assert stuck.totals.data_packets == 255  # of 977
    assert stuck.totals.retransmitted * 4178 * 8 / 10e-3 == pytest.approx(40e9, rel=0.01)

    go_back_n, selective = (
        rdmalab.run("livelock", settings={"nic.recovery": recovery})
        for recovery in ("go-back-n", "selective-repeat")
    )
    assert go_back_n.verdict == selective.verdict == "complete"
    assert selective.totals.retransmitted == selective.totals.drops == 3
    # The NAK is back 5.9 us and two packets after the lost one began: within the tenth of 836 ns.
    assert go_back_n.totals.retransmitted == 10 * go_back_n.totals.drops


def test_selective_repeats_default_window_allows_line_rate():
    document = scenario(leaf_spine(), flow("2MB", dst="h5"), nic={"recovery": "selective-repeat"})
    for profile in ("ideal", "cluster-2025"):
        (result,) = rdmalab.run(document, settings={"fabric.profile": profile}).flows
        assert result.fct_ns == result.ideal_ns
