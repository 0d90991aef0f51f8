"""Priority flow control (IEEE 802.1Qbb), for one port."""

from typing import Final

from mypy_extensions import i64

from protocols.clock import NEVER, bytes_in, transmission_time
from protocols.wire.packet import (
    ETHERNET_OVERHEAD_BYTES,
    MIN_ETHERNET_BYTES,
    PRIORITIES,
    PauseFrame,
)

MAX_QUANTA: Final = 0xFFFF
_QUANTUM_BYTES: Final = 64  # 512 bit times


def pause_time(quanta: int, rate_bps: int) -> int:
    return transmission_time(quanta * _QUANTUM_BYTES, rate_bps)


def headroom_for(rate_bps: int, round_trip: int, largest_frame: int) -> int:
    """The most that can arrive once a port decides to pause its peer.

    That is the round trip with both ends' response delay; the pause frame; a frame that holds
    it up and one that the peer has just begun; and the frame that found the shared pool full.
    """
    pause_frame = MIN_ETHERNET_BYTES + ETHERNET_OVERHEAD_BYTES
    full_frame = largest_frame + ETHERNET_OVERHEAD_BYTES
    return bytes_in(round_trip, rate_bps) + pause_frame + 3 * full_frame


class PauseTally:
    """Of one priority."""

    def __init__(self) -> None:
        self.frames: i64 = 0  # XOFF and XON alike
        self.time: i64 = 0  # up to the expiry of the last pause
        self.expiry: i64 = 0

    def time_paused(self, now: i64) -> i64:
        return self.time - max(self.expiry - now, 0)

    def pause_until(self, expiry: i64, now: i64) -> None:
        self.time = self.time_paused(now) + expiry - now
        self.expiry = expiry


class PauseReceiver:
    """The pauses that the peer has asked of this port."""

    def __init__(self, rate_bps: int) -> None:
        self._rate_bps = rate_bps
        self.paused: i64 = 0  # a bit for each priority
        self.tallies: dict[int, PauseTally] = {}
        self.deadline: i64 = NEVER

    def on_frame(self, frame: PauseFrame, now: i64) -> None:
        for priority in range(PRIORITIES):
            if frame.enabled >> priority & 1:
                self._pause(priority, pause_time(frame.quanta[priority], self._rate_bps), now)
        self.expire(now)

    def _pause(self, priority: int, length: i64, now: i64) -> None:
        if priority not in self.tallies:
            self.tallies[priority] = PauseTally()
        tally = self.tallies[priority]
        tally.frames += 1
        tally.pause_until(now + length, now)

    def forget(self, now: i64) -> None:
        for tally in self.tallies.values():
            tally.pause_until(now, now)
        self.expire(now)

    def expire(self, now: i64) -> None:
        self.paused = 0
        self.deadline = NEVER
        for priority, tally in self.tallies.items():
            if tally.expiry > now:
                self.paused |= 1 << priority
                self.deadline = min(self.deadline, tally.expiry)


class PauseSender:
    """The pauses that this port asks of its peer: XOFF, refreshed at half its time, then XON."""

    def __init__(self, address: i64, rate_bps: int) -> None:
        self._address = address
        self._rate_bps = rate_bps
        self.wanted: i64 = 0  # a bit for each priority
        self._announced: i64 = 0
        self.deadline: i64 = NEVER

    def pause(self, priority: i64) -> None:
        self.wanted |= 1 << priority

    def resume(self, priority: i64) -> None:
        self.wanted &= ~(1 << priority)

    def restart(self) -> None:
        """The peer has forgotten what it was told."""
        self._announced = 0
        self.deadline = NEVER

    def next_frame(self, quanta: int, now: i64) -> PauseFrame | None:
        """One frame states every priority's current need, so none ever queues behind another."""
        if self.wanted == self._announced and now < self.deadline:
            return None
        enabled = self.wanted | self._announced
        self._announced = self.wanted
        self.deadline = now + pause_time(quanta, self._rate_bps) // 2 if self.wanted else NEVER
        times = [quanta if self.wanted >> bit & 1 else 0 for bit in range(PRIORITIES)]
        return PauseFrame(self._address, enabled, times)
