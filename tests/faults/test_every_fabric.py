import pytest

import rdmalab
from emu.scenario.advice import advice_on
from rdmalab.runs.source import load_source
from support.adaptive import ADAPTIVE, MODES
from support.both_ways import same_both_ways
from support.scenarios import FABRICS, flow, leaf_spine, permutation, scenario, star
from support.shell import require_live

EVERY = {name: (name, {}) for name in [*FABRICS, "tcp", "iwarp", "uet", "srd"]} | MODES


def cut(*link, **keys):
    return {"kind": "link-down", "link": list(link), "at": "10us", **keys}


def run(document, mode, **options):
    fabric, settings = EVERY[mode]
    result = rdmalab.run(document, fabric=fabric, settings=settings, **options)
    assert result.verdict == "complete", result.reason
    return result


@pytest.mark.parametrize("mode", EVERY)
@pytest.mark.sample(4)
def test_a_cut_uplink_gives_the_same_captures_embedded_and_live(mode, tmp_path):
    require_live()
    flows = permutation("100KB", shift=2)
    document = scenario(leaf_spine(2, 2, 2), flows, faults=[cut("leaf0", "spine0", at="6us")])
    fabric, settings = EVERY[mode]
    live = same_both_ways(document, tmp_path, fabric=fabric, settings=settings)
    assert live.verdict == "complete" and live.failures[0].packets_lost > 0


def spines_used(result):
    """By the flow from leaf1 to leaf0, whose packets alone fill a link."""
    sent = {port.peer: port.counters for port in result.telemetry.ports if port.node == "leaf1"}
    return {
        peer
        for peer, counters in sent.items()
        if counters.get("tx_bytes_phy", 0) + 4 * counters.get("PortXmitData", 0) > 50_000
    }


@pytest.mark.parametrize("bringup", ["packets", "direct"])
@pytest.mark.parametrize("dead", ["spine0", "spine2"])
@pytest.mark.parametrize("mode", ADAPTIVE)
def test_a_far_leaf_adapts_among_the_spines_that_are_left(mode, dead, bringup):
    """Its own link to that spine is still up, so only the controller can tell it."""
    late = flow("400KB", "h2", "h0", start="1ms")
    faults, fabric = [cut("leaf0", dead)], {"bringup": bringup}
    result = run(scenario(leaf_spine(2, 3, 2), late, faults=faults, fabric=fabric), mode)
    assert result.totals.drops == 0
    assert spines_used(result) == {"spine0", "spine1", "spine2"} - {dead}


@pytest.mark.parametrize("mode", ADAPTIVE)
def test_adaptive_routing_takes_a_mended_link_back(mode):
    late = flow("400KB", "h2", "h0", start="2ms")
    faults = [cut("leaf0", "spine0", until="1ms")]
    result = run(scenario(leaf_spine(2, 2, 2), late, faults=faults), mode)
    assert (result.totals.drops, spines_used(result)) == (0, {"spine0", "spine1"})


@pytest.mark.parametrize("manager", ["built-in", "opensm"])
def test_an_outage_under_opensm_is_warned_of(manager):
    tables = {"fabric": {"kind": "infiniband"}, "subnet": {"manager": manager}}
    document = scenario(leaf_spine(2, 2, 2), flow(1), faults=[cut("leaf0", "spine0")], **tables)
    advice = " ".join(advice_on(load_source(document).resolve("infiniband", {})))
    assert ("OpenSM is not told of fault[0]" in advice) == (manager == "opensm")


def test_a_packet_lost_on_a_dead_cable_is_missing_once_from_the_far_counter():
    document = scenario(star(2), flow("400KB"), faults=[cut("h0", "s0", until="100us")])
    result = run(document, "roce-lossy")
    counters = {(port.node, port.peer): port.counters for port in result.telemetry.ports}
    arrived = counters["s0", "h1"]["tx_prio3_packets"]
    assert counters["s0", "h0"]["rx_prio3_packets"] == arrived
    assert counters["h0", "s0"]["tx_prio3_packets"] > arrived
