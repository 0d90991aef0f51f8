"""Ethernet ports. All obey pause frames; a switch's also sends them, marks ECN and trims."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from controller.messages import Policy
from emu.engine.events import Timer
from emu.fabric.arbiter import BYTES_PER_WEIGHT, Arbiter, WeightedRoundRobin
from emu.fabric.device import Device
from emu.fabric.frame import Frame, Lane
from emu.fabric.port import Port
from emu.fabric.qos import CNP_PRIORITY, DSCP_CLASSIFIER, BufferPool, QosProfile
from emu.fabric.timing import LinkTiming
from protocols.clock import NEVER
from protocols.flow_control.pfc import PauseReceiver, PauseSender
from protocols.wire.ethernet.frame import EthernetFrame
from protocols.wire.packet import (
    CONGESTION_EXPERIENCED,
    MANAGEMENT_LANE,
    PRIORITIES,
    Packet,
    PauseFrame,
)

# Of every port until its first pause frame.
_NO_PAUSES: Final = PauseReceiver(0)


class EthernetPort(Port):
    def __init__(self, device: Device, number: int, timing: LinkTiming) -> None:
        super().__init__(device, number, timing, CNP_PRIORITY)
        self._clear_below = NEVER
        self.pauses = _NO_PAUSES
        self._expiry_timer: Timer | None = None
        # A mask of those that its pause stops. None: the lane of its own number.
        self.lanes_of_priority: list[int] | None = None

    def schedule_by(self, scheduler: Arbiter) -> None:
        """It alone decides, even for the priority of CNPs."""
        self.arbiter, self._clear_below = scheduler, 0
        self._strict_lane = MANAGEMENT_LANE  # which Ethernet never uses

    def clear_to_send(self, frame: Frame, bytes_behind: i64) -> bool:
        return True

    def on_control_packet(self, packet: Packet) -> None:
        assert isinstance(packet, PauseFrame)
        if self._expiry_timer is None:
            self.pauses = PauseReceiver(self.rate_bps)
            self._expiry_timer = Timer(self.engine, self._on_pause_expiry)
        self.pauses.on_frame(packet, self.engine.now)
        self._obey_pauses()

    def next_control_packet(self) -> Packet | None:
        return None if self.chain is None else self.chain.next_control_packet()

    def on_link_down(self) -> None:
        self.pauses.forget(self.engine.now)
        self._obey_pauses()

    def _on_pause_expiry(self) -> None:
        self.pauses.expire(self.engine.now)
        self._obey_pauses()

    def _obey_pauses(self) -> None:
        self.set_blocked(self._paused_lanes())
        if self._expiry_timer is not None:
            self._expiry_timer.arm(self.pauses.deadline)
        self.transmit()

    def _paused_lanes(self) -> i64:
        if self.lanes_of_priority is None:
            return self.pauses.paused
        lanes: i64 = 0
        for priority in range(PRIORITIES):
            if self.pauses.paused >> priority & 1:
                lanes |= self.lanes_of_priority[priority]
        return lanes


class OutsideHost(Device):
    """Takes a NIC's port over for a stack that is not emulated. The NIC's agent still does LLDP."""

    def __init__(self, nic: Device, hand_over: Callable[[Packet], None]) -> None:
        super().__init__(nic.engine, nic.ledger, nic.name, nic.identity)
        self.agent = nic.agent
        self.ports = nic.ports
        self._hand_over = hand_over
        for port in self.ports:
            port.device = self

    def on_frame(self, port: Port, frame: Frame) -> None:
        if port.active:
            self.ledger.delivered += 1
            self._hand_over(frame.packet)
        else:
            port.record_drop(frame.packet, "port-inactive")


class EthernetSwitchPort(EthernetPort):
    def __init__(
        self, device: Device, number: int, timing: LinkTiming, pool: BufferPool, qos: QosProfile
    ) -> None:
        super().__init__(device, number, timing)
        self._pool: Final = pool
        self.buffer_id = id(pool)
        self.address: int = device.identity + number
        self.is_edge = False  # its cable leads to a host
        self.largest_frame: i64 = 0  # in bytes, if its cable has an MTU of its own
        self.qos = qos
        self._clear_below = 0
        self._pauser = PauseSender(self.address, timing.rate_bps)
        self._refresh_timer: Timer | None = None

    def apply(self, policy: Policy) -> None:
        old, self.qos = self.qos, self.qos.with_policy(policy)
        self._pool.free += old.reserved - self.qos.reserved
        if self.qos.dscp_map is not None:
            self.add_hook(DSCP_CLASSIFIER)
        if self.qos.weights is not None and self.qos.weights != old.weights:
            turns = [(lane, weight * BYTES_PER_WEIGHT) for lane, weight in self.qos.weights]
            self.arbiter = Arbiter(WeightedRoundRobin([]), WeightedRoundRobin(turns, True))
        self._clear_below = self._longest_unchecked_queue()

    def _longest_unchecked_queue(self) -> i64:
        return self.qos.kmin if self.arbiter is None else i64(0)

    def on_link_up(self) -> None:
        self._pauser.restart()
        self.request_control()

    def admit(self, frame: Frame, egress: Port) -> bool:
        if self.checks_mtu and self._is_too_long(frame, egress):
            return False
        if self.qos.trimmed and self.qos.trimmed >> frame.lane & 1:
            self._consider_trimming(frame, egress)
        self._select_lane(frame.lane)
        if not self.qos.lossless & self._recent_lane.bit:
            return self._admit_lossy(self._recent_lane, frame, egress)
        if self._recent_lane.pausing or frame.size > self._pool.free:
            return self._admit_to_headroom(self._recent_lane, frame)
        self._pool.free -= frame.size
        self._recent_lane.held_bytes += frame.size
        if self.qos.should_pause(self._pool, self._recent_lane.held_bytes):
            self._pause(self._recent_lane)
        return True

    def _admit_lossy(self, lane: Lane, frame: Frame, egress: Port) -> bool:
        if not egress.qos.has_lossy_room(
            self._pool, egress.lane(frame.lane).queued_bytes, frame.size
        ):
            egress.record_drop(frame.packet, "buffer")
            return False
        self._pool.free -= frame.size
        lane.held_bytes += frame.size
        return True

    def _is_too_long(self, frame: Frame, egress: Port) -> bool:
        assert isinstance(egress, EthernetSwitchPort)
        for port in (self, egress):
            if 0 < port.largest_frame < frame.size:
                port.record_drop(frame.packet, "over-mtu")
                return True
        return False

    def _consider_trimming(self, frame: Frame, egress: Port) -> None:
        if not egress.qos.should_trim(self._pool, egress.lane(frame.lane).queued_bytes, frame.size):
            return
        packet = frame.packet
        if packet.trim(isinstance(egress, EthernetSwitchPort) and egress.is_edge):
            frame.load(packet)
            frame.lane = self.lane_of(packet)
            self.ledger.trims += 1

    def _admit_to_headroom(self, lane: Lane, frame: Frame) -> bool:
        if lane.headroom_bytes + frame.size > self.qos.headroom:
            self.record_drop(frame.packet, "headroom")
            return False
        lane.headroom_bytes += frame.size
        lane.held_bytes += frame.size
        if not lane.pausing:
            self._pause(lane)
        return True

    def _pause(self, lane: Lane) -> None:
        lane.pausing = True
        self._pauser.pause(lane.index)
        self.request_control()

    def release(self, index: i64, size: i64) -> None:
        self._select_lane(index)
        self._recent_lane.release(size, self.engine.now)
        if self._recent_lane.pausing:
            self._release_paused(self._recent_lane, size)
        else:
            self._pool.free += size

    def _release_paused(self, lane: Lane, size: i64) -> None:
        # Headroom empties first, so that all of it is there for the next pause.
        from_headroom = min(size, lane.headroom_bytes)
        lane.headroom_bytes -= from_headroom
        self._pool.free += size - from_headroom
        if not lane.headroom_bytes and self.qos.should_resume(self._pool, lane.held_bytes):
            lane.pausing = False
            self._pauser.resume(lane.index)
            self.request_control()

    def clear_to_send(self, frame: Frame, bytes_behind: i64) -> bool:
        """A packet is marked as it leaves, by the queue behind it."""
        if self.arbiter is not None:
            self.arbiter.charge(frame.size)
        if bytes_behind > self.qos.kmin and self.qos.marked >> frame.lane & 1:
            self._consider_marking(self.qos, frame, bytes_behind)
        return True

    def _consider_marking(self, qos: QosProfile, frame: Frame, bytes_behind: i64) -> None:
        if frame.is_markable and qos.should_mark(bytes_behind, self._pool.random):
            packet, frame.is_markable = frame.packet, False
            packet.ecn = CONGESTION_EXPERIENCED
            self.ecn_marks += 1
            if isinstance(packet, EthernetFrame):
                packet.mark_congestion()

    def next_control_packet(self) -> Packet | None:
        frame = self._pauser.next_frame(self.qos.pause_quanta, self.engine.now)
        if frame is not None and self._pauser.wanted and self.active:
            self.pause_frames += 1
        if self._pauser.deadline != NEVER:
            self._refresh_timer = self._refresh_timer or Timer(self.engine, self.request_control)
            self._refresh_timer.arm(self._pauser.deadline)
        return frame
