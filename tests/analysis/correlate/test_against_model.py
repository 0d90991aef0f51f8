"""The analyser, which sees only captures, against the model's own counters."""

import re

import pytest

import rdmalab
from rdmalab.analysis import analyze
from support.environment import DATA
from support.scenarios import FABRICS, drop

OPERATIONS = ["write", "send", "read"]
LEAF_SPINE = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 3}
EARLY_MARKS = {"kmin": "8KB", "kmax": "40KB", "pmax": 0.5}


def flow(op="write", size="200KiB", **keys):
    return {"kind": "flow", "src": "h0", "dst": "h3", "op": op, "size": size, **keys}


def incast(op="write", size="512KiB"):
    return {"kind": "incast", "senders": 5, "op": op, "size": size}


def random_drops(probability):
    return [
        drop(*link, match=match, probability=probability)
        for link in (("h0", "leaf0"), ("leaf1", "h3"), ("h3", "leaf1"), ("leaf0", "h0"))
        for match in ("data", "ack")
    ]


@pytest.fixture
def run(tmp_path):
    def run_and_analyze(fabric_name, *workload, capture="all", **tables):
        scenario = {"topology": LEAF_SPINE, "workload": list(workload), **tables}
        result = rdmalab.run(scenario, fabric=fabric_name, capture=capture, out=tmp_path)
        return result, analyze([tmp_path / file for file in result.captures.files])

    return run_and_analyze


def assert_counts_equal(result, analysis):
    model, seen = result.totals, analysis.totals
    names = ("data_packets", "retransmitted", "sequence_naks", "pause_frames", "cnps")
    expected = {name: getattr(model, name) for name in names} | {
        "lost": model.drops,
        "ecn_marked": model.ecn_marks,
        "bad_icrc": 0,
    }
    assert {name: getattr(seen, name) for name in expected} == expected
    # A packet that still waits in its NIC is in no capture.
    on_the_wire = analysis.rdma_packets - seen.datagrams
    assert on_the_wire - seen.lost - seen.in_flight == result.packets.delivered
    assert seen.in_flight <= result.packets.queued
    assert "capture-gap" not in [finding.kind for finding in analysis.findings]


def assert_flows_found(result, analysis):
    assert result.verdict == "complete"
    expected = [(f.src, f.dst, [f.op], f.bytes, f.retransmitted) for f in result.flows]
    found = [
        (c.requester.host, c.responder.host, c.operations, c.payload_bytes, c.retransmitted)
        for c in analysis.connections
    ]
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("fabric", FABRICS)
def test_a_clean_flow(run, fabric, op):
    result, analysis = run(fabric, flow(op, message_size="20KiB"), nic={"ack_every": 4})
    assert_counts_equal(result, analysis)
    assert_flows_found(result, analysis)
    [connection] = analysis.connections
    assert connection.messages == connection.message_latency.samples == 10
    assert (analysis.findings, analysis.not_observed) == ([], [])


@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("fabric", ["infiniband", "roce"])
def test_message_latency_is_the_completion_time_without_the_last_frames_length(run, fabric, op):
    result, analysis = run(fabric, flow(op, size=4097), fabric={"profile": "ideal"})
    # Frames are stamped at their first bit, and the last is under 100 bytes: 8 ns at 100 Gb/s.
    latency_ns = analysis.connections[0].message_latency.p50_ns
    assert 0 <= result.flows[0].fct_ns - latency_ns <= 9


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.sample(5)
def test_random_drops_of_data_and_acks_across_the_psn_wrap(run, fabric, op, seed):
    result, analysis = run(
        fabric,
        flow(op, message_size="18KiB"),
        seed=seed,
        nic={"first_psn": 16777210},
        fault=random_drops(0.04),
    )
    assert result.totals.drops > 0
    assert analysis.totals.timeouts == result.totals.timeouts
    assert_counts_equal(result, analysis)
    assert_flows_found(result, analysis)


@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.parametrize(
    ("link", "match", "place"),
    [
        (("leaf1", "h3"), "data", r"from leaf1:\d to h3:1"),
        (("h3", "leaf1"), "ack", r"from h3:1 to leaf1:\d"),
    ],
)
def test_a_lost_last_packet_or_ack_is_placed_and_costs_a_timeout(run, fabric, link, match, place):
    result, analysis = run(fabric, flow(size="32KiB"), fault=[drop(*link, match=match, nth=[8])])
    assert_counts_equal(result, analysis)
    assert analysis.totals.timeouts == result.totals.timeouts == 1
    assert re.match(f"1 packet lost on the cable {place}", analysis.findings[0].text)


@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.sample(5)
def test_an_incast(run, fabric, op):
    buffer = {"buffer": "128KiB"} if fabric == "roce-lossy" else {"buffer": "1MiB"}
    readers = [flow(op, "512KiB", dst=f"h{n}") for n in range(1, 6)]
    workload = readers if op == "read" else [incast(op)]
    result, analysis = run(fabric, *workload, switch=buffer, ecn=EARLY_MARKS)
    totals = result.totals
    symptoms = {"roce": totals.cnps, "roce-pfc": totals.pause_frames, "roce-lossy": totals.drops}
    assert symptoms.get(fabric, totals.credit_stalls) > 0
    assert_counts_equal(result, analysis)
    assert_flows_found(result, analysis)


def test_marks_and_drops_together(run):
    faults = [drop("leaf0", "h0", probability=0.03), drop("h0", "leaf0", match="ack", every=9)]
    result, analysis = run("roce", incast(size="256KiB"), ecn=EARLY_MARKS, fault=faults)
    assert min(result.totals.ecn_marks, result.totals.drops) > 0
    assert_counts_equal(result, analysis)


@pytest.mark.parametrize("nic", [{}, {"first_psn": 16777210}], ids=["random PSNs", "equal PSNs"])
@pytest.mark.parametrize("fabric", FABRICS)
@pytest.mark.sample(3)
def test_several_queue_pairs_between_two_hosts(run, fabric, nic):
    flows = [flow(op, f"{size}KiB") for op in OPERATIONS for size in (40, 64, 100)]
    flows.append(flow(src="h3", dst="h0"))
    result, analysis = run(fabric, *flows, nic=nic, fault=random_drops(0.02))
    assert_counts_equal(result, analysis)
    assert_flows_found(result, analysis)


@pytest.mark.parametrize(
    "framing", [{"ip_version": 6}, {"vlan": 100}, {"ip_version": 6, "vlan": 1}]
)
def test_ipv6_and_vlans(run, framing):
    faults = [drop("leaf0", "h0", nth=[30])]
    result, analysis = run("roce", incast(), fabric=framing, ecn=EARLY_MARKS, fault=faults)
    assert_counts_equal(result, analysis)
    assert_flows_found(result, analysis)


@pytest.mark.parametrize("fabric", FABRICS)
def test_a_flow_that_fails_loses_every_attempt(run, fabric):
    result, analysis = run(fabric, flow(size="8KiB"), fault=[drop("leaf1", "h3", every=1)])
    assert (result.verdict, analysis.totals.lost) == ("failed", 16)
    assert_counts_equal(result, analysis)


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
def test_packets_caught_in_a_deadlock_are_not_lost(run, fabric):
    result, analysis = run(
        fabric,
        {"kind": "permutation", "shift": 2, "size": "4MiB"},
        topology={"kind": "ring", "switches": 5},
        fabric={"routing": "minhop"},
        switch={"buffer": "1MiB"},
    )
    assert result.verdict == "deadlock"
    assert_counts_equal(result, analysis)


@pytest.mark.parametrize("fabric", ["infiniband", "roce"])
def test_packets_under_way_at_the_time_limit_are_not_lost(run, fabric):
    result, analysis = run(fabric, incast(), run={"time_limit": "50us"})
    assert result.verdict == "stalled"
    assert (analysis.totals.lost, analysis.totals.in_flight > 0) == (0, True)


def test_a_lossy_run_at_its_time_limit_has_lost_no_more_than_the_model_dropped(run):
    limits = {"switch": {"buffer": "128KiB"}, "run": {"time_limit": "60us"}}
    result, analysis = run("roce-lossy", incast(), **limits)
    assert 0 < analysis.totals.lost <= result.totals.drops
    assert analysis.totals.lost + analysis.totals.in_flight >= result.totals.drops


def test_cut_frames_give_the_same_counts_and_say_so(run):
    result, analysis = run(
        "roce-lossy", incast(), switch={"buffer": "128KiB"}, run={"snap_length": 128}
    )
    assert_counts_equal(result, analysis)
    [sentence] = analysis.not_observed
    assert "ICRC" in sentence


def test_hosts_alone_count_every_loss_but_say_what_they_cannot_see(run):
    result, analysis = run("roce-lossy", incast(), switch={"buffer": "128KiB"}, capture="hosts")
    assert_counts_equal(result, analysis)
    [sentence] = analysis.not_observed
    assert "leaf0 and leaf1" in sentence
    assert "pauses between switches and the place of a drop" in sentence


def test_a_host_known_from_another_flow_shows_that_nothing_reached_it(run):
    flows = [flow(size="8KiB"), flow(size="8KiB", src="h4")]
    result, analysis = run("roce", *flows, fault=[drop("h0", "leaf0", every=1)], capture="hosts")
    assert analysis.findings[0].text.startswith("16 packets lost between h0 and h3.")
    assert_counts_equal(result, analysis)


@pytest.mark.parametrize("node", ["h0", "h3", "leaf1"])
def test_one_node_shows_what_the_naks_prove(run, node):
    result, analysis = run("roce", flow(), fault=[drop("h0", "leaf0", nth=[5])], capture=node)
    assert (analysis.totals.lost, analysis.totals.retransmitted) == (1, result.totals.retransmitted)
    said = " ".join(analysis.not_observed)
    assert ("one view only" in said) == (node != "leaf1")
    assert ("requester's own" in said) == (node != "h0")


@pytest.mark.parametrize("name", ["analyze-lost", "analyze-pauses"])
@pytest.mark.sample(2)
def test_a_copy_on_another_path_and_pauses_into_a_dead_link(name, tmp_path):
    result = rdmalab.run(DATA / "scenarios" / f"{name}.toml", capture="all", out=tmp_path)
    seen = analyze(tmp_path).totals
    assert (seen.lost, seen.retransmitted) == (0, 0)
    assert seen.pause_frames == result.totals.pause_frames


@pytest.mark.parametrize("op", OPERATIONS)
def test_a_timer_below_the_round_trip_is_named_with_both(run, op):
    topology = {"kind": "star", "hosts": 4, "delay": "10ms"}
    _, analysis = run(
        "roce-lossy", flow(op, "16KiB"), topology=topology, nic={"ack_timeout": "8ms"}
    )
    [finding] = analysis.findings
    # 8 ms rounds up to 4.096 us times 2 ** 11, and four cables lie on the way there and back.
    assert (
        "nothing was lost, because the timer is shorter than the round trip: it ran out after "
        "8.39 ms, and the answer took 40.0 ms"
    ) in finding.text
