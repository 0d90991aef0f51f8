"""Judges from a few looks at connections that share links whether their rates will hold."""

import math
from typing import NamedTuple

from emu.fabric.port import Port
from emu.workloads.fast_forward.backlog import Backlog, Pace
from emu.workloads.fast_forward.paths import Congestion, congestion_at
from protocols.clock import MICROSECOND, MILLISECOND, NEVER

# Between the two halves of what was watched, rates may differ by this much.
_USUAL_CHANGE = 0.02  # root mean square
_WORST_CHANGE = 0.06
_DRIFT = 0.01  # the error that a trend may add to a skip
_LEAST_ARRIVALS = 2  # in each half
_SHORT_QUEUE_BYTES = 128 * 1024
_QUEUE_CHANGE = 0.03  # of the bytes that its port sent meanwhile
_QUEUE_NOISE_BYTES = 64 * 1024
# Congested connections are watched for so long, and then skip a multiple of that.
_SETTLING, _SETTLING_ROUND_TRIPS, _LEAP = 300 * MICROSECOND, 40, 12
_SLOW_SETTLING, _SLOW_LEAP = 6 * MILLISECOND, 4
UNCUT = 0.99  # a rate that keeps this share of itself has not been cut
_IDLE_GRACE = 2 * MICROSECOND


class _Mark(NamedTuple):
    """As of a connection's last arrival, so that whole messages cause no rounding."""

    time: int
    busy: int
    delivered: int
    arrivals: int
    resent: int
    blocked: int
    # Since the look before.
    largest: int
    longest_gap: int
    peak_outstanding: int


def _mark(backlog: Backlog) -> _Mark:
    driver = backlog.driver
    mark = _Mark(
        backlog.arrived_at,
        backlog.busy_at_arrival,
        backlog.delivered,
        backlog.arrivals,
        driver.retransmitted() + driver.timeouts(),
        driver.nic.port().blocked_time(),
        backlog.largest,
        backlog.longest_gap,
        backlog.peak_outstanding,
    )
    backlog.largest = backlog.longest_gap = 0
    backlog.peak_outstanding = backlog.added - backlog.delivered
    return mark


class Look:
    def __init__(self, time: int, members: list[Backlog], ports: list[Port]) -> None:
        self.time = time
        self.marks = [_mark(each) for each in members]
        self.queues = [(int(port.queued_bytes()), int(port.sent_bytes)) for port in ports]
        self.congestion = congestion_at(ports)


class Rules(NamedTuple):
    round_trip: int
    recovers_by_clock: bool  # as DCQCN does, in milliseconds
    probes_for_loss: bool  # as TCP does: a standing queue is the start of a long cycle
    is_lossy: bool
    expects_drops: bool  # and repairs them within a few round trips
    sprays: bool
    hashes: bool  # ECMP gives each connection one path

    @property
    def leaves_to_chance(self) -> bool:
        """Under congestion, who is slowed turns on which packets are marked or dropped."""
        return self.recovers_by_clock or self.probes_for_loss or self.is_lossy


class Forecast(NamedTuple):
    paces: list[Pace]
    throughputs: list[float]  # bytes a picosecond
    slack_bytes: list[int]  # by which whole messages may round a count
    blocked_shares: list[float]
    congestion: Congestion
    watched: int
    length: int  # for which it may be trusted


def forecast(
    members: list[Backlog], looks: list[Look], since: int, rules: Rules, leaps: int
) -> Forecast | None:
    """The first third of the time is left out, and the other two must agree.

    `leaps` is how many forecasts for these same connections have run their whole length.
    """
    last, watched = looks[-1], looks[-1].time - since
    first, middle = (
        min(looks, key=lambda look: abs(look.time - since - watched * thirds // 3))
        for thirds in (1, 2)
    )
    if not first.time < middle.time < last.time or not _queues_hold(middle, last):
        return None
    congestion = last.congestion.plus(first.congestion, -1)
    settling, leap = _patience(members, (middle, last), congestion, rules)
    if watched < settling:
        return None
    changes = []
    for a, b, c in zip(first.marks, middle.marks, last.marks, strict=True):
        arrivals = min(b.arrivals - a.arrivals, c.arrivals - b.arrivals)
        if a.time <= since or arrivals < _LEAST_ARRIVALS or c.resent != a.resent:
            return None
        change = _change(a, b, c, (a.busy, b.busy, c.busy))
        if len(members) > 1:  # when it has nothing to send matters only to others
            change = max(change, _change(a, b, c, (a.time, b.time, c.time)), key=abs)
        changes.append(change)
    usual = math.sqrt(sum(each * each for each in changes) / len(changes))
    if usual > _USUAL_CHANGE or max(map(abs, changes)) > _WORST_CHANGE:
        return None
    span = last.time - first.time
    # Without congestion, connections that differ do so only by the order of their packets.
    trend = usual if leap else abs(sum(changes)) / len(changes)
    length = max(span * _DRIFT / trend, 2 * watched) if trend else NEVER
    if leap:
        length = min(length, leap * watched)
    recent = [look.marks for look in looks if look.time > first.time]
    paces, slack = [], []
    for at, (backlog, a, c) in enumerate(zip(members, first.marks, last.marks, strict=True)):
        marks = [each[at] for each in recent]
        largest = max(mark.largest for mark in marks)
        is_saturated = backlog.is_saturated_since(first.time)
        peak = max(mark.peak_outstanding for mark in marks) + largest
        gap = 2 * max(mark.longest_gap for mark in marks)
        byte_time = (c.busy - a.busy) / (c.delivered - a.delivered)
        paces.append(
            Pace(byte_time, NEVER if is_saturated else peak, gap + _IDLE_GRACE, is_saturated)
        )
        slack.append(2 * largest)
    pairs = list(zip(first.marks, last.marks, strict=True))
    return Forecast(
        paces,
        [(c.delivered - a.delivered) / (c.time - a.time) for a, c in pairs],
        slack,
        [(c.blocked - a.blocked) / span for a, c in pairs],
        Congestion().plus(congestion, 1 / span),
        watched,
        min(int(length) << leaps, NEVER),
    )


def is_congested(before: Look, after: Look) -> bool:
    return (
        after.congestion != before.congestion
        or any(queued > _SHORT_QUEUE_BYTES for queued, _ in after.queues)
        or any(a.resent != b.resent for a, b in zip(before.marks, after.marks, strict=True))
    )


def _change(a: _Mark, b: _Mark, c: _Mark, times: tuple[int, int, int]) -> float:
    if not times[0] < times[1] < times[2]:
        return 1.0
    before = (b.delivered - a.delivered) / (times[1] - times[0])
    after = (c.delivered - b.delivered) / (times[2] - times[1])
    return 2 * (after - before) / (after + before)


def _queues_hold(before: Look, after: Look) -> bool:
    """A queue that still grows will bring pauses or marks, though rates look steady."""
    return all(
        abs(queued - was_queued) <= _QUEUE_NOISE_BYTES + _QUEUE_CHANGE * (sent - had_sent)
        for (was_queued, had_sent), (queued, sent) in zip(before.queues, after.queues, strict=True)
    )


def _is_throttled(backlog: Backlog, now: int) -> bool:
    control = backlog.driver.congestion
    return control is not None and control.rate_bps(now) < UNCUT * control.line_rate_bps


def _patience(
    members: list[Backlog], looks: tuple[Look, Look], congestion: Congestion, rules: Rules
) -> tuple[int, int]:
    """How long they must be watched, and the multiple of that which they may skip, if limited."""
    is_throttled = any(_is_throttled(each, looks[-1].time) for each in members)
    has_queues = any(queued > _SHORT_QUEUE_BYTES for look in looks for queued, _ in look.queues)
    if not (is_throttled or has_queues or any(congestion)):
        return 0, 0
    if rules.is_lossy and not congestion.ecn_marks:  # only a loss, now and then, limits the queue
        return NEVER, 0
    settling = max(_SETTLING, _SETTLING_ROUND_TRIPS * rules.round_trip)
    is_steered = is_throttled or congestion.ecn_marks
    if rules.probes_for_loss or (rules.recovers_by_clock and is_steered):
        return max(settling, _SLOW_SETTLING), _SLOW_LEAP
    return settling, _LEAP
