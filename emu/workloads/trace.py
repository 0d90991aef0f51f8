"""Replays a trace's graph. Ranks start together, and a node when its dependencies have ended."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import cast

from emu.scenario.tables.jobs import LIBRARIES, Op
from emu.scenario.tables.trace import Trace
from emu.scenario.traces.graph import (
    COMPUTE,
    LOCAL,
    RECEIVE,
    SEND,
    STEP_END,
    Node,
    channel_of,
)
from emu.workloads.interconnect import Interconnect
from emu.workloads.jobs import ModelRun
from emu.workloads.process import Process, Signal
from emu.workloads.streams import Groups, Sends, Stream

_MESSAGES = "sendrecv"


class _Rank:
    """Its place in the graph, and where its time goes."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self.missing = [len(node.after) for node in nodes]  # -1 once it has ended
        self.followers: list[list[int]] = [[] for _ in nodes]
        self.turns: dict[int, int] = {}  # which of its group's or channel's each transfer is
        counts = Counter[object]()
        for position, node in enumerate(nodes):
            for needed in node.after:
                self.followers[needed].append(position)
            if node.kind not in LOCAL:
                key = (node.kind, node.peer, node.group) if _is_message(node) else node.group
                self.turns[position] = counts[key]
                counts[key] += 1
        self.lanes_free_at = Counter[str]()
        self.step = 0
        self.computing = 0
        self.transfers: list[str] = []  # the kinds under way, oldest first
        self.since = 0


def _is_message(node: Node) -> bool:
    return node.kind in (SEND, RECEIVE)


class TraceRun(ModelRun):
    """At a rank, a transfer that all its parties have begun is exposed while nothing computes."""

    noun = "steps"

    def __init__(self, table: Trace, links: Interconnect) -> None:
        self._graph = graph = table.graph
        super().__init__(links, graph.steps, ())
        self.recorded = graph.recorded
        self._algorithm = table.algorithm
        self._ranks = [_Rank(nodes) for nodes in graph.ranks]
        self._groups: dict[tuple[str, str], Groups] = {}
        self._sends: dict[tuple[tuple[int, int, int], ...], Sends] = {}
        self._streams = defaultdict[str, Stream](Stream)
        self._joined = defaultdict[object, dict[int, int]](dict)  # positions, by rank
        self._sent: dict[object, Signal] = {}
        self._receivers: dict[object, int] = {}
        self._ranks_left = [len(self._ranks)] * graph.steps
        self._nodes_left = Signal(sum(map(len, graph.ranks)))
        self._exposed_at_ranks = Counter[str]()

    def main(self) -> Process:
        self.starts[0] = self.engine.now
        for rank in filter(self.is_present, range(len(self._ranks))):
            for position, node in enumerate(self._ranks[rank].nodes):
                if not node.after:
                    self._after(node.delay, partial(self._start, rank, position))
        yield self._nodes_left
        for kind, time in self._exposed_at_ranks.items():
            self.exposed[kind] = time // len(self._ranks)
        self.end_one(len(self.ends) - 1)

    def stall_reason(self) -> str:
        reason = super().stall_reason()
        if self.starts[0] is None or self.job.table.absent:
            return reason
        for rank, state in enumerate(self._ranks):
            if 0 in state.missing:
                position = state.missing.index(0)
                return f"{reason}: rank {rank} is at node {position} ({state.nodes[position].kind})"
        return f"{reason}: its dependencies form a circle"

    def _after(self, time: int, then: Callable[[], None]) -> None:
        self.links.processes.call_at(self.engine.now + time, then)

    def _start(self, rank: int, position: int) -> None:
        state = self._ranks[rank]
        node = state.nodes[position]
        if _is_message(node):
            self._exchange(rank, position, node)
        elif node.kind not in LOCAL:
            self._join(rank, position, node)
        elif node.lane:
            start = max(self.engine.now, state.lanes_free_at[node.lane])
            state.lanes_free_at[node.lane] = start + node.time
            self._after(start - self.engine.now, partial(self._work, rank, position))
        else:
            self._work(rank, position)

    def _work(self, rank: int, position: int) -> None:
        state = self._ranks[rank]
        node = state.nodes[position]
        if node.kind == COMPUTE:
            self._account(state)
            state.computing += 1
        self._after(node.time, partial(self._end, rank, position))

    def _end(self, rank: int, position: int) -> None:
        state = self._ranks[rank]
        state.missing[position] = -1
        if (kind := state.nodes[position].kind) == COMPUTE:
            self._account(state)
            state.computing -= 1
        elif kind == STEP_END and len(self.ends) > 1:
            self._end_step(state)
        for follower in state.followers[position]:
            state.missing[follower] -= 1
            if not state.missing[follower]:
                self._after(state.nodes[follower].delay, partial(self._start, rank, follower))
        self._nodes_left.fire()

    def _end_step(self, state: _Rank) -> None:
        self._ranks_left[state.step] -= 1
        if not self._ranks_left[state.step]:
            self.end_one(state.step)
            self.starts[state.step + 1] = self.engine.now
        state.step += 1

    def _join(self, rank: int, position: int, node: Node) -> None:
        key = (node.group, self._ranks[rank].turns[position])
        self._joined[key][rank] = position
        if len(self._joined[key]) == len(self._graph.groups[node.group]):
            positions, done = self._joined.pop(key), Signal()
            for member in sorted(positions):
                self._await(member, positions[member], node.kind, done)
            self._streams[node.group].submit(partial(self._collective, node, positions), done)

    def _collective(self, node: Node, positions: dict[int, int]) -> Signal:
        members = self._graph.groups[node.group]
        if node.splits:
            sends = [
                (src, dst, size)
                for at, src in enumerate(members)
                for dst, size in _from(at, members, self._ranks[src].nodes[positions[src]].splits)
            ]
            return self._send(node.kind, sends)
        if not node.size:
            return self._send(node.kind, [])
        if (node.group, node.kind) not in self._groups:
            gpus = [[self.gpus[rank] for rank in members]]
            quick = self._algorithm not in LIBRARIES
            groups = Groups(self.links, gpus, cast(Op, node.kind), self._algorithm, quick)
            self._groups[node.group, node.kind] = groups
        groups = self._groups[node.group, node.kind]
        self.bytes_sent[node.kind] += groups.bytes_sent(node.size)
        return groups.run(node.size)

    def _exchange(self, rank: int, position: int, node: Node) -> None:
        """A send does not wait for its receive. Both end when the message has arrived."""
        key = (channel_of(rank, node), self._ranks[rank].turns[position])
        if node.kind == SEND:
            self._sent[key] = self._send(_MESSAGES, [(rank, node.peer, node.size)])
            self._await(rank, position, _MESSAGES, self._sent[key])
        else:
            self._receivers[key] = position
        if key in self._sent and key in self._receivers:
            self._await(key[0][1], self._receivers.pop(key), _MESSAGES, self._sent.pop(key))

    def _send(self, kind: str, sends: list[tuple[int, int, int]]) -> Signal:
        real = tuple((src, dst, size) for src, dst, size in sends if size and src != dst)
        arrived = Signal(2 if real else 1)
        self._after(0, arrived.fire)
        if real:
            senders, receivers, sizes = zip(*real, strict=True)
            if real not in self._sends:
                near, far = ([self.gpus[rank] for rank in each] for each in (senders, receivers))
                self._sends[real] = Sends(self.links, near, far, sizes)
            self.bytes_sent[kind] += sum(sizes)
            self._sends[real].run(max(sizes)).then(arrived.fire)
        return arrived

    def _await(self, rank: int, position: int, kind: str, done: Signal) -> None:
        state = self._ranks[rank]

        def on_done() -> None:
            self._account(state)
            state.transfers.remove(kind)
            self._end(rank, position)

        self._account(state)
        state.transfers.append(kind)
        if done.is_raised:
            on_done()
        else:
            done.then(on_done)

    def _account(self, state: _Rank) -> None:
        """Call it before what a rank is doing changes."""
        elapsed, state.since = self.engine.now - state.since, self.engine.now
        if state.computing:
            self.compute_time += elapsed
        elif state.transfers:
            self._exposed_at_ranks[state.transfers[0]] += elapsed


def _from(at: int, members: list[int], sizes: list[int]) -> list[tuple[int, int]]:
    """Each rank begins with a different peer."""
    shares = list(zip(members, sizes, strict=True))
    return shares[at:] + shares[:at]
