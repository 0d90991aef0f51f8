"""An Ethernet port's QoS profile, and the packet memory that a switch's ports share.

Each priority has a queue of its own. Headroom is set aside for each port and lossless priority.
The rest of the memory is one pool, of which a queue may use alpha times what is still free
(Choudhury and Hahne's dynamic threshold).
"""

import math
from typing import TYPE_CHECKING, ClassVar, Final

from mypy_extensions import i64

from controller import messages
from emu.fabric.frame import Frame
from emu.fabric.hooks import CLASSIFIER, Hook
from protocols.randomness import Random
from protocols.wire.packet import Packet

if TYPE_CHECKING:
    from emu.fabric.port import Port

CNP_PRIORITY: Final = 6  # served strictly first
CNP_DSCP: Final = CNP_PRIORITY << 3
_BEYOND_ANY_QUEUE: Final = 2**60


def _mask(priorities: tuple[int, ...]) -> int:
    return sum(1 << priority for priority in set(priorities))


class BufferPool:
    def __init__(self, size: i64, random: Random) -> None:
        self.free = size
        self.random = random  # for its ports' ECN marks


class DynamicThreshold:
    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        # Most queues are far below it, which a shift shows sooner than a float.
        self._shift: i64 = max(0, math.ceil(-math.log2(alpha)))

    def is_reached(self, used: i64, free: i64) -> bool:
        return used >= free >> self._shift and float(used) >= self._alpha * float(free)


class QosProfile:
    """A controller's policies, fitted to a port's link. Without any, all is lossy and unmarked.

    It never changes, so ports that are alike share one, and it stays in the processor's cache.
    """

    def __init__(self, headroom_share: float = 1.0, marking_scale: float = 1.0) -> None:
        # A bit for each priority.
        self.lossless: i64 = 0
        self.marked: i64 = 0
        self.trimmed: i64 = 0

        self.xoff = DynamicThreshold(1.0)
        self.xon_offset: i64 = 0
        self.headroom: i64 = 0  # of each lossless priority
        self.reserved: i64 = 0  # of them all
        self.pause_quanta = 0
        self.lossy_limit = DynamicThreshold(1.0)
        self.trim_limit: i64 = 0
        self.kmin: i64 = _BEYOND_ANY_QUEUE
        self.kmax: i64 = _BEYOND_ANY_QUEUE
        self.pmax = 0.0
        self.dscp_map: bytes | None = None  # None: each DSCP has its default priority
        self.weights: tuple[tuple[int, int], ...] | None = None  # None: priorities take turns

        self._headroom_share = headroom_share
        self._marking_scale = marking_scale
        self._policies: list[messages.Policy] = []
        self._derived: dict[messages.Policy, QosProfile] = {}

    def with_policy(self, policy: messages.Policy) -> "QosProfile":
        profile = self._derived.get(policy)
        if profile is None:
            profile = self._derived[policy] = QosProfile(self._headroom_share, self._marking_scale)
            profile._policies = [*self._policies, policy]
            for each in profile._policies:
                profile._apply(each)
        return profile

    def _apply(self, policy: messages.Policy) -> None:
        if isinstance(policy, messages.BufferPolicy):
            self.lossy_limit = DynamicThreshold(policy.lossy_alpha)
        elif isinstance(policy, messages.PfcPolicy):
            self.lossless, self.pause_quanta = _mask(policy.priorities), policy.quanta
            self.xoff, self.xon_offset = DynamicThreshold(policy.alpha), policy.xon_offset_bytes
            self.headroom = round(policy.headroom_bytes * self._headroom_share)
            self.reserved = self.headroom * len(policy.priorities)
        elif isinstance(policy, messages.EcnPolicy):
            self.marked, self.pmax = _mask(policy.priorities), policy.pmax
            self.kmin = min(round(policy.kmin_bytes * self._marking_scale), _BEYOND_ANY_QUEUE)
            self.kmax = min(round(policy.kmax_bytes * self._marking_scale), _BEYOND_ANY_QUEUE)
        elif isinstance(policy, messages.TrimPolicy):
            self.trimmed, self.trim_limit = _mask(policy.priorities), policy.limit_bytes
        elif isinstance(policy, messages.DscpPolicy):
            self.dscp_map = bytes(policy.priorities)
        elif isinstance(policy, messages.EtsPolicy):
            self.weights = policy.weights

    def priority_of(self, packet: Packet) -> i64:
        if self.dscp_map is None:
            return packet.lane
        dscp = packet.ip_dscp()
        return packet.lane if dscp < 0 else i64(self.dscp_map[dscp])

    def has_lossy_room(self, pool: BufferPool, queued: i64, size: i64) -> bool:
        return size <= pool.free and not self.lossy_limit.is_reached(queued, pool.free)

    def should_trim(self, pool: BufferPool, queued: i64, size: i64) -> bool:
        return queued + size > self.trim_limit or not self.has_lossy_room(pool, queued, size)

    def should_pause(self, pool: BufferPool, held: i64) -> bool:
        return self.xoff.is_reached(held, pool.free)

    def should_resume(self, pool: BufferPool, held: i64) -> bool:
        return held == 0 or not self.should_pause(pool, held + self.xon_offset)

    def should_mark(self, queued: i64, random: Random) -> bool:
        """RED on the instantaneous queue: never up to Kmin, Pmax at Kmax, always beyond."""
        if queued > self.kmax:
            return True
        return random.chance(self.pmax * (float(queued - self.kmin) / float(self.kmax - self.kmin)))


class _Classifier(Hook):
    """On a port with a DSCP map. A frame has the mapped priority only inside that device."""

    stage: ClassVar[int] = CLASSIFIER
    events: ClassVar[tuple[str, ...]] = ("on_transmit", "on_receive")

    def on_receive(self, port: "Port", frame: Frame) -> bool:
        frame.lane = port.lane_of(frame.packet)
        return True

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        frame.lane = frame.packet.lane
        return True


DSCP_CLASSIFIER: Final = _Classifier()
DEFAULT_PROFILE: Final = QosProfile()
