"""The tcp and iwarp fabrics, end to end."""

import subprocess

import pytest

import rdmalab
from support.results import assert_conserved
from support.scenarios import drop, flow, incast, leaf_spine, permutation, scenario, star
from support.tshark import tshark_rows

both = pytest.mark.parametrize("kind", ["tcp", "iwarp"])
WIRE_BYTES = 14 + 20 + 20 + 24  # Ethernet, IP, TCP, and what a capture does not show


def run(kind, topology, *workloads, out=None, fabric=None, **tables):
    document = scenario(topology, *workloads, fabric={"kind": kind, **(fabric or {})}, **tables)
    result = rdmalab.run(document, out=out, capture="hosts" if out else "none")
    assert_conserved(result)
    return result


def test_a_lone_write_takes_what_the_wire_needs():
    result = run("iwarp", star(2), flow("1MiB", start="1ms"), tcp={"initial_window": 32})
    frame_ns = (WIRE_BYTES + 16 + 4096 + 4) * 0.08
    assert result.flows[0].fct_ns == pytest.approx(257 * frame_ns + 4 * 1000 + 2 * 84 * 0.08)
    assert (result.totals.data_packets, result.totals.packet_hops) == (256, 512)


@both
@pytest.mark.parametrize("profile", ["ideal", "cluster-2025"])
@pytest.mark.parametrize(
    "keys",
    [
        {"size": 0},
        {"size": 2001, "op": "read", "start": "1ms"},
        {"size": "1MiB"},
        {"size": "1MiB", "op": "read"},
        {"size": "500KB", "op": "send", "message_size": "50KB"},
    ],
)
def test_a_lone_flow_takes_about_its_ideal_time(kind, profile, keys):
    result = run(kind, leaf_spine(2, 1, 1), flow(**keys), fabric={"profile": profile})
    assert result.flows[0].fct_ns == pytest.approx(result.flows[0].ideal_ns, rel=0.03)
    assert result.totals.retransmitted == 0


@pytest.mark.parametrize(("kind", "round_trips"), [("tcp", 1), ("iwarp", 2)])
def test_connecting_costs_round_trips_unless_it_is_left_out(kind, round_trips):
    cold, warm = (run(kind, star(2), flow(8), tcp={"handshake": h}) for h in (True, False))
    assert cold.flows[0].fct_ns - warm.flows[0].fct_ns == pytest.approx(4030 * round_trips, 0.01)
    assert warm.packets.sent == 2


def test_idle_latency_is_near_the_25_4_us_that_zhu_et_al_measured():
    """2 KB one way at 40 Gb/s: a broadcast between two ends when the message is received."""
    links = star(2, rate="40Gbps", delay="50ns")
    message = {"kind": "collective", "op": "broadcast", "size": 2048}
    result = run(
        "tcp", links, message, fabric={"profile": "cluster-2015"}, tcp={"handshake": False}
    )
    assert result.collectives[0].time_ns == pytest.approx(25_400, rel=0.02)


def test_the_kernel_costs_cpu_time_and_holds_a_flow_to_a_cores_pace():
    real = {"profile": "cluster-2025"}
    small, large = (run("tcp", star(2), flow(size), fabric=real) for size in ("4MB", "8MB"))
    segment_ns = 100 * 1.5 + 4096 * 0.174
    extra_ns = large.flows[0].fct_ns - small.flows[0].fct_ns
    assert extra_ns == pytest.approx(4e6 / 4096 * segment_ns, rel=0.01)
    both_ends_ns = 8e6 / 4096 * (segment_ns + 100 * 1.5 + 4096 * 0.087)
    assert large.totals.host_cpu_ns == pytest.approx(both_ends_ns, rel=0.01)
    assert large.totals.host_cpu_ns_per_gb == pytest.approx(both_ends_ns * 125, rel=0.01)
    assert run("iwarp", star(2), flow("1MB"), fabric=real).totals.host_cpu_ns == 0
    assert run("tcp", star(2), flow("1MB")).totals.host_cpu_ns == 0


@both
def test_incast_permutation_and_random_loss_complete(kind):
    squeezed = run(kind, star(9), incast(8, "512KiB"), switch={"buffer": "512KiB"})
    assert squeezed.verdict == "complete"
    assert squeezed.totals.retransmitted == squeezed.totals.drops > 0
    assert run(kind, leaf_spine(), permutation("128KiB", random=True)).verdict == "complete"
    faults = [drop("h0", "s0", probability=0.02), drop("h1", "s0", match="ack", probability=0.02)]
    lossy = run(kind, star(2), flow("2MiB"), faults=faults)
    assert lossy.verdict == "complete" and lossy.totals.data_packets == 512 + (kind == "tcp")
    assert 0 < lossy.totals.retransmitted <= lossy.totals.drops


def test_dctcp_keeps_the_queue_near_its_threshold_where_cubic_fills_the_buffer():
    tables = {"switch": {"buffer": "2MB"}, "ecn": {"kmin": "100KB"}}
    cubic, dctcp = (
        run("tcp", star(4), incast(3, "4MB"), tcp={"congestion": name}, **tables)
        for name in ("cubic", "dctcp")
    )
    assert cubic.totals.drops > 0 == cubic.totals.ecn_marks
    assert dctcp.totals.ecn_marks > 0 == dctcp.totals.drops
    assert max(port.peak_queue_bytes for port in dctcp.congested_ports) < 300_000
    line_rate_ns = 12e6 / 4096 * (4096 + WIRE_BYTES) * 0.08
    assert max(each.fct_ns for each in dctcp.flows) < 1.02 * line_rate_ns


@both
@pytest.mark.parametrize(
    ("fault", "drops", "resent", "timeouts"),
    [
        ({"kind": "drop", "nth": [5, 6]}, {"fault": 2}, 2, 0),
        ({"kind": "drop", "nth": [25]}, {"fault": 1}, 1, 1),
        ({"kind": "drop", "nth": [1], "match": "cm"}, {"fault": 1}, 1, 1),
        ({"kind": "drop", "nth": [3], "match": "ack", "link": ["h1", "s0"]}, {"fault": 1}, 0, 0),
        ({"kind": "corrupt", "nth": [5]}, {"bad-checksum": 1}, 1, 0),
        ({"kind": "duplicate", "nth": [5]}, {}, 0, 0),
        ({"kind": "delay", "nth": [5], "by": "400ns"}, {}, 0, 0),
        ({"kind": "delay", "nth": [5], "by": "20us"}, {}, 1, 0),
    ],
)
def test_faults(kind, fault, drops, resent, timeouts):
    result = run(kind, star(2), flow(100_000), faults=[{"link": ["h0", "s0"], **fault}])
    assert (result.verdict, result.totals.data_packets, result.warnings) == ("complete", 25, [])
    assert {each.cause: each.packets for each in result.drops} == drops
    assert (result.totals.retransmitted, result.totals.timeouts) == (resent, timeouts)


@both
def test_a_mark_slows_dctcp_only(kind):
    marks = [{"kind": "mark", "link": ["h0", "s0"], "every": 2}]
    for name in ("cubic", "dctcp"):
        result = run(kind, star(2), flow(400_000), faults=marks, tcp={"congestion": name})
        assert result.totals.ecn_marks == 49
        assert (result.flows[0].fct_ns > 2 * result.flows[0].ideal_ns) == (name == "dctcp")


@both
def test_a_dead_path_fails_the_flow(kind):
    result = run(kind, star(2), flow(100), faults=[drop("h0", "s0", every=1)])
    assert (result.verdict, result.flows[0].error) == ("failed", "retry exceeded")
    assert result.totals.timeouts == 8


@both
def test_a_collective_runs_over_it(kind):
    allreduce = {"kind": "collective", "op": "allreduce", "size": "400KB"}
    ours, roce = (run(name, star(4), allreduce) for name in (kind, "roce"))
    assert ours.verdict == "complete"
    assert 1 < ours.collectives[0].time_ns / roce.collectives[0].time_ns < 1.6


@both
def test_what_it_cannot_do_is_refused_before_the_run(kind, tmp_path):
    with pytest.raises(rdmalab.ScenarioError, match=r"fault\[0\].psn: .* has no such field"):
        run(kind, star(2), flow(1), faults=[drop("h0", "s0", psn=[1])])
    with pytest.raises(rdmalab.ScenarioError, match=f"host programs .* which {kind} lacks"):
        rdmalab.run("counter", fabric=kind, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("fabric", [{}, {"ip_version": 6, "vlan": 5}])
def test_tshark_finds_good_checksums_and_crcs(fabric, tmp_path):
    flows = [flow(10_001, op=op) for op in ("write", "send", "read")]
    checks = ["-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE"]
    for kind, faults in (("tcp", [drop("h0", "s0", nth=[1])]), ("iwarp", [])):
        result = run(kind, star(2), *flows, faults=faults, fabric=fabric, out=tmp_path / kind)
        capture = tmp_path / kind / "captures/h0.pcapng"
        fields = ["tcp.checksum.status", "ip.checksum.status", "_ws.malformed"]
        fields += ["tcp.options.sack_le", "iwarp_rdma.opcode"]
        rows = tshark_rows(capture, "tcp", *fields, options=checks)
        assert len(rows) == result.packets.sent
        assert {tuple(row[:3]) for row in rows} == {("1", "" if fabric else "1", "")}
        assert any(row[3] for row in rows) == (kind == "tcp")
    assert sorted(int(row[4], 0) for row in rows if row[4]) == [0] * 3 + [1] + [2] * 3 + [3] * 3
    details = subprocess.check_output(["tshark", "-r", capture, "-O", "iwarp_mpa"], text=True)
    assert details.count("Good CRC32") == 10
