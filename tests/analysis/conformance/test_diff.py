"""Behaviour, not bytes."""

import struct

import pytest

import rdmalab
from rdmalab.analysis import diff
from support.environment import reference
from support.scenarios import drop, flow, scenario, star


def two_writes(wire, hosts=(1, 2), qps=(10, 20), psn=0, key=0, port=50000, size=2048, acks=(1, 3)):
    frames = []
    for n in range(4):
        first = n % 2 == 0
        reth = struct.pack(">QII", key << 12, key, size) if first else b""
        opcode, payload = (0x06, 1024) if first else (0x08, size - 1024)
        frames.append(wire.roce(*hosts, qps[1], opcode, psn + n, reth, payload, port))
        if n in acks:
            aeth = bytes([key % 31, 0, 0, key])
            frames.append(wire.roce(*hosts[::-1], qps[0], 0x11, psn + n, aeth, port=port))
    return frames


def compare(wire, first, second, **options):
    return diff(wire.in_turn(first, "a.pcap"), wire.in_turn(second, "b.pcap"), **options)


def test_time_queue_pairs_psns_keys_addresses_and_ports_may_all_vary(wire):
    other = two_writes(wire, hosts=(9, 4), qps=(77, 5), psn=0xFFFFFE, key=99, port=61000)
    first, second = wire.in_turn(two_writes(wire)), wire.in_turn(other, "b.pcap", step_ns=777)
    assert diff(first, second, exact=True).same


def test_coalesced_acks_matter_only_when_asked_but_the_last_always_does(wire):
    every, coalesced = two_writes(wire, acks=range(4)), two_writes(wire, acks=[3])
    assert compare(wire, every, coalesced).same
    assert compare(wire, every, coalesced, exact=True).difference.first.packet.frame == 2
    assert "ACK +1" in compare(wire, every, two_writes(wire, acks=[1])).difference.text


def test_connections_may_start_in_any_order(wire):
    one, other = two_writes(wire), two_writes(wire, qps=(11, 21), psn=500, size=1500)
    assert compare(wire, one + other, other + one).same
    difference = compare(wire, one, other + one).difference
    assert (difference.kind, difference.second.packet.dma_bytes) == ("connection", 1500)


def test_the_first_difference_is_shown_with_its_neighbours(wire):
    usual = [wire.send(psn) for psn in range(12)]
    changed = [wire.send(psn, payload=8 if psn in (6, 9) else 1024) for psn in range(12)]
    difference = compare(wire, usual, changed).difference
    assert difference.text == (
        "The first has SEND_ONLY +6, 1,024 B, where the second has SEND_ONLY +6, 8 B."
    )
    assert [each.frame for each in difference.second.before] == [3, 4, 5, 6]
    assert [each.frame for each in difference.second.after] == [8, 9, 10]


def test_a_mark_where_there_was_none_is_a_difference(wire):
    difference = compare(wire, [wire.send(1)], [wire.send(1, ecn=3)]).difference
    assert difference.text == "The first has 0 ECN marks, and the second 1."


@pytest.mark.parametrize(
    ("tolerance", "same"),
    [
        ({}, True),
        ({"tolerance_ns": 5000}, True),
        ({"tolerance_ns": 4999}, False),
        ({"tolerance_percent": 10}, True),
        ({"tolerance_percent": 9}, False),
    ],
)
def test_timing_is_compared_only_with_a_tolerance(wire, tolerance, same):
    frames = two_writes(wire)  # six, so the last is 5 us late
    result = diff(wire.in_turn(frames), wire.in_turn(frames, "b.pcap", 11_000), **tolerance)
    assert result.same == same
    assert same or result.difference.kind == "timing"


def test_real_runs_are_alike_across_ip_versions_and_differ_at_their_nak():
    folder = reference("linux-rdma")
    assert diff(folder / "rc_pingpong_ipv6.pcap", folder / "rc_pingpong_vlan.pcap").same
    lossy = diff(*(folder / f"write_drop_{name}.at_client.pcap" for name in ("last", "mid")))
    assert lossy.difference.second.packet.name == "SEQUENCE_NAK"


def test_emulated_runs_are_alike_across_seeds_and_fabrics_and_differ_at_a_loss(tmp_path):
    def run(name, fabric, **tables):
        flows = flow("40KiB"), flow(9000, "h2", "h0", op="read")
        rdmalab.run(scenario(star(3), *flows, **tables), fabric=fabric, out=tmp_path / name)
        return tmp_path / name

    clean = run("clean", "roce")
    assert diff(clean, run("other", "infiniband", seed=2)).same
    lost = diff(clean, run("lossy", "roce", faults=[drop("h0", "s0", nth=[5])])).difference
    assert lost.second.packet.lost


def test_a_missing_request_is_shown_rather_than_the_lower_ack_that_follows_from_it(wire):
    frames = two_writes(wire)
    assert compare(wire, frames, frames[:3]).difference.first.packet.name == "WRITE_FIRST"
    assert compare(wire, frames, frames[:-1]).difference.first.packet.name == "ACK"


def test_a_capture_of_the_wrong_interface_is_not_the_same_as_another(wire, cli):
    empty = wire.pcap([])
    refusal = cli("diff", empty, empty)
    assert refusal.status == 2 and refusal.err.startswith("error: nothing to")


def test_a_further_nak_is_shown_beside_the_same_place_and_not_the_last_ack(tmp_path):
    lossy = scenario(star(2), flow("512KiB"), faults=[drop("h0", "s0", nth=[5])])
    folders = [tmp_path / "go-back-n", tmp_path / "selective-repeat"]
    for folder in folders:
        rdmalab.run(lossy, settings={"nic.recovery": folder.name}, out=folder)
    forth, back = diff(*folders).difference, diff(*folders[::-1]).difference
    for without, having in ((forth.first, forth.second), (back.second, back.first)):
        assert (without.packet, having.packet.name) == (None, "SEQUENCE_NAK")
        assert [each.psn for each in without.before] == [each.psn for each in having.before]
