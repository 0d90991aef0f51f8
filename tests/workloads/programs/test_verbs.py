import random

import pytest
import trio

import rdmalab
from support.scenarios import WIRES, drop, scenario, star
from support.tshark import tshark_numbers, tshark_rows


def run(client, server, fabric="roce", faults=(), out=None, **tables):
    document = scenario(star(3), faults=faults, **tables)
    return rdmalab.run(document, fabric=fabric, programs={"h0": client, "h1": server}, out=out)


def values(result):
    assert result.verdict == "complete", result.reason
    return [program.value for program in result.programs]


async def offer_memory(host):
    memory = host.register(200_000, access="rw")
    queue_pair = await host.accept(data=memory.remote.pack())
    await queue_pair.wait_disconnected()
    return memory.buffer.hex()


@pytest.mark.parametrize("fabric", WIRES)
@pytest.mark.parametrize("recovery", ["go-back-n", "selective-repeat"])
def test_memory_arrives_intact_through_every_fault(fabric, recovery):
    data = random.Random(1).randbytes(200_000)

    async def client(host):
        queue_pair = await host.connect("h1")
        remote = rdmalab.RemoteMemory.unpack(queue_pair.peer_data)
        await queue_pair.write(data, remote)
        copy = await queue_pair.read(remote)
        await queue_pair.disconnect()
        return copy.hex()

    chance = {"link": ["h0", "s0"], "both_ways": True, "match": "any", "probability": 0.03}
    faults = [{"kind": kind, **chance} for kind in ("drop", "corrupt", "duplicate")]
    faults.append({"kind": "delay", "by": "5us", **chance})
    result = run(client, offer_memory, fabric, faults, nic={"recovery": recovery})
    assert values(result) == [data.hex()] * 2
    assert result.totals.drops > result.totals.crc_errors > 0


@pytest.mark.parametrize(
    ("fabric", "keys"), [("infiniband", {}), ("roce", {"vlan": 5}), ("roce", {"ip_version": 6})]
)
@pytest.mark.sample(3)
def test_tshark_reads_our_connection_management(fabric, keys, tmp_path):
    async def client(host):
        queue_pair = await host.connect("h1", data=b"hi")
        await queue_pair.disconnect()
        return [queue_pair.number, queue_pair.first_psn]

    async def server(host):
        queue_pair = await host.accept()
        await queue_pair.wait_disconnected()
        return [queue_pair.number, queue_pair.first_psn, queue_pair.peer, queue_pair.peer_data[:3]]

    document = scenario(star(2), fabric=keys)
    result = rdmalab.run(
        document, fabric=fabric, programs={"h0": client, "h1": server}, out=tmp_path
    )
    near, far = values(result)
    assert far[2:] == ["h0", "hi\0"]
    path, cm = tmp_path / "captures/h0.pcapng", "infiniband.cm"
    kinds = tshark_numbers(path, "infiniband.mad.mgmtclass == 7", "infiniband.mad.attributeid")
    assert kinds == [(0x10,), (0x13,), (0x14,), (0x15,), (0x16,)]
    fields = [f"{cm}.req.{name}" for name in ("localqpn", "startpsn", "serviceid.dport", "pppmtu")]
    assert tshark_numbers(path, fields[0], *fields) == [(*near, 7471, 5)]
    fields = [f"{cm}.rep.localqpn", f"{cm}.rep.startpsn"]
    assert tshark_numbers(path, fields[0], *fields) == [tuple(far[:2])]
    assert tshark_rows(path, "_ws.malformed", "frame.number") == []
    arp = tshark_rows(path, "arp", "arp.opcode", "arp.src.proto_ipv4", "arp.src.hw_mac", "vlan.id")
    asked = [
        ["1", "10.0.0.1", "02:00:00:00:00:01", "5"],
        ["2", "10.0.0.2", "02:00:00:00:00:02", "5"],
    ]
    assert arp == (asked if "vlan" in keys else [])


@pytest.mark.parametrize("fabric", WIRES)
def test_connecting_fails_in_three_ways(fabric):
    async def client(host):
        outcomes = []
        for peer, port in (("h1", 7471), ("h2", 7471), ("10.9.9.9", 7471)):
            try:
                await host.connect(peer, port, data=b"let me in")
            except rdmalab.RdmaError as error:
                outcomes.append([error.status, error.data[:4], str(error).rpartition(": ")[2]])
        return outcomes

    async def server(host):
        request = await host.next_request()
        request.reject(data=b"busy")
        return [request.peer, request.data.rstrip(b"\0")]

    assert values(run(client, server, fabric)) == [
        [
            ["rejected", "busy", "the program there refused"],
            ["rejected", "\0\0\0\0", "nothing listens on that port"],
            ["unreachable", "", "the address of 10.9.9.9 could not be resolved"],
        ],
        ["h0", "let me in"],
    ]


@pytest.mark.parametrize("lost", [1, 2, 3, 4, 5])
def test_any_one_cm_message_may_be_lost(lost):
    async def client(host):
        queue_pair = await host.connect("h1")
        await queue_pair.send(b"ping")
        await queue_pair.disconnect()

    async def server(host):
        request = await host.next_request()
        message, spare = (request.queue_pair.post_receive() for _ in range(2))
        await (await request.accept()).wait_disconnected()
        await trio.sleep(1e-5)
        return [message.data, spare.error]

    result = run(client, server, faults=[drop("h0", "s0", match="cm", both_ways=True, nth=lost)])
    assert (values(result), result.totals.drops) == ([None, ["ping", "flushed"]], 1)


def test_completions_are_polled_in_order():
    async def client(host):
        queue_pair = await host.connect("h1")
        remote = rdmalab.RemoteMemory.unpack(queue_pair.peer_data)
        posted = [queue_pair.post_write(b"abc", remote), queue_pair.post_read(remote, 4)]
        posted += [queue_pair.post_write(b"x", remote), queue_pair.post_write(b"y", remote)]
        assert queue_pair.poll() == []
        assert await queue_pair.next_completion() is posted[0]
        await posted[3].wait()
        assert queue_pair.poll() == posted[1:3]
        await queue_pair.disconnect()
        return posted[1].data

    assert values(run(client, offer_memory))[0][1:] == "bc\0"


def test_a_remote_access_error_is_raised_and_fails_the_run():
    async def client(host):
        queue_pair = await host.connect("h1")
        with pytest.raises(rdmalab.RdmaError) as raised:
            await queue_pair.fetch_add(rdmalab.RemoteMemory.unpack(queue_pair.peer_data), 1)
        with pytest.raises(rdmalab.RdmaError, match="flushed"):
            await queue_pair.send(b"")
        await queue_pair.disconnect()
        return [raised.value.status, queue_pair.state]

    result = run(client, offer_memory)
    assert result.programs[0].value == ["remote access error", "ERR"]
    assert result.verdict == "failed"
    assert "client on h0 failed with remote access error: fetch_add" in result.reason


def test_deregistered_memory_is_refused():
    async def client(host):
        queue_pair = await host.connect("h1")
        await queue_pair.read(rdmalab.RemoteMemory.unpack(queue_pair.peer_data))

    async def server(host):
        memory = host.register(b"secret")
        memory.deregister()
        await host.accept(data=memory.remote.pack())

    assert "remote access error" in run(client, server).programs[0].error


@pytest.mark.parametrize("fabric", WIRES)
def test_endless_rnr_retry_is_receiver_not_ready_and_the_run_ends(fabric):
    async def client(host):
        await (await host.connect("h1")).send(b"anyone?")

    async def server(host):
        await host.accept()

    result = run(client, server, fabric, run={"stall_after": "10ms"})
    assert (result.verdict, result.totals.drops, result.totals.timeouts) == ("stalled", 0, 0)
    assert "receiver not ready" in result.reason
    assert result.totals.rnr_naks == 10_000 // 644 + 1  # the timer, and a round trip


@pytest.mark.parametrize("fabric", WIRES)
def test_uc_loses_a_message_and_carries_on(fabric):
    async def client(host):
        queue_pair = await host.connect("h1", queue_pair=host.queue_pair("uc"))
        with pytest.raises(ValueError, match="UC has no read"):
            queue_pair.post_read(rdmalab.RemoteMemory(0, 0, 8))
        for number in range(3):
            await queue_pair.send(bytes([number]) * 10_000, immediate=number)

    async def server(host):
        request = await host.next_request()
        posted = [request.queue_pair.post_receive() for _ in range(2)]
        await request.accept()
        await posted[1].wait()
        return [[each.immediate, each.size, each.data.count(each.immediate)] for each in posted]

    result = run(client, server, fabric, [drop("h0", "s0", nth=5)])
    assert values(result)[1] == [[0, 10_000, 10_000], [2, 10_000, 10_000]]
    assert {each.cause: each.packets for each in result.drops} == {"fault": 1, "broken-message": 1}


@pytest.mark.parametrize("fabric", WIRES)
def test_ud_answers_its_source_and_drops_a_wrong_qkey(fabric):
    async def client(host):
        queue_pair, stranger = host.queue_pair("ud"), host.queue_pair("ud", qkey=5)
        answer = queue_pair.post_receive()
        await stranger.send_to(b"wrong", "h1", 50)
        await queue_pair.send_to(b"ping", "h1", 50, immediate=9)
        return (await answer.wait()).data

    async def server(host):
        queue_pair = host.queue_pair("ud")
        message = await queue_pair.receive()
        await queue_pair.send_to(message.data.upper(), *message.source)
        return [message.source, message.immediate]

    result = run(client, server, fabric, nic={"first_qp": 50})
    assert values(result) == ["PING", [["h0", 50], 9]]
    assert [each.cause for each in result.drops] == ["bad-qkey"]


def test_queue_pairs_can_be_connected_by_hand():
    async def end(host):
        queue_pair = host.queue_pair()
        with pytest.raises(RuntimeError, match="state INIT"):
            queue_pair.post_send(b"too soon")
        message = queue_pair.post_receive()
        await queue_pair.connect("h1" if host.name == "h0" else "h0", 50, 7, mtu=256)
        await queue_pair.send(host.name.encode() * 256)
        return (await message.wait()).data[:2]

    result = run(end, end, nic={"first_qp": 50, "first_psn": 7})
    assert (values(result), result.totals.data_packets) == (["h1", "h0"], 4)


def test_receives_keep_their_order_through_the_match_latency():
    async def sender(host):
        queue_pair = await host.connect("h1")
        await queue_pair.send(b"first")
        await queue_pair.disconnect()

    async def receiver(host):
        request = await host.next_request()
        posted = [request.queue_pair.post_receive() for _ in range(8)]
        queue_pair = await request.accept()
        return [posted.index(await queue_pair.next_completion()) for _ in posted]

    document = scenario(star(2), fabric={"profile": "cluster-2015"})
    result = rdmalab.run(document, programs={"h0": sender, "h1": receiver})
    assert result.programs[1].value == list(range(8))
