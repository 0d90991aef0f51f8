"""The communication manager's MADs, with the IP addressing that RDMA CM adds to a request."""

import struct
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Final, Self

from protocols.wire.infiniband.mad import MAD_BYTES, mtu_code

MANAGEMENT_QKEY: Final = 0x80010000
MAX_CM_RETRIES: Final = 15
# The room that each message has for a program's own bytes.
REQUEST_DATA_BYTES: Final = 56
REPLY_DATA_BYTES: Final = 196
REJECT_DATA_BYTES: Final = 148
LOOKUP_DATA_BYTES: Final = 180
LOOKUP_REPLY_DATA_BYTES: Final = 136
TCP_SPACE: Final = 0x0106
UDP_SPACE: Final = 0x0111
# As a request's transport: it only looks up a UD queue pair, by service ID resolution (SIDR).
DATAGRAM: Final = 4
LOOKUP_REJECTED: Final = 2

_CM_CLASS: Final = bytes([1, 0x07, 2, 0x03])  # base version, class, class version, method Send
_HEADER: Final = struct.Struct(">4s4xQH6xII")  # and both communication ids, which every body has
_REQUEST: Final = struct.Struct(">QQ8xIIIIHBBHH16s16sIBBBB44xxBH16s16s56s")
_REPLY: Final = struct.Struct(">4xI4xIBBBBQ196s")
_REJECT: Final = struct.Struct(">BxH72x148s")
_LOOKUP: Final = struct.Struct(">QxBH16s16s180s")
_LOOKUP_REPLY: Final = struct.Struct(">IQI72x136s")
_OTHER_SPACE: Final = 1 << 64
_HOP_LIMIT: Final = 64
_NO_FAILOVER: Final = 0b010


class Kind(IntEnum):
    REQ = 0x10
    REJ = 0x12
    REP = 0x13
    RTU = 0x14
    DREQ = 0x15
    DREP = 0x16
    SIDR_REQ = 0x17
    SIDR_REP = 0x18


class Reason(IntEnum):
    TIMEOUT = 4
    NO_LISTENER = 8  # "invalid service ID"
    INVALID_TRANSPORT = 9
    INVALID_MTU = 26
    CONSUMER = 28


def port_in(space: int, port: int) -> int:
    """A service outside the TCP port space keeps its whole id, and so matches no TCP port."""
    return port if space == TCP_SPACE else _OTHER_SPACE | space << 16 | port


def _service_of(port: int) -> int:
    return port - _OTHER_SPACE if port >= _OTHER_SPACE else TCP_SPACE << 16 | port


@dataclass(frozen=True)
class Message:
    kind: int
    transaction: int
    local_id: int  # the sender's
    remote_id: int
    body: bytes = b""

    def pack(self) -> bytes:
        header = _HEADER.pack(_CM_CLASS, self.transaction, self.kind, self.local_id, self.remote_id)
        return (header + self.body).ljust(MAD_BYTES, b"\0")

    @classmethod
    def unpack(cls, mad: bytes) -> Self | None:
        if len(mad) != MAD_BYTES or not mad.startswith(_CM_CLASS):
            return None
        _, transaction, kind, local_id, remote_id = _HEADER.unpack_from(mad)
        return cls(kind, transaction, local_id, remote_id, mad[_HEADER.size :])


@dataclass(frozen=True, kw_only=True)
class Offer:
    """What each side tells the other of its queue pair. It is the whole of a REP."""

    queue_pair: int
    psn: int  # the first that this side expects: its peer sends from it
    max_reads: int  # that this side will serve
    own_reads: int  # that it will have outstanding
    rnr_retry: int
    guid: int
    data: bytes
    qkey: int = 0  # of a UD queue pair

    def within(self, peer: "Offer") -> "Offer":
        """The same, with no more READs either way than the peer proposed."""
        return replace(
            self,
            max_reads=min(self.max_reads, peer.own_reads),
            own_reads=min(self.own_reads, peer.max_reads),
        )

    def pack(self) -> bytes:
        return _REPLY.pack(
            self.queue_pair << 8,
            self.psn << 8,
            self.max_reads,
            self.own_reads,
            _NO_FAILOVER,
            self.rnr_retry << 5,
            self.guid,
            self.data,
        )

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        queue_pair, psn, max_reads, own_reads, _, rnr, guid, data = _REPLY.unpack(body)
        return cls(
            queue_pair=queue_pair >> 8,
            psn=psn >> 8,
            max_reads=max_reads,
            own_reads=own_reads,
            rnr_retry=rnr >> 5,
            guid=guid,
            data=data,
        )

    def pack_lookup_reply(self, port: int) -> bytes:
        return _LOOKUP_REPLY.pack(self.queue_pair << 8, _service_of(port), self.qkey, self.data)

    @classmethod
    def unpack_lookup_reply(cls, body: bytes) -> Self:
        queue_pair, _, qkey, data = _LOOKUP_REPLY.unpack(body)
        return replace(cls.of_datagrams(data), queue_pair=queue_pair >> 8, qkey=qkey)

    @classmethod
    def of_datagrams(cls, data: bytes) -> Self:
        return cls(queue_pair=0, psn=0, max_reads=0, own_reads=0, rnr_retry=0, guid=0, data=data)


@dataclass(frozen=True)
class PathEnd:
    lid: int
    gid: bytes
    ip: bytes
    port: int


@dataclass(frozen=True, kw_only=True)
class Request:
    offer: Offer
    source: PathEnd
    target: PathEnd
    transport: int  # 0 for RC, 1 for UC
    mtu: int
    retry_count: int
    timeout_code: int  # of ACKs
    service_level: int
    traffic_class: int
    is_routable: bool  # RoCEv2; else within one InfiniBand subnet
    cm_timeout_code: int | None = field(default=None, compare=False)  # None: as of ACKs

    def pack(self) -> bytes:
        offer, source, target = self.offer, self.source, self.target
        cm_timeout = self.cm_timeout_code or self.timeout_code
        return _REQUEST.pack(
            _service_of(target.port),
            offer.guid,
            offer.queue_pair << 8 | offer.max_reads,
            offer.own_reads,
            cm_timeout << 3 | self.transport << 1,
            offer.psn << 8 | cm_timeout << 3 | self.retry_count,
            0xFFFF,
            mtu_code(self.mtu) << 4 | offer.rnr_retry,
            MAX_CM_RETRIES << 4,
            source.lid,
            target.lid,
            source.gid,
            target.gid,
            0,
            self.traffic_class,
            _HOP_LIMIT if self.is_routable else 0,
            self.service_level << 4 | (0 if self.is_routable else 0x08),
            self.timeout_code << 3,
            *self._ip_header(),
            offer.data,
        )

    def _ip_header(self) -> tuple[int, int, bytes, bytes]:
        source, target = self.source, self.target
        version = 0x40 if len(source.ip) == 4 else 0x60
        return version, source.port, source.ip.rjust(16, b"\0"), target.ip.rjust(16, b"\0")

    def pack_lookup(self) -> bytes:
        return _LOOKUP.pack(_service_of(self.target.port), *self._ip_header(), self.offer.data)

    @classmethod
    def unpack_lookup(cls, body: bytes) -> Self:
        service, ip_version, source_port, source_ip, target_ip, data = _LOOKUP.unpack(body)
        ip_start = 12 if ip_version >> 4 == 4 else 0
        return cls(
            offer=Offer.of_datagrams(data),
            source=PathEnd(0, b"", source_ip[ip_start:], source_port),
            target=PathEnd(0, b"", target_ip[ip_start:], port_in(*divmod(service, 1 << 16))),
            transport=DATAGRAM,
            mtu=256,
            retry_count=0,
            timeout_code=0,
            service_level=0,
            traffic_class=0,
            is_routable=False,
        )

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        fields = _REQUEST.unpack(body)
        service, guid, queue_pair, own_reads, transport, psn, _, mtu, _ = fields[:9]
        source_lid, target_lid, source_gid, target_gid, _, traffic_class, _, level = fields[9:17]
        timeout, ip_version, source_port, source_ip, target_ip, data = fields[17:]
        ip_start = 12 if ip_version >> 4 == 4 else 0
        offer = Offer(
            queue_pair=queue_pair >> 8,
            psn=psn >> 8,
            max_reads=queue_pair & 0xFF,
            own_reads=own_reads & 0xFF,
            rnr_retry=mtu & 7,
            guid=guid,
            data=data,
        )
        port = port_in(*divmod(service, 1 << 16))
        return cls(
            offer=offer,
            source=PathEnd(source_lid, source_gid, source_ip[ip_start:], source_port),
            target=PathEnd(target_lid, target_gid, target_ip[ip_start:], port),
            transport=transport >> 1 & 3,
            mtu=128 << (mtu >> 4),
            retry_count=psn & 7,
            timeout_code=timeout >> 3,
            service_level=level >> 4,
            traffic_class=traffic_class,
            is_routable=not level & 0x08,
        )


@dataclass(frozen=True)
class Rejection:
    reason: int
    data: bytes = b""

    def pack(self) -> bytes:
        return _REJECT.pack(0, self.reason, self.data)

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        return cls(*_REJECT.unpack(body)[1:])


def disconnect_body(remote_queue_pair: int) -> bytes:
    return struct.pack(">I", remote_queue_pair << 8)
