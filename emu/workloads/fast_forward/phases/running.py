"""The phases that are under way, and the links that they crowd.

Each passes by the clock, at the pace that `Paces` gives it, until that has none for it. The rest
of it then goes by packets.
"""

import math
from collections import deque
from collections.abc import Hashable, Iterable
from functools import partial
from typing import NamedTuple

from emu.engine.events import Timer
from emu.fabric.port import Port
from emu.network import Network
from emu.scenario.scenario import Scenario
from emu.workloads.fast_forward.paths import Congestion, Trials, congestion_at
from emu.workloads.fast_forward.phases.footprints import Footprint, Footprints, running_on
from emu.workloads.fast_forward.phases.links import FIRST, Link, Links
from emu.workloads.fast_forward.steadiness import Rules
from emu.workloads.interconnect import Interconnect
from emu.workloads.process import Signal
from emu.workloads.streams import Batch

_LOAD_STEPS = 16  # loads are told apart to a sixteenth of themselves
_LEAST_STEP, _KINDS_OF_CROWD = 1024, 2**20


class Pace(NamedTuple):
    """What a whole occurrence of a phase would come to."""

    time: float
    congestion: Congestion
    blocked: float  # its NICs' mean time


class _Reading(NamedTuple):
    """The clock, and the counts so far on a footprint's links."""

    time: int
    congestion: Congestion
    blocked: float
    lowest_rate: float


class Paces:
    """Tells a phase's pace, from packets that were sent like its own."""

    # They are the job's own, and not a trial's. So any overlap of two phases must be seen.
    learns: bool
    trials = Trials()

    def may_know(self, footprint: Footprint) -> bool:
        """Before its links are looked at."""
        return True

    def of(self, phases: "list[Phase]") -> "Iterable[tuple[Phase, Pace | None]]":
        """They are new, or their links' crowding is. Others that this changes may be added."""
        raise NotImplementedError

    def learn(self, footprint: Footprint, pace: Pace, first_rate: float) -> None:
        """All of an occurrence went by packets, undisturbed, from that `lowest_rate`."""

    def spread(self) -> float:
        """Of the times of like phases, where it is widest."""
        raise NotImplementedError

    def before_change(self) -> None:
        """Of the fabric or its routes."""

    def after_change(self) -> None:
        pass


class Phase:
    def __init__(
        self, phases: "Phases", footprint: Footprint, done: Signal, is_first: bool
    ) -> None:
        self.footprint = footprint
        self.done = done
        self.queued: deque[Signal] = deque()  # later occurrences, which wait on its connections
        self.left = 1.0
        self.sending = 0  # occurrences that are going by packets
        self.is_typical = not is_first  # new connections start at another pace
        self._phases = phases
        self._engine = phases.engine
        self._pace: Pace | None = None
        self._since = self._due = 0
        self._timer = Timer(phases.engine, self._on_timer)

    def go_on(self, pace: Pace) -> None:
        if self._pace is not None and pace.time == self._pace.time:
            return
        self.pause()
        self._pace, self._since = pace, int(self._engine.now)
        self._due = self._since + round(self.left * pace.time)
        self._phases.sleeping_until = max(self._phases.sleeping_until, self._due)
        self._timer.arm(self._due)

    def pause(self) -> None:
        """Counts what has passed."""
        if (pace := self._pace) is None:
            return
        footprint, length = self.footprint, int(self._engine.now) - self._since
        passed = min(length / pace.time, self.left) if self._engine.now < self._due else self.left
        self._pace, self.left = None, self.left - passed
        footprint.skipped += passed
        footprint.skipped_time += length
        footprint.skipped_blocked += pace.blocked * passed
        if any(pace.congestion):
            self._phases.congestion = self._phases.congestion.plus(pace.congestion, passed)

    def _on_timer(self) -> None:
        if self._pace is None:
            return
        if self._engine.now < self._due:
            self._timer.arm(self._due)
        else:
            self.pause()
            self._phases.end(self)


class Phases:
    def __init__(self, scenario: Scenario, network: Network, rules: Rules, paces: Paces) -> None:
        self.engine = network.engine
        self.paces = paces
        self.congestion = Congestion()  # that the skipped packets would have met
        self.sleeping_until = 0
        self._starts_slowly = rules.probes_for_loss
        self._hashes = rules.hashes
        bundles = rules.sprays and not paces.learns
        may_change = network.ports.values() if scenario.tables.fault else ()
        delays = {port: port.timing.delay for port in may_change}
        self._links_with = partial(Links, network, bundles, delays)
        self._doomed: set[Port] = set()
        self._links = self._links_with(self._doomed)
        self._jobs: list[Footprints] = []
        self._begun: set[tuple[Batch, int]] = set()
        self._running: dict[Footprint, Phase] = {}
        self._crowds: dict[Hashable, int] = {}
        self._strangers = 0
        # Phases that start or end at one instant are weighed together.
        self._changed: dict[Link, None] = {}
        self._new: dict[Footprint, None] = {}
        self._timer = Timer(self.engine, self._settle)

    def adopt(self, links: Interconnect) -> None:
        self._jobs.append(Footprints(links, self._hashes))
        links.run_phase = partial(self._start, self._jobs[-1])

    def finish(self) -> list[Footprint]:
        for phase in self._running.values():
            phase.pause()
        return [each for job in self._jobs for each in job.all.values()]

    def add_stranger(self) -> None:
        """Traffic that is no phase has begun. Packets alone can tell how they meet."""
        self._strangers += 1
        for phase in list(self._running.values()):
            self._disturb(phase)

    def remove_stranger(self) -> None:
        self._strangers -= 1

    def before_change(self, failing: Iterable[Port]) -> None:
        self.paces.before_change()
        if ports := set(failing):
            self._doomed = self._doomed | ports
            self._retrace()
        self._new.update(dict.fromkeys(self._running))
        self._timer.arm(self.engine.now)

    def after_change(self) -> None:
        self.paces.after_change()
        self._doomed = set()
        self._retrace()

    def end(self, phase: Phase) -> None:
        self._leave(phase)
        for done in phase.queued:
            self._run(phase.footprint, done, is_first=False)
        phase.done.fire()

    def _start(self, job: Footprints, batch: Batch, size: int) -> Signal:
        may_open_early = job.job.hashes_by_name and not self._starts_slowly
        is_first = (batch, size) not in self._begun
        self._begun.add((batch, size))
        if is_first and not may_open_early:
            return self._open_in_order(batch, size)
        footprint = job.of(batch, size, self._links)
        if not footprint.connections:
            return batch.run_each(size)
        self._run(footprint, done := Signal(), is_first)
        return done

    def _open_in_order(self, batch: Batch, size: int) -> Signal:
        """A connection opened early could get another hash, or be spared its handshake."""
        self.add_stranger()
        finished = batch.run_each(size)
        finished.then(self.remove_stranger)
        return finished

    def _run(self, footprint: Footprint, done: Signal, is_first: bool) -> None:
        if (earlier := self._running.get(footprint)) is not None:
            earlier.queued.append(done)
            if self.paces.learns:
                self._disturb(earlier)
        elif footprint.job.error is None:
            self._enter(Phase(self, footprint, done, is_first))

    def _enter(self, phase: Phase) -> None:
        footprint, changed = phase.footprint, self._changed
        if footprint.traced_on is not self._links:
            footprint.trace(self._links, at_peak=self.paces.learns)
        self._running[footprint], self._new[footprint] = phase, None
        for link, load in footprint.loads:
            if link.loads or load > link.crowded_above:
                changed[link] = None
            link.loads[footprint] = load
        self._timer.arm(self.engine.now)
        if self._strangers or footprint.is_broken:
            self._disturb(phase)
        elif not self.paces.may_know(footprint):
            self._send_packets(phase)

    def _leave(self, phase: Phase) -> None:
        footprint = phase.footprint
        del self._running[footprint]
        self._new.pop(footprint, None)
        for link, _ in footprint.loads:
            del link.loads[footprint]
            if link.crowding:
                self._changed[link] = None
        if self._changed:
            self._timer.arm(self.engine.now)

    def _disturb(self, phase: Phase) -> None:
        phase.is_typical = False
        self._send_packets(phase)

    def _send_packets(self, phase: Phase) -> None:
        """With trials it leaves its links, or one that awaits a timeout would slow the others."""
        footprint = phase.footprint
        shares = [(1.0, done) for done in phase.queued]
        phase.queued.clear()
        if not phase.sending:
            phase.pause()
            shares.insert(0, (phase.left, phase.done))
        phase.sending += len(shares)
        if not self.paces.learns:
            self._leave(phase)
        for share, done in shares:
            teaches = self.paces.learns and phase.is_typical and share == 1
            before = self._reading(footprint) if teaches else None
            footprint.send(share).then(partial(self._on_packets_done, phase, before, done))

    def _on_packets_done(self, phase: Phase, before: _Reading | None, done: Signal) -> None:
        phase.sending -= 1
        if self.paces.learns and not phase.sending:
            self._leave(phase)
        if before and phase.is_typical:
            now = self._reading(phase.footprint)
            congestion = now.congestion.plus(before.congestion, -1)
            pace = Pace(now.time - before.time, congestion, now.blocked - before.blocked)
            self.paces.learn(phase.footprint, pace, before.lowest_rate)
        done.fire()

    def _reading(self, footprint: Footprint) -> _Reading:
        senders = [link.ports[0] for link in footprint.tiers[FIRST]]
        blocked = sum([int(port.blocked_time()) for port in senders]) / len(senders)
        ports = [port for link, _ in footprint.loads for port in link.ports]
        return _Reading(self.engine.now, congestion_at(ports), blocked, footprint.lowest_rate())

    def _retrace(self) -> None:
        self._links = self._links_with(self._doomed)
        running, self._running, self._changed = self._running, {}, {}
        for phase in running.values():
            phase.is_typical = False
            self._enter(phase)

    def _settle(self) -> None:
        links, self._changed = self._changed, {}
        affected, self._new = self._new, {}
        for link in links:
            if (crowding := self._crowding(link)) != link.crowding:
                link.crowding = crowding
                affected.update(dict.fromkeys(running_on(link)))
        for phase, pace in self.paces.of([self._running[each] for each in affected]):
            if pace is None:
                self._disturb(phase)
            elif not phase.sending:
                phase.go_on(pace)

    def _crowding(self, link: Link) -> int:
        load = sum(link.loads.values())
        if load <= link.crowded_above:
            return 0
        step = _LEAST_STEP + round(math.log(load) * _LOAD_STEPS)
        crowd = (link.grade, frozenset([each.kind for each in running_on(link)]))
        return step * _KINDS_OF_CROWD + self._crowds.setdefault(crowd, len(self._crowds))
