"""What flows and jobs ask of fast forward, which is built on them."""

from collections.abc import Callable
from typing import Protocol

from emu.transports.connections import Connection


class Feed(Protocol):
    """Takes a connection's messages, and posts those of their bytes that must go by packets."""

    skipped_blocked: float

    def add(self, size: int) -> None: ...

    def on_packets(self, size: int) -> None: ...

    def close(self) -> None: ...


class Skipper(Protocol):
    def backlog(
        self, connection: Connection, post: Callable[[int], None], on_message: Callable[[], None]
    ) -> Feed: ...

    def on_flow(self, is_start: bool) -> None: ...
