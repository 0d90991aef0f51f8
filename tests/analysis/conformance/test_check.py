"""A planted violation of each rule, and traffic that only looks like one."""

from pathlib import Path
from typing import get_args

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

from rdmalab.analysis import check
from rdmalab.analysis.conformance.breach import Rule
from rdmalab.layers import BTH, LRH, FlowControl
from support.environment import DATA, REPOSITORY, reference

SEND_FIRST, SEND_MIDDLE, SEND_LAST = 0x00, 0x01, 0x02
WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY = 0x06, 0x07, 0x08, 0x0A
READ_FIRST, READ_LAST, READ_ONLY = 0x0D, 0x0F, 0x10
FLUSH = 0x1C


def roce(transport, udp=None):
    ether = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    return bytes(
        ether / IP(src="10.0.0.1", dst="10.0.0.2", tos=26 << 2) / (udp or UDP()) / transport
    )


def native(psn, **lrh):
    """1,050 bytes, which are 17 blocks."""
    return 21, 0, bytes(LRH(slid=1, dlid=2, **lrh) / BTH(dqpn=9, psn=psn) / bytes(1024))


def credit(card_input, **fields):
    return 25, card_input, bytes(FlowControl(**fields))


def credited(blocks):
    return [credit(0, fctbs=4090), credit(1, fccl=(4090 + blocks) % 4096)]


def infiniband(wire, records):
    timed = [wire.erf(1000 * n, data, *head) for n, (*head, data) in enumerate(records)]
    return wire.file("link.erf", timed)


def acknowledged(wire, msns):
    pairs = [(wire.send(psn), wire.ack(psn, msn=msn)) for psn, msn in enumerate(msns)]
    return [frame for pair in pairs for frame in pair]


# The rule, the frame that breaks it, and the frames.
PLANTED = {
    "a flipped bit": ("icrc", 2, lambda w: [w.send(1), w.send(2)[:99] + b"!" + w.send(2)[100:]]),
    "a wrong VCRC": ("vcrc", 2, lambda w: [native(1), native(2, vcrc=1)]),
    "a wrong LPCRC": ("lpcrc", 2, lambda w: [credit(0), credit(1, lpcrc=1)]),
    "no room for the RETH": ("packet-length", 1, lambda w: [w.send(1, WRITE_ONLY, payload=4)]),
    "UDP against IP": ("packet-length", 1, lambda w: [roce(BTH() / b"abcd", UDP(len=99))]),
    "an ACK with a payload": ("packet-length", 2, lambda w: [w.send(1), w.ack(1, payload=4)]),
    "no padding": ("padding", 1, lambda w: [roce(BTH(padcount=0) / b"abc")]),
    "the wrong padding": ("padding", 1, lambda w: [roce(BTH(padcount=2) / b"abc")]),
    "a short MIDDLE": (
        "payload-size",
        3,
        lambda w: [w.send(1, SEND_FIRST), w.send(2, SEND_MIDDLE), w.send(3, SEND_MIDDLE, 512)],
    ),
    "beyond the MTU": ("payload-size", 2, lambda w: [w.send(1, SEND_FIRST), w.send(2, 2, 1028)]),
    "an empty LAST": ("payload-size", 2, lambda w: [w.send(1, SEND_FIRST), w.send(2, 2, 0)]),
    "MIDDLE without FIRST": ("opcode-order", 2, lambda w: [w.send(1), w.send(2, SEND_MIDDLE)]),
    "FIRST twice": ("opcode-order", 2, lambda w: [w.send(n, SEND_FIRST) for n in (0xFFFFFF, 0)]),
    "a SEND ends as a WRITE": (
        "opcode-order",
        2,
        lambda w: [w.send(1, SEND_FIRST), w.send(2, WRITE_LAST)],
    ),
    "a READ begins twice": (
        "opcode-order",
        3,
        lambda w: [w.read(1, 3072), w.response(1, READ_FIRST), w.response(2, READ_FIRST)],
    ),
    "a WRITE longer than its RETH": ("reth-length", 1, lambda w: [w.write(1, WRITE_ONLY, 1000)]),
    "a WRITE that ends early": (
        "reth-length",
        2,
        lambda w: [w.write(1, WRITE_FIRST, 4096), w.send(2, WRITE_LAST)],
    ),
    "a WRITE that runs over": (
        "reth-length",
        2,
        lambda w: [w.write(1, WRITE_FIRST, 2048), w.send(2, WRITE_MIDDLE), w.send(3, WRITE_LAST)],
    ),
    "a short READ": ("reth-length", 2, lambda w: [w.read(1, 2000), w.response(1, READ_ONLY)]),
    "a READ that ends early": (
        "reth-length",
        3,
        lambda w: [w.read(1, 4096), w.response(1, READ_FIRST), w.response(2, READ_LAST)],
    ),
    "an ACK of nothing": ("ack-unsent", 2, lambda w: [w.send(1), w.ack(2)]),
    "an ACK long before its packet": (
        "ack-unsent",
        2,
        lambda w: [w.send(1), w.ack(2), *[w.pause(0)] * 10, w.send(2)],
    ),
    "an ACK of a PSN far away": (
        "ack-unsent",
        3,
        lambda w: [w.send(1), w.ack(1, msn=1), w.ack(900_000, msn=2)],
    ),
    "a reserved syndrome": ("reserved-code", 2, lambda w: [w.send(1), w.ack(1, 0x45)]),
    "a reserved NAK code": ("reserved-code", 2, lambda w: [w.send(1), w.ack(1, 0x67)]),
    "an MSN that goes back": ("msn", 4, lambda w: acknowledged(w, [7, 6])),
    "an MSN that stands still": ("msn", 6, lambda w: acknowledged(w, [1, 1, 1, 1])),
    "an MSN that runs ahead": ("msn", 6, lambda w: acknowledged(w, [2, 4, 6, 8])),
    "an atomic executed twice": (
        "duplicate-atomic",
        4,
        lambda w: [w.fetch_add(1), w.atomic_ack(1, 5), w.fetch_add(1), w.atomic_ack(1, 2**63 + 6)],
    ),
    "a FLUSH without its RETH": ("packet-length", 1, lambda w: [w.send(1, FLUSH, payload=4)]),
    "one block short": ("no-credit", 4, lambda w: [*credited(33), native(1), native(2)]),
    "deaf to a pause": (
        "paused",
        4,
        lambda w: [roce(BTH(psn=1)), w.pause(65535, mac=2), roce(BTH(psn=2)), roce(BTH(psn=3))],
    ),
}

INNOCENT = {
    "a start and an end in mid-message": lambda w: [
        w.ack(3),
        w.send(5, WRITE_LAST),
        w.write(6, WRITE_FIRST, 9999),
    ],
    "a gap in the capture": lambda w: [
        w.write(1, WRITE_FIRST, 4096),
        w.ack(3),
        w.send(4, WRITE_LAST),
        w.send(6, SEND_LAST),
    ],
    "an ACK stamped 30 us before its request": lambda w: [
        w.send(1),
        w.ack(2, msn=2),
        *[w.pause(0)] * 2,
        w.send(2),
    ],
    "a last request that the sniffer missed": lambda w: [w.send(1), w.ack(2, msn=2)],
    "an MSN that wraps": lambda w: acknowledged(w, [2**24 - 2, 2**24 - 1, 0, 1]),
    "an atomic answered again": lambda w: [w.fetch_add(1), w.atomic_ack(1, 5)] * 2,
    "a FLUSH": lambda w: [
        w.send(1),
        w.roce(1, 2, 20, FLUSH, 2, bytes(16) + (9999).to_bytes(4)),
        w.roce(2, 1, 10, READ_ONLY, 2, b"\x1f\0\0\2"),
    ],
    "a pause stamped 30 us early": lambda w: [
        w.pause(65535, 2),
        *(roce(BTH(psn=n)) for n in range(3)),
        *[w.pause(0, 1)] * 4,
        roce(BTH(psn=3)),
    ],
    "go-back-N": lambda w: [w.send(1, SEND_FIRST), w.send(2, SEND_LAST), w.ack(1, 0x60)] * 2,
    "payloads of 0 to 4 bytes": lambda w: [w.send(size, payload=size) for size in range(5)],
    "just enough credit": lambda w: [*credited(34), native(1), native(2)],
    "credit that comes in time": lambda w: [
        *credited(17),
        native(1),
        credit(1, fccl=28),
        native(2),
    ],
    "another priority": lambda w: [w.pause(65535, 2, 4), *(roce(BTH(psn=n)) for n in range(3))],
    "the pausing end": lambda w: [w.pause(65535, 1), *(roce(BTH(psn=n)) for n in range(3))],
    "a lifted pause": lambda w: [w.pause(65535, 2), w.pause(0, 2), roce(BTH(psn=1))],
    "a pause that ran out": lambda w: [w.pause(100, 2), *(roce(BTH(psn=n)) for n in range(3))],
}


def capture(wire, build):
    frames = build(wire)
    return infiniband(wire, frames) if isinstance(frames[0], tuple) else wire.in_turn(frames)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_violation_is_named_with_its_rule_and_frame_and_nothing_else_is(wire, name):
    rule, frame, build = PLANTED[name]
    result = check(capture(wire, build))
    assert [(each.rule, each.frame) for each in result.violations] == [(rule, frame)]
    assert (result.passed, result.counts) == (False, {rule: 1})


@pytest.mark.parametrize("name", INNOCENT)
def test_innocent_traffic_passes(wire, name):
    assert check(capture(wire, INNOCENT[name])).violations == []


def test_the_grace_after_a_pause_is_a_setting(wire):
    path = capture(wire, PLANTED["deaf to a pause"][2])
    assert check(path, pause_grace_ns=20_000).passed
    assert check(path, pause_grace_ns=1000).counts == {"paused": 2}


def test_a_flood_of_violations_is_counted_but_not_all_listed(wire):
    result = check(wire.in_turn(wire.send(psn, SEND_FIRST) for psn in range(301)))
    assert (result.counts, len(result.violations)) == ({"opcode-order": 300}, 100)


def test_what_could_not_be_checked_is_said(wire):
    assert "Credits are not checked" in check(infiniband(wire, [native(1)])).not_checked[0]
    assert "ICRC of 1 packet" in check(wire.in_turn([wire.send(1)], snap=64)).not_checked[0]


def test_the_bundled_linux_captures_pass():
    assert all(check(path).passed for path in (DATA / "linux-rdma").glob("*.pcap"))


@pytest.mark.parametrize("folder", ["linux-rdma", "public/captures"])
def test_every_real_capture_passes(folder):
    results = {path.name: check(path) for path in reference(folder).glob("*.pcap")}
    assert {name: each.counts for name, each in results.items() if not each.passed} == {}
    assert sum(each.rdma_packets for each in results.values()) > 1000


def test_every_rule_has_a_planted_violation():
    files = [*Path(__file__).parent.glob("test_*.py"), REPOSITORY / "tests/conform/test_check.py"]
    here = "".join(path.read_text() for path in files)
    assert [rule for rule in get_args(Rule) if f'"{rule}"' not in here] == []
