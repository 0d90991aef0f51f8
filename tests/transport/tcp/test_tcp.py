import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.transport.tcp.connection import reset_for
from protocols.transport.tcp.receiver import Reassembly
from protocols.transport.tcp.scoreboard import RoundTrip
from protocols.wire.packet import ECT_0
from protocols.wire.tcp.segment import ABSENT, ACK, CWR, ECE, RST, SYN, TcpSegment
from support.tcp_pair import DELAY, GAP, MSS, PATH, RTO, Bytes, Pair, losing

DATA = random.Random(1).randbytes(200 * MSS)


def transfer(segments, link=None, **changes):
    server = Bytes()
    pair = Pair(Bytes(DATA[: segments * MSS]), server, link or losing(), **changes).run()
    assert server.received == DATA[: segments * MSS]
    assert pair.client.is_closed() and pair.server.is_closed()
    return pair


def counts(pair):
    return pair.client.sender.retransmitted, pair.client.sender.timeouts


def times_sent(pair, position):
    return [time for time, start in pair.data_sent() if start == position]


def test_the_handshake_offers_sack_and_a_scale_that_covers_the_window():
    syn, answer, ack = (segment for _, _, segment in transfer(1).log[:3])
    assert [each.flags for each in (syn, answer, ack)] == [SYN, SYN | ACK, ACK]
    assert (syn.options.mss, syn.options.sack_permitted, syn.options.window_scale) == (MSS, True, 5)
    assert (answer.acknowledged, ack.acknowledged, ack.window << 5) == (1, 78, 2**20)


def test_slow_start_doubles_each_round_trip():
    rounds = [time // (2 * DELAY) for time, _ in transfer(150).data_sent()]
    assert [rounds.count(number) for number in (1, 2, 3, 4)] == [10, 20, 40, 80]


def test_sack_resends_only_what_was_lost_within_a_round_trip():
    pair = transfer(60, losing(12, 14, 15, 19))
    assert counts(pair) == (4, 0)
    first, second = times_sent(pair, 11 * MSS)
    assert 2 * DELAY < second - first < 2 * DELAY + 10 * GAP


def test_a_lost_resend_needs_no_timeout():
    attempts = []

    def link(side, segment):
        if segment.payload and segment.sequence == 1 + 11 * MSS:
            attempts.append(segment)
            return [0] if len(attempts) > 2 else []
        return [0]

    assert counts(transfer(150, link)) == (2, 0)


def test_one_segment_behind_a_loss_is_enough():
    assert counts(transfer(4, losing(3))) == (1, 0)


def test_slight_reordering_is_not_loss():
    def link(side, segment):
        return [GAP * 3 // 2 if segment.payload and segment.sequence == 1 + 3 * MSS else 0]

    assert counts(transfer(10, link)) == (0, 0)


def test_timeouts_double_until_the_sender_gives_up_with_a_reset():
    client, server = Bytes(b"x"), Bytes()
    server.has_finished = client.has_finished = lambda: False
    pair = Pair(client, server, losing(1, 2, 3, 4), retries=3).run()
    times = [*times_sent(pair, 0), pair.log[-2][0]]
    rto = RTO + 2 * DELAY
    assert [b - a for a, b in pairwise(times)] == [rto << n for n in range(4)]
    assert pair.log[-2][2].flags & RST
    assert client.error == "retry exceeded"


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_any_part_of_the_handshake_may_be_lost(lost):
    numbers = iter(range(10**6))
    pair = transfer(3, lambda side, segment: [] if next(numbers) == lost else [0])
    assert pair.client.sender.timeouts == (lost < 2)


def test_a_closed_port_refuses():
    client = Bytes()
    end = Pair(client, Bytes()).client
    end.on_segment(reset_for(end.next_segment(0)), DELAY)
    assert client.error == "connection refused"


def test_a_peer_without_options_gets_536_bytes_no_scale_and_fast_retransmit():
    lose = losing(12, 14)

    def link(side, segment):
        if segment.flags & SYN and side == 0:
            segment.options = None
        elif segment.flags & SYN:
            assert (segment.options.window_scale, segment.options.sack_permitted) == (ABSENT, False)
            segment.options = None
        assert segment.options is None and len(segment.payload) <= 536
        return lose(side, segment)

    assert counts(transfer(40, link)) == (2, 0)


def test_the_receive_window_bounds_what_is_in_flight():
    rounds = [time // (2 * DELAY) for time, _ in transfer(60, receive_window=8 * MSS).data_sent()]
    assert max(map(rounds.count, rounds)) == 8


def test_a_closed_window_is_probed_until_it_opens():
    def link(side, segment):
        if side == 1 and not segment.flags & SYN and pair.now < 2 * RTO:
            segment.window = 0
        return [0]

    server = Bytes()
    pair = Pair(Bytes(DATA[: 20 * MSS]), server, link)
    pair.run()
    assert server.received == DATA[: 20 * MSS]
    assert 2 * RTO < times_sent(pair, 10 * MSS)[0] < 4 * RTO
    assert counts(pair) == (0, 0)


def test_dctcp_echoes_exactly_the_marked_segments():
    def link(side, segment):
        if segment.payload and segment.sequence in (1 + 3 * MSS, 1 + 4 * MSS):
            segment.ecn = 3
        return [0]

    log = transfer(30, link, congestion="dctcp").log
    acks = [s for _, side, s in log if side == 1 and not s.flags & SYN]
    steps = zip([1] + [s.acknowledged for s in acks], acks, strict=False)
    assert sum(s.acknowledged - before for before, s in steps if s.flags & ECE) == 2 * MSS
    assert sum(bool(s.flags & CWR and s.payload) for _, _, s in log) == 1


def test_dctcp_sets_ect_on_every_segment():
    log = transfer(30, losing(5), congestion="dctcp").log
    assert {segment.ecn for _, _, segment in log} == {ECT_0}


def test_classic_ecn_sets_ect_on_new_data_alone():
    pair, seen = transfer(30, losing(5), ecn=True), set()
    for _, _, segment in pair.log:
        is_new = bool(segment.payload) and segment.sequence not in seen
        assert (segment.ecn == ECT_0) == is_new
        seen |= {segment.sequence} if is_new else set()
    assert counts(pair) == (1, 0)


def test_classic_ecn_repeats_ece_until_cwr():
    def link(side, segment):
        if segment.payload and segment.sequence == 1 + 3 * MSS:
            segment.ecn = 3
        return [0]

    log = transfer(60, link, ecn=True).log
    (cwr,) = (s.sequence for _, side, s in log if s.flags & CWR and s.payload)
    for each in (s for _, side, s in log if side == 1 and not s.flags & SYN):
        assert bool(each.flags & ECE) == (1 + 3 * MSS < each.acknowledged <= cwr)


def open_pair():
    """Both ends are established, and the client has one segment in flight."""
    client, server = Bytes(), Bytes()
    client.has_finished = server.has_finished = lambda: False
    pair = Pair(client, server).run()
    client.unsent = bytes(MSS)
    pair.client.next_segment(pair.now)
    return pair.client, client, pair.now


def from_server(end, flags, ahead):
    sequence = (end.receiver.expected + ahead) % 2**32
    return TcpSegment(PATH.reverse(), flags, sequence, end.sender.end, 100, b"", None)


@pytest.mark.parametrize(("ahead", "is_believed"), [(0, True), (-5, False), (2**20 + 1, False)])
def test_the_sequence_number_is_checked_before_the_ack(ahead, is_believed):
    end, _, now = open_pair()
    end.on_segment(from_server(end, ACK, ahead), now)
    end.catch_up(now)
    assert (end.sender.oldest == end.sender.end) == is_believed
    assert len(end.outbox) == (not is_believed)


@pytest.mark.parametrize(
    ("ahead", "error", "acks"), [(0, "connection reset", 0), (9, None, 1), (-9, None, 0)]
)
def test_a_reset_is_obeyed_challenged_or_dropped_by_its_place(ahead, error, acks):
    end, application, now = open_pair()
    end.on_segment(from_server(end, RST, ahead), now)
    end.catch_up(now)
    assert (application.error, len(end.outbox)) == (error, acks)


def test_an_ack_of_another_syn_gets_a_reset():
    end = Pair(Bytes(), Bytes()).client
    end.next_segment(0)
    end.on_segment(TcpSegment(PATH.reverse(), SYN | ACK, 5, 999, 100, b"", None), DELAY)
    assert [(each.flags, each.sequence) for each in end.outbox] == [(RST, 999)]


def test_the_timeout_is_rfc_6298s():
    estimate = RoundTrip(1)
    estimate.sample(800)
    assert estimate.timeout == 800 + 4 * 400
    estimate.sample(1600)
    assert estimate.timeout == 900 + 4 * 500


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 15)), max_size=30))
@settings(max_examples=60)
def test_reassembly_holds_and_reports_exactly_what_came(pieces):
    held, seen = Reassembly(), set()
    for start, size in pieces:
        span = set(range(start, start + size))
        assert held.store(start, DATA[start : start + size]) == bool(span - seen)
        seen |= span
        left, right = held.sack_edges()[:2]
        assert span <= set(range(left, right)) <= seen and not {left - 1, right} & seen
    assert [n for block in held.blocks for n in range(block.start, block.end)] == sorted(seen)
    assert all(b"".join(block.pieces) == DATA[block.start : block.end] for block in held.blocks)


@given(
    seed=st.integers(0, 10**9),
    sizes=st.tuples(st.integers(0, 80 * MSS), st.integers(0, 30 * MSS)),
    loss=st.sampled_from([0, 0.02, 0.15]),
    congestion=st.sampled_from(["cubic", "dctcp"]),
    sack=st.booleans(),
    first=st.sampled_from([0, 2**32 - 5 * MSS, 2**32 - 1]),
)
@settings(max_examples=120)
def test_both_streams_arrive_whatever_the_link_does(seed, sizes, loss, congestion, sack, first):
    dice = random.Random(seed)

    def link(side, segment):
        if segment.flags & SYN:
            segment.options.sack_permitted = sack
        if segment.ecn and dice.random() < 0.1:
            segment.ecn = 3
        copies = 0 if dice.random() < loss else 1 + (dice.random() < 0.03)
        return [dice.randrange(4 * DELAY) * (dice.random() < 0.05) for _ in range(copies)]

    client, server = Bytes(DATA[: sizes[0]]), Bytes(DATA[::-1][: sizes[1]])
    pair = Pair(client, server, link, first, congestion=congestion, receive_window=20_500).run()
    assert (server.received, client.received) == (DATA[: sizes[0]], DATA[::-1][: sizes[1]])
    assert pair.client.is_closed() and pair.server.is_closed()
