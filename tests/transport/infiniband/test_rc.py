import pytest

from protocols.transport.infiniband.context import rounded_ack_timeout
from protocols.transport.work import READ, SEND, WRITE
from protocols.wire import opcodes as op
from support.rc_pair import TIMEOUT, Pair, lose_once, request


def summary(packets):
    return [(packet.opcode, packet.psn, packet.payload_length) for packet in packets]


@pytest.mark.parametrize(
    ("operation", "length", "expected"),
    [
        (SEND, 0, [(0x04, 100, 0)]),
        (SEND, 256, [(0x04, 100, 256)]),
        (SEND, 513, [(0x00, 100, 256), (0x01, 101, 256), (0x02, 102, 1)]),
        (WRITE, 1, [(0x0A, 100, 1)]),
        (WRITE, 512, [(0x06, 100, 256), (0x08, 101, 256)]),
        (READ, 10, [(0x10, 100, 10)]),
        (READ, 600, [(0x0D, 100, 256), (0x0E, 101, 256), (0x0F, 102, 88)]),
    ],
)
def test_segmentation(operation, length, expected):
    pair = Pair()
    (done,) = pair.run(request(operation, length))
    assert done.error is None
    assert summary(pair.delivered) == expected


def test_a_read_takes_a_psn_for_each_response():
    pair = Pair()
    pair.run(request(READ, 1024), request(SEND, 4))
    assert summary(pair.requests) == [(op.READ_REQUEST, 100, 0), (op.SEND_ONLY, 104, 4)]
    assert [packet.psn for packet in pair.responses] == [100, 101, 102, 103, 104]
    assert pair.responses[-1].msn == 2


def test_acks_are_coalesced_but_the_last_packet_always_gets_one():
    pair = Pair(ack_every=4)
    pair.run(request(WRITE, 10 * 256))
    assert [packet.psn for packet in pair.responses] == [103, 107, 109]


def test_a_gap_gets_one_nak_and_the_requester_goes_back():
    pair = Pair(lose=lose_once((op.WRITE_MIDDLE, 102)))
    pair.run(request(WRITE, 8 * 256))
    assert [packet.psn for packet in pair.responses if packet.syndrome == 0x60] == [102]
    assert [packet.psn for packet in pair.requests] == [*range(100, 108), *range(102, 108)]
    assert (pair.requester.retransmitted, pair.requester.timeouts) == (6, 0)


@pytest.mark.parametrize("lost", [(op.WRITE_LAST, 107), (op.ACKNOWLEDGE, 107)])
def test_losing_the_last_packet_or_ack_costs_one_timeout(lost):
    pair = Pair(lose=lose_once(lost))
    (done,) = pair.run(request(WRITE, 8 * 256))
    assert done.error is None
    assert TIMEOUT < pair.now < 2 * TIMEOUT
    assert [packet.psn for packet in pair.requests] == [*range(100, 108), 107]
    assert [packet.psn for packet in pair.delivered] == list(range(100, 108))


def test_retry_count_7_is_eight_attempts_and_then_the_rest_is_flushed():
    pair = Pair(lose=lambda packet: True)
    pair.run(request(WRITE, 8), request(SEND, 8))
    done = pair.run(request(READ, 8))
    assert [each.error for each in done] == ["retry exceeded", "flushed", "flushed"]
    assert [packet.psn for packet in pair.requests] == [100, 101] * 8


def test_progress_restores_the_retries():
    pair = Pair(retry_count=1, lose=lose_once(*((op.SEND_ONLY, psn) for psn in range(100, 110))))
    for _ in range(10):
        done = pair.run(request(SEND, 8))
    assert [each.error for each in done] == [None] * 10
    assert pair.requester.timeouts == 10


def test_a_lost_read_response_is_asked_for_again_from_where_it_stopped():
    pair = Pair(lose=lose_once((op.READ_RESPONSE_MIDDLE, 102)))
    pair.run(request(READ, 6 * 256))
    assert [(packet.psn, packet.address, packet.dma_length) for packet in pair.requests] == [
        (100, 0x1000, 1536),
        (102, 0x1200, 1024),
    ]
    assert pair.requester.timeouts == 0


def test_an_ack_cannot_complete_a_read_whose_response_was_lost():
    pair = Pair(lose=lose_once((op.READ_RESPONSE_ONLY, 100)))
    pair.run(request(READ, 8), request(WRITE, 8))
    assert [packet.psn for packet in pair.requests] == [100, 101, 100, 101]
    assert sorted(packet.psn for packet in pair.delivered) == [100, 101]


def test_no_more_reads_are_outstanding_than_agreed():
    pair = Pair(max_reads=2, retry_count=0, lose=lambda packet: True)
    pair.run(*(request(READ, 8) for _ in range(5)))
    assert [packet.psn for packet in pair.requests] == [100, 101]


@pytest.mark.parametrize("recovery", ["go-back-n", "selective-repeat", "out-of-order"])
@pytest.mark.parametrize("room", [0, 2])
def test_a_read_that_finds_no_room_is_an_invalid_request(room, recovery):
    pair = Pair(recovery=recovery)
    pair.far.context.max_peer_reads = room
    done = pair.run(*(request(READ, 2048) for _ in range(room + 2)))
    assert [each.error for each in done] == [None] * room + ["remote invalid request", "flushed"]
    assert (pair.responses[-1].psn, pair.responses[-1].syndrome) == (100 + 8 * room, 0x61)


def test_loss_across_the_psn_wrap():
    pair = Pair(first_psn=0xFFFFFE, lose=lose_once((op.WRITE_MIDDLE, 0xFFFFFF)))
    pair.run(request(WRITE, 4 * 256))
    assert [packet.psn for packet in pair.delivered] == [0xFFFFFE, 0xFFFFFF, 0, 1]


@pytest.mark.parametrize(
    ("asked_us", "given_us"), [(1, 8.192), (8.192, 8.192), (1000, 1048.576), (67000, 67108.864)]
)
def test_the_timeout_is_rounded_up_to_a_power_of_two(asked_us, given_us):
    assert rounded_ack_timeout(round(asked_us * 1e6)) == round(given_us * 1e6)


@pytest.mark.parametrize("recovery", ["go-back-n", "go-back-0", "selective-repeat", "out-of-order"])
@pytest.mark.parametrize(
    ("operation", "opcode"), [(WRITE, op.WRITE_MIDDLE), (READ, op.READ_RESPONSE_MIDDLE)]
)
@pytest.mark.parametrize(("retry_count", "error"), [(0, "retry exceeded"), (1, None)])
def test_a_sequence_nak_spends_a_retry_and_progress_restores_it(
    recovery, operation, opcode, retry_count, error
):
    lose = lose_once((opcode, 102), (opcode, 1102))
    pair = Pair(lose=lose, recovery=recovery, retry_count=retry_count, reorder_timeout=TIMEOUT // 4)
    done = pair.run(request(operation, 8 * 256))
    assert (done[0].error, pair.requester.timeouts) == (error, 0)
    if not error:
        done = pair.run(*(request(operation, 8 * 256) for _ in range(130)))
        assert {each.error for each in done} == {None}
        assert pair.requester.retransmitted > 1


def test_a_nak_and_the_timeouts_after_it_share_the_retries():
    pair = Pair(lose=lambda packet: packet.psn == 100 and packet.payload_length, retry_count=3)
    (done,) = pair.run(request(WRITE, 2 * 256))
    assert (done.error, pair.requester.timeouts) == ("retry exceeded", 3)
    assert [packet.psn for packet in pair.requests].count(100) == 1 + 3
