"""The CM layers, against Linux's recorded messages and against the model's own codec."""

from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.packet import Raw
from scapy.utils import rdpcap

from protocols.wire.infiniband.cm import (
    Kind,
    Message,
    Offer,
    PathEnd,
    Rejection,
    Request,
    disconnect_body,
)
from rdmalab.layers import (
    IPCM,
    MAD,
    ConnectReject,
    ConnectReply,
    ConnectRequest,
    DisconnectReply,
    DisconnectRequest,
    ReadyToUse,
)
from support.crafting import bits, from_fields
from support.environment import DATA, reference

IDS = {"local_id": 0x11223344, "remote_id": 0x55667788}


def offers(data_bytes):
    return st.builds(
        Offer,
        queue_pair=bits(24),
        psn=bits(24),
        max_reads=bits(8),
        own_reads=bits(8),
        rnr_retry=bits(3),
        guid=bits(64),
        data=st.binary(min_size=data_bytes, max_size=data_bytes),
    )


def requests(ip_version):
    ends = st.builds(
        PathEnd,
        lid=bits(16),
        gid=st.binary(min_size=16, max_size=16),
        ip=st.ip_addresses(v=ip_version).map(lambda address: address.packed),
        port=bits(16),
    )
    return st.builds(
        Request,
        offer=offers(56),
        source=ends,
        target=ends,
        transport=bits(1),
        mtu=st.sampled_from([256, 512, 1024, 2048, 4096]),
        retry_count=bits(3),
        timeout_code=bits(5),
        service_level=bits(4),
        traffic_class=bits(8),
        is_routable=st.booleans(),
    )


def offered(offer):
    return {
        "qpn": offer.queue_pair,
        "starting_psn": offer.psn,
        "responder_resources": offer.max_reads,
        "initiator_depth": offer.own_reads,
        "rnr_retry": offer.rnr_retry,
        "ca_guid": offer.guid,
    }


def assert_same(layers, kind, body, remote_id=IDS["remote_id"]):
    data = Message(kind, 99, IDS["local_id"], remote_id, body).pack()
    assert bytes(MAD(tid=99) / layers) == data
    dissected = MAD(data)
    assert type(dissected.payload) is type(layers)
    assert bytes(from_fields(dissected)) == data


def recorded(path):
    return [packet for packet in rdpcap(str(path)) if MAD in packet]


@given(requests(4) | requests(6))
def test_a_request_is_the_codecs(request):
    source, target = request.source, request.target
    layer = ConnectRequest(
        local_id=IDS["local_id"],
        service_id=0x01060000 + target.port,
        transport=request.transport,
        mtu=str(request.mtu),
        retry_count=request.retry_count,
        max_cm_retries=15,
        local_lid=source.lid,
        remote_lid=target.lid,
        local_gid=str(IPv6Address(source.gid)),
        remote_gid=str(IPv6Address(target.gid)),
        traffic_class=request.traffic_class,
        hop_limit=64 * request.is_routable,
        sl=request.service_level,
        subnet_local=int(not request.is_routable),
        **dict.fromkeys(
            ("remote_cm_timeout", "local_cm_timeout", "ack_timeout"), request.timeout_code
        ),
        **offered(request.offer),
    )
    ends = IPCM(sport=source.port, src=str(ip_address(source.ip)), dst=str(ip_address(target.ip)))
    assert_same(layer / ends / request.offer.data, Kind.REQ, request.pack(), remote_id=0)


@given(offers(196))
def test_a_reply_is_the_codecs(offer):
    layers = ConnectReply(failover=1, **IDS, **offered(offer)) / offer.data
    assert_same(layers, Kind.REP, offer.pack())


@pytest.mark.parametrize(
    ("layers", "kind", "body"),
    [
        (ReadyToUse(**IDS), Kind.RTU, b""),
        (ConnectReject(reason="Consumer", **IDS) / b"no", Kind.REJ, Rejection(28, b"no").pack()),
        (DisconnectRequest(remote_qpn=0xABCDEF, **IDS), Kind.DREQ, disconnect_body(0xABCDEF)),
        (DisconnectReply(**IDS), Kind.DREP, b""),
    ],
    ids=["RTU", "REJ", "DREQ", "DREP"],
)
def test_the_other_messages_are_the_codecs(layers, kind, body):
    assert_same(layers, kind, body)


def test_linuxs_rping_is_dissected_and_reencodes():
    packets = recorded(DATA / "linux-rdma" / "rping.pcap")
    order = [ConnectRequest, ConnectReply, ReadyToUse, DisconnectRequest, DisconnectReply]
    assert [type(packet[MAD].payload) for packet in packets] == order
    assert [bytes(from_fields(packet)) for packet in packets] == [p.original for p in packets]
    request, ends = packets[0][ConnectRequest], packets[0][IPCM]
    assert (request.service_id & 0xFFFF, request.local_gid) == (7174, "::ffff:192.0.2.1")
    assert (ends.src, ends.sport, ends.dst) == ("192.0.2.1", 0xC489, "192.0.2.2")
    assert len(ends.load) == 56


def test_the_flow_label_is_linuxs_hash_of_the_two_ports():
    request = recorded(DATA / "linux-rdma" / "rping.pcap")[0][ConnectRequest]
    assert request.flow_label == (31 * request[IPCM].sport + 7174) & 0xFFFFF


def test_linuxs_rejection_names_its_reason():
    _, rejection = recorded(reference("linux-rdma/cm_reject.pcap"))
    assert "REJ REQ reason=InvalidServiceID" in rejection.summary()


def test_only_rdma_cms_services_carry_addresses():
    request = MAD(bytes(MAD() / ConnectRequest(service_id=0x1000_0000_0000_0001)))
    assert request.layers() == [MAD, ConnectRequest, Raw]


def test_a_request_cut_short_keeps_its_bytes():
    whole = bytes(MAD() / ConnectRequest() / IPCM(src="2001:db8::1", dst="2001:db8::2"))
    for length in range(24, len(whole)):
        packet = MAD(whole[:length])
        assert bytes(packet) == whole[:length] and packet.summary()
