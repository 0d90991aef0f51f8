"""What a batch of transfers sends over which links, and how long it takes on an idle fabric."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from statistics import fmean
from typing import NamedTuple, cast

from emu.scenario.tables.placement import Gpu
from emu.workloads.fast_forward.backlog import Backlog
from emu.workloads.fast_forward.paths import Ends
from emu.workloads.fast_forward.phases.links import FIRST, TIERS, Link, Links, Way
from emu.workloads.interconnect import IdleInterconnect, Interconnect, Route
from emu.workloads.process import Signal
from emu.workloads.streams import Batch
from emu.workloads.usage import Usage
from protocols.clock import NEVER, SECOND

_LATENCY_STEPS = 20  # groups whose mean latencies are within a twentieth take the same idle time


class Connection(NamedTuple):
    route: Route
    number: int  # among its route's
    size: int  # of one occurrence
    ends: Ends
    group: Gpu  # the first of the member of its batch that uses it


class _Rehearsal:
    """One member of a batch, run on an idle fabric without packets."""

    def __init__(self, batch: Batch, gpus: list[Gpu], size: int) -> None:
        idle = IdleInterconnect(batch.links.job, batch.links)
        batch.start(idle, gpus, size)
        while (time := idle.engine.next_time()) != NEVER:
            idle.engine.run_through(time)
        self.gpus = gpus
        self.time = int(idle.engine.now)
        self.sent = [(it, int(it.sent_bytes)) for it in idle.routes.values() if it.sent_bytes]
        self._usage = idle.usage

    def routes(self, links: Interconnect, gpus: list[Gpu]) -> Iterator[tuple[Route, int]]:
        """As `gpus` would use them."""
        moved, shift = dict(zip(self.gpus, gpus, strict=True)), gpus[0].slot - self.gpus[0].slot
        for route, size in self.sent:
            src, dst = moved[route.src], moved[route.dst]
            if route.is_pinned:
                yield links.rail_route(src, dst, route.rails[0] + shift, route.channel), size
            else:
                yield links.route(src, dst, route.channel), size

    def usage(self, gpus: list[Gpu]) -> dict[tuple[str, int], Usage]:
        hosts = {old.host: new.host for old, new in zip(self.gpus, gpus, strict=True)}
        shift = gpus[0].slot - self.gpus[0].slot
        return {(hosts[host], rail + shift): once for (host, rail), once in self._usage.items()}


class Footprints:
    """A job's. Groups that lie alike on their hosts share one run on the idle fabric."""

    def __init__(self, job: Interconnect, hashes: bool) -> None:
        self.job = job
        self.all: dict[tuple[Batch, int], Footprint] = {}
        self._hashes = hashes
        self._rehearsals = defaultdict[Hashable, dict[Hashable, _Rehearsal]](dict)
        self._ends: dict[Hashable, Ends] = {}

    def of(self, batch: Batch, size: int, links: Links) -> "Footprint":
        if (batch, size) not in self.all:
            footprint = self.all[batch, size] = Footprint(self.job, batch, size)
            for gpus in batch.members:
                footprint.add(gpus, *self._rehearse(batch, gpus, size, links))
        return self.all[batch, size]

    def _rehearse(
        self, batch: Batch, gpus: list[Gpu], size: int, links: Links
    ) -> tuple[_Rehearsal, list[Connection]]:
        alike = self._rehearsals[batch.kind, size, self._layout(gpus)]
        first = next(iter(alike.values())) if alike else _Rehearsal(batch, gpus, size)
        routes = first.routes(self.job, gpus)
        connections = [it for each in routes for it in self._connections(*each, gpus[0])]
        distance = self._distance([links.way(each.ends) for each in connections])
        if distance not in alike:
            alike[distance] = _Rehearsal(batch, gpus, size) if alike else first
        return alike[distance], connections

    def _layout(self, gpus: list[Gpu]) -> Hashable:
        """Where each GPU has its own NIC, one rail is like another."""
        nics = {gpu.host: len(self.job.network.hosts[gpu.host]) for gpu in gpus}
        places = {host: place for place, host in enumerate(nics)}
        shift = gpus[0].slot if set(nics.values()) == {self.job.job.gpus_per_host} else 0
        return tuple((places[gpu.host], nics[gpu.host], gpu.slot - shift) for gpu in gpus)

    def _distance(self, ways: list[Way]) -> Hashable:
        if not ways:
            return None
        switch = self.job.connector.tables.switch.latency
        latency = fmean(
            sum(share * (link.delay + switch) for link, share in way.links.items()) for way in ways
        )
        slowest = min(link.rate_bps for way in ways for link in way.links)
        return round(math.log1p(latency) * _LATENCY_STEPS), slowest

    def _connections(self, route: Route, size: int, group: Gpu) -> Iterator[Connection]:
        """A connection is opened only if its hash is needed."""
        job, rails = self.job, route.rails * self.job.job.table.queue_pairs
        senders, receivers = job.network.hosts[route.src.host], job.network.hosts[route.dst.host]
        for number, rail in enumerate(rails):
            near, far = senders[rail % len(senders)], receivers[rail]
            if self._hashes and near.port().peer_name() != far.port().peer_name():
                ends = cast(Backlog, (route.stripes or job.open(route))[number].backlog).ends
            elif (near, far) in self._ends:
                ends = self._ends[near, far]
            else:
                back = Ends(far, near, near.address, None) if job.connector.tables.fault else None
                ends = self._ends[near, far] = Ends(near, far, far.address, None, back)
            yield Connection(route, number, max(size // len(rails), 1), ends, group)


class Footprint:
    """All that the occurrences of one batch have in common."""

    def __init__(self, job: Interconnect, batch: Batch, size: int) -> None:
        self.job = job
        self.batch = batch
        self.size = size
        self.connections: list[Connection] = []
        self.bytes = 0
        self.idle_time = 0
        self._usage: list[dict[tuple[str, int], Usage]] = []
        # As of `trace`.
        self.traced_on: Links | None = None
        self.kind: Hashable = None  # footprints of one kind fare alike in like company
        self.loads: list[tuple[Link, float]] = []  # 1 is the whole link
        self.tiers: list[list[Link]] = []  # the links of the longest ways come first
        self.stretched: Link | None = None  # the one that a fault has lengthened most
        self.byte_hops = 0.0
        self.per_nic = 0  # connections
        self.is_broken = self.crowds_itself = False
        # What passed without packets.
        self.skipped = 0.0  # occurrences
        self.skipped_time = 0
        self.skipped_blocked = 0.0

    def add(self, gpus: list[Gpu], rehearsal: _Rehearsal, connections: list[Connection]) -> None:
        self.connections += connections
        self.bytes += sum(size for _, size in rehearsal.sent)
        self.idle_time = max(self.idle_time, rehearsal.time)
        self._usage.append(rehearsal.usage(gpus))

    def trace(self, links: Links, at_peak: bool) -> None:
        """`at_peak` gives the loads as if its busiest link were just full, and not their means."""
        sizes, carried = Counter[Ends](), defaultdict[Link, float](float)
        for each in self.connections:
            sizes[each.ends] += each.size
        ways = sorted(((links.way(e), size) for e, size in sizes.items()), key=lambda w: -w[0].hops)
        for way, size in ways:
            for link, share in way.links.items():
                carried[link] += share * size
        scenario = self.job.connector.scenario
        with_headers = (scenario.largest_packet + scenario.overhead_bytes) / int(self.job.mtu)
        bps = 8 * with_headers * SECOND / self.idle_time
        self.traced_on = links
        self.loads = [(link, size * bps / link.rate_bps) for link, size in carried.items()]
        if at_peak:
            peak = max(load for _, load in self.loads)
            self.loads = [(link, load / peak) for link, load in self.loads]
        self.tiers = [[link for link in carried if link.tier == tier] for tier in TIERS]
        longest = max(carried, key=lambda link: link.stretch)
        self.stretched = longest if longest.stretch > 0 else None
        self.byte_hops = sum(way.hops * size for way, size in ways)
        self.is_broken = any(way.is_broken for way, _ in ways)
        self.crowds_itself = any(load > max(link.crowded_above, 1) for link, load in self.loads)
        self.per_nic = len(self.connections) // len(self.tiers[FIRST])
        self.kind = (
            self.job.job.key,
            self.batch.sends_at_once,
            self.per_nic,
            self.idle_time.bit_length(),
            self.stretched and (longest.tier, longest.stretch),
            round(10 * max(load for link, load in self.loads if link.tier == FIRST)),
        )

    def send(self, share: float) -> Signal:
        """That share of an occurrence, by packets."""
        for each in self.connections:  # so that each NIC knows how many share it
            if not each.route.stripes:
                self.job.open(each.route)
        return self.batch.run_each(max(round(self.size * share), 1))

    def lowest_rate(self) -> float:
        """To which congestion control holds any of its connections now. 1 is the line rate."""
        now = self.job.engine.now
        opened = [it.route.stripes[it.number] for it in self.connections if it.route.stripes]
        controls = [each.local.congestion for each in opened]
        return min((it.rate_bps(now) / it.line_rate_bps for it in controls if it), default=1.0)

    def credit(self) -> None:
        """Adds what was skipped to the job's account of each NIC."""
        for (host, rail), once in (each for usage in self._usage for each in usage.items()):
            usage = self.job.usage_of(host, rail)
            usage.add_skipped(once, self.skipped)
            usage.closed_busy_time += self.skipped_time * once.closed_busy_time // self.idle_time
            usage.blocked_time += round(self.skipped_blocked)


def running_on(link: Link) -> list[Footprint]:
    return cast(list[Footprint], list(link.loads))
