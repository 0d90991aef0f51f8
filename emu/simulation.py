"""One run, from power-on to its verdict. Both runners drive it the same way:

while simulation.advance():
    answer each of simulation.channel.inputs with the controller's reply
"""

from collections.abc import Callable

from emu.fabric.deadlock import PortLane, find_deadlock
from emu.faults.schedule import Failures
from emu.management.channel import ControlChannel
from emu.management.path_resolution import PathResolution
from emu.network import Network
from emu.results.telemetry import Sampler
from emu.scenario.scenario import Scenario
from emu.scenario.tables.subnet import uses_path_records
from emu.workloads.traffic import Workloads
from protocols.clock import MICROSECOND, NEVER
from protocols.randomness import Random
from topologies.input.units import DURATION

# The virtual time between checks of whether the run has ended.
_SLICE = 20 * MICROSECOND
# A fabric with more ports than this runs each slice in steps, to answer Ctrl-C promptly.
_PORTS_IN_A_STEP = 4096


class Simulation:
    def __init__(
        self, scenario: Scenario, should_stop: Callable[[], bool], network: Network | None = None
    ) -> None:
        self.scenario = scenario
        self.network = network or Network(scenario)
        self.channel: ControlChannel = self.network.channel
        self.traffic = Workloads(scenario, self.network)
        self.sampler = Sampler(scenario, self.network, self.traffic.is_finished)
        self.traffic.connector.after_open = self.sampler.paths.add
        self.failures = Failures(scenario, self.network)
        self._paths = (
            PathResolution(scenario, self.network.devices, self.network.channel)
            if uses_path_records(scenario)
            else None
        )
        self.epoch: int | None = None  # when bring-up ended
        self.deadlock: list[PortLane] | None = None
        self.stall: str | None = None
        self.is_interrupted = False

        self._engine = self.network.engine
        self._should_stop = should_stop
        self._slice_end = 0
        self._step = _SLICE // (1 + len(self.network.ports) // _PORTS_IN_A_STEP)
        self._time_limit = NEVER
        self._last_movement = 0
        self._packet_counts = (0, 0)
        tables = scenario.tables
        # Long enough for a credit, an XON or a posted request to have had its effect.
        self._settling_time = 2 * self.failures.longest_delay + 4 * self.network.slowest_reception()
        self._settling_time += tables.nic.send_latency + tables.nic.receive_latency

    def advance(self) -> bool:
        """Run until the runner has something to do, or a while has passed. False at the end."""
        if self.channel.inputs:
            return True
        self.is_interrupted = self._should_stop()
        if self.is_interrupted or (self._engine.now >= self._slice_end and not self._begin_slice()):
            self.deadlock = self._find_deadlock()
            return False
        horizon = min(self._slice_end, self.channel.deadline, self._next_time() + self._step)
        self._engine.run_through(min(horizon, self.sampler.due))
        if self._engine.now >= self.sampler.due:
            self.sampler.sample()
        self.channel.check_deadline()
        if self.traffic.fast_forward and self.epoch is not None:
            self.traffic.fast_forward.look()
        return True

    def _begin_slice(self) -> bool:
        if self.epoch is None and self._is_up():
            self.begin_workload_clock()
            self.sampler.start()
            self.traffic.start(self.scenario.tables.workload)
        if self.epoch is not None:
            self.sampler.end_slice(self._next_time())
            if self._has_ended():
                return False
        # Bring-up is followed instant by instant, so that it ends with its last packet.
        length = 0 if self.epoch is None else _SLICE
        self._slice_end = min(self._next_time() + length, self._time_limit)
        return True

    def _is_up(self) -> bool:
        return self._next_time() == NEVER and not (self._paths and self._paths.advance())

    def _next_time(self) -> int:
        return min(self._engine.next_time(), self.channel.deadline)

    def begin_workload_clock(self) -> None:
        """End bring-up, at the next whole microsecond."""
        engine, tables = self._engine, self.scenario.tables
        self.epoch = (engine.now // MICROSECOND + 1) * MICROSECOND
        engine.run_through(self.epoch)
        self.traffic.epoch = self.epoch
        # How the fabric was brought up must not decide who wins a tie.
        engine.tie_breaker = Random(tables.seed, "arrival order")
        self.failures.start()
        if tables.run.time_limit is not None:
            self._time_limit = self.epoch + tables.run.time_limit

    def _has_ended(self) -> bool:
        """A run goes on past its last completion until the fabric is empty."""
        run, now = self.scenario.tables.run, self._engine.now
        if self.failures.is_endless and self._is_done():
            return True
        if self._next_time() == NEVER:
            self._engine.run_through(min(now + self._settling_time, self._time_limit))
            self.stall = "no packet or timer was left to make progress"
        elif run.time_limit is not None and now >= self._time_limit:
            self.stall = f"run.time_limit ({DURATION.format(run.time_limit)}) was reached"
        elif self._is_quiet_since(self._next_time() - run.stall_after):
            self.stall = f"nothing was delivered for {DURATION.format(run.stall_after)}"
        elif self.failures.watchdog is not None:  # it breaks any deadlock
            return False
        else:
            return self._only_pauses_are_left() and self._find_deadlock() is not None
        return True

    def _is_done(self) -> bool:
        is_finished = self._is_empty() and self.traffic.is_finished()
        return is_finished and self._engine.now > self._last_start()

    def _is_empty(self) -> bool:
        ledger = self.network.ledger
        return ledger.sent == ledger.delivered + sum(ledger.drops.values())

    def _last_start(self) -> int:
        return max(self.traffic.last_start, self.failures.last_change)

    def _is_quiet_since(self, time: int) -> bool:
        return self.network.ledger.last_progress < time and self._last_start() < time

    def _only_pauses_are_left(self) -> bool:
        """Deadlocked switches refresh their pauses for ever, so the events never run out."""
        ledger, now = self.network.ledger, self._engine.now
        counts = (ledger.sent, ledger.delivered)
        if ledger.on_cables or counts != self._packet_counts:
            self._packet_counts, self._last_movement = counts, now
        if self._is_empty():  # timers alone are left, and searching them all would find nothing
            return False
        settled = now - self._settling_time
        if settled <= self._last_movement or settled <= self._last_start():
            return False
        return not self.traffic.is_waiting_on_time()

    def _find_deadlock(self) -> list[PortLane] | None:
        return find_deadlock(self.network.switches, self._engine.now - self._settling_time)
