"""A packet as the model carries it, and the queue in which it waits."""

from typing import TYPE_CHECKING, Final

from mypy_extensions import i32, i64

from emu.engine.events import Event
from emu.engine.prefetch import prefetch, prefetch_large, prefetch_medium, prefetch_small
from emu.fabric.timing import LinkTiming
from protocols.wire.codec import encode, encode_start
from protocols.wire.packet import TRANSPORT, Packet, RdmaPacket

if TYPE_CHECKING:
    from emu.fabric.port import Port

LANES: Final = 16
_NOT_ENCODED: Final = -1
_NO_PACKET: Final = Packet(TRANSPORT, 0)


def prefetch_port(address: i64) -> None:
    """The fields that every packet touches: the first of `Port`'s own, and of its subclass's."""
    prefetch_large(address)
    prefetch(address + 256)
    prefetch(address + 320)
    prefetch(address + 488)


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
        # For prefetching: the packet, and what its arrival reads.
        self.packet_id: i64 = id(packet)
        self.port_id: i64 = 0
        self.lane_id: i64 = 0
        self.state_id: i64 = 0
        self.next_id: i64 = 0  # where it will probably go from there: a port, or a NIC's driver
        self.packet = packet
        self.data: bytes | None = None  # only on a captured or live link
        self.timing: LinkTiming | None = None  # as it was sent; only behind a TimingStamp
        self._encoded_marks: i32 = _NOT_ENCODED
        self.is_cut = False  # `data` is only its start
        self.is_injected = False  # by a fault: its sender's tap and counters do not see it

    def load(self, packet: Packet) -> None:
        self.packet, self.packet_id = packet, id(packet)
        self._encoded_marks = _NOT_ENCODED
        self.kind = packet.kind
        self.size = packet.size
        self.lane = packet.lane
        self.dst = packet.dst
        self.entropy = packet.entropy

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
        if not self.port_id:
            return
        prefetch_port(self.port_id)
        prefetch_medium(self.state_id)
        if self.next_id:
            prefetch_port(self.next_id)
        if self.lane_id:
            prefetch_small(self.lane_id)
        else:
            prefetch_large(self.packet_id)

    def prefetch_more(self) -> None:
        port = self.port
        if port is not None:
            prefetch_small(port.buffer_id)
            port.device.prefetch_arrival(port, self)

    def fire(self) -> None:
        port = self.port
        assert port is not None
        port.receive(self)


class FramePool:
    """The frame that arrived last is likeliest to be cached, so it carries the next packet."""

    def __init__(self) -> None:
        self._spare: Frame | None = None
        # For prefetching: it, and the one behind it.
        self._spare_id: i64 = id(None)
        self._second_id: i64 = id(None)

    def give(self, frame: Frame) -> None:
        """Its packet and its port are let go now, while they are in the cache too."""
        frame.packet, frame.port = _NO_PACKET, None
        frame.following, self._spare = self._spare, frame
        frame.ahead_id, self._second_id, self._spare_id = self._second_id, self._spare_id, id(frame)

    def take(self, packet: Packet) -> Frame:
        frame = self._spare
        if frame is None:
            return Frame(packet)
        prefetch_medium(frame.ahead_id)
        self._spare_id, self._second_id = self._second_id, frame.ahead_id
        following = frame.following
        self._spare = following if isinstance(following, Frame) else None
        frame.following = None
        frame.hops = frame.next_id = 0
        frame.load(packet)
        return frame


class Lane:
    """One priority or virtual lane of a port."""

    def __init__(self, index: i64) -> None:
        self.index = index
        # Waiting to leave by this port.
        self.first: Frame | None = None
        self.last: Frame | None = None
        self.queued_bytes: i64 = 0
        # Came in by this port, and still in the switch.
        self.held_bytes: i64 = 0
        self.headroom_bytes: i64 = 0
        self.last_release: i64 = 0
        self.pausing = False
        # Put on the cable. Of those, some never arrived, and some a fault injected.
        self.sent_bytes: i64 = 0
        self.sent_packets: i64 = 0
        self.lost_bytes: i64 = 0
        self.lost_packets: i64 = 0
        self.injected_bytes: i64 = 0
        self.injected_packets: i64 = 0

    def push(self, frame: Frame) -> None:
        last = self.last
        if last is None:
            self.first = frame
        else:
            last.following, last.ahead_id = frame, id(frame)
        self.last = frame
        self.queued_bytes += frame.size

    def push_first(self, frame: Frame) -> None:
        frame.following, self.first = self.first, frame
        if self.last is None:
            self.last = frame
        self.queued_bytes += frame.size

    def remove_first(self, first: Frame) -> None:
        following = first.following
        if isinstance(following, Frame):
            self.first, first.following = following, None
        else:
            self.first = self.last = None
        self.queued_bytes -= first.size

    def frames(self) -> list[Frame]:
        frames = []
        frame: Event | None = self.first
        while isinstance(frame, Frame):
            frames.append(frame)
            frame = frame.following
        return frames
