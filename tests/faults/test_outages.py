import struct
from itertools import product

import pytest

import rdmalab
from emu.scenario.load.errors import ScenarioError
from support.both_ways import same_both_ways
from support.results import assert_conserved
from support.scenarios import FABRICS, WIRES, flow, incast, leaf_spine, permutation, scenario, star
from support.shell import require_live

DETECTION_NS, COMPUTING_NS = 10_000, 200_000


def down(*place, at="10us", **keys):
    if len(place) == 1:
        return {"kind": "switch-down", "switch": place[0], "at": at, **keys}
    return {"kind": "link-down", "link": list(place), "at": at, **keys}


def across(*faults, later=(), **tables):
    """Eight flows, so that some cross each spine."""
    flows = permutation("100KB", shift=4)
    return scenario(leaf_spine(2, 2, 4), flows, *later, faults=faults, **tables)


def run(document, fabric, verdict="complete", **options):
    result = rdmalab.run(document, fabric=fabric, **options)
    assert result.verdict == verdict, result.reason
    assert_conserved(result, drained=True)
    return result


@pytest.mark.parametrize("fabric", [*FABRICS, "tcp", "iwarp", "uet", "srd"])
def test_a_cut_uplink_loses_packets_reroutes_and_completes(fabric):
    result = run(across(down("leaf0", "spine0")), fabric)
    (failure,) = result.failures
    assert failure.packets_lost == result.totals.drops > 0
    places = {(drop.node, drop.peer) for drop in result.drops if drop.cause == "link-down"}
    assert places == {("leaf0", "spine0"), ("spine0", "leaf0")}
    exchanges = failure.recovery_ns - DETECTION_NS - COMPUTING_NS
    assert 10_000 < exchanges < 100_000 if fabric == "infiniband" else exchanges == 0


@pytest.mark.parametrize(
    ("fabric", "routing"),
    [*product(WIRES, ["minhop", "updn", "ftree"]), ("infiniband", "dfsssp")],
)
def test_every_engine_recovers_alike_after_either_bring_up(fabric, routing):
    faults = down("spine0", until="2ms"), down("leaf1", "spine1", at="3ms")
    late = [permutation("8KB", shift=4, start="4ms")]
    by_packets, direct = (
        run(across(*faults, later=late, fabric={"routing": routing, "bringup": way}), fabric)
        for way in ("packets", "direct")
    )
    assert (direct.digest, direct.failures) == (by_packets.digest, by_packets.failures)
    first, second = direct.failures
    assert first.packets_lost > 0 == second.packets_lost
    assert None not in (first.recovery_ns, first.restoration_ns, second.recovery_ns)


def test_the_delays_add_to_the_recovery_time():
    usual, slow = (
        run(across(down("leaf0", "spine0"), failover=delays), "infiniband").failures[0]
        for delays in ({}, {"computing": "500us"})
    )
    assert slow.recovery_ns - usual.recovery_ns == pytest.approx(300_000, abs=2000)


def test_a_switch_prunes_its_group_before_the_controller_acts():
    """Only acknowledgements, which come back through the far leaf, need the controller."""
    flows = flow("4KB", dst="h4", count=8, start="50us")
    fault, slow = down("leaf0", "spine0"), {"computing": "2ms"}
    result = run(scenario(leaf_spine(2, 2, 4), flows, faults=[fault], failover=slow), "roce")
    assert {drop.node for drop in result.drops} == {"spine0"}


def test_the_trap_and_its_repress_are_on_the_wire(tmp_path):
    run(across(down("leaf0", "spine0")), "infiniband", capture=["h0"], out=tmp_path)
    data = (tmp_path / "captures/h0.pcapng").read_bytes()
    leaf0 = struct.pack(">H", 9)  # after the eight adapters
    notice = bytes.fromhex("81 000002 0080") + leaf0 + bytes(2) + leaf0
    for method in (0x05, 0x07):
        header = struct.pack(">4B4xQH46x", 1, 0x01, 1, method, 1, 0x0002)
        assert data.count(header + notice) == 1


@pytest.mark.parametrize("place", [("h0", "leaf0"), ("h4", "leaf1"), ("leaf1",), ("leaf0",)])
@pytest.mark.parametrize("until", ["10.1us", "600us"])
@pytest.mark.parametrize("fabric", WIRES)
def test_hosts_that_come_back_carry_on(fabric, place, until):
    flows = flow("300KB", "h0", "h4"), flow("300KB", "h4", "h0")
    document = scenario(leaf_spine(2, 2, 4), *flows, faults=[down(*place, until=until)])
    assert run(document, fabric).failures[0].packets_lost > 0


@pytest.mark.parametrize("at", ["25us", "45us", "235us", "255us"])
def test_a_second_failure_during_the_sweep(at):
    faults = down("leaf0", "spine0"), down("spine1", at=at)
    run(scenario(leaf_spine(2, 3, 3), permutation("100KB", shift=3), faults=faults), "infiniband")


@pytest.mark.parametrize("fabric", ["infiniband", "roce-pfc"])
def test_a_full_queue_gives_its_buffer_back(fabric):
    fault = down("s0", "h0", at="30us", until="100us")
    document = scenario(star(4), incast(3, "500KB"), faults=[fault], switch={"buffer": "1MiB"})
    result = run(document, fabric)
    assert result.totals.pause_frames + result.totals.credit_stalls > 0
    assert result.failures[0].packets_lost > 50


@pytest.mark.parametrize("fabric", [*WIRES, "tcp", "uet"])
def test_a_partition_is_named_in_the_verdict(fabric):
    document = scenario(leaf_spine(2, 1, 2), flow("200KB", dst="h2"), faults=[down("spine0")])
    result = run(document, fabric, "failed")
    assert result.reason.endswith("switch-down spine0 cut off h2, h3")
    assert result.failures[0].recovery_ns is None


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.sample(2)
def test_live_captures_equal_embedded_ones(fabric, tmp_path):
    require_live()
    faults = down("leaf0", "spine0", until="500us"), down("spine1", at="900us", until="2ms")
    live = same_both_ways(across(*faults), tmp_path, fabric=fabric)
    assert live.verdict == "complete"
    assert_conserved(live, drained=True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (down("spin0"), "spine0"),
        (down("leaf0", "leaf1"), "no link runs"),
        (down("spine0", until="5us"), r"fault\[0\].until"),
    ],
)
def test_bad_faults_are_refused(fault, message):
    with pytest.raises(ScenarioError, match=message):
        rdmalab.run(across(fault))


@pytest.mark.parametrize("host", ["h0", "h1"])
def test_of_two_hosts_the_one_whose_cable_is_cut_is_named(host):
    cut = {"kind": "link-down", "link": [host, "s0"]}
    result = rdmalab.run(scenario(star(2), flow(100), faults=[cut]))
    assert result.failures[0].unreachable_hosts == [host]
    assert result.reason.endswith(f"cut off {host}")
