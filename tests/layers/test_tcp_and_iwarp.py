"""The fast codecs against the Scapy layers, and the layers against Linux's soft-iWARP."""

from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import rdpcap

from protocols.wire.codec import decode, encode
from protocols.wire.packet import MalformedPacketError
from protocols.wire.tcp import iwarp
from protocols.wire.tcp.codec import decode_options, decode_segment
from protocols.wire.tcp.segment import Options, TcpPath, TcpSegment
from rdmalab.layers import (
    DDP,
    MPA,
    RDMAP,
    DDPTagged,
    DDPUntagged,
    MPAReply,
    MPARequest,
    RDMAPReadRequest,
)
from support.crafting import bits
from support.environment import DATA

RECORDING = DATA / "linux-rdma/siw_crc_rping.pcap"
quickly = settings(max_examples=60)


@st.composite
def segments(draw):
    """Ours, and the same in Scapy's layers."""
    size = draw(st.sampled_from([4, 16]))
    src_ip, dst_ip = (draw(st.binary(min_size=size, max_size=size)) for _ in range(2))
    sport, dport, window = (draw(bits(16)) for _ in range(3))
    dscp, ecn, vlan = draw(bits(6)), draw(bits(2)), draw(st.just(-1) | bits(12))
    flags, seq, ack, payload = draw(bits(8)), draw(bits(32)), draw(bits(32)), draw(st.binary())
    options, listed, nop = Options(), [], ("NOP", None)
    if draw(st.booleans()):
        options.mss, options.window_scale, options.sack_permitted = window, dscp % 15, True
        listed = [("MSS", window), nop, nop, ("SAckOK", b""), nop, ("WScale", dscp % 15)]
    elif blocks := draw(st.integers(0, 4)):
        options.sack_edges = [draw(bits(32)) for _ in range(2 * blocks)]
        listed = [nop, nop, ("SAck", tuple(options.sack_edges))]
    ends = {"src_ip": src_ip, "dst_ip": dst_ip, "src_port": sport, "dst_port": dport}
    path = TcpPath(src=0x0200_0000_0001, dst=0x0200_0000_0002, dscp=dscp, vlan=vlan, **ends)
    segment = TcpSegment(path, flags, seq, ack, window, payload, options)
    segment.ecn = ecn

    frame = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    if vlan >= 0:
        frame /= Dot1Q(vlan=vlan, prio=dscp >> 3)
    hosts, tos = {"src": str(ip_address(src_ip)), "dst": str(ip_address(dst_ip))}, dscp << 2 | ecn
    frame /= IP(tos=tos, id=0, flags="DF", **hosts) if size == 4 else IPv6(tc=tos, **hosts)
    frame /= TCP(
        sport=sport, dport=dport, seq=seq, ack=ack, flags=flags, window=window, options=listed
    )
    return segment, bytes(frame / payload).ljust(60, b"\0")


@given(segments())
@quickly
def test_a_segment_has_scapys_bytes_and_looks_the_same_to_a_switch(both):
    segment, data = both
    assert encode(segment) == data
    frame = decode(data, False)
    for name in ("kind", "size", "dst", "lane", "ecn", "entropy"):
        assert getattr(frame, name) == getattr(segment, name)
    assert encode(decode_segment(frame)) == data


@given(segments(), st.data())
@quickly
def test_any_flipped_bit_of_a_segment_is_noticed(both, data):
    segment, original = both
    start = segment.path.fixed_bytes - 20
    size = 20 + segment.options.size() + len(segment.payload)
    damaged = bytearray(original)
    damaged[start + data.draw(st.integers(0, size - 1))] ^= 1 << data.draw(bits(3))
    with pytest.raises(MalformedPacketError):
        decode_segment(decode(bytes(damaged), False))


@given(st.binary(max_size=40))
@quickly
def test_options_are_read_past_those_unknown_and_up_to_any_rubbish(rubbish):
    timestamps = bytes.fromhex("080a 00000001 00000002")
    options = decode_options(timestamps + bytes.fromhex("01 0402") + rubbish)
    assert options.sack_permitted and len(options.sack_edges) % 2 == 0


@given(bits(3), st.booleans(), bits(32), bits(64), bits(32), st.binary(max_size=40))
@quickly
def test_an_fpdu_has_the_layers_bytes(opcode, last, stag, offset, msn, payload):
    tagged = opcode in (0, 2)
    segment = iwarp.DdpSegment(opcode, last, offset if tagged else offset >> 32, payload)
    segment.stag = stag
    if tagged:
        buffer = DDPTagged(stag=stag, offset=offset)
    else:
        segment.queue, segment.msn = opcode % 3, msn
        buffer = DDPUntagged(invalidate_stag=stag, queue=opcode % 3, msn=msn, offset=offset >> 32)
    data = bytes(MPA() / DDP(last=last) / RDMAP(opcode=opcode) / buffer / payload)
    assert iwarp.encode_fpdu(segment) == data
    assert iwarp.fpdu_size(data, 0) == len(data)
    assert iwarp.encode_fpdu(iwarp.decode_fpdu(data)) == data


def test_the_greetings_have_the_layers_bytes():
    assert iwarp.greeting(iwarp.REQUEST_KEY, iwarp.USE_CRC) == bytes(MPARequest())
    assert iwarp.greeting(iwarp.REPLY_KEY, iwarp.REJECTED) == bytes(MPAReply(use_crc=0, rejected=1))


def test_linuxs_fpdus_are_dissected_and_rebuilt_with_their_crcs():
    frames = rdpcap(str(RECORDING))
    assert frames[3][MPARequest].revision == frames[5][MPAReply].revision == 2
    fpdus = [frame[MPA] for frame in frames if MPA in frame]
    assert sorted(fpdu[RDMAP].opcode for fpdu in fpdus) == [0] * 3 + [1] * 3 + [2] * 3 + [3] * 12
    assert fpdus[1][RDMAPReadRequest].size == 64
    for fpdu in fpdus:
        data = fpdu.original
        assert bytes(fpdu) == data
        fpdu.length = fpdu.pad = fpdu.crc = None
        assert bytes(fpdu) == data == iwarp.encode_fpdu(iwarp.decode_fpdu(data))
