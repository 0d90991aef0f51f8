import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rdmalab
from rdmalab.runs.execution import RunOptions, execute_run
from rdmalab.runs.source import load_source
from support.results import assert_conserved
from support.scenarios import (
    FABRICS,
    WIRES,
    drop,
    flow,
    incast,
    leaf_spine,
    permutation,
    scenario,
    star,
    storm,
)


@pytest.mark.parametrize(("fabric", "lane"), [("infiniband", 0), ("roce-pfc", 3)])
def test_a_ring_deadlocks_and_the_cycle_is_named(fabric, lane):
    result = rdmalab.run("deadlock", fabric=fabric)
    assert result.verdict == "deadlock"
    assert {(link.source, link.target, link.lane) for link in result.deadlock_cycle} == {
        (f"s{n}", f"s{(n + 1) % 5}", lane) for n in range(5)
    }
    assert {(flow.status, flow.fct_ns) for flow in result.flows} == {("unfinished", None)}
    assert result.packets.queued > 0
    assert_conserved(result)


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
def test_flows_outside_a_deadlock_still_run(fabric):
    document = scenario(
        {"kind": "ring", "switches": 5, "hosts_per_switch": 3},
        *(flow("4MB", f"h{3 * n}", f"h{3 * ((n + 2) % 5)}") for n in range(5)),
        flow("100KB", "h1", "h2", start="20ms"),
        fabric={"routing": "minhop"},
        switch={"buffer": "1MiB"},
    )
    result = rdmalab.run(document, fabric=fabric)
    assert result.verdict == "deadlock"
    assert [flow.status for flow in result.flows] == ["unfinished"] * 5 + ["complete"]


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
@pytest.mark.parametrize("limit", ["7us", "50us", "150us"])
def test_congestion_cut_short_is_stalled_and_no_deadlock(fabric, limit):
    document = scenario(
        leaf_spine(2, 1, 4), incast(7, "1MB"), switch={"buffer": "1MiB"}, run={"time_limit": limit}
    )
    result = rdmalab.run(document, fabric=fabric)
    assert (result.verdict, result.deadlock_cycle) == ("stalled", None)
    assert f"run.time_limit ({limit})" in result.reason
    assert_conserved(result)


@pytest.mark.parametrize("fabric", WIRES)
def test_losing_every_packet_fails_after_eight_attempts(fabric):
    faults = [drop("h0", "s0", every=1)]
    result = rdmalab.run(scenario(star(2), flow(100), faults=faults), fabric=fabric)
    assert result.verdict == "failed"
    assert (result.flows[0].status, result.flows[0].error) == ("failed", "retry exceeded")
    assert (result.flows[0].fct_ns, result.totals.drops) == (None, 8)
    assert "h0 dropped 8 packets (fault)" in result.reason


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize(
    "fault", [drop("h0", "s0", nth=[8]), drop("s0:1", "h0", nth=[8], match="ack")]
)
def test_a_lost_tail_completes_after_one_timeout(fabric, fault):
    document = scenario(star(2), flow(8 * 4096), faults=[fault], nic={"ack_timeout": "1ms"})
    result = rdmalab.run(document, fabric=fabric)
    totals = result.totals
    assert (totals.timeouts, totals.retransmitted, totals.data_packets) == (1, 1, 8)
    assert 1_048_576 < result.flows[0].fct_ns < 1_048_576 + 15_000


def test_no_progress_for_stall_after_is_stalled():
    document = scenario(
        star(2), flow(100), faults=[drop("h0", "s0", every=1)], run={"stall_after": "100us"}
    )
    result = rdmalab.run(document)
    assert (result.verdict, result.flows[0].status) == ("stalled", "unfinished")
    assert "nothing was delivered for 100us" in result.reason


def down(host, **keys):
    return {"kind": "link-down", "link": [host, "s0"], **keys}


@pytest.mark.parametrize(
    ("fabric", "fault", "nic"),
    [
        ("roce", storm(at="8us", until="58us"), {}),
        ("infiniband", storm(at="8us", until="58us"), {}),
        ("roce-lossy", storm(), {}),
        ("roce", storm("h2"), {}),
        ("roce", down("h2"), {}),
        ("roce", down("h1", at="8us", until="9us"), {"ack_timeout": "60us"}),
        ("roce", drop("h0", "s0", nth=[3]), {}),
        ("tcp", drop("h0", "s0", nth=[3]), {}),
        ("uet", drop("h0", "s0", nth=[3]), {}),
        ("roce", drop("h0", "s0", nth=[3]), {"recovery": "go-back-0"}),
    ],
)
def test_the_time_limit_is_not_blamed_on_what_is_over_or_elsewhere(fabric, fault, nic):
    tables = {"run": {"time_limit": "400us"}, "failover": {"computing": "1us"}, "nic": nic}
    document = scenario(star(3, rate="10G"), flow("1GB"), faults=[fault], **tables)
    reason = rdmalab.run(document, fabric=fabric).reason
    assert reason == "run.time_limit (400us) was reached: 1 of 1 flows unfinished, first h0 to h1"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (storm(at="8us"), "h1 held its link up with a pause storm"),
        (storm(at="8us", rail=0), "h1:1 held its link up with a pause storm"),
        (down("h1", at="8us"), "link-down h1:1 - s0:2 cut off h1"),
        (drop("s0", "h1", nth=[25]), "s0 dropped 1 packet (fault)"),
    ],
)
def test_the_time_limit_is_blamed_on_what_still_holds_a_flow(fault, cause):
    flows = flow("1GB", "h2", "h3"), flow(25 * 4096)
    document = scenario(star(4, rate="10G"), *flows, faults=[fault], run={"time_limit": "400us"})
    assert rdmalab.run(document).reason.endswith(f"; {cause}")


def test_a_failure_is_blamed_on_its_own_drops_and_not_on_the_most():
    faults = [storm(until="5us"), drop("h0", "s0", every=1), drop("s0", "h3", every=5)]
    result = rdmalab.run(scenario(star(4), flow(100), flow("200KB", "h2", "h3"), faults=faults))
    assert result.reason.endswith("first h0 to h1; h0 dropped 8 packets (fault)")


def test_a_failed_collective_names_the_drops():
    job = {"kind": "collective", "size": "1KB"}
    result = rdmalab.run(scenario(star(2), job, faults=[drop("h0", "s0", every=1)]))
    assert result.reason.endswith("packets (fault)")


def test_without_retries_the_first_loss_fails_a_flow_at_once():
    faults = [drop("h0", "s0", nth=[1])]
    document = scenario(star(2), flow("8KiB", start="1ms"), faults=faults, nic={"retry_count": 0})
    (failed,) = rdmalab.run(document).flows
    assert (failed.error, failed.timeouts) == ("retry exceeded", 0)
    assert failed.failed_ns == pytest.approx(1_000_000 + failed.ideal_ns, abs=2)


def test_waiting_for_a_late_start_is_no_stall():
    result = rdmalab.run(scenario(star(2), flow(100), flow(100, start="5s")))
    assert result.verdict == "complete"
    assert result.flows[0].fct_ns == result.flows[1].fct_ns


@pytest.mark.parametrize("looks", [0, 30])
def test_an_interrupted_run_keeps_its_flows(looks):
    answers = iter([False] * looks + [True])
    source = load_source(scenario(star(2), flow("100MB")))
    result = execute_run(source, None, RunOptions(should_stop=lambda: next(answers)))
    assert (result.verdict, result.flows[0].status) == ("interrupted", "unfinished")
    assert (result.totals.data_packets > 0) == (looks > 0)
    assert_conserved(result)


def test_a_fault_that_never_strikes_is_pointed_out():
    result = rdmalab.run(scenario(star(2), flow(100), faults=[drop("h1", "s0", nth=[1])]))
    assert result.warnings == ["fault[0] matched no packet"]


@settings(max_examples=60)
@given(
    fabric=st.sampled_from(FABRICS),
    op=st.sampled_from(["write", "send", "read"]),
    loss=st.sampled_from([0.0, 0.02, 0.1]),
    ack_every=st.sampled_from([1, 4]),
    seed=st.integers(0, 1000),
)
def test_every_packet_is_accounted_for_and_data_arrives_once(fabric, op, loss, ack_every, seed):
    document = scenario(
        leaf_spine(2, 2, 2),
        permutation(20 * 4096, random=True, op=op, count=2, message_size=3 * 4096),
        incast(3, 20 * 4096, priority=1),
        faults=[
            drop("leaf0", "spine0", probability=loss),
            drop("leaf1", "h2", probability=loss, match="ack"),
        ],
        switch={"buffer": "400KB"},
        nic={"ack_every": ack_every, "first_psn": 0xFFFFF5},
        ecn={"kmin": "5KB", "kmax": "50KB"},
        seed=seed,
    )
    result = rdmalab.run(document, fabric=fabric)
    assert result.verdict == "complete"
    assert result.totals.data_packets == (4 * 2 + 3) * 20
    assert result.packets.queued == 0
    assert all(flow.fct_ns >= flow.ideal_ns for flow in result.flows)
    assert_conserved(result)
