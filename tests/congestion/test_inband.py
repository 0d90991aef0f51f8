"""In-band telemetry: its bytes, what switches write in them, and what reads the captures."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap

import rdmalab
from protocols.wire.codec import decode, encode
from protocols.wire.inband import HopRecord, Trailer, decode_trailer, encode_trailer
from rdmalab.analysis import analyze, check
from rdmalab.congestion import CongestionControl
from rdmalab.layers import AETH, BTH, INT, INTHop
from support.scenarios import flow, incast, scenario, star

HOPS = st.tuples(*(st.integers(1, 2**bits - 1) for bits in (16, 24, 24, 32, 32)))
FAULTS = [("drop", 3), ("duplicate", 8)]
LEAF_SPINE = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 3}


@settings(max_examples=25)
@given(st.lists(HOPS, max_size=5), st.booleans())
def test_the_codec_and_the_layer_agree(hops, echo):
    names = [field.name for field in INTHop.fields_desc]
    layer = INT(echo=echo, hops=[INTHop(**dict(zip(names, hop, strict=True))) for hop in hops])
    plain = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(
        dst="10.0.0.2", src="10.0.0.1"
    )
    plain = plain / UDP() / BTH(opcode="RC_ACKNOWLEDGE") / AETH()
    data = bytes(plain / layer)
    assert data[:-84] == bytes(plain)  # no length or CRC covers it

    packet = decode(data, False)
    read = [
        (hop.link, hop.rate_bps // 10**6, hop.queue_bytes // 16, hop.time_ns, hop.sent_bytes)
        for hop in packet.telemetry.hops
    ]
    assert (read, packet.telemetry.is_echo, packet.size) == (hops, echo, len(data))
    assert encode(packet) == data == bytes(Ether(data))
    assert [hop.sent_bytes for hop in Ether(data)[INT].hops] == [hop[4] for hop in hops]


def test_the_bytes_are_as_documented():
    data = encode_trailer(Trailer(2, [HopRecord(7, 100 * 10**9, 4096, 2**32 + 5, 6)], True))
    assert (
        data.hex() == "494e 82 01 0007 0186a0 000100 00000005 00000006".replace(" ", "") + "00" * 16
    )
    for broken in (data[:-1], data + b"\0", b"\0" + data[1:], data[:3] + b"\3" + data[4:], b"IN"):
        assert decode_trailer(broken) is None


def test_a_full_trailer_keeps_the_longest_queues():
    trailer = Trailer(2, [], False)
    for link, queue in enumerate([160, 16, 320, 0]):
        trailer.add(HopRecord(link, 10**9, queue, 0, 0))
    assert [hop.link for hop in trailer.hops] == [0, 2]


def test_a_switch_reports_its_own_port():
    class Listener(CongestionControl):
        def on_telemetry(self, now_ns, hops):
            heard.extend(hops)

    heard = []
    document = scenario(star(3), incast(2, 20 * 4096, op="send"))
    result = rdmalab.run(document, fabric="roce-pfc", congestion=Listener)
    heard.sort(key=lambda hop: hop.time_ns)
    assert len(heard) == 40
    assert {hop.rate_bps for hop in heard} == {100 * 10**9}
    on_the_cable = 4096 + 82 + 20
    assert heard[-1].sent_bytes - heard[0].sent_bytes == 39 * on_the_cable
    assert heard[-1].time_ns - heard[0].time_ns == pytest.approx(39 * on_the_cable * 0.08, abs=1)
    deepest = max(hop.queue_bytes for hop in heard)
    assert deepest == pytest.approx(result.congested_ports[0].peak_queue_bytes, abs=4200)


@pytest.mark.parametrize("algorithm", ["hpcc", "dctcp"])
def test_captures_analyse_and_pass_check(algorithm, tmp_path):
    faults = [{"kind": kind, "link": ["h1", "leaf0"], "nth": [nth]} for kind, nth in FAULTS]
    tables = {"congestion": {"algorithm": algorithm}, "ecn": {"kmin": "10KB"}, "faults": faults}
    document = scenario(LEAF_SPINE, incast(4, "60KB"), flow(0, op="send"), **tables)
    result = rdmalab.run(document, capture="all", out=tmp_path)
    assert result.verdict == "complete"
    captures = sorted(tmp_path.glob("captures/*"))
    assert check(captures).violations == []
    analysis = analyze(captures)
    assert sum(each.retransmitted for each in analysis.connections) == result.totals.retransmitted
    if algorithm == "hpcc":
        frames = [each for each in rdpcap(str(tmp_path / "captures/h0.pcapng")) if BTH in each]
        assert {len(each[INT].hops) for each in frames if each[BTH].opcode != 0x81} >= {1, 3}
