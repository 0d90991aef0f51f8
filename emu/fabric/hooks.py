"""A port's chain of hooks: all that watches or disturbs its frames, in one order.

Most ports have no chain, and pay only for finding that out.
"""

from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar, Final

from mypy_extensions import i64, mypyc_attr

from emu.fabric.frame import Frame
from protocols.wire.codec import WHOLE, encode
from protocols.wire.packet import Packet

if TYPE_CHECKING:
    from emu.fabric.port import Port

# The stages of the chain, which frames pass in this order in both directions.
OUTAGE: Final = 0
WATCHDOG: Final = 1
TELEMETRY: Final = 2
TAP: Final = 3
FAULTS: Final = 4
CLASSIFIER: Final = 5
RX_BUFFER: Final = 6
WIRE: Final = 7


@mypyc_attr(allow_interpreted_subclasses=True)
class Hook:
    """A port calls only the methods that `events` names, since uncompiled calls are slow."""

    stage: ClassVar[int] = WIRE
    events: ClassVar[tuple[str, ...]] = ()

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        """Its first bit is leaving. False if it will not arrive; the hook records any drop."""
        return True

    def on_receive(self, port: "Port", frame: Frame) -> bool:
        """False if the hook has dropped the frame, or will deliver it later."""
        return True

    def on_blocked(self, port: "Port", lanes: i64) -> None:
        """Flow control now holds these lanes back, a bit for each."""

    def next_control_packet(self) -> Packet | None:
        """A pause frame that a NIC's port is to send."""
        return None


class HookChain:
    """Never changed, so that a hook may add or remove one while it runs."""

    def __init__(self, hooks: list[Hook]) -> None:
        self.hooks = sorted(hooks, key=attrgetter("stage"))
        self._transmit = [hook for hook in self.hooks if "on_transmit" in hook.events]
        self._receive = [hook for hook in self.hooks if "on_receive" in hook.events]
        self._blocked = [hook for hook in self.hooks if "on_blocked" in hook.events]
        self._control = [hook for hook in self.hooks if "next_control_packet" in hook.events]

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        for hook in self._transmit:  # noqa: SIM110
            if not hook.on_transmit(port, frame):
                return False
        return True

    def on_receive(self, port: "Port", frame: Frame) -> bool:
        for hook in self._receive:  # noqa: SIM110
            if not hook.on_receive(port, frame):
                return False
        return True

    def on_blocked(self, port: "Port", lanes: i64) -> None:
        for hook in self._blocked:
            hook.on_blocked(port, lanes)

    def next_control_packet(self) -> Packet | None:
        for hook in self._control:
            if (packet := hook.next_control_packet()) is not None:
                return packet
        return None


@mypyc_attr(allow_interpreted_subclasses=True)
class Tap(Hook):
    """Sees a frame as its port sent it, or as faults on the link left it."""

    stage: ClassVar[int] = TAP
    events: ClassVar[tuple[str, ...]] = ("on_transmit", "on_receive")

    def attach(self, port: "Port") -> None:
        assert port.peer is not None
        port.add_hook(self)
        port.peer.add_hook(_Encoder(self))

    def needed_bytes(self) -> i64:
        """From the start of each frame. It may never grow, since frames are on their way."""
        return WHOLE

    def record(self, first_bit: int, data: bytes, length: int, outbound: bool) -> None:
        """`length` is the frame's own, of which `data` may be only the start."""
        raise NotImplementedError

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        if not frame.is_injected:
            data = frame.encode(self.needed_bytes())
            self.record(port.engine.now, data, frame.size if frame.is_cut else len(data), True)
        return True

    def on_receive(self, port: "Port", frame: Frame) -> bool:
        data, timing = frame.data, frame.timing
        if data is not None and timing is not None:
            first_bit = port.engine.now - timing.reception(frame.size)
            self.record(first_bit, data, frame.size if frame.is_cut else len(data), False)
        return True


def capture(port: "Port", frame: Packet | bytes, outbound: bool) -> None:
    """Show the port's taps a frame that does not pass through its chain."""
    for hook in port.hooks():
        if isinstance(hook, Tap):
            data = frame if isinstance(frame, bytes) else encode(frame)
            hook.record(port.engine.now, data, len(data), outbound)


class TimingStamp(Hook):
    """Notes the link's timing on each frame, since a fault may change it before the arrival."""

    events: ClassVar[tuple[str, ...]] = ("on_transmit",)

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        frame.timing = port.timing
        return True


class _Encoder(TimingStamp):
    """Also makes the frame's bytes, for the tap at the far end."""

    def __init__(self, tap: Tap) -> None:
        self._tap = tap

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        frame.timing = port.timing
        frame.encode(self._tap.needed_bytes())
        return True


TIMING_STAMP: Final = TimingStamp()


@mypyc_attr(allow_interpreted_subclasses=True)
class Carrier(Hook):
    """Takes frames across a real link, and replaces each one's packet before its `time`."""

    events: ClassVar[tuple[str, ...]] = ("on_transmit",)

    def carry(self, sender: "Port", frame: Frame) -> None:
        raise NotImplementedError

    def on_transmit(self, port: "Port", frame: Frame) -> bool:
        frame.encode(WHOLE)
        frame.time = port.engine.now + port.timing.of_size(frame.size).arrival.delay
        self.carry(port, frame)
        return True
