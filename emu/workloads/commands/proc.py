"""What /proc says of a thread."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


def read(tid: int, name: str) -> bytes:
    """Empty once the thread has gone."""
    try:
        file = os.open(f"/proc/{tid}/task/{tid}/{name}", os.O_RDONLY)
        try:
            return os.read(file, 65536)
        finally:
            os.close(file)
    except OSError:
        return b""


def status(tid: int) -> dict[bytes, bytes]:
    return dict(line.partition(b":\t")[::2] for line in read(tid, "status").splitlines())


class Activity(NamedTuple):
    state: str  # the letter that ps shows
    user_seconds: float = 0
    cpu_seconds: float = 0


def activity(tid: int) -> Activity:
    fields = read(tid, "stat").rpartition(b") ")[2].split()
    if not fields:
        return Activity("X")
    user, system = (int(each) / os.sysconf("SC_CLK_TCK") for each in fields[11:13])
    return Activity(fields[0].decode(), user, user + system)


def pending_signals(tid: int) -> tuple[int, int, int]:
    """Masks of those for the thread, those for its process, and those that it blocks."""
    fields = status(tid)
    own, shared, blocked = (
        int(fields.get(key, b"0"), 16) for key in (b"SigPnd", b"ShdPnd", b"SigBlk")
    )
    return own, shared, blocked


def blocking_call(tid: int) -> int:
    """The number of the system call in which it sleeps, or -1."""
    word = read(tid, "syscall").partition(b" ")[0]
    return int(word) if word.isdigit() else -1


def offspring(pid: int, tid: int) -> list[int]:
    """The threads of its process, and its children."""
    with suppress(OSError):
        threads = [int(path.name) for path in Path(f"/proc/{pid}/task").iterdir()]
        return threads + [int(each) for each in read(tid, "children").split()]
    return []
