"""Runs commands' threads one at a time, in turn with the engine.

A thread runs until it makes a filtered system call. The kernel holds it there until we answer, at
the virtual time that its clock has reached or that it waits for.
"""

import mmap
import os
import select
import signal
import struct
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Protocol

from emu.engine.events import Engine, Timer
from emu.fabric.device import Ledger
from emu.workloads.commands import linux, proc
from emu.workloads.commands.doorbell import Doorbell
from emu.workloads.commands.tasks import (
    Command,
    Futex,
    Outcome,
    Process,
    Routine,
    Thread,
    Wait,
    Woken,
)
from protocols.clock import MICROSECOND, MILLISECOND, NANOSECOND, NEVER, SECOND

UPTIME_NS = 1000 * 10**9  # when the workloads start

_TURN = struct.Struct("QQQqqQ")  # `struct turn` of rdmalab.h, up to its doorbell
_EVENT, _TIMEOUT = Woken.EVENT, Woken.TIMEOUT  # Python 3.11 is slow to find an enum's members
_SERIAL = attrgetter("serial")
_PROBE = signal.SIGURG
MOST_SLEEPS = 1000  # as for host programs
_EMPTY_POLL = 25 * NANOSECOND
_READS_OF_A_STOPWATCH = 3  # a thread that reads its clock more often may act on what it says
_LONGEST_GUESS = 20 * MICROSECOND
_LEAST_LAG_NS = 200
_NOTICEABLE_LAG = 2 * MICROSECOND
_SEES_LATE = (
    "read the clock in a loop while a peer wrote to its host; if it was watching that memory, it "
    "saw the write late, by up to a sixteenth of the loop's time"
)
_SECONDS_A_TURN = 20e-6  # of the emulator's CPU, which a loop of system calls mostly uses
_TURNS_IN_A_FORK = 250
_SURELY_BACK_SECONDS = 0.015
_SLOW_DISK_SECONDS = 2
_KERNEL_WAITS = {
    **dict.fromkeys((0, 19, 45, 47), "read"),
    **dict.fromkeys((1, 20, 44, 46), "write"),
    **dict.fromkeys((56, 58, 435), "vfork"),
    **dict.fromkeys((61, 247), "waitpid"),
    **{34: "pause", 42: "connect", 43: "accept", 65: "semop", 70: "msgrcv", 72: "fcntl"},
    **{73: "flock", 128: "sigwait", 130: "sigsuspend", 202: "futex", 288: "accept"},
    220: "semop",
}


class Writes(Protocol):
    """Peers' writes to a host's memory. They are put off until a thread could see them."""

    @property
    def due(self) -> int: ...
    def land(self) -> None: ...


class Scheduler:
    def __init__(
        self,
        engine: Engine,
        ledger: Ledger,
        epoch: int,
        handle: Callable[[Thread, linux.Call], Outcome],
        on_exit: Callable[[Command], None],
    ) -> None:
        self.engine = engine
        self._ledger = ledger
        self._epoch = epoch
        self._handle = handle
        self._on_exit = on_exit
        self.turn_file = linux.memfd_create("turn")
        os.ftruncate(self.turn_file, mmap.PAGESIZE)
        self._turn = mmap.mmap(self.turn_file, mmap.PAGESIZE)
        self._processes: dict[int, Process] = {}
        self._threads: dict[int, Thread] = {}
        self._serials = count()
        self._ready = deque[Thread]()
        self._running: list[Thread] = []  # more than one only around a fork, an exec or a signal
        self._stopped: list[Thread] = []  # in this turn
        self._in_kernel: dict[Thread, int] = {}  # asleep there, in that system call
        self._idle = defaultdict[str, list[Thread]](list)  # by host
        self._changes = Counter[str]()  # how often the memory on each may have changed
        self._writes: dict[str, Writes] = {}  # of the hosts that have any yet to land
        self._write_timer = Timer(engine, self._land_watched_writes)
        self._keyed: dict[Hashable, list[Thread]] = {}
        self._poller = select.poll()
        self._polled: dict[int, Thread] = {}
        self._timer = Timer(engine, self._run)
        self._last_wake = 0
        self.may_have_signalled = False
        self.has_sent = False  # on a socket

    def nanoseconds(self, time: int) -> int:
        """What a program's monotonic clock says then."""
        return UPTIME_NS - (self._epoch - time) // NANOSECOND

    def time_of(self, nanoseconds: int) -> int:
        return self._epoch + (nanoseconds - UPTIME_NS) * NANOSECOND

    def add(self, command: Command) -> None:
        self._running.append(self._adopt(command, command.started.pid))
        self._settle(None)
        self.look_again()

    def kill(self, command: Command, error: str | None = None) -> None:
        """Its processes end before anything else runs."""
        command.run.error = command.run.error or error
        for process in self._processes.values():
            if process.command is command:
                self._send_signal(process, signal.SIGKILL)

    def ring_alarm(self, process: Process) -> None:
        """A thread that sleeps in the kernel goes on at once, so its clock is set first."""
        self._land_writes(process.command.run.host)
        self._settle(None, alarmed=process)
        self.look_again()

    def _send_signal(self, process: Process, number: int) -> None:
        with suppress(ProcessLookupError):
            linux.pidfd_send_signal(process.pidfd, number)
        self.may_have_signalled = True
        self.look_again()

    def close(self) -> None:
        for process in list(self._processes.values()):
            self._forget(process)
        self._turn.close()
        os.close(self.turn_file)

    # Waiting.

    def look_again(self) -> None:
        """A descriptor on which a thread waits may have become ready."""
        self._timer.arm(self.engine.now)

    def wake_key(self, key: Hashable, most: int = 2**31) -> int:
        threads = self._keyed.get(key, [])[:most]
        for thread in threads:
            self._wake(thread, _EVENT)
        return len(threads)

    def waited_keys(self) -> list[Hashable]:
        return list(self._keyed)

    def wake_idle(self, host: str) -> None:
        self._changes[host] += 1
        while self._idle[host]:
            self._wake(self._idle[host][0], _EVENT)

    def expect_writes(self, host: str, writes: Writes) -> None:
        self._writes[host] = writes
        self._watch_writes(host)

    def _watch_writes(self, host: str) -> None:
        if host not in self._writes:
            return
        if (due := self._writes[host].due) == NEVER:
            del self._writes[host]
        elif self._idle[host]:
            self._write_timer.arm(max(due, self.engine.now))

    def _land_writes(self, host: str) -> None:
        if host in self._writes:
            self._writes[host].land()
            self._watch_writes(host)

    def _land_watched_writes(self) -> None:
        for host in [host for host in self._writes if self._idle[host]]:
            self._land_writes(host)

    def idle(
        self,
        thread: Thread,
        what: str,
        descriptors: Sequence[tuple[int, int]] = (),
        shortest: int = 500 * NANOSECOND,
    ) -> Routine:
        """For a thread that polls in vain. It may have other plans, so it goes on at times."""
        now = self.engine.now
        if thread.changes_seen != self._changes[thread.host]:  # while the fabric caught up with it
            thread.empty_polls = thread.process.free_polls
            return 0
        reads, thread.reads_when_idle = (
            thread.clock_reads - thread.reads_when_idle,
            thread.clock_reads,
        )
        if thread.idle_since is None:
            thread.idle_since = now
            self.wake_idle(thread.host)
            watches_clock = thread.clock_reads > _READS_OF_A_STOPWATCH
            if not watches_clock:  # most loops only wait, and for about as long as the last time
                shortest = max(shortest, min(2 * thread.last_idle, _LONGEST_GUESS))
        else:
            watches_clock = reads > 0
        idle_since = thread.idle_since
        so_far = now - idle_since
        if watches_clock:
            length = max(shortest, min(so_far // 16, 100 * MILLISECOND))
        else:
            length = max(shortest, min(3 * so_far, max(MILLISECOND, so_far // 16)))
        woken = yield Wait(what, now + length, descriptors, is_idle=True, is_sleep=watches_clock)
        thread.last_idle = self.engine.now - idle_since if woken is _EVENT else 0
        skipped = (self.engine.now - now) // _EMPTY_POLL
        thread.empty_polls = thread.process.free_polls + min(skipped, 256)
        return 0

    def catch_up(self, thread: Thread) -> int:
        """Its clock has run ahead of the fabric, as far as it may."""
        writes = self._writes.get(thread.host)
        if writes is not None and writes.due < self.engine.now - _NOTICEABLE_LAG:
            thread.process.command.hazards[_SEES_LATE] = None
        return 0

    def sleeping_until(self) -> int:
        """When the last sleep ends, but for those of threads that only ever sleep."""
        ends = (
            thread.due
            for thread in self._threads.values()
            if thread.due != NEVER
            and thread.sleeps < MOST_SLEEPS
            and (thread.wait is None or thread.wait.is_sleep)
        )
        return max(self._last_wake, max(ends, default=0))

    def obstacle(self, command: Command) -> str | None:
        """What its youngest process's first thread is doing."""
        for process in reversed(self._processes.values()):
            if process.command is command and process.threads:
                thread = process.threads[0]
                if thread in self._in_kernel:
                    return f"waits in {_KERNEL_WAITS[self._in_kernel[thread]]}"
                return thread.wait.what if thread.wait else "keeps reading the clock"
        return None

    def _begin_wait(self, thread: Thread, wait: Wait) -> None:
        if wait.is_idle:
            self._idle[thread.host].append(thread)
            self._watch_writes(thread.host)
        else:
            thread.note_work()
            self.wake_idle(thread.host)
        thread.wait, thread.began_wait = wait, self.engine.now
        if wait.key is not None:
            self._keyed.setdefault(wait.key, []).append(thread)
        for descriptor, events in wait.descriptors:
            self._poller.register(descriptor, events)
            self._polled[descriptor] = thread
        if thread.has_signal:
            self._wake(thread, Woken.SIGNAL)
        elif wait.until < self._epoch + 100_000 * SECOND:
            thread.due = max(wait.until, self.engine.now)
            thread.timer.arm(thread.due)

    def _end_wait(self, thread: Thread) -> None:
        wait, thread.wait, thread.due = thread.wait, None, NEVER
        if wait is None:
            return
        if wait.is_idle:
            self._idle[thread.host].remove(thread)
        if wait.key is not None:
            self._keyed[wait.key].remove(thread)
            if not self._keyed[wait.key]:
                del self._keyed[wait.key]
        for descriptor, _ in wait.descriptors:
            self._poller.unregister(descriptor)
            del self._polled[descriptor]

    def _wake(self, thread: Thread, woken: Woken) -> None:
        if thread.wait is not None and self.engine.now > thread.began_wait:
            thread.turns, thread.first_cpu = 0, None
        self._end_wait(thread)
        thread.woken = woken
        self._ready.append(thread)
        self.look_again()

    def _on_timer(self, thread: Thread) -> None:
        if thread.due > self.engine.now:
            thread.timer.arm(thread.due)
            return
        if thread.wait is None or thread.wait.is_sleep:
            if thread.progress != self._ledger.last_progress:
                thread.progress, thread.sleeps = self._ledger.last_progress, 0
            thread.sleeps += 1
            if thread.sleeps <= MOST_SLEEPS:
                self._last_wake = self.engine.now
        self._wake(thread, _TIMEOUT)

    # Turns.

    def _run(self) -> None:
        while True:
            if self.may_have_signalled:
                self._settle(None)
            if not self._ready and self._polled:
                # A loaded kernel may put off the delivery of what was just sent.
                if found := self._poller.poll(2 if self.has_sent else 0):
                    threads = {self._polled[descriptor] for descriptor, _ in found}
                    for thread in sorted(threads, key=_SERIAL):
                        self._wake(thread, _EVENT)
                self.has_sent = False
            if not self._ready:
                return
            self._serve(self._ready.popleft())

    def _serve(self, thread: Thread) -> None:
        assert thread.call is not None
        thread.process.doorbell.flush()
        step: Wait | int
        try:
            if thread.routine is not None:
                step = thread.routine.send(thread.woken)
            elif isinstance(outcome := self._handle(thread, thread.call), int):
                step = outcome
            else:
                thread.routine, step = outcome, next(outcome)
        except StopIteration as end:
            step = end.value
        except OSError as error:
            step = -(error.errno or 1)
        if isinstance(step, Wait):
            self._begin_wait(thread, step)
        else:
            self._resume(thread, step)

    def _resume(self, thread: Thread, result: int) -> None:
        process, call = thread.process, thread.call
        assert call is not None
        thread.call = thread.routine = None
        thread.has_signal = False
        # It may wake a thread that sleeps in the kernel, on any host.
        for host in list(self._writes) if self._in_kernel else [thread.host]:
            self._land_writes(host)
        thread.changes_seen = self._changes[thread.host]
        now = max(self.nanoseconds(self.engine.now), process.clock)
        if not thread.clock_reads:
            thread.first_read = now
        # A thread that only reads the clock sees the fabric this much out of date, at most.
        lag = min(max(_LEAST_LAG_NS, (now - thread.first_read) // 16), 10**7)
        polls = thread.empty_polls, process.free_polls
        _TURN.pack_into(self._turn, 0, now, now + lag, thread.clock_reads, *polls, 0)
        thread.probe_after = None if result in (linux.CONTINUE, linux.RESTART) else 0.0
        thread.turns += _TURNS_IN_A_FORK if thread.is_forking else 1
        if thread.is_forking or not thread.turns % 1024:
            self._check_cpu(thread, proc.activity(thread.tid).cpu_seconds)
        is_alone = len(process.threads) == 1 and not (thread.is_forking or self._in_kernel)
        if is_alone and lag == _LEAST_LAG_NS:  # else a send must first let the fabric catch up
            process.doorbell.open()
        process.command.started.listener.answer(call, result)
        self._running.append(thread)
        self._settle(thread, now)
        process.doorbell.close(now)

    def _settle(
        self, resumed: Thread | None, began: int = 0, alarmed: Process | None = None
    ) -> None:
        """Returns when no thread runs, with those that have stopped in line for their turns."""
        if resumed is None:
            began = self.nanoseconds(self.engine.now)
            _TURN.pack_into(self._turn, 0, began, began + _LEAST_LAG_NS, 0, 0, 0, 0)
        if alarmed is not None:
            self._send_signal(alarmed, signal.SIGALRM)
        while True:
            self._await_running()
            if self.may_have_signalled:
                self._find_signals()
            for thread, number in list(self._in_kernel.items()):
                if not self._is_in_kernel(thread, number):
                    self._mark_running(thread)
            if not self._running:
                break
        now, _, reads, polls, _, has_worked = _TURN.unpack_from(self._turn)
        if resumed is not None:
            if has_worked:
                resumed.idle_since, resumed.first_read = None, began
            resumed.clock_reads, resumed.empty_polls = reads, polls
        stopped, self._stopped = sorted(self._stopped, key=_SERIAL), []
        for thread in stopped:
            if now == began:
                self._ready.append(thread)
            else:
                thread.process.clock, thread.due = now, self.time_of(now)
                thread.timer.arm(thread.due)

    def _await_running(self) -> None:
        silence = 0  # microseconds
        while self._running:
            watched: dict[int, Process] = {}
            for thread in self._running:
                process = thread.process
                watched[process.command.started.listener.descriptor] = process
                watched[process.pidfd] = process
            silence = silence or (50 if process.has_spun else 1000)
            if found := linux.readable(watched, silence):
                process, silence = watched[found[0]], 0
                if found[0] == process.pidfd:
                    self._on_process_end(process)
                else:
                    self._receive(process.command)
                continue
            for thread in list(self._running):
                self._examine(thread, silence / 1e6)
            silence = min(2 * silence, 20_000)

    def _receive(self, command: Command) -> None:
        if (call := command.started.listener.receive()) is None:
            return
        try:
            thread = self._threads.get(call.tid) or self._adopt(command, call.tid)
            if thread.is_probed and self._has_probe_pending(thread):
                command.started.listener.answer(call, linux.RESTART)
                return
            self._stand_down(thread)
            thread.call = call
            self._stopped.append(thread)
            self._find_offspring(thread)
        except (OSError, KeyError):  # it is new, and has been killed already
            return

    def _has_probe_pending(self, thread: Thread) -> bool:
        own, _, blocked = proc.pending_signals(thread.tid)
        thread.is_probed = bool((own & ~blocked) >> _PROBE - 1 & 1)
        return thread.is_probed

    def _examine(self, thread: Thread, waited: float) -> None:
        """A thread that makes no call has exited, sleeps in the kernel, computes or spins."""
        state, user_seconds, cpu = proc.activity(thread.tid)
        process = thread.process
        if state in "ZX":
            if thread.is_exiting and len(process.threads) > 1:
                self._on_thread_end(thread)
        elif state == "R":
            thread.blocked_for = 0.0
            self._check_cpu(thread, cpu)
            if thread.probe_after is None:  # a probe must not cut short the call that it makes
                thread.probe_after = user_seconds + _SURELY_BACK_SECONDS
            if user_seconds >= thread.probe_after:
                thread.is_probed = True
                linux.signal_thread(process.pid, thread.tid, _PROBE)
        elif self._is_in_kernel(thread, number := proc.blocking_call(thread.tid)):
            self._running.remove(thread)
            self._in_kernel[thread] = number
            self._find_offspring(thread)
        else:
            self._check_hang(thread, state in "Tt", number, waited)

    def _check_hang(self, thread: Thread, is_stopped: bool, number: int, waited: float) -> None:
        """Time in which it, or the emulator, only waited for a core does not count."""
        command = thread.process.command
        limit = max(command.compute_limit, 0 if is_stopped else _SLOW_DISK_SECONDS)
        thread.blocked_for += waited
        if thread.blocked_for > limit:
            cause = "stopped" if is_stopped else f"blocked in system call {number}"
            self.kill(command, f"a hang: it was {cause} for {limit:g} s")

    def _is_in_kernel(self, thread: Thread, number: int) -> bool:
        """A call that we have yet to receive looks the same, until the listener is asked."""
        is_vfork = _KERNEL_WAITS.get(number) == "vfork"
        return (
            number in _KERNEL_WAITS
            and proc.activity(thread.tid).state == ("D" if is_vfork else "S")
            and proc.blocking_call(thread.tid) == number
            and not linux.readable([thread.process.command.started.listener.descriptor], 0)
            and proc.activity(thread.tid).state != "R"
        )

    def _check_cpu(self, thread: Thread, cpu: float) -> None:
        command = thread.process.command
        if thread.first_cpu is None:
            thread.first_cpu = cpu
        if cpu - thread.first_cpu + thread.turns * _SECONDS_A_TURN > command.compute_limit:
            self.kill(
                command,
                f"a spin: it ran for {command.compute_limit:g} s of CPU without waiting for "
                "anything; if it was computing, raise its compute_limit",
            )

    def _find_signals(self) -> None:
        self.may_have_signalled = False
        for process in self._processes.values():
            taken = 0  # of the signals to the process, each of which goes to one thread
            for thread in process.threads:
                own, shared, blocked = proc.pending_signals(thread.tid)
                pending = (own | shared & ~taken) & ~blocked & ~(1 << _PROBE - 1)
                taken |= ~blocked
                # The kernel marks a fatal signal as SIGKILL. A thread that has taken it runs.
                if own >> signal.SIGKILL - 1 & 1 or self._is_dying(thread):
                    self._mark_running(thread)
                elif pending and thread.call is not None:
                    thread.has_signal = True
                    if thread.wait is not None:
                        self._wake(thread, Woken.SIGNAL)

    def _is_dying(self, thread: Thread) -> bool:
        listener = thread.process.command.started.listener
        return thread.call is not None and not listener.holds(thread.call)

    # Births and deaths.

    def _adopt(self, command: Command, tid: int) -> Thread:
        pid = int(proc.status(tid)[b"Tgid"])
        if pid not in self._processes:
            doorbell = Doorbell(self.engine, self._turn, self.time_of)
            self._processes[pid] = Process(command, pid, doorbell)
        thread = self._threads[tid] = Thread(self._processes[pid], tid, next(self._serials))
        thread.timer = Timer(self.engine, partial(self._on_timer, thread))
        thread.process.threads.append(thread)
        # A script that only ever sleeps may start a new process for each sleep.
        if command.progress != self._ledger.last_progress:
            command.progress, command.births = self._ledger.last_progress, 0
        thread.progress, thread.sleeps = command.progress, command.births
        command.births += 1
        return thread

    def _find_offspring(self, thread: Thread) -> None:
        if not thread.is_forking:
            return
        thread.is_forking = False
        for tid in proc.offspring(thread.process.pid, thread.tid):
            if tid not in self._threads and proc.activity(tid).state not in "ZX":
                with suppress(OSError, KeyError):
                    if proc.read(tid, "auxv"):  # else it is on its way out
                        self._running.append(self._adopt(thread.process.command, tid))

    def _stand_down(self, thread: Thread) -> None:
        self._end_wait(thread)
        self._in_kernel.pop(thread, None)
        thread.blocked_for = 0.0
        if thread.call is None:
            if thread in self._running:
                self._running.remove(thread)
            return
        for line in (self._ready, self._stopped):
            if thread in line:
                line.remove(thread)
        if thread.routine is not None:
            thread.routine.close()
        thread.call = thread.routine = None

    def _mark_running(self, thread: Thread) -> None:
        self._stand_down(thread)
        self._running.append(thread)

    def drop_thread(self, thread: Thread) -> None:
        self._stand_down(thread)
        thread.process.threads.remove(thread)
        del self._threads[thread.tid]

    def _on_thread_end(self, thread: Thread) -> None:
        self.drop_thread(thread)
        # The kernel has woken whoever joins it, by a futex of which we know nothing.
        for key in self.waited_keys():
            if isinstance(key, Futex) and key.process is thread.process and key.has_changed():
                self.wake_key(key)
        self.wake_idle(thread.host)

    def _forget(self, process: Process) -> None:
        for thread in list(process.threads):
            self.drop_thread(thread)
        del self._processes[process.pid]
        process.release()
        os.close(process.pidfd)

    def _on_process_end(self, process: Process) -> None:
        self._forget(process)
        linux.await_exit_notices()
        self.may_have_signalled = True
        if process.pid == process.command.started.pid:
            self.kill(process.command)
            self._on_exit(process.command)
