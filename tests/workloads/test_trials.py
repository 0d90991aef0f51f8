"""A large `llm`, whose paces come from trials. benchmarks/fast_forward.py has more cases."""

import pytest

import rdmalab
from emu.scenario import cost
from support.scenarios import flow, leaf_spine, scenario

pytestmark = pytest.mark.large

ON = {"run.fast_forward": True}
MODEL = {"kind": "llm", "layers": 2, "hidden": 64, "ffn": 64, "vocabulary": 64}
# Each of one leaf's hosts sends 2 MiB to the other leaf, and later gets as much back.
STAGES = MODEL | {"pp": 2, "microbatches": 1, "sequence": 16_384, "tflops": 1}
SEND_NS = 8 * 2**21 / 100 * 1.02  # with headers, at 100 Gb/s


@pytest.fixture(autouse=True)
def every_job_is_large(monkeypatch):
    monkeypatch.setattr(cost, "AFFORDABLE_HOPS", 0)


def run(document, fabric="infiniband"):
    result = rdmalab.run(document, fabric=fabric, settings=ON)
    assert result.fast_forward.trials
    return result


def pipeline_ns(result):
    return result.jobs[0].exposed_by_kind_ns["pipeline"]


@pytest.mark.parametrize(
    ("fabric", "spines", "sharers"), [("infiniband", 1, 3), ("roce-adaptive", 3, 1), ("uet", 1, 3)]
)
def test_sends_share_the_uplinks_that_they_have(fabric, spines, sharers):
    result = run(scenario(leaf_spine(2, spines, 3), STAGES), fabric)
    assert pipeline_ns(result) == pytest.approx(2 * sharers * SEND_NS, rel=0.07)


@pytest.mark.parametrize("fabric", ["infiniband", "roce-adaptive"])
def test_experts_wait_as_long_as_in_full_and_every_byte_is_counted(fabric):
    rail = {"kind": "rail", "hosts": 4, "rails": 2, "spines": 2, "hosts_per_leaf": 2}
    experts = {"experts": 4, "active_experts": 2, "ep": 4, "sequence": 4096, "microbatches": 3}
    document = scenario(rail, STAGES | experts | {"tflops": 50})
    full, fast = rdmalab.run(document, fabric=fabric), run(document, fabric)
    ours, true = fast.jobs[0], full.jobs[0]
    assert ours.exposed_communication_ns == pytest.approx(true.exposed_communication_ns, rel=0.05)
    assert [rail.bytes for rail in ours.rails] == [rail.bytes for rail in true.rails]
    account = fast.fast_forward
    assert account.packet_bytes + account.recurring_bytes == sum(each.bytes for each in true.rails)
    assert fast.totals.packet_hops == pytest.approx(full.totals.packet_hops, rel=0.02)
    assert run(document, fabric).digest == fast.digest


def test_a_failed_spine_leaves_half_the_bandwidth_and_a_slow_link_is_felt():
    topology = leaf_spine(2, 2, 2)
    down = {"kind": "switch-down", "switch": "spine0", "at": "1ms"}
    slow = {"kind": "link-degraded", "link": ["h0", "leaf0"], "rate": "25Gbps"}
    for fault, slowdown in ((down, 2), (slow, 4)):
        result = run(scenario(topology, STAGES, faults=[fault]), "roce-adaptive")
        assert pipeline_ns(result) == pytest.approx(2 * slowdown * SEND_NS, rel=0.07)


def test_a_longer_cable_starves_the_one_send_that_crosses_it_of_credits():
    longer = {"kind": "link-degraded", "link": ["h4", "leaf1"], "delay": "50us", "at": "1ms"}
    document = scenario(leaf_spine(2, 3, 3), STAGES, faults=[longer])
    full = rdmalab.run(document, fabric="infiniband")
    assert pipeline_ns(full) > 5 * 2 * SEND_NS
    assert pipeline_ns(run(document)) == pytest.approx(pipeline_ns(full), rel=0.05)


def test_a_send_into_a_cut_cable_loses_real_packets():
    cut = {"kind": "link-down", "link": ["h2", "leaf1"], "at": "30ms"}
    document = scenario(leaf_spine(2, 2, 2), STAGES, faults=[cut], nic={"ack_timeout": "1ms"})
    result = run(document)
    assert result.verdict == "failed"
    assert result.failures[0].packets_lost > 0


def test_a_flow_beside_it_meets_its_real_packets():
    alone = run(scenario(leaf_spine(2, 1, 1), STAGES))
    jam = flow("10GB", src="h0", dst="h1", start="1ms")
    document = scenario(leaf_spine(2, 1, 1), STAGES, jam)
    beside = rdmalab.run(document, fabric="infiniband", settings=ON)
    assert pipeline_ns(beside) == pytest.approx(1.5 * pipeline_ns(alone), rel=0.05)


def test_collisions_and_cut_rates_come_with_a_warning():
    result = run(scenario(leaf_spine(2, 1, 3), STAGES), "roce")
    assert any("collided" in line for line in result.warnings)
    assert not run(scenario(leaf_spine(2, 3, 3), STAGES), "roce-adaptive").warnings
    assert result.totals.ecn_marks


def test_spraying_shuns_a_slow_uplink_but_not_the_same_cable_downwards():
    slow = {"kind": "link-degraded", "link": ["leaf0", "spine0"], "rate": "25Gbps"}
    document = scenario(leaf_spine(2, 3, 2), STAGES, faults=[slow])
    full, fast = rdmalab.run(document, fabric="roce-adaptive"), run(document, "roce-adaptive")
    assert pipeline_ns(full) > 1.5 * 2 * SEND_NS
    assert pipeline_ns(fast) == pytest.approx(pipeline_ns(full), rel=0.05)
    assert any("collided" in line for line in fast.warnings)


def test_settings_that_only_some_devices_have_come_with_a_warning():
    policy = [{"switches": ["leaf1"], "kmin": "200KB"}]
    result = run(scenario(leaf_spine(2, 1, 1), STAGES, policy=policy), "roce")
    assert any("[[policy]] sets apart" in line for line in result.warnings)
