"""Random operations through a hostile channel, beside a plain model of memory."""

import random

from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.transport.work import (
    COMPARE_SWAP,
    FETCH_ADD,
    NO_IMMEDIATE,
    READ,
    RECEIVE,
    SEND,
    WRITE,
)
from support.rc_pair import LATENCY, STEP, TIMEOUT, Pair, request

SPAN = 2048  # small, so that operations overlap


def random_request(dice):
    operation = dice.choice([SEND, WRITE, READ, COMPARE_SWAP, FETCH_ADD])
    if operation in (COMPARE_SWAP, FETCH_ADD):
        operands = {"compare": dice.choice([0, 1]), "swap_or_add": dice.choice([1, 2**63])}
        return request(operation, 8, 8 * dice.randrange(3), **operands)
    length = dice.choice([0, 1, 256, 257, dice.randrange(1500)])
    offset = dice.randrange(SPAN - length)
    if operation == READ:
        return request(READ, length, offset, data=bytearray())
    immediate = dice.choice([NO_IMMEDIATE, dice.randrange(2**32)])
    return request(
        operation, length, offset, data=bytearray(dice.randbytes(length)), immediate=immediate
    )


def execute(requests, base):
    """The memory after each request, what each atomic finds, and what the receives get."""
    memory, history, originals, received = bytearray(SPAN), [bytes(SPAN)], [], []
    for each in requests:
        start = each.address - base
        word = int.from_bytes(memory[start : start + 8], "little")
        originals.append(word)
        if each.operation == WRITE:
            memory[start : start + each.length] = each.data
        elif each.operation == FETCH_ADD:
            memory[start : start + 8] = ((word + each.swap_or_add) % 2**64).to_bytes(8, "little")
        elif each.operation == COMPARE_SWAP and word == each.compare:
            memory[start : start + 8] = each.swap_or_add.to_bytes(8, "little")
        if each.operation == SEND or each.immediate != NO_IMMEDIATE:
            received.append(
                (each.data if each.operation == SEND else b"", each.length, each.immediate)
            )
        history.append(bytes(memory))
    return history, originals, received


@settings(max_examples=600)
@given(
    count=st.integers(1, 14),
    recovery=st.sampled_from(["go-back-n", "go-back-0", "selective-repeat", "out-of-order"]),
    first_psn=st.sampled_from([0, 0x7FFFF8, 0xFFFFF8]),
    ack_every=st.integers(1, 5),
    ack_timeout=st.sampled_from([4 * STEP, TIMEOUT]),  # the first is shorter than the round trip
    window=st.sampled_from([3, 1000]),
    loss=st.sampled_from([0, 0.05, 0.3]),
    duplication=st.sampled_from([0, 0.2]),
    reordering=st.sampled_from([0, 0.2]),
    late_receives=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_exactly_once_and_in_order_or_a_proper_error(
    count,
    recovery,
    first_psn,
    ack_every,
    ack_timeout,
    window,
    loss,
    duplication,
    reordering,
    late_receives,
    seed,
):
    dice = random.Random(seed)

    def channel(packet):
        copies = (dice.random() >= loss) + (dice.random() < duplication)
        return [
            LATENCY + dice.randrange(30) * STEP * (dice.random() < reordering)
            for _ in range(copies)
        ]

    pair = Pair(
        first_psn,
        channel=channel,
        endless_receives=False,
        recovery=recovery,
        ack_every=ack_every,
        ack_timeout=ack_timeout,
        window=1000 if recovery == "go-back-0" else window,
        max_reads=3,
        reorder_timeout=10 * STEP,  # shorter than some delays
        rnr_timer_code=3,
    )
    pair.far.context.max_peer_reads = 3  # no repeat or delay may make it seem full
    requests = [random_request(dice) for _ in range(count)]
    base = request(READ, 0).address
    history, originals, received = execute(requests, base)
    for each in requests:
        pair.near.post(each)
    for _ in received:
        pair.run(until=pair.now + 50 * STEP * late_receives)
        pair.far.post(request(RECEIVE, 1500, data=bytearray()))

    assert pair.run() == requests  # each completes once, in order; a hang raises
    errors = [each.error for each in requests]
    good = errors.count(None)
    assert errors == ([None] * good + ["retry exceeded"] + ["flushed"] * count)[:count]
    assert good == count or loss or ack_timeout < TIMEOUT

    got = [(each.data, each.length, each.immediate) for each in pair.far.completed]
    assert got == received[: len(got)]
    assert len(got) >= len(execute(requests[:good], base)[2])
    if good == count:
        assert pair.memory[:SPAN] == history[-1]
    for index, each in enumerate(requests[:good]):
        if each.operation in (COMPARE_SWAP, FETCH_ADD):
            assert each.original == originals[index]
        elif each.operation == READ:
            # With no fence, a READ may also see what later requests wrote, but nothing older.
            assert len(each.data) == each.length
            for at, byte in enumerate(each.data, each.address - base):
                assert any(memory[at] == byte for memory in history[index:])
