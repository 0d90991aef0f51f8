import pytest

import rdmalab
from emu.scenario.load.errors import ScenarioError
from support.both_ways import same_both_ways
from support.captures import records
from support.results import assert_conserved
from support.scenarios import WIRES, drop, flow, permutation, scenario, star, storm
from support.shell import require_live

LOSSLESS = ["infiniband", "roce-pfc"]
SMALL_BUFFER = {"buffer": "1MiB"}


def slow(rate, **keys):
    return {"kind": "slow-receiver", "host": "h1", "rate": rate, **keys}


def degraded(**keys):
    return {"kind": "link-degraded", "link": ["h0", "s0"], **keys}


def run(document, fabric, verdict="complete", **options):
    result = rdmalab.run(document, fabric=fabric, **options)
    assert result.verdict == verdict, result.reason
    assert_conserved(result)
    return result


def one_flow(size, *faults, **tables):
    return scenario(star(2), flow(size), faults=faults, **tables)


@pytest.mark.parametrize("fabric", LOSSLESS)
def test_a_quarter_of_the_rate_for_40_us_costs_30(fabric):
    (done,) = run(one_flow("1MB", degraded(rate="25G", at="10us", until="50us")), fabric).flows
    assert done.fct_ns - done.ideal_ns == pytest.approx(30_000, abs=1400)  # one slow packet


@pytest.mark.parametrize("fabric", [*LOSSLESS, "roce-lossy"])
def test_more_delay_costs_its_round_trip_and_reorders_nothing(fabric):
    (done,) = run(one_flow("4KB", degraded(delay="6us")), fabric).flows
    assert done.fct_ns - done.ideal_ns == pytest.approx(10_000)
    result = run(one_flow("1MB", degraded(delay="6us", at="10us", until="30us")), fabric)
    assert result.totals.retransmitted == result.totals.drops == 0


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize("host", ["h0", "h1"])
@pytest.mark.parametrize(
    "change", [{"rate": "1G"}, {"delay": "6us"}, {"rate": "1G", "delay": "6us"}]
)
def test_a_frame_keeps_the_timing_with_which_it_was_sent(fabric, host, change, tmp_path):
    fault = degraded(link=[host, "s0"], at="4us", until="15us", **change)
    document = scenario(star(2), flow("100KB"), faults=[fault], fabric={"profile": "cluster-2025"})
    result = run(document, fabric, capture="all", out=tmp_path)
    assert result.totals.retransmitted == 0  # nothing was overtaken

    def data(node, outbound):
        seen = records(tmp_path, node)
        return [each.time_ns for each in seen if each.outbound == outbound and len(each.data) > 999]

    sender, receiver = ("h0", "s0") if host == "h0" else ("s0", "h1")
    flights = {b - a for a, b in zip(data(sender, True), data(receiver, False), strict=True)}
    assert flights == ({1000, 6000} if "delay" in change else {1000})


def test_a_link_that_slows_down_was_never_busier_than_full():
    document = one_flow("1MB", degraded(rate="25G", at="40us"), telemetry={"interval": "20us"})
    (link,) = (each for each in run(document, "roce-pfc").telemetry.links if each.node == "h0")
    assert link.load[:-1] == pytest.approx([1] * len(link.load[:-1]), abs=0.07)  # one slow packet


def test_a_storm_that_begins_on_a_slow_link_refreshes_its_pauses_in_time():
    faults = degraded(link=["h1", "s0"], rate="10G"), storm(at="10us", until="2ms")
    document = scenario(star(2), flow("4KB", start="20us"), faults=faults)
    assert run(document, "roce-pfc").flows[0].fct_ns > 1_980_000


@pytest.mark.parametrize("fabric", WIRES)
def test_a_link_is_lossy_only_for_its_time(fabric):
    flows = [flow("4KB", start=f"{start}us") for start in (0, 20, 40)]
    lossy = drop("h0", "s0", every=1, at="10us", until="30us")
    result = run(scenario(star(2), *flows, faults=[lossy]), fabric)
    assert [each.retransmitted for each in result.flows] == [0, 1, 0]
    assert result.failures[0].packets_lost == 1


@pytest.mark.parametrize("fabric", LOSSLESS)
def test_a_nic_that_drains_at_half_rate_holds_its_link_half_the_time(fabric):
    result = run(one_flow("8MB", slow("50G")), fabric)
    (done,) = result.flows
    (last_hop,) = (port for port in result.congested_ports if port.peer == "h1")
    assert result.totals.drops == 0
    assert done.ideal_ns / done.fct_ns == pytest.approx(0.5, abs=0.005)
    assert last_hop.blocked_ns / done.fct_ns == pytest.approx(0.5, abs=0.03)


def test_without_pfc_a_slow_nic_drops():
    result = run(one_flow("500KB", slow("50G")), "roce-lossy")
    assert {(each.node, each.cause) for each in result.drops} == {("h1", "nic-buffer")}
    assert result.failures[0].packets_lost == result.totals.drops


@pytest.mark.parametrize("fabric", LOSSLESS)
def test_a_storm_only_delays_if_it_ends_and_is_blamed_if_not(fabric):
    ended = run(one_flow("1MB", storm(at="10us", until="500us")), fabric)
    assert (ended.totals.drops, ended.flows[0].fct_ns > 500_000) == (0, True)
    endless = rdmalab.run(one_flow("1MB", storm(), run={"stall_after": "20ms"}), fabric=fabric)
    assert endless.verdict in ("failed", "stalled")
    assert endless.reason.endswith("h1 held its link up with a pause storm")


def test_a_storm_on_a_lossy_fabric_is_said_to_do_nothing():
    assert "pauses nothing" in run(one_flow("4KB", storm()), "roce-lossy").warnings[-1]


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_stalled_egress_needs_all_its_headroom(share):
    pfc = {"headroom": int(share * (25_000 + 2 * 4194 + 84))}
    document = one_flow("1MB", storm(until="200us"), pfc=pfc, switch=SMALL_BUFFER)
    places = {(d.node, d.port, d.lane, d.cause) for d in run(document, "roce-pfc").drops}
    assert places == (set() if share == 1 else {("s0", 1, 3, "headroom")})


def test_the_watchdog_fires_once_a_queue_and_restores_only_after_the_storm():
    flows = [flow("100KB", priority=priority, start="20us") for priority in (3, 4)]
    document = scenario(
        star(2),
        *flows,
        faults=[storm(at="10us", until="2ms")],
        failover={"pfc_watchdog": "100us", "pfc_restore": "300us"},
    )
    result = run(document, "roce-pfc")
    firings = [each for each in result.failures if each.kind == "pfc-watchdog"]
    assert [each.place for each in firings] == ["s0:2 lane 3", "s0:2 lane 4"]
    for firing in firings:  # a pause frame takes a little over 1 us to arrive
        assert firing.at_ns == pytest.approx(111_000, abs=10)
        assert firing.until_ns == pytest.approx(2_301_000, abs=10)
    assert sum(each.packets_lost for each in firings) == result.totals.drops > 0


@pytest.mark.parametrize("fabric", LOSSLESS)
def test_a_watchdog_frees_the_victim_of_a_storm(fabric):
    flows = flow("600KB"), flow("4KB", dst="h2", start="100us")
    guards = {"pfc_watchdog": "50us", "head_of_queue_lifetime": "10us"}
    unguarded, guarded = (
        run(
            scenario(
                star(3), *flows, faults=[storm(until="900us")], switch=SMALL_BUFFER, failover=each
            ),
            fabric,
        )
        for each in ({}, guards)
    )
    assert guarded.flows[1].fct_ns < 200_000 < 800_000 < unguarded.flows[1].fct_ns
    assert {each.cause for each in guarded.drops} <= {"pfc-watchdog", "head-of-queue"}


@pytest.mark.parametrize("fabric", LOSSLESS)
def test_a_watchdog_breaks_a_deadlock(fabric):
    ring = {"kind": "ring", "switches": 5}
    tables = {"fabric": {"routing": "minhop"}, "switch": {"buffer": "512KiB"}}
    flows = permutation("1MB", shift=2)
    run(scenario(ring, flows, **tables), fabric, "deadlock")
    guards = {"pfc_watchdog": "100us", "head_of_queue_lifetime": "20us"}
    assert run(scenario(ring, flows, failover=guards, **tables), fabric).totals.drops > 0


@pytest.mark.parametrize("fabric", LOSSLESS)
@pytest.mark.sample(2)
def test_live_captures_equal_embedded_ones(fabric, tmp_path):
    require_live()
    faults = slow("20G", until="30us"), storm(at="31us", until="90us")
    guards = {"pfc_watchdog": "30us", "head_of_queue_lifetime": "10us"}
    document = one_flow("400KB", *faults, degraded(rate="50G", until="20us"), failover=guards)
    live = same_both_ways(document, tmp_path, fabric=fabric)
    assert live.verdict == "complete"
    assert_conserved(live)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([degraded()], "give a lower rate"),
        ([degraded(rate="400G")], "at most"),
        ([storm("s0")], "host"),
        ([storm(), slow("1G", at="1ms")], r"overlaps fault\[0\]"),
    ],
)
def test_bad_faults_are_refused(faults, message):
    with pytest.raises(ScenarioError, match=message):
        rdmalab.run(one_flow("4KB", *faults))
