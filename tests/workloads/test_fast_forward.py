"""Fast forward against full runs and arithmetic. benchmarks/fast_forward.py has larger cases."""

import pytest

import rdmalab
from emu.scenario import cost
from emu.scenario.advice import advice_on, on_hazards
from emu.scenario.cost import packet_hops
from emu.scenario.presets import FABRICS
from rdmalab.runs.source import load_source
from support.scenarios import drop, flow, incast, leaf_spine, scenario, star

ON = {"run.fast_forward": True}
RING = {"kind": "collective", "size": "16MiB", "hosts": ["h0", "h2", "h1", "h3"]}
MODEL = {"kind": "llm", "layers": 4, "hidden": 512, "ffn": 512, "vocabulary": 512}


def both(document, fabric="infiniband"):
    return [rdmalab.run(document, fabric=fabric, settings=each) for each in ({}, ON)]


def resolved(document, settings=None):
    return load_source(document).resolve("roce", settings or {})


@pytest.mark.parametrize("fabric", ["infiniband", "roce", "uet"])
def test_a_terabyte_takes_the_time_of_its_bytes_and_headers(fabric):
    result = rdmalab.run(scenario(star(2), flow("1000GB")), fabric=fabric, settings=ON)
    (only,) = result.flows
    assert only.fct_ns == pytest.approx(only.ideal_ns, rel=0.003)
    assert result.fast_forward.skipped_share > 0.999
    assert result.fast_forward.steady_bytes + result.fast_forward.packet_bytes == 10**12
    assert result.totals.data_packets == pytest.approx(10**12 / 4096, rel=0.001)
    assert result.totals.packet_hops == pytest.approx(2 * 10**12 / 4096, rel=0.001)
    assert "totals.packet_hops" in result.fast_forward.extrapolated
    assert "telemetry" in result.fast_forward.packets_only


@pytest.mark.large
@pytest.mark.parametrize("fabric", FABRICS)
def test_a_ring_takes_as_long_as_in_full(fabric):
    full, fast = both(scenario(leaf_spine(2, 2, 2), RING), fabric)
    assert fast.collectives[0].time_ns == pytest.approx(full.collectives[0].time_ns, rel=0.03)
    assert fast.collectives[0].rails[0].bytes == full.collectives[0].rails[0].bytes


def test_a_flow_that_joins_halves_the_rate_of_one_that_was_being_skipped():
    late = flow("1GB", src="h2", start="200ms")
    result = rdmalab.run(scenario(star(3), flow("10GB"), late), fabric="infiniband", settings=ON)
    first, second = result.flows
    assert second.fct_ns == pytest.approx(2 * second.ideal_ns, rel=0.02)
    assert first.fct_ns == pytest.approx(1.1 * first.ideal_ns, rel=0.005)
    assert result.fast_forward.skipped_share > 0.95


@pytest.mark.large
def test_pauses_still_slow_a_bystander_and_are_extrapolated():
    jam = incast(["h0", "h1", "h4"], "60MB", dst="h5")
    document = scenario(leaf_spine(2, 1, 3), jam, flow("50MB", src="h2", dst="h3"))
    full, fast = both(document, "roce-pfc")
    assert full.flows[-1].fct_ns > 2.5 * full.flows[-1].ideal_ns
    for ours, true in zip(fast.flows, full.flows, strict=True):
        assert ours.fct_ns == pytest.approx(true.fct_ns, rel=0.05)
    assert fast.totals.pause_frames == pytest.approx(full.totals.pause_frames, rel=0.25)
    assert fast.fast_forward.skipped_share > 0.3


def test_a_slower_link_is_felt_from_its_time_on():
    slow = {"kind": "link-degraded", "link": ["h0", "s0"], "rate": "50Gbps", "at": "400ms"}
    document = scenario(star(2), flow("10GB"), faults=[slow])
    (only,) = rdmalab.run(document, fabric="infiniband", settings=ON).flows
    assert only.fct_ns == pytest.approx(400e6 + 2 * (only.ideal_ns - 400e6), rel=0.005)


@pytest.mark.parametrize("fabric", ["infiniband", "roce"])
def test_a_cut_stops_a_flow_that_was_being_skipped(fabric):
    cut = {"kind": "link-down", "link": ["h1", "s0"], "at": "100ms"}
    document = scenario(star(2), flow("10GB"), faults=[cut], nic={"ack_timeout": "10us"})
    result = rdmalab.run(document, fabric=fabric, settings=ON)
    assert result.verdict == "failed"
    assert 100e6 < result.flows[0].failed_ns < 102e6
    assert result.failures[0].packets_lost > 0


def test_iterations_that_repeat_run_only_a_few_times():
    small = RING | {"size": "64KiB", "iterations": 30}
    full, fast = both(scenario(leaf_spine(2, 2, 2), small))
    ours, true = fast.collectives[0], full.collectives[0]
    assert ours.time_ns == pytest.approx(true.time_ns, rel=0.01)
    assert ours.rails[0].bytes == true.rails[0].bytes
    assert ours.split.devices_ns == pytest.approx(true.split.devices_ns, rel=0.02)
    assert fast.fast_forward.recurring_bytes == 26 * 6 * 64 * 1024  # four teach it


@pytest.mark.parametrize("tables", [{}, {"congestion": {"algorithm": "swift"}}])
def test_the_first_iteration_still_waits_for_tcps_handshakes(tables):
    tiny = {"kind": "collective", "size": 256, "algorithm": "mpi", "iterations": 8}
    full, fast = both(scenario(star(3), tiny, **tables), "tcp")
    assert full.collectives[0].times_ns[0] > 1.2 * full.collectives[0].times_ns[1]
    assert fast.collectives[0].times_ns == pytest.approx(full.collectives[0].times_ns, rel=0.01)


@pytest.mark.large
def test_a_flow_beside_them_sends_repeats_back_to_packets():
    small = RING | {"size": "256KiB", "iterations": 40}
    jam = flow("8MB", src="h1", dst="h2", start="1ms")
    full, fast = both(scenario(leaf_spine(2, 1, 2), small, jam))
    assert max(full.collectives[0].times_ns) > 1.2 * min(full.collectives[0].times_ns)
    assert fast.collectives[0].time_ns == pytest.approx(full.collectives[0].time_ns, rel=0.02)
    assert fast.flows[0].fct_ns == pytest.approx(full.flows[0].fct_ns, rel=0.03)
    assert fast.fast_forward.recurring_bytes


@pytest.mark.large
def test_repeats_stay_slow_until_dcqcn_recovers_from_an_incast(monkeypatch):
    monkeypatch.setattr(cost, "AFFORDABLE_HOPS", 0)
    ring = RING | {"size": "1MiB", "iterations": 20, "hosts": ["h0", "h1"]}
    jam = incast(["h2", "h3"], "4MB", dst="h1", start="600us")
    full, fast = both(scenario(star(4), ring, jam), "roce")
    for times in (full.collectives[0].times_ns, fast.collectives[0].times_ns):
        assert times[-5] > times[-1] > 1.5 * times[1]  # how far they were cut is chance
    assert fast.fast_forward.recurring_bytes


@pytest.mark.large
@pytest.mark.parametrize("fabric", ["infiniband", "uet"])
def test_a_pipeline_waits_as_long_as_in_full_and_is_repeatable(fabric):
    document = scenario(leaf_spine(4, 2, 2), MODEL | {"pp": 4, "microbatches": 16, "tflops": 50})
    full, fast = both(document, fabric)
    exposed = full.jobs[0].exposed_communication_ns
    assert fast.jobs[0].exposed_communication_ns == pytest.approx(exposed, rel=0.05)
    assert fast.fast_forward.recurring_bytes > fast.fast_forward.packet_bytes
    assert rdmalab.run(document, fabric=fabric, settings=ON).digest == fast.digest


@pytest.mark.large
def test_what_never_settles_has_the_full_runs_digest():
    document = scenario(leaf_spine(2, 1, 2), RING | {"size": "4MiB"})
    full, fast = both(document, "roce")
    assert full.totals.ecn_marks
    assert (fast.digest, fast.fast_forward.skipped_share) == (full.digest, 0)
    assert fast.fast_forward.extrapolated == []


@pytest.mark.large
def test_a_pipeline_whose_rates_are_cut_by_chance_runs_exactly_as_in_full():
    pipeline = MODEL | {"pp": 2, "microbatches": 8, "sequence": 2048}
    full, fast = both(scenario(leaf_spine(2, 1, 3), pipeline), "roce")
    assert full.totals.cnps
    assert fast.digest == full.digest


@pytest.mark.large
def test_a_job_whose_windows_an_incast_cuts_runs_exactly_as_in_full():
    jam = incast(["h1", "h3"], "2MB", dst="h2", start="600us")
    ring = RING | {"size": "1MiB", "iterations": 12}
    full, fast = both(scenario(leaf_spine(2, 2, 2), ring, jam), "uet")
    assert full.totals.ecn_marks
    assert fast.digest == full.digest


@pytest.mark.large
def test_flows_that_lose_packets_run_exactly_as_in_full():
    full, fast = both(scenario(star(4), incast(3, "8MB")), "roce-lossy")
    assert full.totals.drops
    assert fast.digest == full.digest


@pytest.mark.large
@pytest.mark.parametrize("fabric", ["roce", "roce-lossy", "iwarp"])
def test_a_job_that_a_late_incast_congests_runs_exactly_as_in_full(fabric):
    ring = RING | {"size": "512KiB", "iterations": 16, "hosts": ["h0", "h1"]}
    jam = incast(["h2", "h3"], "1MB", dst="h1", start="600us")
    switch = {} if fabric == "roce" else {"buffer": "512KiB"}
    full, fast = both(scenario(star(4), ring, jam, switch=switch), fabric)
    assert full.totals.drops or full.totals.cnps
    assert fast.digest == full.digest


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        (scenario(star(2), flow("100KB", op="read")), "READs"),
        (scenario(star(2), flow("100KB"), faults=[drop("h0", "s0", nth=[3])]), "packet fault"),
        (scenario(star(4), RING | {"size": "4KiB", "check": True}), "`check`"),
    ],
)
def test_what_needs_every_packet_runs_in_full_and_says_why(document, reason):
    full, fast = both(document, "roce")
    assert fast.digest == full.digest
    assert any("skips nothing" in line and reason in line for line in fast.warnings)


def test_a_large_model_that_cannot_have_trials_says_how_long_it_may_take():
    large = scenario(star(4), {"kind": "llm", "model": "llama-3-405b"}, run={"fast_forward": True})
    assert not on_hazards(resolved(large))
    for settings, reason in (
        ({"pfc.enabled": False}, "losses"),
        ({"workload.algorithm": "tree"}, "ring"),
        ({"subnet.link_mtu": [{"link": ["h0", "s0"], "mtu": 1024}]}, "link_mtu"),
    ):
        assert any(
            "may skip little" in it and reason in it for it in on_hazards(resolved(large, settings))
        )


def test_a_long_run_whose_endless_fault_needs_every_packet_says_so():
    slow = {"kind": "slow-receiver", "host": "h1", "rate": "50Gbps"}
    long = scenario(star(2), flow("1000GB"), faults=[slow])
    (warning,) = on_hazards(resolved(long, ON))
    assert "may skip little, since fault[0] has no `until`" in warning
    assert not on_hazards(resolved(long, ON | {"fault.until": "1ms"}))


def test_a_long_run_says_so_before_it_starts():
    long = scenario(star(2), flow("1000GB"))
    assert packet_hops(resolved(long)) == 2 * 10**12 / 4096
    (warning,) = on_hazards(resolved(long))
    assert "500,000,000 packet-hops" in warning
    assert "run.fast_forward=true" in warning
    assert not advice_on(resolved(long))  # so no result depends on the build
    assert not on_hazards(resolved(long, ON))
    assert not on_hazards(resolved(long, {"run.time_limit": "1ms"}))
    assert not on_hazards(resolved(scenario(star(2), flow("1MB"))))
