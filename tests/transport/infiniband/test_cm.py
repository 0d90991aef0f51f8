import random
from dataclasses import replace
from ipaddress import ip_address

from hypothesis import given
from hypothesis import strategies as st

from protocols.clock import NEVER
from protocols.randomness import Random
from protocols.transport.infiniband.cm import Address, ConnectionManager, State
from protocols.wire.codec import decode
from protocols.wire.infiniband.cm import Kind, Message, Offer, Rejection, Request
from support.captures import linux_frames


def recorded_mads(name):
    frames = linux_frames(name)
    packets = [decode(frame, infiniband=False) for frame in frames]
    return [packet.payload for packet in packets if getattr(packet, "dest_qp", 0) == 1]


def test_linuxs_request_and_reply_are_read_as_tshark_reads_them():
    request, reply = (Message.unpack(mad) for mad in recorded_mads("rping")[:2])
    asked, offer = Request.unpack(request.body), Offer.unpack(reply.body)
    assert (asked.offer.queue_pair, asked.offer.psn, asked.mtu) == (0x14, 0x1264C6, 1024)
    assert (str(ip_address(asked.target.ip)), asked.target.port) == ("192.0.2.2", 7174)
    assert (offer.queue_pair, offer.psn, offer.max_reads) == (0x14, 0x2F0BD6, 1)
    assert Request.unpack(asked.pack()) == asked
    assert Offer.unpack(offer.pack()) == offer


def test_with_no_listener_we_send_the_very_rej_that_linux_sent():
    request, rejection = recorded_mads("cm_reject")
    manager = ConnectionManager(10, Random(1, "ids"))
    manager.on_datagram(1, request, bytes(4))
    ours = Message.unpack(manager.outbox[0][1])
    assert replace(ours, local_id=0).pack() == rejection  # Linux has no id for it


@given(loss=st.sampled_from([0, 0.3, 1]), accepts=st.booleans(), seed=st.integers(0, 2**32))
def test_both_ends_agree_through_loss_and_duplication(loss, accepts, seed):
    dice, now, sent = random.Random(seed), 0, []
    client, server = (ConnectionManager(10, Random(seed, name)) for name in ("client", "server"))
    request = Request.unpack(Message.unpack(recorded_mads("cm_reject")[0]).body)
    server.listening_ports.add(request.target.port)
    requested = []

    def settle():
        nonlocal now
        while client.outbox or server.outbox or min(client.deadline, server.deadline) != NEVER:
            if not client.outbox and not server.outbox:
                now = min(client.deadline, server.deadline)
                client.on_deadline(now), server.on_deadline(now)
            for link, source, target in ((1, client, server), (2, server, client)):
                while source.outbox:
                    mad = source.outbox.pop(0)[1]
                    sent.append(Message.unpack(mad).kind)
                    for _ in range(0 if dice.random() < loss else 1 + (dice.random() < loss)):
                        target.on_datagram(link, mad, bytes(4))
                while server.changed:
                    if (connection := server.changed.pop(0)).state is State.REQUESTED:
                        requested.append(connection)
                        if accepts:
                            server.accept(connection, request.offer, now)
                        else:
                            server.reject(connection, Rejection(28, b"no"))

    connection = client.connect(Address(2, bytes(4)), request, now)
    settle()
    if loss == 1:
        assert (connection.state, sent) == (State.TIMED_OUT, [Kind.REQ] * 16)
        return
    (passive,) = requested
    assert connection.state is passive.state is (State.ESTABLISHED if accepts else State.REJECTED)
    client.disconnect(connection, now)
    settle()
    assert connection.state is passive.state is (State.CLOSED if accepts else State.REJECTED)
    if not loss:
        assert sent == ([0x10, 0x13, 0x14, 0x15, 0x16] if accepts else [0x10, 0x12])
