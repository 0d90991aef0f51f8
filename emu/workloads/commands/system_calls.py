"""System calls that wait, keep time, vary, or start and end threads. The kernel makes the rest.

A call on a descriptor waits here until it would not block, and then goes on to the kernel.
"""

import errno
import os
import resource
import select
import socket
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from emu.workloads.commands import linux, proc
from emu.workloads.commands.linux import CONTINUE, CONTINUE_SAFELY, RESTART, signed
from emu.workloads.commands.scheduler import Scheduler
from emu.workloads.commands.tasks import (
    Futex,
    Outcome,
    Process,
    Routine,
    Thread,
    Wait,
    Woken,
    any_ready,
)
from emu.workloads.commands.timers import Timers, duration, split
from protocols.clock import MICROSECOND, MILLISECOND, NANOSECOND, NEVER, SECOND
from protocols.randomness import Random

# Computing takes no time, so without this a client could connect before its server listens.
CONNECT_TIME = 100 * MICROSECOND

_POLLS_IN_A_CALL = 8
_NETLINK_RDMA = 20
_AT_BASE, _AT_RANDOM = 7, 25
_LOADER_SEED = bytes(range(16))
_FUTEX_WAIT, _FUTEX_WAKE, _FUTEX_WAIT_BITSET, _FUTEX_WAKE_BITSET = 0, 1, 9, 10
_FUTEX_PRIVATE, _FUTEX_REALTIME = 128, 256

Handler = Callable[..., Outcome]  # of a thread and the call's six arguments
Device = Callable[[Thread, int, int, int], Outcome]  # takes a write: descriptor, address, length


class SystemCalls:
    def __init__(self, scheduler: Scheduler, seed: int) -> None:
        self._scheduler = scheduler
        self._engine = scheduler.engine
        self._random = Random(seed, "getrandom")
        self.timers = Timers(scheduler)
        self.devices: dict[int, Device] = {}  # by the inode of the pipe that stands for each
        self.before_exit: Callable[[Process], int] = lambda process: 0  # how long it takes
        read = partial(self._transfer, "read", select.POLLIN)
        write = partial(self._transfer, "write", select.POLLOUT)
        accept = partial(self._transfer, "accept", select.POLLIN, None)
        self.handlers: dict[int, Handler] = {
            **dict.fromkeys((0, 19), partial(read, None)),
            **dict.fromkeys((1, 20), partial(write, None)),
            **{45: partial(read, 2), 47: partial(read, 1), 43: accept, 288: accept},
            **{44: partial(write, 2), 46: partial(write, 1)},
            **{7: self._poll, 271: self._ppoll, 232: self._epoll_wait, 281: self._epoll_wait},
            23: partial(self._select, MICROSECOND),
            270: partial(self._select, NANOSECOND),
            441: self._epoll_pwait2,
            **{41: self._socket, 42: self._connect, 24: self._sched_yield, 202: self._futex},
            **{35: partial(self._sleep_on, 1, 0), 230: self._clock_nanosleep},
            **self.timers.handlers,
            **{98: self._getrusage, 99: self._sysinfo, 100: self._times, 318: self._getrandom},
            **dict.fromkeys((56, 57, 58, 435), self._clone),
            **dict.fromkeys((59, 322), self._exec),
            **dict.fromkeys((62, 129, 200, 234, 297, 424), self._kill),
            **{60: self._exit, 231: self._exit_group, 61: self._wait4},
            # set_robust_list is a new thread's first call. A probe would end the others early.
            **dict.fromkeys((273, 34, 65, 70, 128, 130, 220), lambda *_: CONTINUE),
        }

    # Descriptors.

    @contextmanager
    def _copies(
        self, thread: Thread, wanted: Sequence[tuple[int, int]]
    ) -> Iterator[list[tuple[int, int]]]:
        copies: list[tuple[int, int]] = []
        try:
            for descriptor, events in wanted:
                copies.append((thread.process.copy_of(descriptor), events))
            yield copies
        finally:
            for copy, _ in copies:
                os.close(copy)

    def await_ready(
        self, thread: Thread, what: str, copies: Sequence[tuple[int, int]], until: int
    ) -> Routine:
        """CONTINUE once one is ready, 0 at `until`, and RESTART for a signal."""
        may_wait = until > self._engine.now
        while not any_ready(copies):
            if not may_wait:
                yield from self.in_vain(thread, f"keeps calling {what}", copies)
                return CONTINUE if any_ready(copies) else 0
            woken = yield Wait(f"waits in {what}", until, copies)
            if woken is not Woken.EVENT:
                return 0 if woken is Woken.TIMEOUT else RESTART
        thread.note_work()
        return CONTINUE

    def in_vain(self, thread: Thread, what: str, copies: Sequence[tuple[int, int]] = ()) -> Routine:
        thread.empty_polls -= _POLLS_IN_A_CALL
        if thread.empty_polls < 0:
            yield from self._scheduler.idle(thread, what, copies)
        return 0

    def _transfer(
        self, what: str, events: int, flags_at: int | None, thread: Thread, number: int, *rest: int
    ) -> Routine:
        with self._copies(thread, [(number, events)]) as copies:
            copy = copies[0][0]
            status = os.fstat(copy)
            is_pipe, is_socket = stat.S_ISFIFO(status.st_mode), stat.S_ISSOCK(status.st_mode)
            if is_pipe and what == "write" and (device := self.devices.get(status.st_ino)):
                outcome = device(thread, copy, *rest[:2])
                return outcome if isinstance(outcome, int) else (yield from outcome)
            if stat.S_ISREG(status.st_mode):
                return CONTINUE_SAFELY
            until = NEVER if os.get_blocking(copy) else 0
            if flags_at is not None and rest[flags_at] & socket.MSG_DONTWAIT:
                until = 0
            elif is_socket and until and (timeout := _socket_timeout(copy, events)):
                until = self._engine.now + timeout
            name = thread.process.event_calls.get(status.st_ino, what) if is_pipe else what
            result = yield from self.await_ready(thread, name, copies, until)
            self._scheduler.has_sent |= is_socket and what == "write"
            if result == CONTINUE and is_pipe and what == "read":
                return CONTINUE_SAFELY
            return result or -errno.EAGAIN

    def _multiplex(
        self, thread: Thread, what: str, wanted: Sequence[tuple[int, int]], timeout: int
    ) -> Routine:
        until = min(self._engine.now + timeout, NEVER)
        try:
            with self._copies(thread, wanted) as copies:
                result = yield from self.await_ready(thread, what, copies, until)
        except OSError:  # a bad descriptor, of which the kernel tells at once
            return CONTINUE
        return -errno.EINTR if result == RESTART else result

    def _poll_for(self, thread: Thread, address: int, count: int, timeout: int) -> Routine:
        memory = thread.process.memory
        entries = list(struct.iter_unpack("iHH", memory.read(address, 8 * min(count, 2**20))))
        wanted = [(descriptor, events) for descriptor, events, _ in entries if descriptor >= 0]
        result = yield from self._multiplex(thread, "poll", wanted, timeout)
        if result == 0 and entries:
            memory.write(address, b"".join(struct.pack("iHxx", *each[:2]) for each in entries))
        return result

    def _poll(self, thread: Thread, address: int, count: int, timeout: int, *_: int) -> Routine:
        return self._poll_for(thread, address, count, _milliseconds(timeout))

    def _ppoll(self, thread: Thread, address: int, count: int, timeout: int, *_: int) -> Routine:
        return self._poll_for(thread, address, count, duration(thread, timeout))

    def _epoll_wait(self, thread: Thread, number: int, *rest: int) -> Routine:
        wanted = [(number, select.POLLIN)]
        return self._multiplex(thread, "epoll_wait", wanted, _milliseconds(rest[2]))

    def _epoll_pwait2(self, thread: Thread, number: int, *rest: int) -> Routine:
        wanted = [(number, select.POLLIN)]
        return self._multiplex(thread, "epoll_wait", wanted, duration(thread, rest[2]))

    def _select(self, unit: int, thread: Thread, count: int, *rest: int) -> Routine:
        memory, count = thread.process.memory, min(max(signed(count), 0), 2**20)
        size, wanted = (count + 7) // 8, list[tuple[int, int]]()
        kinds = (select.POLLIN, select.POLLOUT, select.POLLPRI)
        sets = [(address, events) for address, events in zip(rest, kinds, strict=False) if address]
        for address, events in sets:
            bits = int.from_bytes(memory.read(address, size), "little")
            wanted += [(each, events) for each in range(count) if bits >> each & 1]
        timeout = duration(thread, rest[3], unit)
        result = yield from self._multiplex(thread, "select", wanted, timeout)
        if result == 0:
            for address, _ in sets:
                memory.write(address, bytes(size))
            memory.write(rest[3], bytes(16))
        return result

    def _socket(self, thread: Thread, family: int, kind: int, protocol: int, *_: int) -> int:
        """The machine's own RDMA devices stay hidden."""
        is_rdma = (signed(family), signed(protocol)) == (socket.AF_NETLINK, _NETLINK_RDMA)
        return -errno.EPROTONOSUPPORT if is_rdma else CONTINUE

    def _connect(self, thread: Thread, number: int, *_: int) -> Routine:
        with self._copies(thread, [(number, 0)]) as copies:
            protocol = linux.socket_option(copies[0][0], socket.SO_PROTOCOL, "i")[0]
        if protocol == socket.IPPROTO_TCP:
            yield Wait("waits in connect", self._engine.now + CONNECT_TIME)
            self._scheduler.has_sent = True
        return CONTINUE

    # Time.

    def _clock_nanosleep(self, thread: Thread, clock: int, flags: int, *rest: int) -> Routine:
        return self._sleep_on(clock, flags, thread, *rest)

    def _sleep_on(
        self, clock: int, flags: int, thread: Thread, address: int, left: int, *_: int
    ) -> Routine:
        until = self.timers.deadline(thread, address, signed(clock) if flags & 1 else None)
        if until <= self._engine.now:
            return (yield from self.in_vain(thread, "keeps sleeping for no time"))
        if (yield Wait("sleeps", until)) is Woken.TIMEOUT:
            return 0
        if left and not flags & 1:
            thread.process.memory.pack("qq", left, *split(until - self._engine.now, NANOSECOND))
        return -errno.EINTR

    def _sched_yield(self, thread: Thread, *_: int) -> Routine:
        return self.in_vain(thread, "keeps calling sched_yield")

    # What would differ from run to run. As in clock.c, the CPU time is the monotonic clock.

    def _uptime(self) -> int:
        return self._scheduler.nanoseconds(self._engine.now) * NANOSECOND

    def _getrusage(self, thread: Thread, who: int, address: int, *_: int) -> int:
        used = 0 if signed(who) == resource.RUSAGE_CHILDREN else self._uptime()
        thread.process.memory.pack("qq128x", address, *split(used, MICROSECOND))
        return 0

    def _times(self, thread: Thread, address: int, *_: int) -> int:
        ticks = self._uptime() * os.sysconf("SC_CLK_TCK") // SECOND
        if address:
            thread.process.memory.pack("q24x", address, ticks)
        return ticks

    def _sysinfo(self, thread: Thread, address: int, *_: int) -> int:
        """No load, and all memory free."""
        ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        thread.process.memory.pack(
            "q24xQQ32xH22xI4x", address, self._uptime() // SECOND, ram, ram, 1, 1
        )
        return 0

    def _getrandom(self, thread: Thread, address: int, length: int, *_: int) -> int:
        data = bytes(self._random.below(256) for _ in range(min(length, 4096)))
        thread.process.memory.write(address, data)
        return len(data)

    # Threads and processes.

    def _futex(
        self, thread: Thread, address: int, flags: int, value: int, timeout: int, *rest: int
    ) -> Routine:
        scheduler, process = self._scheduler, thread.process
        operation, is_shared = flags & 0x7F, not flags & _FUTEX_PRIVATE
        futex = Futex(process, address, value & 0xFFFFFFFF, is_shared)
        if operation in (_FUTEX_WAIT, _FUTEX_WAIT_BITSET):
            if futex.has_changed():
                return -errno.EAGAIN
            clock = None if operation == _FUTEX_WAIT else 0 if flags & _FUTEX_REALTIME else 1
            until = self.timers.deadline(thread, timeout, clock)
            if until <= self._engine.now:
                yield from self.in_vain(thread, "keeps trying a lock")
                return -errno.ETIMEDOUT
            woken = yield Wait("waits for another thread", until, key=futex)
            return {Woken.TIMEOUT: -errno.ETIMEDOUT, Woken.SIGNAL: -errno.EINTR}.get(woken, 0)
        if is_shared:  # another process may have it at any address, and a spurious wake is allowed
            for key in scheduler.waited_keys():
                if isinstance(key, Futex) and key.is_shared and key.process is not process:
                    scheduler.wake_key(key)
        if operation in (_FUTEX_WAKE, _FUTEX_WAKE_BITSET):
            return scheduler.wake_key(futex, max(signed(value), 1))
        scheduler.wake_key(futex)
        scheduler.wake_key(Futex(process, rest[0]))
        return CONTINUE

    def _clone(self, thread: Thread, *_: int) -> int:
        thread.is_forking = True
        return CONTINUE

    def _exec(self, thread: Thread, *_: int) -> int:
        thread.process.is_loading = True
        return CONTINUE

    def after_exec(self, thread: Thread) -> None:
        """At the first call that follows, whether or not it worked."""
        process = thread.process
        process.is_loading = False
        vector = dict(struct.iter_unpack("QQ", proc.read(thread.tid, "auxv")))
        memory = linux.Memory(process.pid)
        if memory.read(vector.get(_AT_RANDOM, 0), len(_LOADER_SEED)) == _LOADER_SEED:
            memory.close()
            return
        # Stack canaries come from here, and programs send bytes that they never set.
        memory.write(vector[_AT_RANDOM], _LOADER_SEED)
        process.release()
        process.memory = memory
        for other in [each for each in process.threads if each is not thread]:
            self._scheduler.drop_thread(other)
        if not vector[_AT_BASE]:
            self._on_static_binary(thread)

    def _on_static_binary(self, thread: Thread) -> None:
        """One that a script starts may be a mere helper, and is left to run."""
        command = thread.process.command
        name = proc.read(thread.tid, "comm").decode(errors="replace").strip()
        if thread.process.pid == command.started.pid:
            cause = "which the verbs library cannot be loaded into; link it without -static"
            self._scheduler.kill(command, f"a static binary, {cause}")
        else:
            command.unsupported[f"the static binary {name}"] = None

    def _kill(self, thread: Thread, *_: int) -> int:
        self._scheduler.may_have_signalled = True
        return CONTINUE

    def _wait4(self, thread: Thread, pid: int, status: int, options: int, *_: int) -> Routine:
        if options & os.WNOHANG:
            yield from self.in_vain(thread, "keeps calling waitpid")
        return CONTINUE

    def _exit(self, thread: Thread, *_: int) -> int:
        thread.is_exiting = True
        return CONTINUE

    def _exit_group(self, thread: Thread, *_: int) -> Routine:
        if time := self.before_exit(thread.process):
            yield Wait("exits", self._engine.now + time)
        return CONTINUE


def _milliseconds(argument: int) -> int:
    return NEVER if signed(argument) < 0 else signed(argument) * MILLISECOND


def _socket_timeout(descriptor: int, events: int) -> int:
    option = socket.SO_RCVTIMEO if events == select.POLLIN else socket.SO_SNDTIMEO
    seconds, fraction = linux.socket_option(descriptor, option, "qq")
    return seconds * SECOND + fraction * MICROSECOND
