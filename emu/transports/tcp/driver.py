"""Runs one end of a TCP connection, in a host's kernel or on its NIC."""

from collections import deque
from typing import cast

from mypy_extensions import i64

from emu.engine.events import Event
from emu.fabric.flow_cache import CachedHop
from emu.nic.driver import CompletionHandler, Driver
from emu.nic.host_interface import CpuCore, StackCost
from emu.nic.nic import Nic
from protocols.clock import NEVER
from protocols.transport.tcp.application import Application
from protocols.transport.tcp.connection import TcpConnection
from protocols.transport.tcp.messages import Message, Messenger
from protocols.transport.work import WorkRequest
from protocols.wire.ethernet.frame import EthernetFrame
from protocols.wire.packet import MalformedPacketError, Packet, default_priority
from protocols.wire.tcp.codec import decode_segment
from protocols.wire.tcp.iwarp import is_greeting
from protocols.wire.tcp.segment import TcpSegment


class _Arrival:
    def __init__(self, segment: TcpSegment, hops: i64, ready_at: i64) -> None:
        self.segment = segment
        self.hops = hops
        self.ready_at = ready_at


class _Fetch(Event):
    """What a peer's READ asked for, on its way from the host's memory."""

    def __init__(self, driver: "TcpDriver", messenger: Messenger, answer: Message) -> None:
        super().__init__()
        self._driver = driver
        self._messenger = messenger
        self._answer = answer

    def fire(self) -> None:
        self._messenger.send_answer(self._answer)
        self._driver.follow_up(self.time)


class TcpDriver(Driver):
    """It has a core to itself, which handles one segment at a time."""

    def __init__(
        self,
        nic: Nic,
        connection: TcpConnection,
        application: Application,
        cost: StackCost,
        on_completion: CompletionHandler,
    ) -> None:
        super().__init__(nic, connection.path.src_port, on_completion)
        self.lane = nic.lane_for(connection.path.dscp, default_priority(connection.path.dscp))
        self.connection = connection
        self._messenger = application if isinstance(application, Messenger) else None
        self._core = CpuCore(nic.ledger, cost)
        self._first_hop = CachedHop()
        self._arrivals: deque[_Arrival] = deque()
        self._next_arrival_at: i64 = NEVER

    def start(self) -> None:
        """For the end that connects."""
        self.follow_up(self.nic.engine.now)

    def retransmitted(self) -> int:
        return self.connection.sender.retransmitted

    def timeouts(self) -> int:
        return self.connection.sender.timeouts

    def timed_out(self) -> int:
        return self.connection.sender.timed_out

    def cpu_time(self) -> int:
        return self._core.busy_time

    def accept(self, request: WorkRequest, now: i64) -> None:
        assert self._messenger is not None
        self._messenger.post(request)
        self.follow_up(now)

    def on_packet(self, packet: Packet, now: i64) -> i64:
        """It counts its own deliveries, since TCP may see a segment only later."""
        if isinstance(packet, TcpSegment):
            segment = packet
        else:
            try:
                segment = decode_segment(cast(EthernetFrame, packet))
            except MalformedPacketError as error:
                self.discard_cause = str(error)
                return 0
        ready_at = self._core.interrupt_at(now)
        if self._next_arrival_at == NEVER and max(ready_at, self._core.busy_until) <= now:
            self._handle(segment, self.nic.arriving_hops, now)
            self.follow_up(now)
        else:
            self._arrivals.append(_Arrival(segment, self.nic.arriving_hops, ready_at))
            self._next_arrival_at = min(self._next_arrival_at, ready_at)
            self.schedule(now)
        return 0

    def take_turn(self, now: i64) -> None:
        if self.connection.can_send():
            self._send(self.connection.next_segment(now), now)
        self.follow_up(now)

    def on_timer(self, now: i64) -> None:
        arrivals = self._arrivals
        while max(self._next_arrival_at, self._core.busy_until) <= now:
            arrival = arrivals.popleft()
            self._next_arrival_at = arrivals[0].ready_at if arrivals else NEVER
            self._handle(arrival.segment, arrival.hops, now)
            self._answer(now)
        self.follow_up(now)

    def sendable_at(self) -> i64:
        if not self.connection.can_send():
            return NEVER
        return max(self._core.busy_until, self.connection.paced_until)

    def deadline(self) -> i64:
        return min(self.connection.deadline(), max(self._next_arrival_at, self._core.busy_until))

    def follow_up(self, now: i64) -> None:
        """Send what is owed, and report what has completed."""
        self._answer(now)
        messenger = self._messenger
        if messenger is not None and messenger.completed:
            for request in messenger.completed:
                self.complete(request)
            messenger.completed.clear()
        while messenger is not None and messenger.fetches:
            answer = messenger.fetches.pop(0)
            self.nic.host.read(answer.length, _Fetch(self, messenger, answer))
        self.obey(self.connection.sender.congestion)  # which the handshake replaces
        self.schedule(now)

    def _answer(self, now: i64) -> None:
        connection = self.connection
        connection.catch_up(now)
        while connection.outbox:
            self._send(connection.outbox.pop(0), now)

    def _handle(self, segment: TcpSegment, hops: i64, now: i64) -> None:
        self._core.receive(len(segment.payload), now)
        if self.connection.on_segment(segment, now) and not is_greeting(segment.payload):
            ledger = self.nic.ledger
            ledger.data_packets += 1
            ledger.stream_bytes += len(segment.payload)
            ledger.packet_hops += hops
            ledger.last_progress = self.last_progress = now

    def _send(self, segment: TcpSegment, now: i64) -> None:
        self._core.send(len(segment.payload), now)
        self.nic.send_along(segment, self._first_hop)
