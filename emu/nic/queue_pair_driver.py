"""Runs a queue pair and its congestion control on a NIC."""

from typing import TYPE_CHECKING, Final, cast

from mypy_extensions import i64

from emu.engine.prefetch import prefetch, prefetch_large, prefetch_medium, prefetch_small
from emu.fabric.flow_cache import CachedHop
from emu.nic.driver import CompletionHandler, Driver
from protocols.clock import NEVER
from protocols.congestion.base import CongestionControl
from protocols.transport.infiniband import states
from protocols.transport.infiniband.context import GO_BACK_0, Context
from protocols.transport.infiniband.feedback import Notifier, QueuePairFeedback
from protocols.transport.infiniband.queue_pair import QueuePair
from protocols.transport.work import WorkRequest
from protocols.wire import opcodes
from protocols.wire.packet import BECN, CONGESTION_EXPERIENCED, INFINIBAND, Packet, RdmaPacket

if TYPE_CHECKING:
    from emu.nic.nic import Nic


class QueuePairDriver(Driver):
    def __init__(self, nic: "Nic", queue_pair: QueuePair, on_completion: CompletionHandler) -> None:
        super().__init__(nic, queue_pair.number, on_completion)
        self.queue_pair: Final = queue_pair
        self._notifier: Notifier | None = None
        self._feedback: list[QueuePairFeedback] | None = None
        self._paced_until: i64 = 0
        self._restarts_messages = False
        self.waits_for_link = True  # or else its retries run out while its own link is down
        self._first_hop: Final = CachedHop()
        # For prefetching.
        self._first_hop_id: i64 = id(self._first_hop)
        self._congestion_id: i64 = id(None)
        self._notifier_id: i64 = id(None)
        self._queue_pair_id: i64 = id(queue_pair)
        self._sender_id: i64 = 0
        self._receiver_id: i64 = 0
        self._context_id: i64 = 0
        self._path_id: i64 = 0
        self._placement_id: i64 = 0
        self._receives_id: i64 = id(queue_pair.receives)
        self._completed_id: i64 = id(queue_pair.completed)
        queue_pair.move_to(states.INIT)

    # What the host does.

    def connect(self, context: Context) -> None:
        self.queue_pair.connect(context)
        self.queue_pair.move_to(states.READY_TO_SEND)
        self.lane = self.nic.lane_for(context.path.dscp, context.lane)
        self._sender_id, self._receiver_id = (
            id(self.queue_pair.sender),
            id(self.queue_pair.receiver),
        )
        self._context_id, self._path_id = id(context), id(context.path)
        self._placement_id = id(self.queue_pair.placement)
        self._restarts_messages = context.recovery == GO_BACK_0

    def control_by(
        self,
        control: CongestionControl | None,
        notifier: Notifier | None,
        feedback: list[QueuePairFeedback],
    ) -> None:
        self.obey(control)
        self._notifier = notifier
        self._congestion_id, self._notifier_id = id(control), id(notifier)
        self._feedback = feedback if feedback else None

    def post(self, request: WorkRequest) -> None:
        self.queue_pair.treatment_of(request)
        super().post(request)

    def close(self) -> None:
        self.queue_pair.move_to(states.ERROR)
        self._follow_up(self.nic.engine.now)

    def retransmitted(self) -> int:
        return self.queue_pair.sender.retransmitted + self.queue_pair.receiver.retransmitted

    def timeouts(self) -> int:
        return self.queue_pair.sender.timeouts

    def timed_out(self) -> int:
        return self.queue_pair.sender.timed_out

    def obstacle(self) -> str | None:
        sender, host = self.queue_pair.sender, self.nic.name
        if sender.oldest is None:
            return None
        if sender.awaits_receiver:
            return f"receiver not ready: {host} keeps sending to a peer with no receive posted"
        if sender.restarts > 1 and self._restarts_messages:
            return f"livelock: {host} resent {int(sender.retransmitted):,} packets by go-back-0"
        return None

    # What the NIC does.

    def accept(self, request: WorkRequest, now: i64) -> None:
        self.queue_pair.post(request)
        if not self.waits_for_link:
            self.time_unsent(now)
        self._follow_up(now)

    def time_unsent(self, now: i64) -> None:
        """What cannot leave is as good as lost."""
        sender = self.queue_pair.sender
        if self.nic.is_cut_off and not self.waits_for_link and sender.oldest is not None:
            sender.start_timer(now)
            self.schedule(now)

    def on_packet(self, packet: Packet, now: i64) -> i64:
        rdma = cast(RdmaPacket, packet)
        if self.nic.engine.prefetches and not self.nic.engine.prefetches_more:
            self.prefetch()
            self.prefetch_placement()
        if rdma.opcode == opcodes.CNP:
            if self.congestion is not None:
                self.nic.counters.rp_cnp_handled += 1
                self.congestion.on_notification(now)
            else:
                self.nic.counters.rp_cnp_ignored += 1
            if self._feedback is not None:  # a window may have opened
                self._hear(self._feedback, rdma, now)
                self.schedule(now)
            return 0
        delivered = self.queue_pair.on_packet(rdma, now)
        if self._feedback is not None:
            self._hear(self._feedback, rdma, now)
        marked = rdma.ecn == CONGESTION_EXPERIENCED and rdma.opcode != opcodes.ACKNOWLEDGE
        if marked and self._notifier is not None:
            self.nic.counters.np_ecn_marked_roce_packets += 1
            self._notifier.on_mark(now)
        if self.queue_pair.receiver.discard_cause is not None:
            self.discard_cause = self.queue_pair.receiver.discard_cause
            self.queue_pair.receiver.discard_cause = None
        self._follow_up(now)
        return delivered

    def take_turn(self, now: i64) -> None:
        if self.nic.engine.prefetches and not self.nic.engine.prefetches_more:
            self.prefetch()
        packet = None
        if self.congestion is not None and self.congestion.revises_gap:
            self._paced_until = self.congestion.revise_gap(now)
            if self._paced_until > now:
                self.schedule(now)
                return
        if self.queue_pair.receiver.may_send and self.queue_pair.receiver.ready_at() <= now:
            packet = self.queue_pair.receiver.next_packet()
            self.nic.ledger.count_answer(packet.syndrome)
        elif self.queue_pair.sender.ready_at() <= now:
            packet = self.queue_pair.sender.next_packet(now)
        if packet is not None:
            if self._feedback is not None:
                for feedback in self._feedback:
                    feedback.on_sending(packet)
            if self.congestion is not None:
                overhead = self.nic.port().timing.overhead_bytes
                self._paced_until = self.congestion.pace(packet.size, overhead, now)
            self._send(packet)
            if self._feedback is not None:
                for feedback in self._feedback:
                    self._signal(feedback.on_sent(packet, now))
        self._follow_up(now)

    def on_timer(self, now: i64) -> None:
        if self.queue_pair.sender.deadline <= now:
            self.queue_pair.on_deadline()
            if self.congestion is not None:
                self.congestion.on_timeout(now)
            self.time_unsent(now)
        if self._feedback is not None:
            for feedback in self._feedback:
                feedback.on_timer()
        self._follow_up(now)

    def sendable_at(self) -> i64:
        ready_at: i64 = NEVER
        if self.queue_pair.sender.oldest is not None:
            ready_at = self.queue_pair.sender.ready_at()
        if self.queue_pair.receiver.may_send:
            ready_at = min(ready_at, self.queue_pair.receiver.ready_at())
        return max(ready_at, self._paced_until)

    def deadline(self) -> i64:
        due = self.queue_pair.sender.deadline
        return due if self._notifier is None else min(due, self._notifier.deadline)

    def prefetch(self) -> None:
        prefetch_small(self._queue_pair_id)
        prefetch_large(self._sender_id)
        prefetch_medium(self._receiver_id)
        prefetch_small(self._context_id)
        prefetch_small(self._path_id)
        prefetch(self._receives_id)
        prefetch(self._completed_id)
        prefetch_small(self._first_hop_id)
        prefetch(self._notifier_id)
        prefetch_medium(self._congestion_id)

    def prefetch_placement(self) -> None:
        prefetch_small(self._placement_id)

    def _send(self, packet: RdmaPacket) -> None:
        self.nic.send_along(packet, self._first_hop)

    def _hear(self, listeners: list[QueuePairFeedback], packet: RdmaPacket, now: i64) -> None:
        for feedback in listeners:
            self._signal(feedback.on_packet(packet, now))
        acknowledgement = self.queue_pair.receiver.acknowledgement
        notifies = acknowledgement is not None and acknowledgement.congestion_flags & BECN != 0
        if notifies and packet.path.framing == INFINIBAND:
            self.nic.ledger.cnps += 1

    def _signal(self, packet: RdmaPacket | None) -> None:
        if packet is not None:
            if packet.congestion_flags & BECN:
                self.nic.ledger.cnps += 1
            self.nic.send(packet)

    def _follow_up(self, now: i64) -> None:
        """Send what is owed, and report what has completed."""
        if self._notifier is not None and self._notifier.deadline <= now:
            self.nic.ledger.cnps += 1
            self.nic.counters.np_cnp_sent += 1
            self._send(self._notifier.notify(now))
        if self.queue_pair.receiver.acknowledgement is not None:
            acknowledgement: RdmaPacket = self.queue_pair.receiver.acknowledgement
            self.queue_pair.receiver.acknowledgement = None
            self.nic.ledger.count_answer(acknowledgement.syndrome)
            self._send(acknowledgement)
        if self.queue_pair.completed:
            for request in self.queue_pair.completed:
                self.complete(request)
            self.queue_pair.completed.clear()
        self.schedule(now)
