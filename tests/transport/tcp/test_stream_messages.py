"""SEND, WRITE and READ on plain TCP and on iWARP."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.transport import work
from protocols.transport.memory import REMOTE_READ, REMOTE_WRITE, ProtectionDomain, Region
from protocols.transport.tcp.framing import StreamMessenger
from protocols.transport.tcp.iwarp import IwarpEndpoint
from protocols.transport.work import WorkRequest
from support.tcp_pair import MSS, Pair, fetch_at_once

BASE, KEY, SIZE = 0xFFFF_0000_0000_0000, 9, 8000
KINDS = ["tcp", "iwarp"]


def ends(kind, max_reads=2):
    memory, contents = ProtectionDomain(), bytearray(SIZE)
    memory.register(Region(BASE, SIZE, KEY, REMOTE_READ | REMOTE_WRITE, contents))
    if kind == "tcp":
        return StreamMessenger(memory, max_reads), StreamMessenger(memory, max_reads), contents
    return *(IwarpEndpoint(memory, max_reads, MSS, first) for first in (True, False)), contents


def post(end, operation, length, offset=0, data=b"", key=KEY):
    request = WorkRequest(operation, length, BASE + offset, key)
    request.data = bytearray(data)
    end.post(request)
    return request


def converse(client, server, spoil=lambda data: data, step=7):
    """Without TCP, and a few bytes at a time."""
    while client.has_bytes() or server.has_bytes():
        for source, target in ((client, server), (server, client)):
            data = spoil(source.take(MSS)) if source.has_bytes() else b""
            for at in range(0, len(data), step):
                target.on_bytes(data[at : at + step])
            fetch_at_once(target)


@pytest.mark.parametrize("kind", KINDS)
@given(
    seed=st.integers(0, 10**9),
    plan=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4000), st.integers(0, 4000))),
)
@settings(max_examples=40)
def test_operations_act_in_order_on_a_lossy_link(kind, seed, plan):
    dice = random.Random(seed)
    client, server, contents = ends(kind)
    expected, posted, outcomes = bytearray(SIZE), [], []
    for operation, length, offset in plan:
        data = b"" if operation == work.READ else dice.randbytes(length)
        posted.append(post(client, operation, length, offset, data))
        if operation == work.WRITE:
            expected[offset : offset + length] = data
        elif operation == work.READ:
            outcomes.append((posted[-1], expected[offset : offset + length]))
        else:
            outcomes.append((post(server, work.RECEIVE, 4000), data))
    Pair(client, server, lambda side, segment: [0] * (dice.random() > 0.05)).run()
    assert client.completed == posted and not any(request.error for request in posted)
    assert contents == expected
    assert all(request.data == data for request, data in outcomes)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [1, 7, 999])
def test_the_stream_may_be_cut_anywhere(kind, step):
    client, server, _ = ends(kind)
    data = random.Random(2).randbytes(2501)
    post(client, work.WRITE, 2501, 5, data)
    read = post(client, work.READ, 2501, 5)
    converse(client, server, step=step)
    assert read.data == data


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("operation", "keys", "room", "error"),
    [
        (work.WRITE, {"key": 10}, None, "remote access error"),
        (work.READ, {"offset": SIZE - 99}, None, "remote access error"),
        (work.SEND, {}, 99, "remote invalid request"),
        (work.SEND, {}, None, "remote operation error"),
    ],
)
def test_a_bad_request_terminates_the_stream(kind, operation, keys, room, error):
    client, server, contents = ends(kind)
    if room:
        post(server, work.RECEIVE, room)
    requests = [post(client, operation, 100, data=b"x" * 100, **keys), post(client, work.READ, 1)]
    converse(client, server)
    assert [request.error for request in requests] == [error, "flushed"]
    assert not any(contents)


def test_iwarp_places_nothing_from_an_fpdu_with_a_bad_crc():
    client, server, contents = ends("iwarp")
    write = post(client, work.WRITE, 100, data=b"x" * 100)
    converse(client, server, lambda data: data.replace(b"xx", b"xy", 1))
    assert write.error == "bad MPA CRC" and not any(contents)


def test_iwarp_rejects_a_peer_that_wants_markers():
    client, server, _ = ends("iwarp")
    write = post(client, work.WRITE, 1, data=b"x")
    converse(client, server, lambda data: data.replace(b"Req Frame\x40", b"Req Frame\xc0"))
    assert write.error == "connection rejected"
