"""How long a packet holds a link, and when the far device can act on it."""

from typing import Final

from mypy_extensions import i64

from emu.engine.events import DelayLine, Engine
from protocols.clock import SECOND, transmission_time

# A cut-through switch waits for a minimum Ethernet frame, which holds every header it reads.
CUT_THROUGH_BYTES: Final = 60
_LARGEST_PACKET_BYTES: Final = 16384


class PacketTiming:
    """The crossing of a link by a packet of one size."""

    def __init__(self, departure: DelayLine, arrival: DelayLine) -> None:
        self.departure: Final = departure  # until the last bit has left
        self.arrival: Final = arrival  # until the receiver acts


class LinkTiming:
    """One direction of a link. Links that are alike share one."""

    def __init__(
        self,
        engine: Engine,
        *,
        rate_bps: int,
        delay: i64,
        overhead_bytes: i64,
        receiver_latency: i64,
        cut_through: bool,
    ) -> None:
        self._engine = engine
        self.rate_bps = rate_bps
        self.delay = delay
        self.overhead_bytes = overhead_bytes
        self._receiver_latency = receiver_latency
        self._cut_through = cut_through
        self._byte_time: i64 = 0 if 8 * SECOND % rate_bps else 8 * SECOND // rate_bps  # if whole
        self._gap: i64 = 0  # extra idle time after each packet
        # What `of_size` has given so far.
        self.by_size: Final[list[PacketTiming | None]] = [None] * (_LARGEST_PACKET_BYTES + 1)

    def changed(self, rate_bps: int, delay: i64, gap: i64) -> "LinkTiming":
        """At another rate the switch stores and forwards: cut-through could run out of bits."""
        timing = LinkTiming(
            self._engine,
            rate_bps=rate_bps,
            delay=delay,
            overhead_bytes=self.overhead_bytes,
            receiver_latency=self._receiver_latency,
            cut_through=self._cut_through and rate_bps == self.rate_bps,
        )
        timing._gap = gap
        return timing

    def of_size(self, size: i64) -> PacketTiming:
        timing = self.by_size[size]
        if timing is None:
            timing = self.by_size[size] = PacketTiming(
                self._engine.line(self.serialisation(size) + self._gap),
                self._engine.line(self.delay + self.reception(size), carries_arrivals=True),
            )
        return timing

    def serialisation(self, size: i64) -> i64:
        return self.time_of(size + self.overhead_bytes)

    def time_of(self, cable_bytes: i64) -> i64:
        if self._byte_time:  # which spares a product too large for 64 bits
            return cable_bytes * self._byte_time
        return transmission_time(cable_bytes, self.rate_bps)

    def reception(self, size: i64) -> i64:
        """From a packet's first bit reaching the receiver until the receiver acts on it."""
        awaited = min(size, CUT_THROUGH_BYTES) if self._cut_through else size
        return self.serialisation(awaited) + self._receiver_latency
