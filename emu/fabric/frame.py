"""A packet as the model carries it, and the queue in which it waits."""

from typing import TYPE_CHECKING, Final

from mypy_extensions import i32, i64

from emu.engine.events import Event
from emu.engine.prefetch import (
    prefetch,
    prefetch_large,
    prefetch_medium,
    prefetch_pool,
    prefetch_small,
)
from emu.fabric.flow_cache import ROUTE_CHANGES, UNCACHED, CachedHop
from emu.fabric.timing import LinkTiming
from protocols.wire.codec import encode, encode_start
from protocols.wire.packet import CONGESTION_EXPERIENCED, NOT_ECT, TRANSPORT, Packet, RdmaPacket

if TYPE_CHECKING:
    from emu.fabric.port import Port

LANES: Final = 16
_NOT_ENCODED: Final = -1
_NO_PACKET: Final = Packet(TRANSPORT, 0)


# Of the fields of a port's subclass, those that every packet touches are here.
_PORT_SUBCLASS_OFFSET: Final = 432


def prefetch_port(address: i64) -> None:
    """The fields that sending touches, which are the first of `Port`'s own."""
    prefetch_large(address)
    prefetch(address + 256)


def prefetch_ingress(address: i64) -> None:
    """The fields of a port that admitting and releasing a packet touch."""
    prefetch_small(address)
    prefetch(address + _PORT_SUBCLASS_OFFSET)


def _is_markable(packet: Packet) -> bool:
    return packet.ecn != NOT_ECT and packet.ecn != CONGESTION_EXPERIENCED


class Frame(Event):
    """A packet on a cable or in a queue, with the model's bookkeeping.

    It repeats the fields that a switch reads, which spares most hops a cache miss. So whoever
    changes one of those in the packet, or replaces the packet, calls `load`.
    """

    def __init__(self, packet: Packet) -> None:
        super().__init__()
        # Where it is arriving; then, while it is queued, the port whose buffer it holds.
        self.port: Port | None = None
        self.kind = packet.kind
        self.size = packet.size
        self.lane = packet.lane
        self.dst = packet.dst
        self.entropy = packet.entropy
        self.hops: i64 = 0
        self.packet = packet
        self.hop = UNCACHED
        # For prefetching what its arrival reads. An unmapped address is slow, so none is 0.
        self.state_id: i64 = id(None)  # the lane at a switch, or the NIC
        self.next_id: i64 = id(None)
        self._next_lane_id: i64 = id(None)
        self._onward_id: i64 = id(None)
        self.data: bytes | None = None  # only on a captured or live link
        self.timing: LinkTiming | None = None  # as it was sent; only behind a TimingStamp
        self._encoded_marks: i32 = _NOT_ENCODED
        self.is_cut = False  # `data` is only its start
        self.is_injected = False  # by a fault: its sender's tap and counters do not see it
        self.is_markable = _is_markable(packet)  # by ECN
        self.is_bound_for_nic = False  # for prefetching

    def load(self, packet: Packet) -> None:
        self.packet = packet
        self._encoded_marks = _NOT_ENCODED
        self.kind = packet.kind
        self.size = packet.size
        self.lane = packet.lane
        self.dst = packet.dst
        self.entropy = packet.entropy
        self.is_markable = _is_markable(packet)

    def knows_egress(self, switch_id: i64) -> bool:
        return (
            self.hop.switch_id == switch_id
            and self.hop.dst == self.dst
            and self.hop.entropy == self.entropy
            and self.hop.route_changes == ROUTE_CHANGES.count
        )

    def expect(self, hop: CachedHop) -> None:
        """Its next arrival is there."""
        self.hop = hop
        self._note_hop()

    def pass_hop(self) -> None:
        assert self.hop.onward is not None
        self.hop = self.hop.onward
        self._note_hop()

    def _note_hop(self) -> None:
        self.next_id, self._next_lane_id = self.hop.next_id, self.hop.next_lane_id
        self._onward_id = id(self.hop.onward)

    def encode(self, needed: i64) -> bytes:
        """Makes `data`, unless an earlier hop did and no switch has marked the packet since."""
        packet, data = self.packet, self.data
        marks: i32 = _NOT_ENCODED
        if isinstance(packet, RdmaPacket):
            marks = i32(packet.congestion_flags | packet.ecn)
        is_current = marks != _NOT_ENCODED and marks == self._encoded_marks
        if data is None or not is_current or (self.is_cut and len(data) < needed):
            start = encode_start(packet, needed)
            data = self.data = encode(packet) if start is None else start
            self._encoded_marks, self.is_cut = marks, start is not None
        return data

    def prefetch(self, ahead_id: i64) -> None:
        prefetch_medium(ahead_id)
        prefetch_ingress(id(self.port))
        prefetch_small(id(self.hop))
        prefetch_small(self.state_id)
        prefetch_port(self.next_id)
        if self.is_bound_for_nic:
            prefetch_port(id(self.port))
            prefetch_port(id(self.packet))
            prefetch_pool(id(self.packet))
            prefetch(self.state_id + 128)
        else:
            prefetch_small(self._next_lane_id)
            prefetch_small(self._onward_id)

    def prefetch_more(self) -> None:
        if self.port is not None:
            prefetch_small(self.port.buffer_id)
            self.port.device.prefetch_arrival(self)

    def fire(self) -> None:
        assert self.port is not None
        self.port.receive(self)


class FramePool:
    """The frame that arrived last is likeliest to be cached, so it carries the next packet."""

    def __init__(self) -> None:
        self._spare: Frame | None = None
        # For prefetching: it, and the one behind it.
        self._spare_id: i64 = id(None)
        self._second_id: i64 = id(None)

    def give(self, frame: Frame) -> None:
        """Its packet and its port are let go now, while they are in the cache too."""
        frame.packet = _NO_PACKET
        frame.port = None
        spare = self._spare
        self._spare = None
        frame.following = spare
        self._spare = frame
        frame.ahead_id, self._second_id, self._spare_id = self._second_id, self._spare_id, id(frame)

    def take(self, packet: Packet, hop: CachedHop) -> Frame:
        spare = self._spare
        frame = Frame(packet) if spare is None else self._reuse(spare, packet)
        frame.expect(hop)
        return frame

    def _reuse(self, frame: Frame, packet: Packet) -> Frame:
        prefetch_medium(frame.ahead_id)
        self._spare_id, self._second_id = self._second_id, frame.ahead_id
        following = frame.following
        frame.following = None
        self._spare = following if isinstance(following, Frame) else None
        frame.hops = 0
        frame.load(packet)
        return frame


class Lane:
    """One priority or virtual lane of a port."""

    def __init__(self, index: i64) -> None:
        self.index = index
        self.bit: i64 = 1 << index  # in a mask of lanes
        # Came in by this port, and still in the switch.
        self.pausing = False
        self.held_bytes: i64 = 0
        self.last_release: i64 = 0
        self.headroom_bytes: i64 = 0
        # Waiting to leave by this port.
        self.first: Frame | None = None
        self.last: Frame | None = None
        self.queued_bytes: i64 = 0
        self.other: Lane | None = None  # of the same port
        # Put on the cable. Of those, some never arrived, and some a fault injected.
        self.sent_bytes: i64 = 0
        self.sent_packets: i64 = 0
        self.lost_bytes: i64 = 0
        self.lost_packets: i64 = 0
        self.injected_bytes: i64 = 0
        self.injected_packets: i64 = 0

    def push(self, frame: Frame) -> None:
        if self.last is None:
            self.first = frame
        else:
            self.last.following = frame
            self.last.ahead_id = id(frame)
        self.last = frame
        self.queued_bytes += frame.size

    def push_first(self, frame: Frame) -> None:
        frame.following, self.first = self.first, frame
        if self.last is None:
            self.last = frame
        self.queued_bytes += frame.size

    def remove_first(self, first: Frame) -> None:
        following = first.following
        first.following = None
        if isinstance(following, Frame):
            self.first = following
        else:
            self.first = self.last = None
        self.queued_bytes -= first.size

    def release(self, size: i64, now: i64) -> None:
        """A packet that came in by this port has left the switch."""
        self.held_bytes -= size
        self.last_release = now

    def frames(self) -> list[Frame]:
        frames = []
        frame: Event | None = self.first
        while isinstance(frame, Frame):
            frames.append(frame)
            frame = frame.following
        return frames
