"""The half of an RC queue pair that sends requests, and recovers them by going back."""

from typing import Final

from mypy_extensions import i64

from protocols.clock import NEVER
from protocols.transport import work
from protocols.transport.infiniband.context import (
    ENDLESS_RNR_RETRY,
    GO_BACK_0,
    Context,
    rnr_delay,
    unwrap_psn,
)
from protocols.transport.infiniband.halves import Sender
from protocols.transport.infiniband.segmentation import data_packet
from protocols.transport.work import READ, WorkRequest, packets_in
from protocols.wire import opcodes
from protocols.wire.packet import RdmaPacket
from protocols.wire.payload import payload_of

_LAST_NAK: Final = 0x64
_NAK_ERRORS: Final = {
    opcodes.SYNDROME_INVALID_REQUEST: work.REMOTE_INVALID_REQUEST,
    opcodes.SYNDROME_ACCESS_ERROR: work.REMOTE_ACCESS_ERROR,
}


def _is_reserved(syndrome: i64) -> bool:
    return syndrome >> 5 == 2 or syndrome > _LAST_NAK


def is_positive_ack(packet: RdmaPacket) -> bool:
    return packet.opcode == opcodes.ACKNOWLEDGE and packet.syndrome <= opcodes.SYNDROME_ACK


class Requester(Sender):
    def __init__(self, context: Context, completed: list[WorkRequest]) -> None:
        super().__init__(completed)
        self.context: Final = context
        self._restarts_messages = context.recovery == GO_BACK_0
        self._sending: WorkRequest | None = None
        # In order: unacknowledged <= next <= never_sent <= unassigned.
        self.unacknowledged = context.send_psn
        self.next = context.send_psn
        self._never_sent = context.send_psn
        self._unassigned = context.send_psn
        self._never_read = context.send_psn
        self._awaited_until = context.send_psn  # the peer owes an answer for all below this
        self._reads_in_flight: i64 = 0
        self._retries_left = context.retry_count
        self._rnr_retries_left = context.rnr_retry
        # Both since the last progress.
        self._is_retrying = False
        self._has_timed_out = False
        self._retry_noise: i64 = 0
        self._not_before: i64 = 0
        self.recovering = False

    def post(self, request: WorkRequest) -> None:
        request.first_sequence = self._unassigned
        self._unassigned += packets_in(request.length, self.context.mtu)
        request.end_sequence = self._unassigned
        super().post(request)
        if self._sending is None:
            self._sending = request

    def fail(self, error: str) -> None:
        self._sending = None
        super().fail(error)

    # Sending.

    def ready_at(self) -> i64:
        request = self._sending
        if (
            request is None
            or self.next - self.unacknowledged >= self.context.window
            or request.end_sequence - self.unacknowledged >= opcodes.PSN_HALF_RANGE
            or (request.awaits_response() and self._reads_in_flight >= self.context.max_reads)
            or (self._reads_in_flight > 0 and request.flags & work.FENCED)
        ):
            return NEVER
        return self._not_before

    def next_packet(self, now: i64) -> RdmaPacket:
        request = self._sending
        assert request is not None
        if self.next < self._never_sent:
            self.retransmitted += 1
        packet = self.packet_for(request, self.next)
        if request.awaits_response():
            self.next = request.end_sequence
            self._reads_in_flight += 1
        else:
            self.next += 1
        self._never_sent = max(self._never_sent, self.next)
        if self.next == request.end_sequence:
            self._sending = request.later
        if self._wants_answer(request):
            self.expect_answer(packet, self.next, now)
        return packet

    def packet_for(self, request: WorkRequest, sequence: i64) -> RdmaPacket:
        if not request.awaits_response():
            return data_packet(self.context, opcodes.RC, request, sequence)
        # After a loss, a READ asks only for what has not arrived.
        offset = (sequence - request.first_sequence) * self.context.mtu
        if request.operation == READ:
            packet = self.context.packet(opcodes.READ_REQUEST, sequence, 0)
            packet.dma_length = request.length - offset
        else:
            adds = request.operation == work.FETCH_ADD
            packet = self.context.packet(
                opcodes.FETCH_ADD if adds else opcodes.COMPARE_SWAP, sequence, 0
            )
            packet.swap_or_add = request.swap_or_add
            packet.compare = request.compare
        packet.address = request.address + int(offset)
        packet.rkey = request.rkey
        return packet

    def expect_answer(self, packet: RdmaPacket, until: i64, now: i64) -> None:
        packet.ack_request = True
        self._awaited_until = max(self._awaited_until, until)
        self.start_timer(now)

    def start_timer(self, now: i64) -> None:
        if self.deadline == NEVER:
            self.deadline = now + self._timeout()

    def _wants_answer(self, request: WorkRequest) -> bool:
        context = self.context
        if self.next == request.end_sequence or self.next - self.unacknowledged >= context.window:
            return True
        if self._restarts_messages:  # part of a message is never safe, so it is not acknowledged
            return False
        return (
            context.ack_every == 1 or (self.next - request.first_sequence) % context.ack_every == 0
        )

    def _timeout(self) -> i64:
        """A retry waits from one to four timeouts, since real timers are coarse and free-running.

        With exact ones, senders that collided once would collide on every retry.
        """
        context = self.context
        if not self._has_timed_out or context.timer_noise is None:
            return context.ack_timeout
        self._retry_noise = (context.ack_timeout >> 10) * context.timer_noise.below(3072)
        return context.ack_timeout + self._retry_noise

    # Answers.

    def on_response(self, packet: RdmaPacket, now: i64) -> i64:
        sequence = unwrap_psn(packet.psn, self.unacknowledged)
        if not self.unacknowledged <= sequence < self._never_sent:
            return 0
        is_ack = packet.opcode == opcodes.ACKNOWLEDGE and packet.syndrome <= opcodes.SYNDROME_ACK
        if not is_ack and _is_reserved(packet.syndrome):
            return 0
        if not self._acknowledge_below(sequence + 1 if is_ack else sequence, now):
            self.on_early_answer(packet, sequence, now)
            return 0
        request = self.oldest
        if is_ack or request is None:
            return 0
        if packet.opcode != opcodes.ACKNOWLEDGE:
            return self._on_data(request, packet, now)
        if packet.syndrome == opcodes.SYNDROME_SEQUENCE_NAK:
            self.context.counters.packet_seq_err += 1
            if self.may_retry():
                self.on_sequence_nak(packet)
        elif packet.syndrome & ~opcodes.RNR_TIMER_MASK == opcodes.SYNDROME_RNR_NAK:
            self.context.counters.rnr_nak_retry_err += 1
            self._on_receiver_not_ready(packet.syndrome & opcodes.RNR_TIMER_MASK, now)
        else:
            self.fail(_NAK_ERRORS.get(packet.syndrome, work.REMOTE_OPERATION_ERROR))
        return 0

    def _on_data(self, request: WorkRequest, packet: RdmaPacket, now: i64) -> i64:
        """The next response of a READ, or an atomic's result."""
        sequence = self.unacknowledged
        offset = (sequence - request.first_sequence) * self.context.mtu
        if packet.opcode == opcodes.ATOMIC_ACKNOWLEDGE:
            fits = request.operation > READ
        else:
            expected = min(self.context.mtu, request.length - offset)
            fits = request.operation == READ and packet.payload_length == expected
        if not fits:
            self.fail(work.BAD_RESPONSE)
            return 0
        request.original = packet.original
        if request.data is not None:
            request.data[offset:] = payload_of(packet)
        self._advance(request, sequence + 1, now)
        if request.operation != READ or sequence < self._never_read:
            return 0
        self._never_read = sequence + 1
        return 1

    def _acknowledge_below(self, sequence: i64, now: i64) -> bool:
        """False if a READ or an atomic stands in the way, since only its response completes it."""
        while self.unacknowledged < sequence:
            request = self.oldest
            assert request is not None
            if request.awaits_response():
                return False
            self._advance(request, min(sequence, request.end_sequence), now)
        return True

    def _advance(self, oldest: WorkRequest, sequence: i64, now: i64) -> None:
        self.unacknowledged = sequence
        self._retries_left = self.context.retry_count
        self._rnr_retries_left = self.context.rnr_retry
        self.recovering = self.awaits_receiver = self._is_retrying = self._has_timed_out = False
        self.restarts = 0
        self.deadline = now + self.context.ack_timeout if sequence < self._awaited_until else NEVER
        overtaken = sequence > self.next  # a late answer to packets that we meant to resend
        if sequence == oldest.end_sequence:
            if oldest.awaits_response() and not overtaken:
                self._reads_in_flight -= 1
            self.complete_oldest(oldest)
        if overtaken:
            self.next = sequence
            self._sending = self.oldest

    # Recovery.

    def on_early_answer(self, packet: RdmaPacket, sequence: i64, now: i64) -> None:
        """An answer from beyond a READ's next response implies that it was lost. React once."""
        if not self.recovering:
            self.context.counters.implied_nak_seq_err += 1
            if self.may_retry():
                self.go_back()

    def may_retry(self) -> bool:
        """As in Linux, a sequence NAK spends a retry, unless one is already under way."""
        return self._is_retrying or self._spend_retry()

    def _spend_retry(self) -> bool:
        if self._retries_left == 0:
            self.fail(work.RETRY_EXCEEDED)
            return False
        self._retries_left -= 1
        self._is_retrying = True
        return True

    def on_sequence_nak(self, packet: RdmaPacket) -> None:
        self.go_back()

    def on_deadline(self) -> None:
        self.timeouts += 1
        self.timed_out += self.context.ack_timeout
        if self._has_timed_out:
            self.timed_out += self._retry_noise
        self.context.counters.local_ack_timeout_err += 1
        self.deadline = NEVER
        self._has_timed_out = True
        if self._spend_retry():
            self.recover_from_timeout()

    def recover_from_timeout(self) -> None:
        self.go_back()

    def _on_receiver_not_ready(self, timer_code: i64, now: i64) -> None:
        if now < self._not_before:
            return
        if self._rnr_retries_left == 0:
            self.fail(work.RNR_RETRY_EXCEEDED)
            return
        if self._rnr_retries_left != ENDLESS_RNR_RETRY:
            self._rnr_retries_left -= 1
        self._retries_left = self.context.retry_count
        self._has_timed_out = False
        self._is_retrying = True  # the packets behind this one draw a sequence NAK
        self._not_before = now + rnr_delay(timer_code)
        self.awaits_receiver = True
        self.go_back()

    def go_back(self) -> None:
        if self._restarts_messages and self.oldest is not None:
            self.unacknowledged = self.oldest.first_sequence
        self.next = self._awaited_until = self.unacknowledged
        self._sending = self.oldest
        self._reads_in_flight = 0
        self.recovering = True
        self.restarts += 1
        self.deadline = NEVER
