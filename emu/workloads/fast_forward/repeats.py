"""A phase that recurs, and has its links to itself, takes as long as it did by packets."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

from emu.workloads.fast_forward.paths import Congestion
from emu.workloads.fast_forward.phases.footprints import Footprint
from emu.workloads.fast_forward.phases.running import Pace, Paces, Phase
from emu.workloads.fast_forward.steadiness import UNCUT

_LEAST_TESTS = 2
_STANDARD_ERROR = 0.02  # of the tests' mean
_WORST_SPREAD = 0.25


class _Record:
    """Each occurrence first tests the mean of those before it."""

    def __init__(self) -> None:
        self.mean = Pace(0.0, Congestion(), 0.0)
        self.lowest_rate = 1.0  # that its own congestion has left a connection
        self._tests = -1
        self._squared_errors = 0.0

    def add(self, pace: Pace) -> None:
        mean = self.mean
        self._tests += 1
        if self._tests:
            self._squared_errors += (pace.time / mean.time - 1) ** 2
        weight = 1 / (self._tests + 1)
        self.mean = Pace(
            mean.time + (pace.time - mean.time) * weight,
            mean.congestion.plus(pace.congestion.plus(mean.congestion, -1), weight),
            mean.blocked + (pace.blocked - mean.blocked) * weight,
        )

    def spread(self) -> float:
        return math.sqrt(self._squared_errors / self._tests) if self._tests > 0 else 0.0

    def has_met(self, rate: float) -> bool:
        """A lower rate was left by other traffic, and takes milliseconds to recover."""
        return rate >= UNCUT * self.lowest_rate

    def is_proven(self) -> bool:
        """Noise, as from DCQCN, needs more tests, until it averages out."""
        if self._tests < _LEAST_TESTS:
            return False
        return self.spread() <= min(_STANDARD_ERROR * math.sqrt(self._tests), _WORST_SPREAD)


class Repeats(Paces):
    learns = True

    def __init__(self, may_skip: Callable[[], bool], acks_queue: bool) -> None:
        """`acks_queue`: behind data, as TCP's do, which slows phases that no footprint names."""
        self.has_given_up = False
        self._may_skip = may_skip
        self._acks_queue = acks_queue
        self._records = defaultdict[Footprint, _Record](_Record)
        self._widest_before = 0.0

    def may_know(self, footprint: Footprint) -> bool:
        record = self._records[footprint]
        return record.is_proven() and self._may_skip() and record.has_met(footprint.lowest_rate())

    def of(self, phases: list[Phase]) -> Iterator[tuple[Phase, Pace | None]]:
        for phase in phases:
            loads = phase.footprint.loads
            has_rivals = any(link.crowding and len(link.loads) > 1 for link, _ in loads)
            self.has_given_up |= has_rivals and self._acks_queue
            is_alike = not (has_rivals or self.has_given_up) and self._may_skip()
            yield phase, self._records[phase.footprint].mean if is_alike else None

    def learn(self, footprint: Footprint, pace: Pace, first_rate: float) -> None:
        record, last_rate = self._records[footprint], footprint.lowest_rate()
        is_recovering = last_rate >= first_rate and not record.has_met(first_rate)
        if not is_recovering:
            record.add(pace)
            record.lowest_rate = min(record.lowest_rate, last_rate)

    def spread(self) -> float:
        used = [record for footprint, record in self._records.items() if footprint.skipped]
        return max([self._widest_before, *(record.spread() for record in used)])

    def after_change(self) -> None:
        self._widest_before = self.spread()
        self._records.clear()
