"""One trial: a sample's connections send their real bytes, until the subject's pace is plain."""

from collections import defaultdict
from functools import partial
from operator import sub
from typing import NamedTuple

from emu.nic.nic import Nic
from emu.workloads.fast_forward.backlog import Backlog, NicShare
from emu.workloads.fast_forward.paths import Congestion, Trials, congestion_at, trace
from emu.workloads.fast_forward.phases.links import Link
from emu.workloads.fast_forward.steadiness import Rules
from emu.workloads.fast_forward.trials.feed import Feed
from emu.workloads.fast_forward.trials.samples import Sample
from emu.workloads.fast_forward.trials.spare import SpareFabric
from protocols.clock import MICROSECOND, MILLISECOND, SECOND

# A trial lasts at least so long. A congested one goes on for so many packet-hops.
_SETTLING, _SETTLING_ROUND_TRIPS = 400 * MICROSECOND, 40
_HOPS, _HOPS_OF_SLOW_RECOVERY = 300_000, 1_500_000
_STALLED = SECOND // 4
_LONGEST_DRAIN = 1000 * SECOND  # timers that have nothing left to do must run out too
_CUTTING_TIME = MILLISECOND  # by then, rivals have done what they will to a rate
_RECOVERY_TIME = 20 * MILLISECOND  # from one cut


class Outcome(NamedTuple):
    slowdown: float  # the subject's time, over that on an idle fabric
    congestion: Congestion  # for each byte
    blocked: float  # the share of the time for which its NICs were paused
    was_cut: bool  # by a congestion control that recovers slowly
    rival_slowdown: float  # of the quickest rival connection that it met; 0 without one


class _Look(NamedTuple):
    time: int
    arrivals: list[tuple[int, int]]  # each connection's last one, and its bytes by then


class Trial:
    def __init__(self, spare: SpareFabric, sample: Sample, rules: Rules) -> None:
        self._spare = spare
        self._engine = spare.engine
        self._ledger = spare.network.ledger
        self._sample = sample
        self._rules = rules
        self._shares = defaultdict[Nic, NicShare](partial(NicShare, False, False))
        spare.copy_ways([it.ends for each in sample.connections.values() for it in each])
        self._feeds = {each: Feed(spare, self._shares, each, sample) for each in sample.connections}
        self._subject = self._feeds[sample.subject]
        ends = dict.fromkeys(each.ends for each in self._backlogs())
        self._ports = {port: None for each in ends for port in trace(each).shares}
        self._drops, self._before = self._ledger.drops.copy(), self._counts()

    def age(self) -> None:
        """DCQCN halves a connection's rate at its first mark ever, and is gentler from then on."""
        for backlog in self._backlogs():
            if backlog.driver.congestion is not None:
                backlog.driver.congestion.on_notification(self._engine.now)
        self._engine.run_through(self._engine.now + _RECOVERY_TIME)

    def beside_rivals(self) -> Outcome | None:
        """None if it lost packets or stalled. So that rivals are there, they are not outlasted."""
        for feed in self._feeds.values():
            feed.start()
        return self._measure([self._feeds[each] for each in self._sample.rivals])

    def after_rivals(self) -> Outcome | None:
        """With the rates that they leave it."""
        for feed in self._feeds.values():
            feed.start()
        until = self._engine.now + min(_CUTTING_TIME, self._sample.subject.idle_time // 2)
        while self._engine.now < until:
            self._engine.run_through(until)
        for each in self._sample.rivals:
            self._feeds[each].stop()
        return self._measure([])

    def finish(self) -> bool:
        """False if the fabric did not empty, and so serves for no other trial."""
        for feed in self._feeds.values():
            feed.stop()
        return self._spare.drain(self._engine.now + _LONGEST_DRAIN)

    def account(self) -> Trials:
        counts = Trials(*map(sub, self._counts(), self._before))
        return counts._replace(number=1, doubtful=int(self._sample.collides or self._is_cut()))

    def _counts(self) -> Trials:
        ledger, ports = self._ledger, self._ports
        return Trials(
            bytes=int(ledger.data_packets * self._sample.subject.job.mtu),  # few are shorter
            data_packets=int(ledger.data_packets),
            packet_hops=int(ledger.packet_hops),
            cnps=int(ledger.cnps),
            ecn_marks=sum([int(port.ecn_marks) for port in ports]),
        )

    def _delivered(self) -> int:
        return sum(each.delivered for each in self._backlogs())

    def _backlogs(self) -> list[Backlog]:
        return [each for feed in self._feeds.values() for each in feed.backlogs]

    def _measure(self, rivals: list[Feed]) -> Outcome | None:
        engine, subject, ports = self._engine, self._subject, self._ports
        senders = list({each.driver.nic.port(): None for each in subject.backlogs})
        counts, delivered = congestion_at(ports), self._delivered()
        blocked = sum(int(port.blocked_time()) for port in senders)
        left = 1 - sum(each.delivered for each in subject.backlogs) / sum(subject.sizes)
        start = int(engine.now)
        end = self._watch(rivals) if left else None
        if end is None:
            return None
        own_links = {link for way in subject.ways for link in way.links}
        counts = congestion_at(ports).plus(counts, -1)
        blocked = sum(int(port.blocked_time()) for port in senders) - blocked
        return Outcome(
            max((end - start) / left / self._sample.subject.idle_time, 1.0),
            Congestion().plus(counts, 1 / (self._delivered() - delivered)),
            blocked / len(senders) / (int(engine.now) - start),
            self._is_cut(),
            min((each for rival in rivals for each in rival.slowdowns(own_links)), default=0.0),
        )

    def _watch(self, rivals: list[Feed]) -> float | None:
        """When the subject ends, or would if all went on as it does."""
        engine, subject, hops = self._engine, self._subject, self._ledger.packet_hops
        settling = max(_SETTLING, _SETTLING_ROUND_TRIPS * self._rules.round_trip)
        start = int(engine.now)
        looks = [_Look(start, [(start, each.delivered) for each in subject.backlogs])]
        while True:
            engine.run_through(engine.now + max(self._rules.round_trip, (engine.now - start) // 8))
            arrivals = [(each.arrived_at, each.delivered) for each in subject.backlogs]
            looks.append(now := _Look(int(engine.now), arrivals))
            if now.time - max(start, *(time for time, _ in arrivals)) > _STALLED:
                return None
            if self._ledger.drops != self._drops and not self._rules.expects_drops:
                return None
            if subject.is_done:
                return max(time for time, _ in arrivals)
            budget = _HOPS_OF_SLOW_RECOVERY if self._is_cut() else _HOPS
            has_settled = now.time - start >= settling and (
                self._ledger.packet_hops - hops >= budget or self._keeps_up(looks[0], now)
            )
            end = None
            if any(each.is_done for each in rivals):
                end = self._foreseen_end(looks[0], now)
            elif has_settled:
                middle = min(looks[:-1], key=lambda look: abs(2 * look.time - start - now.time))
                end = self._foreseen_end(middle, now)
            if end is not None:
                return end

    def _is_cut(self) -> bool:
        return self._rules.recovers_by_clock and self._ledger.cnps > self._before.cnps

    def _keeps_up(self, first: _Look, now: _Look) -> bool:
        end = self._foreseen_end(first, now)
        is_on_time = end is not None and end - first.time < 1.01 * self._sample.subject.idle_time
        return is_on_time and not self._is_cut()

    def _foreseen_end(self, before: _Look, now: _Look) -> float | None:
        """Of its slowest link, since what one connection leaves of a link goes to the others."""
        left, rates = defaultdict[Link, float](float), defaultdict[Link, float](float)
        subject = self._subject
        connections = zip(subject.ways, subject.sizes, before.arrivals, now.arrivals, strict=True)
        for way, size, (then, had), (time, has) in connections:
            until = now.time if has == size else time
            rate = (has - had) / (until - max(then, subject.started)) if has > had else 0.0
            for link, share in way.links.items():
                left[link] += share * max(size - has - rate * (now.time - time), 0)
                rates[link] += share * rate
        if any(size and not rates[link] for link, size in left.items()):
            return None
        return now.time + max(
            (size / rates[link] for link, size in left.items() if size), default=0
        )
