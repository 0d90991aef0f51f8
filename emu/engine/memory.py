"""Sets the interpreter's memory up for a run. Only its speed depends on this."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_OBJECTS_BETWEEN_COLLECTIONS = 250_000
_MORE_OBJECTS_A_HOST = 500
_MALLOC_OPTIONS = {-1: 256 * 2**20, -3: 32 * 2**20}  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD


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
