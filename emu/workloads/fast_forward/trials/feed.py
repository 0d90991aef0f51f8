"""Offers a trial's connections their bytes, as the steps of their phase would."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from emu.nic.nic import Nic
from emu.transports.connections import Connection as Opened
from emu.workloads.fast_forward.backlog import Backlog, NicShare
from emu.workloads.fast_forward.paths import ends_of
from emu.workloads.fast_forward.phases.footprints import Connection, Footprint
from emu.workloads.fast_forward.phases.links import Link
from emu.workloads.fast_forward.trials.samples import Sample
from emu.workloads.fast_forward.trials.spare import SpareFabric
from emu.workloads.interconnect import Interconnect

_SLICE_BYTES, _LEAST_SLICE_BYTES = 256 * 1024, 32 * 1024
_LEAST_SLICES, _MOST_SLICES = 16, 4096
# By which a ring's other connections may run ahead of its slowest. It is NCCL's buffer.
_LEAD_BYTES = 4 * 1024 * 1024


class _Ring:
    """The sampled connections of one group, which wait for the slowest of them."""

    def __init__(self) -> None:
        self.members: list[tuple[Backlog, int]] = []  # with their sizes
        self.offered = 0  # slices


class Feed:
    """One phase's connections. Their names give them the hashes of the real ones."""

    def __init__(
        self, spare: SpareFabric, shares: dict[Nic, NicShare], footprint: Footprint, sample: Sample
    ) -> None:
        self._engine = spare.engine
        self._shares = shares
        self._footprint = footprint
        self._links = Interconnect(footprint.job.job, spare.network, spare.connector)
        self._links.fast_forward = self
        self.sizes = [each.size for each in sample.connections[footprint]]
        self.ways = [sample.links.way(each.ends) for each in sample.connections[footprint]]
        # Where steps wait for each other, bytes are offered as they come on an idle fabric.
        slices = max(max(self.sizes) // _SLICE_BYTES, _LEAST_SLICES)
        slices = min(slices, _MOST_SLICES, -(-min(self.sizes) // _LEAST_SLICE_BYTES))
        self._slices = 1 if footprint.batch.sends_at_once else slices
        self._messages_left = self._slices * len(self.sizes)
        self.backlogs = [self._open(each) for each in sample.connections[footprint]]
        self._rings = defaultdict[object, _Ring](_Ring)
        for each, backlog in zip(sample.connections[footprint], self.backlogs, strict=True):
            self._rings[each.group].members.append((backlog, each.size))
        # Sprayed connections fare alike, and need long queues to find their way round a slow cable.
        lead = max(_LEAD_BYTES * self._slices // max(self.sizes), 2)
        self._lead = self._slices if sample.links.bundles else lead
        self._due = 0  # slices
        self.started = 0
        self._is_stopped = False

    @property
    def is_done(self) -> bool:
        return not self._messages_left

    def backlog(
        self, connection: Opened, post: Callable[[int], None], on_message: Callable[[], None]
    ) -> Backlog:
        share, ends = self._shares[connection.local.nic], ends_of(connection, with_acks=False)
        return Backlog(connection.local, ends, share, post, self._on_message, lambda backlog: None)

    def on_flow(self, is_start: bool) -> None:
        pass

    def start(self) -> None:
        self.started = int(self._engine.now)
        self._offer(0)

    def stop(self) -> None:
        self._is_stopped = True
        for backlog in self.backlogs:
            backlog.close()

    def slowdowns(self, links: set[Link]) -> Iterator[float]:
        """So far, of its connections that cross any of these."""
        for backlog, size, way in zip(self.backlogs, self.sizes, self.ways, strict=True):
            if backlog.delivered and not links.isdisjoint(way.links):
                time = (backlog.arrived_at - self.started) * size / backlog.delivered
                yield time / self._footprint.idle_time

    def _open(self, connection: Connection) -> Backlog:
        route = self._links.twin_of(connection.route)
        return cast(Backlog, (route.stripes or self._links.open(route))[connection.number].backlog)

    def _offer(self, number: int) -> None:
        self._due = number + 1
        self._advance()
        if self._due < self._slices and not self._is_stopped:
            due = self.started + self._footprint.idle_time * self._due // self._slices
            self._engine.call_at(due, partial(self._offer, self._due))

    def _advance(self) -> None:
        slices = self._slices
        for ring in self._rings.values():
            if ring.offered == self._due:
                continue
            arrived = min((each.delivered + 1) * slices // size for each, size in ring.members)
            while ring.offered < min(self._due, arrived + self._lead):
                number, ring.offered = ring.offered, ring.offered + 1
                for backlog, size in ring.members:
                    backlog.add(size * (number + 1) // slices - size * number // slices)

    def _on_message(self) -> None:
        self._messages_left -= 1
        if self.is_done:
            self._engine.stop_after(self._engine.now)
        else:
            self._advance()
