"""A port: queues by lane, a transmitter, and the cable to its peer.

Each wire's flow control is a subclass.
"""

from operator import attrgetter
from typing import Final

from mypy_extensions import i64

from emu.engine.events import Event
from emu.engine.prefetch import prefetch, prefetch_large, prefetch_medium, prefetch_small
from emu.fabric.arbiter import Arbiter
from emu.fabric.device import Device
from emu.fabric.flow_cache import UNCACHED
from emu.fabric.frame import LANES, Frame, Lane, prefetch_ingress, prefetch_port
from emu.fabric.hooks import Hook, HookChain
from emu.fabric.qos import DEFAULT_PROFILE
from emu.fabric.timing import LinkTiming
from protocols.wire.damaged import DamagedPacket
from protocols.wire.packet import LINK_CONTROL, TRANSPORT, Packet

_NO_LANE: Final = Lane(LANES)
_INDEX: Final = attrgetter("index")


class Port(Event):
    """As an event, it is the end of its current transmission."""

    def __init__(self, device: Device, number: int, timing: LinkTiming, strict_lane: i64) -> None:
        super().__init__()
        # What an arrival touches comes first, and then what sending does, to share cache lines.
        self._busy = False
        self.control_due = False
        self.active = True  # may carry transport packets
        self.checks_mtu = False  # some port of its switch has an MTU of its own
        self._faces_nic = False  # for prefetching
        self.chain: HookChain | None = None
        self.device = device
        self.ledger: Final = device.ledger
        self.engine: Final = device.engine
        self.qos = DEFAULT_PROFILE
        self._recent_lane = _NO_LANE
        self.arbiter: Arbiter | None = None  # without one, lanes take turns
        self._clear_below: i64 = 0  # `clear_to_send` has nothing to do for a shorter queue
        # A bit for each lane.
        self._backlogged: i64 = 0
        self._offered: i64 = 0
        self.blocked: i64 = 0
        # The buffer that the packet now leaving will free.
        self._leaving_ingress: Port | None = None
        self._leaving_lane: i64 = 0
        self._leaving_size: i64 = 0
        self.timing = timing
        self.peer: Port | None = None
        self._strict_lane = strict_lane
        self._last_served: i64 = 0
        self.peak_queue_bytes: i64 = 0
        # Of every kind but link control, as a capture shows them.
        self.sent_bytes: i64 = 0
        self.sent_packets: i64 = 0
        # Those are added to the sending lane's own counters only when another lane sends.
        self._sending_lane: i64 = 0
        # For prefetching.
        self._peer_state_id: i64 = 0  # see `Frame.state_id`
        self._leaving_lane_id: i64 = id(None)
        # The first frame that waits, or a NIC's driver whose turn it is.
        self.next_id: i64 = id(None)
        self._second_id: i64 = id(None)  # the frame behind that one
        self.buffer_id: i64 = id(None)  # the credits or the pool that its arrivals draw on

        self._first_lane: Lane | None = None  # each is made when it is first used
        self._counted_bytes: i64 = 0
        self._counted_packets: i64 = 0
        self.drops: dict[tuple[int, str], int] | None = None  # by lane and cause
        self._stalled_time: i64 = 0
        self.number = number
        self.outage: str | None = None  # why its cable carries nothing
        self.discarding: i64 = 0  # the lanes that a watchdog has given up on
        self.pause_frames: i64 = 0
        self.credit_stalls: i64 = 0
        self.ecn_marks: i64 = 0
        self.lost_packets: i64 = 0  # sent, but never to arrive
        self._blocked_time: i64 = 0
        self._blocked_changed_at: i64 = 0
        self.rate_bps = timing.rate_bps  # nominal: a fault changes only `timing`
        # Both as of the last change of timing.
        self._retimed_bytes: i64 = 0
        self._retimed_busy_time: i64 = 0

    def ends(self) -> "tuple[Port, Port]":
        assert self.peer is not None
        return self, self.peer

    def peer_name(self) -> str:
        return self.ends()[1].device.name

    def label(self) -> str:
        return f"{self.device.name}:{self.number}"

    def retime(self, timing: LinkTiming) -> None:
        """Frames that have already started keep the old timing."""
        self._retimed_busy_time = self.busy_time()
        self._retimed_bytes = self.sent_bytes + self.sent_packets * timing.overhead_bytes
        self.timing = timing

    def busy_time(self) -> i64:
        """On the cable, of the packets that have started. Link control is left out."""
        size = self.sent_bytes + self.sent_packets * self.timing.overhead_bytes
        return self._retimed_busy_time + self.timing.time_of(size - self._retimed_bytes)

    def hooks(self) -> list[Hook]:
        return [] if self.chain is None else self.chain.hooks

    def add_hook(self, hook: Hook) -> None:
        if hook not in self.hooks():
            self.chain = HookChain([*self.hooks(), hook])

    def remove_hook(self, hook: Hook) -> None:
        others = [each for each in self.hooks() if each is not hook]
        self.chain = HookChain(others) if others else None

    # Flow control, which each wire defines.

    def admit(self, frame: Frame, egress: "Port") -> bool:
        """Find room for a packet that came in here, or record its drop."""
        raise NotImplementedError

    def release(self, index: i64, size: i64) -> None:
        """A packet that was admitted here has left the switch."""
        raise NotImplementedError

    def consume(self, packet: Packet) -> None:
        """A packet that came in here needs no buffer: it was delivered or dropped at once."""

    def clear_to_send(self, frame: Frame, bytes_behind: i64) -> bool:
        """Commit to sending a lane's first packet, or block the lane."""
        raise NotImplementedError

    def next_control_packet(self) -> Packet | None:
        raise NotImplementedError

    def on_control_packet(self, packet: Packet) -> None:
        raise NotImplementedError

    def on_link_down(self) -> None:
        self.set_blocked(0)

    def on_link_up(self) -> None:
        """Flow control starts afresh."""

    # Receiving.

    def receive(self, frame: Frame) -> None:
        if self.chain is not None and not self.chain.on_receive(self, frame):
            return
        if frame.kind != TRANSPORT:
            self._receive_other(frame)
            return
        self.ledger.on_cables -= 1
        if frame.knows_egress(id(self.device)):
            assert frame.hop.egress is not None
            egress: Port = frame.hop.egress
            frame.pass_hop()
            self.forward(frame, egress)
        else:
            self.device.on_frame(self, frame)

    def forward(self, frame: Frame, egress: "Port") -> None:
        """Switch a frame that came in here."""
        if not (self.active and egress.active):
            self.consume(frame.packet)
            (egress if self.active else self).record_drop(frame.packet, "port-inactive")
        elif self.admit(frame, egress):
            egress.enqueue(frame)

    def _receive_other(self, frame: Frame) -> None:
        packet = frame.packet
        if frame.kind == LINK_CONTROL:
            self.on_control_packet(packet)
            self.ledger.frames.give(frame)
        elif isinstance(packet, DamagedPacket):
            self.ledger.on_cables -= 1
            self.consume(packet)
            self.record_drop(packet, packet.cause)
        else:
            self.device.agent.on_packet(self, packet)

    def lane_of(self, packet: Packet) -> i64:
        return self.qos.priority_of(packet)

    def record_drop(self, packet: Packet, cause: str) -> None:
        if self.outage is not None and cause == "port-inactive":
            cause = self.outage
        lane = int(self.lane_of(packet))
        key = (self.device.name, self.number, self.peer_name(), lane, cause)
        self.ledger.drops[key] = self.ledger.drops.get(key, 0) + 1
        place, now = (self.device.name, cause, int(packet.dst)), int(self.engine.now)
        self.ledger.drop_times[place] = (self.ledger.drop_times.get(place, (now, now))[0], now)
        if self.drops is None:
            self.drops = {}
        self.drops[lane, cause] = self.ledger.drops[key]

    def lose(self, frame: Frame, cause: str) -> None:
        """Record the drop of a frame that was on this port's cable."""
        if frame.kind == TRANSPORT or isinstance(frame.packet, DamagedPacket):
            self.ledger.on_cables -= 1
            self.record_drop(frame.packet, cause)

    def discard_first(self, index: i64, cause: str) -> bool:
        """Drop the head of a lane's queue, and free its buffer. False if the queue was empty."""
        if not self._backlogged >> index & 1:
            return False
        lane = self.lane(index)
        frame = lane.first
        assert frame is not None
        lane.remove_first(frame)
        if lane.first is None:
            self._backlogged &= ~lane.bit
        if frame.kind == TRANSPORT:
            self.record_drop(frame.packet, cause)
        if frame.port is not None:
            frame.port.release(index, frame.size)
        return True

    # Sending.

    def lane(self, index: i64) -> Lane:
        self._select_lane(index)
        return self._recent_lane

    def _select_lane(self, index: i64) -> None:
        """It is then `_recent_lane`, which compiled code reads faster than a variable."""
        if self._recent_lane.index != index:
            self._change_lane(index)

    def _change_lane(self, index: i64) -> None:
        lane = self._first_lane
        while lane is not None and lane.index != index:
            lane = lane.other
        if lane is None:
            lane = Lane(index)
            lane.other, self._first_lane = self._first_lane, lane
        self._recent_lane = lane

    def backlog(self) -> dict[int, Lane]:
        return {index: self.lane(index) for index in range(LANES) if self._backlogged >> index & 1}

    def enqueue(self, frame: Frame) -> None:
        index = frame.lane
        was_busy = self._busy
        # An idle port has nothing waiting, except in blocked lanes.
        if not (was_busy or self.blocked >> index & 1):
            self._busy = True
            if index != self._strict_lane:
                self._last_served = index
            if self._clear_below or self.clear_to_send(frame, 0):
                self._send(frame)
                return
            self._busy = False
        self._select_lane(index)
        self._recent_lane.push(frame)
        if not self._offered:
            self.next_id = id(self._recent_lane.first)
        self._backlogged |= self._recent_lane.bit
        if not was_busy:
            self.transmit()
            self._select_lane(index)
        if self._recent_lane.queued_bytes > self.peak_queue_bytes:
            self.peak_queue_bytes = self._recent_lane.queued_bytes

    def offer(self, index: i64) -> None:
        """The device has packets for this lane, which it makes as the port pulls them."""
        self._offered |= 1 << index
        if not self._busy:
            self.transmit()

    def offer_lanes(self, lanes: i64) -> None:
        self._offered |= lanes
        self.transmit()

    def withdraw(self, index: i64) -> None:
        self._offered &= ~(1 << index)

    def request_control(self) -> None:
        self.control_due = True
        self.transmit()

    def set_blocked(self, lanes: i64) -> None:
        self._blocked_time = self.blocked_time()
        self._stalled_time = self.stalled_time()
        self._blocked_changed_at = self.engine.now
        self.blocked = lanes & ~self.discarding
        if self.chain is not None:
            self.chain.on_blocked(self, lanes)

    def blocked_time(self) -> i64:
        if not self.blocked:
            return self._blocked_time
        lanes: i64 = int(self.blocked).bit_count()
        return self._blocked_time + lanes * (self.engine.now - self._blocked_changed_at)

    def stalled_time(self) -> i64:
        """How long any lane was blocked, where `blocked_time` adds the lanes up."""
        if not self.blocked:
            return self._stalled_time
        return self._stalled_time + self.engine.now - self._blocked_changed_at

    def queued_bytes(self) -> i64:
        total: i64 = 0
        lane = self._first_lane if self._backlogged else None
        while lane is not None:
            total += lane.queued_bytes
            lane = lane.other
        return total

    def used_lanes(self) -> list[Lane]:
        """Those that have sent, with their counts up to date."""
        self._count_sending_lane()
        lanes, lane = [], self._first_lane
        while lane is not None:
            if lane.sent_packets:
                lanes.append(lane)
            lane = lane.other
        return sorted(lanes, key=_INDEX)

    def count_lost(self, frame: Frame) -> None:
        """A packet that this port sent will not reach its peer."""
        if frame.kind != LINK_CONTROL:
            lane = self.lane(self.lane_of(frame.packet))
            lane.lost_bytes += frame.size
            lane.lost_packets += 1
            self.lost_packets += 1

    def _count_sending_lane(self) -> None:
        if self.sent_packets != self._counted_packets:
            lane = self.lane(self._sending_lane)
            lane.sent_bytes += self.sent_bytes - self._counted_bytes
            lane.sent_packets += self.sent_packets - self._counted_packets
            self._counted_bytes, self._counted_packets = self.sent_bytes, self.sent_packets

    def prefetch(self, ahead_id: i64) -> None:
        prefetch_port(ahead_id)
        prefetch_ingress(id(self._leaving_ingress))
        prefetch_small(self._leaving_lane_id)
        prefetch_small(id(self._recent_lane))
        prefetch_medium(self.next_id)
        prefetch(self._second_id)
        prefetch(id(self.peer))
        prefetch_small(self.buffer_id)
        if self._offered:
            prefetch_large(id(self.device))
            prefetch_small(self.next_id + 192)

    def prefetch_more(self) -> None:
        if self._leaving_ingress is not None:
            prefetch_small(self._leaving_ingress.buffer_id)
        elif self._offered:
            self.device.prefetch_turn()
        if self._recent_lane.first is not None:
            prefetch(id(self._recent_lane.first.port))

    def prefetch_enqueue(self) -> None:
        prefetch_small(self.buffer_id)
        prefetch(id(self.peer))
        prefetch(id(self._recent_lane.last))

    def fire(self) -> None:
        if self._leaving_ingress is not None:
            ingress: Port = self._leaving_ingress
            self._leaving_ingress = None
            ingress.release(self._leaving_lane, self._leaving_size)
        self._busy = False
        if self._backlogged | self._offered or self.control_due:
            self.transmit()

    def transmit(self) -> None:
        """Start the next packet, unless one is already leaving."""
        if self._busy:
            return
        self._busy = True
        while True:
            if self.control_due and self._send_control():
                return
            ready = (self._backlogged | self._offered) & ~self.blocked
            if not ready:
                self._busy = False
                return
            is_same = ready == 1 << self._last_served and self.arbiter is None
            if self._serve(self._last_served if is_same else self._arbitrate(ready)):
                return

    def _send_control(self) -> bool:
        packet = self.next_control_packet()
        if packet is None:
            self.control_due = False
            return False
        self._send(self.ledger.frames.take(packet, UNCACHED))
        return True

    def _arbitrate(self, ready: i64) -> i64:
        """One lane has strict priority; the others follow the arbiter, or take turns."""
        if ready >> self._strict_lane & 1:
            return self._strict_lane
        if self.arbiter is not None:
            return self.arbiter.choose(ready)
        index = (self._last_served + 1) & (LANES - 1)
        while not ready >> index & 1:
            index = (index + 1) & (LANES - 1)
        self._last_served = index
        return index

    def _serve(self, index: i64) -> bool:
        lane = self.lane(index)
        if lane.first is None:
            self.device.pull(index)
        frame = lane.first
        return frame is not None and self._send_first(lane, frame)

    def _send_first(self, lane: Lane, frame: Frame) -> bool:
        behind = lane.queued_bytes - frame.size
        if behind >= self._clear_below and not self.clear_to_send(frame, behind):
            return False
        lane.remove_first(frame)
        if lane.first is None:
            self._backlogged &= ~lane.bit
            self._second_id = id(None)
        else:
            self._second_id = lane.first.ahead_id
        if not self._offered:
            self.next_id = id(lane.first)
        self._send(frame)
        return True

    def _send(self, frame: Frame) -> None:
        ingress = frame.port
        frame.port = None
        self._leaving_ingress = ingress
        self._leaving_lane = frame.lane
        self._leaving_size = frame.size
        if not self._peer_state_id and frame.kind == TRANSPORT:
            self._note_peer(frame.lane)
        self._leaving_lane_id = frame.state_id
        frame.state_id, frame.is_bound_for_nic = self._peer_state_id, self._faces_nic
        timing = self.timing.by_size[frame.size] or self.timing.of_size(frame.size)
        timing.departure.add(self)
        if frame.kind != LINK_CONTROL:
            if frame.lane != self._sending_lane:
                self._count_sending_lane()
                self._sending_lane = frame.lane
            self.sent_bytes += frame.size
            self.sent_packets += 1
            if frame.kind == TRANSPORT:
                self.ledger.on_cables += 1
        if self.chain is not None and not self.chain.on_transmit(self, frame):
            self.count_lost(frame)
            return
        frame.port = self.peer
        frame.hops += 1
        timing.arrival.add(frame)

    def _note_peer(self, lane: i64) -> None:
        peer = self.peer
        if peer is not None:
            self._faces_nic = len(peer.device.ports) == 1
            self._peer_state_id = id(peer.device if self._faces_nic else peer.lane(lane))

    def inject(self, packet: Packet, hops: i64) -> None:
        """A copied or delayed packet takes the next turn on the link, and obeys flow control."""
        frame = Frame(packet)
        frame.is_injected = True
        frame.hops = hops
        if packet.kind == TRANSPORT:
            self.ledger.on_cables -= 1
        frame.lane = self.lane_of(packet)
        self.lane(frame.lane).push_first(frame)
        self._backlogged |= 1 << frame.lane
        self.transmit()
