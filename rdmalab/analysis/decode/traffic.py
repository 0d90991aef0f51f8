"""The tables that the decoders fill: a row for each sighting of a frame, in any view."""

from bisect import bisect_left
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from rdmalab.analysis.capture.frames import Port
from rdmalab.analysis.columns import Codes, Ints, Mask, Quanta, SmallInts, Table
from rdmalab.analysis.decode.opcodes import NO_LENGTH, NO_SYNDROME, Kind, is_nak
from rdmalab.analysis.result import CaptureSummary, FrameReference

PRIORITIES = 8
NO_CREDITS = -1


class Protocol(IntEnum):
    INFINIBAND = 0  # its transport, on either wire
    TCP = 1  # with iWARP
    MULTIPATH = 2  # UET and SRD


@dataclass
class Sightings(Table):
    """Where and when frames were recorded."""

    port: Ints
    direction: Ints
    heading: Ints  # which way along the link: the direction, or what stands in for it
    point: Ints  # node and direction: a frame passes a point once
    frame: Ints  # from 1
    time_ns: Ints
    order_ns: Ints  # time_ns, held level where it steps back
    identity: Ints  # a hash of what no hop changes


@dataclass
class OtherFrames(Sightings):
    governs: Ints  # the heading of the frames that its pause or credit applies to
    priorities: Ints  # a bit for each that a PFC or 802.3x frame speaks of
    quanta: Quanta
    pausing: Mask  # with a time other than zero
    credits: Ints  # a flow control packet's first word, or -1
    bad_lpcrc: Mask

    @classmethod
    def of(cls, seen: Sightings) -> "OtherFrames":
        """Frames that say nothing of flow control."""
        zeros = np.zeros(len(seen), np.int64)
        return cls(
            **{name: getattr(seen, name) for name in Sightings.dtypes()},
            governs=zeros,
            priorities=zeros,
            quanta=np.zeros((len(seen), PRIORITIES), np.uint16),
            pausing=zeros != 0,
            credits=zeros + NO_CREDITS,
            bad_lpcrc=zeros != 0,
        )


@dataclass
class Packets(Sightings):
    """The packets of every transport. What few rules read is in each decoder's own headers."""

    protocol: Codes
    header: SmallInts  # an index into those headers
    source: Ints
    destination: Ints
    source_port: Ints
    qp: Ints  # the destination's; or the sender's context, or a number for a direction of TCP
    opcode: Ints  # the BTH's, or a `Kind`
    psn: Ints
    payload_bytes: Ints  # as sent
    wire_bytes: SmallInts
    lane: SmallInts  # priority or virtual lane
    marked: Mask
    bad_icrc: Mask  # or the CRC of UET or SRD
    trimmed: Mask
    retransmit_flag: Mask
    has_ip_id: Mask  # other than zero, so that a retransmit differs from the first attempt
    # The InfiniBand transport's own.
    syndrome: Ints
    msn: SmallInts
    atomic_result: Ints
    has_atomic_result: Mask
    icrc: SmallInts  # as the packet carries it, or 0 if it was cut off
    dma_bytes: Ints  # the RETH's length, or -1
    management: Ints  # a MAD's class, method and attribute
    padding: SmallInts
    ack_request: Mask
    notifies: Mask  # a CNP, or on InfiniBand any packet with BECN
    bad_length: Mask
    bad_vcrc: Mask
    cut: Mask  # by the snap length, before the end of its ICRC
    infiniband: Mask  # on an InfiniBand link

    @classmethod
    def of(cls, seen: Sightings, protocol: Protocol, **columns: Any) -> "Packets":
        """Columns that a protocol does not give are zero, or absent."""
        constants = {"protocol": protocol, "syndrome": NO_SYNDROME, "dma_bytes": NO_LENGTH}
        columns = vars(seen) | columns
        for name, dtype in cls.dtypes().items():
            if name not in columns:
                columns[name] = np.full(len(seen), constants.get(name, 0), dtype)
        return cls(**columns)

    @property
    def has_bth(self) -> Mask:
        result: Mask = self.protocol == Protocol.INFINIBAND
        return result

    @property
    def is_smp(self) -> Mask:
        """Subnet management, which is rewritten at each hop and may end at any node."""
        result: Mask = self.has_bth & (self.qp == 0)
        return result

    @property
    def is_nak(self) -> Mask:
        return is_nak(self.syndrome) | (self.opcode >= Kind.NACK)

    @property
    def sprayed(self) -> Mask:
        """Such packets keep neither to one path nor to their order."""
        result: Mask = self.protocol == Protocol.MULTIPATH
        return result


@dataclass
class CmMessages(Table):
    """The connection manager's messages. Each field is meaningful only in those that have it."""

    identity: Ints
    message: Ints
    local_id: Ints
    remote_id: Ints
    qp: Ints  # the sender's
    reason: Ints
    # What a REQ or a REP asks of the other end's queue pair, or -1.
    first_psn: Ints
    max_reads: Ints
    rnr_retry: Ints
    # A REQ's, for both.
    retry_count: Ints
    timeout_code: Ints
    mtu_code: Ints


@dataclass
class InfinibandHeaders(Table):
    """The fields that only `check` reads. A CRC is -1 where the frame was cut."""

    pkey: Ints
    version: Ints
    address: Ints  # of a RETH or an AtomicETH
    rkey: Ints
    swap_or_add: Ints
    compare: Ints
    extended_crc: Ints  # of the headers after the BTH
    payload_crc: Ints
    ecn_capable: Mask
    becn: Mask
    solicited: Mask
    bad_ip_checksum: Mask  # but for 0, which an offload leaves


@dataclass
class Catalogue:
    """What the numbers in the tables stand for."""

    captures: list[CaptureSummary] = field(default_factory=list)
    spans_ns: list[tuple[int, int]] = field(default_factory=list)  # each capture's first and last
    ports: list[Port] = field(default_factory=list)
    addresses: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # For the first file of a rotated capture: each file, and the frames that come before it.
    rotations: dict[int, list[tuple[int, int]]] = field(default_factory=dict)

    @property
    def first_ns(self) -> int:
        """The time of the first frame."""
        spans = zip(self.spans_ns, self.captures, strict=True)
        return min((first for (first, _), capture in spans if capture.frames), default=0)

    def capture_of_port(self) -> Ints:
        return np.array([port.capture for port in self.ports], np.int64)

    def reference(self, port: int, frame: int) -> FrameReference:
        first = self.ports[port].capture
        files = self.rotations.get(first, [(first, 0)])
        capture, before = files[bisect_left(files, frame, key=lambda each: each[1]) - 1]
        return FrameReference(capture=self.captures[capture].path, frame=int(frame - before))
