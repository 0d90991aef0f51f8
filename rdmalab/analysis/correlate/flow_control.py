"""Where and for how long a link could not send: pause frames, and InfiniBand's credits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import Literal

import numpy as np

from rdmalab.analysis.capture.frames import Direction
from rdmalab.analysis.columns import NO_ROWS, Groups, Ints, Mask, count, fingerprint, join, look_up
from rdmalab.analysis.decode.link import describe_heading
from rdmalab.analysis.decode.load import Traffic
from rdmalab.analysis.decode.traffic import PRIORITIES, OtherFrames

ASSUMED_GBPS = 100.0
_STANDARD_GBPS = (1600, 800, 400, 200, 100, 50, 40, 32, 25, 16, 10, 8, 1)
_TIMED_BYTES = 256  # shorter frames are too brief to time in whole nanoseconds
_SAMPLED_PACKETS = 20_000
_CONVINCING_GAPS = 4
_QUANTUM_BITS = 512
_BLOCK_SIZES = [64 << doublings for doublings in range(8)]
_COUNT_MASK = 0xFFF
# A limit is at most 2,048 blocks ahead, so part of the 12-bit range can stand for a debt.
_DEBT_RANGE = 1024


@dataclass(frozen=True)
class Sender:
    """The end of a link that flow control stops, as one capture point sees it."""

    name: str
    port: int
    heading: int  # of its packets there
    control: Ints  # rows of the other frames that govern it


@dataclass(frozen=True)
class Blockage:
    """The times at which one lane of one sender could not send."""

    cause: Literal["pause", "credits"]
    sender: Sender
    lane: int
    start_ns: Ints
    end_ns: Ints
    frame: Ints  # that began each
    gbps: float | None  # the link's rate, if known
    unresolved: bool  # still stopped when the capture ends

    @property
    def total_ns(self) -> int:
        return int((self.end_ns - self.start_ns).sum())


class Links:
    def __init__(self, traffic: Traffic, gbps: float | None) -> None:
        self.traffic = traffic
        self._given_gbps = gbps

    def senders(self, governing: Mask) -> Iterator[Sender]:
        """Each sender once, from its own capture if there is one."""
        others = self.traffic.others
        rows = np.flatnonzero(governing)
        views = [rows[group] for group in Groups(fingerprint(others.port, others.governs)[rows])]
        views.sort(key=lambda view: (others.governs[view[0]] != Direction.OUT, -len(view)))
        named = set()
        for view in views:
            port, heading = int(others.port[view[0]]), int(others.governs[view[0]])
            if (name := self.sender_name(port, heading)) not in named:
                named.add(name)
                yield Sender(name, port, heading, view)

    def packets(self, port: int, heading: int) -> Ints:
        return self._by_port.get(port, {}).get(heading, NO_ROWS)

    def gbps(self, port: int) -> float | None:
        """As given, as the file says, or as back-to-back frames show here or on other links."""
        stated = self._given_gbps or self.traffic.catalogue.ports[port].gbps
        if stated or not self._measured_gbps:
            return stated
        return self._measured_gbps.get(port) or mode(self._measured_gbps.values())

    def sender_name(self, number: int, heading: int) -> str:
        port = self.traffic.catalogue.ports[number]
        if heading == Direction.OUT:
            return port.label
        if heading == Direction.IN:
            return port.peer or f"the peer of {port.label}"
        return describe_heading(heading) or port.label

    @cached_property
    def _by_port(self) -> dict[int, dict[int, Ints]]:
        packets = self.traffic.packets
        if len(packets) and not (np.ptp(packets.port) or np.ptp(packets.heading)):
            return {int(packets.port[0]): {int(packets.heading[0]): np.arange(len(packets))}}
        found: dict[int, dict[int, Ints]] = {}
        for rows in Groups(fingerprint(packets.port, packets.heading)):
            found.setdefault(int(packets.port[rows[0]]), {})[int(packets.heading[rows[0]])] = rows
        return found

    @cached_property
    def _measured_gbps(self) -> dict[int, float]:
        rates = {port: self._measure(list(ways.values())) for port, ways in self._by_port.items()}
        return {port: rate for port, rate in rates.items() if rate}

    def _measure(self, ways: list[Ints]) -> float | None:
        """The standard rate at which frames follow each other, and hardly ever closer."""
        packets = self.traffic.packets
        ways = [rows[:_SAMPLED_PACKETS] for rows in ways]
        size = packets.wire_bytes[join([rows[:-1] for rows in ways])]
        gap_ns = join([np.diff(packets.time_ns[rows]) for rows in ways])[size >= _TIMED_BYTES]
        bits = 8.0 * size[size >= _TIMED_BYTES]
        for gbps in _STANDARD_GBPS:
            spare_ns, slack_ns = gap_ns - bits / gbps, 1 + 0.02 * bits / gbps
            matching = np.count_nonzero(np.abs(spare_ns) <= slack_ns)
            if matching >= max(_CONVINCING_GAPS, 10 * int(np.count_nonzero(spare_ns < -slack_ns))):
                return gbps
        return None


def follow_pauses(links: Links, assumed_gbps: float = ASSUMED_GBPS) -> Iterator[Blockage]:
    others = links.traffic.others
    for sender in links.senders(others.priorities != 0):
        frames, gbps = others[sender.control], links.gbps(sender.port)
        for priority in range(PRIORITIES):
            if frames.quanta[:, priority].any():
                own = frames[frames.priorities >> priority & 1 != 0]
                yield _follow(sender, own, priority, gbps, assumed_gbps)


def _follow(
    sender: Sender, frames: OtherFrames, priority: int, gbps: float | None, assumed_gbps: float
) -> Blockage:
    quanta, start_ns = frames.quanta[:, priority].astype(np.int64), frames.order_ns
    end_ns = start_ns + np.rint(quanta * _QUANTUM_BITS / (gbps or assumed_gbps)).astype(np.int64)
    end_ns[:-1] = np.minimum(end_ns[:-1], start_ns[1:])
    pausing = quanta > 0
    refreshes = np.append(False, pausing[1:] & pausing[:-1] & (start_ns[1:] == end_ns[:-1]))
    first, last = pausing & ~refreshes, pausing & ~np.append(refreshes[1:], False)
    return Blockage(
        cause="pause",
        sender=sender,
        lane=priority,
        start_ns=start_ns[first],
        end_ns=end_ns[last],
        frame=frames.frame[first],
        gbps=gbps,
        unresolved=bool(pausing[-1] and refreshes[-1]),
    )


def follow_credits(links: Links) -> Iterator["Account"]:
    others = links.traffic.others
    rows = np.flatnonzero(others.credits >= 0)
    reports = {
        (int(others.port[own[0]]), int(others.heading[own[0]])): own
        for own in (rows[group] for group in Groups(fingerprint(others.port, others.heading)[rows]))
    }
    for sender in links.senders(others.credits >= 0):
        data = links.packets(sender.port, sender.heading)
        own = reports.get((sender.port, sender.heading), rows[:0])
        for lane in np.unique(links.traffic.packets.lane[data]).tolist():
            limits, counts = (
                r[others.credits[r] >> 12 & 0xF == lane] for r in (sender.control, own)
            )
            packets = data[links.traffic.packets.lane[data] == lane]
            if len(limits) and len(counts):
                opened = max(others.frame[limits[0]], others.frame[counts[0]])
                if len(packets := packets[links.traffic.packets.frame[packets] > opened]):
                    yield Account(links, sender, lane, packets, limits, counts)


class Account:
    """`rows` are packets; `limits` and `counts` are the peer's and the sender's reports."""

    def __init__(
        self, links: Links, sender: Sender, lane: int, rows: Ints, limits: Ints, counts: Ints
    ) -> None:
        packets, others = links.traffic.packets, links.traffic.others
        self._links, self.sender, self.lane, self.rows = links, sender, lane, rows
        self._frame, self._time_ns = packets.frame[rows], packets.order_ns[rows]
        self._bytes: Ints = packets.wire_bytes[rows].astype(np.int64)
        self._limit = _unwrap(others.credits[limits])
        limit_frame, self._limit_ns = others.frame[limits], others.order_ns[limits]
        self._count = others.credits[counts] >> 16 & _COUNT_MASK
        count_frame = others.frame[counts]
        # How many packets come before each report, and the last report before each packet.
        self._before_count = np.searchsorted(self._frame, count_frame)
        self._before_limit = np.searchsorted(self._frame, limit_frame)
        self._last_count = np.searchsorted(count_frame, self._frame) - 1
        self._last_limit = np.searchsorted(limit_frame, self._frame) - 1

        fits = {size: self._fit(size) for size in _BLOCK_SIZES}
        best = [size for size, fit in fits.items() if fit == max(fits.values())]
        # The counters of a link that dies early cannot tell. Real ports then have the standard
        # block, but the emulator's, which are named, may have any.
        if links.traffic.catalogue.ports[sender.port].peer:
            best = [next(filter(self._is_obeyed, best), best[0])] if best[1:] else best
        self.block_bytes = best[0]
        self.needed, self._sent, self.available = self._spend(self.block_bytes)

    def _spend(self, block_bytes: int) -> tuple[Ints, Ints, Ints]:
        """Each packet's blocks, and the blocks sent and the credit left as it begins."""
        needed = -(-self._bytes // block_bytes)
        sent = np.append(0, np.cumsum(needed))
        correction = self._count - sent[self._before_count]
        sent = sent[:-1] + correction[self._last_count]
        return needed, sent, _signed(self._limit[self._last_limit] - sent)

    @property
    def lacks_packets(self) -> bool:
        """Whether the sender's own counts rise by more than the packets between them."""
        sent = np.append(0, np.cumsum(self.needed))[self._before_count]
        is_own = self.sender.heading == Direction.OUT  # or the cable may have lost them
        return bool(is_own and (_signed(np.diff(self._count) - np.diff(sent))[1:] > 0).any())

    def _is_obeyed(self, block_bytes: int) -> bool:
        needed, _, available = self._spend(block_bytes)
        return bool((needed <= available).all())

    def available_within(self, time_ns: int) -> Ints:
        """For each packet, the credit that it would have had so much later."""
        latest = np.searchsorted(self._limit_ns, self._time_ns + time_ns, "right") - 1
        own = self._last_limit
        later: Ints = self.available + self._limit[np.maximum(latest, own)] - self._limit[own]
        return later

    def is_renewed_within(self, time_ns: int) -> Mask:
        """For each packet, whether any credit came back so soon after it."""
        return self.available_within(time_ns) > self.available

    def _fit(self, block_bytes: int) -> tuple[int, bool, int]:
        """How well a block size explains the counters, which both move by whole packets."""
        sent = np.append(0, np.cumsum(-(-self._bytes // block_bytes)))
        between_counts = np.diff(sent[self._before_count])
        counted = (between_counts > 0) & (between_counts - np.diff(self._count) & _COUNT_MASK == 0)
        returned = self._limit - self._limit[0]
        is_possible = (returned <= sent[self._before_limit]).all()
        whole_packets = count(look_up(sent[1:], returned)[1]) if is_possible else 0
        return count(counted), bool(is_possible), whole_packets

    def starvation(self) -> Blockage | None:
        """From the end of a packet that left too little for the next, until enough came."""
        gbps = self._links.gbps(self.sender.port)
        free_ns = self._time_ns + np.rint(self._bytes * (8 / gbps if gbps else 0)).astype(np.int64)
        limit = self._limit[np.maximum(np.searchsorted(self._limit_ns, free_ns, "right") - 1, 0)]
        next_needed = np.append(self.needed[1:], self.needed[-1])
        shortfall = next_needed - _signed(limit - self._sent - self.needed)
        relief = np.searchsorted(np.maximum.accumulate(self._limit), limit + shortfall)
        capture_end_ns = max(last for _, last in self._links.traffic.catalogue.spans_ns)
        end_ns = np.append(self._limit_ns, capture_end_ns)[relief]
        end_ns[:-1] = np.minimum(end_ns[:-1], self._time_ns[1:])
        starved = (shortfall > 0) & (end_ns > free_ns)
        # After its last packet a sender may have nothing to send, so only a lasting want counts.
        starved[-1] &= relief[-1] == len(self._limit)
        if not starved.any():
            return None
        return Blockage(
            cause="credits",
            sender=self.sender,
            lane=self.lane,
            start_ns=free_ns[starved],
            end_ns=end_ns[starved],
            frame=self._frame[starved],
            gbps=gbps,
            unresolved=bool(starved[-1]),
        )


def _signed(blocks: Ints) -> Ints:
    return (blocks + _DEBT_RANGE & _COUNT_MASK) - _DEBT_RANGE


def _unwrap(words: Ints) -> Ints:
    limit = words & _COUNT_MASK
    line: Ints = limit[0] + np.cumsum(_signed(np.diff(limit, prepend=limit[0])))
    return line
