"""Sets the interpreter's memory up for a run. Only its speed depends on this."""

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_OBJECTS_BETWEEN_COLLECTIONS = 250_000
_MORE_OBJECTS_A_HOST = 500
_HUGE_PAGE_BYTES = 2 * 2**20
_MADV_COLLAPSE = 25
_MALLOC_OPTIONS = {-1: 256 * 2**20, -3: 32 * 2**20}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
# In /proc/self/smaps: the range of a private, writable mapping of no file, and its kB in use.
_HEAP_MAPPING = rb"\n(\w+)-(\w+) rw-p \S+ \S+ 0 +(?:\[heap\])?\n(?:.*\n)*?Rss: +(\d+)"


def make_collections_rare() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


@contextmanager
def rare_collections(hosts: int = 0, *, restore: bool = True) -> Iterator[None]:
    """A run makes many lasting objects and few cycles, so the collector would search in vain.

    Restoring the threshold starts a collection at once, which only a library call must pay for.
    """
    young, *older = gc.get_threshold()
    wanted = _OBJECTS_BETWEEN_COLLECTIONS + hosts * _MORE_OBJECTS_A_HOST
    gc.set_threshold(young and max(young, wanted), *older)
    try:
        yield
    finally:
        if restore:
            gc.set_threshold(young, *older)


def keep_freed_memory() -> None:
    """For the rest of the process. Else glibc returns large arrays, whose pages fault again."""
    if sys.platform != "linux":
        return
    import ctypes

    with suppress(AttributeError):  # musl has no mallopt
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def use_huge_pages() -> None:
    """A large fabric touches more pages than a processor can map. Linux 6.1 can merge them."""
    if sys.platform != "linux":
        return
    import ctypes

    with suppress(OSError):
        advise = ctypes.CDLL(None).madvise
        advise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        for start, end in _heap_ranges():
            advise(start, end - start, _MADV_COLLAPSE)


def _heap_ranges() -> Iterator[tuple[int, int]]:
    """Only those mostly in use, since merging would fill the rest: a thread's stack, say."""
    for first, last, used in re.findall(_HEAP_MAPPING, Path("/proc/self/smaps").read_bytes()):
        start, end = int(first, 16), int(last, 16)
        if _HUGE_PAGE_BYTES <= end - start < 1500 * int(used):
            yield start, end
