"""Carries out a schedule on a group of GPUs. A rank sends only what it has received."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import groupby
from typing import TYPE_CHECKING, Final

from mypy_extensions import i64, mypyc_attr

from emu.engine.prefetch import prefetch, prefetch_large, prefetch_medium, prefetch_small
from emu.scenario.tables.placement import Gpu
from emu.workloads.collectives.in_network import Member, build_tree
from emu.workloads.collectives.schedules import (
    ELEMENT_BYTES,
    ROOTED,
    SWITCHES,
    BlockSend,
    Chunk,
    Step,
    Steps,
    cut,
    schedule_of,
)
from emu.workloads.interconnect import Interconnect, Message, Route
from emu.workloads.process import Signal

if TYPE_CHECKING:
    from emu.workloads.collectives.numbers import Numbers

_NOTHING: Final = -1
# Compiled code looks a name up each time, unless it is final and its own.
_ELEMENT_BYTES: Final[i64] = ELEMENT_BYTES
_SWITCHES: Final[i64] = SWITCHES

# Switches add up the payload, so an unchecked collective sends them zeros.
_zeros = lru_cache(maxsize=8)(bytes)


@mypyc_attr(allow_interpreted_subclasses=True)
class Call:
    """One call of a collective, on all of its ranks."""

    def __init__(self, op: str, ranks: int, chunks: list[Chunk], check: bool) -> None:
        self.finished = Signal(ranks)
        self.numbers: Numbers | None = None
        if check:
            from emu.workloads.collectives import numbers

            self.numbers = numbers.Numbers(op, chunks, ranks)

    def start(self, rank: int) -> Signal:
        """The signal is raised when that rank has its result."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Communicator:
    """A group of GPUs and one algorithm. Every rank joins its operations in the same order."""

    def __init__(self, links: Interconnect, gpus: list[Gpu], op: str, algorithm: str) -> None:
        self.links = links
        self.gpus = gpus
        self.op = op
        self.algorithm = algorithm
        hosts = [list(ranks) for _, ranks in groupby(range(len(gpus)), lambda at: gpus[at].host)]
        per_host = max(map(len, hosts))
        self.schedule = schedule_of(op, algorithm, len(gpus), per_host)
        # As NCCL's channels do, each chunk enters every host by a different GPU, and so rail.
        rotates = algorithm in ("ring", "tree") and len(hosts) > 1
        self.ranks_by_place = [
            [
                ranks[(at + (rotation if ranks[0] or op not in ROOTED else 0)) % len(ranks)]
                for ranks in hosts
                for at in range(len(ranks))
            ]
            for rotation in range(per_host if rotates else 1)
        ]
        self.places_by_rank = [
            {rank: place for place, rank in enumerate(ranks)} for ranks in self.ranks_by_place
        ]
        self.chunks_so_far = 0
        self._trees: dict[int, list[Member]] = {}
        self._in_progress: dict[int, Call] = {}
        self._joined = [0] * len(gpus)

    def member(self, rank: int) -> Member:
        """Each of a host's GPUs is in a tree with the same GPU of the other hosts."""
        host, slot = divmod(rank, self.schedule.per_host)
        if slot not in self._trees:
            self._trees[slot] = build_tree(self.links, self.gpus[slot :: self.schedule.per_host])
        return self._trees[slot][host]

    def operation(self, size: int, check: bool = False) -> Call:
        return Operation(self, size, check)

    def join(self, rank: int, size: int) -> Signal:
        """Enter this rank's next operation. The signal is raised when it has its result."""
        number = self._joined[rank]
        self._joined[rank] += 1
        if number not in self._in_progress:
            self._in_progress[number] = operation = self.operation(size)
            operation.finished.then(partial(self._in_progress.__delitem__, number))
        return self._in_progress[number].start(rank)

    def run(self, size: int) -> Signal:
        """Every rank enters an operation now. The signal is raised when all have their result."""
        operation = self.operation(size)
        for rank in range(len(self.gpus)):
            operation.start(rank)
        return operation.finished


class _Blocks:
    """A `BlockSend`, in the form that compiled code reads fastest: a step's are linked."""

    def __init__(self, send: BlockSend, blocks_in_all: i64, later: "_Blocks | None") -> None:
        src, dst, first, blocks, reduce, _ = send
        self.later: Final = later
        self.dst: i64 = dst
        self.first: i64 = first
        self.count: i64 = blocks
        span = blocks_in_all + 1
        # With the first block added, it tells a message from the receiver's others.
        self.key: i64 = (((src + 1) * span + self.count) * 2 + int(reduce)) * span
        self.send = send


def _linked(sends: Sequence[BlockSend], blocks_in_all: i64) -> _Blocks | None:
    first: _Blocks | None = None
    for send in reversed(sends):
        first = _Blocks(send, blocks_in_all, first)
    return first


class _Step:
    """A place's steps are a linked list, made on demand. Its chunks share it, and so its cost."""

    def __init__(self, listed: Step, later: Steps, blocks_in_all: i64) -> None:
        self.sends: Final = _linked(listed.sends, blocks_in_all)
        self.receives: Final = _linked(listed.receives, blocks_in_all)
        self.times: i64 = listed.times
        self._later = later
        self._blocks_in_all = blocks_in_all
        self._following: _Step | None = None

    def following(self) -> "_Step | None":
        if self._following is None and (listed := next(self._later, None)) is not None:
            self._following = _Step(listed, self._later, self._blocks_in_all)
        return self._following


class _BlockMessage(Message):
    """Once it has arrived, it is still in the cache, and so carries the next blocks."""

    def __init__(self, route: Route, receiver: "_Cursor") -> None:
        super().__init__(route, 0, None)
        self.receiver = receiver
        self.key: i64 = 0
        self.receiver_id: i64 = 0
        self.route_id: i64 = 0

    def prefetch(self, ahead_id: i64) -> None:
        prefetch_medium(ahead_id)
        prefetch_large(self.receiver_id)
        prefetch(self.route_id)

    def prefetch_more(self) -> None:
        self.receiver.prefetch()

    def arrive(self) -> None:
        receiver, data = self.receiver, self.data
        self.data = self.received = None
        receiver.operation.spare = self
        receiver.on_arrival(self.key, data)


class _Cursor:
    """How far one chunk has come at one place."""

    def __init__(
        self, operation: "Operation", chunk: Chunk, place: int, peers: "list[_Cursor]"
    ) -> None:
        self.operation: Final = operation
        self._elements: i64 = chunk.elements
        self._blocks: i64 = chunk.blocks
        self._step: _Step | None = None
        self._turn: i64 = 0  # of a repeated step
        self._expected: _Blocks | None = None  # the first of its receives that is still to be taken
        self._awaited: i64 = _NOTHING  # the key of that one
        self._early: dict[int, bytes | None] | None = None
        # Where it last sent.
        self._dst: i64 = _NOTHING
        self._route: Route | None = None
        self._peer: _Cursor | None = None
        # For prefetching.
        self._step_id: i64 = id(None)
        self._sends_id: i64 = id(None)
        self._receives_id: i64 = id(None)
        self._route_id: i64 = id(None)
        self._link_id: i64 = id(None)
        self._peer_id: i64 = id(None)

        self._chunk = chunk
        self._place = place
        self._peers = peers  # by place
        self._done: Signal | None = None

    def start(self, before_first: _Step, done: Signal) -> None:
        self._step, self._done = before_first, done
        self._advance()

    def release(self) -> None:
        self._peer = None

    def prefetch(self) -> None:
        prefetch(self._step_id)
        prefetch_small(self._sends_id)
        prefetch_small(self._receives_id)
        prefetch_small(self._route_id)
        prefetch_medium(self._link_id)
        prefetch(self._peer_id)

    def on_arrival(self, key: i64, data: bytes | None) -> None:
        expected = self._expected
        if key == self._awaited and expected is not None:
            self._awaited = _NOTHING
            self._take(expected, data)
            self._advance()
            return
        if self._early is None:
            self._early = {}
        self._early[key] = data

    def _advance(self) -> None:
        while self._takes_early_messages():
            step = self._next_step()
            if step is None:
                assert self._done is not None
                self._done.fire()
                return
            self._expected, blocks = step.receives, step.sends
            while blocks is not None:
                self._send(blocks)
                blocks = blocks.later

    def _takes_early_messages(self) -> bool:
        """False if the step must wait for one."""
        while (blocks := self._expected) is not None:
            key = blocks.key + self._first_of(blocks)
            if self._elements < self._blocks and not self._bytes_of(blocks):
                self._expected = blocks.later
            elif self._early is not None and key in self._early:
                self._take(blocks, self._early.pop(key))
            else:
                self._awaited = key
                return False
        return True

    def _next_step(self) -> _Step | None:
        step = self._step
        assert step is not None
        self._turn += 1
        if self._turn >= step.times:
            step = self._step = step.following()
            self._turn = 0
            if step is not None:
                self._step_id = id(step)
                self._sends_id, self._receives_id = id(step.sends), id(step.receives)
        return step

    def _first_of(self, blocks: _Blocks) -> i64:
        first = blocks.first - self._turn
        return first + self._blocks if first < 0 else first

    def _bytes_of(self, blocks: _Blocks) -> i64:
        before = self._elements * self._first_of(blocks)
        through = before + self._elements * blocks.count
        return (through // self._blocks - before // self._blocks) * _ELEMENT_BYTES

    def _take(self, blocks: _Blocks, data: bytes | None) -> None:
        if data is not None and (numbers := self.operation.numbers) is not None:
            numbers.write(self._chunk, blocks.send.turned(self._turn, self._blocks), data)
        self._expected = blocks.later

    def _send(self, blocks: _Blocks) -> None:
        size = self._bytes_of(blocks)
        if not size:
            return
        data: bytes | None = None
        if (numbers := self.operation.numbers) is not None:
            data = numbers.read(self._chunk, blocks.send.turned(self._turn, self._blocks))
        if blocks.dst == _SWITCHES:
            self._reduce_in_switches(blocks, data or _zeros(size))
            return
        if blocks.dst != self._dst:
            self._aim_at(blocks.dst)
        route, peer, message = self._route, self._peer, self.operation.spare
        assert route is not None and peer is not None
        if message is None:
            message = _BlockMessage(route, peer)
        else:
            self.operation.spare, message.route, message.receiver = None, route, peer
        message.size, message.data, message.key = size, data, blocks.key + self._first_of(blocks)
        message.receiver_id, message.route_id = self._peer_id, self._route_id
        route.links.carry(message)
        if not self._link_id:  # a connection opens with its first message
            self._link_id = id(route.only_stripe if route.host_link is None else route.host_link)

    def _aim_at(self, dst: i64) -> None:
        route = self._route = self.operation.route(self._chunk, self._place, dst)
        self._dst, self._peer = dst, self._peers[dst]
        self._route_id, self._peer_id, self._link_id = id(route), id(self._peer), 0

    def _reduce_in_switches(self, blocks: _Blocks, data: bytes) -> None:
        answer = _Blocks(BlockSend(SWITCHES, self._place, blocks.first), self._blocks, None)
        sequence = self.operation.first_sequence + self._chunk.number
        member = self.operation.group.member(self._place)
        member.reduce(sequence, data, partial(self.on_arrival, answer.key + answer.first))


class Operation(Call):
    def __init__(self, group: Communicator, size: int, check: bool = False) -> None:
        self.group = group
        self.spare: _BlockMessage | None = None
        ranks = len(group.gpus)
        chunk_bytes, rotations = group.links.job.table.chunk, len(group.ranks_by_place)
        self._chunks = cut(group.schedule, size, chunk_bytes, rotations)
        self.first_sequence = group.chunks_so_far
        group.chunks_so_far += len(self._chunks)
        self._cursors: list[list[_Cursor]] = []  # by chunk and place
        for chunk in self._chunks:
            cursors: list[_Cursor] = []
            cursors += [_Cursor(self, chunk, place, cursors) for place in range(ranks)]
            self._cursors.append(cursors)
        self._first_steps: dict[tuple[int, int], _Step] = {}  # by place and variant
        self._absent = ranks
        super().__init__(group.op, ranks, self._chunks, check)
        self.finished.then(self._release)

    def start(self, rank: int) -> Signal:
        done, schedule = Signal(len(self._chunks)), self.group.schedule
        done.then(self.finished.fire)
        for chunk, cursors in zip(self._chunks, list(self._cursors), strict=True):
            place = self.group.places_by_rank[chunk.rotation][rank]
            key = (place, chunk.variant)
            if key not in self._first_steps:
                steps = schedule.repeated_steps(*key)
                self._first_steps[key] = _Step(Step(), steps, schedule.blocks)
            cursors[place].start(self._first_steps[key], done)
        self._absent -= 1
        if not self._absent:  # so that a step is freed once every chunk has taken it
            self._first_steps.clear()
        return done

    def route(self, chunk: Chunk, src: int, dst: int) -> Route:
        """Each tree has its own connections, so that a leaf's backlog never holds up the other."""
        gpus, ranks = self.group.gpus, self.group.ranks_by_place[chunk.rotation]
        return self.group.links.route(gpus[ranks[src]], gpus[ranks[dst]], chunk.variant)

    def _release(self) -> None:
        """Cursors refer to each other, and a run seldom collects garbage."""
        self.spare = None
        for cursors in self._cursors:
            for cursor in cursors:
                cursor.release()
            cursors.clear()
        self._cursors.clear()
