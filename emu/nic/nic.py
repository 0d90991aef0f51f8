"""An RDMA NIC with one port. It serves its connections in turn, a packet each."""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from emu.engine.events import Engine, Timer
from emu.engine.prefetch import prefetch, prefetch_small
from emu.fabric.device import Device, Ledger
from emu.fabric.flow_cache import UNCACHED, CachedHop
from emu.fabric.frame import Frame, prefetch_port
from emu.fabric.port import Port
from emu.nic.driver import CompletionHandler, Demultiplexer, Driver
from emu.nic.host_interface import HostCosts, HostInterface
from emu.nic.queue_pair_driver import QueuePairDriver
from protocols.transport.infiniband.context import AdapterCounters
from protocols.transport.infiniband.queue_pair import QueuePair
from protocols.transport.memory import ProtectionDomain
from protocols.wire.damaged import DamagedFrame
from protocols.wire.infiniband.port_tables import may_talk
from protocols.wire.opcodes import MANAGEMENT_QP, UD
from protocols.wire.packet import DEFAULT_PKEY, INFINIBAND, PRIORITIES, Packet, RdmaPacket

_CM_CLASS: Final = b"\x07"


def _is_for_agent(packet: RdmaPacket) -> bool:
    """Of QP 1's management classes, a host's programs get only the connection manager's."""
    mad = packet.payload
    return packet.path.framing == INFINIBAND and mad is not None and mad[1:2] != _CM_CLASS


class _RoundRobin:
    """The drivers of one lane that have a packet to send, in order."""

    def __init__(self) -> None:
        self._first: Driver | None = None
        self._last: Driver | None = None

    def push(self, driver: Driver) -> None:
        if self._last is None:
            self._first = driver
        else:
            self._last.next_in_turn = driver
        self._last = driver

    def first(self) -> Driver | None:
        return self._first

    def is_empty(self) -> bool:
        return self._first is None

    def pop(self) -> Driver | None:
        driver = self._first
        if driver is not None:
            following = driver.next_in_turn
            driver.next_in_turn = None
            self._first = following
            if self._first is None:
                self._last = None
        return driver


class Nic(Device):
    def __init__(
        self,
        engine: Engine,
        ledger: Ledger,
        name: str,
        identity: int,
        *,
        first_qp_number: i64,
        host_costs: HostCosts,
    ) -> None:
        super().__init__(engine, ledger, name, identity)
        # What every packet touches comes first, to share cache lines.
        self.address: i64 = 0  # its MAC address, or the LID that the subnet manager gave it
        self.pkeys: list[int] | None = None  # None: a full member of the default partition alone
        self._turn_bytes: i64 = 0  # sent since the last turn began
        self.dscp_map: bytes | None = None  # None: each DSCP has its default priority
        self.is_cut_off = False  # its link went down, and its connections wait
        self.host: Final = HostInterface(engine, host_costs)
        self._is_paced = self.host.is_paced
        self._management: QueuePairDriver | None = None
        self._port: Port | None = None
        # The last used of `_turns`, and of the even and odd `_queue_pairs`: a list is two misses.
        self._recent_turns = _RoundRobin()
        self._recent_lane: i64 = 0
        self._even: QueuePairDriver | None = None
        self._odd: QueuePairDriver | None = None
        # For prefetching.
        self._next_in_turn: Driver | None = None

        self._turns = [self._recent_turns] + [_RoundRobin() for _ in range(1, PRIORITIES)]
        self._queue_pairs: list[QueuePairDriver | None] = []
        self._first_qp_number = first_qp_number
        self.drivers: list[Driver] = []  # of every transport
        self.demultiplexer: Demultiplexer | None = None
        self.arriving_hops: i64 = 0  # of the packet being delivered, for a driver to count later
        self.pkey_violations: i64 = 0
        self.counters = AdapterCounters()
        self.on_link_change: Callable[[], None] | None = None
        self._dma_timer: Timer | None = None

    def port(self) -> Port:
        if self._port is None:
            self._port = self.ports[0]
        return self._port

    def create_queue_pair(
        self, service: i64, memory: ProtectionDomain, on_completion: CompletionHandler
    ) -> QueuePairDriver:
        number = self._first_qp_number + len(self._queue_pairs)
        driver = QueuePairDriver(self, QueuePair(service, number, memory), on_completion)
        self._queue_pairs.append(driver)
        self.drivers.append(driver)
        return driver

    def reset_queue_pair(
        self, old: QueuePairDriver, memory: ProtectionDomain, on_completion: CompletionHandler
    ) -> QueuePairDriver:
        """A new one takes its number. The old one stays in `drivers`, for its counts."""
        queue_pair = QueuePair(old.queue_pair.service, old.number, memory)
        driver = QueuePairDriver(self, queue_pair, on_completion)
        self._queue_pairs[old.number - self._first_qp_number] = driver
        self._even = self._odd = None
        self.drivers.append(driver)
        return driver

    def release(self, driver: Driver) -> None:
        """Forget an idle connection. A packet that still comes for it is dropped."""
        self.drivers.remove(driver)
        if isinstance(driver, QueuePairDriver):
            self._queue_pairs[driver.number - self._first_qp_number] = None
            self._even = self._odd = None
        elif self.demultiplexer is not None:
            self.demultiplexer.forget(driver)

    def create_management_queue_pair(self, on_completion: CompletionHandler) -> QueuePairDriver:
        """QP 1, which carries the connection manager's datagrams."""
        queue_pair = QueuePair(UD, MANAGEMENT_QP, ProtectionDomain())
        self._management = QueuePairDriver(self, queue_pair, on_completion)
        return self._management

    def on_frame(self, port: Port, frame: Frame) -> None:
        packet, hops = frame.packet, frame.hops
        if frame.next_id == id(None) and frame.hop is not UNCACHED:
            self._note_driver(frame.hop, packet)
        self.ledger.frames.give(frame)
        cause: str | None = None
        if not port.active:
            cause = "port-inactive"
        elif isinstance(packet, RdmaPacket):
            cause = self._deliver_to_queue_pair(packet, hops)
        elif isinstance(packet, DamagedFrame):
            cause = packet.cause
        elif (driver := self._driver_for(packet)) is not None:
            self.arriving_hops = hops
            cause = self._deliver(driver, packet, hops)
        else:
            self.agent.on_packet(port, packet)
        if cause is None:
            self.ledger.delivered += 1
        else:
            port.record_drop(packet, cause)
        port.consume(packet)

    def _driver_for(self, packet: Packet) -> Driver | None:
        return None if self.demultiplexer is None else self.demultiplexer.driver_for(packet)

    def prefetch_arrival(self, frame: Frame) -> None:
        packet = frame.packet
        if isinstance(packet, RdmaPacket):
            driver = self._queue_pair(packet.dest_qp)
            if driver is not None:
                driver.prefetch()
                driver.prefetch_placement()

    def _note_driver(self, last: CachedHop, packet: Packet) -> None:
        if isinstance(packet, RdmaPacket):
            last.next_id = id(self._queue_pair(packet.dest_qp))

    def _queue_pair(self, number: i64) -> QueuePairDriver | None:
        driver = self._odd if number & 1 else self._even
        if driver is not None and driver.number == number:
            return driver
        index = number - self._first_qp_number
        if not 0 <= index < len(self._queue_pairs):
            return self._management if number == MANAGEMENT_QP else None
        driver = self._queue_pairs[index]
        if number & 1:
            self._odd = driver
        else:
            self._even = driver
        return driver

    def _deliver_to_queue_pair(self, packet: RdmaPacket, hops: i64) -> str | None:
        driver = self._queue_pair(packet.dest_qp)
        if packet.dst != self.address:
            return "no-queue-pair"
        if (packet.pkey != DEFAULT_PKEY or self.pkeys is not None) and not self._admits(
            packet.pkey
        ):
            self.pkey_violations += 1
            return "bad-pkey"
        if packet.dest_qp == MANAGEMENT_QP and _is_for_agent(packet):
            self.agent.on_packet(self.port(), packet)
            return None
        if driver is None:
            return "no-queue-pair"
        return self._deliver(driver, packet, hops)

    def _admits(self, pkey: i64) -> bool:
        return any(may_talk(pkey, own) for own in self.pkeys or [DEFAULT_PKEY])

    def _deliver(self, driver: Driver, packet: Packet, hops: i64) -> str | None:
        """Returns the cause if the packet is dropped."""
        now = self.engine.now
        delivered = driver.on_packet(packet, now)
        if delivered and driver is not self._management:
            self.ledger.data_packets += delivered
            self.ledger.packet_hops += delivered * hops
            self.ledger.last_progress = driver.last_progress = now
        cause = driver.discard_cause
        if cause is not None:
            driver.discard_cause = None
        return cause

    def send(self, packet: Packet) -> None:
        self.send_along(packet, UNCACHED)

    def send_along(self, packet: Packet, first_hop: CachedHop) -> None:
        """Faster, for a connection whose packets all take one path."""
        self.ledger.sent += 1
        self._turn_bytes += packet.size
        port = self.port()
        if not port.active:
            port.record_drop(packet, "port-inactive")
            return
        frame = self.ledger.frames.take(packet, first_hop)
        if self.dscp_map is not None:
            frame.lane = port.lane_of(packet)
        port.enqueue(frame)

    def lane_for(self, dscp: i64, usual: i64) -> i64:
        return usual if self.dscp_map is None else self.dscp_map[dscp]

    def queue_for_turn(self, driver: Driver) -> None:
        turns = self._turns_of(driver.lane)
        turns.push(driver)
        if self.engine.prefetches:
            self._note_next_in_turn(turns.first())
        self.port().offer(driver.lane)

    def _turns_of(self, lane: i64) -> _RoundRobin:
        if lane != self._recent_lane:
            self._recent_lane, self._recent_turns = lane, self._turns[lane]
        return self._recent_turns

    def _note_next_in_turn(self, driver: Driver | None) -> None:
        self._next_in_turn, self.port().next_id = driver, id(driver)

    def prefetch_sending(self) -> None:
        prefetch_port(id(self._port))
        prefetch(id(self._recent_turns))
        prefetch_small(id(self.host))

    def prefetch_turn(self) -> None:
        prefetch(id(self._recent_turns))
        if self._next_in_turn is not None:
            self._next_in_turn.prefetch()

    def set_cut_off(self, is_cut_off: bool) -> None:
        self.is_cut_off = is_cut_off
        for driver in self._queue_pairs:
            if driver is not None:
                driver.time_unsent(self.engine.now)
        if self.on_link_change is not None:
            self.on_link_change()

    def reconnect(self) -> None:
        if self.is_cut_off:
            self.set_cut_off(False)
            for lane in range(PRIORITIES):
                self.port().offer(lane)

    def pull(self, lane: i64) -> None:
        """Data packets are made on demand, so ACKs and CNPs never wait behind a long queue."""
        if self._is_paced and self.host.dma_free_at > self.engine.now:
            self._wait_for_dma(lane)
            return
        turns = self._turns_of(lane)
        driver = None if self.is_cut_off else turns.pop()
        if self.engine.prefetches:
            self._note_next_in_turn(turns.first())
        if driver is None:
            self.port().withdraw(lane)
        else:
            driver.awaiting_turn = False
            self._turn_bytes = 0
            driver.take_turn(self.engine.now)
            driver.sent_bytes += self._turn_bytes
            driver.last_turn = self.engine.now
            if driver.sent_bytes >= driver.refill_at and driver.refill is not None:
                driver.refill()
            if self._is_paced:
                self.host.pace(self._turn_bytes, self.engine.now)

    def _wait_for_dma(self, lane: i64) -> None:
        self.port().withdraw(lane)
        if not self._turns[lane].is_empty():
            if self._dma_timer is None:
                self._dma_timer = Timer(self.engine, self._offer_waiting)
            self._dma_timer.arm(self.host.dma_free_at)

    def _offer_waiting(self) -> None:
        """All at once, so that the port's arbiter chooses among them."""
        lanes: i64 = 0
        for lane in range(PRIORITIES):
            if not self._turns[lane].is_empty():
                lanes |= 1 << lane
        self.port().offer_lanes(lanes)
