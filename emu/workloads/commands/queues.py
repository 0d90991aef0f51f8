"""The objects of libibverbs that hold memory, receives, completions and events."""

import errno
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from emu.nic.host_interface import CallbackTransfer
from emu.workloads.commands import abi
from emu.workloads.commands.abi import Event, Refusal
from emu.workloads.commands.adapter import Adapter
from emu.workloads.commands.dma import Buffers, Dma, Mapped, MappedRegion, Segments
from emu.workloads.commands.scheduler import Scheduler
from emu.workloads.commands.tasks import EventPipe, Process
from protocols.transport import memory, work
from protocols.transport.infiniband.cm import Address
from protocols.transport.memory import ProtectionDomain, Region
from protocols.transport.work import ReceiveQueue, WorkRequest

_REMOTE_ACCESS = {
    abi.REMOTE_READ: memory.REMOTE_READ,
    abi.REMOTE_WRITE: memory.REMOTE_WRITE,
    abi.REMOTE_ATOMIC: memory.REMOTE_ATOMIC,
}


def remote_access(flags: int) -> int:
    return sum(ours for theirs, ours in _REMOTE_ACCESS.items() if flags & theirs)


def rounded_up(count: int) -> int:
    """Hardware's queues have a power of two of entries, and programs come to rely on it."""
    return count and 1 << (count - 1).bit_length()


class Resource:
    """It cannot be destroyed while another uses it."""

    def __init__(self, *used: "Resource | None") -> None:
        self.users = 0
        self._used = [each for each in used if each]
        for each in self._used:
            each.users += 1

    def destroy(self) -> None:
        for each in self._used:
            each.users -= 1


class Context(Resource):
    def __init__(self, adapter: Adapter, process: Process, dma: Dma, scheduler: Scheduler) -> None:
        super().__init__()
        self.adapter, self.process, self.scheduler = adapter, process, scheduler
        self.memory, self.dma = process.memory, dma
        self.events = EventPipe("Qi4x")
        self._is_open = True
        adapter.on_port_change.append(self._on_port_change)

    def report(self, subject: int, event: Event) -> None:
        if self._is_open:
            self.events.put(subject, event)
            self.scheduler.look_again()

    def withdraw(self, subject: int) -> None:
        if self._is_open:
            self.events.withdraw(subject)

    def _on_port_change(self) -> None:
        self.report(1, Event.PORT_ERR if self.adapter.nic.is_cut_off else Event.PORT_ACTIVE)

    def destroy(self) -> None:
        self._is_open = False
        self.adapter.on_port_change.remove(self._on_port_change)
        self.events.close()


class Poster(Protocol):
    """A queue whose work requests name memory regions."""

    def sends_with(self, key: int) -> list[WorkRequest]: ...
    def revoke(self, key: int) -> None: ...


class Pd(Resource):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.domain = ProtectionDomain()
        self.regions: dict[int, Mr] = {}
        self.queues: dict[Poster, None] = {}

    def segments(self, sges: bytes, to_write: bool) -> tuple[Segments | None, int]:
        """None if a key does not allow it. With it, the total length."""
        segments, is_allowed, total = [], True, 0
        for address, length, key in abi.SGE.iter_unpack(sges):
            total += length
            if not length:
                continue
            mr = self.regions.get(key)
            if mr and mr.holds(address, length) and (mr.is_writable or not to_write):
                segments.append((address - mr.region.address + mr.address, length))
            else:
                is_allowed = False
        return segments if is_allowed else None, total


class Mr(Resource):
    def __init__(self, pd: Pd, address: int, length: int, iova: int, access: int) -> None:
        if access & abi.ON_DEMAND:
            raise abi.Unsupported("on-demand paging")
        self.is_writable = bool(access & abi.LOCAL_WRITE)
        if access & (abi.REMOTE_WRITE | abi.REMOTE_ATOMIC) and not self.is_writable:
            raise Refusal("remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too")
        super().__init__(pd)
        self.pd, self.address = pd, address
        data = MappedRegion(pd.context.dma, address)
        key, iova = pd.context.adapter.device.new_key(), 0 if access & abi.ZERO_BASED else iova
        self.region = Region(iova, length, key, remote_access(access), data)
        pd.domain.register(self.region)
        pd.regions[key] = self

    def holds(self, address: int, length: int) -> bool:
        return 0 <= address - self.region.address <= self.region.length - length

    def destroy(self) -> None:
        super().destroy()
        self.pd.domain.deregister(self.region)
        del self.pd.regions[self.region.rkey]


class Ah(Resource):
    def __init__(self, pd: Pd, peer: Address, fields: dict[str, Any]) -> None:
        super().__init__(pd)
        self.peer, self.fields = peer, fields


class Channel(Resource):
    def __init__(self) -> None:
        super().__init__()
        self.events = EventPipe("Q")

    def destroy(self) -> None:
        self.events.close()


class Cq(Resource):
    def __init__(
        self, context: Context, handle: int, ring: int, size: int, channel: Channel | None
    ) -> None:
        super().__init__(channel)
        self._context, self._handle, self._channel = context, handle, channel
        self._ring, self._size = ring, size
        self._head = self.tail = 0  # the program may have moved the head since we looked
        self._armed_for: str | None = None
        self.has_overrun = False
        self.on_overrun: list[Callable[[], None]] = []
        self.events = 0
        context.process.free_polls += 2

    def polled(self) -> int:
        if self._head != self.tail:
            self._head = self._context.memory.unpack("Q", self._ring)[0]
        return self._head

    def arm(self, solicited_only: bool) -> None:
        self._armed_for = self._armed_for or "solicited" if solicited_only else "any"

    def add(self, entry: bytes, is_solicited: bool) -> None:
        context = self._context
        if self.has_overrun:
            return
        if self.tail - self._head >= self._size and self.tail - self.polled() >= self._size:
            self._overrun()
            return
        context.dma.peer_writes.land(before_completion=True)
        context.dma.write(self._place(self._ring, self.tail % self._size), entry)
        self.tail += 1
        context.scheduler.wake_idle(context.adapter.nic.name)
        if self._channel and (self._armed_for == "any" or (self._armed_for and is_solicited)):
            self._armed_for = None
            self.events += 1
            self._channel.events.put(self._handle)
            context.scheduler.look_again()

    def _overrun(self) -> None:
        self.has_overrun = True
        command = self._context.process.command
        command.work_error = command.work_error or "a completion queue overran"
        self._context.report(self._handle, Event.CQ_ERR)
        for listener in self.on_overrun:
            listener()

    def resize(self, ring: int, size: int) -> None:
        memory, head = self._context.memory, self.polled()
        if self.tail - head > size:
            raise Refusal(f"the queue holds {self.tail - head} completions")
        for index in range(head, self.tail):
            entry = memory.read(self._place(self._ring, index % self._size), abi.COMPLETION.size)
            memory.write(self._place(ring, index % size), entry)
        memory.pack("Q", ring, head)
        self._ring, self._size = ring, size

    def _place(self, ring: int, index: int) -> int:
        return ring + abi.RING_HEADER_BYTES + index * abi.COMPLETION.size

    def destroy(self) -> None:
        super().destroy()
        self._context.process.free_polls -= 2
        self._head = self.tail  # which frees a shared receive queue's slots
        self._context.withdraw(self._handle)
        if self._channel:
            self.events -= self._channel.events.withdraw(self._handle)


@dataclass
class Slots:
    """A queue's room. A request keeps its slot until a completion, its own or later, is polled."""

    size: int
    taken: int = 0
    _unsignalled: int = 0
    # Each completion's place in its queue, and the slots that it frees.
    _unpolled: dict[Cq, deque[tuple[int, int]]] = field(default_factory=dict)

    def check_room(self, count: int) -> None:
        if self.taken + count > self.size:
            for cq, unpolled in self._unpolled.items():
                polled = cq.polled() if unpolled else 0
                while unpolled and unpolled[0][0] < polled:
                    self.taken -= unpolled.popleft()[1]
        if self.taken + count > self.size:
            reason = f"all {self.size} slots are taken until their completions are polled"
            raise Refusal(reason, errno.ENOMEM)

    def room_once_polled(self, outstanding: int) -> int:
        return self.size - outstanding - self._unsignalled

    def complete(self, cq: Cq | None) -> None:
        """Call before the completion, if there is one, is added to `cq`."""
        self._unsignalled += 1
        if cq is not None:
            self._unpolled.setdefault(cq, deque()).append((cq.tail, self._unsignalled))
            self._unsignalled = 0


class Posted(NamedTuple):
    """`struct request`, and the bytes that follow it."""

    wr_id: int
    remote_addr: int
    compare_add: int
    swap: int
    ah: int
    opcode: int
    flags: int
    imm_data: int
    rkey: int
    remote_qpn: int
    remote_qkey: int
    sges: int
    data: bytes

    def uses(self, key: int) -> bool:
        if self.flags & abi.INLINE or key.to_bytes(4, "little") not in self.data:
            return False
        return any(length and own == key for _, length, own in abi.SGE.iter_unpack(self.data))


def posted_in(batch: bytes) -> list[Posted]:
    found, at = [], 0
    while at < len(batch):
        fields = abi.REQUEST.unpack_from(batch, at)
        start, at = at + abi.REQUEST.size, at + abi.REQUEST.size + fields[-1]
        found.append(Posted._make((*fields[:-1], batch[start:at])))
        at += -at % 8
    return found


class Receives:
    """The receives that a program has posted to a queue pair, or to a shared queue."""

    def __init__(self, pd: Pd, size: int, most_sges: int) -> None:
        self._pd = pd
        self.slots = Slots(size)
        self.most_sges = most_sges
        self.posted: dict[WorkRequest, tuple[Posted, Buffers]] = {}

    def admit(self, posted: Posted) -> WorkRequest:
        if posted.sges > self.most_sges:
            raise Refusal(f"a receive has {posted.sges} SGEs, and the queue takes {self.most_sges}")
        self.slots.check_room(1)
        self.slots.taken += 1
        segments, length = self._pd.segments(posted.data, to_write=True)
        request = WorkRequest(work.RECEIVE, length)
        buffer = Buffers(self._pd.context.dma, segments or [])
        request.data = Mapped(buffer)
        if segments is None:
            request.error = work.LOCAL_PROTECTION_ERROR
        self.posted[request] = posted, buffer
        return request

    def revoke(self, key: int) -> None:
        """Each that uses the key fails when a message comes for it."""
        for request, (posted, _) in self.posted.items():
            if posted.uses(key):
                request.error = request.error or work.LOCAL_PROTECTION_ERROR


class Srq(Resource):
    def __init__(self, pd: Pd, handle: int, size: int, most_sges: int) -> None:
        if not 0 < size <= abi.MOST_REQUESTS or most_sges > abi.MOST_SGES:
            raise Refusal("max_wr or max_sge is out of the device's range")
        super().__init__(pd)
        self._pd, self._context, self._handle = pd, pd.context, handle
        pd.queues[self] = None
        self.receives = Receives(pd, rounded_up(size), max(most_sges, 1))
        self.queue = ReceiveQueue([])
        self.limit = 0

    def post(self, posted: Posted) -> None:
        nic, request = self._context.adapter.nic, self.receives.admit(posted)
        nic.host.doorbell(CallbackTransfer(nic.engine, request, self.queue.post), None)

    def sends_with(self, key: int) -> list[WorkRequest]:
        return []

    def revoke(self, key: int) -> None:
        self.receives.revoke(key)

    def check_limit(self) -> None:
        if len(self.receives.posted) < self.limit:
            self.limit = 0
            self._context.report(self._handle, Event.SRQ_LIMIT_REACHED)

    def destroy(self) -> None:
        super().destroy()
        del self._pd.queues[self]
        self._context.withdraw(self._handle)
