"""RC for fabrics that route each packet by itself, so that a gap is usually not a loss.

A PSN fixes a packet's place, so either half takes it whenever it comes, and acts on it when those
before it have come. A gap that lasts `reorder_timeout` is a loss. The responder then sends a
sequence NAK whose PSN starts the gap and whose MSN field ends it, and which acknowledges nothing.
That use of the fields is ours. A lost READ response or a timeout still makes the requester go back.
"""

from heapq import heappop, heappush

from mypy_extensions import i64

from protocols.clock import NEVER
from protocols.transport.infiniband.context import Context, unwrap_psn
from protocols.transport.infiniband.placement import Placement
from protocols.transport.infiniband.rc.requester import is_positive_ack
from protocols.transport.infiniband.rc.responder import Responder
from protocols.transport.infiniband.rc.selective import SelectiveRequester
from protocols.transport.memory import ProtectionDomain
from protocols.transport.work import WorkRequest, packets_in
from protocols.wire import opcodes
from protocols.wire.packet import RdmaPacket


class OutOfOrderRequester(SelectiveRequester):
    def __init__(self, context: Context, completed: list[WorkRequest]) -> None:
        super().__init__(context, completed)
        # Answers from beyond a READ's next response, by their turn, and a heap of those turns.
        self._early: dict[int, RdmaPacket] = {}
        self._turns: list[int] = []
        self._gap_due: i64 = NEVER

    def on_response(self, packet: RdmaPacket, now: i64) -> i64:
        if (
            packet.opcode == opcodes.ACKNOWLEDGE
            and packet.syndrome == opcodes.SYNDROME_SEQUENCE_NAK
        ):
            self.context.counters.packet_seq_err += 1
            first = unwrap_psn(packet.psn, self.unacknowledged)
            until = min(unwrap_psn(packet.msn, first), self.next)
            if until <= self.unacknowledged or self.may_retry():
                self.resend(first, until)
            return 0
        before = self.unacknowledged
        delivered = super().on_response(packet, now)
        may_go_on = self.unacknowledged > before
        while may_go_on and self._turns and not self.failed:
            turn = heappop(self._turns)
            delivered += super().on_response(self._early.pop(turn), now)
            may_go_on = turn not in self._early
        return delivered

    def on_early_answer(self, packet: RdmaPacket, sequence: i64, now: i64) -> None:
        turn: int = 2 * sequence + 1 if is_positive_ack(packet) else 2 * sequence
        if turn not in self._early:
            heappush(self._turns, turn)
        self._early[turn] = packet
        due = now + self.context.reorder_timeout
        if not self.recovering and due < self.deadline:
            self.deadline = self._gap_due = due

    def on_deadline(self) -> None:
        if self.deadline == self._gap_due:
            self._gap_due = NEVER
            self.context.counters.implied_nak_seq_err += 1
            if self.may_retry():
                self.go_back()
        else:
            super().on_deadline()

    def recover_from_timeout(self) -> None:
        """The ACK of the first resend skips it past all that the responder holds."""
        self.go_back()


class _Gap:
    def __init__(self, first: i64, end: i64, due: i64) -> None:
        self.first = first
        self.end = end
        self.due = due


class OutOfOrderResponder(Responder):
    def __init__(self, context: Context, memory: ProtectionDomain, writer: Placement) -> None:
        super().__init__(context, memory, writer)
        self._early: dict[int, RdmaPacket] = {}
        self._never_seen = context.receive_psn
        self._gaps: list[_Gap] = []  # not yet reported, oldest first
        self.may_send = True

    def on_request(self, packet: RdmaPacket, now: i64) -> i64:
        sequence = unwrap_psn(packet.psn, self.expected)
        if sequence > self._never_seen:
            self._gaps.append(_Gap(self._never_seen, sequence, now + self.context.reorder_timeout))
        self._never_seen = max(self._never_seen, sequence + self._span(packet))
        delivered: i64 = 0
        if sequence > self.expected:
            self._early[sequence] = packet
        elif sequence < self.expected or not self._early:
            delivered = super().on_request(packet, now)
        else:
            self._early[sequence] = packet
            delivered = self._catch_up(now)
        self._forget_filled_gaps()
        return delivered

    def ready_at(self) -> i64:
        replies_at = super().ready_at()
        return min(replies_at, self._gaps[0].due) if self._gaps else replies_at

    def next_packet(self) -> RdmaPacket:
        if not self._gaps or super().ready_at() < self._gaps[0].due:
            return super().next_packet()
        gap = self._gaps[0]
        nak = self.context.packet(opcodes.ACKNOWLEDGE, gap.first, 0)
        while gap.first < gap.end and gap.first not in self._early:
            gap.first += 1
        self.context.counters.out_of_sequence += 1
        nak.syndrome = opcodes.SYNDROME_SEQUENCE_NAK
        nak.msn = gap.first & opcodes.PSN_MASK
        self._forget_filled_gaps()
        return nak

    def abandon(self) -> None:
        super().abandon()
        self._gaps.clear()

    def _catch_up(self, now: i64) -> i64:
        delivered: i64 = 0
        while self.expected in self._early:
            packet = self._early.pop(self.expected)
            delivered += self.on_expected(packet, now)
        return delivered

    def _forget_filled_gaps(self) -> None:
        """Leaves the oldest gap starting at a PSN that is missing."""
        while self._gaps:
            gap = self._gaps[0]
            gap.first = max(gap.first, self.expected)
            while gap.first < gap.end and gap.first in self._early:
                gap.first += self._span(self._early[gap.first])
            if gap.first < gap.end and not self.failed:
                return
            self._gaps.pop(0)

    def _span(self, packet: RdmaPacket) -> i64:
        if packet.opcode == opcodes.READ_REQUEST:
            return packets_in(packet.dma_length, self.context.mtu)
        return 1
