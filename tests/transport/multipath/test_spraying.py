"""Timelines of two UET or SRD endpoints. A segment leaves every microsecond, and takes five."""

from collections import Counter
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from protocols.transport.work import READ, RECEIVE, SEND, WRITE, WorkRequest, packets_in
from protocols.wire.multipath import packets as sprayed
from protocols.wire.multipath.packets import SRD_UDP_PORT, UNKNOWN_CONTEXT, Segment
from support.sprayed_pair import LATENCY, MTU, STEP, TIMEOUT, SprayedPair, hostile_channel


def write(packets):
    return WorkRequest(WRITE, packets * MTU, 0x1000, 0x77)


def first_sending(psn, fate):
    def channel(packet):
        if isinstance(packet, Segment) and packet.psn == psn and not packet.resent:
            return fate(packet)
        return [LATENCY]

    return channel


def resends(pair):
    return [
        (time // STEP, packet.psn)
        for time, packet in pair.sent
        if isinstance(packet, Segment) and packet.resent
    ]


def test_segments_open_the_context_until_the_first_ack_is_back():
    pair = SprayedPair()
    pair.run(write(12))
    opening = [each for each in pair.segments() if each.dst_context == UNKNOWN_CONTEXT]
    assert [each.syn_offset for each in opening] == list(range(10))
    assert [each.dst_context for each in pair.segments()[10:]] == [8, 8]


def test_one_ack_covers_several_segments_but_the_first_and_last_have_their_own():
    pair = SprayedPair(ack_after=5 * MTU)
    pair.run(write(11))
    assert [ack.cumulative_psn for ack in pair.feedback(sprayed.ACK)] == [100, 104, 108, 110]


def test_a_held_ack_is_sent_in_the_end_and_says_how_long_it_waited():
    pair = SprayedPair(first_sending(102, lambda packet: []), ack_after=4 * MTU)
    pair.run(write(3))
    held = pair.feedback(sprayed.ACK)[1]
    assert (held.psn, held.service_time) == (101, 20_000 // 128)
    assert [psn for _, psn in resends(pair)] == [102]


def test_reordering_between_paths_is_not_taken_for_loss():
    pair = SprayedPair(first_sending(101, lambda packet: [20 * LATENCY]))
    assert len(pair.run(write(8))) == 1
    assert resends(pair) == []
    ack = pair.feedback(sprayed.ACK)[2]
    assert (ack.cumulative_psn, ack.sack_psn, ack.sack_low) == (100, 96, 0b1101_0000)


def test_a_later_arrival_on_the_same_path_proves_a_loss():
    pair = SprayedPair(first_sending(101, lambda packet: []), entropies=4)
    pair.run(write(40))
    port = pair.segments()[1].port
    successor = next(at for at, each in enumerate(pair.segments()) if at > 1 and each.port == port)
    assert resends(pair) == [(successor + 10, 101)]
    assert pair.near.sender.recovery.timeouts == 0


def test_a_lost_tail_waits_for_the_timeout_and_no_less():
    pair = SprayedPair(first_sending(102, lambda packet: []))
    pair.run(write(3))
    last_ack = 1 + 10
    assert resends(pair) == [(last_ack + TIMEOUT // STEP, 102)]


@pytest.mark.parametrize(("last_hop", "code"), [(False, 1), (True, 2)])
def test_a_trimmed_segment_is_resent_one_round_trip_later(last_hop, code):
    pair = SprayedPair(first_sending(101, lambda packet: packet.trim(last_hop) and [LATENCY]))
    pair.run(write(4))
    assert [(nack.psn, nack.code) for nack in pair.feedback(sprayed.NACK)] == [(101, code)]
    assert resends(pair) == [(11, 101)]


def test_ordered_delivery_keeps_one_path_and_goes_back_to_a_gap():
    pair = SprayedPair(first_sending(101, lambda packet: []), ordered=True)
    pair.run(write(5))
    assert [nack.code for nack in pair.feedback(sprayed.NACK)] == [sprayed.OUT_OF_ORDER]
    assert [psn for _, psn in resends(pair)] == [101, 102, 103, 104]
    assert len({each.port for each in pair.segments()}) == 1


def test_unordered_messages_complete_past_one_that_is_held_up():
    first, second = write(1), write(1)
    assert SprayedPair(first_sending(100, lambda packet: [])).run(first, second) == [second, first]


def test_marked_paths_are_used_less():
    def channel(packet):
        if isinstance(packet, Segment) and packet.port % 2:
            packet.ecn = 3
        return [LATENCY]

    pair = SprayedPair(channel)
    pair.run(write(200))
    assert sum(each.port % 2 for each in pair.segments()) < 20


@pytest.mark.parametrize("ordered", [False, True])
def test_silent_paths_are_left(ordered):
    pair = SprayedPair(
        lambda packet: [] if packet.port % 4 else [LATENCY], window=10 * MTU, ordered=ordered
    )
    assert [request.error for request in pair.run(write(200))] == [None]
    assert not any(each.port % 4 for each in pair.segments()[-100:])


@pytest.mark.parametrize("credit", [0, MTU])
def test_a_dead_peer_fails_the_oldest_request_and_flushes_the_rest(credit):
    pair = SprayedPair(lambda packet: [], credit=credit)
    done = pair.run(write(2), WorkRequest(READ, 1), write(1))
    assert [request.error for request in done] == ["retry exceeded", "flushed", "flushed"]


def test_a_sender_spends_no_more_than_its_first_window_and_its_grants():
    pair = SprayedPair(credit=4 * MTU)
    pair.run(write(30))
    spent = 0
    for time, packet in pair.sent:
        if isinstance(packet, Segment):
            grants = [
                each.credit * 256
                for at, each in pair.sent
                if getattr(each, "purpose", None) == sprayed.CREDIT and at + LATENCY <= time
            ]
            assert spent < 4 * MTU + packet.size + 24 + max(grants, default=0)
            spent += packet.size + 24
    assert len(pair.placed) == 30


@settings(max_examples=120, phases=[Phase.generate])
@given(
    work=st.lists(
        st.tuples(st.sampled_from([SEND, WRITE, READ]), st.integers(0, 40 * MTU)),
        min_size=1,
        max_size=5,
    ),
    mode=st.sampled_from(
        [
            {"udp_port": SRD_UDP_PORT},
            {},
            {"ordered": True, "window": 8 * MTU},
            {"credit": 3 * MTU},
            {"credit": 3 * MTU, "ordered": True},
            {"window": 1},
        ]
    ),
    ack_after=st.sampled_from([0, 4 * MTU, 1000 * MTU]),
    first_psn=st.sampled_from([0, 31, 2**32 - 20]),
    seed=st.integers(0, 1000),
)
def test_every_byte_is_placed_once_whatever_happens(work, mode, ack_after, first_psn, seed):
    channel = hostile_channel(Random(seed), trims="udp_port" not in mode)
    pair = SprayedPair(channel, ack_after=ack_after, first_psn=first_psn, retry_count=60, **mode)
    sends = [length for operation, length in work if operation == SEND]
    for _ in sends:
        pair.far.post(WorkRequest(RECEIVE, 2**20), 0)
    requests = [WorkRequest(operation, length) for operation, length in work]

    assert Counter(pair.run(*requests)) == Counter(requests)
    assert not any(request.error for request in requests)
    assert [receive.length for receive in pair.far.completed] == sends
    assert sorted((each.message_id, each.message_offset) for each in pair.placed) == [
        (message, index * MTU)
        for message, (_, length) in enumerate(work)
        for index in range(packets_in(length, MTU))
    ]
    if mode.get("ordered"):
        arriving = [(each.psn - first_psn) % 2**32 for each in pair.placed if each.dst == 3]
        assert arriving == sorted(arriving)
