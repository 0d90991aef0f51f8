"""Our responder, fed the requests that Linux Soft-RoCE's responder received."""

import pytest

from protocols.randomness import Random
from protocols.transport.infiniband import states
from protocols.transport.infiniband.context import Context
from protocols.transport.infiniband.queue_pair import QueuePair
from protocols.transport.memory import REMOTE_READ, ProtectionDomain, Region
from protocols.transport.work import RECEIVE, WorkRequest
from protocols.wire.codec import decode
from protocols.wire.opcodes import RC
from protocols.wire.packet import Path
from support.captures import linux_frames

CLIENT, SERVER = 1, 2
BOTH_ASK = [
    "rc_pingpong",
    "rc_pingpong_ipv6",
    "rc_pingpong_vlan",
    "rc_pingpong_spurious_timeout",
    "rping",
]
CLIENT_ASKS = [
    "atomic_cmp_swap",
    "atomic_fetch_add",
    "psn_wrap",
    "read_bw",
    "read_drop_response.at_server",
    "remote_access_error",
    "retry_exceeded.at_server",
    "rnr_nak",
    "send_imm_padded",
    "write_bw",
    "write_drop_last.at_server",
    "write_drop_mid.at_server",
]


def rc_packets(name):
    frames = linux_frames(name)
    packets = [decode(frame, infiniband=False) for frame in frames]
    return [packet for packet in packets if getattr(packet, "opcode", 0xFF) < 0x20]


def is_response(packet):
    return 0x0D <= packet.opcode <= 0x12


def responder_for(name, requests):
    """As the recorded program had it: MTU 1024, and its memory under the keys that were used."""
    memory = ProtectionDomain()
    for rkey in {packet.rkey for packet in requests if packet.rkey}:
        start = min(packet.address for packet in requests if packet.rkey == rkey)
        access = REMOTE_READ if name == "remote_access_error" else 7
        memory.register(Region(start, 2**20, rkey, access, bytearray(2**20)))
    path = requests[0].path
    queue_pair = QueuePair(RC, requests[0].dest_qp, memory)
    queue_pair.move_to(states.INIT)
    queue_pair.connect(
        Context(
            path=Path(path.framing, path.dst, path.src, src_ip=path.dst_ip, dst_ip=path.src_ip),
            lane=0,
            remote_qp=2,
            send_psn=0,
            receive_psn=requests[0].psn,
            mtu=1024,
            ack_every=1,
            ack_timeout=1,
            retry_count=7,
            timer_noise=Random(1, "unused"),
            rnr_timer_code=26,
        )
    )
    return queue_pair


def summary(packet):
    has_aeth = packet.opcode != 0x0E
    return (
        packet.opcode,
        packet.psn,
        packet.payload_length,
        has_aeth and (packet.syndrome, packet.msn),
    )


@pytest.mark.parametrize(
    ("name", "host"),
    [(name, SERVER) for name in BOTH_ASK + CLIENT_ASKS] + [(name, CLIENT) for name in BOTH_ASK],
)
def test_the_same_answers_as_linux(name, host):
    packets = rc_packets(name)
    requests = [p for p in packets if p.path.dst & 0xFF == host and not is_response(p)]
    linux = [p for p in packets if p.path.src & 0xFF == host and is_response(p)]
    queue_pair = responder_for(name, requests)
    receiver, ours = queue_pair.receiver, []
    # In rnr_nak the program posts its receives late: after the attempts that Linux refused.
    refusals = sum(packet.syndrome >> 5 == 1 for packet in linux)

    for packet in requests:
        starts_send = packet.opcode in (0x00, 0x04, 0x05)
        if starts_send and sum(answer.syndrome >> 5 == 1 for answer in ours) == refusals:
            queue_pair.post(WorkRequest(RECEIVE, 4096))
        queue_pair.on_packet(packet, 0)
        while receiver.acknowledgement or receiver.ready_at() == 0:
            answer, receiver.acknowledgement = receiver.acknowledgement, None
            ours.append(answer or receiver.next_packet())

    assert linux
    assert [summary(packet) for packet in ours] == [summary(packet) for packet in linux]
