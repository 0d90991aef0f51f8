"""UET's and SRD's layers: against the public files, literal bytes, and the fast codec."""

import zlib
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scapy.layers.inet import UDP
from scapy.layers.l2 import Dot1Q, Ether
from scapy.packet import Raw
from scapy.utils import rdpcap

from protocols.transport.work import READ, SEND, WRITE, WorkRequest
from protocols.wire.codec import decode, decode_received, encode
from protocols.wire.ethernet.frame import EthernetFrame
from protocols.wire.multipath import packets as sprayed
from protocols.wire.multipath.frames import transport_crc
from protocols.wire.multipath.packets import Envelope, Feedback, Segment
from protocols.wire.packet import NO_VLAN
from rdmalab.layers import PDS, SES, SRD, SESAtomic, SESData, SESResponse
from support.crafting import ether, from_fields, ipv4, ipv6
from support.environment import reference
from support.sprayed_pair import MTU, SprayedPair, hostile_channel


def public(name):
    return rdpcap(str(reference(f"public/captures/uet_{name}_synthetic_xdp2.pcap")))


def layers_of(packet):
    return " ".join(type(layer).__name__ for layer in packet[UDP].payload.iterpayloads())


def test_the_public_pds_file_is_read_but_for_four_headers_that_it_makes_too_short():
    packets = public("pds")
    assert [packet[PDS].type for packet in packets] == [
        *(2, 2, 13, 13, 3, 3, 14, 14),
        *(7, 8, 8, 9, 10, 12, 11, 11, 6, 4, 5),
    ]
    # docs/model/uet.md traces these: 8 bytes of CCX state for 16, and control packets a word short.
    odd = [at for at, packet in enumerate(packets, 1) if "SES" not in layers_of(packet)]
    assert odd == [12, 14, 15, 16]
    assert all(bytes(from_fields(packet)) == packet.original for packet in packets)
    opening, nscc, credit, nack = (packets[at][PDS] for at in (3, 9, 10, 12))
    assert (opening.psn, opening.psn_offset, opening.credit_target) == (0x98765432, 0x876, 0x887766)
    assert (nscc.sack_bitmap, nscc.service_time) == (0x123456789ABCDEF0, 0x99AA)
    assert (nscc.rcvd_bytes, nscc.ooo_count, credit.credit) == (0x887766, 0x8765, 0x123456)
    assert (nack.nack_code, nack.psn, nack.dpdcid) == (0x16, 0x99887766, 0x789A)


def test_the_public_ses_file_is_read_whole():
    packets = public("ses")
    assert [layers_of(packet).removeprefix("PDS ") for packet in packets] == [
        *["SES"] * 4,
        *["SES SESAtomic"] * 2,
        *("SESMedium", "SESMedium SESAtomic", "SESMedium SESAtomic"),
        *("SESSmall", "SESSmall SESAtomic", "SESSmall SESAtomic"),
        *("SESResponse", "SESData", "SESSmallData", "SES", "SESMedium"),
    ]
    assert all(bytes(from_fields(packet)) == packet.original for packet in packets)
    middle = packets[1][SES]
    assert (middle.payload_length, middle.message_offset) == (0x345, 0x77665544)
    assert (middle.job_id, middle.pid_on_fep, middle.resource_index) == (0xABCDEF, 0x678, 0x9AB)
    assert packets[5][SESAtomic].swap.hex() == "0123456789abcdeffedcba0987654321"


def test_the_crc_is_castagnolis():
    assert transport_crc(bytes(32)) == bytes.fromhex("8a9136aa")  # RFC 3720, B.4


def test_a_crafted_packet_is_dissected_as_it_was_made():
    made = ether() / ipv4() / UDP() / PDS(psn=7, retx=1) / SES(request_length=3) / b"abc"
    data = bytes(made)
    assert data[42:54].hex() == "119000000000000700000000"
    assert data[-4:] == transport_crc(data[26:-4])
    assert Ether(data).summary().endswith("PDS RUD_REQ psn=7 retx / SES WRITE length=3 / Raw")
    assert Ether(data)[Raw].load == b"abc"


def test_other_traffic_on_these_ports_stays_as_it_is():
    stranger = bytes(ether() / ipv4() / UDP(sport=5, dport=1021) / bytes(40))
    assert SRD not in Ether(stranger)
    unreliable = bytes(ether() / ipv4() / UDP() / PDS(type="UUD_REQ") / SES())
    for data in (stranger, unreliable):
        assert isinstance(decode_received(data, False), EthernetFrame)
        assert encode(decode_received(data, False)) == data


@given(st.integers(0, 0xFFFF))
def test_entropy_is_the_hash_of_the_addresses_and_ports(port):
    envelope = Envelope(4793, 1, 2, b"abcd", b"efgh")
    assert envelope.entropy(port) == zlib.crc32(b"abcdefgh" + port.to_bytes(2) + b"\x12\xb9")


def signed(offset):
    return (offset + 2**31) % 2**32 - 2**31


def sack_fields(ack):
    return {
        "psn": ack.cumulative_psn,
        "ack_psn_offset": signed(ack.psn - ack.cumulative_psn),
        "sack_psn_offset": signed(ack.sack_psn - ack.cumulative_psn),
        "sack_bitmap": ack.sack_high << 32 | ack.sack_low,
    }


def payload(segment):
    return bytes((segment.message_offset + at) % 251 + 1 for at in range(segment.payload_length))


def srd_layers(packet):
    shared = {"src_context": packet.src_context, "dst_context": packet.dst_context}
    if isinstance(packet, Feedback):
        return SRD(opcode="ACK", retx=packet.resent, **shared, **sack_fields(packet))
    shared |= {name: getattr(packet, name) for name in ("psn", "message_id", "address")}
    shared |= {"message_offset": packet.message_offset, "message_length": packet.message_length}
    flags = {"retx": packet.resent, "ackreq": packet.ack_request}
    return SRD(opcode=packet.operation, rkey=packet.key, **flags, **shared) / payload(packet)


def uet_layers(packet):
    pds = {"spdcid": packet.src_context, "retx": packet.resent, "psn": packet.psn}
    pds |= {"syn": 1} if packet.dst_context < 0 else {"dpdcid": packet.dst_context}
    if isinstance(packet, Segment):
        return uet_request(packet, pds) / payload(packet)
    if packet.purpose == sprayed.NACK:
        return PDS(type="NACK", nack_code=packet.code, marked=packet.marked, **pds)
    if packet.purpose != sprayed.ACK:
        kind = "CREDIT" if packet.purpose == sprayed.CREDIT else "CREDIT_REQ"
        pds["isrod"] = packet.ordered
        return PDS(type="CONTROL", ctl_type=kind, value=packet.credit, **pds)
    pds |= {"service_time": packet.service_time, "rcvd_bytes": packet.received, "mpr": 255}
    pds |= {"ooo_count": packet.out_of_order, "marked": packet.marked} | sack_fields(packet)
    response = SESResponse(
        message_id=packet.message_id, job_id=1, modified_length=packet.message_length
    )
    return PDS(type="ACK_CC", **pds) / (response if packet.message_id >= 0 else b"")


def uet_request(segment, pds):
    kind = ("ROD" if segment.ordered else "RUD") + ("_CC" if segment.credit_target >= 0 else "")
    pds |= {"psn_offset": segment.syn_offset, "credit_target": max(segment.credit_target, 0)}
    pds |= {"clear_psn_offset": segment.clear_offset, "ackreq": segment.ack_request}
    offset, length = segment.message_offset, segment.message_length
    ses = {"message_id": segment.message_id, "job_id": 1, "message_offset": offset}
    ses |= {"payload_length": segment.payload_length}
    if segment.operation == sprayed.READ_RESPONSE:
        semantics = SESData(read_message_id=segment.message_id, modified_length=length, **ses)
    else:
        ses |= {"som": offset == 0, "eom": segment.operation == 2 or offset + MTU >= length}
        ses |= {"buffer_offset": segment.address, "memory_key": segment.key}
        semantics = SES(opcode=segment.operation, rel=1, request_length=length, **ses)
    return PDS(type=f"{kind}_REQ", **pds) / semantics


def with_layers(packet, version, vlan):
    envelope, traffic_class = packet.envelope, packet.dscp << 2 | packet.ecn
    frame = ether(src=envelope.src.to_bytes(6).hex(":"), dst=envelope.dst.to_bytes(6).hex(":"))
    frame = frame / Dot1Q(vlan=vlan, prio=packet.lane) if vlan >= 0 else frame
    src, dst = envelope.src - 1, envelope.dst - 1
    if version == 4:
        frame /= ipv4(src=f"10.0.0.{src}", dst=f"10.0.0.{dst}", tos=traffic_class, id=0, flags="DF")
    else:
        frame /= ipv6(src=f"::{src}", dst=f"::{dst}", tc=traffic_class)
    transport = uet_layers(packet) if envelope.udp_port == 4793 else srd_layers(packet)
    whole = bytes(frame / UDP(sport=packet.port) / transport)
    if not getattr(packet, "trimmed", False):
        return whole
    frame.lastlayer().setfieldval("proto" if version == 4 else "nh", 17)
    return bytes(frame / whole[len(frame) :][:24]).ljust(60, b"\0")


@settings(max_examples=20, phases=[Phase.generate])
@given(
    mode=st.sampled_from(
        [{"udp_port": 1021}, {}, {"ordered": True}, {"credit": MTU}, {"credit": 1, "ordered": True}]
    ),
    version=st.sampled_from([4, 6]),
    vlan=st.sampled_from([-1, 100]),
    first_psn=st.sampled_from([0, 0x12345678, 2**32 - 3]),
    lengths=st.lists(st.integers(0, 3 * MTU), min_size=3, max_size=3),
    random=st.integers(0, 1000).map(Random),
)
def test_the_codec_writes_what_the_layers_do(mode, version, vlan, first_psn, lengths, random):
    prefix = bytes([10, 0, 0]) if version == 4 else bytes(15)
    pair = SprayedPair(
        hostile_channel(random, trims="udp_port" not in mode),
        ips=(prefix + b"\1", prefix + b"\2"),
        vlan=vlan,
        first_psn=first_psn,
        ack_after=2 * MTU,
        **mode,
    )
    work = zip((SEND, WRITE, READ), lengths, strict=True)
    pair.run(*(WorkRequest(kind, length, 0x7F00_1234_5678, 0x9900) for kind, length in work))
    for packet in pair.crossed[:20]:
        data = encode(packet)
        assert data == with_layers(packet, version, vlan)
        decoded = decode(data, False)
        assert (type(decoded), decoded.size, packet.size) == (type(packet), len(data), len(data))
        assert (decoded.entropy, decoded.lane) == (packet.entropy, packet.lane)
        layer = Ether(data)[UDP].payload
        assert layer.crc == (b"" if getattr(packet, "trimmed", 0) else int.from_bytes(data[-4:]))


@pytest.mark.parametrize("udp_port", [4793, 1021])
def test_any_flipped_bit_fails_the_crc_and_no_bytes_break_the_decoder(udp_port):
    pair = SprayedPair(udp_port=udp_port)
    pair.run(WorkRequest(READ, 9))
    for packet in pair.crossed:
        for at in range(26, packet.size):
            data = bytearray(encode(packet))
            data[at] ^= 0x84
            assert isinstance(decode_received(bytes(data), False), EthernetFrame)
            data[-4:] = transport_crc(bytes(data[26:-4]))
            assert encode(decode_received(bytes(data), False)) == data


@pytest.mark.parametrize("ordered", [False, True])
def test_bit_0x20_of_a_control_packet_is_isrod_and_not_a_mark(ordered):
    envelope = Envelope(sprayed.UET_UDP_PORT, 1, 2, b"\n\0\0\1", b"\n\0\0\2", NO_VLAN)
    credit = Feedback(envelope, 50000, sprayed.CREDIT, sprayed.NO_MESSAGE)
    credit.ordered = ordered
    data = encode(credit)
    assert data[14 + 20 + 8 + 1] & 0x20 == 0x20 * ordered
    assert (decode(data, False).ordered, decode(data, False).marked) == (ordered, False)
    assert (Ether(data)[PDS].isrod, Ether(data)[PDS].marked) == (ordered, None)
