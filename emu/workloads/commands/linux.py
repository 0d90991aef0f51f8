"""What Linux offers for running another process's calls: seccomp, pidfds and its memory."""

import ctypes
import errno
import fcntl
import os
import select
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

# Results that are no call's own.
CONTINUE = 1 << 70  # let the kernel make the call
CONTINUE_SAFELY = CONTINUE + 1  # likewise, and no signal can cut it short
RESTART = -512  # make the call again once the signal has been handled, or fail with EINTR

_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE = struct.Struct("QqiI")
_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102
_ADD_DESCRIPTOR, _SET_FLAGS, _SYNC_WAKE_UP = 0x40182103, 0x40082104, 1
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_SYS_GETSOCKOPT, _SYS_TGKILL, _SYS_PPOLL, _SYS_MEMFD_CREATE = 55, 234, 271, 319
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 424, 434, 438
_MFD_CLOEXEC = 1
_POLL_ENTRY = struct.Struct("ihh")

_syscall = ctypes.CDLL(None, use_errno=True).syscall


def fail(code: int) -> NoReturn:
    """The program's call fails with this errno."""
    raise OSError(code, os.strerror(code))


def signed(argument: int) -> int:
    """An `int` that was passed in a register."""
    return (argument + 2**31) % 2**32 - 2**31


def filter_for(numbers: Iterable[int]) -> bytes:
    """A seccomp program that hands these system calls to a listener."""
    ordered = sorted(numbers)
    rules = [(_LOAD, 0, 0, 0)]
    rules += [(_JUMP_IF_EQUAL, len(ordered) - at, 0, each) for at, each in enumerate(ordered)]
    rules += [(_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)]
    return b"".join(struct.pack("HBBI", *rule) for rule in rules)


def _checked(number: int, *arguments: int | bytes | None) -> int:
    result: int = _syscall(number, *arguments)
    return result if result >= 0 else fail(ctypes.get_errno())


# conda's and other portable builds of Python lack the next three.


def memfd_create(name: str) -> int:
    return _checked(_SYS_MEMFD_CREATE, name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return _checked(_SYS_PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _checked(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def copy_descriptor(pidfd: int, number: int) -> int:
    return _checked(_SYS_PIDFD_GETFD, pidfd, signed(number), 0)


def socket_option(descriptor: int, option: int, layout: str) -> tuple[int, ...]:
    """Zeros if it is no socket. A `socket.socket` around it could change its blocking mode."""
    value = ctypes.create_string_buffer(struct.calcsize(layout))
    size = ctypes.c_int(len(value))
    _syscall(_SYS_GETSOCKOPT, descriptor, 1, option, value, ctypes.byref(size))
    return struct.unpack(layout, value)


def signal_thread(pid: int, tid: int, number: int) -> None:
    _syscall(_SYS_TGKILL, pid, tid, number)


def readable(descriptors: Iterable[int], microseconds: int) -> list[int]:
    """`select.poll` is the quicker to call, but waits only in whole milliseconds."""
    if not microseconds % 1000:
        poller = select.poll()
        for each in descriptors:
            poller.register(each, select.POLLIN)
        return [each for each, events in poller.poll(microseconds // 1000) if events & 1]
    entries = b"".join([_POLL_ENTRY.pack(each, 1, 0) for each in descriptors])
    buffer = ctypes.create_string_buffer(entries, len(entries))
    timeout = ctypes.create_string_buffer(struct.pack("qq", 0, microseconds * 1000))
    if _syscall(_SYS_PPOLL, buffer, len(entries) // 8, timeout, None, 0) <= 0:
        return []
    return [each for each, _, events in _POLL_ENTRY.iter_unpack(buffer) if events & 1]


class Call:
    def __init__(self, id: int, tid: int, number: int, arguments: tuple[int, ...]) -> None:
        self.id, self.tid, self.number, self.arguments = id, tid, number, arguments


class Listener:
    """Gets the filtered system calls of a process and all its descendants."""

    def __init__(self, pid: int, number: int) -> None:
        pidfd = pidfd_open(pid)
        try:
            self.descriptor = copy_descriptor(pidfd, number)
        finally:
            os.close(pidfd)
        self.share_core(True)

    def share_core(self, is_wanted: bool) -> None:
        """The two sides take turns, which is quicker on one core. Linux 6.6 can arrange that."""
        with suppress(OSError):
            fcntl.ioctl(self.descriptor, _SET_FLAGS, _SYNC_WAKE_UP if is_wanted else 0)

    def receive(self) -> Call | None:
        """Only when it is readable. None if a signal took the call back."""
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        fields = _NOTIFICATION.unpack(buffer)
        return Call(fields[0], fields[1], fields[2], fields[3:])

    def answer(self, call: Call, result: int) -> None:
        """A negative result is an errno."""
        fields = (0, 0, 1) if result >= CONTINUE else (max(result, 0), min(result, 0), 0)
        try:
            fcntl.ioctl(self.descriptor, _SEND, _RESPONSE.pack(call.id, *fields))
        except FileNotFoundError:  # it has been killed
            return

    def holds(self, call: Call) -> bool:
        """False once its thread has been killed."""
        with suppress(FileNotFoundError):
            fcntl.ioctl(self.descriptor, _IS_VALID, struct.pack("Q", call.id))
            return True
        return False

    def give(self, call: Call, descriptor: int) -> int:
        """Returns its number in the caller."""
        request = bytearray(struct.pack("QIIII", call.id, 0, descriptor, 0, os.O_CLOEXEC))
        return int(fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, request))


class Memory:
    """Another process's address space, until it ends or calls exec."""

    def __init__(self, pid: int) -> None:
        self._file = os.open(f"/proc/{pid}/mem", os.O_RDWR)

    def read(self, address: int, length: int) -> bytes:
        data = self.read_mapped(address, length)
        return data if len(data) == length else fail(errno.EFAULT)

    def read_mapped(self, address: int, length: int) -> bytes:
        """It stops at a page that is not mapped."""
        try:
            return os.pread(self._file, length, address)
        except (OSError, OverflowError):
            return b""

    def write(self, address: int, data: bytes) -> None:
        try:
            os.pwrite(self._file, data, address)
        except (OSError, OverflowError):
            fail(errno.EFAULT)

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def pack(self, layout: str, address: int, *values: int | bytes) -> None:
        self.write(address, struct.pack(layout, *values))

    def text(self, address: int, longest: int = 4096) -> bytes:
        return os.pread(self._file, longest, address).partition(b"\0")[0]

    def close(self) -> None:
        os.close(self._file)
        self._file = -1


def await_exit_notices() -> None:
    """A pidfd wakes us just before the parent is signalled, under a lock that this call takes."""
    os.getpriority(os.PRIO_PGRP, 0)
