"""Transfers that start on all their ranks at once, and end with the last.

Nothing but its group and size then shapes one, so one that recurs is known to be the same.
"""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from emu.scenario.tables.jobs import ALGORITHMS, Op
from emu.scenario.tables.placement import Gpu
from emu.workloads.collectives.libraries import communicator_for
from emu.workloads.collectives.schedules import bus_factor
from emu.workloads.interconnect import Interconnect
from emu.workloads.process import Signal
from protocols.clock import transmission_time


def all_of(signals: Sequence[Signal]) -> Signal:
    waiting = [signal for signal in signals if not signal.is_raised]
    whole = Signal(len(waiting))
    for signal in waiting:
        signal.then(whole.fire)
    return whole


class Batch:
    """Like transfers, side by side."""

    kind: Hashable  # with a member's GPUs and a size, all that shapes its messages
    sends_at_once: bool  # no message waits for another

    def __init__(self, links: Interconnect, members: list[list[Gpu]]) -> None:
        self.links = links
        self.members = members

    def run(self, size: int) -> Signal:
        run_phase = self.links.run_phase
        return self.run_each(size) if run_phase is None else run_phase(self, size)

    def run_each(self, size: int) -> Signal:
        raise NotImplementedError

    def start(self, links: Interconnect, gpus: list[Gpu], size: int) -> Signal:
        """One member's, on these links."""
        raise NotImplementedError


class Sends(Batch):
    """Each GPU sends to its like. With `shares`, a size is the largest one's."""

    sends_at_once = True

    def __init__(
        self,
        links: Interconnect,
        senders: list[Gpu],
        receivers: list[Gpu],
        shares: tuple[int, ...] = (),
    ) -> None:
        super().__init__(links, [senders + receivers])
        self._shares = shares or (1,) * len(senders)
        self.kind = ("send", self._shares)

    def run_each(self, size: int) -> Signal:
        return self.start(self.links, self.members[0], size)

    def start(self, links: Interconnect, gpus: list[Gpu], size: int) -> Signal:
        arrived, largest = Signal(pairs := len(gpus) // 2), max(self._shares)
        for src, dst, share in zip(gpus[:pairs], gpus[pairs:], self._shares, strict=True):
            links.send(src, dst, max(size * share // largest, 1), arrived.fire)
        return arrived


class Groups(Batch):
    """Groups of one size that run the same collective side by side."""

    def __init__(
        self,
        links: Interconnect,
        members: list[list[Gpu]],
        op: Op,
        algorithm: str,
        quick: bool = True,
    ) -> None:
        """An op that lacks `algorithm` has its default. `quick` is arithmetic inside hosts."""
        super().__init__(links, members)
        self._op = op
        self._count, self.ranks = len(members), len(members[0])
        is_inside = all(len({gpu.host for gpu in gpus}) == 1 for gpus in members)
        self.is_inside_hosts = is_inside and (quick or self.ranks == 1)
        chosen = algorithm if algorithm in ALGORITHMS[op] else ALGORITHMS[op][0]
        self._algorithm = chosen
        self.kind, self.sends_at_once = (op, chosen), chosen == "direct"
        crossing = [] if self.is_inside_hosts else members
        self._communicators = [communicator_for(links, gpus, op, chosen) for gpus in crossing]

    def bytes_sent(self, size: int) -> int:
        """By all their GPUs, counted as a ring sends them."""
        others = self._count * (self.ranks - 1) * size
        if self._op in ("gather", "scatter"):
            return others // self.ranks
        return 2 * others if self._op == "allreduce" else others

    def time_inside(self, size: int) -> int:
        """Through a host's switch: the bytes, and a latency to scatter and one to gather."""
        if self.ranks == 1:
            return 0
        table, sent = self.links.job.table, int(size * bus_factor(self._op, self.ranks))
        latency = table.host_link_latency * (2 if self._op == "allreduce" else 1)
        return transmission_time(sent, table.host_link_rate) + latency

    def run(self, size: int) -> Signal:
        if not self.is_inside_hosts:
            return super().run(size)
        done, links = Signal(), self.links
        links.processes.call_at(links.engine.now + self.time_inside(size), done.fire)
        return done

    def run_each(self, size: int) -> Signal:
        return all_of([group.run(size) for group in self._communicators])

    def start(self, links: Interconnect, gpus: list[Gpu], size: int) -> Signal:
        return communicator_for(links, gpus, self._op, self._algorithm).run(size)


class Stream:
    """Runs collectives one after another, as a CUDA stream does."""

    def __init__(self) -> None:
        self._queue: deque[tuple[Callable[[], Signal], Signal]] = deque()

    def submit(self, start: Callable[[], Signal], done: Signal) -> None:
        self._queue.append((start, done))
        if len(self._queue) == 1:
            self._start_next()

    def _start_next(self) -> None:
        ended = self._queue[0][0]()
        if ended.is_raised:
            self._on_end()
        else:
            ended.then(self._on_end)

    def _on_end(self) -> None:
        _, done = self._queue.popleft()
        if self._queue:
            self._start_next()
        done.fire()
