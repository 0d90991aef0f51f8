"""The event engine.

Most events wait one of a few fixed delays, and events with the same delay are already in time
order. So each delay has a FIFO. The four busiest FIFOs are compared directly, a heap holds the
others, and a second heap holds the timers. One-off timers that were set in time order share a
FIFO too.

At each instant come timers, as they were set; then FIFOs, longest delay first; then arrivals.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Final, cast

from mypy_extensions import i64

from emu.engine.heap import Entry, Heap, Slot
from emu.engine.prefetch import prefetch_medium, prefetch_small
from protocols.clock import NEVER
from protocols.randomness import Random

_HEAP_STEPS_BETWEEN_CHOICES: Final = 2000
_AGENDAS: Final = 61  # a prime, so that round delays spread over them
# What more arrivals than this read would leave the cache again before they were served.
_CROWD: Final = 24


class Event:
    """In a large run, its two prefetching methods are called shortly before it fires."""

    def __init__(self) -> None:
        self.time: i64 = 0
        self.following: Event | None = None
        self.ahead_id: i64 = id(None)  # where a later event of its queue is

    def prefetch(self, ahead_id: i64) -> None:
        """Ask for that later event, and for the objects that `fire` will read."""
        prefetch_medium(ahead_id)

    def prefetch_more(self) -> None:
        """Those objects are in the cache by now. Ask for the ones that they lead to."""

    def fire(self) -> None:
        raise NotImplementedError


class _Fifo(Entry):
    """Events in time order. Its own time is that of the first."""

    def __init__(self, engine: "Engine", rank: i64, carries_arrivals: bool) -> None:
        super().__init__(rank)
        self.engine: Final = engine
        self.carries_arrivals = carries_arrivals
        self.first: Event | None = None
        self._before_last: Event | None = None
        self._last: Event | None = None

    def push(self, event: Event) -> bool:
        """True if it is the only one. The caller must then set the FIFO's time."""
        if self._last is None:
            self.first = self._last = event
            self._before_last = None
            return True
        self._last.following = event
        self._last.ahead_id = id(event)  # until there is a later one
        if self.engine.prefetches:
            if self._before_last is not None and self.first is not self._last:
                self._before_last.ahead_id = id(event)
            self._before_last = self._last
        self._last = event
        return False

    def pop(self) -> Event:
        assert self.first is not None
        if self.first.following is None:
            event = self.first
            self.first = None
            self._last = None
            self.time = NEVER
            return event
        following: Event = self.first.following
        self.first.following = None
        self.time = following.time
        if self.engine.prefetches_more:
            self._look_far_ahead(following)
        elif self.engine.prefetches:
            self._look_ahead(following)
        event = self.first
        self.first = following
        return event

    def settle_in(self, heap: Heap) -> None:
        """It was the first of the heap, and has been popped."""
        if self.first is None:
            heap.remove_first(self)
        else:
            heap.sink_first(self, self.time)

    def _look_ahead(self, event: Event) -> None:
        if self.carries_arrivals and self.engine.arrivals > _CROWD:
            prefetch_small(event.ahead_id)
        else:
            event.prefetch(event.ahead_id)

    def _look_far_ahead(self, first: Event) -> None:
        second = first.following
        if second is None:
            return
        self._look_ahead(second)
        if not (self.carries_arrivals and first.time == self.engine.now):
            first.prefetch_more()


class DelayLine(_Fifo):
    """The events that wait one delay."""

    def __init__(self, engine: "Engine", delay: i64, carries_arrivals: bool) -> None:
        super().__init__(engine, -2 * delay + int(carries_arrivals), carries_arrivals)
        self.delay = delay
        self.is_busiest = False  # and so not in the heap
        self.uses: i64 = 0

    def add(self, event: Event) -> None:
        event.time = self.engine.now + self.delay
        if self.push(event):
            if self.is_busiest:
                self.time = event.time
            else:
                self.engine.lines.move_up(self, event.time)

    def run_until_timer(self, timers: Slot, now: i64) -> None:
        """Run what is due now, unless a timer is due too."""
        while self.time == now and timers.time != now:
            self.run(self.pop())

    def expire(self) -> None:
        event = self.pop()
        self.settle_in(self.engine.lines)
        self.run(event)

    def run(self, event: Event) -> None:
        self.uses += 1
        if self.carries_arrivals:
            self.engine.hold_arrival(event)
        else:
            event.fire()


class Alarm(Entry):
    """Fires at the earliest time for which it was armed."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__(0)
        self.engine: Final = engine

    def arm(self, time: i64) -> None:
        if time < self.time:
            assert time >= self.engine.now, "a timer cannot fire in the past"
            self.engine.timers_set += 1
            self.rank = self.engine.timers_set
            self.engine.timers.move_up(self, time)

    def expire(self) -> None:
        self.engine.timers.remove_first(self)
        self.fire()

    def fire(self) -> None:
        raise NotImplementedError


class Timer(Alarm):
    """It may fire early, so the callback checks what is due and sets it again.

    That makes putting a deadline off, which every ACK does, cost nothing.
    """

    def __init__(self, engine: "Engine", callback: Callable[[], None]) -> None:
        super().__init__(engine)
        self._callback = callback

    def fire(self) -> None:
        self._callback()


class Appointment(Event):
    """A timer that cannot be moved, and is cheaper for that. Its time is NEVER unless it is set."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__()
        self.time = NEVER
        self.engine: Final = engine
        self.rank: i64 = 0

    def arm(self, time: i64) -> None:
        assert time >= self.engine.now, "a timer cannot fire in the past"
        if time < NEVER:
            self.engine.timers_set += 1
            self.time, self.rank = time, self.engine.timers_set
            self.engine.agenda_for(time).add(self)


class _Call(Appointment):
    def __init__(self, engine: "Engine", action: Callable[[], None]) -> None:
        super().__init__(engine)
        self._action = action

    def fire(self) -> None:
        self._action()


class Agenda(_Fifo):
    """Appointments. It stands for the first of them in the heap of timers."""

    def __init__(self, engine: "Engine") -> None:
        super().__init__(engine, 0, False)
        self.last_time: i64 = 0

    def add(self, event: Appointment) -> None:
        self.last_time = event.time
        if self.push(event):
            self.rank = event.rank
            self.engine.timers.move_up(self, event.time)

    def expire(self) -> None:
        event = self.pop()
        if self.first is not None:
            self.rank = cast(Appointment, self.first).rank
        self.settle_in(self.engine.timers)
        event.time = NEVER
        event.fire()


class _ArrivalSlot:
    """Where an arrival waits. Compiled code reads a list of one final class fastest."""

    def __init__(self) -> None:
        self.event: Event | None = None
        self.event_id: i64 = 0

    def hold(self, event: Event) -> None:
        assert self.event is None
        self.event = event

    def fire(self) -> None:
        assert self.event is not None
        event: Event = self.event
        self.event = None
        event.fire()


class Engine:
    def __init__(self, seed: int) -> None:
        self.now: i64 = 0
        self._horizon: i64 = 0
        self.prefetches = False  # worth its cost only if the run outgrows the processor's cache
        self.prefetches_more = False
        self.lines: Final = Heap()
        self.timers: Final = Heap()
        self.timers_set: i64 = 0
        self._first_slot: Final = _ArrivalSlot()
        self._slots: Final = [self._first_slot]
        self.arrivals: i64 = 0  # held at this instant
        self._agendas: Final[list[Agenda | None]] = [None] * _AGENDAS
        self.tie_breaker = Random(seed, "bring-up order")
        # The four busiest lines, in order of rank.
        self._a, self._b = DelayLine(self, 0, False), DelayLine(self, 0, False)
        self._c, self._d = DelayLine(self, 0, False), DelayLine(self, 0, False)
        self._heap_steps: i64 = 0
        self._lines_by_delay: dict[tuple[int, bool], DelayLine] = {}

    def line(self, delay: int, carries_arrivals: bool = False) -> DelayLine:
        key = (delay, carries_arrivals)
        if key not in self._lines_by_delay:
            self._lines_by_delay[key] = DelayLine(self, delay, carries_arrivals)
        return self._lines_by_delay[key]

    def call_at(self, time: i64, action: Callable[[], None]) -> None:
        _Call(self, action).arm(time)

    def agenda_for(self, time: i64) -> Agenda:
        """Any whose last appointment is no later would do. That of the same delay usually is."""
        index = (time - self.now) % _AGENDAS
        agenda = self._agendas[index]
        if agenda is None or agenda.last_time > time:
            agenda = self._agendas[index] = Agenda(self)
        return agenda

    def next_time(self) -> i64:
        return min(self._busiest_time(), min(self.lines.top.time, self.timers.top.time))

    def run_through(self, time: i64) -> None:
        """Run every event up to and at `time`, or as far as `stop_after` has since allowed."""
        self._horizon = time
        lines, timers = self.lines.top, self.timers.top
        while True:
            busiest, others = self._busiest_time(), min(lines.time, timers.time)
            due = min(busiest, others)
            if due > self.now:
                if self.arrivals:
                    self._serve_arrivals()
                    continue
                if due > self._horizon or due == NEVER:
                    break
                self.now = due
            if busiest < others:
                self._run_busiest(self._a, self._b, self._c, self._d, lines, timers)
            else:
                self._step_with_heaps(due)
        self.now = max(self.now, self._horizon)

    def _run_busiest(
        self, a: DelayLine, b: DelayLine, c: DelayLine, d: DelayLine, lines: Slot, timers: Slot
    ) -> None:
        """Run instant after instant, until one has something in the heaps."""
        now = self.now
        while True:
            a.run_until_timer(timers, now)
            b.run_until_timer(timers, now)
            c.run_until_timer(timers, now)
            d.run_until_timer(timers, now)
            if self.arrivals:
                if lines.time == now or timers.time == now:
                    return
                self._serve_arrivals()
            now = min(min(a.time, b.time), min(c.time, d.time))
            if now >= lines.time or now >= timers.time or now > self._horizon:
                return
            self.now = now

    def _busiest_time(self) -> i64:
        return min(min(self._a.time, self._b.time), min(self._c.time, self._d.time))

    def _first_of_busiest(self, time: i64) -> DelayLine:
        if self._a.time == time:
            return self._a
        if self._b.time == time:
            return self._b
        return self._c if self._c.time == time else self._d

    def _step_with_heaps(self, now: i64) -> None:
        timer, line = self.timers.top.entry, self.lines.top.entry
        if timer is not None and timer.time == now:
            timer.expire()
            return
        assert line is not None
        rival = self._first_of_busiest(now)
        if rival.time == now and rival.rank < line.rank:
            rival.run(rival.pop())
            return
        line.expire()
        self._heap_steps += 1
        if self._heap_steps > _HEAP_STEPS_BETWEEN_CHOICES + 8 * len(self._lines_by_delay):
            self._choose_busiest()

    def _choose_busiest(self) -> None:
        """The choice changes only the speed, never the order of events."""
        self._heap_steps = 0
        lines = sorted(self._lines_by_delay.values(), key=attrgetter("uses"), reverse=True)
        if len(lines) < 4:
            return
        self.lines.clear()
        self._a, self._b, self._c, self._d = sorted(lines[:4], key=attrgetter("rank"))
        for place, line in enumerate(lines):
            line.is_busiest, line.uses = place < 4, 0
            if not line.is_busiest and line.time != NEVER:
                self.lines.move_up(line, line.time)

    def stop_after(self, time: i64) -> None:
        """Return to the runner by then, because something outside the model is needed."""
        self._horizon = min(self._horizon, time)

    def hold_arrival(self, event: Event) -> None:
        if self.arrivals:
            self._hold_later_arrival(event)
        else:
            self.arrivals = 1
            self._first_slot.hold(event)

    def _hold_later_arrival(self, event: Event) -> None:
        if self.arrivals == len(self._slots):
            self._slots.append(_ArrivalSlot())
        self._slots[self.arrivals].event = event
        self.arrivals += 1

    def _serve_arrivals(self) -> None:
        """After all else at this instant, in a uniformly random order."""
        count, self.arrivals = self.arrivals, 0
        if count > 1:
            self._serve_all_but_one(count)
        self._first_slot.fire()

    def _serve_all_but_one(self, count: i64) -> None:
        self._shuffle(count)
        at = count - 1
        while at:
            if self.prefetches:
                self._look_ahead(at, count > _CROWD)
            self._slots[at].fire()
            at -= 1

    def _shuffle(self, count: i64) -> None:
        while count > 1:
            chosen = self._slots[self.tie_breaker.below(count)]
            count -= 1
            last = self._slots[count]
            last.event, chosen.event = chosen.event, last.event
            last.event_id = id(last.event)

    def _look_ahead(self, at: i64, is_crowd: bool) -> None:
        if is_crowd and at > 4 and (event := self._slots[at - 2].event) is not None:
            event.prefetch(self._slots[at - 4].event_id)
        if self.prefetches_more and (event := self._slots[at - 1].event) is not None:
            event.prefetch_more()
