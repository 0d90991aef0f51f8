"""The uet and srd fabrics, end to end."""

from collections import Counter

import pytest

import rdmalab
from emu.engine.events import Timer
from protocols.wire.multipath import packets as sprayed
from protocols.wire.multipath.packets import Feedback, Segment
from support.captures import records
from support.results import assert_conserved, last_ns
from support.scenarios import (
    drop,
    every_fault,
    flow,
    incast,
    leaf_spine,
    permutation,
    scenario,
    star,
    withhold,
)
from support.sprayed import MODES

every_mode = pytest.mark.parametrize("mode", MODES)
NS_PER_BYTE = 0.08
# Ethernet, IPv4, UDP, the transport's headers, its CRC, and what a capture does not show.
UET_SEGMENT, UET_ACK = (14 + 20 + 8 + headers + 4 + 24 for headers in (12 + 44, 32 + 12))
SRD_SEGMENT, SRD_ACK = (14 + 20 + 8 + headers + 4 + 24 for headers in (36, 24))


def run(mode, topology, *workloads, settings=None, out=None, capture="hosts", **tables):
    fabric, own = MODES[mode]
    document = scenario(topology, *workloads, **tables)
    settings = own | (settings or {})
    result = rdmalab.run(document, fabric=fabric, settings=settings, out=out, capture=capture)
    assert_conserved(result)
    return result


def wire_ns(payload_bytes):
    return payload_bytes * (4096 + UET_SEGMENT) / 4096 * NS_PER_BYTE


def seen(folder, node, kind, outbound):
    packets = (each.packet for each in records(folder, node) if each.outbound == outbound)
    return [packet for packet in packets if isinstance(packet, kind)]


@pytest.mark.parametrize(
    ("mode", "segment", "ack"), [("nscc", UET_SEGMENT, UET_ACK), ("srd", SRD_SEGMENT, SRD_ACK)]
)
def test_a_lone_write_takes_what_the_wire_needs(mode, segment, ack):
    result = run(mode, star(2), flow(64 * 4096))
    expected = (65 * (4096 + segment) + 2 * ack) * NS_PER_BYTE + 4 * 1000
    assert result.flows[0].fct_ns == result.flows[0].ideal_ns == pytest.approx(expected)
    assert (result.totals.data_packets, result.totals.packet_hops) == (64, 128)


@every_mode
@pytest.mark.parametrize(
    ("keys", "fabric"),
    [
        ({"size": 0}, {}),
        ({"size": "600KB", "op": "read", "message_size": "50KB"}, {"profile": "cluster-2025"}),
        ({"size": "100KB", "op": "send", "message_size": 9000, "depth": 1}, {"mtu": 1024}),
        ({"size": "600KB", "priority": 6}, {"ip_version": 6, "vlan": 5}),
    ],
)
def test_a_lone_flow_takes_about_its_ideal_time(mode, keys, fabric):
    result = run(mode, leaf_spine(2, 2, 1), flow(**keys), fabric=fabric)
    assert last_ns(result) == pytest.approx(result.flows[0].ideal_ns, rel=0.02)
    assert result.totals.retransmitted == 0


@pytest.mark.parametrize("mode", ["nscc", "rccc", "both"])
def test_an_incast_is_trimmed_and_never_dropped(mode, tmp_path):
    result = run(mode, star(7), incast(6, "300KB"), out=tmp_path, capture="h0")
    totals = result.totals
    assert (result.verdict, totals.drops, totals.timeouts) == ("complete", 0, 0)
    trimmed = [each for each in seen(tmp_path, "h0", Segment, False) if each.trimmed]
    codes = Counter(each.code for each in seen(tmp_path, "h0", Feedback, True) if each.code)
    assert totals.retransmitted == totals.trims == len(trimmed) > 20
    assert ({each.size for each in trimmed}, codes) == (
        {60},
        {sprayed.TRIMMED_LAST_HOP: totals.trims},
    )


def test_a_trim_inside_the_fabric_is_told_from_one_at_the_last_hop(tmp_path):
    run("nscc", leaf_spine(2, 1, 3), permutation("200KB", shift=3), out=tmp_path, capture="h0")
    assert {each.code for each in seen(tmp_path, "h0", Feedback, False)} == {0, sprayed.TRIMMED}


@pytest.mark.parametrize(
    "off", [{"settings": {"uet.trimming": False}}, {"faults": [withhold("trim-policy")]}]
)
def test_switches_trim_only_when_the_controller_says_so(off):
    result = run("nscc", star(7), incast(6, "200KB"), switch={"buffer": "200KB"}, **off)
    assert (result.verdict, result.totals.trims, result.warnings) == ("complete", 0, [])
    assert result.totals.drops > 20


def test_receiver_credit_shares_a_link_evenly_and_keeps_it_full():
    times = [each.fct_ns for each in run("rccc", star(5), incast(4, "1MB")).flows]
    assert 0.95 * max(times) < min(times)
    assert max(times) < 1.03 * wire_ns(4_000_000) + 5000


@pytest.mark.parametrize("mode", ["nscc", "srd"])
def test_a_long_incast_settles_to_a_short_queue_and_a_full_link(mode):
    probe = flow(8, "h5", "h0", start="300us")
    result = run(mode, star(6), incast(4, "2MB"), probe, settings={"uet.trimming": False})
    assert last_ns(result) < 1.1 * wire_ns(8_000_000)
    assert result.flows[-1].fct_ns < 3 * result.flows[-1].ideal_ns


@pytest.mark.parametrize("mode", ["nscc", "rccc", "srd"])
def test_spraying_fills_the_links_on_which_hashed_flows_collide(mode):
    work = leaf_spine(2, 4, 4), permutation("1MB", shift=4)
    result = run(mode, *work)
    assert last_ns(result) < 1.25 * result.flows[0].ideal_ns < last_ns(run("ordered", *work)) / 1.4


@pytest.mark.parametrize("mode", ["nscc", "srd"])
def test_traffic_moves_off_a_slow_path(mode, tmp_path):
    bad = {"kind": "mark"} if mode == "nscc" else {"kind": "delay", "by": "8us"}
    faults = [{**bad, "link": ["spine0", "leaf1"], "every": 1}]
    shares = []
    for folder, planted in ((tmp_path / "clear", []), (tmp_path / "slow", faults)):
        run(mode, leaf_spine(2, 2, 1), flow("2MB"), faults=planted, out=folder, capture="spine0")
        shares.append(len(seen(folder, "spine0", Segment, False)))
    # A port that sits out every other round has two thirds of an even share.
    assert shares[1] < 0.8 * shares[0]


@every_mode
def test_random_loss_costs_little_more_than_the_lost_packets(mode):
    faults = [drop("h0", "leaf0", probability=0.01, both_ways=True, match="any")]
    result = run(mode, leaf_spine(2, 2, 1), flow("2MB"), faults=faults)
    assert last_ns(result) < 2 * result.flows[0].ideal_ns
    assert result.totals.data_packets == 489
    assert mode == "ordered" or 0 < result.totals.retransmitted <= result.totals.drops


@every_mode
@pytest.mark.parametrize("op", ["write", "read"])
def test_a_dead_path_is_survived(mode, op):
    faults = [drop("leaf0", "spine0", every=1, both_ways=True, match="any")]
    result = run(mode, leaf_spine(2, 2, 1), flow("400KB", op=op, count=3), faults=faults)
    assert (result.verdict, result.totals.data_packets) == ("complete", 3 * 98)
    assert result.totals.drops


@pytest.mark.parametrize("mode", ["nscc", "srd"])
def test_a_long_flow_learns_to_leave_a_dead_path_alone(mode):
    faults = [drop("leaf0", "spine0", every=1, both_ways=True, match="any")]
    result = run(mode, leaf_spine(2, 2, 1), flow("12MB"), faults=faults)
    assert last_ns(result) < 1.5 * result.flows[0].ideal_ns


@every_mode
def test_a_dead_peer_fails_the_flow(mode):
    result = run(mode, star(2), flow("1MB"), faults=[drop("s0", "h1", every=1, match="any")])
    assert (result.verdict, result.flows[0].error) == ("failed", "retry exceeded")


@every_mode
def test_collectives_complete_under_every_fault(mode):
    work = {"kind": "collective", "op": "allreduce", "size": "100KB"}
    result = run(mode, leaf_spine(2, 2, 2), work, faults=every_fault("h0", "leaf0"))
    assert (result.verdict, result.warnings) == ("complete", [])
    assert result.totals.crc_errors and result.collectives[0].time_ns


def test_a_segment_found_overdue_sets_no_timer_in_the_past(monkeypatch):
    leads, arm = [], Timer.arm

    def watch(timer, time):
        leads.append(time - timer.engine.now)
        arm(timer, time)

    monkeypatch.setattr(Timer, "arm", watch)
    run("srd", leaf_spine(2, 2, 3), incast(5, "300KB"), faults=every_fault("leaf0", "spine0"))
    assert min(leads) == 0


def test_a_fault_can_name_one_attempt_at_one_psn():
    faults = [drop("h0", "s0", psn=[1002], attempt=[1, 2])]
    result = run("nscc", star(2), flow("20KB"), faults=faults, nic={"first_psn": 1000})
    assert (result.totals.drops, result.totals.retransmitted, result.totals.timeouts) == (2, 2, 2)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"uet": {"kmin": "1MB"}}, "uet.kmin: 1,000,000 B is above uet.kmax"),
        ({"uet": {"trim_above": 100}}, "uet.trim_above: 100 B would trim every full packet"),
        ({"uet": {"entropies": 48}}, "uet.entropies"),
        (
            {"faults": [drop("h0", "s0", opcode=["SEND_ONLY"])]},
            r"fault\[0\].opcode: a packet of uet has no such field",
        ),
    ],
)
def test_bad_settings_are_refused_before_the_run(tables, message):
    with pytest.raises(rdmalab.ScenarioError, match=message):
        run("nscc", star(2), flow(1), **tables)


@pytest.mark.parametrize("fabric", ["uet", "srd"])
def test_host_programs_are_refused_before_the_run(fabric):
    with pytest.raises(rdmalab.ScenarioError, match=f"verbs .* which {fabric} lacks"):
        rdmalab.run("counter", fabric=fabric)
