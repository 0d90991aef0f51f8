"""A port whose virtual lanes send only against credit."""

from typing import Final

from mypy_extensions import i64

from emu.fabric.device import Device
from emu.fabric.frame import Frame
from emu.fabric.port import Port
from emu.fabric.timing import LinkTiming
from protocols.congestion.becn import FecnMarker
from protocols.flow_control.credits import LaneCredits
from protocols.wire.packet import MANAGEMENT_LANE, CreditPacket, Packet, RdmaPacket


class InfinibandPort(Port):
    def __init__(
        self, device: Device, number: int, timing: LinkTiming, credits: list[LaneCredits]
    ) -> None:
        super().__init__(device, number, timing, MANAGEMENT_LANE)
        self.active = False
        self.credits: Final = credits
        self._first_credits: Final = credits[0]
        self.buffer_id = id(credits[0])
        self.marker: FecnMarker | None = None
        self._reports_due: i64 = 0  # a bit for each lane
        self.mtu: i64 = 0  # of its cable, if that is less than the largest
        self.width: i64 = 0  # its physical lanes, if a topology file gave them
        # Of `stalled_time`, that in which another lane was sending; and when its last packet ends.
        self._sent_while_blocked: i64 = 0
        self._sending_until: i64 = 0

    def power_on(self) -> None:
        self._reports_due = (1 << len(self.credits)) - 1
        self.request_control()

    def on_link_up(self) -> None:
        for credits in self.credits:
            credits.restart()
        self.power_on()

    def admit(self, frame: Frame, egress: Port) -> bool:
        if self.checks_mtu and self._is_too_long(frame.packet, egress):
            return False
        if not self._credits_of(frame.lane).admit(frame.size):
            self.record_drop(frame.packet, "buffer")
            return False
        self.lane(frame.lane).held_bytes += frame.size
        return True

    def _is_too_long(self, packet: Packet, egress: Port) -> bool:
        assert isinstance(egress, InfinibandPort)
        for port in (self, egress):
            if isinstance(packet, RdmaPacket) and 0 < port.mtu < packet.payload_length:
                self.consume(packet)
                port.record_drop(packet, "over-mtu")
                return True
        return False

    def release(self, index: i64, size: i64) -> None:
        self.lane(index).release(size, self.engine.now)
        credits = self._credits_of(index)
        credits.release(size)
        self._return_credit(credits)

    def consume(self, packet: Packet) -> None:
        if packet.lane and packet.lane >= len(self.credits):
            return
        credits = self._credits_of(packet.lane)
        if credits.admit(packet.size):
            credits.release(packet.size)
        self._return_credit(credits)

    def clear_to_send(self, frame: Frame, bytes_behind: i64) -> bool:
        if frame.lane == MANAGEMENT_LANE:
            self._count_if_blocked(frame)
            return True
        credits = self._credits_of(frame.lane)
        if credits.can_send(frame.size):
            credits.on_sent(frame.size)
            self._count_if_blocked(frame)
            if self.arbiter is not None:
                self.arbiter.charge(frame.size)
            if self.marker is not None and self.marker.on_departure(frame.packet, bytes_behind):
                self.ecn_marks += 1
            return True
        self._stall(frame, credits)
        return False

    def _stall(self, frame: Frame, credits: LaneCredits) -> None:
        self.credit_stalls += 1
        if self.marker is not None:
            self.marker.on_stall(frame.lane)
        self.set_blocked(self.blocked | 1 << frame.lane)
        if credits.has_unreported_blocks():
            self._report(credits)

    def set_blocked(self, lanes: i64) -> None:
        super().set_blocked(lanes)
        if not self.blocked:
            self._sent_while_blocked -= max(self._sending_until - self.engine.now, 0)
            self._sending_until = 0

    def transmit_wait(self) -> i64:
        """PortXmitWait: how long it has had data to send, and sent none."""
        still_to_send = max(self._sending_until - self.engine.now, 0)
        return self.stalled_time() - self._sent_while_blocked + still_to_send

    def _count_if_blocked(self, frame: Frame) -> None:
        if self.blocked:
            duration = self.timing.serialisation(frame.size)
            self._sent_while_blocked += duration
            self._sending_until = self.engine.now + duration

    def next_control_packet(self) -> Packet | None:
        if not self._reports_due:
            return None
        lane: i64 = 0
        while not self._reports_due >> lane & 1:
            lane += 1
        self._reports_due &= ~(1 << lane)
        return self._credits_of(lane).report()

    def on_control_packet(self, packet: Packet) -> None:
        assert isinstance(packet, CreditPacket)
        credits = self._credits_of(packet.lane)
        credits.on_report(packet)
        self._return_credit(credits)
        if self.blocked >> packet.lane & 1:
            waiting = self.lane(packet.lane).first
            if waiting is not None and credits.can_send(waiting.size):
                self.set_blocked(self.blocked & ~(1 << packet.lane))
                self.transmit()

    def _credits_of(self, lane: i64) -> LaneCredits:
        return self.credits[lane] if lane else self._first_credits

    def _return_credit(self, credits: LaneCredits) -> None:
        if credits.has_credit_to_return():
            self._report(credits)

    def _report(self, credits: LaneCredits) -> None:
        self._reports_due |= 1 << credits.lane
        self.request_control()
