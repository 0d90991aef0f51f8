"""Poisson arrivals from a distribution of sizes, and slowdown by size."""

import gc
import math
import shutil
from collections import Counter
from itertools import pairwise
from statistics import fmean, pstdev

import pytest
import trio

import rdmalab
from emu.nic.driver import Driver
from emu.resolve import resolve
from emu.scenario.tables.traffic.poisson import SizeDistribution, read_cdf
from support.environment import reference
from support.scenarios import drop, scenario, star


def poisson(**keys):
    return {"kind": "poisson", "load": 0.5, "duration": "20us", **keys}


def drawn(workload, hosts=4, **tables):
    return resolve(scenario(star(hosts), workload, **tables)).transfers


def test_arrivals_are_poisson_at_the_load_asked_for():
    # 1,250 B at half of 100 Gb/s is a flow every 200 ns.
    transfers = drawn(poisson(size=1250, src="h0", duration="1ms"))
    starts = [transfer.workload.start / 1000 for transfer in transfers]
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    assert len(starts) == pytest.approx(5000, abs=3 * math.sqrt(5000))
    assert pstdev(gaps) == pytest.approx(200, rel=0.06)
    assert fmean(gap > 400 for gap in gaps) == pytest.approx(math.exp(-2), abs=0.015)
    receivers = Counter(transfer.dst for transfer in transfers)
    assert receivers == pytest.approx(dict.fromkeys(["h1", "h2", "h3"], len(starts) / 3), rel=0.07)


def test_sizes_follow_the_cdf_and_offer_the_load():
    cdf = [[100, 0.5], [1100, 0.75], [9100, 1]]  # the mean is 50 + 150 + 1,275
    sizes = [each.workload.size for each in drawn(poisson(cdf=cdf, duration="400us"))]
    assert fmean(size == 100 for size in sizes) == pytest.approx(0.5, abs=0.02)
    assert fmean(size <= 5100 for size in sizes) == pytest.approx(0.875, abs=0.015)
    assert len(sizes) == pytest.approx(4 * 2.5e6 / 1475, rel=0.04)


def test_the_seed_decides_the_flows_and_a_longer_run_extends_them():
    short = drawn(poisson(size="10KB"))
    assert drawn(poisson(size="10KB", duration="40us"))[: len(short)] == short
    assert drawn(poisson(size="10KB"), seed=2) != short


def test_one_receiver_takes_from_all_the_others():
    transfers = drawn(poisson(size="5KB", dst="h2", start="1ms"))
    assert {(each.src, each.dst) for each in transfers} == {(h, "h2") for h in ("h0", "h1", "h3")}
    assert min(each.workload.start for each in transfers) > 10**9


@pytest.mark.parametrize(
    "text",
    ["0 0\n10 50\n30 100\n", "# bytes, share\n0,0\n\n10, 0.5\n3e1 ,1", "0 1 0\n10 1 .5\n30 1 1"],
)
def test_a_cdf_may_run_to_100_or_to_1(text):
    sizes = SizeDistribution(read_cdf(text))
    assert (sizes.mean, sizes.size_at(0.25), sizes.size_at(0.75)) == (12.5, 5, 20)


@pytest.mark.parametrize("line", ["1,000 50", "1000 0,5", "1,000,50", "10 50 %", "10"])
def test_an_ambiguous_line_of_a_cdf_is_refused(line):
    with pytest.raises(ValueError, match="line 2: "):
        read_cdf(f"0 0\n{line}\n2000 100")


@pytest.mark.parametrize(
    ("name", "mean"),  # as HPCC's own generator works them out
    [
        ("WebSearch_distribution", 1_711_250),
        ("FbHdp_distribution", 120_421),
        ("AliStorage2019", 40_870),
        ("GoogleRPC2008", 2_892),
    ],
)
def test_published_cdfs_load(name, mean):
    text = reference(f"public/workloads/cdf_{name}.txt").read_text()
    assert SizeDistribution(read_cdf(text)).mean == pytest.approx(mean, abs=1)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({}, "give one of path"),
        ({"size": 1, "cdf": [[1, 1]]}, "give one of path"),
        ({"path": "absent.txt"}, "absent.txt: cannot be read"),
        ({"cdf": []}, "cdf: it has no points"),
        ({"cdf": [[10, 0.5], [5, 1]]}, r"\[5, 1\] is out of order"),
        ({"cdf": [[10, 0.5], [math.nan, 1]]}, "out of order"),
        ({"cdf": [[10, 50], [20, 97]]}, "not at 97; is it cut short"),
        ({"size": 64, "duration": "1s"}, "the limit is 1,000,000"),
        ({"size": "1GB"}, "no flow starts"),
        ({"size": 1000, "src": "h0", "dst": "h0"}, "h0 would send to itself"),
        ({"size": 1000, "src": []}, "src: the list is empty"),
        ({"size": 1000, "dst": "s0"}, "s0 is a switch"),
        ({"size": 1000, "load": 70}, "load: 70 is out of range"),
    ],
)
def test_bad_tables_are_explained(keys, complaint):
    with pytest.raises(rdmalab.ScenarioError, match=complaint):
        drawn(poisson(**keys))


def test_slowdown_is_reported_by_size():
    workload = poisson(cdf=[[1000, 0.6], [1001, 0.6], [30_000, 1]], name="mix")
    result = rdmalab.run(scenario(star(4), workload))
    bounds = [(row.label, row.min_bytes, row.max_bytes) for row in result.slowdowns]
    assert bounds == [("mix", 0, 1000), ("mix", 1001, 10_000), ("mix", 10_001, 100_000)]
    for row in result.slowdowns:
        members = [flow for flow in result.flows if row.min_bytes <= flow.bytes <= row.max_bytes]
        ratios = sorted(flow.fct_ns / flow.ideal_ns for flow in members)
        assert (row.flows, row.incomplete) == (len(members), 0)
        assert row.mean == pytest.approx(fmean(ratios), abs=1e-4)
        assert row.p50 == pytest.approx(ratios[(len(ratios) - 1) // 2], abs=1e-4)
        assert row.p99 == pytest.approx(ratios[-1], abs=1e-4)
        assert ratios[0] > 0.99999 and ratios[-1] > 1.1


def test_an_unfinished_flow_does_not_vanish_from_a_percentile():
    result = rdmalab.run(scenario(star(4), poisson(size="8KB"), run={"time_limit": "20us"}))
    (row,) = result.slowdowns
    assert row.incomplete == sum(flow.status == "unfinished" for flow in result.flows) > 0
    assert (row.mean, row.p99) == (None, None)
    assert row.p50 >= 1


def test_resends_are_counted_after_their_connections_have_gone():
    workload = poisson(size=1000, src="h0", load=0.002, duration="2ms")
    faults = [drop("h0", "s0", nth=[1, 5])]
    result = rdmalab.run(scenario(star(2), workload, faults=faults, nic={"ack_timeout": "20us"}))
    assert result.verdict == "complete"
    assert (result.totals.drops, result.totals.retransmitted, result.totals.timeouts) == (2, 2, 2)
    assert (result.flows[0].retransmitted, result.flows[0].timeouts) == (1, 1)
    assert len({flow.src_qp for flow in result.flows}) == len(result.flows)


def test_a_saved_run_needs_no_other_file(cli, tmp_path):
    given = tmp_path / "given"
    given.mkdir()
    (given / "sizes.txt").write_bytes("0 0\r\n20000 100\r\n".encode("utf-16"))
    (given / "mix.toml").write_text(
        'topology = {kind = "star", hosts = 3}\n'
        'workload = [{kind = "poisson", path = "sizes.txt", load = 0.3, duration = "20us"}]\n'
    )
    first = rdmalab.run(given / "mix.toml", capture=None, out=given / "out")
    moved = (given / "out").rename(tmp_path / "moved")
    shutil.rmtree(given)
    assert rdmalab.run(moved / "scenario.toml").digest == first.digest

    again = cli("run", moved / "scenario.toml", "--capture=none", "--out=o")
    assert "poisson: slowdown" in again.out
    assert f"to 10 KB, {first.slowdowns[-2].flows} flows" in again.out


@pytest.mark.slow
def test_connections_last_only_a_while_beyond_their_flows():
    def connection_ends():
        gc.collect()
        return sum(isinstance(each, Driver) for each in gc.get_objects())

    async def census(host):
        await trio.sleep(0.001)
        return connection_ends()

    before = connection_ends()
    workload = poisson(size=1000, src="h0", load=0.02, duration="2ms")
    unwatched = {"max_connections": 0}  # telemetry keeps those that it plots
    document = scenario(star(2), workload, nic={"ack_timeout": "20us"}, telemetry=unwatched)
    result = rdmalab.run(document, programs={"h1": census})
    assert len(result.flows) > 400
    assert 0 < result.programs[0].value - before < 50  # a flow starts every 4 us
