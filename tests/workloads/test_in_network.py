"""Reduction in the switches."""

import struct

import pytest

import rdmalab
from emu.scenario.load.errors import ScenarioError
from rdmalab.analysis import analyze
from support.both_ways import same_both_ways
from support.jobs import collective, run_job, training
from support.results import assert_conserved
from support.scenarios import drop, flow, leaf_spine, scenario, star
from support.shell import require_live
from support.tshark import tshark_rows


def in_network(size, **keys):
    return collective(size, algorithm="in-network", check=True, **keys)


def run(document, **options):
    return rdmalab.run(document, fabric="infiniband", **options)


def ring_and_in_network(size):
    topology, fabric = leaf_spine(2, 2, 4, delay="50ns"), {"profile": "cluster-2025"}
    workloads = (collective(size, chunk="16KiB"), in_network(size))
    return (run_job(topology, workload, fabric=fabric) for workload in workloads)


def test_it_beats_the_ring_on_a_small_message():
    """One trip across the leaves, against 14 that are mostly within a leaf."""
    ring, reduced = ring_and_in_network(8)
    assert reduced.time_ns == pytest.approx(3700, rel=0.01)
    assert ring.time_ns > 14 * 2800


def test_on_a_large_message_it_beats_what_any_ring_could_do():
    ring, reduced = ring_and_in_network("256KiB")
    assert reduced.bound_ns < reduced.time_ns < ring.bound_ns < ring.time_ns


def test_each_cable_of_the_tree_carries_the_buffer_once_each_way():
    result = run(scenario({"kind": "fat-tree", "k": 4}, in_network(3 * 4096)))
    cables = 16 + 8 + 4  # hosts to edges, edges to one switch in each pod, and those to one core
    assert (result.totals.data_packets, result.collectives[0].wrong_elements) == (cables * 6, 0)


def test_a_switch_adds_only_whole_packets():
    stored, cut_through = (
        run_job(star(2), in_network(4096), switch={"cut_through": on}) for on in (False, True)
    )
    packet_ns = (4096 + 30 + 2) * 0.08
    assert stored.time_ns == cut_through.time_ns == pytest.approx(2 * (1000 + packet_ns), abs=5)


def test_the_sum_is_on_the_wire(tmp_path):
    result = run(scenario(star(3), in_network(64)), out=tmp_path)
    captures = [tmp_path / name for name in result.captures.files]
    sent, received = zip(
        *(
            [
                struct.unpack(">16f", bytes.fromhex(data))
                for (data,) in tshark_rows(path, "infiniband.bth.opcode == 5", "data.data")
            ]
            for path in captures
        ),
        strict=True,
    )
    assert len(set(sent)) == 3
    assert set(received) == {tuple(map(sum, zip(*sent, strict=True)))}
    assert analyze(captures).totals.bad_icrc == 0


def test_it_waits_for_credit():
    credits = {"block_size": 64, "blocks": 130}  # two packets in a round trip of over 2 us
    result = run(scenario(leaf_spine(2, 1, 2), in_network("128KiB"), credits=credits))
    assert (result.totals.drops, result.collectives[0].wrong_elements) == (0, 0)
    assert result.collectives[0].time_ns > 32 / 2 * 2000
    assert result.totals.credit_stalls > 0


def troubled():
    kinds = ("drop", "corrupt", "duplicate")
    chance = {"both_ways": True, "match": "any", "probability": 0.05}
    cables = (["h0", "leaf0"], ["leaf1", "spine0"])
    faults = [{"kind": kind, "link": cable, **chance} for kind in kinds for cable in cables]
    workloads = [in_network("48KiB", iterations=2), flow("32KiB", "h1", "h2")]
    return scenario(leaf_spine(2, 1, 2), *workloads, faults=faults)


def test_no_loss_or_duplicate_changes_a_sum():
    result = run(troubled())
    assert (result.verdict, result.collectives[0].wrong_elements) == ("complete", 0)
    assert {"h0", "leaf0", "leaf1", "spine0"} == {each.node for each in result.drops}
    assert_conserved(result, drained=True)


def test_it_is_the_same_embedded_and_live(tmp_path):
    require_live()
    live = same_both_ways(troubled(), tmp_path, fabric="infiniband")
    assert live.verdict == "complete"


def test_a_dead_cable_in_the_tree_fails_it_by_name():
    faults = [drop("leaf1", "spine0", every=1)]
    result = run(scenario(leaf_spine(2, 1, 2), in_network(64), faults=faults))
    assert result.verdict == "failed" and "retry exceeded from leaf1 to spine0" in result.reason


def test_jobs_share_switches_and_training_overlaps_its_buckets():
    trained = training("5us", "64KiB", algorithm="in-network", iterations=2, jitter=3)
    result = run(scenario(leaf_spine(2, 1, 2), in_network("64KiB"), trained))
    assert (result.verdict, result.collectives[0].wrong_elements) == ("complete", 0)


def test_it_needs_a_switch():
    pair = {"kind": "custom", "hosts": ["a", "b"], "links": [["a", "b"]]}
    with pytest.raises(ScenarioError, match="needs switches"):
        run(scenario(pair, in_network(8)))


def test_it_runs_beside_infinibands_congestion_control():
    document = scenario(star(3), in_network(20_000), becn={"enabled": True})
    result = rdmalab.run(document, fabric="infiniband")
    assert (result.verdict, result.collectives[0].wrong_elements) == ("complete", 0)


@pytest.mark.parametrize("tables", [{"subnet": {"sl_to_vl": [0, 1]}}, {"credits": {"lanes": 2}}])
def test_a_switch_sends_sums_on_the_lane_of_their_service_level(tables):
    result = run(scenario(leaf_spine(2, 1, 2), in_network(20_000, priority=3), **tables))
    assert (result.verdict, result.collectives[0].wrong_elements) == ("complete", 0)
