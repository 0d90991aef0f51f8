"""One end of a connection on a NIC, whatever its transport: its work requests, turns and timer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from emu.engine.events import Alarm, Engine
from emu.engine.prefetch import prefetch_medium
from emu.nic.host_interface import CallbackTransfer, PcieTransfer
from protocols.clock import NEVER
from protocols.congestion.base import CongestionControl
from protocols.transport.work import RECEIVE, RETRY_EXCEEDED, WorkRequest
from protocols.wire.packet import Packet

if TYPE_CHECKING:
    from emu.nic.nic import Nic

CompletionHandler = Callable[[WorkRequest], None]


def prefetch_driver(address: i64) -> None:
    prefetch_medium(address)
    prefetch_medium(address + 192)


class _Doorbell(PcieTransfer):
    def __init__(self, engine: Engine, request: WorkRequest, driver: "Driver") -> None:
        super().__init__(engine, request)
        self._driver: Final = driver
        self._nic_id: i64 = id(driver.nic)

    def prefetch(self, ahead_id: i64) -> None:
        prefetch_medium(ahead_id)
        prefetch_medium(id(self.request))
        prefetch_driver(id(self._driver))
        prefetch_medium(self._nic_id)

    def prefetch_more(self) -> None:
        self._driver.prefetch()
        if self.request.operation != RECEIVE:
            self._driver.nic.prefetch_sending()

    def fire(self) -> None:
        self._driver.on_posted(self.request)


class _DriverTimer(Alarm):
    def __init__(self, engine: Engine, driver: "Driver") -> None:
        super().__init__(engine)
        self._driver: Final = driver

    def fire(self) -> None:
        self._driver.on_alarm(self.engine.now)


@mypyc_attr(allow_interpreted_subclasses=True)
class Driver:
    """Every transport takes SEND, WRITE, READ and RECEIVE requests, and completes each once.

    A subclass sends with `nic.send`, and ends each hook that may change its plans with `schedule`.
    """

    def __init__(self, nic: "Nic", number: i64, on_completion: CompletionHandler) -> None:
        self.nic: Final = nic
        self.number = number  # its queue pair, port or the like
        self.lane: i64 = 0
        self.next_in_turn: Driver | None = None  # on its lane
        self.awaiting_turn = False
        self.discard_cause: str | None = None  # of the last packet, if it counts as dropped
        self.congestion: CongestionControl | None = None
        self._follows_its_times = False
        # For telemetry alone.
        self.sent_bytes: i64 = 0  # in its turns, which leaves out ACKs
        self.far_host: str | None = None
        # For a workload that posts little ahead: it is called when `sent_bytes` gets that far.
        self.refill_at: i64 = NEVER
        self.last_turn: i64 = 0
        self.refill: Callable[[], None] | None = None
        # For the verdict alone.
        self.last_progress: i64 = 0  # when it last received new data
        self.gave_up_at: i64 = 0  # when its retries ran out
        self._on_completion = on_completion
        self._queue_times = nic.host.open_queue()
        self._owner_id: i64 = id(getattr(on_completion, "__self__", on_completion))
        self._timer: Final = _DriverTimer(nic.engine, self)
        self._armed_for: i64 = NEVER  # the timer's time, which spares most packets reading it

    # What each transport defines.

    def accept(self, request: WorkRequest, now: i64) -> None:
        """A work request has reached the NIC."""
        raise NotImplementedError

    def on_packet(self, packet: Packet, now: i64) -> i64:
        """Returns how many data packets this delivered for the first time."""
        raise NotImplementedError

    def take_turn(self, now: i64) -> None:
        """The port is free: send one packet, if there still is one."""
        raise NotImplementedError

    def on_timer(self, now: i64) -> None:
        """The timer may fire early, so check what is due."""
        raise NotImplementedError

    def sendable_at(self) -> i64:
        """When it next has a packet to send, or NEVER."""
        raise NotImplementedError

    def deadline(self) -> i64:
        """When `on_timer` is next needed."""
        raise NotImplementedError

    def retransmitted(self) -> int:
        raise NotImplementedError

    def timeouts(self) -> int:
        raise NotImplementedError

    def timed_out(self) -> int:
        """The total time that it spent waiting for those timeouts."""
        raise NotImplementedError

    def cpu_time(self) -> int:
        """What the host's kernel has spent on it."""
        return 0

    def obstacle(self) -> str | None:
        """What keeps its work from completing, for the verdict of a stalled run."""
        return None

    def prefetch(self) -> None:
        """It will soon be given a packet, a turn or a request."""

    # What they share.

    def post(self, request: WorkRequest) -> None:
        self.nic.host.doorbell(_Doorbell(self.nic.engine, request, self), self._queue_times)

    def on_posted(self, request: WorkRequest) -> None:
        self.accept(request, self.nic.engine.now)

    def complete(self, request: WorkRequest) -> None:
        if request.error is not None and request.error == RETRY_EXCEEDED:
            self.gave_up_at = self.nic.engine.now
        transfer = CallbackTransfer(self.nic.engine, request, self._on_completion)
        transfer.owner_id = self._owner_id
        self.nic.host.complete(transfer, self._queue_times)

    def obey(self, control: CongestionControl | None) -> None:
        self.congestion = control
        self._follows_its_times = control is not None and control.keeps_time

    def schedule(self, now: i64) -> None:
        """Ask for a turn, or for the timer."""
        sendable_at: i64 = NEVER
        if not self.awaiting_turn:
            sendable_at = self.sendable_at()
        control = self.congestion if self._follows_its_times else None
        if control is not None:
            sendable_at = max(sendable_at, control.not_before)
            # An idle connection's timer waits, or a periodic one would never let a run end.
            if control.deadline != NEVER and (self.awaiting_turn or self.is_waiting_on_time()):
                self._arm(max(control.deadline, now))
        if sendable_at <= now:
            self.awaiting_turn, sendable_at = True, NEVER
            self.nic.queue_for_turn(self)
        wake_at = min(self.deadline(), sendable_at)
        if wake_at < self._armed_for:
            self._arm(wake_at)

    def _arm(self, time: i64) -> None:
        if time < self._armed_for:
            self._armed_for = time
            self._timer.arm(time)

    def is_waiting_on_time(self) -> bool:
        """True if it will act again even if no packet ever reaches it."""
        return self.deadline() != NEVER or (not self.awaiting_turn and self.sendable_at() != NEVER)

    def on_alarm(self, now: i64) -> None:
        self._armed_for, control = NEVER, self.congestion
        if control is not None and control.deadline <= now:
            control.deadline = NEVER
            control.on_timer(now)
        self.on_timer(now)


@mypyc_attr(allow_interpreted_subclasses=True)
class Demultiplexer:
    """Finds the driver of a packet that has no BTH. A NIC has one for such a transport."""

    def driver_for(self, packet: Packet) -> Driver | None:
        raise NotImplementedError

    def forget(self, driver: Driver) -> None:
        """The connection has ended. Keeping the driver is harmless, but costs memory."""
