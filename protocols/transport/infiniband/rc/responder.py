"""The half of an RC queue pair that executes requests once and in order, and answers them."""

from typing import Final

from mypy_extensions import i64

from protocols.clock import NEVER
from protocols.transport.infiniband.context import GO_BACK_0, Context, unwrap_psn
from protocols.transport.infiniband.halves import Receiver
from protocols.transport.infiniband.placement import (
    ACCESS_DENIED,
    BAD_RECEIVE,
    INVALID,
    NOT_READY,
    PLACED,
    Placement,
)
from protocols.transport.infiniband.segmentation import attach_payload, data_opcode
from protocols.transport.memory import REMOTE_ATOMIC, REMOTE_READ, ProtectionDomain, Region
from protocols.transport.work import ATOMIC_BYTES, READ, packets_in
from protocols.wire import opcodes
from protocols.wire.packet import RdmaPacket

_MOST_OUTSTANDING: Final = 255  # the most that a peer can agree to


class Executed:
    """A READ or an atomic, remembered so that a repeat of it is answered alike."""

    def __init__(self, first: i64, end: i64, original: int | None) -> None:
        self.first = first
        self.end = end
        self.original = original  # what an atomic found; None for a READ


class _Reply:
    def __init__(self, executed: Executed, sequence: i64, msn: i64, ready_at: i64) -> None:
        self.executed = executed
        self.next = sequence
        self.end = sequence + 1
        self.msn = msn
        self.ready_at = ready_at
        # What a READ has yet to send.
        self.data: bytearray | None = None
        self.offset: i64 = 0
        self.remaining: i64 = 0
        self.acknowledgement: RdmaPacket | None = None  # of a later request, waiting its turn


class Replies:
    """The answers to READs and atomics, which leave in PSN order."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._history: list[Executed] = []
        self._pending: list[_Reply] = []
        self._never_answered = context.receive_psn
        self.is_resend = False  # of the last packet
        self.released: RdmaPacket | None = None  # the ACK that waited behind the last packet

    def remember(self, executed: Executed) -> Executed:
        self._history.append(executed)
        if len(self._history) > _MOST_OUTSTANDING:
            self._history.pop(0)
        return executed

    def is_full(self) -> bool:
        """A request holds its room until its answer has left once. A repeat takes none."""
        room = self._context.max_peer_reads
        return room == 0 or (
            room <= len(self._history) and self._history[-room].end > self._never_answered
        )

    def recall(self, sequence: i64) -> Executed | None:
        for executed in self._history:
            if executed.first <= sequence < executed.end:
                return executed
        return None

    def answer_atomic(self, executed: Executed, msn: i64, now: i64) -> None:
        self._add(executed, executed.first, msn, ATOMIC_BYTES, now)

    def answer_read(
        self,
        executed: Executed,
        request: RdmaPacket,
        region: Region,
        sequence: i64,
        msn: i64,
        now: i64,
    ) -> None:
        reply = self._add(executed, sequence, msn, request.dma_length, now)
        reply.end = sequence + packets_in(request.dma_length, self._context.mtu)
        reply.data = region.data
        reply.offset = request.address - region.address
        reply.remaining = request.dma_length

    def holds_back(self, acknowledgement: RdmaPacket) -> bool:
        """True if it must wait behind replies. It replaces any that was waiting in its place."""
        if not self._pending:
            return False
        reply = self._pending[-1]
        waiting = reply.acknowledgement
        # The packets behind one that was refused must not turn its RNR NAK into a report of loss.
        if (
            waiting is None
            or waiting.psn != acknowledgement.psn
            or waiting.syndrome & ~opcodes.RNR_TIMER_MASK != opcodes.SYNDROME_RNR_NAK
            or acknowledgement.syndrome != opcodes.SYNDROME_SEQUENCE_NAK
        ):
            reply.acknowledgement = acknowledgement
        return True

    def clear(self) -> None:
        self._pending.clear()

    def ready_at(self) -> i64:
        return self._pending[0].ready_at if self._pending else NEVER

    def next_packet(self) -> RdmaPacket:
        reply = self._pending[0]
        last = reply.next + 1 == reply.end
        original = reply.executed.original
        if original is None:
            # As on Linux, a READ that is resumed goes on with MIDDLE, not with FIRST.
            opcode = data_opcode(READ, reply.next == reply.executed.first, last)
            packet = self._context.packet(
                opcode, reply.next, min(reply.remaining, self._context.mtu)
            )
            attach_payload(packet, reply.data, reply.offset)
            reply.offset += packet.payload_length
            reply.remaining -= packet.payload_length
        else:
            packet = self._context.packet(opcodes.ATOMIC_ACKNOWLEDGE, reply.next, 0)
            packet.original = original
        packet.syndrome = opcodes.SYNDROME_ACK
        packet.msn = reply.msn
        self.is_resend = original is None and reply.next < self._never_answered
        reply.next += 1
        self._never_answered = max(self._never_answered, reply.next)
        self.released = self._pending.pop(0).acknowledgement if last else None
        return packet

    def _add(self, executed: Executed, sequence: i64, msn: i64, length: i64, now: i64) -> _Reply:
        # A repeated request means that the peer went back, and will ask again for all after it.
        while self._pending and self._pending[-1].end > sequence:
            self._pending.pop()
        reply = _Reply(executed, sequence, msn, self._context.dma.read_done_at(now, length))
        self._pending.append(reply)
        return reply


_WORD_MASK: Final = (1 << 64) - 1
_FATAL_NAKS: Final = {
    INVALID: opcodes.SYNDROME_INVALID_REQUEST,
    ACCESS_DENIED: opcodes.SYNDROME_ACCESS_ERROR,
    BAD_RECEIVE: opcodes.SYNDROME_OPERATION_ERROR,
}


class Responder(Receiver):
    def __init__(self, context: Context, memory: ProtectionDomain, writer: Placement) -> None:
        super().__init__()
        self.context: Final = context
        self._memory = memory
        self._placement: Final = writer
        self._replies = Replies(context)
        self._has_replied = False  # until then, `_replies` need not be read from memory
        self._restarts_messages = context.recovery == GO_BACK_0
        self.expected = context.receive_psn
        self._message_start = context.receive_psn
        self._never_placed = context.receive_psn
        self._messages: i64 = 0
        self._nak_sent = False

    def on_request(self, packet: RdmaPacket, now: i64) -> i64:
        sequence = unwrap_psn(packet.psn, self.expected)
        if sequence == self.expected:
            return self.on_expected(packet, now)
        if sequence > self.expected:
            self.context.counters.out_of_sequence += 1
            self.on_early(packet, sequence)
        else:
            self.context.counters.duplicate_request += 1
            self._on_duplicate(packet, sequence, now)
        return 0

    def ready_at(self) -> i64:
        return self._replies.ready_at() if self._has_replied else NEVER

    def next_packet(self) -> RdmaPacket:
        packet = self._replies.next_packet()
        if self._replies.is_resend:
            self.retransmitted += 1
        self.acknowledgement = self._replies.released
        return packet

    def abandon(self) -> None:
        self._replies.clear()

    def on_expected(self, packet: RdmaPacket, now: i64) -> i64:
        self._nak_sent = False
        if packet.opcode >= opcodes.READ_REQUEST:
            self._refuse_unless_placed(self._execute(packet, now))
            return 0
        if self._refuse_unless_placed(self._placement.place(packet, packet.opcode)):
            return 0
        self.expected += 1
        if not self._placement.in_message:
            self._end_message()
        if packet.ack_request:
            self.acknowledge_all()
        if self.expected <= self._never_placed:
            return 0
        self._never_placed = self.expected
        return 1

    def on_early(self, packet: RdmaPacket, sequence: i64) -> None:
        if self._nak_sent:
            return
        self._nak_sent = True
        if self._restarts_messages:
            self.expected = self._message_start
            self._placement.restart()
        self.answer(self.expected, opcodes.SYNDROME_SEQUENCE_NAK)

    def acknowledge_all(self) -> None:
        safe_until = self._message_start if self._restarts_messages else self.expected
        self.answer(safe_until - 1, opcodes.SYNDROME_ACK)

    def answer(self, sequence: i64, syndrome: i64) -> RdmaPacket:
        packet = self.context.packet(opcodes.ACKNOWLEDGE, sequence, 0)
        packet.syndrome = syndrome
        packet.msn = self._messages
        if not (self._has_replied and self._replies.holds_back(packet)):
            self.acknowledgement = packet
        return packet

    def _refuse_unless_placed(self, outcome: i64) -> bool:
        if outcome == PLACED:
            return False
        if outcome == NOT_READY:
            self.context.counters.out_of_buffer += 1
            self.answer(self.expected, opcodes.SYNDROME_RNR_NAK | self.context.rnr_timer_code)
        else:
            self._fail(self.expected, outcome)
        return True

    def _fail(self, sequence: i64, outcome: i64) -> None:
        self.failed = True
        self.fatal_nak = _FATAL_NAKS[outcome]
        self.answer(sequence, self.fatal_nak)

    def _end_message(self) -> None:
        self._message_start = self.expected
        self._messages = (self._messages + 1) & opcodes.PSN_MASK

    def _execute(self, packet: RdmaPacket, now: i64) -> i64:
        self._has_replied = self.may_send = True
        if self._placement.in_message or packet.payload_length or self._replies.is_full():
            return INVALID
        if packet.opcode == opcodes.READ_REQUEST:
            return self._read(packet, now)
        if packet.opcode in (opcodes.COMPARE_SWAP, opcodes.FETCH_ADD):
            return self._atomic(packet, now)
        return INVALID

    def _read(self, packet: RdmaPacket, now: i64) -> i64:
        region = self._memory.find(packet.rkey, packet.address, packet.dma_length, REMOTE_READ)
        if region is None:
            return ACCESS_DENIED
        sequence = self.expected
        self.expected += packets_in(packet.dma_length, self.context.mtu)
        self._end_message()
        executed = self._replies.remember(Executed(sequence, self.expected, None))
        self._replies.answer_read(executed, packet, region, sequence, self._messages, now)
        return PLACED

    def _atomic(self, packet: RdmaPacket, now: i64) -> i64:
        if packet.address % ATOMIC_BYTES:
            return INVALID
        region = self._memory.find(packet.rkey, packet.address, ATOMIC_BYTES, REMOTE_ATOMIC)
        if region is None or region.data is None:
            return ACCESS_DENIED
        start = packet.address - region.address
        # Memory holds the number in the host's byte order, which is taken to be little-endian.
        original = value = int.from_bytes(region.data[start : start + ATOMIC_BYTES], "little")
        if packet.opcode == opcodes.FETCH_ADD:
            value = (original + packet.swap_or_add) & _WORD_MASK
        elif original == packet.compare:
            value = packet.swap_or_add
        region.data[start : start + ATOMIC_BYTES] = value.to_bytes(ATOMIC_BYTES, "little")
        self.expected += 1
        self._end_message()
        executed = self._replies.remember(Executed(self.expected - 1, self.expected, original))
        self._replies.answer_atomic(executed, self._messages, now)
        return PLACED

    def _on_duplicate(self, packet: RdmaPacket, sequence: i64, now: i64) -> None:
        """A READ is read again. An atomic is answered again, and not executed."""
        if packet.opcode < opcodes.READ_REQUEST:
            self.acknowledge_all()
            return
        executed = self._replies.recall(sequence)
        if executed is None or (executed.original is None) != (
            packet.opcode == opcodes.READ_REQUEST
        ):
            return
        if executed.original is not None:
            self._replies.answer_atomic(executed, self._messages, now)
            return
        region = self._memory.find(packet.rkey, packet.address, packet.dma_length, REMOTE_READ)
        if region is not None:  # a duplicate never draws a NAK
            self._replies.answer_read(executed, packet, region, sequence, self._messages, now)
