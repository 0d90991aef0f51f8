"""A hint to the processor. Most of a large run is otherwise spent waiting for memory."""

from types import FunctionType
from typing import Final

from mypy_extensions import i64


def prefetch(address: i64) -> None:
    """The cache line at this `id`, give or take, will soon be read. A wrong address does no harm.

    Python cannot say so, so setup.py fills this function in.
    """


# Uncompiled, a hint is only a waste of time.
COMPILED: Final = not isinstance(prefetch, FunctionType)


def prefetch_small(address: i64) -> None:
    """An object of up to ten fields. It may start anywhere in a line, and so end in a third."""
    prefetch(address)
    prefetch(address + 64)
    prefetch(address + 96)


def prefetch_medium(address: i64) -> None:
    prefetch(address)
    prefetch(address + 64)
    prefetch(address + 128)


def prefetch_pool(address: i64) -> None:
    """The head of the interpreter's 16 KiB pool, which freeing this object will write."""
    prefetch(address & -16384)


def prefetch_large(address: i64) -> None:
    prefetch_medium(address)
    prefetch(address + 192)
