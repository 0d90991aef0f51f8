"""A command's processes and threads, and what a thread can wait for."""

import errno
import os
import select
import struct
from collections.abc import Callable, Generator, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from emu.engine.events import Timer
from emu.workloads.commands import linux
from emu.workloads.commands.doorbell import Doorbell
from emu.workloads.commands.sandbox import Started
from emu.workloads.programs.run import ProgramRun
from protocols.clock import NEVER


class Woken(Enum):
    EVENT = auto()
    TIMEOUT = auto()
    SIGNAL = auto()


class Wait(NamedTuple):
    what: str  # for the verdict: "waits in accept"
    until: int = NEVER
    descriptors: Sequence[tuple[int, int]] = ()  # our copies, each with poll's events
    key: Hashable = None  # by which others wake it
    is_idle: bool = False  # it ends when the NIC or another thread may have changed its memory
    is_sleep: bool = True  # the program asked for `until`, so waiting for that is no stall


# A call's handler returns its result, or is a generator that waits on the way.
Routine = Generator[Wait, Woken, int]
Outcome = int | Routine


class LibraryCall(NamedTuple):
    name: str
    handler: Callable[..., Outcome]
    arguments: int  # that it takes after the thread


@dataclass(eq=False)
class Command:
    """One rank of a `command` workload."""

    run: ProgramRun
    started: Started
    output: int
    compute_limit: float  # seconds
    priority: int
    dscp: int | None
    patience: int = 0  # how long a queue pair of its may retry
    last_send: int = 0
    sending: set[object] = field(default_factory=set)  # the queue pairs that have work outstanding
    births: int = 0  # of threads, since the fabric last made progress
    progress: int = 0
    takes_timeout_from_cm: bool = False  # and so from the scenario
    # For the verdict and the warnings.
    unsupported: dict[str, None] = field(default_factory=dict)  # what it asked for, in order
    work_error: str | None = None  # the first
    refusal: str | None = None  # the last
    hazards: dict[str, None] = field(default_factory=dict)  # what it did that may lose or fail

    def note(self, call: str, error: OSError) -> None:
        if error.errno == errno.EOPNOTSUPP:
            self.unsupported[str(error.strerror)] = None
        elif error.errno != errno.EBUSY:  # librdmacm draws that in its ordinary clean-up
            self.refusal = f"{call} refused: {error.strerror}"

    def causes(self) -> str:
        """What went wrong on the way, to follow how it ended."""
        causes = [self.work_error, self.refusal]
        causes += [f"{what} is not supported" for what in list(self.unsupported)[-1:]]
        return f" ({'; '.join(filter(None, causes))})" if any(causes) else ""


class Process:
    def __init__(self, command: Command, pid: int, doorbell: Doorbell) -> None:
        self.command = command
        self.pid = pid
        self.doorbell = doorbell
        self.pidfd = linux.pidfd_open(pid)
        self.memory = linux.Memory(pid)
        self.threads: list[Thread] = []
        self.clock = 0  # the latest that any of its threads has read, in ns
        self.free_polls = 16
        self.has_spun = False
        self.is_loading = False  # it has called exec
        self.library_calls: dict[int, LibraryCall] = {}  # by the address of the name
        self.event_calls: dict[int, str] = {}  # the verb that reads each pipe, by its inode
        self.on_end: list[Callable[[], None]] = []  # also at exec

    def copy_of(self, descriptor: int) -> int:
        return linux.copy_descriptor(self.pidfd, descriptor)

    def release(self) -> None:
        while self.on_end:
            self.on_end.pop()()
        self.library_calls.clear()
        self.memory.close()


class Thread:
    def __init__(self, process: Process, tid: int, serial: int) -> None:
        self.process = process
        self.host = process.command.run.host
        self.tid = tid
        self.serial = serial  # unlike its tid, the same in every run
        self.timer: Timer
        self.call: linux.Call | None = None  # that it is stopped in
        self.routine: Routine | None = None
        self.wait: Wait | None = None
        self.began_wait = 0
        self.due = NEVER
        self.woken = Woken.EVENT
        self.has_signal = False
        self.is_exiting = False
        self.is_forking = False
        self.is_probed = False
        self.probe_after: float | None = None  # seconds of its CPU time outside the kernel
        self.blocked_for = 0.0  # seconds of real time, in a wait that is none of ours
        # Since it last did any work.
        self.idle_since: int | None = None
        self.clock_reads = 0
        self.first_read = 0
        self.empty_polls = process.free_polls
        self.spin = 0
        self.reads_when_idle = 0
        self.changes_seen = 0
        self.last_idle = 0  # how long it last polled, if the NIC ended that
        # Since it last waited.
        self.turns = 0
        self.first_cpu: float | None = None
        # Since the fabric last made progress.
        self.sleeps = 0
        self.progress = 0

    def note_work(self) -> None:
        self.idle_since, self.clock_reads, self.empty_polls = None, 0, self.process.free_polls

    def give(self, descriptor: int) -> int:
        assert self.call is not None
        return self.process.command.started.listener.give(self.call, descriptor)


@dataclass(frozen=True)
class Futex:
    """The key of a wait on one."""

    process: Process
    address: int
    value: int = field(default=0, compare=False)
    is_shared: bool = field(default=False, compare=False)

    def has_changed(self) -> bool:
        try:
            return self.process.memory.unpack("I", self.address)[0] != self.value
        except OSError:
            return True


class EventPipe:
    """Events of one size, which a program can read, or poll for."""

    def __init__(self, layout: str) -> None:
        self._layout = struct.Struct(layout)
        self.reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)

    def put(self, *fields: int) -> None:
        if is_ready(self._writer, select.POLLOUT):  # else thousands lie unread
            os.write(self._writer, self._layout.pack(*fields))

    def take(self) -> None:
        if is_ready(self.reader, select.POLLIN):
            os.read(self.reader, self._layout.size)

    def withdraw(self, subject: int) -> int:
        """Removes the unread events whose first field is this, and counts them."""
        unread = os.read(self.reader, 2**16) if is_ready(self.reader, select.POLLIN) else b""
        events = list(self._layout.iter_unpack(unread))
        for event in events:
            if event[0] != subject:
                self.put(*event)
        return sum(event[0] == subject for event in events)

    def close(self) -> None:
        os.close(self.reader)
        os.close(self._writer)


def any_ready(descriptors: Sequence[tuple[int, int]]) -> bool:
    poller = select.poll()
    for descriptor, events in descriptors:
        poller.register(descriptor, events)
    return bool(poller.poll(0))


def is_ready(descriptor: int, events: int) -> bool:
    return any_ready([(descriptor, events)])
