"""The quick part of docs/validation.md, by the code that writes it."""

import json
from statistics import median

import pytest

from rdmalab.bench.model import ModelBench
from rdmalab.runs.source import load_source
from studies import (
    dcqcn_findings,
    dcqcn_testbed,
    hosts,
    hpcc,
    irn,
    latency,
    ns3,
    ns3_replay,
    queueing,
    swift,
)
from studies.checks import DIRECTION, FITTED, Check, tally
from support.environment import reference

large = pytest.mark.large


def failures(checks):
    return [check for check in checks if not check.holds]


def named(things):
    return [pytest.param(thing, id=thing.name) for thing in things]


@pytest.mark.parametrize("measurement", named(latency.MEASUREMENTS))
def test_profiles_give_the_published_idle_latencies(measurement):
    assert not failures([latency.judge(measurement)])


def test_the_ns3_figures_are_those_that_were_measured():
    measured = json.loads(reference("simulators/ns3_rdma.json").read_text())["scenarios"]
    for case, run in zip(ns3.CASES, measured, strict=True):
        assert (case.shape, case.control) == (run["scenario"], run["cc_profile"])
        assert case.theirs.last_us[0] == pytest.approx(run["last_fct_s"] * 1e6)
        assert case.theirs.pauses[0] == run["pause_frames"]


@large
@pytest.mark.parametrize("case", named(ns3.CASES))
def test_we_agree_with_ns3(case):
    assert not failures(ns3.judge(case, ns3.measure(case, ns3.SEEDS if case.has_dcqcn else [1])))


@large
@pytest.mark.parametrize(
    "case", named(c for c in ns3.CASES if c.has_dcqcn and c.buffer_bytes == 32 * 2**20)
)
def test_turning_dcqcn_off_ends_the_agreement(case):
    assert failures(ns3.judge(case, ns3.measure(case, [1], ns3.DCQCN_OFF)))


@large
def test_with_its_random_numbers_we_follow_ns3_run_by_run():
    for case, runs in zip(ns3_replay.REPLAYED, ns3_replay.replay_from_source(), strict=True):
        assert [time for time, _ in runs] == pytest.approx(case.theirs.last_us, rel=0.01)
        assert [queue for _, queue in runs] == pytest.approx(case.theirs.peak_queue_bytes, rel=0.01)


@large
@pytest.mark.slow
def test_pfc_is_unfair_and_dcqcn_evens_it_out():
    assert not failures(dcqcn_findings.judge_unfairness([1, 2, 3]))


@large
@pytest.mark.slow
def test_pfc_makes_a_victim_and_dcqcn_spares_it():
    """By direction alone. The page has the rates, over nine seeds, and two of them miss."""
    pfc, dcqcn = (
        [median(rates) for rates in dcqcn_findings.victim_rates(fabric, [1, 2, 3])]
        for fabric in ("roce-pfc", "roce")
    )
    assert pfc[1] < 0.8 * pfc[0] and pfc[0] == pytest.approx(10, rel=0.2)
    assert dcqcn[0] > 16 and dcqcn[1] > 0.8 * dcqcn[0]


def test_a_victims_rate_that_is_far_from_the_papers_is_a_miss():
    checks = dcqcn_findings.judge_victim([[9.3], [6.2]], [[20.5], [25.4]])
    assert [check.holds for check in checks] == [True, False, True, False]


@large
@pytest.mark.xfail(strict=True, raises=AssertionError, reason="it queues twice what hardware did")
def test_an_incast_of_19_has_the_papers_rate_and_queue():
    assert not failures(dcqcn_findings.judge_incast([dcqcn_testbed.incast(19)]))


@large
@pytest.mark.slow
def test_an_incast_fills_the_link_with_the_queue_that_its_marking_needs():
    pair, many = dcqcn_testbed.incast(2), dcqcn_testbed.incast(8)
    assert min(map(dcqcn_testbed.wire_gbps, (pair, many))) > 39
    assert pair.peak_queue_bytes <= 100_000
    # The paper's ramp marks 0.49% at 100 KB. Eight senders need more, and a steeper one gives it.
    assert dcqcn_testbed.marked_share(many) > 0.0049
    assert dcqcn_testbed.incast(8, pmax=0.1).peak_queue_bytes <= 100_000


@large
@pytest.mark.slow
def test_selective_repeat_beats_pfc_which_beats_lossy_go_back_n():
    assert not failures([irn.judge(irn.measure(k=4, duration_ms=2))])


@pytest.mark.parametrize("fabric", ["roce-pfc", "roce-lossy"])
def test_each_packet_waits_as_lindleys_recursion_says(fabric):
    result = queueing.simulate(queueing.QUEUES[5], flows=300, fabric=fabric)
    assert max(queueing.waits_ns(result)) > 500
    assert not failures([queueing.judge_each(queueing.worst_error_ns(result))])


@large
@pytest.mark.parametrize("queue", named(queueing.QUEUES[1::3]))
@pytest.mark.sample(2)
def test_the_mean_wait_is_pollaczek_and_khinchines(queue):
    assert not failures([queueing.judge_mean(queue, queueing.simulate(queue, flows=15_000))])


@pytest.mark.parametrize("gpus", [1, 2, 4, 8])
def test_the_h100_times_are_those_of_the_log(gpus):
    log = reference(f"public/benchmarks/nccl_h100_10nodes_{gpus}gpu_each.log").read_text()
    ours = [each for each in hosts.MEASURED["h100"] if each["gpus"] == gpus]
    for test, series in zip(log.split("Collective test starting: ")[1:], ours, strict=True):
        rows = [line.split() for line in test.splitlines() if " double " in line]
        assert test.replace("_", "").startswith(series["test"])
        assert [float(row[5]) for row in rows[:5]] == series["us"]


@large
@pytest.mark.parametrize("name", ["haicgu", "leonardo"])
def test_an_example_matches_its_cluster(name):
    """Small rows have packets. The page has more of them, and the largest all-to-alls."""
    curves = []
    for series in hosts.MEASURED[name]:
        rows = sum(size * series["hosts"] <= 2**30 for size in series["bytes"])
        shorter = {**series, "bytes": series["bytes"][:rows], "us": series["us"][:rows]}
        curves.append(hosts.curve(load_source(name), shorter, packets_up_to=2**21))
    middle, worst = hosts.spread(curves)
    assert middle <= 0.10 and worst <= 0.30


def idle_us(name, test, size, count):
    return (
        ModelBench(load_source(name), None, {"topology.hosts": count}, test).estimate(size, {})
        / 1e3
    )


@large
def test_the_examples_grow_as_their_algorithms_must():
    at_8, at_16, at_32 = (idle_us("leonardo", "allreduce", 512, count) for count in (8, 16, 32))
    assert at_32 - at_16 == pytest.approx(at_16 - at_8, rel=0.02)  # one more level of the tree
    fifteen_peers_us = 15 * 2**21 / 12.4e3
    copy_us = 2**21 * 8 / 132e3
    assert idle_us("haicgu", "alltoall", 16 * 2**21, 16) == pytest.approx(
        fifteen_peers_us + copy_us, rel=0.02
    )


def test_each_kind_of_check_is_counted_apart():
    checks = [Check("", "", "", "", holds) for holds in (True, False)]
    checks += [Check("", "", "", "", True, kind=kind) for kind in (FITTED, DIRECTION, DIRECTION)]
    assert tally(checks) == "1 of 2 | 1 of 1 | 2 of 2 | "


@pytest.mark.parametrize(
    ("has_folder", "ci", "outcome"),
    [(False, "true", pytest.skip), (True, "", pytest.skip), (True, "true", pytest.fail)],
)
def test_a_missing_reference_file_fails_in_ci(tmp_path, monkeypatch, has_folder, ci, outcome):
    monkeypatch.setattr("support.environment.REFERENCE", tmp_path / ("" if has_folder else "no"))
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome.Exception):
        reference("a.pcap")


@pytest.mark.parametrize("case", named([hpcc.CASES[at] for at in (0, 3, 5)]))
def test_hpcc_follows_its_authors_simulator(case):
    assert not failures(hpcc.judge(hpcc.compare(case)))


def test_the_hpcc_checks_fail_without_it():
    assert failures(hpcc.judge(hpcc.compare(hpcc.CASES[0], "none")))


@pytest.mark.slow
def test_swift_carries_a_1000_to_1_incast_only_with_small_windows():
    assert swift.measure(1000, 5 * 2**20, "4MiB", 0.001).is_good
    assert not swift.measure(1000, 5 * 2**20, "4MiB", 1).is_good
