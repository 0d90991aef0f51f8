"""The messages that one connection has yet to deliver, by packets or by the clock alone.

Its NIC is given only a little more than it has sent, so that the rest can still be skipped.
Messages end in order, as the count of delivered bytes passes them, however those bytes came.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from emu.engine.events import Timer
from emu.nic.driver import Driver
from emu.workloads.fast_forward.paths import Ends, Path, trace
from protocols.clock import NEVER

# A NIC's connections share these two, so that many of them commit no more bytes than a few.
_AHEAD_BYTES = 512 * 1024
_WHOLE_MESSAGE_BYTES = 4096 * 1024
_LEAST_AHEAD_BYTES = 32 * 1024
# Short pieces show a rate sooner. With whole messages, a run that skips nothing has the same
# packets as a full one, which matters where chance rules.
_ALWAYS_WHOLE_BYTES = 128 * 1024
_NEVER_WHOLE_BYTES = 1024 * 1024
_PIECE_UNIT = 32 * 1024
_LONGEST_PIECE = 128 * 1024


class Pace(NamedTuple):
    """How a connection was seen to move, and the limits past which that no longer holds."""

    byte_time: float  # in picoseconds, while it has bytes to deliver
    most_outstanding: int
    most_idle: int
    is_saturated: bool  # it always had more than its NIC could take


class Sharing:
    """What a backlog needs of the connections that share its links."""

    def on_arrival(self) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        """Go back to packets."""
        raise NotImplementedError


class NicShare:
    def __init__(
        self, keeps_whole: bool, never_cuts: bool, posts_all: Callable[[], bool] = lambda: False
    ) -> None:
        """While `posts_all`, nothing is held back, so the packets are exactly a full run's."""
        self.never_cuts = never_cuts
        self.posts_all = posts_all
        self.connections = 0
        self.whole_bytes = _NEVER_WHOLE_BYTES if keeps_whole else _ALWAYS_WHOLE_BYTES


class _Span(NamedTuple):
    """Bytes that pass without packets."""

    start: int
    end: int
    size: int


class Backlog:
    def __init__(
        self,
        driver: Driver,
        ends: Ends,
        share: NicShare,
        post: Callable[[int], None],
        on_message: Callable[[], None],
        on_busy: "Callable[[Backlog], None]",
    ) -> None:
        """`post` sends that many bytes. `on_busy` must put it in a group."""
        self.driver = driver
        self.ends = ends
        self.group: Sharing | None = None
        self._share = share
        self._post = post
        self._on_message = on_message
        self._on_busy = on_busy
        self._engine = driver.nic.engine
        self._timer = Timer(self._engine, self._on_timer)
        self._path: Path | None = None
        share.connections += 1
        driver.refill = self._fill

        self.added = 0
        self.delivered = 0
        self._message_ends: deque[int] = deque()
        self._waiting: deque[int] = deque()  # the bytes of each message that are not yet posted
        self._is_cutting = False
        self._is_closed = False
        self._in_flight = 0  # posted, and not delivered
        self._sent_when_drained = 0  # what `driver.sent_bytes` will be, headers aside

        # While it is skipped.
        self._pace: Pace | None = None
        self._byte_time = 0.0
        self._spans: deque[_Span] = deque()
        self._free_at = 0
        self._wakes_at: int = NEVER
        self.skipped = 0
        self.skipped_blocked = 0.0  # how long its NIC would have been paused meanwhile

        # For whoever watches it.
        self.arrivals = 0
        self.arrived_at = 0
        self.busy_at_arrival = 0  # the time for which it has had bytes to deliver
        self.idle_since = 0
        self.last_gap = 0
        self.emptied_at = 0  # when it last had nothing left to post
        self.largest = 0  # message. Whoever reads these three resets them
        self.longest_gap = 0
        self.peak_outstanding = 0
        self._busy_from = 0

    def path(self) -> Path:
        if self._path is None:
            self._path = trace(self.ends)
        return self._path

    def forget_path(self) -> None:
        self._path = None

    def is_idle(self) -> bool:
        return self.added == self.delivered

    def add(self, size: int) -> None:
        if self._is_closed:
            return
        now, was_idle = self._engine.now, self.is_idle()
        if was_idle:
            self.last_gap, self._busy_from, self._wakes_at = now - self.idle_since, now, NEVER
            self.longest_gap = max(self.longest_gap, self.last_gap)
        self.added += size
        outstanding = self.added - self.delivered
        self._message_ends.append(self.added)
        pace, group = self._pace, self.group
        if group is None:
            self._on_busy(self)
        elif pace is not None and (
            outstanding > pace.most_outstanding or (was_idle and pace.is_saturated)
        ):
            group.wake()
        if self._pace is not None:
            self._skip(size, now)
            return
        self.largest = max(self.largest, size)
        self.peak_outstanding = max(self.peak_outstanding, outstanding)
        if not self._waiting:
            self.emptied_at = now
        self._waiting.append(size)
        self._fill()

    def on_packets(self, size: int) -> None:
        """What one call of `post` sent has been delivered."""
        if self._is_closed:
            return
        self._in_flight -= size
        if not self._in_flight:
            self._sent_when_drained = self.driver.sent_bytes
        self._deliver(size)
        self._fill()
        if self.group is not None:
            self.group.on_arrival()

    def close(self) -> None:
        """The connection has failed or ended."""
        if self._is_closed:
            return
        if self._pace is not None and self.group is not None:
            self.group.wake()
        self._is_closed = True
        self._message_ends.clear()
        self._waiting.clear()
        self._spans.clear()
        self.added, self.idle_since = self.delivered, self._engine.now
        self._share.connections -= 1

    def is_saturated_since(self, time: int) -> bool:
        return bool(self._waiting) and self.emptied_at < time

    def start_skipping(self, pace: Pace) -> None:
        """What is already posted comes first, at the same pace."""
        now = self._engine.now
        self._pace, self._byte_time = pace, pace.byte_time
        self._free_at = max(self.arrived_at, self._busy_from)
        self._free_at += int(self._in_flight * pace.byte_time)
        self.driver.refill_at, self._is_cutting = NEVER, False
        while self._waiting:
            self._skip(self._waiting.popleft(), now)
        if self.is_idle():
            self._wake_if_idle_at(now + pace.most_idle)

    def stop_skipping(self, latency: int) -> None:
        """The bytes that would now be on their way still arrive, since packets take `latency`."""
        now, spans = self._engine.now, self._spans
        until = now + latency
        self._pace, self._wakes_at = None, NEVER
        while spans and spans[-1].end > until:
            span = spans.pop()
            passed = int(float(max(until - span.start, 0)) / self._byte_time)
            if passed < span.size:
                self._waiting.appendleft(span.size - passed)
            if passed:
                spans.append(_Span(span.start, until, min(passed, span.size)))
                self._timer.arm(until)
        if self.driver.congestion is not None and not self._in_flight:
            self.driver.congestion.postpone(now - self.driver.last_turn)
        self._fill()

    def _fill(self) -> None:
        driver, connections = self.driver, max(self._share.connections, 1)
        ahead = max(_AHEAD_BYTES // connections, _LEAST_AHEAD_BYTES)
        if self._waiting and self._share.posts_all():
            ahead = NEVER
        while self._waiting and self._sent_when_drained - driver.sent_bytes < ahead:
            size = self._next_piece(_WHOLE_MESSAGE_BYTES // connections)
            self._in_flight += size
            self._sent_when_drained = max(self._sent_when_drained, driver.sent_bytes) + size
            self._post(size)
        driver.refill_at = NEVER
        if self._waiting:
            driver.refill_at = self._sent_when_drained - ahead + 1

    def _next_piece(self, room: int) -> int:
        left = self._waiting.popleft()
        if self._share.never_cuts:
            return left
        longest = max(min(room, self._share.whole_bytes), _ALWAYS_WHOLE_BYTES)
        if self._is_cutting or left > longest:
            longest = min(max(room // (2 * _PIECE_UNIT), 1) * _PIECE_UNIT, _LONGEST_PIECE)
        self._is_cutting = left > longest
        if self._is_cutting:
            self._waiting.appendleft(left - longest)
        return min(left, longest)

    def _skip(self, size: int, now: int) -> None:
        start = max(self._free_at, now)
        self._free_at = start + int(size * self._byte_time)
        self._spans.append(_Span(start, self._free_at, size))
        self._timer.arm(self._free_at)

    def _on_timer(self) -> None:
        now, spans = self._engine.now, self._spans
        while spans and spans[0].end <= now:
            size = spans.popleft().size
            self.skipped += size
            self.driver.nic.ledger.last_progress = now
            self._deliver(size)
        if spans:
            self._timer.arm(spans[0].end)
        elif self._wakes_at > now:
            self._timer.arm(self._wakes_at)
        elif self.group is not None:
            self.group.wake()

    def _deliver(self, size: int) -> None:
        now = self._engine.now
        self.delivered += size
        self.arrivals += 1
        self.busy_at_arrival += now - self._busy_from
        self.arrived_at = self._busy_from = now
        if self.is_idle():
            self.idle_since = now
            if self._pace is not None:
                self._wake_if_idle_at(now + self._pace.most_idle)
        ends = self._message_ends
        while ends and ends[0] <= self.delivered:
            ends.popleft()
            self._on_message()

    def _wake_if_idle_at(self, time: int) -> None:
        self._wakes_at = time
        self._timer.arm(time)
