"""roce-adaptive, and InfiniBand with adaptive routing and congestion control."""

import pytest

import rdmalab
from rdmalab.analysis import analyze, check
from support.adaptive import ADAPTIVE, BECN, MODES
from support.results import slowdown
from support.scenarios import drop, flow, incast, leaf_spine, permutation, scenario, star

TREE = {"kind": "fat-tree", "k": 4}
RING = {"kind": "ring", "switches": 6, "hosts_per_switch": 1}
# The way by spine0 is the longer, for half of the packets.
DETOUR = {"kind": "delay", "link": ["spine0", "leaf1"], "by": "3us", "every": 2}


def run(mode, document, settings=None, **options):
    fabric, own = MODES[mode]
    result = rdmalab.run(document, fabric=fabric, settings=own | (settings or {}), **options)
    assert result.verdict == "complete"
    return result


@pytest.mark.parametrize("mode", MODES)
def test_a_lone_flow_takes_its_ideal_time(mode):
    result = run(mode, scenario(leaf_spine(2, 2, 1), flow("1MiB")))
    assert slowdown(result) == pytest.approx(1, abs=0.005)
    assert result.warnings == []


@pytest.mark.parametrize("op", ["write", "send", "read"])
@pytest.mark.parametrize("mode", ["roce-adaptive", "infiniband-adaptive"])
def test_a_permutation_is_spread_and_nothing_is_resent(mode, op):
    result = run(mode, scenario(TREE, permutation("400KB", random=True, op=op)))
    assert (result.totals.retransmitted, result.totals.sequence_naks) == (0, 0)
    assert slowdown(result) < 1.25


@pytest.mark.parametrize("mode", MODES)
def test_an_incast_loses_and_resends_nothing(mode):
    result = run(mode, scenario(leaf_spine(3, 2, 3), incast(8, "300KB")))
    assert (result.totals.drops, result.totals.retransmitted) == (0, 0)
    assert result.totals.data_packets == 8 * 74


@pytest.mark.parametrize("mode", ADAPTIVE)
def test_a_collective_completes(mode):
    collective = {"kind": "collective", "op": "allreduce", "size": "256KiB"}
    assert run(mode, scenario(leaf_spine(2, 2, 2), collective)).totals.retransmitted == 0


def test_probes_keep_a_long_incast_from_pausing_and_the_link_busy():
    document = scenario(star(5), incast(4, "4MB"), switch={"buffer": "8MiB"})
    plain, probed = rdmalab.compare(document, fabrics=["roce-pfc", "roce-adaptive"])
    assert plain.totals.pause_frames > 0 == probed.totals.pause_frames
    assert slowdown(probed) < 1.05 * slowdown(plain)


@pytest.mark.parametrize("mode", ADAPTIVE)
def test_direct_bringup_gives_the_same_run(mode):
    document = scenario(TREE, incast(8, "200KB"), permutation("40KB", shift=5))
    by_packets, direct = (run(mode, document, {"fabric.bringup": b}) for b in ("packets", "direct"))
    assert (by_packets.digest, by_packets.warnings) == (direct.digest, [])
    assert bool(direct.totals.cnps) == (mode == "infiniband-both")


def test_without_its_policy_a_switch_hashes():
    document = scenario(TREE, permutation("400KB", random=True))
    document["fault"] = [{"kind": "withhold", "message": "adaptive-policy"}]
    assert slowdown(run("roce-adaptive", document)) > 1.5


def test_adaptive_routing_under_updn_does_not_deadlock_a_ring():
    document = scenario(RING, *(permutation("300KB", shift=shift) for shift in (2, 3)))
    assert run("infiniband-adaptive", document).totals.drops == 0


@pytest.mark.parametrize("engine", ["minhop", "dfsssp"])
def test_engines_whose_other_paths_may_loop_are_refused(engine):
    with pytest.raises(rdmalab.ScenarioError, match=r"could close a credit loop.*updn"):
        run("infiniband-adaptive", scenario(RING, flow(1)), {"fabric.routing": engine})


def test_congestion_control_rescues_the_victim():
    plain, controlled = (
        rdmalab.run("victim", fabric="infiniband", settings=each) for each in ({}, BECN)
    )
    assert controlled.flows[-1].fct_ns < 0.55 * plain.flows[-1].fct_ns
    assert controlled.totals.ecn_marks == controlled.totals.cnps > 0


@pytest.mark.parametrize("op", ["write", "send", "read"])
@pytest.mark.parametrize("mode", ADAPTIVE)
@pytest.mark.parametrize("loss", [0, 0.03])
def test_analyze_tells_reordering_from_loss(tmp_path, mode, op, loss):
    faults = [DETOUR, drop("leaf0", "spine1", probability=loss, both_ways=True, match="any")]
    ends = ("h2", "h0") if op == "read" else ("h0", "h2")
    work = flow("400KB", *ends, op=op), flow("400KB", "h1", "h2")
    document = scenario(leaf_spine(2, 2, 2), *work, faults=faults)
    own = run(mode, document, out=tmp_path).totals
    analysis = analyze(tmp_path / "captures")
    seen, kinds = analysis.totals, {finding.kind for finding in analysis.findings}
    assert (seen.lost, seen.retransmitted) == (own.drops, own.retransmitted)
    assert (seen.data_packets, seen.sequence_naks) == (own.data_packets, own.sequence_naks)
    assert (seen.cnps, seen.timeouts) == (own.cnps, own.timeouts)
    assert "reordering" in kinds
    assert ("packet-loss" in kinds) == bool(own.retransmitted) == bool(loss)
    verdict = check(tmp_path / "captures")
    assert (verdict.violations, verdict.not_checked) == ([], [])
    if not loss:
        alone = analyze(tmp_path / "captures" / "h2.pcapng").totals
        assert (alone.lost, alone.retransmitted, alone.data_packets) == (0, 0, own.data_packets)


def test_a_resend_by_another_path_is_followed_through_the_switches(tmp_path):
    faults = [drop("spine0", "leaf1", every=7), drop("leaf1", "h1", nth=[4])]
    document = scenario(leaf_spine(2, 2, 1), flow("200KB", "h1", "h0", op="read"), faults=faults)
    own = run("roce-adaptive", document, out=tmp_path, capture="all").totals
    seen = analyze(tmp_path / "captures").totals
    assert (seen.lost, seen.retransmitted) == (own.drops, own.retransmitted)
    assert own.retransmitted > own.drops > 0


@pytest.mark.parametrize("op", ["write", "read"])
def test_analyze_counts_fecn_and_becn(tmp_path, op):
    ends = [("h0", far) if op == "read" else (far, "h0") for far in ("h1", "h2")]
    document = scenario(star(3), *(flow("300KB", *each, op=op) for each in ends))
    own = run("infiniband-becn", document, out=tmp_path).totals
    analysis = analyze(tmp_path / "captures")
    assert analysis.totals.ecn_marked == analysis.totals.cnps == own.ecn_marks == own.cnps > 0
    assert any("carried FECN" in finding.text for finding in analysis.findings)
    assert check(tmp_path / "captures").passed


@pytest.mark.parametrize("mode", ["roce-adaptive", "infiniband-adaptive"])
def test_a_long_queue_is_passed_over(mode):
    """Turns alone would give the slow path half of the packets, and take five times as long."""
    ends = [["h0", "a"], ["h1", "b"], ["a", "fast"], ["fast", "b"], ["slow", "b"]]
    links = [*ends, {"between": ["a", "slow"], "rate": "10Gbps"}]
    names = {"hosts": ["h0", "h1"], "switches": ["a", "b", "fast", "slow"]}
    result = run(mode, scenario({"kind": "custom", **names, "links": links}, flow("2MB")))
    assert result.flows[0].fct_ns < 1.35 * 2_000_000 * 8 / 100
