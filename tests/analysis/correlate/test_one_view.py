"""Short timelines at one point, with figures worked out by arithmetic."""

import pytest

from rdmalab.analysis import analyze
from support.results import kinds

FIRST, LAST = 0x00, 0x02
READ_FIRST, READ_MIDDLE, READ_LAST = 0x0D, 0x0E, 0x0F
SEQUENCE_NAK = 0x60


def in_turn(wire, frames):
    """Analyses frames that pass one microsecond apart."""
    return analyze([wire.pcap((1000 * index, frame) for index, frame in enumerate(frames))])


def test_latency_percentiles_jitter_and_goodput(wire):
    records = []
    for index in range(100):  # round trips of 100, 200, ... 10,000 ns
        start = 20_000 * index
        records += [(start, wire.send(index)), (start + 100 * (index + 1), wire.ack(index))]
    [connection] = analyze([wire.pcap(records)]).connections
    rtt = connection.ack_rtt
    assert (rtt.samples, rtt.min_ns, rtt.max_ns) == (100, 100, 10_000)
    assert (rtt.p50_ns, rtt.p95_ns, rtt.p99_ns) == (5000, 9500, 9900)
    assert connection.jitter_ns == 100
    assert connection.goodput_gbps == pytest.approx(100 * 1024 * 8 / 1_990_000)
    assert sum(connection.payload_bytes_by_bin) == connection.payload_bytes == 102_400


def test_one_coalesced_ack_completes_several_messages_across_the_psn_wrap(wire):
    sends = [wire.send(0xFFFFFE, FIRST), wire.send(0xFFFFFF, LAST), wire.send(0, payload=1)]
    analysis = in_turn(wire, [*sends, wire.ack(0)])
    [connection] = analysis.connections
    assert (connection.messages, connection.payload_bytes, analysis.findings) == (2, 2049, [])
    assert (connection.ack_rtt.samples, connection.ack_rtt.p50_ns) == (1, 1000)
    assert (connection.message_latency.min_ns, connection.message_latency.max_ns) == (1000, 3000)


def test_a_read_takes_one_psn_for_each_response(wire):
    opcodes = (READ_FIRST, READ_MIDDLE, READ_MIDDLE, READ_LAST)
    responses = [wire.response(0xFFFFFE + index, opcode) for index, opcode in enumerate(opcodes)]
    analysis = in_turn(wire, [wire.read(0xFFFFFE, 4096), *responses, wire.send(2), wire.ack(2)])
    [connection] = analysis.connections
    assert (connection.messages, connection.data_packets, analysis.findings) == (2, 5, [])
    assert connection.operations == ["send", "read"]
    assert (connection.ack_rtt.max_ns, connection.message_latency.max_ns) == (1000, 4000)


def test_a_resent_packet_gives_no_round_trip_but_its_message_pays_for_the_wait(wire):
    analysis = in_turn(wire, [wire.send(1), wire.send(1), wire.ack(1)])
    [connection] = analysis.connections
    assert (connection.ack_rtt, connection.message_latency.p50_ns) == (None, 2000)
    assert (connection.retransmitted, connection.lost, kinds(analysis)) == (1, 0, ["timeout"])


def test_packets_that_were_acknowledged_but_never_seen_are_a_capture_gap(wire):
    analysis = in_turn(wire, [wire.send(1), wire.send(4), wire.ack(4)])
    [finding] = analysis.findings
    assert (finding.kind, finding.frames[0].frame, analysis.totals.lost) == ("capture-gap", 2, 0)
    assert "2 packets" in finding.text


def test_the_receivers_view_counts_every_packet_of_a_hole(wire):
    before = [wire.send(1), wire.send(4), wire.ack(2, SEQUENCE_NAK)]
    totals = in_turn(wire, [*before, *map(wire.send, (2, 3, 4)), wire.ack(4)]).totals
    assert (totals.lost, totals.retransmitted, totals.data_packets, totals.timeouts) == (2, 3, 4, 0)


def test_reordering_without_a_resend_is_not_loss(wire):
    analysis = in_turn(wire, [*map(wire.send, (1, 3, 2)), wire.ack(3)])
    assert (analysis.totals.retransmitted, analysis.findings) == (0, [])


def test_a_start_in_mid_connection_still_pairs_the_directions(wire):
    analysis = in_turn(wire, [wire.ack(40), wire.send(50, LAST), wire.send(51), wire.ack(51)])
    [connection] = analysis.connections
    assert (connection.requester.qp, connection.responder.qp) == (10, 20)
    assert (connection.messages, connection.message_latency.samples) == (2, 1)


@pytest.mark.parametrize(
    ("psns", "ports", "answer_order"),
    [
        ((5, 900, 70), (1, 1, 1), (2, 0, 1)),
        ((5, 5, 5), (1, 2, 3), (2, 0, 1)),
        ((5, 5, 5), (1, 1, 1), (0, 1, 2)),
    ],
    ids=["by PSN", "by source port", "by order"],
)
def test_queue_pairs_between_the_same_hosts_are_told_apart(wire, psns, ports, answer_order):
    sends = [wire.send(psns[n], qp=20 + n, port=ports[n]) for n in range(3)]
    acks = [wire.ack(psns[n], qp=12 - n, port=ports[n]) for n in answer_order]
    connections = in_turn(wire, sends + acks).connections
    pairs = [(each.requester.qp, each.responder.qp) for each in connections]
    assert pairs == [(12, 20), (11, 21), (10, 22)]


def test_a_hop_may_change_ecn_and_ttl_but_not_one_payload_bit(wire):
    forwarded, corrupt = bytearray(wire.send(1, ecn=3)), bytearray(wire.send(2))
    forwarded[22] -= 1
    corrupt[100] ^= 1
    analysis = in_turn(wire, [bytes(forwarded), bytes(corrupt)])
    assert (analysis.totals.bad_icrc, analysis.totals.ecn_marked) == (1, 1)
    frames = {
        finding.kind: [each.frame for each in finding.frames] for finding in analysis.findings
    }
    assert frames == {"bad-icrc": [2], "congestion": [1]}


def test_only_a_pause_with_a_time_counts(wire):
    analysis = in_turn(wire, [wire.pause(65535), wire.pause(65535), wire.pause(0)])
    assert (analysis.frames, analysis.totals.pause_frames, kinds(analysis)) == (3, 2, ["pause"])


def test_a_timestamp_that_steps_back_reorders_nothing(wire):
    records = [(5000, wire.send(1)), (1000, wire.send(2)), (6000, wire.ack(2))]
    analysis = analyze([wire.pcap(records)])
    assert (analysis.totals.data_packets, analysis.findings) == (2, [])
    assert "time steps back at frame 2" in analysis.warnings[0]
