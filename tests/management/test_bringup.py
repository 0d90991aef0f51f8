"""What each controller does to a fabric, judged by the traffic that then crosses it."""

from collections import Counter

import pytest

import rdmalab
from protocols.wire.infiniband.datagram import Datagram
from protocols.wire.infiniband.mad import Attribute, Method, PortInfo
from protocols.wire.packet import TRANSPORT
from support.captures import records
from support.scenarios import WIRES, flow, incast, leaf_spine, permutation, scenario, star, withhold

FAT_TREE = {"kind": "fat-tree", "k": 4}
PARALLEL = {
    "kind": "custom",
    "hosts": ["a", "b", "c"],
    "switches": ["left", "right"],
    "links": [
        ["left", "right"],
        ["a", "left"],
        ["left", "right"],
        ["b", "right"],
        ["c", "right"],
        ["a", "right"],
    ],
}


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize(
    ("topology", "hosts", "links_from_each_host"),
    [
        (star(70), 70, None),  # more than one block of the forwarding table
        (leaf_spine(3, 2, 2), 6, 1 * 2 + 4 * 4),
        (FAT_TREE, 16, 1 * 2 + 2 * 4 + 12 * 6),
        ({"kind": "ring", "switches": 6}, 6, 3 + 3 + 4 + 4 + 5),
    ],
)
def test_every_pair_talks_by_a_shortest_path(fabric, topology, hosts, links_from_each_host):
    shifts = range(1, hosts) if links_from_each_host else [1]
    workloads = [permutation(8, shift=shift) for shift in shifts]
    document = scenario(topology, *workloads, fabric={"routing": "minhop"})
    result = rdmalab.run(document, fabric=fabric)
    assert (result.verdict, len(result.warnings)) == ("complete", topology["kind"] == "ring")
    assert result.totals.packet_hops == hosts * (links_from_each_host or 2)


@pytest.mark.parametrize("fabric", WIRES)
def test_parallel_cables_and_a_second_nic(fabric):
    result = rdmalab.run(scenario(PARALLEL, permutation(8, shift=1)), fabric=fabric)
    assert (result.verdict, result.totals.packet_hops) == ("complete", 8)
    (warning,) = result.warnings
    assert "only the first of a's 2 cables" in warning


@pytest.mark.parametrize("fabric", WIRES)
def test_bring_up_waits_for_long_slow_links(fabric):
    result = rdmalab.run(
        scenario(leaf_spine(2, 1, 1, delay="20ms", rate="10Mbps"), flow(8)), fabric=fabric
    )
    assert (result.verdict, result.warnings, result.totals.timeouts) == ("complete", [], 0)


def test_minhop_gives_each_spine_an_equal_share_of_destinations():
    document = scenario(leaf_spine(2, 4, 4), permutation("256KiB", shift=4))
    result = rdmalab.run(document, fabric="infiniband")
    assert max(flow.fct_ns / flow.ideal_ns for flow in result.flows) < 1.05


def test_ecmp_spreads_flows_over_every_core_and_keeps_each_in_order(tmp_path):
    document = scenario(FAT_TREE, flow(512, dst="h15", count=400), fabric={"mtu": 256})
    cores = [f"core{n}" for n in range(4)]
    result = rdmalab.run(document, fabric="roce", capture=cores, out=tmp_path)
    assert result.totals.retransmitted == 0
    flows = Counter(
        core
        for core in cores
        for r in records(tmp_path, core)
        if r.outbound and r.packet.kind == TRANSPORT and r.packet.opcode == 0x06
    )
    assert sum((flows[core] - 100) ** 2 / 100 for core in cores) < 16.3  # chi-square, 99.9%


def test_the_manager_gives_lids_and_takes_ports_through_armed_to_active(tmp_path):
    rdmalab.run(scenario(star(3), flow(8, dst="h2")), fabric="infiniband", out=tmp_path)
    inbound = [record.packet for record in records(tmp_path, "h2") if not record.outbound]
    smps = [smp for smp in map(Datagram.directed_in, inbound) if smp]
    sets = [PortInfo.unpack(smp.data) for smp in smps if smp.method == Method.SET]
    assert smps[0].attribute == Attribute.NodeInfo
    assert [(info.lid, info.manager_lid, info.state) for info in sets] == [
        (3, 1, 0),
        (3, 1, 3),
        (3, 1, 4),
    ]
    assert (inbound[-1].path.src, inbound[-1].path.dst) == (1, 3)


@pytest.mark.parametrize(
    ("fabric", "fault", "cause", "warning"),
    [
        ("roce", withhold("flow"), "no-route", "heard no LLDP on 10"),
        ("roce", withhold("group"), "no-route", None),
        ("roce", withhold("lldp"), "no-route", "heard no LLDP on 10"),
        ("infiniband", withhold("smp", attribute="LinearForwardingTable"), "no-route", "4 Linear"),
        ("infiniband", withhold("smp", attribute="SwitchInfo"), "no-route", "8 SwitchInfo"),
        ("infiniband", withhold("smp", attribute="PortInfo"), "port-inactive", "1 PortInfo"),
        ("infiniband", withhold("smp"), "port-inactive", "1 NodeInfo"),
    ],
)
def test_devices_know_only_what_the_controller_sent(fabric, fault, cause, warning):
    document = scenario(leaf_spine(2, 2, 1), flow(8), faults=[fault])
    result = rdmalab.run(document, fabric=fabric)
    assert result.verdict == "failed"
    assert {drop.cause for drop in result.drops} == {cause}
    assert warning in result.warnings[0] if warning else result.warnings == []


def test_the_manager_retries_an_smp_that_gets_no_answer():
    document = scenario(star(2), flow(8))
    plain = rdmalab.run(document, fabric="infiniband")
    document["fault"] = [withhold("smp", attribute="LinearForwardingTable", nth=[1, 2, 3])]
    retried = rdmalab.run(document, fabric="infiniband")
    assert retried.digest == plain.digest
    assert retried.bringup_ns - plain.bringup_ns == pytest.approx(3e6, abs=5000)


def test_without_its_policy_a_switch_neither_pauses_nor_marks():
    def totals(*faults):
        document = scenario(star(9), incast(8, "512KiB"), faults=faults, switch={"buffer": "2MiB"})
        return rdmalab.run(document, fabric="roce").totals

    full, no_pfc, no_ecn = totals(), totals(withhold("pfc-policy")), totals(withhold("ecn-policy"))
    assert full.pause_frames > 0 and full.ecn_marks > 0 and full.drops == 0
    assert no_pfc.pause_frames == 0 and no_pfc.drops > 0
    assert no_ecn.ecn_marks == 0 and no_ecn.pause_frames > 0
